//! Small pieces of the sentences in notes, and of the digests in facts.

use sha2::{Digest, Sha256};

/// How many items a sentence names before it counts the rest.
const NAMED_ITEMS: usize = 4;

/// `1 call`, `2 calls`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `a, b, c, d and 3 more`.
pub(crate) fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut items = items.into_iter();
    let named: Vec<String> = items
        .by_ref()
        .take(NAMED_ITEMS)
        .map(|item| item.as_ref().to_owned())
        .collect();
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// A measurement to about three digits.
pub(crate) fn figure(value: f64) -> String {
    let decimals = if value.fract() == 0.0 {
        0.0
    } else {
        (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0)
    };
    format!("{value:.*}", decimals as usize)
}

/// SHA-256 in hexadecimal.
pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    Sha256::digest(bytes)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Enough of a digest to tell two texts apart in a report.
pub(crate) fn short_digest(bytes: impl AsRef<[u8]>) -> String {
    sha256(bytes)[..12].to_owned()
}
