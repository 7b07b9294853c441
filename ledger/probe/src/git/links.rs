//! Lends a restored tree the files that git does not hold, in such a way that a rerun cannot write to the user's.
//!
//! Folders are made anew, so new files stay in the scratch tree. Outputs are left out, and small files are copied.
//! A link is made only to an environment, a recorded input, or a file that the run is known not to have written.
//!
//! | Untracked or ignored | In the rerun's tree |
//! | --- | --- |
//! | A folder | made anew, so new files stay there |
//! | An output of the run, or a file modified while it ran | left out |
//! | A file of up to 8 MiB | copied |
//! | A larger file that is a recorded input, or older than a run that succeeded in this very tree | linked |
//! | Any other large file | copied, up to 1 GiB in all; then left out, with a note |
//! | A link out of the project, committed or not | treated as what it leads to; kept as a link if that is a program or over 10,000 files |
//! | A virtual environment | linked; uv and pixi are told not to sync it, and editable installs import the restored code |
//! | Cargo's `target`, and Python's caches | left out |

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use ledger_schemas::{FactKey, Facts, Group, Manifest, Relation, Status};

use super::scratch::{finish, has_digest, inside, real_folder, vacate};
use super::{command, status};
use crate::own_files::{absolute, entries, file_name, is_environment, is_ledger_path};

const LARGEST_COPY: u64 = 8 << 20;
/// What may be copied in all.
const COPY_BUDGET: u64 = 1 << 30;
const MOST_ENTRIES: usize = 200_000;
/// A link out of the project to more files than this leads to shared data, and is kept as a link.
const MOST_BEHIND_A_LINK: usize = 10_000;
const CACHES: &[&str] = &[
    ".git",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    "__pycache__",
];

/// Paths are relative: to `root` for the user's files, and to `tree` for the restored ones.
pub(super) struct Lender<'a> {
    root: &'a Path,
    tree: &'a Path,
    outputs: BTreeSet<PathBuf>,
    /// The inputs, weights and runner, with their digests.
    recorded: BTreeMap<PathBuf, &'a str>,
    /// When the run began and ended.
    period: Option<(Timestamp, Timestamp)>,
    /// Whether the run went to its end in this very tree, so that it did not write any file that is older.
    ran_here: bool,
    budget: u64,
    too_large: Vec<PathBuf>,
    notes: Vec<String>,
}

impl<'a> Lender<'a> {
    pub fn new(root: &'a Path, tree: &'a Path, manifest: &'a Manifest) -> Self {
        let time = |text: &Option<String>| text.as_ref()?.parse::<Timestamp>().ok();
        let ran_here = manifest.outcome.status == Status::Succeeded
            && manifest
                .recipe
                .as_ref()
                .is_some_and(|recipe| Path::new(&recipe.root) == root)
            && manifest.facts.text(FactKey::HostName)
                == rustix::system::uname().nodename().to_str().ok()
            && manifest
                .links
                .iter()
                .all(|link| link.relation != Relation::Reruns);
        Self {
            root,
            tree,
            outputs: outputs(root, manifest),
            recorded: recorded(root, &manifest.facts),
            period: time(&manifest.started).zip(time(&manifest.saved)),
            ran_here,
            budget: COPY_BUDGET,
            too_large: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Lends whatever none of `repositories` tracks, and returns what the user should know of that.
    pub fn lend(mut self, repositories: &[&Path]) -> io::Result<Vec<String>> {
        let mut pending = VecDeque::new();
        for repository in repositories {
            pending.extend(self.redo_committed_links(repository)?);
            let untracked = list(&self.root.join(repository), &["--others", "--directory"])?;
            pending.extend(
                untracked
                    .iter()
                    .map(|path| repository.join(path).components().collect::<PathBuf>()),
            );
        }
        if repositories.is_empty() {
            pending.extend(self.children(Path::new("")));
        }
        let outermost = Vec::from(pending.clone());
        for _ in 0..MOST_ENTRIES {
            let Some(relative) = pending.pop_front() else {
                break;
            };
            match self.lend_entry(&relative) {
                Ok(children) => pending.extend(children),
                Err(error) => self
                    .notes
                    .push(format!("{} is left out: {error}", relative.display())),
            }
        }
        if !pending.is_empty() {
            self.notes.push(format!(
                "the restored tree has only the first {MOST_ENTRIES} untracked files"
            ));
        }
        self.clear_outputs()?;
        self.lend_recorded()?;
        if !repositories.is_empty() {
            let is_lent_as_link = |path: &&Path| {
                self.tree.join(path).is_symlink() != self.root.join(path).is_symlink()
            };
            let lent = outermost.iter().map(PathBuf::as_path);
            hide(self.tree, lent.filter(is_lent_as_link))?;
        }
        if let Some(first) = self.too_large.first() {
            let (count, first) = (self.too_large.len(), first.display());
            self.notes.push(format!(
                "{count} untracked file(s), such as {first}, are left out: they are too much to copy, and a link could be \
                 written through; declare those that the command reads with --input"
            ));
        }
        Ok(self.notes)
    }

    /// Takes out the committed links that leave the scratch tree, and returns them, to be lent as untracked ones are.
    fn redo_committed_links(&self, repository: &Path) -> io::Result<Vec<PathBuf>> {
        let (folder, mut taken) = (self.tree.join(repository), Vec::new());
        for link in list(&folder, &[])? {
            let (restored, relative) = (folder.join(&link), repository.join(&link));
            let Ok(target) = restored.read_link() else {
                continue;
            };
            if absolute(restored.parent().unwrap_or(&folder), &target).starts_with(self.tree) {
                continue;
            }
            // Git must not take this for an edit.
            finish(
                command(&folder)
                    .args(["update-index", "--assume-unchanged", "--"])
                    .arg(&link),
            )?;
            if self
                .root
                .join(&relative)
                .read_link()
                .is_ok_and(|now| now == target)
            {
                fs::remove_file(restored)?;
                taken.push(relative);
            } else {
                self.link_as(&relative, &target)?;
            }
        }
        Ok(taken)
    }

    fn children(&self, relative: &Path) -> Vec<PathBuf> {
        entries(&self.root.join(relative))
            .iter()
            .filter_map(|entry| Some(relative.join(entry.file_name()?)))
            .collect()
    }

    /// Lends one file, link or folder, and returns what is still to be lent in it.
    fn lend_entry(&mut self, relative: &Path) -> io::Result<Vec<PathBuf>> {
        let (original, restored) = (self.root.join(relative), self.tree.join(relative));
        let is_cache = CACHES.contains(&file_name(relative))
            || original.ends_with("target") && original.join("CACHEDIR.TAG").exists();
        let is_taken = restored
            .symlink_metadata()
            .is_ok_and(|there| !there.is_dir() || !original.is_dir());
        if is_taken || is_cache || is_ledger_path(relative) || self.outputs.contains(relative) {
            return Ok(Vec::new());
        }
        if original.is_dir() && is_environment(&original) && !restored.exists() {
            symlink(original, vacate(self.tree, relative)?)?;
        } else if original.is_symlink() && !self.is_worth_following(&original) {
            self.link_as(relative, &original.read_link()?)?;
        } else if original.is_dir() {
            real_folder(self.tree, relative)?;
            return Ok(self.children(relative));
        } else if let Some(file) = original.metadata().ok().filter(Metadata::is_file) {
            let modified =
                Timestamp::new(file.mtime(), file.mtime_nsec() as i32).map_err(io::Error::other)?;
            let (is_older, is_later) = self.period.map_or((false, true), |(start, end)| {
                (modified < start, modified > end)
            });
            // What changed while the run went on is its output, and a later module could hide one that ran.
            let belongs = is_older || is_later && !file_name(relative).ends_with(".py");
            if belongs && !self.recorded.contains_key(relative) {
                self.lend_file(relative, &file, is_older && self.ran_here)?;
            }
        }
        Ok(Vec::new())
    }

    /// Whether `link` leads out of the project, to few enough files to treat them as its own.
    fn is_worth_following(&self, link: &Path) -> bool {
        let Some(target) = link
            .canonicalize()
            .ok()
            .filter(|target| !target.starts_with(self.root))
        else {
            return false;
        };
        if !target.is_dir() {
            // A program finds its libraries from where it really is.
            return target.is_file() && !crate::runner::is_binary(&target);
        }
        let (mut pending, mut count) = (vec![target], 0);
        while let Some(folder) = pending.pop().filter(|_| count <= MOST_BEHIND_A_LINK) {
            let inner = entries(&folder);
            count += inner.len();
            pending.extend(inner.into_iter().filter(|entry| entry.is_dir()));
        }
        count <= MOST_BEHIND_A_LINK
    }

    /// Makes `relative` a link that leads where one to `target` does in the user's tree, but never back into that tree.
    fn link_as(&self, relative: &Path, target: &Path) -> io::Result<()> {
        let leads_to = absolute(
            &self.root.join(relative.parent().unwrap_or(relative)),
            target,
        );
        let leads_to = leads_to
            .canonicalize()
            .ok()
            .filter(|real| real.starts_with(self.root))
            .unwrap_or(leads_to);
        let target = leads_to
            .strip_prefix(self.root)
            .map_or(leads_to.clone(), |within| self.tree.join(within));
        symlink(target, vacate(self.tree, relative)?)
    }

    fn lend_file(&mut self, relative: &Path, file: &Metadata, may_link: bool) -> io::Result<()> {
        let (original, restored) = (self.root.join(relative), vacate(self.tree, relative)?);
        if file.len() <= self.budget && (file.len() <= LARGEST_COPY || !may_link) {
            self.budget -= file.len();
            fs::copy(original, restored)?;
        } else if may_link {
            symlink(original, restored)?;
        } else {
            self.too_large.push(relative.to_owned());
        }
        Ok(())
    }

    /// Gives each output its folder, and cuts any link through which it would leave the scratch tree.
    fn clear_outputs(&self) -> io::Result<()> {
        for output in &self.outputs {
            let (original, restored) = (self.root.join(output), self.tree.join(output));
            if original.is_dir() {
                let folder = real_folder(self.tree, output)?;
                entries(&folder)
                    .iter()
                    .filter(|entry| entry.is_symlink())
                    .try_for_each(fs::remove_file)?;
            } else if original.parent().is_some_and(Path::is_dir)
                || restored.ancestors().any(Path::is_symlink)
            {
                let path = real_folder(self.tree, output.parent().unwrap_or(output))?
                    .join(file_name(output));
                if path.is_symlink() {
                    fs::remove_file(path)?;
                }
            }
        }
        Ok(())
    }

    /// Lends each recorded file that is absent, or that the user has as it was while the commit does not.
    fn lend_recorded(&mut self) -> io::Result<()> {
        for (relative, digest) in std::mem::take(&mut self.recorded) {
            let (original, restored) = (self.root.join(&relative), self.tree.join(&relative));
            let Some(file) = original.metadata().ok().filter(Metadata::is_file) else {
                continue;
            };
            if !restored.exists() || !has_digest(&restored, digest) && has_digest(&original, digest)
            {
                self.lend_file(&relative, &file, !self.outputs.contains(&relative))?;
            }
        }
        Ok(())
    }
}

/// Keeps `links` from making `tree` dirty: a link does not match a pattern such as `.venv/`.
pub(super) fn hide<'a>(tree: &Path, links: impl IntoIterator<Item = &'a Path>) -> io::Result<()> {
    let mut exclude = fs::File::options()
        .create(true)
        .append(true)
        .open(tree.join(".git/info/exclude"))?;
    for path in links {
        write!(exclude, "\n/{}", path.display())?;
    }
    Ok(())
}

/// What `git ls-files` lists in `folder`.
fn list(folder: &Path, flags: &[&str]) -> io::Result<Vec<PathBuf>> {
    let listing = finish(command(folder).args(["ls-files", "-z"]).args(flags))?;
    Ok(listing
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty())
        .map(status::path)
        .collect())
}

/// What the run declared as its outputs, and what it was seen to write.
pub(super) fn outputs(root: &Path, manifest: &Manifest) -> BTreeSet<PathBuf> {
    let mut outputs: Vec<PathBuf> = manifest
        .facts
        .under(Group::OutputFiles)
        .map(|(name, _)| root.join(name))
        .collect();
    if let Some(recipe) = &manifest.recipe {
        for name in recipe.outputs.iter().chain(&recipe.readouts) {
            let from_root = Path::new(name).strip_prefix(&recipe.root);
            outputs.push(absolute(
                root,
                from_root.map_or(Path::new(&recipe.folder).join(name), Path::to_owned),
            ));
        }
    }
    outputs
        .iter()
        .filter_map(|path| Some(inside(path.strip_prefix(root).ok()?.to_str()?)?.to_owned()))
        .collect()
}

fn recorded<'a>(root: &Path, facts: &'a Facts) -> BTreeMap<PathBuf, &'a str> {
    let model_file = |fact: &str| {
        let (parent, name) = fact
            .split_once(".files.")
            .filter(|(parent, _)| Group::Model.covers(parent) || Group::Models.covers(parent))?;
        let place = Path::new(facts.text(format!("{parent}.id"))?);
        Some(if root.join(place).is_file() {
            place.with_file_name(name)
        } else {
            place.join(name)
        })
    };
    let file = |fact: &str| match FactKey::parse(fact) {
        FactKey::RunnerDigest => facts.text(FactKey::Runner).map(PathBuf::from),
        FactKey::Member(Group::InputFiles, name) => Some(PathBuf::from(name)),
        _ => model_file(fact),
    };
    let files = facts
        .seen()
        .filter_map(|(fact, digest)| Some((file(fact)?, digest.as_str()?)));
    files
        .filter(|(path, _)| path.to_str().and_then(inside).is_some())
        .collect()
}
