//! A working tree and its submodules as they were before a run. Only afterwards is it known which files were outputs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ledger_schemas::{FactKey, Finding, Group, Observations, Silent};

use super::status::{Scope, Status};
use super::{is_repository, library, patch, status};
use crate::code::{Sources, as_text};
use crate::digest::{Identity, sha256_bytes};
use crate::files::{Snapshot, rewritten, snapshot};
use crate::own_files::{fact_name, has_large_ledger, is_ledger_path, is_portable_run};
use crate::task::Task;

/// A larger change is to data or weights, whose digests are recorded where they are used.
const LARGEST_CHANGE: usize = 4 << 20;
/// How many untracked files are watched for being the run's outputs. More than this leave the tree dirty anyway.
const MOST_WATCHED: usize = 1000;
const MOST_NAMED: usize = 10;

/// Paths are absolute.
#[derive(Default)]
pub(crate) struct Tree {
    /// The repository's root.
    root: PathBuf,
    /// The project's root, from which facts name files.
    project: PathBuf,
    commit: Option<String>,
    branch: Option<String>,
    remote: Option<String>,
    submodules: BTreeMap<PathBuf, String>,
    submodule_moved: bool,
    /// Each changed file's section of the patch; `None` if it is too large.
    changed: BTreeMap<PathBuf, Option<String>>,
    untracked: BTreeSet<PathBuf>,
    /// The first of those, with what they were.
    watched: Snapshot,
    ignored: BTreeSet<PathBuf>,
    /// Whether the untracked and ignored files are not known.
    is_partial: bool,
    rest: Option<Task<Result<Tree, String>>>,
}

/// Who is asked.
#[derive(Clone, Copy)]
enum Reader {
    Program(Scope),
    Library,
}

impl Reader {
    fn status(self, folder: &Path, project: &Path) -> io::Result<Status> {
        match self {
            Self::Program(scope) => status::read(folder, project, scope),
            Self::Library => library::read(folder).map_err(without_program),
        }
    }

    fn diff(
        self,
        folder: &Path,
        prefix: &Path,
        paths: &[&PathBuf],
        as_binary: bool,
    ) -> io::Result<Vec<u8>> {
        match self {
            _ if paths.is_empty() => Ok(Vec::new()),
            Self::Program(_) => status::diff(folder, prefix, paths, as_binary),
            Self::Library => {
                library::diff(folder, prefix, paths, as_binary).map_err(without_program)
            }
        }
    }
}

fn without_program(error: git2::Error) -> io::Error {
    io::Error::other(format!(
        "git is not installed, and is needed here: {}",
        error.message()
    ))
}

impl Tree {
    /// Beside a large ledger, the search for untracked files goes on in the background until [`Tree::complete`].
    pub fn take(project: &Path) -> Result<Self, String> {
        let root = &crate::project_root(project);
        if !is_repository(root) {
            return Err("this is not a git repository".to_owned());
        }
        let began = SystemTime::now();
        let reader = match crate::runner::find_program("git") {
            Some(_) if has_large_ledger(project) => Reader::Program(Scope::Tracked),
            Some(_) => Reader::Program(Scope::Whole),
            None => Reader::Library,
        };
        let copy = root.to_owned();
        let remote = Task::spawn(move |_| match reader {
            Reader::Program(_) => status::remote(&copy),
            Reader::Library => library::remote(&copy),
        });
        let (copy, project_copy) = (root.to_owned(), project.to_owned());
        let rest = matches!(reader, Reader::Program(Scope::Tracked)).then(|| {
            Task::spawn(move |_| {
                let mut whole = Self::read(&copy, &project_copy, Reader::Program(Scope::Whole))?;
                whole
                    .untracked
                    .retain(|path| !crate::code::is_newer(path, began));
                Ok(whole)
            })
        });
        let tree = Self::read(root, project, reader)?;
        let remote = remote
            .wait(&Silent)
            .ok()
            .flatten()
            .map(|url| without_credentials(&url));
        Ok(Self {
            remote,
            is_partial: rest.is_some(),
            rest,
            ..tree
        })
    }

    fn read(root: &Path, project: &Path, reader: Reader) -> Result<Self, String> {
        let mut tree = Self {
            root: root.to_owned(),
            project: project.to_owned(),
            ..Self::default()
        };
        (tree.commit, tree.branch) = tree
            .add(reader, Path::new(""))
            .map_err(|error| error.to_string())?;
        tree.watched = snapshot(tree.untracked.iter().take(MOST_WATCHED).cloned());
        Ok(tree)
    }

    /// Waits for what was left to the background.
    pub fn complete(mut self) -> Self {
        let Some(Ok(whole)) = self.rest.take().map(|rest| rest.wait(&Silent).flatten()) else {
            return self;
        };
        let ledger = self.project.join("runs");
        self.changed.extend(
            whole
                .changed
                .into_iter()
                .filter(|(path, _)| path.starts_with(&ledger)),
        );
        Self {
            untracked: whole.untracked,
            watched: whole.watched,
            ignored: whole.ignored,
            is_partial: false,
            ..self
        }
    }

    /// Adds the working tree at `prefix` and those below it, and returns its commit and branch.
    fn add(
        &mut self,
        reader: Reader,
        prefix: &Path,
    ) -> io::Result<(Option<String>, Option<String>)> {
        let folder = self.root.join(prefix);
        let mut status = reader.status(
            &folder,
            self.project.strip_prefix(&folder).unwrap_or(Path::new("")),
        )?;
        status
            .changed
            .retain(|path| !is_ledger_path(path) && !is_portable_run(&folder.join(path)));
        self.submodule_moved |= status.submodule_moved;
        self.untracked.extend(
            status
                .untracked
                .iter()
                .filter(|path| !is_ledger_path(path))
                .map(|path| folder.join(path)),
        );
        self.ignored
            .extend(status.ignored.iter().map(|path| folder.join(path)));

        let is_small = |path: &&PathBuf| {
            Identity::of(&folder.join(path)).is_none_or(|file| file.size <= LARGEST_CHANGE as u64)
        };
        let (small, large): (Vec<_>, Vec<_>) = status
            .changed
            .iter()
            .partition(|path| status.commit.is_some() && is_small(path));
        self.changed
            .extend(large.into_iter().map(|path| (folder.join(path), None)));
        let whole = reader.diff(&folder, prefix, &small, false)?;
        let mut sections = patch::sections(&whole);
        for path in small {
            // An edit that was staged and then undone has no section.
            let Some(section) = sections.remove(patch::header(&prefix.join(path)).as_bytes())
            else {
                continue;
            };
            let text = match String::from_utf8(section) {
                Ok(text) => Some(text),
                Err(_) => String::from_utf8(reader.diff(&folder, prefix, &[path], true)?).ok(),
            };
            self.changed.insert(
                folder.join(path),
                text.filter(|text| text.len() <= LARGEST_CHANGE),
            );
        }

        for path in submodule_paths(&folder) {
            if let (Some(commit), _) = self.add(reader, &prefix.join(&path))? {
                self.submodules.insert(folder.join(path), commit);
            }
        }
        Ok((status.commit, status.branch))
    }

    /// Whether git ignores `path`, or may.
    pub fn ignores(&self, path: &Path) -> bool {
        self.is_partial || path.ancestors().any(|folder| self.ignored.contains(folder))
    }

    /// Whether git is known to track `path`.
    pub fn tracks(&self, path: &Path) -> bool {
        let is_untracked = path.ancestors().any(|above| self.untracked.contains(above));
        path.starts_with(&self.root) && !self.ignores(path) && !is_untracked && !path.is_symlink()
    }

    /// The `git.*` facts, as if `outputs` had not been there. The patch creates the untracked files among `ran`.
    pub fn observe(&self, ran: &Sources, outputs: &[PathBuf]) -> Observations {
        let outputs: BTreeSet<&Path> = outputs
            .iter()
            .chain(rewritten(&self.watched))
            .map(PathBuf::as_path)
            .collect();
        let counts = |path: &PathBuf| {
            ran.0.contains_key(path)
                || !path
                    .ancestors()
                    .take_while(|folder| *folder != self.root)
                    .any(|folder| outputs.contains(folder))
        };
        let changed: Vec<_> = self
            .changed
            .iter()
            .filter(|(path, _)| counts(path))
            .collect();
        let untracked = self
            .untracked
            .iter()
            .filter(|path| counts(path) && !is_portable_run(path));
        let untracked: Vec<String> = untracked
            .take(MOST_NAMED)
            .map(|path| fact_name(&self.project, path))
            .collect();

        let mut observations = Observations::default();
        let facts = &mut observations.facts;
        match self.submodule_moved || !changed.is_empty() || !untracked.is_empty() {
            false if self.is_partial => facts.set_unknown(
                FactKey::GitDirty,
                "the search for untracked files did not finish",
            ),
            is_dirty => facts.set(FactKey::GitDirty, is_dirty),
        }
        if !untracked.is_empty() {
            facts.set(FactKey::GitUntracked, untracked);
        }
        for (path, value) in [
            (FactKey::GitCommit, &self.commit),
            (FactKey::GitBranch, &self.branch),
            (FactKey::GitRemote, &self.remote),
        ] {
            if let Some(value) = value {
                facts.set(path, value.as_str());
            }
        }
        for (path, commit) in &self.submodules {
            facts.set(
                Group::Submodules.key(fact_name(&self.project, path)),
                commit.as_str(),
            );
        }
        if self.commit.is_none() {
            facts.set_unknown(FactKey::GitCommit, "the branch has no commit yet");
            return observations;
        }

        let mut patch = String::new();
        for (path, section) in changed {
            match section {
                Some(section) => patch.push_str(section),
                None => {
                    let message = format!(
                        "the patch leaves out {}: its change is over {} MiB",
                        fact_name(&self.project, path),
                        LARGEST_CHANGE >> 20
                    );
                    observations.notes.push(
                        Finding::warning("patch-incomplete", message)
                            .advise("Commit it, so that a rerun can restore it."),
                    );
                }
            }
        }
        patch.extend(
            ran.0
                .iter()
                .filter_map(|(path, content)| self.creation(path, content)),
        );
        if !patch.is_empty() {
            observations
                .facts
                .set(FactKey::GitPatch, sha256_bytes(patch.as_bytes()));
            observations.texts.insert(FactKey::GitPatch.into(), patch);
        }
        observations
    }

    /// The section that creates `path`, if that was untracked.
    fn creation(&self, path: &Path, content: &[u8]) -> Option<String> {
        path.ancestors()
            .find(|folder| self.untracked.contains(*folder))?;
        let executable = path
            .metadata()
            .is_ok_and(|file| file.permissions().mode() & 0o100 != 0);
        Some(patch::new_file(
            path.strip_prefix(&self.root).ok()?,
            as_text(content)?,
            executable,
        ))
    }
}

/// The submodules of `folder` that are checked out.
fn submodule_paths(folder: &Path) -> Vec<PathBuf> {
    let listing = std::fs::read_to_string(folder.join(".gitmodules")).unwrap_or_default();
    let paths = listing
        .lines()
        .filter_map(|line| line.split_once('='))
        .filter(|(key, _)| key.trim() == "path");
    let paths = paths.filter_map(|(_, path)| super::scratch::inside(path.trim().trim_matches('"')));
    paths
        .filter(|path| !folder.join(path).is_symlink() && is_repository(&folder.join(path)))
        .map(Path::to_owned)
        .collect()
}

/// A token may stand in the user's place or in the query, so both go.
fn without_credentials(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.to_owned();
    };
    let rest = rest.rsplit_once('@').map_or(rest, |(_, address)| address);
    format!("{scheme}://{}", rest.split('?').next().unwrap_or_default())
}
