//! Which runs share a stack: the hardware, drivers and packages that their numbers depend on.

use std::cmp::Reverse;
use std::collections::HashMap;

use ledger_schemas::{Change, Class, FactKey, Group, Run, Stack};

use crate::facts::{Classes, compare_facts};

/// A run that is spelt like no earlier one is tried against this many stacks, and this many kinds of file in each.
/// That keeps the time in proportion to the runs, and a folder with more has no common stack in any case.
const MOST_SEARCHED: usize = 16;

/// The runs of one stack.
struct Members<'a> {
    runs: Vec<&'a Run>,
    /// One run of each producer. Harnesses record different facts, so agreement with one does not imply it with the rest.
    kinds: Vec<&'a Run>,
}

/// The runs by stack, the largest first.
pub(super) fn stacks(runs: &[&Run], classes: &Classes) -> Vec<Stack> {
    let mut groups: Vec<Members<'_>> = Vec::new();
    let mut group_by_spelling: HashMap<String, usize> = HashMap::new();
    for &run in runs {
        let spelling = spelling(run, classes);
        let index = *group_by_spelling
            .entry(spelling)
            .or_insert_with(|| admit(&mut groups, run, classes));
        groups[index].runs.push(run);
    }
    groups.sort_by_key(|group| Reverse(group.runs.len()));
    let stack = |group: &Members<'_>| Stack {
        runs: group.runs.iter().map(|run| run.label.clone()).collect(),
        changes: stack_changes(groups[0].runs[0], group.runs[0], classes),
    };
    groups.iter().map(stack).collect()
}

/// The index of the stack that `run` agrees with, which may be a new one.
fn admit<'a>(groups: &mut Vec<Members<'a>>, run: &'a Run, classes: &Classes) -> usize {
    for (index, group) in groups.iter_mut().enumerate().take(MOST_SEARCHED) {
        if group
            .kinds
            .iter()
            .all(|kind| stack_changes(kind, run, classes).is_empty())
        {
            let is_new_kind = !group
                .kinds
                .iter()
                .any(|kind| kind.manifest.shares_producer_with(&run.manifest));
            if is_new_kind && group.kinds.len() < MOST_SEARCHED {
                group.kinds.push(run);
            }
            return index;
        }
    }
    groups.push(Members {
        runs: Vec::new(),
        kinds: vec![run],
    });
    groups.len() - 1
}

/// A key that is equal for runs of one producer that describe their stack in the same words.
fn spelling(run: &Run, classes: &Classes) -> String {
    let facts = &run.manifest.facts;
    let mut key = run.manifest.producer.clone();
    for (path, value) in facts.seen() {
        // A lock's hash stands for the packages of a run that lists none.
        let general = FactKey::parse(path).general();
        if general == FactKey::Layout
            || general.is_in(Group::Locks)
            || classes.of(path) == Class::Environment
        {
            key += &format!("\n{path:?}={value}");
        }
    }
    for (path, _) in facts.unknown() {
        key += &format!("\n{path:?}");
    }
    key
}

pub(super) fn describes_stack(run: &Run, classes: &Classes) -> bool {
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
            && FactKey::parse(&change.path).general() != FactKey::EngineName
    });
    changes
}
