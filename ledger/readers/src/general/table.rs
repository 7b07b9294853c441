//! Rows of one shape: the values that were found in them, and the rest of them as columns.

use std::collections::{BTreeMap, BTreeSet};

use ledger_schemas::{Name, ONLY_TABLE, Sequence, TOOL_CALLS};
use serde_json::Value;

use super::column::Column;
use super::identity::is_id;
use super::roles::Role;
use super::values::RowValues;
use crate::found::{Found, Kind};
use crate::tree::Object;
use crate::{facts, json};

/// Rows whose keys are data would make a column of each. Past this many, they share one.
const MOST_COLUMNS: usize = 2000;
const OTHER_COLUMNS: &str = "other_fields";
/// How many fields `show` is told the use of.
const MOST_USES: usize = 64;

#[derive(Default)]
pub(super) struct Table {
    /// Where the rows lie in a document, or their kind in a log.
    pub path: Vec<String>,
    /// The keys of the first line, by which later lines are matched. A document's list has none.
    keys: Option<BTreeSet<String>>,
    /// Whether the rows are lines of the exchange format.
    pub is_exchange: bool,
    /// Whether the one row is a document, whose fields become facts by another way.
    pub is_document: bool,
    pub rows: usize,
    pub columns: BTreeMap<Vec<String>, Column>,
    pub found: Vec<Found>,
    /// Lines of the exchange format, which are taken as they are, and the row of each.
    pub whole: Vec<Sequence>,
    pub whole_rows: Vec<usize>,
    /// The fields that the values came from.
    pub uses: BTreeSet<(String, Role)>,
    /// Whether any of those was chosen by its name or shape.
    pub is_guessed: bool,
    /// The first line, while it is the only one.
    pub first_row: Option<Object>,
}

impl Table {
    pub fn of_exchange() -> Self {
        Self {
            is_exchange: true,
            ..Self::default()
        }
    }

    pub fn of_document() -> Self {
        Self {
            is_document: true,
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
        let path = if kind.is_empty() {
            Vec::new()
        } else {
            vec![kind]
        };
        Self {
            keys: Some(keys),
            ..Self::at(path)
        }
    }

    pub fn name(&self) -> String {
        if self.path.is_empty() {
            ONLY_TABLE.into()
        } else {
            self.path.join(".")
        }
    }

    /// Whether a line of `kind`, with these `keys` and values, belongs here.
    pub fn takes(&self, kind: &str, keys: &BTreeSet<String>, found: &[Found]) -> bool {
        if self.is_exchange {
            return kind.is_empty()
                && keys.contains("id")
                && found.iter().all(|found| found.kind == Kind::Error);
        }
        let Some(own_keys) = &self.keys else {
            return false;
        };
        if let Some(own_kind) = self.path.first() {
            return own_kind == kind || own_keys == keys;
        }
        let shared = || own_keys.intersection(keys);
        let both_have_values = !found.is_empty() && !self.found.is_empty();
        both_have_values
            || 2 * shared().count() >= keys.len().max(own_keys.len())
            || shared().any(|key| is_id(&Name::new(key)))
    }

    /// Whether it is one line with no values: a header that was not marked as one.
    pub fn is_lone_line(&self) -> bool {
        self.rows == 1 && self.found.is_empty() && self.first_row.is_some()
    }

    pub fn push(&mut self, row: Object, values: RowValues) {
        self.first_row = (self.rows == 0 && self.keys.is_some()).then(|| row.clone());
        self.is_guessed |= !values.is_known_format && values.found.iter().any(Found::is_value);
        self.found
            .extend(values.found.into_iter().map(|found| Found {
                row: self.rows,
                ..found
            }));
        if self.uses.len() < MOST_USES {
            self.uses.extend(values.uses);
        }
        self.add_cells(&mut Vec::new(), Value::Object(row));
        self.rows += 1;
    }

    /// Takes a line of the exchange format. Its other keys stay in it, and are columns too.
    pub fn push_sequence(&mut self, sequence: Sequence) {
        let mut others = sequence.extra.clone();
        others.remove(TOOL_CALLS);
        if !others.is_empty() {
            others.extend(sequence.id.clone().map(|id| ("id".to_owned(), id.into())));
        }
        self.whole.push(sequence);
        self.whole_rows.push(self.rows);
        self.push(others, RowValues::default());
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
                for item in items {
                    self.add_cells(path, item);
                }
            }
            Value::Null => {}
            value => self.add_cell(path, value),
        }
    }

    fn add_cell(&mut self, path: &[String], value: Value) {
        if let Some(column) = self.columns.get_mut(path) {
            return column.push(self.rows, value);
        }
        let is_secret = path.last().is_some_and(|key| facts::is_secret(key, &value));
        let (path, value) = if self.columns.len() < MOST_COLUMNS {
            (path.to_vec(), value)
        } else {
            let text = if is_secret {
                String::new()
            } else {
                json::plain(&value)
            };
            (
                vec![OTHER_COLUMNS.to_owned()],
                format!("{}={text}", path.join(".")).into(),
            )
        };
        self.columns
            .entry(path.clone())
            .or_insert_with(|| Column::new(path))
            .push(self.rows, value);
    }
}
