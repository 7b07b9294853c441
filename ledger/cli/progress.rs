//! Progress on stderr: a bar on a terminal, a line now and then in a log, and nothing for short work.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{
    HumanBytes, HumanCount, HumanDuration, ProgressBar, ProgressDrawTarget, ProgressStyle,
};
use ledger_schemas::Unit;

const BEFORE_A_BAR: Duration = Duration::from_millis(500);
const BEFORE_A_LINE: Duration = Duration::from_secs(2);
const BETWEEN_LINES: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Meter(Mutex<Option<Task>>);

struct Task {
    bar: ProgressBar,
    unit: Unit,
    /// When to show something next; `None` once a bar is showing.
    due: Option<Instant>,
}

impl Meter {
    pub fn start(&self, task: &str, total: Option<u64>, unit: Unit) {
        self.finish();
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden())
            .with_message(task.to_owned());
        let wait = if io::stderr().is_terminal() {
            BEFORE_A_BAR
        } else {
            BEFORE_A_LINE
        };
        *self.task() = Some(Task {
            bar,
            unit,
            due: Some(Instant::now() + wait),
        });
    }

    pub fn advance(&self, units: u64) {
        let mut task = self.task();
        let Some(task) = task.as_mut() else { return };
        task.bar.inc(units);
        if task.due.is_none_or(|due| Instant::now() < due) {
            return;
        }
        if io::stderr().is_terminal() {
            task.show_bar();
            task.due = None;
        } else {
            let _ = writeln!(io::stderr(), "ledger: {}", task.line());
            task.due = Some(Instant::now() + BETWEEN_LINES);
        }
    }

    pub fn finish(&self) {
        if let Some(task) = self.task().take() {
            task.bar.finish_and_clear();
        }
    }

    /// Runs `print` with the bar out of the way.
    pub fn suspend(&self, print: impl FnOnce()) {
        match &*self.task() {
            Some(task) => task.bar.suspend(print),
            None => print(),
        }
    }

    fn task(&self) -> MutexGuard<'_, Option<Task>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Task {
    fn show_bar(&self) {
        let (done, total) = match self.unit {
            Unit::Bytes => ("{bytes}", "{total_bytes}"),
            Unit::Tokens => ("{human_pos}", "{human_len} tokens"),
            Unit::Items => ("{human_pos}", "{human_len}"),
        };
        let template = match self.bar.length() {
            Some(_) => format!("{{msg}} [{{bar:24}}] {done} of {total}, {{eta}} left"),
            None => format!("{{msg}} {done}"),
        };
        if let Ok(style) = ProgressStyle::with_template(&template) {
            self.bar.set_style(style.progress_chars("=> "));
        }
        self.bar.set_draw_target(ProgressDrawTarget::stderr());
    }

    fn line(&self) -> String {
        let amount = |units| match self.unit {
            Unit::Bytes => HumanBytes(units).to_string(),
            Unit::Tokens | Unit::Items => HumanCount(units).to_string(),
        };
        let total = self
            .bar
            .length()
            .map(|total| format!(" of {}", amount(total)))
            .unwrap_or_default();
        let unit = if self.unit == Unit::Tokens {
            " tokens"
        } else {
            ""
        };
        let left = match self.bar.length() {
            Some(_) if self.bar.position() > 0 => {
                format!(", {} left", HumanDuration(self.bar.eta()))
            }
            _ => String::new(),
        };
        format!(
            "{}: {}{total}{unit}{left}",
            self.bar.message(),
            amount(self.bar.position())
        )
    }
}
