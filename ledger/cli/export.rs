//! `ledger export`.

use ledger_workflow::{history, review};

use crate::error::CommandResult;
use crate::ui::Ui;
use crate::verify::ReadArgs;

const EXAMPLES: &str = "\
Examples:
  ledger export @ --format readouts > logprobs.jsonl
  ledger export eval --format run > eval.json";

#[derive(Clone, Copy, clap::ValueEnum)]
enum ExportFormat {
    /// JSONL, one sequence a line
    Readouts,
    /// The portable file that --out writes
    Run,
    /// An in-toto statement with SLSA provenance
    InToto,
}

/// Print a run's readouts, or the whole run, for another program
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ExportArgs {
    /// The run to export
    run: String,

    /// What to print
    #[arg(long, value_enum)]
    format: ExportFormat,

    #[command(flatten)]
    read: ReadArgs,
}

pub fn cmd_export(ui: &Ui, args: ExportArgs) -> CommandResult {
    let project = args.read.project(ui)?;
    match args.format {
        ExportFormat::Readouts => {
            let run = project.resolve(&args.run, ui)?;
            let sequences = history::readouts(&run)?;
            ui.print_with(|out| history::write_readouts(sequences, out))?;
        }
        ExportFormat::InToto => ui.print_json(&review::in_toto(&project, &args.run, ui)?)?,
        ExportFormat::Run => {
            let text = history::portable_text(&project, &args.run, ui)?;
            ui.print_with(|out| out.write_all(text.as_bytes()))?;
        }
    }
    Ok(0)
}
