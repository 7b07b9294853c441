//! How a foreign file was read, so that `show` can say so and the user can correct it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The version of today's readers. Version 1 left no [`Reading`], dropped some fields and gave others other paths.
pub const READER_VERSION: u32 = 2;

/// What the readers made of a file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reading {
    /// The readers' version. Across versions, a fact on one side only is unknown and not a change.
    pub version: u32,
    /// Each table of rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<TableReading>,
}

/// The part that each field of a table's rows was given. Each list holds dotted paths into a row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TableReading {
    /// Where the rows lie in the file, or `rows`.
    pub name: String,
    /// How many there are.
    pub rows: u64,
    /// The fields that together identify a row.
    pub id: Vec<String>,
    /// What the model was given.
    pub prompt: Vec<String>,
    /// What it wrote, as text or as tokens.
    pub output: Vec<String>,
    /// Logprobs, summed scores and alternatives.
    pub scores: Vec<String>,
    /// Marks that the run's own code gave.
    pub metrics: Vec<String>,
    /// Times, rates and counts.
    pub measurements: Vec<String>,
    /// Other fields that are understood, and compared as facts.
    pub facts: Vec<String>,
    /// Clocks, drawn ids and fields that only restate the values. They are compared under `--all`.
    pub hidden: Vec<String>,
    /// Fields that were not understood. Each is compared as a whole column.
    pub residue: Vec<String>,
}
