//! What `explain` found by planting faults in the exact engine.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::Detail;

/// Which faults would give a run's numbers, and which would not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Diagnosis {
    /// The best first. An honest run has none.
    pub explanations: Vec<Explanation>,
    /// The hypotheses that were tried, and do not explain it.
    pub ruled_out: Vec<String>,
    /// Those that could be true all the same.
    pub unseen: Vec<Unseen>,
    /// Whether the run holds its prompts as text alone, so that their ids had to be made again.
    pub prompts_rebuilt: bool,
    /// How many values the run holds. Only a bounded part of them is compared.
    pub values_in_run: u64,
    /// The differences that are left under the best explanation.
    pub explained_detail: Option<Detail>,
}

/// A fault that accounts for a run's differences from its checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Explanation {
    /// A stable name, such as `rope-base`. Two faults at once are joined by `+`.
    pub id: String,
    /// How far it accounts for them.
    pub status: ExplanationStatus,
    /// What the run had, such as `base`.
    pub parameters: Map<String, Value>,
    /// For each id with a fitted parameter, the interval of two standard errors around it.
    pub intervals: BTreeMap<String, [f64; 2]>,
    /// The fault and its effect, in a sentence.
    pub summary: String,
    /// The mean absolute difference from the checkpoint's own model, in nats.
    pub mean_before: f64,
    /// The same from the model with this fault.
    pub mean_after: f64,
    /// Of the run's differences on the fault's effect, on sequences that neither picked nor fitted it.
    pub slope: f64,
    /// Its standard error.
    pub slope_error: f64,
    /// The facts to look at, with their values.
    pub facts: Vec<String>,
    /// What to check.
    pub next_step: String,
}

/// How far an [`Explanation`] accounts for the differences.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ExplanationStatus {
    /// What is left is honest noise at the run's precision.
    Reproduces,
    /// It explains a real part of them.
    Partly,
}

/// A hypothesis that could be neither shown nor ruled out.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Unseen {
    /// Which.
    pub id: String,
    /// Why not.
    pub why: String,
}

impl Diagnosis {
    /// The explanation that leaves only noise, if there is one.
    pub fn reproduction(&self) -> Option<&Explanation> {
        let best = self.explanations.first();
        best.filter(|best| best.status == ExplanationStatus::Reproduces)
    }
}
