//! Runs a command as if nothing stood between it and its caller.
//!
//! The command stays in the caller's process group, so it keeps the terminal and the shell's job control. A signal sent
//! to that group reaches it directly; one sent to `ledger` alone is passed on. [`witness`] tells the two apart.
//!
//! HUP, INT, QUIT, TERM, USR1, USR2, ALRM and XCPU reach the command once, whether sent to `ledger` or to the whole
//! job. To tell those apart, an idle `cat` runs beside the command. That needs Linux; elsewhere a signal to the whole
//! job may arrive twice. A signal that the caller ignores stays ignored.
//!
//! After Ctrl-C at a terminal `ledger` dies of SIGINT, as the command did, so that a shell loop stops.
//!
//! `kill -9` of `ledger` also kills the command, on Linux, but not what that has started in turn. The next command that
//! lists the ledger or records a run saves what the killed one had gathered; from another machine, it does so after ten
//! minutes of silence. `--out` is replaced by a record marked unfinished before the command starts, so an older run's
//! file is never taken for this one's.

mod libraries;
mod survivors;
mod system;
mod witness;

use std::collections::BTreeSet;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use ledger_schemas::{Outcome, Status};
use rustix::process::{Pid, Signal};
use signal_hook::consts::*;
use signal_hook::iterator::Signals;
use signal_hook::low_level::signal_name;
pub use survivors::Survivor;
use witness::Witness;

/// The signals that ask a command to stop.
const STOPPING: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// Those that schedulers and timers send, which mean what the command makes of them.
const NUDGING: [i32; 4] = [SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU];
/// Schedulers and `timeout` signal each process in turn, so the witness may get a signal a moment after we do.
const GRACE: Duration = Duration::from_millis(50);
const FIRST_LOOK: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// How a command ended.
#[derive(Clone, Debug)]
pub struct Ended {
    /// For the record.
    pub outcome: Outcome,
    /// What a shell would report: the command's code, 128+N for signal N, or 126 or 127 if it did not start.
    pub exit_code: u8,
    /// Whether Ctrl-C at the terminal ended it. A shell stops a loop only if `ledger` then dies the same way.
    pub interrupted: bool,
    /// The shared libraries that it and its descendants had mapped whenever they were looked at.
    pub libraries: Vec<PathBuf>,
    /// The processes that it started and left running.
    pub survivors: Vec<Survivor>,
}

/// From its first command until it is dropped, holds back the signals that would end `ledger` before it has saved.
#[derive(Default)]
pub struct Wrapper {
    signals: Option<Signals>,
}

/// Makes a write past `ulimit -f` an error that can be handled, not the end of the process.
pub fn survive_file_size_limit() -> io::Result<()> {
    if !system::is_ignored(SIGXFSZ) {
        signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)))?;
    }
    Ok(())
}

/// Ends this process as Ctrl-C does.
pub fn die_of_interrupt() -> io::Result<()> {
    signal_hook::low_level::emulate_default_handler(SIGINT)
}

impl Wrapper {
    /// Runs `command` to its end, calling `heartbeat` every few seconds meanwhile.
    ///
    /// `mark` is a variable of `command` whose value is this run's alone. Its descendants are known by it.
    pub fn run(
        &mut self,
        mut command: Command,
        mark: &str,
        heartbeat: &(dyn Fn() + Sync),
    ) -> io::Result<Ended> {
        let signals = match &mut self.signals {
            Some(signals) => signals,
            // What the caller ignores, as `nohup` does, the command must inherit as ignored.
            none => none.insert(Signals::new(
                STOPPING
                    .into_iter()
                    .chain(NUDGING)
                    .filter(|&signal| !system::is_ignored(signal))
                    .chain([SIGCHLD]),
            )?),
        };
        system::end_with_parent(&mut command);
        let witness = Witness::start();
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => return Ok(not_started(&command, &error)),
        };
        let pid = child.id();
        let family = survivors::Family::of(&command, mark, pid, Instant::now());
        let (running, ended) = mpsc::channel::<()>();
        thread::scope(|scope| {
            let watcher = scope.spawn(move || {
                let (mut seen, mut pause) = (BTreeSet::new(), FIRST_LOOK);
                while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                    libraries::add_mapped(pid, &mut seen);
                    heartbeat();
                    pause = LONGEST_PAUSE.min(pause * 3 / 2);
                }
                seen.into_iter().collect()
            });
            let waited = wait(&mut child, signals, witness);
            let survivors = match &waited {
                Ok((_, stop)) => {
                    family.outliving(stop.filter(|stop| !stop.to_group).map(|stop| stop.signal))
                }
                Err(_) => Vec::new(),
            };
            drop(running);
            let libraries = watcher.join().unwrap_or_default();
            waited.map(|(status, stop)| Ended {
                libraries,
                survivors,
                ..ended_with(status, stop)
            })
        })
    }
}

/// A request to stop.
#[derive(Clone, Copy)]
struct Stop {
    signal: i32,
    to_group: bool,
}

fn wait(
    child: &mut Child,
    signals: &mut Signals,
    mut witness: Witness,
) -> io::Result<(ExitStatus, Option<Stop>)> {
    let pid = Pid::from_child(child);
    let is_for_the_command = |signal: &i32| *signal != SIGCHLD;
    let mut stop = None;
    // What came before the command existed cannot have reached it.
    let mut missed: BTreeSet<i32> = signals.pending().filter(is_for_the_command).collect();
    let mut received = missed.clone();
    loop {
        let status = child.try_wait()?;
        // The signal that ended the command may still be on its way to us.
        if !received.is_empty() || status.is_some_and(|status| status.signal().is_some()) {
            thread::sleep(GRACE);
            received.extend(signals.pending().filter(is_for_the_command));
            let shared = witness.also_received(&received);
            let in_our_group =
                rustix::process::getpgid(Some(pid)) == Ok(rustix::process::getpgrp());
            for signal in received {
                let to_group = shared.contains(&signal);
                let has_it = !missed.remove(&signal) && to_group && in_our_group;
                if let Some(signal) =
                    Signal::from_named_raw(signal).filter(|_| !has_it && status.is_none())
                {
                    // It has not been waited for, so the number is still its own; if it has ended, nothing is lost.
                    let _ = rustix::process::kill_process(pid, signal);
                }
                stop = stop.or(STOPPING
                    .contains(&signal)
                    .then_some(Stop { signal, to_group }));
            }
        }
        // The wait above may have swallowed the SIGCHLD.
        if let Some(status) = status.map_or_else(|| child.try_wait(), |status| Ok(Some(status)))? {
            return Ok((status, stop));
        }
        received = signals.wait().filter(is_for_the_command).collect();
    }
}

fn ended_with(status: ExitStatus, stop: Option<Stop>) -> Ended {
    let name =
        |signal: i32| signal_name(signal).map_or_else(|| format!("signal {signal}"), str::to_owned);
    let (code, signal) = (status.code(), status.signal());
    // A command that is told to stop and exits with 0 has still not done all its work.
    let asked = stop
        .map(|stop| stop.signal)
        .or(signal.filter(|signal| STOPPING.contains(signal)));
    let outcome = match (asked, signal, code.unwrap_or_default()) {
        (Some(asked), _, _) => Outcome::ended(
            Status::Cancelled,
            format!("it was stopped by {}", name(asked)),
        ),
        (None, Some(signal @ (SIGSEGV | SIGABRT | SIGBUS | SIGFPE | SIGILL)), _) => {
            Outcome::ended(Status::Failed, format!("it crashed with {}", name(signal)))
        }
        (None, Some(signal), _) => {
            Outcome::ended(Status::Killed, format!("it was killed by {}", name(signal)))
        }
        (None, None, 0) => Outcome::succeeded(),
        (None, None, code) => Outcome::ended(Status::Failed, format!("it exited with code {code}")),
    };
    Ended {
        outcome: Outcome {
            exit_code: code,
            signal,
            ..outcome
        },
        exit_code: code.or(signal.map(|signal| 128 + signal)).unwrap_or(1) as u8,
        interrupted: signal == Some(SIGINT)
            && stop.is_some_and(|stop| stop.to_group)
            && system::is_in_foreground(),
        libraries: Vec::new(),
        survivors: Vec::new(),
    }
}

fn not_started(command: &Command, error: &io::Error) -> Ended {
    let program = command.get_program().display();
    let (exit_code, detail) = match error.kind() {
        io::ErrorKind::NotFound => (127, format!("{program} was not found")),
        _ => (126, format!("{program} could not be started: {error}")),
    };
    let outcome = Outcome {
        exit_code: Some(exit_code.into()),
        ..Outcome::ended(Status::Failed, detail)
    };
    Ended {
        outcome,
        exit_code,
        interrupted: false,
        libraries: Vec::new(),
        survivors: Vec::new(),
    }
}
