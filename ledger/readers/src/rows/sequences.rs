//! Makes sequences of what was found in a table's rows, once it is known what the other rows hold.

use std::collections::{BTreeMap, HashMap, HashSet};

use ledger_schemas::{Meaning, Score, Sequence};

use super::column::Column;
use super::harvest::{Found, Kind};
use super::roles::{family, prominence};
use crate::steps::{self, Step};
use crate::{Problem, phrase};

/// Summed in another order or precision, a sum still agrees with its terms this closely.
const SUM_TOLERANCE: f64 = 1e-3;

/// Settles which of the values are scores, which are other metrics, and which are missing.
pub(super) fn settle(mut found: Vec<Found>, rows: usize, every_sum_counts: bool) -> Vec<Found> {
    let is_null = |found: &Found| {
        found.kind == Kind::Sum && found.sequence.logprob_sum == Some(Score::ABSENT)
    };
    let fields = |kind: Kind| -> HashSet<&str> {
        found
            .iter()
            .filter(|found| found.kind == kind && !is_null(found))
            .map(|found| &*found.field)
            .collect()
    };
    let (lists, sums) = (fields(Kind::Tokens), fields(Kind::Sum));
    let best = sums
        .iter()
        .copied()
        .min_by_key(|field| prominence(field))
        .filter(|_| lists.is_empty())
        .map(family);
    let main = sums
        .iter()
        .filter(|field| every_sum_counts || Some(family(field)) == best)
        .chain(&lists);
    let main: HashSet<String> = main.map(|field| field.to_string()).collect();
    let is_main = |field: &str| main.contains(field);
    // A null in a main field is a lost value. Any other was not asked for.
    found.retain(|found| !is_null(found) || is_main(&found.field));

    let mut settled: Vec<Found> = Vec::with_capacity(found.len());
    let mut found = found.into_iter().peekable();
    for row in 0..rows {
        let mut own: Vec<Found> =
            std::iter::from_fn(|| found.next_if(|found| found.row == row)).collect();
        for group in
            own.chunk_by_mut(|a, b| (&a.place, a.sequence.sample) == (&b.place, b.sequence.sample))
        {
            merge_object(group, &is_main);
        }
        own.retain(|found| found.sequence != Sequence::default());
        if own.is_empty() {
            own.push(Found {
                row,
                ..Found::new(Kind::Error, "", missing())
            });
        }
        settled.append(&mut own);
    }
    settled
}

/// Gives an object's output to its main score, and empties the values that only repeat others.
fn merge_object(group: &mut [Found], is_main: &dyn Fn(&str) -> bool) {
    let totals = group
        .iter()
        .filter_map(|found| found.sequence.logprobs.as_ref())
        .flat_map(|scores| {
            let sum: f64 = scores.iter().map(Score::value).sum();
            [sum, sum / scores.len() as f64]
        });
    let totals: Vec<f64> = totals.collect();
    let mut output = group.iter().position(|found| found.kind == Kind::Output);
    for index in 0..group.len() {
        let Some(sum) = group[index]
            .sequence
            .logprob_sum
            .filter(|_| group[index].kind == Kind::Sum)
        else {
            continue;
        };
        if is_main(&group[index].field) {
            let Some(output) = output
                .take()
                .map(|at| std::mem::take(&mut group[at].sequence))
            else {
                continue;
            };
            let scored = &mut group[index].sequence;
            (scored.text, scored.token_ids, scored.origin) =
                (output.text, output.token_ids, output.origin);
        } else if totals
            .iter()
            .any(|total| (total - sum.value()).abs() <= SUM_TOLERANCE * (1.0 + total.abs()))
        {
            group[index].sequence = Sequence::default();
        } else {
            let Sequence {
                sample,
                token_count,
                ..
            } = group[index].sequence;
            group[index].sequence = Sequence {
                sample,
                token_count,
                ..metric(sum)
            };
        }
    }
}

/// Stands for a row that should have values.
pub(super) fn missing() -> Sequence {
    Sequence {
        error: Some("the row has no values, though the others have".into()),
        ..Sequence::default()
    }
}

pub(super) fn row_label(ids: &[Option<String>], row: usize) -> String {
    ids[row]
        .clone()
        .unwrap_or_else(|| format!("row {}", row + 1))
}

pub(super) fn metric(score: Score) -> Sequence {
    Sequence {
        logprob_sum: Some(score),
        meaning: Some(Meaning::Metric),
        ..Sequence::default()
    }
}

/// Joins rows of one token each into sequences, by id and prompt, in the order of `position`.
pub(super) fn join_steps(
    found: Vec<Found>,
    ids: &[Option<String>],
    position: Option<&Column>,
) -> Vec<Found> {
    let mut joined: Vec<(Found, Vec<(f64, Step)>)> = Vec::new();
    let mut index_of = HashMap::new();
    for mut found in found {
        let Kind::Step(step) = std::mem::replace(&mut found.kind, Kind::Tokens) else {
            joined.push((
                Found {
                    kind: Kind::Error,
                    ..found
                },
                Vec::new(),
            ));
            continue;
        };
        let order = position
            .and_then(|column| column.at(found.row)?.number())
            .unwrap_or(found.row as f64);
        let key = (
            &ids[found.row],
            found.sequence.prompt.clone(),
            found.sequence.prompt_token_ids.clone(),
        );
        let index = *index_of.entry(key).or_insert_with(|| {
            joined.push((found, Vec::new()));
            joined.len() - 1
        });
        joined[index].1.push((order, step));
    }
    let fill = |(mut found, mut steps): (Found, Vec<(f64, Step)>)| {
        steps.sort_by(|a, b| a.0.total_cmp(&b.0));
        if !steps.is_empty() {
            steps::fill(
                &mut found.sequence,
                steps.into_iter().map(|(_, step)| step).collect(),
            );
        }
        found
    };
    joined.into_iter().map(fill).collect()
}

/// Names each sequence after its row, and after its field where the row has several. `found` is in order of rows.
pub(super) fn name(mut found: Vec<Found>, ids: &[Option<String>]) -> Vec<Sequence> {
    for row in found.chunk_by_mut(|a, b| a.row == b.row) {
        let is_aside = |found: &Found| {
            found.sequence.meaning == Some(Meaning::Metric) || found.sequence.id.is_some()
        };
        let mut seen = HashSet::new();
        let are_apart = row
            .iter()
            .filter(|f| !is_aside(f))
            .all(|f| seen.insert((f.place.clone(), f.sequence.sample)));
        let prompt = row.iter().find_map(|found| prompt_digest(&found.sequence));
        for found in row {
            let suffix = match &found.sequence.id {
                Some(_) if ids[found.row].is_none() => continue,
                Some(_) => format!("{}/prompt", found.place),
                None if are_apart && !is_aside(found) => found.place.clone(),
                None => format!("{}/{}", found.place, found.field),
            };
            found.sequence.id = match ids[found.row].clone() {
                None if suffix.is_empty() => None,
                id => Some(
                    id.or(prompt.clone())
                        .unwrap_or_else(|| format!("row {}", found.row + 1))
                        + &suffix,
                ),
            };
        }
    }
    let mut sequences: Vec<Sequence> = found.into_iter().map(|found| found.sequence).collect();
    number_repeats(&mut sequences);
    sequences
}

fn prompt_digest(sequence: &Sequence) -> Option<String> {
    let ids = || {
        sequence
            .prompt_token_ids
            .as_ref()
            .map(|ids| format!("{ids:?}"))
    };
    sequence
        .prompt
        .clone()
        .or_else(ids)
        .map(phrase::short_digest)
}

/// Sequences that nothing else tells apart are samples of one id or prompt, in the file's order.
pub(super) fn number_repeats(sequences: &mut [Sequence]) {
    let mut next: HashMap<String, u32> = HashMap::new();
    for sequence in sequences {
        let Some(key) = sequence.id.clone().or_else(|| prompt_digest(sequence)) else {
            continue;
        };
        let next = next.entry(key).or_default();
        sequence.sample = sequence.sample.max(*next);
        *next = sequence.sample.saturating_add(1);
    }
}

/// The first id and sample that two of `sequences` share.
pub(super) fn repeated(sequences: &[Sequence]) -> Option<Problem> {
    let mut seen = HashSet::new();
    let (id, sample) = sequences
        .iter()
        .filter_map(|s| Some((s.id.as_deref()?, s.sample)))
        .find(|key| !seen.insert(*key))?;
    Some(Problem::Repeated {
        id: id.to_owned(),
        sample,
    })
}

/// The sequences of several named tables or files as one list. Where they could be mistaken for each other, each id
/// gets its part's name.
pub(crate) fn combine(mut parts: Vec<(String, Vec<Sequence>)>) -> Vec<Sequence> {
    parts.retain(|(_, sequences)| !sequences.is_empty());
    if parts.len() <= 1 {
        return parts
            .pop()
            .map(|(_, sequences)| sequences)
            .unwrap_or_default();
    }
    let mut owners: BTreeMap<Option<String>, usize> = BTreeMap::new();
    let key = |sequence: &Sequence| sequence.id.clone().or_else(|| prompt_digest(sequence));
    let clash = parts.iter().enumerate().any(|(part, (_, sequences))| {
        sequences
            .iter()
            .any(|sequence| *owners.entry(key(sequence)).or_insert(part) != part)
    });
    let mut all = Vec::new();
    for (name, sequences) in parts {
        all.extend(
            sequences
                .into_iter()
                .enumerate()
                .map(|(index, mut sequence)| {
                    if clash {
                        sequence.id = Some(format!(
                            "{name}/{}",
                            key(&sequence).unwrap_or_else(|| format!("row {}", index + 1))
                        ));
                    }
                    sequence
                }),
        );
    }
    number_repeats(&mut all);
    all
}
