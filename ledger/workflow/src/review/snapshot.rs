//! All that the gate knows: the files of the tree that the merge would give, and the records of its ledger.
//!
//! The judging modules read these two traits and nothing else: no disk, no git and no clock.

use std::rc::Rc;

use ledger_schemas::{Digest, Finding, Run};
use ledger_store::Vouch;

use super::error::ReviewError;

/// The tree and the ledger at one moment.
#[derive(Clone, Copy)]
pub(super) struct Snapshot<'a> {
    pub files: &'a dyn Files,
    pub records: &'a dyn Records,
}

/// What lies at a path.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum FileState {
    /// A file.
    Present(Content),
    /// A folder.
    Folder,
    /// Nothing.
    Missing,
    /// Something that cannot be read.
    Unreadable,
    /// The branch and its base changed it in ways that only a real merge can settle.
    Unmerged,
    /// It is in a submodule, and the checkout does not show it as the pinned commit has it.
    InSubmodule {
        module: String,
        /// The commit that the tree pins. `None` if the checkout has moved on from it, so that it is not clear which counts.
        commit: Option<String>,
    },
}

/// The SHA-256 digests of one file.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Content {
    /// Of the bytes that a program would read.
    pub read: String,
    /// Of the bytes that git stores. They differ where git converts line endings.
    pub stored: String,
}

/// The files of the tree. Each path starts at the project's root, whose own path is empty.
pub(super) trait Files {
    /// Whether `path` is in the repository. Nothing outside it can be checked.
    fn covers(&self, path: &str) -> bool;

    /// What lies at each of `paths`.
    fn states(&self, paths: &[&str]) -> Vec<FileState>;

    /// The text of the file at `path`, as far as it is at hand.
    fn text(&self, path: &str) -> Option<String>;

    /// The names in `folder`, ignored ones included.
    fn names_in(&self, folder: &str) -> Vec<String>;

    /// Every file at or below `path` that could be an input, ignored ones included.
    fn files_below(&self, path: &str) -> Vec<String>;

    /// Those of `paths` that git carries or would carry, whether they exist or not.
    fn carried(&self, paths: Vec<String>) -> Vec<String>;

    /// Whether the base has changed something at or below `path` that the branch has not merged yet.
    fn is_behind(&self, path: &str) -> bool;
}

/// The records of the ledger.
pub(super) trait Records {
    /// The runs of `name` that the branch did not add, newest first and without their values.
    fn earlier_runs<'a>(&'a self, name: &'a str) -> Box<dyn Iterator<Item = Rc<Run>> + 'a>;

    /// Whether the run `id` is in the ledger.
    fn has(&self, id: &Digest) -> bool;

    /// Whether the run `id` is one that the branch has yet to merge, so that no command there can name it.
    fn is_only_in_base(&self, id: &Digest) -> bool;

    /// The run `id`, with its values.
    fn open(&self, id: &Digest) -> Result<Run, ReviewError>;

    /// What has been vouched for the run `id`, newest first.
    fn vouches(&self, id: &Digest) -> Vec<&Vouch>;

    /// A failure, unless each of the `required` signers has signed the run `id`.
    fn check_signers(
        &self,
        id: Option<&Digest>,
        required: &[String],
    ) -> Result<Option<Finding>, ReviewError>;
}
