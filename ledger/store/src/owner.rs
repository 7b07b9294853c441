//! Names the process that owns a file, so that others can tell when it is gone.

use std::fs;
use std::time::{Duration, SystemTime};

use ledger_schemas::Digest;
use rustix::process::{Pid, test_kill_process};

/// An owner on another machine shows that it lives by touching its folder, far more often than this.
const SILENCE_OF_THE_DEAD: Duration = Duration::from_secs(600);

/// Tells apart the sets of processes that can see each other: hosts, boots and containers.
fn machine() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let processes = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    let host = rustix::system::uname();
    Digest::of(format!("{:?} {boot} {processes:?}", host.nodename()).as_bytes())
        .short()
        .to_owned()
}

pub(crate) fn owner() -> String {
    format!("{}-{}-", machine(), std::process::id())
}

/// `None` if `owner` is not one that [`owner`] could have made.
pub(crate) fn is_alive(owner: &str, last_alive: SystemTime) -> Option<bool> {
    let (its_machine, pid) = owner.split_once('-')?;
    let pid = Pid::from_raw(pid.parse().ok().filter(|pid| *pid > 0)?)?;
    if its_machine != machine() {
        return Some(
            last_alive
                .elapsed()
                .map_or(true, |silence| silence < SILENCE_OF_THE_DEAD),
        );
    }
    // A killed process that nobody has waited for still answers to its number.
    let status =
        fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).unwrap_or_default();
    let is_zombie = status
        .rsplit_once(") ")
        .is_some_and(|(_, fields)| fields.starts_with('Z'));
    Some(!is_zombie && test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}
