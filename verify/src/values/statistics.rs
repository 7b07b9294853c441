//! The sums that one pass over two runs gathers, for the tests, the causes and the plots.

use super::divergence::{Divergence, Kind};
use super::errors::ErrorSum;
use super::join::Pair;

/// Most differences between float32 runs are smaller, and few of those between float16 runs.
const FLOAT32_DIFFERENCE: f64 = 2e-5;

/// The differences in some set of positions.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Deltas {
    /// Of the scored values.
    pub scored: ErrorSum,
    /// Of the gaps between alternatives.
    pub gaps: ErrorSum,
    /// The largest of a scored value.
    pub largest: f64,
}

impl std::ops::AddAssign for Deltas {
    fn add_assign(&mut self, other: Self) {
        self.scored += other.scored;
        self.gaps += other.gaps;
        self.largest = self.largest.max(other.largest);
    }
}

/// The one difference that is furthest beyond its noise.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Peak {
    pub position: usize,
    pub size: f64,
    pub deviation: f64,
    /// Its size in deviations, once the floor is taken off.
    excess: f64,
}

impl Peak {
    /// Takes this difference if it is the worst so far.
    #[inline]
    pub(super) fn offer(&mut self, position: usize, size: f64, deviation: f64, floor: f64) {
        let deviation = deviation.max(1e-12);
        let is_worse = size - floor > self.excess * deviation;
        let is_largest_below_floor = self.excess == 0.0 && size > self.size;
        if is_worse || is_largest_below_floor {
            let excess = (size - floor).max(0.0) / deviation;
            *self = Self {
                position,
                size,
                deviation,
                excess,
            };
        }
    }
}

/// The differences in one sequence.
pub(crate) struct SequenceDeltas<'a> {
    pub pair: Pair<'a>,
    pub deltas: Deltas,
    pub scored_peak: Peak,
    pub gap_peak: Peak,
    /// Of the tokens that the caller named.
    pub target_peak: Peak,
    /// The largest difference in a scored or named token; for a sum of known length, its part for one token.
    pub largest_per_token: f64,
    pub divergence: Option<Divergence>,
}

impl<'a> SequenceDeltas<'a> {
    pub(super) fn new(pair: Pair<'a>) -> Self {
        Self {
            pair,
            deltas: Deltas::default(),
            scored_peak: Peak::default(),
            gap_peak: Peak::default(),
            target_peak: Peak::default(),
            largest_per_token: 0.0,
            divergence: None,
        }
    }
}

/// Sums for the regression of the change in the gaps on the gaps, which finds a temperature.
#[derive(Default)]
pub(super) struct SlopeSums {
    /// How many independent gaps there are.
    pub freedom: usize,
    /// The sum of squares of the centred values.
    pub spread: f64,
    /// The sum of the centred values times their changes.
    pub covariation: f64,
    /// The sum of squares of those changes.
    pub scatter: f64,
    /// The variance of `covariation` under noise alone.
    pub variance: f64,
    /// The most by which noise on one side alone can bias `covariation`.
    pub bias: f64,
}

/// Sums of the signed shift in the probability of the listed tokens, which finds a renormalisation.
#[derive(Default)]
pub(super) struct ShiftSums {
    pub count: u64,
    pub sum: f64,
    pub deviations: f64,
    pub variance: f64,
    pub bias: f64,
}

impl ShiftSums {
    #[inline]
    pub fn add(&mut self, shift: f64, deviation: f64, logit: f64) {
        self.count += 1;
        self.sum += shift;
        self.deviations += deviation;
        self.variance += deviation * deviation;
        // Noise lowers a logprob by half its variance, and raises that of a token chosen for being the best.
        self.bias += deviation * logit;
    }
}

/// Sums of the signed differences of summed scores, which find a token that only one side scored.
#[derive(Default)]
pub(super) struct OffsetSums {
    pub count: u64,
    pub sum: f64,
    pub squares: f64,
    /// The deviations of the tokens that the sequences may have in common.
    pub shared_deviations: f64,
    /// How far two runs of one precision may differ in one direction.
    pub bias: f64,
}

/// Counts of the tokens that are uncertain enough to move whenever their logits do.
#[derive(Default)]
pub(super) struct UncertainTokens {
    pub moved: u64,
    /// Those that moved by less than a half precision moves one.
    pub barely_moved: u64,
    /// Those that follow a token that moved, in its sequence.
    pub downstream: u64,
    /// Those of them that did not move at all.
    pub equal_downstream: u64,
}

impl UncertainTokens {
    #[inline]
    pub fn add(&mut self, delta: f64, follows_a_move: bool) {
        self.moved += u64::from(delta != 0.0);
        self.barely_moved += u64::from(delta != 0.0 && delta.abs() < FLOAT32_DIFFERENCE);
        self.downstream += u64::from(follows_a_move);
        self.equal_downstream += u64::from(follows_a_move && delta == 0.0);
    }
}

/// All that one pass finds.
#[derive(Default)]
pub(crate) struct Statistics<'a> {
    /// The pairs in which anything was compared.
    pub sequences: Vec<SequenceDeltas<'a>>,
    pub total: Deltas,
    /// Of the tokens that the caller named, by position.
    pub targets: ErrorSum,
    /// By position in the context.
    pub(super) bands: Vec<Deltas>,
    pub(super) band_width: usize,
    /// The absolute differences of scored values that are not zero.
    pub(super) sizes: Vec<f32>,
    /// Their sum with signs, and how many of them are rises.
    pub(super) signed_sum: f64,
    pub(super) rises: u64,
    pub(super) uncertain: UncertainTokens,
    pub(super) slope: SlopeSums,
    pub(super) shift: ShiftSums,
    pub(super) offset: OffsetSums,
    /// At how many positions both sides rank one token first.
    pub(super) same_best: u64,
    pub(super) kl: f64,
    /// Whether any value, alternative or output differs.
    pub moved: bool,
    /// How many pairs were compared by their outputs alone, and were equal.
    pub equal_outputs: u64,
    /// How many times each context occurs, on average. Repeats of one context share their errors.
    pub(super) repeats: f64,
    /// How many kinds of position there are, judged by the tokens that precede them and that they predict.
    pub(super) variety: f64,
    pub other_prompts: Vec<Pair<'a>>,
    /// The pairs whose callers named other tokens.
    pub other_targets: Vec<Pair<'a>>,
    pub cut_short: Vec<Pair<'a>>,
    /// The pairs of which only one side has values, or whose values are of kinds that cannot be compared.
    pub one_sided: Vec<Pair<'a>>,
    /// The pairs with equal tokens and different text.
    pub other_text: Vec<Pair<'a>>,
}

impl<'a> Statistics<'a> {
    /// How many scores, lists of alternatives and lists of targets were compared.
    pub fn number_count(&self) -> u64 {
        self.total.scored.count + self.total.gaps.count + self.targets.count
    }

    pub fn divergences(&self) -> impl Iterator<Item = (Pair<'a>, Divergence)> {
        self.sequences
            .iter()
            .filter_map(|sequence| Some((sequence.pair, sequence.divergence?)))
    }

    pub fn count_divergences(&self, kind: Kind) -> usize {
        self.divergences()
            .filter(|(_, divergence)| divergence.kind == kind)
            .count()
    }
}
