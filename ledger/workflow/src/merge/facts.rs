//! The facts of a merged run: those that its shares agree on. Any other is unknown, with who differs.

use std::collections::{BTreeMap, BTreeSet};

use ledger_schemas::{Class, Fact, Facts, Finding, Run};
use ledger_verify::facts::Classes;
use serde_json::Value;

use super::Refusal;

/// Each share may use other files, so one that a share lacks is no difference.
const USED_FILES: [&str; 4] = ["input.files.", "output.files.", "code.files.", "libraries."];
/// These differ between shares by design.
const OF_THE_SHARE: [&str; 2] = ["settings.command", "env.CUDA_VISIBLE_DEVICES"];
const DIFFERENCES_LISTED: usize = 6;

/// The merged facts, and a warning for each share that departs from the most.
pub(super) fn merge(shares: &[Run], classes: &Classes) -> Result<(Facts, Vec<Finding>), Refusal> {
    let mut merged = Facts::default();
    for (path, reason) in shares
        .iter()
        .flat_map(|share| share.manifest.facts.unknown())
    {
        merged.set_unknown(path, reason);
    }
    let mut departures: BTreeMap<usize, Vec<(Class, String)>> = BTreeMap::new();
    let paths: BTreeSet<&str> = shares
        .iter()
        .flat_map(|share| share.manifest.facts.seen())
        .map(|(path, _)| path)
        .collect();
    for path in paths {
        let class = classes.of(path);
        let mut values = Vec::new();
        for (index, share) in shares.iter().enumerate() {
            match share.manifest.facts.get(path) {
                Fact::Seen(value) => values.push((index, Some(value))),
                Fact::Absent if USED_FILES.iter().any(|files| path.starts_with(files)) => {}
                Fact::Absent => values.push((index, None)),
                Fact::Unknown(reason) => {
                    merged.set_unknown(path, format!("in {}, {reason}", share.label))
                }
            }
        }
        let (usual_share, usual) = most_common(&values);
        values.retain(|(_, value)| *value != usual);
        let Some(&(odd_share, odd)) = values.first() else {
            let is_known_to_all = !shares
                .iter()
                .any(|share| matches!(share.manifest.facts.get(path), Fact::Unknown(_)));
            usual
                .filter(|_| is_known_to_all)
                .inspect(|&value| merged.set(path, value.clone()));
            continue;
        };
        let (a, b) = (&shares[usual_share], &shares[odd_share]);
        match class {
            Class::Incidental | Class::Measurement => continue,
            Class::Model | Class::Code
                if usual.is_some() && odd.is_some() && path != "git.patch" =>
            {
                let difference = format!(
                    "{path} is {} in the first, and {} in the second",
                    shown(usual),
                    shown(odd)
                );
                return Err(Refusal::Unrelated {
                    a: a.label.clone(),
                    b: b.label.clone(),
                    difference,
                });
            }
            Class::Input | Class::Result => {}
            _ if OF_THE_SHARE.contains(&path) => {}
            _ => values.iter().for_each(|&(index, value)| {
                let departure = format!("{path} is {}, not {}", shown(value), shown(usual));
                departures
                    .entry(index)
                    .or_default()
                    .push((class, departure));
            }),
        }
        merged.set_unknown(
            path,
            format!(
                "the shares differ: {} on {}, {} on {}",
                shown(usual),
                place(a),
                shown(odd),
                place(b)
            ),
        );
    }
    Ok((
        merged,
        departures
            .into_iter()
            .map(|(index, departures)| odd_node(&shares[index], departures))
            .collect(),
    ))
}

/// The commonest value, and the first share that has it.
fn most_common<'a>(values: &[(usize, Option<&'a Value>)]) -> (usize, Option<&'a Value>) {
    let mut groups: Vec<((usize, Option<&Value>), usize)> = Vec::new();
    for &(index, value) in values {
        match groups.iter_mut().find(|((_, known), _)| *known == value) {
            Some((_, count)) => *count += 1,
            None => groups.push(((index, value), 1)),
        }
    }
    groups
        .into_iter()
        .rev()
        .max_by_key(|(_, count)| *count)
        .map(|(first, _)| first)
        .unwrap_or_default()
}

fn odd_node(share: &Run, mut departures: Vec<(Class, String)>) -> Finding {
    departures.sort();
    let mut listed: Vec<&str> = departures
        .iter()
        .take(DIFFERENCES_LISTED)
        .map(|(_, text)| text.as_str())
        .collect();
    let more = format!("and {} more", departures.len() - listed.len());
    listed.extend((departures.len() > listed.len()).then_some(more.as_str()));
    let message = format!(
        "{} differs from the other shares: {}",
        place(share),
        listed.join("; ")
    );
    Finding::warning("odd-node", message)
        .advise("Run that share again on a node like the others, or replay it.")
}

/// The node that made a share.
fn place(share: &Run) -> String {
    let facts = &share.manifest.facts;
    let node = facts.text("job.node").or(facts.text("host.name"));
    node.map_or_else(
        || share.label.clone(),
        |node| format!("node {node} ({})", share.label),
    )
}

fn shown(value: Option<&Value>) -> String {
    let plain = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    value.map_or("absent".to_owned(), |value| format!("{:.40}", plain(value)))
}
