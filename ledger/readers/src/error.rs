//! Why a file could not be read.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::json::JsonError;

/// A file, the place in it, and what is wrong there.
#[derive(Debug, thiserror::Error)]
pub struct ReadError {
    /// The file or folder; empty for a reply that never was a file.
    pub path: PathBuf,
    /// The line, from 1, where the problem has one.
    pub line: Option<usize>,
    /// The cause.
    pub problem: Problem,
}

/// What is wrong with a file.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    /// The system, or a decompressor, refused.
    #[error("{0}")]
    Io(#[from] std::io::Error),
    /// There is nothing in it.
    #[error("it is empty")]
    Empty,
    /// It is not text.
    #[error("it is binary data, not text, gzip, zstd or an Inspect log")]
    Binary,
    /// It is text in an encoding that cannot be told.
    #[error("it is not valid UTF-8; save it as UTF-8")]
    NotUtf8,
    /// One line or document is too large to hold.
    #[error("one line or document is over the limit of {} MiB; write one record a line", .0 >> 20)]
    TooLarge(usize),
    /// It begins as JSON, and is not.
    #[error("column {}: {}", .0.column, .0.cause)]
    Json(JsonError),
    /// A program's messages were saved along with its result.
    #[error("JSON begins here, after text that is not JSON; remove the lines before it")]
    TextBeforeJson,
    /// A field does not hold what its name promises.
    #[error("`{field}` {complaint}")]
    Field {
        /// The field's name.
        field: String,
        /// The rest of the sentence.
        complaint: String,
    },
    /// Two sequences claim one identity.
    #[error(
        "id {id:?}, sample {sample}, appears twice; give each sequence its own `id` or `sample`"
    )]
    Repeated {
        /// The id.
        id: String,
        /// The sample's index.
        sample: u32,
    },
    /// It is of a known format, and damaged.
    #[error("{0}")]
    Malformed(String),
    /// It begins as YAML or TOML does, and is not.
    #[error("invalid {syntax}: {cause}")]
    Syntax {
        /// `YAML` or `TOML`.
        syntax: &'static str,
        /// In the parser's words.
        cause: String,
    },
    /// It is text of no format that holds a run.
    #[error(
        "it is not a run record: expected JSON, JSONL, events, CSV, YAML, TOML, a lock file or a device report"
    )]
    Unrecognised,
    /// It parses, and says nothing.
    #[error("it holds no fact and no value")]
    NothingKnown,
    /// Git LFS left a pointer in its place.
    #[error("it is a Git LFS pointer; fetch the content with `git lfs pull`")]
    LfsPointer,
    /// A folder has no run record in it.
    #[error("the folder holds no run record")]
    NoRecords,
}

impl Problem {
    pub(crate) fn field(field: &str, complaint: impl Into<String>) -> Self {
        Self::Field {
            field: field.to_owned(),
            complaint: complaint.into(),
        }
    }

    pub(crate) fn in_file(self, path: &Path) -> ReadError {
        let line = if let Self::Json(error) = &self {
            Some(error.line)
        } else {
            None
        };
        ReadError {
            path: path.to_owned(),
            line,
            problem: self,
        }
    }

    /// Places a problem of the record that starts on `line`.
    pub(crate) fn at(self, path: &Path, line: usize) -> ReadError {
        let error = self.in_file(path);
        ReadError {
            line: Some(line + error.line.map_or(0, |within| within - 1)),
            ..error
        }
    }
}

impl From<JsonError> for Problem {
    fn from(error: JsonError) -> Self {
        Self::Json(error)
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path.as_os_str().is_empty() {
            f.write_str("the reply")?;
        } else {
            write!(f, "{}", self.path.display())?;
        }
        if let Some(line) = self.line {
            write!(f, ", line {line}")?;
        }
        let separator = if matches!(self.problem, Problem::Json(_)) {
            ","
        } else {
            ":"
        };
        write!(f, "{separator} {}", self.problem)
    }
}
