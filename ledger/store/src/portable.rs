//! `--out FILE`: a run that needs no ledger.

use std::io::Read;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value};

use crate::disk::{self, Durability};
use crate::sealed::{READOUTS, REPEAT};
use crate::{Sealed, StoreError};

/// Compressed readouts above this size, about 450,000 tokens with five alternatives, go in a file of their own.
const INLINE_LIMIT: usize = 16 << 20;

/// Where a portable file keeps the blob `name` if it is too large to hold.
pub(crate) fn sidecar(path: &Path, name: &str) -> Option<PathBuf> {
    let is_repeat = name.strip_prefix(REPEAT).is_some_and(|number| number.parse::<u32>().is_ok());
    (name == READOUTS || is_repeat).then(|| path.with_added_extension(format!("{name}.zst")))
}

impl Sealed {
    /// Writes the run and the blobs at hand to `path`.
    pub fn write_portable(&self, path: &Path) -> Result<(), StoreError> {
        self.write_to(path, INLINE_LIMIT, Durability::Synced)
    }

    /// The same, without waiting for the disk: for a file that will soon be replaced.
    pub fn write_draft(&self, path: &Path) -> Result<(), StoreError> {
        self.write_to(path, INLINE_LIMIT, Durability::Cached)
    }

    pub(crate) fn write_to(&self, path: &Path, inline_limit: usize, durability: Durability) -> Result<(), StoreError> {
        // A pipe or device is written to, not replaced; a link is followed.
        let is_stream = path.metadata().is_ok_and(|target| !target.is_file());
        let path = &path.canonicalize().ok().filter(|_| !is_stream).unwrap_or_else(|| path.to_owned());
        let mut inline = Map::new();
        for (name, packed) in &self.packed {
            let mut start = Vec::new();
            let mut rest = packed.open()?;
            let beside = sidecar(path, name).filter(|_| !is_stream);
            let limit = if beside.is_some() { inline_limit as u64 + 1 } else { u64::MAX };
            (&mut rest).take(limit).read_to_end(&mut start).map_err(StoreError::read(&self.path))?;
            match beside.filter(|_| start.len() > inline_limit) {
                Some(beside) => disk::write(&beside, start.as_slice().chain(rest), disk::folder_of(path), durability)?,
                None => drop(inline.insert(name.clone(), BASE64_STANDARD.encode(start).into())),
            }
        }
        let mut document = self.document.clone();
        if !inline.is_empty() {
            document.insert("inline".to_owned(), inline.into());
        }
        let text = format!("{:#}\n", Value::Object(document));
        if is_stream {
            return std::fs::write(path, text).map_err(StoreError::write(path));
        }
        disk::write(path, text.as_bytes(), disk::folder_of(path), durability)
    }
}
