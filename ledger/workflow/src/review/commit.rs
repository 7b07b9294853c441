//! The ledger and the policy as a commit has them, which the branch under review cannot change.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;

use ledger_schemas::{Digest, Policy};
use ledger_store::{Baseline, FOLDER, Place, Sealed, Store};
use tempfile::TempDir;

use super::error::ReviewError;
use super::git::{Repository, fields, literal};
use super::paths;
use super::wording::word;
use crate::project::read_policy;
use crate::{Error, POLICY_FILE};

/// The project in one commit. Its files are copied to a scratch folder as they are needed.
pub(super) struct Commit<'a> {
    repository: &'a Repository,
    pub id: String,
    /// The project's root in this commit, from the top. It is the present one, unless the branch moved the project.
    pub prefix: String,
    /// The object behind each file of the ledger.
    objects: HashMap<Place, String>,
    scratch: TempDir,
}

/// The path of a file of the ledger, from the project's root.
pub(super) fn path_of(place: &Place) -> String {
    format!("{FOLDER}/{}", place.path())
}

/// Which of the ledger's files `path`, from the project's root, is.
pub(super) fn place_of(path: &str) -> Option<Place> {
    Place::of(paths::below(FOLDER, path)?)
}

/// The id of the commit that `revision` names.
pub(super) fn resolve(repository: &Repository, revision: &str) -> Result<String, ReviewError> {
    let commit = format!("{revision}^{{commit}}");
    match repository.ask([
        "rev-parse",
        "--quiet",
        "--verify",
        "--end-of-options",
        &commit,
    ]) {
        Err(ReviewError::Git { complaint, .. }) if complaint.is_empty() => {
            Err(ReviewError::NoBase {
                revision: revision.to_owned(),
                fetch: fetch_command(revision),
            })
        }
        id => id,
    }
}

fn fetch_command(revision: &str) -> String {
    const HASH_DIGITS: usize = 40;
    if revision.contains(['~', '^']) {
        return "git fetch --unshallow".to_owned();
    }
    let is_hash =
        revision.len() >= HASH_DIGITS && revision.bytes().all(|byte| byte.is_ascii_hexdigit());
    let refspec = match revision.strip_prefix("origin/") {
        _ if is_hash => revision.to_owned(),
        Some(branch) => format!("{branch}:refs/remotes/{revision}"),
        None => format!("{revision}:{revision}"),
    };
    format!("git fetch origin {}", word(&refspec))
}

/// The files of `commit` at or below `paths`, each with its object. With no paths, all of them.
pub(super) fn list(
    repository: &Repository,
    commit: &str,
    paths: &[String],
) -> Result<Vec<(String, String)>, ReviewError> {
    let mut git = repository.command(["ls-tree", "-r", "-z", commit, "--"]);
    let listing = repository.answer(git.args(paths.iter().map(|path| literal(path))))?;
    // Each field is `MODE TYPE OBJECT`, a tab and the path.
    let file = |field: &str| {
        let (about, path) = field.split_once('\t')?;
        Some((path.to_owned(), about.rsplit(' ').next()?.to_owned()))
    };
    Ok(fields(&listing).filter_map(file).collect())
}

impl<'a> Commit<'a> {
    /// The commit `id`, in which the ledger of `store` is wherever it was then.
    pub fn open(repository: &'a Repository, id: &str, store: &Store) -> Result<Self, ReviewError> {
        let commit = Self::at(repository, id, &repository.prefix)?;
        if !commit.objects.is_empty() {
            return Ok(commit);
        }
        match former_prefix(repository, id, store)? {
            Some(prefix) => Self::at(repository, id, &prefix),
            None => Ok(commit),
        }
    }

    fn at(repository: &'a Repository, id: &str, prefix: &str) -> Result<Self, ReviewError> {
        let folder = paths::join(prefix, FOLDER);
        let mut objects = HashMap::new();
        for (path, object) in list(repository, id, std::slice::from_ref(&folder))? {
            if let Some(place) = paths::below(&folder, &path).and_then(Place::of) {
                objects.insert(place, object);
            }
        }
        Ok(Self {
            repository,
            id: id.to_owned(),
            prefix: prefix.to_owned(),
            objects,
            scratch: tempfile::tempdir().map_err(Error::io("create a temporary folder"))?,
        })
    }

    pub fn has(&self, place: &Place) -> bool {
        self.objects.contains_key(place)
    }

    /// Every file of the ledger.
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.objects.keys()
    }

    /// The files of the ledger that `wanted` picks, each with its content.
    pub fn read(
        &self,
        wanted: impl Fn(&Place) -> bool,
    ) -> Result<Vec<(&Place, Vec<u8>)>, ReviewError> {
        let (places, objects): (Vec<&Place>, Vec<&str>) = self
            .objects
            .iter()
            .filter(|(place, _)| wanted(place))
            .map(|(place, object)| (place, object.as_str()))
            .unzip();
        let mut files = Vec::new();
        for (place, content) in places.into_iter().zip(self.repository.contents(&objects)?) {
            files.push((
                place,
                content.ok_or_else(|| self.unreadable(&path_of(place)))?,
            ));
        }
        Ok(files)
    }

    fn unreadable(&self, path: &str) -> ReviewError {
        ReviewError::Git {
            folder: self.repository.top.clone(),
            complaint: format!("{path} cannot be read at {}", self.id),
        }
    }

    /// Copies the files of the ledger that `wanted` picks, and returns the ledger that holds the copies.
    fn copy(&self, wanted: impl Fn(&Place) -> bool) -> Result<Store, ReviewError> {
        for (place, content) in self.read(wanted)? {
            self.write(&path_of(place), &content)?;
        }
        Ok(Store::at(self.scratch.path()))
    }

    fn write(&self, name: &str, content: &[u8]) -> Result<PathBuf, Error> {
        let folder = self.scratch.path().join(paths::split(name).0);
        let path = self.scratch.path().join(name);
        fs::create_dir_all(folder)
            .and_then(|()| fs::write(&path, content))
            .map_err(Error::io("write a temporary file"))?;
        Ok(path)
    }

    /// The content of the file at `path`, from the project's root, if the commit has it.
    pub fn file(&self, path: &str) -> Result<Option<Vec<u8>>, ReviewError> {
        let path = paths::join(&self.prefix, path);
        if paths::leaves_root(&path) {
            return Ok(None);
        }
        let listed = list(self.repository, &self.id, std::slice::from_ref(&path))?;
        let Some((_, object)) = listed.iter().find(|(listed, _)| *listed == path) else {
            return Ok(None);
        };
        let content = self.repository.contents(&[object])?.pop().flatten();
        content.map(Some).ok_or_else(|| self.unreadable(&path))
    }

    pub fn policy(&self) -> Result<Policy, ReviewError> {
        let Some(content) = self.file(POLICY_FILE)? else {
            return Ok(Policy::default());
        };
        let copy = self.write(POLICY_FILE, &content)?;
        let name = format!("{POLICY_FILE} at {:.12}", self.id);
        Ok(read_policy(&copy, name.into())?)
    }

    pub fn baselines(&self) -> Result<BTreeMap<String, Baseline>, ReviewError> {
        let store = self.copy(|place| matches!(place, Place::Baseline(_)))?;
        Ok(store.baselines()?)
    }

    /// The entry of the run `id`.
    pub fn entry(&self, id: &Digest) -> Result<Sealed, ReviewError> {
        let store = self.copy(|place| matches!(place, Place::Entry(entry) if entry == id))?;
        Ok(store.get(id)?)
    }

    /// The run `id`, with its committed blobs.
    pub fn run(&self, id: &Digest) -> Result<Sealed, ReviewError> {
        let entry = self.entry(id)?;
        let is_its_blob = |hash: &Digest| {
            entry
                .manifest()
                .blobs
                .values()
                .any(|blob| blob.blake3 == *hash)
        };
        let store = self.copy(|place| matches!(place, Place::Blob(hash) if is_its_blob(hash)))?;
        Ok(store.get(id)?)
    }
}

/// The folder from which the ledger of `store` has been moved since `commit`: that of an entry which is now gone from there.
fn former_prefix(
    repository: &Repository,
    commit: &str,
    store: &Store,
) -> Result<Option<String>, ReviewError> {
    if !store.exists() {
        return Ok(None);
    }
    for (path, _) in list(repository, commit, &[])? {
        let (folder, name) = paths::split(&path);
        let (prefix, folder_name) = paths::split(folder);
        if folder_name == FOLDER
            && let Some(Place::Entry(id)) = Place::of(name)
            && store.contains(&id)
            && !repository.top.join(&path).exists()
        {
            return Ok(Some(prefix.to_owned()));
        }
    }
    Ok(None)
}
