//! Functions of one `f32`, built from correctly rounded operations alone. Every constant here is part of the format.
//!
//! They have no branches, only selections, so that a loop over them becomes SIMD code.

use crate::Activation;

/// A way to compute `a * b + c` with one rounding. All ways give the same bits.
pub trait Fma {
    /// `a * b + c`.
    fn fma(a: f32, b: f32, c: f32) -> f32;
}

/// For any processor. `f32::mul_add` will not do: without the instruction, it misrounds subnormal results.
pub struct Software;

impl Fma for Software {
    #[inline(always)]
    fn fma(a: f32, b: f32, c: f32) -> f32 {
        // The product is exact in f64, and TwoSum recovers the error of the addition.
        let (product, c) = (f64::from(a) * f64::from(b), f64::from(c));
        let sum = product + c;
        let part = sum - product;
        let error = (product - (sum - part)) + (c - part);
        // Rounding to odd keeps an inexact sum from looking like a tie when it is rounded again.
        let bits = sum.to_bits();
        let moves = error != 0.0 && sum.is_finite() && bits & 1 == 0;
        let odd = if (error > 0.0) == (sum > 0.0) {
            bits.wrapping_add(1)
        } else {
            bits.wrapping_sub(1)
        };
        f64::from_bits(if moves { odd } else { bits }) as f32
    }
}

/// The larger value; `best` if they are equal or `value` is NaN. `f32::max` differs between processors at zero.
#[inline(always)]
pub fn larger(best: f32, value: f32) -> f32 {
    if value > best { value } else { best }
}

/// Horner's rule, from the highest power down.
#[inline(always)]
fn polynomial<F: Fma, const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for &coefficient in &coefficients[1..] {
        sum = F::fma(sum, x, coefficient);
    }
    sum
}

/// eˣ, within one unit in the last place.
#[inline(always)]
pub fn exp<F: Fma>(x: f32) -> f32 {
    /// 1.5 × 2²³: adding it leaves the nearest integer in the low bits.
    const SHIFT: f32 = 12_582_912.0;
    const LN_2_HIGH: f32 = std::f32::consts::LN_2;
    const LN_2_LOW: f32 = -1.904_654_2e-9;
    const TAYLOR: [f32; 8] = [
        1.0 / 5040.0,
        1.0 / 720.0,
        1.0 / 120.0,
        1.0 / 24.0,
        1.0 / 6.0,
        0.5,
        1.0,
        1.0,
    ];

    // Beyond these the result is 0 or infinite anyway. A NaN passes through both.
    let x = if x < -104.0 { -104.0 } else { x };
    let x = if x > 89.0 { 89.0 } else { x };
    let shifted = F::fma(x, std::f32::consts::LOG2_E, SHIFT);
    let n = shifted - SHIFT;
    let rest = F::fma(n, -LN_2_LOW, F::fma(n, -LN_2_HIGH, x));
    // 2ⁿ comes in two factors, since it may itself be out of range.
    let n = shifted.to_bits().wrapping_sub(SHIFT.to_bits()) as i32;
    let power = |n: i32| f32::from_bits((n.wrapping_add(127) as u32) << 23);
    (polynomial::<F, 8>(rest, TAYLOR) * power(n >> 1)) * power(n.wrapping_sub(n >> 1))
}

/// 1 / (1 + e⁻ˣ).
#[inline(always)]
pub fn sigmoid<F: Fma>(x: f32) -> f32 {
    1.0 / (1.0 + exp::<F>(-x))
}

/// x / (1 + e⁻ˣ).
#[inline(always)]
pub fn silu<F: Fma>(x: f32) -> f32 {
    x / (1.0 + exp::<F>(-x))
}

/// x (1 + tanh u) / 2 with u = √(2/π) (x + 0.044715 x³), computed as x / (1 + e⁻²ᵘ).
#[inline(always)]
pub fn gelu_tanh<F: Fma>(x: f32) -> f32 {
    x / (1.0 + exp::<F>(x * F::fma(x * x, -0.071_354_814, -1.595_769_2)))
}

/// x (1 + erf(x / √2)) / 2, by the Chebyshev fit of erfc in Numerical Recipes, section 6.2.
#[inline(always)]
pub fn gelu<F: Fma>(x: f32) -> f32 {
    const FIT: [f32; 10] = [
        0.170_872_77,
        -0.822_152_26,
        1.488_515_9,
        -1.135_204,
        0.278_868_08,
        -0.186_288_06,
        0.096_784_18,
        0.374_091_95,
        1.000_023_7,
        -1.265_512_2,
    ];
    let z = x.abs() * std::f32::consts::FRAC_1_SQRT_2;
    let t = 1.0 / F::fma(z, 0.5, 1.0);
    let tail = (0.5 * t) * exp::<F>(F::fma(-z, z, polynomial::<F, 10>(t, FIT)));
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

/// ln(1 + eˣ), as max(x, 0) + 2 artanh(s) with s = e / (2 + e) and e = exp(-|x|).
#[inline(always)]
pub fn softplus<F: Fma>(x: f32) -> f32 {
    const SERIES: [f32; 8] = [
        2.0 / 15.0,
        2.0 / 13.0,
        2.0 / 11.0,
        2.0 / 9.0,
        2.0 / 7.0,
        2.0 / 5.0,
        2.0 / 3.0,
        2.0,
    ];
    let e = exp::<F>(-x.abs());
    let s = e / (2.0 + e);
    F::fma(s, polynomial::<F, 8>(s * s, SERIES), larger(0.0, x))
}

/// tanh x: near 0 by the polynomial of Cephes' `tanhf`, and elsewhere as 1 - 2 / (e²ˣ + 1).
#[inline(always)]
pub fn tanh<F: Fma>(x: f32) -> f32 {
    const FIT: [f32; 5] = [
        -0.005_704_988_7,
        0.020_639_088,
        -0.053_739_715,
        0.133_314_42,
        -0.333_332_8,
    ];
    let near = F::fma(x * (x * x), polynomial::<F, 5>(x * x, FIT), x);
    let far = 1.0 - 2.0 / (exp::<F>(2.0 * x.abs()) + 1.0);
    let far = if x < 0.0 { -far } else { far };
    if x.abs() < 0.625 { near } else { far }
}

/// `limit tanh(x / limit)`: Gemma's soft cap.
#[inline(always)]
pub fn cap<F: Fma>(x: f32, limit: f32) -> f32 {
    tanh::<F>(x / limit) * limit
}

/// `(u + 1) g σ(alpha g)`, where g is `gate` up to `limit`, and u is `up` within ±`limit`: the MLP of gpt-oss.
#[inline(always)]
pub fn clamped_gate<F: Fma>(up: f32, gate: f32, alpha: f32, limit: f32) -> f32 {
    let gate = if gate > limit { limit } else { gate };
    let up = if up > limit { limit } else { up };
    let up = if up < -limit { -limit } else { up };
    (up + 1.0) * (gate * sigmoid::<F>(alpha * gate))
}

impl Activation {
    /// The function's value at `x`.
    #[inline(always)]
    pub fn of<F: Fma>(self, x: f32) -> f32 {
        match self {
            Self::Sigmoid => sigmoid::<F>(x),
            Self::Silu => silu::<F>(x),
            Self::GeluTanh => gelu_tanh::<F>(x),
            Self::Gelu => gelu::<F>(x),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grid(from: f32, to: f32) -> impl Iterator<Item = f32> {
        (0..=200_000).map(move |step| from + (to - from) * (step as f32 / 200_000.0))
    }

    fn worst_ulps(
        points: impl Iterator<Item = f32>,
        ours: fn(f32) -> f32,
        truth: fn(f64) -> f64,
    ) -> f64 {
        let ulps = |x: f32| {
            let exact = truth(f64::from(x));
            let size = exact.abs() as f32;
            (f64::from(ours(x)) - exact).abs() / f64::from(size.next_up() - size)
        };
        points.map(ulps).max_by(f64::total_cmp).unwrap()
    }

    #[test]
    fn software_fma_rounds_a_subnormal_result_once() {
        let [a, b, c] = [0x0001_0001, 0x36ff_ff00, 0x007f_ffff].map(f32::from_bits);
        assert_eq!(Software::fma(a, b, c).to_bits(), 0x007f_ffff);
    }

    #[test]
    fn software_fma_equals_the_instruction() {
        use crate::{Backend, Cpu};
        let cpu = Cpu::new(1);
        let mut random = 1u64;
        let mut next = || {
            random = random
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            f32::from_bits((random >> 32) as u32)
        };
        for round in 0..400 {
            let a = next();
            let b: Vec<f32> = (0..1000).map(|_| next()).collect();
            // Odd rounds nearly cancel, or add a product of about half a unit in the last place.
            let addend = |&b: &f32| [next(), -(a * b), next(), a * b * 16_777_216.0][round % 4];
            let c: Vec<f32> = b.iter().map(addend).collect();
            let mut sums = cpu.tensor(&c, 1000).unwrap();
            cpu.add(&mut sums, &cpu.tensor(&b, 1000).unwrap(), a)
                .unwrap();
            for ((sum, b), c) in cpu.read(&sums).unwrap().into_iter().zip(b).zip(c) {
                let ours = Software::fma(a, b, c);
                assert!(
                    ours.to_bits() == sum.to_bits() || (ours.is_nan() && sum.is_nan()),
                    "{a:e} {b:e} {c:e}"
                );
            }
        }
    }

    #[test]
    fn exp_is_within_one_ulp_down_to_the_subnormals() {
        assert!(worst_ulps(grid(-103.9, 88.7), exp::<Software>, f64::exp) <= 1.0);
        let edges =
            [f32::NEG_INFINITY, -104.0, -0.0, 0.0, 88.8, f32::INFINITY].map(exp::<Software>);
        assert_eq!(edges, [0.0, 0.0, 1.0, 1.0, f32::INFINITY, f32::INFINITY]);
        assert!(exp::<Software>(f32::NAN).is_nan());
    }

    #[test]
    fn activations_follow_their_formulas() {
        assert!(
            worst_ulps(grid(-80.0, 80.0), sigmoid::<Software>, |x| 1.0
                / (1.0 + (-x).exp()))
                < 3.0
        );
        assert!(
            worst_ulps(grid(-80.0, 80.0), silu::<Software>, |x| x
                / (1.0 + (-x).exp()))
                < 4.0
        );
        assert!(worst_ulps(grid(-80.0, 80.0), softplus::<Software>, |x| x.exp().ln_1p()) < 4.0);
        assert!(worst_ulps(grid(-20.0, 20.0), tanh::<Software>, f64::tanh) < 3.0);
        let by_tanh = |x: f64| {
            x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x * x * x)).tanh())
                / 2.0
        };
        assert!(worst_ulps(grid(-1.5, 10.0), gelu_tanh::<Software>, by_tanh) < 8.0);
        // The normal distribution function at -2, -1, 0.5 and 3.
        for (x, phi) in [
            (-2.0, 0.022_750_131_948),
            (-1.0, 0.158_655_253_931),
            (0.5, 0.691_462_461_274),
            (3.0, 0.998_650_102),
        ] {
            assert!(
                (f64::from(gelu::<Software>(x)) / (f64::from(x) * phi) - 1.0).abs() < 5e-7,
                "at {x}"
            );
        }
    }
}
