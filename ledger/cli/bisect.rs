//! `ledger bisect`.

use ledger_schemas::Precision;
use ledger_verify::Options;
use ledger_verify::render::{Document, counted};
use ledger_workflow::bisect::Bisection;

use crate::error::CommandResult;
use crate::report::ReportArgs;
use crate::rerun::ask;
use crate::ui::Ui;
use crate::verify::nats;

const EXAMPLES: &str = "\
Examples:
  ledger bisect @~1 @
  ledger bisect good.json bad.json --sync --yes

The changes are files, variables, arguments, the seed and, with --sync, packages. Each trial runs in
a scratch copy of A's tree, and none is kept. If B crashed or holds a NaN, that fault is sought.

Exit codes: those of `verify A B`; 3 if the command does not repeat, or A or B cannot be made again.";

/// Find the changes that turn one run into another, by running A again with some of B's
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct BisectArgs {
    /// The run to start from
    a: String,

    /// The run whose result is to be explained
    b: String,

    /// Vary the packages too, building each trial's environment with uv from the runs' locks
    #[arg(long)]
    sync: bool,

    /// Do not ask before running the recorded commands
    #[arg(long, short)]
    yes: bool,

    /// Allow the noise of this precision: float32, float16 or bfloat16 [default: each run's]
    #[arg(long, value_name = "TYPE")]
    dtype: Option<Precision>,

    /// Replace the noise limit by this bound on each scored token
    #[arg(long, value_name = "NATS", value_parser = nats)]
    tolerance: Option<f64>,

    #[command(flatten)]
    report: ReportArgs,
}

pub fn cmd_bisect(ui: &Ui, args: BisectArgs) -> CommandResult {
    let project = ui.project()?;
    let (a, b) = (project.resolve(&args.a, ui)?, project.resolve(&args.b, ui)?);
    let options = Options {
        dtype: args.dtype,
        tolerance: args.tolerance,
        ..project.verify_options(args.report.all)
    };
    let bisection = Bisection::new(&project, [&a, &b], args.sync, &options)?;
    if bisection.needs_trials() {
        announce(ui, &bisection);
        // Even between one's own runs, a trial is a mixture that has never been run.
        if !args.yes {
            let is_own = bisection.plans().iter().all(|plan| plan.is_own());
            let risk = if is_own {
                "bisect would run these commands, and mixtures of them"
            } else {
                "this machine did not record both runs, and their code would run as you"
            };
            ask(ui, risk)?;
        }
    }
    let report = bisection.run(ui)?;
    args.report.print(ui, Document::Bisection(&report))
}

fn announce(ui: &Ui, bisection: &Bisection) {
    for (letter, plan) in ["A", "B"].into_iter().zip(bisection.plans()) {
        ui.say(&format!("{letter} ran {}", plan.command_line()));
    }
    ui.say(&format!(
        "{} to try; one culprit takes about {} runs, each in a scratch copy",
        counted(bisection.changes().len() as u64, "change"),
        bisection.runs_for_one_culprit()
    ));
}
