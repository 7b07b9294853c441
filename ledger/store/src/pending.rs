//! The working folder of a run in progress, which outlives its recorder if that is killed.
//!
//! A folder's name holds its owner's machine and process, so others can tell when it is abandoned without any lock,
//! and take it over by renaming it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ledger_schemas::Digest;
use rustix::process::{Pid, test_kill_process};

use crate::disk::{self, Durability};
use crate::{Sealed, Store, StoreError};

const PENDING: &str = "pending";
const DRAFT: &str = "draft.json";
const SAVING: &str = "saving";
/// An owner on another machine shows that it lives by [`Pending::touch`], far more often than this.
const SILENCE_OF_THE_DEAD: Duration = Duration::from_secs(600);

/// A run's working folder.
#[derive(Debug)]
pub struct Pending {
    folder: PathBuf,
}

impl Pending {
    /// A new folder in the ledger's ignored part.
    pub fn create(store: &Store) -> Result<Self, StoreError> {
        Self::create_in(&store.local(PENDING)?)
    }

    /// A new folder in `parent`, where no later command will look for it.
    pub fn create_in(parent: &Path) -> Result<Self, StoreError> {
        let create = || {
            fs::create_dir_all(parent)?;
            tempfile::Builder::new().prefix(&owner()).tempdir_in(parent)
        };
        Ok(Self {
            folder: create().map_err(StoreError::write(parent))?.keep(),
        })
    }

    /// Takes over the folders whose owners are gone.
    pub fn abandoned(store: &Store) -> Vec<Self> {
        let parent = store.local_unchecked(PENDING);
        let names = disk::names_in(&parent).unwrap_or_default();
        let take = |name: &String| {
            let (owner_of_it, unique) = name.rsplit_once('-')?;
            let (old, folder) = (parent.join(name), parent.join(owner() + unique));
            let last_alive = old.metadata().and_then(|folder| folder.modified()).ok()?;
            (!is_alive(owner_of_it, last_alive)? && fs::rename(&old, &folder).is_ok())
                .then_some(Self { folder })
        };
        names.iter().filter_map(take).collect()
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// Shows other machines that the owner lives.
    pub fn touch(&self) -> io::Result<()> {
        File::open(&self.folder)?.set_modified(SystemTime::now())
    }

    /// When the owner last showed a sign of life.
    pub fn last_alive(&self) -> Option<SystemTime> {
        self.folder
            .metadata()
            .and_then(|folder| folder.modified())
            .ok()
    }

    /// Notes what is known of the run so far.
    pub fn put_draft(&self, draft: &Sealed) -> Result<(), StoreError> {
        draft.write_draft(&self.folder.join(DRAFT))
    }

    /// Notes that the finished run is about to be added under `id`, so that it is not added twice.
    pub fn put_id(&self, id: &Digest) -> Result<(), StoreError> {
        disk::write(
            &self.folder.join(SAVING),
            id.as_str().as_bytes(),
            &self.folder,
            Durability::Cached,
        )
    }

    /// The last draft; `None` if the command never started, or its run is in `store` already.
    pub fn unsaved_draft(&self, store: &Store) -> Result<Option<Sealed>, StoreError> {
        let id = fs::read_to_string(self.folder.join(SAVING))
            .ok()
            .and_then(|id| id.parse().ok());
        let path = self.folder.join(DRAFT);
        if id.is_some_and(|id| store.contains(&id)) || !path.exists() {
            return Ok(None);
        }
        Sealed::parse(
            &fs::read_to_string(&path).map_err(StoreError::read(&path))?,
            &path,
        )
        .map(Some)
    }

    /// Deletes the folder, once its run is safe elsewhere. What cannot be deleted now is deleted as abandoned later.
    pub fn discard(self) {
        // The draft goes first: without it, the rest is never mistaken for a run.
        let _ = fs::remove_file(self.folder.join(DRAFT));
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// Tells apart the sets of processes that can see each other: hosts, boots and containers.
fn machine() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let processes = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    let host = rustix::system::uname();
    Digest::of(format!("{:?} {boot} {processes:?}", host.nodename()).as_bytes())
        .short()
        .to_owned()
}

pub(crate) fn owner() -> String {
    format!("{}-{}-", machine(), std::process::id())
}

/// `None` if `owner` is not one that [`owner`] could have made.
pub(crate) fn is_alive(owner: &str, last_alive: SystemTime) -> Option<bool> {
    let (its_machine, pid) = owner.split_once('-')?;
    let pid = Pid::from_raw(pid.parse().ok().filter(|pid| *pid > 0)?)?;
    if its_machine != machine() {
        return Some(
            last_alive
                .elapsed()
                .map_or(true, |silence| silence < SILENCE_OF_THE_DEAD),
        );
    }
    // A killed process that nobody has waited for still answers to its number.
    let status =
        fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).unwrap_or_default();
    let is_zombie = status
        .rsplit_once(") ")
        .is_some_and(|(_, fields)| fields.starts_with('Z'));
    Some(!is_zombie && test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}
