//! What is to be fingerprinted.

use std::path::PathBuf;

/// The command to be fingerprinted.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    /// The project's root.
    pub root: PathBuf,
    /// The working folder.
    pub folder: PathBuf,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The declared inputs: files or folders.
    pub inputs: Vec<PathBuf>,
    /// The declared outputs: files or folders.
    pub outputs: Vec<PathBuf>,
}
