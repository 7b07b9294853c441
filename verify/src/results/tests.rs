mod aggregates;
mod rows;
mod sampling;

use ledger_schemas::{Change, Classes, Origin, ResultRow, Score, Sequence};
use serde_json::Value;

use super::*;
use MetricFinding::{Equal, Moved, Noise, Undecided, Unknown};

/// A run whose rows `q0`, `q1`, ... have one metric.
fn graded(field: &str, values: impl IntoIterator<Item = f64>) -> Run {
    let rows = values
        .into_iter()
        .enumerate()
        .map(|(index, value)| ResultRow {
            id: format!("q{index}"),
            metrics: [(field.to_owned(), Score::new(value))].into(),
            ..ResultRow::default()
        });
    let mut run = Run::default();
    run.results.tables.insert("rows".into(), rows.collect());
    run
}

/// A run of `rows` answers, of which those in `right` are correct.
fn correct(rows: usize, right: std::ops::Range<usize>) -> Run {
    graded(
        "correct",
        (0..rows).map(|row| f64::from(right.contains(&row))),
    )
}

fn stating(mut run: Run, name: &str, value: impl Into<Value>) -> Run {
    run.manifest.facts.set(format!("result.{name}"), value);
    run
}

fn summary(name: &str, value: impl Into<Value>) -> Run {
    stating(Run::default(), name, value)
}

/// Four logprobs for each of `rows` questions, moved by up to `noise` either way.
fn sequences(rows: usize, origin: Origin, noise: f64) -> Vec<Sequence> {
    let sequence = |row: usize| {
        let logprob = |token: usize| {
            let angle = (row * 4 + token) as f64;
            Score::new(-1.5 - angle.cos() + noise * (angle * angle).sin())
        };
        Sequence {
            id: Some(format!("q{row}")),
            origin: Some(origin),
            token_ids: Some(vec![1, 2, 3, 4]),
            logprobs: Some((0..4).map(logprob).collect()),
            ..Sequence::default()
        }
    };
    (0..rows).map(sequence).collect()
}

/// What is known of two runs.
struct Known {
    values: Values,
    sequences: [Vec<Sequence>; 2],
    changes: Vec<Change>,
    classes: Classes,
    margin: Option<f64>,
    tolerance: Option<f64>,
    allows: bool,
}

fn known(values: Values) -> Known {
    Known {
        values,
        sequences: Default::default(),
        changes: Vec::new(),
        classes: Classes::default(),
        margin: None,
        tolerance: None,
        allows: false,
    }
}

fn noisy(rows: usize, origin: Origin, noise: f64) -> Known {
    Known {
        sequences: [0.0, noise].map(|noise| sequences(rows, origin, noise)),
        ..known(Values::WithinNoise)
    }
}

impl Known {
    fn diverging(mut self, rows: std::ops::Range<usize>) -> Self {
        for row in rows {
            self.sequences[1][row].token_ids = Some(vec![1, 2, 9, 9]);
        }
        self
    }

    fn changing(mut self, path: &str, class: Class) -> Self {
        self.changes.push(Change {
            path: path.into(),
            class,
            a: 1.into(),
            b: 2.into(),
            diff: None,
        });
        self
    }

    fn judge(&self, a: &Run, b: &Run) -> Judgement {
        let pairs: Vec<_> = self.sequences[0].iter().zip(&self.sequences[1]).collect();
        let context = Context {
            values: self.values,
            pairs: &pairs,
            changes: &self.changes,
            classes: &self.classes,
            margin: self.margin,
            tolerance: self.tolerance,
            allows: &|_| self.allows,
        };
        judge(a, b, &context)
    }

    /// The worst finding, and whether the cause is `scoring`.
    fn finds(&self, a: &Run, b: &Run) -> (MetricFinding, bool) {
        let judgement = self.judge(a, b);
        (judgement.metrics[0].finding, judgement.cause.is_some())
    }
}
