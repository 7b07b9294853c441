//! The report of `gate`.

use schemars::JsonSchema;
use serde::Serialize;

use crate::{Decision, Finding, Report, Side};

/// Whether a change may merge.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct GateReport {
    /// The worst of the runs' decisions and the findings. It gives the exit code.
    pub decision: Decision,
    /// The commit that policy and baselines were read from, under `--base`.
    pub base: Option<String>,
    /// Each run that was judged.
    pub runs: Vec<GatedRun>,
    /// What concerns no single run, such as a deleted record or a missing required run.
    pub findings: Vec<Finding>,
}

/// The judgement of one run.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct GatedRun {
    /// Which run.
    pub run: Side,
    /// Whether it passes.
    pub decision: Decision,
    /// Whether it passes only on its producer's word, with no score checked.
    pub claimed: bool,
    /// Why, worst first.
    pub findings: Vec<Finding>,
    /// How it differs from its baseline.
    pub comparison: Option<Report>,
    /// The reason given for making it the baseline.
    pub accepted: Option<String>,
    /// The reason given for the edits since it was recorded, which would otherwise make it stale.
    pub vouched: Option<String>,
    /// The other added runs that differ from it in no material fact but the seed. They were judged with it.
    pub attempts: Vec<Attempt>,
    /// The other added runs of its name, which were not judged.
    pub superseded: Vec<Side>,
}

/// Another attempt at what a judged run did.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Attempt {
    /// Which run.
    pub run: Side,
    /// Whether its scores are real, and agree with the baseline.
    pub decision: Decision,
    /// Why, in a few words.
    pub reason: String,
}
