//! The key and value cache, and attention over it.

use super::device::{Argument, Buffer, GRID_LIMIT, Launch};
use super::{Cuda, Tensor};
use crate::rows::BLOCK;
use crate::{Attention, Result, Shaped, Span};

/// The queries of a block of threads, in `attend_tiles` and in `attend_apart`.
const TILE: usize = 32;
const TILE_APART: usize = 8;

/// The keys and values of one sequence in one layer.
pub struct Cache {
    /// Each with a row for each position, and heads padded to whole fours; nothing before the first is added.
    keys_and_values: Option<[Buffer<f32>; 2]>,
    capacity: usize,
}

impl Cache {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            keys_and_values: None,
            capacity,
        }
    }

    /// Grows by doubling, since most sequences stop far short of their capacity.
    fn make_room(&mut self, cuda: &Cuda, positions: usize, columns: usize) -> Result<()> {
        assert!(positions <= self.capacity);
        let count = positions.next_power_of_two().max(BLOCK).min(self.capacity) * columns;
        self.keys_and_values = Some(match &self.keys_and_values {
            Some([keys, _]) if keys.len() >= count => return Ok(()),
            Some([keys, values]) => [
                cuda.device.enlarge(keys, count)?,
                cuda.device.enlarge(values, count)?,
            ],
            None => [cuda.device.allocate(count)?, cuda.device.allocate(count)?],
        });
        Ok(())
    }

    fn addresses(&self) -> [u64; 2] {
        self.keys_and_values
            .as_ref()
            .expect("room was made")
            .each_ref()
            .map(Argument::bits)
    }
}

pub(super) fn attend(
    cuda: &Cuda,
    shape: &Attention,
    [q, k, v]: [&Tensor; 3],
    sinks: Option<&Tensor>,
    spans: &mut [Span<'_, Cache>],
) -> Result<Tensor> {
    let &Attention {
        heads,
        kv_heads,
        head_dim,
        scale,
        window,
        cap,
    } = shape;
    // The kernels take 0 for no cap.
    let cap = cap.unwrap_or(0.0);
    assert!(sinks.is_none_or(|sinks| sinks.shape() == [1, heads]));
    let (device, group) = (&cuda.device, heads / kv_heads);
    assert_eq!((q.columns, group * kv_heads), (heads * head_dim, heads));
    assert_eq!([k.shape(), v.shape()], [[q.rows(), kv_heads * head_dim]; 2]);
    let window = window.unwrap_or(usize::MAX).min(i32::MAX as usize);
    for span in &mut *spans {
        span.state.make_room(
            cuda,
            span.position + span.rows,
            kv_heads * head_dim.next_multiple_of(4),
        )?;
    }

    // Spans of one row go last, so that each kernel's spans are one run of the table.
    let mut entries: Vec<_> = Cuda::span_table(q, spans, Cache::addresses)
        .into_iter()
        .zip(&*spans)
        .collect();
    entries.sort_by_key(|(_, span)| span.rows == 1);
    let (tiled, single) = entries.split_at(entries.partition_point(|(_, span)| span.rows > 1));
    let table = device.upload(
        entries
            .iter()
            .flat_map(|&(entry, _)| entry)
            .collect::<Vec<_>>()
            .as_slice(),
    )?;
    let longest = spans.iter().map(|span| span.rows).max().unwrap_or(0);
    let launch = Launch::blocks("append", [spans.len(), longest.min(GRID_LIMIT), 1]);
    device.launch(launch, &[&table, k, v, &kv_heads, &head_dim])?;

    let out = cuda.unwritten(q.rows(), q.columns)?;
    if !tiled.is_empty() {
        let launch = Launch::blocks(
            "attend_tiles",
            [tiled.len(), (longest * group).div_ceil(TILE), kv_heads],
        );
        device.launch(
            launch,
            &[
                &out, q, &sinks, &table, &heads, &head_dim, &window, &scale, &cap,
            ],
        )?;
    }
    // One row has too few queries to fill a GPU, so its blocks of keys are taken apart, and merged in turn afterwards.
    let blocks_seen =
        |position: usize| position / BLOCK - (position + 1).saturating_sub(window) / BLOCK + 1;
    if let Some(parts) = single
        .iter()
        .map(|(_, span)| blocks_seen(span.position))
        .max()
    {
        let table = table.bits() as usize + tiled.len() * size_of::<[u64; 4]>();
        let results = single.len() * parts * heads;
        let (partial, masses) = (
            cuda.unwritten(results, head_dim)?,
            cuda.unwritten(results, 2)?,
        );
        let launch = Launch::blocks(
            "attend_apart",
            [single.len(), group.div_ceil(TILE_APART) * parts, kv_heads],
        );
        device.launch(
            launch,
            &[
                &partial, &masses, q, &table, &heads, &head_dim, &window, &scale, &cap, &parts,
            ],
        )?;
        let launch = Launch::blocks("merge_parts", [single.len(), heads, 1]);
        device.launch(
            launch,
            &[
                &out, &partial, &masses, &sinks, &table, &head_dim, &window, &parts,
            ],
        )?;
    }
    Ok(out)
}
