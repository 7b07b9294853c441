//! A command that could not do its job.

use std::fmt;

/// The exit code of a command that did its job, or why it could not.
pub type CommandResult = Result<u8, CommandError>;

/// A library's typed error, or a wrong call, as words for the user.
#[derive(Debug)]
pub struct CommandError(String);

impl CommandError {
    /// A call that cannot be carried out as given.
    pub fn usage(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl<E: std::error::Error> From<E> for CommandError {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

impl fmt::Display for CommandError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
