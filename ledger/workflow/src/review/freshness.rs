//! Whether a run still describes the tree: how its dependencies compare with the files that are there now.
//!
//! - Files count as git stores them, so line endings that git converts do not matter, and a sparse checkout is enough.
//!   An LFS pointer stands for its file, and a submodule for the commit that it is pinned at.
//! - A file that git ignores may be absent, as data often is in CI; the report notes it. Files outside the repository
//!   are not checked, and `unwatched` exempts others.
//! - A name that has only imported runs, or a command in another language, is judged on what it hashed, and the report
//!   says so. Declare its other files with `--input`.
//! - A Python that ran without the hook exits 3, unless `--input` names its sources.
//! - A new run must cover each changed file that the baseline used, unless a reason says that other code now does the
//!   job.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use ledger_probe::{is_lock_name, sha256_bytes};
use ledger_schemas::{FactKey, FactPath, Group, Run};
use ledger_store::{FOLDER, Vouch};

use super::dependencies::{Dependencies, Listing, Names, is_unwatched};
use super::paths;
use super::snapshot::{Content, FileState, Files};

/// How the dependencies of a run compare with the tree.
#[derive(Debug, Default)]
pub(super) struct Freshness {
    /// What is not as the run saw it, by path.
    pub differences: BTreeMap<String, Difference>,
    /// Files that git does not carry, and that are not here.
    pub not_here: Vec<String>,
    /// Files whose digest the run does not know.
    pub unknown: Vec<String>,
    /// How many files are as the run saw them.
    pub intact: usize,
}

/// How one path differs from what a run saw. A digest is that of its content as git stores it.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Difference {
    Changed(String),
    New(String),
    Gone,
    /// Its submodule is pinned at this commit, which is not the run's.
    Repinned(String),
    /// Its submodule is checked out at another commit than the pinned one.
    Unpinned,
    Unmerged,
    Unreadable,
}

impl Difference {
    /// What a vouch binds: the present digest, or `Some(None)` for a file that is gone. `None` if it cannot be told.
    pub fn binding(&self) -> Option<Option<String>> {
        match self {
            Self::Changed(digest) | Self::New(digest) | Self::Repinned(digest) => {
                Some(Some(digest.clone()))
            }
            Self::Gone => Some(None),
            Self::Unpinned | Self::Unmerged | Self::Unreadable => None,
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Changed(_) => "has changed",
            Self::New(_) => "is new",
            Self::Gone => "is gone",
            Self::Repinned(_) => "is in a submodule that is now pinned at another commit",
            Self::Unpinned => "differs between its submodule's checkout and the pinned commit",
            Self::Unmerged => "has changed on the base too, and only a merge can tell how",
            Self::Unreadable => "cannot be read",
        })
    }
}

impl Freshness {
    pub fn of(
        run: &Run,
        dependencies: &Dependencies,
        files: &dyn Files,
        unwatched: &[String],
    ) -> Self {
        let mut comparison = Comparison {
            run,
            dependencies,
            files,
            unwatched,
            found: Self::default(),
        };
        comparison.compare_hashed();
        for listing in &dependencies.listings {
            comparison.compare_listing(listing);
        }
        comparison.find_new_files();
        comparison
            .found
            .unknown
            .extend_from_slice(&dependencies.unseen);
        comparison.found
    }

    pub fn is_stale(&self) -> bool {
        !self.differences.is_empty()
    }

    /// Whether `vouch` was given for exactly these differences.
    ///
    /// A part of them is not enough, since two edits may be harmless only together.
    pub fn is_excused_by(&self, vouch: &Vouch, unwatched: &[String]) -> bool {
        let can_be_checked =
            |path: &String| !is_unwatched(unwatched, path) && !self.not_here.contains(path);
        let vouched = vouch.files.iter().filter(|(path, _)| can_be_checked(path));
        let vouched = vouched.map(|(path, digest)| (path, Some(digest.clone())));
        vouched.eq(self
            .differences
            .iter()
            .map(|(path, difference)| (path, difference.binding())))
    }

    /// Each difference, in words.
    pub fn describe(&self) -> Vec<String> {
        let describe = |(path, difference): (&String, &Difference)| {
            let path = if path.is_empty() { "." } else { path };
            format!("{path} {difference}")
        };
        self.differences.iter().map(describe).collect()
    }
}

/// A comparison under way.
struct Comparison<'a> {
    run: &'a Run,
    dependencies: &'a Dependencies,
    files: &'a dyn Files,
    unwatched: &'a [String],
    found: Freshness,
}

impl Comparison<'_> {
    fn differs(&mut self, path: &str, difference: Difference) {
        self.found.differences.insert(path.to_owned(), difference);
    }

    /// Compares each file and folder that the run hashed.
    fn compare_hashed(&mut self) {
        let (mut known, mut without_digest, mut gone) = (Vec::new(), Vec::new(), Vec::new());
        for (path, digests) in &self.dependencies.hashed {
            if digests.is_empty() {
                without_digest.push(path.clone());
            } else {
                known.push(path.as_str());
            }
        }
        for (path, state) in known.iter().zip(self.files.states(&known)) {
            let state = match state {
                FileState::Folder => folder_state(self.files, path),
                state => state,
            };
            let then = &self.dependencies.hashed[*path];
            match state {
                FileState::Present(now)
                    if then.contains(&now.read) || then.contains(&now.stored) =>
                {
                    self.found.intact += 1
                }
                FileState::Missing => gone.push((*path).to_owned()),
                state => match self.difference(state) {
                    Some(difference) => self.differs(path, difference),
                    None => self.found.intact += 1,
                },
            }
        }
        self.found.unknown = self.files.carried(without_digest);
        self.note_gone(gone);
    }

    /// What `state` means for a path whose content is not known to be the run's.
    fn difference(&self, state: FileState) -> Option<Difference> {
        Some(match state {
            FileState::Present(now) => Difference::Changed(now.stored),
            FileState::Missing => Difference::Gone,
            FileState::Unmerged => Difference::Unmerged,
            FileState::Folder | FileState::Unreadable => Difference::Unreadable,
            FileState::InSubmodule { commit: None, .. } => Difference::Unpinned,
            FileState::InSubmodule {
                module,
                commit: Some(commit),
            } => {
                if ran_on_submodule(self.run, &module, &commit) {
                    return None;
                }
                Difference::Repinned(commit)
            }
        })
    }

    /// A file that git ignores may be absent, as data often is in CI.
    fn note_gone(&mut self, paths: Vec<String>) {
        let carried: BTreeSet<String> = self.files.carried(paths.clone()).into_iter().collect();
        for path in paths {
            if carried.contains(&path) {
                self.differs(&path, Difference::Gone);
            } else {
                self.found.not_here.push(path);
            }
        }
    }

    /// Compares the names in a folder with those that the run found there.
    fn compare_listing(&mut self, listing: &Listing) {
        let folder = listing.folder.as_str();
        if let Some(state @ (FileState::InSubmodule { .. } | FileState::Unmerged)) =
            self.files.states(&[folder]).pop()
        {
            if let Some(difference) = self.difference(state) {
                self.differs(folder, difference);
            }
            return;
        }
        let mut names = self.files.names_in(folder);
        names.retain(|name| {
            listing.matches(name) && ![".git", "__pycache__"].contains(&name.as_str())
        });
        let path_of = |name: &String| paths::join(folder, name);
        names.retain(|name| {
            path_of(name) != FOLDER && !self.dependencies.is_for_output(&path_of(name))
        });
        if listing.is_of_folders() {
            names.retain(|name| self.files.states(&[&path_of(name)]) == [FileState::Folder]);
        }

        match &listing.names {
            Names::Each(then) => {
                let gone = then
                    .iter()
                    .filter(|name| names.binary_search(name).is_err())
                    .map(path_of);
                let is_open = |path: &String| {
                    !is_unwatched(self.unwatched, path)
                        && !self.dependencies.is_hashed(path)
                        && !self.dependencies.is_for_output(path)
                };
                let gone = gone.filter(is_open).collect();
                self.note_gone(gone);
                let new = names
                    .iter()
                    .filter(|name| !then.contains(*name))
                    .map(path_of);
                self.note_new(new.collect());
            }
            Names::Digest(then) => {
                let lines: String = names.iter().map(|name| format!("{name}\n")).collect();
                let now = sha256_bytes(lines.as_bytes());
                let pattern = paths::join(folder, &listing.pattern);
                if now == *then || is_unwatched(self.unwatched, &pattern) {
                    return;
                }
                // The digest covers ignored files too, so it can be checked only in a folder that git carries.
                if self.files.carried(vec![pattern.clone()]).is_empty() {
                    self.found.not_here.push(pattern);
                } else {
                    self.differs(&pattern, Difference::Changed(now));
                }
            }
        }
    }

    /// Finds the files that the run would have used, had they been there.
    fn find_new_files(&mut self) {
        let dependencies = self.dependencies;
        let mut candidates = dependencies.declared_folders.clone();
        candidates.extend(
            dependencies
                .absent
                .iter()
                .filter(|path| self.exists(path))
                .cloned(),
        );
        for folder in &dependencies.import_folders {
            for name in self.files.names_in(folder) {
                let (module, file) = match name.strip_suffix(".py") {
                    Some(module) => (module, paths::join(folder, &name)),
                    None => (
                        name.as_str(),
                        paths::join(folder, &format!("{name}/__init__.py")),
                    ),
                };
                if dependencies.imports.contains(module) && self.exists(&file) {
                    candidates.push(file);
                }
            }
        }
        for folder in &dependencies.lock_folders {
            let locks = self
                .files
                .names_in(folder)
                .into_iter()
                .filter(|name| is_lock_name(name));
            candidates.extend(locks.map(|name| paths::join(folder, &name)));
            let group = paths::join(folder, "requirements");
            let grouped = self
                .files
                .names_in(&group)
                .into_iter()
                .filter(|name| name.ends_with(".txt"));
            candidates.extend(grouped.map(|name| paths::join(&group, &name)));
        }
        self.note_new(candidates);
    }

    fn exists(&self, path: &str) -> bool {
        let (folder, name) = paths::split(path);
        self.files
            .names_in(folder)
            .iter()
            .any(|found| found == name)
    }

    /// Notes each file at or below `paths` that git carries, and that the run neither hashed nor wrote.
    fn note_new(&mut self, mut paths: Vec<String>) {
        let is_unaccounted = |path: &String| {
            !self.dependencies.is_hashed(path)
                && !self.dependencies.is_output(path)
                && !is_unwatched(self.unwatched, path)
        };
        paths.retain(is_unaccounted);
        // An ignored folder, which may be huge, is not entered.
        let places = self.files.carried(paths);
        let below = places.iter().flat_map(|path| self.files.files_below(path));
        let new = self.files.carried(below.filter(is_unaccounted).collect());

        let new: Vec<&str> = new.iter().map(String::as_str).collect();
        for (path, state) in new.iter().zip(self.files.states(&new)) {
            match self.difference(state) {
                Some(Difference::Changed(digest)) => self.differs(path, Difference::New(digest)),
                Some(Difference::Gone) | None => {}
                Some(difference) => self.differs(path, difference),
            }
        }
    }
}

/// A folder as one file: the list that `sha256sum` would print for the files in it.
pub(super) fn folder_state(files: &dyn Files, folder: &str) -> FileState {
    let mut below = files.files_below(folder);
    below.sort_by(|a, b| Path::new(a).cmp(Path::new(b)));
    let below: Vec<&str> = below.iter().map(String::as_str).collect();
    let (mut read, mut stored) = (String::new(), String::new());
    for (path, state) in below.iter().zip(files.states(&below)) {
        let FileState::Present(content) = state else {
            return state;
        };
        let name = paths::below(folder, path).unwrap_or(path);
        read += &format!("{}  {name}\n", content.read);
        stored += &format!("{}  {name}\n", content.stored);
    }
    FileState::Present(Content {
        read: sha256_bytes(read.as_bytes()),
        stored: sha256_bytes(stored.as_bytes()),
    })
}

/// Whether `run` had the submodule `module` exactly as `commit` has it.
fn ran_on_submodule(run: &Run, module: &str, commit: &str) -> bool {
    let facts = &run.manifest.facts;
    if facts.text(Group::Submodules.key(module)) != Some(commit) {
        return false;
    }
    let edits_module = |line: &str| {
        line.starts_with("diff --git ")
            && line.contains(&format!("/{}/", module.trim_start_matches("../")))
    };
    facts.value(FactKey::GitPatch).is_none()
        || run
            .texts
            .get(&*FactKey::GitPatch.path())
            .is_some_and(|patch| !patch.lines().any(edits_module))
}

/// The files that have changed since `baseline` hashed them, and that a run with `dependencies` says nothing about.
pub(super) fn uncovered_changes(
    dependencies: &Dependencies,
    baseline: &Dependencies,
    files: &dyn Files,
) -> Vec<String> {
    let dropped: Vec<&str> = baseline
        .hashed
        .iter()
        .filter(|(path, digests)| !digests.is_empty() && !dependencies.is_hashed(path))
        .map(|(path, _)| path.as_str())
        .collect();
    let mut changed = Vec::new();
    for (path, state) in dropped.iter().zip(files.states(&dropped)) {
        let then = &baseline.hashed[*path];
        let has_changed = match state {
            FileState::Present(now) => !then.contains(&now.read) && !then.contains(&now.stored),
            // A run of the new code shows that it does without the file; one that hashed nothing does not.
            FileState::Missing => {
                dependencies.hashed.is_empty()
                    && !dependencies.was_traced
                    && baseline.has_code
                    && !files.carried(vec![(*path).to_owned()]).is_empty()
            }
            _ => false,
        };
        if has_changed {
            changed.push((*path).to_owned());
        }
    }
    changed
}
