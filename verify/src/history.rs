//! One name over time: which of a run's numbers to show first, and what changed from each run to the next.

use std::collections::BTreeMap;

use ledger_schemas::{Change, Class, Classes, FactKey, Group, Run, UnknownFact};
use serde_json::Value;

use crate::facts::compare_facts;
use crate::speed::{self, words};

/// The words of the results that people publish, the likeliest headline first.
const HEADLINES: [&str; 15] = [
    "accuracy",
    "acc",
    "exact",
    "em",
    "pass",
    "f1",
    "score",
    "correct",
    "reward",
    "win",
    "bleu",
    "rouge",
    "perplexity",
    "ppl",
    "loss",
];
/// The words of a number that qualifies a result, or counts its rows.
const QUALIFIERS: [&str; 14] = [
    "stderr", "std", "stddev", "se", "sem", "var", "ci", "lower", "upper", "n", "num", "count",
    "samples", "tokens",
];

/// Orders results, the likeliest headline first. It goes by the name alone, so that it holds from run to run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prominence {
    /// Whether it only counts rows or qualifies another result, and so cannot stand for a run.
    pub is_qualifier: bool,
    /// The first of [`HEADLINES`] among the words of its whole name, and among those of its last part.
    headlines: [usize; 2],
    /// Its parts and its words. An overall figure has fewer than those of its subtasks and variants.
    size: [usize; 2],
    /// The result's path, without its group.
    pub name: String,
}

impl Prominence {
    /// Of the result called `name`.
    pub fn of(name: &str) -> Self {
        let column = name.strip_suffix(".mean").unwrap_or(name);
        let (all, field) = (
            words(name),
            words(column.rsplit('.').next().unwrap_or(column)),
        );
        let headlines = [&all, &field].map(|words| {
            let is_there = |known: &&str| words.iter().any(|word| word == known);
            HEADLINES
                .iter()
                .position(is_there)
                .unwrap_or(HEADLINES.len())
        });
        // `total_reward` is a result, and `total` is a count.
        let is_count = headlines[1] == HEADLINES.len() && field.iter().any(|word| word == "total");
        Self {
            is_qualifier: is_count || field.iter().any(|word| QUALIFIERS.contains(&word.as_str())),
            headlines,
            size: [name.split('.').count(), all.len()],
            name: name.to_owned(),
        }
    }
}

/// The number that a result holds. Stored runs spell NaN and the infinities as text.
pub fn number(value: &Value) -> Option<f64> {
    match value.as_str() {
        Some(word @ ("NaN" | "Infinity" | "-Infinity")) => word.parse().ok(),
        _ => value.as_f64(),
    }
}

/// The runs of one name, oldest first.
#[derive(Debug)]
pub struct History<'a> {
    /// The name.
    pub name: &'a str,
    /// Each run, and what it changed.
    pub steps: Vec<Step<'a>>,
    /// How many older runs were left out.
    pub omitted: usize,
    /// The results, the most prominent first.
    pub results: Vec<Series>,
    /// The rates, and then the times.
    pub speed: Vec<Series>,
}

/// A run, beside the last before it that did not fail.
#[derive(Debug)]
pub struct Step<'a> {
    /// The run, without its values.
    pub run: &'a Run,
    /// Whether it is the name's baseline.
    pub is_baseline: bool,
    /// The changes in its model, settings and environment.
    pub stack: Vec<Change>,
    /// The facts of the stack that only one of the two runs knows, and that may so have changed.
    pub unknown: Vec<UnknownFact>,
    /// The changes in its code, input, command and seeds.
    pub other: Vec<Change>,
}

/// One number over the runs.
#[derive(Debug)]
pub struct Series {
    /// Its path, without the group.
    pub name: String,
    /// For each step; `None` where the run lacks it.
    pub values: Vec<Option<f64>>,
}

impl<'a> History<'a> {
    /// Of `runs`, which are oldest first and say whether they are the baseline.
    pub fn of(name: &'a str, runs: &'a [(Run, bool)], omitted: usize, classes: &Classes) -> Self {
        let mut steps = Vec::new();
        let mut previous = None;
        for (run, is_baseline) in runs {
            let mut step = Step {
                run,
                is_baseline: *is_baseline,
                stack: Vec::new(),
                unknown: Vec::new(),
                other: Vec::new(),
            };
            // A run that failed lacks the facts of all that it never came to use.
            if !run.manifest.outcome.status.is_failure()
                && let Some(before) = previous.replace(run)
            {
                step.compare_with(before, classes);
            }
            steps.push(step);
        }
        let mut results = series(&steps, Group::Result);
        results.sort_by_cached_key(|series| Prominence::of(&series.name));
        let mut speed = series(&steps, Group::Measurement);
        speed.retain(|series| speed::kind_of_figure(&series.name).is_some());
        speed.sort_by_cached_key(|series| (speed::kind_of_figure(&series.name), series.name.len()));
        Self {
            name,
            steps,
            omitted,
            results,
            speed,
        }
    }
}

impl Step<'_> {
    fn compare_with(&mut self, before: &Run, classes: &Classes) {
        let compared = compare_facts(before, self.run, classes);
        for change in compared.changes {
            if is_of_the_stack(&change.path, change.class) {
                self.stack.push(change);
            } else if change.class.is_material() && !is_outcome(&change.path, change.class) {
                self.other.push(change);
            }
        }
        // `record` copies its seed to several places.
        self.other
            .retain(|change| !FactKey::parse(&change.path).is_in(Group::SetByLedger));
        self.unknown = compared.unknown;
        self.unknown.retain(|fact| {
            is_of_the_stack(&fact.path, fact.class) && fact.a.is_null() != fact.b.is_null()
        });
    }
}

/// Whether a fact says what came out, or may.
fn is_outcome(path: &str, class: Class) -> bool {
    class == Class::Result || FactKey::parse(path).general().is_in(Group::Residue)
}

/// The command and the seeds are left out: in a sweep they would mark every run.
fn is_of_the_stack(path: &str, class: Class) -> bool {
    match class {
        Class::Model | Class::Environment => true,
        Class::Settings => {
            !is_outcome(path, class)
                && FactKey::parse(path).general() != FactKey::Command
                && !path.to_lowercase().contains("seed")
        }
        _ => false,
    }
}

/// Each number of `group` that any run has.
fn series(steps: &[Step], group: Group) -> Vec<Series> {
    let mut all: BTreeMap<String, Vec<Option<f64>>> = BTreeMap::new();
    for (index, step) in steps.iter().enumerate() {
        for (path, value) in step.run.manifest.facts.seen() {
            if let Some((name, value)) = name_in(group, path).zip(number(value)) {
                all.entry(name).or_insert_with(|| vec![None; steps.len()])[index] = Some(value);
            }
        }
    }
    all.into_iter()
        .map(|(name, values)| Series { name, values })
        .collect()
}

/// What to call the fact at `path`, if it is in `group`: the rest of its path, after its stage's name.
pub fn name_in(group: Group, path: &str) -> Option<String> {
    match ledger_schemas::split_stage(path) {
        Some((stage, rest)) => Some(format!("{stage}.{}", group.member(rest)?)),
        None => group.member(path).map(str::to_owned),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_headline_is_the_overall_figure_and_not_its_error_or_a_count() {
        for names in [
            ["accuracy", "accuracy_stderr", "n", "algebra.accuracy"],
            [
                "gsm8k.exact_match,strict",
                "gsm8k.exact_match_stderr,strict",
                "a",
                "loss",
            ],
            ["total_reward", "n", "reward_std", "rows.tokens.mean"],
            ["helpfulness", "count", "num_correct", "total"],
        ] {
            assert_eq!(
                names.into_iter().min_by_key(|name| Prominence::of(name)),
                Some(names[0])
            );
        }
    }
}
