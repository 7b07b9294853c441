//! One pass over the joined sequences, which gathers all that the tests, the causes and the plots need.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use ledger_schemas::{Meaning, Run, Score, Sequence};

use super::alternatives::{Difference, Key, Lists, keyed_by_text, same_value, scored_key};
use super::fork::{Alignment, Decoding, Fork, align};
use super::join::Pair;
use super::noise::{NoiseModel, Sizes};
use super::rows::{has_output, has_scores, value_count};

/// The context is cut into at most this many bands.
const BANDS: usize = 100;
/// Tokens are counted in this many buckets, to learn how varied they are.
const BUCKETS: usize = 251;

/// The differences in some set of positions.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moves {
    /// Of the scored values.
    pub scored: Sizes,
    /// Of the gaps between alternatives.
    pub gaps: Sizes,
    pub largest: f64,
}

impl std::ops::AddAssign for Moves {
    fn add_assign(&mut self, other: Self) {
        self.scored += other.scored;
        self.gaps += other.gaps;
        self.largest = self.largest.max(other.largest);
    }
}

/// The one difference that is furthest beyond its noise.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Peak {
    pub position: usize,
    pub size: f64,
    pub deviation: f64,
    /// Its size in deviations, once the slack is taken off.
    pub excess: f64,
}

impl Peak {
    #[inline]
    fn offer(&mut self, position: usize, size: f64, deviation: f64, slack: f64) {
        let deviation = deviation.max(1e-12);
        if size - slack > self.excess * deviation || (self.excess == 0.0 && size > self.size) {
            *self = Self {
                position,
                size,
                deviation,
                excess: (size - slack).max(0.0) / deviation,
            };
        }
    }
}

/// The differences in one sequence.
pub(super) struct Row<'a> {
    pub pair: Pair<'a>,
    pub moves: Moves,
    pub scored_peak: Peak,
    pub gap_peak: Peak,
    /// The largest difference in a scored token; for a sum of known length, its share for one token.
    pub largest_per_token: f64,
    /// The fork, and the deviation of a logit there.
    pub fork: Option<(Fork, f64)>,
}

/// Sums for the regression of B's gaps on A's, which finds a temperature.
#[derive(Default)]
pub(super) struct Stretch {
    pub spread: f64,
    pub stretch: f64,
    pub scatter: f64,
    /// The variance of `stretch` under noise alone.
    pub variance: f64,
    /// The most by which noise on one side alone can bias `stretch`.
    pub bias: f64,
}

/// Sums of the signed shift in the probability of the listed tokens, which finds a renormalisation.
#[derive(Default)]
pub(super) struct Shift {
    pub count: u64,
    pub sum: f64,
    pub deviations: f64,
    pub variance: f64,
    pub bias: f64,
}

impl Shift {
    #[inline]
    fn add(&mut self, shift: f64, deviation: f64, logit: f64) {
        self.count += 1;
        self.sum += shift;
        self.deviations += deviation;
        self.variance += deviation * deviation;
        // Noise lowers a logprob by half its variance, and raises that of a token chosen for being the best.
        self.bias += deviation * logit;
    }
}

/// All that one pass finds.
#[derive(Default)]
pub(super) struct Tally<'a> {
    /// The pairs in which anything was compared.
    pub rows: Vec<Row<'a>>,
    pub total: Moves,
    pub bands: Vec<Moves>,
    pub band_width: usize,
    /// The absolute differences of scored values that are not zero.
    pub deltas: Vec<f32>,
    pub signed_sum: f64,
    pub stretch: Stretch,
    pub shift: Shift,
    pub same_best: u64,
    pub kl: f64,
    /// Whether any value, alternative or output differs.
    pub moved: bool,
    /// How many pairs were compared by their outputs alone.
    pub outputs: u64,
    /// How many times each context occurs, on average. Repeats of one context share their errors.
    pub repeats: f64,
    /// How many kinds of position there are, judged by the tokens that precede them and that they predict.
    pub variety: f64,
    pub other_prompts: Vec<Pair<'a>>,
    pub cut_short: Vec<Pair<'a>>,
    /// The pairs of which only one side has values, or whose values are of kinds that cannot be compared.
    pub one_sided: Vec<Pair<'a>>,
    /// The pairs with equal tokens and different text.
    pub other_text: Vec<Pair<'a>>,
}

impl<'a> Tally<'a> {
    pub fn new(
        runs: [&Run; 2],
        pairs: impl Iterator<Item = Pair<'a>> + Clone,
        model: &NoiseModel,
    ) -> Self {
        let end = |pair: Pair<'_>| pair.start() + value_count(pair.a) + 1;
        let context = pairs.clone().map(end).max().unwrap_or(1);
        let band_width = context.div_ceil(BANDS);
        let bands = vec![Moves::default(); context.div_ceil(band_width)];
        let tally = Self {
            bands,
            band_width,
            ..Self::default()
        };
        let mut pass = Pass {
            tally,
            model,
            decoding: Decoding::new(runs[0], runs[1]),
            lists: Lists::default(),
            preceding: Census([0; BUCKETS]),
            predicted: Census([0; BUCKETS]),
        };
        pairs.for_each(|pair| pass.add(pair));

        let mut tally = pass.tally;
        tally.variety = pass.preceding.variety().min(pass.predicted.variety());
        let scored = || tally.rows.iter().filter(|row| row.moves.scored.count > 0);
        let contexts: HashSet<u64> = scored().map(|row| context_hash(row.pair.a)).collect();
        tally.repeats = (scored().count() as f64 / contexts.len().max(1) as f64).max(1.0);
        tally
    }

    /// Whether any score or alternative was compared.
    pub fn has_numbers(&self) -> bool {
        self.total.scored.count + self.total.gaps.count > 0
    }

    pub fn forks(&self) -> impl Iterator<Item = (&Row<'a>, Fork)> + Clone {
        self.rows.iter().filter_map(|row| Some((row, row.fork?.0)))
    }
}

/// Counts tokens, to learn how varied they are.
struct Census([u64; BUCKETS]);

impl Census {
    #[inline]
    fn add(&mut self, token: Key) {
        self.0[(token % BUCKETS as u64) as usize] += 1;
    }

    /// How many equally common tokens would be as varied; infinite if none was counted.
    fn variety(&self) -> f64 {
        let counts = self.0.iter().map(|&count| count as f64);
        match counts.clone().sum::<f64>() {
            0.0 => f64::INFINITY,
            total => total * total / counts.map(|count| count * count).sum::<f64>(),
        }
    }
}

/// Equal for sequences that begin from one context. Where there is no prompt, the first value stands for it.
fn context_hash(row: &Sequence) -> u64 {
    let mut hasher = DefaultHasher::new();
    match (&row.prompt_token_ids, &row.prompt) {
        (Some(ids), _) if ids.len() > 1 => {
            // Samples of one prompt soon go their own ways. The last token is only scored, and is no context.
            let tokens = row.token_ids.as_deref().unwrap_or_default();
            (ids, &tokens[..tokens.len().saturating_sub(1).min(32)]).hash(&mut hasher);
        }
        (_, Some(text)) => text.hash(&mut hasher),
        _ => row
            .scores()
            .take(8)
            .for_each(|score| score.to_bits().hash(&mut hasher)),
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

fn sum_of(row: &Sequence) -> Option<f64> {
    let scored = row.scores().filter(|&score| score != Score::ABSENT);
    row.logprob_sum
        .and_then(Score::finite)
        .or_else(|| scored.map(Score::finite).sum())
}

fn length_of(row: &Sequence) -> Option<usize> {
    let listed = row
        .logprobs
        .as_ref()
        .map(|values| values.len())
        .or(row.token_ids.as_ref().map(Vec::len));
    listed
        .or(row.token_count.map(|count| count as usize))
        .filter(|&length| length > 0)
}

struct Pass<'a, 'r> {
    tally: Tally<'a>,
    model: &'r NoiseModel,
    decoding: Decoding<'r>,
    lists: Lists,
    preceding: Census,
    predicted: Census,
}

impl<'a> Pass<'a, '_> {
    fn add(&mut self, pair: Pair<'a>) {
        if !pair.same_prompt() {
            return self.tally.other_prompts.push(pair);
        }
        let Pair { a, b, .. } = pair;
        // A failed row counts as missing, whatever it holds.
        if a.error.is_some() || b.error.is_some() {
            return;
        }
        let (moves, peak) = (Moves::default(), Peak::default());
        let mut row = Row {
            pair,
            moves,
            scored_peak: peak,
            gap_peak: peak,
            largest_per_token: 0.0,
            fork: None,
        };
        let alignment = align(pair);
        let scored = (has_scores(a), has_scores(b));
        let outputs = (a.token_ids.is_some() && b.token_ids.is_some())
            || (a.tokens.is_some() && b.tokens.is_some())
            || (a.text.is_some() && b.text.is_some());
        let by_token = a.logprobs.is_some() && b.logprobs.is_some() && scored != (false, false);

        match alignment {
            // A side that stops at once has no scores, and still forks.
            Alignment::Fork(position) if by_token && (scored == (true, true) || position == 0) => {
                self.add_tokens(&mut row, position);
                self.add_fork(&mut row, position);
            }
            _ if scored.0 != scored.1 => return self.tally.one_sided.push(pair),
            Alignment::Fork(position) => {
                row.fork = Some((self.decoding.fork_of_outputs(pair, position), 0.0))
            }
            Alignment::TextDiffers => {
                row.fork = Some((self.decoding.fork_of_outputs(pair, 0), 0.0))
            }
            Alignment::CutShort(position) => {
                self.tally.cut_short.push(pair);
                self.add_tokens(&mut row, position);
            }
            Alignment::Same if by_token => {
                self.add_tokens(&mut row, usize::MAX);
                // A producer's own sum follows from the tokens, so it needs comparing only if it moved without them.
                if row.moves.largest == 0.0
                    && a.logprob_sum
                        .zip(b.logprob_sum)
                        .is_some_and(|(a, b)| a != b)
                {
                    self.add_sum(&mut row);
                }
            }
            Alignment::Same if scored.0 => self.add_sum(&mut row),
            Alignment::Same if outputs => self.tally.outputs += 1,
            Alignment::Same if has_output(a) || has_output(b) => {
                return self.tally.one_sided.push(pair);
            }
            Alignment::Same => return,
        }
        if alignment == Alignment::Same
            && a.text
                .as_ref()
                .zip(b.text.as_ref())
                .is_some_and(|(a, b)| a != b)
        {
            self.tally.other_text.push(pair);
            self.tally.moved = true;
        }
        self.tally.moved |= row.fork.is_some();
        row.moves.scored.close_sequence();
        row.moves.gaps.close_sequence();
        self.tally.total += row.moves;
        self.tally.rows.push(row);
    }

    fn add_tokens(&mut self, row: &mut Row<'a>, common: usize) {
        let Pair { a, b, .. } = row.pair;
        let (Some(values_a), Some(values_b)) = (&a.logprobs, &b.logprobs) else {
            return;
        };
        let start = row.pair.start();
        let mut lone = false;
        for (position, (x, y)) in values_a
            .iter()
            .zip(values_b.iter())
            .take(common)
            .enumerate()
        {
            let (Some(x), Some(y)) = (x.finite(), y.finite()) else {
                lone |= (x == Score::ABSENT) != (y == Score::ABSENT) && position > 0;
                continue;
            };
            self.lists.load(a, b, position);
            let logit = self.model.logit(&self.lists, start + position);
            let delta = if same_value(x, y) { 0.0 } else { y - x };
            let deviation = self.model.token(logit, x.min(y));
            let listed = self.add_alternatives(row, position, logit);
            if listed.is_none() {
                self.tally.shift.add(delta, deviation, logit);
                self.predicted
                    .add(scored_key(a, position).unwrap_or(position as Key));
            }
            if let Some(token) = preceding_token(a, position) {
                self.preceding.add(token.into());
            }
            self.add_scored(
                row,
                position,
                delta,
                deviation,
                delta != 0.0 || listed == Some(true),
            );
        }
        row.largest_per_token = row.moves.largest;
        if lone {
            self.tally.one_sided.push(row.pair);
        }
    }

    fn add_sum(&mut self, row: &mut Row<'a>) {
        let Pair { a, b, .. } = row.pair;
        let (Some(x), Some(y)) = (sum_of(a), sum_of(b)) else {
            return;
        };
        let delta = if same_value(x, y) { 0.0 } else { y - x };
        let length = length_of(a).or(length_of(b));
        let logit = self.model.logit(&Lists::default(), row.pair.start());
        let deviation = match a.meaning {
            // A count or a reward is not rounded.
            Some(Meaning::Metric) if x.fract() == 0.0 && y.fract() == 0.0 => 0.0,
            // A metric such as a gain is a difference of sums, which may be far larger than it is.
            Some(Meaning::Metric) => self.model.sum(logit, x.abs().max(y.abs()).max(10.0), None),
            // A token is seldom under two bytes.
            _ => self.model.sum(
                logit,
                x.min(y),
                length.or(a.text.as_ref().map(|text| text.len().div_ceil(2).max(1))),
            ),
        };
        // The normaliser's bias adds up over the tokens. A nat a token is a cautious guess at their number,
        // and the bounds reach at least two deviations.
        let biases = length.map_or(x.abs().max(1.0), |length| length as f64) - 1.0;
        let deviation = deviation + biases * self.model.slack / 2.0;
        self.tally.shift.add(delta, deviation, logit);
        // Sums are often of the answers to one kind of question.
        self.predicted.add(0);
        self.add_scored(row, 0, delta, deviation, delta != 0.0);
        row.largest_per_token = delta.abs() / length.unwrap_or(1) as f64;
    }

    fn add_fork(&mut self, row: &mut Row<'a>, position: usize) {
        self.lists.load(row.pair.a, row.pair.b, position);
        let logit = self.model.logit(&self.lists, row.pair.start() + position);
        // Up to and including the fork, both sides had the same context.
        self.add_alternatives(row, position, logit);
        row.fork = Some((
            self.decoding
                .fork_of_logprobs(row.pair, position, &self.lists),
            logit,
        ));
    }

    #[inline]
    fn add_scored(
        &mut self,
        row: &mut Row<'a>,
        position: usize,
        delta: f64,
        deviation: f64,
        moved: bool,
    ) {
        let size = delta.abs();
        for moves in [&mut row.moves, self.band(row.pair.start() + position)] {
            moves.scored.add(size, deviation, 1, moved);
            moves.largest = moves.largest.max(size);
        }
        if size > 0.0 {
            row.scored_peak
                .offer(position, size, deviation, self.model.slack);
            self.tally.deltas.push(size as f32);
            self.tally.signed_sum += delta;
            self.tally.moved = true;
        }
    }

    /// Adds the loaded alternatives, and says whether they moved, if there are any to compare.
    #[inline]
    fn add_alternatives(&mut self, row: &mut Row<'a>, position: usize, logit: f64) -> Option<bool> {
        let Pair { a, b, .. } = row.pair;
        if keyed_by_text(a) != keyed_by_text(b) {
            return None;
        }
        let scored = || [scored_key(a, position), scored_key(b, position)];
        let found = self.lists.difference(scored, self.model.slack)?;
        let Difference {
            gap,
            freedom,
            moved,
            mass,
            ..
        } = found;
        row.moves.gaps.add(gap, logit, freedom, moved);
        self.band(row.pair.start() + position)
            .gaps
            .add(gap, logit, freedom, moved);
        row.gap_peak
            .offer(position, gap, logit / (freedom as f64).sqrt(), 0.0);
        self.predicted.add(found.best);

        let tally = &mut self.tally;
        tally.moved |= moved;
        tally.same_best += u64::from(found.same_best);
        tally.kl += found.kl;
        tally.stretch.spread += found.spread;
        tally.stretch.stretch += found.stretch;
        tally.stretch.scatter += found.scatter;
        tally.stretch.variance += found.spread * logit * logit;
        tally.stretch.bias += freedom as f64 * logit * logit / 2.0;
        if mass.0 > 0.0 {
            // Within a few percent this is the logarithm of the ratio, at less cost.
            let shift = 2.0 * (mass.1 - mass.0) / (mass.1 + mass.0);
            tally
                .shift
                .add(shift, logit * (1.0 - mass.0.min(mass.1)).max(0.0), logit);
        }
        Some(moved)
    }

    #[inline]
    fn band(&mut self, position: usize) -> &mut Moves {
        // An invalid run can have more alternatives than logprobs.
        let last = self.tally.bands.len() - 1;
        &mut self.tally.bands[(position / self.tally.band_width).min(last)]
    }
}
