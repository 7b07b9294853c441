//! How far honest rounding moves a value, and a sum of values.
//!
//! **A logit** has two errors. The forward pass leaves one that is a multiple of the unit roundoff *u*, which is 2⁻⁸ in
//! bfloat16 and 2⁻¹¹ in float16. The multiple is about 12 in both formats on SmolLM2 and distilgpt2; the model allows
//! 15 for each side, and takes the sides as independent. The logit is then rounded to a grid of step *s*, which adds a
//! variance of *s*²/12. So the difference of one logit between two runs has the variance
//!
//! `σ² = max(√2 · 15u, 0.28 · max(s_A, s_B))² + (s_A² + s_B²) / 12`
//!
//! The step is read from the readout at each position, as the largest power of two that divides the gaps between the
//! alternatives. In bfloat16 it is 0.125 for SmolLM2 and 0.5 for GPT-2, whose large logits also make its pass noisier:
//! that is the term in 0.28. Where neither side shows a grid, the step of logits just below 64 is assumed, and the
//! report says so. A temperature below 1 magnifies the step and the error, in values that were taken after it.
//!
//! **Long contexts** are noisier. Beyond 2,048 tokens the pass's error grows as the fourth root of the context, in half
//! precision. Qwen3-14B at 10,000 tokens, on A100s and H100s, has σ = 0.135, and the model gives 0.126. Where a readout
//! shows a grid and gives no prompt, the prompt is taken to have 8,192 tokens, and the report says so.
//!
//! **A mixture of experts** routes each token by a comparison of scores. A near-tie flips with a chance in proportion
//! to the pass's error *e*, and then moves the logits by an amount that does not depend on *e*. So routing adds a
//! variance in proportion to *e*: the model takes 0.6 *e*, which is 0.22² in bfloat16. Another expert also scales all
//! the gaps of a position together, by a factor of variance 0.005 *e*, or 2%. Kimi-K2 at 116,000 tokens has σ = 0.23,
//! and the model gives 0.25.
//!
//! In float32 the order of long sums matters more than *u*, and σ is 2⁻¹³: about ten times what transformers, vLLM and
//! llama.cpp differ by. It grows by 2⁻²⁶ a position, for the rounding of rotary angles. Every logprob may also move by
//! 0.0004, for the bias of a float32 softmax over a large vocabulary.
//!
//! **A logprob** is a logit less the normaliser, whose error is the probability-weighted mean of all logits' errors.
//! For a token of probability *p* the deviation is therefore at most √2 (1 − *p*) σ. A confident token hardly moves,
//! and an improbable one moves most; the model adds 2% for each nat of improbability, up to 50%.
//!
//! **A summed score** has the root sum of squares of its tokens' deviations. Since (1 − *p*)² ≤ 0.41 |ln *p*|, the sum
//! itself bounds that, even where the number of tokens is unknown. Values that are themselves stored in half precision,
//! as lm-evaluation-harness's are, or printed with three to six decimals, get that rounding as well.
//!
//! **The gaps between alternatives** are free of the normaliser, and show σ directly at every position, however
//! confident. They are the most sensitive statistic, so record alternatives where you can. A token that has left the
//! list counts by how far it must have fallen.

use std::f64::consts::SQRT_2;

use ledger_schemas::Precision;

use super::alternatives::{List, Lists};
use super::join::Pair;
use super::rounding::{Rounding, significant_bits};

/// The error that a forward pass leaves in a logit, in units of roundoff. Measured: 11 to 14, in both half formats.
const PASS_ERROR: f64 = 15.0;
/// That was measured on contexts up to this long. Beyond it, the error grows as the fourth root of the context,
/// which was fitted to one model at 10,000 tokens.
const SHORT_CONTEXT: f64 = 2048.0;
/// The length of a prompt that a sequence gives no sign of.
const ASSUMED_PROMPT: usize = 8192;
/// The variance that a mixture of experts adds to a logit, for each nat of the pass's error. A near-tie in routing
/// flips with a chance in proportion to that error, and then moves the logit by an amount that does not depend on
/// it. Measured on one model in bfloat16: 0.5.
const ROUTING_VARIANCE: f64 = 0.6;
/// Another expert also changes the length of the last hidden state, which scales all the gaps of one position. This is
/// the variance of that factor, for each nat of the pass's error. On the same model its deviation was 2%.
const ROUTING_GAIN_VARIANCE: f64 = 0.005;
/// In float32 the order of long sums outweighs the roundoff. Engines differ by up to a tenth of this.
const FLOAT32_ERROR: f64 = 1.0 / 8192.0;
/// A float32 rotary angle loses precision in proportion to its position.
const ERROR_PER_POSITION: f64 = 1.0 / (1u64 << 26) as f64;
/// The bias of a float32 softmax that adds a large vocabulary in order. llama.cpp's is 1.2e-4 at 49,152 tokens.
const NORMALISER_ERROR: f64 = 4e-4;
/// Large logits come from a large last hidden state, whose own rounding adds this fraction of a step.
const STATE_ERROR_PER_STEP: f64 = 0.28;
/// Where no grid can be read, logits are taken to be below this.
const ASSUMED_LOGIT: f64 = 64.0;
/// The step of logits below 256, which GPT-2's reach.
const COARSEST_BFLOAT16_STEP: f64 = 1.0;
/// The step of logits below 128. The next would be that of most models in bfloat16.
const COARSEST_FLOAT16_STEP: f64 = 1.0 / 16.0;
/// At one position the step may seem this many times the run's median, by large logits. More is chance.
const STEP_OVER_MEDIAN: f64 = 4.0;
/// Improbable tokens are unlike the rest, and err more: by this fraction for each nat, up to the most.
const ERROR_PER_NAT: f64 = 0.02;
const MOST_FOR_IMPROBABILITY: f64 = 0.5;
/// `(1 - p)²` is at most this times `|ln p|`.
const DOUBT_PER_NAT: f64 = 0.41;
/// Two kernels of one precision differ in the variance of their error by up to this fraction.
const VARIANCE_BETWEEN_KERNELS: f64 = 1.0 / 3.0;

/// What is known or assumed of how the baseline was computed.
#[derive(Clone, Copy)]
pub(super) struct Conditions {
    pub precision: Precision,
    /// Whether the model is a mixture of experts.
    pub experts: bool,
    /// Whether to assume a grid and a long prompt where the values show neither. A measured limit needs no such
    /// allowance.
    pub cautious: bool,
    /// Whether the limit is already widened for a server of which nothing is known, its prompts included.
    pub unknown_server: bool,
}

/// The noise between two runs.
#[derive(Clone, Copy)]
pub(super) struct NoiseModel {
    precision: Precision,
    sides: [Rounding; 2],
    /// The deviation that two independent forward passes leave in a logit's difference, in a short context.
    pass_error: f64,
    routing_variance: f64,
    /// The variance of the factor by which all the gaps of one position are scaled.
    pub gain_variance: f64,
    /// The coarsest step that each side is credited with.
    step_caps: [f64; 2],
    assumed_step: f64,
    assumed_prompt: usize,
    /// What any value may move by, however small the logits' error.
    pub floor: f64,
}

/// The variance of the difference in one logit, by its source.
struct Variances {
    forward_pass: f64,
    last_rounding: f64,
}

impl NoiseModel {
    pub fn new(conditions: Conditions, sides: [Rounding; 2]) -> Self {
        let Conditions {
            precision,
            experts,
            cautious,
            unknown_server,
        } = conditions;
        let [a, b] = sides;
        let (roundoff, coarsest_step) = match precision {
            Precision::Bfloat16 => (unit_roundoff(precision), COARSEST_BFLOAT16_STEP),
            Precision::Float16 => (unit_roundoff(precision), COARSEST_FLOAT16_STEP),
            Precision::Float32 | Precision::Float64 => (0.0, 0.0),
        };
        let is_half = roundoff > 0.0;
        // A candidate cannot buy itself a wider limit by rounding more coarsely than its precision explains.
        let most = if is_half {
            coarsest_step.max(2.0 * a.step.unwrap_or(0.0))
        } else {
            0.0
        };
        let step_caps = sides.map(|side| (STEP_OVER_MEDIAN * side.step.unwrap_or(0.0)).min(most));

        let raw_error = (SQRT_2 * PASS_ERROR * roundoff).max(FLOAT32_ERROR);
        let routed_error = if experts { raw_error } else { 0.0 };
        let decimal_place = a.decimal_place.max(b.decimal_place);
        // An assumed grid widens the limit as much as an assumed prompt would, so only one is allowed for.
        let shows_grid = a.step.is_some() || b.step.is_some();
        let assumes_step = cautious && !shows_grid;
        let assumes_prompt = cautious && is_half && shows_grid && !unknown_server;
        Self {
            precision,
            sides,
            pass_error: (raw_error * a.magnification).hypot(decimal_place),
            routing_variance: ROUTING_VARIANCE * routed_error * a.magnification.powi(2),
            gain_variance: ROUTING_GAIN_VARIANCE * routed_error,
            step_caps,
            assumed_step: if assumes_step {
                ASSUMED_LOGIT * roundoff * a.magnification
            } else {
                0.0
            },
            assumed_prompt: if assumes_prompt { ASSUMED_PROMPT } else { 0 },
            floor: NORMALISER_ERROR + decimal_place,
        }
    }

    /// The least that a measurement may scale the model by: however alike repeats are, two float32 engines differ.
    pub fn least_scale(&self) -> f64 {
        FLOAT32_ERROR / 4.0 / self.pass_error.hypot(self.routing_variance.sqrt())
    }

    /// The step of the logits' grid, if it had to be assumed in a precision where it matters.
    pub fn assumed_step(&self) -> Option<f64> {
        (self.assumed_step > 0.0).then_some(self.assumed_step)
    }

    /// The length that is assumed of an unknown prompt, in a precision where it matters.
    pub fn assumed_prompt(&self) -> Option<usize> {
        (self.assumed_prompt > 0).then_some(self.assumed_prompt)
    }

    /// How many tokens precede the first scored one, known or assumed.
    pub fn prompt_length(&self, pair: Pair<'_>) -> usize {
        pair.prompt_length().unwrap_or(self.assumed_prompt)
    }

    /// The fraction of a typical logit's variance that the forward passes cause. It varies with the model, the text
    /// and the token, whereas the last rounding is known.
    pub fn fraction_from_passes(&self) -> f64 {
        let variances = self.variances(&Lists::default(), 0);
        variances.forward_pass / (variances.forward_pass + variances.last_rounding)
    }

    /// The deviation of the difference in one logit, after `context` tokens. `lists` holds the alternatives there.
    #[inline]
    pub fn logit(&self, lists: &Lists, context: usize) -> f64 {
        let variances = self.variances(lists, context);
        (variances.forward_pass + variances.last_rounding).sqrt()
    }

    #[inline]
    fn variances(&self, lists: &Lists, context: usize) -> Variances {
        let [step_a, step_b] = self.steps(lists);
        let context = context as f64;
        let mut pass_error = self.pass_error;
        if self.precision > Precision::Float32 && context > SHORT_CONTEXT {
            pass_error *= (context / SHORT_CONTEXT).sqrt().sqrt();
        }
        let state_error = STATE_ERROR_PER_STEP * step_a.max(step_b);
        let error = pass_error.max(state_error) + ERROR_PER_POSITION * context;
        Variances {
            forward_pass: error * error + self.routing_variance,
            last_rounding: rounding_variance(step_a) + rounding_variance(step_b),
        }
    }

    /// The step of each side's logits at one position.
    #[inline]
    fn steps(&self, lists: &Lists) -> [f64; 2] {
        // A side whose grid could not show is taken to have the other's.
        let unseen = |side: usize, other: f64| {
            if self.sides[side].grid_is_detectable {
                0.0
            } else {
                other
            }
        };
        match (self.step(0, &lists.a), self.step(1, &lists.b)) {
            (Some(a), Some(b)) => [a, b],
            (Some(a), None) => [a, unseen(1, a)],
            (None, Some(b)) => [unseen(0, b), b],
            (None, None) => [self.assumed_step; 2],
        }
    }

    #[inline]
    fn step(&self, side: usize, list: &List) -> Option<f64> {
        let (rounding, cap) = (&self.sides[side], self.step_caps[side]);
        let median = rounding.step?;
        if cap == 0.0 {
            return Some(0.0);
        }
        let here = rounding.step_at(list).filter(|step| step.is_finite());
        Some(here.unwrap_or(median).min(cap))
    }

    /// The deviation of the difference in a token's logprob, given that of a logit.
    ///
    /// The error of a logprob is its logit's, less the probability-weighted mean of all logits' errors. That has
    /// a deviation of at most `√2 (1 - p)` logit errors.
    #[inline]
    pub fn token(&self, logit: f64, logprob: f64) -> f64 {
        let nats = -logprob.min(0.0);
        // float32's `exp` is faster, but cannot give `1 - p` for a nearly certain token.
        let doubt = if nats < 1e-3 {
            nats
        } else {
            1.0 - f64::from((-nats as f32).exp())
        };
        let for_improbability = 1.0 + (ERROR_PER_NAT * nats).min(MOST_FOR_IMPROBABILITY);
        self.with_storage(logit * SQRT_2 * doubt * for_improbability, nats)
    }

    /// The same for a sum of logprobs, whose tokens have this much [`doubt`].
    pub fn sum(&self, logit: f64, sum: f64, doubt: f64) -> f64 {
        // Noise lowers each logprob by half its variance, and that adds up in a line, not as a root.
        let loss = logit * logit * doubt / 2.0;
        self.with_storage(logit * (2.0 * doubt).sqrt() + loss, sum.abs())
    }

    /// How far a sum may move in one direction between two runs of one precision. Both lose about as much to noise.
    pub fn bias_at_one_precision(&self, context: usize, doubt: f64) -> f64 {
        let variance_of_one_run = self.variances(&Lists::default(), context).forward_pass / 2.0;
        doubt * (VARIANCE_BETWEEN_KERNELS * variance_of_one_run / 2.0 + self.floor)
    }

    /// Adds the rounding of the value itself, where it is stored in a half format that the precision allows.
    #[inline]
    fn with_storage(&self, mut deviation: f64, size: f64) -> f64 {
        for side in &self.sides {
            if let Some(format) = side.stored_as
                && format <= self.precision
            {
                let step = 2.0 * unit_roundoff(format) * size;
                deviation = deviation.hypot(rounding_variance(step).sqrt());
            }
        }
        deviation
    }
}

/// A bound on the sum of `(1 - p)²` over the tokens of a summed score, which holds even if their number is unknown.
pub(super) fn doubt(sum: f64, tokens: Option<usize>) -> f64 {
    let by_size = DOUBT_PER_NAT * sum.abs();
    match tokens {
        Some(tokens) => by_size.min(tokens as f64 * (1.0 + MOST_FOR_IMPROBABILITY)),
        None => by_size,
    }
}

fn unit_roundoff(precision: Precision) -> f64 {
    0.5f64.powi(significant_bits(precision) as i32)
}

/// The variance of rounding to a grid.
#[inline]
fn rounding_variance(step: f64) -> f64 {
    step * step / 12.0
}
