//! One field of every row of a table.

use std::collections::BTreeMap;

use ledger_schemas::Class;
use serde_json::Value;

use crate::facts::{self, Leaf};
use crate::name::Name;
use crate::{json, phrase};

/// Longer texts are held as their start and a digest.
const LONGEST_CELL: usize = 160;
/// Doubles hold integers exactly only up to here.
const LARGEST_EXACT: f64 = 9e15;

/// A value in a third of the room that JSON takes.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Cell {
    Null,
    Flag(bool),
    Number(f64),
    Text(Box<str>),
}

impl Cell {
    fn new(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Flag(*flag),
            Value::Number(number)
                if number.is_f64() || number.as_f64().is_some_and(|n| n.abs() < LARGEST_EXACT) =>
            {
                Self::Number(number.as_f64().unwrap_or_default())
            }
            other => match json::plain(other) {
                text if text.len() <= LONGEST_CELL => Self::Text(text.into()),
                text => {
                    let start = &text[..text.floor_char_boundary(LONGEST_CELL / 4)];
                    Self::Text(format!("{start}… ({})", phrase::short_digest(&text)).into())
                }
            },
        }
    }

    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Null => None,
            Self::Flag(flag) => Some(f64::from(u8::from(*flag))),
            Self::Number(number) => Some(*number),
            Self::Text(text) => text.parse().ok(),
        }
    }

    pub fn value(&self) -> Value {
        match self {
            Self::Null => Value::Null,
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
    pub name: Name,
    /// By row, in order. A field inside a list has several for one row.
    pub cells: Vec<(usize, Cell)>,
}

impl Column {
    pub fn new(path: Vec<String>) -> Self {
        let first = Leaf {
            path,
            value: Value::Null,
        };
        Self {
            name: Name::new(first.key()),
            first,
            cells: Vec::new(),
        }
    }

    pub fn push(&mut self, row: usize, value: Value) {
        match &value {
            Value::Array(items)
                if items.first().is_some_and(Value::is_f64) || facts::is_timing(&self.name) =>
            {
                self.cells
                    .extend(items.iter().map(|item| (row, Cell::new(item))));
            }
            value => self.cells.push((row, Cell::new(value))),
        }
        if self.first.value.is_null() {
            self.first.value = value;
        }
    }

    pub fn class(&self) -> Class {
        facts::classify(&self.first.names(), &self.first.value)
    }

    pub fn is_timing(&self) -> bool {
        facts::is_timing(&self.name) && self.class() == Class::Measurement && self.is_numeric()
    }

    /// The cells that are not null.
    pub fn filled(&self) -> impl Iterator<Item = (usize, &Cell)> {
        self.cells
            .iter()
            .filter(|(_, cell)| *cell != Cell::Null)
            .map(|(row, cell)| (*row, cell))
    }

    pub fn is_constant(&self) -> bool {
        let mut cells = self.filled().map(|(_, cell)| cell);
        cells
            .next()
            .is_none_or(|first| cells.all(|cell| cell == first))
    }

    pub fn is_numeric(&self) -> bool {
        self.filled().next().is_some() && self.filled().all(|(_, cell)| cell.number().is_some())
    }

    pub fn has_one_cell_a_row(&self) -> bool {
        self.cells.windows(2).all(|pair| pair[0].0 != pair[1].0)
    }

    /// The first cell of `row` that is not null.
    pub fn at(&self, row: usize) -> Option<&Cell> {
        let index = self.cells.partition_point(|(at, _)| *at < row);
        self.cells
            .get(index)
            .filter(|(at, cell)| *at == row && *cell != Cell::Null)
            .map(|(_, cell)| cell)
    }

    /// Each different value, by its text.
    pub fn distinct(&self) -> BTreeMap<String, &Cell> {
        self.filled().map(|(_, cell)| (cell.text(), cell)).collect()
    }
}
