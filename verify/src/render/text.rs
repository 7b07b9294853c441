//! The report for a terminal.
//!
//! Sections become panels of entries. Unless everything is wanted, [`screen`] keeps the entries that matter most.

mod columns;
mod entries;
mod screen;

use anstyle::{AnsiColor, Style as Ink};

use super::Style;
use super::outline::{Body, Outline, Section, Tone, Topic};
use columns::Page;
use screen::{Entry, Panel, TOP};

/// Lines in one screen.
const SCREEN_HEIGHT: usize = 40;
/// Below this many columns the tables make no sense, and the terminal is left to fold the lines.
const NARROWEST: usize = 60;

/// What sets the sections of one run or pair off from those of the whole.
const PART_INDENT: &str = "  ";

const BOLD: Ink = Ink::new().bold();
const DIM: Ink = Ink::new().dimmed();

pub(super) fn render(outline: &Outline, style: &Style) -> String {
    let page = Page {
        width: style.width.max(NARROWEST),
        all: style.all,
    };
    let mut panels = vec![headline(outline, None, 0, page)];
    for section in &outline.sections {
        panels.push(panel(section, TOP, priority(section), page));
    }
    let inner_page = Page {
        width: page.width - PART_INDENT.len(),
        ..page
    };
    for (index, part) in outline.parts.iter().enumerate() {
        let rank = if part.tone == Tone::Good {
            12 + index / 2
        } else {
            2 + index
        };
        let parent = panels.len();
        panels.push(headline(part, Some(TOP), rank, page));
        for section in &part.sections {
            let priority = priority_in_part(section, part.tone, index, outline.parts.len());
            panels.push(indented(panel(section, parent, priority, inner_page)));
        }
    }
    let height = if style.all { usize::MAX } else { SCREEN_HEIGHT };
    screen::fill(&panels, height, page).join("\n") + "\n"
}

fn headline(outline: &Outline, parent: Option<usize>, rank: usize, page: Page) -> Panel {
    let lead = format!("{}  ", paint(ink(outline.tone).bold(), &outline.word));
    let has_both = !outline.subject.is_empty() && !outline.reason.is_empty();
    let separator = if has_both { ": " } else { "" };
    let text = format!("{}{separator}{}", outline.subject, outline.reason);
    let lines = page.paragraph(&lead, columns::width(&outline.word) + 2, &text);
    Panel {
        parent,
        name: None,
        heading: Vec::from_iter(parent.map(|_| String::new())),
        entries: vec![Entry::new(rank, lines)],
    }
}

/// The rank of a section's first entry, and how much later each further entry ranks. Lower ranks get room first.
///
/// The numbers were chosen by reading crowded reports.
#[derive(Clone, Copy)]
struct Priority {
    first: usize,
    step: usize,
}

fn priority(section: &Section) -> Priority {
    let (first, step) = match section.topic {
        Topic::Failures | Topic::Accepted => (1, 2),
        Topic::Results if section.stands_out() => (2, 3),
        Topic::Speed if section.stands_out() => (2, 2),
        Topic::Runs | Topic::Numbers => (3, 0),
        Topic::Stacks => (3, 2),
        Topic::Causes => (4, 12),
        Topic::Culprits => (1, 1),
        Topic::Next => (5, 1),
        Topic::Trials => (16, 1),
        Topic::Hypotheses => (4, 3),
        Topic::Limit => (5, 9),
        Topic::Changes => (5, 3),
        Topic::Results => (6, 4),
        Topic::Speed => (6, 2),
        Topic::Warnings => (7, 5),
        Topic::Flips => (9, 6),
        Topic::Measurements => (11, 3),
        Topic::Outputs => (12, 20),
        Topic::Unknown => (13, 14),
        Topic::Minor => (14, 0),
        Topic::Notes | Topic::Hidden => (15, 5),
    };
    Priority { first, step }
}

/// The same in the part at `index` of `count`. Each part gets its first entries before any gets its details.
fn priority_in_part(section: &Section, tone: Tone, index: usize, count: usize) -> Priority {
    let delay = match (section.topic, tone) {
        (Topic::Failures | Topic::Accepted, _) => index,
        // The headline has named the runs, and their notes do not bear on the decision.
        (Topic::Runs | Topic::Notes, _) => 2 * index + 24,
        (_, Tone::Good) => 2 * index + 14,
        _ => 2 * index + 2,
    };
    let Priority { first, step } = priority(section);
    Priority {
        first: delay + first,
        step: step * count.min(3),
    }
}

fn panel(section: &Section, parent: usize, priority: Priority, page: Page) -> Panel {
    let link = if section.topic == Topic::Limit {
        "  limit "
    } else {
        " → "
    };
    let mut entries = match &section.body {
        Body::Notes(notes) => entries::notes(notes, section.topic, page),
        Body::Table(table) => entries::table(table, link, page),
        Body::Changes(changes) => entries::changes(changes, page),
        Body::Lists(lists) => entries::lists(lists, page),
    };
    for entry in &mut entries {
        entry.rank = priority.first + priority.step * entry.rank;
    }
    let mut heading = heading(section, page);
    // The limit goes with the numbers. A part's sections stay together, to show where the next part begins.
    if parent == TOP && !matches!(section.topic, Topic::Runs | Topic::Limit) {
        heading.insert(0, String::new());
    }
    let (title, items) = (section.title.to_lowercase(), section.body.items());
    Panel {
        parent: Some(parent),
        name: Some(format!("{title} ({items})")),
        heading,
        entries,
    }
}

fn heading(section: &Section, page: Page) -> Vec<String> {
    if section.title.is_empty() {
        return Vec::new();
    }
    let title_ink = match section.topic {
        Topic::Failures => ink(Tone::Bad).bold(),
        Topic::Warnings => ink(Tone::Doubtful).bold(),
        _ => BOLD,
    };
    let title = paint(title_ink, &section.title);
    if section.caption.is_empty() {
        return vec![title];
    }
    let lead_width = columns::width(&section.title) + 2;
    page.hanging(&format!("{title}: "), lead_width, 2, &section.caption)
}

fn indented(mut panel: Panel) -> Panel {
    let indent = |lines: &mut Vec<String>| {
        for line in lines {
            line.insert_str(0, PART_INDENT);
        }
    };
    indent(&mut panel.heading);
    for entry in &mut panel.entries {
        indent(&mut entry.lines);
        indent(&mut entry.extra);
    }
    panel
}

fn ink(tone: Tone) -> Ink {
    match tone {
        Tone::Bad => AnsiColor::Red.on_default(),
        Tone::Doubtful => AnsiColor::Yellow.on_default(),
        Tone::Good => AnsiColor::Green.on_default(),
        Tone::Neutral => Ink::new(),
    }
}

fn paint(ink: Ink, text: &str) -> String {
    format!("{ink}{text}{ink:#}")
}
