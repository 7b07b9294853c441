//! Small pieces of the sentences in notes, and of the digests in facts.

use sha2::{Digest, Sha256};

/// How many items a sentence names before it counts the rest.
const NAMED_ITEMS: usize = 4;
/// Enough of a digest to tell two texts apart in a report.
const SHORT_DIGEST_BYTES: usize = 6;

/// `1 call`, `2 calls`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `a, b, c, d and 3 more`.
pub(crate) fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut items = items.into_iter();
    let mut named = Vec::new();
    for item in items.by_ref().take(NAMED_ITEMS) {
        named.push(item.as_ref().to_owned());
    }
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// `first` and `second`, with `separator` between them if neither is empty.
pub(crate) fn join(first: &str, separator: &str, second: &str) -> String {
    let separator = if first.is_empty() || second.is_empty() {
        ""
    } else {
        separator
    };
    format!("{first}{separator}{second}")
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
    hex::encode(Sha256::digest(bytes))
}

/// The start of the SHA-256 of `bytes`.
pub(crate) fn short_digest(bytes: impl AsRef<[u8]>) -> String {
    short_hex(Sha256::new_with_prefix(bytes))
}

/// The start of a finished digest.
pub(crate) fn short_hex(digest: Sha256) -> String {
    hex::encode(&digest.finalize()[..SHORT_DIGEST_BYTES])
}
