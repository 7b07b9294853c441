//! The processes that outlive a command, whose later output the record would lack. Only Linux shows them.
//!
//! They are known by a variable that they inherit. Adopting them as orphans would also mean reaping them, which
//! cannot be done beside the probes that wait for programs of their own.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::system;

/// How long the record waits for them. Helpers such as Python's resource tracker end within moments of their parent.
const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(10);
/// In this time process numbers do not come full circle, so those of older processes need no look.
const SHORT_RUN: Duration = Duration::from_secs(5);

/// A process that the command left running.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survivor {
    /// Its program and arguments.
    pub command: Vec<String>,
    /// Its working folder.
    pub folder: PathBuf,
}

/// A command and its descendants.
pub(super) struct Family {
    /// `NAME=VALUE`, as in a process's environment. Empty if the command has no such variable.
    mark: Vec<u8>,
    first: u32,
    started: Instant,
}

impl Family {
    pub fn of(command: &Command, variable: &str, first: u32, started: Instant) -> Self {
        let value = command
            .get_envs()
            .find_map(|(name, value)| value.filter(|_| name == variable));
        let mark = value.map(|value| [variable.as_bytes(), b"=", value.as_bytes()].concat());
        Self {
            mark: mark.unwrap_or_default(),
            first,
            started,
        }
    }

    /// Those that are still running a moment after the command has ended.
    /// `stop` is a signal that ended the command and has not reached them, as a shell does not pass it on.
    pub fn outliving(&self, stop: Option<i32>) -> Vec<Survivor> {
        let deadline = Instant::now() + PATIENCE;
        let mut members = self.members();
        if let Some(signal) = stop.and_then(Signal::from_named_raw) {
            for member in &members {
                // It may have ended meanwhile.
                let _ = kill_process(*member, signal);
            }
        }
        while !members.is_empty() && Instant::now() < deadline {
            thread::sleep(PAUSE);
            members = self.members();
        }
        members.into_iter().filter_map(describe).collect()
    }

    /// A daemon, such as a compiler's cache, has left for a session of its own and is no member.
    fn members(&self) -> Vec<Pid> {
        let mut members = Vec::new();
        let Some(processes) = fs::read_dir("/proc").ok().filter(|_| !self.mark.is_empty()) else {
            return members;
        };
        let lowest = self.lowest_number();
        for process in processes.flatten() {
            let number = process
                .file_name()
                .to_str()
                .and_then(|name| name.parse::<u32>().ok());
            let Some(pid) = number
                .filter(|number| *number > lowest)
                .and_then(|number| Pid::from_raw(number as i32))
            else {
                continue;
            };
            if system::is_in_our_session(pid.as_raw_nonzero().get())
                && self.is_marked(&process.path())
            {
                members.push(pid);
            }
        }
        members
    }

    fn lowest_number(&self) -> u32 {
        let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let latest = load
            .split_whitespace()
            .last()
            .and_then(|number| number.parse::<u32>().ok());
        let has_wrapped = latest.is_none_or(|latest| latest < self.first);
        if has_wrapped || self.started.elapsed() > SHORT_RUN {
            0
        } else {
            self.first
        }
    }

    fn is_marked(&self, process: &Path) -> bool {
        let variables = fs::read(process.join("environ")).unwrap_or_default();
        variables
            .split(|&byte| byte == 0)
            .any(|variable| variable == self.mark)
    }
}

fn describe(pid: Pid) -> Option<Survivor> {
    let process = Path::new("/proc").join(pid.as_raw_nonzero().to_string());
    let words = fs::read(process.join("cmdline")).ok()?;
    let words = String::from_utf8_lossy(&words);
    Some(Survivor {
        command: words.split_terminator('\0').map(str::to_owned).collect(),
        folder: fs::read_link(process.join("cwd")).ok()?,
    })
}
