//! Each kind of section as lines. An entry's rank here is its place in the section's own order of importance.

use std::collections::BTreeMap;

use super::columns::{Page, cut_end, cut_middle, padding, width};
use super::screen::Entry;
use super::{BOLD, DIM, ink, paint};
use crate::render::diff::{self, Kind};
use crate::render::outline::{ChangedFact, List, Note, Table, Tone, Topic};
use crate::render::printable;

/// On one screen, a diff is cut to this many lines.
const DIFF_HEIGHT: usize = 6;
/// On one screen, a list is cut to about this many lines.
const LIST_HEIGHT: usize = 2;
/// On one screen, the rows under a note are cut to this many.
const ROWS_HEIGHT: usize = 8;
const WIDEST_LABEL: usize = 24;
/// A table's names are not cut to fewer columns than this.
const NARROWEST_NAME: usize = 16;
/// Each line of a list leaves this many columns for its indent, ragged end and `and 123 more`.
const ROOM_FOR_COUNT: usize = 18;
/// Advice with commands is shown whole up to this many bytes, which still leaves it room on one screen.
const LONGEST_WHOLE_ADVICE: usize = 1000;

pub(super) fn notes(notes: &[Note], topic: Topic, page: Page) -> Vec<Entry> {
    let labels: Vec<_> = notes
        .iter()
        .map(|note| cut_end(&note.label, WIDEST_LABEL))
        .collect();
    let widest = labels.iter().map(|label| width(label)).max().unwrap_or(0);
    let mut entries = Vec::new();
    for (rank, (note, label)) in notes.iter().zip(&labels).enumerate() {
        let mut lines = if topic == Topic::Causes {
            let lead = format!("  {}: ", paint(BOLD, label));
            page.hanging(&lead, width(label) + 4, 4, &note.text)
        } else if widest > 0 {
            let lead = format!("  {}{}  ", paint(DIM, label), padding(label, widest));
            page.hanging(&lead, widest + 4, widest + 4, &note.text)
        } else {
            page.hanging("  • ", 4, 4, &note.text)
        };
        lines.extend(below_note(note, page));
        entries.push(Entry::new(rank, lines));
    }
    entries
}

/// What follows a note's sentence: its rows, the changed facts, the advice and the diff.
fn below_note(note: &Note, page: Page) -> Vec<String> {
    let mut lines = Vec::new();
    let most_rows = if page.all { usize::MAX } else { ROWS_HEIGHT };
    for row in note.rows.iter().take(most_rows) {
        lines.extend(page.hanging("      ", 6, 8, row));
    }
    if note.rows.len() > most_rows {
        let more = note.rows.len() - most_rows;
        lines.push(paint(DIM, &format!("      … and {more} more")));
    }
    let labelled = |label: &str, text: &str, page: Page| {
        let lead = format!("    {} ", paint(DIM, label));
        page.paragraph(&lead, label.len() + 5, text)
    };
    if let Some(facts) = &note.facts {
        lines.extend(labelled("changed:", facts, page));
    }
    if let Some(advice) = &note.advice {
        // Each command may take a line of its own, and none may be lost.
        let page = if advice.contains('`') && advice.len() <= LONGEST_WHOLE_ADVICE {
            page.uncut()
        } else {
            page
        };
        lines.extend(labelled("next:", advice, page));
    }
    lines.extend(diff_lines(&note.diff, page));
    lines
}

/// Rows with `link` between their two figures, which saves a line of column names.
pub(super) fn table(table: &Table, link: &str, page: Page) -> Vec<Entry> {
    let widest = |column: usize| {
        let widths = table.rows.iter().map(|row| width(&row.cells[column]));
        widths.max().unwrap_or(0)
    };
    let [mut name_width, a_width, b_width, last_width] = [0, 1, 2, 3].map(widest);
    let figures_width = a_width + width(link) + b_width + last_width + 4;
    let room = page.width.saturating_sub(figures_width + 2);
    // Where the figures leave a name too little room, it takes a line of its own.
    let is_stacked = name_width > room && room < NARROWEST_NAME;
    if !page.all && !is_stacked {
        name_width = name_width.min(room);
    }
    let mut entries = Vec::new();
    for (rank, row) in table.rows.iter().enumerate() {
        let [name, a, b, standing] = &row.cells;
        let painted = paint(ink(row.tone), standing);
        let mut lines = if is_stacked {
            let figures = page.hanging("    ", 4, 4, &format!("{a}{link}{b}  {standing}"));
            [page.hanging("  ", 2, 2, name), figures].concat()
        } else {
            let name = cut_middle(name, name_width);
            let (before_a, after_b) = (padding(a, a_width), padding(b, b_width));
            let figures = format!("{before_a}{a}{}{b}{after_b}", paint(DIM, link));
            vec![format!(
                "  {name}{}  {figures}  {painted}",
                padding(&name, name_width)
            )]
        };
        if !row.detail.is_empty() {
            lines.extend(page.hanging("    ", 4, 4, &row.detail));
        }
        entries.push(Entry::new(rank, lines));
    }
    entries
}

pub(super) fn changes(changes: &[ChangedFact], page: Page) -> Vec<Entry> {
    let column = path_column(changes, page);
    let mut seen_of_class = BTreeMap::new();
    let mut entries = Vec::new();
    for (index, change) in changes.iter().enumerate() {
        // The first changes of each class come early, so that a hundred packages cannot bury one changed result.
        let earlier: &mut usize = seen_of_class.entry(change.class).or_default();
        entries.push(Entry {
            rank: index.min(2 + 3 * *earlier),
            lines: change_lines(change, column, page),
            extra: diff_lines(&change.diff, page),
        });
        *earlier += 1;
    }
    entries
}

/// The columns that a change's values take, with the arrow and the gaps.
fn values_width(change: &ChangedFact) -> usize {
    width(&change.a) + width(&change.b) + 7
}

/// The narrowest column of paths that aligns the most rows.
fn path_column(changes: &[ChangedFact], page: Page) -> usize {
    let fitting = |change: &ChangedFact| {
        width(&change.path)..=page.width.saturating_sub(values_width(change))
    };
    let ranges: Vec<_> = changes.iter().map(fitting).collect();
    let rows_aligned =
        |column: &usize| ranges.iter().filter(|range| range.contains(column)).count();
    (0..=page.width * 3 / 5)
        .rev()
        .max_by_key(rows_aligned)
        .unwrap_or(0)
}

/// A change on one line if it fits: aligned at `column`, or else not. Otherwise its values go below it.
fn change_lines(change: &ChangedFact, column: usize, page: Page) -> Vec<String> {
    let path = if page.all {
        change.path.to_string()
    } else {
        cut_middle(&change.path, page.width - 2)
    };
    for column in [column.max(width(&path)), width(&path)] {
        if column + values_width(change) <= page.width {
            let (a, b) = (
                paint(ink(Tone::Bad), &change.a),
                paint(ink(Tone::Good), &change.b),
            );
            return vec![format!("  {path}{}  {a} → {b}", padding(&path, column))];
        }
    }
    let mut lines = vec![format!("  {path}")];
    if change.diff.is_empty() {
        lines.extend(diff_lines(&diff::of_values(&change.a, &change.b), page));
    }
    lines
}

pub(super) fn lists(lists: &[List], page: Page) -> Vec<Entry> {
    let room = if page.all {
        usize::MAX
    } else {
        LIST_HEIGHT * (page.width - ROOM_FOR_COUNT)
    };
    let mut entries = Vec::new();
    for (rank, list) in lists.iter().enumerate() {
        let (mut text, indent) = match list.label.is_empty() {
            true => (String::new(), 2),
            false => (format!("{}: ", list.label), 4),
        };
        for (index, item) in list.items.iter().enumerate() {
            if index > 0 && text.len() + item.len() > room {
                text += &format!(" and {} more", list.items.len() - index);
                break;
            }
            text += if index > 0 { ", " } else { "" };
            text += item;
        }
        entries.push(Entry::new(rank, page.hanging("  ", 2, indent, &text)));
    }
    entries
}

fn diff_lines(lines: &[diff::Line], page: Page) -> Vec<String> {
    let room = page.width - 6;
    let shown = if page.all {
        lines.to_vec()
    } else {
        diff::excerpt(lines, DIFF_HEIGHT, room)
    };
    let mut painted = Vec::new();
    for line in shown {
        let ink = match line.kind {
            Kind::Removed => ink(Tone::Bad),
            Kind::Added => ink(Tone::Good),
            Kind::Header | Kind::Context => DIM,
        };
        let text = if page.all {
            line.text.to_string()
        } else {
            cut_end(&line.text, room)
        };
        let marked = format!("{:1} {}", line.kind.marker(), printable(&text));
        painted.push(format!("    {}", paint(ink, marked.trim_end())));
    }
    painted
}
