//! From two runs to their report.

use std::collections::HashMap;

use ledger_schemas::{Cause, Change, Numbers, Report, Run, Verdict};

use super::case::Case;
use super::decision::{decide, plain_decision};
use super::diagnosis;
use super::findings::findings;
use super::options::Options;
use super::replay::Replay;
use super::verdict::verdict;
use crate::facts::side;

/// Compares the candidate `b` with its baseline `a`.
pub fn compare(a: &Run, b: &Run, options: &Options<'_>) -> Report {
    let replay = Replay::between(a, b);
    let runs = replay.as_ref().map_or([a, b], Replay::runs);
    let case = Case::new(runs, options, replay.as_ref());

    let (verdict, mut reason) = verdict(&case);
    if let Some(remark) = diagnosis::remark(&case, verdict) {
        reason = format!("{reason}; {remark}");
    }
    let (decision, remark) = decide(&case, verdict);
    if let Some(remark) = remark {
        // What turned a pass into something else comes first.
        reason = if decision > plain_decision(verdict) {
            format!("{remark}; {reason}")
        } else {
            format!("{reason}; {remark}")
        };
    }
    let (causes, next_steps) = if verdict == Verdict::Drift {
        (causes(&case), options.next_steps.clone())
    } else {
        (Vec::new(), Vec::new())
    };
    let findings = findings(&case);
    let detail = case.values.detail();
    let numbers = if case.has_lock {
        Numbers::default()
    } else {
        case.values.numbers
    };

    let mut facts = case.facts;
    if let Some(likeliest) = causes.first() {
        put_suspects_first(&mut facts.changes, likeliest);
    }
    Report {
        verdict,
        reason,
        decision,
        a: side(runs[0]),
        b: side(b),
        metrics: case.results.metrics,
        speed: case.speed.speed,
        numbers,
        limit: case.values.limit,
        causes,
        next_steps,
        diagnosis: options.diagnosis.cloned(),
        changes: facts.changes,
        unknown: facts.unknown,
        hidden: options.all.then_some(facts.hidden),
        measurements: facts.measurements,
        findings,
        detail,
    }
}

/// Each thing that drifted gives its own causes. Facts alone give none.
fn causes(case: &Case<'_>) -> Vec<Cause> {
    let mut causes: Vec<Cause> = case.results.cause.iter().cloned().collect();
    if case.values_drifted() {
        let of_values = case
            .values
            .causes(&case.facts.changes, case.rewritten_prompts());
        let is_named = |cause: &Cause| {
            case.results
                .cause
                .as_ref()
                .is_some_and(|known| known.id == cause.id)
        };
        causes.extend(of_values.into_iter().filter(|cause| !is_named(cause)));
    }
    causes.extend(case.choices.cause.clone());
    match case.options.diagnosis {
        Some(found) => diagnosis::causes(found, causes),
        None => causes,
    }
}

fn put_suspects_first(changes: &mut [Change], cause: &Cause) {
    let ranks: HashMap<&String, usize> = cause.facts.iter().zip(0..).collect();
    changes.sort_by_key(|change| ranks.get(&change.path).copied().unwrap_or(usize::MAX));
}
