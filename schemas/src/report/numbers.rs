//! How far the values moved, and how far they were allowed to.

use schemars::JsonSchema;
use serde::Serialize;

use crate::Precision;

/// Statistics of B minus A, in nats, over scored tokens before any fork, or summed scores. `null` is not measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Numbers {
    /// How many values were compared.
    pub compared: u64,
    /// How many of those differ at all.
    pub differing: u64,
    /// The mean absolute difference.
    pub mean_abs_delta: Option<f64>,
    /// The 99th percentile of the absolute difference.
    pub p99_abs_delta: Option<f64>,
    /// The largest absolute difference.
    pub max_abs_delta: Option<f64>,
    /// The share of positions at which both sides rank the same token first.
    pub top1_agreement: Option<f64>,
    /// The mean KL divergence over the alternatives that both sides list, and one bucket for the rest.
    pub topk_kl: Option<f64>,
    /// The share of A's values that were compared.
    pub coverage: Option<f64>,
    /// How the sequences were joined.
    pub sequences: SequenceCounts,
    /// The earliest place at which the two sides' tokens part.
    pub first_divergence: Option<Divergence>,
}

/// How the sequences of two runs were joined.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct SequenceCounts {
    /// In both runs.
    pub joined: u64,
    /// In A alone.
    pub only_a: u64,
    /// In B alone.
    pub only_b: u64,
    /// In both, with tokens or text that part somewhere.
    pub forked: u64,
}

/// Where two generations part.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Divergence {
    /// The sequence.
    pub sequence: String,
    /// The position, from 0.
    pub position: u64,
    /// A's token, as text or as its id.
    pub a: String,
    /// B's token.
    pub b: String,
    /// The larger of the two sides' preferences for their own token, in nats.
    pub margin: Option<f64>,
}

/// Where a noise limit came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LimitKind {
    /// From a precision.
    Derived,
    /// From repeats, or from a calibration pass.
    Measured,
    /// From `--tolerance`.
    Tolerance,
    /// No difference is allowed.
    Exact,
}

/// How far the values were allowed to move.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Limit {
    /// Where it came from.
    pub kind: LimitKind,
    /// The precision that it follows.
    pub precision: Option<Precision>,
    /// Why this limit was used, in a sentence.
    pub why: String,
    /// Each statistic beside its bound. Any one past its bound is drift.
    pub tests: Vec<LimitTest>,
}

/// One statistic beside its bound.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct LimitTest {
    /// A stable name, such as `mean`.
    pub id: String,
    /// What is measured, in a few words.
    pub what: String,
    /// Its value.
    pub value: f64,
    /// Its bound.
    pub limit: f64,
    /// Whether this test found drift.
    pub exceeded: bool,
}
