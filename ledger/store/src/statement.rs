//! What a person has said about a run: that an edit cannot move its numbers, or that its source must go.
//!
//! Each statement is a file of its own, named by its run and its hash, so two branches never conflict over one.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use ledger_schemas::{Digest, Extra, Manifest};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Place, Store, StoreError, store, strict};

const VOUCH: &str = "ledger-vouch";
const REDACTION: &str = "ledger-redaction";
const VERSION: u32 = 1;
/// The blob that holds a run's source and patch. No other can be redacted.
const TEXTS: &str = ledger_schemas::TEXTS_BLOB;

/// A person's word that the files changed since a run cannot move its numbers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vouch {
    /// The run.
    pub run: Digest,
    /// Why the edit is harmless.
    pub reason: String,
    /// When it was given, in RFC 3339 and UTC.
    pub saved: String,
    /// Every file that differed from what the run saw, with its digest then; `None` for one that was gone.
    pub files: BTreeMap<String, Option<String>>,
    /// Keys of a later release.
    #[serde(flatten)]
    pub extra: Extra,
}

/// Why the blob with a run's source and patch was removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Redaction {
    /// The run that was named. Any other run with the same texts shares the blob, and loses it too.
    pub run: Digest,
    /// The blob.
    pub blob: Digest,
    /// Why it was removed.
    pub reason: String,
    /// When, in RFC 3339 and UTC.
    pub saved: String,
    /// Keys of a later release.
    #[serde(flatten)]
    pub extra: Extra,
}

/// The hash of the blob that holds the source and patch of a run, if it stored any.
pub fn texts_blob(manifest: &Manifest) -> Option<&Digest> {
    manifest.blobs.get(TEXTS).map(|blob| &blob.blake3)
}

/// The part of a statement's file name that covers its content, however the file is formatted.
fn hash_of(statement: &impl Serialize) -> String {
    let canonical = serde_json_canonicalizer::to_vec(statement).unwrap_or_default();
    Digest::of(&canonical).short().to_owned()
}

/// Parses a statement, and checks that it belongs at `path`.
fn parse<T: DeserializeOwned>(
    text: &str,
    path: &Path,
    format: &str,
    place_of: fn(&T) -> Place,
) -> Result<T, StoreError> {
    let statement = strict::parse_as(text, path, format, VERSION)?;
    if !path.ends_with(place_of(&statement).path()) {
        return Err(StoreError::Damaged {
            path: path.to_owned(),
            fault: "its content does not match the hash in its name".to_owned(),
        });
    }
    Ok(statement)
}

impl Vouch {
    /// Reads the text of the file at `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, StoreError> {
        parse(text, path, VOUCH, Self::place)
    }

    fn place(&self) -> Place {
        Place::Vouch(self.run.clone(), hash_of(self))
    }
}

impl Redaction {
    /// Reads the text of the file at `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, StoreError> {
        parse(text, path, REDACTION, Self::place)
    }

    fn place(&self) -> Place {
        Place::Redaction(self.blob.clone(), hash_of(self))
    }
}

impl Store {
    /// Adds a vouch, and returns its path.
    pub fn put_vouch(&self, vouch: &Vouch) -> Result<PathBuf, StoreError> {
        let path = self.path(&vouch.place());
        self.write(&path, strict::to_text(vouch, VOUCH, VERSION).as_bytes())?;
        Ok(path)
    }

    /// Every vouch, or why it cannot be read.
    pub fn vouches(&self) -> Result<Vec<Result<Vouch, StoreError>>, StoreError> {
        self.statements("vouches/", Vouch::parse)
    }

    /// Every redaction, or why it cannot be read.
    pub fn redactions(&self) -> Result<Vec<Result<Redaction, StoreError>>, StoreError> {
        self.statements("redactions/", Redaction::parse)
    }

    fn statements<T>(
        &self,
        subfolder: &str,
        parse: fn(&str, &Path) -> Result<T, StoreError>,
    ) -> Result<Vec<Result<T, StoreError>>, StoreError> {
        let read = |place: &Place| {
            let path = self.path(place);
            let text = fs::read_to_string(&path).map_err(StoreError::read(&path))?;
            parse(&text, &path)
        };
        Ok(self.places(subfolder)?.iter().map(read).collect())
    }

    /// Why the source and patch of a run were removed, if they were.
    pub fn redaction_of(&self, manifest: &Manifest) -> Option<Redaction> {
        let blob = texts_blob(manifest)?;
        let redactions = self.redactions().ok()?.into_iter().flatten();
        redactions.into_iter().find(|found| found.blob == *blob)
    }

    /// Removes the source and patch of the run with `manifest`, which `redaction` explains.
    pub fn redact(&self, manifest: &Manifest, redaction: &Redaction) -> Result<(), StoreError> {
        // The explanation goes first: after a crash the blob may remain, but it is never merely missing.
        if self.redaction_of(manifest).is_none() {
            let text = strict::to_text(redaction, REDACTION, VERSION);
            self.write(&self.path(&redaction.place()), text.as_bytes())?;
        }
        let Some(blob) = manifest.blobs.get(TEXTS) else {
            return Ok(());
        };
        let entry = self.path(&Place::Entry(redaction.run.clone()));
        for path in store::blob_paths(&entry, blob) {
            match fs::remove_file(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                removed => removed.map_err(StoreError::write(&path))?,
            }
        }
        Ok(())
    }

    /// Whether the blob called `name` in `manifest` has been redacted.
    pub(crate) fn is_redacted(&self, manifest: &Manifest, name: &str) -> bool {
        name == TEXTS && self.redaction_of(manifest).is_some()
    }
}
