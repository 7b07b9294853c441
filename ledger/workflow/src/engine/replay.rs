//! Scores a run's recorded tokens again, and verifies the run against the result.

mod choices;
mod rows;
mod source;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;

use ledger_engine::Output;
use ledger_engine::kernels::{ARITHMETIC, Dtype};
use ledger_schemas::{
    Finding, Link, Precision, Progress, Readouts, ReadoutsSummary, Relation, Report, Run, Sequence,
};
use ledger_verify::{Options, compare};

use self::choices::Choices;
use super::execute::Work;
use super::model::Model;
use super::{Compute, Error, Item, share};
use crate::Project;

/// Facts about where the tokens came from, which hold for the replay of one of the engine's own runs too.
const CARRIED: [&str; 4] = [
    "input.",
    "settings.seed",
    "settings.sampling.",
    "settings.engine.",
];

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

/// A replay in the making.
struct Replay<'a> {
    project: &'a Project,
    original: &'a Run,
    request: &'a ReplayRequest,
    progress: &'a dyn Progress,
    is_own: bool,
    /// The new run.
    run: Run,
    /// What the report should add to those of `verify`.
    findings: Vec<Finding>,
}

/// Replays `original`, saves the result, and compares the two.
pub fn replay(
    project: &Project,
    original: &Run,
    request: &ReplayRequest,
    progress: &dyn Progress,
) -> Result<Replayed, Error> {
    let mut replay = Replay::begin(project, original, request, progress)?;
    let baseline = replay.baseline()?;
    let (recorded, choices) = (baseline.sequences(), Choices::new(original, replay.is_own));
    let parts = replay.parts(recorded, &choices)?;
    let Replay {
        is_own,
        mut run,
        findings,
        ..
    } = replay;

    let mut work = Work::new(project, &request.compute, progress);
    let exact = pass(&mut work, &parts, None)?;
    run.readouts = rows::filled(&parts, &exact, recorded);
    let mut options = Options {
        dtype: request.dtype,
        tolerance: request.tolerance,
        ..project.options()
    };
    if is_own && request.tolerance.is_none() {
        (options.exact, options.tolerance) = (true, Some(0.0));
    }
    let precision = if is_own {
        Precision::Float32
    } else {
        precision(&baseline, &run, &options)
    };
    let rounded = match (precision, request.tolerance) {
        (Precision::Bfloat16, None) => Some(pass(&mut work, &parts, Some(Dtype::Bf16))?),
        (Precision::Float16, None) => Some(pass(&mut work, &parts, Some(Dtype::F16))?),
        _ => None,
    };

    // Scoring is other work than the original did, so their speeds must not be compared.
    work.describe(&mut run, "measurement.replay");
    project.save(&mut run, request.out.as_deref())?;
    work.close();
    if run.manifest.outcome.status.is_failure() {
        return Ok(Replayed { run, report: None });
    }

    // A pass that overflowed measures nothing.
    let is_finite = |output: &Output| output.logprobs.iter().all(|value| value.is_finite());
    let rounded = rounded.filter(|outputs| outputs.iter().flatten().all(is_finite));
    let as_run = |outputs| Run {
        readouts: rows::filled(&parts, outputs, recorded),
        ..Run::default()
    };
    let calibration = rounded.as_deref().map(as_run);
    rows::drop_unmatched_values(&parts, recorded, &mut run);
    options.calibration = calibration.as_ref().map(|calibration| (&run, calibration));
    let mut report = compare(&baseline, &run, &options);

    let replayed = parts
        .iter()
        .flat_map(|part| &part.rows)
        .zip(exact.iter().flatten());
    let replayed: Vec<_> = replayed
        .map(|(&row, output)| (row, &recorded[row], output))
        .collect();
    choices.judge(
        &replayed,
        choices.slack(precision, &exact, rounded.as_deref()),
        &mut report,
    );
    report.findings.extend(findings);
    report
        .findings
        .sort_by_key(|finding| Reverse(finding.level));
    Ok(Replayed {
        run,
        report: Some(report),
    })
}

impl<'a> Replay<'a> {
    fn begin(
        project: &'a Project,
        original: &'a Run,
        request: &'a ReplayRequest,
        progress: &'a dyn Progress,
    ) -> Result<Self, Error> {
        let is_own = is_own(original)?;
        let mut run = super::begin(super::fitted_name(&original.manifest.name, ".replay"));
        run.label = "the exact engine".to_owned();
        run.manifest
            .links
            .extend(original.id.clone().map(|run| Link {
                relation: Relation::Replays,
                run,
            }));
        run.manifest.shard = original.manifest.shard.clone();
        for (path, value) in original.manifest.facts.seen() {
            if is_own && CARRIED.iter().any(|start| path.starts_with(start)) {
                run.manifest.facts.set(path, value.clone());
            }
        }
        Ok(Self {
            project,
            original,
            request,
            progress,
            is_own,
            run,
            findings: Vec::new(),
        })
    }

    /// The original as far as it is compared: this share of it, with no values that the engine cannot mirror.
    fn baseline(&mut self) -> Result<Run, Error> {
        let Run {
            label,
            id,
            manifest,
            texts,
            ..
        } = self.original;
        let (mut manifest, all) = (manifest.clone(), self.original.sequences());
        let mut rows = rows::comparable(self.original, &mut self.findings)?;
        if let Some(share) = self.request.compute.share {
            let shard = share.resolve(ReadoutsSummary::of(all).digest.to_string())?;
            rows = share::take(rows, &shard, rows::cost);
            self.run.manifest.shard = Some(shard);
        }
        if rows.len() < all.len() {
            let left_out = (all.len() - rows.len()) as u64;
            manifest.expected_sequences = manifest
                .expected_sequences
                .map(|count| count.saturating_sub(left_out));
            manifest.readouts = None;
        }
        let (label, id, texts) = (label.clone(), id.clone(), texts.clone());
        Ok(Run {
            label,
            id,
            manifest,
            texts,
            readouts: Readouts::Held(rows),
            ..Run::default()
        })
    }

    /// Finds each model that made rows, and makes their jobs.
    fn parts(&mut self, recorded: &[Sequence], choices: &Choices) -> Result<Vec<Part>, Error> {
        // Every share names every model, even one that has none of its rows.
        let all = self
            .original
            .sequences()
            .iter()
            .filter(|row| rows::tokens(row).is_some());
        let mut by_model: BTreeMap<u64, Vec<usize>> = all
            .map(|row| (rows::model_number(row), Vec::new()))
            .collect();
        for (index, row) in recorded
            .iter()
            .enumerate()
            .filter(|(_, row)| rows::tokens(row).is_some())
        {
            by_model
                .entry(rows::model_number(row))
                .or_default()
                .push(index);
        }
        self.run.manifest.expected_sequences =
            Some(by_model.values().map(|rows| rows.len() as u64).sum());

        let part = |(number, rows): (u64, Vec<usize>)| {
            let model = self.model(number)?;
            let maybe_banned = if self.is_own {
                Vec::new()
            } else {
                model.package.end_tokens()?
            };
            let item = |&index: &usize| {
                let row = &recorded[index];
                let item = rows::item(row, choices.sampler(row), &maybe_banned);
                let fault = |error| cannot(self.original, format!("{}: {error}", row.label(index)));
                model.package.check(&item.job).map_err(fault).map(|()| item)
            };
            Ok(Part {
                items: rows.iter().map(item).collect::<Result<_, _>>()?,
                model,
                rows,
            })
        };
        by_model.into_iter().map(part).collect()
    }
}

fn cannot(run: &Run, cause: impl Into<String>) -> Error {
    Error::CannotReplay {
        run: run.label.clone(),
        cause: cause.into(),
    }
}

/// Whether the exact engine made `run`, in which case its bits must come out again.
fn is_own(run: &Run) -> Result<bool, Error> {
    match run.manifest.facts.value("engine.arithmetic") {
        None => Ok(false),
        Some(version) if *version == ARITHMETIC => Ok(true),
        Some(version) => Err(cannot(
            run,
            format!(
                "it used version {version} of the arithmetic, and this release knows version {ARITHMETIC}"
            ),
        )),
    }
}

/// The precision that `verify` would hold the run to.
fn precision(baseline: &Run, exact: &Run, options: &Options<'_>) -> Precision {
    let stated = || {
        options
            .dtype
            .or_else(|| baseline.manifest.facts.text("settings.dtype")?.parse().ok())
    };
    let without_tolerance = Options {
        tolerance: None,
        ..options.clone()
    };
    let judged = compare(baseline, exact, &without_tolerance)
        .limit
        .and_then(|limit| limit.precision);
    judged.or_else(stated).unwrap_or(Precision::Bfloat16)
}

/// The outputs of all parts, one after another.
fn pass(
    work: &mut Work<'_>,
    parts: &[Part],
    rounding: Option<Dtype>,
) -> Result<Vec<Option<Output>>, Error> {
    let mut outputs = Vec::new();
    for part in parts {
        outputs.extend(work.execute(&part.model, &part.items, rounding)?);
    }
    Ok(outputs)
}
