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
use screen::{Entry, Panel};

/// Lines in one screen.
const SCREEN_HEIGHT: usize = 40;
/// Below this many columns the tables make no sense, and the terminal is left to fold the lines.
const NARROWEST: usize = 60;

const BOLD: Ink = Ink::new().bold();
const DIM: Ink = Ink::new().dimmed();

pub(super) fn render(outline: &Outline, style: &Style) -> String {
    let page = Page { width: style.width.max(NARROWEST), all: style.all };
    let mut panels = Vec::new();
    add_panels(&mut panels, outline, None, 0, page);
    let height = if style.all { usize::MAX } else { SCREEN_HEIGHT };
    screen::fill(&panels, height, page).into_iter().map(|line| line + "\n").collect()
}

/// Adds a headline and what lies under it. `delay` makes its sections yield their room to earlier ones.
fn add_panels(panels: &mut Vec<Panel>, outline: &Outline, parent: Option<usize>, delay: usize, page: Page) {
    let own = panels.len();
    let rank = match outline.tone {
        _ if parent.is_none() => 0,
        Tone::Good => 12 + delay / 8,
        _ => 2 + delay / 4,
    };
    let entries = vec![Entry { rank, lines: headline(outline, page), extra: Vec::new() }];
    panels.push(Panel { parent, name: None, heading: Vec::from_iter(parent.map(|_| String::new())), entries });

    let delay = match (parent, outline.tone) {
        (None, _) => 0,
        (Some(_), Tone::Good) => delay + 12,
        (Some(_), _) => delay + 2,
    };
    panels.extend(outline.sections.iter().map(|section| panel(section, own, delay, page)));
    for (index, part) in outline.parts.iter().enumerate() {
        add_panels(panels, part, Some(own), index * 8, page);
    }
}

fn headline(outline: &Outline, page: Page) -> Vec<String> {
    let word = paint(ink(outline.tone).bold(), &outline.word);
    let separator = if outline.subject.is_empty() || outline.reason.is_empty() { "" } else { ": " };
    let text = format!("{}{separator}{}", outline.subject, outline.reason);
    page.paragraph(&format!("{word}  "), columns::width(&outline.word) + 2, &text)
}

/// When a topic's first entry gets its turn for room, and how long each further entry waits.
fn turns(topic: Topic) -> (usize, usize) {
    match topic {
        Topic::Failures | Topic::Accepted => (1, 2),
        Topic::Runs | Topic::Numbers => (3, 0),
        Topic::Stacks => (3, 2),
        Topic::Causes => (4, 12),
        Topic::Limit => (5, 9),
        Topic::Changes => (5, 3),
        Topic::Warnings => (7, 5),
        Topic::Measurements => (11, 3),
        Topic::Unknown => (13, 10),
        Topic::Minor => (14, 0),
        Topic::Notes => (15, 5),
        Topic::Outputs => (16, 20),
    }
}

fn panel(section: &Section, parent: usize, delay: usize, page: Page) -> Panel {
    let mut entries = match &section.body {
        Body::Notes(notes) => entries::notes(notes, section.topic, page),
        Body::Table(table) if section.topic == Topic::Limit => entries::table(table, "  limit ", page),
        Body::Table(table) => entries::table(table, " → ", page),
        Body::Changes(changes) => entries::changes(changes, page),
        Body::Lists(lists) => entries::lists(lists, page),
    };
    let (first, step) = turns(section.topic);
    // A failure is never crowded out by the details of an earlier run.
    let delay = if matches!(section.topic, Topic::Failures | Topic::Accepted) { delay / 4 } else { delay };
    for entry in &mut entries {
        entry.rank = delay + first + step * entry.rank;
    }
    let title_ink = match section.topic {
        Topic::Failures => ink(Tone::Bad).bold(),
        Topic::Warnings => ink(Tone::Doubtful).bold(),
        _ => BOLD,
    };
    let title = paint(title_ink, &section.title);
    let mut heading = match (section.title.is_empty(), section.caption.is_empty()) {
        (true, _) => Vec::new(),
        (false, true) => vec![title],
        (false, false) => page.hanging(&format!("{title}: "), columns::width(&section.title) + 2, 2, &section.caption),
    };
    // The limit goes with the numbers. A part's sections stay together, to show where the next part begins.
    if parent == 0 && !matches!(section.topic, Topic::Runs | Topic::Limit) {
        heading.insert(0, String::new());
    }
    let name = format!("{} ({})", section.title.to_lowercase(), section.body.items());
    Panel { parent: Some(parent), name: Some(name), heading, entries }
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
