//! A run in its stored form, with its id.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ledger_schemas::{
    CALIBRATION_BLOB, Digest, Manifest, REPLAY_BLOB, RUN_SCHEMA, Readouts, ReadoutsSummary, Replay,
    Run, StorePolicy, StoredRun,
};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::blob::{self, Packed};
use crate::{StoreError, columns, store, strict};

/// The value of `format` in a stored run.
pub const FORMAT: &str = "ledger-run";
const VERSION: u32 = 1;
pub(crate) const READOUTS: &str = ledger_schemas::READOUTS_BLOB;
const TEXTS: &str = ledger_schemas::TEXTS_BLOB;
const RESULTS: &str = ledger_schemas::RESULTS_BLOB;
/// Followed by a number from 1. In a ledger these are the earlier runs' own blobs, so they take no more room.
pub(crate) const REPEAT: &str = "repeat-";

/// A run whose id has been computed or checked.
#[derive(Debug)]
pub struct Sealed {
    pub(crate) id: Digest,
    pub(crate) manifest: Manifest,
    /// The JSON as it was read, with keys that this release does not know. The id covers this, never `manifest`.
    pub(crate) document: Map<String, Value>,
    /// The blobs that are at hand, by their name in the manifest.
    pub(crate) packed: BTreeMap<String, Packed>,
    pub(crate) path: PathBuf,
}

impl Sealed {
    /// Packs the run's readouts and texts, notes them in its manifest, and gives it its id.
    pub fn new(run: &mut Run, policy: &StorePolicy) -> Result<Self, StoreError> {
        let path = PathBuf::from(&run.label);
        Self::seal(run, policy).map_err(StoreError::write(&path))
    }

    fn seal(run: &mut Run, policy: &StorePolicy) -> io::Result<Self> {
        let mut parts = Vec::new();
        if let Readouts::Held(sequences) = &run.readouts {
            run.manifest.blobs.remove(READOUTS);
            run.manifest.readouts = (!sequences.is_empty()).then(|| ReadoutsSummary::of(sequences));
            if !sequences.is_empty() {
                parts.push((
                    READOUTS.to_owned(),
                    blob::pack(|out| columns::encode(sequences, out))?,
                ));
            }
        }
        for (number, repeat) in (1..).zip(&run.repeats) {
            parts.push((
                format!("{REPEAT}{number}"),
                blob::pack(|out| columns::encode(repeat.sequences(), out))?,
            ));
        }
        if !run.texts.is_empty() {
            parts.push((
                TEXTS.to_owned(),
                blob::pack(|out| Ok(serde_json::to_writer(out, &run.texts)?))?,
            ));
        }
        if !run.results.is_empty() {
            parts.push((
                RESULTS.to_owned(),
                blob::pack(|out| Ok(serde_json::to_writer(out, &run.results)?))?,
            ));
        }
        if let Some(replay) = &run.replay {
            parts.push((
                REPLAY_BLOB.to_owned(),
                blob::pack(|out| Ok(serde_json::to_writer(out, &replay.evidence)?))?,
            ));
            let rounded = replay.calibration.sequences();
            if !rounded.is_empty() {
                parts.push((
                    CALIBRATION_BLOB.to_owned(),
                    blob::pack(|out| columns::encode(rounded, out))?,
                ));
            }
        }
        let mut packed = BTreeMap::new();
        for (name, (mut blob, bytes)) in parts {
            blob.local = policy.private || bytes.len() as u64 > policy.commit_limit;
            run.manifest.blobs.insert(name.clone(), blob);
            packed.insert(name, Packed::Memory(bytes));
        }

        let (manifest, inline) = (run.manifest.clone(), BTreeMap::new());
        let stored = StoredRun {
            format: FORMAT.to_owned(),
            version: VERSION,
            id: Digest::of(&[]),
            inline,
            manifest,
        };
        let mut document: Map<String, Value> =
            serde_json::from_value(serde_json::to_value(&stored)?)?;
        let id = id_of(&document)?;
        document["id"] = id.as_str().into();
        run.id = Some(id.clone());
        Ok(Self {
            id,
            manifest: stored.manifest,
            document,
            packed,
            path: PathBuf::from(&run.label),
        })
    }

    /// Checks the text of an entry or portable file against its id, and looks for its blobs near `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, StoreError> {
        let value = strict::parse(text, path, FORMAT, VERSION)?;
        let stored = StoredRun::deserialize(&value).map_err(|error| {
            StoreError::malformed(
                path,
                schema_faults(&value).unwrap_or_else(|| error.to_string()),
            )
        })?;
        let Value::Object(mut document) = value else {
            return Err(StoreError::malformed(path, "it is not an object"));
        };
        document.shift_remove("inline");
        let found = id_of(&document).map_err(|error| StoreError::malformed(path, error))?;
        if found != stored.id {
            return Err(StoreError::Altered {
                path: path.to_owned(),
                expected: stored.id,
                found,
            });
        }

        let mut packed = BTreeMap::new();
        for (name, blob) in &stored.manifest.blobs {
            if let Some(text) = stored.inline.get(name) {
                let bytes = BASE64_STANDARD.decode(text);
                let bytes = bytes.map_err(|error| {
                    StoreError::malformed(path, format!("/inline/{name}: {error}"))
                })?;
                packed.insert(name.clone(), Packed::Memory(bytes));
            } else {
                let mut places = store::blob_paths(path, blob)
                    .into_iter()
                    .chain(sidecar(path, name));
                packed.extend(
                    places
                        .find(|place| place.is_file())
                        .map(|place| (name.clone(), Packed::File(place))),
                );
            }
        }
        Ok(Self {
            id: found,
            manifest: stored.manifest,
            document,
            packed,
            path: path.to_owned(),
        })
    }

    /// The run's id.
    pub fn id(&self) -> &Digest {
        &self.id
    }

    /// Everything but the blobs.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Whether a blob that stays out of git is not at hand.
    pub fn lacks_local_blobs(&self) -> bool {
        let mut blobs = self.manifest.blobs.iter();
        blobs.any(|(name, blob)| blob.local && !self.packed.contains_key(name))
    }

    /// The bytes whose BLAKE3 hash is the id. They do not depend on how the file is formatted.
    pub fn canonical_bytes(&self) -> Result<Vec<u8>, StoreError> {
        canonical_bytes(&self.document).map_err(|error| StoreError::malformed(&self.path, error))
    }

    /// Unpacks the run, checking each blob against its hash. Readouts that are not at hand are marked as withheld.
    pub fn open(&self, label: &str) -> Result<Run, StoreError> {
        let texts = self
            .unpack(TEXTS, |input| Ok(serde_json::from_reader(input)?))?
            .unwrap_or_default();
        let results = self
            .unpack(RESULTS, |input| Ok(serde_json::from_reader(input)?))?
            .unwrap_or_default();
        let readouts = match (
            self.unpack(READOUTS, columns::decode)?,
            self.manifest.blobs.get(READOUTS),
        ) {
            (Some(sequences), _) => Readouts::Held(sequences),
            (None, None) if self.manifest.readouts.is_none() => Readouts::default(),
            (None, Some(blob)) if blob.local => Readouts::Withheld(
                "they are large or private, and were left on the machine that made them".to_owned(),
            ),
            (None, _) => {
                Readouts::Withheld(format!("their file is not beside {}", self.path.display()))
            }
        };
        let mut repeats = Vec::new();
        for name in self
            .manifest
            .blobs
            .keys()
            .filter(|name| name.starts_with(REPEAT))
        {
            repeats.extend(self.unpack(name, columns::decode)?.map(|sequences| Run {
                label: format!("{label}, {name}"),
                manifest: self.manifest.clone(),
                readouts: Readouts::Held(sequences),
                ..Run::default()
            }));
        }
        let (label, id, manifest) = (
            label.to_owned(),
            Some(self.id.clone()),
            self.manifest.clone(),
        );
        Ok(Run {
            label,
            id,
            manifest,
            readouts,
            results,
            texts,
            repeats,
            replay: self.open_replay()?.map(Box::new),
        })
    }

    /// `None` if the run is no replay, or if any of what it found is not at hand.
    fn open_replay(&self) -> Result<Option<Replay>, StoreError> {
        let Some(evidence) =
            self.unpack(REPLAY_BLOB, |input| Ok(serde_json::from_reader(input)?))?
        else {
            return Ok(None);
        };
        let rounded = self.unpack(CALIBRATION_BLOB, columns::decode)?;
        if rounded.is_none() && self.manifest.blobs.contains_key(CALIBRATION_BLOB) {
            return Ok(None);
        }
        let calibration = Run {
            readouts: Readouts::Held(rounded.unwrap_or_default()),
            ..Run::default()
        };
        Ok(Some(Replay {
            evidence,
            calibration,
        }))
    }

    fn unpack<T>(
        &self,
        name: &str,
        decode: impl FnOnce(&mut dyn io::Read) -> io::Result<T>,
    ) -> Result<Option<T>, StoreError> {
        let found = self.manifest.blobs.get(name).zip(self.packed.get(name));
        found
            .map(|(blob, packed)| packed.unpack(blob, &self.path, decode))
            .transpose()
    }
}

fn canonical_bytes(document: &Map<String, Value>) -> serde_json::Result<Vec<u8>> {
    let covered: BTreeMap<_, _> = document.iter().filter(|(key, _)| *key != "id").collect();
    let mut bytes = b"ledger-run-v1\0".to_vec();
    serde_json_canonicalizer::to_writer(&covered, &mut bytes)?;
    Ok(bytes)
}

fn id_of(document: &Map<String, Value>) -> serde_json::Result<Digest> {
    Ok(Digest::of(&canonical_bytes(document)?))
}

/// The first few places at which `value` departs from the schema, which serde cannot name.
fn schema_faults(value: &Value) -> Option<String> {
    static VALIDATOR: LazyLock<Option<jsonschema::Validator>> =
        LazyLock::new(|| jsonschema::validator_for(&serde_json::from_str(RUN_SCHEMA).ok()?).ok());
    let faults = VALIDATOR.as_ref()?.iter_errors(value).take(3).map(|fault| {
        match fault.instance_path().as_str() {
            "" => fault.masked().to_string(),
            place => format!("at {place}, {}", fault.masked()),
        }
    });
    Some(faults.collect::<Vec<_>>().join("; ")).filter(|faults| !faults.is_empty())
}

/// Where a portable file keeps the blob `name` if it is too large to hold.
pub(crate) fn sidecar(path: &Path, name: &str) -> Option<PathBuf> {
    let is_repeat = name
        .strip_prefix(REPEAT)
        .is_some_and(|number| number.parse::<u32>().is_ok());
    (name == READOUTS || is_repeat).then(|| path.with_added_extension(format!("{name}.zst")))
}
