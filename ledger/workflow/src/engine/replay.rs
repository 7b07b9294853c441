//! Scores a run's recorded tokens again, and verifies the run against the result.

mod choices;
mod rows;
mod source;

use std::collections::BTreeMap;
use std::path::PathBuf;

use ledger_engine::Output;
use ledger_engine::kernels::{ARITHMETIC, Dtype};
use ledger_schemas::{Finding, Link, Precision, Progress, Readouts, ReadoutsSummary, Relation, Report, Run, Sequence};
use ledger_verify::{Options, compare};

use self::choices::Choices;
use super::execute::Work;
use super::model::Model;
use super::{Compute, Error, Item, share};
use crate::Project;

/// Facts about where the tokens came from, which hold for the replay of one of the engine's own runs too.
const CARRIED: [&str; 4] = ["input.", "settings.seed", "settings.sampling.", "settings.engine."];

/// A call of `replay`.
#[derive(Clone, Debug, Default)]
pub struct ReplayRequest {
    /// In place of the recorded model.
    pub model: Option<String>,
    /// In place of the recorded adapter.
    pub adapter: Option<String>,
    /// Whether to leave the recorded adapter out.
    pub no_adapter: bool,
    /// The run's precision, in place of the recorded one.
    pub dtype: Option<Precision>,
    /// A plain bound on each token, in place of the noise limit.
    pub tolerance: Option<f64>,
    /// A portable file to write as well.
    pub out: Option<PathBuf>,
    /// How the work is done.
    pub compute: Compute,
}

/// The saved run of a replay.
pub struct Replayed {
    /// The engine's values for the recorded tokens.
    pub run: Run,
    /// How the original compares with them; `None` if a signal stopped the work.
    pub report: Option<Report>,
}

/// The rows that one model made.
struct Part {
    model: Model,
    items: Vec<Item>,
    /// The row of the original for each item.
    rows: Vec<usize>,
}

/// Replays `original`, saves the result, and compares the two.
pub fn replay(
    project: &Project,
    original: &Run,
    request: &ReplayRequest,
    progress: &dyn Progress,
) -> Result<Replayed, Error> {
    let is_own = is_own(original)?;
    let mut run = super::begin(super::fitted_name(&original.manifest.name, ".replay"));
    run.label = "the exact engine".to_owned();
    run.manifest.links.extend(original.id.clone().map(|run| Link { relation: Relation::Replays, run }));
    let carried = original
        .manifest
        .facts
        .seen()
        .filter(|(path, _)| is_own && CARRIED.iter().any(|start| path.starts_with(start)));
    carried.for_each(|(path, value)| run.manifest.facts.set(path, value.clone()));

    let mut findings = Vec::new();
    let mut recorded = rows::comparable(original, &mut findings)?;
    run.manifest.shard = original.manifest.shard.clone();
    if let Some(share) = request.compute.share {
        let shard = share.resolve(ReadoutsSummary::of(original.sequences()).digest.to_string())?;
        recorded = share::take(recorded, &shard, rows::cost);
        run.manifest.shard = Some(shard);
    }
    let choices = Choices::new(original, is_own);
    let parts = parts(project, original, &recorded, request, &choices, &mut run, &mut findings, progress)?;
    run.manifest.expected_sequences = Some(parts.iter().map(|part| part.items.len() as u64).sum());

    let mut work = Work::new(project, &request.compute, progress);
    let outputs = pass(&mut work, &parts, None)?;
    run.readouts = rows::filled(&parts, &outputs, &recorded);

    // The original as far as it is compared: this share of it, with no values that the engine cannot mirror.
    let mut baseline = Run {
        label: original.label.clone(),
        id: original.id.clone(),
        manifest: original.manifest.clone(),
        texts: original.texts.clone(),
        ..Run::default()
    };
    if recorded.len() < original.sequences().len() {
        let lost =
            original.manifest.expected_sequences.map(|count| count.saturating_sub(original.sequences().len() as u64));
        baseline.manifest.expected_sequences = lost.map(|lost| lost + recorded.len() as u64);
        baseline.manifest.readouts = None;
    }
    baseline.readouts = Readouts::Held(recorded);

    let exact = is_own && request.tolerance.is_none();
    let mut options = Options {
        dtype: request.dtype,
        tolerance: request.tolerance.or(exact.then_some(0.0)),
        exact,
        ..project.options()
    };
    let precision = if is_own { Precision::Float32 } else { precision(&baseline, &run, &options) };
    let rounding = match precision {
        Precision::Bfloat16 => Some(Dtype::Bf16),
        Precision::Float16 => Some(Dtype::F16),
        Precision::Float32 | Precision::Float64 => None,
    };
    let rounding = rounding.filter(|_| request.tolerance.is_none());
    let rounded = rounding.map(|dtype| pass(&mut work, &parts, Some(dtype))).transpose()?;

    // Scoring is other work than the original did, so their speeds must not be compared.
    work.describe(&mut run, "measurement.replay");
    project.save(&mut run, request.out.as_deref())?;
    let is_interrupted = work.is_interrupted();
    work.close();
    if is_interrupted {
        return Ok(Replayed { run, report: None });
    }

    // A pass that overflowed measures nothing.
    let rounded = rounded
        .filter(|rounded| rounded.iter().flatten().flat_map(|output| &output.logprobs).all(|value| value.is_finite()));
    let calibration = rounded
        .as_ref()
        .map(|rounded| Run { readouts: rows::filled(&parts, rounded, baseline.sequences()), ..Run::default() });
    rows::drop_unmatched_values(&parts, baseline.sequences(), &mut run);
    options.calibration = calibration.as_ref().map(|calibration| (&run, calibration));
    let mut report = compare(&baseline, &run, &options);
    let checked = parts.iter().flat_map(|part| &part.rows).zip(outputs.iter().flatten());
    let checked: Vec<_> = checked.map(|(&row, output)| (row, &baseline.sequences()[row], output)).collect();
    choices.judge(&checked, choices.slack(precision, &outputs, rounded.as_deref()), &mut report);
    report.findings.extend(findings);
    report.findings.sort_by_key(|finding| std::cmp::Reverse(finding.level));
    Ok(Replayed { run, report: Some(report) })
}

fn cannot(run: &Run, cause: impl Into<String>) -> Error {
    Error::CannotReplay { run: run.label.clone(), cause: cause.into() }
}

/// Whether the exact engine made `run`, in which case its bits must come out again.
fn is_own(run: &Run) -> Result<bool, Error> {
    match run.manifest.facts.value("engine.arithmetic") {
        None => Ok(false),
        Some(version) if *version == ARITHMETIC => Ok(true),
        Some(version) => Err(cannot(
            run,
            format!("it used version {version} of the arithmetic, and this release knows version {ARITHMETIC}"),
        )),
    }
}

/// The precision that `verify` would hold the run to.
fn precision(baseline: &Run, exact: &Run, options: &Options<'_>) -> Precision {
    let stated = || options.dtype.or_else(|| baseline.manifest.facts.text("settings.dtype")?.parse().ok());
    let without_tolerance = Options { tolerance: None, ..options.clone() };
    let judged = compare(baseline, exact, &without_tolerance).limit.and_then(|limit| limit.precision);
    judged.or_else(stated).unwrap_or(Precision::Bfloat16)
}

/// Finds each model that made rows, and gives `run` its facts.
#[allow(clippy::too_many_arguments)]
fn parts(
    project: &Project,
    original: &Run,
    recorded: &[Sequence],
    request: &ReplayRequest,
    choices: &Choices,
    run: &mut Run,
    findings: &mut Vec<Finding>,
    progress: &dyn Progress,
) -> Result<Vec<Part>, Error> {
    // Every share names every model, even one that has none of its rows.
    let all = original.sequences().iter().filter(|row| rows::tokens(row).is_some());
    let mut by_model: BTreeMap<u64, Vec<usize>> = all.map(|row| (rows::model_number(row), Vec::new())).collect();
    for (index, row) in recorded.iter().enumerate().filter(|(_, row)| rows::tokens(row).is_some()) {
        by_model.entry(rows::model_number(row)).or_default().push(index);
    }
    let part = |(number, rows): (u64, Vec<usize>)| {
        let model = source::find(project, original, number, request, run, findings, progress)?;
        let ends = model.package.end_tokens()?;
        let item = |&index: &usize| {
            let item = rows::item(
                &recorded[index],
                choices.sampler(&recorded[index]),
                if choices.is_own { &[] } else { &ends },
            );
            let fault = |error| cannot(original, format!("{}: {error}", recorded[index].label(index)));
            model.package.check(&item.job).map_err(fault).map(|()| item)
        };
        Ok(Part { items: rows.iter().map(item).collect::<Result<_, _>>()?, model, rows })
    };
    by_model.into_iter().map(part).collect()
}

/// The outputs of all parts, one after another.
fn pass(work: &mut Work<'_>, parts: &[Part], rounding: Option<Dtype>) -> Result<Vec<Option<Output>>, Error> {
    let mut outputs = Vec::new();
    for part in parts {
        outputs.extend(work.execute(&part.model, &part.items, rounding)?);
    }
    Ok(outputs)
}
