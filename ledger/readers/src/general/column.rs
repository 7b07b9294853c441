//! One field of every row of a table.

use std::collections::BTreeMap;

use ledger_schemas::{Class, Field, Name};
use serde_json::Value;

use crate::leaves::{self, Leaf};
use crate::{json, phrase};

/// A longer text is held as its start and a digest.
const LONGEST_CELL: usize = 160;
/// Doubles hold integers exactly only up to here.
const LARGEST_EXACT: f64 = 9e15;

/// A value in a third of the room that JSON takes.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Cell {
    Flag(bool),
    Number(f64),
    Text(Box<str>),
}

impl Cell {
    fn new(value: &Value) -> Self {
        match (value, value.as_f64()) {
            (Value::Bool(flag), _) => Self::Flag(*flag),
            (_, Some(number)) if value.is_f64() || number.abs() < LARGEST_EXACT => {
                Self::Number(number)
            }
            _ => match json::plain(value) {
                text if text.len() <= LONGEST_CELL => Self::Text(text.into()),
                text => {
                    let start = &text[..text.floor_char_boundary(LONGEST_CELL / 4)];
                    Self::Text(format!("{start}… ({})", phrase::short_digest(&text)).into())
                }
            },
        }
    }

    /// A flag is 0 or 1, also where Python has printed it.
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Flag(flag) => Some(f64::from(u8::from(*flag))),
            Self::Number(number) => Some(*number),
            Self::Text(text) => match &**text {
                "True" | "true" => Some(1.0),
                "False" | "false" => Some(0.0),
                digits => digits.trim().parse().ok(),
            },
        }
    }

    pub fn value(&self) -> Value {
        match self {
            Self::Flag(flag) => (*flag).into(),
            Self::Number(number) => json::number(&number.to_string()),
            Self::Text(text) => (**text).into(),
        }
    }

    pub fn text(&self) -> String {
        json::plain(&self.value())
    }
}

pub(super) struct Column {
    /// The first value that is not null, under the keys that lead to it from the row.
    pub first: Leaf,
    /// The values that are not null, by row. A field inside a list, or a list of fractions, has several for one row.
    pub cells: Vec<(usize, Cell)>,
    /// The rows that have a list with a number in it that is not finite, and how that is spelt.
    pub non_finite_lists: Vec<(usize, String)>,
}

impl Column {
    pub fn new(path: Vec<String>) -> Self {
        Self {
            first: Leaf::new(path, Value::Null),
            cells: Vec::new(),
            non_finite_lists: Vec::new(),
        }
    }

    pub fn push(&mut self, row: usize, value: Value) {
        match &value {
            Value::Null => return,
            Value::Array(items) if self.is_series(&value) => self
                .cells
                .extend(items.iter().map(|item| (row, Cell::new(item)))),
            other => {
                let spelling = leaves::first_non_finite(other)
                    .filter(|spelling| other.is_array() && *spelling == "NaN");
                self.non_finite_lists
                    .extend(spelling.map(|spelling| (row, spelling.to_owned())));
                self.cells.push((row, Cell::new(other)));
            }
        }
        if self.first.value.is_null() {
            self.first.value = value;
        }
    }

    /// Whether `list` holds several marks or timings of one row, and is not one value such as a list of ids.
    fn is_series(&self, list: &Value) -> bool {
        let is_named = || {
            let field = Field::in_row(&self.first.names, list);
            field.is_named_metric() || field.is_timing()
        };
        list[0].is_f64() || ((list[0].is_number() || list[0].is_boolean()) && is_named())
    }

    pub fn name(&self) -> &Name {
        self.first.name()
    }

    pub fn path(&self) -> String {
        self.first.dotted()
    }

    /// What `ask` says of the field, with a number for its value if it has numbers, so that one `N/A` decides nothing.
    pub fn ask<T>(&self, ask: impl FnOnce(Field) -> T) -> T {
        let number = self
            .cells
            .iter()
            .find(|(_, cell)| cell.number().is_some())
            .filter(|_| self.is_numeric());
        let typical = number.map(|(_, cell)| match cell {
            Cell::Text(_) => cell
                .number()
                .map_or(Value::Null, ledger_schemas::json_number),
            other => other.value(),
        });
        ask(Field::in_row(
            &self.first.names,
            typical.as_ref().unwrap_or(&self.first.value),
        ))
    }

    pub fn class(&self) -> Class {
        self.ask(|field| field.class())
    }

    pub fn is_constant(&self) -> bool {
        self.cells.windows(2).all(|pair| pair[0].1 == pair[1].1)
    }

    /// Whether most of its cells are numbers.
    pub fn is_numeric(&self) -> bool {
        2 * self.numbers().count() > self.cells.len()
    }

    pub fn numbers(&self) -> impl Iterator<Item = f64> {
        self.cells.iter().filter_map(|(_, cell)| cell.number())
    }

    pub fn has_fractions(&self) -> bool {
        self.cells
            .iter()
            .any(|(_, cell)| matches!(cell, Cell::Number(number) if number.fract() != 0.0))
    }

    pub fn has_one_cell_a_row(&self) -> bool {
        self.cells.windows(2).all(|pair| pair[0].0 != pair[1].0)
    }

    /// The first cell of `row`.
    pub fn at(&self, row: usize) -> Option<&Cell> {
        let (at, cell) = self
            .cells
            .get(self.cells.partition_point(|(at, _)| *at < row))?;
        (*at == row).then_some(cell)
    }

    /// The cells of each row that has any.
    pub fn by_row(&self) -> impl Iterator<Item = (usize, impl Iterator<Item = &Cell>)> {
        self.cells
            .chunk_by(|a, b| a.0 == b.0)
            .map(|cells| (cells[0].0, cells.iter().map(|(_, cell)| cell)))
    }

    /// Each different value, by its text.
    pub fn distinct(&self) -> BTreeMap<String, &Cell> {
        self.cells
            .iter()
            .map(|(_, cell)| (cell.text(), cell))
            .collect()
    }
}
