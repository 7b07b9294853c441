//! Whether one run may pass a gate: it succeeded, it has scores, and they are real.

use std::cmp::Reverse;

use ledger_schemas::{
    Decision, Finding, GatedRun, Level, REPLAY_BLOB, RESULTS_BLOB, Readouts, Run,
};

use crate::facts::side;
use crate::values::{Inspection, count, inspect};

/// What the gate asks of one run.
#[derive(Clone, Copy, Debug, Default)]
pub struct GateOptions<'a> {
    /// A producer's claim that its scores were finite is not enough.
    pub require_scores: bool,
    /// The run need hold no scores, as a benchmark's does not.
    pub scores_optional: bool,
    /// The patterns of the results that may be NaN, and of the pass flags that may be false.
    pub optional: &'a [String],
}

/// [`check_run`], with no policy.
pub fn judge(run: &Run, require_scores: bool) -> GatedRun {
    check_run(
        run,
        &GateOptions {
            require_scores,
            ..GateOptions::default()
        },
    )
}

/// Judges `run` by itself.
pub fn check_run(run: &Run, options: &GateOptions<'_>) -> GatedRun {
    let inspection = inspect(run, options.optional);
    let (decision, remark) = decide(run, &inspection, options);
    let claimed = remark.as_ref().is_some_and(|remark| remark.id == CLAIMED);
    let mut findings: Vec<_> = remark.into_iter().chain(inspection.findings).collect();
    findings.sort_by_key(|finding| Reverse(finding.level));
    GatedRun {
        run: side(run),
        decision,
        claimed,
        findings,
        comparison: None,
        accepted: None,
        vouched: None,
        attempts: Vec::new(),
        superseded: Vec::new(),
    }
}

const CLAIMED: &str = "claimed";
const NO_SCORES: &str = "no-scores";

fn decide(
    run: &Run,
    inspection: &Inspection,
    options: &GateOptions<'_>,
) -> (Decision, Option<Finding>) {
    if inspection
        .findings
        .iter()
        .any(|finding| finding.level == Level::Failure)
    {
        return (Decision::Fail, None);
    }
    let gap = gap(run, inspection);
    let is_excused = |gap: &Finding| gap.id == NO_SCORES && options.scores_optional;
    if gap.as_ref().is_some_and(|gap| !is_excused(gap)) {
        return (Decision::Unchecked, gap);
    }
    if run.manifest.blobs.contains_key(RESULTS_BLOB) && run.results.is_empty() {
        let withheld = Finding::warning("withheld", "its graded rows and timed calls are withheld");
        return (Decision::Unchecked, Some(withheld));
    }
    // Where there are logprobs, it is they that show whether the model ran soundly.
    let checked = if inspection.scores > 0 {
        inspection.scores
    } else {
        inspection.metrics
    };
    if checked > 0 {
        return (
            Decision::Pass,
            Some(Finding::note(
                "checked",
                format!("{} checked", count(checked, "score")),
            )),
        );
    }
    let claim = run
        .manifest
        .claims
        .iter()
        .find(|(path, held)| **held && path.contains("finite"));
    match claim {
        Some((path, _)) if !options.require_scores && gap.is_none() => {
            let message = format!(
                "its producer reports {path} = true, but the file holds no scores to check"
            );
            (
                Decision::Pass,
                Some(
                    Finding::warning(CLAIMED, message)
                        .advise("gate the folder that holds the scores"),
                ),
            )
        }
        _ if options.scores_optional => (
            Decision::Pass,
            Some(Finding::note(
                NO_SCORES,
                "it holds no scores, and the policy asks for none",
            )),
        ),
        Some((path, _)) => (
            Decision::Unchecked,
            Some(no_scores(format!(
                "it holds no scores, only the claim {path}"
            ))),
        ),
        None => (
            Decision::Unchecked,
            Some(no_scores("it holds no scores, so nothing was checked")),
        ),
    }
}

fn no_scores(message: impl Into<String>) -> Finding {
    Finding::warning(NO_SCORES, message)
        .advise("have the run write logprobs; `ledger record` takes them from `--readout FILE` or $LEDGER_READOUTS")
}

/// Why some or all of the values that the run should have cannot be seen.
pub(super) fn gap(run: &Run, inspection: &Inspection) -> Option<Finding> {
    if let Readouts::Withheld(why) = &run.readouts {
        return Some(Finding::warning(
            "withheld",
            format!("its values are withheld: {why}"),
        ));
    }
    if run.manifest.blobs.contains_key(REPLAY_BLOB) && run.replay.is_none() {
        return Some(Finding::warning(
            "withheld",
            "it is a replay, and what it found is withheld",
        ));
    }
    if let Some(why) = run.manifest.capture_failures.first() {
        return Some(Finding::warning(
            "capture-failed",
            format!("not all its values were captured: {why}"),
        ));
    }
    inspection
        .only_nulls
        .then(|| no_scores("every logprob in it is null"))
}
