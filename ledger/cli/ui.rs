//! The terminal. Reports go to stdout, and everything else to stderr.

use std::io::{self, BufWriter, Write};

use anstyle::{AnsiColor, Style};
use ledger_schemas::{Finding, Level, Progress, Unit};
use ledger_verify::render::printable;
use ledger_workflow::{Error, Project};
use serde::Serialize;

use crate::error::CommandError;
use crate::progress::Meter;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default().bold();
pub const YELLOW: Style = AnsiColor::Yellow.on_default().bold();

/// The formats of the commands whose report is not a verdict.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum PlainFormat {
    #[default]
    Text,
    Json,
}

#[derive(Default)]
pub struct Ui {
    meter: Meter,
}

impl Ui {
    /// The project around the working folder.
    pub fn project(&self) -> Result<Project, Error> {
        Project::discover(&working_folder()?)
    }

    /// Prints a report. Its styles are dropped where they are not wanted.
    pub fn print(&self, text: &str) -> Result<(), CommandError> {
        self.meter.finish();
        forgive_closed_pipe(anstream::stdout().lock().write_all(text.as_bytes()))
    }

    /// Prints data, which passes unchanged.
    pub fn print_with(
        &self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), CommandError> {
        self.meter.finish();
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        forgive_closed_pipe(write(&mut out).and_then(|()| out.flush()))
    }

    pub fn print_json(&self, report: &impl Serialize) -> Result<(), CommandError> {
        self.print_with(|out| {
            serde_json::to_writer_pretty(&mut *out, report)?;
            out.write_all(b"\n")
        })
    }

    /// Writes text that is already safe to stderr.
    pub fn aside(&self, text: &str) {
        // With stderr gone there is nobody to tell, and the work must go on.
        self.meter
            .suspend(|| drop(anstream::stderr().lock().write_all(text.as_bytes())));
    }

    /// Says what happened, on stderr. The message may hold anyone's text.
    pub fn say(&self, message: &str) {
        self.aside(&format!("{DIM}ledger:{DIM:#} {}\n", printable(message)));
    }

    /// Tells of a finding, on stderr.
    pub fn finding(&self, finding: &Finding) {
        self.aside(&format!(
            "{DIM}ledger:{DIM:#} {}",
            finding_lines(finding, "        ")
        ));
    }

    pub fn error(&self, error: &dyn std::fmt::Display) {
        self.meter.finish();
        // A later line is marked, so that no quoted text can pose as a line of ours or as a command to a CI runner.
        let lines: Vec<String> = error
            .to_string()
            .lines()
            .map(|line| printable(line).into_owned())
            .collect();
        self.aside(&format!(
            "{DIM}ledger:{DIM:#} {RED}error:{RED:#} {}\n",
            lines.join("\n  > ")
        ));
    }
}

impl Progress for Ui {
    fn start(&self, task: &str, total: Option<u64>, unit: Unit) {
        self.meter.start(&printable(task), total, unit);
    }

    fn advance(&self, units: u64) {
        self.meter.advance(units);
    }

    fn finish(&self) {
        self.meter.finish();
    }

    fn note(&self, message: &str) {
        self.say(message);
    }
}

pub fn working_folder() -> Result<std::path::PathBuf, Error> {
    std::env::current_dir().map_err(Error::io("find the working folder"))
}

/// A finding, with its advice on a second line after `indent`.
pub fn finding_lines(finding: &Finding, indent: &str) -> String {
    let (style, word) = match finding.level {
        Level::Failure => (RED, "failure"),
        Level::Warning => (YELLOW, "warning"),
        Level::Note => (DIM, "note"),
    };
    let advice = finding
        .advice
        .as_ref()
        .map(|advice| format!("{indent}{DIM}next:{DIM:#} {}\n", printable(advice)));
    // A later line is marked, so that no quoted text can pose as a line of ours or as a command to a CI runner.
    let lines: Vec<_> = finding.message.lines().map(printable).collect();
    format!(
        "{style}{word}:{style:#} {}\n{}",
        lines.join(&format!("\n{indent}- ")),
        advice.unwrap_or_default()
    )
}

/// `ledger log | head` is no failure.
fn forgive_closed_pipe(result: io::Result<()>) -> Result<(), CommandError> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("write to stdout")(error).into())
        }
        _ => Ok(()),
    }
}
