//! Whether two values of one fact say the same thing.

use std::collections::BTreeSet;

use ledger_schemas::{FactKey, Group, looks};
use serde_json::Value;

/// A commit is shortened to no fewer digits than this.
const SHORTEST_COMMIT: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Agreement {
    Same,
    Different,
    /// They agree as far as the vaguer of the two goes, which does not make them equal.
    Vague,
}

/// Compares the two values of the fact `key`. Two producers may spell one value in two ways; one does not.
pub(super) fn agreement(key: &FactKey, a: &Value, b: &Value, one_producer: bool) -> Agreement {
    if equal(a, b) {
        return Agreement::Same;
    }
    let key = key.general();
    match (a, b) {
        (Value::Array(a), Value::Array(b)) if key == FactKey::GpuNames => gpus(a, b, one_producer),
        (Value::String(a), Value::String(b))
            if matches!(key, FactKey::GitCommit | FactKey::ModelRevision) =>
        {
            let (short, long) = by_length(a, b);
            let is_hash =
                short.len() >= SHORTEST_COMMIT && long.bytes().all(|byte| byte.is_ascii_hexdigit());
            if is_hash && long.starts_with(short) {
                Agreement::Same
            } else {
                Agreement::Different
            }
        }
        _ if one_producer => Agreement::Different,
        (Value::String(a), Value::String(b)) if is_version(&key) => {
            let (short, long) = by_length(a, b);
            let refines = long.strip_prefix(short).is_some_and(|rest| {
                rest.starts_with('+') || (rest.starts_with('.') && short.matches('.').count() < 2)
            });
            if refines {
                Agreement::Vague
            } else {
                Agreement::Different
            }
        }
        (Value::String(a), Value::String(b)) if key == FactKey::Device => {
            let (short, long) = by_length(a, b);
            if long.split(':').next() == Some(short) {
                Agreement::Same
            } else {
                Agreement::Different
            }
        }
        (Value::String(text), other) | (other, Value::String(text)) if !other.is_string() => {
            let spelt = serde_json::from_str(&text.to_ascii_lowercase());
            if spelt.is_ok_and(|value| equal(&value, other)) {
                Agreement::Same
            } else {
                Agreement::Different
            }
        }
        _ => Agreement::Different,
    }
}

/// Compares what version 1 of the readers stored with what a later one did. `None` if their spelling is not at issue.
pub(super) fn across_readers(first: &Value, later: &Value) -> Option<Agreement> {
    let (first, later) = (first.as_str()?, later.as_str()?);
    // A column had one digest, and now has a second after it.
    let digests = first.strip_suffix(')').and_then(|start| {
        later
            .strip_prefix(start)?
            .strip_suffix(')')?
            .strip_prefix(' ')
    });
    if digests.is_some_and(looks::is_hex) {
        return Some(Agreement::Same);
    }
    // A path kept its home folder, or else nothing but its last name.
    let in_home = later.strip_prefix('~').filter(|rest| rest.starts_with('/'));
    if in_home.is_some_and(|rest| looks::is_absolute_path(first) && first.ends_with(rest)) {
        return Some(Agreement::Same);
    }
    let last_name = later
        .trim_end_matches(['/', '\\'])
        .rsplit(['/', '\\'])
        .next();
    (first != later && last_name == Some(first)).then_some(Agreement::Vague)
}

/// Equality for which `1`, `1.0` and the seed `"1"` are one number.
fn equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Number(number), Value::String(text))
        | (Value::String(text), Value::Number(number)) => number.to_string() == *text,
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equal(a, b))
        }
        _ => a == b,
    }
}

fn by_length<'a>(a: &'a str, b: &'a str) -> (&'a str, &'a str) {
    if a.len() <= b.len() { (a, b) } else { (b, a) }
}

fn is_version(key: &FactKey) -> bool {
    let groups = [Group::Packages, Group::Cuda, Group::Rocm];
    groups.into_iter().any(|group| key.is_in(group))
        || matches!(
            key,
            FactKey::PythonVersion | FactKey::GpuDriver | FactKey::EngineVersion
        )
}

fn gpus(a: &[Value], b: &[Value], one_producer: bool) -> Agreement {
    let kinds = |names: &[Value]| -> BTreeSet<String> {
        let simplify = |name: &str| {
            name.to_lowercase()
                .replace("nvidia", "")
                .replace([' ', '-', '_'], "")
        };
        names
            .iter()
            .filter_map(Value::as_str)
            .map(simplify)
            .collect()
    };
    let (ours, theirs) = (kinds(a), kinds(b));
    if ours == theirs && a.len() == b.len() {
        return Agreement::Same;
    }
    // `nvidia-smi` cuts long names short, and many harnesses name only the first of several cards, or only its family.
    let fits = |short: &str, long: &str| match short.strip_suffix("...") {
        Some(start) => long.starts_with(start),
        None if one_producer => short == long,
        None => long
            .strip_prefix(short)
            .is_some_and(|rest| rest.is_empty() || rest.len() > 3),
    };
    let same_kinds = ours.len() == theirs.len()
        && ours
            .iter()
            .zip(&theirs)
            .all(|(a, b)| fits(a, b) || fits(b, a));
    let same_count = a.len() == b.len() || (!one_producer && a.len().min(b.len()) == 1);
    if same_kinds && same_count {
        Agreement::Vague
    } else {
        Agreement::Different
    }
}
