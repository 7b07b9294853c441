//! `ledger log`.

mod text;

use std::path::PathBuf;

use ledger_verify::history::History;
use ledger_verify::render::{self, printable};
use ledger_workflow::log::{self, Condition, DEFAULT_COLUMNS, Log, Query};
use serde_json::{Map, Value, json};

use crate::error::{CommandError, CommandResult};
use crate::ui::Ui;

/// A page plots this many runs unless told otherwise. More would be no more than a pixel apart.
const RUNS_ON_A_PAGE: usize = 500;

const HELP: &str = "\
Examples:
  ledger log --name eval -n 5
  ledger log --where settings.dtype=bfloat16 --where 'packages.torch>=2.4'
  ledger log --where 'result.*~0.753'
  ledger log --file results/table.csv
  ledger log --columns id,commit,note,result.accuracy --format csv > runs.csv
  ledger log --name eval --format html > history.html

A PATH is a fact (`ledger show RUN --all` lists them), its last parts (dtype), a pattern with *, or
one of id, saved, name, status, note, commit, dirty, model, result, result_name, sequences, logprobs
and baseline_of. The name of a graded column stands for its mean.

In a condition, = takes * for any text, and the first digits of a hash. < and > also order
versions and dates. ~ finds words in a text, or a number that rounds to the digits given.
A run that lacks the value meets no condition.";

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum LogFormat {
    #[default]
    Text,
    Json,
    Csv,
    Html,
}

/// List or search the runs in the ledger, newest first
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct LogArgs {
    /// Only the runs of this name
    #[arg(long)]
    name: Option<String>,

    /// Only the runs that meet this, and each other --where; also !=, <, <=, >, >= and ~
    #[arg(long = "where", value_name = "PATH=VALUE")]
    conditions: Vec<Condition>,

    /// Only the runs that wrote this file's bytes, under any name
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,

    /// Only the newest N
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,

    /// Show these columns; write \, for a comma in a path
    #[arg(long, value_name = "PATH,...")]
    columns: Vec<String>,

    /// How to write the list; html plots the history of one name
    #[arg(long, value_enum, default_value_t)]
    format: LogFormat,
}

pub fn cmd_log(ui: &Ui, args: LogArgs) -> CommandResult {
    let mut query = Query {
        name: args.name,
        conditions: args.conditions,
        file: args.file,
        limit: args.limit,
        columns: split_columns(&args.columns)?,
    };
    match args.format {
        LogFormat::Csv if query.columns.is_empty() => {
            query.columns = DEFAULT_COLUMNS.map(str::to_owned).into();
        }
        LogFormat::Html if query.name.is_none() || !query.columns.is_empty() => {
            return Err(CommandError::usage(
                "--format html plots the history of one name: give --name, and no --columns",
            ));
        }
        LogFormat::Html => query.limit = query.limit.or(Some(RUNS_ON_A_PAGE)),
        _ => {}
    }
    let project = ui.project()?;
    let mut log = log::log(&project, &query, ui)?;
    let has_columns = !query.columns.is_empty();
    match args.format {
        LogFormat::Json if has_columns => ui.print_json(&chosen_as_json(&log))?,
        LogFormat::Json => ui.print_json(&log)?,
        LogFormat::Csv => {
            let rows = log.table.rows.iter().map(Vec::as_slice);
            ui.print_with(|out| out.write_all(&render::csv_table(&log.table.header, rows)))?;
        }
        LogFormat::Html if log.runs.is_empty() => {
            return Err(CommandError::usage(why_none(&query)));
        }
        LogFormat::Html => {
            let (name, runs) = (query.name.unwrap_or_default(), log.history(&project));
            let history = History::of(&name, &runs, log.omitted, &project.options().classes);
            ui.print_with(|out| out.write_all(render::history_page(&history).as_bytes()))?;
        }
        // The search for a file has said why it found nothing.
        LogFormat::Text
            if log.runs.is_empty() && query.file.is_some() && query.conditions.is_empty() => {}
        LogFormat::Text if log.runs.is_empty() => ui.say(&why_none(&query)),
        LogFormat::Text if has_columns => ui.print(&text::table(&log.table))?,
        LogFormat::Text => ui.print(&text::listing(&log.runs))?,
    }
    log.unreadable.iter().for_each(|error| ui.error(error));
    Ok(if log.unreadable.is_empty() { 0 } else { 2 })
}

/// lm-evaluation-harness has commas in its metrics' names, so one may be escaped.
fn split_columns(lists: &[String]) -> Result<Vec<String>, CommandError> {
    let mut columns = Vec::new();
    for list in lists {
        // No argument can hold a NUL.
        for column in list.replace("\\,", "\0").split(',').map(str::trim) {
            if column.is_empty() {
                return Err(CommandError::usage(format!(
                    "--columns {list:?} has an empty column"
                )));
            }
            columns.push(column.replace('\0', ","));
        }
    }
    Ok(columns)
}

fn chosen_as_json(log: &Log) -> Value {
    let object = |row: &Vec<Value>| -> Map<String, Value> {
        log.table
            .header
            .iter()
            .cloned()
            .zip(row.iter().cloned())
            .collect()
    };
    let runs: Vec<_> = log.table.rows.iter().map(object).collect();
    json!({"runs": runs, "unreadable": log.unreadable})
}

fn why_none(query: &Query) -> String {
    match &query.name {
        _ if !query.conditions.is_empty() || query.file.is_some() => "no run matches".to_owned(),
        Some(name) => format!("no runs are named {name}; `ledger log` lists them all"),
        None => "no runs; `ledger record -- COMMAND` makes one".to_owned(),
    }
}

/// The value of `record --note`, which is taken as it is even if it looks like a flag.
pub fn check_note(note: &str) -> Result<String, &'static str> {
    match note.trim() {
        "--" => Err("the note is missing"),
        note => Ok(note.to_owned()),
    }
}

/// A stored time, to the minute.
pub fn when(time: &str) -> String {
    format!("{:.16} UTC", printable(time).replacen('T', " ", 1))
}
