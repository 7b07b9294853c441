//! `ledger check`.

use ledger_schemas::{Decision, Level};
use ledger_verify::render::counted;
use ledger_workflow::history;

use crate::error::CommandResult;
use crate::ui::{BOLD, PlainFormat, RED, Ui, finding_lines};

/// Notes are harmless, and a ledger can have one for every run.
const NOTES_SHOWN: usize = 10;

/// Find altered and missing records in the ledger
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ledger check\n\nExit codes: 0 sound, 1 altered or missing, 2 error."
)]
pub struct CheckArgs {
    /// How to write the result
    #[arg(long, value_enum, default_value_t)]
    format: PlainFormat,
}

pub fn cmd_check(ui: &Ui, args: CheckArgs) -> CommandResult {
    let check = history::check(&ui.project()?, ui)?;
    if let PlainFormat::Json = args.format {
        ui.print_json(&check)?;
        return Ok(check.decision.exit_code());
    }
    let faults = check
        .findings
        .iter()
        .filter(|finding| finding.level == Level::Failure)
        .count();
    let runs = counted(check.runs as u64, "run");
    let mut text = match check.decision {
        Decision::Pass => format!("{BOLD}sound{BOLD:#}: {runs}, nothing altered or missing\n"),
        _ => format!(
            "{RED}damaged{RED:#}: {} in a ledger of {runs}\n",
            counted(faults as u64, "fault")
        ),
    };
    text.extend(
        check
            .findings
            .iter()
            .take(faults + NOTES_SHOWN)
            .map(|finding| finding_lines(finding, "  ")),
    );
    if let more @ 1.. = check.findings.len().saturating_sub(faults + NOTES_SHOWN) {
        text += &format!(
            "and {}; --format json lists them\n",
            counted(more as u64, "more note")
        );
    }
    ui.print(&text)?;
    Ok(check.decision.exit_code())
}
