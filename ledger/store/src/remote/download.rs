//! Reading a blob from the object store, a part at a time, and checking it as it arrives.

use std::io::{self, Cursor, Read, Write};
use std::path::Path;

use ledger_schemas::{Blob, Progress, Unit};
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt};

use super::{PART_BYTES, Remote, RemoteError, Revision};
use crate::{Store, StoreError, blob, disk};

/// How often a reading starts again because someone pushed the same blob meanwhile.
const RESTARTS: usize = 3;
/// What a cloud says, with the status of a missing object, when the whole bucket is missing.
const NO_BUCKET: [&str; 2] = ["NoSuchBucket", "ContainerNotFound"];

/// Why a reading ended early. None of these says anything about the object's content.
enum Interruption {
    Store(object_store::Error),
    Disk(io::Error),
}

impl Remote {
    /// Reads the store's copy of `blob`, and keeps nothing. It is sound if this succeeds.
    pub fn check(&self, blob: &Blob, progress: &dyn Progress) -> Result<Revision, StoreError> {
        let checked = self.receive(blob, || Ok(io::sink()), Path::new(""), progress);
        Ok(checked?.1)
    }

    /// Copies `blob` into the ignored folder of `ledger`, where it appears only if it is whole and sound.
    pub fn fetch(
        &self,
        blob: &Blob,
        ledger: &Store,
        progress: &dyn Progress,
    ) -> Result<(), StoreError> {
        let (staging, path) = (ledger.local("")?, ledger.local_blob(&blob.blake3));
        disk::remove_leftovers(&staging);
        let (file, revision) = self.receive(blob, || disk::temporary(&staging), &path, progress)?;
        disk::publish(file, &path, disk::Durability::Synced).map_err(StoreError::write(&path))?;
        ledger.note_shared(&blob.blake3, self, &revision);
        Ok(())
    }

    /// Reads `blob` into a new writer, which is to become the file at `path`.
    fn receive<W: Write>(
        &self,
        blob: &Blob,
        new_writer: impl Fn() -> io::Result<W>,
        path: &Path,
        progress: &dyn Progress,
    ) -> Result<(W, Revision), StoreError> {
        let mut restarts = 0;
        loop {
            let mut copy = new_writer().map_err(StoreError::write(path))?;
            let outcome = self.read_once(blob, &mut copy, progress);
            progress.finish();
            return match outcome {
                Ok(Some(revision)) => Ok((copy, revision)),
                Ok(None) => {
                    let object = self.url_of(&blob.blake3);
                    Err(RemoteError::Altered { object }.into())
                }
                Err(Interruption::Store(object_store::Error::Precondition { .. }))
                    if restarts < RESTARTS =>
                {
                    restarts += 1;
                    continue;
                }
                Err(Interruption::Store(error)) => Err(self.refusal(&error).into()),
                Err(Interruption::Disk(error)) => Err(StoreError::write(path)(error)),
            };
        }
    }

    /// The revision that was read, or `None` if its content is not `blob`.
    fn read_once(
        &self,
        blob: &Blob,
        copy: &mut dyn Write,
        progress: &dyn Progress,
    ) -> Result<Option<Revision>, Interruption> {
        // A GET and not a HEAD, whose refusal would not say why. A small object then needs no second request.
        let start = async {
            let answer = self.objects.get(&self.path_of(&blob.blake3)).await?;
            let object = answer.meta.clone();
            if object.size > PART_BYTES {
                return Ok((object, Vec::new()));
            }
            Ok((object, answer.bytes().await?.into()))
        };
        let (object, first) = self.runtime.block_on(start).map_err(Interruption::Store)?;
        if object.size > zstd::zstd_safe::compress_bound(blob.bytes as usize) as u64 + PART_BYTES {
            return Ok(None);
        }
        let task = format!("reading {} from the store", blob.blake3.short());
        progress.start(&task, Some(object.size), Unit::Bytes);
        let mut download = Download {
            remote: self,
            object: &object,
            received: first.len() as u64,
            part: Cursor::new(first),
            copy,
            progress,
            interruption: None,
        };
        let checked = blob::unpack(&mut download, blob, Path::new(""), |_| Ok(()));
        match download.interruption {
            Some(interruption) => Err(interruption),
            None => Ok(checked.is_ok().then(|| Revision::of(&object))),
        }
    }

    fn refusal(&self, error: &object_store::Error) -> RemoteError {
        let (url, words) = (self.url.clone(), error.to_string());
        match error {
            object_store::Error::NotFound { .. } if self.is_missing_folder() => {
                let cause = "there is no such folder".to_owned();
                RemoteError::Unavailable { url, cause }
            }
            object_store::Error::NotFound { .. }
                if !NO_BUCKET.iter().any(|code| words.contains(code)) =>
            {
                RemoteError::Absent { url }
            }
            _ => self.unavailable(error),
        }
    }
}

/// The bytes of one revision of an object, which are also written to `copy` as they are read.
struct Download<'a> {
    remote: &'a Remote,
    object: &'a ObjectMeta,
    received: u64,
    part: Cursor<Vec<u8>>,
    copy: &'a mut dyn Write,
    progress: &'a dyn Progress,
    /// Kept here, since the decompressor would report it as damage.
    interruption: Option<Interruption>,
}

impl Download<'_> {
    fn next_part(&mut self) -> object_store::Result<()> {
        let end = self.object.size.min(self.received + PART_BYTES);
        let options = GetOptions::new()
            .with_range(Some(self.received..end))
            .with_if_match(self.object.e_tag.clone());
        let request = async {
            let answer = self.remote.objects.get_opts(&self.object.location, options);
            answer.await?.bytes().await
        };
        self.part = Cursor::new(self.remote.runtime.block_on(request)?.into());
        self.received = end;
        Ok(())
    }

    fn pass_on(&mut self, bytes: &mut [u8]) -> Result<usize, Interruption> {
        let is_used_up = self.part.position() == self.part.get_ref().len() as u64;
        if is_used_up && self.received < self.object.size {
            self.next_part().map_err(Interruption::Store)?;
        }
        let count = self.part.read(bytes).map_err(Interruption::Disk)?;
        let written = self.copy.write_all(&bytes[..count]);
        written.map_err(Interruption::Disk)?;
        self.progress.advance(count as u64);
        Ok(count)
    }
}

impl Read for Download<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.pass_on(bytes).map_err(|interruption| {
            self.interruption = Some(interruption);
            io::ErrorKind::ConnectionAborted.into()
        })
    }
}
