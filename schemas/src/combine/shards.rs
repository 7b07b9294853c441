//! The facts of a merged run: those that its shards agree on. Any other is unknown, and each shard's value is kept.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Conflict, Part, plain, some_of};
use crate::{Class, Classes, Fact, FactKey, Facts, Finding, Group, Manifest, Run};

/// Each shard may use other files, so one that a shard lacks is no difference.
const USED_FILES: [Group; 4] = [
    Group::InputFiles,
    Group::OutputFiles,
    Group::CodeFiles,
    Group::Libraries,
];

/// One shard's answer about a fact: its index, and its value if it has one.
type Answer<'a> = (usize, Option<&'a Value>);

/// A run with nothing of `shard` but its name, its note and its producer.
pub(super) fn blank_like(shard: &Run) -> Run {
    let Manifest {
        name,
        producer,
        reading,
        note,
        ..
    } = &shard.manifest;
    let manifest = Manifest {
        name: name.clone(),
        producer: producer.clone(),
        reading: reading.clone(),
        note: note.clone(),
        ..Manifest::default()
    };
    Run {
        label: name.clone(),
        manifest,
        ..Run::default()
    }
}

/// The merged facts, and a warning for each shard that departs from the most.
pub(super) fn common_facts(
    shards: &[Part],
    classes: &Classes,
) -> Result<(Facts, Vec<Finding>), Conflict> {
    let mut merged = Facts::default();
    let mut paths = BTreeSet::new();
    for shard in shards {
        paths.extend(shard.run.manifest.facts.seen().map(|(path, _)| path));
        for (path, reason) in shard.run.manifest.facts.unknown() {
            merged.set_unknown(path, reason);
        }
    }

    let mut departures: BTreeMap<usize, Vec<(Class, String)>> = BTreeMap::new();
    for path in paths {
        let (key, class) = (FactKey::parse(path), classes.of(path));
        let (answers, unknown) = ask(shards, &key);
        let (usual_shard, usual) = most_common(&answers);
        let odd: Vec<Answer> = answers
            .iter()
            .copied()
            .filter(|(_, value)| *value != usual)
            .collect();
        let Some(&(odd_shard, odd_value)) = odd.first() else {
            match (unknown, usual) {
                (Some(reason), _) => merged.set_unknown(path, reason),
                (None, Some(value)) => merged.set(path, value.clone()),
                (None, None) => {}
            }
            continue;
        };

        let (a, b) = (&shards[usual_shard].run, &shards[odd_shard].run);
        let is_what_ran = matches!(class, Class::Model | Class::Code) && key != FactKey::GitPatch;
        if is_what_ran && usual.is_some() && odd_value.is_some() {
            let difference = format!(
                "{path} is {} in the first, and {} in the second",
                shown(usual),
                shown(odd_value)
            );
            return Err(Conflict::Unrelated {
                a: a.label.clone(),
                b: b.label.clone(),
                difference,
            });
        }
        for (index, value) in answers {
            if let Some(value) = value {
                merged.set(key.clone().in_stage(&shards[index].name), value.clone());
            }
        }
        if matches!(class, Class::Incidental | Class::Measurement) {
            continue;
        }
        let reason = format!(
            "the shards differ: {} on {}, {} on {}",
            shown(usual),
            place(a),
            shown(odd_value),
            place(b)
        );
        merged.set_unknown(path, reason);
        if !differs_by_design(&key, class) {
            for (index, value) in odd {
                let departure = format!("{path} is {}, not {}", shown(value), shown(usual));
                departures
                    .entry(index)
                    .or_default()
                    .push((class, departure));
            }
        }
    }
    let warnings = departures
        .into_iter()
        .map(|(index, departures)| odd_node(&shards[index].run, departures));
    Ok((merged, warnings.collect()))
}

/// What each shard says about `key`, and why it is unknown if one of them could not tell.
fn ask<'a>(shards: &'a [Part], key: &FactKey) -> (Vec<Answer<'a>>, Option<String>) {
    let is_used_file = USED_FILES.iter().any(|files| key.is_in(*files));
    let (mut answers, mut unknown) = (Vec::new(), None);
    for (index, Part { run, .. }) in shards.iter().enumerate() {
        match run.manifest.facts.get(key) {
            Fact::Seen(value) => answers.push((index, Some(value))),
            Fact::Absent if is_used_file => {}
            Fact::Absent => answers.push((index, None)),
            Fact::Unknown(reason) => unknown = Some(format!("in {}, {reason}", run.label)),
        }
    }
    (answers, unknown)
}

/// Each shard has its own rows, and so its own command, GPU, input and results.
fn differs_by_design(key: &FactKey, class: Class) -> bool {
    let is_own = *key == FactKey::Command || *key == Group::Variables.key("CUDA_VISIBLE_DEVICES");
    is_own || key.is_in(Group::Residue) || matches!(class, Class::Input | Class::Result)
}

/// The commonest value, and the first shard that has it.
fn most_common<'a>(answers: &[Answer<'a>]) -> Answer<'a> {
    let mut counts: Vec<(Answer, usize)> = Vec::new();
    for &(index, value) in answers {
        match counts.iter_mut().find(|((_, known), _)| *known == value) {
            Some((_, count)) => *count += 1,
            None => counts.push(((index, value), 1)),
        }
    }
    let commonest = counts.into_iter().rev().max_by_key(|(_, count)| *count);
    commonest.map(|(answer, _)| answer).unwrap_or_default()
}

fn odd_node(shard: &Run, mut departures: Vec<(Class, String)>) -> Finding {
    departures.sort();
    let departures: Vec<String> = departures.into_iter().map(|(_, words)| words).collect();
    let message = format!(
        "{} differs from the other shards: {}",
        place(shard),
        some_of(&departures)
    );
    Finding::warning("odd-node", message)
        .advise("Run that shard again on a node like the others, or replay it.")
}

/// The node that made a shard.
fn place(shard: &Run) -> String {
    let facts = &shard.manifest.facts;
    match facts
        .text(FactKey::JobNode)
        .or(facts.text(FactKey::HostName))
    {
        Some(node) => format!("node {node} ({})", shard.label),
        None => shard.label.clone(),
    }
}

fn shown(value: Option<&Value>) -> String {
    value.map_or("absent".to_owned(), |value| format!("{:.40}", plain(value)))
}
