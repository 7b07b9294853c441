//! The report on two runs.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::{Class, Detail, Diagnosis, Finding, Limit, Metric, Numbers, Side, Speed};

/// Whether the numbers moved. Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Values were compared, and every one is equal.
    Identical,
    /// Values differ within the limit; or there are none, and no material fact changed.
    Consistent,
    /// There is too little to compare.
    Inconclusive,
    /// Values moved past the limit; or there are none, and a material fact changed.
    Drift,
    /// A side failed, or holds non-finite or placeholder scores.
    Invalid,
}

impl Verdict {
    /// The word used in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Identical => "identical",
            Self::Consistent => "consistent",
            Self::Inconclusive => "inconclusive",
            Self::Drift => "drift",
            Self::Invalid => "invalid",
        }
    }
}

/// Whether a check held. Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    /// It held.
    Pass,
    /// It could not be made, which is not a pass.
    Unchecked,
    /// It did not hold.
    Fail,
}

impl Decision {
    /// The exit code of a command that decides so.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Fail => 1,
            Self::Unchecked => 3,
        }
    }
}

/// How run B differs from its baseline, run A.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Report {
    /// Whether the numbers moved.
    pub verdict: Verdict,
    /// Why that is the verdict, in a sentence.
    pub reason: String,
    /// The verdict in the light of `--exact`, `--strict` and `--expect-change`. It gives the exit code.
    pub decision: Decision,
    /// The baseline.
    pub a: Side,
    /// The candidate.
    pub b: Side,
    /// The results, the worst finding first.
    pub metrics: Vec<Metric>,
    /// The timed calls by group, the worst first.
    pub speed: Vec<Speed>,
    /// How far the values moved.
    pub numbers: Numbers,
    /// How far they were allowed to move, if any were compared.
    pub limit: Option<Limit>,
    /// Why they moved, likeliest first.
    pub causes: Vec<Cause>,
    /// Commands that can take a drift further.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub next_steps: Vec<NextStep>,
    /// What `explain` found.
    #[serde(flatten)]
    pub diagnosis: Option<Diagnosis>,
    /// The facts that differ, likeliest cause first; no measurements or incidental facts.
    pub changes: Vec<Change>,
    /// The facts that could not be compared.
    pub unknown: Vec<UnknownFact>,
    /// Under `--all`, the incidental facts that differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hidden: Option<Vec<Change>>,
    /// Latencies and speeds that both runs give.
    pub measurements: Vec<Measurement>,
    /// Faults, warnings and notes, worst first.
    pub findings: Vec<Finding>,
    /// Data for plots and token tables, of bounded size.
    pub detail: Detail,
}

/// A fact that differs.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Change {
    /// Which fact.
    pub path: String,
    /// What it is about.
    pub class: Class,
    /// Its value in A; `null` if A does not have it.
    pub a: Value,
    /// Its value in B; `null` if B does not have it.
    pub b: Value,
    /// A unified diff, where the text behind the fact is at hand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

/// A fact that one side, or both, could not observe.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct UnknownFact {
    /// Which fact.
    pub path: String,
    /// What it is about.
    pub class: Class,
    /// Its value in A, or `null`.
    pub a: Value,
    /// Its value in B, or `null`.
    pub b: Value,
    /// Which side lacks it, and why.
    pub reason: String,
}

/// A latency or speed in both runs.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Measurement {
    /// Which measurement.
    pub path: String,
    /// Its value in A.
    pub a: f64,
    /// Its value in B.
    pub b: f64,
    /// B over A; `null` if A is zero.
    pub ratio: Option<f64>,
}

/// A reason why the values may have moved.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Cause {
    /// A stable name, such as `temperature`.
    pub id: String,
    /// What in the values or facts points to it.
    pub evidence: String,
    /// The paths of the changed facts that could explain it.
    pub facts: Vec<String>,
    /// What to try next.
    pub next_step: String,
}

/// A command that can find out more about two runs.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct NextStep {
    /// As a shell takes it.
    pub command: String,
    /// What it would find.
    pub purpose: String,
}
