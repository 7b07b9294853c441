//! `score` and `generate`, and the engine's half of `replay`.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use ledger_schemas::{Level, Run};
use ledger_verify::render::{Document, printable};
use ledger_workflow::Project;
use ledger_workflow::engine::{
    self, Compute, Device, Generation, ReplayRequest, Request, Sampler, ShardChoice, memory,
};
use serde_json::{Map, Value};

use crate::error::CommandResult;
use crate::record::describe;
use crate::report::ReportArgs;
use crate::ui::Ui;

const SCORE_EXAMPLES: &str = r#"Each line of INPUT is one of:
  {"id": "a", "prompt": "The capital of France is", "completion": " Paris"}
  {"id": "b", "messages": [{"role": "user", "content": "2 + 2?"}], "completion": "4"}
  {"id": "c", "prompt_token_ids": [504, 31], "token_ids": [17, 26]}
  {"id": "d", "prompt": "Answer:", "named_token_ids": [330, 389]}

Example:
  ledger score --model HuggingFaceTB/SmolLM2-135M-Instruct input.jsonl --out run.json
  ledger export run.json --format readouts"#;

const GENERATE_EXAMPLES: &str = r#"Each line of INPUT is one of:
  {"id": "a", "prompt": "Once upon a time"}
  {"id": "b", "messages": [{"role": "user", "content": "Name a colour."}], "max_tokens": 8}
  {"id": "c", "prompt_token_ids": [504, 31]}

Example:
  ledger generate --model HuggingFaceTB/SmolLM2-135M-Instruct input.jsonl --top-p 0.9 --seed 7"#;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Score given tokens on the exact engine, and record the run
    #[command(after_help = SCORE_EXAMPLES)]
    Score(RunArgs),
    /// Generate on the exact engine, and record the run
    #[command(after_help = GENERATE_EXAMPLES)]
    Generate {
        #[command(flatten)]
        run: RunArgs,
        #[command(flatten)]
        sampling: SamplingArgs,
    },
}

#[derive(clap::Args)]
pub struct RunArgs {
    /// A JSONL file, with one sequence on each line
    input: PathBuf,

    /// A folder, a GGUF file, or a hub id such as ORG/NAME
    #[arg(long)]
    model: String,

    /// The hub's branch, tag or commit [default: main]
    #[arg(long)]
    revision: Option<String>,

    /// A LoRA adapter's folder or hub id
    #[arg(long, value_name = "DIR")]
    adapter: Option<String>,

    /// Record the K likeliest tokens at each position
    #[arg(long, value_name = "K", default_value_t = 5, alias = "top-logprobs", value_parser = up_to(0, 1 << 21))]
    logprobs: usize,

    /// Set the chat template's enable_thinking
    #[arg(long, value_enum)]
    thinking: Option<Switch>,

    /// Give the chat template a variable; VALUE is JSON, or else text
    #[arg(long, value_name = "NAME=VALUE", value_parser = template_argument)]
    template_arg: Vec<(String, Value)>,

    /// The run's name [default: INPUT's]
    #[arg(long)]
    name: Option<String>,

    /// Also write the run to one portable file; {shard} stands for the shard's number
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    #[command(flatten)]
    compute: ComputeArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling", allow_negative_numbers = true)]
pub struct SamplingArgs {
    /// With a sequence's id, this decides its random numbers
    #[arg(long, default_value_t = 0)]
    seed: u64,

    /// Divide the logits by T; 0 is greedy
    #[arg(long, value_name = "T", default_value_t = 1.0, value_parser = number("from 0 to 1000", |t| (0.0..=1e3).contains(&t)))]
    temperature: f64,

    /// Choose among the K likeliest tokens; 0 is all
    #[arg(long, value_name = "K", default_value_t = 0)]
    top_k: u32,

    /// Choose among the likeliest tokens that reach probability P
    #[arg(long, value_name = "P", default_value_t = 1.0, value_parser = number("above 0, up to 1", |p| p > 0.0 && p <= 1.0))]
    top_p: f64,

    /// Choose among the tokens with at least P times the best one's probability
    #[arg(long, value_name = "P", default_value_t = 0.0, value_parser = number("from 0 to 1", |p| (0.0..=1.0).contains(&p)))]
    min_p: f64,

    /// Subtract this from the logit of each token already generated
    #[arg(long, value_name = "X", default_value_t = 0.0, value_parser = number("from -1000 to 1000", |x| x.abs() <= 1e3))]
    presence_penalty: f64,

    /// Scale down the logit of each token already seen, the prompt's too
    #[arg(long, value_name = "X", default_value_t = 1.0, value_parser = number("from 0.001 to 1000", |x| (1e-3..=1e3).contains(&x)))]
    repetition_penalty: f64,

    /// Generate at most N tokens
    #[arg(long, value_name = "N", default_value = "128")]
    max_tokens: NonZeroU32,

    /// Also stop after these tokens
    #[arg(long, value_name = "ID", value_delimiter = ',', aliases = ["stop-ids", "stop-token-ids"])]
    stop_id: Vec<u32>,

    /// Do not stop at the model's own end tokens
    #[arg(long)]
    ignore_eos: bool,

    /// Draw N samples of each prompt
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1, value_parser = up_to(1, 1 << 16))]
    samples: usize,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum DeviceName {
    #[default]
    Auto,
    Cpu,
    Cuda,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Speed (none changes a bit)")]
struct ComputeArgs {
    /// Where to compute; auto takes a GPU if there is one
    #[arg(long, value_enum, default_value_t)]
    device: DeviceName,

    /// CPU threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = up_to(1, 1024))]
    threads: Option<usize>,

    /// The most sequences in progress at once [default: 24 on a CPU, 64 on a GPU]
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,

    /// The most memory to use, such as 500M or 8G; a larger model is read one layer at a time [default: what is free]
    #[arg(long, value_name = "SIZE", value_parser = memory::parse)]
    max_memory: Option<usize>,

    /// Do shard I (from 0) of N, or with auto the one that the scheduler gave this process
    #[arg(long, value_name = "I/N|auto")]
    shard: Option<ShardChoice>,
}

/// The flags of `replay` that concern the engine.
#[derive(clap::Args)]
#[command(next_help_heading = "On the exact engine")]
pub struct EngineArgs {
    /// Use this LoRA adapter in place of the recorded one
    #[arg(long, value_name = "DIR")]
    adapter: Option<String>,

    /// Leave the recorded adapter out
    #[arg(long, conflicts_with = "adapter")]
    no_adapter: bool,

    #[command(flatten)]
    compute: ComputeArgs,
}

fn up_to(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    (least..=most).into()
}

fn number(
    range: &'static str,
    fits: fn(f64) -> bool,
) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        text.parse()
            .ok()
            .filter(|&value| fits(value))
            .ok_or_else(|| format!("give a number {range}"))
    }
}

fn template_argument(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("give NAME=VALUE")?;
    Ok((
        name.to_owned(),
        serde_json::from_str(value).unwrap_or_else(|_| value.into()),
    ))
}

impl From<ComputeArgs> for Compute {
    fn from(args: ComputeArgs) -> Self {
        let device = match args.device {
            DeviceName::Auto => Device::Auto,
            DeviceName::Cpu => Device::Cpu,
            DeviceName::Cuda => Device::Cuda,
        };
        Self {
            device,
            threads: args.threads,
            batch_size: args.batch_size.map(usize::from),
            shard: args.shard,
            max_memory: args.max_memory,
        }
    }
}

impl From<SamplingArgs> for Generation {
    fn from(args: SamplingArgs) -> Self {
        let SamplingArgs {
            temperature,
            top_p,
            min_p,
            presence_penalty,
            repetition_penalty,
            ..
        } = args;
        Self {
            sampler: Sampler {
                temperature,
                top_k: args.top_k as usize,
                top_p,
                min_p,
                presence_penalty,
                repetition_penalty,
            },
            seed: args.seed,
            max_tokens: args.max_tokens.get() as usize,
            stop_ids: args.stop_id,
            ignore_eos: args.ignore_eos,
            samples: args.samples as u32,
        }
    }
}

pub fn run(ui: &Ui, command: Command) -> CommandResult {
    let (args, generation) = match command {
        Command::Score(args) => (args, None),
        Command::Generate { run, sampling } => (run, Some(sampling.into())),
    };
    let RunArgs {
        input,
        model,
        revision,
        adapter,
        logprobs,
        name,
        out,
        ..
    } = args;
    let mut template_arguments = Map::from_iter(args.template_arg);
    template_arguments.extend(
        args.thinking
            .map(|switch| ("enable_thinking".to_owned(), (switch == Switch::On).into())),
    );
    let compute = args.compute.into();
    let request = Request {
        model,
        revision,
        adapter,
        input,
        logprobs,
        template_arguments,
        generation,
        name,
        out,
        compute,
    };
    let project = ui.project()?;
    let run = engine::run(&project, &request, ui)?;

    if request.generation.is_some() {
        let lines = run.sequences().iter().enumerate().map(|(index, row)| {
            let output = row
                .text
                .clone()
                .unwrap_or_else(|| format!("{:?}", row.token_ids.as_deref().unwrap_or_default()));
            format!(
                "{}\n",
                printable(&format!("{}: {output}", row.label(index)))
            )
        });
        ui.print(&lines.collect::<String>())?;
    }
    Ok(tell_saved(ui, &project, &run))
}

/// Returns the exit code: that of a process ended by the signal, if one came.
fn tell_saved(ui: &Ui, project: &Project, run: &Run) -> u8 {
    ui.say(&format!("recorded {}", describe(run)));
    crate::remote::tell_if_unshared(ui, project, run);
    if let Some(signal) = run.manifest.outcome.signal {
        return 128 + signal as u8;
    }
    if let Some(readouts) = &run.manifest.readouts {
        ui.say(&format!("its values have the digest {}", readouts.digest));
    }
    let findings = ledger_verify::judge(run, false).findings;
    findings
        .iter()
        .filter(|finding| finding.level == Level::Failure)
        .for_each(|finding| ui.finding(finding));
    0
}

impl From<EngineArgs> for ReplayRequest {
    fn from(args: EngineArgs) -> Self {
        Self {
            adapter: args.adapter,
            no_adapter: args.no_adapter,
            compute: args.compute.into(),
            ..Self::default()
        }
    }
}

/// Replays `run` on the exact engine, and prints the report.
pub fn replay(
    ui: &Ui,
    project: &Project,
    run: &Run,
    request: &ReplayRequest,
    report: &ReportArgs,
) -> CommandResult {
    let replayed = engine::replay(project, run, request, ui)?;
    let code = tell_saved(ui, project, &replayed.run);
    replayed.report.map_or(Ok(code), |compared| {
        report.print(ui, Document::Comparison(&compared))
    })
}
