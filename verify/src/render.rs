//! Reports as people and CI systems read them.
//!
//! JSON is the report itself. Every other format is drawn from one [`Outline`], so that all say the same thing.

mod csv;
mod diff;
mod github;
mod html;
mod json;
mod junit;
mod markdown;
mod outline;
mod printable;
mod sentences;
#[cfg(test)]
mod tests;
mod text;
mod wording;

use ledger_schemas::{BisectReport, GateReport, GroupReport, Report};

pub use self::csv::table as csv_table;
pub use html::history_page;
use outline::Outline;
pub use printable::printable;
pub use sentences::{movement, slowdown};
pub(crate) use wording::distinct_figures;
pub use wording::{counted, figure, result_figure};

/// A way to write a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// For a terminal, with ANSI styles.
    #[default]
    Text,
    /// For programs.
    Json,
    /// For a pull request.
    Markdown,
    /// For a CI system's test view.
    Junit,
    /// One page that needs no other file.
    Html,
}

/// Something to report.
#[derive(Clone, Copy, Debug)]
pub enum Document<'a> {
    /// Two runs.
    Comparison(&'a Report),
    /// Whether a change may merge.
    Gate(&'a GateReport),
    /// More than two runs.
    Group(&'a GroupReport),
    /// The changes that turn one run into another.
    Bisection(&'a BisectReport),
}

impl Document<'_> {
    /// The command whose report it is.
    fn command(self) -> &'static str {
        match self {
            Self::Comparison(_) | Self::Group(_) => "verify",
            Self::Gate(_) => "gate",
            Self::Bisection(_) => "bisect",
        }
    }
}

/// How much to show.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    /// Leave nothing out to save room.
    pub all: bool,
    /// The terminal's columns.
    pub width: usize,
}

impl Default for Style {
    fn default() -> Self {
        Self {
            all: false,
            width: 100,
        }
    }
}

/// The whole report, ending in a newline.
pub fn render(document: Document, format: Format, style: &Style) -> String {
    match format {
        Format::Json => json::render(document),
        Format::Text => text::render(&Outline::of(document), style),
        Format::Markdown => markdown::render(document, style),
        Format::Junit => junit::render(document, style),
        Format::Html => html::render(document, style),
    }
}

/// GitHub's workflow commands for the failures and warnings, one a line.
pub fn annotations(document: Document) -> String {
    github::annotations(&Outline::of(document))
}

/// Markdown for GitHub's step summary, small enough that one step can append a dozen.
pub fn step_summary(document: Document) -> String {
    markdown::render(document, &Style::default()) + "\n"
}
