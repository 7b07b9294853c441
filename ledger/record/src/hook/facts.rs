//! Joins the facts of many calls and processes, so that the result does not depend on their order.

use std::collections::{BTreeMap, BTreeSet};

use ledger_schemas::{FactKey, Observations, Precision};
use serde_json::Value;

/// A setting that differs from request to request is listed up to this many values. Each sequence holds its own.
const MOST_VALUES: usize = 16;

#[derive(Default)]
pub(super) struct SeenFacts {
    /// The distinct values of each path, by their JSON.
    values: BTreeMap<String, BTreeMap<String, Value>>,
    templates: BTreeSet<String>,
    /// Sums of the bits of images and the like, which do not depend on how they were batched.
    checksums: BTreeMap<String, u64>,
}

impl SeenFacts {
    pub fn add(&mut self, path: String, value: Value) {
        match value {
            Value::Object(fields) => fields
                .into_iter()
                .for_each(|(name, field)| self.add(format!("{path}.{name}"), field)),
            value => drop(
                self.values
                    .entry(path)
                    .or_default()
                    .insert(value.to_string(), value),
            ),
        }
    }

    pub fn add_to_checksum(&mut self, path: String, part: u64) {
        let sum = self.checksums.entry(path).or_default();
        *sum = sum.wrapping_add(part);
    }

    pub fn template(&mut self, template: String) {
        self.templates.insert(template);
    }

    pub fn finish(self) -> Observations {
        let mut observations = Observations::default();
        for (path, values) in self.values {
            let value = join(&path, values.into_values().collect());
            observations.facts.set(path, value);
        }
        for (path, sum) in self.checksums {
            observations.facts.set(path, format!("checksum {sum:016x}"));
        }
        if !self.templates.is_empty() {
            let text = Vec::from_iter(self.templates).join("\n");
            observations
                .texts
                .insert(FactKey::ChatTemplate.into(), text);
        }
        observations
    }
}

fn join(path: &str, mut values: Vec<Value>) -> Value {
    if values.len() == 1 {
        return values.remove(0);
    }
    let joined = match FactKey::parse(path) {
        FactKey::BatchSize => values.iter().max_by_key(|size| size.as_u64()),
        // A count of the requests so far, and a digest of their order.
        FactKey::RequestOrder => values.iter().max_by_key(|order| order[0].as_u64()),
        // The coarsest precision sets the noise limit.
        FactKey::Dtype => values
            .iter()
            .max_by_key(|name| name.as_str()?.parse::<Precision>().ok()),
        _ => None,
    };
    joined.cloned().unwrap_or_else(|| {
        if values.len() > MOST_VALUES {
            let more = values.split_off(MOST_VALUES).len();
            values.push(format!("and {more} more").into());
        }
        values.into()
    })
}
