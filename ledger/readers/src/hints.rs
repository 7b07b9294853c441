//! Matches the fields of a file with those that the user named.

use ledger_schemas::matches_pattern;

/// Whether one of `hints` names the field at `path`. A hint may leave out the start of the path, and its letter case.
pub(crate) fn is_named(hints: &[String], path: &str) -> bool {
    if hints.is_empty() {
        return false;
    }
    let path = path.to_lowercase();
    hints.iter().any(|hint| {
        let hint = hint.to_lowercase();
        matches_pattern(&hint, &path) || matches_pattern(&format!("*.{hint}"), &path)
    })
}
