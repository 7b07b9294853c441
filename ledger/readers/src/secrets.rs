//! Keeps secrets out of what is stored: each becomes `<redacted:NAME>`, where NAME is a variable that can supply it.
//!
//! Nothing here compiles a pattern, since this runs on every `record`.

mod names;
mod scan;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::cmp::Reverse;

pub use names::is_secret_name;
use scan::Found;

const MARK: &str = "<redacted:";
/// A shorter value, such as `EMPTY` or `1`, would match innocent text.
const SHORTEST_KNOWN_VALUE: usize = 8;

/// Finds secrets by their value, by their shape, and by the name that they are given to.
#[derive(Clone, Default)]
pub struct Redactor {
    /// Names and values, the longest value first, so that one secret inside another does not split it.
    known: Vec<(String, String)>,
}

impl Redactor {
    /// Learns the values of those `variables` whose names are those of secrets.
    pub fn new(variables: impl Iterator<Item = (String, String)>) -> Self {
        let mut known: Vec<_> = variables
            .filter(|(name, value)| {
                value.len() >= SHORTEST_KNOWN_VALUE
                    && !names::is_placeholder(value)
                    && is_secret_name(name)
            })
            .collect();
        known.sort_by_cached_key(|(name, value)| (Reverse(value.len()), name.clone()));
        Self { known }
    }

    /// Learns the secrets in this process's environment.
    pub fn from_environment() -> Self {
        Self::new(std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        }))
    }

    /// `text` without its secrets. Redacting twice changes nothing more.
    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for (name, value) in &self.known {
            let found = text
                .match_indices(value)
                .map(|(at, _)| Found::new(at..at + value.len(), name))
                .collect();
            text = replace(text, found);
        }
        for scan in [
            scan::private_keys,
            scan::tokens,
            scan::url_credentials,
            scan::authorizations,
            scan::assignments,
        ] {
            let found = scan(&text);
            text = replace(text, found);
        }
        text
    }

    /// A command line without its secrets, which may also follow a flag such as `--api-key`.
    pub fn arguments(&self, arguments: &[String]) -> Vec<String> {
        let previous = std::iter::once("").chain(arguments.iter().map(String::as_str));
        let redact = |(flag, argument): (&str, &String)| {
            let text = self.text(argument);
            let found = scan::argument(flag, &text);
            replace(text, found).into_owned()
        };
        previous.zip(arguments).map(redact).collect()
    }
}

/// Puts the secrets back into `text`, or gives the names of those that `lookup` does not have.
pub fn restore(text: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<String, Vec<String>> {
    let (mut restored, mut needed, mut done) = (String::with_capacity(text.len()), Vec::new(), 0);
    for mark in marks(text) {
        restored.push_str(&text[done..mark.range.start]);
        done = mark.range.end;
        match lookup(&mark.name) {
            Some(value) => restored.push_str(&value),
            None if needed.contains(&mark.name) => {}
            None => needed.push(mark.name),
        }
    }
    if needed.is_empty() {
        Ok(restored + &text[done..])
    } else {
        Err(needed)
    }
}

/// Each `<redacted:NAME>` in `text`.
fn marks(text: &str) -> impl Iterator<Item = Found> {
    text.match_indices(MARK).filter_map(|(at, _)| {
        let start = at + MARK.len();
        let end = scan::end_of(text, start, |b| b.is_ascii_alphanumeric() || b == b'_');
        (end > start && text[end..].starts_with('>')).then(|| Found {
            range: at..end + 1,
            name: text[start..end].to_owned(),
        })
    })
}

/// Replaces what was found, which is in order, except where it overlaps an earlier find or a mark.
fn replace(text: Cow<'_, str>, found: Vec<Found>) -> Cow<'_, str> {
    if found.is_empty() {
        return text;
    }
    let marks: Vec<_> = marks(&text).map(|mark| mark.range).collect();
    let (mut redacted, mut done) = (String::with_capacity(text.len()), 0);
    for Found { range, name } in found {
        let next_mark = marks.get(marks.partition_point(|mark| mark.end <= range.start));
        if range.start >= done && next_mark.is_none_or(|mark| mark.start >= range.end) {
            redacted.extend([&text[done..range.start], MARK, &name, ">"]);
            done = range.end;
        }
    }
    Cow::Owned(redacted + &text[done..])
}
