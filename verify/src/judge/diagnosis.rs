//! What the experiments of `explain` add to a verdict.

use ledger_schemas::{Cause, Diagnosis, Verdict};

use super::case::Case;
use crate::values::count;

/// A fault that is shown on held-out sequences is drift, even if it is within the noise limit.
pub(super) fn reproduced(case: &Case<'_>) -> Option<String> {
    let found = case.options.diagnosis?.reproduction()?;
    Some(format!("{} reproduces the differences", found.id))
}

/// What to add to the reason for a verdict.
pub(super) fn remark(case: &Case<'_>, verdict: Verdict) -> Option<String> {
    let diagnosis = case.options.diagnosis?;
    match (verdict, diagnosis.explanations.first()) {
        (Verdict::Invalid, _) => None,
        (_, Some(_)) if diagnosis.reproduction().is_some() && !case.is_past_limit() => None,
        (_, Some(best)) if diagnosis.reproduction().is_some() => {
            Some(format!("{} reproduces it", best.id))
        }
        (_, Some(best)) => Some(format!("{} explains a part", best.id)),
        (_, None) if case.values.exceeded().next().is_some() => {
            Some("no hypothesis fits".to_owned())
        }
        (_, None) => (case.values.numbers.compared < diagnosis.values_in_run).then(|| {
            let all = count(diagnosis.values_in_run, "value");
            format!("that is a part of the run's {all}, all of which `ledger replay` checks")
        }),
    }
}

/// An experiment outranks a signature. Beside one that reproduces the run, a signature could only mislead.
pub(super) fn causes(diagnosis: &Diagnosis, signatures: Vec<Cause>) -> Vec<Cause> {
    let Some(found) = diagnosis.reproduction() else {
        return signatures;
    };
    vec![Cause {
        id: found.id.clone(),
        evidence: found.summary.clone(),
        facts: Vec::new(),
        next_step: found.next_step.clone(),
    }]
}
