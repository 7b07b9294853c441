//! Noise as measured: from repeats of the baseline, or from a calibration pass.

use ledger_schemas::{Finding, Precision, Run};

use super::Options;
use super::join::join;
use super::limit::Bounds;
use super::noise::NoiseModel;
use super::rounding::Rounding;
use super::rows::is_metric;
use super::tally::Tally;
use super::validity::inspect;
use super::wording::count;
use crate::render::figure;

/// Another honest stack differs from a run by up to this much more than the run's own repeats do.
const REPEAT_MARGIN: f64 = 1.1;
/// A calibration pass rounds in fewer places than a real engine, and in another order.
const CALIBRATION_MARGIN: f64 = 1.25;
/// Repeats that differ by this many times the model's noise differ by more than rounding.
const SUSPICIOUS_SCALE: f64 = 3.0;

/// The bounds that measurement gives, and a sentence on how; `None` if nothing was measured.
pub(super) fn measure_noise(
    baseline: &Run,
    precision: Precision,
    model: &NoiseModel,
    options: &Options<'_>,
    findings: &mut Vec<Finding>,
) -> Option<(Bounds, String)> {
    let model = model.unassuming();
    if options.tolerance.is_some() {
        return None;
    }
    if let Some((exact, rounded)) = options.calibration {
        let sample = noise_between([exact, rounded], precision);
        let mean = figure(sample.total.scored.mean());
        let why = format!(
            "rounding as {precision} does moves this model's logprobs on these tokens by {mean} on average"
        );
        return Some((
            Bounds::measured(&model, &[sample], CALIBRATION_MARGIN)?,
            why,
        ));
    }

    let mut samples = Vec::new();
    for repeat in if options.noise.is_empty() {
        &baseline.repeats
    } else {
        options.noise
    } {
        let sample = noise_between([baseline, repeat], precision);
        let unused = |flaw: &str| {
            Finding::warning(
                "noise",
                format!("the repeat {} was not used: {flaw}", repeat.label),
            )
        };
        match inspect(repeat).fault() {
            Some(fault) => findings.push(unused(&fault.message)),
            None if !sample.has_numbers() => {
                findings.push(unused("it shares no scored token with A"))
            }
            None => samples.push(sample),
        }
    }
    let Some(bounds) = Bounds::measured(&model, &samples, REPEAT_MARGIN) else {
        let identical = Finding::note(
            "noise",
            "the repeats are bit-identical, so they measure no noise",
        );
        findings.extend((!samples.is_empty()).then_some(identical));
        return None;
    };
    if bounds.scale() > SUSPICIOUS_SCALE {
        let message =
            format!("A's repeats differ far more than {precision} explains, so the limit is wide");
        findings
            .push(Finding::warning("noise", message).advise("check that they are true repeats"));
    }
    let mean = figure(
        samples
            .iter()
            .map(|sample| sample.total.scored.mean())
            .fold(0.0, f64::max),
    );
    Some((
        bounds,
        format!(
            "{} of A moved its logprobs by {mean} on average",
            count(samples.len(), "repeat")
        ),
    ))
}

fn noise_between(runs: [&Run; 2], precision: Precision) -> Tally<'_> {
    let model =
        NoiseModel::new(precision, Rounding::of(runs[0]), Rounding::of(runs[1])).unassuming();
    let joined = join(runs[0].sequences(), runs[1].sequences());
    Tally::new(
        runs,
        joined
            .pairs
            .iter()
            .copied()
            .filter(|pair| !is_metric(pair.a)),
        &model,
    )
}
