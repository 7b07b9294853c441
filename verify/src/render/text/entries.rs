//! Each kind of section as lines. An entry's rank here is its place in the section's own order of importance.

use std::collections::BTreeMap;

use super::columns::{Page, cut_end, cut_middle, padding, width};
use super::screen::Entry;
use super::{BOLD, DIM, ink, paint};
use crate::render::diff::{self, Kind};
use crate::render::outline::{ChangedFact, List, Note, Row, Table, Tone, Topic};
use crate::render::printable;

/// On one screen, a diff is cut to this many lines.
const DIFF_HEIGHT: usize = 6;
/// On one screen, a list is cut to about this many lines.
const LIST_HEIGHT: usize = 2;
/// On one screen, the rows under a note are cut to this many.
const ROWS_HEIGHT: usize = 8;
const WIDEST_LABEL: usize = 24;

pub(super) fn notes(notes: &[Note], topic: Topic, page: Page) -> Vec<Entry> {
    let labels: Vec<_> = notes
        .iter()
        .map(|note| cut_end(&note.label, WIDEST_LABEL))
        .collect();
    let widest = labels.iter().map(|label| width(label)).max().unwrap_or(0);
    let entry = |(rank, (note, label)): (usize, (&Note, &String))| {
        let (lead, lead_width) = match topic {
            Topic::Causes => (format!("  {}: ", paint(BOLD, label)), width(label) + 4),
            _ if widest > 0 => (
                format!("  {}{}  ", paint(DIM, label), padding(label, widest)),
                widest + 4,
            ),
            _ => ("  • ".to_owned(), 4),
        };
        let indent = if topic == Topic::Causes {
            4
        } else {
            lead_width
        };
        let mut lines = page.hanging(&lead, lead_width, indent, &note.text);
        let shown = if page.all {
            note.rows.len()
        } else {
            note.rows.len().min(ROWS_HEIGHT)
        };
        lines.extend(
            note.rows[..shown]
                .iter()
                .flat_map(|row| page.hanging("      ", 6, 8, row)),
        );
        lines.extend((shown < note.rows.len()).then(|| {
            paint(
                DIM,
                &format!("      … and {} more", note.rows.len() - shown),
            )
        }));
        for (name, text) in [("changed:", &note.facts), ("next:", &note.advice)] {
            let lead = format!("    {} ", paint(DIM, name));
            lines.extend(
                text.iter()
                    .flat_map(|text| page.paragraph(&lead, name.len() + 5, text)),
            );
        }
        lines.extend(diff_lines(&note.diff, page));
        Entry {
            rank,
            lines,
            extra: Vec::new(),
        }
    };
    notes.iter().zip(&labels).enumerate().map(entry).collect()
}

/// Rows with `link` between their two figures, which saves a line of column names.
pub(super) fn table(table: &Table, link: &str, page: Page) -> Vec<Entry> {
    let widest = |column: usize| {
        table
            .rows
            .iter()
            .map(|row| width(&row.cells[column]))
            .max()
            .unwrap_or(0)
    };
    let [first, second, third, last] = [0, 1, 2, 3].map(widest);
    let room = page
        .width
        .saturating_sub(second + width(link) + third + last + 6)
        .max(16);
    let first = if page.all { first } else { first.min(room) };
    let entry = |(rank, row): (usize, &Row)| {
        let [name, a, b, standing] = &row.cells;
        let name = cut_middle(name, first);
        let figures = format!(
            "{}{a}{}{b}{}",
            padding(a, second),
            paint(DIM, link),
            padding(b, third)
        );
        let line = format!(
            "  {name}{}  {figures}  {}",
            padding(&name, first),
            paint(ink(row.tone), standing)
        );
        Entry {
            rank,
            lines: vec![line],
            extra: Vec::new(),
        }
    };
    table.rows.iter().enumerate().map(entry).collect()
}

pub(super) fn changes(changes: &[ChangedFact], page: Page) -> Vec<Entry> {
    // The narrowest column of paths that aligns the most rows.
    let needs = |change: &ChangedFact| {
        (
            width(&change.path),
            page.width
                .saturating_sub(width(&change.a) + width(&change.b) + 7),
        )
    };
    let ranges: Vec<_> = changes.iter().map(needs).collect();
    let rows_aligned = |column: &usize| {
        ranges
            .iter()
            .filter(|(least, most)| (least..=most).contains(&column))
            .count()
    };
    let column = (0..=page.width * 3 / 5)
        .rev()
        .max_by_key(rows_aligned)
        .unwrap_or(0);
    let mut seen_of_class = BTreeMap::new();
    let entry = |(index, change): (usize, &ChangedFact)| {
        let path = if page.all {
            change.path.to_string()
        } else {
            cut_middle(&change.path, page.width - 2)
        };
        let values = width(&change.a) + width(&change.b) + 7;
        let lines = match [column.max(width(&path)), width(&path)]
            .into_iter()
            .find(|column| column + values <= page.width)
        {
            Some(column) => {
                let (a, b) = (
                    paint(ink(Tone::Bad), &change.a),
                    paint(ink(Tone::Good), &change.b),
                );
                vec![format!("  {path}{}  {a} → {b}", padding(&path, column))]
            }
            None if change.diff.is_empty() => [
                vec![format!("  {path}")],
                diff_lines(&diff::of_values(&change.a, &change.b), page),
            ]
            .concat(),
            None => vec![format!("  {path}")],
        };
        // The first changes of each class come early, so that a hundred packages cannot bury one changed result.
        let earlier: &mut usize = seen_of_class.entry(change.class).or_default();
        let rank = index.min(2 + 3 * *earlier);
        *earlier += 1;
        Entry {
            rank,
            lines,
            extra: diff_lines(&change.diff, page),
        }
    };
    changes.iter().enumerate().map(entry).collect()
}

pub(super) fn lists(lists: &[List], page: Page) -> Vec<Entry> {
    let entry = |(rank, list): (usize, &List)| {
        let colon = if list.label.is_empty() { "" } else { ": " };
        let room = if page.all {
            usize::MAX
        } else {
            LIST_HEIGHT * (page.width - 18)
        };
        let mut text = format!("{}{colon}", list.label);
        for (index, item) in list.items.iter().enumerate() {
            if index > 0 && text.len() + item.len() > room {
                text += &format!(" and {} more", list.items.len() - index);
                break;
            }
            text += if index > 0 { ", " } else { "" };
            text += item;
        }
        Entry {
            rank,
            lines: page.hanging("  ", 2, if colon.is_empty() { 2 } else { 4 }, &text),
            extra: Vec::new(),
        }
    };
    lists.iter().enumerate().map(entry).collect()
}

fn diff_lines(lines: &[diff::Line], page: Page) -> Vec<String> {
    let room = page.width - 6;
    let shown = if page.all {
        lines.to_vec()
    } else {
        diff::excerpt(lines, DIFF_HEIGHT, room)
    };
    let painted = |line: &diff::Line| {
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
        format!(
            "    {}",
            paint(
                ink,
                format!("{:1} {}", line.kind.marker(), printable(&text)).trim_end()
            )
        )
    };
    shown.iter().map(painted).collect()
}
