//! More than two runs: which share a stack, and which are the odd ones out.

use std::cmp::Reverse;
use std::collections::HashMap;

use ledger_schemas::{Change, Class, Decision, Finding, GroupReport, Report, Run, Stack, Verdict};

use super::{Classes, compare_facts};
use crate::{Options, compare, judge};

/// Compares each run with the first, and groups them all by stack.
pub fn compare_many(runs: &[Run], options: &Options) -> GroupReport {
    let mut report = by_stack(&runs.iter().collect::<Vec<_>>(), &options.classes);
    let Some((baseline, others)) = runs.split_first() else {
        return report;
    };
    report.comparisons = others
        .iter()
        .map(|run| compare(baseline, run, options))
        .collect();
    conclude(&mut report, &format!("against {}", baseline.label));

    let failing: Vec<&Run> = others
        .iter()
        .zip(&report.comparisons)
        .filter(|(_, c)| c.decision == Decision::Fail)
        .map(|(run, _)| run)
        .collect();
    let agree = |run: &&Run| compare(failing[0], run, options).decision == Decision::Pass;
    if failing.len() > 1 && 2 * failing.len() > runs.len() && failing[1..].iter().all(agree) {
        // Most runs agree with each other and not with the baseline, so it is the baseline's side that is odd.
        let is_odd = |run: &&Run| !failing.iter().any(|other| std::ptr::eq(*other, *run));
        report.odd_ones_out = runs
            .iter()
            .filter(is_odd)
            .map(|run| run.label.clone())
            .collect();
    } else if report.stacks.len() == 1 {
        report.odd_ones_out = failing.iter().map(|run| run.label.clone()).collect();
    }
    report
}

/// Tells whether the runs of one folder share a stack. They may be different experiments, so only those that have one
/// model, input and settings are also compared by their values.
pub fn compare_folder(runs: &[Run], options: &Options) -> GroupReport {
    let mut report = by_stack(&runs.iter().collect::<Vec<_>>(), &options.classes);
    let mut experiments: HashMap<String, &Run> = HashMap::new();
    for run in runs {
        let first = *experiments
            .entry(experiment(run, &options.classes))
            .or_insert(run);
        if !std::ptr::eq(first, run) {
            report.comparisons.push(compare(first, run, options));
        }
    }
    let (count, stacks) = (runs.len(), report.stacks.len());
    if experiments.len() > 1 {
        let message = format!(
            "they are {} different experiments, which were compared by stack alone",
            experiments.len()
        );
        report.findings.push(
            Finding::note("experiments", message)
                .advise("name two of the files to see all that differs"),
        );
    }
    let undescribed: Vec<&str> = runs
        .iter()
        .filter(|run| !describes_stack(run, &options.classes))
        .map(|run| &*run.label)
        .collect();
    let failed: Vec<&str> = runs
        .iter()
        .filter(|run| judge(run, false).decision == Decision::Fail)
        .map(|run| &*run.label)
        .collect();
    conclude(&mut report, "between repeats of one experiment");
    if !failed.is_empty() {
        escalate(
            &mut report,
            Verdict::Invalid,
            format!(
                "{} of {count} runs fail their gate: {}",
                failed.len(),
                failed.join(", ")
            ),
        );
    } else if stacks > 1 {
        let odd = report.odd_ones_out.len();
        escalate(
            &mut report,
            Verdict::Drift,
            format!("the {count} runs come from {stacks} stacks; {odd} outside the largest"),
        );
    } else if !undescribed.is_empty() && experiments.len() > 1 {
        escalate(
            &mut report,
            Verdict::Inconclusive,
            format!("no environment is recorded in {}", undescribed.join(", ")),
        );
    } else if report.decision == Decision::Pass && experiments.len() > 1 {
        report.verdict = Verdict::Consistent;
        report.reason = format!("all {count} runs share one stack");
        if options.exact || options.strict || options.expect_change {
            escalate(
                &mut report,
                Verdict::Inconclusive,
                format!("the {count} runs share one stack, and are different experiments"),
            );
        }
    }
    report
}

/// Compares each run of `a` with the run of `b` that has its name.
pub fn compare_by_name(a: &[Run], b: &[Run], options: &Options) -> GroupReport {
    let mut report = by_stack(&a.iter().chain(b).collect::<Vec<_>>(), &options.classes);
    // Two folders are expected to differ from each other, so neither is odd.
    report.odd_ones_out.clear();
    let mut unpaired: Vec<&Run> = b.iter().collect();
    let mut alone = Vec::new();
    for run in a {
        match unpaired
            .iter()
            .position(|other| other.manifest.name == run.manifest.name)
        {
            Some(index) => report
                .comparisons
                .push(compare(run, unpaired.remove(index), options)),
            None => alone.push(run),
        }
    }
    conclude(&mut report, "between runs of one name");
    alone.extend(unpaired);
    if !alone.is_empty() {
        let labels: Vec<&str> = alone.iter().map(|run| &*run.label).collect();
        report.findings.push(Finding::warning(
            "unpaired",
            format!("no run of the same name for {}", labels.join(", ")),
        ));
        escalate(
            &mut report,
            Verdict::Inconclusive,
            format!(
                "{} of the runs have no partner in the other folder",
                alone.len()
            ),
        );
    }
    report
}

/// A key that is equal for runs of one model, input and settings.
fn experiment(run: &Run, classes: &Classes) -> String {
    let defines = |path: &str| {
        matches!(
            classes.of(path),
            Class::Model | Class::Input | Class::Settings
        )
    };
    let facts = run
        .manifest
        .facts
        .seen()
        .filter(|(path, value)| !value.is_null() && defines(path));
    format!("{:?}", facts.collect::<Vec<_>>())
}

fn describes_stack(run: &Run, classes: &Classes) -> bool {
    run.manifest
        .facts
        .seen()
        .any(|(path, _)| classes.of(path) == Class::Environment)
}

/// The engine is chosen for each experiment, as its settings are; its version is part of the stack.
fn stack_changes(a: &Run, b: &Run, classes: &Classes) -> Vec<Change> {
    let mut changes = compare_facts(a, b, classes).changes;
    changes.retain(|change| {
        change.class == Class::Environment
            && ledger_schemas::FactKey::parse(&change.path).general()
                != ledger_schemas::FactKey::EngineName
    });
    changes
}

/// A report with the stacks and nothing else.
fn by_stack(runs: &[&Run], classes: &Classes) -> GroupReport {
    let mut groups: Vec<Vec<&Run>> = Vec::new();
    for run in runs {
        // Harnesses record different facts, so that agreement with one member does not imply it with the others.
        let fits = |group: &&mut Vec<&Run>| {
            let mut kinds = group.iter().enumerate().filter(|(index, other)| {
                *index == 0 || !other.manifest.shares_producer_with(&group[0].manifest)
            });
            kinds.all(|(_, other)| stack_changes(other, run, classes).is_empty())
        };
        match groups.iter_mut().find(fits) {
            Some(group) => group.push(run),
            None => groups.push(vec![run]),
        }
    }
    groups.sort_by_key(|group| Reverse(group.len()));
    let labels = |group: &[&Run]| {
        group
            .iter()
            .map(|run| run.label.clone())
            .collect::<Vec<_>>()
    };
    let stack = |group: &Vec<&Run>| Stack {
        runs: labels(group),
        changes: stack_changes(groups[0][0], group[0], classes),
    };
    GroupReport {
        verdict: Verdict::Inconclusive,
        reason: "there is nothing to compare".into(),
        decision: Decision::Unchecked,
        stacks: groups.iter().map(stack).collect(),
        odd_ones_out: groups
            .iter()
            .skip(1)
            .flat_map(|group| labels(group))
            .collect(),
        comparisons: Vec::new(),
        findings: Vec::new(),
    }
}

/// Gives `report` the worst of its comparisons, which were made as `how` says.
fn conclude(report: &mut GroupReport, how: &str) {
    let all: &[Report] = &report.comparisons;
    report.verdict = all
        .iter()
        .map(|pair| pair.verdict)
        .max()
        .unwrap_or(Verdict::Consistent);
    report.decision = all
        .iter()
        .map(|pair| pair.decision)
        .max()
        .unwrap_or(Decision::Pass);
    let worst = all
        .iter()
        .filter(|pair| pair.verdict == report.verdict)
        .count();
    report.reason = format!(
        "{} in {worst} of {} comparisons {how}",
        report.verdict.name(),
        all.len()
    );
}

/// Makes the verdict at least `verdict`.
fn escalate(report: &mut GroupReport, verdict: Verdict, reason: String) {
    if verdict >= report.verdict {
        (report.verdict, report.reason) = (verdict, reason);
    }
    report.decision = report.decision.max(if verdict == Verdict::Inconclusive {
        Decision::Unchecked
    } else {
        Decision::Fail
    });
}
