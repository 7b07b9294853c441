//! Runs jobs on a model, with progress, a journal, and a way to stop.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use ledger_engine::kernels::{ARITHMETIC, BackendError, Dtype};
use ledger_engine::{EngineError, Finish, Job, Listener, Others, Output, Task};
use ledger_schemas::{
    Alternatives, AlternativesKind, Digest, FactKey, Finding, Group, Meaning, Outcome, Progress,
    Run, Score, Sequence, Status, Unit,
};

use super::device::{self, Device, Loaded, Loader};
use super::interruption::Watch;
use super::journal::Journal;
use super::model::Model;
use super::{Compute, Error, Item};
use crate::Project;

/// The folder of the journals, in the ledger's ignored part.
const JOURNALS: &str = "resume";

/// How often a batch is halved when a GPU runs out of memory. Each time, the sequences in progress start again.
const MOST_HALVINGS: usize = 4;

/// The work of one command, which may take several passes.
pub struct Work<'a> {
    project: &'a Project,
    compute: &'a Compute,
    progress: &'a dyn Progress,
    journals: Vec<Journal>,
    watch: Option<Watch>,
    /// Set if a signal left jobs undone.
    signal: Option<i32>,
    devices: BTreeSet<String>,
    unit: Option<device::Unit>,
    resumed: usize,
    tokens: usize,
    time: Duration,
}

/// Equal for the same items in the same order, in one release.
pub fn digest(items: &[Item]) -> Digest {
    let each = items.iter().map(|item| {
        Digest::of(format!("{:?}", (&item.row.id, item.row.sample, &item.job)).as_bytes())
    });
    Digest::of(each.map(String::from).collect::<String>().as_bytes())
}

/// The item's row with its values.
pub fn fill(Item { job, row }: Item, output: &Output) -> Sequence {
    let has_others = output.others.iter().any(|position| !position.is_empty());
    let others = output
        .others
        .iter()
        .map(|position| position.iter().copied());
    let logprobs = output.logprobs.iter().map(|&logprob| Score::from(logprob));
    let finish_reason = match (&job.task, output.finish) {
        (Task::Score { .. }, _) => row.finish_reason.as_deref(),
        (_, Finish::Length) => Some("length"),
        (_, Finish::Stop) => Some("stop"),
        (_, Finish::NonFinite) => Some("non-finite"),
    };
    Sequence {
        finish_reason: finish_reason.map(str::to_owned),
        prompt_token_ids: Some(job.prompt),
        token_ids: Some(output.tokens.clone()),
        logprobs: Some(logprobs.collect()),
        top_logprobs: has_others.then(|| Alternatives::from_ids(others)),
        alternatives: (has_others && matches!(job.others, Others::Named(_)))
            .then_some(AlternativesKind::Named),
        meaning: Some(Meaning::Raw),
        ..row
    }
}

impl<'a> Work<'a> {
    pub fn new(project: &'a Project, compute: &'a Compute, progress: &'a dyn Progress) -> Self {
        let (journals, devices, time) = Default::default();
        Self {
            project,
            compute,
            progress,
            journals,
            watch: None,
            signal: None,
            devices,
            unit: None,
            resumed: 0,
            tokens: 0,
            time,
        }
    }

    pub fn is_interrupted(&self) -> bool {
        self.signal.is_some()
    }

    /// The output of each item; `None` for those that a signal left undone.
    pub fn execute(
        &mut self,
        model: &Model,
        items: &[Item],
        rounding: Option<Dtype>,
    ) -> Result<Vec<Option<Output>>, Error> {
        let mut outputs = vec![None; items.len()];
        if self.is_interrupted() {
            return Ok(outputs);
        }
        let jobs: Vec<&Job> = items.iter().map(|item| &item.job).collect();
        if rounding.is_none() {
            self.warn(model, &jobs);
        }
        let loader = Loader {
            package: &model.package,
            jobs: &jobs,
            compute: self.compute,
            rounding,
            progress: self.progress,
        };
        let mut loaded = loader.load()?;
        let mut journal = self.resume(model, items, rounding, &mut outputs);
        let task = match (rounding, items.first().map(|item| &item.job.task)) {
            (Some(_), _) => "calibrating",
            (_, Some(Task::Generate { .. })) => "generating",
            _ => "scoring",
        };
        // A GPU can also fail halfway. Smaller batches and the CPU give the same bits.
        let mut halvings = 0;
        while let Err(error) = self.run(task, &loaded, items, &mut outputs, &mut journal) {
            match (&error, loaded.batching.halved()) {
                (EngineError::Backend(BackendError::OutOfMemory(_)), Some(batching))
                    if halvings < MOST_HALVINGS =>
                {
                    halvings += 1;
                    self.progress
                        .note(&format!("{error}; going on with half the batch"));
                    loaded.batching = batching;
                }
                (EngineError::Backend(_), _)
                    if self.compute.device == Device::Auto && loaded.unit.gpu.is_some() =>
                {
                    self.progress
                        .note(&format!("{error}; going on with the CPU"));
                    loaded = loader.on_cpu()?;
                }
                _ => return Err(error.into()),
            }
        }
        self.journals.extend(journal);
        Ok(outputs)
    }

    /// Fills in the outputs that are missing.
    fn run(
        &mut self,
        task: &str,
        loaded: &Loaded,
        items: &[Item],
        outputs: &mut [Option<Output>],
        journal: &mut Option<Journal>,
    ) -> Result<(), EngineError> {
        let waiting: Vec<usize> = (0..items.len())
            .filter(|&index| outputs[index].is_none())
            .collect();
        let jobs: Vec<_> = waiting.iter().map(|&index| &items[index].job).collect();
        self.progress.start(
            task,
            Some(jobs.iter().map(|job| job.cost() as u64).sum()),
            Unit::Tokens,
        );
        let watch = &*self.watch.get_or_insert_with(Watch::start);
        let start = Instant::now();
        let mut collector = Collector {
            waiting: &waiting,
            outputs,
            journal,
            device: loaded.device,
            watch,
            progress: self.progress,
        };
        let outcome = loaded.engine.run(&jobs, loaded.batching, &mut collector);
        self.progress.finish();

        let length = |&index: &usize| {
            Some(items[index].job.prompt.len() + outputs[index].as_ref()?.tokens.len() - 1)
        };
        let tokens: usize = waiting.iter().filter_map(length).sum();
        if tokens > 0 || (outcome.is_ok() && self.devices.is_empty()) {
            self.devices.insert(loaded.device.to_owned());
            self.unit = Some(loaded.unit.clone());
        }
        self.tokens += tokens;
        self.time += start.elapsed();
        self.signal = watch.signal().filter(|_| outputs.contains(&None));
        outcome
    }

    /// Tells what is doubtful about the model, and about these jobs on it.
    fn warn(&self, model: &Model, jobs: &[&Job]) {
        for note in model.package.notes() {
            self.progress.note(&note);
        }
        let longest = jobs.iter().map(|job| job.cost()).max().unwrap_or(0);
        if let Some(context) = model.package.context()
            && longest > context
        {
            self.progress.note(&format!(
                "a sequence of up to {longest} tokens is longer than the {context} that this model was made for"
            ));
        }
    }

    /// Opens the journal of these jobs, and takes from it what an earlier call finished.
    fn resume(
        &mut self,
        model: &Model,
        items: &[Item],
        rounding: Option<Dtype>,
        outputs: &mut [Option<Output>],
    ) -> Option<Journal> {
        // Everything that decides the values must be in the key, or another pass would take these.
        let decisive = format!(
            "{ARITHMETIC} {} {rounding:?} {}",
            model.digest()?,
            digest(items)
        );
        let key = Digest::of(decisive.as_bytes());
        let open = || -> Result<_, Box<dyn std::error::Error>> {
            Ok(Journal::open(&self.project.store().local(JOURNALS)?, &key)?)
        };
        let (journal, entries) = open()
            .inspect_err(|error| warn_no_resume(self.progress, error))
            .ok()?;
        for (index, device, output) in entries.into_iter().filter(|entry| entry.0 < items.len()) {
            outputs[index] = Some(output);
            self.devices.insert(device);
        }
        let done = outputs.iter().flatten().count();
        if done > 0 {
            self.progress.note(&format!(
                "resuming: {done} of {} sequences are already done",
                items.len()
            ));
        }
        self.resumed += done;
        Some(journal)
    }

    /// Gives `run` its outcome, and the facts of how it was computed. Its speed goes under `measurements`.
    pub fn describe(&self, run: &mut Run, measurements: &str) {
        let done = run.sequences().len();
        let manifest = &mut run.manifest;
        let (facts, devices) = (
            &mut manifest.facts,
            Vec::from_iter(self.devices.iter().cloned()),
        );
        facts.set(FactKey::Device, devices.join("+"));
        if let Some(unit) = &self.unit {
            facts.set(Group::Host.key("engine_unit"), unit.name.as_str());
            if let Some((ordinal, uuid)) = &unit.gpu {
                facts.set(Group::Host.key("engine_gpu"), *ordinal);
                facts.set(Group::Host.key("engine_gpu_uuid"), uuid.as_str());
            }
            facts.set(format!("{measurements}.seconds"), self.time.as_secs_f64());
        }
        if self.tokens > 0 {
            let rate = self.tokens as f64 / self.time.as_secs_f64();
            facts.set(format!("{measurements}.tokens_per_s"), rate);
        }
        if self.resumed > 0 {
            let message = format!(
                "{} sequences were computed by an earlier call, which was interrupted",
                self.resumed
            );
            manifest.notes.push(Finding::note("resumed", message));
        }
        if self.is_interrupted() {
            let detail = format!(
                "stopped after {done} of {} sequences; the same command goes on from there",
                manifest.expected_sequences.unwrap_or(0)
            );
            manifest.outcome = Outcome {
                signal: self.signal,
                ..Outcome::ended(Status::Cancelled, detail)
            };
        }
    }

    /// To be called once the run is saved. The journals stay if there is more to do.
    pub fn close(self) {
        if !self.is_interrupted() {
            self.journals.into_iter().for_each(Journal::discard);
        }
    }
}

fn warn_no_resume(progress: &dyn Progress, cause: &dyn std::fmt::Display) {
    progress.note(&format!(
        "this run cannot be resumed if it is interrupted: {cause}"
    ));
}

struct Collector<'a> {
    /// The item of each job.
    waiting: &'a [usize],
    outputs: &'a mut [Option<Output>],
    journal: &'a mut Option<Journal>,
    device: &'static str,
    watch: &'a Watch,
    progress: &'a dyn Progress,
}

impl Listener for Collector<'_> {
    fn advanced(&mut self, cost: usize) -> ControlFlow<()> {
        self.progress.advance(cost as u64);
        if self.watch.signal().is_some() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    fn finished(&mut self, job: usize, output: Output) {
        let index = self.waiting[job];
        if let Some(Err(error)) = self
            .journal
            .as_mut()
            .map(|journal| journal.append(index, self.device, &output))
        {
            warn_no_resume(self.progress, &error);
            // The disk may be full, and the run itself needs the room.
            self.journal.take().into_iter().for_each(Journal::discard);
        }
        self.outputs[index] = Some(output);
    }
}
