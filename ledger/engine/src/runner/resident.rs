//! Runs a model whose weights all stay on the device.

use ledger_kernels::Backend;
use ledger_schemas::{Progress, Unit};

use super::predict::predict;
use super::residuals::{Residuals, Sharing, Use};
use super::{Active, Batching, Engine, Listener, hand_over, has_room};
use crate::decoder::Decoder;
use crate::error::Result;
use crate::files::Planted;
use crate::footprint::state_bytes;
use crate::job::Job;
use crate::loader::{Linear, Loaded};
use crate::pass::Batch;

pub struct Resident<B: Backend> {
    decoder: Decoder<B>,
    /// `None` if the head's matrix is the table too.
    embedding: Option<B::Matrix>,
    positions: Option<B::Matrix>,
    layers: Vec<Loaded<B>>,
    last_norm: Loaded<B>,
    head: Linear<B>,
}

impl<B: Backend> Resident<B> {
    pub fn load(decoder: Decoder<B>, progress: &dyn Progress) -> Result<Self> {
        let (backend, reader, spec) = (&decoder.ops.backend, decoder.reader(), decoder.spec());
        progress.start(
            "loading layers",
            Some(spec.layers.len() as u64),
            Unit::Items,
        );
        let head = Linear::load(backend, &reader.head()?)?;
        let embedding = if spec.tied {
            None
        } else {
            Some(backend.matrix(&reader.embedding()?)?)
        };
        let positions = match &spec.positions {
            Some(table) => Some(backend.matrix(&reader.matrix(table)?)?),
            None => None,
        };
        let mut layers = Vec::new();
        for index in 0..spec.layers.len() {
            layers.push(decoder.load_layer(index)?);
            progress.advance(1);
        }
        progress.finish();
        let last_norm = decoder.load_last_norm()?;
        Ok(Self {
            decoder,
            embedding,
            positions,
            layers,
            last_norm,
            head,
        })
    }

    /// Takes `tokens`, which are the rows of each sequence in turn, through the model.
    fn step(
        &self,
        active: &mut [Active<'_, B>],
        tokens: &[u32],
        batching: Batching,
        mut sharing: Sharing<'_>,
    ) -> Result<()> {
        let (decoder, backend) = (&self.decoder, &self.decoder.ops.backend);
        let feeding = active.iter_mut().filter(|sequence| sequence.rows > 0);
        let mut batch = Batch::new(
            feeding
                .map(|sequence| sequence.segment(0, sequence.rows))
                .collect(),
        );

        let table = self.embedding.as_ref().unwrap_or(&self.head.weights);
        let positions = self
            .positions
            .as_ref()
            .map(|table| backend.embed(table, &batch.positions()));
        let (first, mut x) = match sharing {
            Sharing::Resume(layer, input) => {
                (layer, backend.tensor(input, decoder.spec().hidden())?)
            }
            _ => (
                0,
                decoder.embed(backend.embed(table, tokens)?, positions.transpose()?)?,
            ),
        };
        for index in first..=self.layers.len() {
            if let Sharing::Keep(kept) = &mut sharing {
                kept.push(backend.read(&x)?);
            }
            if let Some(weights) = self.layers.get(index) {
                decoder.layer(index, weights, &mut batch, &mut x)?;
            }
        }
        drop(batch);

        predict(backend, active, batching, |rows| {
            let normed = decoder.last_norm(&self.last_norm, &backend.select_rows(&x, rows)?)?;
            Ok(Some(
                decoder.logits(decoder.ops.linear(&normed, &self.head)?)?,
            ))
        })
        .map(drop)
    }
}

impl<B: Backend> Engine for Resident<B> {
    fn run(&self, jobs: &[&Job], batching: Batching, listener: &mut dyn Listener) -> Result<()> {
        self.trips(
            jobs,
            batching,
            listener,
            (&mut Residuals::default(), Use::ResumeAt(0)),
        )
    }

    fn run_sharing(
        &self,
        jobs: &[&Job],
        batching: Batching,
        listener: &mut dyn Listener,
        kept: &mut Residuals,
    ) -> Result<()> {
        let usage = kept.begin(
            &self.decoder.files,
            (jobs, batching, self.decoder.ops.rounding),
        );
        self.trips(jobs, batching, listener, (kept, usage))
    }

    fn replant(&mut self, planted: Planted) {
        self.decoder.describe(planted.0);
    }
}

impl<B: Backend> Resident<B> {
    /// Fills one trip through the model after another, until the jobs are done.
    fn trips(
        &self,
        jobs: &[&Job],
        batching: Batching,
        listener: &mut dyn Listener,
        (kept, usage): (&mut Residuals, Use),
    ) -> Result<()> {
        let mut trip = 0;
        let mut queue = jobs.iter().copied().enumerate().peekable();
        let mut active: Vec<Active<'_, B>> = Vec::new();
        loop {
            let mut tokens = Vec::new();
            for slot in 0..batching.sequences {
                if slot == active.len() {
                    let Some(&(index, job)) = queue.peek() else {
                        break;
                    };
                    // A sequence that goes through in one trip needs a KV cache for only one layer at a time. So one
                    // that does not fit waits for the next trip, unless that would leave this one half empty.
                    let room = batching.rows - tokens.len();
                    let bytes = state_bytes(self.decoder.spec(), job.cost());
                    if (job.known_tokens() > room && 2 * room <= batching.rows)
                        || !has_room(&active, bytes, batching)
                    {
                        break;
                    }
                    active.push(Active::new(index, job, bytes));
                    queue.next();
                }
                let before = tokens.len();
                tokens.extend(active[slot].waiting().take(batching.rows - before));
                active[slot].rows = tokens.len() - before;
            }
            if active.is_empty() {
                return Ok(());
            }

            self.step(&mut active, &tokens, batching, kept.of_trip(usage, trip))?;
            trip += 1;
            let cost = tokens.len() + hand_over(&mut active, listener);
            if listener.advanced(cost).is_break() {
                return Ok(());
            }
        }
    }
}
