//! `ledger log`.

use ledger_verify::render::{counted, printable};
use ledger_workflow::history::{self, Logged};

use crate::error::CommandResult;
use crate::ui::{BOLD, DIM, PlainFormat, RED, Ui};

/// List the runs in the ledger, newest first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ledger log --name eval -n 5")]
pub struct LogArgs {
    /// Only the runs of this name
    #[arg(long)]
    name: Option<String>,

    /// Only the newest N
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,

    /// How to write the list
    #[arg(long, value_enum, default_value_t)]
    format: PlainFormat,
}

pub fn cmd_log(ui: &Ui, args: LogArgs) -> CommandResult {
    let mut log = history::log(&ui.project()?, ui)?;
    log.runs
        .retain(|run| args.name.as_ref().is_none_or(|name| run.head.name == *name));
    log.runs.truncate(args.limit.unwrap_or(usize::MAX));
    match args.format {
        PlainFormat::Json => ui.print_json(&log)?,
        PlainFormat::Text if log.runs.is_empty() => {
            ui.say("no runs; `ledger record -- COMMAND` makes one")
        }
        PlainFormat::Text => {
            let width = log
                .runs
                .iter()
                .map(|run| run.head.name.chars().count())
                .max()
                .unwrap_or(0)
                .min(32);
            ui.print(
                &log.runs
                    .iter()
                    .map(|run| line(run, width))
                    .collect::<String>(),
            )?;
        }
    }
    log.unreadable.iter().for_each(|error| ui.error(error));
    Ok(if log.unreadable.is_empty() { 0 } else { 2 })
}

fn line(run: &Logged, name_width: usize) -> String {
    let head = &run.head;
    let status = head.outcome.status;
    let alarm = if status.is_failure() {
        RED
    } else {
        anstyle::Style::new()
    };
    let values = match &head.readouts {
        None => "no logprobs".to_owned(),
        Some(held) if held.non_finite > 0 => {
            format!(
                "{}, {RED}{} not finite{RED:#}",
                counted(held.logprobs, "logprob"),
                held.non_finite
            )
        }
        Some(held) if held.logprobs == 0 => counted(held.sequences, "sequence"),
        Some(held) => counted(held.logprobs, "logprob"),
    };
    let baselines: String = run
        .baseline_of
        .iter()
        .map(|name| format!("  baseline of {}", printable(name)))
        .collect();
    format!(
        "{DIM}{}{DIM:#}  {}  {:name_width$}  {alarm}{:9}{alarm:#}  {values}{BOLD}{baselines}{BOLD:#}\n",
        head.id.short(),
        when(head.saved.as_deref().unwrap_or_default()),
        printable(&head.name),
        status.name(),
    )
}

/// A stored time, to the minute.
pub fn when(time: &str) -> String {
    format!("{:.16} UTC", printable(time).replacen('T', " ", 1))
}
