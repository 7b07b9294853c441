//! Finds the aggregates among the facts of two runs.

use std::collections::{BTreeSet, HashMap};

use ledger_schemas::{Class, Classes, FactKey, Group, Run, split_stage};
use serde_json::Value;

/// What a harness adds to a metric's name for its standard error.
const STANDARD_ERROR_MARKS: [&str; 4] = ["_stderr", ".stderr", "_std_err", "_sem"];

/// One result that is a fact, in both runs.
pub(super) struct Aggregate<'a> {
    pub path: &'a str,
    /// The path without `result.`; for a number in a list, with its index.
    pub name: String,
    pub stated: Stated,
    /// The standard errors that the runs give for it, and the path of that fact.
    pub standard_errors: Option<([f64; 2], &'a str)>,
}

/// What two runs say of one result.
#[derive(Clone, Copy)]
pub(super) enum Stated {
    /// Either may be NaN or infinite.
    Numbers([f64; 2]),
    Flags([bool; 2]),
    /// A number in one run, and nothing in the other.
    OneSided([Option<f64>; 2]),
    /// Two values of any other kind that differ.
    Other,
}

/// Every numeric result of either run, and every other that differs.
pub(super) fn gather<'a>(runs: [&'a Run; 2], classes: &Classes) -> Vec<Aggregate<'a>> {
    let mut paths = BTreeSet::new();
    for run in runs {
        let seen = run.manifest.facts.seen().map(|(path, _)| path);
        paths.extend(seen.filter(|path| is_result(path, classes)));
    }
    let mut all = Vec::new();
    for path in paths {
        let name = name_of(path);
        let values = runs.map(|run| {
            run.manifest
                .facts
                .value(path)
                .filter(|value| !value.is_null())
        });
        let mut add = |name: String, stated: Option<Stated>| {
            all.extend(stated.map(|stated| Aggregate {
                path,
                name,
                stated,
                standard_errors: None,
            }));
        };
        match values {
            [Some(Value::Array(a)), Some(Value::Array(b))]
                if a != b && a.len() == b.len() && a.iter().chain(b).all(Value::is_number) =>
            {
                for (index, (a, b)) in a.iter().zip(b).enumerate().filter(|(_, (a, b))| a != b) {
                    add(format!("{name}[{index}]"), stated([Some(a), Some(b)]));
                }
            }
            values => add(name, stated(values)),
        }
    }
    attach_standard_errors(all)
}

/// How many questions each task of a harness has, where the run says.
pub(super) fn task_sizes(run: &Run) -> HashMap<&str, u64> {
    let mut sizes = HashMap::new();
    for (path, value) in run.manifest.facts.under(Group::Input) {
        let task = path
            .strip_prefix("tasks.")
            .and_then(|rest| rest.strip_suffix(".samples.effective"));
        sizes.extend(task.zip(value.as_u64().filter(|&size| size > 0)));
    }
    sizes
}

/// Whether the fact at `path` is a result that a run's own code stated. The digests of output files are not.
fn is_result(path: &str, classes: &Classes) -> bool {
    let key = FactKey::parse(path);
    let class = classes.chosen(&key).unwrap_or_else(|| key.class());
    class == Class::Result && !key.general().is_in(Group::Output)
}

/// A fact's path without `result.`, but with its stage.
fn name_of(path: &str) -> String {
    let bare = |path| Group::Result.member(path).unwrap_or(path);
    match split_stage(path) {
        Some((stage, rest)) => format!("{stage}.{}", bare(rest)),
        None => bare(path).to_owned(),
    }
}

fn stated(values: [Option<&Value>; 2]) -> Option<Stated> {
    match (values, values.map(|value| value.and_then(number))) {
        (_, [Some(a), Some(b)]) => Some(Stated::Numbers([a, b])),
        ([Some(Value::Bool(a)), Some(Value::Bool(b))], _) => {
            (a != b).then_some(Stated::Flags([*a, *b]))
        }
        ([Some(a), Some(b)], _) => (a != b).then_some(Stated::Other),
        (_, [None, None]) => None,
        (_, numbers) => Some(Stated::OneSided(numbers)),
    }
}

/// A number, also where it is spelt as text: `"NaN"`, `"0.75"`, `"75%"`.
fn number(value: &Value) -> Option<f64> {
    match value {
        Value::String(text) => {
            let number: f64 = text.trim().trim_end_matches('%').parse().ok()?;
            // A long integer is kept as text because a double cannot hold it.
            (!number.is_finite() || number.abs() < 2f64.powi(53)).then_some(number)
        }
        other => other.as_f64(),
    }
}

/// Gives each standard error to its result, if that result differs. It then follows that result's finding.
fn attach_standard_errors(mut all: Vec<Aggregate<'_>>) -> Vec<Aggregate<'_>> {
    let index_of: HashMap<String, usize> = (all.iter().enumerate())
        .map(|(index, aggregate)| (aggregate.name.clone(), index))
        .collect();
    let mut is_attached = vec![false; all.len()];
    for index in 0..all.len() {
        let Aggregate {
            path, name, stated, ..
        } = &all[index];
        let mark = STANDARD_ERROR_MARKS
            .iter()
            .find(|mark| name.contains(*mark));
        let owner = mark.and_then(|mark| index_of.get(&name.replacen(mark, "", 1)));
        let (Some(&owner), Stated::Numbers(errors), path) = (owner, *stated, *path) else {
            continue;
        };
        let owner_differs = matches!(all[owner].stated, Stated::Numbers([a, b]) if a != b);
        if owner_differs || errors[0] == errors[1] {
            all[owner].standard_errors = Some((errors, path));
            is_attached[index] = true;
        }
    }
    let mut is_attached = is_attached.into_iter();
    all.retain(|_| is_attached.next() == Some(false));
    all
}
