//! Matrix products: how they are cut into tasks, and each task into blocks.

use std::ops::Range;

use super::dispatch::dispatch;
use super::matrix::{Form, Matrix, as_bytes, words_per_term};
use super::memory::{Patchwork, Tensor};
use super::quantised::Block;
use super::simd::{Detected, Simd};
use super::tile::{self, Bf16, F16, F32, PANEL, Panels, Row, STRIDE, TILE_ROWS};
use super::{Cpu, with_scratch};
use crate::rows::BLOCK;
use crate::{Dtype, Shaped};

/// The most rows in a task. Its inputs and sums then stay in the second-level cache.
const TASK_ROWS: usize = 16 * TILE_ROWS;
/// The most panels that go through the blocks of the sum together.
const PANELS_AT_ONCE: usize = 4;
/// The most bytes of weights in a task of few rows. A thread streams them in order, so that it can fetch ahead.
const STREAMED_BYTES: usize = 1 << 20;
/// The scratch rows that hold one widened block of a panel.
const WIDENED_ROWS: usize = (BLOCK * PANEL).div_ceil(STRIDE);

/// Some rows, and some of the panels of all the matrices, counted one matrix after another.
struct Task<'a> {
    /// For each block of terms in turn, a row for each of `rows`.
    x: &'a [Row],
    rows: Range<usize>,
    panels: Range<usize>,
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
    let packed = pack_rows(cpu, x, task_rows);
    let packed = packed.values.as_chunks::<STRIDE>().0;

    let panels: usize = layers.iter().map(|(weights, _)| weights.panels()).sum();
    let (threads, row_groups) = (cpu.pool.threads(), rows.div_ceil(task_rows));
    let task_panels = if rows < TILE_ROWS {
        let bytes: usize = layers
            .iter()
            .map(|(weights, _)| size_of_val(&*weights.words))
            .sum();
        panels.div_ceil(bytes.div_ceil(STREAMED_BYTES).next_multiple_of(threads))
    } else {
        // Narrower tasks, where there would otherwise be too few to share out evenly.
        1 << (panels * row_groups / (4 * threads))
            .clamp(1, PANELS_AT_ONCE)
            .ilog2()
    };
    let tasks_across = panels.div_ceil(task_panels);

    let mut outs: Vec<_> = layers
        .iter()
        .map(|(weights, _)| cpu.heap.take(rows, weights.outputs))
        .collect();
    let patchworks: Vec<_> = outs.iter_mut().map(Patchwork::new).collect();
    let set = cpu.set;
    cpu.pool.run(row_groups * tasks_across, &|index| {
        let (first_row, first_panel) = (
            index / tasks_across * task_rows,
            index % tasks_across * task_panels,
        );
        let rows = first_row..rows.min(first_row + task_rows);
        let task = Task {
            x: &packed[rows.start * blocks..rows.end * blocks],
            rows,
            panels: first_panel..panels.min(first_panel + task_panels),
        };
        with_scratch(TASK_ROWS + WIDENED_ROWS, |scratch| {
            task.run(set, layers, &patchworks, scratch)
        });
    });
    outs
}

/// A copy of `x` in which each group of `task_rows` rows lies as [`Task::x`] does.
fn pack_rows(cpu: &Cpu, x: &Tensor, task_rows: usize) -> Tensor {
    let blocks = x.columns.div_ceil(BLOCK);
    let mut packed = cpu.heap.take(x.rows() * blocks, STRIDE);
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
    packed
}

impl Task<'_> {
    fn run(
        &self,
        set: Detected,
        layers: &[(&Matrix, Option<&Tensor>)],
        outs: &[Patchwork<'_>],
        scratch: &mut [Row],
    ) {
        let (sums, widened) = scratch.split_at_mut(TASK_ROWS);
        let sums = &mut sums[..self.rows.len()];
        let mut before = 0;
        for (&(weights, bias), out) in layers.iter().zip(outs) {
            let own = |panel: usize| panel.saturating_sub(before).min(weights.panels());
            let (start, end) = (own(self.panels.start), own(self.panels.end));
            before += weights.panels();
            for first in (start..end).step_by(PANELS_AT_ONCE) {
                let panels = first..end.min(first + PANELS_AT_ONCE);
                self.multiply(
                    set,
                    weights,
                    panels.clone(),
                    sums,
                    widened.as_flattened_mut(),
                );

                let columns = panels.start * PANEL..weights.outputs.min(panels.end * PANEL);
                for (row, sums) in self.rows.clone().zip(&mut *sums) {
                    if let Some(bias) = bias {
                        for (sum, bias) in sums.iter_mut().zip(&bias.values[columns.clone()]) {
                            *sum += bias;
                        }
                    }
                    // SAFETY: no two tasks have both a row and a panel in common.
                    let patch = unsafe { out.patch(row, columns.start, columns.len()) };
                    patch.copy_from_slice(&sums[..columns.len()]);
                }
            }
        }
    }

    /// Sets `sums` to the products of the task's rows with these panels.
    fn multiply(
        &self,
        set: Detected,
        weights: &Matrix,
        panels: Range<usize>,
        sums: &mut [Row],
        widened: &mut [f32],
    ) {
        for sums in sums.iter_mut() {
            sums[..PANELS_AT_ONCE * PANEL].fill(0.0);
        }
        let stride = weights.panel_words();
        let words = &weights.words[panels.start * stride..panels.end * stride];
        for (block, x) in self.x.chunks(self.rows.len()).enumerate() {
            let inputs = block * BLOCK..weights.inputs.min((block + 1) * BLOCK);
            let terms = inputs.len();
            let matrix = match &weights.form {
                Form::Quantised(matrix) => matrix,
                &Form::Plain(dtype) => {
                    let words = &words[inputs.start * words_per_term(dtype)..];
                    let panels = Panels {
                        words,
                        stride,
                        count: panels.len(),
                    };
                    accumulate(set, dtype, x, terms, panels, sums, 0);
                    continue;
                }
            };
            let block = |words| Block {
                matrix,
                panels: as_bytes(words),
                inputs: inputs.clone(),
            };
            if x.len() == 1 && block(words).can_multiply(set) {
                block(words).multiply_row(set, &x[0], &mut sums[0]);
                continue;
            }
            for (index, panel) in words.chunks(stride).enumerate() {
                block(panel).widen(set, widened);
                let panels = Panels {
                    words: widened,
                    stride: 0,
                    count: 1,
                };
                accumulate(set, Dtype::F32, x, terms, panels, sums, index * PANEL);
            }
        }
    }
}

fn accumulate(
    set: Detected,
    dtype: Dtype,
    x: &[Row],
    terms: usize,
    panels: Panels<'_>,
    sums: &mut [Row],
    first_sum: usize,
) {
    #[inline(always)]
    fn of_type<S: Simd>(
        dtype: Dtype,
        x: &[Row],
        terms: usize,
        panels: Panels<'_>,
        sums: &mut [Row],
        first_sum: usize,
    ) {
        match dtype {
            Dtype::F32 => tile::accumulate::<S, F32>(x, 0..terms, panels, sums, first_sum),
            Dtype::F16 => tile::accumulate::<S, F16>(x, 0..terms, panels, sums, first_sum),
            Dtype::Bf16 => tile::accumulate::<S, Bf16>(x, 0..terms, panels, sums, first_sum),
        }
    }
    dispatch!(set, of_type(dtype, x, terms, panels, sums, first_sum));
}
