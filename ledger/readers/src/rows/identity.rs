//! Which fields tell one row from another, and stay the same from run to run.

use std::collections::HashSet;

use ledger_schemas::{Class, FieldHints};
use serde_json::Value;

use super::Object;
use super::column::{Cell, Column};
use crate::name::Name;
use crate::{Problem, facts};

/// In order of preference. Any other name that ends in `id` follows these.
const IDS: &str = "id custom_id uid trace_id example_id item_id question_id qid problem_id doc_id prompt_id case_id \
    sample_id row_id seq_id sequence_id task_id key name";
const INDEXES: &str = "idx index i row row_index prompt_idx prompt_index example_idx doc_idx seq";
/// Ids that a server or a scheduler draws afresh each time, and ids of things other than the row.
const NOT_IDS: &str = "run job session response message token model gpu device experiment user worker slot";
const FRESH_PREFIXES: [&str; 9] = ["chatcmpl", "cmpl-", "resp_", "msg_", "gen-", "batch_req", "req_", "vllm-", "call_"];
/// Fields that count the repeats of one prompt.
pub(super) const REPEATS: &str = "sample sample_index sample_idx epoch rep repeat repetition repeat_idx repeat_index run \
    run_idx run_index trial attempt iteration iter round seed";
/// Fields that count the tokens of one sequence.
pub(super) const POSITIONS: &str = "position pos step token_index token_idx token_position offset t idx index i";

/// Whether a field of this name identifies a row.
pub(crate) fn is_id(name: &Name) -> bool {
    rank(name).is_some_and(|rank| rank < 200) && !name.is("name key")
}

fn rank(name: &Name) -> Option<usize> {
    let other = || (name.ends("id") && !name.has(NOT_IDS)).then_some(if name.has("request") { 150 } else { 100 });
    name.position(IDS).or_else(other).or_else(|| Some(200 + name.position(INDEXES)?))
}

fn is_fresh(id: &str, has_prompts: bool) -> bool {
    let is_random = facts::is_uuid(id) || (id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
    FRESH_PREFIXES.iter().any(|prefix| id.starts_with(prefix) && id.len() > prefix.len() + 6)
        || (is_random && has_prompts)
}

/// The id of an item inside a row's list, if it has one as text.
pub(super) fn own_id(item: &Object) -> Option<String> {
    let ids = item.iter().filter_map(|(key, value)| Some((rank(&Name::new(key))?, key, value.as_str()?)));
    ids.filter(|(.., id)| !is_fresh(id, true)).min().map(|(.., id)| id.to_owned())
}

/// The table, as far as its rows' ids depend on it.
pub(super) struct Keys<'a> {
    pub columns: Vec<&'a Column>,
    pub rows: usize,
    pub has_prompts: bool,
    /// Whether each row is one token, so that the rows of a sequence must share their id.
    pub rows_are_tokens: bool,
}

impl Keys<'_> {
    /// An id for each row, from the fewest fields that tell the rows apart, and the paths of those fields.
    pub fn choose(&self, hints: &FieldHints) -> Result<(Vec<Option<String>>, Vec<String>), Problem> {
        let mut ids: Vec<Option<String>> = vec![None; self.rows];
        let extend = |ids: &[Option<String>], column: &Column| -> Vec<Option<String>> {
            let part = |row| column.at(row).map(Cell::text);
            let join = |(row, id): (usize, &Option<String>)| match (id, part(row)) {
                (Some(id), Some(part)) => Some(format!("{id}/{part}")),
                (id, part) => part.or(id.clone()),
            };
            ids.iter().enumerate().map(join).collect()
        };
        if !hints.id.is_empty() {
            for hint in &hints.id {
                let column = self.columns.iter().find(|column| column.first.dotted() == *hint);
                ids =
                    extend(&ids, column.ok_or_else(|| Problem::field(hint, "was given as the id, and no row has it"))?);
            }
            return Ok((ids, hints.id.clone()));
        }

        let (mut chosen, mut distinct) = (Vec::new(), 0);
        for (is_main, column) in self.candidates() {
            if distinct == self.rows
                || (!is_main && chosen.is_empty() && (self.has_prompts || !self.rows_are_tokens && self.rows > 200))
            {
                break;
            }
            let longer = extend(&ids, column);
            let count = longer.iter().collect::<HashSet<_>>().len();
            if count > distinct.max(1)
                || (chosen.is_empty() && is_main && (self.rows == 1 || column.name.is(IDS) && is_id(&column.name)))
            {
                (ids, distinct) = (longer, count);
                chosen.push(column.first.dotted());
            }
        }
        Ok((ids, chosen))
    }

    /// The ids proper, then the fields that may split rows of one id: a task, a variant, a repeat.
    fn candidates(&self) -> Vec<(bool, &Column)> {
        let usable = self.columns.iter().copied().filter(|column| {
            let fresh =
                column.first.value.as_str().is_some_and(|id| is_fresh(id, self.has_prompts || !column.name.is(IDS)));
            let is_position = self.rows_are_tokens && column.name.is(POSITIONS);
            let is_scalar = !matches!(column.first.value, Value::Null | Value::Array(_));
            is_scalar && column.first.path.len() <= 2 && column.has_one_cell_a_row() && !fresh && !is_position
        });
        let order = |column: &Column| match rank(&column.name) {
            Some(rank) => Some(rank),
            None if column.name.is(REPEATS) => Some(400 + column.name.position(REPEATS)?),
            None if self.rows_are_tokens || column.first.value.is_f64() && !column.name.is("temperature") => None,
            None => matches!(column.class(), Class::Settings | Class::Input | Class::Model).then_some(300),
        };
        let mut ranked: Vec<_> = usable.filter_map(|column| Some((order(column)?, column))).collect();
        ranked.sort_by_key(|(order, column)| {
            (*order >= 300, column.first.path.len(), *order, !column.first.value.is_string(), column.first.path.clone())
        });
        ranked.into_iter().map(|(order, column)| (order < 300, column)).collect()
    }
}
