//! The metrics of a table's rows, as results: by question, and by sample of that question.

use std::collections::{BTreeMap, HashMap};

use ledger_schemas::{ResultRow, Sequence, number_repeats};

use super::column::Column;
use super::identity::{Ids, REPEATS};
use super::sequences;

/// Fields that name a question, where each sample of it has an id of its own.
const QUESTIONS: &str = "question_id qid problem_id prompt_id doc_id item_id example_id task_id question problem prompt";
/// A field that more rows than this share names a whole task, and not one question.
const MOST_SAMPLES: usize = 256;
/// So does a field with fewer different values than this.
const FEWEST_QUESTIONS: usize = 8;

/// The outputs of a table, by row and sample.
pub(super) type Outputs = HashMap<(usize, u32), String>;

/// One result for each row, or for each sample where a row has several.
pub(super) fn rows(
    metrics: &[&Column],
    columns: &[&Column],
    ids: &Ids,
    labels: &[String],
    mut outputs: Outputs,
) -> Vec<ResultRow> {
    let mut by_sample: BTreeMap<(usize, u32), ResultRow> = BTreeMap::new();
    for column in metrics {
        let name = column.path();
        for (row, cells) in column.by_row() {
            for (sample, number) in (0..)
                .zip(cells)
                .filter_map(|(sample, cell)| Some((sample, cell.number()?)))
            {
                by_sample
                    .entry((row, sample))
                    .or_default()
                    .metrics
                    .insert(name.clone(), number.into());
            }
        }
    }
    // Samples are numbered in the order of their own ids, so that the order of the file's lines does not matter.
    let questions = questions(columns, ids, labels);
    let mut results: Vec<_> = by_sample.into_iter().collect();
    results.sort_by_key(|((row, _), _)| (labels[*row].len(), &labels[*row]));
    let mut samples: HashMap<&str, u32> = HashMap::new();
    for (place, result) in &mut results {
        let question = &questions[place.0];
        let next_sample = samples.entry(question).or_default();
        (result.id, result.sample, result.output) =
            (question.clone(), *next_sample, outputs.remove(place));
        *next_sample += 1;
    }
    results.sort_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}

/// The question of each row: its id without the part that counts repeats, or else a field that names the question.
fn questions(columns: &[&Column], ids: &Ids, labels: &[String]) -> Vec<String> {
    let rows = labels.len();
    let mut questions = Ids::blank(rows);
    let id_columns = ids
        .fields
        .iter()
        .filter_map(|field| columns.iter().find(|column| column.path() == *field));
    for column in id_columns.filter(|column| !column.name().is(REPEATS)) {
        questions = questions.with(column);
    }
    if questions.distinct() == rows {
        let is_shared = |column: &&&Column| {
            let count = column.distinct().len();
            count >= FEWEST_QUESTIONS && 2 * count <= rows && rows <= count * MOST_SAMPLES
        };
        let named = columns
            .iter()
            .filter(|column| column.name().is(QUESTIONS))
            .filter(is_shared);
        if let Some(column) = named.min_by_key(|column| column.name().position(QUESTIONS)) {
            questions = Ids::blank(rows).with(column);
        }
    }
    questions
        .by_row
        .into_iter()
        .zip(labels)
        .map(|(question, label)| question.unwrap_or_else(|| label.clone()))
        .collect()
}

/// The metrics as sequences `ROW/FIELD`. They are the values of rows that have no logprobs.
pub(super) fn as_sequences(metrics: &[&Column], ids: &Ids) -> Vec<Sequence> {
    let mut sequences = Vec::new();
    for column in metrics {
        let field = column.path();
        for (row, cell) in &column.cells {
            if let Some(number) = cell.number() {
                let id = Some(format!("{}/{field}", ids.label(*row)));
                sequences.push(Sequence {
                    id,
                    ..sequences::metric(number.into())
                });
            }
        }
    }
    number_repeats(&mut sequences);
    sequences
}
