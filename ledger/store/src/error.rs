//! What can go wrong with stored files.

use std::io;
use std::path::{Path, PathBuf};

use ledger_schemas::Digest;

use crate::RemoteError;

/// A stored file that cannot be read, written or trusted.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum StoreError {
    #[error("cannot read {path}: {source}")]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot write {path}: {source}")]
    Write { path: PathBuf, source: io::Error },
    #[error("{path} is not valid JSON: {source}")]
    Json {
        path: PathBuf,
        source: serde_json::Error,
    },
    #[error("{path} is malformed: {fault}")]
    Malformed { path: PathBuf, fault: String },
    #[error(
        "{path} has format version {found}, and this release reads up to {known}; upgrade ledger"
    )]
    Newer {
        path: PathBuf,
        found: u64,
        known: u32,
    },
    #[error("{path} was altered: it should hash to {}, but hashes to {}", .expected.short(), .found.short())]
    Altered {
        path: PathBuf,
        expected: Digest,
        found: Digest,
    },
    #[error("{path} is damaged: {fault}")]
    Damaged { path: PathBuf, fault: String },
    #[error(transparent)]
    Remote(#[from] RemoteError),
}

impl StoreError {
    pub(crate) fn read(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Read {
            path: path.to_owned(),
            source,
        }
    }

    pub(crate) fn write(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Write {
            path: path.to_owned(),
            source,
        }
    }

    pub(crate) fn malformed(path: &Path, fault: impl ToString) -> Self {
        Self::Malformed {
            path: path.to_owned(),
            fault: fault.to_string(),
        }
    }
}
