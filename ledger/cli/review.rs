//! `gate`, `baseline`, `sign` and `init`.

use std::path::PathBuf;

use ledger_verify::render::Document;
use ledger_workflow::review::{self, GateRequest};
use ledger_workflow::{POLICY_FILE, Project};

use crate::error::CommandResult;
use crate::report::ReportArgs;
use crate::ui::{Ui, working_folder};
use crate::verify::ReadArgs;

const GATE_EXAMPLES: &str = "\
Examples:
  ledger gate b.json                 did the run succeed, and are its scores real?
  ledger gate --base origin/main     may this branch be merged?

Exit codes: 0 pass, 1 fail, 2 error, 3 not everything could be checked.";

const BASELINE_EXAMPLES: &str = "\
Examples:
  ledger baseline eval @
  ledger baseline eval @ --reason \"transformers 5 drops the doubled BOS token\"";

#[derive(clap::Subcommand)]
pub enum Command {
    Gate(GateArgs),
    Baseline(BaselineArgs),
    Sign(SignArgs),
    /// Write a commented ledger.toml, for the rules of the gate
    #[command(after_help = "Example:\n  ledger init")]
    Init,
}

/// Fail on a run that is broken, stale or drifting, and on a rewritten ledger
#[derive(clap::Args)]
#[command(after_help = GATE_EXAMPLES)]
pub struct GateArgs {
    /// The runs to judge [default: the latest, or with --base the newest added run of each name]
    #[arg(value_name = "RUN")]
    runs: Vec<String>,

    /// Hold this tree to the baselines, policy and records of the revision that it will be merged into
    #[arg(long, value_name = "REV", conflicts_with_all = ["class", "id_field", "score_field"])]
    base: Option<String>,

    /// Do not take a producer's word that its scores were finite
    #[arg(long)]
    require_scores: bool,

    #[command(flatten)]
    report: ReportArgs,

    #[command(flatten)]
    read: ReadArgs,
}

/// Set the run that later runs of a name are compared with
#[derive(clap::Args)]
#[command(after_help = BASELINE_EXAMPLES)]
pub struct BaselineArgs {
    /// The name of the runs
    name: String,

    /// The new baseline; the name itself means its newest run
    run: String,

    /// Why the numbers may move. The gate shows it, and accepts no moved baseline without one
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

/// Sign a run with an SSH key
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ledger sign @")]
pub struct SignArgs {
    /// The run to sign
    run: String,

    /// A private key, or a public one that an agent holds [default: git's user.signingkey, else ~/.ssh/id_*]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

pub fn run(ui: &Ui, command: Command) -> CommandResult {
    match command {
        Command::Gate(args) => cmd_gate(ui, args),
        Command::Baseline(args) => cmd_baseline(ui, args),
        Command::Sign(args) => cmd_sign(ui, args),
        Command::Init => cmd_init(ui),
    }
}

fn cmd_gate(ui: &Ui, args: GateArgs) -> CommandResult {
    let request = GateRequest {
        runs: args.runs,
        base: args.base,
        require_scores: args.require_scores,
    };
    let report = review::gate(&args.read.project(ui)?, &request, ui)?;
    args.report.print(ui, Document::Gate(&report))
}

fn cmd_baseline(ui: &Ui, args: BaselineArgs) -> CommandResult {
    let moved = review::set_baseline(
        &ui.project()?,
        &args.name,
        &args.run,
        args.reason.as_deref(),
        ui,
    )?;
    let replaced = moved
        .baseline
        .replaces
        .map(|old| format!(", in place of {}", old.short()))
        .unwrap_or_default();
    ui.say(&format!(
        "the baseline of {} is {}{replaced}; commit runs/ to share it",
        args.name,
        moved.baseline.run.short()
    ));
    moved
        .warnings
        .iter()
        .for_each(|warning| ui.finding(warning));
    Ok(0)
}

fn cmd_sign(ui: &Ui, args: SignArgs) -> CommandResult {
    let signed = review::sign(&ui.project()?, &args.run, args.key.as_deref(), ui)?;
    ui.say(&format!(
        "signed {} with key {}; commit runs/ to share the signature",
        signed.run.short(),
        signed.key
    ));
    Ok(0)
}

fn cmd_init(ui: &Ui) -> CommandResult {
    match review::init(&Project::without_policy(&working_folder()?))? {
        Some(path) => ui.say(&format!(
            "wrote {}; every rule in it is commented out",
            path.display()
        )),
        None => ui.say(&format!(
            "{POLICY_FILE} exists already, and was left as it is"
        )),
    }
    Ok(0)
}
