//! The report of `bisect`.

use schemars::JsonSchema;
use serde::Serialize;

use crate::{Change, Decision, Finding, Report, Verdict};

/// Which of B's changes turn A into B.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct BisectReport {
    /// That of `verify A B`; `inconclusive` if the trials could not account for the difference.
    pub verdict: Verdict,
    /// What was found, in a sentence.
    pub reason: String,
    /// It gives the exit code.
    pub decision: Decision,
    /// How the search ended.
    pub outcome: BisectOutcome,
    /// Changes that together turn A into B, none of which can be left out. Empty unless the outcome is `found`.
    pub culprits: Vec<Culprit>,
    /// Every change that the trials could make.
    pub changes: Vec<Change>,
    /// If a run could not be made again, the facts that differ and that no trial could set.
    pub not_varied: Vec<Change>,
    /// Each run of the command, in order.
    pub trials: Vec<Trial>,
    /// Warnings and notes.
    pub findings: Vec<Finding>,
    /// What `verify A B` says.
    pub comparison: Report,
}

/// How a search for culprits ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BisectOutcome {
    /// The culprits were found, and confirmed.
    Found,
    /// Nothing that A and B produced tells them apart, so nothing was run.
    NoDifference,
    /// The command gave different results under the same changes.
    DoesNotRepeat,
    /// The command failed, or gave another result than was recorded, with none of the changes or with all.
    NotReproduced,
}

/// A change without which A does not become B.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Culprit {
    /// What changed.
    #[serde(flatten)]
    pub change: Change,
    /// What the other culprits give without it.
    pub without: Likeness,
}

/// One run of the command: A, with some of B's changes.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Trial {
    /// The changes that were made, by their index in the report's `changes`.
    pub changes: Vec<usize>,
    /// Whose result it gave.
    pub gave: Likeness,
    /// How it failed, or how it differs from the nearer run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// Whose result a trial gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Likeness {
    /// A's.
    A,
    /// B's.
    B,
    /// A valid result that is neither's.
    Neither,
    /// None: it failed, in another way than A or B did.
    Failed,
}

impl Likeness {
    /// Completes "the trial …".
    pub fn phrase(self) -> &'static str {
        match self {
            Self::A => "gives A's result",
            Self::B => "gives B's result",
            Self::Neither => "gives neither A's result nor B's",
            Self::Failed => "fails",
        }
    }
}
