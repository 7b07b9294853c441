//! Choosing what fits on one screen.

use super::columns::{Page, cut_end};
use super::{DIM, paint};
use crate::render::wording::counted;

/// An entry's extra lines wait this long after the entry's own turn.
const EXTRA_DELAY: usize = 5;
/// The closing remark, and the blank line before it.
const FOOTER_HEIGHT: usize = 2;

/// The index of the panel that is the whole document's headline.
pub(super) const TOP: usize = 0;

/// A headline or a section. It appears if any of its entries does.
pub(super) struct Panel {
    /// The headline that must be shown for this panel to make sense.
    pub parent: Option<usize>,
    /// What to call a section that is left out. A headline has none.
    pub name: Option<String>,
    pub heading: Vec<String>,
    pub entries: Vec<Entry>,
}

/// Lines that are shown together or not at all.
pub(super) struct Entry {
    /// Lower ranks get room first.
    pub rank: usize,
    pub lines: Vec<String>,
    /// Shown under it if there is room.
    pub extra: Vec<String>,
}

impl Entry {
    pub fn new(rank: usize, lines: Vec<String>) -> Self {
        Self {
            rank,
            lines,
            extra: Vec::new(),
        }
    }
}

/// How much of an entry is shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shown {
    Nothing,
    Lines,
    Everything,
}

/// The panels as at most `height` lines.
pub(super) fn fill(panels: &[Panel], height: usize, page: Page) -> Vec<String> {
    let lines = write(panels, &every_entry(panels, Shown::Everything));
    if lines.len() <= height {
        return lines;
    }
    let chosen = choose(panels, height - FOOTER_HEIGHT);
    let mut lines = write(panels, &chosen);
    let footer = cut_end(&footer(panels, &chosen), page.width);
    lines.extend([String::new(), paint(DIM, &footer)]);
    lines
}

fn every_entry(panels: &[Panel], shown: Shown) -> Vec<Vec<Shown>> {
    panels
        .iter()
        .map(|panel| vec![shown; panel.entries.len()])
        .collect()
}

/// Names the verdicts and the sections that were left out.
fn footer(panels: &[Panel], chosen: &[Vec<Shown>]) -> String {
    let (mut verdicts, mut names) = (0, Vec::new());
    for (panel, shown) in panels.iter().zip(chosen) {
        if shown.iter().any(|&shown| shown != Shown::Nothing) {
            continue;
        }
        match &panel.name {
            None => verdicts += 1,
            Some(name) if panel.parent == Some(TOP) => names.push(name.clone()),
            Some(_) => {}
        }
    }
    if verdicts > 0 {
        names.insert(0, counted(verdicts, "more verdict"));
    }
    let with = if names.is_empty() { "" } else { ", with " };
    format!("--all shows the rest{with}{}", names.join(", "))
}

/// A claim on room: an entry's lines, or its extra lines. The fields are in the order that sorts the claims.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Claim {
    rank: usize,
    panel: usize,
    entry: usize,
    wanted: Shown,
}

/// Every claim, in the order of rank. No entry comes before its panel's headline.
fn claims(panels: &[Panel]) -> Vec<Claim> {
    let mut claims = Vec::new();
    for (at, panel) in panels.iter().enumerate() {
        let earliest = panel
            .parent
            .map_or(0, |parent| panels[parent].entries[0].rank);
        for (index, entry) in panel.entries.iter().enumerate() {
            for (delay, wanted) in [(0, Shown::Lines), (EXTRA_DELAY, Shown::Everything)] {
                claims.push(Claim {
                    rank: entry.rank.max(earliest) + delay,
                    panel: at,
                    entry: index,
                    wanted,
                });
            }
        }
    }
    claims.sort_unstable();
    claims
}

/// Gives room to entries in order of rank. Once one does not fit, its panel takes no later one.
fn choose(panels: &[Panel], mut room: usize) -> Vec<Vec<Shown>> {
    let mut chosen = every_entry(panels, Shown::Nothing);
    let mut taken = vec![0; panels.len()];
    let mut is_full = vec![false; panels.len()];
    for claim in claims(panels) {
        let at = claim.panel;
        let (panel, shown) = (&panels[at], &mut chosen[at][claim.entry]);
        let entry = &panel.entries[claim.entry];
        if claim.wanted == Shown::Everything {
            if *shown == Shown::Lines && entry.extra.len() <= room {
                room -= entry.extra.len();
                *shown = Shown::Everything;
            }
            continue;
        }
        if is_full[at] || panel.parent.is_some_and(|parent| taken[parent] == 0) {
            continue;
        }
        let cost = entry.lines.len() + overhead(panel, taken[at] + 1) - overhead(panel, taken[at]);
        if cost <= room {
            room -= cost;
            *shown = Shown::Lines;
            taken[at] += 1;
        } else {
            is_full[at] = true;
        }
    }
    chosen
}

/// The lines that a panel needs beside `taken` of its entries: its heading, and the count of the rest.
fn overhead(panel: &Panel, taken: usize) -> usize {
    match taken {
        0 => 0,
        _ => panel.heading.len() + usize::from(taken < panel.entries.len()),
    }
}

fn write(panels: &[Panel], chosen: &[Vec<Shown>]) -> Vec<String> {
    let mut lines = Vec::new();
    for (panel, shown) in panels.iter().zip(chosen) {
        let hidden = shown
            .iter()
            .filter(|&&shown| shown == Shown::Nothing)
            .count();
        if hidden == shown.len() {
            continue;
        }
        lines.extend_from_slice(&panel.heading);
        for (entry, &shown) in panel.entries.iter().zip(shown) {
            if shown >= Shown::Lines {
                lines.extend_from_slice(&entry.lines);
            }
            if shown == Shown::Everything {
                lines.extend_from_slice(&entry.extra);
            }
        }
        if hidden > 0 {
            let indent = if panel.parent == Some(TOP) {
                "  "
            } else {
                "    "
            };
            lines.push(paint(DIM, &format!("{indent}… and {hidden} more")));
        }
    }
    lines
}
