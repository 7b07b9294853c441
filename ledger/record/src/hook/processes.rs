//! Finds the Pythons that failed unnoticed, as `python eval.py | tee log` does.
//!
//! A Python that ran your code and ended with an uncaught exception makes the run invalid though the command exits with
//! 0, as `python eval.py | tee log` does. Behind a pipe, so does one that exits with another code or is killed. A
//! Python that your own Python started is exempt, and so is one that was run again with success.

use super::journal::{Event, JournalError};

/// A Python that ran the user's code or a model, and did not finish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crash {
    /// Its script and arguments.
    pub command: String,
    /// How it ended, such as `ended with KeyError`; `None` if it never said, being killed or still running.
    pub how: Option<String>,
}

#[derive(Default)]
struct Process {
    /// `None` for a fork, whose parent answers for it.
    command: Option<String>,
    started: u64,
    ended: Option<u64>,
    /// Whether its output goes into a pipe that the command made, which hides its exit code.
    is_piped: bool,
    did_work: bool,
    has_children: bool,
    crash: Option<String>,
}

impl Process {
    /// Without a pipe the shell saw how it ended, so only an uncaught exception counts: a server is killed on purpose.
    fn has_failed(&self) -> bool {
        let was_interrupted = self.crash.as_deref() == Some("ended with KeyboardInterrupt");
        if self.is_piped {
            self.crash.is_some() || self.ended.is_none()
        } else {
            self.crash.is_some() && !was_interrupted
        }
    }

    /// Whether this may have started `other`, and so have dealt with its failure. An eval may run programs that crash.
    fn may_have_started(&self, other: &Process) -> bool {
        self.did_work
            && self.has_children
            && self.started < other.started
            && self.ended.is_none_or(|ended| other.started < ended)
    }

    fn is_successful_retry_of(&self, other: &Process) -> bool {
        self.command == other.command && self.started > other.started && !self.has_failed()
    }
}

#[derive(Default)]
pub(super) struct Processes(Vec<Process>);

impl Processes {
    /// The events that follow are another process's.
    pub fn begin(&mut self) {
        self.0.push(Process::default());
    }

    /// Takes what `event` says of its process. Only the fields of `start` and `crash` are used up.
    pub fn take(&mut self, event: &mut Event) -> Result<(), JournalError> {
        let process = self.0.last_mut().ok_or(JournalError::Malformed)?;
        match event.kind.as_str() {
            "start" => {
                process.command = Some(event.text()?);
                process.is_piped = !event.text()?.is_empty();
                process.started = event.time;
            }
            "crash" => process.crash = Some(event.text()?),
            "end" => process.ended = Some(event.time),
            "spawn" => process.has_children = true,
            "code" | "read" | "model" | "use" => process.did_work = true,
            _ => {}
        }
        Ok(())
    }

    pub fn finish(self) -> Vec<Crash> {
        let mut crashes = Vec::new();
        for process in &self.0 {
            let Some(command) = &process.command else {
                continue;
            };
            let excuses = |other: &Process| {
                other.command.is_some()
                    && (other.may_have_started(process) || other.is_successful_retry_of(process))
            };
            if process.did_work && process.has_failed() && !self.0.iter().any(excuses) {
                crashes.push(Crash {
                    command: command.clone(),
                    how: process.crash.clone(),
                });
            }
        }
        crashes
    }
}
