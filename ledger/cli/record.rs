//! `ledger record`.

use std::ffi::OsString;
use std::path::PathBuf;

use ledger_schemas::{Finding, Group, Mode, Recipe, Report, Run, Seed, Status, Verdict};
use ledger_verify::render::{Document, Format, counted, render};
use ledger_workflow::endpoint::Endpoint;
use ledger_workflow::record::{self, Earlier, Recorded, Request};
use ledger_workflow::{Project, check_name};

use crate::error::{CommandError, CommandResult};
use crate::report::style;
use crate::ui::{Ui, working_folder};

/// The exit code when the command succeeded, or never ran, and `ledger` failed; as in `env` and `timeout`.
pub const LEDGER_FAILED: u8 = 125;

const EXAMPLES: &str = "\
Examples:
  ledger record --out a.json -- python eval.py
  ledger record --repeat 3 --deterministic -- uv run eval.py
  ledger record --readout scores.jsonl -- ./score.sh
  ledger record --resume eval -- python eval.py
  ledger record --endpoint http://localhost:8000/v1 --logprobs 5 -- python ask.py

The command gets LEDGER_SEED, and LEDGER_READOUTS: a file to which it may append readout lines.
Each part of a resumed run gets another seed, and is saved with all that came before it.
The exit code is the command's own, or 125 if only ledger failed.";

/// Run a command, and record what ran and the logprobs that came out
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct RecordArgs {
    /// Runs of one name share a baseline [default: the script's name]
    #[arg(long, value_parser = check_name)]
    name: Option<String>,

    /// Words to find the run by, which `ledger log` shows; they go into git
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = crate::log::check_note)]
    note: Option<String>,

    /// The seed of Python's, NumPy's and torch's generators [default: 0]
    #[arg(long)]
    seed: Option<u64>,

    /// A file or folder that the command reads, to fingerprint
    #[arg(long, value_name = "PATH")]
    input: Vec<String>,

    /// A file or folder that the command writes, to fingerprint
    #[arg(long, value_name = "PATH")]
    output: Vec<String>,

    /// A file or folder of logprobs or scores that the command writes, to keep
    #[arg(long, value_name = "PATH")]
    readout: Vec<String>,

    /// Run the command N times, to tell whether it repeats and to measure its noise
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,

    /// Keep K alternatives for each token, and ask vLLM or a server for logprobs where the command does not
    #[arg(long, value_name = "K", conflicts_with = "no_capture")]
    logprobs: Option<u32>,

    /// Set no seed and no variable
    #[arg(long, conflicts_with = "deterministic")]
    observe: bool,

    /// Also turn on the strict settings, which may cost speed
    #[arg(long)]
    deterministic: bool,

    /// Do not capture prompts, tokens and logprobs
    #[arg(long)]
    no_capture: bool,

    /// Record the command's calls to this server, through a proxy given to it as OPENAI_BASE_URL
    #[arg(long, value_name = "URL", conflicts_with = "no_capture")]
    endpoint: Option<String>,

    /// Continue a run that was cut short, with its name and flags; the command must skip what it has done
    #[arg(long, value_name = "RUN", conflicts_with = "repeat")]
    resume: Option<String>,

    /// Also write the run to one portable file; {shard} stands for the rank in a cluster job
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn cmd_record(ui: &Ui, args: RecordArgs) -> CommandResult {
    let project = ui.project().or_else(|error| {
        // The run goes on. Since the policy may have asked for privacy, nothing of it goes where git would see it.
        ui.finding(&Finding::warning(
            "policy",
            format!("this run's blobs stay out of git, because of {error}"),
        ));
        let mut project = Project::without_policy(&working_folder()?);
        project.policy_mut().store.private = true;
        Ok::<_, ledger_workflow::Error>(project)
    })?;
    let earlier = args
        .resume
        .as_ref()
        .map(|spec| Earlier::find(&project, spec, ui));
    let earlier = earlier.transpose()?;
    let (name, defaults) = match &earlier {
        Some(earlier) => (
            Some(earlier.name().to_owned()),
            earlier.flags(args.endpoint.is_some())?,
        ),
        None => (
            None,
            Recipe {
                capture: true,
                ..Recipe::default()
            },
        ),
    };
    let request = Request {
        recipe: recipe(&args, defaults)?,
        name: args.name.or(name),
        note: args.note.filter(|note| !note.is_empty()),
        command: args.command,
        out: args.out,
        earlier,
    };
    let (last, repeats) = record::record(
        &project,
        &request,
        args.repeat,
        &mut |run| tell_recorded(ui, run),
        ui,
    )?;
    tell_repeats(ui, &repeats);
    suggest_resuming(ui, &last);
    if last.ended.interrupted {
        record::die_of_interrupt()?;
    }
    Ok(if last.ended.exit_code == 0 && last.saved.is_err() {
        LEDGER_FAILED
    } else {
        last.ended.exit_code
    })
}

/// The flags that were given, and `defaults` for the rest.
fn recipe(args: &RecordArgs, defaults: Recipe) -> Result<Recipe, CommandError> {
    let given_or = |given: &Vec<String>, default| match given.is_empty() {
        true => default,
        false => given.clone(),
    };
    let endpoint = args.endpoint.clone().or(defaults.endpoint);
    let endpoint = endpoint.map(|url| url.parse::<Endpoint>()).transpose()?;
    Ok(Recipe {
        seed: args.seed.map_or(defaults.seed, Seed),
        mode: match (args.observe, args.deterministic) {
            (true, _) => Mode::Observe,
            (_, true) => Mode::Deterministic,
            _ => defaults.mode,
        },
        capture: defaults.capture && !args.no_capture,
        logprobs: args.logprobs.or(defaults.logprobs),
        inputs: given_or(&args.input, defaults.inputs),
        outputs: given_or(&args.output, defaults.outputs),
        readouts: given_or(&args.readout, defaults.readouts),
        endpoint: endpoint.map(|url| url.to_string()),
        ..Recipe::default()
    })
}

/// Says what was saved, and what a gate would hold against it.
pub fn tell_recorded(ui: &Ui, recorded: &Recorded) {
    let run = &recorded.run;
    match (&recorded.saved, &recorded.set_aside) {
        (Ok(()), None) => ui.say(&format!("recorded {}", describe(run))),
        (Ok(()), Some(file)) => ui.say(&format!(
            "the rerun failed, so it stays out of the ledger; its record is {}",
            file.display()
        )),
        (Err(error), _) => ui.error(error),
    }
    for warning in &recorded.warnings {
        ui.finding(warning);
    }
}

/// A saved run in a few words.
pub fn describe(run: &Run) -> String {
    let manifest = &run.manifest;
    let mut contents = match &manifest.readouts {
        Some(held) => vec![
            counted(held.sequences, "sequence"),
            counted(held.logprobs, "logprob"),
        ],
        None => vec!["no logprobs".to_owned()],
    };
    let results = [
        (
            run.results.tables.values().map(Vec::len).sum(),
            "graded row",
        ),
        (manifest.facts.under(Group::Result).count(), "result"),
        (run.results.calls.len(), "timed call"),
    ];
    for (count, noun) in results.into_iter().filter(|(count, _)| *count > 0) {
        contents.push(counted(count as u64, noun));
    }
    let values = contents.join(", ");
    let failure = manifest
        .outcome
        .detail
        .as_ref()
        .filter(|_| manifest.outcome.status.is_failure());
    let failure = failure
        .map(|detail| format!("; {}: {detail}", manifest.outcome.status.name()))
        .unwrap_or_default();
    format!(
        "{} as {} ({values}){failure}",
        manifest.name,
        run.id.as_ref().map_or("", |id| id.short())
    )
}

/// Says how to go on with a run that was stopped after it had made something.
fn suggest_resuming(ui: &Ui, recorded: &Recorded) {
    let run = &recorded.run;
    let was_stopped = matches!(
        run.manifest.outcome.status,
        Status::Killed | Status::Cancelled
    );
    if let Some(id) = &run.id
        && was_stopped
        && recorded.saved.is_ok()
        && !run.sequences().is_empty()
    {
        ui.say(&format!(
            "if the command can take up its work again, record that with --resume {}",
            id.short()
        ));
    }
}

fn tell_repeats(ui: &Ui, reports: &[Report]) {
    let Some(worst) = reports.iter().max_by_key(|report| report.verdict) else {
        return;
    };
    let runs = reports.len() + 1;
    if worst.verdict == Verdict::Identical {
        return ui.say(&format!("the run repeats: all {runs} runs are identical"));
    }
    let what = if worst.numbers.compared > 0 {
        "do not repeat exactly"
    } else {
        "cannot be shown to repeat"
    };
    ui.say(&format!(
        "the {runs} runs {what}. The one furthest from the first:"
    ));
    ui.aside(&render(
        Document::Comparison(worst),
        Format::Text,
        &style(false),
    ));
}
