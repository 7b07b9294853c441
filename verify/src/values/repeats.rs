//! Noise as measured: from repeats of the baseline, or from a calibration pass.

use ledger_schemas::{Finding, Precision, Run};

use super::bounds::Bounds;
use super::join::join;
use super::limit::noise_tests;
use super::metrics::MetricNoise;
use super::noise::{Conditions, NoiseModel};
use super::pass::gather;
use super::rounding::Rounding;
use super::rows::is_metric;
use super::statistics::Statistics;
use super::validity::inspect;
use super::wording::count;
use crate::render::figure;

/// Another honest stack differs from a run by up to this much more than the run's own repeats do.
const REPEAT_MARGIN: f64 = 1.1;
/// A calibration pass rounds in fewer places than a real engine, and in another order.
const CALIBRATION_MARGIN: f64 = 1.25;
/// Repeats that differ by this many times the model's noise deserve a warning.
const SUSPICIOUS_SCALE: f64 = 3.0;

/// Bounds that were measured, and a sentence on how.
pub(super) struct Measurement {
    pub bounds: Bounds,
    pub why: String,
}

/// What a measurement rescales.
pub(super) struct Gauge<'a> {
    pub model: &'a NoiseModel,
    pub conditions: Conditions,
    /// Whether nothing showed the precision.
    pub precision_is_assumed: bool,
}

impl Gauge<'_> {
    /// From an exact pass, and a pass on the same tokens that rounds as the baseline's precision does.
    pub fn by_calibration(&self, exact: &Run, rounded: &Run) -> Option<Measurement> {
        let (sample, _) = differences([exact, rounded], self.conditions);
        let why = format!(
            "rounding as {} does moves this model's logprobs on these tokens by {} on average",
            self.conditions.precision,
            figure(sample.total.scored.mean())
        );
        let mut bounds = Bounds::measured(self.model, &[sample], CALIBRATION_MARGIN)?;
        // Float32 engines differ mostly in the order of their sums, which a calibration pass does not vary.
        if self.conditions.precision <= Precision::Float32 {
            bounds = bounds.no_tighter_than_derived();
        }
        Some(Measurement { bounds, why })
    }

    /// From those of `repeats` that differ from the baseline by noise alone. `findings` learns of the others.
    pub fn by_repeats(
        &self,
        baseline: &Run,
        repeats: &[Run],
        optional: &[String],
        findings: &mut Vec<Finding>,
    ) -> Option<Measurement> {
        let mut samples = Vec::new();
        for repeat in repeats {
            let (sample, _) = differences([baseline, repeat], self.conditions);
            match self.flaw([baseline, repeat], &sample, optional) {
                Some(flaw) => {
                    let message = format!("the repeat {} was not used: {flaw}", repeat.label);
                    findings.push(Finding::warning("noise", message));
                }
                None => samples.push(sample),
            }
        }
        let Some(bounds) = Bounds::measured(self.model, &samples, REPEAT_MARGIN) else {
            if !samples.is_empty() {
                findings.push(Finding::note(
                    "noise",
                    "the repeats are bit-identical, so they measure no noise",
                ));
            }
            return None;
        };
        if bounds.scale() > SUSPICIOUS_SCALE {
            let precision = self.conditions.precision;
            let message = format!(
                "A's repeats differ far more than {precision} explains, so the limit is wide"
            );
            findings.push(
                Finding::warning("noise", message).advise("check that they are true repeats"),
            );
        }
        let means = samples.iter().map(|sample| sample.total.scored.mean());
        let why = format!(
            "{} of A moved its logprobs by {} on average",
            count(samples.len(), "repeat"),
            figure(means.fold(0.0, f64::max))
        );
        Some(Measurement { bounds, why })
    }

    /// Why the second of `runs` is no measure of the first's noise.
    fn flaw(
        &self,
        runs: [&Run; 2],
        sample: &Statistics<'_>,
        optional: &[String],
    ) -> Option<String> {
        if let Some(fault) = inspect(runs[1], optional).fault() {
            return Some(fault.message.clone());
        }
        if sample.number_count() == 0 {
            return Some("it shares no scored token with A".to_owned());
        }
        if !sample.moved {
            return None;
        }
        // The most that rounding could do: a mixture of experts, in a coarser precision than was recorded.
        let is_fine = self.conditions.precision <= Precision::Float32 && !self.precision_is_assumed;
        let precision = if is_fine {
            Precision::Float16
        } else {
            Precision::Bfloat16
        };
        let noisiest = Conditions {
            precision,
            experts: true,
            cautious: true,
            unknown_server: false,
        };
        let (all, model) = differences(runs, noisiest);
        let tests = noise_tests(&Bounds::derived(&model), &all, false);
        tests.iter().any(|test| test.exceeded).then(|| {
            let (mean, largest) = (figure(all.total.scored.mean()), figure(all.total.largest));
            format!(
                "it differs from A by {mean} on average and by up to {largest}, too far to be noise"
            )
        })
    }
}

fn differences(runs: [&Run; 2], conditions: Conditions) -> (Statistics<'_>, NoiseModel) {
    let model = NoiseModel::new(conditions, runs.map(Rounding::of));
    let mut pairs = join(runs).pairs;
    pairs.retain(|pair| !is_metric(pair.a));
    (gather(runs, &pairs, &model, &MetricNoise::default()), model)
}
