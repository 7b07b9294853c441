//! Which fields tell one row from another, and stay the same from run to run.

use std::collections::HashSet;

use ledger_schemas::{Class, Name, looks};
use serde_json::Value;

use super::column::{Cell, Column};
use crate::tree::Object;
use crate::{facts, hints};

/// In order of preference. Any other name that ends in `id` follows these.
const IDS: &str = "id custom_id uid trace_id example_id item_id question_id qid problem_id doc_id prompt_id case_id \
    sample_id row_id seq_id sequence_id task_id key name";
const INDEXES: &str = "idx index i row row_index prompt_idx prompt_index example_idx doc_idx seq";
/// Ids that a server or a scheduler draws afresh each time, and ids of things other than the row.
const NOT_IDS: &str =
    "run job session response message token model gpu device experiment user worker slot";
/// Fields that count the repeats of one prompt.
pub(super) const REPEATS: &str = "sample sample_index sample_idx epoch rep repeat repetition repeat_idx repeat_index run \
    run_idx run_index trial attempt iteration iter round seed";
/// Fields that count the tokens of one sequence.
pub(super) const POSITIONS: &str =
    "position pos step token_index token_idx token_position offset t idx index i";

/// How well a field names a row, best first. The numbers are places in the lists above.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Id(usize),
    OtherId,
    RequestId,
    Index(usize),
    /// A task or a variant, which can only split rows that share an id.
    Setting,
    Repeat(usize),
}

impl Rank {
    fn of(name: &Name) -> Option<Self> {
        if let Some(place) = name.position(IDS) {
            Some(Self::Id(place))
        } else if name.ends("id") && !name.has(NOT_IDS) {
            Some(if name.has("request") {
                Self::RequestId
            } else {
                Self::OtherId
            })
        } else {
            name.position(INDEXES).map(Self::Index)
        }
    }

    fn is_proper(self) -> bool {
        self < Self::Setting
    }
}

/// Whether a field of this name identifies a row.
pub(super) fn is_id(name: &Name) -> bool {
    Rank::of(name).is_some_and(|rank| rank <= Rank::RequestId) && !name.is("name key")
}

/// Whether `column` is an id or a counter, and says nothing of what was run.
pub(super) fn only_names_rows(column: &Column) -> bool {
    facts::known_key(&column.first).is_none()
        && (Rank::of(column.name()).is_some() || is_counter(column))
}

/// Whether `column` only numbers the rows, their repeats or their tokens.
pub(super) fn is_counter(column: &Column) -> bool {
    let name = column.name();
    let is_named = name.is(REPEATS)
        || name.is(POSITIONS)
        || name.is(INDEXES)
        || name.ends("index idx")
        || name.is("call request");
    is_named && column.is_numeric() && !column.has_fractions()
}

/// Whether `id` is drawn afresh in each run. A UUID may be a data set's own, so it is used if nothing else can be.
fn is_drawn(id: &str, has_other_identity: bool) -> bool {
    looks::is_reply_id(id) || (has_other_identity && looks::is_uuid(id))
}

/// The id of an item inside a row's list, if it has one as text.
pub(super) fn own_id(item: &Object) -> Option<String> {
    let ids = item
        .iter()
        .filter_map(|(key, value)| Some((value.as_str()?, key)))
        .filter(|(id, _)| !is_drawn(id, true));
    let best = ids
        .filter_map(|(id, key)| Some((Rank::of(&Name::new(key))?, key, id)))
        .min();
    best.map(|(.., id)| id.to_owned())
}

/// An id for each row, and the paths of the fields that it is made of.
#[derive(Clone)]
pub(super) struct Ids {
    pub by_row: Vec<Option<String>>,
    pub fields: Vec<String>,
}

impl Ids {
    pub fn blank(rows: usize) -> Self {
        Self {
            by_row: vec![None; rows],
            fields: Vec::new(),
        }
    }

    /// These ids, each followed by its row's cell in `column`.
    pub fn with(&self, column: &Column) -> Self {
        let mut longer = self.clone();
        longer.fields.push(column.path());
        for (row, id) in longer.by_row.iter_mut().enumerate() {
            *id = match (id.take(), column.at(row).map(Cell::text)) {
                (Some(id), Some(part)) => Some(format!("{id}/{part}")),
                (id, part) => id.or(part),
            };
        }
        longer
    }

    pub fn distinct(&self) -> usize {
        self.by_row.iter().collect::<HashSet<_>>().len()
    }

    /// The id of `row`, or its position.
    pub fn label(&self, row: usize) -> String {
        self.by_row[row]
            .clone()
            .unwrap_or_else(|| format!("row {}", row + 1))
    }
}

/// A table, as far as its rows' ids depend on it.
pub(super) struct Chooser<'a> {
    pub columns: Vec<&'a Column>,
    pub rows: usize,
    pub has_prompts: bool,
    /// Whether each row is one token, so that the rows of a sequence must share their id.
    pub rows_are_tokens: bool,
}

impl Chooser<'_> {
    /// Ids from the fields that the user named, if there are any and the table has them all.
    pub fn named(&self, fields: &[String]) -> Option<Ids> {
        let mut ids = Ids::blank(self.rows);
        for field in fields {
            let matching = self
                .columns
                .iter()
                .filter(|column| hints::is_named(std::slice::from_ref(field), &column.path()));
            ids = ids.with(matching.min_by_key(|column| column.first.path.len())?);
        }
        (!fields.is_empty()).then_some(ids)
    }

    /// Ids from the fewest fields that tell the rows apart.
    pub fn choose(&self) -> Ids {
        let (mut ids, mut distinct) = (Ids::blank(self.rows), 0);
        for (rank, column) in self.candidates() {
            // With no id proper, a prompt names a row better than its settings do.
            if distinct == self.rows
                || (!rank.is_proper() && ids.fields.is_empty() && self.has_prompts)
            {
                break;
            }
            let longer = ids.with(column);
            let count = longer.distinct();
            let is_surely_id = rank.is_proper()
                && (self.rows == 1 || (column.name().is(IDS) && is_id(column.name())));
            if count > distinct.max(1) || (ids.fields.is_empty() && is_surely_id) {
                (ids, distinct) = (longer, count);
            }
        }
        ids
    }

    /// The ids proper, then the fields that may split rows of one id: a task, a variant, a repeat.
    fn candidates(&self) -> Vec<(Rank, &Column)> {
        let mut ranked: Vec<_> = self
            .columns
            .iter()
            .filter_map(|column| Some((self.rank(column)?, *column)))
            .collect();
        ranked.sort_by_key(|(rank, column)| {
            let first = &column.first;
            (
                !rank.is_proper(),
                first.path.len(),
                *rank,
                !first.value.is_string(),
                &first.path,
            )
        });
        ranked
    }

    fn rank(&self, column: &Column) -> Option<Rank> {
        let (name, first) = (column.name(), &column.first.value);
        let is_drawn = first
            .as_str()
            .is_some_and(|id| is_drawn(id, self.has_prompts || !name.is(IDS)));
        let is_position = self.rows_are_tokens && name.is(POSITIONS);
        let is_plain = !matches!(first, Value::Array(_))
            && column.first.path.len() <= 2
            && column.has_one_cell_a_row();
        if is_drawn || is_position || !is_plain || facts::is_secret(column.first.key(), first) {
            return None;
        }
        if let Some(rank) = Rank::of(name).or(name.position(REPEATS).map(Rank::Repeat)) {
            return Some(rank);
        }
        // A fraction is more likely a score than part of a name.
        let is_setting = matches!(
            column.class(),
            Class::Settings | Class::Input | Class::Model
        );
        (is_setting && !self.rows_are_tokens && (!column.has_fractions() || name.is("temperature")))
            .then_some(Rank::Setting)
    }
}
