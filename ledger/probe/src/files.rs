//! Inputs and outputs: those that are declared, those that the command names, and those that it was seen to use.
//!
//! | | Inputs | Outputs |
//! | --- | --- | --- |
//! | Declared | `--input`, a file or folder | `--output`, a file or folder |
//! | Named in the arguments or a shell script | a file that the command leaves as it was | a file that it writes |
//! | Seen by the Python hook | the project's files that were read | those that were written |
//! | On Linux | a file on standard input | |
//!
//! Declare what native code opens by a name of its own. A declared folder of over 1,000 files gets one digest, under
//! `input.folders` or `output.folders`. If a script reads over 1,000 files, their fullest folders get one too, which
//! covers the unread files in them. A folder is left listed if the run writes there, if git ignores only some of it, or
//! if over 256 MiB of it is unread.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ledger_schemas::{Facts, Group, Progress};
use walkdir::{DirEntry, WalkDir};

use crate::digest::{Algorithm, Identity, hash_all};
use crate::own_files::{fact_name, is_environment, is_ledger_path, is_portable_run};

/// A fact for each file of a larger folder would swell every entry, so such a folder gets one digest.
pub(crate) const MOST_LISTED: usize = 1000;
const CHANGED: &str = "it changed while the command ran";

/// Files, and what they were at one moment; `None` where there was no file.
pub(crate) type Snapshot = BTreeMap<PathBuf, Option<Identity>>;

/// Digests, or why there are none.
pub(crate) type Digests = BTreeMap<PathBuf, Result<String, String>>;

/// Whether `path` could be an input or an output, unlike the ledger's own files and a system's devices.
pub(crate) fn is_data(root: &Path, path: &Path) -> bool {
    ![
        "/dev/fd",
        "/dev/stdin",
        "/dev/stdout",
        "/dev/stderr",
        "/proc",
        "/sys",
    ]
    .iter()
    .any(|system| path.starts_with(system))
        && !path.strip_prefix(root).is_ok_and(is_ledger_path)
        && !is_portable_run(path)
}

/// `paths`, with each folder among them replaced by the files in it. Links are followed, but not in a circle.
pub fn expand(root: &Path, paths: &[PathBuf]) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in paths {
        let walk = WalkDir::new(path).follow_links(true).into_iter();
        for entry in walk.filter_entry(|entry| !is_noise(entry)) {
            // A file that is missing is listed, so that its digest is unknown for that reason.
            let file = match entry {
                Ok(entry) => entry.into_path(),
                Err(error) => error.path().unwrap_or(path).to_owned(),
            };
            if !file.is_dir() && is_data(root, &file) {
                files.push(file);
            }
        }
    }
    files
}

fn is_noise(entry: &DirEntry) -> bool {
    let is_environment = || entry.file_type().is_dir() && is_environment(entry.path());
    entry.depth() > 0
        && (entry.file_name() == ".git" || entry.file_name() == "__pycache__" || is_environment())
}

pub(crate) fn snapshot(paths: impl IntoIterator<Item = PathBuf>) -> Snapshot {
    paths
        .into_iter()
        .map(|path| (Identity::of(&path), path))
        .map(|(identity, path)| (path, identity))
        .collect()
}

/// The files of `snapshot` that have been written since.
pub(crate) fn rewritten(snapshot: &Snapshot) -> impl Iterator<Item = &PathBuf> {
    snapshot
        .iter()
        .filter(|(path, was)| Identity::of(path).is_some_and(|now| Some(now) != **was))
        .map(|(path, _)| path)
}

/// The digest of each file of `snapshot` as it was then, if it still is.
pub(crate) fn digests(snapshot: &Snapshot, meter: &dyn Progress) -> Digests {
    let paths: Vec<&Path> = snapshot.keys().map(PathBuf::as_path).collect();
    let checked =
        |((path, was), digest): ((&PathBuf, &Option<Identity>), std::io::Result<String>)| {
            match digest {
                _ if Identity::of(path) != *was => (path.clone(), Err(CHANGED.to_owned())),
                digest => (
                    path.clone(),
                    digest.map_err(|error| format!("it cannot be read: {error}")),
                ),
            }
        };
    snapshot
        .iter()
        .zip(hash_all(&paths, Algorithm::Sha256, meter))
        .map(checked)
        .collect()
}

/// The digests of files that the command read, taken now that it has ended.
pub(crate) fn digests_after(
    paths: Vec<PathBuf>,
    written: impl Fn(&Path) -> bool,
    meter: &dyn Progress,
) -> Digests {
    let (changed, intact): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| written(path));
    let mut digests = digests(&snapshot(intact), meter);
    digests.extend(
        changed
            .into_iter()
            .map(|path| (path, Err(CHANGED.to_owned()))),
    );
    digests
}

/// Those of the declared `folders` that hold too many of `digests` to list.
pub(crate) fn too_full(folders: &[PathBuf], digests: &Digests) -> Vec<PathBuf> {
    let count = |folder: &PathBuf| {
        digests
            .keys()
            .filter(|path| path.starts_with(folder))
            .count()
    };
    folders
        .iter()
        .filter(|folder| count(folder) > MOST_LISTED)
        .cloned()
        .collect()
}

/// Sets `SIDE.folders.PATH` for each of `folders`, and `SIDE.files.PATH` for each of `digests` outside them.
pub(crate) fn record(
    facts: &mut Facts,
    side: Group,
    root: &Path,
    mut digests: Digests,
    folders: &[PathBuf],
) {
    let mut set = |kind: &str, path: &Path, digest: Result<String, String>| {
        let key = side.key(format!("{kind}.{}", fact_name(root, path)));
        match digest {
            Ok(digest) => facts.set(key, digest),
            Err(reason) => facts.set_unknown(key, reason),
        }
    };
    for folder in folders {
        let inside = digests.range(folder.clone()..).map(|(path, _)| path);
        let inside: Vec<PathBuf> = inside
            .take_while(|path| path.starts_with(folder))
            .cloned()
            .collect();
        if !inside.is_empty() {
            let taken = inside.iter().filter_map(|path| digests.remove_entry(path));
            set("folders", folder, folder_digest(folder, taken));
        }
    }
    for (path, digest) in digests {
        set("files", &path, digest);
    }
}

/// The digest of the list that `sha256sum` would print for the folder's files.
fn folder_digest(
    folder: &Path,
    digests: impl IntoIterator<Item = (PathBuf, Result<String, String>)>,
) -> Result<String, String> {
    let lines: Vec<_> = digests
        .into_iter()
        .map(|(path, digest)| Ok(format!("{}  {}\n", digest?, fact_name(folder, &path))))
        .collect();
    Ok(crate::sha256_bytes(
        lines
            .into_iter()
            .collect::<Result<String, String>>()?
            .as_bytes(),
    ))
}

/// The digest that `input.folders.PATH` holds for `folder`.
pub fn sha256_folder(root: &Path, folder: &Path) -> Result<String, String> {
    folder_digest(
        folder,
        digests(
            &snapshot(expand(root, &[folder.to_owned()])),
            &ledger_schemas::Silent,
        ),
    )
}
