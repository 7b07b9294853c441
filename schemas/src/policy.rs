//! `ledger.toml`. Every key is optional, and a misspelt one is an error.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::Class;

/// A project's settings and the rules of its gate.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Classes for facts, by path; `*` matches any text. They come before the built-in rules, the longest first.
    pub classes: BTreeMap<String, Class>,
    /// Where the ids and scores are in this project's own result files.
    pub read: FieldHints,
    /// What goes into git.
    pub store: StorePolicy,
}

/// Dotted paths into a row of a foreign file, for when the reader's own choice is wrong.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FieldHints {
    /// The fields that together identify a row.
    pub id: Vec<String>,
    /// The fields that hold a row's logprobs or summed scores.
    pub scores: Vec<String>,
}

/// Which blobs are committed. The rest stay in `runs/local/`, which git ignores.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StorePolicy {
    /// The largest blob to commit, in compressed bytes.
    pub commit_limit: u64,
    /// Keep all prompts, outputs and source text out of git.
    pub private: bool,
}

impl Default for StorePolicy {
    fn default() -> Self {
        Self { commit_limit: 8 << 20, private: false }
    }
}
