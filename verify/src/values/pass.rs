//! One pass over the joined sequences, which gathers their [`Statistics`].

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use ledger_schemas::{Run, Score, Sequence};

use super::alternatives::{Key, List, Lists, keyed_by_text, same_value, scored_key};
use super::divergence::{Alignment, Decoding, align};
use super::join::Pair;
use super::metrics::MetricNoise;
use super::noise::{NoiseModel, doubt};
use super::rows::{
    has_output, has_scores, has_targets, is_metric, list_count, tool_calls, value_count,
};
use super::statistics::{Deltas, SequenceDeltas, Statistics};

/// The context is cut into at most this many bands.
const BANDS: usize = 100;
/// Tokens are counted in this many buckets, to learn how varied they are.
const BUCKETS: usize = 251;
/// Two sequences that begin with this many equal tokens are repeats of one context.
const CONTEXT_TOKENS: usize = 32;
/// Where there is no prompt, this many equal values show the same.
const CONTEXT_VALUES: usize = 8;
/// The tokens that summed scores may have in common, as the answers to one template do.
const SHARED_TOKENS: f64 = 16.0;
/// A token below this logprob moves about as far as its logit does.
const UNCERTAIN_LOGPROB: f64 = -0.1;
/// A token is seldom shorter.
const LEAST_TOKEN_BYTES: usize = 2;

/// Compares each of `pairs`, and holds each difference against `model`.
pub(super) fn gather<'a>(
    runs: [&Run; 2],
    pairs: &[Pair<'a>],
    model: &NoiseModel,
    metric_noise: &MetricNoise<'_>,
) -> Statistics<'a> {
    let ends = pairs
        .iter()
        .map(|pair| pair.start() + value_count(pair.a) + 1);
    let longest = ends.max().unwrap_or(1);
    let band_width = longest.div_ceil(BANDS);
    let bands = vec![Deltas::default(); longest.div_ceil(band_width)];
    let mut pass = Pass {
        found: Statistics {
            bands,
            band_width,
            ..Statistics::default()
        },
        model,
        metric_noise,
        decoding: Decoding::new(runs),
        lists: Lists::default(),
        preceding: TokenCounts([0; BUCKETS]),
        predicted: TokenCounts([0; BUCKETS]),
    };
    for &pair in pairs {
        pass.add(pair);
    }
    let mut found = pass.found;
    found.variety = pass.preceding.variety().min(pass.predicted.variety());
    found.repeats = repeats_of_each_context(&found.sequences);
    found
}

struct Pass<'a, 'r> {
    found: Statistics<'a>,
    model: &'r NoiseModel,
    metric_noise: &'r MetricNoise<'r>,
    decoding: Decoding<'r>,
    /// The alternatives at the present position.
    lists: Lists,
    preceding: TokenCounts,
    predicted: TokenCounts,
}

impl<'a> Pass<'a, '_> {
    fn add(&mut self, pair: Pair<'a>) {
        let Pair { a, b, .. } = pair;
        if !pair.same_prompt() {
            return self.found.other_prompts.push(pair);
        }
        // A failed row counts as missing, whatever it holds.
        if a.error.is_some() || b.error.is_some() {
            return;
        }
        let alignment = align(pair);
        let mut sequence = SequenceDeltas::new(pair);
        if !self.add_values(&mut sequence, alignment) {
            return;
        }
        if has_targets(a) || has_targets(b) {
            self.add_targets(&mut sequence, alignment);
        }
        if alignment == Alignment::Same && tool_calls_differ(pair) {
            sequence.divergence = Some(self.decoding.of_outputs(pair, value_count(a)));
        }
        let text_differs = matches!((&a.text, &b.text), (Some(a), Some(b)) if a != b);
        if alignment == Alignment::Same && text_differs {
            self.found.other_text.push(pair);
            self.found.moved = true;
        }
        self.found.moved |= sequence.divergence.is_some();
        sequence.deltas.scored.close_sequence();
        sequence.deltas.gaps.close_sequence();
        self.found.total += sequence.deltas;
        self.found.sequences.push(sequence);
    }

    /// Compares the most exact values that both sides have, and says whether there were any.
    fn add_values(&mut self, sequence: &mut SequenceDeltas<'a>, alignment: Alignment) -> bool {
        let pair = sequence.pair;
        let Pair { a, b, .. } = pair;
        let (a_is_scored, b_is_scored) = (has_scores(a), has_scores(b));
        let both_are_scored = a_is_scored && b_is_scored;
        let by_token = a.logprobs.is_some() && b.logprobs.is_some() && (a_is_scored || b_is_scored);
        let both_have_outputs = (a.token_ids.is_some() && b.token_ids.is_some())
            || (a.tokens.is_some() && b.tokens.is_some())
            || (a.text.is_some() && b.text.is_some())
            || (tool_calls(a).is_some() && tool_calls(b).is_some());

        match alignment {
            // A side that stops at once has no scores, and still diverges.
            Alignment::Diverges(position) if by_token && (both_are_scored || position == 0) => {
                self.add_tokens(sequence, position);
                self.add_divergence(sequence, position);
            }
            _ if a_is_scored != b_is_scored => {
                self.found.one_sided.push(pair);
                return false;
            }
            Alignment::Diverges(position) => {
                sequence.divergence = Some(self.decoding.of_outputs(pair, position))
            }
            Alignment::TextDiffers => sequence.divergence = Some(self.decoding.of_outputs(pair, 0)),
            Alignment::CutShort(position) => {
                self.found.cut_short.push(pair);
                self.add_tokens(sequence, position);
            }
            Alignment::Same if by_token => {
                self.add_tokens(sequence, usize::MAX);
                // A producer's own sum follows from the tokens, so it needs comparing only if it moved without them.
                let sum_moved =
                    matches!((a.logprob_sum, b.logprob_sum), (Some(a), Some(b)) if a != b);
                if sum_moved && sequence.deltas.largest == 0.0 {
                    self.add_sum(sequence);
                }
            }
            Alignment::Same if both_are_scored => self.add_sum(sequence),
            Alignment::Same if tool_calls_differ(pair) => {}
            Alignment::Same if both_have_outputs => self.found.equal_outputs += 1,
            Alignment::Same if has_output(a) || has_output(b) => {
                self.found.one_sided.push(pair);
                return false;
            }
            Alignment::Same => return has_targets(a) || has_targets(b),
        }
        true
    }

    /// Compares the first `common` tokens, and their alternatives.
    fn add_tokens(&mut self, sequence: &mut SequenceDeltas<'a>, common: usize) {
        let Pair { a, b, .. } = sequence.pair;
        let (Some(scores_a), Some(scores_b)) = (&a.logprobs, &b.logprobs) else {
            return;
        };
        let prompt_length = self.model.prompt_length(sequence.pair);
        let mut null_on_one_side = false;
        for (position, scores) in scores_a
            .iter()
            .zip(scores_b.iter())
            .take(common)
            .enumerate()
        {
            let (Some(x), Some(y)) = (scores.0.finite(), scores.1.finite()) else {
                null_on_one_side |=
                    position > 0 && (scores.0 == Score::ABSENT) != (scores.1 == Score::ABSENT);
                continue;
            };
            self.lists.load(a, b, position);
            let logit = self.model.logit(&self.lists, prompt_length + position);
            let delta = difference(x, y);
            let deviation = self.model.token(logit, x.min(y));
            let alternatives_moved = self.add_alternatives(sequence, position, logit);
            if alternatives_moved.is_none() {
                self.found.shift.add(delta, deviation, logit);
                self.predicted
                    .add(scored_key(a, position).unwrap_or(position as Key));
            }
            if let Some(token) = preceding_token(a, position) {
                self.preceding.add(token.into());
            }
            if x < UNCERTAIN_LOGPROB {
                self.found
                    .uncertain
                    .add(delta, sequence.deltas.largest > 0.0);
            }
            let moved = delta != 0.0 || alternatives_moved == Some(true);
            self.add_scored(sequence, position, delta, deviation, moved);
        }
        sequence.largest_per_token = sequence.deltas.largest;
        if null_on_one_side {
            self.found.one_sided.push(sequence.pair);
        }
    }

    /// Compares a summed score, or a metric.
    fn add_sum(&mut self, sequence: &mut SequenceDeltas<'a>) {
        let Pair { a, b, .. } = sequence.pair;
        let (Some(x), Some(y)) = (sum_of(a), sum_of(b)) else {
            return;
        };
        let delta = difference(x, y);
        let length = length_of(a).or(length_of(b));
        let context = self.model.prompt_length(sequence.pair);
        let logit = self.model.logit(&Lists::default(), context);
        let mut deviation;
        if is_metric(a) {
            deviation = self.metric_noise.deviation(self.model, logit, a, [x, y]);
        } else {
            let most_tokens = a
                .text
                .as_ref()
                .map(|text| text.len().div_ceil(LEAST_TOKEN_BYTES).max(1));
            let doubt = doubt(x.min(y), length.or(most_tokens));
            deviation = self.model.sum(logit, x.min(y), doubt);
            let offset = &mut self.found.offset;
            offset.count += 1;
            offset.sum += delta;
            offset.squares += delta * delta;
            offset.shared_deviations += logit * (2.0 * doubt.min(SHARED_TOKENS)).sqrt();
            offset.bias += self.model.bias_at_one_precision(context, doubt);
        }
        if deviation > 0.0 || !is_metric(a) {
            // The normaliser's bias adds up over the tokens. A nat a token is a cautious guess at their number,
            // and the bounds reach at least two deviations.
            let tokens = length.map_or(x.abs().max(1.0), |length| length as f64);
            deviation += (tokens - 1.0) * self.model.floor / 2.0;
        }
        self.found.shift.add(delta, deviation, logit);
        // Sums are often of the answers to one kind of question.
        self.predicted.add(0);
        self.add_scored(sequence, 0, delta, deviation, delta != 0.0);
        sequence.largest_per_token = delta.abs() / length.unwrap_or(1) as f64;
    }

    fn add_divergence(&mut self, sequence: &mut SequenceDeltas<'a>, position: usize) {
        let pair = sequence.pair;
        self.lists.load(pair.a, pair.b, position);
        let logit = self
            .model
            .logit(&self.lists, self.model.prompt_length(pair) + position);
        // Up to and including this position, both sides had the same context.
        self.add_alternatives(sequence, position, logit);
        sequence.divergence = Some(
            self.decoding
                .of_logprobs(pair, position, &self.lists, logit),
        );
    }

    /// Compares the tokens that the caller named, each as a scored value, wherever both sides had one context.
    fn add_targets(&mut self, sequence: &mut SequenceDeltas<'a>, alignment: Alignment) {
        let pair = sequence.pair;
        let Pair { a, b, .. } = pair;
        let positions = match alignment {
            Alignment::Same => list_count(a).max(list_count(b)),
            Alignment::Diverges(position) => list_count(a).min(list_count(b)).min(position + 1),
            Alignment::CutShort(position) => position,
            Alignment::TextDiffers => 0,
        };
        let prompt_length = self.model.prompt_length(pair);
        let (mut only_in_a, mut only_in_b) = (false, false);
        for position in 0..positions {
            self.lists.load(a, b, position);
            let lists = &self.lists;
            // Engines list the scored token too, whether it was named or not.
            let scored = [scored_key(a, position), scored_key(b, position)];
            only_in_a |= has_targets(a) && lists_another(&lists.a, &lists.b, scored);
            only_in_b |= has_targets(b) && lists_another(&lists.b, &lists.a, scored);

            let logit = self.model.logit(lists, prompt_length + position);
            let (mut count, mut sizes, mut deviations) = (0.0, 0.0, 0.0);
            for &(token, x) in lists.a.entries() {
                let Some(y) = lists.b.get(token) else {
                    continue;
                };
                let size = difference(x, y).abs();
                let deviation = self.model.token(logit, x.min(y));
                sequence
                    .target_peak
                    .offer(position, size, deviation, self.model.floor);
                sequence.largest_per_token = sequence.largest_per_token.max(size);
                count += 1.0;
                sizes += size;
                deviations += deviation;
            }
            if count > 0.0 {
                // The targets of one position share the normaliser's error, so they count as one.
                self.found
                    .targets
                    .add(sizes / count, deviations / count, 1, sizes > 0.0);
                self.found.moved |= sizes > 0.0;
            }
        }
        if only_in_a && only_in_b && keyed_by_text(a) == keyed_by_text(b) {
            self.found.other_targets.push(pair);
        } else if only_in_a || only_in_b {
            self.found.one_sided.push(pair);
        }
    }

    #[inline]
    fn add_scored(
        &mut self,
        sequence: &mut SequenceDeltas<'a>,
        position: usize,
        delta: f64,
        deviation: f64,
        moved: bool,
    ) {
        let size = delta.abs();
        for deltas in [
            &mut sequence.deltas,
            self.band(sequence.pair.start() + position),
        ] {
            deltas.scored.add(size, deviation, 1, moved);
            deltas.largest = deltas.largest.max(size);
        }
        if size > 0.0 {
            sequence
                .scored_peak
                .offer(position, size, deviation, self.model.floor);
            self.found.sizes.push(size as f32);
            self.found.signed_sum += delta;
            self.found.rises += u64::from(delta > 0.0);
            self.found.moved = true;
        }
    }

    /// Adds the loaded alternatives, and says whether they moved, if there are any to compare.
    #[inline]
    fn add_alternatives(
        &mut self,
        sequence: &mut SequenceDeltas<'a>,
        position: usize,
        logit: f64,
    ) -> Option<bool> {
        let Pair { a, b, .. } = sequence.pair;
        if keyed_by_text(a) != keyed_by_text(b) {
            return None;
        }
        let scored = || [scored_key(a, position), scored_key(b, position)];
        let difference = self.lists.difference(scored, self.model.floor)?;
        let (gap, freedom, moved) = (difference.gap, difference.freedom, difference.moved);
        sequence.deltas.gaps.add(gap, logit, freedom, moved);
        // A factor that scales the whole position does not average out over its alternatives.
        let gain_variance = self.model.gain_variance;
        let variance = logit * logit / freedom as f64 + gain_variance * difference.mean_square;
        sequence.gap_peak.offer(position, gap, variance.sqrt(), 0.0);
        self.band(sequence.pair.start() + position)
            .gaps
            .add(gap, logit, freedom, moved);
        self.predicted.add(difference.best);

        let found = &mut self.found;
        found.moved |= moved;
        found.same_best += u64::from(difference.same_best);
        found.kl += difference.kl;
        found.slope.freedom += freedom;
        found.slope.spread += difference.spread;
        found.slope.covariation += difference.covariation;
        found.slope.scatter += difference.scatter;
        found.slope.variance +=
            difference.spread * (logit * logit + gain_variance * difference.spread);
        found.slope.bias += freedom as f64 * logit * logit / 2.0;
        let (mass_a, mass_b) = difference.mass;
        if mass_a > 0.0 {
            // Within a few percent this is the logarithm of the ratio, at less cost.
            let shift = 2.0 * (mass_b - mass_a) / (mass_b + mass_a);
            let unlisted = (1.0 - mass_a.min(mass_b)).max(0.0);
            found.shift.add(shift, logit * unlisted, logit);
        }
        Some(moved)
    }

    #[inline]
    fn band(&mut self, position: usize) -> &mut Deltas {
        // An invalid run can have more alternatives than logprobs.
        let last = self.found.bands.len() - 1;
        &mut self.found.bands[(position / self.found.band_width).min(last)]
    }
}

/// B minus A.
#[inline]
pub(super) fn difference(a: f64, b: f64) -> f64 {
    if same_value(a, b) { 0.0 } else { b - a }
}

/// Calls on one side only differ if the replies also ended differently. Otherwise an older reader left them out.
fn tool_calls_differ(Pair { a, b, .. }: Pair<'_>) -> bool {
    match (tool_calls(a), tool_calls(b)) {
        (Some(a), Some(b)) => a != b,
        (None, None) => false,
        _ => a.finish_reason != b.finish_reason,
    }
}

/// Whether `own` lists a token that `other` does not, apart from the `scored` ones.
fn lists_another(own: &List, other: &List, scored: [Option<Key>; 2]) -> bool {
    own.entries()
        .iter()
        .any(|&(token, _)| other.get(token).is_none() && !scored.contains(&Some(token)))
}

/// Counts tokens, to learn how varied they are.
struct TokenCounts([u64; BUCKETS]);

impl TokenCounts {
    #[inline]
    fn add(&mut self, token: Key) {
        self.0[(token % BUCKETS as u64) as usize] += 1;
    }

    /// How many equally common tokens would be as varied; infinite if none was counted.
    fn variety(&self) -> f64 {
        let (mut total, mut squares) = (0.0, 0.0);
        for count in self.0 {
            total += count as f64;
            squares += (count as f64).powi(2);
        }
        if total == 0.0 {
            f64::INFINITY
        } else {
            total * total / squares
        }
    }
}

fn repeats_of_each_context(sequences: &[SequenceDeltas<'_>]) -> f64 {
    let mut scored = 0.0;
    let mut contexts = HashSet::new();
    for sequence in sequences {
        if sequence.deltas.scored.count > 0 {
            scored += 1.0;
            contexts.insert(context_hash(sequence.pair.a));
        }
    }
    if contexts.is_empty() {
        1.0
    } else {
        scored / contexts.len() as f64
    }
}

/// Equal for sequences that begin from one context.
fn context_hash(row: &Sequence) -> u64 {
    let mut hasher = DefaultHasher::new();
    match (&row.prompt_token_ids, &row.prompt) {
        (Some(ids), _) if ids.len() > 1 => {
            // Samples of one prompt soon go their own ways. The last token is only scored, and is no context.
            let tokens = row.token_ids.as_deref().unwrap_or_default();
            let length = tokens.len().saturating_sub(1).min(CONTEXT_TOKENS);
            (ids, &tokens[..length]).hash(&mut hasher);
        }
        (_, Some(text)) => text.hash(&mut hasher),
        _ => {
            for score in row.scores().take(CONTEXT_VALUES) {
                score.to_bits().hash(&mut hasher);
            }
        }
    }
    hasher.finish()
}

#[inline]
fn preceding_token(row: &Sequence, position: usize) -> Option<u32> {
    match position {
        0 => row.prompt_token_ids.as_ref()?.last().copied(),
        _ => row.token_ids.as_ref()?.get(position - 1).copied(),
    }
}

/// The producer's sum, else that of the tokens.
fn sum_of(row: &Sequence) -> Option<f64> {
    if let Some(sum) = row.logprob_sum.and_then(Score::finite) {
        return Some(sum);
    }
    row.scores()
        .filter(|&score| score != Score::ABSENT)
        .map(Score::finite)
        .sum()
}

/// How many tokens a summed score covers, if that is known.
fn length_of(row: &Sequence) -> Option<usize> {
    let length = match (&row.logprobs, &row.token_ids) {
        (Some(scores), _) => scores.len(),
        (None, Some(ids)) => ids.len(),
        (None, None) => row.token_count? as usize,
    };
    (length > 0).then_some(length)
}
