//! `ledger import`.

use std::path::PathBuf;

use ledger_workflow::{check_name, history};

use crate::error::CommandResult;
use crate::record::describe;
use crate::remote::tell_if_unshared;
use crate::ui::Ui;
use crate::verify::ReadArgs;

/// Put a file or folder of results into the ledger, and print the run's id
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ledger import results/smoke --name smoke")]
pub struct ImportArgs {
    /// A portable file, or another program's file or folder
    path: PathBuf,

    /// The run's name [default: its own, or the file's]
    #[arg(long, value_parser = check_name)]
    name: Option<String>,

    /// Also write the run to one portable file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    #[command(flatten)]
    read: ReadArgs,
}

pub fn cmd_import(ui: &Ui, args: ImportArgs) -> CommandResult {
    let project = args.read.project(ui)?;
    for run in history::import_each(
        &project,
        &args.path,
        args.name.as_deref(),
        args.out.as_deref(),
        ui,
    )? {
        let run = run?;
        ui.say(&format!("imported {}", describe(&run)));
        tell_if_unshared(ui, &project, &run);
        ui.print(&run.id.map(|id| format!("{id}\n")).unwrap_or_default())?;
    }
    Ok(0)
}
