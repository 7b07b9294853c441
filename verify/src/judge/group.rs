//! More than two runs. Their verdict is that of the worst pair, or a worse row of one table.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use ledger_schemas::{Class, Decision, FactKey, Finding, GroupReport, Report, Run, Stack, Verdict};

use super::decision::plain_decision;
use super::gate::{GateOptions, check_run};
use super::options::Options;
use super::report::compare;
use super::stacks::{describes_stack, stacks};
use crate::facts::Classes;
use crate::values::{count, some_of};

/// What is known about several runs.
#[derive(Default)]
struct Group<'a> {
    size: usize,
    stacks: Vec<Stack>,
    odd_ones_out: Vec<String>,
    comparisons: Vec<Report>,
    /// Which runs were compared with which.
    pairing: String,
    /// Whether the question is if the runs share a stack.
    must_share_stack: bool,
    /// How many experiments there are, which were not compared with each other.
    experiments: usize,
    /// Whether a flag asks about values, which different experiments cannot answer.
    asks_about_values: bool,
    failed: Vec<&'a Run>,
    /// The runs that record no environment.
    undescribed: Vec<&'a Run>,
    unpaired: Vec<&'a Run>,
}

/// Gives the reason, if the row applies.
type Row = fn(&Group<'_>) -> Option<String>;

/// Worst first.
const TABLE: &[(Verdict, Row)] = &[
    (Verdict::Invalid, failed_runs),
    (Verdict::Drift, several_stacks),
    (Verdict::Inconclusive, unpaired_runs),
    (Verdict::Inconclusive, unknown_stacks),
    (Verdict::Inconclusive, nothing_to_compare),
    (Verdict::Consistent, one_stack),
];

fn labels(runs: &[&Run]) -> String {
    some_of(runs.iter().map(|run| run.label.clone()))
}

fn failed_runs(group: &Group<'_>) -> Option<String> {
    let failed = group.failed.len();
    (failed > 0).then(|| {
        format!(
            "{failed} of {} runs fail their gate: {}",
            group.size,
            labels(&group.failed)
        )
    })
}

fn several_stacks(group: &Group<'_>) -> Option<String> {
    let (size, stacks, odd) = (group.size, group.stacks.len(), group.odd_ones_out.len());
    (group.must_share_stack && stacks > 1)
        .then(|| format!("the {size} runs come from {stacks} stacks; {odd} outside the largest"))
}

fn unpaired_runs(group: &Group<'_>) -> Option<String> {
    let alone = group.unpaired.len();
    (alone > 0).then(|| format!("{alone} of the runs have no partner in the other folder"))
}

fn unknown_stacks(group: &Group<'_>) -> Option<String> {
    (group.experiments > 1 && !group.undescribed.is_empty()).then(|| {
        format!(
            "no environment is recorded in {}",
            labels(&group.undescribed)
        )
    })
}

fn nothing_to_compare(group: &Group<'_>) -> Option<String> {
    if group.size < 2 {
        return Some("there is nothing to compare".to_owned());
    }
    (group.experiments > 1 && group.asks_about_values).then(|| {
        format!(
            "the {} runs share one stack, and are different experiments",
            group.size
        )
    })
}

fn one_stack(group: &Group<'_>) -> Option<String> {
    (group.experiments > 1).then(|| format!("all {} runs share one stack", group.size))
}

impl<'a> Group<'a> {
    fn new(runs: &[&'a Run], pairing: impl Into<String>, options: &Options<'_>) -> Self {
        let stacks = stacks(runs, &options.classes);
        let odd_ones_out = stacks
            .iter()
            .skip(1)
            .flat_map(|stack| stack.runs.clone())
            .collect();
        Self {
            size: runs.len(),
            stacks,
            odd_ones_out,
            pairing: pairing.into(),
            ..Self::default()
        }
    }

    fn report(self) -> GroupReport {
        let pairs = &self.comparisons;
        let mut verdict = pairs
            .iter()
            .map(|pair| pair.verdict)
            .max()
            .unwrap_or(Verdict::Consistent);
        let mut decision = pairs
            .iter()
            .map(|pair| pair.decision)
            .max()
            .unwrap_or(Decision::Pass);
        let worst_pairs = pairs.iter().filter(|pair| pair.verdict == verdict).count();
        let mut reason = format!(
            "{} in {worst_pairs} of {} {}",
            verdict.name(),
            count(pairs.len(), "comparison"),
            self.pairing
        );

        let row = TABLE
            .iter()
            .find_map(|(verdict, row)| Some((*verdict, row(&self)?)));
        if let Some((of_row, why)) = row {
            decision = decision.max(plain_decision(of_row));
            if of_row >= verdict {
                (verdict, reason) = (of_row, why);
            }
        }
        let findings = self.findings();
        GroupReport {
            verdict,
            reason,
            decision,
            stacks: self.stacks,
            odd_ones_out: self.odd_ones_out,
            comparisons: self.comparisons,
            findings,
        }
    }

    fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for run in &self.failed {
            findings.push(Finding::failure(
                "failed",
                format!("{} fails its gate", run.label),
            ));
        }
        if !self.unpaired.is_empty() {
            let labels: Vec<&str> = self.unpaired.iter().map(|run| &*run.label).collect();
            findings.push(Finding::warning(
                "unpaired",
                format!("no run of the same name for {}", labels.join(", ")),
            ));
        }
        if self.experiments > 1 {
            let message = format!(
                "they are {} different experiments, which were compared by stack alone",
                self.experiments
            );
            findings.push(
                Finding::note("experiments", message)
                    .advise("name two of the files to see all that differs"),
            );
        }
        findings
    }
}

/// Compares each run with the first, and groups them all by stack.
pub fn compare_many(runs: &[Run], options: &Options<'_>) -> GroupReport {
    let Some((baseline, others)) = runs.split_first() else {
        return Group::default().report();
    };
    let mut group = Group::new(
        &Vec::from_iter(runs),
        format!("against {}", baseline.label),
        options,
    );
    let (mut failing, mut with_baseline) = (Vec::new(), vec![baseline]);
    for run in others {
        let report = compare(baseline, run, options);
        if report.decision == Decision::Fail {
            failing.push(run);
        } else {
            with_baseline.push(run);
        }
        group.comparisons.push(report);
    }
    let agrees = |run: &&Run| compare(failing[0], run, options).decision == Decision::Pass;
    let most_fail = failing.len() > 1 && 2 * failing.len() > runs.len();
    let names = |runs: &[&Run]| runs.iter().map(|run| run.label.clone()).collect();
    if most_fail && failing[1..].iter().all(agrees) {
        // Most runs agree with each other and not with the baseline, so it is the baseline's side that is odd.
        group.odd_ones_out = names(&with_baseline);
    } else if group.stacks.len() == 1 {
        group.odd_ones_out = names(&failing);
    }
    group.report()
}

/// Tells whether the runs of one folder share a stack. They may be different experiments, so each is compared by its
/// values only with the first that has its model, input and settings, or else its model and rows.
pub fn compare_folder(runs: &[Run], options: &Options<'_>) -> GroupReport {
    let mut group = Group::new(
        &Vec::from_iter(runs),
        "between runs of one experiment",
        options,
    );
    group.must_share_stack = true;
    group.asks_about_values =
        options.exact || options.strict || options.expect_change || options.max_slowdown.is_some();
    let gate = GateOptions {
        optional: &options.optional,
        ..GateOptions::default()
    };
    let mut first_by_settings: HashMap<u64, &Run> = HashMap::new();
    let mut first_by_rows: HashMap<u64, &Run> = HashMap::new();
    for run in runs {
        let by_settings = *first_by_settings
            .entry(settings_key(run, &options.classes))
            .or_insert(run);
        let by_rows = rows_key(run).map_or(run, |key| *first_by_rows.entry(key).or_insert(run));
        match [by_settings, by_rows]
            .into_iter()
            .find(|first| !std::ptr::eq(*first, run))
        {
            Some(first) => group.comparisons.push(compare(first, run, options)),
            None => group.experiments += 1,
        }
        if check_run(run, &gate).decision == Decision::Fail {
            group.failed.push(run);
        }
        if !describes_stack(run, &options.classes) {
            group.undescribed.push(run);
        }
    }
    group.report()
}

/// Compares each run of `a` with the run of `b` that has its name.
pub fn compare_by_name(a: &[Run], b: &[Run], options: &Options<'_>) -> GroupReport {
    let mut group = Group::new(
        &Vec::from_iter(a.iter().chain(b)),
        "between runs of one name",
        options,
    );
    // Two folders are expected to differ from each other, so neither is odd.
    group.odd_ones_out.clear();
    let mut waiting: HashMap<&str, VecDeque<usize>> = HashMap::new();
    for (index, run) in b.iter().enumerate() {
        waiting
            .entry(&run.manifest.name)
            .or_default()
            .push_back(index);
    }
    for run in a {
        match waiting
            .get_mut(&*run.manifest.name)
            .and_then(VecDeque::pop_front)
        {
            Some(index) => group.comparisons.push(compare(run, &b[index], options)),
            None => group.unpaired.push(run),
        }
    }
    let mut left: Vec<usize> = waiting.into_values().flatten().collect();
    left.sort_unstable();
    group
        .unpaired
        .extend(left.into_iter().map(|index| &b[index]));
    group.report()
}

/// Equal for runs of one model, input and settings.
fn settings_key(run: &Run, classes: &Classes) -> u64 {
    let mut hasher = DefaultHasher::new();
    for (path, value) in run.manifest.facts.seen() {
        if !value.is_null()
            && matches!(
                classes.of(path),
                Class::Model | Class::Input | Class::Settings
            )
        {
            (path, value).hash(&mut hasher);
        }
    }
    hasher.finish()
}

/// Equal for runs of one model on the same rows, in any order; `None` if the run has no rows.
fn rows_key(run: &Run) -> Option<u64> {
    let mut rows: Vec<_> = run
        .sequences()
        .iter()
        .map(|row| (&row.id, row.sample, &row.prompt_token_ids, &row.prompt))
        .collect();
    if rows.is_empty() {
        return None;
    }
    rows.sort_unstable();
    let facts = &run.manifest.facts;
    let model = [
        FactKey::ModelId,
        FactKey::ModelId.on_server(),
        FactKey::AdapterId,
    ]
    .map(|key| facts.value(key));
    let mut hasher = DefaultHasher::new();
    (model, rows).hash(&mut hasher);
    Some(hasher.finish())
}
