//! Which fields tell one row from another, and stay the same from run to run.

use std::collections::HashSet;

use ledger_schemas::Class;
use serde_json::Value;

use super::Object;
use super::column::{Cell, Column};
use crate::facts;
use crate::name::Name;

/// In order of preference. Any other name that ends in `id` follows these.
const IDS: &str = "id custom_id uid trace_id example_id item_id question_id qid problem_id doc_id prompt_id case_id \
    sample_id row_id seq_id sequence_id task_id key name";
const INDEXES: &str = "idx index i row row_index prompt_idx prompt_index example_idx doc_idx seq";
/// Ids that a server or a scheduler draws afresh each time, and ids of things other than the row.
const NOT_IDS: &str =
    "run job session response message token model gpu device experiment user worker slot";
const FRESH_PREFIXES: [&str; 9] = [
    "chatcmpl",
    "cmpl-",
    "resp_",
    "msg_",
    "gen-",
    "batch_req",
    "req_",
    "vllm-",
    "call_",
];
/// Ranks, after those of [`IDS`]; the lower is preferred.
const OTHER_ID: usize = 100;
const REQUEST_ID: usize = 150;
const INDEX: usize = 200;
const SETTING: usize = 300;
const REPEAT: usize = 400;
/// Fields that count the repeats of one prompt.
pub(super) const REPEATS: &str = "sample sample_index sample_idx epoch rep repeat repetition repeat_idx repeat_index run \
    run_idx run_index trial attempt iteration iter round seed";
/// Fields that count the tokens of one sequence.
pub(super) const POSITIONS: &str =
    "position pos step token_index token_idx token_position offset t idx index i";

/// Whether a field of this name identifies a row.
pub(crate) fn is_id(name: &Name) -> bool {
    rank(name).is_some_and(|rank| rank < INDEX) && !name.is("name key")
}

fn rank(name: &Name) -> Option<usize> {
    let other = || {
        (name.ends("id") && !name.has(NOT_IDS)).then_some(if name.has("request") {
            REQUEST_ID
        } else {
            OTHER_ID
        })
    };
    name.position(IDS)
        .or_else(other)
        .or_else(|| Some(INDEX + name.position(INDEXES)?))
}

fn is_fresh(id: &str, has_prompts: bool) -> bool {
    let is_random =
        facts::is_uuid(id) || (id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
    FRESH_PREFIXES
        .iter()
        .any(|prefix| id.starts_with(prefix) && id.len() > prefix.len() + 6)
        || (is_random && has_prompts)
}

/// The id of an item inside a row's list, if it has one as text.
pub(super) fn own_id(item: &Object) -> Option<String> {
    let ids = item
        .iter()
        .filter_map(|(key, value)| Some((rank(&Name::new(key))?, key, value.as_str()?)));
    ids.filter(|(.., id)| !is_fresh(id, true))
        .min()
        .map(|(.., id)| id.to_owned())
}

/// The table, as far as its rows' ids depend on it.
pub(super) struct Keys<'a> {
    pub columns: Vec<&'a Column>,
    pub rows: usize,
    pub has_prompts: bool,
    /// Whether each row is one token, so that the rows of a sequence must share their id.
    pub rows_are_tokens: bool,
}

/// An id for each row, and the paths of the fields that it is made of.
pub(super) struct Ids {
    pub by_row: Vec<Option<String>>,
    pub fields: Vec<String>,
}

impl Ids {
    fn with(&self, column: &Column) -> Self {
        let join = |(row, id): (usize, &Option<String>)| match (id, column.at(row).map(Cell::text))
        {
            (Some(id), Some(part)) => Some(format!("{id}/{part}")),
            (id, part) => part.or(id.clone()),
        };
        let fields = [&self.fields[..], &[column.first.dotted()]].concat();
        Self {
            by_row: self.by_row.iter().enumerate().map(join).collect(),
            fields,
        }
    }
}

impl Keys<'_> {
    fn blank(&self) -> Ids {
        Ids {
            by_row: vec![None; self.rows],
            fields: Vec::new(),
        }
    }

    /// Ids from the fields that the user named, if there are any and the table has them all.
    pub fn hinted(&self, fields: &[String]) -> Option<Ids> {
        let column = |field: &String| {
            self.columns
                .iter()
                .find(|column| column.first.dotted() == *field)
        };
        fields.first()?;
        fields
            .iter()
            .try_fold(self.blank(), |ids, field| Some(ids.with(column(field)?)))
    }

    /// Ids from the fewest fields that tell the rows apart.
    pub fn choose(&self) -> Ids {
        let (mut ids, mut distinct) = (self.blank(), 0);
        for (is_proper, column) in self.candidates() {
            // With no id proper, a prompt names a row better than its settings do.
            if distinct == self.rows || (!is_proper && ids.fields.is_empty() && self.has_prompts) {
                break;
            }
            let longer = ids.with(column);
            let count = longer.by_row.iter().collect::<HashSet<_>>().len();
            let is_sure =
                is_proper && (self.rows == 1 || column.name.is(IDS) && is_id(&column.name));
            if count > distinct.max(1) || (ids.fields.is_empty() && is_sure) {
                (ids, distinct) = (longer, count);
            }
        }
        ids
    }

    /// The ids proper, then the fields that may split rows of one id: a task, a variant, a repeat.
    fn candidates(&self) -> Vec<(bool, &Column)> {
        let usable = self.columns.iter().copied().filter(|column| {
            let fresh = column
                .first
                .value
                .as_str()
                .is_some_and(|id| is_fresh(id, self.has_prompts || !column.name.is(IDS)));
            let is_position = self.rows_are_tokens && column.name.is(POSITIONS);
            let is_scalar = !matches!(column.first.value, Value::Null | Value::Array(_));
            is_scalar
                && column.first.path.len() <= 2
                && column.has_one_cell_a_row()
                && !fresh
                && !is_position
        });
        let order = |column: &Column| match rank(&column.name) {
            Some(rank) => Some(rank),
            None if column.name.is(REPEATS) => Some(REPEAT + column.name.position(REPEATS)?),
            None if self.rows_are_tokens
                || column.first.value.is_f64() && !column.name.is("temperature") =>
            {
                None
            }
            None => matches!(
                column.class(),
                Class::Settings | Class::Input | Class::Model
            )
            .then_some(SETTING),
        };
        let mut ranked: Vec<_> = usable
            .filter_map(|column| Some((order(column)?, column)))
            .collect();
        ranked.sort_by_key(|(order, column)| {
            (
                *order >= SETTING,
                column.first.path.len(),
                *order,
                !column.first.value.is_string(),
                column.first.path.clone(),
            )
        });
        ranked
            .into_iter()
            .map(|(order, column)| (order < SETTING, column))
            .collect()
    }
}
