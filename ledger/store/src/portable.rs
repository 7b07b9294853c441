//! `--out FILE`: a run that needs no ledger.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value};

use crate::disk::{self, Durability};
use crate::sealed::sidecar;
use crate::{Sealed, StoreError};

/// Compressed readouts above this size, about 450,000 tokens with five alternatives, go in a file of their own.
const INLINE_LIMIT: usize = 16 << 20;

impl Sealed {
    /// Writes the run and the blobs at hand to `path`.
    pub fn write_portable(&self, path: &Path) -> Result<(), StoreError> {
        self.write_to(path, INLINE_LIMIT, Durability::Synced)
    }

    /// The same, without waiting for the disk: for a file that will soon be replaced.
    pub fn write_draft(&self, path: &Path) -> Result<(), StoreError> {
        self.write_to(path, INLINE_LIMIT, Durability::Cached)
    }

    /// The run and all the blobs at hand, however large, as one text.
    pub fn portable_text(&self) -> Result<String, StoreError> {
        self.text_with(|_, _| Ok(false))
    }

    pub(crate) fn write_to(
        &self,
        path: &Path,
        inline_limit: usize,
        durability: Durability,
    ) -> Result<(), StoreError> {
        // A pipe or device is written to, not replaced; a link is followed.
        if path.metadata().is_ok_and(|target| !target.is_file()) {
            return std::fs::write(path, self.portable_text()?).map_err(StoreError::write(path));
        }
        let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let folder = disk::folder_of(path);
        disk::remove_leftovers(folder);
        let text = self.text_with(|name, bytes| {
            match sidecar(path, name).filter(|_| bytes.len() > inline_limit) {
                Some(beside) => disk::write(&beside, bytes, folder, durability).map(|()| true),
                None => Ok(false),
            }
        })?;
        disk::write(path, text.as_bytes(), folder, durability)
    }

    /// `put_beside` says whether it has taken a blob, which is otherwise put in the text.
    fn text_with(
        &self,
        put_beside: impl Fn(&str, &[u8]) -> Result<bool, StoreError>,
    ) -> Result<String, StoreError> {
        let mut inline = Map::new();
        for (name, packed) in &self.packed {
            let bytes = packed.bytes()?;
            if !put_beside(name, &bytes)? {
                inline.insert(name.clone(), BASE64_STANDARD.encode(bytes).into());
            }
        }
        let mut document = self.document.clone();
        if !inline.is_empty() {
            document.insert("inline".to_owned(), inline.into());
        }
        Ok(format!("{:#}\n", Value::Object(document)))
    }
}
