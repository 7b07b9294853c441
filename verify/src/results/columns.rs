//! Gathers each metric of the rows as a column, and pairs the columns and rows of two runs.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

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

/// The cells of one metric of one table, in one run.
struct Gathered<'a> {
    table: &'a str,
    field: &'a str,
    cells: Vec<Cell<'a>>,
}

/// The metrics of one run, by table and field in lower case. A spreadsheet may have changed the case of a heading.
type Metrics<'a> = BTreeMap<(String, String), Gathered<'a>>;

/// The graded rows of two runs, in a form that both have.
///
/// A run that was stored before there were tables holds its metrics as sequences, under ids of their own.
pub(super) fn tables(runs: [&Run; 2]) -> [Cow<'_, Results>; 2] {
    let has_tables = runs.map(|run| !run.results.tables.is_empty());
    if has_tables == [true; 2] {
        return runs.map(|run| Cow::Borrowed(&run.results));
    }
    runs.map(|run| match Results::of_metric_rows(run.sequences()) {
        rows if rows.is_empty() => Cow::Borrowed(&run.results),
        rows => Cow::Owned(rows),
    })
}

/// Every metric of the rows of two runs, but those that the project has given another class.
pub(super) fn pair<'a>(results: [&'a Results; 2], classes: &Classes) -> Vec<Column<'a>> {
    let [of_a, mut of_b] = results.map(gather);
    let renamed = renamed_tables(&of_a, &of_b);
    let mut joined = Vec::new();
    for ((table, field), in_a) in of_a {
        let table = renamed.get(&field).cloned().unwrap_or(table);
        let in_b = of_b.remove(&(table, field)).map(|in_b| in_b.cells);
        joined.push((in_a.table, in_a.field, [Some(in_a.cells), in_b]));
    }
    for in_b in of_b.into_values() {
        joined.push((in_b.table, in_b.field, [None, Some(in_b.cells)]));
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
fn renamed_tables(a: &Metrics, b: &Metrics) -> HashMap<String, String> {
    let mut tables_of: HashMap<&String, [Vec<&String>; 2]> = HashMap::new();
    for (side, metrics) in [a, b].into_iter().enumerate() {
        for (table, field) in metrics.keys() {
            tables_of.entry(field).or_default()[side].push(table);
        }
    }
    tables_of
        .into_iter()
        .filter(|(_, [in_a, in_b])| in_a.len() == 1 && in_b.len() == 1)
        .map(|(field, [_, in_b])| (field.clone(), in_b[0].clone()))
        .collect()
}

fn gather(results: &Results) -> Metrics<'_> {
    let mut by_name: BTreeMap<(&str, &str), Vec<Cell>> = BTreeMap::new();
    for (table, rows) in &results.tables {
        for row in rows {
            for (field, score) in &row.metrics {
                let cells = by_name.entry((table, field)).or_default();
                cells.extend(number(*score).map(|value| Cell {
                    id: &row.id,
                    sample: row.sample,
                    output: row.output.as_deref(),
                    value,
                }));
            }
        }
    }
    let mut metrics = Metrics::new();
    for ((table, field), cells) in by_name {
        let mut key = (table.to_lowercase(), field.to_lowercase());
        // Two fields of one run that differ only in case are two metrics.
        while metrics.contains_key(&key) {
            key.1.push('\n');
        }
        metrics.insert(
            key,
            Gathered {
                table,
                field,
                cells,
            },
        );
    }
    metrics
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
