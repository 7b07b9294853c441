//! What the signatures of causes are read from.

use ledger_schemas::{LimitTest, Precision};

use crate::values::bounds::Bounds;
use crate::values::noise::NoiseModel;
use crate::values::statistics::Statistics;

/// What is known about a drift.
pub(in crate::values) struct Evidence<'a> {
    pub all: &'a Statistics<'a>,
    pub model: &'a NoiseModel,
    pub bounds: Bounds,
    /// The precision that the limit follows.
    pub precision: Precision,
    /// The tests of the limit in force that found drift.
    pub exceeded: Vec<&'a LimitTest>,
    /// The evidence that B ran in a coarser precision, if that precision's noise covers the differences.
    pub coarser_precision: Option<&'a str>,
    /// Whether sequences found no match after the tokenizer or the template changed.
    pub rewritten_prompts: bool,
    /// Whether the limit in force is `--tolerance`.
    pub has_tolerance: bool,
}

impl Evidence<'_> {
    /// Whether the test `id` found drift, and no other did.
    pub fn only_exceeded(&self, id: &str) -> bool {
        !self.exceeded.is_empty() && self.exceeded.iter().all(|test| test.id == id)
    }
}
