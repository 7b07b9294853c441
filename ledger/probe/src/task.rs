//! Work that may hang, on a dead mount or a stuck driver. It has a thread of its own, which can be abandoned.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use ledger_schemas::{FactPath, Observations, Progress, Unit};
use rustix::process::{Pid, Signal, kill_process_group};

/// How long a probe may go without progress.
static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    let seconds = std::env::var("LEDGER_PROBE_TIMEOUT")
        .ok()
        .and_then(|text| text.parse().ok());
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .unwrap_or(Duration::from_secs(10))
});
const POLL: Duration = Duration::from_millis(100);
/// A task outlasts the programs that it runs by this much, so that it can end them and say which one hung.
const GRACE: Duration = Duration::from_millis(500);

/// Counts the bytes that a task has hashed, which also shows that it is alive.
#[derive(Clone, Default)]
pub(crate) struct Meter(Arc<AtomicU64>);

impl Progress for Meter {
    fn advance(&self, units: u64) {
        self.0.fetch_add(units, Ordering::Relaxed);
    }
}

/// Work in the background.
pub(crate) struct Task<T> {
    result: Receiver<T>,
    meter: Meter,
    started: Instant,
}

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl FnOnce(&Meter) -> T + Send + 'static) -> Self {
        let (sender, result) = mpsc::channel();
        let meter = Meter::default();
        let shared = meter.clone();
        // If no thread can be started the sender is dropped, and `wait` reports that.
        let _ = std::thread::Builder::new().spawn(move || sender.send(work(&shared)));
        Self {
            result,
            meter,
            started: Instant::now(),
        }
    }

    /// The result, or why there is none.
    pub fn wait(self, progress: &dyn Progress) -> Result<T, String> {
        let (mut hashed, mut alive) = (0, self.started);
        let result = loop {
            match self.result.recv_timeout(POLL) {
                Ok(result) => break Ok(result),
                Err(RecvTimeoutError::Disconnected) => break Err("the probe failed".to_owned()),
                Err(RecvTimeoutError::Timeout) => {}
            }
            let now = self.meter.0.load(Ordering::Relaxed);
            if now > hashed {
                if hashed == 0 {
                    progress.start("hashing files", None, Unit::Bytes);
                }
                progress.advance(now - hashed);
                (hashed, alive) = (now, Instant::now());
            } else if alive.elapsed() > PATIENCE.saturating_add(GRACE) {
                break Err(format!("the probe {}", gave_no_answer()));
            }
        };
        if hashed > 0 {
            progress.finish();
        }
        result
    }
}

impl Task<Observations> {
    /// What was observed. If nothing was, `paths` are unknown.
    pub fn observe(self, paths: &[impl FactPath], progress: &dyn Progress) -> Observations {
        self.wait(progress)
            .unwrap_or_else(|reason| unknown(paths, &reason))
    }
}

/// Observations that say why `paths` are unknown.
pub(crate) fn unknown(paths: &[impl FactPath], reason: &str) -> Observations {
    let mut observations = Observations::default();
    for path in paths {
        observations.facts.set_unknown(path.path(), reason);
    }
    observations
}

fn gave_no_answer() -> String {
    format!(
        "gave no answer in {} s (LEDGER_PROBE_TIMEOUT)",
        PATIENCE.as_secs_f64()
    )
}

/// What `command` prints. If it hangs, it is ended together with its children.
pub(crate) fn output(command: &mut Command) -> io::Result<Vec<u8>> {
    let program = command.get_program().to_string_lossy().into_owned();
    let child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn();
    let child = child
        .map_err(|error| io::Error::new(error.kind(), format!("cannot run {program}: {error}")))?;
    let group = Pid::from_child(&child);
    match Task::spawn(move |_| child.wait_with_output())
        .result
        .recv_timeout(*PATIENCE)
    {
        Ok(output) => succeeded(&program, output?),
        Err(_) => {
            let _ = kill_process_group(group, Signal::KILL);
            Err(io::Error::other(format!("{program} {}", gave_no_answer())))
        }
    }
}

/// The standard output of a program that succeeded, or else its complaint.
pub(crate) fn succeeded(program: &str, output: Output) -> io::Result<Vec<u8>> {
    if output.status.success() {
        return Ok(output.stdout);
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    let cause = complaint
        .lines()
        .find(|line| line.starts_with("fatal") || line.starts_with("error"))
        .or(complaint.lines().next());
    Err(io::Error::other(format!(
        "{program} failed: {}",
        cause.map_or(output.status.to_string(), str::to_owned)
    )))
}

/// The same as [`output`], as trimmed text.
pub(crate) fn output_text(command: &mut Command) -> io::Result<String> {
    output(command).map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned())
}
