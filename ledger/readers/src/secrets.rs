//! Keeps secrets out of what is stored: each becomes `<redacted:NAME>`, where NAME is a variable that can supply it.
//!
//! Nothing here compiles a pattern, since this runs on every `record`.

mod assignments;
mod masker;
mod names;
mod random;
mod run;
mod scan;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::cmp::Reverse;

use masker::{Depth, Masker};
pub use names::is_secret_name;
use scan::Found;

const MARK: &str = "<redacted:";
/// A shorter value, such as `EMPTY` or `1`, would match innocent text.
const SHORTEST_KNOWN_VALUE: usize = 8;

/// Finds secrets by their value, by their shape, by the name that they are given to, and by their randomness.
#[derive(Clone, Default)]
pub struct Redactor {
    /// Names and values, the longest value first, so that one secret inside another does not split it.
    known: Vec<(String, String)>,
}

impl Redactor {
    /// Learns the values of those `variables` that hold secrets.
    pub fn new(variables: impl Iterator<Item = (String, String)>) -> Self {
        let mut known: Vec<_> = variables
            .filter(|(name, value)| holds_secret(name, value))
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

    /// `text` without the secrets that a value, a prefix or a name gives away. Redacting twice changes nothing more.
    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        Masker::new(self).text(text, "", Depth::Names)
    }

    /// The same, and also without any string that looks generated and is not called a hash.
    pub fn source<'a>(&self, text: &'a str) -> Cow<'a, str> {
        Masker::new(self).text(text, "", Depth::Randomness)
    }

    /// A command line without its secrets, which may also follow a flag such as `--api-key`.
    pub fn arguments(&self, arguments: &[String]) -> Vec<String> {
        Masker::new(self).arguments(arguments, Depth::Randomness)
    }
}

/// Whether a variable holds a secret. The less its name says, the more its value must look like one.
fn holds_secret(name: &str, value: &str) -> bool {
    if value.len() < SHORTEST_KNOWN_VALUE || names::is_placeholder(value) {
        return false;
    }
    match (names::secrecy(name), names::hint(name)) {
        (Some(names::Secrecy::Certain), _) => true,
        // A word may be a model's token, and masking it would alter every output that has it.
        (Some(names::Secrecy::Possible), _) => {
            !value.bytes().all(|byte| byte.is_ascii_lowercase()) || random::is_key(value)
        }
        (None, Some(names::Hint::Hash)) => false,
        (None, _) if value.starts_with('/') => false,
        (None, Some(names::Hint::Secret)) => scan::looks_random(value) || random::is_key(value),
        (None, None) => random::is_key(value),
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
