//! `score`, `generate`, `replay` and `explain`: the work of the exact engine.

mod device;
mod execute;
mod explain;
mod input;
mod interruption;
mod journal;
mod model;
mod replay;
mod shard;

use std::path::PathBuf;

use ledger_engine::kernels::ARITHMETIC;
use ledger_engine::kernels::cuda::CudaError;
use ledger_engine::{EngineError, Job};
pub use ledger_engine::{Sampler, memory};
use ledger_schemas::{
    FactKey, Group, Manifest, Outcome, PRODUCER_ENGINE, Progress, Readouts, Run, Sampling, Seed,
    Sequence,
};
use serde_json::{Map, Value};

pub use self::device::Device;
use self::execute::Work;
pub use self::explain::explain;
use self::model::Model;
pub use self::replay::{ReplayRequest, Replayed, SampleSize, replay};
pub use self::shard::ShardChoice;
use crate::Project;

/// Why the engine made no run.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error(transparent)]
    Project(#[from] crate::Error),
    #[error(transparent)]
    Read(#[from] ledger_readers::ReadError),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error("--device cuda: {0}")]
    Cuda(#[from] CudaError),
    #[error("{place}: {cause}")]
    Input { place: String, cause: String },
    #[error("LEDGER_ISA is {asked:?}, but this processor has only {available}")]
    NoSuchIsa { asked: String, available: String },
    #[error(
        "--max-memory {cap} is too small: one layer's weights take {layer}, and with the work on the longest sequence the least is {least}"
    )]
    CapTooSmall {
        cap: String,
        layer: String,
        least: String,
    },
    #[error("--shard auto found no rank or array task in the environment; give --shard I/N")]
    NoScheduler,
    #[error("{run} cannot be replayed: {cause}")]
    CannotReplay { run: String, cause: String },
    #[error("{run} cannot be explained: {cause}")]
    CannotExplain { run: String, cause: String },
}

/// How the work is done. None of it changes a bit.
#[derive(Clone, Debug, Default)]
pub struct Compute {
    /// Where.
    pub device: Device,
    /// On how many threads; one for each core if `None`.
    pub threads: Option<usize>,
    /// How many sequences may be in progress at once.
    pub batch_size: Option<usize>,
    /// Which part of the work to do.
    pub shard: Option<ShardChoice>,
    /// The most bytes of memory to use; what is free if `None`.
    pub max_memory: Option<usize>,
}

/// A call of `score` or `generate`.
#[derive(Clone, Debug)]
pub struct Request {
    /// A folder, GGUF file or hub id.
    pub model: String,
    /// The hub revision.
    pub revision: Option<String>,
    /// A LoRA adapter's folder or hub id.
    pub adapter: Option<String>,
    /// The JSONL file of sequences.
    pub input: PathBuf,
    /// How many of the likeliest tokens to record at each position.
    pub logprobs: usize,
    /// For the chat template. A row's own arguments win.
    pub template_arguments: Map<String, Value>,
    /// How to generate; `None` to score.
    pub generation: Option<Generation>,
    /// The run's name; the input's by default.
    pub name: Option<String>,
    /// A portable file to write as well.
    pub out: Option<PathBuf>,
    /// How the work is done.
    pub compute: Compute,
}

/// The settings of `generate`.
#[derive(Clone, Debug)]
pub struct Generation {
    /// How each token is chosen.
    pub sampler: Sampler,
    /// Of the sampler's noise.
    pub seed: u64,
    /// For rows that do not give their own.
    pub max_tokens: usize,
    /// Tokens that end a sequence, besides the model's own.
    pub stop_ids: Vec<u32>,
    /// Whether to go on past the model's own end tokens.
    pub ignore_eos: bool,
    /// Samples of each prompt.
    pub samples: u32,
}

impl Generation {
    fn sampling(&self) -> Sampling {
        let Sampler {
            temperature,
            top_k,
            top_p,
            min_p,
            presence_penalty,
            repetition_penalty,
        } = self.sampler;
        let unless = |value: f64, off: f64| Some(value).filter(|&value| value != off);
        Sampling {
            temperature: Some(temperature),
            top_k: u32::try_from(top_k).ok().filter(|&count| count > 0),
            top_p: unless(top_p, 1.0),
            min_p: unless(min_p, 0.0),
            presence_penalty: unless(presence_penalty, 0.0),
            repetition_penalty: unless(repetition_penalty, 1.0),
            seed: Some(Seed(self.seed)),
            ..Sampling::default()
        }
    }
}

/// One sequence to compute, and the row of the readout that its values will fill.
#[derive(Clone)]
struct Item {
    job: Job,
    row: Sequence,
}

/// Scores or generates, and saves the run. If a signal stops it, the run is saved as cancelled.
pub fn run(project: &Project, request: &Request, progress: &dyn Progress) -> Result<Run, Error> {
    let name = match &request.name {
        Some(name) => crate::check_name(name)?,
        None => fitted_name(
            &request
                .input
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy(),
            "",
        ),
    };
    let mut run = begin(name);
    // Before the model, which may be a long download.
    let rows = input::read(&request.input, progress)?;
    let adapter = request.adapter.as_deref().map(|adapter| (adapter, None));
    let model = Model::find(
        project,
        (&request.model, request.revision.as_deref()),
        adapter,
        progress,
    )?;
    let mut maker = input::Maker::new(request, &model.package)?;
    let mut items = maker.items(rows, progress)?;
    maker.describe(project, &mut run.manifest.facts, progress);
    model.observations.clone().add_to(&mut run);

    if let Some(choice) = request.compute.shard {
        let shard = choice.resolve(execute::digest(&items).to_string())?;
        items = shard::take(items, &shard, |item| item.job.cost());
        run.manifest.shard = Some(shard);
    }
    let mut work = Work::new(project, &request.compute, progress);
    let outputs = work.execute(&model, &items, None)?;
    run.manifest.expected_sequences = Some(items.len() as u64);
    let finished = items
        .into_iter()
        .zip(outputs)
        .filter_map(|(item, output)| Some((item, output?)));
    let rows = finished.map(|(item, output)| maker.decoded(execute::fill(item, &output)));
    run.readouts = Readouts::Held(rows.collect());
    work.describe(&mut run, Group::Measurement.as_str());
    project.save(&mut run, request.out.as_deref())?;
    work.close();
    Ok(run)
}

/// A run's name from any text: no longer than a name may be, and with nothing that it may not hold.
fn fitted_name(text: &str, ending: &str) -> String {
    let mut name: String = text
        .trim_start_matches('@')
        .chars()
        .filter(|c| !c.is_control())
        .collect();
    while !name.is_empty() && crate::check_name(&format!("{name}{ending}")).is_err() {
        name.pop();
    }
    format!("{}{ending}", if name.is_empty() { "engine" } else { &name })
}

/// A run with the facts that every run of the engine has.
fn begin(name: String) -> Run {
    let (producer, started) = (PRODUCER_ENGINE.to_owned(), Some(crate::now()));
    let outcome = Outcome::succeeded();
    let mut run = Run {
        label: name.clone(),
        manifest: Manifest {
            name,
            producer,
            started,
            outcome,
            ..Manifest::default()
        },
        ..Run::default()
    };
    ledger_probe::machine().add_to(&mut run);
    let facts = &mut run.manifest.facts;
    facts.extend(ledger_probe::job());
    facts.set(FactKey::EngineName, "ledger");
    facts.set(FactKey::EngineVersion, env!("CARGO_PKG_VERSION"));
    facts.set(FactKey::Arithmetic, ARITHMETIC);
    facts.set(FactKey::Dtype, "float32");
    run
}
