//! The outline of a search for the changes that turn A into B.

use ledger_schemas::{BisectOutcome, BisectReport, Level, Likeness, Trial};

use super::{Body, Note, Outline, Section, Topic, comparison, facts};
use crate::render::wording::{counted, some_of};

/// A trial with no more changes than this names them.
const CHANGES_NAMED: usize = 2;

pub(super) fn outline(report: &BisectReport) -> Outline<'_> {
    let pair = &report.comparison;
    let of_level = |level| Section::of_findings(level, &report.findings);
    let mut runs = comparison::runs(&pair.a, &pair.b);
    if let Body::Notes(notes) = &mut runs.body {
        let verdict = format!("{}: {}", pair.verdict.name(), pair.reason);
        notes.push(Note::new("verify", verdict));
    }
    let sections = [
        runs,
        culprits(report),
        of_level(Level::Warning),
        Section::new(
            Topic::Changes,
            "Not varied",
            facts::changed_facts(&report.not_varied),
        )
        .captioned("facts that differ, and that no trial could set"),
        of_level(Level::Note),
        trials(report),
    ];
    let word = comparison::word(report.verdict, report.decision);
    Outline {
        name: format!("{} → {}", pair.a.label, pair.b.label).into(),
        comparison: (report.outcome == BisectOutcome::Found).then_some(pair),
        ..Outline::new(report.decision, word, &report.reason, sections)
    }
}

fn culprits(report: &BisectReport) -> Section {
    let changes = report.culprits.iter().map(|culprit| &culprit.change);
    let body = facts::changed_facts(changes);
    if report.culprits.len() == 1 {
        return Section::new(Topic::Culprits, "Culprit", body);
    }
    let mut needed_to_run = Vec::new();
    for culprit in &report.culprits {
        if culprit.without == Likeness::Failed {
            needed_to_run.push(culprit.change.path.clone());
        }
    }
    let caption = if needed_to_run.is_empty() {
        "none can be left out".to_owned()
    } else {
        let paths = some_of(&needed_to_run, CHANGES_NAMED);
        format!("none can be left out; without {paths}, the command fails")
    };
    Section::new(Topic::Culprits, "Culprits", body).captioned(caption)
}

fn trials(report: &BisectReport) -> Section {
    let mut notes = Vec::new();
    for (number, trial) in (1..).zip(&report.trials) {
        let detail = trial.detail.as_ref().map(|detail| format!(": {detail}"));
        let text = format!(
            "{} {}{}",
            setup(report, trial),
            trial.gave.phrase(),
            detail.unwrap_or_default()
        );
        notes.push(Note::new(format!("run {number}"), text));
    }
    Section::new(Topic::Trials, "Trials", Body::Notes(notes))
}

fn setup(report: &BisectReport, trial: &Trial) -> String {
    match trial.changes.len() {
        0 => "A as it was".to_owned(),
        1..=CHANGES_NAMED => {
            let path = |index: &usize| report.changes[*index].path.as_str();
            let paths: Vec<&str> = trial.changes.iter().map(path).collect();
            format!("A with B's {}", paths.join(" and "))
        }
        all if all == report.changes.len() => format!("A with all {all} changes"),
        some => format!("A with {}", counted(some as u64, "change")),
    }
}
