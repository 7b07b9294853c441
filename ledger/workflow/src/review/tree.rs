//! The tree that the merge would give: the files on disk, under what the base brings and over what git holds.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::PathBuf;

use ledger_schemas::Progress;

use super::commit::{self, place_of};
use super::contents::{self, Lookup};
use super::git::{Repository, fields, literal};
use super::merge::Incoming;
use super::paths;
use super::snapshot::{FileState, Files};

/// Reads each file once, when it is first asked about. Its own maps go by paths from the repository's top.
pub(super) struct MergedTree<'a> {
    repository: &'a Repository,
    base: Option<&'a str>,
    incoming: &'a BTreeMap<String, Incoming>,
    progress: &'a dyn Progress,
    index: OnceCell<Index>,
    tracked_by_base: OnceCell<BTreeMap<String, String>>,
    states: RefCell<HashMap<String, FileState>>,
    listings: RefCell<HashMap<String, Vec<String>>>,
    is_carried: RefCell<HashMap<String, bool>>,
    met_undetermined: Cell<bool>,
}

/// What git's index knows that the disk does not show.
#[derive(Default)]
struct Index {
    /// The commit that each submodule is pinned at.
    submodules: BTreeMap<String, String>,
    /// The object behind each file that a sparse checkout leaves out.
    left_out: BTreeMap<String, String>,
}

impl<'a> MergedTree<'a> {
    pub fn new(
        repository: &'a Repository,
        base: Option<&'a str>,
        incoming: &'a BTreeMap<String, Incoming>,
        progress: &'a dyn Progress,
    ) -> Self {
        Self {
            repository,
            base,
            incoming,
            progress,
            index: OnceCell::new(),
            tracked_by_base: OnceCell::new(),
            states: RefCell::default(),
            listings: RefCell::default(),
            is_carried: RefCell::default(),
            met_undetermined: Cell::new(false),
        }
    }

    /// Whether an answer so far rested on a file that a shallow clone leaves in doubt.
    pub fn met_undetermined(&self) -> bool {
        self.met_undetermined.get()
    }

    /// Outside a repository the index is empty.
    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let listing = self
                .repository
                .ask(["ls-files", "-z", "-t", "--stage"])
                .unwrap_or_default();
            let mut index = Index::default();
            for (about, path) in fields(&listing).filter_map(|field| field.split_once('\t')) {
                match about.split(' ').collect::<Vec<_>>()[..] {
                    [_, "160000", commit, _] => {
                        index.submodules.insert(path.to_owned(), commit.to_owned())
                    }
                    ["S", _, object, _] => {
                        index.left_out.insert(path.to_owned(), object.to_owned())
                    }
                    _ => None,
                };
            }
            for (path, incoming) in self.incoming {
                if let Incoming::Submodule(commit) = incoming {
                    index.submodules.insert(path.clone(), commit.clone());
                }
            }
            index
        })
    }

    fn on_disk(&self, path: &str) -> PathBuf {
        self.repository.top.join(path)
    }

    /// The path under which git knows the file at `path`, which may lead through links.
    fn through_links(&self, path: &str) -> Option<String> {
        let top = self.repository.top.canonicalize().ok()?;
        let real = self.on_disk(path).canonicalize().ok()?;
        Some(real.strip_prefix(top).ok()?.to_str()?.to_owned())
    }

    /// What the base brings to `path`, or to a link or submodule above it.
    fn incoming_at(&self, path: &str) -> Option<&Incoming> {
        if self.incoming.is_empty() {
            return None;
        }
        // A file that gives way to a folder, or is gone, says nothing about what is below its path.
        let hides_what_is_below =
            |incoming: &&Incoming| !matches!(incoming, Incoming::Deleted | Incoming::Submodule(_));
        let above = || {
            paths::ancestors(path)
                .skip(1)
                .find_map(|above| self.incoming.get(above).filter(hides_what_is_below))
        };
        let found = match self.incoming.get(path) {
            Some(incoming) => Some(incoming),
            None => match above() {
                Some(Incoming::File(_)) => Some(&Incoming::Deleted),
                Some(incoming) => Some(incoming),
                None => self.incoming.get(&self.through_links(path)?),
            },
        };
        if found == Some(&Incoming::Undetermined) {
            self.met_undetermined.set(true);
        }
        found
    }

    fn look_up(&self, path: &str) -> Lookup {
        match self.incoming_at(path) {
            Some(Incoming::File(object)) => return Lookup::Object(object.clone()),
            Some(Incoming::Deleted) => return Lookup::Known(FileState::Missing),
            Some(Incoming::Link | Incoming::Conflict | Incoming::Undetermined) => {
                return Lookup::Known(FileState::Unmerged);
            }
            Some(Incoming::Submodule(_)) | None => {}
        }
        if let Some(state) = self.in_stale_submodule(path) {
            return Lookup::Known(state);
        }
        let file = self.on_disk(path);
        let Ok(metadata) = file.metadata() else {
            return match self.index().left_out.get(path) {
                Some(object) => Lookup::Object(object.clone()),
                None if self.only_in_git(path).next().is_some() => Lookup::Known(FileState::Folder),
                None => Lookup::Known(FileState::Missing),
            };
        };
        if metadata.is_dir() {
            return Lookup::Known(FileState::Folder);
        }
        Lookup::of_file(&file, &metadata, self.progress)
            .unwrap_or(Lookup::Known(FileState::Unreadable))
    }

    fn submodule_of<'p>(&self, path: &'p str) -> Option<(&'p str, &str)> {
        let submodules = &self.index().submodules;
        paths::ancestors(path).find_map(|module| Some((module, submodules.get(module)?.as_str())))
    }

    /// The state of `path` if it is in a submodule whose checkout is absent, as is usual in CI, or is not the pinned one.
    fn in_stale_submodule(&self, path: &str) -> Option<FileState> {
        let (module, pinned) = self.submodule_of(path)?;
        let mut commit = Some(pinned.to_owned());
        if let Some(checkout) = self.repository.submodule(module) {
            let within = paths::join(".", paths::below(module, path)?);
            let within = if within.is_empty() {
                ".".to_owned()
            } else {
                literal(&within)
            };
            if checkout
                .ask(["diff-tree", "-r", "--quiet", pinned, "HEAD", "--", &within])
                .is_ok()
            {
                return None;
            }
            if checkout
                .ask(["merge-base", "--is-ancestor", pinned, "HEAD"])
                .is_ok()
            {
                commit = None;
            }
        }
        let module = self.repository.project_path(module);
        Some(FileState::InSubmodule { module, commit })
    }

    /// The files below `folder` that the base brings, or that a sparse checkout leaves out.
    fn only_in_git<'s>(&'s self, folder: &'s str) -> impl Iterator<Item = &'s String> {
        let left_out = entries_below(&self.index().left_out, folder).map(|(path, _)| path);
        let brought = entries_below(self.incoming, folder).map(|(path, _)| path);
        left_out
            .chain(brought)
            .filter(|path| !self.is_deleted(path))
    }

    fn is_deleted(&self, path: &str) -> bool {
        self.incoming.get(path) == Some(&Incoming::Deleted)
    }

    /// Notes for each of `paths` whether git carries it.
    fn learn_carried(&self, paths: &[&str]) {
        // Git refuses to say whether it ignores a path beyond a link or in a submodule, so those are asked about instead.
        let stand_in = |path| {
            let link = paths::ancestors(path)
                .filter(|above| !above.is_empty() && self.on_disk(above).is_symlink())
                .last();
            link.unwrap_or(path)
        };
        let mut ignored = BTreeSet::new();
        let mut by_owner: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for path in paths.iter().copied().map(stand_in) {
            let module = self.submodule_of(path).map_or("", |(module, _)| module);
            by_owner
                .entry(module)
                .or_default()
                .extend(paths::below(module, path).filter(|rest| !rest.is_empty()));
        }
        for (module, within) in by_owner {
            if let Some(owner) = self.repository.submodule(module) {
                ignored.extend(
                    owner
                        .ignored(&within)
                        .into_iter()
                        .map(|path| paths::join(module, path)),
                );
            }
        }
        for &path in paths {
            // A branch must not get rid of a file by ignoring it.
            let is_carried = !ignored.contains(stand_in(path)) || self.is_tracked_by_base(path);
            self.is_carried
                .borrow_mut()
                .insert(path.to_owned(), is_carried);
        }
    }

    fn is_tracked_by_base(&self, path: &str) -> bool {
        let tracked = self.tracked_by_base.get_or_init(|| {
            let listed = self
                .base
                .and_then(|base| commit::list(self.repository, base, &[]).ok());
            listed.into_iter().flatten().collect()
        });
        tracked.contains_key(path) || entries_below(tracked, path).next().is_some()
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let mut names = BTreeSet::new();
        for entry in fs::read_dir(self.on_disk(folder))
            .into_iter()
            .flatten()
            .flatten()
        {
            let name = entry.file_name().to_string_lossy().into_owned();
            if !self.is_deleted(&paths::join(folder, &name)) {
                names.insert(name);
            }
        }
        let real = self
            .through_links(folder)
            .unwrap_or_else(|| folder.to_owned());
        for path in self.only_in_git(&real) {
            let rest = paths::below(&real, path).unwrap_or_default();
            names.extend(rest.split('/').next().map(str::to_owned));
        }
        names.into_iter().collect()
    }
}

impl Files for MergedTree<'_> {
    fn covers(&self, path: &str) -> bool {
        !path.starts_with('/') && !paths::leaves_root(&self.repository.path_of(path))
    }

    fn states(&self, paths: &[&str]) -> Vec<FileState> {
        let paths: Vec<String> = paths
            .iter()
            .map(|path| self.repository.path_of(path))
            .collect();
        let unseen = paths
            .iter()
            .filter(|path| !self.states.borrow().contains_key(*path));
        let lookups = unseen
            .map(|path| (path.as_str(), self.look_up(path)))
            .collect();
        self.states
            .borrow_mut()
            .extend(contents::finish(self.repository, lookups));
        paths
            .iter()
            .map(|path| self.states.borrow()[path].clone())
            .collect()
    }

    fn text(&self, path: &str) -> Option<String> {
        let path = self.repository.path_of(path);
        let bytes = match self.look_up(&path) {
            Lookup::Object(object) => self.repository.contents(&[&object]).ok()?.pop()??,
            Lookup::Known(FileState::Present(_)) | Lookup::WithCrlf { .. } => {
                fs::read(self.on_disk(&path)).ok()?
            }
            Lookup::Known(_) => return None,
        };
        String::from_utf8(bytes).ok()
    }

    fn names_in(&self, folder: &str) -> Vec<String> {
        let mut listings = self.listings.borrow_mut();
        let names = listings.entry(self.repository.path_of(folder));
        names.or_insert_with_key(|folder| self.list(folder)).clone()
    }

    fn files_below(&self, path: &str) -> Vec<String> {
        let (top, start) = (&self.repository.top, self.repository.path_of(path));
        let mut files = BTreeSet::new();
        if self.on_disk(&start).exists() {
            let root = top.join(&self.repository.prefix);
            for file in ledger_probe::expand(&root, &[self.on_disk(&start)]) {
                files.extend(
                    file.strip_prefix(top)
                        .ok()
                        .map(|file| file.to_string_lossy().into_owned()),
                );
            }
        }
        files.extend(self.only_in_git(&start).cloned());
        if self.incoming.contains_key(&start) || self.index().left_out.contains_key(&start) {
            files.insert(start);
        }
        files
            .iter()
            .filter(|file| !self.is_deleted(file))
            .map(|file| self.repository.project_path(file))
            .filter(|file| place_of(file).is_none() && file != "runs/blobs/.gitattributes")
            .collect()
    }

    fn carried(&self, mut paths: Vec<String>) -> Vec<String> {
        let from_top: Vec<String> = paths
            .iter()
            .map(|path| self.repository.path_of(path))
            .collect();
        let is_new = |path: &&str| !self.is_carried.borrow().contains_key(*path);
        self.learn_carried(
            &from_top
                .iter()
                .map(String::as_str)
                .filter(is_new)
                .collect::<Vec<_>>(),
        );
        paths.retain(|path| self.is_carried.borrow()[&self.repository.path_of(path)]);
        paths
    }

    fn is_behind(&self, path: &str) -> bool {
        let path = self.repository.path_of(path);
        paths::ancestors(&path).any(|above| self.incoming.contains_key(above))
            || entries_below(self.incoming, &path).next().is_some()
    }
}

/// The entries of `map` whose paths lie below `folder`.
fn entries_below<'m, T>(
    map: &'m BTreeMap<String, T>,
    folder: &str,
) -> impl Iterator<Item = (&'m String, &'m T)> + use<'m, T> {
    let start = if folder.is_empty() {
        String::new()
    } else {
        format!("{folder}/")
    };
    map.range(start.clone()..)
        .take_while(move |(path, _)| path.starts_with(&start))
}
