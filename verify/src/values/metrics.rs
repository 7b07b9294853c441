//! The noise of a metric that is made of logprobs, such as their mean. Any other metric is a result, and has none.

use std::collections::HashSet;
use std::f64::consts::SQRT_2;

use ledger_schemas::{Run, Score, Sequence};

use super::noise::{NoiseModel, doubt};
use super::rows::{is_metric, metric_name};

/// A metric such as a gain is a difference of sums, which are taken to be at least this many nats.
const LEAST_SUM: f64 = 10.0;
/// The most that a probability moves for each nat of its logit: `p (1 - p)` at one half.
const PROBABILITY_PER_NAT: f64 = 0.25;

/// The noise of the metrics of one comparison.
#[derive(Default)]
pub(super) struct MetricNoise<'a> {
    /// Whether any logprob moved. If none did, nothing that is made of them can.
    logprobs_moved: bool,
    /// The metrics that have a value outside 0 to 1, and so are no probabilities.
    unbounded: HashSet<&'a str>,
}

impl<'a> MetricNoise<'a> {
    pub fn new(baseline: &'a Run, logprobs_moved: bool) -> Self {
        let is_unbounded = |score: Score| !(0.0..=1.0).contains(&score.value());
        let mut unbounded = HashSet::new();
        for row in baseline.sequences() {
            if is_metric(row) && row.scores().any(is_unbounded) {
                unbounded.insert(metric_name(row));
            }
        }
        Self {
            logprobs_moved,
            unbounded,
        }
    }

    /// The deviation of the difference between the two `values` of a metric, given that of a logit.
    pub fn deviation(
        &self,
        model: &NoiseModel,
        logit: f64,
        row: &Sequence,
        values: [f64; 2],
    ) -> f64 {
        let is_count = values.iter().all(|value| value.fract() == 0.0);
        if is_count || !self.logprobs_moved {
            return 0.0;
        }
        if !self.unbounded.contains(metric_name(row)) {
            return SQRT_2 * logit * PROBABILITY_PER_NAT;
        }
        let size = values[0].abs().max(values[1].abs()).max(LEAST_SUM);
        model.sum(logit, size, doubt(size, None))
    }
}
