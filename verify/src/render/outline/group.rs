//! The outline of a report on more than two runs.

use std::cmp::Reverse;

use ledger_schemas::{GroupReport, Level, Report, Side};

use super::{Body, List, Outline, Section, Topic, comparison, facts};
use crate::render::wording::counted;

pub(super) fn outline(report: &GroupReport) -> Outline<'_> {
    let of_level = |level| Section::of_findings(level, &report.findings);
    let mut sections = vec![of_level(Level::Failure), stacks(report)];
    for (index, stack) in report.stacks.iter().enumerate().skip(1) {
        let title = format!("Stack 1 → stack {}", index + 1);
        let caption = counted(stack.changes.len() as u64, "change");
        sections.push(
            Section::new(Topic::Changes, &title, facts::changed_facts(&stack.changes))
                .captioned(caption),
        );
    }
    sections.extend([of_level(Level::Warning), of_level(Level::Note)]);

    let mut comparisons: Vec<_> = report.comparisons.iter().collect();
    comparisons.sort_by_key(|pair| Reverse((pair.decision, pair.verdict)));
    let parts = comparisons.into_iter().map(|pair| part(pair, report));
    let word = comparison::word(report.verdict, report.decision);
    Outline {
        name: "all runs".into(),
        parts: parts.collect(),
        ..Outline::new(report.decision, word, &report.reason, sections)
    }
}

/// One comparison, without the changes that its stack's section has already given.
fn part<'a>(pair: &'a Report, group: &GroupReport) -> Outline<'a> {
    let mut outline = Outline {
        subject: subject(pair).into(),
        ..comparison::outline(pair)
    };
    let stack_of = |side: &Side| {
        group
            .stacks
            .iter()
            .position(|stack| stack.runs.contains(&side.label))
    };
    let (Some(0), Some(index @ 1..)) = (stack_of(&pair.a), stack_of(&pair.b)) else {
        return outline;
    };
    let of_stack = &group.stacks[index].changes;
    let own = facts::material(
        pair.changes
            .iter()
            .filter(|change| !of_stack.contains(change)),
    );
    let caption = format!("{}, beside those of stack {}", own.caption, index + 1);
    let mut sections = outline.sections.iter_mut();
    if let Some(section) = sections.find(|section| section.topic == Topic::Changes) {
        *section = own.captioned(caption);
    }
    outline.sections.retain(|section| section.body.items() > 0);
    outline
}

fn stacks(report: &GroupReport) -> Section {
    let mut lists = Vec::new();
    for (index, stack) in report.stacks.iter().enumerate() {
        let runs = &stack.runs;
        let is_odd = runs
            .first()
            .is_some_and(|run| report.odd_ones_out.contains(run));
        let noun = if is_odd { "odd run" } else { "run" };
        let mut label = format!("stack {}, {}", index + 1, counted(runs.len() as u64, noun));
        let folder = if runs.len() > 1 {
            shared_folder(runs)
        } else {
            ""
        };
        if !folder.is_empty() {
            label += &format!(" in {folder}");
        }
        lists.push(List {
            label: label.into(),
            items: runs.iter().map(|run| run[folder.len()..].into()).collect(),
        });
    }
    Section::new(Topic::Stacks, "Stacks", Body::Lists(lists))
}

/// The two labels, with what they share given once or not at all.
fn subject(pair: &Report) -> String {
    let labels = [pair.a.label.as_str(), pair.b.label.as_str()];
    let [a, b] = labels.map(|label| &label[shared_folder(&labels).len()..]);
    match (a.split_once('/'), b.split_once('/')) {
        (Some((folder_a, name)), Some((folder_b, name_in_b))) if name == name_in_b => {
            format!("{{{folder_a} → {folder_b}}}/{name}")
        }
        _ => format!("{a} → {b}"),
    }
}

/// The folder in which all of `paths` lie, with its last slash.
fn shared_folder(paths: &[impl AsRef<str>]) -> &str {
    let first = paths.first().map_or("", AsRef::as_ref);
    let mut folders = first
        .trim_end_matches('/')
        .rmatch_indices('/')
        .map(|(at, _)| &first[..=at]);
    folders
        .find(|folder| paths.iter().all(|path| path.as_ref().starts_with(folder)))
        .unwrap_or("")
}
