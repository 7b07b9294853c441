//! Runs a model that is larger than memory. The loops are swapped: a layer is loaded, every known token goes through
//! it, and it is dropped. Between layers the residuals wait on the host.

use std::ops::{ControlFlow, Range};

use ledger_kernels::{Backend, Shaped, Weights};

use super::predict::predict;
use super::{Active, Batching, Engine, Listener, hand_over, has_room};
use crate::decoder::Decoder;
use crate::error::Result;
use crate::files::{Planted, StoredLinear};
use crate::footprint::streamed_bytes;
use crate::job::{Job, Task};
use crate::loader::Linear;
use crate::pass::Batch;

/// No more sequences join a pass that has this many tokens. Reading the model then takes a small part of its time,
/// and a larger pass would only lose more when it is interrupted.
pub const PASS_TOKENS: usize = 1 << 14;
/// The embeddings that are read before the file's pages are given back.
const EMBEDDED_AT_ONCE: usize = 2;

pub struct Streamed<B: Backend> {
    pub decoder: Decoder<B>,
    /// How many of the head's outputs fit on the device at once.
    pub head_outputs: usize,
}

/// The rows that go through a layer together.
#[derive(Default)]
struct Trip {
    /// Its rows of the pass.
    rows: Range<usize>,
    /// The first of its sequences. The others follow that one.
    first_slot: usize,
    /// For each of them, which of its rows in this pass.
    parts: Vec<Range<usize>>,
}

impl Trip {
    fn batch<'a, B: Backend>(&self, active: &'a mut [Active<'_, B>]) -> Batch<'a, B> {
        let sequences = active[self.first_slot..].iter_mut().zip(&self.parts);
        Batch::new(
            sequences
                .map(|(sequence, part)| sequence.segment(part.start, part.len()))
                .collect(),
        )
    }
}

/// Cuts the rows of a pass, in order, into trips.
fn cut<B: Backend>(active: &[Active<'_, B>], batching: Batching) -> Vec<Trip> {
    let (mut trips, mut trip) = (Vec::new(), Trip::default());
    for (slot, sequence) in active.iter().enumerate() {
        let mut done = 0;
        while done < sequence.rows {
            if trip.rows.len() == batching.rows || trip.parts.len() == batching.sequences {
                let next = Trip {
                    rows: trip.rows.end..trip.rows.end,
                    first_slot: slot,
                    parts: Vec::new(),
                };
                trips.push(std::mem::replace(&mut trip, next));
            }
            let rows = (sequence.rows - done).min(batching.rows - trip.rows.len());
            trip.parts.push(done..done + rows);
            trip.rows.end += rows;
            done += rows;
        }
    }
    trips.push(trip);
    trips
}

/// Tells the listener of a pass's tokens evenly over its work, since none of them is done before the last layer.
struct Meter<'a> {
    listener: &'a mut dyn Listener,
    /// The layers, and the head.
    stages: usize,
    rows_done: usize,
}

impl Meter<'_> {
    fn advance(&mut self, rows: usize) -> ControlFlow<()> {
        let before = self.rows_done / self.stages;
        self.rows_done += rows;
        self.listener
            .advanced(self.rows_done / self.stages - before)
    }
}

impl<B: Backend> Engine for Streamed<B> {
    fn replant(&mut self, planted: Planted) {
        self.decoder.describe(planted.0);
    }

    fn run(&self, jobs: &[&Job], batching: Batching, listener: &mut dyn Listener) -> Result<()> {
        let spec = self.decoder.spec();
        let mut queue = jobs.iter().copied().enumerate().peekable();
        let mut active: Vec<Active<'_, B>> = Vec::new();
        loop {
            let mut joined = 0;
            while let Some(&(index, job)) = queue.peek() {
                let bytes = streamed_bytes(spec, job);
                let is_full =
                    matches!(job.task, Task::Generate { .. }) && active.len() >= batching.sequences;
                if is_full || joined >= PASS_TOKENS || !has_room(&active, bytes, batching) {
                    break;
                }
                joined += job.known_tokens();
                active.push(Active::new(index, job, bytes));
                queue.next();
            }
            if active.is_empty() {
                return Ok(());
            }

            let mut meter = Meter {
                listener,
                stages: spec.layers.len() + 1,
                rows_done: 0,
            };
            if self.pass(&mut active, batching, &mut meter)?.is_break() {
                return Ok(());
            }
            let spared = hand_over(&mut active, listener);
            if listener.advanced(spared).is_break() {
                return Ok(());
            }
        }
    }
}

impl<B: Backend> Streamed<B> {
    /// Takes every known token of these sequences through the model.
    fn pass(
        &self,
        active: &mut [Active<'_, B>],
        batching: Batching,
        meter: &mut Meter<'_>,
    ) -> Result<ControlFlow<()>> {
        let (decoder, backend, hidden) = (
            &self.decoder,
            &self.decoder.ops.backend,
            self.decoder.spec().hidden(),
        );
        let mut tokens = Vec::new();
        for sequence in active.iter_mut() {
            let before = tokens.len();
            tokens.extend(sequence.waiting());
            sequence.rows = tokens.len() - before;
        }
        let trips = cut(active, batching);
        let mut residuals = Vec::with_capacity(tokens.len() * hidden);
        for trip in &trips {
            let x = self.embed(&tokens[trip.rows.clone()], &trip.batch(active).positions())?;
            residuals.extend(backend.read(&x)?);
        }

        for index in 0..decoder.spec().layers.len() {
            backend.trim();
            let weights = decoder.load_layer(index)?;
            for trip in &trips {
                let residual = &mut residuals[trip.rows.start * hidden..trip.rows.end * hidden];
                let mut x = backend.tensor(residual, hidden)?;
                decoder.layer(index, &weights, &mut trip.batch(active), &mut x)?;
                residual.copy_from_slice(&backend.read(&x)?);
                if meter.advance(trip.rows.len()).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        backend.trim();
        let outcome = self.finish(active, &residuals, batching, meter);
        backend.trim();
        outcome
    }

    /// Reads only the rows of the tables that these tokens need.
    fn embed(&self, tokens: &[u32], positions: &[u32]) -> Result<B::Tensor> {
        let look_up = |table: Weights<'_>, ids: &[u32]| {
            let mut values = Vec::with_capacity(ids.len() * table.inputs);
            for ids in ids.chunks(EMBEDDED_AT_ONCE) {
                values.extend(ids.iter().flat_map(|&id| table.values(id as usize)));
                (table.release)();
            }
            self.decoder.ops.backend.tensor(&values, table.inputs)
        };
        let reader = self.decoder.reader();
        let positions = match &self.decoder.spec().positions {
            Some(table) => Some(look_up(reader.matrix(table)?, positions)?),
            None => None,
        };
        Ok(self
            .decoder
            .embed(look_up(reader.embedding()?, tokens)?, positions)?)
    }

    /// Gives each sequence its next tokens, from the last residuals.
    fn finish(
        &self,
        active: &mut [Active<'_, B>],
        residuals: &[f32],
        batching: Batching,
        meter: &mut Meter<'_>,
    ) -> Result<ControlFlow<()>> {
        let (decoder, backend, spec) = (
            &self.decoder,
            &self.decoder.ops.backend,
            self.decoder.spec(),
        );
        let last_norm = decoder.load_last_norm()?;
        let whole_head = match self.head_outputs >= spec.vocabulary() {
            true => Some(Linear::load(backend, &decoder.reader().head()?)?),
            false => None,
        };
        let mut reported = 0;
        let outcome = predict(backend, active, batching, |rows| {
            let reached = rows[0] as usize;
            if meter
                .advance(reached - std::mem::replace(&mut reported, reached))
                .is_break()
            {
                return Ok(None);
            }
            let row = |&row: &u32| &residuals[row as usize * spec.hidden()..][..spec.hidden()];
            let x = backend.tensor(
                &rows.iter().map(row).collect::<Vec<_>>().concat(),
                spec.hidden(),
            )?;
            let normed = decoder.last_norm(&last_norm, &x)?;
            let out = match &whole_head {
                Some(head) => decoder.ops.linear(&normed, head)?,
                None => self.head_in_slices(&normed)?,
            };
            Ok(Some(decoder.logits(out)?))
        })?;
        // Finished sequences are handed over even if the listener now asks to stop. It is asked again after that.
        if outcome.is_continue() {
            let _ = meter.advance(residuals.len() / spec.hidden() - reported);
        }
        Ok(outcome)
    }

    /// The head's output, with only some of its rows loaded at a time.
    fn head_in_slices(&self, x: &B::Tensor) -> Result<B::Tensor> {
        let (ops, vocabulary) = (&self.decoder.ops, self.decoder.spec().vocabulary());
        ops.backend.trim();
        let mut out = ops.backend.zeros(x.rows(), vocabulary)?;
        for first in (0..vocabulary).step_by(self.head_outputs) {
            let count = self.head_outputs.min(vocabulary - first);
            let StoredLinear {
                weights,
                bias,
                lora,
            } = self.decoder.reader().head()?;
            let slice = StoredLinear {
                weights: weights.select(count, move |output| first + output),
                bias,
                lora: lora.map(|([a, b], scale)| {
                    ([a, b.select(count, move |output| first + output)], scale)
                }),
            };
            let part = ops.linear(x, &Linear::load(&ops.backend, &slice)?)?;
            let pairs: Vec<[u32; 2]> = (0..count as u32)
                .map(|column| [column, first as u32 + column])
                .collect();
            ops.backend.copy_columns(&mut out, &part, &pairs)?;
            drop(part);
            ops.backend.trim();
        }
        Ok(out)
    }
}
