//! The runs and blobs that git has ever held: on any branch, in any stash, in the reflog or in the index.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use ledger_schemas::{Blob, Digest};
use ledger_store::{FOLDER, Place, blobs_named};

use super::error::ReviewError;
use super::git::{Repository, fields};
use super::paths;
use crate::Project;

/// Entries read in one call of git. It bounds the memory that they take.
const ENTRIES_AT_ONCE: usize = 500;

/// What the repository knows of ledgers, wherever in the tree they were.
#[derive(Default)]
pub(crate) struct InGit {
    /// Each blob that an entry names, with that entry's run.
    pub named: Vec<(Blob, Digest)>,
    /// The blobs that are themselves in git.
    pub blobs: HashSet<Digest>,
}

/// Reads every entry in the repository around `project`, but for the runs that are `known`.
pub(crate) fn ever_in_git(
    project: &Project,
    known: &HashSet<Digest>,
) -> Result<InGit, ReviewError> {
    let repository = Repository::around(project);
    let mut found = InGit::default();
    if !repository.top.join(".git").exists() {
        return Ok(found);
    }
    let mut entries = Vec::new();
    let files = files_of_ledgers(&repository)?;
    for (object, name) in &files {
        match Place::of(name).or_else(|| Place::of(&format!("blobs/{name}"))) {
            Some(Place::Entry(id)) if !known.contains(&id) => entries.push((object.as_str(), id)),
            Some(Place::Blob(hash)) => drop(found.blobs.insert(hash)),
            _ => {}
        }
    }
    for some in entries.chunks(ENTRIES_AT_ONCE) {
        let objects: Vec<&str> = some.iter().map(|(object, _)| *object).collect();
        for ((object, id), content) in some.iter().zip(repository.contents(&objects)?) {
            let content = content.ok_or_else(|| ReviewError::Git {
                folder: repository.top.clone(),
                complaint: format!("the object {object} cannot be read"),
            })?;
            // Another program's file may have a hash for its name too. What is no entry names no blob.
            let blobs = blobs_named(&content, Path::new(object)).unwrap_or_default();
            let named = blobs.into_values().map(|blob| (blob, id.clone()));
            found.named.extend(named);
        }
    }
    Ok(found)
}

/// Each version of each file below a ledger's folder, as its object and its name.
///
/// A list of all objects would not do: it gives a file that has a copy under only one of their names.
fn files_of_ledgers(repository: &Repository) -> Result<BTreeSet<(String, String)>, ReviewError> {
    const EVERY_ADDITION: &str = "-c log.follow=false log --all --reflog --full-history --root -m --raw -z \
        --no-abbrev --no-renames --no-show-signature --format= --diff-filter=d --";
    let pathspec = format!(":(glob)**/{FOLDER}/**");
    let committed = repository.ask(EVERY_ADDITION.split(' ').chain([pathspec.as_str()]))?;
    let staged = repository.ask(["ls-files", "--stage", "-z", "--", &pathspec])?;

    let mut files = BTreeSet::new();
    let mut add = |about: &str, path: &str| {
        // Both `:MODE MODE OLD NEW STATUS` and `MODE OBJECT STAGE` have the object last but one.
        if let Some(object) = about.rsplit(' ').nth(1) {
            files.insert((object.to_owned(), paths::split(path).1.to_owned()));
        }
    };
    let changes: Vec<&str> = fields(&committed).filter(|field| *field != "\n").collect();
    for [about, path] in changes.as_chunks().0 {
        add(about, path);
    }
    for (about, path) in fields(&staged).filter_map(|field| field.split_once('\t')) {
        add(about, path);
    }
    Ok(files)
}
