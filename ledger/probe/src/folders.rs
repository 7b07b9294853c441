//! Folders that get one digest in place of a fact for each of their files, so that an entry stays small.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::digest::Identity;
use crate::files::{Digests, MOST_LISTED, expand};
use crate::git::Tree;

/// A folder's digest covers all its files. This many bytes that the command did not read may be hashed for it.
const MOST_UNREAD_BYTES: u64 = 256 << 20;

/// Folders below `root` that `accept` agrees to, fullest first, until few of `files` lie outside them.
pub(crate) fn crowded(
    root: &Path,
    files: &Digests,
    mut accept: impl FnMut(&Path) -> bool,
) -> Vec<PathBuf> {
    let mut outside = files.len();
    if outside <= MOST_LISTED {
        return Vec::new();
    }
    let mut counts: BTreeMap<&Path, usize> = BTreeMap::new();
    for file in files.keys() {
        for folder in file
            .ancestors()
            .skip(1)
            .take_while(|folder| !root.starts_with(folder))
        {
            *counts.entry(folder).or_default() += 1;
        }
    }
    let mut candidates: Vec<(&Path, usize)> =
        counts.into_iter().filter(|(_, count)| *count > 1).collect();
    // Of a folder and its parent that hold the same files, the inner one has fewer others.
    candidates.sort_by_key(|(folder, count)| Reverse((*count, folder.components().count())));

    let mut chosen: BTreeSet<&Path> = BTreeSet::new();
    let mut above_chosen: BTreeSet<&Path> = BTreeSet::new();
    for (folder, count) in candidates {
        if outside <= MOST_LISTED {
            break;
        }
        let overlaps =
            above_chosen.contains(folder) || folder.ancestors().any(|above| chosen.contains(above));
        if !overlaps && accept(folder) {
            chosen.insert(folder);
            above_chosen.extend(folder.ancestors());
            outside -= count;
        }
    }
    chosen.into_iter().map(Path::to_owned).collect()
}

/// The files of `folder` that are not among `read`, if a digest of the whole folder can stand for those that are.
///
/// It cannot if the run wrote there, or if git carries only some of the files: a clone would have another digest.
pub(crate) fn unread_files(
    root: &Path,
    folder: &Path,
    read: &Digests,
    written: &[PathBuf],
    tree: Option<&Tree>,
) -> Option<Vec<PathBuf>> {
    if written
        .iter()
        .any(|file| file.starts_with(folder) || folder.starts_with(file))
    {
        return None;
    }
    let mut files = expand(root, &[folder.to_owned()]);
    let ignored = files
        .iter()
        .filter(|file| tree.is_some_and(|tree| tree.ignores(file)))
        .count();
    if ignored != 0 && ignored != files.len() {
        return None;
    }
    files.retain(|file| !read.contains_key(file));
    let bytes: u64 = files
        .iter()
        .filter_map(|file| Identity::of(file))
        .map(|file| file.size)
        .sum();
    (bytes <= MOST_UNREAD_BYTES).then_some(files)
}
