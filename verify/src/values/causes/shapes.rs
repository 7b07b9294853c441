//! Causes that show in how B's values follow from A's. The thresholds here were tuned on planted faults.

use ledger_schemas::Sequence;

use super::evidence::Evidence;
use super::places::{few_sequences, single_token};
use crate::render::figure;
use crate::values::alternatives::List;
use crate::values::bounds::Check;
use crate::values::join::Pair;
use crate::values::limit::{OFFSET, noise_tests};
use crate::values::rows::{value_at, value_count};
use crate::values::wording::count;

/// A fault that is everywhere shows in this many of the first tokens of this many sequences.
const SEARCHED: usize = 128;
/// Fewer tokens than this can line up by chance.
const ENOUGH_TO_ALIGN: f64 = 4.0;
/// Moved by one position, shifted values differ by less than this fraction of what they did.
const MOST_LEFT_ALIGNED: f64 = 0.3;

/// The most of the gaps' squared error that may remain once a temperature is fitted.
const MOST_UNEXPLAINED: f64 = 0.4;
/// A slope this far towards its limit shows no drift by itself, but can say what kind a drift is.
const TELLING_SLOPE: f64 = 0.5;
/// The most often that unrelated errors may fit a temperature as well.
const MOST_CHANCE: f64 = 0.01;
/// What remains counts as noise up to this many times the model's.
const NEARLY_NOISE: f64 = 1.25;
/// The gaps may be this far past their limit and still count as held, if another test is much further past its own.
const GAPS_NEARLY_HELD: f64 = 2.0;
/// "Much further", for a slope and for a shift.
const SLOPE_OVER_GAPS: f64 = 2.0;
const SHIFT_OVER_OTHERS: f64 = 3.0;
/// The gaps held, whatever their limit, if the shift is this many times their change.
const SHIFT_OVER_GAP_SIZE: f64 = 4.0;
/// The fraction of all the differences, by size, that a renormalisation moves one way.
const ONE_WAY: f64 = 0.9;
/// Top-k and top-p keep the likeliest token, so they seldom leave under a seventh of the probability.
const MOST_NATS_BY_TRUNCATION: f64 = 2.0;

/// Logprobs are unrelated if they differ by this many nats on average, and correlate less than this.
const UNRELATED_NATS: f64 = 1.0;
const UNRELATED_CORRELATION: f64 = 0.5;
const ENOUGH_TO_CORRELATE: usize = 16;

/// One number for each position of a sequence.
type Series = fn(&Sequence, usize) -> Option<f64>;

fn best_alternative(row: &Sequence, position: usize) -> Option<f64> {
    let mut list = List::default();
    list.load(row, position);
    list.best().map(|(_, logprob)| logprob)
}

fn searched_pairs<'a>(evidence: &Evidence<'a>) -> impl Iterator<Item = Pair<'a>> {
    evidence
        .all
        .sequences
        .iter()
        .take(SEARCHED)
        .map(|sequence| sequence.pair)
}

/// Whether B's values, or its best alternatives, are A's of the position before or after.
pub(super) fn shifted(evidence: &Evidence<'_>) -> Option<String> {
    shifted_series(evidence, "logprobs", value_at)
        .or_else(|| shifted_series(evidence, "alternatives", best_alternative))
}

fn shifted_series(evidence: &Evidence<'_>, name: &str, series: Series) -> Option<String> {
    // The sums of differences with B behind A, level with it, and ahead of it.
    let (mut late, mut level, mut early, mut compared) = (0.0, 0.0, 0.0, 0.0);
    for Pair { a, b, .. } in searched_pairs(evidence) {
        for position in 1..SEARCHED.min(value_count(a)) {
            let before = (series(a, position - 1), series(b, position - 1));
            let here = (series(a, position), series(b, position));
            if let ((Some(a_before), Some(b_before)), (Some(a_here), Some(b_here))) = (before, here)
            {
                late += (b_here - a_before).abs();
                level += (b_here - a_here).abs();
                early += (b_before - a_here).abs();
                compared += 1.0;
            }
        }
    }
    let (aligned, side) = if late < early {
        (late, "late")
    } else {
        (early, "early")
    };
    (compared >= ENOUGH_TO_ALIGN && aligned < MOST_LEFT_ALIGNED * level).then(|| {
        let (level, aligned) = (figure(level / compared), figure(aligned / compared));
        format!("B's {name} are A's, one position {side}: aligned, they differ by {aligned}, not {level}")
    })
}

/// Whether the gaps between alternatives were scaled by one factor.
pub(super) fn temperature(evidence: &Evidence<'_>) -> Option<String> {
    let Evidence { all, bounds, .. } = evidence;
    let slope = bounds
        .slope(all)
        .filter(|slope| slope.ratio() > TELLING_SLOPE)?;
    // The slope is against the mean of both sides, so no positive factor takes it to 2.
    if slope.value.abs() >= 2.0 {
        return None;
    }
    // Coarse weights flatten the gaps too, but leave far more than noise when that is taken away.
    let unexplained = 1.0 - slope.value * all.slope.covariation / all.slope.scatter;
    // A few gaps fit some factor whatever moved them, and a temperature would have moved the scored tokens too.
    let chance_of_fit = unexplained
        .max(0.0)
        .powf((all.slope.freedom as f64 - 1.0) / 2.0);
    if chance_of_fit > MOST_CHANCE || all.total.largest == 0.0 {
        return None;
    }
    let only_noise_is_left = bounds.level(&all.total).ratio() * unexplained.sqrt() < NEARLY_NOISE;
    // A temperature can hide the grid of the logits, so their rounding can look like more than noise.
    let gaps = bounds.run_means(&all.total, all).gaps.ratio();
    let slope_stands_out = gaps < GAPS_NEARLY_HELD && slope.ratio() > SLOPE_OVER_GAPS * gaps;
    let fits_loosely = slope.exceeded()
        && (only_noise_is_left || slope_stands_out)
        && few_sequences(evidence).is_none();

    (unexplained < MOST_UNEXPLAINED || fits_loosely).then(|| {
        let factor = (2.0 + slope.value) / (2.0 - slope.value);
        let verb = if factor > 1.0 { "grew" } else { "shrank" };
        format!(
            "gaps between alternatives {verb} by {factor:.3}, as at temperature {}",
            figure(1.0 / factor)
        )
    })
}

/// Whether the logprobs of each position rose or fell together.
pub(super) fn renormalised(evidence: &Evidence<'_>) -> Option<String> {
    let Evidence { all, bounds, .. } = evidence;
    let shift = bounds.shift(all).filter(|shift| shift.exceeded())?;
    let size = figure(shift.value.abs());
    let (verb, side) = if shift.value > 0.0 {
        ("rose", "B")
    } else {
        ("fell", "A")
    };
    let suspect = format!("as when {side} is renormalised after top-k or top-p");
    if all.total.gaps.count == 0 {
        let fits = scores_look_renormalised(evidence, shift);
        return fits
            .then(|| format!("nearly all logprobs {verb}, by {size} on average, {suspect}"));
    }
    let gaps = bounds.run_means(&all.total, all).gaps;
    let others_allowed = (shift.ratio() / SHIFT_OVER_OTHERS).max(1.0);
    let gaps_are_noise =
        gaps.ratio() < others_allowed.min(GAPS_NEARLY_HELD) && few_sequences(evidence).is_none();
    let gaps_held = gaps_are_noise || SHIFT_OVER_GAP_SIZE * gaps.value < shift.value.abs();
    // A temperature shifts the listed tokens too.
    let has_slope = bounds.slope(all).is_some_and(|slope| {
        let explains_shift = slope.value * shift.value > 0.0
            && slope.ratio() > TELLING_SLOPE.max(shift.ratio() / SHIFT_OVER_OTHERS);
        explains_shift || slope.ratio() > others_allowed
    });
    (gaps_held && !has_slope)
        .then(|| format!("logprobs {verb} together by {size} while their gaps held, {suspect}"))
}

/// With no alternatives, the signs are all that there is to go by. Sums hide even those.
fn scores_look_renormalised(evidence: &Evidence<'_>, shift: Check) -> bool {
    let all = evidence.all;
    let are_tokens = all.offset.count == 0;
    let move_one_way = all.signed_sum.abs() > ONE_WAY * all.total.scored.observed;
    let is_possible = shift.value.abs() < MOST_NATS_BY_TRUNCATION;
    let is_everywhere = || few_sequences(evidence).is_none() && single_token(evidence).is_none();
    are_tokens && move_one_way && is_possible && is_everywhere() && unrelated(evidence).is_none()
}

pub(super) fn precision(evidence: &Evidence<'_>) -> Option<String> {
    evidence.coarser_precision.map(str::to_owned)
}

/// Whether only `--tolerance` takes the differences for drift.
pub(super) fn rounding(evidence: &Evidence<'_>) -> Option<String> {
    let Evidence {
        all,
        bounds,
        precision,
        ..
    } = evidence;
    if !evidence.has_tolerance || evidence.exceeded.is_empty() || all.number_count() == 0 {
        return None;
    }
    let is_noise = all.total.largest > 0.0
        && noise_tests(bounds, all, false)
            .iter()
            .all(|test| !test.exceeded);
    is_noise.then(|| {
        format!("the differences are within {precision} noise, which is wider than the tolerance")
    })
}

/// Whether summed scores moved together, by too little for each of their tokens to have changed.
pub(super) fn offset(evidence: &Evidence<'_>) -> Option<String> {
    let sums = &evidence.all.offset;
    evidence.only_exceeded(OFFSET).then(|| {
        let verb = if sums.sum > 0.0 { "rose" } else { "fell" };
        let size = figure(sums.sum.abs() / sums.count as f64);
        let counted = count(sums.count, "summed score");
        format!("{counted} {verb} together by about {size}, as when one side scores a token more")
    })
}

/// Whether B's logprobs have nothing to do with A's.
pub(super) fn unrelated(evidence: &Evidence<'_>) -> Option<String> {
    let mean = evidence.all.total.scored.mean();
    let mut values = Vec::new();
    for sequence in evidence.all.sequences.iter().take(SEARCHED) {
        let Pair { a, b, .. } = sequence.pair;
        for position in 0..SEARCHED.min(sequence.deltas.scored.count as usize) {
            values.extend(value_at(a, position).zip(value_at(b, position)));
        }
    }
    if mean < UNRELATED_NATS || values.len() < ENOUGH_TO_CORRELATE {
        return None;
    }
    let correlation = correlation(&values);
    (correlation < UNRELATED_CORRELATION).then(|| {
        format!("B's logprobs hardly follow A's: they differ by {} on average, and correlate at {correlation:.2}", figure(mean))
    })
}

/// Pearson's; NaN if either side is constant.
fn correlation(values: &[(f64, f64)]) -> f64 {
    let count = values.len() as f64;
    let mean_a = values.iter().map(|(a, _)| a).sum::<f64>() / count;
    let mean_b = values.iter().map(|(_, b)| b).sum::<f64>() / count;
    let (mut products, mut squares_a, mut squares_b) = (0.0, 0.0, 0.0);
    for (a, b) in values {
        products += (a - mean_a) * (b - mean_b);
        squares_a += (a - mean_a).powi(2);
        squares_b += (b - mean_b).powi(2);
    }
    products / (squares_a * squares_b).sqrt()
}
