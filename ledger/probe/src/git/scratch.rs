//! Running git and placing files in a scratch tree, without ever writing through a link out of it.

use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use ledger_schemas::Silent;

use crate::digest::{Algorithm, hash};
use crate::task::succeeded;

/// Runs git for as long as it takes: a checkout may have large files to fetch.
pub(super) fn finish(git: &mut Command) -> io::Result<Vec<u8>> {
    let output = git
        .stdin(Stdio::null())
        .output()
        .map_err(|error| io::Error::other(format!("cannot run git: {error}")))?;
    succeeded("git", output)
}

pub(super) fn has_digest(path: &Path, digest: &str) -> bool {
    hash(path, Algorithm::Sha256, &Silent).is_ok_and(|found| found == digest)
}

/// `name` as a path that stays inside a tree and out of its repository. A run's file may come from anyone.
pub(super) fn inside(name: &str) -> Option<&Path> {
    let path = Path::new(name);
    let is_plain = |part| matches!(part, Component::Normal(name) if name != ".git");
    (!name.is_empty() && path.components().all(is_plain)).then_some(path)
}

/// Makes `relative` a folder of `tree` that is reached through no link, so that nothing written there lands elsewhere.
pub(super) fn real_folder(tree: &Path, relative: &Path) -> io::Result<PathBuf> {
    let mut folder = tree.to_owned();
    for part in relative {
        folder.push(part);
        if !folder.is_symlink() {
            fs::create_dir_all(&folder)?;
            continue;
        }
        match folder.canonicalize() {
            Ok(target) if target.starts_with(tree) => folder = target,
            target => {
                fs::remove_file(&folder)?;
                fs::create_dir(&folder)?;
                for entry in target
                    .iter()
                    .flat_map(|target| crate::own_files::entries(target))
                {
                    std::os::unix::fs::symlink(
                        &entry,
                        folder.join(entry.file_name().unwrap_or_default()),
                    )?;
                }
            }
        }
    }
    Ok(folder)
}

/// Where a new file `relative` can be written in `tree`. Whatever was there is gone.
pub(super) fn vacate(tree: &Path, relative: &Path) -> io::Result<PathBuf> {
    let path = real_folder(tree, relative.parent().unwrap_or(relative))?
        .join(relative.file_name().unwrap_or_default());
    if path.symlink_metadata().is_ok_and(|entry| !entry.is_dir()) {
        fs::remove_file(&path)?;
    }
    Ok(path)
}
