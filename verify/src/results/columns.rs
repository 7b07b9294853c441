//! Gathers each metric of the rows as a column, and pairs the columns and rows of two runs.

use std::collections::{BTreeMap, HashMap, HashSet};

use ledger_schemas::{Class, Classes, Group, Meaning, Origin, Results, Run, Score};

use super::digits::{is_whole, same_number};

/// One metric of one row.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    pub id: &'a str,
    pub sample: u32,
    pub output: Option<&'a str>,
    pub value: f64,
}

/// One metric of every row, in both runs. A row whose metric is null or not finite has no cell.
pub(super) struct Column<'a> {
    pub name: String,
    pub field: &'a str,
    /// The cells of A and of B. A run that lacks the metric has `None`.
    pub sides: [Option<Vec<Cell<'a>>>; 2],
    /// The rows that both have, joined by id and sample.
    pub pairs: Vec<[Cell<'a>; 2]>,
    /// The metric in each sample of each question, in A and in B.
    pub questions: Vec<[Vec<f64>; 2]>,
}

impl<'a> Column<'a> {
    fn new(name: String, field: &'a str, sides: [Option<Vec<Cell<'a>>>; 2]) -> Self {
        let mut index_of = HashMap::new();
        let mut by_question: Vec<[Vec<Cell>; 2]> = Vec::new();
        for (side, cells) in sides.iter().enumerate() {
            for cell in cells.iter().flatten() {
                let index = *index_of.entry(cell.id).or_insert_with(|| {
                    by_question.push(Default::default());
                    by_question.len() - 1
                });
                by_question[index][side].push(*cell);
            }
        }
        let (mut pairs, mut questions) = (Vec::new(), Vec::new());
        for mut samples in by_question {
            for cells in &mut samples {
                cells.sort_by_key(|cell| cell.sample);
            }
            let mut of_b = samples[1].iter().peekable();
            for a in &samples[0] {
                while of_b.next_if(|b| b.sample < a.sample).is_some() {}
                if let Some(b) = of_b.next_if(|b| b.sample == a.sample) {
                    pairs.push([*a, *b]);
                }
            }
            questions.push(samples.map(|cells| cells.iter().map(|cell| cell.value).collect()));
        }
        Self {
            name,
            field,
            sides,
            pairs,
            questions,
        }
    }

    pub fn cells(&self, side: usize) -> &[Cell<'a>] {
        self.sides[side].as_deref().unwrap_or_default()
    }

    pub fn sum(&self, side: usize) -> f64 {
        self.cells(side).iter().map(|cell| cell.value).sum()
    }

    pub fn mean(&self, side: usize) -> Option<f64> {
        Some(self.sum(side) / self.cells(side).len() as f64).filter(|mean| mean.is_finite())
    }

    /// Whether every row holds 0 or 1.
    pub fn is_binary(&self) -> bool {
        let mut cells = self.cells(0).iter().chain(self.cells(1));
        cells.all(|cell| cell.value == 0.0 || cell.value == 1.0)
    }

    /// Whether every row holds a whole number, as a flag, a count or a grade does.
    pub fn is_discrete(&self) -> bool {
        let mut cells = self.cells(0).iter().chain(self.cells(1));
        cells.all(|cell| is_whole(cell.value))
    }

    /// The paired rows whose metric differs by more than its spelling.
    pub fn changed(&self) -> Vec<[Cell<'a>; 2]> {
        let pairs = self.pairs.iter().copied();
        pairs
            .filter(|[a, b]| !same_number(a.value, b.value))
            .collect()
    }

    /// How many rows only A has, and only B.
    pub fn unpaired_rows(&self) -> [usize; 2] {
        [0, 1].map(|side| self.cells(side).len() - self.pairs.len())
    }

    /// How many questions only A has, and only B.
    pub fn unpaired_questions(&self) -> [usize; 2] {
        [1, 0].map(|other| {
            let questions = self.questions.iter();
            questions
                .filter(|samples| samples[other].is_empty())
                .count()
        })
    }
}

/// The cells of one run, by table and field.
type Cells<'a> = BTreeMap<(&'a str, &'a str), Vec<Cell<'a>>>;

/// Every metric of the rows of two runs, but those that the project has given another class.
///
/// `metric_rows` are the results that each run holds as sequences.
pub(super) fn pair<'a>(
    runs: [&'a Run; 2],
    metric_rows: &'a [Results; 2],
    classes: &Classes,
) -> Vec<Column<'a>> {
    let [of_a, mut of_b] =
        [0, 1].map(|side| cells_of(runs[side], &metric_rows[side], runs[1 - side]));
    let renamed = renamed_tables(&of_a, &of_b);
    let mut joined = Vec::new();
    for ((table, field), cells) in of_a {
        let table_in_b = renamed.get(field).copied().unwrap_or(table);
        joined.push((
            table,
            field,
            [Some(cells), of_b.remove(&(table_in_b, field))],
        ));
    }
    for ((table, field), cells) in of_b {
        joined.push((table, field, [None, Some(cells)]));
    }

    let has_one_table = joined.iter().all(|(table, ..)| *table == joined[0].0);
    let mut columns = Vec::new();
    for (table, field, sides) in joined {
        let full_name = format!("{table}.{field}");
        let is_result = |name: &str| classes.of(Group::Result.key(name)) == Class::Result;
        if is_result(field) && is_result(&full_name) {
            let name = if has_one_table {
                field.to_owned()
            } else {
                full_name
            };
            columns.push(Column::new(name, field, sides));
        }
    }
    columns
}

/// B's table for each field that is in just one table of each run. Such tables pair whatever they are called.
fn renamed_tables<'a>(a: &Cells<'a>, b: &Cells<'a>) -> HashMap<&'a str, &'a str> {
    let mut tables_of: HashMap<&str, [Vec<&str>; 2]> = HashMap::new();
    for (side, cells) in [a, b].into_iter().enumerate() {
        for (table, field) in cells.keys() {
            tables_of.entry(field).or_default()[side].push(table);
        }
    }
    tables_of
        .into_iter()
        .filter(|(_, [in_a, in_b])| in_a.len() == 1 && in_b.len() == 1)
        .map(|(field, [_, in_b])| (field, in_b[0]))
        .collect()
}

/// The cells of `run`, which may hold a metric both in a table and as sequences.
///
/// The table is preferred, unless `other` was stored before there were tables: its ids are those of the sequences.
fn cells_of<'a>(run: &'a Run, metric_rows: &'a Results, other: &Run) -> Cells<'a> {
    let (mut preferred, mut rest) = (table_cells(&run.results), table_cells(metric_rows));
    if other.results.tables.is_empty() {
        std::mem::swap(&mut preferred, &mut rest);
    }
    let last_word = |field: &'a str| field.rsplit(['/', '.']).next().unwrap_or(field);
    let held: HashSet<&str> = preferred.keys().map(|key| last_word(key.1)).collect();
    rest.retain(|key, _| !held.contains(last_word(key.1)));
    preferred.extend(rest);
    preferred
}

fn table_cells(results: &Results) -> Cells<'_> {
    let mut cells = Cells::new();
    for (table, rows) in &results.tables {
        for row in rows {
            for (field, score) in &row.metrics {
                let column = cells.entry((table, field)).or_default();
                column.extend(number(*score).map(|value| Cell {
                    id: &row.id,
                    sample: row.sample,
                    output: row.output.as_deref(),
                    value,
                }));
            }
        }
    }
    cells
}

/// A metric's value. `-9999` is a number like any other here.
fn number(score: Score) -> Option<f64> {
    Some(score.value()).filter(|value| value.is_finite())
}

/// Says of each sequence of `run` whether it is a result: a metric whose row has no logprobs.
pub fn result_sequences(run: &Run) -> Vec<bool> {
    Results::among(run.sequences())
}

/// Whether two samples of one question differ within `run`, which shows that its sampling was random.
pub fn looks_sampled(run: &Run) -> bool {
    for rows in run.results.tables.values() {
        let mut first_of = HashMap::new();
        for row in rows {
            let first = *first_of.entry(&row.id).or_insert(row);
            if first.output != row.output || first.metrics != row.metrics {
                return true;
            }
        }
    }
    let mut first_of = HashMap::new();
    let generated = run.sequences().iter();
    for row in generated.filter(|row| row.id.is_some() && row.origin != Some(Origin::Forced)) {
        let first = *first_of.entry(&row.id).or_insert(row);
        let is_repeat = first.sample != row.sample
            && first.prompt == row.prompt
            && first.prompt_token_ids == row.prompt_token_ids;
        let differs = || match row.meaning {
            Some(Meaning::Metric) => first.logprob_sum != row.logprob_sum,
            _ => first.text != row.text || first.token_ids != row.token_ids,
        };
        if is_repeat && differs() {
            return true;
        }
    }
    false
}
