//! Splits a table's text into lines of cells.

use std::collections::BTreeMap;

/// In order of preference, where two part the lines equally well.
const DELIMITERS: [u8; 4] = [b'\t', b';', b',', b'|'];
/// How many lines are looked at to choose the delimiter and the header.
pub(super) const LINES_SAMPLED: usize = 50;

/// One record, which may span several lines of the file.
pub(super) struct Line {
    /// Where it starts, from 1.
    pub number: usize,
    pub cells: Vec<String>,
    /// Whether a cell opens a quote that does not close where the cell ends.
    pub has_open_quote: bool,
}

impl Line {
    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells
            .iter()
            .map(|cell| cell.trim())
            .filter(|cell| !cell.is_empty())
    }

    /// `|---|:--:|`, as under the header of a Markdown table, or nothing at all.
    fn is_rule(&self) -> bool {
        self.filled()
            .all(|cell| cell.chars().all(|mark| "-:=".contains(mark)))
    }
}

/// The lines of `text` that hold anything.
pub(super) fn split(text: &str, delimiter: u8) -> impl Iterator<Item = Line> {
    let mut builder = csv::ReaderBuilder::new();
    builder
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .quoting(delimiter != b'|');
    let mut reader = builder.from_reader(text.as_bytes());
    let mut record = csv::StringRecord::new();
    let (mut start, mut lines_before) = (0, 0);
    let lines = std::iter::from_fn(move || {
        // The text is UTF-8 and lines may have any length, so the reader has no error to give.
        reader
            .read_record(&mut record)
            .ok()
            .filter(|has_more| *has_more)?;
        let end = reader.position().byte() as usize;
        let written = text.get(start..end)?;
        let number = lines_before + 1 + written.bytes().take_while(|byte| *byte == b'\n').count();
        (start, lines_before) = (end, lines_before + written.matches('\n').count());
        // The parser is lenient: after an open quote it takes in the following rows. Such a cell is not written so.
        let is_cut = |cell: &str| {
            cell.contains('\n') && !written.contains(&format!("\"{}\"", cell.replace('"', "\"\"")))
        };
        let has_open_quote = record.iter().any(is_cut);
        Some(Line {
            number,
            cells: record.iter().map(str::to_owned).collect(),
            has_open_quote,
        })
    });
    lines.filter(|line| !line.is_rule())
}

/// The commonest number of cells in `lines`, and how many have it. Of two as common, the earlier wins.
pub(super) fn usual_width(lines: &[Line]) -> (usize, usize) {
    let mut counts: BTreeMap<usize, usize> = BTreeMap::new();
    for line in lines {
        *counts.entry(line.cells.len()).or_default() += 1;
    }
    let widths = lines
        .iter()
        .rev()
        .map(|line| (line.cells.len(), counts[&line.cells.len()]));
    widths
        .max_by_key(|&(width, count)| (width > 1, count))
        .unwrap_or_default()
}

/// The delimiter that gives the most lines one width.
pub(super) fn choose_delimiter(text: &str) -> u8 {
    let mut best = (0, b',');
    for delimiter in DELIMITERS {
        let sample: Vec<Line> = split(text, delimiter).take(LINES_SAMPLED).collect();
        let (width, count) = usual_width(&sample);
        if width > 1 && count > best.0 {
            best = (count, delimiter);
        }
    }
    best.1
}
