//! How far honest rounding moves a value, and a sum of values. `docs/statistics.md` has the derivation.

use std::f64::consts::{PI, SQRT_2};
use std::ops::AddAssign;

use ledger_schemas::Precision;

use super::alternatives::Lists;
use super::rounding::{Rounding, significant_bits};

/// The chance that one test takes noise for drift, were noise exactly as large as the model allows.
const FALSE_ALARM: f64 = 1e-3;
/// The error that a forward pass leaves in a logit, in units of roundoff. Measured: 11 to 14, in both half formats.
const PASS_ERROR: f64 = 15.0;
/// In float32 the order of long sums outweighs the roundoff. Engines differ by up to a tenth of this.
const FLOAT32_ERROR: f64 = 1.0 / 8192.0;
/// A float32 rotary angle loses precision in proportion to its position.
const ERROR_PER_POSITION: f64 = 1.0 / (1u64 << 26) as f64;
/// The bias of a float32 softmax that adds a large vocabulary in order. llama.cpp's is 1.2e-4 at 49,152 tokens.
const NORMALISER_ERROR: f64 = 4e-4;
/// Large logits come from a large last hidden state, whose own rounding adds this share of a step.
const STATE_ERROR_PER_STEP: f64 = 0.28;
/// Where no grid can be read, logits are taken to be below this.
const ASSUMED_LOGIT: f64 = 64.0;
/// The step of logits below 256, which GPT-2's reach.
const COARSEST_BFLOAT16_STEP: f64 = 1.0;
/// The step of logits below 128. The next would be that of most models in bfloat16.
const COARSEST_FLOAT16_STEP: f64 = 1.0 / 16.0;
/// The mean of `|x|` for a standard Gaussian.
pub(super) const MEAN_OF_SIZE: f64 = 0.797_884_560_802_865_4;
/// The deviation of `|x|`. A Gaussian's is 0.6; real errors vary in scale from one position to the next.
const DEVIATION_OF_SIZE: f64 = 0.8;
/// A longer sequence is several passages, whose scales of noise average out.
const PASSAGE: f64 = 256.0;

/// The noise between two runs.
#[derive(Clone, Copy)]
pub(super) struct NoiseModel {
    precision: Precision,
    sides: [Rounding; 2],
    /// The deviation that two independent forward passes leave in a logit's difference.
    passes: f64,
    /// The coarsest step that each side is credited with.
    step_caps: [f64; 2],
    assumed_step: f64,
    /// What any value may move by, however small the logits' error.
    pub slack: f64,
}

impl NoiseModel {
    pub fn new(precision: Precision, a: Rounding, b: Rounding) -> Self {
        let half = precision > Precision::Float32;
        let roundoff = if half {
            0.5f64.powi(significant_bits(precision) as i32)
        } else {
            0.0
        };
        // A candidate cannot buy itself a wider limit by rounding more coarsely than its precision explains.
        let baseline = 2.0 * a.step.unwrap_or(0.0);
        let most = match precision {
            Precision::Bfloat16 => baseline.max(COARSEST_BFLOAT16_STEP),
            Precision::Float16 => baseline.max(COARSEST_FLOAT16_STEP),
            Precision::Float32 | Precision::Float64 => 0.0,
        };
        let decimal_place = a.decimal_place.max(b.decimal_place);
        Self {
            precision,
            sides: [a, b],
            passes: (SQRT_2 * PASS_ERROR * roundoff)
                .max(FLOAT32_ERROR)
                .hypot(decimal_place),
            step_caps: [a, b].map(|side| side.step.map_or(0.0, |step| (4.0 * step).min(most))),
            assumed_step: ASSUMED_LOGIT * roundoff,
            slack: NORMALISER_ERROR + decimal_place,
        }
    }

    /// The model to scale by a measurement, which covers whatever rounding does not show.
    pub fn unassuming(self) -> Self {
        Self {
            assumed_step: 0.0,
            ..self
        }
    }

    /// The least that a measurement may scale the model by: however alike repeats are, two float32 engines differ.
    pub fn least_scale(&self) -> f64 {
        FLOAT32_ERROR / 4.0 / self.passes
    }

    /// Whether the grid of the logits had to be assumed, in a precision where it matters.
    pub fn assumed_step(&self) -> Option<f64> {
        (self.assumed_step > 0.0 && self.sides.iter().all(|side| side.step.is_none()))
            .then_some(self.assumed_step)
    }

    /// The share of a typical logit's variance that the forward passes cause. It varies with the model, the text and
    /// the token, whereas the last rounding is known.
    pub fn share_of_passes(&self) -> f64 {
        let (passes, rounding) = self.variances(&Lists::default(), 0);
        passes / (passes + rounding)
    }

    /// The deviation of the difference in one logit, at this position of the context.
    #[inline]
    pub fn logit(&self, lists: &Lists, position: usize) -> f64 {
        let (passes, rounding) = self.variances(lists, position);
        (passes + rounding).sqrt()
    }

    #[inline]
    fn variances(&self, lists: &Lists, position: usize) -> (f64, f64) {
        let step = |side: usize, list| {
            let (rounding, cap) = (&self.sides[side], self.step_caps[side]);
            let typical = rounding.step?;
            let seen = if cap > 0.0 {
                rounding.step_at(list).filter(|step| step.is_finite())
            } else {
                None
            };
            Some(seen.unwrap_or(typical).min(cap))
        };
        let hidden = |side: usize, other: f64| if self.sides[side].legible { 0.0 } else { other };
        let (a, b) = match (step(0, &lists.a), step(1, &lists.b)) {
            (Some(a), Some(b)) => (a, b),
            (Some(a), None) => (a, hidden(1, a)),
            (None, Some(b)) => (hidden(0, b), b),
            (None, None) => (self.assumed_step, self.assumed_step),
        };
        let passes =
            self.passes.max(STATE_ERROR_PER_STEP * a.max(b)) + ERROR_PER_POSITION * position as f64;
        (passes * passes, (a * a + b * b) / 12.0)
    }

    /// The deviation of the difference in a token's logprob, given that of a logit.
    ///
    /// The error of a logprob is its logit's, less the probability-weighted mean of all logits' errors. That has
    /// a deviation of at most `√2 (1 - p)` logit errors. Improbable tokens are unlike the rest, and err a little more.
    #[inline]
    pub fn token(&self, logit: f64, logprob: f64) -> f64 {
        let size = -logprob.min(0.0);
        let improbability = if size < 1e-3 {
            size
        } else {
            1.0 - f64::from((-size as f32).exp())
        };
        self.with_storage(
            logit * SQRT_2 * improbability * (1.0 + size.min(25.0) / 50.0),
            size,
        )
    }

    /// The same for a sum of logprobs, over `tokens` tokens if their number is known.
    pub fn sum(&self, logit: f64, sum: f64, tokens: Option<usize>) -> f64 {
        // (1 - p)² is at most 0.41 |ln p|, which bounds the sum of squares even where the length is unknown.
        let squares =
            (0.41 * sum.abs()).min(tokens.map_or(f64::INFINITY, |tokens| tokens as f64 * 1.5));
        // Noise lowers each logprob by half its variance, and that adds up in a line, not as a root.
        self.with_storage(
            logit * (2.0 * squares).sqrt() + logit * logit * squares / 2.0,
            sum.abs(),
        )
    }

    /// Adds the rounding of the value itself, where it is stored in a half format that the precision allows.
    #[inline]
    fn with_storage(&self, deviation: f64, size: f64) -> f64 {
        let formats = self
            .sides
            .iter()
            .filter_map(|side| side.stored_as)
            .filter(|&format| format <= self.precision);
        formats.fold(deviation, |deviation, format| {
            let step = size * 0.5f64.powi(significant_bits(format) as i32 - 1);
            deviation.hypot(step / 12f64.sqrt())
        })
    }
}

/// Why errors average out more slowly than independent ones would.
#[derive(Clone, Copy)]
pub(super) struct Dependence {
    /// How many times each context occurs.
    pub repeats: f64,
    /// The relative deviation of the scale of noise, from one passage to the next.
    pub by_passage: f64,
    /// The relative deviation of its mean over all positions, which is large if they are all alike.
    pub overall: f64,
}

/// A sum of absolute differences, beside the noise that the model expects of them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sizes {
    pub count: u64,
    pub observed: f64,
    /// The sum of the model's deviations.
    pub expected: f64,
    /// The same, over the positions at which anything moved.
    pub expected_where_moved: f64,
    /// The sum of the variances of the sizes.
    variance: f64,
    largest_variance: f64,
    /// The sum over passages of their `expected`, squared.
    sequence_squares: f64,
}

impl Sizes {
    /// Adds a size that averages `freedom` independent errors of the given deviation.
    #[inline]
    pub fn add(&mut self, size: f64, deviation: f64, freedom: usize, moved: bool) {
        let variance = deviation * deviation / freedom as f64;
        self.count += 1;
        self.observed += size;
        self.expected += deviation;
        self.expected_where_moved += if moved { deviation } else { 0.0 };
        self.variance += variance;
        self.largest_variance = self.largest_variance.max(variance);
    }

    /// Marks all that was added as one sequence.
    pub fn close_sequence(&mut self) {
        self.sequence_squares =
            self.expected * self.expected * (PASSAGE / self.count.max(1) as f64).min(1.0);
    }

    pub fn mean(&self) -> f64 {
        self.observed / self.count.max(1) as f64
    }

    /// The largest mean that the model explains, when `trials` such means are tested.
    ///
    /// A sum of heavy-tailed terms is large either because many are a little large, or because one is very large.
    /// The bound allows for whichever reaches further.
    pub fn bound(&self, trials: usize, dependence: Dependence) -> f64 {
        let Dependence {
            repeats,
            by_passage,
            overall,
        } = dependence;
        let of_scale = (by_passage.powi(2) * self.sequence_squares * repeats)
            .max((overall * self.expected).powi(2));
        let variance =
            DEVIATION_OF_SIZE.powi(2) * self.variance * repeats + MEAN_OF_SIZE.powi(2) * of_scale;
        let many = gaussian_reach(trials as f64) * variance.sqrt();
        let one = repeats
            * tail_reach(trials as f64 * self.count as f64 / repeats)
            * self.largest_variance.sqrt();
        (MEAN_OF_SIZE * self.expected + many.max(one)) / self.count.max(1) as f64
    }

    /// How many times the model's noise was seen where anything moved, and the relative error of that estimate.
    pub fn measured_scale(&self) -> Option<(f64, f64)> {
        let expected = MEAN_OF_SIZE * self.expected_where_moved;
        let variance = self.variance * self.expected_where_moved / self.expected;
        (self.observed > 0.0 && expected > 0.0).then(|| {
            (
                self.observed / expected,
                DEVIATION_OF_SIZE * variance.sqrt() / expected,
            )
        })
    }
}

impl AddAssign for Sizes {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.observed += other.observed;
        self.expected += other.expected;
        self.expected_where_moved += other.expected_where_moved;
        self.variance += other.variance;
        self.largest_variance = self.largest_variance.max(other.largest_variance);
        self.sequence_squares += other.sequence_squares;
    }
}

/// The deviations that the largest of `trials` Gaussian draws exceeds with chance [`FALSE_ALARM`].
pub(super) fn gaussian_reach(trials: f64) -> f64 {
    let twice_log = 2.0 * (trials.max(1.0) / FALSE_ALARM).ln();
    (twice_log - (2.0 * PI * twice_log).ln()).sqrt()
}

/// The same for Student's t with six degrees of freedom, whose tail is `20 / x⁶` at unit variance.
pub(super) fn tail_reach(trials: f64) -> f64 {
    (20.0 * trials.max(1.0) / FALSE_ALARM).powf(1.0 / 6.0)
}
