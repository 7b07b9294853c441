//! `gc`: frees this clone's disk. It never touches the object store, since no clone knows every branch that needs it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use ledger_schemas::{Blob, Digest, Progress, Unit};
use ledger_store::{Place, RemoteError, Store, StoreError};

use crate::review::{ReviewError, ever_in_git};
use crate::{Error, Project, record};

/// Where files cannot be locked, a blob this new may belong to a run that is still being saved.
const SAVING_TAKES_AT_MOST: Duration = Duration::from_secs(3600);

/// What to remove.
#[derive(Clone, Debug, Default)]
pub struct GcRequest {
    /// Only the blobs of these runs, if any are named.
    pub runs: Vec<String>,
    /// Remove a blob even if no other copy is known.
    pub force: bool,
    /// Remove nothing, and say what would go.
    pub dry_run: bool,
}

/// What `gc` did, or would do.
#[derive(Debug, Default)]
pub struct Collected {
    /// Each blob that was looked at.
    pub blobs: Vec<Swept>,
    /// Why the object store could not be asked. Nothing was removed on its word after that.
    pub outage: Option<Error>,
}

/// One blob.
#[derive(Debug)]
pub struct Swept {
    /// Its hash.
    pub hash: Digest,
    /// Its size on disk.
    pub bytes: u64,
    /// A run that names it.
    pub run: Option<Digest>,
    /// What becomes of it.
    pub fate: Fate,
    path: PathBuf,
}

/// What becomes of a blob, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Removed: no run names it, on any branch.
    Unnamed,
    /// Removed: the object store has just given back a sound copy.
    Shared,
    /// Removed on the user's word, although no other copy is known.
    Forced,
    /// Kept: no other copy is known.
    OnlyCopy,
    /// Kept: the object store's copy was altered.
    OnlySoundCopy,
}

impl Fate {
    /// Whether the blob goes.
    pub fn is_removal(self) -> bool {
        matches!(self, Self::Unnamed | Self::Shared | Self::Forced)
    }
}

/// Each blob that some run names, with that run.
#[derive(Default)]
struct Named {
    blobs: HashMap<Digest, (Blob, Digest)>,
    read: HashSet<Digest>,
}

impl Named {
    /// An entry that cannot be read is an error, since it might name anything.
    fn add(
        &mut self,
        store: &Store,
        ids: Vec<Digest>,
        progress: &dyn Progress,
    ) -> Result<(), Error> {
        progress.start("reading runs", Some(ids.len() as u64), Unit::Items);
        for id in ids {
            if self.read.insert(id.clone()) {
                for blob in store.get(&id)?.manifest().blobs.values() {
                    self.blobs
                        .insert(blob.blake3.clone(), (blob.clone(), id.clone()));
                }
            }
            progress.advance(1);
        }
        progress.finish();
        Ok(())
    }
}

/// Removes the blobs that no run names, and this clone's copies of those that are sound in the object store.
pub fn gc(
    project: &Project,
    request: &GcRequest,
    progress: &dyn Progress,
) -> Result<Collected, ReviewError> {
    record::recover(project, progress);
    let store = project.store();
    let mut local = store.local_blobs()?;
    let mut named = Named::default();
    let mut strays = Vec::new();
    if request.runs.is_empty() {
        strays = store.committed_blobs()?;
        named.add(store, store.ids()?, progress)?;
        look_in_git(project, &mut named, &local, &mut strays)?;
    } else {
        named.add(store, project.entries(&request.runs, progress)?, progress)?;
        local.retain(|hash| named.blobs.contains_key(hash));
    }

    let mut collected = Collected::default();
    for hash in local {
        let (fate, run) = match named.blobs.get(&hash) {
            None => (Fate::Unnamed, None),
            Some((blob, run)) => {
                let fate = fate_of_named(project, blob, &mut collected.outage, progress);
                let is_forced = request.force && !fate.is_removal();
                (
                    if is_forced { Fate::Forced } else { fate },
                    Some(run.clone()),
                )
            }
        };
        let path = store.local_blob(&hash);
        collected.blobs.push(swept(hash, path, run, fate));
    }
    for hash in strays {
        let path = store.path(&Place::Blob(hash.clone()));
        collected.blobs.push(swept(hash, path, None, Fate::Unnamed));
    }
    if !request.dry_run {
        remove(store, &mut collected.blobs, &mut named, progress)?;
    }
    Ok(collected)
}

/// The ignored folder stays when the branch changes, so a blob that no entry here names may be another branch's.
///
/// Adds the runs that git knows to `named`, and leaves in `strays` only what no run names and git has never held.
fn look_in_git(
    project: &Project,
    named: &mut Named,
    local: &[Digest],
    strays: &mut Vec<Digest>,
) -> Result<(), ReviewError> {
    let mut all = local.iter().chain(strays.iter());
    if all.any(|hash| !named.blobs.contains_key(hash)) {
        let in_git = ever_in_git(project, &named.read)?;
        for (blob, run) in in_git.named {
            named
                .blobs
                .entry(blob.blake3.clone())
                .or_insert((blob, run));
        }
        strays.retain(|hash| !in_git.blobs.contains(hash));
    }
    strays.retain(|hash| !named.blobs.contains_key(hash));
    Ok(())
}

/// The store's copy is read back whole: a listing would not show that it has rotted.
fn fate_of_named(
    project: &Project,
    blob: &Blob,
    outage: &mut Option<Error>,
    progress: &dyn Progress,
) -> Fate {
    if outage.is_some() || project.policy().store.remote.is_none() {
        return Fate::OnlyCopy;
    }
    let checked = project
        .remote()
        .and_then(|remote| Ok(remote.check(blob, progress)?));
    match checked {
        Ok(_) => Fate::Shared,
        Err(Error::Store(StoreError::Remote(RemoteError::Absent { .. }))) => Fate::OnlyCopy,
        Err(Error::Store(StoreError::Remote(RemoteError::Altered { .. }))) => Fate::OnlySoundCopy,
        Err(error) => {
            *outage = Some(error);
            Fate::OnlyCopy
        }
    }
}

fn swept(hash: Digest, path: PathBuf, run: Option<Digest>, fate: Fate) -> Swept {
    Swept {
        hash,
        bytes: path.metadata().map_or(0, |file| file.len()),
        run,
        fate,
        path,
    }
}

/// Deletes what is to go, but for what a run has come to name in the meantime.
fn remove(
    store: &Store,
    blobs: &mut Vec<Swept>,
    named: &mut Named,
    progress: &dyn Progress,
) -> Result<(), Error> {
    store.remove_leftovers();
    let mut lock = None;
    if blobs.iter().any(|blob| blob.fate == Fate::Unnamed) {
        lock = store.exclude_writers();
        named.add(store, store.ids()?, progress)?;
    }
    blobs.retain(|blob| {
        let may_be_named =
            named.blobs.contains_key(&blob.hash) || (lock.is_none() && is_new(&blob.path));
        blob.fate != Fate::Unnamed || !may_be_named
    });
    for blob in blobs.iter().filter(|blob| blob.fate.is_removal()) {
        match fs::remove_file(&blob.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => removed.map_err(Error::io(format!("remove {}", blob.path.display())))?,
        }
    }
    Ok(())
}

fn is_new(path: &Path) -> bool {
    let written = path.metadata().and_then(|file| file.modified());
    let age = written.ok().and_then(|time| time.elapsed().ok());
    age.is_none_or(|age| age < SAVING_TAKES_AT_MOST)
}
