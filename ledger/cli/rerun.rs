//! `ledger rerun`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use ledger_schemas::FactKey;
use ledger_verify::render::Document;
use ledger_workflow::rerun::Plan;

use crate::error::{CommandError, CommandResult};
use crate::record::tell_recorded;
use crate::report::ReportArgs;
use crate::ui::Ui;

const EXAMPLES: &str = "\
Examples:
  ledger rerun @
  ledger rerun eval --sync --yes          in a fresh clone of a uv project
  ledger rerun a.json --yes --out again.json

The command's own output goes to stderr. A rerun that fails stays out of the ledger.
The exit codes are those of verify.";

/// Run a recorded command again, in its restored tree, and verify the result
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct RerunArgs {
    /// The run to repeat
    run: String,

    /// Build the recorded environment from its uv.lock, in a cache, and run in that
    #[arg(long)]
    sync: bool,

    /// Do not ask before running a command that was recorded elsewhere
    #[arg(long, short)]
    yes: bool,

    /// Also write the new run to one portable file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    #[command(flatten)]
    report: ReportArgs,
}

pub fn cmd_rerun(ui: &Ui, args: RerunArgs) -> CommandResult {
    let project = ui.project()?;
    let original = project.resolve(&args.run, ui)?;
    let plan = Plan::new(&original)?;
    let facts = &original.manifest.facts;
    let tree = match (
        facts.text(FactKey::GitCommit),
        facts.text(FactKey::GitPatch),
    ) {
        (Some(commit), Some(_)) => format!("commit {commit:.12} and its recorded patch"),
        (Some(commit), None) => format!("commit {commit:.12}"),
        (None, _) => "its recorded source".to_owned(),
    };
    ui.say(&format!(
        "in a scratch copy of {tree}: {}",
        plan.command_line()
    ));
    if !args.yes && !plan.is_own() {
        ask(
            ui,
            "this machine did not record that run, and its code would run as you",
        )?;
    }
    let (recorded, report) = plan.run(
        &project,
        args.sync,
        args.out,
        &project.verify_options(args.report.all),
        ui,
    )?;
    tell_recorded(ui, &recorded);
    let code = args.report.print(ui, Document::Comparison(&report))?;
    Ok(if recorded.saved.is_err() && code == 0 {
        2
    } else {
        code
    })
}

/// Says what the `risk` is, and goes on only if the user takes it.
pub fn ask(ui: &Ui, risk: &str) -> Result<(), CommandError> {
    if !io::stdin().is_terminal() {
        return Err(CommandError::usage(format!(
            "{risk}; pass --yes if you trust it"
        )));
    }
    ui.aside(&format!("ledger: {risk}. Run it? [y/N] "));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(CommandError::usage("nothing was run")),
    }
}
