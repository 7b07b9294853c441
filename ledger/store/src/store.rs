//! The folder `runs/`.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ledger_schemas::{Blob, Digest};
use rayon::prelude::*;
use serde_json::Value;

use crate::blob;
use crate::disk::{self, Durability};
use crate::{Baseline, Head, Place, Sealed, StoreError};

/// The ledger's folder, relative to the project's root.
pub const FOLDER: &str = "runs";
/// Holds what git must not see: large and private blobs, unfinished runs and half-written files.
const LOCAL: &str = ".local";

/// A ledger. Nothing is created until something is added.
#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
}

/// The places where the entry at `entry` may have `blob`, its proper one first.
pub(crate) fn blob_paths(entry: &Path, blob: &Blob) -> [PathBuf; 2] {
    blob_paths_in(disk::folder_of(entry), blob)
}

/// The same, for any entry in `folder`.
pub(crate) fn blob_paths_in(folder: &Path, blob: &Blob) -> [PathBuf; 2] {
    let name = Place::Blob(blob.blake3.clone()).path();
    let (committed, local) = (folder.join(&name), folder.join(LOCAL).join(&name));
    if blob.local {
        [local, committed]
    } else {
        [committed, local]
    }
}

impl Store {
    /// The ledger of the project at `root`.
    pub fn at(root: &Path) -> Self {
        Self {
            folder: root.join(FOLDER),
        }
    }

    /// The ledger's folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Whether the folder holds a ledger, and not only the user's own files.
    pub fn exists(&self) -> bool {
        let Ok(listing) = fs::read_dir(&self.folder) else {
            return false;
        };
        let mut names = listing.flatten().map(|entry| entry.file_name());
        names.any(|name| name.to_str().and_then(Place::of).is_some())
            || self.baseline_names().is_ok_and(|names| !names.is_empty())
    }

    /// Where a file of the ledger is.
    pub fn path(&self, place: &Place) -> PathBuf {
        self.folder.join(place.path())
    }

    /// The path of `name` in the folder that git ignores, which is created.
    pub fn local(&self, name: &str) -> Result<PathBuf, StoreError> {
        let local = self.folder.join(LOCAL);
        let ignore = local.join(".gitignore");
        if ignore.metadata().map_or(true, |file| file.len() == 0) {
            fs::create_dir_all(&local)
                .and_then(|()| fs::write(&ignore, "*\n"))
                .map_err(StoreError::write(&ignore))?;
        }
        Ok(local.join(name))
    }

    pub(crate) fn local_unchecked(&self, name: &str) -> PathBuf {
        self.folder.join(LOCAL).join(name)
    }

    pub(crate) fn write(&self, path: &Path, content: impl Read) -> Result<(), StoreError> {
        disk::write(path, content, &self.local("")?, Durability::Synced)
    }

    /// Adds a run, and those of its blobs that are at hand. Adding it again mends whatever is damaged.
    pub fn add(&self, run: &Sealed) -> Result<(), StoreError> {
        let entry = self.path(&Place::Entry(run.id.clone()));
        disk::remove_leftovers(&self.local("")?);
        let _holds_off_gc = self.join_writers();
        for (name, blob) in &run.manifest.blobs {
            let Some(packed) = run.packed.get(name) else {
                continue;
            };
            if self.is_redacted(&run.manifest, name) {
                continue;
            }
            let [path, _] = blob_paths(&entry, blob);
            if path.exists() && blob::check_file(&path, blob).is_ok() {
                continue;
            }
            let attributes = self.folder.join("blobs/.gitattributes");
            if !blob.local && !attributes.exists() {
                self.write(&attributes, "*.zst binary\n".as_bytes())?;
            }
            self.write(&path, packed.open()?)?;
        }
        // The entry makes the run visible, so it goes last: a crash strands only a blob.
        self.write(
            &entry,
            format!("{:#}\n", Value::Object(run.document.clone())).as_bytes(),
        )
    }

    /// Whether the run is in the ledger.
    pub fn contains(&self, id: &Digest) -> bool {
        self.path(&Place::Entry(id.clone())).is_file()
    }

    /// Reads an entry and checks it against its name.
    pub fn get(&self, id: &Digest) -> Result<Sealed, StoreError> {
        let path = self.path(&Place::Entry(id.clone()));
        let sealed = Sealed::parse(
            &fs::read_to_string(&path).map_err(StoreError::read(&path))?,
            &path,
        )?;
        if sealed.id != *id {
            return Err(StoreError::Altered {
                path,
                expected: id.clone(),
                found: sealed.id,
            });
        }
        Ok(sealed)
    }

    /// The ledger's files in `subfolder`, which is empty or ends in a slash.
    pub(crate) fn places(&self, subfolder: &str) -> Result<Vec<Place>, StoreError> {
        let names = disk::names_in(&self.folder.join(subfolder))?;
        Ok(names
            .iter()
            .filter_map(|name| Place::of(&format!("{subfolder}{name}")))
            .collect())
    }

    /// The id of every run.
    pub fn ids(&self) -> Result<Vec<Digest>, StoreError> {
        let entry = |place| {
            if let Place::Entry(id) = place {
                Some(id)
            } else {
                None
            }
        };
        Ok(self.places("")?.into_iter().filter_map(entry).collect())
    }

    /// Every run, newest first, and an error for each entry that cannot be read.
    pub fn heads(&self) -> Result<(Vec<Head>, Vec<StoreError>), StoreError> {
        let read = |id: Digest| {
            let head = Head::read(&self.path(&Place::Entry(id.clone())))?;
            Ok(Head { id, ..head })
        };
        let (mut heads, mut errors) = (Vec::new(), Vec::new());
        for head in self.ids()?.into_par_iter().map(read).collect::<Vec<_>>() {
            match head {
                Ok(head) => heads.push(head),
                Err(error) => errors.push(error),
            }
        }
        heads.sort_unstable_by(|a, b| (&b.saved, &b.id).cmp(&(&a.saved, &a.id)));
        Ok((heads, errors))
    }

    /// The baseline of `name`.
    pub fn baseline(&self, name: &str) -> Result<Option<Baseline>, StoreError> {
        use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
        let path = self.path(&Place::Baseline(name.to_owned()));
        match fs::read_to_string(&path) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidFilename) => {
                Ok(None)
            }
            text => Baseline::parse(&text.map_err(StoreError::read(&path))?, &path).map(Some),
        }
    }

    /// Every name that has a baseline.
    pub fn baseline_names(&self) -> Result<Vec<String>, StoreError> {
        let name = |place| {
            if let Place::Baseline(name) = place {
                Some(name)
            } else {
                None
            }
        };
        Ok(self
            .places("baselines/")?
            .into_iter()
            .filter_map(name)
            .collect())
    }

    /// Every baseline, by name.
    pub fn baselines(&self) -> Result<BTreeMap<String, Baseline>, StoreError> {
        let mut baselines = BTreeMap::new();
        for name in self.baseline_names()? {
            baselines.extend(self.baseline(&name)?.map(|baseline| (name, baseline)));
        }
        Ok(baselines)
    }

    /// Sets the baseline of `name`.
    pub fn put_baseline(&self, name: &str, baseline: &Baseline) -> Result<(), StoreError> {
        self.write(
            &self.path(&Place::Baseline(name.to_owned())),
            baseline.to_text().as_bytes(),
        )
    }

    /// Stores a signature on `run` by the key that `key` tells from others, and returns its path.
    pub fn put_signature(
        &self,
        run: &Digest,
        key: &str,
        signature: &[u8],
    ) -> Result<PathBuf, StoreError> {
        let path = self.path(&Place::Signature(run.clone(), key.to_owned()));
        self.write(&path, signature)?;
        Ok(path)
    }

    /// The path of each signature on `run`.
    pub fn signatures(&self, run: &Digest) -> Result<Vec<PathBuf>, StoreError> {
        let places = self.places("signatures/")?.into_iter();
        Ok(places
            .filter(|place| matches!(place, Place::Signature(id, _) if id == run))
            .map(|p| self.path(&p))
            .collect())
    }
}
