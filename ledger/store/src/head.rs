//! The start of an entry, which is all that a listing needs.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use ledger_schemas::{Digest, Outcome, ReadoutsSummary};
use serde::{Deserialize, Serialize};

use crate::{StoreError, strict};

const START_BYTES: u64 = 2048;
/// In a file as we write it, every key of a [`Head`] comes before this.
const FACTS_KEY: &str = "\n  \"facts\": {";

/// What `log` shows of a run. It has not been checked against the run's id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// The run's id.
    pub id: Digest,
    /// Its name.
    pub name: String,
    /// When it was saved.
    pub saved: Option<String>,
    /// What the person who recorded it said of it.
    pub note: Option<String>,
    /// Whether it is another program's file.
    #[serde(default, skip_serializing)]
    pub imported: bool,
    /// How it ended.
    pub outcome: Outcome,
    /// The digest and counts of its readouts.
    pub readouts: Option<ReadoutsSummary>,
}

impl Head {
    pub(crate) fn read(path: &Path) -> Result<Self, StoreError> {
        Self::parse(File::open(path).map_err(StoreError::read(path))?, path)
    }

    /// Reads as little as it can of `entry`, which is the content of the file at `path`.
    pub fn parse(mut entry: impl Read, path: &Path) -> Result<Self, StoreError> {
        let mut bytes = Vec::with_capacity(START_BYTES as usize);
        (&mut entry)
            .take(START_BYTES)
            .read_to_end(&mut bytes)
            .map_err(StoreError::read(path))?;
        if let Some((keys, _)) = String::from_utf8_lossy(&bytes).split_once(FACTS_KEY)
            && let Some(keys) = keys.trim_end().strip_suffix(',')
            && let Ok(head) = serde_json::from_str(&format!("{keys}}}"))
        {
            return Ok(head);
        }
        // A formatter has reordered the file, which changes nothing but the time that this takes.
        entry
            .read_to_end(&mut bytes)
            .map_err(StoreError::read(path))?;
        let text = String::from_utf8_lossy(&bytes);
        serde_json::from_str(strict::without_mark(&text)).map_err(|source| StoreError::Json {
            path: path.to_owned(),
            source,
        })
    }
}
