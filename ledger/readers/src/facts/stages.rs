//! A file that repeats its whole description for each stage of a run.

use std::collections::{BTreeMap, BTreeSet};

use ledger_schemas::{FactKey, Facts, Finding, Group};
use serde_json::Value;

use super::known::known_key;
use crate::leaves::{Fate, Leaf};
use crate::{json, phrase};

/// Two blocks with fewer fields in common are not of one shape, however small they are.
const FEWEST_SHARED_FIELDS: usize = 3;
/// Stages lie near the top of a file, so only this many of the shallowest blocks are tried.
const MOST_CANDIDATES: usize = 8;
/// What must not change between the stages of one run.
const STACK: [Group; 9] = [
    Group::Model,
    Group::Code,
    Group::Git,
    Group::Packages,
    Group::Gpu,
    Group::Cuda,
    Group::Python,
    Group::Engine,
    Group::Locks,
];

/// Takes out the stages: sibling blocks of one shape that each name a model, a GPU or packages.
pub(super) fn split(leaves: Vec<Leaf>) -> (BTreeMap<String, Vec<Leaf>>, Vec<Leaf>) {
    let Some((parent, members)) = find(&leaves) else {
        return (BTreeMap::new(), leaves);
    };
    let mut stages: BTreeMap<String, Vec<Leaf>> = BTreeMap::new();
    let mut common = Vec::new();
    for mut leaf in leaves {
        match leaf.path.strip_prefix(parent.as_slice()) {
            Some([name, _, ..])
                if leaf.fate != Fate::In(Group::Result) && members.contains(name) =>
            {
                let stage = name.replace('.', "_");
                leaf.path.drain(..=parent.len());
                leaf.names.drain(..=parent.len());
                stages.entry(stage).or_default().push(leaf);
            }
            _ => common.push(leaf),
        }
    }
    (stages, common)
}

fn names_a_stack(leaf: &Leaf) -> bool {
    if leaf.path.len() < 2 || leaf.fate != Fate::Guessed || !leaf.value.is_string() {
        return false;
    }
    known_key(leaf).is_some_and(|key| {
        matches!(key, FactKey::ModelId | FactKey::GpuNames) || key == Group::Packages.key("torch")
    })
}

/// The path of the block that holds the stages, and their names.
fn find(leaves: &[Leaf]) -> Option<(Vec<String>, BTreeSet<String>)> {
    let mut siblings: BTreeMap<&[String], BTreeSet<&String>> = BTreeMap::new();
    for leaf in leaves.iter().filter(|leaf| names_a_stack(leaf)) {
        for depth in 0..leaf.path.len() - 1 {
            siblings
                .entry(&leaf.path[..depth])
                .or_default()
                .insert(&leaf.path[depth]);
        }
    }
    let mut candidates: Vec<_> = siblings
        .into_iter()
        .filter(|(_, members)| members.len() > 1)
        .collect();
    candidates.sort_by_key(|(parent, _)| parent.len());
    candidates.truncate(MOST_CANDIDATES);
    let (parent, members) = candidates
        .into_iter()
        .find(|(parent, members)| have_one_shape(leaves, parent, members))?;
    Some((parent.to_vec(), members.into_iter().cloned().collect()))
}

/// Whether each of the blocks `members` of `parent` has at least half of its fields in common with the first.
fn have_one_shape(leaves: &[Leaf], parent: &[String], members: &BTreeSet<&String>) -> bool {
    let mut fields: BTreeMap<&String, BTreeSet<&[String]>> = BTreeMap::new();
    for leaf in leaves {
        if let Some([member, field @ ..]) = leaf.path.strip_prefix(parent)
            && members.contains(member)
        {
            fields.entry(member).or_default().insert(field);
        }
    }
    let Some(first) = fields.values().next() else {
        return false;
    };
    fields.values().all(|other| {
        let shared = first.intersection(other).count();
        shared >= FEWEST_SHARED_FIELDS && 2 * shared >= first.len().max(other.len())
    })
}

/// Adds to `facts` once what the stages agree on, and the rest under `stages.NAME`.
pub(super) fn merge(stages: BTreeMap<String, Facts>, facts: &mut Facts) -> Option<Finding> {
    if stages.is_empty() {
        return None;
    }
    let mut by_key: BTreeMap<FactKey, Vec<(&str, &Value)>> = BTreeMap::new();
    for (name, stage) in &stages {
        for (key, value) in stage.keyed() {
            by_key.entry(key).or_default().push((name, value));
        }
        for (path, reason) in stage.unknown() {
            facts.set_unknown(FactKey::parse(path).in_stage(name), reason);
        }
    }

    let mut disputes = Vec::new();
    for (key, values) in by_key {
        let first = values[0].1;
        let all_agree = values.iter().all(|(_, value)| *value == first)
            && facts.value(&key).is_none_or(|common| common == first);
        let is_package_of_some = key.is_in(Group::Packages) && values.len() < stages.len();
        let is_of_each_stage = key.is_in(Group::Measurement) || key.is_in(Group::Result);
        if all_agree && !is_package_of_some && !is_of_each_stage {
            facts.set(key, first.clone());
            continue;
        }
        let is_precision = matches!(
            key,
            FactKey::Dtype | FactKey::KvCacheDtype | FactKey::Quantization
        );
        if is_precision || STACK.iter().any(|group| key.is_in(*group)) {
            let sides = values
                .iter()
                .map(|(name, value)| format!("{name} {}", json::plain(value)));
            disputes.push(format!("{key} ({})", phrase::list(sides)));
        }
        for (name, value) in values {
            facts.set(key.clone().in_stage(name), value.clone());
        }
    }
    facts.set(FactKey::Stages, stages.keys().cloned().collect::<Vec<_>>());

    let which = format!(
        "the {} stages ({})",
        stages.len(),
        phrase::list(stages.keys())
    );
    if disputes.is_empty() {
        return Some(Finding::note(
            "stages",
            format!("{which} agree on every recorded fact of the model, code and environment"),
        ));
    }
    let message = format!(
        "{which} did not run on one stack: {}",
        phrase::list(disputes)
    );
    Some(
        Finding::warning("stages-differ", message)
            .advise("do not combine their numbers until the difference is shown to be harmless"),
    )
}
