//! Annotations, which GitHub shows at the top of a workflow run.

use super::diff;
use super::outline::{Body, Note, Outline, Tone, Topic};
use super::wording::shortened;

/// GitHub shows no more than this many of each level for one step.
const MOST_OF_A_LEVEL: usize = 10;
/// GitHub cuts a message at 4,096 characters, so a long line must leave room for the advice below it.
const LONGEST_LINE: usize = 600;
/// An annotation names this many changes, with this many characters of each value.
const CHANGES_NAMED: usize = 3;
const LONGEST_VALUE: usize = 80;

struct Annotation {
    level: &'static str,
    title: String,
    lines: Vec<String>,
}

pub(super) fn annotations(outline: &Outline) -> String {
    let mut all = of_outline(outline);
    all.extend(outline.parts.iter().flat_map(of_outline));
    let mut commands = String::new();
    for level in ["error", "warning", "notice"] {
        let of_level = all.iter().filter(|annotation| annotation.level == level);
        commands.extend(of_level.take(MOST_OF_A_LEVEL).map(command));
    }
    commands
}

fn of_outline(outline: &Outline) -> Vec<Annotation> {
    let annotation = |level, what: &str, lines| Annotation {
        level,
        title: format!("ledger {what} {}", outline.subject)
            .trim_end()
            .to_owned(),
        lines,
    };
    let mut annotations = Vec::new();
    for note in outline.notes(Topic::Failures) {
        annotations.push(annotation("error", &outline.word, lines(note)));
    }
    if outline.tone != Tone::Good {
        let is_explained_by_parts = outline.parts.iter().any(|part| part.tone == outline.tone);
        if annotations.is_empty() && !is_explained_by_parts {
            let level = if outline.tone == Tone::Bad {
                "error"
            } else {
                "warning"
            };
            annotations.push(annotation(
                level,
                &outline.word,
                vec![outline.reason.to_string()],
            ));
        }
        // The first annotation also gives the likeliest cause and the first changes.
        if let Some(first) = annotations.first_mut() {
            first
                .lines
                .extend(outline.notes(Topic::Causes).take(1).flat_map(lines));
            first.lines.extend(changes(outline));
        }
    }
    for note in outline.notes(Topic::Warnings) {
        annotations.push(annotation("warning", "warning", lines(note)));
    }
    for note in outline.notes(Topic::Accepted) {
        annotations.push(annotation("notice", "accepted baseline", lines(note)));
    }
    annotations
}

fn lines(note: &Note) -> Vec<String> {
    let colon = if note.label.is_empty() { "" } else { ": " };
    let advice = note.advice.as_ref().map(|advice| format!("Next: {advice}"));
    [format!("{}{colon}{}", note.label, note.text)]
        .into_iter()
        .chain(advice)
        .collect()
}

fn changes(outline: &Outline) -> Vec<String> {
    let mut lines = Vec::new();
    for section in outline
        .sections
        .iter()
        .filter(|section| section.topic == Topic::Changes)
    {
        let Body::Changes(changes) = &section.body else {
            continue;
        };
        for change in changes.iter().take(CHANGES_NAMED - lines.len()) {
            let a = diff::focus(&change.a, &change.b, LONGEST_VALUE);
            let b = diff::focus(&change.b, &change.a, LONGEST_VALUE);
            lines.push(format!("Changed: {} {a} → {b}", change.path));
        }
    }
    lines
}

/// The outline's text holds no line break, so only `%` and a property's delimiters are left to escape.
fn command(annotation: &Annotation) -> String {
    let escaped = |text: &str| shortened(text, LONGEST_LINE).replace('%', "%25");
    let title = escaped(&annotation.title)
        .replace(':', "%3A")
        .replace(',', "%2C");
    let lines: Vec<_> = annotation.lines.iter().map(|line| escaped(line)).collect();
    format!(
        "::{} title={title}::{}\n",
        annotation.level,
        lines.join("%0A")
    )
}
