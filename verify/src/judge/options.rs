//! What the user, or the policy, asks of a comparison.

use ledger_schemas::{Change, Diagnosis, NextStep, Precision, Run, matches_pattern};

use crate::facts::Classes;

/// How two runs are to be compared.
#[derive(Clone, Default)]
pub struct Options<'a> {
    /// The precision that the noise limit follows, in place of A's own.
    pub dtype: Option<Precision>,
    /// Allow the noise of a mixture of experts, whatever A records.
    pub experts: bool,
    /// A plain bound on each scored token, in nats, in place of the noise limit.
    pub tolerance: Option<f64>,
    /// Repeats of A, which give a measured limit.
    pub noise: &'a [Run],
    /// If B is a replay of A, use the flags that it was made with, unless a limit is asked for here. A gate
    /// leaves this off, since a candidate must not choose its own limit.
    pub use_replay_flags: bool,
    /// The largest change in a result's mean that counts as no change between two random samplings.
    pub margin: Option<f64>,
    /// The largest slowdown that passes, as a ratio.
    pub max_slowdown: Option<f64>,
    /// Pass only identical values.
    pub exact: bool,
    /// Also fail on any material change of fact, and do not pass a material fact that one side lacks.
    pub strict: bool,
    /// Pass only if the values drifted.
    pub expect_change: bool,
    /// The material facts, by pattern or class, whose change is no drift between runs that have no values.
    pub allowed_changes: Option<Vec<String>>,
    /// The patterns of the results that may be NaN, and of the pass flags that may be false.
    pub optional: Vec<String>,
    /// What `explain` found out about A, of which B is the replay.
    pub diagnosis: Option<&'a Diagnosis>,
    /// List the incidental facts that differ too.
    pub all: bool,
    /// The commands to suggest if the verdict is drift.
    pub next_steps: Vec<NextStep>,
    /// The class of each fact.
    pub classes: Classes,
}

impl Options<'_> {
    /// Whether `allowed_changes` covers `change`.
    pub fn allows(&self, change: &Change) -> bool {
        let covers = |pattern: &String| {
            pattern == change.class.name() || matches_pattern(pattern, &change.path)
        };
        self.allowed_changes.iter().flatten().any(covers)
    }
}
