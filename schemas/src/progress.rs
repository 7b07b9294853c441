//! How a library tells the command line about long work, without printing.

/// What a task counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Bytes read, hashed or downloaded.
    Bytes,
    /// Tokens scored or generated.
    Tokens,
    /// Requests, runs or files.
    Items,
}

/// A listener to one task at a time. Short tasks may be reported too: the listener decides what to show.
pub trait Progress: Sync {
    /// A task begins, and ends any earlier one.
    fn start(&self, _task: &str, _total: Option<u64>, _unit: Unit) {}
    /// That many more units are done.
    fn advance(&self, _units: u64) {}
    /// The task is over.
    fn finish(&self) {}
    /// Something that the user should know now.
    fn note(&self, _message: &str) {}
}

/// Listens to nothing.
pub struct Silent;

impl Progress for Silent {}
