//! The runs that this user recorded on this machine, which `rerun` may execute without asking.
//!
//! The list lies outside any repository, so that no commit can add to it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use ledger_schemas::Digest;

fn list() -> Option<PathBuf> {
    // macOS has no folder for state.
    let state = dirs::state_dir().or_else(|| Some(dirs::home_dir()?.join(".local/state")))?;
    Some(state.join("inference-ledger/recorded"))
}

/// A failure is ignored: its only effect is that `rerun` will ask.
pub(super) fn remember(id: &Digest) {
    let append = |path: PathBuf| -> io::Result<()> {
        path.parent().map(fs::create_dir_all).transpose()?;
        File::options()
            .append(true)
            .create(true)
            .open(path)?
            .write_all(format!("{id}\n").as_bytes())
    };
    let _ = list().map(append);
}

pub(crate) fn contains(id: &Digest) -> bool {
    list()
        .and_then(|path| fs::read_to_string(path).ok())
        .is_some_and(|ids| ids.lines().any(|line| line == id.as_str()))
}
