//! `explain`: plants one fault after another in the exact engine, until one gives a run's numbers.
//!
//! A bounded `survey` of the run is scored with the checkpoint's own model. The `search` tries each of the
//! `hypotheses` on a small `probe` of it, and fits its dial. The best become `claims`, if they pass on the rest.

mod account;
mod candidate;
mod claims;
mod dial;
mod fit;
mod hypotheses;
mod noise;
mod probe;
mod prompts;
mod search;
mod statistics;
mod survey;
mod trials;

use ledger_engine::Package;
use ledger_schemas::{
    Change, Class, Diagnosis, EngineEvidence, Finding, Level, Precision, Progress, Replay,
    ReplayEvidence, ReplayedRow, Report, Run, Score, Sequence, Unit,
};
use ledger_verify::facts::compare_facts;
use ledger_verify::{GateOptions, Options, check_run, compare};

use self::account::Account;
use self::claims::Examiner;
use self::hypotheses::Clues;
use self::noise::{Noise, is_within_limit};
use self::probe::{Probe, Probes};
use self::statistics::size;
use self::survey::{Survey, without_readouts};
use self::trials::Trials;
use super::model::Model;
use super::replay::source::Finder;
use super::replay::{limits, rows};
use super::{Error, ReplayRequest, replay};
use crate::Project;

/// A run whose differences are this many times the noise has a fault to find.
const PAST_NOISE: f64 = 1.25;
/// The start token and this many end tokens are tried before the prompts.
const END_TOKENS: usize = 1;

/// Compares `original` with its checkpoint, and says which fault would give its numbers. It saves nothing.
pub fn explain(
    project: &Project,
    original: &Run,
    request: &ReplayRequest,
    progress: &dyn Progress,
) -> Result<Report, Error> {
    explained(project, original, request, progress).map_err(|error| match error {
        Error::CannotReplay { run, cause } => Error::CannotExplain { run, cause },
        other => other,
    })
}

fn explained(
    project: &Project,
    original: &Run,
    request: &ReplayRequest,
    progress: &dyn Progress,
) -> Result<Report, Error> {
    let options = project.verify_options(request.all);
    if has_invalid_rows(original, &options) {
        let diagnosis = Some(&Diagnosis::default());
        return Ok(compare(
            original,
            original,
            &Options {
                diagnosis,
                ..options
            },
        ));
    }
    let (mut model, survey, blank) = prepare(project, original, request, progress)?;
    let special_tokens = special_tokens(&model.package)?;
    let has_adapter = !model.package.adapter_files().is_empty();
    let mut trials = Trials::new(&mut model.package, &survey.rows, &request.compute, progress);
    let plain = trials.plain.clone();

    let tokens: usize = survey.rows.iter().map(|row| row.job.cost()).sum();
    progress.start("scoring", Some(2 * tokens as u64), Unit::Tokens);
    let Some(reference) = trials.run_all(&plain)? else {
        return Err(limits::cannot(
            original,
            "the model's own logprobs for its tokens are not finite",
        ));
    };
    let mut noise = Noise::new(&survey, blank, request.flags, &options, reference);
    let rounded = trials.run_all(&noise.rounding(&plain))?;
    progress.finish();
    let whole = Probe::whole(&survey.rows, &noise.reference);
    if let Some(rounded) = &rounded {
        noise.size = noise.between(&whole, &noise.reference, rounded);
    }
    let (replay, before) = noise.judged(&noise.reference, rounded.as_ref());

    // A regression can see below the noise of a half precision. Below that of float32 there is nothing to see.
    let mut diagnosis = Diagnosis::default();
    if noise.precision > Precision::Float32 || !is_within_limit(&before) {
        let probes = Probes::new(&survey.rows, &noise.reference, noise.size);
        let clues = Clues {
            spec: &plain.variant.spec,
            has_adapter,
            special_tokens,
            precision: noise.precision,
            onset: probes.onset,
            contexts: probes.screening.contexts(),
            is_past_noise: size(&probes.fitting.difference()) >= PAST_NOISE * noise.size,
        };
        let found = search::search(&mut trials, &probes.screening, &clues, noise.size)?;
        let claims = Examiner {
            trials: &mut trials,
            probes: &probes,
            noise: &noise,
        }
        .claims(&found)?;
        let changes = changes_from_baseline(project, original, &options);
        diagnosis = Account {
            original,
            changes,
            noise: &noise,
            before: &before,
        }
        .diagnosis(&claims, &found[0]);
    }
    diagnosis.prompts_rebuilt = prompts::are_only_text(original);
    diagnosis.values_in_run = original
        .sequences()
        .iter()
        .map(|row| row.scores().count() as u64)
        .sum();
    Ok(compare(
        &survey.part,
        &replay,
        &Options {
            diagnosis: Some(&diagnosis),
            ..options.clone()
        },
    ))
}

/// Whether the run is invalid for what its rows hold, which a survey could miss. A run that only failed as a whole, as
/// by a false pass flag, is worth explaining.
fn has_invalid_rows(run: &Run, options: &Options<'_>) -> bool {
    let gate = GateOptions {
        optional: &options.optional,
        scores_optional: true,
        ..GateOptions::default()
    };
    let failures = |run: &Run| {
        let findings = check_run(run, &gate).findings;
        findings
            .iter()
            .filter(|finding| finding.level == Level::Failure)
            .count()
    };
    let whole = failures(run);
    whole > 0
        && whole
            > failures(&Run {
                manifest: without_readouts(&run.manifest),
                ..Run::default()
            })
}

/// The run's model, its survey, and a replay of that survey with all but its values.
fn prepare(
    project: &Project,
    original: &Run,
    request: &ReplayRequest,
    progress: &dyn Progress,
) -> Result<(Model, Survey, Run), Error> {
    let is_own = limits::is_own(original)?;
    limits::check_explainable(original, request)?;
    let mut findings = Vec::new();
    let has_values = |row: &&Sequence| row.token_ids.is_some() && row.scores().next().is_some();
    let number = original
        .sequences()
        .iter()
        .find(has_values)
        .map_or(1, rows::model_number);
    let mut run = replay::begin(original, is_own);
    let mut finder = Finder {
        project,
        original,
        request,
        progress,
        run: &mut run,
        findings: &mut findings,
    };
    let model = finder.model(number)?;
    let package = &model.package;
    package.notes().iter().for_each(|note| progress.note(note));
    if !is_own {
        limits::check_undisputed(original, package)?;
    }

    let rebuilt = match prompts::are_only_text(original) {
        true => Some(prompts::rebuilt(original, &package.text()?)?),
        false => None,
    };
    let with_ids = rebuilt.as_ref().unwrap_or(original);
    let survey = Survey::new(
        with_ids,
        &usable_rows(with_ids, number, &mut findings)?,
        package,
    );
    let mut replayed = Vec::new();
    for (index, (row, sequence)) in survey.rows.iter().zip(survey.part.sequences()).enumerate() {
        if let Err(error) = package.check(&row.job) {
            return Err(limits::cannot(
                original,
                format!("{}: {error}", sequence.label(index)),
            ));
        }
        replayed.push(ReplayedRow {
            index,
            tokens: row.job.length() as u64,
            ..ReplayedRow::default()
        });
    }
    findings.extend(doubled_start(&survey, package.start_token()?));
    let engine = EngineEvidence {
        exact: is_own,
        experts: package.experts().is_some(),
        quantised_activations: limits::quantised_activations(original, package).filter(|_| !is_own),
        rows: replayed,
        ..EngineEvidence::default()
    };
    let evidence = ReplayEvidence {
        original: survey.part.replay_digest(),
        flags: request.flags,
        findings,
        engine: Some(engine),
    };
    run.replay = Some(Box::new(Replay {
        evidence,
        calibration: Run::default(),
    }));
    Ok((model, survey, run))
}

/// The rows with raw logprobs that the model of this number made.
fn usable_rows(
    original: &Run,
    number: u64,
    findings: &mut Vec<Finding>,
) -> Result<Vec<usize>, Error> {
    let all = original.sequences();
    let mut usable = Vec::new();
    for ReplayedRow {
        index, processed, ..
    } in rows::survey(original, findings)?
    {
        let has_scores = all[index]
            .scores()
            .any(|score| Score::finite(score).is_some());
        if !processed && has_scores && rows::tokens(&all[index]).is_some() {
            usable.push(index);
        }
    }
    let count = usable.len();
    usable.retain(|&index| rows::model_number(&all[index]) == number);
    if usable.is_empty() {
        return Err(limits::cannot(
            original,
            "it holds no raw logprobs; `ledger replay` can check its tokens",
        ));
    }
    if usable.len() < count {
        let message = format!(
            "{} sequences of the run's other models were not looked at",
            count - usable.len()
        );
        findings.push(Finding::warning("not-replayed", message));
    }
    Ok(usable)
}

fn special_tokens(package: &Package) -> Result<Vec<u32>, Error> {
    let mut tokens = Vec::from_iter(package.start_token()?);
    tokens.extend(package.end_tokens()?.into_iter().take(END_TOKENS));
    tokens.dedup();
    Ok(tokens)
}

/// The engine scores such a prompt faithfully, so the values agree. It is a fault all the same.
fn doubled_start(survey: &Survey, start: Option<u32>) -> Option<Finding> {
    let start = start?;
    let is_doubled = survey
        .rows
        .iter()
        .any(|row| row.job.prompt.starts_with(&[start, start]));
    is_doubled.then(|| {
        Finding::warning(
            "first-token",
            format!("the recorded prompts start with token {start}, the BOS, twice"),
        )
        .advise("the chat template adds one, so give the tokenizer `add_special_tokens=False`")
    })
}

/// The material facts in which a run differs from its name's baseline, if it has one that can be read.
fn changes_from_baseline(project: &Project, run: &Run, options: &Options<'_>) -> Vec<Change> {
    let store = project.store();
    let baseline = store.baseline(&run.manifest.name).ok().flatten();
    let Some(sealed) = baseline.and_then(|baseline| store.get(&baseline.run).ok()) else {
        return Vec::new();
    };
    let baseline = Run {
        manifest: sealed.manifest().clone(),
        ..Run::default()
    };
    let mut changes = compare_facts(&baseline, run, &options.classes).changes;
    changes.retain(|change| change.class.is_material() && change.class != Class::Result);
    changes
}
