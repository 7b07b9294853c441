//! The `ledger` command: one thin file for each subcommand, and the only code that prints.

mod bisect;
mod check;
mod engine;
mod error;
mod explain;
mod export;
mod import;
mod log;
mod manual;
mod merge;
mod progress;
mod record;
mod remote;
mod replay;
mod report;
mod rerun;
mod review;
mod show;
mod ui;
mod verify;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::error::CommandResult;
use crate::ui::Ui;

const EXAMPLES: &str = "\
Example:
  ledger record --out a.json -- python eval.py
  ledger record --out b.json -- python eval.py
  ledger verify a.json b.json
  ledger gate b.json

A RUN is a file or folder (ours or another program's), an id's prefix, a name (its baseline, else
its newest run), @ (the latest run) or @~1 (the one before).";

/// Records LLM inference runs, and tells whether their numbers moved and why
#[derive(Parser)]
#[command(name = "ledger", display_name = "inference-ledger", version, after_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Record(record::RecordArgs),
    Verify(verify::VerifyArgs),
    #[command(flatten)]
    Review(review::Command),
    Rerun(rerun::RerunArgs),
    Bisect(bisect::BisectArgs),
    Replay(replay::ReplayArgs),
    Explain(explain::ExplainArgs),
    #[command(flatten)]
    Engine(engine::Command),
    Log(log::LogArgs),
    Show(show::ShowArgs),
    Check(check::CheckArgs),
    #[command(flatten)]
    Remote(remote::Command),
    Import(import::ImportArgs),
    Export(export::ExportArgs),
    Merge(merge::MergeArgs),
    #[command(flatten)]
    Manual(manual::Command),
}

fn run(ui: &Ui, command: Command) -> CommandResult {
    match command {
        Command::Record(args) => record::cmd_record(ui, args),
        Command::Verify(args) => verify::cmd_verify(ui, args),
        Command::Review(command) => review::run(ui, command),
        Command::Rerun(args) => rerun::cmd_rerun(ui, args),
        Command::Bisect(args) => bisect::cmd_bisect(ui, args),
        Command::Replay(args) => replay::cmd_replay(ui, args),
        Command::Explain(args) => explain::cmd_explain(ui, args),
        Command::Engine(command) => engine::run(ui, command),
        Command::Log(args) => log::cmd_log(ui, args),
        Command::Show(args) => show::cmd_show(ui, args),
        Command::Check(args) => check::cmd_check(ui, args),
        Command::Remote(command) => remote::run(ui, command),
        Command::Import(args) => import::cmd_import(ui, args),
        Command::Export(args) => export::cmd_export(ui, args),
        Command::Merge(args) => merge::cmd_merge(ui, args),
        Command::Manual(command) => manual::run(ui, command),
    }
}

fn main() -> ExitCode {
    // Under `record`, 2 would be taken for the command's own exit code.
    let is_record = std::env::args_os()
        .nth(1)
        .is_some_and(|word| word == "record");
    let trouble = if is_record { record::LEDGER_FAILED } else { 2 };
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() {
                trouble.into()
            } else {
                ExitCode::SUCCESS
            };
        }
    };
    let ui = Ui::default();
    let code = run(&ui, cli.command).unwrap_or_else(|error| {
        ui.error(&error);
        trouble
    });
    code.into()
}
