//! A run while its file is being read.

use ledger_schemas::{FactKey, Finding, Group, Run};
use serde_json::Value;

use crate::leaves::{self, Fate, Leaf};
use crate::tree::Hidden;

/// What a file has given so far.
#[derive(Default)]
pub(crate) struct Draft {
    /// Its sequences, results and notes, and the facts whose keys are certain.
    pub run: Run,
    /// Fields that have yet to be named.
    pub leaves: Vec<Leaf>,
    pub hidden: Hidden,
}

impl Draft {
    /// Adds each leaf of `value`, which lay at `path`, to be named by the general rules.
    pub fn add_fields(&mut self, path: &[String], value: Value) {
        leaves::flatten(
            &mut path.to_vec(),
            value,
            &mut self.leaves,
            &mut self.hidden,
        );
    }

    /// Adds each leaf of `value` below `path` in `group`, with no guess at what it means.
    pub fn add_in(&mut self, group: Group, path: &[&str], value: Value) {
        let before = self.leaves.len();
        let path: Vec<String> = path.iter().map(|key| key.to_string()).collect();
        self.add_fields(&path, value);
        for leaf in &mut self.leaves[before..] {
            leaf.fate = Fate::In(group);
        }
    }

    pub fn set(&mut self, key: FactKey, value: impl Into<Value>) {
        self.run.manifest.facts.set(key, value);
    }

    pub fn note(&mut self, finding: Finding) {
        self.run.manifest.notes.push(finding);
    }

    pub fn set_producer(&mut self, producer: &str) {
        producer.clone_into(&mut self.run.manifest.producer);
    }
}
