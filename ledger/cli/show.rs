//! `ledger show`.

mod overview;
mod reading;

use ledger_schemas::{Class, Classes, Digest, Facts, Finding, Group, Manifest, Run, Summary};
use ledger_verify::facts::side;
use ledger_verify::render::{counted, figure, printable};
use serde::Serialize;
use serde_json::Value;

use crate::error::CommandResult;
use crate::log::when;
use crate::report::style;
use crate::ui::{BOLD, DIM, PlainFormat, RED, Ui, finding_lines};
use crate::verify::ReadArgs;

/// With the fixed lines, this much of each list fits one screen.
const NOTES_SHOWN: usize = 12;
const FACTS_SHOWN: usize = 6;
const LABEL_WIDTH: usize = 11;

/// Describe one run, and how it was read if it is another program's file
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ledger show @\n  ledger show result.json --format json")]
pub struct ShowArgs {
    /// The run to describe
    run: String,

    /// How to write the description
    #[arg(long, value_enum, default_value_t)]
    format: PlainFormat,

    /// List every fact, with its class
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    read: ReadArgs,
}

#[derive(Serialize)]
struct Shown<'a> {
    id: &'a Option<Digest>,
    summary: &'a Summary,
    #[serde(flatten)]
    manifest: &'a Manifest,
}

pub fn cmd_show(ui: &Ui, args: ShowArgs) -> CommandResult {
    let project = args.read.project(ui)?;
    let mut run = project.resolve(&args.run, ui)?;
    // A foreign file's secrets must not reach a CI log.
    ledger_workflow::redact(&mut run);
    let summary = side(&run).summary;
    match args.format {
        PlainFormat::Json => ui.print_json(&Shown {
            id: &run.id,
            summary: &summary,
            manifest: &run.manifest,
        })?,
        PlainFormat::Text => {
            ui.print(&text(&run, &summary, &project.options().classes, args.all))?
        }
    }
    Ok(0)
}

fn text(run: &Run, summary: &Summary, classes: &Classes, all: bool) -> String {
    let facts = &run.manifest.facts;
    let mut page = Page {
        text: heading(run),
        room: if all {
            usize::MAX
        } else {
            style(all).width - LABEL_WIDTH - 3
        },
    };
    page.rows(overview::rows(run, summary));
    for (title, rows) in reading::sections(run, classes, all) {
        page.text += &format!("\n{BOLD}{}{BOLD:#}\n", printable(&title));
        page.rows(rows);
    }
    let notes = notes(run);
    let shown = if all { notes.len() } else { NOTES_SHOWN };
    if !notes.is_empty() {
        page.text += "\n";
        page.text.extend(
            notes
                .iter()
                .take(shown)
                .map(|note| finding_lines(note, "  ")),
        );
        page.text
            .extend(more(notes.len(), shown).map(|line| line + "\n"));
    }

    if all {
        page.text += "\n";
        page.rows(facts.seen().map(|(path, value)| {
            (
                classes.of(path).name(),
                format!("{path} = {}", plain(value)),
            )
        }));
        page.rows(
            facts
                .unknown()
                .map(|(path, reason)| ("unknown", format!("{path}: {reason}"))),
        );
        return page.text;
    }
    // A call log's note has its results and timings already, as a table.
    if notes.iter().all(|note| note.id != "calls") {
        let mut rows = excerpt("result", facts, Class::Result, classes);
        rows.extend(excerpt("measured", facts, Class::Measurement, classes));
        page.text += if rows.is_empty() { "" } else { "\n" };
        page.rows(rows);
    }
    let (seen, unknown) = (
        counted(facts.seen().count() as u64, "fact"),
        facts.unknown().count(),
    );
    page.text + &format!("\n{DIM}{seen}, {unknown} unknown; --all lists them{DIM:#}\n")
}

/// The text so far, and how many characters a row's value may have.
struct Page {
    text: String,
    room: usize,
}

impl Page {
    fn rows(&mut self, rows: impl IntoIterator<Item = (&'static str, String)>) {
        for (label, value) in rows {
            self.text += &format!(
                "  {DIM}{label:LABEL_WIDTH$}{DIM:#} {}\n",
                fit(&value, self.room)
            );
        }
    }
}

/// The run's name, id and time, and why it failed if it did.
fn heading(run: &Run) -> String {
    let manifest = &run.manifest;
    let mut text = format!("{BOLD}{}{BOLD:#}", printable(&manifest.name));
    if let Some(id) = &run.id {
        text += &format!("  {}", id.short());
    }
    if let Some(time) = manifest.started.as_ref().or(manifest.saved.as_ref()) {
        text += &format!("  {}", when(time));
    }
    text += if manifest.imported && run.id.is_some() {
        "  imported\n"
    } else {
        "\n"
    };
    let status = manifest.outcome.status;
    if status.is_failure() {
        let detail = manifest
            .outcome
            .detail
            .as_deref()
            .unwrap_or("no reason was given");
        text += &format!("{RED}{}:{RED:#} {}\n", status.name(), printable(detail));
    }
    text
}

/// What was noticed about the run, worst first.
fn notes(run: &Run) -> Vec<Finding> {
    let mut notes = Vec::new();
    for reason in &run.manifest.capture_failures {
        notes.push(Finding::warning(
            "capture",
            format!("not captured: {reason}"),
        ));
    }
    notes.extend(run.manifest.notes.iter().cloned());
    notes.sort_by_key(|note| std::cmp::Reverse(note.level));
    notes
}

/// A few facts of one class, under one label. The least nested come first, being the headline figures.
fn excerpt(
    label: &'static str,
    facts: &Facts,
    class: Class,
    classes: &Classes,
) -> Vec<(&'static str, String)> {
    let mut of_class: Vec<_> = facts
        .seen()
        .filter(|(path, _)| classes.of(path) == class)
        .collect();
    of_class.sort_by_key(|(path, _)| path.matches('.').count());
    let mut lines = Vec::new();
    for (path, value) in of_class.iter().take(FACTS_SHOWN) {
        let name = Group::for_fields(class).member(path).unwrap_or(path);
        let rounded = value
            .as_f64()
            .filter(|number| number.fract() != 0.0)
            .map(figure);
        lines.push(format!(
            "{name} = {}",
            rounded.unwrap_or_else(|| plain(value))
        ));
    }
    lines.extend(more(of_class.len(), FACTS_SHOWN));
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    labels.zip(lines).collect()
}

fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

fn fit(text: &str, room: usize) -> String {
    let text = printable(text);
    if text.chars().count() <= room {
        text.into_owned()
    } else {
        format!("{text:.kept$}…", kept = room - 1)
    }
}

fn more(count: usize, shown: usize) -> Option<String> {
    (count > shown).then(|| format!("and {} more", count - shown))
}
