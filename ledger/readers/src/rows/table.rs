//! Rows of one shape, held as columns.

use std::collections::{BTreeMap, BTreeSet};

use ledger_schemas::{Class, FieldHints, Finding, Score, Sequence, json_number};
use serde_json::Value;

use super::column::Column;
use super::harvest::{Found, Kind};
use super::identity::{Keys, POSITIONS, is_id};
use super::{Object, calls, sequences};
use crate::facts::{self, Leaf};
use crate::name::Name;
use crate::reading::{Reading, RowIds};
use crate::{Problem, json, phrase};

/// Rows whose keys are data would make a column of each; past this many they share one.
const MOST_COLUMNS: usize = 2000;
/// A column with no more different values than this lists them.
pub(super) const MOST_LISTED: usize = 8;
/// Kinds of record that sample the machine, and say nothing of the outputs.
const TELEMETRY: &str = "snapshot heartbeat progress telemetry monitor log tick vram memory gpu";

#[derive(Default)]
pub(super) struct Table {
    /// Where the rows lie in a document, or their kind in a log.
    pub path: Vec<String>,
    /// The keys of the first line, by which later lines are matched. A document's list has none.
    keys: Option<BTreeSet<String>>,
    /// Whether the rows are lines of the exchange format.
    pub is_plain: bool,
    pub rows: usize,
    pub columns: BTreeMap<Vec<String>, Column>,
    found: Vec<Found>,
    /// The first line, while it is the only one.
    pub first_row: Option<Object>,
}

impl Table {
    pub fn plain() -> Self {
        Self { is_plain: true, ..Self::default() }
    }

    pub fn at(path: Vec<String>) -> Self {
        Self { path, ..Self::default() }
    }

    pub fn of_lines(kind: String, keys: BTreeSet<String>) -> Self {
        Self { keys: Some(keys), ..Self::at(Some(kind).filter(|kind| !kind.is_empty()).into_iter().collect()) }
    }

    pub fn name(&self) -> String {
        if self.path.is_empty() { "rows".into() } else { self.path.join(".") }
    }

    /// Whether a line of `kind` with these `keys` and values belongs here.
    pub fn takes(&self, kind: &str, keys: &BTreeSet<String>, found: &[Found]) -> bool {
        if self.is_plain {
            return kind.is_empty() && keys.contains("id") && found.iter().all(|found| found.kind == Kind::Error);
        }
        let Some(own_keys) = &self.keys else { return false };
        let mut shared = own_keys.intersection(keys);
        match self.path.first() {
            Some(own) => own == kind || own_keys == keys,
            None if !found.is_empty() && !self.found.is_empty() => true,
            None => {
                2 * shared.clone().count() >= keys.len().max(own_keys.len()) || shared.any(|key| is_id(&Name::new(key)))
            }
        }
    }

    pub fn is_loner(&self) -> bool {
        self.rows == 1 && self.found.is_empty() && self.first_row.is_some()
    }

    pub fn push(&mut self, row: Object, found: impl IntoIterator<Item = Found>) {
        self.first_row = (self.rows == 0 && self.keys.is_some()).then(|| row.clone());
        self.found.extend(found.into_iter().map(|found| Found { row: self.rows, ..found }));
        self.add_cells(&mut Vec::new(), Value::Object(row));
        self.rows += 1;
    }

    fn add_cells(&mut self, path: &mut Vec<String>, value: Value) {
        match value {
            Value::Object(fields) => {
                for (key, value) in fields {
                    path.push(key);
                    self.add_cells(path, value);
                    path.pop();
                }
            }
            Value::Array(items) if items.iter().any(Value::is_object) => {
                items.into_iter().for_each(|item| self.add_cells(path, item))
            }
            value => {
                if let Some(column) = self.columns.get_mut(path) {
                    return column.push(self.rows, value);
                }
                let (path, value) = match self.columns.len() < MOST_COLUMNS {
                    true => (path.clone(), value),
                    false => {
                        (vec!["other_fields".into()], format!("{}={}", path.join("."), json::plain(&value)).into())
                    }
                };
                self.columns.entry(path.clone()).or_insert_with(|| Column::new(path)).push(self.rows, value);
            }
        }
    }

    /// The table's sequences. Its other fields go to `reading` as facts.
    pub fn finish(mut self, hints: &FieldHints, reading: &mut Reading) -> Result<Vec<Sequence>, Problem> {
        let mut found = std::mem::take(&mut self.found);
        let is_real = |found: &Found| {
            found.kind != Kind::Error && (found.kind != Kind::Sum || found.sequence.logprob_sum != Some(Score::ABSENT))
        };
        let has_values = found.iter().any(is_real);
        let is_timed = self.columns.values().any(|column| column.is_timing());
        let failures =
            found.iter().filter(|found| found.sequence.error.is_some()).map(|found| found.row).collect::<BTreeSet<_>>();
        calls::judge_failures(
            &self,
            failures.len(),
            found.iter().find_map(|found| found.sequence.error.as_deref()),
            has_values,
            reading,
        );
        if !has_values && (is_timed || failures.is_empty()) {
            found.clear();
        }

        let rows_are_tokens = found.iter().any(|found| matches!(found.kind, Kind::Step(_)));
        let has_prompts =
            found.iter().any(|found| found.sequence.prompt.is_some() || found.sequence.prompt_token_ids.is_some());
        let keys = Keys { columns: self.columns.values().collect(), rows: self.rows, has_prompts, rows_are_tokens };
        let hints = if found.is_empty() { &FieldHints::default() } else { hints };
        let (mut ids, id_fields) = keys.choose(hints)?;
        let has_scores = found.iter().any(|found| !matches!(found.kind, Kind::Output | Kind::Error) && is_real(found));

        let mut sequences = if found.is_empty() {
            Vec::new()
        } else if self.is_plain {
            self.plain_sequences(found, &mut ids)?
        } else if rows_are_tokens {
            let position = self
                .columns
                .values()
                .filter_map(|column| Some((column.name.position(POSITIONS)?, column)))
                .min_by_key(|(rank, _)| *rank);
            sequences::name(sequences::join_steps(found, &ids, position.map(|(_, column)| column)), &ids)
        } else {
            sequences::name(sequences::settle(found, self.rows, !hints.scores.is_empty()), &ids)
        };
        let has_metrics = !has_scores && !self.is_plain && hints.scores.is_empty() && !self.is_telemetry();
        if has_metrics {
            sequences.extend(self.metrics(&ids));
        }

        let grouped = (is_timed && !has_values).then(|| calls::Groups::new(&self));
        reading.run.manifest.notes.extend(grouped.iter().flat_map(|groups| groups.notes(&self)));
        for column in
            self.columns.values().filter(|column| self.rows == 1 || !id_fields.contains(&column.first.dotted()))
        {
            self.describe(column, &ids, grouped.as_ref(), reading);
        }
        reading.run.manifest.notes.extend(self.non_finite(&ids, has_metrics));
        reading.run.manifest.notes.extend(calls::cut_off(&self, &sequences));
        if !sequences.is_empty() && !rows_are_tokens {
            reading.rows.push(RowIds { count: self.rows, ids: ids.into_iter().flatten().collect() });
        }
        Ok(sequences)
    }

    /// Lines of the exchange format keep their ids, unless those are missing or need their other fields to differ.
    fn plain_sequences(&self, found: Vec<Found>, ids: &mut [Option<String>]) -> Result<Vec<Sequence>, Problem> {
        let has_repeats = sequences::repeated(found.iter().map(|found| &found.sequence)).is_some();
        let (mut plain, mut other) = (Vec::with_capacity(found.len()), Vec::new());
        let mut covered = vec![false; self.rows];
        for mut found in found {
            covered[found.row] = true;
            if found.kind != Kind::Whole {
                other.push(found);
                continue;
            }
            let id = &mut ids[found.row];
            if id.is_some() && (has_repeats || found.sequence.id.is_none()) {
                found.sequence.id.clone_from(id);
            }
            id.clone_from(&found.sequence.id);
            plain.push(found.sequence);
        }
        let missing = covered
            .iter()
            .enumerate()
            .filter(|(_, covered)| !**covered)
            .map(|(row, _)| Sequence { id: ids[row].clone(), ..sequences::missing() });
        plain.extend(missing.chain(sequences::name(other, ids)));
        sequences::repeated(plain.iter()).map_or(Ok(plain), Err)
    }

    fn is_telemetry(&self) -> bool {
        self.path.last().is_some_and(|kind| Name::new(kind).has(TELEMETRY))
    }

    fn is_metric(column: &Column) -> bool {
        column.class() == Class::Result
            && facts::is_metric(&column.first.names())
            && column.is_numeric()
            && super::role(&column.name) == super::Role::None
    }

    /// Rewards, errors and marks, which are the values of rows that have no logprobs.
    fn metrics(&self, ids: &[Option<String>]) -> Vec<Sequence> {
        let mut metrics = Vec::new();
        for column in self.columns.values().filter(|column| Self::is_metric(column)) {
            for cells in column.cells.chunk_by(|a, b| a.0 == b.0) {
                let row = cells[0].0;
                let id = format!("{}/{}", sequences::row_label(ids, row), column.first.dotted());
                let numbers = cells.iter().filter_map(|(_, cell)| cell.number());
                metrics.extend(
                    numbers.map(|number| Sequence { id: Some(id.clone()), ..sequences::metric(number.into()) }),
                );
            }
        }
        sequences::number_repeats(&mut metrics);
        metrics
    }

    /// Results that are not finite and are in no sequence. Nobody chooses NaN, so any field with it counts.
    fn non_finite(&self, ids: &[Option<String>], has_metrics: bool) -> Option<Finding> {
        let faults = self.columns.values().filter_map(|column| {
            let is_metric = Self::is_metric(column);
            let is_judged =
                if is_metric { !has_metrics } else { column.class() == Class::Settings && !column.is_constant() };
            let is_bad = |number: f64| number.is_nan() || (is_metric && number.is_infinite());
            let mut bad = column.filled().filter(|(_, cell)| is_judged && cell.number().is_some_and(is_bad));
            let (row, cell) = bad.next().filter(|_| column.is_numeric())?;
            let more = Some(bad.count())
                .filter(|&more| more > 0)
                .map(|more| format!(" (and in {})", phrase::count(more, "more row")));
            Some(format!(
                "{} is {} in {}{}",
                column.first.dotted(),
                cell.text(),
                sequences::row_label(ids, row),
                more.unwrap_or_default()
            ))
        });
        let faults: Vec<String> = faults.collect();
        faults.first().map(|_| Finding::failure("non-finite", phrase::list(&faults)))
    }

    /// Turns a column into facts: its one value, its median, its mean, or a digest.
    fn describe(&self, column: &Column, ids: &[Option<String>], groups: Option<&calls::Groups>, reading: &mut Reading) {
        let path = [&self.path[..], &column.first.path[..]].concat();
        let leaf = |value| Leaf { path: path.clone(), value };
        let known = facts::known_path(&column.first);
        let class = if known.is_some() { Class::Settings } else { column.class() };
        let Reading { run, leaves, .. } = reading;
        let manifest = &mut run.manifest;
        match (class, groups) {
            _ if column.first.value.is_null() || (self.is_telemetry() && known.is_none()) => {}
            (Class::Incidental, _) => {}
            (Class::Measurement | Class::Result, Some(groups)) if !Self::is_metric(column) => {
                groups.describe(column, class, &mut manifest.facts)
            }
            (Class::Measurement, _) => {
                let median =
                    calls::median(&mut column.filled().filter_map(|(_, cell)| cell.number()).collect::<Vec<_>>());
                median.into_iter().for_each(|median| {
                    manifest.facts.set(format!("measurement.{}", path.join(".")), json_number(median))
                });
            }
            (Class::Result, _) if Self::is_metric(column) => {
                let mut numbers: Vec<f64> =
                    column.filled().filter_map(|(_, cell)| cell.number()).filter(|n| n.is_finite()).collect();
                numbers.sort_by(f64::total_cmp);
                if !numbers.is_empty() {
                    manifest.facts.set(
                        format!("result.{}.mean", path.join(".")),
                        json_number(numbers.iter().sum::<f64>() / numbers.len() as f64),
                    );
                }
            }
            (Class::Result, _) => manifest.facts.set(format!("result.{}", path.join(".")), digest(column, ids)),
            _ if column.is_constant() => {
                facts::flatten(&mut path.clone(), column.first.value.clone(), leaves);
            }
            _ => {
                let distinct = column.distinct();
                let is_stack =
                    known.as_deref().is_some_and(|known| !known.starts_with("settings.") || known.contains("dtype"));
                if let Some(known) = known.as_deref().filter(|_| is_stack) {
                    let message = format!("its rows do not share one {known}: {}", phrase::list(distinct.keys()));
                    manifest.notes.push(Finding::warning("mixed-rows", message));
                }

                let is_listed = distinct.len() <= MOST_LISTED && (known.is_some() || groups.is_some());
                leaves.push(leaf(if is_listed {
                    distinct.values().map(|cell| cell.value()).collect()
                } else {
                    digest(column, ids)
                }));
            }
        }
    }
}

/// A column in a few words, which change if any row's value does, and not if the rows change places.
fn digest(column: &Column, ids: &[Option<String>]) -> Value {
    if column.is_constant() {
        return column.filled().next().map_or(Value::Null, |(_, cell)| cell.value());
    }
    let mut pairs: Vec<_> = column.filled().map(|(row, cell)| (&ids[row], cell.text())).collect();
    pairs.sort();
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    pairs.iter().for_each(|(_, text)| *counts.entry(text).or_default() += 1);
    let digest = phrase::short_digest(serde_json::to_string(&pairs).unwrap_or_default());
    if counts.len() <= 3 && counts.keys().all(|text| text.len() <= 16) {
        let counts: Vec<_> = counts.iter().map(|(text, count)| format!("{text} ×{count}")).collect();
        return format!("({}; {digest})", counts.join(", ")).into();
    }
    format!("({} different values; {digest})", counts.len()).into()
}
