//! The one way to make a run of several: the files of a folder, the files that a command wrote, or shards.
//!
//! Nothing is settled by dropping a side. Where two parts disagree on a fact, the second goes under `stages.NAME`.
//! A failure or a false claim in any part is the whole run's.

mod sequences;
mod shards;

use std::collections::BTreeSet;

use serde_json::Value;

pub use self::sequences::{join_sequences, number_repeats, prompt_digest};
use crate::{
    Classes, Fact, FactKey, Finding, Group, Manifest, PRODUCER_LOCK, Readouts, Replay, Results,
    Run, Status,
};

/// The name of a file's table, if it has just the one.
pub const ONLY_TABLE: &str = "rows";

/// Groups whose facts are about one file, and not about the run that it is part of.
const OF_ONE_FILE: [Group; 6] = [
    Group::Result,
    Group::Residue,
    Group::Measurement,
    Group::Incidental,
    Group::Minor,
    Group::File,
];
/// What a file that a command wrote may add to its record. The rest describes a machine that the probes have seen.
const OF_A_RESULT: [Group; 6] = [
    Group::Result,
    Group::Residue,
    Group::Measurement,
    Group::Model,
    Group::Settings,
    Group::Engine,
];

/// One of the runs to be combined.
#[derive(Clone, Debug)]
pub struct Part {
    /// What its facts, tables and sequences are called where they must be told from another part's.
    pub name: String,
    /// Its content.
    pub run: Run,
}

/// How the parts are related.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartKind {
    /// Files that together describe one run. The first is its manifest.
    Files,
    /// A recorded run, and then the files of results that its command wrote.
    Results,
    /// Equal parts of one job, each of which ran some of its rows.
    Shards,
}

/// Why the parts are not of one run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Conflict {
    /// There is no part.
    #[error("there is no run to combine")]
    Nothing,
    /// Two shards ran different models or code.
    #[error("{a} and {b} are not shares of one run: {difference}")]
    Unrelated {
        /// The label of one.
        a: String,
        /// The label of the other.
        b: String,
        /// The fact and its two values.
        difference: String,
    },
}

/// Makes one run of `parts`. It has the first part's name, label and producer.
pub fn combine(mut parts: Vec<Part>, kind: PartKind, classes: &Classes) -> Result<Run, Conflict> {
    let of_shards = match kind {
        PartKind::Shards => Some(shards::common_facts(&parts, classes)?),
        PartKind::Files | PartKind::Results => None,
    };
    let readouts = take_readouts(&mut parts, kind);
    let replays: Option<Vec<Replay>> = parts
        .iter_mut()
        .map(|part| part.run.replay.take().map(|replay| *replay))
        .collect();
    let mut parts = parts.into_iter();
    let Part {
        name,
        run: mut whole,
    } = parts.next().ok_or(Conflict::Nothing)?;
    let mut staged = BTreeSet::new();
    for (key, _) in whole.manifest.facts.keyed() {
        if let FactKey::Stage(_, inner) = key {
            staged.insert(*inner);
        }
    }
    if let Some((facts, notes)) = of_shards {
        let first = std::mem::take(&mut whole);
        whole = shards::blank_like(&first);
        whole.manifest.facts = facts;
        whole.manifest.notes = notes;
        add_part(&mut whole, Part { name, run: first }, kind, &mut staged);
    }
    for part in parts {
        add_part(&mut whole, part, kind, &mut staged);
    }
    whole.readouts = readouts;
    whole.replay = replays.and_then(Replay::join).map(Box::new);
    Ok(whole)
}

/// Takes the sequences out of every part, as one list.
fn take_readouts(parts: &mut [Part], kind: PartKind) -> Readouts {
    let mut lists = Vec::new();
    for Part { name, run } in parts {
        match std::mem::take(&mut run.readouts) {
            Readouts::Held(sequences) => {
                let expected = run.manifest.expected_sequences.unwrap_or_default();
                let lacking = expected.saturating_sub(sequences.len() as u64);
                if lacking > 0 && !lists.is_empty() && kind != PartKind::Shards {
                    let message = format!("{} lacks {lacking} of its rows", run.label);
                    run.manifest
                        .notes
                        .push(Finding::failure("missing-rows", message));
                }
                lists.push((name.clone(), sequences));
            }
            Readouts::Withheld(reason) => run.manifest.capture_failures.push(reason),
        }
    }
    if kind == PartKind::Files {
        lists.sort_by(|a, b| a.0.cmp(&b.0));
        return Readouts::Held(join_sequences(lists));
    }
    Readouts::Held(
        lists
            .into_iter()
            .flat_map(|(_, sequences)| sequences)
            .collect(),
    )
}

/// `staged` holds the facts that differ between the stages of the whole.
fn add_part(
    whole: &mut Run,
    Part { name, run: part }: Part,
    kind: PartKind,
    staged: &mut BTreeSet<FactKey>,
) {
    let name = name.replace('.', "_");
    if kind == PartKind::Shards {
        let is_common = |(path, _): &(String, String)| whole.manifest.facts.value(path).is_some();
        let common: Vec<_> = part.texts.into_iter().filter(is_common).collect();
        whole.texts.extend(common);
    } else {
        add_facts(whole, &part, &name, kind, staged);
    }
    add_results(&mut whole.results, part.results, &name, kind);
    add_outcome(&mut whole.manifest, part.manifest, &name, &part.label, kind);
}

/// A part's facts fill the gaps in the whole's. Those that disagree with it are kept under the part's name.
fn add_facts(
    whole: &mut Run,
    part: &Run,
    name: &str,
    kind: PartKind,
    staged: &mut BTreeSet<FactKey>,
) {
    let facts = &mut whole.manifest.facts;
    // A lock says what should be installed, which must not stand in for a list of what was.
    let is_only_lock =
        part.manifest.producer == PRODUCER_LOCK && facts.under(Group::Packages).next().is_some();
    let is_wanted = |key: &FactKey| match kind {
        PartKind::Results => OF_A_RESULT.iter().any(|group| key.unstaged().is_in(*group)),
        _ => *key != FactKey::Layout,
    };

    let mut disputes = Vec::new();
    for (key, value) in part
        .manifest
        .facts
        .keyed()
        .filter(|(key, _)| is_wanted(key))
    {
        let target = match (&key, facts.get(&key)) {
            (FactKey::Member(group, rest), _)
                if kind == PartKind::Files && OF_ONE_FILE.contains(group) =>
            {
                group.key(format!("{name}.{rest}"))
            }
            _ if is_only_lock && key.general().is_in(Group::Packages) => {
                Group::Locks.key(format!("{name}.{key}"))
            }
            (_, Fact::Seen(known)) if known == value || value.is_null() => continue,
            (_, Fact::Seen(known)) if !known.is_null() => {
                if kind == PartKind::Files && names_the_stack(&key) {
                    disputes.push(format!("{key} ({} against {})", plain(value), plain(known)));
                }
                key.clone().in_stage(name)
            }
            // What differs between the stages of a run has no one value for a file to supply.
            _ if staged.contains(&key) => key.clone().in_stage(name),
            _ => key.clone(),
        };
        if let Some(text) = part.texts.get(&key.to_string()) {
            whole.texts.insert(target.to_string(), text.clone());
        }
        if let FactKey::Stage(_, inner) = &target {
            staged.insert((**inner).clone());
        }
        facts.set(target, value.clone());
    }
    for (path, reason) in part.manifest.facts.unknown() {
        if kind == PartKind::Files && matches!(facts.get(path), Fact::Absent) {
            facts.set_unknown(path, reason);
        }
    }
    if !disputes.is_empty() {
        let message = format!(
            "{name} disagrees with the manifest on {}",
            some_of(&disputes)
        );
        whole
            .manifest
            .notes
            .push(Finding::warning("files-differ", message));
    }
}

fn names_the_stack(key: &FactKey) -> bool {
    matches!(key, FactKey::ModelId | FactKey::ModelRevision)
        || key.is_in(Group::Gpu)
        || key.is_in(Group::Packages)
}

/// The rows of shards are one table. Those of files keep apart, each under its file's name.
fn add_results(whole: &mut Results, part: Results, name: &str, kind: PartKind) {
    for (table, rows) in part.tables {
        let keeps_name = kind == PartKind::Shards
            || (kind == PartKind::Results && !whole.tables.contains_key(&table));
        let table = if keeps_name {
            table
        } else {
            table_of_file(name, &table)
        };
        whole.tables.entry(table).or_default().extend(rows);
    }
    whole.calls.extend(part.calls);
}

fn table_of_file(file: &str, table: &str) -> String {
    if table == ONLY_TABLE {
        file.to_owned()
    } else {
        format!("{file}.{table}")
    }
}

/// Adds how a part ended, what it claims, and what was noticed in it.
fn add_outcome(whole: &mut Manifest, part: Manifest, name: &str, label: &str, kind: PartKind) {
    let has_failed = part.outcome.status.is_failure();
    if kind == PartKind::Results || whole.outcome.status.is_failure() {
        // The outcome of a recorded run is its command's, and a first failure is not overwritten by a second.
        if has_failed {
            let detail = part
                .outcome
                .detail
                .as_deref()
                .unwrap_or(part.outcome.status.name());
            whole.notes.push(Finding::failure(
                "failed",
                format!("{label} reports a failure: {detail}"),
            ));
        }
    } else if has_failed || whole.outcome.status == Status::Unstated {
        whole.outcome = part.outcome;
    }

    for (claim, holds) in part.claims {
        let claim = if kind == PartKind::Files {
            format!("{name}.{claim}")
        } else {
            claim
        };
        *whole.claims.entry(claim).or_insert(true) &= holds;
    }
    for reason in part.capture_failures {
        whole.capture_failures.push(if kind == PartKind::Shards {
            format!("in {label}, {reason}")
        } else {
            reason
        });
    }
    for mut note in part.notes {
        if kind == PartKind::Files {
            note.message = format!("{name}: {}", note.message);
        }
        if kind == PartKind::Files || !whole.notes.contains(&note) {
            whole.notes.push(note);
        }
    }
    if let (Some(ours), Some(theirs), PartKind::Files) = (&mut whole.reading, part.reading, kind) {
        for mut table in theirs.tables {
            table.name = table_of_file(name, &table.name);
            ours.tables.push(table);
        }
    }
}

/// A string as it is, and anything else as JSON.
fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// `a; b; c; and 4 more`.
fn some_of(items: &[String]) -> String {
    const LISTED: usize = 6;
    let listed = items[..items.len().min(LISTED)].join("; ");
    match items.len().saturating_sub(LISTED) {
        0 => listed,
        more => format!("{listed}; and {more} more"),
    }
}

#[cfg(test)]
mod tests;
