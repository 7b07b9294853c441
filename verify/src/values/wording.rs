//! Counts and lists as they appear in sentences.

use crate::render::counted;

/// "1 token", "2 tokens".
pub(crate) fn count(number: impl TryInto<u64>, noun: &str) -> String {
    counted(number.try_into().unwrap_or(u64::MAX), noun)
}

/// The first few of `names`, and how many more there are.
pub(crate) fn some_of(names: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 3;
    let more = names.len().saturating_sub(SHOWN);
    let shown = names.take(SHOWN).collect::<Vec<_>>().join(", ");
    if more == 0 {
        shown
    } else {
        format!("{shown} and {more} more")
    }
}
