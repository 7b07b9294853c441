//! The tests that tell drift from noise. Any one past its bound is drift.

use ledger_schemas::LimitTest;

use super::bounds::{Bounds, Check};
use super::divergence::Kind;
use super::statistics::{SequenceDeltas, Statistics};

/// The ids of the tests that other modules ask about.
pub(super) const MEAN: &str = "mean";
pub(super) const TOKEN: &str = "token";
pub(super) const FORK: &str = "fork";
pub(super) const OFFSET: &str = "offset";
pub(super) const METRIC: &str = "metric";

const AMONG_ALTERNATIVES: &str = " among alternatives";

fn test(id: &str, what: impl Into<String>, check: Check) -> LimitTest {
    LimitTest {
        id: id.to_owned(),
        what: what.into(),
        value: check.value.abs(),
        limit: check.limit,
        exceeded: check.exceeded(),
    }
}

/// The first of some checks that is furthest past its limit, and what it was of.
struct Worst<T>(Option<(Check, T)>);

impl<T> Worst<T> {
    fn offer(&mut self, check: Check, subject: T) {
        if self
            .0
            .as_ref()
            .is_none_or(|(worst, _)| check.ratio() > worst.ratio())
        {
            self.0 = Some((check, subject));
        }
    }
}

/// Every test of noise that applies. `one_precision` says that both runs are known to have the same.
pub(super) fn noise_tests(
    bounds: &Bounds,
    all: &Statistics<'_>,
    one_precision: bool,
) -> Vec<LimitTest> {
    let mut tests = Vec::new();
    let means = bounds.run_means(&all.total, all);
    if all.total.scored.count > 0 {
        tests.push(test(MEAN, "mean difference", means.scored));
    }
    if all.total.gaps.count > 0 {
        tests.push(test(
            "alternatives",
            "mean difference among alternatives",
            means.gaps,
        ));
    }
    tests.extend(worst_sequence(bounds, all));
    tests.extend(worst_token(bounds, all));
    tests.extend(worst_target(bounds, all));
    if let Some(slope) = bounds.slope(all) {
        tests.push(test("slope", "temperature-like slope", slope));
    }
    if let Some(shift) = bounds.shift(all) {
        tests.push(test("shift", "common rise or fall", shift));
    }
    if one_precision && let Some(offset) = bounds.offset(all) {
        tests.push(test(OFFSET, "common offset of the summed scores", offset));
    }
    let divergences = all.divergences().count();
    tests.extend(worst_margin(all, |sequence| {
        bounds.margin(sequence, divergences)
    }));
    tests
}

fn worst_sequence(bounds: &Bounds, all: &Statistics<'_>) -> Option<LimitTest> {
    let mut worst = Worst(None);
    for sequence in &all.sequences {
        // The mean of the only sequence, or of one token, is tested elsewhere.
        if all.sequences.len() > 1 && sequence.deltas.scored.count > 1 {
            let means = bounds.sequence_means(&sequence.deltas, all);
            worst.offer(means.scored, ("", sequence));
            worst.offer(means.gaps, (AMONG_ALTERNATIVES, sequence));
        }
    }
    let (check, (among, sequence)) = worst.0?;
    Some(test(
        "sequence",
        format!("mean difference{among} in {}", sequence.pair.label()),
        check,
    ))
}

fn worst_token(bounds: &Bounds, all: &Statistics<'_>) -> Option<LimitTest> {
    let mut worst = Worst(None);
    for sequence in &all.sequences {
        let peaks = bounds.peaks(sequence, all);
        worst.offer(peaks.scored, ("", sequence, sequence.scored_peak.position));
        worst.offer(
            peaks.gaps,
            (AMONG_ALTERNATIVES, sequence, sequence.gap_peak.position),
        );
    }
    let (check, (among, sequence, position)) = worst.0.filter(|(check, _)| check.value > 0.0)?;
    let label = sequence.pair.label();
    let what = match sequence.pair.a.logprobs {
        Some(_) => format!("difference{among} at position {position} of {label}"),
        None => format!("difference{among} in {label}"),
    };
    Some(test(TOKEN, what, check))
}

/// The mean or the worst of the tokens that the caller named, whichever is nearer its limit.
fn worst_target(bounds: &Bounds, all: &Statistics<'_>) -> Option<LimitTest> {
    if all.targets.count == 0 {
        return None;
    }
    let mut worst = Worst(Some((bounds.target_mean(all), None)));
    for sequence in &all.sequences {
        worst.offer(bounds.target_peak(sequence, all), Some(sequence));
    }
    let (check, sequence) = worst.0?;
    let what = match sequence {
        Some(sequence) => format!(
            "difference in a named token at position {} of {}",
            sequence.target_peak.position,
            sequence.pair.label()
        ),
        None => "mean difference in the named tokens".to_owned(),
    };
    Some(test("targets", what, check))
}

fn worst_margin(
    all: &Statistics<'_>,
    margin: impl Fn(&SequenceDeltas<'_>) -> Option<Check>,
) -> Option<LimitTest> {
    let mut worst = Worst(None);
    for sequence in &all.sequences {
        if let Some(check) = margin(sequence) {
            worst.offer(check, sequence);
        }
    }
    let (check, sequence) = worst.0?;
    Some(test(
        FORK,
        format!("margin at the fork in {}", sequence.pair.label()),
        check,
    ))
}

/// The worst token of one sequence, under `--tolerance`.
pub(super) fn token_under_tolerance(sequence: &SequenceDeltas<'_>, tolerance: f64) -> Check {
    Check {
        value: sequence.largest_per_token,
        limit: tolerance,
    }
}

/// The margin where greedy generations diverge. Two tokens that each move by the tolerance can close twice as much.
pub(super) fn margin_under_tolerance(
    sequence: &SequenceDeltas<'_>,
    tolerance: f64,
) -> Option<Check> {
    match sequence.divergence?.kind {
        Kind::Greedy { margin, .. } => Some(Check {
            value: margin.max(0.0),
            limit: 2.0 * tolerance,
        }),
        _ => None,
    }
}

/// The tests of `--tolerance`.
pub(super) fn tolerance_tests(all: &Statistics<'_>, tolerance: f64) -> Vec<LimitTest> {
    let mut worst = Worst(None);
    for sequence in &all.sequences {
        if sequence.deltas.scored.count > 0 || sequence.largest_per_token > 0.0 {
            worst.offer(token_under_tolerance(sequence, tolerance), sequence);
        }
    }
    let mut tests = Vec::new();
    if let Some((check, sequence)) = worst.0 {
        tests.push(test(
            TOKEN,
            format!("largest difference, in {}", sequence.pair.label()),
            check,
        ));
    }
    tests.extend(worst_margin(all, |sequence| {
        margin_under_tolerance(sequence, tolerance)
    }));
    tests
}

/// The one test of metrics: the worst of `tests` that concerns their size.
pub(super) fn metric_test(mut tests: Vec<LimitTest>) -> Option<LimitTest> {
    tests.retain(|test| test.id == TOKEN || test.id == MEAN);
    let worst = tests
        .into_iter()
        .max_by_key(|test| (test.exceeded, test.id == TOKEN))?;
    Some(LimitTest {
        id: METRIC.to_owned(),
        what: format!("{} (metrics)", worst.what),
        ..worst
    })
}
