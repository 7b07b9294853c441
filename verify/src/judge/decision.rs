//! The verdict in the light of the flags, which gives the exit code.

use ledger_schemas::{Class, Decision, UnknownFact, Verdict, recorders_differ_on};

use super::case::Case;
use crate::results::Values;
use crate::values::{count, some_of};

/// A decision, and what to add to the verdict's reason if that does not explain it.
type Ruling = (Decision, Option<String>);

/// What a verdict decides when no flag is given.
pub(super) fn plain_decision(verdict: Verdict) -> Decision {
    match verdict {
        Verdict::Identical | Verdict::Consistent => Decision::Pass,
        Verdict::Inconclusive => Decision::Unchecked,
        Verdict::Drift | Verdict::Invalid => Decision::Fail,
    }
}

/// The worst of what the verdict and each flag decide; of equals, the first.
pub(super) fn decide(case: &Case<'_>, verdict: Verdict) -> Ruling {
    let mut worst = if case.options.expect_change {
        expect_change(case, verdict)
    } else {
        (plain_decision(verdict), None)
    };
    let of_flags = [strict(case), exact(case, verdict), max_slowdown(case)];
    for (decision, remark) in of_flags.into_iter().flatten() {
        if decision > worst.0 {
            worst = (decision, Some(remark));
        }
    }
    worst
}

fn expect_change(case: &Case<'_>, verdict: Verdict) -> Ruling {
    if matches!(verdict, Verdict::Invalid | Verdict::Inconclusive) {
        return (plain_decision(verdict), None);
    }
    let rule = |decision, remark: &str| (decision, Some(remark.to_owned()));
    if case.is_past_limit() && case.values.coarser_precision.is_none() {
        return rule(Decision::Pass, "a change was expected");
    }
    if case.is_past_limit() {
        return rule(
            Decision::Fail,
            "--expect-change needs more than a change of precision, which explains all of this",
        );
    }
    // Where no logprob can speak, graded rows stand for the outputs.
    let has_no_logprobs = matches!(case.state_of_values(), Values::Absent | Values::Resampled);
    let grades_moved = has_no_logprobs && case.results.compared > 0 && case.results.moved.is_some();
    if case.changed_outputs() == 0 && !grades_moved {
        return rule(
            Decision::Fail,
            "--expect-change passes only if the values drift",
        );
    }
    if case.values.precisions_differ() {
        return rule(
            Decision::Unchecked,
            "the precision changed too, and without logprobs --expect-change cannot rule that out",
        );
    }
    rule(Decision::Pass, "a change was expected")
}

fn strict(case: &Case<'_>) -> Option<(Decision, String)> {
    if !case.options.strict {
        return None;
    }
    let changes = case.material_changes().count();
    if changes > 0 {
        return Some((
            Decision::Fail,
            format!(
                "--strict fails on the {}",
                count(changes, "material change")
            ),
        ));
    }
    let unproven = case
        .facts
        .unknown
        .iter()
        .filter(|fact| may_have_changed(case, fact));
    let paths: Vec<String> = unproven.map(|fact| fact.path.clone()).collect();
    (!paths.is_empty()).then(|| {
        let names = some_of(paths.into_iter());
        (
            Decision::Unchecked,
            format!("--strict cannot pass what only one side knows: {names}"),
        )
    })
}

/// Whether one side knows a material fact that the other does not. What neither could see is no sign of a change.
fn may_have_changed(case: &Case<'_>, fact: &UnknownFact) -> bool {
    let is_known_to_one = !fact.a.is_null() || !fact.b.is_null();
    // The first release did not look for some facts, and its baselines must still pass.
    let is_new = recorders_differ_on(&case.runs[0].manifest, &case.runs[1].manifest, &fact.path);
    // A lock lists the packages of other platforms too.
    is_known_to_one
        && !is_new
        && fact.class.is_material()
        && fact.class != Class::Result
        && !case.has_lock
}

fn exact(case: &Case<'_>, verdict: Verdict) -> Option<(Decision, String)> {
    let differs = matches!(verdict, Verdict::Consistent | Verdict::Drift);
    (case.options.exact && differs).then(|| {
        (
            Decision::Fail,
            "--exact passes only identical values".to_owned(),
        )
    })
}

fn max_slowdown(case: &Case<'_>) -> Option<(Decision, String)> {
    match (&case.speed.too_slow, &case.speed.open) {
        (Some(reason), _) => Some((Decision::Fail, reason.clone())),
        (None, Some(reason)) => Some((Decision::Unchecked, reason.clone())),
        (None, None) => None,
    }
}
