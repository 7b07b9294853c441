//! What the `git` program says about one working tree.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::command;
use crate::own_files::ledger_exclusions;
use crate::task::{output, output_text};

/// Keeps a command line well under the system's limit.
const PATHS_PER_CALL: usize = 500;

/// One working tree, without its submodules' contents. Paths are relative to it.
#[derive(Debug, Default)]
pub(super) struct Status {
    /// `None` on an unborn branch.
    pub commit: Option<String>,
    /// `None` if the head is detached.
    pub branch: Option<String>,
    /// The tracked files that differ from the commit.
    pub changed: Vec<PathBuf>,
    /// Whether a submodule has another commit than is recorded for it.
    pub submodule_moved: bool,
    /// Files, and the folders of other repositories.
    pub untracked: Vec<PathBuf>,
    /// Files and whole folders.
    pub ignored: Vec<PathBuf>,
}

pub(super) fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// How much of a tree is looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Whole,
    /// The tracked files outside `runs/`.
    Tracked,
}

/// `project` is the folder whose `runs/` holds the ledger, from `folder`.
pub(super) fn read(folder: &Path, project: &Path, scope: Scope) -> io::Result<Status> {
    let mut git = command(folder);
    git.args([
        "status",
        "--porcelain=v2",
        "-z",
        "--branch",
        "--no-ahead-behind",
        "--no-renames",
        "--ignore-submodules=dirty",
    ]);
    match scope {
        Scope::Whole => git
            .args(["--untracked-files=all", "--ignored=matching", "--"])
            .args(ledger_exclusions(project)),
        Scope::Tracked => git
            .args(["--untracked-files=no", "--"])
            .arg(format!(":(exclude){}", project.join("runs").display())),
    };
    let mut status = Status::default();
    for entry in output(&mut git)?.split(|&byte| byte == 0) {
        let field = |index: usize| {
            entry
                .splitn(index + 1, |&byte| byte == b' ')
                .nth(index)
                .unwrap_or_default()
        };
        let header = || {
            Some(String::from_utf8_lossy(field(2)).into_owned())
                .filter(|value| value != "(initial)" && value != "(detached)")
        };
        match entry.first() {
            Some(b'#') if entry.starts_with(b"# branch.oid ") => status.commit = header(),
            Some(b'#') if entry.starts_with(b"# branch.head ") => status.branch = header(),
            Some(b'1' | b'u') if field(2).starts_with(b"S") => status.submodule_moved = true,
            Some(b'1') => status.changed.push(path(field(8))),
            Some(b'u') => status.changed.push(path(field(10))),
            Some(b'?') => status.untracked.push(path(field(1))),
            Some(b'!') => status.ignored.push(path(field(1))),
            _ => {}
        }
    }
    Ok(status)
}

/// The patch from the commit to the working tree for `paths`, with `prefix` before each name.
pub(super) fn diff(
    folder: &Path,
    prefix: &Path,
    paths: &[&PathBuf],
    as_binary: bool,
) -> io::Result<Vec<u8>> {
    let mut patch = Vec::new();
    for paths in paths.chunks(PATHS_PER_CALL) {
        let mut git = command(folder);
        if as_binary {
            git.args(["-c", "diff.default.binary=true"]);
        }
        // Unlike `git diff`, this ignores the user's taste in diffs and never writes the index.
        git.args([
            "--literal-pathspecs",
            "diff-index",
            "--patch",
            "--binary",
            "--full-index",
            "--no-renames",
        ]);
        git.arg("--src-prefix")
            .arg(Path::new("a").join(prefix).join(""))
            .arg("--dst-prefix")
            .arg(Path::new("b").join(prefix).join(""));
        patch.extend(output(git.args(["HEAD", "--"]).args(paths))?);
    }
    Ok(patch)
}

/// The address of `origin`, or else of the first remote.
pub(super) fn remote(folder: &Path) -> Option<String> {
    let remotes =
        output_text(command(folder).args(["config", "--get-regexp", r"^remote\..*\.url$"])).ok()?;
    let origin = remotes
        .lines()
        .find(|line| line.starts_with("remote.origin.url "));
    Some(
        origin
            .or(remotes.lines().next())?
            .split_once(' ')?
            .1
            .to_owned(),
    )
}
