//! Finds the files that a command wrote by their time of change, where no hook saw it write them.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::files::is_data;
use crate::own_files::{is_environment, is_ledger_path};

/// The search stops after this many files and folders, which take about a tenth of a second.
pub const MOST_SEARCHED: usize = 100_000;

/// A moment by the file system's own clock, which on a network need not agree with this machine's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileTime(i64, i64);

impl FileTime {
    /// When `path` last changed. Unlike the time of modification, no program can set that.
    pub fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::from)
    }
}

impl From<&Metadata> for FileTime {
    fn from(file: &Metadata) -> Self {
        Self(file.ctime(), file.ctime_nsec())
    }
}

/// The files that a search found.
#[derive(Debug, Default)]
pub struct Changed {
    /// Their paths.
    pub files: Vec<PathBuf>,
    /// Whether the search stopped at [`MOST_SEARCHED`].
    pub is_partial: bool,
}

/// The files at or below `start` that are `wanted` and have changed `since`. Hidden folders, caches and installed
/// packages below it are passed over.
pub fn changed_files(
    root: &Path,
    start: &Path,
    since: FileTime,
    wanted: impl Fn(&Path) -> bool,
) -> Changed {
    let mut changed = Changed::default();
    let walk = WalkDir::new(start)
        .into_iter()
        .filter_entry(|entry| !is_tool_folder(root, entry));
    for (count, entry) in walk.flatten().enumerate() {
        if count >= MOST_SEARCHED {
            changed.is_partial = true;
            break;
        }
        let path = entry.path();
        let is_candidate = entry.file_type().is_file()
            && wanted(path)
            && !path.strip_prefix(root).is_ok_and(is_ledger_path);
        if is_candidate
            && FileTime::of(path).is_some_and(|time| time >= since)
            && is_data(root, path)
        {
            changed.files.push(entry.into_path());
        }
    }
    changed
}

fn is_tool_folder(root: &Path, entry: &DirEntry) -> bool {
    if entry.depth() == 0 || !entry.file_type().is_dir() {
        return false;
    }
    let (name, path) = (entry.file_name().as_encoded_bytes(), entry.path());
    name.starts_with(b".")
        || name == b"__pycache__"
        || path == root.join("runs/blobs")
        || is_environment(path)
        || path.join("CACHEDIR.TAG").exists()
}
