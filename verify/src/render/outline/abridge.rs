//! Bounding an outline's size, whatever the report's.

use super::{Body, Outline, Section};
use crate::render::diff;
use crate::render::printable::Safe;
use crate::render::wording::shortened;

/// A comparison has no more sections than this.
const MOST_OWN_SECTIONS: usize = 20;

/// The most that is kept of each kind of thing.
#[derive(Clone, Copy)]
pub(in crate::render) struct Bounds {
    pub parts: usize,
    /// Entries in a section, and items in a list.
    pub entries: usize,
    pub diff_lines: usize,
    /// Characters in a sentence.
    pub sentence: usize,
    /// Characters in a value, a name or a line of a diff.
    pub value: usize,
}

impl Outline<'_> {
    /// Drops what lies past `bounds`, and counts it.
    pub fn abridge(&mut self, bounds: Bounds) {
        cut(&mut self.subject, bounds.value);
        cut(&mut self.reason, bounds.sentence);
        self.omitted += keep(&mut self.parts, bounds.parts);
        // A group has a section for each of its stacks.
        self.omitted += keep(&mut self.sections, bounds.parts + MOST_OWN_SECTIONS);
        self.sections
            .iter_mut()
            .for_each(|section| section.abridge(bounds));
        self.parts.iter_mut().for_each(|part| part.abridge(bounds));
    }
}

impl Section {
    fn abridge(&mut self, bounds: Bounds) {
        cut(&mut self.caption, bounds.sentence);
        // The notes that name the runs or give the numbers belong together.
        let notes_kept = bounds.entries.max(3);
        match &mut self.body {
            Body::Notes(notes) => {
                self.omitted += keep(notes, notes_kept);
                for note in notes {
                    let sentences = [&mut note.label, &mut note.text]
                        .into_iter()
                        .chain(&mut note.facts)
                        .chain(&mut note.advice);
                    sentences.for_each(|sentence| cut(sentence, bounds.sentence));
                    abridge_items(&mut note.rows, bounds);
                    note.diff = diff::excerpt(&note.diff, bounds.diff_lines, bounds.value);
                }
            }
            Body::Table(table) => {
                self.omitted += keep(&mut table.rows, bounds.entries);
                for row in &mut table.rows {
                    cut(&mut row.cells[0], bounds.value);
                    cut(&mut row.detail, bounds.sentence);
                }
            }
            Body::Changes(changes) => {
                self.omitted += keep(changes, bounds.entries);
                for change in changes {
                    cut(&mut change.path, bounds.value);
                    let focus =
                        |text: &Safe, other: &Safe| diff::focus(text, other, bounds.value).into();
                    (change.a, change.b) =
                        (focus(&change.a, &change.b), focus(&change.b, &change.a));
                    change.diff = diff::excerpt(&change.diff, bounds.diff_lines, bounds.value);
                }
            }
            Body::Lists(lists) => {
                self.omitted += keep(lists, bounds.entries);
                for list in lists {
                    cut(&mut list.label, bounds.sentence);
                    abridge_items(&mut list.items, bounds);
                }
            }
        }
    }
}

fn abridge_items(items: &mut Vec<Safe>, bounds: Bounds) {
    let rest = keep(items, bounds.entries);
    items.iter_mut().for_each(|item| cut(item, bounds.value));
    items.extend((rest > 0).then(|| format!("… and {rest} more").into()));
}

/// Keeps the first `most` items, and says how many were dropped.
fn keep<T>(items: &mut Vec<T>, most: usize) -> usize {
    items.drain(most.min(items.len())..).count()
}

fn cut(text: &mut Safe, characters: usize) {
    *text = shortened(text, characters).into();
}
