//! Whether one run may pass a gate: it succeeded, it has scores, and they are real.

use ledger_schemas::{Decision, Finding, GatedRun, Level, Readouts, Run};

use super::validity::{Inspection, inspect};
use super::wording::count;
use crate::facts::side;

/// Judges `run` by itself. With no scores to check, it passes only on its producer's claim that they were finite,
/// and not even so if `require_scores` is set.
pub fn judge(run: &Run, require_scores: bool) -> GatedRun {
    let inspection = inspect(run);
    let failed = inspection
        .findings
        .iter()
        .any(|finding| finding.level == Level::Failure);
    let claim = run
        .manifest
        .claims
        .keys()
        .find(|path| path.contains("finite"));
    let (decision, remark) = match (failed, gap(run, &inspection), claim) {
        (true, ..) => (Decision::Fail, None),
        (_, Some(gap), _) => (Decision::Unchecked, Some(gap)),
        _ if inspection.scores > 0 => (
            Decision::Pass,
            Some(Finding::note(
                "checked",
                format!("{} checked", count(inspection.scores, "score")),
            )),
        ),
        (.., Some(path)) if !require_scores => {
            let message = format!(
                "its producer reports {path} = true, but the file holds no scores to check"
            );
            (
                Decision::Pass,
                Some(
                    Finding::warning("claimed", message)
                        .advise("gate the folder that holds the scores"),
                ),
            )
        }
        (.., Some(path)) => (
            Decision::Unchecked,
            Some(no_scores(format!(
                "it holds no scores, only the claim {path}"
            ))),
        ),
        _ => (
            Decision::Unchecked,
            Some(no_scores("it holds no scores, so nothing was checked")),
        ),
    };
    let mut findings: Vec<_> = remark.into_iter().chain(inspection.findings).collect();
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.level));
    GatedRun {
        run: side(run),
        decision,
        claimed: decision == Decision::Pass && inspection.scores == 0,
        findings,
        comparison: None,
        accepted: None,
        superseded: Vec::new(),
    }
}

fn no_scores(message: impl Into<String>) -> Finding {
    Finding::warning("no-scores", message)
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
