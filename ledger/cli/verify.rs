//! `ledger verify`.

use ledger_schemas::{Class, Precision};
use ledger_verify::Options;
use ledger_verify::render::Document;
use ledger_workflow::Project;
use ledger_workflow::verify::{Verified, verify};

use crate::error::{CommandError, CommandResult};
use crate::report::ReportArgs;
use crate::ui::Ui;

const EXAMPLES: &str = "\
Examples:
  ledger verify a.json b.json             two files, ours or another program's
  ledger verify @~1 @                     the last two runs
  ledger verify eval                      a name's newest run against its baseline
  ledger verify results/                  do these runs share one stack?
  ledger verify base.json lora.json --expect-change
  ledger verify old.jsonl new.jsonl --max-slowdown 1.2

Exit codes: 0 identical or consistent, 1 drift or invalid, 2 error, 3 inconclusive.";

/// Tell whether the numbers moved between runs, and what changed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct VerifyArgs {
    /// The baseline, then the runs to compare with it
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<String>,

    /// Allow the noise of this precision: float32, float16 or bfloat16 [default: the baseline's]
    #[arg(long, value_name = "TYPE")]
    dtype: Option<Precision>,

    /// Allow the noise of a mixture of experts [default: if the baseline records one]
    #[arg(long)]
    experts: bool,

    /// Replace the noise limit by this bound on each scored token
    #[arg(long, value_name = "NATS", value_parser = nats)]
    tolerance: Option<f64>,

    /// A repeat of the baseline, from which to measure the noise limit
    #[arg(long, value_name = "RUN")]
    noise: Vec<String>,

    /// Pass two random samplings if each result's mean surely moved by less than this
    #[arg(long, value_name = "X", value_parser = nats)]
    margin: Option<f64>,

    /// Fail if calls surely take more than this many times as long, as in 1.2
    #[arg(long, value_name = "X", value_parser = ratio)]
    max_slowdown: Option<f64>,

    /// Pass only if every value is equal
    #[arg(long, conflicts_with = "expect_change")]
    exact: bool,

    /// Also fail on any material change of facts, and do not pass a fact that one side lacks
    #[arg(long)]
    strict: bool,

    /// Pass only if the values drifted, as they should with an adapter
    #[arg(long)]
    expect_change: bool,

    #[command(flatten)]
    report: ReportArgs,

    #[command(flatten)]
    read: ReadArgs,
}

/// Flags for other programs' files. Each adds to `ledger.toml`.
#[derive(clap::Args)]
#[command(next_help_heading = "Reading other programs' files")]
pub struct ReadArgs {
    /// Class the facts at a path, as in 'config.note*=incidental'
    #[arg(long, value_name = "PATH=CLASS", value_parser = class_rule)]
    class: Vec<(String, Class)>,

    /// The field that identifies a row
    #[arg(long, value_name = "FIELD")]
    id_field: Vec<String>,

    /// The field that holds a row's logprobs or summed score
    #[arg(long, value_name = "FIELD")]
    score_field: Vec<String>,
}

impl ReadArgs {
    /// The project around the working folder, with these flags in its policy.
    pub fn project(self, ui: &Ui) -> Result<Project, CommandError> {
        let mut project = ui.project()?;
        let policy = project.policy_mut();
        policy.classes.extend(self.class);
        for (flags, hints) in [
            (self.id_field, &mut policy.read.id),
            (self.score_field, &mut policy.read.scores),
        ] {
            if !flags.is_empty() {
                *hints = flags;
            }
        }
        Ok(project)
    }
}

pub fn cmd_verify(ui: &Ui, args: VerifyArgs) -> CommandResult {
    let project = args.read.project(ui)?;
    let noise = args
        .noise
        .iter()
        .map(|spec| project.resolve_all(spec, ui))
        .collect::<Result<Vec<_>, _>>()?;
    let noise: Vec<_> = noise.into_iter().flatten().collect();
    let options = Options {
        dtype: args.dtype,
        experts: args.experts,
        tolerance: args.tolerance,
        noise: &noise,
        margin: args.margin,
        max_slowdown: args.max_slowdown,
        exact: args.exact,
        strict: args.strict,
        expect_change: args.expect_change,
        ..project.verify_options(args.report.all)
    };
    match verify(&project, &args.runs, &options, ui)? {
        Verified::Pair(report) => args.report.print(ui, Document::Comparison(&report)),
        Verified::Group(report) => args.report.print(ui, Document::Group(&report)),
    }
}

/// NaN would make every comparison false, and so pass anything.
pub fn nats(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|nats: &f64| nats.is_finite() && *nats >= 0.0)
        .ok_or("it must be a number, 0 or more")
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    match text.parse::<f64>() {
        Ok(ratio) if ratio.is_finite() && ratio >= 1.0 => Ok(ratio),
        _ => Err("it must be a ratio of 1 or more: 1.2 allows a fifth more time"),
    }
}

fn class_rule(text: &str) -> Result<(String, Class), String> {
    let (path, class) = text
        .rsplit_once('=')
        .ok_or("it must be a path, an equals sign and a class")?;
    Ok((
        path.to_owned(),
        serde_json::from_value(class.into()).map_err(|error| error.to_string())?,
    ))
}
