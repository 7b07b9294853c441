//! Rows of one shape, held as columns.

use std::collections::{BTreeMap, BTreeSet};

use ledger_schemas::{FieldHints, Finding, Sequence};
use serde_json::Value;

use super::column::Column;
use super::harvest::{Found, Kind};
use super::identity::{Ids, Keys, POSITIONS, is_id};
use super::{Object, calls, sequences};
use crate::name::Name;
use crate::reading::{Reading, RowIds};
use crate::{Problem, json};

/// Rows whose keys are data would make a column of each; past this many they share one.
const MOST_COLUMNS: usize = 2000;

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
    /// Lines of the exchange format, which are taken as they are, and the row of each.
    whole: Vec<Sequence>,
    whole_rows: Vec<usize>,
    /// The first line, while it is the only one.
    pub first_row: Option<Object>,
}

impl Table {
    pub fn plain() -> Self {
        Self {
            is_plain: true,
            ..Self::default()
        }
    }

    pub fn at(path: Vec<String>) -> Self {
        Self {
            path,
            ..Self::default()
        }
    }

    pub fn of_lines(kind: String, keys: BTreeSet<String>) -> Self {
        Self {
            keys: Some(keys),
            ..Self::at(
                Some(kind)
                    .filter(|kind| !kind.is_empty())
                    .into_iter()
                    .collect(),
            )
        }
    }

    pub fn name(&self) -> String {
        if self.path.is_empty() {
            "rows".into()
        } else {
            self.path.join(".")
        }
    }

    /// Whether a line of `kind` with these `keys` and values belongs here.
    pub fn takes(&self, kind: &str, keys: &BTreeSet<String>, found: &[Found]) -> bool {
        if self.is_plain {
            return kind.is_empty()
                && keys.contains("id")
                && found.iter().all(|found| found.kind == Kind::Error);
        }
        let Some(own_keys) = &self.keys else {
            return false;
        };
        let mut shared = own_keys.intersection(keys);
        match self.path.first() {
            Some(own) => own == kind || own_keys == keys,
            None if !found.is_empty() && !self.found.is_empty() => true,
            None => {
                2 * shared.clone().count() >= keys.len().max(own_keys.len())
                    || shared.any(|key| is_id(&Name::new(key)))
            }
        }
    }

    pub fn is_loner(&self) -> bool {
        self.rows == 1 && self.found.is_empty() && self.first_row.is_some()
    }

    pub fn push(&mut self, row: Object, found: impl IntoIterator<Item = Found>) {
        self.first_row = (self.rows == 0 && self.keys.is_some()).then(|| row.clone());
        self.found.extend(found.into_iter().map(|found| Found {
            row: self.rows,
            ..found
        }));
        self.add_cells(&mut Vec::new(), Value::Object(row));
        self.rows += 1;
    }

    pub fn push_whole(&mut self, other_fields: Object, sequence: Sequence) {
        self.whole.push(sequence);
        self.whole_rows.push(self.rows);
        self.push(other_fields, []);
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
            Value::Array(items) if items.iter().any(Value::is_object) => items
                .into_iter()
                .for_each(|item| self.add_cells(path, item)),
            value => {
                if let Some(column) = self.columns.get_mut(path) {
                    return column.push(self.rows, value);
                }
                let (path, value) = match self.columns.len() < MOST_COLUMNS {
                    true => (path.clone(), value),
                    false => (
                        vec!["other_fields".into()],
                        format!("{}={}", path.join("."), json::plain(&value)).into(),
                    ),
                };
                self.columns
                    .entry(path.clone())
                    .or_insert_with(|| Column::new(path))
                    .push(self.rows, value);
            }
        }
    }

    /// The table's sequences. Its other fields go to `reading` as facts.
    pub fn finish(
        mut self,
        hints: &FieldHints,
        reading: &mut Reading,
    ) -> Result<Vec<Sequence>, Problem> {
        let mut found = std::mem::take(&mut self.found);
        let whole = std::mem::take(&mut self.whole);
        let has_values = !whole.is_empty() || found.iter().any(Found::is_value);
        let has_scores = found
            .iter()
            .any(|found| found.is_value() && found.kind != Kind::Output);
        let is_timed = self.columns.values().any(Column::is_timing);
        let has_failures =
            !has_values && calls::judge_failures(&self, &found, &mut reading.run.manifest);
        if !has_values && (is_timed || !has_failures) {
            found.clear();
        }

        let rows_are_tokens = found
            .iter()
            .any(|found| matches!(found.kind, Kind::Step(_)));
        let mut all = whole
            .iter()
            .chain(found.iter().map(|found| &found.sequence));
        let has_prompts =
            all.any(|sequence| sequence.prompt.is_some() || sequence.prompt_token_ids.is_some());
        let keys = Keys {
            columns: self.columns.values().collect(),
            rows: self.rows,
            has_prompts,
            rows_are_tokens,
        };
        let Ids {
            by_row: mut ids,
            fields: id_fields,
        } = keys.hinted(&hints.id).unwrap_or_else(|| keys.choose());
        if has_values && !self.is_plain && !hints.id.is_empty() && id_fields != hints.id {
            let message = format!(
                "its rows have no field {}, so the usual rules named them",
                hints.id.join(" and ")
            );
            reading
                .run
                .manifest
                .notes
                .push(Finding::warning("no-such-field", message));
        }

        let mut sequences = if found.is_empty() && whole.is_empty() {
            Vec::new()
        } else if self.is_plain {
            self.plain_sequences(whole, found, &mut ids)?
        } else if rows_are_tokens {
            let counters = self
                .columns
                .values()
                .filter(|column| column.name.is(POSITIONS));
            let position = counters.min_by_key(|column| column.name.position(POSITIONS));
            sequences::name(sequences::join_steps(found, &ids, position), &ids)
        } else {
            sequences::name(
                sequences::settle(found, self.rows, !hints.scores.is_empty()),
                &ids,
            )
        };
        let has_metrics =
            !has_scores && !self.is_plain && hints.scores.is_empty() && !self.is_telemetry();
        if has_metrics {
            sequences.extend(self.metrics(&ids));
        }

        let groups = (is_timed && !has_values).then(|| calls::Groups::new(&self));
        // The fields that name the rows are compared as ids only where there are sequences to bear them.
        let is_fact = |column: &&Column| {
            self.rows == 1 || sequences.is_empty() || !id_fields.contains(&column.first.dotted())
        };
        for column in self.columns.values().filter(is_fact) {
            self.describe(column, &ids, groups.as_ref(), reading);
        }
        let notes = &mut reading.run.manifest.notes;
        notes.extend(groups.iter().flat_map(|groups| groups.notes(&self)));
        notes.extend(self.non_finite(&ids, has_metrics));
        notes.extend(calls::cut_off(&self, &sequences));
        if !sequences.is_empty() && !rows_are_tokens {
            reading.rows.push(RowIds {
                count: self.rows,
                ids: ids.into_iter().flatten().collect(),
            });
        }
        Ok(sequences)
    }

    /// Lines of the exchange format keep their ids, unless those are missing or need their other fields to differ.
    fn plain_sequences(
        &self,
        mut whole: Vec<Sequence>,
        others: Vec<Found>,
        ids: &mut [Option<String>],
    ) -> Result<Vec<Sequence>, Problem> {
        let has_repeats = sequences::repeated(&whole).is_some();
        let mut is_empty = vec![true; self.rows];
        for (sequence, &row) in whole.iter_mut().zip(&self.whole_rows) {
            if ids[row].is_some() && (has_repeats || sequence.id.is_none()) {
                sequence.id.clone_from(&ids[row]);
            }
            ids[row].clone_from(&sequence.id);
            is_empty[row] = false;
        }
        others.iter().for_each(|found| is_empty[found.row] = false);
        let empty = (0..self.rows).filter(|&row| is_empty[row]);
        whole.extend(empty.map(|row| Sequence {
            id: ids[row].clone(),
            ..sequences::missing()
        }));
        whole.extend(sequences::name(others, ids));
        whole.shrink_to_fit();
        sequences::repeated(&whole).map_or(Ok(whole), Err)
    }
}
