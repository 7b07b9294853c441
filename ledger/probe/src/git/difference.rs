//! The files in which two restored trees differ, and the taking of one from the other.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::Worktree;
use super::scratch::{inside, vacate};
use crate::own_files::{absolute, is_ledger_path, is_portable_run};

const EXECUTABLE: u32 = 0o100;
const BLOCK: u64 = 1 << 16;

impl Worktree {
    /// The files and links that differ in `other`, or that only one tree has. Paths start at the repository's root.
    ///
    /// What either run wrote is no difference between their setups, and nor is the ledger.
    pub fn differences(&self, other: &Self) -> io::Result<Vec<PathBuf>> {
        let mut paths = self.files()?;
        paths.extend(other.files()?);
        let mut differing = Vec::new();
        for path in paths {
            let is_aside = self.is_output(&path) || other.is_output(&path) || is_ledger_path(&path);
            if is_aside || self.has_same(other, &path)? {
                continue;
            }
            let is_run = |tree: &Self| is_portable_run(&tree.repository().join(&path));
            if !is_run(self) && !is_run(other) {
                differing.push(path);
            }
        }
        Ok(differing)
    }

    /// Makes the file at `path` as it is in `other`, which may lack it.
    pub fn take(&self, other: &Self, path: &Path) -> io::Result<()> {
        let source = other.repository().join(path);
        if !is_file_or_link(&source) {
            return self.remove(path);
        }
        // A file may have become a folder, or a folder a file.
        for above in path.ancestors().skip(1) {
            if self.repository().join(above).is_file() {
                self.remove(above)?;
            }
        }
        let target = vacate(self.repository(), path)?;
        if target.is_dir() {
            fs::remove_dir_all(&target)?;
        }
        match other.link(path) {
            Some(Link::Within(place)) => symlink(self.repository().join(place), target),
            Some(Link::Plain(place)) => symlink(place, target),
            None => fs::copy(source, target).map(drop),
        }
    }

    /// Removes the copies of what the run of `other` wrote, which this tree was lent as it is any untracked file.
    pub fn make_way_for(&self, other: &Self) -> io::Result<()> {
        for path in self.files()? {
            if other.is_output(&path) && !is_file_or_link(&other.repository().join(&path)) {
                self.remove(&path)?;
            }
        }
        Ok(())
    }

    /// Takes back the file that facts call `name`, if it was lent and is not part of the recorded commit or patch.
    pub fn withdraw(&self, name: &str) -> io::Result<()> {
        let file = absolute(self.path(), name);
        let path = file.strip_prefix(self.repository()).ok();
        match path.and_then(|path| inside(path.to_str()?)) {
            Some(path) if !super::tracks(&file) => self.remove(path),
            _ => Ok(()),
        }
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if is_file_or_link(&self.repository().join(path)) {
            vacate(self.repository(), path)?;
        }
        Ok(())
    }

    fn files(&self) -> io::Result<BTreeSet<PathBuf>> {
        let mut files = BTreeSet::new();
        let walk = WalkDir::new(self.repository()).into_iter();
        for entry in walk.filter_entry(|entry| entry.file_name() != ".git") {
            let entry = entry?;
            if let Ok(path) = entry.path().strip_prefix(self.repository())
                && !entry.file_type().is_dir()
            {
                files.insert(path.to_owned());
            }
        }
        Ok(files)
    }

    fn link(&self, path: &Path) -> Option<Link> {
        let target = self.repository().join(path).read_link().ok()?;
        Some(match target.strip_prefix(self.repository()) {
            Ok(place) => Link::Within(place.to_owned()),
            Err(_) => Link::Plain(target),
        })
    }

    fn has_same(&self, other: &Self, path: &Path) -> io::Result<bool> {
        if let (Some(ours), Some(theirs)) = (self.link(path), other.link(path)) {
            return Ok(ours == theirs);
        }
        // One tree may have been lent a copy of a large file, and the other a link to it.
        let [ours, theirs] = [self, other].map(|tree| tree.repository().join(path));
        let (Ok(one), Ok(another)) = (ours.metadata(), theirs.metadata()) else {
            return Ok(false);
        };
        let are_alike = one.is_file()
            && another.is_file()
            && one.len() == another.len()
            && one.mode() & EXECUTABLE == another.mode() & EXECUTABLE;
        Ok(are_alike && have_same_content(&ours, &theirs)?)
    }
}

/// Where a link leads.
#[derive(PartialEq)]
enum Link {
    /// To this path of its own tree, which it names in full.
    Within(PathBuf),
    Plain(PathBuf),
}

fn is_file_or_link(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|entry| !entry.is_dir())
}

fn have_same_content(a: &Path, b: &Path) -> io::Result<bool> {
    let mut files = [File::open(a)?, File::open(b)?];
    loop {
        let mut blocks = [Vec::new(), Vec::new()];
        for (file, block) in files.iter_mut().zip(&mut blocks) {
            file.take(BLOCK).read_to_end(block)?;
        }
        if blocks[0] != blocks[1] || blocks[0].is_empty() {
            return Ok(blocks[0] == blocks[1]);
        }
    }
}
