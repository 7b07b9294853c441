//! Finds the tables in a document: lists of rows, maps of rows, parallel lists, and `data` under `columns`.

use std::collections::HashSet;

use ledger_schemas::{Field, FieldHints, Name, looks};
use serde_json::Value;

use super::identity;
use super::roles::{Role, holds_own_values, holds_values, looks_like_scores};
use crate::harness::Tables;
use crate::request::Request;
use crate::tree::{Object, Take};
use crate::{device, hints, json, steps};

/// A longer list of objects is a table, whatever they hold. A shorter one with no values is kept field by field.
const LONGEST_KEPT_LIST: usize = 16;
/// Lists and blocks that hold what a run was given, and never its outputs.
const NOT_ROWS: &str = "messages packages dependencies pip pip_list installed libraries gpus devices args config \
    request fewshot fewshot_examples examples_fewshot tools";
/// The key under which parallel lists are put, as one list of rows.
const TRANSPOSED: &str = "each";

/// Whether `object` has an id or a prompt, as a row has.
pub(super) fn has_identity(object: &Object) -> bool {
    let has_id = object
        .iter()
        .any(|(key, value)| !value.is_object() && identity::is_id(&Name::new(key)));
    has_id
        || Request::new(object)
            .prompt_of(0, 1)
            .text
            .is_some_and(|text| !looks::is_path(&text))
}

/// Takes every table out of `document`. Where that is itself one row, its lists of samples stay in it.
pub(super) fn take_tables(document: &mut Object, is_row: bool, hints: &FieldHints) -> Tables {
    let mut finder = Finder {
        is_row,
        hints,
        path: Vec::new(),
        tables: Tables::new(),
    };
    transpose(document);
    if is_map_of_rows(document, false) {
        finder
            .tables
            .push((Vec::new(), take_keyed_rows(document, false)));
    }
    finder.search(document);
    finder.tables
}

struct Finder<'a> {
    is_row: bool,
    hints: &'a FieldHints,
    path: Vec<String>,
    tables: Tables,
}

impl Finder<'_> {
    fn search(&mut self, object: &mut Object) {
        let mut keys: Vec<String> = object.keys().cloned().collect();
        keys.sort();
        for key in keys {
            let (name, value) = (Name::new(&key), &mut object[&key]);
            let is_given = name.is(NOT_ROWS) || (name.is("stages dataset") && !holds_values(value));
            if is_given || looks_like_scores(&key, value) {
                continue;
            }
            let is_scores = Role::of(&name).is_scores();
            self.path.push(key.clone());
            match value {
                Value::Array(items) if self.is_list_of_rows(items, &name, is_scores) => {
                    let rows = object
                        .objects_mut(&key)
                        .into_iter()
                        .map(std::mem::take)
                        .collect();
                    self.tables.push((self.path.clone(), rows));
                    object.remove(&key);
                }
                Value::Object(map) if !self.is_row && is_map_of_rows(map, is_scores) => {
                    self.tables
                        .push((self.path.clone(), take_keyed_rows(map, is_scores)));
                }
                Value::Object(block) if !is_scores && !block.contains_key("choices") => {
                    // `rocm-smi --json`, pasted as a block.
                    for (fact, value) in device::rocm(block).unwrap_or_default() {
                        block.entry(fact.to_string()).or_insert(value);
                    }
                    transpose(block);
                    self.search(block);
                }
                _ => {}
            }
            self.path.pop();
        }
    }

    fn is_list_of_rows(&self, items: &[Value], name: &Name, is_scores: bool) -> bool {
        let objects: Vec<&Object> = items.iter().filter_map(Value::as_object).collect();
        // Under a name like `logprobs`, objects are tokens unless they have a list of their own.
        let has_own_list = |item: &&Object| {
            item.contains_key("logprobs")
                || (item.values().any(Value::is_array) && has_identity(item))
        };
        if objects.is_empty()
            || objects.len() < items.len()
            || (is_scores && !objects.iter().any(has_own_list))
        {
            return false;
        }
        if items.iter().any(holds_values) {
            let are_samples = self.is_row && name.is("outputs completions choices each");
            return !are_samples || objects.iter().any(|item| has_identity(item));
        }
        let FieldHints {
            id, output, scores, ..
        } = self.hints;
        let is_hinted = |item: &Object| {
            item.keys().any(|key| {
                [id, output, scores]
                    .iter()
                    .any(|named| hints::is_named(named, key))
            })
        };
        let is_row = |item: &&Object| {
            has_identity(item) || is_hinted(item) || (objects.len() > 1 && is_call(item))
        };
        objects.len() > LONGEST_KEPT_LIST || objects.iter().all(is_row)
    }
}

/// Whether `item` has a timing, and no blocks as a stage has.
fn is_call(item: &Object) -> bool {
    let is_timing = |(key, value): (&String, &Value)| {
        value.is_number() && Field::in_row(&[Name::new(key)], value).is_timing()
    };
    item.iter().any(is_timing) && !item.values().any(Value::is_object)
}

/// Whether the entry of a map is a row with values. Under a name like `logprobs`, a list or a number is one.
fn is_keyed_row(key: &str, value: &Value, is_scores: bool) -> bool {
    match value {
        Value::Object(row) => {
            let is_aggregate = row
                .keys()
                .all(|key| Name::new(key).has("mean avg average median"));
            holds_own_values(row)
                && !is_aggregate
                && !Name::new(key).is("request response metrics summary results")
        }
        Value::Array(items) => {
            (is_scores && !items.is_empty()) || looks_like_scores("scores", value)
        }
        number => {
            is_scores && json::float(number).is_some_and(|number| number <= 0.0 || number.is_nan())
        }
    }
}

/// `{"q1": {"logprobs": …}, "q2": …}`, or `{"q1": [-0.1, …], …}`.
fn is_map_of_rows(map: &Object, is_scores: bool) -> bool {
    let is_field = |key: &String| {
        !matches!(Role::of_key(key), Role::None | Role::Prompt(_)) || key == "content"
    };
    let rows: Vec<&String> = map
        .iter()
        .filter(|(key, value)| is_keyed_row(key, value, is_scores))
        .map(|(key, _)| key)
        .collect();
    if rows.is_empty() || map.keys().any(is_field) {
        return false;
    }
    if rows.iter().all(|key| is_number(key)) && map.values().any(Value::is_object) {
        return true;
    }
    // A row that failed has no values, and is a row all the same.
    let kinds: HashSet<_> = map.values().map(std::mem::discriminant).collect();
    map.len() > 1 && 3 * rows.len() > 2 * map.len() && (kinds.len() == 1 || rows.len() == map.len())
}

fn is_number(key: &str) -> bool {
    key.parse::<u64>().is_ok()
}

/// Takes the rows of a map, each with its key as its id. Beside numbered rows, a named entry is no row, and stays.
fn take_keyed_rows(map: &mut Object, is_scores: bool) -> Vec<Object> {
    let are_numbered = map
        .iter()
        .all(|(key, value)| is_number(key) || !is_keyed_row(key, value, is_scores));
    let mut rows = Vec::new();
    for (key, value) in std::mem::take(map) {
        let mut row = match value {
            other if are_numbered && !is_number(&key) => {
                map.insert(key, other);
                continue;
            }
            Value::Object(row) => row,
            scores => Object::from_iter([("logprobs".into(), scores)]),
        };
        if let Some(own_id) = row
            .insert("id".into(), key.as_str().into())
            .filter(|own_id| json::plain(own_id) != key)
        {
            row.entry("inner_id").or_insert(own_id);
        }
        rows.push(row);
    }
    rows
}

/// Rewrites a table that is held by its columns as a list of rows.
pub(super) fn transpose(object: &mut Object) {
    name_cells(object);
    let Some(length) = parallel_length(object).filter(|_| !object.contains_key(TRANSPOSED)) else {
        return;
    };
    let is_parallel = |key: &String, value: &Value| {
        let is_one_list_of_ids = key.ends_with("_ids") && value[0].is_number();
        value.as_array().is_some_and(|items| items.len() == length)
            && !is_one_list_of_ids
            && key != "messages"
    };
    let keys: Vec<String> = object
        .iter()
        .filter(|(key, value)| is_parallel(key, value))
        .map(|(key, _)| key.clone())
        .collect();
    let mut rows = vec![Object::new(); length];
    for key in &keys {
        let singular = key.trim_end_matches('s');
        let is_plural = matches!(key.as_str(), "ids" | "prompts" | "errors")
            && !keys.iter().any(|key| key == singular);
        let Value::Array(items) = object.take_value(key) else {
            continue;
        };
        for (row, item) in rows.iter_mut().zip(items) {
            row.insert(if is_plural { singular } else { key }.to_owned(), item);
        }
    }
    object.insert(
        TRANSPOSED.into(),
        rows.into_iter().map(Value::Object).collect(),
    );
}

/// How many rows there are, if `object` has a list with the scores or the output of each.
fn parallel_length(object: &Object) -> Option<usize> {
    // A token id beside its logprob is one scored token, and no row.
    let is_row_of_scores = |item: &Value| {
        let is_score =
            |score: &Value| steps::score(score).is_some() || score.get("logprob").is_some();
        let is_token_id = |number: &Value| number.as_u64().is_some_and(|id| id > 0);
        item.as_array()
            .is_some_and(|list| list.iter().all(is_score) && !list.iter().any(is_token_id))
    };
    let has_names = |length: usize| {
        let names = ["ids", "prompts"]
            .into_iter()
            .filter_map(|key| object.get(key)?.as_array());
        names
            .into_iter()
            .any(|names| names.len() == length && names[0].is_string())
    };
    for (key, value) in object {
        let Some(items) = value
            .as_array()
            .filter(|items| items.first().is_some_and(|first| !first.is_object()))
        else {
            continue;
        };
        let is_column = match Role::of_key(key) {
            Role::Logprobs => items.iter().all(is_row_of_scores) || has_names(items.len()),
            Role::Output => {
                items.iter().all(Value::is_string)
                    && !items.iter().filter_map(Value::as_str).all(looks::is_path)
            }
            _ => false,
        };
        if is_column {
            return Some(items.len());
        }
    }
    None
}

/// Turns `columns` and `data`, as pandas and Weights & Biases write a table, into a list of objects under `rows`.
fn name_cells(object: &mut Object) {
    let (Some(Value::Array(columns)), Some(Value::Array(data))) =
        (object.get("columns"), object.get("data"))
    else {
        return;
    };
    let names: Vec<&str> = columns.iter().filter_map(Value::as_str).collect();
    let are_names = names.iter().collect::<HashSet<_>>().len() == columns.len();
    let is_row = |cells: &Value| {
        cells
            .as_array()
            .is_some_and(|cells| cells.len() == columns.len())
    };
    if !are_names || data.is_empty() || !data.iter().all(is_row) || object.contains_key("rows") {
        return;
    }
    let names: Vec<String> = names.into_iter().map(str::to_owned).collect();
    let mut rows = object.take_value("data");
    for row in rows.as_array_mut().into_iter().flatten() {
        if let Value::Array(cells) = row.take() {
            *row = names.iter().cloned().zip(cells).collect();
        }
    }
    object.remove("columns");
    object.insert("rows".into(), rows);
}
