//! What is known about a run, by dotted path. `docs/reference/facts.md` lists the paths.

mod classes;
mod field;
mod key;
pub mod looks;
mod name;

use std::collections::BTreeMap;
use std::ops::Bound;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::classes::Classes;
pub use self::field::{ENVIRONMENT_BLOCKS, Field};
pub use self::key::{FactKey, FactPath, Group, split_stage};
pub use self::name::Name;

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
    pub fn set_tree(&mut self, path: impl FactPath, value: Value) {
        let path = path.path().into_owned();
        let Value::Object(fields) = value else {
            return self.set(path, value);
        };
        for (key, child) in fields {
            self.set_tree(format!("{path}.{key}"), child);
        }
    }

    /// Records that `path`, and whatever lies below it, could not be observed.
    pub fn set_unknown(&mut self, path: impl Into<String>, reason: impl Into<String>) {
        let path = path.into();
        self.seen.remove(&path);
        self.unknown.insert(path, reason.into());
    }

    /// Forgets `path`, and returns its value if it was seen.
    pub fn remove(&mut self, path: impl FactPath) -> Option<Value> {
        let path = path.path();
        self.unknown.remove(&*path);
        self.seen.remove(&*path)
    }

    /// Adds the facts of `other`, which win where both have a path.
    pub fn extend(&mut self, other: Facts) {
        for (path, reason) in other.unknown {
            self.set_unknown(path, reason);
        }
        for (path, value) in other.seen {
            self.set(path, value);
        }
    }

    /// What is known about `path`.
    pub fn get(&self, path: impl FactPath) -> Fact<'_> {
        let path = path.path();
        if let Some(value) = self.seen.get(&*path) {
            return Fact::Seen(value);
        }
        let mut covering: &str = &path;
        loop {
            if let Some(reason) = self.unknown.get(covering) {
                return Fact::Unknown(reason);
            }
            match covering.rsplit_once('.') {
                Some((parent, _)) => covering = parent,
                None => return Fact::Absent,
            }
        }
    }

    /// The value at `path`, if it was seen.
    pub fn value(&self, path: impl FactPath) -> Option<&Value> {
        self.seen.get(&*path.path())
    }

    /// The value at `path`, if it was seen and is a string.
    pub fn text(&self, path: impl FactPath) -> Option<&str> {
        self.value(path)?.as_str()
    }

    /// Every observation, in order of path.
    pub fn seen(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.seen.iter().map(|(path, value)| (path.as_str(), value))
    }

    /// The same, with each path as its key.
    pub fn keyed(&self) -> impl Iterator<Item = (FactKey, &Value)> {
        self.seen()
            .map(|(path, value)| (FactKey::parse(path), value))
    }

    /// Every path that could not be observed, with the reason.
    pub fn unknown(&self) -> impl Iterator<Item = (&str, &str)> {
        self.unknown
            .iter()
            .map(|(path, reason)| (path.as_str(), reason.as_str()))
    }

    /// The observations below `parent`, by the rest of their path: `under(Group::Packages)` yields `("torch", …)`.
    pub fn under(&self, parent: impl FactPath) -> Under<'_> {
        let prefix = format!("{}.", parent.path());
        let from_prefix = (Bound::Included(prefix.as_str()), Bound::Unbounded);
        Under {
            rest: self.seen.range::<str, _>(from_prefix),
            prefix,
        }
    }
}

/// The iterator of [`Facts::under`].
#[derive(Clone, Debug)]
pub struct Under<'a> {
    rest: std::collections::btree_map::Range<'a, String, Value>,
    prefix: String,
}

impl<'a> Iterator for Under<'a> {
    type Item = (&'a str, &'a Value);

    fn next(&mut self) -> Option<Self::Item> {
        let (path, value) = self.rest.next()?;
        Some((path.strip_prefix(&self.prefix)?, value))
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
