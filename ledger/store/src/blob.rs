//! Blobs: compressed with zstd, and named by the hash of their uncompressed bytes, which no zstd version can change.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use ledger_schemas::{Blob, Digest};

use crate::StoreError;

/// Logprobs are nearly incompressible, so a higher level only costs time.
const LEVEL: i32 = 1;

/// Where a blob's compressed bytes are.
#[derive(Debug)]
pub(crate) enum Packed {
    Memory(Vec<u8>),
    File(PathBuf),
}

/// Hashes and counts what passes through it.
struct Hashing<T> {
    inner: T,
    hasher: blake3::Hasher,
}

impl<T: Write> Write for Hashing<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<T: Read> Read for Hashing<T> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(bytes)?;
        self.hasher.update(&bytes[..read]);
        Ok(read)
    }
}

/// Compresses what `encode` writes.
pub(crate) fn pack(
    encode: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<(Blob, Vec<u8>)> {
    let inner = zstd::Encoder::new(Vec::new(), LEVEL)?;
    let mut out = BufWriter::with_capacity(
        1 << 16,
        Hashing {
            inner,
            hasher: blake3::Hasher::new(),
        },
    );
    encode(&mut out)?;
    let Hashing { inner, hasher } = out.into_inner()?;
    Ok((
        Blob {
            blake3: hasher.finalize().into(),
            bytes: hasher.count(),
            local: false,
        },
        inner.finish()?,
    ))
}

impl Packed {
    /// The compressed bytes.
    pub(crate) fn bytes(&self) -> Result<Cow<'_, [u8]>, StoreError> {
        Ok(match self {
            Self::Memory(bytes) => bytes.into(),
            Self::File(path) => std::fs::read(path).map_err(StoreError::read(path))?.into(),
        })
    }

    /// The same, without holding them all.
    pub(crate) fn open(&self) -> Result<Box<dyn Read + '_>, StoreError> {
        Ok(match self {
            Self::Memory(bytes) => Box::new(bytes.as_slice()),
            Self::File(path) => Box::new(File::open(path).map_err(StoreError::read(path))?),
        })
    }

    /// Runs `decode` on the uncompressed bytes, and gives its result only if they are the ones that `blob` names.
    pub(crate) fn unpack<T>(
        &self,
        blob: &Blob,
        holder: &Path,
        decode: impl FnOnce(&mut dyn Read) -> io::Result<T>,
    ) -> Result<T, StoreError> {
        let path = match self {
            Self::Memory(_) => holder,
            Self::File(path) => path,
        };
        unpack(self.open()?, blob, path, decode)
    }
}

/// Whether the file at `path` holds `blob`.
pub(crate) fn check_file(path: &Path, blob: &Blob) -> Result<(), StoreError> {
    Packed::File(path.to_owned()).unpack(blob, path, |_| Ok(()))
}

/// [`Packed::unpack`], for compressed bytes from anywhere. An error calls them `path`.
pub(crate) fn unpack<T>(
    packed: impl Read,
    blob: &Blob,
    path: &Path,
    decode: impl FnOnce(&mut dyn Read) -> io::Result<T>,
) -> Result<T, StoreError> {
    let damaged = |error: io::Error| StoreError::Damaged {
        path: path.to_owned(),
        fault: error.to_string(),
    };
    // One byte more than is promised is enough to spoil the hash.
    let inner = zstd::Decoder::new(packed)
        .map_err(damaged)?
        .take(blob.bytes.saturating_add(1));
    let mut input = BufReader::with_capacity(
        1 << 16,
        Hashing {
            inner,
            hasher: blake3::Hasher::new(),
        },
    );
    let decoded = decode(&mut input);
    io::copy(&mut input, &mut io::sink()).map_err(damaged)?;
    let found = Digest::from(input.get_ref().hasher.finalize());
    if found != blob.blake3 {
        return Err(StoreError::Altered {
            path: path.to_owned(),
            expected: blob.blake3.clone(),
            found,
        });
    }
    decoded.map_err(damaged)
}
