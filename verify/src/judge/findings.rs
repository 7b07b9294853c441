//! The faults, warnings and notes of a report on two runs.

use std::cmp::Reverse;

use ledger_schemas::Finding;

use super::case::Case;
use super::gate::gap;
use super::verdict::ENOUGH_COVERAGE;
use crate::values::{Pair, some_of};

/// Worst first.
pub(super) fn findings(case: &Case<'_>) -> Vec<Finding> {
    let mut all = of_each_run(case);
    all.extend_from_slice(&case.facts.findings);
    all.extend_from_slice(&case.values.findings);
    all.extend(other_text(case));
    all.extend(other_meaning(case));
    all.extend(low_coverage(case));
    all.extend_from_slice(&case.choices.findings);
    all.extend_from_slice(&case.replay_findings);
    all.sort_by_key(|finding| Reverse(finding.level));
    all
}

/// What is wrong with A, with B or with both, each under that heading.
fn of_each_run(case: &Case<'_>) -> Vec<Finding> {
    let [in_a, in_b] = [0, 1].map(|side| {
        let inspection = &case.inspections[side];
        let mut remarks = inspection.remarks();
        remarks.extend(gap(case.runs[side], inspection));
        remarks
    });
    let headed = |heading: &str, finding: &Finding| Finding {
        message: format!("{heading}: {}", finding.message),
        ..finding.clone()
    };
    let mut all = Vec::new();
    for finding in &in_a {
        all.push(headed(
            if in_b.contains(finding) { "both" } else { "A" },
            finding,
        ));
    }
    for finding in in_b.iter().filter(|finding| !in_a.contains(finding)) {
        all.push(headed("B", finding));
    }
    all
}

fn other_text(case: &Case<'_>) -> Option<Finding> {
    let pairs = &case.values.logprobs.other_text;
    let names = some_of(pairs.iter().map(Pair::label));
    (!pairs.is_empty()).then(|| {
        Finding::warning(
            "text",
            format!("equal tokens were decoded to other text in {names}"),
        )
    })
}

fn other_meaning(case: &Case<'_>) -> Option<Finding> {
    let differs =
        |pair: &Pair<'_>| matches!((pair.a.meaning, pair.b.meaning), (Some(a), Some(b)) if a != b);
    let message =
        "one side's logprobs are raw, and the other's were taken after temperature or truncation";
    case.values
        .joined
        .pairs
        .iter()
        .any(differs)
        .then(|| Finding::warning("meaning", message))
}

fn low_coverage(case: &Case<'_>) -> Option<Finding> {
    let numbers = &case.values.numbers;
    let coverage = numbers.coverage?;
    (coverage < ENOUGH_COVERAGE && numbers.sequences.forked > 0).then(|| {
        let message = format!(
            "only the {:.0}% of A's values that precede the forks could be compared",
            coverage * 100.0
        );
        Finding::warning("coverage", message).advise("`ledger replay` scores every recorded token")
    })
}
