//! The order of every sum, and the definition of each step that works along one row.
//!
//! A sum has one of two orders. Where there are many outputs to work on at once, it is a [`dot`]. Where a row gives
//! one number, the terms are dealt to lanes, which a SIMD register or a GPU warp holds. Each starts from +0, so further
//! terms that are zero change no bit.

use crate::math::{Fma, exp, larger};

/// The number of terms in one chain of a [`dot`], and of key positions in one block of attention.
pub const BLOCK: usize = 256;
/// The number of lanes in the sums of norms and of attention weights.
pub const LANES: usize = 32;
/// The number of lanes in the sum over the vocabulary.
pub const VOCABULARY_LANES: usize = 256;
/// Added to the sum of squares of a query or key in the delta rule.
pub const DELTA_EPSILON: f32 = 1e-6;

/// A chain of FMAs from +0 over each block of terms; the blocks are added in turn to +0.
pub fn dot<F: Fma>(terms: usize, term: impl Fn(usize) -> (f32, f32)) -> f32 {
    let chain = |start: usize| {
        (start..terms.min(start + BLOCK))
            .map(&term)
            .fold(0.0, |sum, (a, b)| F::fma(a, b, sum))
    };
    (0..terms)
        .step_by(BLOCK)
        .fold(0.0, |total, start| total + chain(start))
}

/// Folds value `i` into lane `i % N`, in order. Then joins lane `i + half` to lane `i`, halving until one is left.
#[inline(always)]
fn by_lanes<T: Copy, const N: usize>(
    values: &[f32],
    start: T,
    fold: impl Fn(T, f32) -> T,
    join: impl Fn(T, T) -> T,
) -> T {
    let mut lanes = [start; N];
    let (whole, rest) = values.as_chunks::<N>();
    for chunk in whole {
        for lane in 0..N {
            lanes[lane] = fold(lanes[lane], chunk[lane]);
        }
    }
    for (lane, &value) in lanes.iter_mut().zip(rest) {
        *lane = fold(*lane, value);
    }
    let mut half = N / 2;
    while half > 0 {
        for lane in 0..half {
            lanes[lane] = join(lanes[lane], lanes[lane + half]);
        }
        half /= 2;
    }
    lanes[0]
}

/// The sum, by lanes.
#[inline(always)]
pub fn sum(values: &[f32]) -> f32 {
    by_lanes::<f32, LANES>(values, 0.0, |sum, x| sum + x, |a, b| a + b)
}

/// The sum of squares, by lanes, each a chain of FMAs.
#[inline(always)]
pub fn sum_of_squares<F: Fma>(values: &[f32]) -> f32 {
    by_lanes::<f32, LANES>(values, 0.0, |sum, x| F::fma(x, x, sum), |a, b| a + b)
}

/// The largest value that is not NaN, or -∞. Adding +0 turns -0 into +0, so any order gives these bits.
#[inline(always)]
pub fn max(values: &[f32]) -> f32 {
    by_lanes::<f32, LANES>(values, f32::NEG_INFINITY, larger, larger) + 0.0
}

/// The sum of `exp(logit - max)`, each widened to `f64`, by lanes.
#[inline(always)]
pub fn normaliser<F: Fma>(logits: &[f32], max: f32) -> f64 {
    by_lanes::<f64, VOCABULARY_LANES>(
        logits,
        0.0,
        #[inline(always)]
        |sum, logit| sum + f64::from(exp::<F>(logit - max)),
        |a, b| a + b,
    )
}

/// `x / √(mean(x²) + ε) ⊙ weight`.
#[inline(always)]
pub fn rms_norm<F: Fma>(x: &[f32], weight: &[f32], epsilon: f32, out: &mut [f32]) {
    let inverse = 1.0 / (sum_of_squares::<F>(x) / x.len() as f32 + epsilon).sqrt();
    for ((out, &x), &weight) in out.iter_mut().zip(x).zip(weight) {
        *out = (x * inverse) * weight;
    }
}

/// `d / √(mean(d²) + ε) ⊙ weight + bias`, with `d = x - mean(x)`.
#[inline(always)]
pub fn layer_norm<F: Fma>(x: &[f32], weight: &[f32], bias: &[f32], epsilon: f32, out: &mut [f32]) {
    let mean = sum(x) / x.len() as f32;
    for (out, &x) in out.iter_mut().zip(x) {
        *out = x - mean;
    }
    let inverse = 1.0 / (sum_of_squares::<F>(out) / x.len() as f32 + epsilon).sqrt();
    for ((out, &weight), &bias) in out.iter_mut().zip(weight).zip(bias) {
        *out = F::fma(*out * inverse, weight, bias);
    }
}

/// `x / √(Σx² + ε) × scale`: a key of the delta rule with a scale of 1, or a query with `1 / √len`.
#[inline(always)]
pub fn unit_length<F: Fma>(x: &[f32], scale: f32, out: &mut [f32]) {
    let inverse = 1.0 / (sum_of_squares::<F>(x) + DELTA_EPSILON).sqrt();
    for (out, &x) in out.iter_mut().zip(x) {
        *out = (x * inverse) * scale;
    }
}

/// Rotates the pairs `(i, i + n)` of `head`. `cos_sin` is n cosines, then n sines.
#[inline(always)]
pub fn rotate<F: Fma>(head: &mut [f32], cos_sin: &[f32]) {
    let (cosines, sines) = cos_sin.split_at(cos_sin.len() / 2);
    let (firsts, seconds) = head.split_at_mut(cosines.len());
    for (((x, y), &cos), &sin) in firsts.iter_mut().zip(seconds).zip(cosines).zip(sines) {
        (*x, *y) = (F::fma(*x, cos, -(*y * sin)), F::fma(*y, cos, *x * sin));
    }
}

/// The largest score and the sum of `exp(score - max)`, over one block of keys or over all blocks so far.
#[derive(Clone, Copy, Debug)]
pub struct Mass {
    /// The largest score.
    pub max: f32,
    /// The sum of the weights.
    pub sum: f32,
}

impl Mass {
    /// Before the first block, whose weighted values are zeros.
    pub const NONE: Self = Self {
        max: f32::NEG_INFINITY,
        sum: 0.0,
    };

    /// Before the first block, for a head whose sink has this logit. A sink takes a weight, and has no value.
    #[inline(always)]
    pub fn of_sink(logit: Option<f32>) -> Self {
        logit.map_or(Self::NONE, |max| Self { max, sum: 1.0 })
    }

    /// Takes in the next block, and adds its weighted values to `values`.
    #[inline(always)]
    pub fn merge<F: Fma>(&mut self, values: &mut [f32], block: Self, block_values: &[f32]) {
        let max = larger(self.max, block.max);
        let (old, new) = (exp::<F>(self.max - max), exp::<F>(block.max - max));
        *self = Self {
            max,
            sum: F::fma(self.sum, old, block.sum * new),
        };
        for (value, &block_value) in values.iter_mut().zip(block_values) {
            *value = F::fma(*value, old, block_value * new);
        }
    }
}
