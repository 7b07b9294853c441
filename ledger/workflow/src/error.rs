//! Why a command could not do its job.

use std::io;
use std::path::PathBuf;

use ledger_readers::ReadError;
use ledger_store::{RemoteError, StoreError};

/// A failure that any command can meet.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Endpoint(#[from] ledger_record::server::EndpointError),
    #[error("cannot {doing}: {source}")]
    Io { doing: String, source: io::Error },
    #[error("{path}: {source}")]
    Policy {
        path: PathBuf,
        source: Box<toml::de::Error>,
    },
    #[error("{spec} is not a file, nor the name or id of a run in {ledger}")]
    NoSuchRun { spec: String, ledger: PathBuf },
    #[error("{spec} does not exist: {ledger} holds {count} run(s)")]
    TooFewRuns {
        spec: String,
        ledger: PathBuf,
        count: usize,
    },
    #[error("the ids of {count} runs begin with {spec}; give more digits")]
    Ambiguous { spec: String, count: usize },
    #[error("{spec} holds {count} runs; name one of them, such as {first}")]
    SeveralRuns {
        spec: String,
        count: usize,
        first: String,
    },
    #[error(
        "there is nothing to compare {spec} with; give a second run, or set a baseline for its name. `ledger show` describes one run"
    )]
    NoPartner { spec: String },
    #[error(
        "{0:?} cannot name a run: a name has 1 to 64 bytes and no control characters, and does not begin with @"
    )]
    BadName(String),
    #[error("{spec} has no readouts: {reason}")]
    NoReadouts { spec: String, reason: String },
    #[error("{cause}; the run is safe in {kept}")]
    SavedElsewhere { cause: StoreError, kept: PathBuf },
    #[error(
        "no object store is named; add remote = \"URL\" under [store] in ledger.toml, with an s3://, gs://, az:// or file:/// URL"
    )]
    NoRemote,
    #[error("{cause}; `ledger push {run}` in a clone that has a sound copy replaces it")]
    AlteredInStore { cause: RemoteError, run: String },
    #[error("{spec} is not in the ledger; `ledger import` adds it")]
    NotInLedger { spec: String },
}

impl From<RemoteError> for Error {
    fn from(error: RemoteError) -> Self {
        Self::Store(error.into())
    }
}

impl Error {
    /// For `map_err`: `doing` completes "cannot …".
    pub fn io(doing: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io {
            doing: doing.into(),
            source,
        }
    }
}
