//! The flags and the printing that every command with a verdict shares.

use std::fs::File;
use std::io::Write;

use ledger_verify::render::{self, Document, Format, Style};

use crate::error::CommandResult;
use crate::ui::Ui;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum ReportFormat {
    #[default]
    Text,
    Json,
    Markdown,
    Junit,
    Html,
}

#[derive(clap::Args)]
pub struct ReportArgs {
    /// How to write the report
    #[arg(long, value_enum, default_value_t)]
    format: ReportFormat,

    /// Leave nothing out to fit one screen
    #[arg(long)]
    pub all: bool,
}

impl ReportArgs {
    /// Prints the report, and returns the exit code of its decision.
    pub fn print(&self, ui: &Ui, document: Document) -> CommandResult {
        let format = match self.format {
            ReportFormat::Text => Format::Text,
            ReportFormat::Json => Format::Json,
            ReportFormat::Markdown => Format::Markdown,
            ReportFormat::Junit => Format::Junit,
            ReportFormat::Html => Format::Html,
        };
        let report = render::render(document, format, &style(self.all));
        match format {
            Format::Text => ui.print(&report)?,
            _ => ui.print_with(|out| out.write_all(report.as_bytes()))?,
        }
        tell_github(ui, document);
        let decision = match document {
            Document::Comparison(report) => report.decision,
            Document::Gate(report) => report.decision,
            Document::Bisection(report) => report.decision,
            Document::Group(report) => report.decision,
        };
        Ok(decision.exit_code())
    }
}

pub fn style(all: bool) -> Style {
    let columns =
        rustix::termios::tcgetwinsize(std::io::stdout()).map(|size| usize::from(size.ws_col));
    let width = columns
        .ok()
        .filter(|&columns| columns > 0)
        .map_or(Style::default().width, |c| c.clamp(60, 120));
    Style { all, width }
}

/// The runner reads annotations from either stream, so stdout stays the report alone.
fn tell_github(ui: &Ui, document: Document) {
    if std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true") {
        ui.aside(&render::annotations(document));
    }
    if let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) {
        let file = File::options().append(true).create(true).open(&path);
        if let Err(error) =
            file.and_then(|mut file| file.write_all(render::step_summary(document).as_bytes()))
        {
            ui.say(&format!(
                "cannot write the step summary {}: {error}",
                path.display()
            ));
        }
    }
}
