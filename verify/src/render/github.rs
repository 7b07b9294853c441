//! Annotations, which GitHub shows at the top of a workflow run.

use super::diff;
use super::outline::{Body, Note, Outline, Tone, Topic};

/// GitHub shows no more than this many of each level for one step.
const MOST_OF_A_LEVEL: usize = 10;
/// GitHub cuts a message at 4,096 characters, so a long line must leave room for the advice below it.
const LONGEST_LINE: usize = 600;
const CHANGES_NAMED: usize = 3;

struct Annotation {
    level: &'static str,
    title: String,
    lines: Vec<String>,
}

pub(super) fn annotations(outline: &Outline) -> String {
    let all: Vec<_> = [outline]
        .into_iter()
        .chain(&outline.parts)
        .flat_map(of_outline)
        .collect();
    let of_level = |level| {
        all.iter()
            .filter(move |annotation| annotation.level == level)
            .take(MOST_OF_A_LEVEL)
    };
    ["error", "warning", "notice"]
        .into_iter()
        .flat_map(of_level)
        .map(command)
        .collect()
}

fn of_outline(outline: &Outline) -> Vec<Annotation> {
    let title = |what: &str| {
        format!("ledger {what} {}", outline.subject)
            .trim_end()
            .to_owned()
    };
    let of_notes = |topic, level, what| {
        outline.notes(topic).map(move |note| Annotation {
            level,
            title: title(what),
            lines: lines(note),
        })
    };
    let mut annotations: Vec<_> = of_notes(Topic::Failures, "error", &*outline.word).collect();

    let is_explained_by_parts = outline.parts.iter().any(|part| part.tone == outline.tone);
    let evidence: Vec<_> = outline
        .notes(Topic::Causes)
        .take(1)
        .flat_map(lines)
        .chain(changes(outline))
        .collect();
    if outline.tone != Tone::Good {
        match annotations.first_mut() {
            Some(first) => first.lines.extend(evidence),
            None if is_explained_by_parts => {}
            None => annotations.push(Annotation {
                level: if outline.tone == Tone::Bad {
                    "error"
                } else {
                    "warning"
                },
                title: title(&outline.word),
                lines: [vec![outline.reason.to_string()], evidence].concat(),
            }),
        }
    }
    annotations.extend(of_notes(Topic::Warnings, "warning", "warning"));
    annotations.extend(of_notes(Topic::Accepted, "notice", "accepted baseline"));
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

fn changes<'a>(outline: &'a Outline) -> impl Iterator<Item = String> + 'a {
    let changes = outline
        .sections
        .iter()
        .flat_map(|section| match &section.body {
            Body::Changes(changes) => &changes[..],
            _ => &[],
        });
    changes.take(CHANGES_NAMED).map(|change| {
        let (a, b) = (
            diff::focus(&change.a, &change.b, 80),
            diff::focus(&change.b, &change.a, 80),
        );
        format!("Changed: {} {a} → {b}", change.path)
    })
}

/// The outline's text holds no line break, so only `%` and a property's delimiters are left to escape.
fn command(annotation: &Annotation) -> String {
    let escaped = |text: &str| diff::focus(text, "", LONGEST_LINE).replace('%', "%25");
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
