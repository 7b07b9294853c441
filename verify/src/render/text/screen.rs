//! Choosing what fits on one screen.

use super::columns::{Page, cut_end};
use super::{DIM, paint};
use crate::render::wording::counted;

/// An entry's extra lines wait this long after the entry's own turn.
const EXTRA_DELAY: usize = 5;
/// The closing remark, and the blank line before it.
const FOOTER_HEIGHT: usize = 2;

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

/// How much of an entry is shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shown {
    Nothing,
    Lines,
    Everything,
}

/// The panels as at most `height` lines.
pub(super) fn fill(panels: &[Panel], height: usize, page: Page) -> Vec<String> {
    let whole = |panel: &Panel| vec![Shown::Everything; panel.entries.len()];
    let lines = write(panels, &panels.iter().map(whole).collect::<Vec<_>>());
    if lines.len() <= height {
        return lines;
    }
    let chosen = choose(panels, height - FOOTER_HEIGHT);
    let mut lines = write(panels, &chosen);
    let hidden: Vec<_> = panels
        .iter()
        .zip(&chosen)
        .filter(|(_, shown)| shown.iter().all(|&shown| shown == Shown::Nothing))
        .collect();
    let verdicts = hidden
        .iter()
        .filter(|(panel, _)| panel.name.is_none())
        .count() as u64;
    let sections = hidden
        .iter()
        .filter(|(panel, _)| panel.parent == Some(0))
        .filter_map(|(panel, _)| panel.name.clone());
    let names: Vec<_> = (verdicts > 0)
        .then(|| counted(verdicts, "more verdict"))
        .into_iter()
        .chain(sections)
        .collect();
    let with = if names.is_empty() { "" } else { ", with " };
    let footer = format!("--all shows the rest{with}{}", names.join(", "));
    lines.extend([String::new(), paint(DIM, &cut_end(&footer, page.width))]);
    lines
}

/// Gives room to entries in order of rank. Once one does not fit, its panel takes no later one.
fn choose(panels: &[Panel], mut room: usize) -> Vec<Vec<Shown>> {
    let mut turns = Vec::new();
    for (at, panel) in panels.iter().enumerate() {
        let earliest = panel
            .parent
            .map_or(0, |parent| panels[parent].entries[0].rank);
        for (index, entry) in panel.entries.iter().enumerate() {
            let rank = entry.rank.max(earliest);
            turns.extend([
                (rank, at, index, Shown::Lines),
                (rank + EXTRA_DELAY, at, index, Shown::Everything),
            ]);
        }
    }
    turns.sort_unstable();

    let mut chosen: Vec<_> = panels
        .iter()
        .map(|panel| vec![Shown::Nothing; panel.entries.len()])
        .collect();
    let mut taken = vec![0; panels.len()];
    let mut is_full = vec![false; panels.len()];
    for (_, at, index, wanted) in turns {
        let (panel, entry) = (&panels[at], &panels[at].entries[index]);
        let cost = match (chosen[at][index], wanted) {
            (Shown::Lines, Shown::Everything) => entry.extra.len(),
            (_, Shown::Lines)
                if !is_full[at] && panel.parent.is_none_or(|parent| taken[parent] > 0) =>
            {
                let opening = if taken[at] == 0 {
                    panel.heading.len()
                } else {
                    0
                };
                let count_of_rest =
                    |taken: usize| usize::from(taken > 0 && taken < panel.entries.len());
                opening + entry.lines.len() + count_of_rest(taken[at] + 1)
                    - count_of_rest(taken[at])
            }
            _ => continue,
        };
        if cost <= room {
            room -= cost;
            chosen[at][index] = wanted;
            taken[at] += usize::from(wanted == Shown::Lines);
        } else if wanted == Shown::Lines {
            is_full[at] = true;
        }
    }
    chosen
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
            lines.extend_from_slice(if shown >= Shown::Lines {
                &entry.lines
            } else {
                &[]
            });
            lines.extend_from_slice(if shown == Shown::Everything {
                &entry.extra
            } else {
                &[]
            });
        }
        let indent = if panel.parent == Some(0) {
            "  "
        } else {
            "    "
        };
        lines.extend((hidden > 0).then(|| paint(DIM, &format!("{indent}… and {hidden} more"))));
    }
    lines
}
