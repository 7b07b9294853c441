//! A file that repeats its whole description for each stage of a run.

use std::collections::{BTreeMap, BTreeSet};

use ledger_schemas::{Facts, Finding};
use serde_json::Value;

use super::{Leaf, known_path};
use crate::phrase;

/// Two blocks with fewer fields in common are not twins, however small they are.
const FEWEST_SHARED_FIELDS: usize = 3;
/// Stages lie near the top of a file, so only this many of the shallowest blocks are tried.
const MOST_CANDIDATES: usize = 8;
/// What must not change between the stages of one run.
const STACK: [&str; 9] = [
    "model.",
    "code.",
    "git.",
    "packages.",
    "gpu.",
    "cuda.",
    "python.",
    "engine.",
    "locks.",
];

/// Takes out the stages: sibling blocks of one shape that each name a model, a GPU or packages.
pub(super) fn split(leaves: Vec<Leaf>) -> (BTreeMap<String, Vec<Leaf>>, Vec<Leaf>) {
    let Some((parent, members)) = find(&leaves) else {
        return (BTreeMap::new(), leaves);
    };
    let (mut stages, mut rest): (BTreeMap<String, Vec<Leaf>>, _) = (BTreeMap::new(), Vec::new());
    for mut leaf in leaves {
        match leaf.path.strip_prefix(parent.as_slice()) {
            Some([name, _, ..]) if members.contains(name) => {
                let name = name.replace('.', "_");
                leaf.path.drain(..=parent.len());
                stages.entry(name).or_default().push(leaf);
            }
            _ => rest.push(leaf),
        }
    }
    (stages, rest)
}

fn find(leaves: &[Leaf]) -> Option<(Vec<String>, BTreeSet<String>)> {
    let is_identity =
        |path: String| path == "model.id" || path == "gpu.names" || path == "packages.torch";
    let mut siblings: BTreeMap<&[String], BTreeSet<&String>> = BTreeMap::new();
    for leaf in leaves
        .iter()
        .filter(|leaf| leaf.path.len() > 1 && leaf.value.is_string())
    {
        if known_path(leaf).is_some_and(is_identity) {
            for depth in 0..leaf.path.len() - 1 {
                siblings
                    .entry(&leaf.path[..depth])
                    .or_default()
                    .insert(&leaf.path[depth]);
            }
        }
    }
    let mut groups: Vec<_> = siblings
        .into_iter()
        .filter(|(_, members)| members.len() > 1)
        .collect();
    groups.sort_by_key(|(parent, _)| parent.len());
    groups
        .into_iter()
        .take(MOST_CANDIDATES)
        .find_map(|(parent, members)| {
            let mut fields: BTreeMap<&String, BTreeSet<&[String]>> = BTreeMap::new();
            for (name, rest) in leaves
                .iter()
                .filter_map(|leaf| leaf.path.strip_prefix(parent)?.split_first())
            {
                if members.contains(name) {
                    fields.entry(name).or_default().insert(rest);
                }
            }
            let first = fields.values().next()?;
            let is_twin = |other: &BTreeSet<_>| {
                let shared = first.intersection(other).count();
                shared >= FEWEST_SHARED_FIELDS && 2 * shared >= first.len().max(other.len())
            };
            fields
                .values()
                .all(is_twin)
                .then(|| (parent.to_vec(), members.into_iter().cloned().collect()))
        })
}

/// Adds to `facts` once what the stages agree on, and the rest under `stages.NAME`.
pub(super) fn merge(stages: BTreeMap<String, Facts>, facts: &mut Facts) -> Option<Finding> {
    stages.first_key_value()?;
    let mut by_path: BTreeMap<&str, Vec<(&str, &Value)>> = BTreeMap::new();
    for (name, stage) in &stages {
        stage
            .seen()
            .for_each(|(path, value)| by_path.entry(path).or_default().push((name, value)));
        for (path, reason) in stage.unknown() {
            facts.set_unknown(format!("stages.{name}.{path}"), reason);
        }
    }
    let mut disputed = Vec::new();
    for (path, values) in by_path {
        let is_stack = STACK.iter().any(|start| path.starts_with(start));
        let is_missed = path.starts_with("packages.") && values.len() < stages.len();
        let mut all = values
            .iter()
            .map(|(_, value)| *value)
            .chain(facts.value(path));
        let agree = !is_missed && all.all(|value| value == values[0].1);
        if agree && !path.starts_with("measurement.") && !path.starts_with("result.") {
            facts.set(path, values[0].1.clone());
            continue;
        }
        let shown: Vec<_> = values
            .iter()
            .map(|(name, value)| format!("{name} {}", crate::json::plain(value)))
            .collect();
        if is_stack
            || matches!(
                path,
                "settings.dtype" | "settings.kv_cache_dtype" | "settings.quantization"
            )
        {
            disputed.push(format!("{path} ({})", phrase::list(shown)));
        }
        values
            .into_iter()
            .for_each(|(name, value)| facts.set(format!("stages.{name}.{path}"), value.clone()));
    }
    facts.set(
        "settings.stages",
        stages.keys().cloned().collect::<Vec<_>>(),
    );

    let which = format!(
        "the {} stages ({})",
        stages.len(),
        phrase::list(stages.keys())
    );
    Some(if disputed.is_empty() {
        Finding::note(
            "stages",
            format!("{which} agree on every recorded fact of the model, code and environment"),
        )
    } else {
        Finding::warning(
            "stages-differ",
            format!(
                "{which} did not run on one stack: {}",
                phrase::list(disputed)
            ),
        )
        .advise("do not combine their numbers until the difference is shown to be harmless")
    })
}
