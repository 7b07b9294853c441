//! Numbers and values in words.

use std::ops::Range;

use serde_json::Value;

/// Digests are cut to the length of a run's short id.
const SHORT_DIGEST: usize = 12;
/// MD5's length; nothing shorter is taken for a digest.
const SHORTEST_DIGEST: usize = 32;

/// Anything longer between backticks is no command of ours.
const LONGEST_COMMAND: usize = 4096;

/// The command, with its backticks, that a break at the byte `at` of `text` would split.
pub(super) fn command_at(text: &str, at: usize) -> Option<Range<usize>> {
    let (before, after) = text.split_at(at);
    if before.matches('`').count().is_multiple_of(2) {
        return None;
    }
    let command = before.rfind('`')?..at + after.find('`')? + 1;
    (command.len() <= LONGEST_COMMAND).then_some(command)
}

/// At most `characters` of `text`. A command that would be cut is left out whole, so that no part of one is pasted.
pub(super) fn shortened(text: &str, characters: usize) -> String {
    let mut starts = text.char_indices().map(|(at, _)| at).skip(characters - 1);
    let (Some(end), Some(_)) = (starts.next(), starts.next()) else {
        return text.to_owned();
    };
    let end = command_at(text, end).map_or(end, |command| command.start);
    format!("{}…", &text[..end])
}

/// `1234567` as `1,234,567`.
pub(super) fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let mut out = String::new();
    for (at, digit) in digits.char_indices() {
        if at > 0 && (digits.len() - at).is_multiple_of(3) {
            out.push(',');
        }
        out.push(digit);
    }
    out
}

/// `1 run`, `2 runs`.
pub fn counted(number: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        grouped(number),
        if number == 1 { "" } else { "s" }
    )
}

/// Three significant digits, or the whole part if that is longer.
pub fn figure(value: f64) -> String {
    significant(value, 3)
}

/// A result as people publish it, with a digit more than [`figure`]: 0.7531 is 75.31%.
pub fn result_figure(value: f64) -> String {
    if value.abs() >= 1e3 {
        figure(value)
    } else {
        significant(value, 4)
    }
}

pub(super) fn significant(value: f64, digits: usize) -> String {
    let size = value.abs();
    if size == 0.0 || !size.is_finite() {
        return value.to_string();
    }
    let trimmed = |text: &str| {
        if text.contains('.') {
            text.trim_end_matches('0').trim_end_matches('.')
        } else {
            text
        }
        .to_owned()
    };
    if !(1e-4..1e12).contains(&size) {
        let text = format!("{value:.*e}", digits - 1);
        let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
        return format!("{}e{exponent}", trimmed(mantissa));
    }
    if size >= 1e3 && digits <= 3 {
        return format!(
            "{}{}",
            if value < 0.0 { "-" } else { "" },
            grouped(size.round() as u64)
        );
    }
    let decimals = (digits as i32 - 1 - size.log10().floor() as i32).max(0) as usize;
    trimmed(&format!("{value:.decimals$}"))
}

/// Two figures, with as many more digits as it takes to tell them apart.
pub(crate) fn distinct_figures(a: f64, b: f64) -> (String, String) {
    let spellings = (3..=17).map(|digits| (significant(a, digits), significant(b, digits)));
    spellings
        .into_iter()
        .find(|(a, b)| a != b)
        .unwrap_or_else(|| (figure(a), figure(b)))
}

/// A fraction as a percentage, which reads `100%` or `0%` only if it is exactly that.
pub(super) fn percent(fraction: f64) -> String {
    match fraction * 100.0 {
        exact @ (0.0 | 100.0) => format!("{exact}%"),
        99.9..100.0 => "over 99.9%".to_owned(),
        0.0..0.1 => "under 0.1%".to_owned(),
        other => format!("{other:.1}%"),
    }
}

/// `text` with each digest in it cut short.
pub(super) fn short_digests(text: &str) -> String {
    let is_separator = |c: char| !c.is_ascii_alphanumeric();
    let mut out = String::new();
    for piece in text.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        let is_digest = word.len() >= SHORTEST_DIGEST
            && word.bytes().all(|byte| byte.is_ascii_hexdigit())
            && !word.bytes().all(|byte| byte.is_ascii_digit());
        out += if is_digest {
            &word[..SHORT_DIGEST]
        } else {
            word
        };
        out += &piece[word.len()..];
    }
    out
}

/// A fact's value, with no more punctuation than it needs.
pub(super) fn value(fact: &Value) -> String {
    match fact {
        Value::Null => "(none)".to_owned(),
        Value::String(text) if text.is_empty() || text.trim() != text => quoted(text),
        Value::String(text) => short_digests(text),
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(value).collect::<Vec<_>>().join(", ")
        ),
        Value::Number(number) if number.is_f64() => number
            .as_f64()
            .map(|float| significant(float, 6))
            .unwrap_or_default(),
        other => short_digests(&other.to_string()),
    }
}

/// Two values that differ. If they would look alike, as `1` and `"1"` do, they are given in full as JSON.
pub(super) fn distinct_values(a: &Value, b: &Value) -> (String, String) {
    let (short_a, short_b) = (value(a), value(b));
    if short_a == short_b {
        (a.to_string(), b.to_string())
    } else {
        (short_a, short_b)
    }
}

/// Text in quotes, so that spaces at its ends can be seen.
pub(super) fn quoted(text: &str) -> String {
    format!("\"{text}\"")
}

/// The first `most` of `names`, and how many more there are.
pub(super) fn some_of(names: &[String], most: usize) -> String {
    match names.split_at_checked(most) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn figures_keep_three_digits_at_any_size() {
        let shown = [
            0.0,
            0.13549,
            -1.2,
            120.0,
            4321.9,
            1234567.0,
            0.00012345,
            3.0e-7,
            f64::INFINITY,
        ]
        .map(figure);
        assert_eq!(
            shown,
            [
                "0",
                "0.135",
                "-1.2",
                "120",
                "4,322",
                "1,234,567",
                "0.000123",
                "3e-7",
                "inf"
            ]
        );
    }

    #[test]
    fn rounding_never_hides_a_difference() {
        assert_eq!(
            distinct_figures(0.15004, 0.15),
            ("0.15004".into(), "0.15".into())
        );
        assert_eq!(
            [1.0, 0.99999, 0.5, 1e-7].map(percent),
            ["100%", "over 99.9%", "50.0%", "under 0.1%"]
        );
        let (a, b) = (json!("a".repeat(64)), json!("a".repeat(63) + "b"));
        for (a, b) in [
            (json!(1), json!("1")),
            (json!(0.1), json!(0.1000000001)),
            (json!(null), json!("(none)")),
            (a, b),
        ] {
            let (shown_a, shown_b) = distinct_values(&a, &b);
            assert_ne!(shown_a, shown_b);
        }
    }

    #[test]
    fn only_digests_are_shortened() {
        let (digest, number) = ("0123456789abcdef".repeat(4), "7".repeat(40));
        assert_eq!(
            short_digests(&format!("sha256:{digest}, é{number}")),
            format!("sha256:0123456789ab, é{number}")
        );
    }
}
