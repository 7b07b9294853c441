//! Where a run's working folder goes.

use std::path::PathBuf;

use ledger_probe::FileTime;
use ledger_schemas::Digest;
use ledger_store::{Pending, StoreError};

use crate::Project;

/// A new working folder: in the git directory, where `git clean` cannot reach it; else in the ledger; else anywhere.
pub(super) fn create(project: &Project) -> Result<Pending, StoreError> {
    if let Some(Ok(pending)) = in_git_directory(project).map(|parent| Pending::create_in(&parent)) {
        return Ok(pending);
    }
    Pending::create(project.store()).or_else(|_| Pending::create_in(&std::env::temp_dir()))
}

/// Takes over the working folders whose recorders are gone.
pub(super) fn abandoned(project: &Project) -> Vec<Pending> {
    let mut abandoned = Pending::abandoned(project.store());
    if let Some(parent) = in_git_directory(project) {
        abandoned.extend(Pending::abandoned_in(&parent));
    }
    abandoned
}

/// Each project of a repository has a folder of its own.
fn in_git_directory(project: &Project) -> Option<PathBuf> {
    let directory = ledger_probe::git::directory(project.root())?;
    let below = project
        .root()
        .strip_prefix(ledger_probe::project_root(project.root()))
        .ok()?;
    let name = Digest::of(below.as_os_str().as_encoded_bytes());
    Some(directory.join("ledger-pending").join(name.short()))
}

/// Tells whether another `record` ran in the project beside this one. Their files could then not be told apart by time.
pub(super) struct Company {
    parent: PathBuf,
    changed: Option<FileTime>,
    was_alone: bool,
}

impl Company {
    pub(super) fn at_start(pending: &Pending) -> Self {
        let parent = pending.path().parent().unwrap_or(pending.path()).to_owned();
        Self {
            changed: FileTime::of(&parent),
            was_alone: parent.read_dir().is_ok_and(|folders| folders.count() == 1),
            parent,
        }
    }

    pub(super) fn was_alone(&self) -> bool {
        self.was_alone && FileTime::of(&self.parent) == self.changed
    }
}
