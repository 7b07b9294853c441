//! Keeps a model busy with many sequences. How they are batched and cut changes no bit, so it is chosen for speed.

use std::ops::ControlFlow;

use ledger_kernels::Backend;

use crate::error::Result;
use crate::job::{Finish, Job, Output, Task};
use crate::models::Model;
use crate::pass::{Batch, Memory, Ops};

/// How much is done at once. With the weights and caches, this bounds the memory in use.
#[derive(Clone, Copy, Debug)]
pub struct Batching {
    /// Sequences in progress.
    pub sequences: usize,
    /// Tokens in one trip through the model.
    pub rows: usize,
    /// Rows of logits.
    pub logit_rows: usize,
}

impl Batching {
    /// Multiples of the CPU's tile, with activations that stay in its caches.
    pub const CPU: Self = Self {
        sequences: 24,
        rows: 384,
        logit_rows: 96,
    };
    /// Enough to fill a large GPU.
    pub const GPU: Self = Self {
        sequences: 64,
        rows: 4096,
        logit_rows: 512,
    };
}

/// Hears how a run goes.
pub trait Listener {
    /// That much more of the jobs' [`Job::cost`] is done. Breaking ends the run, and drops the jobs in progress.
    fn advanced(&mut self, cost: usize) -> ControlFlow<()>;

    /// The job with this index is complete. Jobs do not finish in order.
    fn finished(&mut self, index: usize, output: Output);
}

/// A model on a device.
pub trait Engine {
    /// Does the jobs, each of which has passed [`crate::Package::check`].
    fn run(&self, jobs: &[&Job], batching: Batching, listener: &mut dyn Listener) -> Result<()>;
}

pub(crate) struct Runner<B: Backend> {
    pub model: Box<dyn Model<B>>,
    pub ops: Ops<B>,
    pub vocabulary: usize,
}

struct Active<'a, B: Backend> {
    index: usize,
    job: &'a Job,
    memory: Memory<B>,
    output: Output,
    /// How many tokens it feeds in this step.
    rows: usize,
}

impl<B: Backend> Active<'_, B> {
    /// The known tokens that have yet to go through the model.
    fn waiting(&self) -> impl Iterator<Item = u32> {
        let later = if let Task::Score { tokens, .. } = &self.job.task {
            tokens
        } else {
            &self.output.tokens
        };
        self.job
            .prompt
            .iter()
            .chain(later)
            .copied()
            .take(self.job.cost())
            .skip(self.memory.position)
    }

    fn is_done(&self) -> bool {
        self.output.finish != Finish::Length || self.output.tokens.len() == self.job.length()
    }
}

impl<B: Backend> Engine for Runner<B> {
    fn run(&self, jobs: &[&Job], batching: Batching, listener: &mut dyn Listener) -> Result<()> {
        let mut queue = jobs.iter().copied().enumerate();
        let mut active: Vec<Active<'_, B>> = Vec::new();
        loop {
            // A job starts only when there is room for its tokens, so scoring keeps few caches.
            let mut tokens = Vec::new();
            for slot in 0..batching.sequences {
                if slot == active.len() {
                    let Some((index, job)) = (tokens.len() < batching.rows)
                        .then(|| queue.next())
                        .flatten()
                    else {
                        break;
                    };
                    active.push(Active {
                        index,
                        job,
                        memory: Memory::new(job.cost()),
                        output: Output::default(),
                        rows: 0,
                    });
                }
                let before = tokens.len();
                tokens.extend(active[slot].waiting().take(batching.rows - before));
                active[slot].rows = tokens.len() - before;
            }
            if active.is_empty() {
                return Ok(());
            }

            let mut cost = tokens.len();
            self.step(&mut active, tokens, batching.logit_rows)?;
            for done in active.extract_if(.., |sequence| sequence.is_done()) {
                cost += done.job.cost() - done.memory.position;
                listener.finished(done.index, done.output);
            }
            if listener.advanced(cost).is_break() {
                return Ok(());
            }
        }
    }
}

impl<B: Backend> Runner<B> {
    fn step(
        &self,
        active: &mut [Active<'_, B>],
        tokens: Vec<u32>,
        logit_rows: usize,
    ) -> Result<()> {
        let backend = &self.ops.backend;
        let parts = active
            .iter_mut()
            .filter(|sequence| sequence.rows > 0)
            .map(|sequence| (sequence.rows, &mut sequence.memory));
        let hidden = self.model.forward(
            &self.ops,
            &mut Batch {
                tokens,
                parts: parts.collect(),
            },
        )?;

        // The rows that predict a token after the prompt, with their sequence and that token's index.
        let mut predictions = Vec::new();
        let mut row = 0;
        for (slot, sequence) in active.iter_mut().enumerate() {
            for _ in 0..sequence.rows {
                sequence.memory.position += 1;
                predictions.extend(
                    sequence
                        .memory
                        .position
                        .checked_sub(sequence.job.prompt.len())
                        .map(|index| (row, slot, index)),
                );
                row += 1;
            }
        }

        for chunk in predictions.chunks(logit_rows) {
            let rows: Vec<u32> = chunk.iter().map(|&(row, ..)| row).collect();
            let logits = self
                .ops
                .linear(&backend.select_rows(&hidden, &rows)?, self.model.head())?;
            let needs: Vec<_> = chunk
                .iter()
                .map(|&(_, slot, index)| active[slot].job.needs(index))
                .collect();
            let top = needs
                .iter()
                .map(|needs| needs.top)
                .max()
                .unwrap_or(0)
                .min(self.vocabulary);
            let whole = if needs.iter().any(|needs| needs.whole_row) {
                backend.read(&logits)?
            } else {
                Vec::new()
            };
            let picks: Vec<_> = needs.into_iter().map(|needs| needs.picks).collect();
            let mut whole_rows = whole.chunks(self.vocabulary);
            for (&(_, slot, _), row) in chunk.iter().zip(backend.softmax(&logits, top, &picks)?) {
                let Active { job, output, .. } = &mut active[slot];
                job.extend(output, &row, whole_rows.next().unwrap_or_default());
            }
        }
        Ok(())
    }
}
