//! What a run's own code made of the model's output, row by row, and how long each call took.
//!
//! Aggregates and pass flags are not here: they are the facts under `result.`, and the manifest's claims.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::{Meaning, Score, Sequence};

/// The table of a file that is one list of rows.
const ONLY_TABLE: &str = "rows";

/// The graded rows and timed calls of a run. They are stored apart from its readouts, as the blob `results`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Results {
    /// The graded rows, by the name of their table. A file that is one list of rows has one table, `rows`.
    pub tables: BTreeMap<String, Vec<ResultRow>>,
    /// The timed calls, in the order of the log.
    pub calls: Vec<Call>,
}

impl Results {
    /// Whether there is no row and no call.
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.calls.is_empty()
    }

    /// The results among `sequences` as the table `rows`, each row with the text of its own sequence as its output.
    pub fn of_metric_rows(sequences: &[Sequence]) -> Self {
        let is_result = Self::among(sequences);
        if !is_result.contains(&true) {
            return Self::default();
        }
        let mut outputs = HashMap::new();
        for sequence in sequences {
            if let (Some(row), Some(text)) = (sequence.rows().next(), &sequence.text) {
                outputs.insert((row, sequence.sample), text);
                for parent in sequence.rows().skip(1) {
                    outputs.entry((parent, sequence.sample)).or_insert(text);
                }
            }
        }
        let mut rows: Vec<ResultRow> = Vec::new();
        let mut index_of = HashMap::new();
        for (sequence, _) in sequences.iter().zip(is_result).filter(|(_, is)| *is) {
            let (row, field) = row_and_field(sequence);
            let output = outputs.get(&(row, sequence.sample));
            for (position, score) in sequence.scores().enumerate() {
                let id = match position {
                    0 => row.to_owned(),
                    _ => format!("{row}[{position}]"),
                };
                let index = *index_of
                    .entry((row, position, sequence.sample))
                    .or_insert(rows.len());
                if index == rows.len() {
                    rows.push(ResultRow {
                        id,
                        sample: sequence.sample,
                        output: output.map(|text| (*text).clone()),
                        metrics: BTreeMap::new(),
                    });
                }
                rows[index].metrics.insert(field.to_owned(), score);
            }
        }
        Self {
            tables: BTreeMap::from([(ONLY_TABLE.to_owned(), rows)]),
            calls: Vec::new(),
        }
    }

    /// Says of each of `sequences` whether it is a result: a metric whose row has no logprobs.
    ///
    /// A metric beside logprobs, such as their mean, is made of them and has their noise.
    pub fn among(sequences: &[Sequence]) -> Vec<bool> {
        let is_metric = |sequence: &Sequence| sequence.meaning == Some(Meaning::Metric);
        if !sequences.iter().any(is_metric) {
            return vec![false; sequences.len()];
        }
        let mut scored_rows = HashSet::new();
        for sequence in sequences {
            if is_metric(sequence) || sequence.scores().next().is_none() {
                continue;
            }
            // Logprobs with no id may belong to any row.
            if sequence.id.is_none() {
                return vec![false; sequences.len()];
            }
            scored_rows.extend(sequence.rows());
        }
        let is_result =
            |sequence| is_metric(sequence) && !scored_rows.contains(row_and_field(sequence).0);
        sequences.iter().map(is_result).collect()
    }
}

impl Sequence {
    /// Its id, and the id of each row that it may be part of: `q7/choices/0`, `q7/choices`, `q7`.
    pub fn rows(&self) -> impl Iterator<Item = &str> {
        self.id.as_deref().into_iter().flat_map(|id| {
            let parents = id.rmatch_indices('/').map(move |(at, _)| &id[..at]);
            std::iter::once(id).chain(parents)
        })
    }
}

/// The two parts of a metric sequence's id, `ROW/FIELD`.
fn row_and_field(sequence: &Sequence) -> (&str, &str) {
    let id = sequence.id.as_deref().unwrap_or_default();
    id.rsplit_once('/').unwrap_or((id, "metric"))
}

/// One graded output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResultRow {
    /// The question. It joins this row to the matching row of another run.
    pub id: String,
    /// Which of several samples of the question this is.
    pub sample: u32,
    /// The output that was graded, if the row has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// Each metric by its field, such as `correct` or `f1`. A flag is 0 or 1.
    pub metrics: BTreeMap<String, Score>,
}

/// One timed call to a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    /// What was asked, then whether the call was cold or warm: `short, warm`. Empty if all calls are alike.
    pub group: String,
    /// Each finite time, rate and count by its field, such as `total_duration_ms` or `draft_tokens`.
    pub measurements: BTreeMap<String, f64>,
}
