//! Writing a blob to the object store. The object appears whole or not at all.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use ledger_schemas::{Blob, Progress, Unit};
use object_store::path::Path as ObjectPath;
use object_store::{ObjectStoreExt, WriteMultipart};

use super::{PART_BYTES, Remote, Revision};
use crate::{StoreError, blob};

/// Parts on their way at one time. They share the line, and each has its own time limit.
const PARTS_IN_FLIGHT: usize = 2;

impl Remote {
    /// Writes the file at `path` as `blob`, over any copy that is there. A damaged file is never sent.
    pub fn send(
        &self,
        blob: &Blob,
        path: &Path,
        progress: &dyn Progress,
    ) -> Result<Revision, StoreError> {
        blob::check_file(path, blob)?;
        let object = self.path_of(&blob.blake3);
        let sent = self.runtime.block_on(async {
            self.upload(path, &object, progress).await?;
            let written = self.objects.head(&object).await;
            Ok(Revision::of(
                &written.map_err(|error| self.unavailable(&error))?,
            ))
        });
        progress.finish();
        // Some stores refuse the second of two writers. The blob is there all the same.
        sent.or_else(|error| self.check(blob, progress).map_err(|_| error))
    }

    async fn upload(
        &self,
        path: &Path,
        object: &ObjectPath,
        progress: &dyn Progress,
    ) -> Result<(), StoreError> {
        let refused = |error| StoreError::from(self.unavailable(&error));
        let file = File::open(path).map_err(StoreError::read(path))?;
        let size = file.metadata().map_err(StoreError::read(path))?.len();
        let next_part = || {
            let mut part = Vec::new();
            let read = (&file).take(PART_BYTES).read_to_end(&mut part);
            read.map(|_| part).map_err(StoreError::read(path))
        };
        progress.start("writing to the store", Some(size), Unit::Bytes);
        if size <= PART_BYTES {
            let written = self.objects.put(object, next_part()?.into()).await;
            return written.map(drop).map_err(refused);
        }

        let upload = self.objects.put_multipart(object).await.map_err(refused)?;
        let mut writer = WriteMultipart::new_with_chunk_size(upload, PART_BYTES as usize);
        let send_parts = async {
            for _ in 0..size.div_ceil(PART_BYTES) {
                let room = writer.wait_for_capacity(PARTS_IN_FLIGHT).await;
                room.map_err(refused)?;
                let part = next_part()?;
                progress.advance(part.len() as u64);
                writer.put(part.into());
            }
            writer.wait_for_capacity(0).await.map_err(refused)
        };
        if let Err(error) = send_parts.await {
            // Abandoned parts are invisible, but are paid for. A store that has just failed may refuse this too.
            let _ = writer.abort().await;
            return Err(error);
        }
        writer.finish().await.map(drop).map_err(refused)
    }
}
