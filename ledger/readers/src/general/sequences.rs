//! Makes sequences of what was found in a table's rows, once it is known what the other rows hold.

use std::collections::{HashMap, HashSet};

use ledger_schemas::{Meaning, Name, Score, Sequence, json_number, number_repeats, prompt_digest};

use super::column::Column;
use super::identity::Ids;
use super::roles::Role;
use crate::error::Problem;
use crate::found::{Found, Kind};
use crate::steps::{self, Step};
use crate::tree::Hidden;

/// Summed in another order or precision, a sum still agrees with its terms this closely.
const SUM_TOLERANCE: f64 = 1e-3;
/// Words that make a summed score less likely to be a row's main one.
const SECONDARY: &str = "mean avg average norm normalized normalised per first last prompt ref reference empty prior baseline";

/// Settles which of the values are scores, which are metrics made of logprobs, and which are missing.
pub(super) fn settle(
    mut found: Vec<Found>,
    rows: usize,
    every_sum_counts: bool,
    hidden: &mut Hidden,
) -> Vec<Found> {
    let main = main_fields(&found, every_sum_counts);
    // A null in a main field is a lost value. Any other was not asked for.
    found.retain(|found| !found.is_null() || main.contains(&found.field));

    let mut settled: Vec<Found> = Vec::with_capacity(found.len());
    let mut found = found.into_iter().peekable();
    for row in 0..rows {
        let mut own: Vec<Found> =
            std::iter::from_fn(|| found.next_if(|found| found.row == row)).collect();
        for object in
            own.chunk_by_mut(|a, b| (&a.place, a.sequence.sample) == (&b.place, b.sequence.sample))
        {
            settle_object(object, &main, hidden);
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

/// The fields that hold the rows' scores: every list of logprobs, or else the best-named sum and its like.
pub(super) fn main_fields(found: &[Found], every_sum_counts: bool) -> HashSet<String> {
    let fields = |kind: Kind| -> HashSet<&str> {
        found
            .iter()
            .filter(|found| found.kind == kind && !found.is_null())
            .map(|found| found.field.as_str())
            .collect()
    };
    let (mut main, sums) = (fields(Kind::Tokens), fields(Kind::Sum));
    if every_sum_counts {
        main.extend(sums);
    } else if let Some(best) = sums
        .iter()
        .min_by_key(|field| Prominence::of(field))
        .filter(|_| main.is_empty())
    {
        main.extend(sums.iter().filter(|field| family(field) == family(best)));
    }
    main.into_iter().map(str::to_owned).collect()
}

/// How well a name suits the main score of a row. The least is the best: a sum before a mean, a plain name first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Prominence {
    is_secondary: bool,
    depth: usize,
    lacks_sum: bool,
    words: usize,
    field: String,
}

impl Prominence {
    fn of(field: &str) -> Self {
        let name = Name::new(field.rsplit('.').next().unwrap_or(field));
        Self {
            is_secondary: name.has(SECONDARY),
            depth: field.matches('.').count(),
            lacks_sum: !name.has("sum total cumulative"),
            words: name.words().count(),
            field: field.to_owned(),
        }
    }
}

/// Equal for fields that matter equally: `chosen.logprob` and `rejected.logprob`, or `logprobs.A` and `logprobs.B`.
fn family(field: &str) -> (usize, &str) {
    let holder = field
        .split('.')
        .find(|key| Role::of_key(key) == Role::Logprobs);
    (field.matches('.').count(), holder.unwrap_or(field))
}

/// Gives an object's output to its main score, and empties the values that only restate others.
fn settle_object(object: &mut [Found], main: &HashSet<String>, hidden: &mut Hidden) {
    let mut totals = Vec::new();
    for logprobs in object
        .iter()
        .filter_map(|found| found.sequence.logprobs.as_ref())
    {
        let sum: f64 = logprobs.iter().map(Score::value).sum();
        totals.extend([sum, sum / logprobs.len() as f64]);
    }
    let restates = |sum: Score| {
        totals
            .iter()
            .any(|total| (total - sum.value()).abs() <= SUM_TOLERANCE * (1.0 + total.abs()))
    };
    let mut output = object.iter().position(|found| found.kind == Kind::Output);
    for index in 0..object.len() {
        let Some(sum) = object[index]
            .sequence
            .logprob_sum
            .filter(|_| object[index].kind == Kind::Sum)
        else {
            continue;
        };
        if main.contains(&object[index].field) {
            if let Some(output) = output
                .take()
                .map(|at| std::mem::take(&mut object[at].sequence))
            {
                let scored = &mut object[index].sequence;
                (scored.text, scored.token_ids, scored.origin) =
                    (output.text, output.token_ids, output.origin);
                scored.finish_reason = output.finish_reason;
            }
        } else if restates(sum) {
            hidden.put(&object[index].field, &json_number(sum.value()));
            object[index].sequence = Sequence::default();
        } else {
            let Sequence {
                sample,
                token_count,
                ..
            } = object[index].sequence;
            object[index].sequence = Sequence {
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

pub(super) fn metric(score: Score) -> Sequence {
    Sequence {
        logprob_sum: Some(score),
        meaning: Some(Meaning::Metric),
        ..Sequence::default()
    }
}

/// Joins rows of one token each into sequences, by id and prompt, in the order of `position`.
pub(super) fn join_steps(found: Vec<Found>, ids: &Ids, position: Option<&Column>) -> Vec<Found> {
    let mut joined: Vec<(Found, Vec<(f64, Step)>)> = Vec::new();
    let mut index_of = HashMap::new();
    for mut found in found {
        let Kind::Step(step) = found.kind.clone() else {
            joined.push((found, Vec::new()));
            continue;
        };
        found.kind = Kind::Tokens;
        let order = position
            .and_then(|column| column.at(found.row)?.number())
            .unwrap_or(found.row as f64);
        let key = (&ids.by_row[found.row], prompt_digest(&found.sequence));
        let index = *index_of.entry(key).or_insert_with(|| {
            joined.push((found, Vec::new()));
            joined.len() - 1
        });
        joined[index].1.push((order, step));
    }
    for (found, steps) in joined.iter_mut().filter(|(_, steps)| !steps.is_empty()) {
        steps.sort_by(|a, b| a.0.total_cmp(&b.0));
        steps::fill(
            &mut found.sequence,
            steps.drain(..).map(|(_, step)| step).collect(),
        );
    }
    joined.into_iter().map(|(found, _)| found).collect()
}

/// Names each sequence after its row, and after its field where the row has several. `found` is in order of rows.
pub(super) fn name(mut found: Vec<Found>, ids: &Ids) -> Vec<Sequence> {
    for row in found.chunk_by_mut(|a, b| a.row == b.row) {
        name_row(row, ids);
    }
    let mut sequences: Vec<Sequence> = found.into_iter().map(|found| found.sequence).collect();
    number_repeats(&mut sequences);
    sequences
}

fn name_row(row: &mut [Found], ids: &Ids) {
    // A scored prompt has an id already, after its tokens.
    let is_aside = |found: &Found| {
        found.sequence.meaning == Some(Meaning::Metric) || found.sequence.id.is_some()
    };
    let mut places = HashSet::new();
    let are_apart = row
        .iter()
        .filter(|found| !is_aside(found))
        .all(|found| places.insert((found.place.clone(), found.sequence.sample)));
    let own_id = &ids.by_row[row[0].row];
    let by_prompt = || row.iter().find_map(|found| prompt_digest(&found.sequence));
    let stem = own_id
        .clone()
        .or_else(by_prompt)
        .unwrap_or_else(|| ids.label(row[0].row));
    for found in row {
        let suffix = match &found.sequence.id {
            Some(_) if own_id.is_none() => continue,
            Some(_) => format!("{}/prompt", found.place),
            None if are_apart && !is_aside(found) => found.place.clone(),
            None => format!("{}/{}", found.place, found.field),
        };
        found.sequence.id =
            (own_id.is_some() || !suffix.is_empty()).then(|| format!("{stem}{suffix}"));
    }
}

/// The first id and sample that two of `sequences` share.
pub(super) fn repeated(sequences: &[Sequence]) -> Option<Problem> {
    let mut seen = HashSet::new();
    for sequence in sequences {
        if let Some(id) = &sequence.id
            && !seen.insert((id, sequence.sample))
        {
            return Some(Problem::Repeated {
                id: id.clone(),
                sample: sequence.sample,
            });
        }
    }
    None
}
