//! The state of a repository before a run, and its restoration afterwards.
//!
//! The `git` program is asked first: libgit2 is silently wrong about sparse checkouts and filters such as LFS, and
//! cannot open some newer repositories. It stands in where the program is not installed, as in many containers.
//!
//! The run has the commit, branch, remote and submodules, and a patch that restores the tree. The patch holds every
//! change to a tracked file of up to 4 MiB, in submodules too, and creates the untracked files that ran.
//!
//! Any other untracked file makes the tree dirty, but is not stored. These do not make it dirty:
//!
//! - the ledger's own files in `runs/`, and files written by `--out`;
//! - the run's outputs, and the files that its standard output and error go to;
//! - an untracked file that the run writes again.
//!
//! Linked worktrees, shallow, partial and sparse clones, LFS and SHA-256 repositories work. With no commit or no
//! repository, `git.commit` is unknown. Where the `git` program is not installed libgit2 stands in; it reports a sparse
//! checkout or a changed LFS file as unknown.

mod difference;
mod library;
mod links;
mod monorepo;
mod patch;
mod restore;
mod scratch;
mod status;
mod tree;

use std::path::{Path, PathBuf};
use std::process::Command;

pub use restore::{RestoreError, Worktree, restore};
pub(crate) use tree::Tree;

use crate::own_files::is_repository;
use crate::task::{output, output_text};

/// Variables by which git's hooks point their children at one repository, which would mislead us in another.
pub(crate) const LOCATING_VARIABLES: &[&str] = &[
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
    "GIT_LITERAL_PATHSPECS",
];

/// The git directory of the working tree that holds `folder`. `git clean` leaves what is kept there alone.
pub fn directory(folder: &Path) -> Option<PathBuf> {
    let root = folder.ancestors().find(|folder| is_repository(folder))?;
    let marker = root.join(".git");
    if marker.is_dir() {
        return Some(marker);
    }
    let link = std::fs::read_to_string(marker).ok()?;
    Some(root.join(link.strip_prefix("gitdir:")?.trim())).filter(|directory| directory.is_dir())
}

/// `git`, in `folder`. It takes no lock that it can do without, so runs do not disturb one another or the user.
pub fn command(folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.arg("-C")
        .arg(folder)
        .args(["--no-optional-locks", "-c", "core.quotePath=true"])
        .env("GIT_TERMINAL_PROMPT", "0");
    for name in LOCATING_VARIABLES {
        git.env_remove(name);
    }
    git
}

/// Whether the repository around `file` tracks it.
pub fn tracks(file: &Path) -> bool {
    let (Some(folder), Some(name)) = (file.parent(), file.file_name()) else {
        return false;
    };
    let listing = ["--literal-pathspecs", "ls-files", "--error-unmatch", "--"];
    output(command(folder).args(listing).arg(name)).is_ok()
}

/// The commit checked out around `folder`. With `edits`, a digest of the changes below it follows, if there are any.
pub(crate) fn revision(folder: &Path, edits: bool) -> Option<String> {
    let commit = output_text(command(folder).args(["rev-parse", "--verify", "HEAD"])).ok()?;
    let changes = if edits {
        output(command(folder).args(["diff-index", "--patch", "--full-index", "HEAD", "--", "."]))
            .ok()?
    } else {
        Vec::new()
    };
    Some(if changes.is_empty() {
        commit
    } else {
        format!("{commit}+{}", &crate::sha256_bytes(&changes)[..12])
    })
}
