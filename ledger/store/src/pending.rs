//! The working folder of a run in progress, which outlives its recorder if that is killed.
//!
//! A folder's name holds its owner's machine and process, so others can tell when it is abandoned without any lock,
//! and take it over by renaming it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ledger_schemas::{Digest, Outcome};

use crate::disk;
use crate::owner::{is_alive, owner};
use crate::{Sealed, Store, StoreError};

const PENDING: &str = "pending";
const DRAFT: &str = "draft.json";
const SAVING: &str = "saving";
const OUTCOME: &str = "outcome";
const SAFE_COPY: &str = "safe-copy";
/// The notes above get this much room at the start, so that they can still be written once the disk is full.
const NOTE_SIZE: usize = 1024;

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

    /// A new folder in `parent`.
    pub fn create_in(parent: &Path) -> Result<Self, StoreError> {
        let create = || {
            fs::create_dir_all(parent)?;
            let folder = tempfile::Builder::new()
                .prefix(&owner())
                .tempdir_in(parent)?;
            for note in [SAVING, OUTCOME, SAFE_COPY] {
                // A note that has no room now is tried again when it is needed.
                let _ = fs::write(folder.path().join(note), [b' '; NOTE_SIZE]);
            }
            Ok::<_, io::Error>(folder)
        };
        Ok(Self {
            folder: create().map_err(StoreError::write(parent))?.keep(),
        })
    }

    /// Takes over the folders whose owners are gone.
    pub fn abandoned(store: &Store) -> Vec<Self> {
        Self::abandoned_in(&store.local_unchecked(PENDING))
    }

    /// The same, for the folders made in `parent`.
    pub fn abandoned_in(parent: &Path) -> Vec<Self> {
        let names = disk::names_in(parent).unwrap_or_default();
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

    /// Whether the command has removed the folder, and with it whatever had been reported.
    pub fn was_removed(&self) -> bool {
        !self.folder.join(OUTCOME).exists()
    }

    /// Notes what is known of the run so far.
    pub fn put_draft(&self, draft: &Sealed) -> Result<(), StoreError> {
        draft.write_draft(&self.folder.join(DRAFT))
    }

    /// Notes that the finished run is about to be added under `id`, so that it is not added twice.
    pub fn put_id(&self, id: &Digest) -> Result<(), StoreError> {
        self.put_note(SAVING, id.as_str())
    }

    /// Notes how the command ended.
    pub fn put_outcome(&self, outcome: &Outcome) -> Result<(), StoreError> {
        self.put_note(OUTCOME, &serde_json::json!(outcome).to_string())
    }

    /// How the command ended, if it has.
    pub fn outcome(&self) -> Option<Outcome> {
        serde_json::from_str(&self.note(OUTCOME)?).ok()
    }

    /// Notes that the ledger could not take the finished run, which is in the portable file `copy`.
    pub fn put_safe_copy(&self, copy: &Path) -> Result<(), StoreError> {
        self.put_note(SAFE_COPY, &copy.to_string_lossy())
    }

    /// The finished run, if its safe copy is still there and has not been replaced.
    pub fn safe_copy(&self) -> Option<Sealed> {
        let path = PathBuf::from(self.note(SAFE_COPY)?);
        let run = Sealed::parse(&fs::read_to_string(&path).ok()?, &path).ok()?;
        (run.id().as_str() == self.note(SAVING)?).then_some(run)
    }

    /// Writes over the note's old bytes, which takes no new space.
    fn put_note(&self, name: &str, text: &str) -> Result<(), StoreError> {
        let path = self.folder.join(name);
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path);
        file.and_then(|mut file| file.write_all(format!("{text:NOTE_SIZE$}").as_bytes()))
            .map_err(StoreError::write(&path))
    }

    fn note(&self, name: &str) -> Option<String> {
        let text = fs::read_to_string(self.folder.join(name)).ok()?;
        Some(text.trim_end().to_owned()).filter(|text| !text.is_empty())
    }

    /// The last draft; `None` if the command never started, or its run is in `store` already.
    pub fn unsaved_draft(&self, store: &Store) -> Result<Option<Sealed>, StoreError> {
        let id = self.note(SAVING).and_then(|id| id.parse().ok());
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
