//! `merge`: the shards of a split run, as one run.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use ledger_schemas::{
    Conflict, FactKey, Finding, Link, Outcome, PRODUCER_ENGINE, Part, PartKind, Progress, Readouts,
    Relation, Run, combine,
};

use crate::{Error, Project};

/// More missing shards than this are counted, not listed.
const GAPS_LISTED: usize = 10;

/// Why some runs are not the shards of one whole.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Refusal {
    #[error("of {count} shards, these are missing: {missing}; run them, and merge again")]
    Gap { count: u32, missing: String },
    #[error("{a} and {b} are both shard {index}; give only one of them")]
    SameShare { a: String, b: String, index: u32 },
    #[error("{a} and {b} overlap: both hold the sequence {sequence}")]
    Overlap {
        a: String,
        b: String,
        sequence: String,
    },
    #[error("{a} and {b} are not shards of one run: {difference}")]
    Unrelated {
        a: String,
        b: String,
        difference: String,
    },
    #[error("{run} is not complete: {reason}; run it again")]
    Incomplete { run: String, reason: String },
    #[error("there is no run to merge")]
    Nothing,
}

/// The runs that `specs` name. A name alone stands for the newest run of each of its shards.
pub fn shards(
    project: &Project,
    specs: &[String],
    progress: &dyn Progress,
) -> Result<Vec<Run>, Error> {
    if let [name] = specs
        && !Path::new(name).exists()
        && let shards @ [_, ..] = newest_shards(project, name, progress)?.as_slice()
    {
        return shards
            .iter()
            .map(|id| project.open(id, id.short(), progress))
            .collect();
    }
    let runs = specs
        .iter()
        .map(|spec| project.resolve_all(spec, progress))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(runs.into_iter().flatten().collect())
}

/// Takes only shards of the newest shard's whole, so that an older job never fills a gap in a newer one.
fn newest_shards(
    project: &Project,
    name: &str,
    progress: &dyn Progress,
) -> Result<Vec<ledger_schemas::Digest>, Error> {
    let (mut whole, mut newest) = (None, BTreeMap::new());
    for head in project
        .heads(progress)?
        .into_iter()
        .filter(|head| head.name == name)
    {
        let entry = project.store().get(&head.id)?;
        let Some(shard) = &entry.manifest().shard else {
            continue;
        };
        let its_whole = (
            shard.count,
            shard.whole.clone(),
            entry.manifest().facts.value(FactKey::ModelId).cloned(),
        );
        if *whole.get_or_insert_with(|| its_whole.clone()) == its_whole {
            newest.entry(shard.index).or_insert(head.id);
        }
        if whole
            .as_ref()
            .is_some_and(|(count, ..)| newest.len() >= *count as usize)
        {
            break;
        }
    }
    Ok(newest.into_values().collect())
}

/// Joins `shards` into a run that has not been saved yet.
pub fn merge(project: &Project, mut shards: Vec<Run>) -> Result<Run, Refusal> {
    shards.sort_by_key(|run| run.manifest.shard.as_ref().map(|shard| shard.index));
    let first = shards.first().ok_or(Refusal::Nothing)?;
    shards.iter().try_for_each(check_complete)?;
    let notes = check_cover(first, &shards)?;
    check_apart(&shards)?;

    let manifests = || shards.iter().map(|run| &run.manifest);
    let imported = manifests().any(|manifest| manifest.imported);
    let started = manifests()
        .filter_map(|manifest| manifest.started.clone())
        .min();
    let expected_sequences = manifests()
        .map(|manifest| manifest.expected_sequences)
        .sum();
    let mut links = Vec::new();
    let mut parts = Vec::new();
    for (index, run) in shards.into_iter().enumerate() {
        if let Some(id) = &run.id {
            links.push(Link {
                relation: Relation::Merges,
                run: id.clone(),
            });
        }
        parts.push(Part {
            name: format!("shard-{index}"),
            run,
        });
    }

    let mut merged = combine(parts, PartKind::Shards, &project.options().classes)?;
    let manifest = &mut merged.manifest;
    manifest.imported = imported;
    manifest.started = started;
    manifest.outcome = Outcome::succeeded();
    manifest.expected_sequences = expected_sequences;
    manifest.links = links;
    manifest.notes.splice(..0, notes);
    Ok(merged)
}

impl From<Conflict> for Refusal {
    fn from(conflict: Conflict) -> Self {
        match conflict {
            Conflict::Nothing => Self::Nothing,
            Conflict::Unrelated { a, b, difference } => Self::Unrelated { a, b, difference },
        }
    }
}

fn check_complete(run: &Run) -> Result<(), Refusal> {
    let (manifest, held) = (&run.manifest, run.sequences().len() as u64);
    let reason = match (&run.readouts, manifest.expected_sequences) {
        _ if manifest.outcome.status.is_failure() => manifest
            .outcome
            .detail
            .clone()
            .unwrap_or_else(|| manifest.outcome.status.name().to_owned()),
        (Readouts::Withheld(reason), _) => format!("its readouts are withheld: {reason}"),
        (_, Some(expected)) if held < expected => {
            format!("it has {held} of its {expected} sequences")
        }
        _ => return Ok(()),
    };
    Err(Refusal::Incomplete {
        run: run.label.clone(),
        reason,
    })
}

/// Refuses shards that do not cover one whole exactly once, and warns where that cannot be told.
fn check_cover(first: &Run, shards: &[Run]) -> Result<Vec<Finding>, Refusal> {
    let count = |run: &Run| run.manifest.shard.as_ref().map(|shard| shard.count);
    let whole = |run: &Run| run.manifest.shard.as_ref().map(|shard| shard.whole.clone());
    let split = |run: &Run| {
        count(run).map_or("no shard".to_owned(), |count| {
            format!("one of {count} shards")
        })
    };
    let mut notes = Vec::new();
    for other in shards {
        let difference = if count(first) != count(other) {
            format!(
                "the first is {}, and the second is {}",
                split(first),
                split(other)
            )
        } else if first.manifest.producer != other.manifest.producer {
            "different programs made them".to_owned()
        } else if whole(first) == whole(other) {
            continue;
        } else if first.manifest.producer == PRODUCER_ENGINE {
            "their inputs differ".to_owned()
        } else {
            // A shard that was submitted again has another job's number, and is as good as the rest.
            notes.push(Finding::warning(
                "other-job",
                format!("{} ran in another job than {}", other.label, first.label),
            ));
            continue;
        };
        return Err(Refusal::Unrelated {
            a: first.label.clone(),
            b: other.label.clone(),
            difference,
        });
    }

    let Some(count) = count(first) else {
        return Ok(vec![Finding::warning(
            "gaps-unknown",
            "these runs do not say which shards they are, so a missing one would go unnoticed",
        )]);
    };
    let mut labels = HashMap::new();
    for (run, shard) in shards
        .iter()
        .filter_map(|run| Some((run, run.manifest.shard.as_ref()?)))
    {
        if let Some(other) = labels.insert(shard.index, &run.label) {
            return Err(Refusal::SameShare {
                a: other.clone(),
                b: run.label.clone(),
                index: shard.index,
            });
        }
    }
    let mut gaps = (0..count)
        .filter(|index| !labels.contains_key(index))
        .map(|index| index.to_string());
    let mut missing: Vec<String> = gaps.by_ref().take(GAPS_LISTED).collect();
    missing.extend(gaps.next().map(|_| "and more".to_owned()));
    if missing.is_empty() {
        Ok(notes)
    } else {
        Err(Refusal::Gap {
            count,
            missing: missing.join(", "),
        })
    }
}

/// A sequence is known by its id, or else by its prompt.
fn check_apart(shards: &[Run]) -> Result<(), Refusal> {
    let mut holders = HashMap::new();
    for (number, run) in shards.iter().enumerate() {
        for (index, row) in run.sequences().iter().enumerate() {
            let key = match &row.id {
                Some(id) => (Some(id), row.sample, None, None, None),
                None if row.prompt_token_ids.is_none() && row.prompt.is_none() => continue,
                None => (
                    None,
                    row.sample,
                    row.prompt_token_ids.as_ref(),
                    row.prompt.as_ref(),
                    row.token_ids.as_ref(),
                ),
            };
            if let Some(other) = holders.insert(key, number).filter(|&other| other != number) {
                let (a, b) = (shards[other].label.clone(), run.label.clone());
                return Err(Refusal::Overlap {
                    a,
                    b,
                    sequence: row.label(index),
                });
            }
        }
    }
    Ok(())
}
