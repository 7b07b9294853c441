//! Text from models and files, made safe to show.
//!
//! | In the input | In the report |
//! | --- | --- |
//! | control characters, ANSI escapes, bidirectional and zero-width characters, unusual spaces | spelt out: `\n`, `\u{1b}`, `\u{202e}` |
//! | `::` at the start of a line, and `##[` or `##vso[` anywhere, which CI runners obey | broken by a backslash |
//! | HTML, XML and Markdown syntax | escaped |
//! | `@name`, `#12` and addresses, in Markdown | set as code, so that they notify nobody |
//!
//! JSON uses its own `\u` escapes for the first two rows, and parses to the exact text.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use serde::Serialize;
use unicode_general_category::{GeneralCategory, get_general_category};

/// Makes untrusted text safe for one line of a terminal or a CI log.
///
/// Characters that act or cannot be seen become escapes such as `\n` and `\u{202e}`. A backslash breaks what a CI
/// runner would obey: `::` at the start, and `##[` or `##vso[` anywhere. A second pass changes nothing.
pub fn printable(text: &str) -> Cow<'_, str> {
    let indent = text.len() - text.trim_start_matches(' ').len();
    let is_command = |at: usize, c: char| match c {
        ':' => at == indent && text[at..].starts_with("::"),
        '[' => opens_log_command(&text[..at]),
        _ => false,
    };
    if !text
        .char_indices()
        .any(|(at, c)| is_hidden(c) || is_command(at, c))
    {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len() + 8);
    for (at, c) in text.char_indices() {
        match c {
            _ if is_hidden(c) => out.extend(c.escape_default()),
            _ if is_command(at, c) => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    Cow::Owned(out)
}

/// Whether `c` controls a terminal, reorders text, or could pass for a space or for nothing.
pub(super) fn is_hidden(c: char) -> bool {
    use GeneralCategory::{
        Control, Format, LineSeparator, ParagraphSeparator, SpaceSeparator, Unassigned,
    };
    if c.is_ascii() {
        return c.is_ascii_control();
    }
    matches!(
        get_general_category(c),
        Control | Format | LineSeparator | ParagraphSeparator | SpaceSeparator | Unassigned
    )
}

/// Whether a `[` after `before` would start a command of GitHub's, Azure's or TeamCity's runner.
pub(super) fn opens_log_command(before: &str) -> bool {
    before
        .trim_end_matches(|c: char| c.is_ascii_alphabetic())
        .ends_with("##")
}

/// Text that has been through [`printable`]. An outline holds no other kind, so no format can forget the step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(super) struct Safe(String);

impl From<&str> for Safe {
    fn from(text: &str) -> Self {
        Self(printable(text).into_owned())
    }
}

impl From<String> for Safe {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl Deref for Safe {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Safe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_text_in_any_script_is_untouched() {
        for text in [
            "std::mem::take",
            "naïve 東京 مرحبا 🙂",
            "## Heading [1]",
            r"C:\models",
        ] {
            assert!(matches!(printable(text), Cow::Borrowed(_)), "{text}");
        }
    }

    #[test]
    fn what_acts_or_hides_is_spelt_out_once() {
        for (text, shown) in [
            ("a\r\n\tb", r"a\r\n\tb"),
            ("\x1b[2J\u{9b}\0", r"\u{1b}[2J\u{9b}\u{0}"),
            (
                "x\u{202e}y\u{200b}\u{a0}\u{2028}\u{ffff}",
                r"x\u{202e}y\u{200b}\u{a0}\u{2028}\u{ffff}",
            ),
            ("  ::error::no", r"  \::error::no"),
            ("a ##[error]b ##vso[task]", r"a ##\[error]b ##vso\[task]"),
        ] {
            assert_eq!(printable(text), shown);
            assert_eq!(printable(shown), shown);
        }
    }
}
