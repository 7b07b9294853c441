//! The report on more than two runs.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use crate::{Change, Decision, FactKey, Finding, Manifest, Report, Verdict};

/// The `producer` of a lock file that is read as a run.
pub const PRODUCER_LOCK: &str = "lock file";
/// The `producer` of a file of an inference server's replies.
pub const PRODUCER_REPLY: &str = "server reply";
/// The `producer` of a file in the readout exchange format.
pub const PRODUCER_READOUTS: &str = "readouts";

impl Manifest {
    /// Whether one program wrote both, so that a fact on one side only is a change. A harness gains and loses keys
    /// between its versions, so half of them in common is enough.
    pub fn shares_producer_with(&self, other: &Self) -> bool {
        fn keys(manifest: &Manifest) -> BTreeSet<&str> {
            let layout = manifest
                .facts
                .value(FactKey::Layout)
                .and_then(|keys| keys.as_array());
            layout
                .into_iter()
                .flatten()
                .filter_map(|key| key.as_str())
                .collect()
        }
        let (ours, theirs) = (keys(self), keys(other));
        self.producer == other.producer
            && 2 * ours.intersection(&theirs).count() >= ours.len().max(theirs.len())
    }
}

/// Several runs grouped by stack, or two folders paired by name.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct GroupReport {
    /// The worst verdict.
    pub verdict: Verdict,
    /// Why, in a sentence.
    pub reason: String,
    /// The worst decision. It gives the exit code.
    pub decision: Decision,
    /// The runs by stack, largest group first.
    pub stacks: Vec<Stack>,
    /// The runs outside the largest group.
    pub odd_ones_out: Vec<String>,
    /// Each comparison that was made.
    pub comparisons: Vec<Report>,
    /// What concerns no single comparison, such as a run with no partner.
    pub findings: Vec<Finding>,
}

/// Runs that share one environment.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Stack {
    /// Their labels.
    pub runs: Vec<String>,
    /// How this stack (B) differs from the first (A).
    pub changes: Vec<Change>,
}
