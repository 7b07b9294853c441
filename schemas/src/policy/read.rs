//! `[read]` in `ledger.toml`: the user's word on how to read a foreign file.

use schemars::JsonSchema;
use serde::Deserialize;

/// Dotted paths into a row of a foreign file, for when the reader's own choice is wrong.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FieldHints {
    /// The fields that together identify a row.
    pub id: Vec<String>,
    /// The fields that hold a row's logprobs or summed scores.
    pub scores: Vec<String>,
}
