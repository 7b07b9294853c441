//! `ledger show`.

use ledger_schemas::{Class, Digest, Facts, Finding, Manifest, Readouts, Run, Summary};
use ledger_verify::facts::{Classes, side};
use ledger_verify::render::{counted, figure, printable};
use serde::Serialize;
use serde_json::Value;

use crate::error::CommandResult;
use crate::log::when;
use crate::report::style;
use crate::ui::{BOLD, DIM, PlainFormat, RED, Ui, finding_lines};
use crate::verify::ReadArgs;

/// With the fixed lines, this much of each list fits one screen.
const NOTES_SHOWN: usize = 12;
const FACTS_SHOWN: usize = 6;
/// The packages that people ask about first.
const ENGINES: [&str; 6] = [
    "vllm",
    "sglang",
    "torch",
    "transformers",
    "llama-cpp-python",
    "lm-eval",
];

/// Describe one run
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ledger show @\n  ledger show result.json --format json")]
pub struct ShowArgs {
    /// The run to describe
    run: String,

    /// How to write the description
    #[arg(long, value_enum, default_value_t)]
    format: PlainFormat,

    /// List every fact, with its class
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    read: ReadArgs,
}

#[derive(Serialize)]
struct Shown<'a> {
    id: &'a Option<Digest>,
    summary: &'a Summary,
    #[serde(flatten)]
    manifest: &'a Manifest,
}

pub fn cmd_show(ui: &Ui, args: ShowArgs) -> CommandResult {
    let project = args.read.project(ui)?;
    let mut run = project.resolve(&args.run, ui)?;
    // A foreign file's secrets must not reach a CI log.
    ledger_workflow::redact(&mut run);
    let summary = side(&run).summary;
    match args.format {
        PlainFormat::Json => ui.print_json(&Shown {
            id: &run.id,
            summary: &summary,
            manifest: &run.manifest,
        })?,
        PlainFormat::Text => {
            ui.print(&text(&run, &summary, &project.options().classes, args.all))?
        }
    }
    Ok(0)
}

fn text(run: &Run, summary: &Summary, classes: &Classes, all: bool) -> String {
    let manifest = &run.manifest;
    let status = manifest.outcome.status;
    let mut text = format!("{BOLD}{}{BOLD:#}", printable(&manifest.name));
    text.extend(run.id.iter().map(|id| format!("  {}", id.short())));
    text.extend(
        manifest
            .started
            .iter()
            .chain(&manifest.saved)
            .take(1)
            .map(|time| format!("  {}", when(time))),
    );
    text += if manifest.imported && run.id.is_some() {
        "  imported\n"
    } else {
        "\n"
    };
    if status.is_failure() {
        let detail = manifest
            .outcome
            .detail
            .as_deref()
            .unwrap_or("no reason was given");
        text += &format!("{RED}{}:{RED:#} {}\n", status.name(), printable(detail));
    }

    let room = if all {
        usize::MAX
    } else {
        style(all).width - 14
    };
    let row = |name: &str, value: &str| format!("  {DIM}{name:11}{DIM:#} {}\n", fit(value, room));
    for (name, value) in overview(run, summary) {
        text += &row(name, &value);
    }
    let failures = manifest
        .capture_failures
        .iter()
        .map(|why| Finding::warning("capture", format!("not captured: {why}")));
    let mut notes: Vec<Finding> = failures.chain(manifest.notes.iter().cloned()).collect();
    notes.sort_by_key(|note| std::cmp::Reverse(note.level));
    let shown = if all { notes.len() } else { NOTES_SHOWN };
    text += if notes.is_empty() { "" } else { "\n" };
    text.extend(
        notes
            .iter()
            .take(shown)
            .map(|note| finding_lines(note, "  ")),
    );
    text.extend(more(notes.len(), shown).map(|line| line + "\n"));

    let facts = &manifest.facts;
    if !all {
        // A call log's note has its results and timings already, as a table.
        if notes.iter().all(|note| note.id != "calls") {
            let lists = [("result", Class::Result), ("measured", Class::Measurement)].map(
                |(name, class)| {
                    let names = std::iter::once(name).chain(std::iter::repeat(""));
                    names
                        .zip(excerpt(facts, class, classes))
                        .map(|(name, line)| row(name, &line))
                        .collect::<String>()
                },
            );
            text.extend(
                Some(lists.concat())
                    .filter(|lists| !lists.is_empty())
                    .map(|lists| format!("\n{lists}")),
            );
        }
        let (seen, unknown) = (facts.seen().count() as u64, facts.unknown().count());
        return text
            + &format!(
                "\n{DIM}{}, {unknown} unknown; --all lists them{DIM:#}\n",
                counted(seen, "fact")
            );
    }
    text += "\n";
    for (path, value) in facts.seen() {
        text += &row(
            classes.of(path).name(),
            &format!("{path} = {}", plain(value)),
        );
    }
    text.extend(
        facts
            .unknown()
            .map(|(path, reason)| row("unknown", &format!("{path}: {reason}"))),
    );
    text
}

/// A few facts of one class. The least nested come first, being the headline figures.
fn excerpt(facts: &Facts, class: Class, classes: &Classes) -> Vec<String> {
    let mut of_class: Vec<_> = facts
        .seen()
        .filter(|(path, _)| classes.of(path) == class)
        .collect();
    of_class.sort_by_key(|(path, _)| path.matches('.').count());
    let line = |(path, value): &(&str, &Value)| {
        let rounded = value
            .as_f64()
            .filter(|number| number.fract() != 0.0)
            .map(figure);
        format!(
            "{} = {}",
            without_group(path),
            rounded.unwrap_or_else(|| plain(value))
        )
    };
    of_class
        .iter()
        .take(FACTS_SHOWN)
        .map(line)
        .chain(more(of_class.len(), FACTS_SHOWN))
        .collect()
}

/// The main facts, by a label. What is unknown is said to be, and what does not apply is left out.
fn overview(run: &Run, summary: &Summary) -> Vec<(&'static str, String)> {
    let facts = &run.manifest.facts;
    let list = |parts: Vec<String>| Some(parts.join(", ")).filter(|text| !text.is_empty());
    let labelled = |pairs: &[(&str, &str)]| -> Vec<String> {
        let in_use = |path| facts.value(path).filter(|value| !value.is_null());
        pairs
            .iter()
            .filter_map(|(label, path)| Some(format!("{label}{}", plain(in_use(path)?))))
            .collect()
    };
    let unknown = |value: Option<String>| value.or_else(|| Some("unknown".to_owned()));

    let revision = summary
        .revision
        .iter()
        .map(|revision| format!("revision {revision:.12}"));
    let model = summary
        .model
        .iter()
        .cloned()
        .chain(revision)
        .chain(labelled(&[("adapter ", "model.adapter.id")]));
    let driver = summary
        .driver
        .iter()
        .map(|driver| format!("driver {driver}"));
    let gpus = summary
        .gpus
        .iter()
        .flat_map(|names| gpu_counts(names))
        .chain(driver);
    let engines = ENGINES.iter().filter_map(|name| {
        Some(format!(
            "{name} {}",
            facts.text(&format!("packages.{name}"))?
        ))
    });
    let packages = summary
        .packages
        .iter()
        .map(|count| format!("{count} listed"))
        .chain(engines);
    let commit = facts
        .text("git.commit")
        .into_iter()
        .map(|commit| format!("commit {commit:.12}"));
    let dirty = facts
        .value("git.dirty")
        .and_then(Value::as_bool)
        .map(|dirty| if dirty { "dirty" } else { "clean" });
    let code = labelled(&[("", "code.runner")])
        .into_iter()
        .chain(commit)
        .chain(dirty.map(str::to_owned));
    let settings = [
        ("", "settings.dtype"),
        ("seed ", "settings.seed"),
        ("temperature ", "settings.sampling.temperature"),
    ];
    let engine = labelled(&[
        ("", "engine.name"),
        ("version ", "engine.version"),
        ("on ", "settings.device"),
    ]);
    let server = labelled(&[
        ("", "server.engine.name"),
        ("version ", "server.engine.version"),
        ("at ", "server.host.url"),
    ]);
    let shard = run
        .manifest
        .shard
        .as_ref()
        .map(|shard| format!("{}/{}", shard.index, shard.count));
    let rows = [
        (
            "command",
            run.manifest
                .recipe
                .as_ref()
                .map(|recipe| recipe.command.join(" ")),
        ),
        ("model", unknown(list(model.collect()))),
        ("settings", list(labelled(&settings))),
        ("engine", list(engine)),
        ("server", list(server)),
        ("code", list(code.collect())),
        ("GPU", unknown(list(gpus.collect()))),
        ("packages", unknown(list(packages.collect()))),
        ("shard", shard),
        ("values", Some(values(run, summary))),
        (
            "digest",
            run.manifest
                .readouts
                .as_ref()
                .map(|readouts| readouts.digest.to_string()),
        ),
    ];
    rows.into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
}

fn gpu_counts(names: &[String]) -> Vec<String> {
    let group = |same: &[String]| {
        if same.len() == 1 {
            same[0].clone()
        } else {
            format!("{} x {}", same.len(), same[0])
        }
    };
    if names.is_empty() {
        vec!["none".to_owned()]
    } else {
        names.chunk_by(String::eq).map(group).collect()
    }
}

fn values(run: &Run, summary: &Summary) -> String {
    let (sequences, logprobs) = (
        counted(summary.sequences, "sequence"),
        counted(summary.logprobs, "logprob"),
    );
    match (&run.readouts, summary.sequences, summary.non_finite) {
        (Readouts::Withheld(reason), ..) => format!("{sequences}, {logprobs}; withheld: {reason}"),
        (_, 0, 0) => "none".to_owned(),
        (_, _, 0) => format!("{sequences}, {logprobs}"),
        (_, _, count) => format!("{sequences}, {logprobs}, {count} NOT FINITE"),
    }
}

fn without_group(path: &str) -> &str {
    ["result.", "measurement."]
        .iter()
        .find_map(|group| path.strip_prefix(group))
        .unwrap_or(path)
}

fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

fn fit(text: &str, room: usize) -> String {
    let text = printable(text);
    if text.chars().count() <= room {
        text.into_owned()
    } else {
        format!("{text:.kept$}…", kept = room - 1)
    }
}

fn more(count: usize, shown: usize) -> Option<String> {
    (count > shown).then(|| format!("and {} more", count - shown))
}
