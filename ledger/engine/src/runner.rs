//! Keeps a model busy with many sequences. How they are batched and cut changes no bit, so it is chosen for speed.

mod predict;
mod resident;
mod residuals;
mod streamed;

use std::ops::ControlFlow;

use ledger_kernels::Backend;

pub(crate) use self::resident::Resident;
pub use self::residuals::Residuals;
pub(crate) use self::streamed::Streamed;
use crate::batching::Batching;
use crate::error::Result;
use crate::files::Planted;
use crate::job::{Finish, Job, Output, Task};
use crate::pass::{Segment, SequenceState};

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

    /// The same for jobs that only score, but without the first layers if `kept` has their output.
    fn run_sharing(
        &self,
        jobs: &[&Job],
        batching: Batching,
        listener: &mut dyn Listener,
        _kept: &mut Residuals,
    ) -> Result<()> {
        self.run(jobs, batching, listener)
    }

    /// Computes another variant from now on, whose weights must be those that were loaded.
    fn replant(&mut self, planted: Planted);
}

/// A sequence in progress.
struct Active<'a, B: Backend> {
    index: usize,
    job: &'a Job,
    /// The memory that is set aside for it.
    bytes: usize,
    state: SequenceState<B>,
    /// How many of its tokens have gone through the model.
    position: usize,
    /// How many go through in this step.
    rows: usize,
    output: Output,
}

impl<'a, B: Backend> Active<'a, B> {
    fn new(index: usize, job: &'a Job, bytes: usize) -> Self {
        Self {
            index,
            job,
            bytes,
            state: SequenceState::new(),
            position: 0,
            rows: 0,
            output: Output::default(),
        }
    }

    /// The known tokens that have yet to go through the model.
    fn waiting(&self) -> impl Iterator<Item = u32> {
        let later = match &self.job.task {
            Task::Score { tokens, .. } => tokens,
            Task::Generate { .. } => &self.output.tokens,
        };
        self.job
            .prompt
            .iter()
            .chain(later)
            .copied()
            .take(self.job.cost())
            .skip(self.position)
    }

    /// `rows` of this step's tokens, after the first `skipped`.
    fn segment(&mut self, skipped: usize, rows: usize) -> Segment<'_, B> {
        Segment {
            rows,
            position: self.position + skipped,
            capacity: self.job.cost(),
            state: &mut self.state,
        }
    }

    fn is_done(&self) -> bool {
        self.output.finish != Finish::Length || self.output.tokens.len() == self.job.length()
    }
}

/// Whether a sequence that needs `bytes` may join the others.
fn has_room<B: Backend>(active: &[Active<'_, B>], bytes: usize, batching: Batching) -> bool {
    let held: usize = active.iter().map(|sequence| sequence.bytes).sum();
    active.is_empty() || held + bytes <= batching.sequence_bytes
}

/// Hands over the sequences that are complete, and returns the cost of the tokens that they did not need.
fn hand_over<B: Backend>(active: &mut Vec<Active<'_, B>>, listener: &mut dyn Listener) -> usize {
    let mut spared = 0;
    for done in active.extract_if(.., |sequence| sequence.is_done()) {
        spared += done.job.cost() - done.position;
        listener.finished(done.index, done.output);
    }
    spared
}
