//! What is known when results are judged, and the finding on one of them.

use std::cell::OnceCell;

use ledger_schemas::{Change, Classes, Metric, MetricFinding, Run, Sequence};

use super::columns::looks_sampled;
use super::formulas::is_named_for_logprobs;
use super::reach::Reach;

/// What reports call the two runs.
pub(super) const SIDES: [&str; 2] = ["A", "B"];

/// How the model's values compare: the logprobs and the outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    /// They were compared, and every one is equal.
    Equal,
    /// They differ within the noise limit.
    WithinNoise,
    /// Sampling was random, with another or an unknown seed.
    Resampled,
    /// They moved past the limit.
    Drifted,
    /// Some could not be compared: they are missing, withheld or on one side only.
    Unseen,
    /// Neither run has any.
    Absent,
}

/// What is known of two runs apart from their results.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// How their values compare.
    pub values: Values,
    /// Their joined sequences, A's first.
    pub pairs: &'a [(&'a Sequence, &'a Sequence)],
    /// The facts that differ.
    pub changes: &'a [Change],
    /// The class of each fact. A result that the project has given another class is not judged.
    pub classes: &'a Classes,
    /// The largest difference in a result that does not matter, in the result's own unit.
    pub margin: Option<f64>,
    /// A bound on each value. Where the rows' metrics are all that the runs hold, it applies to those.
    pub tolerance: Option<f64>,
    /// Whether the policy allows a change of fact between runs that have no values.
    pub allows: &'a dyn Fn(&Change) -> bool,
}

/// Two runs, and what follows from their context.
pub(super) struct Case<'a> {
    pub runs: [&'a Run; 2],
    pub context: &'a Context<'a>,
    /// As in the context, except that runs with no values may turn out to be samplings.
    pub values: Values,
    reach: OnceCell<Reach>,
}

impl<'a> Case<'a> {
    pub fn new(runs: [&'a Run; 2], context: &'a Context<'a>) -> Self {
        // To give a margin is to say that the results vary by chance.
        let is_sampled = || context.margin.is_some() || runs.into_iter().any(looks_sampled);
        let values = match context.values {
            Values::Absent if is_sampled() => Values::Resampled,
            values => values,
        };
        Self {
            runs,
            context,
            values,
            reach: OnceCell::new(),
        }
    }

    /// What the differences in the values could do to a result. It takes a pass over them, so it waits until needed.
    pub fn reach(&self) -> &Reach {
        self.reach.get_or_init(|| Reach::new(self.context.pairs))
    }

    /// Whether the result `name` is made of logprobs that the runs do not hold, so that equal outputs do not fix it.
    pub fn hides_logprobs_of(&self, name: &str) -> bool {
        let pairs = self.context.pairs;
        is_named_for_logprobs(name)
            && !pairs.is_empty()
            && pairs.iter().all(|(a, _)| a.scores().next().is_none())
    }

    /// Whether the ids of the rows and of the sequences are one writer's. A hook numbers sequences by itself.
    pub fn rows_name_sequences(&self) -> bool {
        self.runs.iter().all(|run| run.manifest.recipe.is_none())
    }

    /// Whether `interval` lies inside the margin, if there is a margin.
    pub fn inside_margin(&self, interval: Option<[f64; 2]>) -> Option<bool> {
        let margin = self.context.margin?;
        Some(interval.is_some_and(|[low, high]| -margin <= low && high <= margin))
    }
}

/// A result with its finding.
#[derive(Clone, Debug, Default)]
pub(super) struct Judged {
    pub metric: Metric,
    /// Whether it moved although the values cannot have moved it.
    pub blames_scoring: bool,
    /// Whether its interval lies inside the margin, where a margin applies to it.
    pub inside_margin: Option<bool>,
    /// Whether the policy allows it to change.
    pub allowed: bool,
}

impl Judged {
    pub fn named(name: &str) -> Self {
        let mut judged = Self::default();
        judged.metric.name = name.to_owned();
        judged
    }

    pub fn found(mut self, finding: MetricFinding, why: impl Into<String>) -> Self {
        self.metric.finding = finding;
        self.metric.why = why.into();
        self
    }

    pub fn noise(self, why: impl Into<String>) -> Self {
        self.found(MetricFinding::Noise, why)
    }

    pub fn undecided(self, why: impl Into<String>) -> Self {
        self.found(MetricFinding::Undecided, why)
    }

    pub fn moved(self, why: impl Into<String>) -> Self {
        self.found(MetricFinding::Moved, why)
    }

    /// Moved, with the cause `scoring`.
    pub fn rescored(mut self, why: impl Into<String>) -> Self {
        self.blames_scoring = true;
        self.moved(why)
    }

    /// Unknown, because only one run has it.
    pub fn one_sided(self, in_a: bool) -> Self {
        let side = if in_a { "A" } else { "B" };
        self.found(MetricFinding::Unknown, format!("only {side} has it"))
    }
}
