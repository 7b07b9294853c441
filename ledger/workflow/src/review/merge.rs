//! A trial merge of the base into the working tree: where the two parted, and what the base would bring.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::path::Path;

use ledger_store::FOLDER;

use super::error::ReviewError;
use super::git::{Repository, fields, literal};
use crate::Error;

const SUBMODULE_MODE: &str = "160000";
const LINK_MODE: &str = "120000";
/// How git exits when it does not know a flag.
const USAGE_ERROR: i32 = 129;

/// What the merge would put at a path, in place of what the working tree has.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Incoming {
    /// A file, by its object.
    File(String),
    /// A submodule, by its commit.
    Submodule(String),
    /// A symbolic link, which can be followed only once it is on disk.
    Link,
    /// Nothing.
    Deleted,
    /// A conflict.
    Conflict,
    /// It cannot be told, since a shallow clone does not show which side changed the file.
    Undetermined,
}

/// The outcome of the trial.
#[derive(Default)]
pub(super) struct Merge {
    /// The commit at which the two parted, if the clone shows it.
    pub fork: Option<String>,
    /// By path from the repository's top.
    pub incoming: BTreeMap<String, Incoming>,
}

/// Merges the commit `base` with the working tree, and leaves the repository as it was.
pub(super) fn merge(repository: &mut Repository, base: &str) -> Result<Merge, ReviewError> {
    let heads = repository.heads();
    let fork = repository
        .ask([&["merge-base", base][..], &heads].concat())
        .ok();
    let incoming = match &fork {
        Some(fork) if fork == base => BTreeMap::new(),
        Some(_) => trial(repository, base, &heads)?,
        None if !repository.is_shallow() => BTreeMap::new(),
        // A pull request's merge commit is often all that CI has fetched.
        None if hidden_parents(repository, "HEAD")?.contains(base) => {
            let fork = Some(base.to_owned());
            return Ok(Merge {
                fork,
                ..Merge::default()
            });
        }
        None => undetermined(repository, base)?,
    };
    Ok(Merge { fork, incoming })
}

fn trial(
    repository: &mut Repository,
    base: &str,
    heads: &[&str],
) -> Result<BTreeMap<String, Incoming>, ReviewError> {
    let scratch = repository.divert_objects()?;
    let ours = commit_working_tree(repository, heads, &scratch.join("index"))?;
    let arguments = [
        "merge-tree",
        "--write-tree",
        "--name-only",
        "--no-messages",
        "-z",
        &ours,
        base,
    ];
    let output = repository
        .command(arguments)
        .output()
        .map_err(Error::io("run git"))?;
    if output.status.code() == Some(USAGE_ERROR) {
        return Err(ReviewError::OldGit {
            base: base.to_owned(),
        });
    }
    // It prints the merged tree and then the paths that conflict. After a real failure it prints nothing.
    let printed = String::from_utf8_lossy(&output.stdout);
    let mut printed = fields(&printed);
    let merged = printed.next().ok_or_else(|| repository.failure(&output))?;

    let mut incoming = BTreeMap::new();
    let changes = repository.ask([
        "diff-tree",
        "-r",
        "-z",
        "--no-renames",
        "--ignore-submodules=none",
        &ours,
        merged,
    ])?;
    let changes: Vec<&str> = fields(&changes).collect();
    for &[change, path] in changes.as_chunks().0 {
        let what = match change.split(' ').collect::<Vec<_>>()[..] {
            [.., "D"] => Incoming::Deleted,
            [_, SUBMODULE_MODE, _, commit, _] => Incoming::Submodule(commit.to_owned()),
            [_, LINK_MODE, ..] => Incoming::Link,
            // Only its mode has changed.
            [_, _, old, new, _] if old == new => continue,
            [_, _, _, object, _] => Incoming::File(object.to_owned()),
            _ => Incoming::Conflict,
        };
        incoming.insert(path.to_owned(), what);
    }
    incoming.extend(printed.map(|path| (path.to_owned(), Incoming::Conflict)));
    Ok(incoming)
}

/// A commit of the tracked files as they are on disk, made through a copy of the index at `index`.
fn commit_working_tree(
    repository: &Repository,
    heads: &[&str],
    index: &Path,
) -> Result<String, ReviewError> {
    // A submodule counts as the index pins it, since its checkout may be out of date.
    let edited = repository.ask([
        "diff",
        "--name-only",
        "-z",
        "--no-renames",
        "--no-ext-diff",
        "--ignore-submodules=all",
    ])?;
    let is_staged = repository
        .ask(["diff-index", "--cached", "--quiet", "HEAD"])
        .is_err();
    if edited.is_empty() && !is_staged && heads.len() == 1 {
        return Ok("HEAD".to_owned());
    }

    // Git compares the index's time with those of its files, to know which of them it must read again.
    let own_index = repository.own_file("index")?;
    let copy_index = || {
        fs::copy(&own_index, index)?;
        File::options()
            .write(true)
            .open(index)?
            .set_modified(own_index.metadata()?.modified()?)
    };
    copy_index().map_err(Error::io("copy git's index"))?;
    let with_copy = |arguments: &[&str]| {
        let mut git = repository.command([&["-c", "core.splitIndex=false"], arguments].concat());
        git.env("GIT_INDEX_FILE", index);
        git
    };
    let list = index.with_file_name("edited");
    let edited = fs::write(&list, &edited).and_then(|()| File::open(&list));
    let edited = edited.map_err(Error::io("write a temporary file"))?;
    repository.answer(with_copy(&["update-index", "--remove", "-z", "--stdin"]).stdin(edited))?;
    let tree = repository.answer(&mut with_copy(&["write-tree"]))?;

    let mut git = repository.command(["commit-tree", "--no-gpg-sign", "-m", "Trial", &tree]);
    for head in heads {
        git.args(["-p", head]);
    }
    // A CI job often has no identity.
    for role in ["AUTHOR", "COMMITTER"] {
        git.env(format!("GIT_{role}_NAME"), "ledger");
        git.env(format!("GIT_{role}_EMAIL"), "ledger@example.invalid");
    }
    repository.answer(&mut git)
}

/// The parents that a shallow clone has cut off the history of `commit`. Their children still name them.
fn hidden_parents(repository: &Repository, commit: &str) -> Result<HashSet<String>, ReviewError> {
    let oldest = repository.ask(["rev-list", "--max-parents=0", commit])?;
    let mut parents = HashSet::new();
    for content in repository
        .contents(&oldest.lines().collect::<Vec<_>>())?
        .into_iter()
        .flatten()
    {
        let content = String::from_utf8_lossy(&content);
        let headers = content.lines().take_while(|line| !line.is_empty());
        parents.extend(
            headers
                .filter_map(|line| line.strip_prefix("parent "))
                .map(str::to_owned),
        );
    }
    Ok(parents)
}

/// With the fork out of sight: the files that differ from the base's, and that the base may have changed since.
fn undetermined(
    repository: &Repository,
    base: &str,
) -> Result<BTreeMap<String, Incoming>, ReviewError> {
    // The gate goes on only if the tree has every record of the base, so the two parted after the last was added.
    let ledger = literal(&repository.path_of(FOLDER));
    let log = [
        "log",
        "--no-show-signature",
        "--no-renames",
        "--no-patch",
        "--format=%H",
    ];
    let last_record =
        repository.ask([&log[..], &["-1", "--diff-filter=A", base, "--", &ledger]].concat())?;
    let is_in_sight = !last_record.is_empty() && hidden_parents(repository, base)?.is_empty();
    let changed_since = if is_in_sight {
        let range = format!("{last_record}..{base}");
        Some(repository.ask([
            "log",
            "--no-show-signature",
            "--no-renames",
            "--format=",
            "--name-only",
            "-z",
            "-m",
            &range,
        ])?)
    } else {
        None
    };
    let changed_since: Option<HashSet<&str>> = changed_since
        .as_deref()
        .map(|names| fields(names).collect());

    let differing = repository.ask([
        "diff",
        "--name-only",
        "-z",
        "--no-renames",
        "--no-ext-diff",
        base,
    ])?;
    Ok(fields(&differing)
        .filter(|path| {
            changed_since
                .as_ref()
                .is_none_or(|changed| changed.contains(path))
        })
        .map(|path| (path.to_owned(), Incoming::Undetermined))
        .collect())
}
