//! `ledger explain`.

use ledger_schemas::{LimitFlags, Precision};
use ledger_verify::render::Document;
use ledger_workflow::engine::{ReplayRequest, explain};

use crate::engine::EngineArgs;
use crate::error::CommandResult;
use crate::report::ReportArgs;
use crate::ui::Ui;

const EXAMPLES: &str = "\
Examples:
  ledger explain @
  ledger explain logprobs.jsonl --model HuggingFaceTB/SmolLM2-135M-Instruct --dtype bfloat16

It needs the run's logprobs and the weights, and saves nothing. The exit codes are those of verify.";

/// Plant one fault after another in the exact engine, until one gives a run's numbers
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("shard", |shard| shard.hide(true).conflicts_with("run")))]
pub struct ExplainArgs {
    /// The run to explain
    run: String,

    /// A folder, GGUF file or hub id [default: the recorded model]
    #[arg(long)]
    model: Option<String>,

    /// Allow the noise of this precision: float32, float16 or bfloat16 [default: the run's]
    #[arg(long, value_name = "TYPE")]
    dtype: Option<Precision>,

    #[command(flatten)]
    report: ReportArgs,

    #[command(flatten)]
    engine: EngineArgs,
}

pub fn cmd_explain(ui: &Ui, args: ExplainArgs) -> CommandResult {
    let project = ui.project()?;
    let run = project.resolve(&args.run, ui)?;
    let request = ReplayRequest {
        model: args.model,
        flags: LimitFlags {
            dtype: args.dtype,
            ..LimitFlags::default()
        },
        all: args.report.all,
        ..args.engine.into()
    };
    let report = explain(&project, &run, &request, ui)?;
    args.report.print(ui, Document::Comparison(&report))
}
