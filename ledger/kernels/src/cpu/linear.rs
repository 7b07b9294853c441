//! Weight matrices, packed into panels, and their products.

use std::ops::Range;

use super::memory::{Aligned, Patchwork, Tensor};
use super::simd::{Simd, dispatch};
use super::tile::{self, Bf16, F16, F32, PANEL, Panels, Row, STRIDE, TILE_ROWS};
use super::{Cpu, with_scratch};
use crate::half::{widen_bf16, widen_f16};
use crate::rows::BLOCK;
use crate::{Dtype, Shaped, Weights};

/// The most rows in a task. Its inputs and sums then stay in the second-level cache.
const TASK_ROWS: usize = 16 * TILE_ROWS;
/// The most panels in a task.
const TASK_PANELS: usize = 4;

/// Weights in their stored type, in panels; the last is filled up with zeros.
pub struct Matrix {
    outputs: usize,
    inputs: usize,
    dtype: Dtype,
    words: Aligned,
}

fn words_per_term(dtype: Dtype) -> usize {
    PANEL * dtype.bytes() / 4
}

impl Matrix {
    pub(super) fn pack(cpu: &Cpu, weights: Weights<'_>) -> Self {
        let Weights {
            outputs,
            inputs,
            dtype,
            bytes,
        } = weights;
        let row_bytes = inputs * dtype.bytes();
        assert_eq!(bytes.len(), outputs * row_bytes);
        let per_term = words_per_term(dtype);
        let mut words = cpu.heap.zeros(outputs.div_ceil(PANEL) * inputs * per_term);
        let zeros = vec![0; row_bytes];
        cpu.pool.each(
            words
                .chunks_mut(inputs * per_term)
                .zip(bytes.chunks(PANEL * row_bytes)),
            |(panel, rows)| {
                let row = |output: usize| {
                    rows.get(output * row_bytes..(output + 1) * row_bytes)
                        .unwrap_or(&zeros)
                };
                for word in 0..per_term {
                    let slots = panel[word..].iter_mut().step_by(per_term);
                    let (low, high) = match dtype {
                        Dtype::F32 => {
                            slots
                                .zip(row(word).as_chunks().0)
                                .for_each(|(slot, &value)| *slot = f32::from_le_bytes(value));
                            continue;
                        }
                        Dtype::F16 => (row(2 * word), row(2 * word + 1)),
                        Dtype::Bf16 => (row(word), row(word + PANEL / 2)),
                    };
                    for ((slot, &[a, b]), &[c, d]) in
                        slots.zip(low.as_chunks().0).zip(high.as_chunks().0)
                    {
                        *slot = f32::from_le_bytes([a, b, c, d]);
                    }
                }
            },
        );
        Self {
            outputs,
            inputs,
            dtype,
            words,
        }
    }

    pub(super) fn inputs(&self) -> usize {
        self.inputs
    }

    /// Widens the weights of one output.
    pub(super) fn unpack_row(&self, output: usize, out: &mut [f32]) {
        assert!(output < self.outputs);
        let (lane, panel) = (
            output % PANEL,
            &self.words[output / PANEL * self.panel_words()..],
        );
        let half = |word: f32, upper: usize| (word.to_bits() >> (16 * upper)) as u16;
        for (out, term) in out.iter_mut().zip(panel.chunks(words_per_term(self.dtype))) {
            *out = match self.dtype {
                Dtype::F32 => term[lane],
                Dtype::F16 => widen_f16(half(term[lane / 2], lane % 2)),
                Dtype::Bf16 => widen_bf16(half(term[lane % (PANEL / 2)], lane / (PANEL / 2))),
            };
        }
    }

    fn panels(&self) -> usize {
        self.outputs.div_ceil(PANEL)
    }

    fn panel_words(&self) -> usize {
        self.inputs * words_per_term(self.dtype)
    }
}

struct Task<'a> {
    /// For each block of terms in turn, a row for each of `rows`.
    x: &'a [Row],
    rows: Range<usize>,
    weights: &'a Matrix,
    panels: Range<usize>,
    bias: Option<&'a Tensor>,
    out: &'a Patchwork<'a>,
}

pub fn linears(cpu: &Cpu, x: &Tensor, layers: &[(&Matrix, Option<&Tensor>)]) -> Vec<Tensor> {
    assert!(
        layers
            .iter()
            .all(|(weights, _)| weights.inputs == x.columns)
    );
    let (rows, blocks) = (x.rows(), x.columns.div_ceil(BLOCK));
    let task_rows = rows
        .div_ceil(rows.div_ceil(TASK_ROWS))
        .next_multiple_of(TILE_ROWS);

    let mut packed = cpu.heap.take(rows * blocks, STRIDE);
    let groups = packed
        .values
        .as_chunks_mut::<STRIDE>()
        .0
        .chunks_mut(task_rows * blocks);
    cpu.pool.each(
        groups.zip(x.values.chunks(task_rows * x.columns)),
        |(group, values)| {
            let rows = group.len() / blocks;
            for (row, values) in values.chunks(x.columns).enumerate() {
                for (block, terms) in values.chunks(BLOCK).enumerate() {
                    group[block * rows + row][..terms.len()].copy_from_slice(terms);
                }
            }
        },
    );

    // Narrower tasks, where there would otherwise be too few to share out evenly.
    let all_panels = layers
        .iter()
        .map(|(weights, _)| weights.panels())
        .sum::<usize>()
        * rows.div_ceil(task_rows);
    let task_panels = 1
        << (all_panels / (4 * cpu.pool.threads()))
            .clamp(1, TASK_PANELS)
            .ilog2();

    let mut outs: Vec<_> = layers
        .iter()
        .map(|(weights, _)| cpu.heap.take(rows, weights.outputs))
        .collect();
    let patchworks: Vec<_> = outs.iter_mut().map(Patchwork::new).collect();
    let mut tasks = Vec::new();
    for (group, x) in packed
        .values
        .as_chunks::<STRIDE>()
        .0
        .chunks(task_rows * blocks)
        .enumerate()
    {
        let rows = group * task_rows..group * task_rows + x.len() / blocks;
        for (&(weights, bias), out) in layers.iter().zip(&patchworks) {
            for first in (0..weights.panels()).step_by(task_panels) {
                let panels = first..weights.panels().min(first + task_panels);
                tasks.push(Task {
                    x,
                    rows: rows.clone(),
                    weights,
                    panels,
                    bias,
                    out,
                });
            }
        }
    }
    let set = cpu.set;
    cpu.pool.run(tasks.len(), &|task| {
        with_scratch(TASK_ROWS, |sums| {
            dispatch!(set, multiply(&tasks[task], sums))
        })
    });
    outs
}

#[inline(always)]
fn multiply<S: Simd>(task: &Task<'_>, sums: &mut [Row]) {
    let (weights, sums) = (task.weights, &mut sums[..task.rows.len()]);
    for sums in sums.iter_mut() {
        sums[..TASK_PANELS * PANEL].fill(0.0);
    }
    let stride = weights.panel_words();
    for (block, x) in task.x.chunks(task.rows.len()).enumerate() {
        let words = &weights.words
            [task.panels.start * stride + block * BLOCK * words_per_term(weights.dtype)..];
        let panels = Panels {
            words,
            stride,
            count: task.panels.len(),
        };
        let terms = 0..BLOCK.min(weights.inputs - block * BLOCK);
        match weights.dtype {
            Dtype::F32 => tile::accumulate::<S, F32>(x, terms, panels, sums, 0),
            Dtype::F16 => tile::accumulate::<S, F16>(x, terms, panels, sums, 0),
            Dtype::Bf16 => tile::accumulate::<S, Bf16>(x, terms, panels, sums, 0),
        }
    }
    let columns = task.panels.start * PANEL..weights.outputs.min(task.panels.end * PANEL);
    for (row, sums) in task.rows.clone().zip(sums) {
        if let Some(bias) = task.bias {
            for (sum, bias) in sums.iter_mut().zip(&bias.values[columns.clone()]) {
                *sum += bias;
            }
        }
        // SAFETY: no two tasks have both a row and a panel in common.
        unsafe { task.out.patch(row, columns.start, columns.len()) }
            .copy_from_slice(&sums[..columns.len()]);
    }
}
