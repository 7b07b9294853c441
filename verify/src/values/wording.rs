//! Counts and sizes as they appear in sentences.

/// "1 token", "2 tokens".
pub(super) fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// Three significant digits, with an exponent only where zeros would hide them.
pub(super) fn size(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        magnitude if (1e-3..1e6).contains(&magnitude) => {
            format!("{value:.*}", (2.0 - magnitude.log10().floor()).max(0.0) as usize)
        }
        _ => format!("{value:.1e}"),
    }
}

/// The first few of `names`, and how many more there are.
pub(super) fn some_of(names: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 3;
    let more = names.len().saturating_sub(SHOWN);
    let shown = names.take(SHOWN).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}
