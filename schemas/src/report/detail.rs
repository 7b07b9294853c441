//! Data for plots and token tables. Its size does not grow with the runs.

use schemars::JsonSchema;
use serde::Serialize;

/// The shape of the differences.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Detail {
    /// The mean absolute difference that noise may reach, for drawing beside the data.
    pub mean_limit: Option<f64>,
    /// The absolute differences that are not zero, in bins of equal ratio.
    pub histogram: Vec<Bin>,
    /// The differences by position in the context, the prompt included; at most 100 bands.
    pub by_position: Vec<Band>,
    /// The sequences, furthest past their limit first; at most 200.
    pub by_sequence: Vec<SequenceDelta>,
    /// The worst few sequences, token by token.
    pub worst: Vec<WorstSequence>,
}

/// How many absolute differences lie in `from..to`.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Bin {
    /// The lower edge.
    pub from: f64,
    /// The upper edge.
    pub to: f64,
    /// The number of values.
    pub count: u64,
}

/// The differences at positions `from..to`.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Band {
    /// The first position.
    pub from: u64,
    /// One past the last.
    pub to: u64,
    /// The number of values.
    pub count: u64,
    /// Their mean absolute difference.
    pub mean_abs_delta: f64,
    /// Their largest.
    pub max_abs_delta: f64,
}

/// The differences in one sequence.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct SequenceDelta {
    /// The sequence.
    pub sequence: String,
    /// The number of values compared.
    pub compared: u64,
    /// Their mean absolute difference.
    pub mean_abs_delta: f64,
    /// The mean that noise may reach in this sequence.
    pub limit: Option<f64>,
}

/// A part of one sequence, around its largest difference or its fork.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct WorstSequence {
    /// The sequence.
    pub sequence: String,
    /// The position at which the tokens part.
    pub fork: Option<u64>,
    /// At most 64 positions.
    pub tokens: Vec<TokenPair>,
    /// A unified diff of the two outputs, where they differ and their text is at hand.
    pub text_diff: Option<String>,
}

/// Both sides at one position. `null` is past a side's end, or not finite.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct TokenPair {
    /// The position among the scored tokens, from 0.
    pub position: u64,
    /// A's token, as text or as its id.
    pub token_a: Option<String>,
    /// B's token.
    pub token_b: Option<String>,
    /// A's logprob.
    pub a: Option<f64>,
    /// B's logprob.
    pub b: Option<f64>,
}
