//! The outline of a report on more than two runs.

use std::cmp::Reverse;

use ledger_schemas::{GroupReport, Level, Report};

use super::{Body, List, Outline, Section, Topic, comparison, facts};
use crate::render::wording::counted;

pub(super) fn outline(report: &GroupReport) -> Outline<'_> {
    let of_level = |level| Section::of_findings(level, &report.findings);
    let mut sections = vec![of_level(Level::Failure), stacks(report)];
    for (index, stack) in report.stacks.iter().enumerate().skip(1) {
        let title = format!("Stack 1 → stack {}", index + 1);
        let caption = counted(stack.changes.len() as u64, "change");
        sections.push(Section::new(Topic::Changes, &title, facts::changed_facts(&stack.changes)).captioned(caption));
    }
    sections.extend([of_level(Level::Warning), of_level(Level::Note)]);

    let mut comparisons: Vec<_> = report.comparisons.iter().collect();
    comparisons.sort_by_key(|pair| Reverse((pair.decision, pair.verdict)));
    let parts =
        comparisons.into_iter().map(|pair| Outline { subject: subject(pair).into(), ..comparison::outline(pair) });
    let word = comparison::word(report.verdict, report.decision);
    Outline {
        name: "all runs".into(),
        parts: parts.collect(),
        ..Outline::new(report.decision, word, &report.reason, sections)
    }
}

fn stacks(report: &GroupReport) -> Section {
    let lists = report.stacks.iter().enumerate().map(|(index, stack)| {
        let is_odd = stack.runs.first().is_some_and(|run| report.odd_ones_out.contains(run));
        let odd = if is_odd { ", odd" } else { "" };
        List {
            label: format!("stack {} ({}{odd})", index + 1, counted(stack.runs.len() as u64, "run")).into(),
            items: stack.runs.iter().map(|run| run.as_str().into()).collect(),
        }
    });
    Section::new(Topic::Stacks, "Stacks", Body::Lists(lists.collect()))
}

/// The two labels, without the folders that they share.
fn subject(pair: &Report) -> String {
    let (a, b) = (pair.a.label.as_str(), pair.b.label.as_str());
    let folders = a.split_inclusive('/').zip(b.split_inclusive('/'));
    let shared: usize = folders.take_while(|(a, b)| a == b && a.ends_with('/')).map(|(folder, _)| folder.len()).sum();
    format!("{} → {}", &a[shared..], &b[shared..])
}
