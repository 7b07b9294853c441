//! `[read]` in `ledger.toml`: the user's word on how to read a foreign file.

use schemars::JsonSchema;
use serde::Deserialize;

/// Dotted paths into a foreign file's rows, for when the reader's own choice is wrong.
///
/// A path may leave out its start, and `*` matches any text.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FieldHints {
    /// The fields that together identify a row.
    pub id: Vec<String>,
    /// The field that holds a row's prompt.
    pub prompt: Vec<String>,
    /// The field that holds a row's output.
    pub output: Vec<String>,
    /// The fields that hold a row's logprobs or summed scores.
    pub scores: Vec<String>,
    /// Fields that are results, in a row or outside one.
    pub metrics: Vec<String>,
    /// Fields that may differ between honest runs, in a row or outside one.
    pub hidden: Vec<String>,
    /// Fields that are to be compared as they are, whatever their names suggest.
    pub residue: Vec<String>,
}
