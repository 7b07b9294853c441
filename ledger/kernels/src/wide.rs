//! Functions of one `f64` for the host's few calculations: rotary angles and the last step of a logprob.
//!
//! They use only addition, multiplication and division, since the system's own differ between machines.

use std::f64::consts::{FRAC_2_PI, LN_2, LOG2_E, SQRT_2};

/// The nearest integer to `x`, for |x| < 2⁵¹.
fn nearest(x: f64) -> f64 {
    const SHIFT: f64 = (3u64 << 51) as f64;
    (x + SHIFT) - SHIFT
}

/// The natural logarithm of a positive normal number; NaN for anything else.
pub fn ln(x: f64) -> f64 {
    if !(x.is_normal() && x > 0.0) {
        return f64::NAN;
    }
    let exponent = (x.to_bits() >> 52) as i32 - 1023;
    let fraction = f64::from_bits((x.to_bits() & ((1 << 52) - 1)) | 1f64.to_bits());
    let (exponent, fraction) = if fraction > SQRT_2 {
        (exponent + 1, fraction / 2.0)
    } else {
        (exponent, fraction)
    };
    let s = (fraction - 1.0) / (fraction + 1.0);
    let series = (0..12).rev().fold(0.0, |sum, term| {
        sum * (s * s) + 2.0 / f64::from(2 * term + 1)
    });
    f64::from(exponent) * LN_2 + s * series
}

/// eˣ, for |x| < 700.
pub fn exp(x: f64) -> f64 {
    let n = nearest(x * LOG2_E);
    let rest = x - n * LN_2;
    let series = (1..=14)
        .rev()
        .fold(1.0, |sum, term| 1.0 + sum * rest / f64::from(term));
    series * f64::from_bits(((n as i64 + 1023) as u64) << 52)
}

/// The sine and cosine of `x`, for |x| < 2²⁷.
pub fn sin_cos(x: f64) -> (f64, f64) {
    // π/2 in two parts. The first has 26 bits, so its product with the count of quarter turns is exact.
    const HIGH: f64 = 52_707_178.0 / (1 << 25) as f64;
    const LOW: f64 = 1.589_325_477_352_819_6e-8;
    let quarters = nearest(x * FRAC_2_PI);
    let rest = (x - quarters * HIGH) - quarters * LOW;
    let series = |odd: i32| {
        let divisor = |term: i32| f64::from((2 * term + odd) * (2 * term + odd - 1));
        (1..=8)
            .rev()
            .fold(1.0, |sum, term| 1.0 - sum * ((rest * rest) / divisor(term)))
    };
    let (sin, cos) = (rest * series(1), series(0));
    match quarters as i64 & 3 {
        0 => (sin, cos),
        1 => (cos, -sin),
        2 => (-sin, -cos),
        _ => (-cos, sin),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_function_agrees_with_the_systems() {
        for step in 1..50_000 {
            let x = f64::from(step) * 0.000_731;
            assert!((ln(x) - x.ln()).abs() < 2e-15, "ln {x}");
            assert!((exp(-x) / (-x).exp() - 1.0).abs() < 1e-14, "exp {x}");
            let angle = x * x * x * 200.0;
            let (sin, cos) = sin_cos(angle);
            assert!(
                (sin - angle.sin()).abs() < 1e-15 && (cos - angle.cos()).abs() < 1e-15,
                "sin_cos {angle}"
            );
        }
        assert_eq!((ln(1.0), exp(0.0), sin_cos(0.0)), (0.0, 1.0, (0.0, 1.0)));
    }
}
