//! What can go wrong, in words that name the file and the cause.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// Why the engine could not do its work.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    /// A file cannot be read or written, or is not what it should be.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A model needs something that the engine does not compute. Ignoring it would give wrong numbers.
    #[error("{}: {what} is not supported", path.display())]
    Unsupported {
        /// The file that asks for it.
        path: PathBuf,
        /// The architecture, option or tensor, by name.
        what: String,
    },
    /// A model could not be had from the hub or its cache.
    #[error("{id}: {cause}")]
    Hub {
        /// As the user gave it.
        id: String,
        /// What happened.
        cause: String,
    },
    /// A sequence cannot be run on this model.
    #[error("{0}")]
    Input(String),
    /// The device failed.
    #[error(transparent)]
    Backend(#[from] ledger_kernels::BackendError),
}

pub(crate) type Result<T, E = EngineError> = std::result::Result<T, E>;

impl EngineError {
    pub(crate) fn file(path: &Path, cause: impl Display) -> Self {
        // candle appends a backtrace where one is asked for.
        let cause = cause
            .to_string()
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned();
        Self::File {
            path: path.to_owned(),
            cause,
        }
    }

    pub(crate) fn unsupported(path: &Path, what: impl Into<String>) -> Self {
        Self::Unsupported {
            path: path.to_owned(),
            what: what.into(),
        }
    }
}

/// Names the file in another library's error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Display> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| EngineError::file(path, error))
    }
}
