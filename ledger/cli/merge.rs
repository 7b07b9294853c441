//! `ledger merge`.

use std::path::PathBuf;

use ledger_schemas::Level;
use ledger_verify::render::counted;
use ledger_workflow::merge::{merge, shards};

use crate::error::CommandResult;
use crate::record::describe;
use crate::ui::Ui;

const EXAMPLES: &str = "\
Examples:
  srun -n 4 ledger score --model MODEL prompts.jsonl --shard auto --out 'part-{shard}.json'
  ledger merge part-*.json --out whole.json
  ledger merge eval                  the newest run of each shard of that name

Exit codes: 0 merged, 1 refused (a gap, an overlap, or shards of different runs), 2 error.";

/// Join the shards of a split run into one run, and print its id
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct MergeArgs {
    /// The shards
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<String>,

    /// Also write the whole to one portable file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn cmd_merge(ui: &Ui, args: MergeArgs) -> CommandResult {
    let project = ui.project()?;
    let shards = shards(&project, &args.runs, ui)?;
    let count = shards.len() as u64;
    let mut run = match merge(&project, shards) {
        Ok(run) => run,
        Err(refusal) => {
            ui.error(&refusal);
            return Ok(1);
        }
    };
    project.save(&mut run, args.out.as_deref())?;
    ui.say(&format!(
        "merged {} of {}",
        counted(count, "shard"),
        describe(&run)
    ));
    crate::remote::tell_if_unshared(ui, &project, &run);
    run.manifest
        .notes
        .iter()
        .filter(|note| note.level > Level::Note)
        .for_each(|note| ui.finding(note));
    ui.print(&run.id.map(|id| format!("{id}\n")).unwrap_or_default())?;
    Ok(0)
}
