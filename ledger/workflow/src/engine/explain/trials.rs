//! Scores a probe under one setup after another. Nothing is journalled or saved, so no such value can pass as exact.

use std::ops::ControlFlow;

use ledger_engine::kernels::Dtype;
use ledger_engine::variant::{QuantisedWeights, Variant};
use ledger_engine::{Job, Listener, Output, Package, Residuals};
use ledger_schemas::{Progress, Silent};

use super::survey::{Pass, Row};
use crate::engine::device::{Loaded, Loader};
use crate::engine::{Compute, Error};

/// Loading the weights again takes about as long as scoring this many tokens.
const RELOAD_TOKENS: usize = 300;
/// The most values of layers' inputs to keep.
const MOST_KEPT_VALUES: usize = 64 << 20;

/// All that decides a trial's values.
#[derive(Clone)]
pub struct Setup {
    pub variant: Variant,
    /// The precision to imitate.
    pub rounding: Option<Dtype>,
    /// How many tokens are lost from the start of each prompt.
    pub lost_start: usize,
    /// What is then put before it.
    pub added_start: Option<u32>,
}

/// What decides the loaded weights.
type Weights = (Option<QuantisedWeights>, Option<Dtype>);

pub struct Trials<'a> {
    package: &'a mut Package,
    rows: &'a [Row],
    compute: &'a Compute,
    pub progress: &'a dyn Progress,
    /// The checkpoint's own model.
    pub plain: Setup,
    loaded: Option<(Weights, Loaded)>,
    /// The work so far, in tokens.
    pub spent: usize,
}

impl<'a> Trials<'a> {
    pub fn new(
        package: &'a mut Package,
        rows: &'a [Row],
        compute: &'a Compute,
        progress: &'a dyn Progress,
    ) -> Self {
        Self {
            plain: Setup {
                variant: package.variant(),
                rounding: None,
                lost_start: 0,
                added_start: None,
            },
            package,
            rows,
            compute,
            progress,
            loaded: None,
            spent: 0,
        }
    }

    /// Every row of the survey. See [`Self::run`].
    pub fn run_all(&mut self, setup: &Setup) -> Result<Option<Pass>, Error> {
        let jobs = self
            .rows
            .iter()
            .map(|row| row.job.clone())
            .enumerate()
            .collect();
        self.run(setup, jobs, None)
    }

    /// `None` if the model cannot take the jobs under this setup, or gives values that are not finite.
    pub fn run(
        &mut self,
        setup: &Setup,
        mut jobs: Vec<(usize, Job)>,
        kept: Option<&mut Residuals>,
    ) -> Result<Option<Pass>, Error> {
        for (_, job) in &mut jobs {
            job.prompt
                .splice(..setup.lost_start.min(job.prompt.len()), setup.added_start);
            if self.package.check(job).is_err() {
                return Ok(None);
            }
        }
        let (rows, jobs): (Vec<usize>, Vec<&Job>) =
            jobs.iter().map(|(row, job)| (*row, job)).unzip();
        let tokens: usize = jobs.iter().map(|job| job.cost()).sum();
        let spec = &setup.variant.spec;
        let has_room = self.compute.max_memory.is_none()
            && tokens * spec.hidden() * spec.layers.len() <= MOST_KEPT_VALUES;
        let mut collector = Collector {
            rows: &rows,
            pass: vec![Output::default(); self.rows.len()],
            progress: self.progress,
        };

        let Loaded {
            engine, batching, ..
        } = self.load(setup)?;
        match kept.filter(|_| has_room) {
            Some(kept) => engine.run_sharing(&jobs, *batching, &mut collector, kept)?,
            None => engine.run(&jobs, *batching, &mut collector)?,
        }
        self.spent += tokens;
        let is_finite = |output: &Output| output.logprobs.iter().all(|logprob| logprob.is_finite());
        Ok(Some(collector.pass).filter(|pass| pass.iter().all(is_finite)))
    }

    /// The engine for `setup`. The weights are loaded again only if they differ.
    fn load(&mut self, setup: &Setup) -> Result<&Loaded, Error> {
        let planted = self.package.plant(setup.variant.clone());
        let wanted = (setup.variant.faults.weights, setup.rounding);
        // The old weights are dropped first, since there may be no room for both.
        let mut loaded = match self.loaded.take().filter(|(weights, _)| *weights == wanted) {
            Some((_, loaded)) => loaded,
            None => {
                let jobs: Vec<&Job> = self.rows.iter().map(|row| &row.job).collect();
                let loader = Loader {
                    package: self.package,
                    jobs: &jobs,
                    compute: self.compute,
                    rounding: setup.rounding,
                    progress: if self.spent == 0 {
                        self.progress
                    } else {
                        &Silent
                    },
                };
                let loaded = loader.load()?;
                self.spent += RELOAD_TOKENS;
                loaded
            }
        };
        loaded.engine.replant(planted);
        Ok(&self.loaded.insert((wanted, loaded)).1)
    }
}

struct Collector<'a> {
    /// The row of each job.
    rows: &'a [usize],
    pass: Pass,
    progress: &'a dyn Progress,
}

impl Listener for Collector<'_> {
    fn advanced(&mut self, cost: usize) -> ControlFlow<()> {
        self.progress.advance(cost as u64);
        ControlFlow::Continue(())
    }

    fn finished(&mut self, job: usize, output: Output) {
        self.pass[self.rows[job]] = output;
    }
}
