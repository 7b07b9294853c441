//! Attention as two small matrix products for each block of keys.

use std::ops::Range;

use super::dispatch::dispatch;
use super::memory::{Patchwork, Tensor};
use super::simd::Simd;
use super::tile::{self, F32, PANEL, Panels, Row, TILE_ROWS};
use super::{Cpu, with_scratch};
use crate::math::{cap, exp};
use crate::rows::{self, BLOCK, Mass};
use crate::{Attention, Shaped, Span};

/// The most queries in a task. They take turns on one block of keys while it is in the cache.
const TASK_QUERIES: usize = 4 * TILE_ROWS;

/// One block of positions of one head. What lies beyond the sequence's end is arbitrary.
struct Page {
    /// Panels of positions, with a term for each coordinate.
    keys: Tensor,
    /// Panels of coordinates, with a term for each position.
    values: Tensor,
}

/// The keys and values of one sequence in one layer.
pub struct Cache {
    heads: Vec<Head>,
}

#[derive(Default)]
struct Head {
    pages: Vec<Page>,
    /// While all values are finite, a weight of zero masks one. After that each query must keep to its own keys.
    has_non_finite: bool,
}

impl Cache {
    pub(super) fn new(shape: &Attention) -> Self {
        Self {
            heads: (0..shape.kv_heads).map(|_| Head::default()).collect(),
        }
    }
}

impl Head {
    fn write(&mut self, position: usize, key: &[f32], value: &[f32]) {
        let (page, slot) = (&mut self.pages[position / BLOCK], position % BLOCK);
        let terms = page.keys.values[slot / PANEL * PANEL * key.len()..]
            .as_chunks_mut::<PANEL>()
            .0;
        terms
            .iter_mut()
            .zip(key)
            .for_each(|(term, &coordinate)| term[slot % PANEL] = coordinate);
        for (panel, part) in page
            .values
            .values
            .chunks_mut(BLOCK * PANEL)
            .zip(value.chunks(PANEL))
        {
            panel[slot * PANEL..][..part.len()].copy_from_slice(part);
        }
        self.has_non_finite |= !value
            .iter()
            .fold(true, |finite, value| finite & value.is_finite());
    }
}

/// Some of the queries that share a key head, counted token by token and then head by head.
struct Task<'a> {
    shape: &'a Attention,
    sinks: Option<&'a Tensor>,
    head: &'a Head,
    kv_head: usize,
    first_row: usize,
    position: usize,
    queries: Range<usize>,
}

impl Task<'_> {
    fn group(&self) -> usize {
        self.shape.heads / self.shape.kv_heads
    }

    /// The row and first column of a query, and of its result.
    fn place(&self, query: usize) -> (usize, usize) {
        let head = self.kv_head * self.group() + query % self.group();
        (
            self.first_row + query / self.group(),
            head * self.shape.head_dim,
        )
    }

    fn keys_seen(&self, query: usize) -> Range<usize> {
        let end = self.position + query / self.group() + 1;
        self.shape
            .window
            .map_or(0, |window| end.saturating_sub(window))..end
    }

    /// The slots of a block that any of these queries see.
    fn slots_seen(&self, queries: Range<usize>, block: usize) -> Range<usize> {
        let slot = |key: usize| key.saturating_sub(block * BLOCK).min(BLOCK);
        slot(self.keys_seen(queries.start).start)..slot(self.keys_seen(queries.end - 1).end)
    }
}

pub fn attend(
    cpu: &Cpu,
    shape: &Attention,
    [q, k, v]: [&Tensor; 3],
    sinks: Option<&Tensor>,
    spans: &mut [Span<'_, Cache>],
) -> Tensor {
    let dim = shape.head_dim;
    let mut writes = Vec::new();
    let mut first_row = 0;
    for span in spans.iter_mut() {
        for (kv_head, head) in span.state.heads.iter_mut().enumerate() {
            head.pages
                .resize_with((span.position + span.rows).div_ceil(BLOCK), || Page {
                    keys: cpu.heap.take(BLOCK, dim),
                    values: cpu.heap.take(BLOCK, dim.next_multiple_of(PANEL)),
                });
            writes.push((
                head,
                kv_head * dim,
                first_row..first_row + span.rows,
                span.position,
            ));
        }
        first_row += span.rows;
    }
    let write = |(head, column, rows, position): (&mut Head, usize, Range<usize>, usize)| {
        for (row, position) in rows.zip(position..) {
            head.write(
                position,
                &k.row(row)[column..][..dim],
                &v.row(row)[column..][..dim],
            );
        }
    };
    if k.values.len() < super::TASK_VALUES {
        writes.into_iter().for_each(write);
    } else {
        cpu.pool.each(writes, write);
    }

    let mut tasks = Vec::new();
    let mut first_row = 0;
    for span in spans.iter() {
        let count = span.rows * (shape.heads / shape.kv_heads);
        for (kv_head, head) in span.state.heads.iter().enumerate() {
            // The latest queries have the most keys, so they go first.
            for first in (0..count).step_by(TASK_QUERIES).rev() {
                let queries = first..count.min(first + TASK_QUERIES);
                tasks.push(Task {
                    shape,
                    sinks,
                    head,
                    kv_head,
                    first_row,
                    position: span.position,
                    queries,
                });
            }
        }
        first_row += span.rows;
    }
    let mut out = cpu.heap.take(q.rows(), q.columns);
    let (patchwork, set) = (Patchwork::new(&mut out), cpu.set);
    cpu.pool.run(tasks.len(), &|task| {
        with_scratch(2 * (TASK_QUERIES + TILE_ROWS), |scratch| {
            dispatch!(set, run(&tasks[task], q, &patchwork, scratch))
        });
    });
    out
}

#[inline(always)]
fn run<S: Simd>(task: &Task<'_>, q: &Tensor, out: &Patchwork<'_>, scratch: &mut [Row]) {
    let (dim, Range { start: first, end }) = (task.shape.head_dim, task.queries.clone());
    let (queries, scratch) = scratch.split_at_mut(TASK_QUERIES);
    let (totals, scratch) = scratch.split_at_mut(TASK_QUERIES);
    let (weights, weighted) = scratch.split_at_mut(TILE_ROWS);
    let mut masses = [Mass::NONE; TASK_QUERIES];
    for query in first..end {
        let (row, column) = task.place(query);
        queries[query - first][..dim].copy_from_slice(&q.row(row)[column..][..dim]);
        totals[query - first][..dim].fill(0.0);
        masses[query - first] = Mass::of_sink(task.sinks.map(|sinks| sinks.values[column / dim]));
    }

    let height = if task.head.has_non_finite {
        1
    } else {
        TILE_ROWS
    };
    for block in task.keys_seen(first).start / BLOCK..task.keys_seen(end - 1).end.div_ceil(BLOCK) {
        let page = &task.head.pages[block];
        for top in (first..end).step_by(height) {
            let tile = top..end.min(top + height);
            let slots = task.slots_seen(tile.clone(), block);
            if slots.is_empty() {
                continue;
            }
            let padded = slots.start / PANEL * PANEL..slots.end.next_multiple_of(PANEL);
            let (weights, weighted) = (&mut weights[..tile.len()], &mut weighted[..tile.len()]);
            for (weights, weighted) in weights.iter_mut().zip(weighted.iter_mut()) {
                weights[padded.clone()].fill(0.0);
                weighted[..dim.next_multiple_of(PANEL)].fill(0.0);
            }

            let words = &page.keys.values[padded.start * dim..];
            let keys = Panels {
                words,
                stride: PANEL * dim,
                count: padded.len() / PANEL,
            };
            tile::accumulate::<S, F32>(
                &queries[top - first..][..tile.len()],
                0..dim,
                keys,
                weights,
                padded.start,
            );

            let mut block_masses = [None; TILE_ROWS];
            for ((query, weights), mass) in
                tile.clone().zip(weights.iter_mut()).zip(&mut block_masses)
            {
                let seen = task.slots_seen(query..query + 1, block);
                if !seen.is_empty() {
                    let seen = seen.start - padded.start..seen.end - padded.start;
                    *mass = Some(weigh::<S>(&mut weights[padded.clone()], seen, task.shape));
                }
            }

            let values = Panels {
                words: &page.values.values,
                stride: BLOCK * PANEL,
                count: dim.div_ceil(PANEL),
            };
            tile::accumulate::<S, F32>(weights, slots, values, weighted, 0);
            for ((query, weighted), mass) in tile.zip(weighted.iter()).zip(block_masses) {
                if let Some(mass) = mass {
                    masses[query - first].merge::<S>(
                        &mut totals[query - first][..dim],
                        mass,
                        weighted,
                    );
                }
            }
        }
    }

    for query in first..end {
        let ((row, column), sum) = (task.place(query), masses[query - first].sum);
        // SAFETY: each query belongs to one task.
        for (out, total) in unsafe { out.patch(row, column, dim) }
            .iter_mut()
            .zip(&totals[query - first])
        {
            *out = total / sum;
        }
    }
}

/// Turns whole panels of products into weights, which are zero outside `seen`.
#[inline(always)]
fn weigh<S: Simd>(products: &mut [f32], seen: Range<usize>, shape: &Attention) -> Mass {
    let mut scale = shape.scale;
    if let Some(limit) = shape.cap {
        for product in products.iter_mut() {
            *product = cap::<S>(*product * scale, limit);
        }
        scale = 1.0;
    }
    let (start, len) = (seen.start as u32, seen.len() as u32);
    for (slot, product) in products.iter_mut().enumerate() {
        *product = if (slot as u32).wrapping_sub(start) < len {
            *product * scale
        } else {
            f32::NEG_INFINITY
        };
    }
    let max = rows::max(products);
    for panel in products.as_chunks_mut::<PANEL>().0 {
        for score in panel {
            *score = exp::<S>(*score - max);
        }
    }
    Mass {
        max,
        sum: rows::sum(products),
    }
}
