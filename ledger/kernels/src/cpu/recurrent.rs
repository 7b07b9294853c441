//! The two steps of a Gated DeltaNet layer that carry state.

use std::ops::Range;

use super::Cpu;
use super::dispatch::dispatch;
use super::memory::{Patchwork, Tensor};
use super::simd::Simd;
use crate::math::{exp, sigmoid, silu, softplus};
use crate::{Delta, DeltaGates, MAX_HEAD_DIM, Shaped, Span, rows};

pub fn convolve(cpu: &Cpu, x: &Tensor, taps: &Tensor, spans: &mut [Span<'_, Tensor>]) -> Tensor {
    let (columns, past, set) = (x.columns, taps.rows() - 1, cpu.set);
    let mut out = cpu.heap.take(x.rows(), columns);
    let mut rest = &x.values[..];
    let inputs: Vec<_> = spans
        .iter()
        .filter_map(|span| rest.split_off(..span.rows * columns))
        .collect();

    let tokens = spans
        .iter()
        .zip(&inputs)
        .flat_map(|(span, &new)| (0..span.rows).map(move |t| (&*span.state, new, t)));
    cpu.pool.each(
        tokens.zip(out.values.chunks_mut(columns)),
        |((old, new, token), out)| {
            let recent = old
                .values
                .chunks(columns)
                .chain(new.chunks(columns))
                .skip(token);
            dispatch!(set, convolve_row(recent, taps, out));
        },
    );

    for (span, new) in spans.iter_mut().zip(inputs) {
        let fresh = span.rows.min(past) * columns;
        span.state.values.copy_within(fresh.., 0);
        span.state.values[past * columns - fresh..].copy_from_slice(&new[new.len() - fresh..]);
    }
    out
}

#[inline(always)]
fn convolve_row<'a, S: Simd>(
    recent: impl Iterator<Item = &'a [f32]>,
    taps: &Tensor,
    out: &mut [f32],
) {
    out.fill(0.0);
    for (taps, inputs) in taps.values.chunks(taps.columns).zip(recent) {
        for ((sum, &tap), &input) in out.iter_mut().zip(taps).zip(inputs) {
            *sum = S::fma(tap, input, *sum);
        }
    }
    for sum in out {
        *sum = silu::<S>(0.0 + *sum);
    }
}

pub fn delta(
    cpu: &Cpu,
    shape: &Delta,
    qkv: &Tensor,
    gates: &DeltaGates<'_, Tensor>,
    spans: &mut [Span<'_, Tensor>],
) -> Tensor {
    let mut out = cpu
        .heap
        .take(qkv.rows(), shape.value_heads * shape.value_dim);
    let mut tasks = Vec::new();
    let mut first_row = 0;
    for span in spans {
        let rows = first_row..first_row + span.rows;
        first_row = rows.end;
        let heads = span
            .state
            .values
            .chunks_mut(shape.key_dim * shape.value_dim)
            .enumerate();
        tasks.extend(heads.map(|(head, state)| (rows.clone(), head, state)));
    }
    let (patchwork, set) = (Patchwork::new(&mut out), cpu.set);
    cpu.pool.each(tasks, |(rows, head, state)| {
        dispatch!(
            set,
            run_head(shape, qkv, gates, rows, head, state, &patchwork)
        )
    });
    out
}

/// One token's inputs to one head.
struct Step<'a> {
    q: &'a [f32],
    k: &'a [f32],
    v: &'a [f32],
    decay: f32,
    beta: f32,
}

#[inline(always)]
fn run_head<S: Simd>(
    &Delta {
        key_heads,
        value_heads,
        key_dim,
        value_dim,
    }: &Delta,
    qkv: &Tensor,
    gates: &DeltaGates<'_, Tensor>,
    rows: Range<usize>,
    head: usize,
    state: &mut [f32],
    out: &Patchwork<'_>,
) {
    let (mut q, mut k) = ([0.0; MAX_HEAD_DIM], [0.0; MAX_HEAD_DIM]);
    let shared = head / (value_heads / key_heads) * key_dim;
    for row in rows {
        let (queries, rest) = qkv.row(row).split_at(key_heads * key_dim);
        let (keys, values) = rest.split_at(key_heads * key_dim);
        rows::unit_length::<S>(
            &queries[shared..][..key_dim],
            1.0 / (key_dim as f32).sqrt(),
            &mut q,
        );
        rows::unit_length::<S>(&keys[shared..][..key_dim], 1.0, &mut k);
        let step = Step {
            q: &q[..key_dim],
            k: &k[..key_dim],
            v: &values[head * value_dim..][..value_dim],
            decay: exp::<S>(
                gates.rate.values[head]
                    * softplus::<S>(gates.a.row(row)[head] + gates.dt_bias.values[head]),
            ),
            beta: sigmoid::<S>(gates.b.row(row)[head]),
        };
        // SAFETY: each head of each row belongs to one task.
        let out = unsafe { out.patch(row, head * value_dim, value_dim) };
        let mut column = 0;
        while column < value_dim {
            column += match value_dim - column {
                64.. => update::<S, 64>(&step, state, column, out),
                8.. => update::<S, 8>(&step, state, column, out),
                _ => update::<S, 1>(&step, state, column, out),
            };
        }
    }
}

/// Takes `N` columns of the state through one step, and returns `N`.
#[inline(always)]
fn update<S: Simd, const N: usize>(
    step: &Step<'_>,
    state: &mut [f32],
    column: usize,
    out: &mut [f32],
) -> usize {
    let mut recalled = [0.0; N];
    for (state, &k) in state.chunks_exact(out.len()).zip(step.k) {
        let state = &state[column..][..N];
        for lane in 0..N {
            recalled[lane] = S::fma(state[lane] * step.decay, k, recalled[lane]);
        }
    }
    let mut correction = [0.0; N];
    for lane in 0..N {
        correction[lane] = (step.v[column..][..N][lane] - (0.0 + recalled[lane])) * step.beta;
    }
    let mut answer = [0.0; N];
    for ((state, &k), &q) in state.chunks_exact_mut(out.len()).zip(step.k).zip(step.q) {
        let state = &mut state[column..][..N];
        for lane in 0..N {
            state[lane] = S::fma(k, correction[lane], state[lane] * step.decay);
            answer[lane] = S::fma(state[lane], q, answer[lane]);
        }
    }
    for lane in 0..N {
        out[column..][..N][lane] = 0.0 + answer[lane];
    }
    N
}
