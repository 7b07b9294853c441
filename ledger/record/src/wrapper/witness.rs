//! Tells a signal sent to the whole job from one sent to `ledger` alone, which the signal itself does not say.
//!
//! An idle `cat` with all signals blocked stands beside the command. What is pending on it was sent to everyone.
//! It is not a copy of `ledger`, because `pkill ledger` would then look like a signal to everyone.

use std::collections::BTreeSet;
use std::process::{Child, Command, Stdio};

use signal_hook::consts::{SIGINT, SIGQUIT};

use super::system;

pub(super) struct Witness {
    process: Option<Child>,
    /// Signals that the last process saw before we had them.
    early: BTreeSet<i32>,
}

impl Witness {
    pub(super) fn start() -> Self {
        let mut command = Command::new("cat");
        // It ends when this pipe closes, however `ledger` ends.
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        system::block_signals(&mut command);
        Self {
            process: command.spawn().ok(),
            early: BTreeSet::new(),
        }
    }

    /// Those of `received` that the witness got too. A pending signal cannot be cleared, so a new witness takes over.
    pub(super) fn also_received(&mut self, received: &BTreeSet<i32>) -> BTreeSet<i32> {
        let old = std::mem::replace(self, Self::start());
        // With no witness or no /proc, assume that the terminal's keys came from the terminal.
        let guess = || {
            if system::is_in_foreground() {
                [SIGINT, SIGQUIT].into()
            } else {
                BTreeSet::new()
            }
        };
        let Some(pending) = old.pending() else {
            return guess();
        };
        self.early = &pending - received;
        &(&pending | &old.early) & received
    }

    fn pending(&self) -> Option<BTreeSet<i32>> {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.as_ref()?.id()))
                .ok()?;
        let mask = status
            .lines()
            .find_map(|line| line.strip_prefix("ShdPnd:"))?;
        let mask = u64::from_str_radix(mask.trim(), 16).ok()?;
        Some(
            (1..=64)
                .filter(|signal| mask >> (signal - 1) & 1 == 1)
                .collect(),
        )
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}
