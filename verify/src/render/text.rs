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
    let page = Page {
        width: style.width.max(NARROWEST),
        all: style.all,
    };
    let mut panels = Vec::new();
    let whole = add_headline(&mut panels, outline, None, 0, page);
    panels.extend(
        outline
            .sections
            .iter()
            .map(|section| panel(section, whole, turns(section.topic), page)),
    );
    for (index, part) in outline.parts.iter().enumerate() {
        let rank = if part.tone == Tone::Good {
            12 + index / 2
        } else {
            2 + index
        };
        let own = add_headline(&mut panels, part, Some(whole), rank, page);
        for section in &part.sections {
            let turns = turns_in_part(section.topic, part.tone, index, outline.parts.len());
            panels.push(indented(panel(
                section,
                own,
                turns,
                Page {
                    width: page.width - 2,
                    ..page
                },
            )));
        }
    }
    let height = if style.all { usize::MAX } else { SCREEN_HEIGHT };
    screen::fill(&panels, height, page)
        .into_iter()
        .map(|line| line + "\n")
        .collect()
}

/// Returns the index of the panel that it adds.
fn add_headline(
    panels: &mut Vec<Panel>,
    outline: &Outline,
    parent: Option<usize>,
    rank: usize,
    page: Page,
) -> usize {
    let word = paint(ink(outline.tone).bold(), &outline.word);
    let separator = if outline.subject.is_empty() || outline.reason.is_empty() {
        ""
    } else {
        ": "
    };
    let text = format!("{}{separator}{}", outline.subject, outline.reason);
    let lines = page.paragraph(
        &format!("{word}  "),
        columns::width(&outline.word) + 2,
        &text,
    );
    let entries = vec![Entry {
        rank,
        lines,
        extra: Vec::new(),
    }];
    panels.push(Panel {
        parent,
        name: None,
        heading: Vec::from_iter(parent.map(|_| String::new())),
        entries,
    });
    panels.len() - 1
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
        Topic::Unknown => (13, 14),
        Topic::Minor => (14, 0),
        Topic::Notes => (15, 5),
        Topic::Outputs => (12, 20),
    }
}

/// The same in the part at `index` of `count`. Each part gets its first entries before any gets its details.
fn turns_in_part(topic: Topic, tone: Tone, index: usize, count: usize) -> (usize, usize) {
    let delay = match (topic, tone) {
        (Topic::Failures | Topic::Accepted, _) => index,
        // The headline has named the runs, and their notes do not bear on the decision.
        (Topic::Runs | Topic::Notes, _) => 2 * index + 24,
        (_, Tone::Good) => 2 * index + 14,
        _ => 2 * index + 2,
    };
    let (first, step) = turns(topic);
    (delay + first, step * count.min(3))
}

fn panel(section: &Section, parent: usize, (first, step): (usize, usize), page: Page) -> Panel {
    let mut entries = match &section.body {
        Body::Notes(notes) => entries::notes(notes, section.topic, page),
        Body::Table(table) if section.topic == Topic::Limit => {
            entries::table(table, "  limit ", page)
        }
        Body::Table(table) => entries::table(table, " → ", page),
        Body::Changes(changes) => entries::changes(changes, page),
        Body::Lists(lists) => entries::lists(lists, page),
    };
    for entry in &mut entries {
        entry.rank = first + step * entry.rank;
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
        (false, false) => page.hanging(
            &format!("{title}: "),
            columns::width(&section.title) + 2,
            2,
            &section.caption,
        ),
    };
    // The limit goes with the numbers. A part's sections stay together, to show where the next part begins.
    if parent == 0 && !matches!(section.topic, Topic::Runs | Topic::Limit) {
        heading.insert(0, String::new());
    }
    let name = format!(
        "{} ({})",
        section.title.to_lowercase(),
        section.body.items()
    );
    Panel {
        parent: Some(parent),
        name: Some(name),
        heading,
        entries,
    }
}

fn indented(mut panel: Panel) -> Panel {
    let of_entries = panel
        .entries
        .iter_mut()
        .flat_map(|entry| entry.lines.iter_mut().chain(&mut entry.extra));
    panel
        .heading
        .iter_mut()
        .chain(of_entries)
        .for_each(|line| line.insert_str(0, "  "));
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
