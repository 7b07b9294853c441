//! From a path as the user typed it to a run's values: a field of the listing, a fact, the end of one, or a pattern.

use std::collections::{BTreeMap, BTreeSet};

use ledger_schemas::{FactKey, Progress, matches_pattern};
use serde_json::{Value, json};

use super::{LogError, Logged};

type Field = fn(&Logged) -> Value;

/// What a run has beside its facts.
const FIELDS: [(&str, Field); 13] = [
    ("id", |run| json!(run.head.id)),
    ("saved", |run| json!(run.head.saved)),
    ("name", |run| json!(run.head.name)),
    ("status", |run| json!(run.head.outcome.status)),
    ("note", |run| json!(run.head.note)),
    ("commit", |run| json!(run.commit)),
    ("dirty", |run| json!(run.dirty)),
    ("model", |run| json!(run.model)),
    ("result_name", |run| {
        json!(run.result.as_ref().map(|result| &result.name))
    }),
    ("result", |run| {
        json!(run.result.as_ref().map(|result| &result.value))
    }),
    ("sequences", |run| {
        json!(run.head.readouts.as_ref().map_or(0, |held| held.sequences))
    }),
    ("logprobs", |run| {
        json!(run.head.readouts.as_ref().map_or(0, |held| held.logprobs))
    }),
    ("baseline_of", |run| match run.baseline_of.as_slice() {
        [] => Value::Null,
        [name] => json!(name),
        names => json!(names),
    }),
];

/// What a typed path stands for.
pub(super) enum Selector {
    Field(Field),
    /// Whole paths of facts: one, or any number for a pattern.
    Facts(Vec<String>),
}

/// Whether `typed` could stand for the fact at `path`. It is asked of every fact of every run, so it allocates nothing.
pub(super) fn may_mean(typed: &str, path: &str) -> bool {
    if typed.contains('*') {
        return matches_pattern(typed, path);
    }
    let ends_in_it = |path: &str| {
        ends_with(path, typed) && {
            let start = &path[..path.len() - typed.len()];
            start.is_empty() || start.ends_with('.')
        }
    };
    // A column of graded rows stands for its mean.
    ends_in_it(path) || path.strip_suffix(".mean").is_some_and(ends_in_it)
}

/// [`str::ends_with`], for millions of paths of which few match: the last byte spares most of them a call.
pub(super) fn ends_with(path: &str, end: &str) -> bool {
    path.as_bytes().last() == end.as_bytes().last() && path.ends_with(end)
}

/// `path` without the stage or the server whose fact it is.
fn unscoped(path: &str) -> String {
    match FactKey::parse(path).unstaged() {
        FactKey::Server(key) => key.to_string(),
        key => key.to_string(),
    }
}

/// The values of the fact at `path`: the server's, since it did the inference; else the run's; else its stages'.
pub(super) fn in_any_scope<'a>(facts: &'a BTreeMap<String, Value>, path: &str) -> Vec<&'a Value> {
    let on_server = FactKey::parse(path).on_server().to_string();
    if let Some(value) = facts.get(&on_server).or(facts.get(path)) {
        return vec![value];
    }
    let mut values = Vec::new();
    for (other, value) in facts {
        if other.ends_with(path) && unscoped(other) == path && !values.contains(&value) {
            values.push(value);
        }
    }
    values
}

impl Selector {
    /// Looks `typed` up among `runs`. The end of a path will do, if one path is the shortest to end so.
    pub fn new(typed: &str, runs: &[Logged], progress: &dyn Progress) -> Result<Self, LogError> {
        if let Some((_, field)) = FIELDS.iter().find(|(name, _)| *name == typed) {
            return Ok(Self::Field(*field));
        }
        let all = runs.iter().flat_map(|run| run.facts.keys());
        let found: BTreeSet<&String> = all.filter(|path| may_mean(typed, path)).collect();
        if found.is_empty() && !runs.is_empty() {
            progress.note(&format!(
                "no run has a fact called {typed}; `ledger show RUN --all` lists the facts of one"
            ));
        }
        if typed.contains('*') {
            return Ok(Self::Facts(found.into_iter().cloned().collect()));
        }
        let mut paths = BTreeSet::new();
        for path in found {
            let unscoped = Some(unscoped(path)).filter(|unscoped| may_mean(typed, unscoped));
            let path = unscoped.unwrap_or_else(|| path.clone());
            paths.insert((path.matches('.').count(), path));
        }
        match (paths.pop_first(), paths.pop_first()) {
            (Some((depth, first)), Some((other_depth, second))) if depth == other_depth => {
                let typed = typed.to_owned();
                Err(LogError::Ambiguous {
                    typed,
                    first,
                    second,
                })
            }
            (shortest, _) => Ok(Self::Facts(Vec::from_iter(shortest.map(|(_, path)| path)))),
        }
    }

    /// What `run` has there. What it does not know is not among them.
    pub fn values(&self, run: &Logged) -> Vec<Value> {
        let mut values = match self {
            Self::Field(field) => vec![field(run)],
            Self::Facts(paths) => {
                let found = paths.iter().flat_map(|path| in_any_scope(&run.facts, path));
                found.cloned().collect()
            }
        };
        values.retain(|value| !value.is_null());
        values
    }
}
