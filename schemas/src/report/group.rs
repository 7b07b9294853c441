//! The report on more than two runs.

use schemars::JsonSchema;
use serde::Serialize;

use crate::{Change, Decision, Finding, Report, Verdict};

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
