//! Unified diffs of the text behind a changed fact.

use ledger_schemas::{FactKey, FactPath, Group, Run};
use serde_json::Value;
use similar::TextDiff;

/// A diff takes time in proportion to the square of the changed lines, so longer texts get none.
const MOST_LINES: usize = 20_000;
/// A shorter text is read more easily as its two values.
const LONGEST_SHOWN_WHOLE: usize = 60;
const CONTEXT_LINES: usize = 2;

/// How the text behind `path` changed, if it is at hand on each side that has the fact.
pub(super) fn unified(
    path: &str,
    (a, a_value): (&Run, &Value),
    (b, b_value): (&Run, &Value),
) -> Option<String> {
    let (old, new) = (text(a, path, a_value)?, text(b, path, b_value)?);
    let is_long = a.texts.contains_key(path)
        || b.texts.contains_key(path)
        || [old, new]
            .iter()
            .any(|text| text.len() > LONGEST_SHOWN_WHOLE && text.contains('\n'));
    if !is_long || !is_worth_a_diff(old, new) {
        return None;
    }
    // A patch against a clean tree is already the diff that is wanted.
    if path == FactKey::GitPatch.path() && old.is_empty() {
        return Some(new.to_owned());
    }
    let name = Group::CodeFiles
        .member(path)
        .or(Group::InputFiles.member(path))
        .unwrap_or(path);
    text_diff(name, old, new)
}

fn is_worth_a_diff(old: &str, new: &str) -> bool {
    old != new && old.lines().count() + new.lines().count() <= MOST_LINES
}

/// The unified diff of the file `name`, unless its two texts are equal or too long.
pub fn text_diff(name: &str, old: &str, new: &str) -> Option<String> {
    if !is_worth_a_diff(old, new) {
        return None;
    }
    let diff = TextDiff::from_lines(old, new);
    let mut unified = diff.unified_diff();
    unified
        .context_radius(CONTEXT_LINES)
        .missing_newline_hint(old.ends_with('\n') != new.ends_with('\n'));
    Some(
        unified
            .header(&format!("a/{name}"), &format!("b/{name}"))
            .to_string(),
    )
}

fn text<'a>(run: &'a Run, path: &str, value: &'a Value) -> Option<&'a str> {
    let is_digest =
        |text: &str| text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    match (run.texts.get(path), value) {
        (Some(text), _) => Some(text),
        (None, Value::Null) => Some(""),
        (None, value) => value.as_str().filter(|text| !is_digest(text)),
    }
}
