//! `gate`, `baseline`, `vouch`, `redact`, `sign` and `init`.

use std::path::PathBuf;

use ledger_schemas::Finding;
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

const VOUCH_EXAMPLES: &str = "\
Example:
  ledger vouch eval --reason \"only a comment changed\"

It covers the files exactly as they are now, and no later edit.";

const REDACT_EXAMPLES: &str = "\
Example:
  ledger redact 3fa9c1 --reason \"the patch held a key\"

What was committed stays in git's history, so revoke the secret too.";

#[derive(clap::Subcommand)]
pub enum Command {
    Gate(GateArgs),
    Baseline(BaselineArgs),
    Vouch(VouchArgs),
    Redact(RedactArgs),
    Sign(SignArgs),
    /// Write a commented ledger.toml, for the rules of the gate
    #[command(after_help = "Example:\n  ledger init")]
    Init,
}

/// Fail on a run that is broken, stale or drifting, and on a rewritten ledger
#[derive(clap::Args)]
#[command(after_help = GATE_EXAMPLES)]
pub struct GateArgs {
    /// The runs to judge [default: the latest, or with --base the newest run of each name that fits the tree]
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

/// Give your word that the edits since a run cannot move its numbers
#[derive(clap::Args)]
#[command(after_help = VOUCH_EXAMPLES)]
pub struct VouchArgs {
    /// The run that the edits have made stale
    run: String,

    /// Why they are harmless. The gate shows it
    #[arg(long, value_name = "TEXT")]
    reason: String,
}

/// Remove the source and patch that a run stored, as when they hold a secret
#[derive(clap::Args)]
#[command(after_help = REDACT_EXAMPLES)]
pub struct RedactArgs {
    /// The run; its values and hashes stay
    run: String,

    /// Why they must go. It is committed, so do not quote the secret
    #[arg(long, value_name = "TEXT")]
    reason: String,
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
        Command::Vouch(args) => cmd_vouch(ui, args),
        Command::Redact(args) => cmd_redact(ui, args),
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
    let project = args.read.project(ui)?;
    ledger_workflow::record::recover(&project, ui);
    let report = review::gate(&project, &request, ui)?;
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

fn cmd_vouch(ui: &Ui, args: VouchArgs) -> CommandResult {
    let vouched = review::vouch(&ui.project()?, &args.run, &args.reason, ui)?;
    let run = vouched.run.short();
    if vouched.covered.is_empty() {
        ui.say(&format!(
            "no file that run {run} used has changed, so there is nothing to vouch for"
        ));
        return Ok(0);
    }
    ui.say(&format!("vouched that run {run} still holds, although:"));
    for difference in &vouched.covered {
        ui.say(&format!("  {difference}"));
    }
    ui.say("commit runs/ with those files; any later edit makes the run stale again");
    Ok(0)
}

fn cmd_redact(ui: &Ui, args: RedactArgs) -> CommandResult {
    let project = ui.project()?;
    let redacted = review::redact(&project, &args.run, &args.reason, ui)?;
    let run = redacted.run.short();
    if !redacted.had_texts {
        ui.say(&format!(
            "run {run} stored no source or patch, so there is nothing to remove"
        ));
        return Ok(0);
    }
    ui.say(&format!(
        "removed the source and patch of run {run}; commit runs/ to share that"
    ));
    if project.policy().store.remote.is_some() {
        ui.say("if they were pushed, `ledger push` removes them from the object store too");
    }
    let warning = Finding::warning(
        "still-in-history",
        "git's history still holds them if they were ever committed, and so does any file that --out wrote",
    );
    ui.finding(&warning.advise(
        "Revoke any secret that they held, and redact each other run that was recorded with it.",
    ));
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
