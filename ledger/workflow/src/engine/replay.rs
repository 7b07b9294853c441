//! Scores a run's recorded tokens again, and saves the values with all else that the judge needs.

mod audit;
mod choices;
pub(super) mod limits;
mod request;
pub(super) mod rows;
mod sample;
pub(super) mod source;

use std::collections::BTreeMap;

use ledger_engine::kernels::Dtype;
use ledger_engine::{Draw, Output, Task};
use ledger_schemas::{
    Audit, EngineEvidence, FactKey, Group, Level, Link, Precision, Progress, Readouts,
    ReadoutsSummary, Relation, Replay, ReplayEvidence, ReplayedRow, Report, Run,
};
use ledger_verify::{Options, compare, replay_precision};

use self::audit::Plan;
use self::choices::Choices;
use self::limits::cannot;
pub use self::request::ReplayRequest;
pub use self::sample::SampleSize;
use self::source::Finder;
use super::execute::Work;
use super::model::Model;
use super::{Error, Item, shard};
use crate::Project;
use crate::next_steps::next_steps;

/// Facts about where the tokens came from, which hold for the replay of one of the engine's own runs too.
fn is_carried(key: &FactKey) -> bool {
    let groups = [Group::Input, Group::Sampling, Group::EngineArguments];
    *key == FactKey::Seed || groups.into_iter().any(|group| key.is_in(group))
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

/// What a pass gave for each row of the original that it finished.
type Outputs<'a> = BTreeMap<usize, (&'a Item, Output)>;

/// Replays `original`, saves the result, and compares the two as `verify` does.
pub fn replay(
    project: &Project,
    original: &Run,
    request: &ReplayRequest,
    progress: &dyn Progress,
) -> Result<Replayed, Error> {
    let is_own = limits::is_own(original)?;
    limits::check_repeatable(original, request)?;
    let mut run = begin(original, is_own);
    let mut findings = Vec::new();
    let mut rows = rows::survey(original, &mut findings)?;
    let sample = request
        .sample
        .and_then(|size| sample::take(original, &mut rows, size));
    let choices = Choices::new(original, is_own);
    // The exact engine's own sampler needs no audit.
    let plan = if is_own {
        Plan::default()
    } else {
        Plan::new(original, &mut rows, &choices, &mut findings)
    };
    if let Some(choice) = request.compute.shard {
        let mut whole = ReadoutsSummary::of(original.sequences()).digest.to_string();
        if let Some(size) = request.sample {
            whole = format!("{whole} ({} tokens, seed {})", size.tokens, size.seed);
        }
        let shard = choice.resolve(whole)?;
        rows = shard::take(rows, &shard, |row| {
            rows::cost(&original.sequences()[row.index]) - row.left_out
        });
        run.manifest.shard = Some(shard);
    }
    let finder = Finder {
        project,
        original,
        request,
        progress,
        run: &mut run,
        findings: &mut findings,
    };
    let mut parts = parts(finder, &rows, &choices, &plan, is_own)?;
    run.manifest.expected_sequences = Some(parts.iter().map(|part| part.rows.len() as u64).sum());

    let mut work = Work::new(project, &request.compute, progress);
    let mut exact = pass(&mut work, &parts, None)?;
    run.readouts = readouts(original, &exact);
    for row in &mut rows {
        note_choices(row, original, &choices, &exact);
    }
    let draws = take_draws(&plan, &rows, &mut exact);
    let quantised = parts
        .iter()
        .find_map(|part| limits::quantised_activations(original, &part.model.package));
    let engine = EngineEvidence {
        exact: is_own,
        experts: parts
            .iter()
            .any(|part| part.model.package.experts().is_some()),
        quantised_activations: quantised.filter(|_| !is_own),
        sampling_may_be_partial: choices.may_be_partial,
        rows,
        sample,
        ..EngineEvidence::default()
    };
    let evidence = ReplayEvidence {
        original: original.replay_digest(),
        flags: request.flags,
        findings,
        engine: Some(engine),
    };
    run.replay = Some(Box::new(Replay {
        evidence,
        calibration: Run::default(),
    }));
    if !is_own && request.flags.tolerance.is_none() {
        calibrate(project, &mut work, &mut parts, original, &mut run)?;
    }
    add_audits(project, &plan, &draws, original, &mut run);

    // Scoring is other work than the original did, so their speeds must not be compared.
    work.describe(&mut run, &Group::Measurement.key("replay").to_string());
    project.save(&mut run, request.out.as_deref())?;
    work.close();
    let is_complete = !run.manifest.outcome.status.is_failure();
    let options = Options {
        next_steps: next_steps(original, &run),
        ..project.verify_options(request.all)
    };
    let report = is_complete.then(|| compare(original, &run, &options));
    Ok(Replayed { run, report })
}

/// The new run, before it has a model or values.
pub(super) fn begin(original: &Run, is_own: bool) -> Run {
    let mut run = super::begin(super::fitted_name(&original.manifest.name, ".replay"));
    run.label = "the exact engine".to_owned();
    if let Some(id) = &original.id {
        run.manifest.links.push(Link {
            relation: Relation::Replays,
            run: id.clone(),
        });
    }
    run.manifest.shard = original.manifest.shard.clone();
    for (path, value) in original.manifest.facts.seen() {
        if is_own && is_carried(&FactKey::parse(path)) {
            run.manifest.facts.set(path, value.clone());
        }
    }
    run
}

/// Finds each model that made rows, and makes the jobs for those of them that are `wanted`.
fn parts(
    mut finder: Finder<'_>,
    wanted: &[ReplayedRow],
    choices: &Choices,
    plan: &Plan,
    is_own: bool,
) -> Result<Vec<Part>, Error> {
    let original = finder.original;
    let recorded = original.sequences();
    // Every shard names every model, even one that has none of its rows.
    let mut rows_by_model: BTreeMap<u64, Vec<&ReplayedRow>> = BTreeMap::new();
    for (index, row) in recorded.iter().enumerate() {
        if rows::tokens(row).is_some() {
            let rows = rows_by_model.entry(rows::model_number(row)).or_default();
            if let Ok(place) = wanted.binary_search_by_key(&index, |row| row.index) {
                rows.push(&wanted[place]);
            }
        }
    }

    let mut parts = Vec::new();
    for (number, rows) in rows_by_model {
        let model = finder.model(number)?;
        if !is_own {
            limits::check_undisputed(original, &model.package)?;
        }
        // Other engines hold back the end of a sequence without recording that they did.
        let maybe_banned = if is_own {
            Vec::new()
        } else {
            model.package.end_tokens()?
        };
        let mut items = Vec::new();
        for wanted in &rows {
            let index = wanted.index;
            let row = &recorded[index];
            let mut item = rows::item(row, choices.sampler(row), &maybe_banned);
            if let Task::Score {
                tokens, audited, ..
            } = &mut item.job.task
            {
                tokens.truncate(sample::tokens_taken(row, wanted));
                *audited = plan.positions(wanted, tokens.len());
            }
            if let Err(error) = model.package.check(&item.job) {
                return Err(cannot(original, format!("{}: {error}", row.label(index))));
            }
            items.push(item);
        }
        let rows = rows.iter().map(|row| row.index).collect();
        parts.push(Part { model, items, rows });
    }
    Ok(parts)
}

fn pass<'a>(
    work: &mut Work<'_>,
    parts: &'a [Part],
    rounding: Option<Dtype>,
) -> Result<Outputs<'a>, Error> {
    let mut outputs = Outputs::new();
    for part in parts {
        let finished = work.execute(&part.model, &part.items, rounding)?;
        for ((&index, item), output) in part.rows.iter().zip(&part.items).zip(finished) {
            outputs.extend(output.map(|output| (index, (item, output))));
        }
    }
    Ok(outputs)
}

/// The outputs as rows, in the order and form of the original's.
fn readouts(original: &Run, outputs: &Outputs<'_>) -> Readouts {
    let recorded = original.sequences();
    let rows = outputs
        .iter()
        .map(|(&index, (item, output))| rows::filled(&recorded[index], item, output));
    Readouts::Held(rows.collect())
}

/// Notes how the row's tokens were chosen, and which of them its sampler rules out.
fn note_choices(row: &mut ReplayedRow, original: &Run, choices: &Choices, exact: &Outputs<'_>) {
    let Some((_, output)) = exact.get(&row.index) else {
        return;
    };
    row.tokens = output.tokens.len() as u64;
    row.choice = choices.choice(&original.sequences()[row.index]);
    for (position, &nats) in output.shortfalls.iter().enumerate() {
        if nats > 0.0 {
            row.shortfalls.push((position, nats.into()));
        }
    }
}

/// The draws of each audited sampler.
fn take_draws(plan: &Plan, rows: &[ReplayedRow], exact: &mut Outputs<'_>) -> Vec<Vec<Draw>> {
    let mut draws = vec![Vec::new(); plan.samplers()];
    for row in rows {
        if let Some(number) = row.audit
            && let Some((_, output)) = exact.get_mut(&row.index)
        {
            draws[number].append(&mut output.draws);
        }
    }
    draws
}

/// Adds the audits to the evidence, and if the judge then objects to the sampling, the settings that fit better.
fn add_audits(project: &Project, plan: &Plan, draws: &[Vec<Draw>], original: &Run, run: &mut Run) {
    if draws.is_empty() {
        return;
    }
    let noise = audit::logit_noise(replay_precision(original, run), rounding_rms(run));
    let mut audits = plan.measure(draws, noise);
    let store = |run: &mut Run, audits: &[Audit]| {
        if let Some(replay) = &mut run.replay
            && let Some(engine) = &mut replay.evidence.engine
        {
            engine.audits = audits.to_vec();
        }
    };
    store(run, &audits);
    let findings = compare(original, run, &project.verify_options(false)).findings;
    if findings
        .iter()
        .any(|finding| finding.id == "sampling" && finding.level > Level::Note)
    {
        plan.fit(&mut audits, draws, noise);
        store(run, &audits);
    }
}

/// The RMS by which the calibration pass moved the logprobs; 0 if there was none.
fn rounding_rms(run: &Run) -> f64 {
    let Some(replay) = &run.replay else {
        return 0.0;
    };
    let (mut squares, mut count) = (0.0, 0.0_f64);
    for (exact, rounded) in run.sequences().iter().zip(replay.calibration.sequences()) {
        for (x, y) in exact.scores().zip(rounded.scores()) {
            if let (Some(x), Some(y)) = (x.finite(), y.finite()) {
                squares += (x - y).powi(2);
                count += 1.0;
            }
        }
    }
    (squares / count.max(1.0)).sqrt()
}

fn is_past_limit(report: &Report) -> bool {
    report
        .limit
        .iter()
        .flat_map(|limit| &limit.tests)
        .any(|test| test.exceeded)
}

/// Scores the tokens once more, rounding as the original's precision does, to measure its noise.
fn calibrate(
    project: &Project,
    work: &mut Work<'_>,
    parts: &mut [Part],
    original: &Run,
    run: &mut Run,
) -> Result<(), Error> {
    let precision = replay_precision(original, run);
    let dtype = match precision {
        Some(Precision::Bfloat16) => Dtype::Bf16,
        Some(Precision::Float16) => Dtype::F16,
        // The derived limit suits most models in float32. Those with very large logits are noisier.
        Some(_) if is_past_limit(&compare(original, run, &project.verify_options(false))) => {
            Dtype::F32
        }
        _ => return Ok(()),
    };
    // The choices have been checked, and doing so is slow.
    for item in parts.iter_mut().flat_map(|part| &mut part.items) {
        if let Task::Score {
            chosen_by, audited, ..
        } = &mut item.job.task
        {
            *chosen_by = None;
            audited.clear();
        }
    }
    let outputs = pass(work, parts, Some(dtype))?;
    // A pass that overflowed measures nothing.
    if outputs
        .values()
        .any(|(_, output)| output.logprobs.iter().any(|value| !value.is_finite()))
    {
        return Ok(());
    }
    let calibration = Run {
        readouts: readouts(original, &outputs),
        ..Run::default()
    };
    let mut largest: f64 = 0.0;
    for (exact, rounded) in run.sequences().iter().zip(calibration.sequences()) {
        for (x, y) in exact.scores().zip(rounded.scores()) {
            largest = largest.max((x.value() - y.value()).abs());
        }
    }
    if let Some(replay) = &mut run.replay
        && let Some(engine) = &mut replay.evidence.engine
    {
        (engine.rounded_as, engine.largest_rounding_error) = (precision, largest);
        replay.calibration = calibration;
    }
    Ok(())
}
