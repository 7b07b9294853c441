//! Finds the values that are given to a secret's name, however weak they are.

use std::ops::Range;

use super::names::{Secrecy, is_placeholder, secrecy, variable_name};
use super::scan::{Found, end_of, looks_random, words};

/// Bounds the search for a value's end, so that a line of `token=token=...` takes linear time.
const LONGEST_VALUE: usize = 4096;
/// A type between a name and its value, such as `str | None`, is no longer than this.
const LONGEST_TYPE: usize = 32;
/// A quoted value shorter than this is a stand-in.
const SHORTEST_QUOTED: usize = 4;
/// An unquoted value shorter than this is code.
const SHORTEST_BARE: usize = 6;

/// How a value is written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// In quotes, or joined to its name as a shell joins it: surely a literal.
    Literal,
    /// Bare, as in YAML, where it may as well be code: `api_key=key`.
    Bare,
}

/// Literals given to a secret's name: `API_KEY=...`, `password = "..."`, `"token": "..."`, `--api-key ...`.
pub(super) fn assignments(text: &str) -> Vec<Found> {
    words(text)
        .filter_map(|word| assignment(text, word))
        .collect()
}

fn assignment(text: &str, word: Range<usize>) -> Option<Found> {
    let name = &text[word.clone()];
    let is_flag = name.starts_with("--");
    let start = value_start(text, word.clone(), is_flag)?;
    let in_query = text[..word.start].ends_with(['?', '&']);
    let secrecy = secrecy(name).or((in_query && name == "key").then_some(Secrecy::Possible))?;
    let variable = variable_name(name);
    let (range, mut form) = value_at(text, start, variable.contains("PASS"))?;
    let is_shell_name = in_query || is_flag || !name.bytes().any(|byte| byte.is_ascii_lowercase());
    if is_shell_name && matches!(&text[word.end..start], "=" | " ") {
        form = Form::Literal;
    }

    let value = &text[range.clone()];
    let is_secret = match (secrecy, form) {
        (Secrecy::Certain, Form::Literal) => {
            value.len() >= SHORTEST_QUOTED && !names_a_variable(value)
        }
        (Secrecy::Certain, Form::Bare) => is_weak_password(value) || looks_random(value),
        (Secrecy::Possible, _) => looks_random(value),
    };
    (is_secret && !is_placeholder(value) && !value.starts_with("--"))
        .then(|| Found::new(range, &variable))
}

fn names_a_variable(value: &str) -> bool {
    value.contains('_')
        && value
            .bytes()
            .all(|byte| byte.is_ascii_uppercase() || byte == b'_')
}

/// Whether a bare value is like `hunter22`, and not like `args.key` or `str`.
fn is_weak_password(value: &str) -> bool {
    value.len() >= SHORTEST_BARE
        && value.contains(|c: char| c.is_ascii_digit())
        && !value.contains(['.', '_'])
}

/// Where the value for the name at `word` begins, if one follows it.
fn value_start(text: &str, word: Range<usize>, is_flag: bool) -> Option<usize> {
    let skip_spaces = |at: usize| end_of(text, at, |byte| byte == b' ');
    let closed = end_of(text, word.end, |byte| b"\"'\\]".contains(&byte));
    let sign = skip_spaces(closed);
    let rest = &text[sign..];

    // `getenv("API_KEY", "...")`, `add_argument("--api-key", default="...")`, `["--api-key", "..."]`.
    if rest.starts_with(',') && closed > word.end {
        let callee = text[..word.start].trim_end_matches(['"', '\'', '\\']);
        let takes_default = ["get(", "getenv(", "setdefault("]
            .iter()
            .any(|call| callee.ends_with(call));
        let mut start = skip_spaces(sign + 1);
        if text[start..].starts_with("default=") {
            start += "default=".len();
        }
        let is_quoted = text[start..].starts_with(['"', '\'', '\\']);
        return (is_quoted && (takes_default || is_flag)).then_some(start);
    }
    let after_sign = match rest.as_bytes() {
        [b'=', b'=', ..] => return None,
        [b'=', ..] => sign + 1,
        [b':', b'=', ..] => sign + 2,
        [b':', ..] => after_type(text, sign + 1).unwrap_or(sign + 1),
        _ => return (is_flag && text[word.end..].starts_with(' ')).then_some(sign),
    };
    let start = skip_spaces(after_sign);
    // A formatter puts a long value on a line of its own, and a patch marks that line.
    if text[start..].starts_with("(\n") {
        return Some(end_of(text, start + 2, |byte| b" +-".contains(&byte)));
    }
    Some(start)
}

/// The end of ` str | None =`, if a type and an equals sign follow `start`.
fn after_type(text: &str, start: usize) -> Option<usize> {
    let window = &text[..text.floor_char_boundary(start + LONGEST_TYPE)];
    let end = end_of(window, start, |byte| {
        byte.is_ascii_alphabetic() || b" |[]&".contains(&byte)
    });
    (text[..end].ends_with(' ') && text[end..].starts_with("= ")).then_some(end + 1)
}

/// The literal at `start`. A call or an index is none, nor is a sentence unless it `may_have_spaces`.
fn value_at(text: &str, start: usize, may_have_spaces: bool) -> Option<(Range<usize>, Form)> {
    let window = &text[..text.floor_char_boundary(start + LONGEST_VALUE)];
    // In a notebook, the code's own quotes are escaped.
    let is_escaped = window[start..].starts_with("\\\"");
    let opening = start + usize::from(is_escaped);
    let quote = *window.as_bytes().get(opening)?;
    if matches!(quote, b'"' | b'\'') {
        let is_inside = |byte: u8| {
            byte != quote && (!byte.is_ascii_whitespace() || may_have_spaces && byte == b' ')
        };
        let closing = end_of(window, opening + 1, is_inside);
        let end = closing - usize::from(is_escaped && window[opening + 1..closing].ends_with('\\'));
        let is_closed = window.as_bytes().get(closing) == Some(&quote);
        return is_closed.then_some((opening + 1..end, Form::Literal));
    }
    let end = end_of(window, start, |byte| {
        !byte.is_ascii_whitespace() && !b"\"'`,;&()[]{}\\".contains(&byte)
    });
    (!text[end..].starts_with(['(', '['])).then_some((start..end, Form::Bare))
}

/// Secrets in one argument of a command, where every value is a literal: after `flag`, or in `a=1,api_key=x`.
pub(super) fn argument(flag: &str, argument: &str) -> Vec<Found> {
    let is_secret = |name: &str, value: &str| match secrecy(name) {
        _ if is_placeholder(value) => false,
        Some(Secrecy::Certain) => true,
        Some(Secrecy::Possible) => value.len() >= 8,
        None => false,
    };
    let takes_value = flag.starts_with('-')
        && !flag.contains('=')
        && !flag.starts_with("--no-")
        && !flag.starts_with("--use");
    if takes_value && !argument.starts_with('-') && is_secret(flag, argument) {
        return vec![Found::new(0..argument.len(), &variable_name(flag))];
    }
    if let ("-u" | "--user", Some((user, password))) = (flag, argument.split_once(':'))
        && !is_placeholder(password)
        && !password.bytes().all(|b| b.is_ascii_digit())
    {
        return vec![Found::new(user.len() + 1..argument.len(), "PASSWORD")];
    }
    if argument.contains([' ', '\n', '(']) {
        return Vec::new();
    }
    let find = |word: Range<usize>| {
        let name = &argument[word.clone()];
        let start = (argument[word.end..].starts_with('=') && secrecy(name).is_some())
            .then_some(word.end + 1)?;
        let value = start..end_of(argument, start, |b| {
            word.start == 0 && name.starts_with('-') || !b",&".contains(&b)
        });
        is_secret(name, &argument[value.clone()]).then(|| Found::new(value, &variable_name(name)))
    };
    words(argument).filter_map(find).collect()
}
