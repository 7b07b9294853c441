//! Causes that show in where the differences lie. The thresholds here were tuned on planted faults.

use super::evidence::Evidence;
use crate::render::figure;
use crate::values::alternatives::Lists;
use crate::values::bounds::Check;
use crate::values::pass::difference;
use crate::values::rows::value_at;
use crate::values::statistics::{Deltas, SequenceDeltas};
use crate::values::wording::{count, some_of};

/// Fewer tokens than this cannot show that they are quiet, or that they are not.
const ENOUGH_TOKENS: u64 = 8;
/// An onset before this position shows nothing, since no fault of attention can move the first few tokens.
const EARLIEST_ONSET: usize = 8;
/// After the onset of a fault of long contexts, the differences are at least this many times what they were.
const RISE_AT_ONSET: f64 = 2.0;
/// If they rise this many times, what precedes the onset need not be within noise.
const STEEP_RISE: f64 = 20.0;
/// A sequence is well past the onset if this fraction of its tokens reaches there.
const WELL_PAST: f64 = 0.75;
/// The fraction of such sequences that must suffer.
const MOST_SEQUENCES: f64 = 0.75;
/// "A few" is at most one sequence in this many.
const FEW_SEQUENCES: usize = 3;
/// A small fault in every sequence takes a few of them up to this far past their limit.
const JUST_PAST: f64 = 3.0;
/// It then shows this many times as clearly in the run as a whole.
const CLEARER_OVERALL: f64 = 1.5;
/// A single corrupt token moves at least this many times as far as the rest of its sequence.
const SPIKE_OVER_REST: f64 = 10.0;

fn sum(bands: &[Deltas]) -> Deltas {
    let mut sum = Deltas::default();
    for &band in bands {
        sum += band;
    }
    sum
}

/// The band from which the differences most outweigh their noise.
fn onset_band(Evidence { all, bounds, .. }: &Evidence<'_>) -> usize {
    let (mut onset, mut most, mut excess) = (0, 0.0, 0.0);
    for (index, band) in all.bands.iter().enumerate().rev() {
        let level = bounds.level(band);
        excess += level.value - level.limit;
        if excess > most {
            (onset, most) = (index, excess);
        }
    }
    onset
}

/// Whether the differences begin at one position of the context, in the sequences that reach it.
pub(super) fn long_context(evidence: &Evidence<'_>) -> Option<String> {
    let Evidence { all, bounds, .. } = evidence;
    let band = onset_band(evidence);
    let onset = band * all.band_width;
    let (early, late) = all.bands.split_at(band);
    let (before, after) = (sum(early), sum(late));
    if onset < EARLIEST_ONSET
        || before.scored.count < ENOUGH_TOKENS
        || after.scored.count < ENOUGH_TOKENS
    {
        return None;
    }
    let (level_before, level_after) = (bounds.level(&before).ratio(), bounds.level(&after).ratio());
    let quiet_before = level_before < 1.0 || level_after > STEEP_RISE * level_before;
    let drifts_after = level_after > RISE_AT_ONSET * level_before
        && bounds.run_means(&after, all).worst_ratio() > 1.0;
    let loud_bands = late
        .iter()
        .filter(|band| bounds.level(band).exceeded())
        .count();
    let persists = 2 * loud_bands >= late.iter().filter(|band| band.scored.count > 0).count();

    // Were it the context's length, every sequence that gets well past the onset would suffer.
    let (mut long, mut suffering, mut one_crosses) = (0.0, 0.0, false);
    for sequence in &all.sequences {
        let (start, length) = (sequence.pair.start(), sequence.deltas.scored.count as f64);
        if length > 0.0 && start + (WELL_PAST * length) as usize >= onset {
            long += 1.0;
            suffering += f64::from(u8::from(bounds.level(&sequence.deltas).exceeded()));
            one_crosses |= start + ENOUGH_TOKENS as usize <= onset;
        }
    }
    let long_ones_suffer = suffering >= MOST_SEQUENCES * long && (long > 1.0 || one_crosses);

    (quiet_before && drifts_after && persists && long_ones_suffer).then(|| {
        let (before, after) = (figure(before.scored.mean()), figure(after.scored.mean()));
        format!("the mean difference is {before} before position {onset} of the context, and {after} from there on")
    })
}

/// Whether a few sequences are past their limit, and the rest are at the level of noise.
pub(in crate::values) fn few_sequences(
    Evidence { all, bounds, .. }: &Evidence<'_>,
) -> Option<String> {
    let mut past_limit = Vec::new();
    let mut rest = Deltas::default();
    for sequence in &all.sequences {
        let ratio = bounds.worst_ratio(sequence, all);
        if ratio > 1.0 {
            past_limit.push((ratio, sequence));
        } else {
            rest += sequence.deltas;
        }
    }
    past_limit.sort_by(|a, b| b.0.total_cmp(&a.0));
    let &(worst, _) = past_limit.first()?;
    let are_few = past_limit.len() == 1 || past_limit.len() * FEW_SEQUENCES <= all.sequences.len();
    let rest_is_quiet = rest.scored.count > 0 && !bounds.level(&rest).exceeded();
    let [slope, shift] =
        [bounds.slope(all), bounds.shift(all)].map(|check| check.map_or(0.0, Check::ratio));
    let fault_is_everywhere = worst < JUST_PAST && slope.max(shift) > CLEARER_OVERALL * worst;

    (are_few && rest_is_quiet && !fault_is_everywhere).then(|| {
        let names = some_of(past_limit.iter().map(|(_, sequence)| sequence.pair.label()));
        format!(
            "only {} of {} moved past the limit: {names}",
            past_limit.len(),
            count(all.sequences.len(), "sequence")
        )
    })
}

/// A token that moved far, while its neighbours did not.
struct Spike {
    sequence: String,
    position: usize,
    size: f64,
}

/// Whether lone tokens moved, and all the others are at the level of noise.
pub(in crate::values) fn single_token(evidence: &Evidence<'_>) -> Option<String> {
    let Evidence { all, bounds, .. } = evidence;
    let mut spikes = Vec::new();
    for sequence in &all.sequences {
        if bounds.peaks(sequence, all).scored.exceeded() {
            spikes.extend(spikes_of(evidence, sequence)?);
        } else if bounds.worst_ratio(sequence, all) > 1.0 {
            return None;
        }
    }
    let worst = spikes.iter().max_by(|a, b| a.size.total_cmp(&b.size))?;
    let (position, sequence, size) = (worst.position, &worst.sequence, figure(worst.size));
    if spikes.len() == 1 {
        return Some(format!(
            "the token at position {position} of {sequence} moved by {size}, and its neighbours did not"
        ));
    }
    let place = if spikes.iter().all(|spike| spike.position == position) {
        format!("all are at position {position}")
    } else {
        format!("the worst is at position {position} of {sequence}")
    };
    Some(format!(
        "{} moved by up to {size}, and their neighbours did not; {place}",
        count(spikes.len(), "token")
    ))
}

/// The tokens of `sequence` that are past their limit; `None` unless they stand alone among quiet ones.
fn spikes_of(evidence: &Evidence<'_>, sequence: &SequenceDeltas<'_>) -> Option<Vec<Spike>> {
    let Evidence {
        all, bounds, model, ..
    } = evidence;
    let pair = sequence.pair;
    let length = pair.a.logprobs.as_ref()?.len();
    let common = sequence
        .divergence
        .map_or(length, |divergence| divergence.position);
    let prompt_length = model.prompt_length(pair);
    let mut lists = Lists::default();
    let mut spikes: Vec<Spike> = Vec::new();
    let mut rest = Deltas::default();
    for position in 0..common {
        let (Some(a), Some(b)) = (value_at(pair.a, position), value_at(pair.b, position)) else {
            continue;
        };
        lists.load(pair.a, pair.b, position);
        let deviation = model.token(model.logit(&lists, prompt_length + position), a.min(b));
        let size = difference(a, b).abs();
        if size <= bounds.token_limit(deviation, all) {
            rest.scored.add(size, deviation, 1, size > 0.0);
        } else if spikes
            .last()
            .is_some_and(|last| last.position + 1 == position)
        {
            return None;
        } else {
            spikes.push(Spike {
                sequence: pair.label(),
                position,
                size,
            });
        }
    }
    let are_rare = rest.scored.count >= ENOUGH_TOKENS * spikes.len() as u64;
    let rest_is_quiet = !bounds.sequence_means(&rest, all).scored.exceeded();
    let stand_out = spikes
        .iter()
        .all(|spike| spike.size > SPIKE_OVER_REST * rest.scored.mean());
    (are_rare && rest_is_quiet && stand_out).then_some(spikes)
}

/// Whether most sequences moved by more than noise does.
pub(super) fn diffuse(Evidence { all, bounds, .. }: &Evidence<'_>) -> Option<String> {
    let (mut compared, mut moved) = (0, 0);
    for sequence in &all.sequences {
        // One token says nothing of how the differences are spread.
        let mut rest = sequence.deltas;
        if rest.scored.count > 1 {
            rest.scored.observed -= sequence.scored_peak.size;
        }
        compared += usize::from(rest.scored.count > 0);
        moved += usize::from(bounds.level(&rest).exceeded());
    }
    (2 * moved > compared && all.total.scored.count >= ENOUGH_TOKENS).then(|| {
        format!(
            "the differences are spread over {moved} of {} and fit no known pattern, as with other weights, \
             quantisation or other kernels",
            count(compared, "sequence")
        )
    })
}
