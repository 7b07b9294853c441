//! Fitting text to a terminal's columns.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::render::printable;
use crate::render::wording::command_at;

/// On one screen, a paragraph is cut to this many lines.
const PARAGRAPH_HEIGHT: usize = 5;
/// A paragraph is not indented further than this.
const DEEPEST_INDENT: usize = 20;

/// A line holds at least this many columns of text, however deep its indent.
const NARROWEST_LINE: usize = 8;

/// The room that there is to write in.
#[derive(Clone, Copy)]
pub(super) struct Page {
    pub width: usize,
    /// Whether nothing may be cut.
    pub all: bool,
}

impl Page {
    /// `text` after a `lead` that takes `lead_width` columns, with later lines aligned under the first.
    pub fn paragraph(self, lead: &str, lead_width: usize, text: &str) -> Vec<String> {
        self.hanging(
            lead,
            lead_width,
            if lead_width > DEEPEST_INDENT {
                4
            } else {
                lead_width
            },
            text,
        )
    }

    /// `text` after a `lead` that takes `lead_width` columns, with later lines indented by `indent`.
    ///
    /// A command between backticks stays on one line, however long, so that it can be pasted.
    pub fn hanging(self, lead: &str, lead_width: usize, indent: usize, text: &str) -> Vec<String> {
        let mut lines = Vec::new();
        let (mut rest, mut margin, mut used) = (text, lead.to_owned(), lead_width);
        loop {
            // A break may bring `::` to the start of a line, where it needs a column for its escape.
            let escape = usize::from(rest.starts_with("::"));
            let room = self.width.saturating_sub(used + escape).max(NARROWEST_LINE);
            let is_last = !self.all && lines.len() + 1 == PARAGRAPH_HEIGHT;
            let (line, next) = if is_last {
                (&*cut_between_commands(rest, room), "")
            } else {
                break_line(rest, room)
            };
            lines.push(format!("{margin}{}", printable(line)).trim_end().to_owned());
            if next.is_empty() {
                return lines;
            }
            (rest, margin, used) = (next, " ".repeat(indent), indent);
        }
    }

    /// The same page, on which nothing is cut.
    pub fn uncut(self) -> Self {
        Self { all: true, ..self }
    }
}

pub(super) fn width(text: &str) -> usize {
    text.width()
}

/// The spaces that bring `text` to `columns`.
pub(super) fn padding(text: &str, columns: usize) -> String {
    " ".repeat(columns.saturating_sub(width(text)))
}

/// How many bytes of `characters` fit in `columns`.
fn bytes_within(characters: impl Iterator<Item = char>, columns: usize) -> usize {
    let mut used = 0;
    let fitting = characters.take_while(|c| {
        used += c.width().unwrap_or(1);
        used <= columns
    });
    fitting.map(char::len_utf8).sum()
}

/// The first line of `text` and the rest, broken at a space if there is one, else between the parts of a path.
fn break_line(text: &str, columns: usize) -> (&str, &str) {
    let end = bytes_within(text.chars(), columns);
    let mut at = end;
    if end < text.len() && !text[end..].starts_with(' ') {
        let space = text[..end].rfind(' ');
        let slash = text[..end].rfind('/').map(|slash| slash + 1);
        // A break in the first quarter would waste the line.
        let mut breaks = space.into_iter().chain(slash);
        at = breaks.find(|&at| at > end / 4).unwrap_or(end);
    }
    at = match command_at(text, at) {
        Some(command) if command.start > 0 => command.start,
        Some(command) => {
            let after = text[command.end..].trim_start_matches([',', '.', ';', ':', ')']);
            text.len() - after.len()
        }
        None => at,
    };
    (&text[..at], text[at..].trim_start())
}

/// As [`cut_end`], but a command that does not fit is left out whole.
fn cut_between_commands(text: &str, columns: usize) -> String {
    let cut = cut_end(text, columns);
    if cut == text {
        return cut;
    }
    match command_at(text, cut.len() - '…'.len_utf8()) {
        Some(command) => format!("{}…", &text[..command.start]),
        None => cut,
    }
}

pub(super) fn cut_end(text: &str, columns: usize) -> String {
    if bytes_within(text.chars(), columns) == text.len() {
        return text.to_owned();
    }
    format!("{}…", &text[..bytes_within(text.chars(), columns - 1)])
}

/// Shortens a path. Its end says the most, so more of that is kept.
pub(super) fn cut_middle(text: &str, columns: usize) -> String {
    if width(text) <= columns {
        return text.to_owned();
    }
    let head = bytes_within(text.chars(), columns / 3);
    let tail = bytes_within(text.chars().rev(), columns - columns / 3 - 1);
    format!("{}…{}", &text[..head], &text[text.len() - tail..])
}
