//! What is known about a run, by dotted path. `docs/facts.md` lists the paths.

use std::collections::BTreeMap;
use std::ops::Bound;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Canonical JSON writes every number as a double, so a larger integer would share its hash with a neighbour.
const LARGEST_EXACT_INTEGER: u128 = (1 << 53) - 1;

/// What a fact is about, which decides how much a change in it matters.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// The model's id, revision, weights, adapter, tokenizer or chat template.
    Model,
    /// Input files and prompts.
    Input,
    /// First-party code.
    Code,
    /// Precision, seeds, sampling, engine arguments and variables that change numerics.
    Settings,
    /// Devices, drivers, numerics packages and libraries.
    Environment,
    /// Aggregate scores, excerpts of output and pass flags.
    Result,
    /// Worth a mention, but not expected to move a number.
    Minor,
    /// Latency and speed, shown as ratios.
    Measurement,
    /// Clocks, host names and absolute paths, which are hidden.
    Incidental,
}

impl Class {
    /// Whether a change of this class makes two runs different experiments.
    pub fn is_material(self) -> bool {
        !matches!(self, Self::Minor | Self::Measurement | Self::Incidental)
    }

    /// The name used in JSON and in `ledger.toml`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Model => "model",
            Self::Input => "input",
            Self::Code => "code",
            Self::Settings => "settings",
            Self::Environment => "environment",
            Self::Result => "result",
            Self::Minor => "minor",
            Self::Measurement => "measurement",
            Self::Incidental => "incidental",
        }
    }
}

/// The answer to a question about one path.
#[derive(Clone, Copy, Debug)]
pub enum Fact<'a> {
    /// It was observed.
    Seen(&'a Value),
    /// It could not be observed, for this reason.
    Unknown(&'a str),
    /// The run does not mention it.
    Absent,
}

/// The facts of one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Facts {
    /// What was observed, by dotted path.
    #[serde(rename = "facts")]
    seen: BTreeMap<String, Value>,
    /// What could not be observed, and why. A path here also covers the unobserved paths below it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    unknown: BTreeMap<String, String>,
}

impl Facts {
    /// Records an observation. Integers that a double cannot hold become strings.
    pub fn set(&mut self, path: impl Into<String>, value: impl Into<Value>) {
        let (path, mut value) = (path.into(), value.into());
        quote_large_integers(&mut value);
        self.unknown.remove(&path);
        self.seen.insert(path, value);
    }

    /// Records each leaf of a JSON object below `path`. Arrays stay whole.
    pub fn set_tree(&mut self, path: &str, value: Value) {
        match value {
            Value::Object(fields) => fields
                .into_iter()
                .for_each(|(k, v)| self.set_tree(&format!("{path}.{k}"), v)),
            leaf => self.set(path, leaf),
        }
    }

    /// Records that `path`, and whatever lies below it, could not be observed.
    pub fn set_unknown(&mut self, path: impl Into<String>, reason: impl Into<String>) {
        let path = path.into();
        self.seen.remove(&path);
        self.unknown.insert(path, reason.into());
    }

    /// Forgets `path`, and returns its value if it was seen.
    pub fn remove(&mut self, path: &str) -> Option<Value> {
        self.unknown.remove(path);
        self.seen.remove(path)
    }

    /// Adds the facts of `other`, which win where both have a path.
    pub fn extend(&mut self, other: Facts) {
        other
            .unknown
            .into_iter()
            .for_each(|(path, reason)| self.set_unknown(path, reason));
        other
            .seen
            .into_iter()
            .for_each(|(path, value)| self.set(path, value));
    }

    /// What is known about `path`.
    pub fn get(&self, path: &str) -> Fact<'_> {
        if let Some(value) = self.seen.get(path) {
            return Fact::Seen(value);
        }
        let ancestors = path.rmatch_indices('.').map(|(at, _)| &path[..at]);
        let reason = std::iter::once(path)
            .chain(ancestors)
            .find_map(|path| self.unknown.get(path));
        reason.map_or(Fact::Absent, |reason| Fact::Unknown(reason))
    }

    /// The value at `path`, if it was seen.
    pub fn value(&self, path: &str) -> Option<&Value> {
        self.seen.get(path)
    }

    /// The value at `path`, if it was seen and is a string.
    pub fn text(&self, path: &str) -> Option<&str> {
        self.value(path)?.as_str()
    }

    /// Every observation, in order of path.
    pub fn seen(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.seen.iter().map(|(path, value)| (path.as_str(), value))
    }

    /// Every path that could not be observed, with the reason.
    pub fn unknown(&self) -> impl Iterator<Item = (&str, &str)> {
        self.unknown
            .iter()
            .map(|(path, reason)| (path.as_str(), reason.as_str()))
    }

    /// The observations below `parent`, by the rest of their path: `under("packages")` yields `("torch", …)`.
    pub fn under(&self, parent: &str) -> impl Iterator<Item = (&str, &Value)> + use<'_> {
        let prefix = format!("{parent}.");
        let tail = self
            .seen
            .range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
        tail.map_while(move |(path, value)| Some((path.strip_prefix(&prefix)?, value)))
    }
}

/// A float as strict JSON: a number, or `"NaN"`, `"Infinity"` or `"-Infinity"`.
pub fn json_number(value: f64) -> Value {
    match crate::score::spelling(value) {
        Some(word) => word.into(),
        None => value.into(),
    }
}

fn quote_large_integers(value: &mut Value) {
    match value {
        Value::Number(number)
            if number
                .as_i128()
                .is_some_and(|n| n.unsigned_abs() > LARGEST_EXACT_INTEGER) =>
        {
            *value = number.to_string().into();
        }
        Value::Array(items) => items.iter_mut().for_each(quote_large_integers),
        Value::Object(fields) => fields.values_mut().for_each(quote_large_integers),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_parent_covers_only_what_was_not_seen() {
        let mut facts = Facts::default();
        facts.set_unknown("gpu", "the driver hung");
        facts.set("gpu.driver", "550");
        assert!(matches!(
            facts.get("gpu.names"),
            Fact::Unknown("the driver hung")
        ));
        assert!(matches!(facts.get("gpu.driver"), Fact::Seen(_)));
        assert!(matches!(facts.get("gpus"), Fact::Absent));
    }

    #[test]
    fn neighbouring_large_seeds_stay_apart() {
        let mut facts = Facts::default();
        facts.set("seeds", vec![7, (1u64 << 53) + 1]);
        assert_eq!(
            facts.value("seeds"),
            Some(&serde_json::json!([7, "9007199254740993"]))
        );
    }

    #[test]
    fn under_stops_at_a_longer_name() {
        let mut facts = Facts::default();
        for path in ["model", "model.id", "models.2.id"] {
            facts.set(path, 1);
        }
        assert_eq!(
            facts
                .under("model")
                .map(|(rest, _)| rest)
                .collect::<Vec<_>>(),
            ["id"]
        );
    }
}
