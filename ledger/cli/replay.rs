//! `ledger replay`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use ledger_schemas::{LimitFlags, Precision};
use ledger_verify::render::Document;
use ledger_workflow::endpoint::{self, Limits};
use ledger_workflow::engine::{ReplayRequest, SampleSize};

use crate::engine::{self, EngineArgs};
use crate::error::CommandResult;
use crate::record::describe;
use crate::report::ReportArgs;
use crate::ui::Ui;
use crate::verify::nats;

const EXAMPLES: &str = "\
Examples:
  ledger replay @
  ledger replay logprobs.jsonl --model HuggingFaceTB/SmolLM2-135M-Instruct
  ledger replay long-run --sample 20000
  ledger replay eval --endpoint http://localhost:8000/v1

The exit codes are those of verify.";

/// Score a run's tokens again, on the exact engine or a server, and verify the result
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ReplayArgs {
    /// The run to replay
    run: String,

    /// A folder, GGUF file, hub id or served name [default: the recorded model]
    #[arg(long)]
    model: Option<String>,

    /// Allow the noise of this precision: float32, float16 or bfloat16 [default: the run's]
    #[arg(long, value_name = "TYPE")]
    dtype: Option<Precision>,

    /// Allow the noise of a mixture of experts [default: if the model is one]
    #[arg(long)]
    experts: bool,

    /// Replace the noise limit by this bound on each scored token
    #[arg(long, value_name = "NATS", value_parser = nats)]
    tolerance: Option<f64>,

    /// Replay only a random part of this many tokens, and say what it could have missed
    #[arg(long, value_name = "TOKENS", conflicts_with = "endpoint")]
    sample: Option<NonZeroUsize>,

    /// Choose that part with this seed
    #[arg(long, value_name = "S", default_value_t = 0, requires = "sample")]
    seed: u64,

    /// Also write the new run to one portable file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    #[command(flatten)]
    report: ReportArgs,

    #[command(flatten)]
    engine: EngineArgs,

    #[command(flatten)]
    server: ServerArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "On a server")]
struct ServerArgs {
    /// Ask this server, not the exact engine. If it wants a key, it gets OPENAI_API_KEY
    #[arg(long, value_name = "URL", conflicts_with_all = ["adapter", "no_adapter", "ComputeArgs"])]
    endpoint: Option<String>,

    /// The most requests in flight
    #[arg(long, value_name = "N", default_value_t = 8, requires = "endpoint", value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,

    /// The longest wait for one reply
    #[arg(long, value_name = "SECONDS", default_value_t = 300, requires = "endpoint", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

pub fn cmd_replay(ui: &Ui, args: ReplayArgs) -> CommandResult {
    let project = ui.project()?;
    let original = project.resolve(&args.run, ui)?;
    let flags = LimitFlags {
        dtype: args.dtype,
        experts: args.experts,
        tolerance: args.tolerance,
    };
    let Some(url) = &args.server.endpoint else {
        let request = ReplayRequest {
            model: args.model,
            flags,
            sample: args.sample.map(|tokens| SampleSize {
                tokens: tokens.get(),
                seed: args.seed,
            }),
            all: args.report.all,
            out: args.out,
            ..args.engine.into()
        };
        return engine::replay(ui, &project, &original, &request, &args.report);
    };
    let request = endpoint::Request {
        endpoint: &url.parse()?,
        model: args.model.as_deref(),
        limits: Limits {
            concurrency: args.server.concurrency.into(),
            timeout: Duration::from_secs(args.server.timeout.into()),
        },
        flags,
        all: args.report.all,
        out: args.out.as_deref(),
    };
    let (run, report) = endpoint::replay(&project, &original, &request, ui)?;
    ui.say(&format!("recorded {}", describe(&run)));
    args.report.print(ui, Document::Comparison(&report))
}
