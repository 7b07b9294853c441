//! The log in a terminal: one line for each run, in aligned columns.

use anstyle::Style;
use ledger_verify::history::number;
use ledger_verify::render::{counted, printable, result_figure};
use ledger_workflow::log::{Logged, Table};
use serde_json::Value;

use super::when;
use crate::ui::{BOLD, DIM, RED};

/// A longer cell pushes the rest of its own line aside, and no other.
const WIDEST_ALIGNED: usize = 32;
const PLAIN: Style = Style::new();

/// Text that is safe to print, and its style.
type Cell = (Style, String);

fn cell(style: Style, text: &str) -> Cell {
    (style, printable(text).into_owned())
}

/// The usual listing.
pub fn listing(runs: &[Logged]) -> String {
    aligned(&runs.iter().map(line).collect::<Vec<_>>())
}

/// The chosen columns, under their names.
pub fn table(table: &Table) -> String {
    let mut lines = vec![table.header.iter().map(|name| cell(BOLD, name)).collect()];
    for row in &table.rows {
        let named = table.header.iter().zip(row);
        lines.push(named.map(|(name, value)| chosen(name, value)).collect());
    }
    aligned(&lines)
}

fn chosen(name: &str, value: &Value) -> Cell {
    match (name, value) {
        (_, Value::Null) => cell(DIM, "-"),
        ("id" | "commit", Value::String(hash)) => cell(PLAIN, &format!("{hash:.12}")),
        ("saved", Value::String(time)) => cell(PLAIN, &when(time)),
        (_, Value::String(text)) => cell(PLAIN, text),
        (_, other) => cell(PLAIN, &other.to_string()),
    }
}

fn line(run: &Logged) -> Vec<Cell> {
    let head = &run.head;
    let status = head.outcome.status;
    // A plus marks a tree with uncommitted changes.
    let dirt = if run.dirty == Some(true) { "+" } else { "" };
    let commit = run
        .commit
        .as_ref()
        .map(|commit| format!("{commit:.7}{dirt}"));
    let result = run.result.as_ref().and_then(|result| {
        Some(format!(
            "{} {}",
            result.name,
            result_figure(number(&result.value)?)
        ))
    });
    let baselines = run
        .baseline_of
        .iter()
        .map(|name| format!("baseline of {name}"));
    let mut cells = vec![
        cell(DIM, head.id.short()),
        cell(PLAIN, &when(head.saved.as_deref().unwrap_or_default())),
        cell(PLAIN, &head.name),
        cell(if status.is_failure() { RED } else { PLAIN }, status.name()),
        cell(DIM, &commit.unwrap_or_default()),
        cell(PLAIN, run.model.as_deref().unwrap_or_default()),
        cell(BOLD, &result.unwrap_or_default()),
        values(run),
    ];
    let remarks = baselines.map(|words| cell(BOLD, &words));
    let remarks = remarks.chain(head.note.iter().map(|note| cell(PLAIN, note)));
    let styled: Vec<String> = remarks
        .map(|(style, text)| format!("{style}{text}{style:#}"))
        .collect();
    cells.push((PLAIN, styled.join("  ")));
    cells
}

fn values(run: &Logged) -> Cell {
    match &run.head.readouts {
        None => cell(PLAIN, "no logprobs"),
        Some(held) if held.non_finite > 0 => {
            let logprobs = counted(held.logprobs, "logprob");
            cell(RED, &format!("{logprobs}, {} not finite", held.non_finite))
        }
        Some(held) if held.logprobs == 0 => cell(PLAIN, &counted(held.sequences, "sequence")),
        Some(held) => cell(PLAIN, &counted(held.logprobs, "logprob")),
    }
}

/// Pads each cell but the last of its line, and leaves out a column that is empty throughout.
fn aligned(lines: &[Vec<Cell>]) -> String {
    let mut widths = vec![0; lines.first().map_or(0, Vec::len)];
    for line in lines {
        for (width, (_, text)) in widths.iter_mut().zip(line) {
            *width = text.chars().count().min(WIDEST_ALIGNED).max(*width);
        }
    }
    let mut page = String::new();
    for line in lines {
        let mut gap = 0;
        for ((style, text), width) in line.iter().zip(&widths).filter(|(_, width)| **width > 0) {
            if !text.is_empty() {
                page += &format!("{:gap$}{style}{text}{style:#}", "");
                gap = 0;
            }
            gap += width.saturating_sub(text.chars().count()) + 2;
        }
        page.push('\n');
    }
    page
}
