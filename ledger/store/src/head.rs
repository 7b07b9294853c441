//! The start of an entry, which is all that a listing needs.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use ledger_schemas::{Digest, Outcome, ReadoutsSummary};
use serde::{Deserialize, Serialize};

use crate::StoreError;

const START_BYTES: u64 = 2048;
/// In a file as we write it, every key of a [`Head`] comes before this.
const FACTS_KEY: &str = ",\n  \"facts\": {";

/// What `log` shows of a run. It has not been checked against the run's id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// The run's id.
    pub id: Digest,
    /// Its name.
    pub name: String,
    /// When it was saved.
    pub saved: Option<String>,
    /// How it ended.
    pub outcome: Outcome,
    /// The digest and counts of its readouts.
    pub readouts: Option<ReadoutsSummary>,
}

impl Head {
    pub(crate) fn read(path: &Path) -> Result<Self, StoreError> {
        let mut file = File::open(path).map_err(StoreError::read(path))?;
        let mut bytes = Vec::with_capacity(START_BYTES as usize);
        (&mut file)
            .take(START_BYTES)
            .read_to_end(&mut bytes)
            .map_err(StoreError::read(path))?;
        let start = String::from_utf8_lossy(&bytes);
        let head = start
            .split_once(FACTS_KEY)
            .and_then(|(keys, _)| serde_json::from_str(&format!("{keys}}}")).ok());
        if let Some(head) = head {
            return Ok(head);
        }
        // A formatter has reordered the file, which changes nothing but the time that this takes.
        file.read_to_end(&mut bytes)
            .map_err(StoreError::read(path))?;
        serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).map_err(
            |source| StoreError::Json {
                path: path.to_owned(),
                source,
            },
        )
    }
}
