//! Lends a restored tree the files that git does not hold, in such a way that a rerun cannot write to the user's.
//!
//! Folders are made anew, so new files stay in the scratch tree. Outputs are left out, and small files are copied.
//! A link is made only to an environment, a recorded input, or a file too old for the run to have written it.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use ledger_schemas::Run;

use super::restore::{finish, has_digest, inside, real_folder, vacate};
use super::{command, status};
use crate::own_files::{absolute, entries, file_name, is_environment, is_ledger_path};

const LARGEST_COPY: u64 = 8 << 20;
/// What may be copied in all, before small files are linked too.
const COPY_BUDGET: u64 = 1 << 30;
const MOST_ENTRIES: usize = 200_000;
const CACHES: &[&str] = &[".git", ".mypy_cache", ".pytest_cache", ".ruff_cache", "__pycache__"];

pub(super) struct Lender<'a> {
    root: &'a Path,
    tree: &'a Path,
    run: &'a Run,
    /// What the run wrote, from the root.
    outputs: BTreeSet<PathBuf>,
    /// When it began and ended.
    period: Option<(Timestamp, Timestamp)>,
    budget: u64,
    pub notes: Vec<String>,
}

impl<'a> Lender<'a> {
    pub fn new(root: &'a Path, tree: &'a Path, run: &'a Run) -> Self {
        let manifest = &run.manifest;
        let seen = manifest.facts.under("output.files").map(|(name, _)| root.join(name));
        let declared = manifest.recipe.iter().flat_map(|recipe| {
            let from_root = |name: &'a String| {
                Path::new(name).strip_prefix(&recipe.root).map_or(Path::new(&recipe.folder).join(name), Path::to_owned)
            };
            recipe.outputs.iter().chain(&recipe.readouts).map(move |name| absolute(root, from_root(name)))
        });
        let outputs = seen
            .chain(declared)
            .filter_map(|path| Some(inside(path.strip_prefix(root).ok()?.to_str()?)?.to_owned()))
            .collect();
        let time = |text: &Option<String>| text.as_ref()?.parse::<Timestamp>().ok();
        Self {
            root,
            tree,
            run,
            outputs,
            period: time(&manifest.started).zip(time(&manifest.saved)),
            budget: COPY_BUDGET,
            notes: Vec::new(),
        }
    }

    /// Cuts the committed links through which an output would leave the scratch tree.
    pub fn protect_outputs(&self) -> io::Result<()> {
        let listing = finish(command(self.tree).args(["ls-files", "-z", "--stage"])).unwrap_or_default();
        let links = listing.split(|&byte| byte == 0).filter(|entry| entry.starts_with(b"120000 "));
        for link in links.filter_map(|entry| entry.splitn(2, |&byte| byte == b'\t').nth(1)).map(status::path) {
            if let Ok(target) = self.tree.join(&link).read_link() {
                self.link_as(&link, &target)?;
            }
        }
        self.clear_outputs()
    }

    fn clear_outputs(&self) -> io::Result<()> {
        for output in &self.outputs {
            let (original, restored) = (self.root.join(output), self.tree.join(output));
            if original.is_dir() {
                let folder = real_folder(self.tree, output)?;
                entries(&folder).iter().filter(|entry| entry.is_symlink()).try_for_each(fs::remove_file)?;
            } else if original.parent().is_some_and(Path::is_dir) || restored.parent().is_some_and(Path::is_dir) {
                let path = real_folder(self.tree, output.parent().unwrap_or(output))?.join(file_name(output));
                if path.is_symlink() {
                    fs::remove_file(path)?;
                }
            }
        }
        Ok(())
    }

    /// Makes `relative` a link that leads where one to `target` does in the user's tree, but never back into that tree.
    fn link_as(&self, relative: &Path, target: &Path) -> io::Result<()> {
        let leads_to = absolute(&self.root.join(relative.parent().unwrap_or(relative)), target);
        let target = match leads_to.strip_prefix(self.root) {
            Ok(_) if target.is_relative() => target.to_owned(),
            Ok(within) => self.tree.join(within),
            Err(_) => leads_to,
        };
        symlink(target, vacate(self.tree, relative)?)
    }

    /// Lends the recorded inputs, and then whatever none of `repositories` tracks. Returns the notes.
    pub fn lend(mut self, repositories: &[&Path]) -> io::Result<Vec<String>> {
        let mut pending = VecDeque::new();
        for repository in repositories {
            let listing =
                finish(command(&self.root.join(repository)).args(["ls-files", "-z", "--others", "--directory"]))?;
            pending.extend(
                listing
                    .split(|&byte| byte == 0)
                    .filter(|name| !name.is_empty())
                    .map(|name| repository.join(status::path(name)).components().collect()),
            );
        }
        if repositories.is_empty() {
            pending.extend(self.children(Path::new("")));
        }
        let untracked: Vec<PathBuf> =
            pending.iter().filter(|path: &&PathBuf| !self.tree.join(path).exists()).cloned().collect();
        for _ in 0..MOST_ENTRIES {
            let Some(relative) = pending.pop_front() else { break };
            match self.lend_entry(&relative) {
                Ok(children) => pending.extend(children),
                Err(error) => self.notes.push(format!("{} is left out: {error}", relative.display())),
            }
        }
        if !pending.is_empty() {
            self.notes
                .push(format!("only the first {MOST_ENTRIES} files that git does not track are in the restored tree"));
        }
        self.clear_outputs()?;
        self.lend_recorded()?;
        if !repositories.is_empty() {
            self.hide(&untracked)?;
        }
        Ok(self.notes)
    }

    fn children(&self, relative: &Path) -> Vec<PathBuf> {
        entries(&self.root.join(relative)).iter().filter_map(|entry| Some(relative.join(entry.file_name()?))).collect()
    }

    /// Lends one file, link or folder, and returns what is still to be lent in it.
    fn lend_entry(&mut self, relative: &Path) -> io::Result<Vec<PathBuf>> {
        let (original, restored) = (self.root.join(relative), self.tree.join(relative));
        let entry = original.symlink_metadata()?;
        let is_build = original.ends_with("target") && original.join("CACHEDIR.TAG").exists();
        let is_taken = restored.symlink_metadata().is_ok_and(|there| !(there.is_dir() && entry.is_dir()));
        if is_taken
            || is_build
            || CACHES.contains(&file_name(relative))
            || is_ledger_path(relative)
            || self.outputs.contains(relative)
        {
            return Ok(Vec::new());
        }
        if entry.is_symlink() {
            self.link_as(relative, &original.read_link()?)?;
        } else if entry.is_dir() && is_environment(&original) && !restored.exists() {
            symlink(original, vacate(self.tree, relative)?)?;
        } else if entry.is_dir() {
            real_folder(self.tree, relative)?;
            return Ok(self.children(relative));
        } else if entry.is_file() {
            let modified = Timestamp::new(entry.mtime(), entry.mtime_nsec() as i32).map_err(io::Error::other)?;
            let (is_older, is_later) =
                self.period.map_or((false, true), |(start, end)| (modified < start, modified > end));
            // What changed while the run went on is its output, and a later module could hide one that ran.
            if is_older || is_later && !file_name(relative).ends_with(".py") {
                self.lend_file(relative, &entry, is_older)?;
            }
        }
        Ok(Vec::new())
    }

    fn lend_file(&mut self, relative: &Path, file: &Metadata, may_link: bool) -> io::Result<()> {
        let (original, restored) = (self.root.join(relative), vacate(self.tree, relative)?);
        if file.len() <= self.budget && (file.len() <= LARGEST_COPY || !may_link) {
            self.budget -= file.len();
            fs::copy(original, restored).map(drop)
        } else if may_link {
            symlink(original, restored)
        } else {
            self.notes.push(format!(
                "{} is left out: it is large, and may be an output; declare it with --input",
                relative.display()
            ));
            Ok(())
        }
    }

    /// Makes sure of the files whose digests the run has, wherever git or their age left them.
    fn lend_recorded(&mut self) -> io::Result<()> {
        let facts = &self.run.manifest.facts;
        let mut recorded: Vec<(PathBuf, &str)> = Vec::new();
        let mut add = |name: &str, digest: &'a serde_json::Value| {
            recorded.extend(inside(name).map(Path::to_owned).zip(digest.as_str()))
        };
        facts.under("input.files").for_each(|(name, digest)| add(name, digest));
        facts
            .text("code.runner")
            .zip(facts.value("code.runner_sha256"))
            .into_iter()
            .for_each(|(name, digest)| add(name, digest));
        for (path, digest) in facts.seen().filter(|(path, _)| path.starts_with("model")) {
            if let Some((place, name)) =
                path.split_once(".files.").and_then(|(parent, name)| Some((facts.text(&format!("{parent}.id"))?, name)))
            {
                let is_whole = self.root.join(place).is_file();
                add(
                    &if is_whole { Path::new(place).with_file_name(name) } else { Path::new(place).join(name) }
                        .to_string_lossy(),
                    digest,
                );
            }
        }
        for (relative, digest) in recorded {
            let (original, restored) = (self.root.join(&relative), self.tree.join(&relative));
            let Some(file) = original.metadata().ok().filter(Metadata::is_file) else { continue };
            let is_output = self.outputs.contains(&relative);
            if !restored.exists() || !has_digest(&restored, digest) && has_digest(&original, digest) {
                self.lend_file(&relative, &file, !is_output)?;
            }
        }
        Ok(())
    }

    /// Keeps what was lent from making the scratch tree dirty: a link does not match a pattern such as `.venv/`.
    fn hide(&self, lent: &[PathBuf]) -> io::Result<()> {
        let mut exclude = fs::File::options().create(true).append(true).open(self.tree.join(".git/info/exclude"))?;
        for link in lent.iter().filter(|path| self.tree.join(path).is_symlink() && !self.root.join(path).is_symlink()) {
            write!(exclude, "\n/{}", link.display())?;
        }
        Ok(())
    }
}
