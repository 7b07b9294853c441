//! Choosing what fits on one screen.

use super::{DIM, paint};

/// An entry's extra lines wait this long after the entry's own turn.
const EXTRA_DELAY: usize = 5;
/// The closing remark, and the blank line before it.
const FOOTER_HEIGHT: usize = 2;

/// A headline or a section. It appears if any of its entries does.
#[derive(Default)]
pub(super) struct Panel {
    /// The headline that must be shown for this panel to make sense.
    pub parent: Option<usize>,
    pub is_headline: bool,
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
pub(super) fn fill(panels: &[Panel], height: usize) -> Vec<String> {
    let whole = |panel: &Panel| vec![Shown::Everything; panel.entries.len()];
    let lines = write(panels, &panels.iter().map(whole).collect::<Vec<_>>());
    if lines.len() <= height {
        return lines;
    }
    let chosen = choose(panels, height - FOOTER_HEIGHT);
    let mut lines = write(panels, &chosen);
    let is_hidden = |(panel, shown): &(&Panel, &Vec<Shown>)| panel.is_headline && shown[0] == Shown::Nothing;
    let footer = match panels.iter().zip(&chosen).filter(is_hidden).count() {
        0 => "Shortened to one screen: --all shows the rest.".to_owned(),
        hidden => format!("Shortened to one screen: --all shows {hidden} more verdicts and the rest."),
    };
    lines.extend([String::new(), paint(DIM, &footer)]);
    lines
}

/// Gives room to entries in order of rank. Once one does not fit, its panel takes no later one.
fn choose(panels: &[Panel], mut room: usize) -> Vec<Vec<Shown>> {
    let mut turns = Vec::new();
    for (at, panel) in panels.iter().enumerate() {
        let earliest = panel.parent.map_or(0, |parent| panels[parent].entries[0].rank);
        for (index, entry) in panel.entries.iter().enumerate() {
            let rank = entry.rank.max(earliest);
            turns.extend([(rank, at, index, Shown::Lines), (rank + EXTRA_DELAY, at, index, Shown::Everything)]);
        }
    }
    turns.sort_unstable();

    let mut chosen: Vec<_> = panels.iter().map(|panel| vec![Shown::Nothing; panel.entries.len()]).collect();
    let mut taken = vec![0; panels.len()];
    let mut is_full = vec![false; panels.len()];
    for (_, at, index, wanted) in turns {
        let (panel, entry) = (&panels[at], &panels[at].entries[index]);
        let cost = match (chosen[at][index], wanted) {
            (Shown::Lines, Shown::Everything) => entry.extra.len(),
            (_, Shown::Lines) if !is_full[at] && panel.parent.is_none_or(|parent| taken[parent] > 0) => {
                let opening = if taken[at] == 0 { panel.heading.len() + usize::from(has_gap(panels, at)) } else { 0 };
                let count_of_rest = |taken: usize| usize::from(taken > 0 && taken < panel.entries.len());
                opening + entry.lines.len() + count_of_rest(taken[at] + 1) - count_of_rest(taken[at])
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

/// Whether a blank line goes before a panel. The sections of a part stay together, to show where the next begins.
fn has_gap(panels: &[Panel], at: usize) -> bool {
    let panel = &panels[at];
    if panel.is_headline { at > 0 } else { panel.parent == Some(0) && !panel.heading.is_empty() }
}

fn write(panels: &[Panel], chosen: &[Vec<Shown>]) -> Vec<String> {
    let mut lines = Vec::new();
    for (at, (panel, shown)) in panels.iter().zip(chosen).enumerate() {
        let hidden = shown.iter().filter(|&&shown| shown == Shown::Nothing).count();
        if hidden == shown.len() {
            continue;
        }
        lines.extend(has_gap(panels, at).then(String::new));
        lines.extend_from_slice(&panel.heading);
        for (entry, &shown) in panel.entries.iter().zip(shown) {
            lines.extend_from_slice(if shown >= Shown::Lines { &entry.lines } else { &[] });
            lines.extend_from_slice(if shown == Shown::Everything { &entry.extra } else { &[] });
        }
        lines.extend((hidden > 0).then(|| paint(DIM, &format!("  … and {hidden} more"))));
    }
    lines
}
