//! The outline of a gate's report.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ledger_schemas::{Attempt, Decision, Finding, GateReport, GatedRun, Level};

use super::{Body, Note, Outline, Section, Topic, comparison, describe, identify};
use crate::render::wording::{counted, short_digests, some_of};

pub(super) fn outline(report: &GateReport) -> Outline<'_> {
    let sections = [Level::Failure, Level::Warning, Level::Note]
        .map(|level| Section::of_findings(level, &report.findings));
    let mut runs: Vec<_> = report.runs.iter().collect();
    runs.sort_by_key(|run| Reverse((run.decision, run.accepted.is_some())));
    let parts = runs.into_iter().map(run).collect();
    Outline {
        name: "ledger and policy".into(),
        parts,
        ..Outline::new(
            report.decision,
            word(report.decision),
            &reason(report),
            sections,
        )
    }
}

fn word(decision: Decision) -> String {
    let word = match decision {
        Decision::Pass => "PASS",
        Decision::Unchecked => "UNCHECKED",
        Decision::Fail => "FAIL",
    };
    word.to_owned()
}

fn reason(report: &GateReport) -> String {
    let tally = |what: &str, belongs: fn(&GatedRun) -> bool| {
        let count = report.runs.iter().filter(|run| belongs(run)).count() as u64;
        (count > 0).then(|| format!("{} {what}", counted(count, "run")))
    };
    let broken = broken_rules(&report.findings);
    let clauses = [
        (!broken.is_empty())
            .then(|| format!("the ledger fails its checks ({})", some_of(&broken, 4))),
        tally("failed", |run| run.decision == Decision::Fail),
        tally("could not be checked", |run| {
            run.decision == Decision::Unchecked
        }),
        tally("passed", |run| {
            run.decision == Decision::Pass && !run.claimed
        }),
        tally("passed on a claim that was not checked", |run| {
            run.decision == Decision::Pass && run.claimed
        }),
        report
            .runs
            .is_empty()
            .then(|| "no run was judged".to_owned()),
    ];
    let base = report
        .base
        .as_deref()
        .map(|base| format!("; base {}", short_digests(base)));
    clauses.into_iter().flatten().collect::<Vec<_>>().join(", ") + &base.unwrap_or_default()
}

/// The names of the rules that `findings` break, each once.
fn broken_rules(findings: &[Finding]) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let failures = findings
        .iter()
        .filter(|finding| finding.level == Level::Failure && seen.insert(&finding.id));
    failures.map(|finding| finding.id.clone()).collect()
}

fn attempt(attempt: &Attempt) -> Finding {
    let message = format!(
        "judged with the attempt {}: {}, {}",
        identify(&attempt.run),
        word(attempt.decision),
        attempt.reason
    );
    Finding::note("attempt", message)
}

fn run(gated: &GatedRun) -> Outline<'_> {
    let mut findings: Vec<&Finding> = gated.findings.iter().collect();
    let mut sections = Vec::new();
    if let Some(reason) = &gated.accepted {
        let note = Note::new("", reason.as_str());
        sections.push(Section::new(
            Topic::Accepted,
            "Accepted as the new baseline",
            Body::Notes(vec![note]),
        ));
    }
    if let Some(reason) = &gated.vouched {
        let note = Note::new("", reason.as_str());
        sections.push(Section::new(
            Topic::Accepted,
            "Vouched for, not run again",
            Body::Notes(vec![note]),
        ));
    }
    let attempts: Vec<Finding> = gated.attempts.iter().map(attempt).collect();
    findings.extend(&attempts);
    let superseded = (!gated.superseded.is_empty()).then(|| {
        let older: Vec<_> = gated.superseded.iter().map(identify).collect();
        Finding::note(
            "superseded",
            format!("it supersedes {}, not judged", some_of(&older, 8)),
        )
    });
    findings.extend(&superseded);

    if let Some(report) = &gated.comparison {
        // A comparison repeats the faults of its candidate, with the side's letter in front.
        let is_new = |finding: &&Finding| {
            !gated
                .findings
                .iter()
                .any(|own| finding.message.ends_with(&own.message))
        };
        findings.extend(report.findings.iter().filter(is_new));
        sections.extend(
            comparison::sections(report, &findings)
                .into_iter()
                .map(|section| match section.topic {
                    Topic::Runs => Section {
                        title: "Against its baseline".into(),
                        ..section.captioned(report.verdict.name())
                    },
                    _ => section,
                }),
        );
        // These explain the decision, so they come before the comparison.
        sections.sort_by_key(|section| !matches!(section.topic, Topic::Failures | Topic::Accepted));
    } else {
        let levels = [Level::Failure, Level::Warning, Level::Note];
        sections.extend(levels.map(|level| Section::of_findings(level, findings.iter().copied())));
    }

    let reason = match (&gated.comparison, broken_rules(&gated.findings)) {
        (_, rules) if !rules.is_empty() => some_of(&rules, 6),
        (Some(report), _) => format!(
            "{} against its baseline: {}",
            report.verdict.name(),
            report.reason
        ),
        (None, _) => describe(&gated.run).join(", "),
    };
    let claimed = if gated.claimed && gated.decision == Decision::Pass {
        " (claimed, not checked)"
    } else {
        ""
    };
    Outline {
        subject: identify(&gated.run).into(),
        name: if gated.run.name.is_empty() {
            &gated.run.label
        } else {
            &gated.run.name
        }
        .as_str()
        .into(),
        comparison: gated.comparison.as_ref(),
        ..Outline::new(
            gated.decision,
            word(gated.decision) + claimed,
            &reason,
            sections,
        )
    }
}
