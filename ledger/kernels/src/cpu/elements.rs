//! Loops over values and rows, which the compiler vectorises for each instruction set.

use super::simd::Simd;
use crate::math::{self, larger};
use crate::{Activation, Dtype, Softmax, rows};

#[inline(always)]
pub fn add<S: Simd>(x: &mut [f32], y: &[f32], scale: f32) {
    for (x, &y) in x.iter_mut().zip(y) {
        *x = S::fma(scale, y, *x);
    }
}

#[inline(always)]
pub fn exp<S: Simd>(x: &mut [f32]) {
    for x in x {
        *x = math::exp::<S>(*x);
    }
}

#[inline(always)]
pub fn cap<S: Simd>(x: &mut [f32], limit: f32) {
    for x in x {
        *x = math::cap::<S>(*x, limit);
    }
}

#[inline(always)]
pub fn clamped_gate<S: Simd>(x: &mut [f32], gate: &[f32], alpha: f32, limit: f32) {
    for (x, &gate) in x.iter_mut().zip(gate) {
        *x = math::clamped_gate::<S>(*x, gate, alpha, limit);
    }
}

/// `x ← x f(gate)`, or `x ← f(x)` with no gate.
#[inline(always)]
pub fn activate<S: Simd>(x: &mut [f32], gate: Option<&[f32]>, f: Activation) {
    #[inline(always)]
    fn apply<S: Simd>(x: &mut [f32], gate: Option<&[f32]>, f: Activation) {
        if let Some(gate) = gate {
            for (x, &gate) in x.iter_mut().zip(gate) {
                *x *= f.of::<S>(gate);
            }
        } else {
            for x in x {
                *x = f.of::<S>(*x);
            }
        }
    }
    // A constant in each arm takes the choice out of the loop.
    match f {
        Activation::Sigmoid => apply::<S>(x, gate, Activation::Sigmoid),
        Activation::Silu => apply::<S>(x, gate, Activation::Silu),
        Activation::GeluTanh => apply::<S>(x, gate, Activation::GeluTanh),
        Activation::Gelu => apply::<S>(x, gate, Activation::Gelu),
    }
}

#[inline(always)]
#[allow(clippy::extra_unused_type_parameters)] // `dispatch!` supplies it.
pub fn round<S: Simd>(x: &mut [f32], dtype: Dtype) {
    for x in x {
        *x = dtype.round(*x);
    }
}

/// An RMS norm of each run as long as `weight`; a layer norm if there is a bias.
#[inline(always)]
pub fn norm<S: Simd>(
    x: &[f32],
    weight: &[f32],
    bias: Option<&[f32]>,
    epsilon: f32,
    out: &mut [f32],
) {
    for (x, out) in x.chunks(weight.len()).zip(out.chunks_mut(weight.len())) {
        match bias {
            Some(bias) => rows::layer_norm::<S>(x, weight, bias, epsilon, out),
            None => rows::rms_norm::<S>(x, weight, epsilon, out),
        }
    }
}

#[inline(always)]
pub fn rotate<S: Simd>(row: &mut [f32], head_dim: usize, cos_sin: &[f32]) {
    for head in row.chunks_mut(head_dim) {
        rows::rotate::<S>(head, cos_sin);
    }
}

#[inline(always)]
pub fn softmax<S: Simd>(logits: &[f32], top: usize, picks: &[u32]) -> Softmax {
    let max = rows::max(logits);
    let picked = picks.iter().map(|&id| logits[id as usize]).collect();
    Softmax {
        max,
        sum: rows::normaliser::<S>(logits, max),
        top: best(logits, top),
        picked,
    }
}

/// The `count` largest logits. Most chunks hold nothing above the best so far, which one vector comparison shows.
#[inline(always)]
fn best(logits: &[f32], count: usize) -> Vec<(u32, f32)> {
    const CHUNK: usize = 64;
    let rank = |logit: f32| larger(f32::NEG_INFINITY, logit) + 0.0;
    let order =
        |a: &(u32, f32), b: &(u32, f32)| rank(b.1).total_cmp(&rank(a.1)).then(a.0.cmp(&b.0));
    if count == 0 {
        return Vec::new();
    }
    let mut found: Vec<_> = (0..).zip(logits[..count].iter().copied()).collect();
    let mut floor = f32::NEG_INFINITY;
    for (chunk, first) in logits[count..]
        .chunks(CHUNK)
        .zip((count as u32..).step_by(CHUNK))
    {
        let mut above = 0;
        for &logit in chunk {
            above += u32::from(logit > floor);
        }
        if above > 0 {
            found.extend(
                (first..)
                    .zip(chunk.iter().copied())
                    .filter(|&(_, logit)| logit > floor),
            );
            if found.len() >= 2 * count {
                floor = rank(found.select_nth_unstable_by(count - 1, order).1.1);
                found.truncate(count);
            }
        }
    }
    found.sort_unstable_by(order);
    found[..count].to_vec()
}
