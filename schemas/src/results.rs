//! What a run's own code made of the model's output, row by row, and how long each call took.
//!
//! Aggregates and pass flags are not here: they are the facts under `result.`, and the manifest's claims.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Score;

/// The graded rows and timed calls of a run. They are stored apart from its readouts, as the blob `results`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Results {
    /// The graded rows, by the name of their table. A file that is one list of rows has one table, `rows`.
    pub tables: BTreeMap<String, Vec<ResultRow>>,
    /// The timed calls, in the order of the log.
    pub calls: Vec<Call>,
}

impl Results {
    /// Whether there is no row and no call.
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.calls.is_empty()
    }
}

/// One graded output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResultRow {
    /// The question. It joins this row to the matching row of another run.
    pub id: String,
    /// Which of several samples of the question this is.
    pub sample: u32,
    /// The output that was graded, if the row has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// Each metric by its field, such as `correct` or `f1`. A flag is 0 or 1.
    pub metrics: BTreeMap<String, Score>,
}

/// One timed call to a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    /// What was asked, then whether the call was cold or warm: `short, warm`. Empty if all calls are alike.
    pub group: String,
    /// Each finite time, rate and count by its field, such as `total_duration_ms` or `draft_tokens`.
    pub measurements: BTreeMap<String, f64>,
}
