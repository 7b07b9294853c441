//! Reads the events of one process. `python/_ledger_hook/journal.py` describes the format.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use ledger_schemas::Progress;
use serde::de::DeserializeOwned;

/// Why the rest of a journal cannot be read.
#[derive(Debug, thiserror::Error)]
pub(super) enum JournalError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it ends in the middle of an event")]
    Cut,
    #[error("an event is malformed")]
    Malformed,
    #[error("an event is malformed: {0}")]
    Json(#[from] serde_json::Error),
}

pub(super) struct Journal(BufReader<File>);

impl Journal {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::open(path).map(|file| Self(BufReader::new(file)))
    }

    pub fn next_event(&mut self, progress: &dyn Progress) -> Result<Option<Event>, JournalError> {
        let mut head = String::new();
        let mut size = self.0.read_line(&mut head)? as u64;
        if size == 0 {
            return Ok(None);
        }
        let mut words = head.strip_suffix('\n').ok_or(JournalError::Cut)?.split(' ');
        let kind = words.next().unwrap_or_default().to_owned();
        let mut numbers =
            words.map(|word| word.parse::<u64>().map_err(|_| JournalError::Malformed));
        let time = numbers.next().ok_or(JournalError::Malformed)??;
        let mut fields = VecDeque::new();
        for length in numbers {
            let (length, mut field) = (length?, Vec::new());
            if (self.0.by_ref().take(length).read_to_end(&mut field)? as u64) < length {
                return Err(JournalError::Cut);
            }
            size += length;
            fields.push_back(field);
        }
        progress.advance(size);
        Ok(Some(Event { kind, time, fields }))
    }
}

/// One thing that a process reported. Each accessor takes the next field.
pub(super) struct Event {
    pub kind: String,
    /// Nanoseconds since 1970, which order the events of different processes.
    pub time: u64,
    fields: VecDeque<Vec<u8>>,
}

impl Event {
    pub fn bytes(&mut self) -> Result<Vec<u8>, JournalError> {
        self.fields.pop_front().ok_or(JournalError::Malformed)
    }

    pub fn text(&mut self) -> Result<String, JournalError> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into_owned())
    }

    pub fn path(&mut self) -> Result<PathBuf, JournalError> {
        Ok(OsString::from_vec(self.bytes()?).into())
    }

    /// All the fields that are left.
    pub fn paths(&mut self) -> impl Iterator<Item = PathBuf> {
        std::iter::from_fn(|| self.path().ok())
    }

    pub fn json<T: DeserializeOwned>(&mut self) -> Result<T, JournalError> {
        Ok(serde_json::from_str(&self.text()?)?)
    }

    /// An array of numbers of `N` bytes each.
    pub fn numbers<T, const N: usize>(
        &mut self,
        decode: fn([u8; N]) -> T,
    ) -> Result<Vec<T>, JournalError> {
        match self.bytes()?.as_chunks() {
            (numbers, []) => Ok(numbers.iter().copied().map(decode).collect()),
            _ => Err(JournalError::Malformed),
        }
    }
}
