//! A home-made document: its lists of rows, the values that it holds itself, and its other fields.

use serde_json::{Map, Value};

use crate::facts::{self, Leaf};
use crate::name::Name;
use crate::rows::{self, Role, Rows};
use crate::wire::request::Request;
use crate::{Problem, device};

type Object = Map<String, Value>;

/// A list of objects with no values that is longer than this is summarised, and not kept field by field.
const LONGEST_KEPT_LIST: usize = 16;
/// Lists and blocks that never hold a run's outputs.
const NOT_ROWS: &str = "messages packages dependencies pip pip_list installed libraries gpus devices args config \
    request fewshot fewshot_examples examples_fewshot tools dataset stages";

pub(crate) fn read(
    mut document: Object,
    rows: &mut Rows,
    leaves: &mut Vec<Leaf>,
) -> Result<(), Problem> {
    rows::transpose(&mut document);
    let is_named = has_identity(&document);
    if is_map_of_rows(&document, false) {
        return rows.push_list(&[], keyed_rows(document));
    }
    let tables = take_tables(&mut document, &mut Vec::new(), is_named, rows)?;
    rows.push_document(&mut document, is_named && tables == 0)?;
    facts::flatten(&mut Vec::new(), document.into(), leaves);
    Ok(())
}

fn has_identity(object: &Object) -> bool {
    let is_id =
        |(key, value): (&String, &Value)| !value.is_object() && rows::is_id(&Name::new(key));
    object.iter().any(is_id)
        || Request::new(object)
            .prompt_of(0, 1)
            .text
            .is_some_and(|text| !facts::is_path(&text))
}

/// Moves each list of rows below `object` to `rows`, and counts them. Where the document is itself one row, lists of
/// nameless items are its samples, and stay.
fn take_tables(
    object: &mut Object,
    path: &mut Vec<String>,
    is_row: bool,
    rows: &mut Rows,
) -> Result<usize, Problem> {
    let mut tables = 0;
    let mut keys: Vec<String> = object.keys().cloned().collect();
    keys.sort();
    for key in keys {
        let (name, value) = (Name::new(&key), &mut object[&key]);
        if name.is(NOT_ROWS) && !(name.is("stages dataset") && rows::holds_values(value))
            || rows::looks_like_scores(&key, value)
        {
            continue;
        }
        let is_scores = matches!(
            rows::role(&name),
            Role::Logprobs | Role::PromptLogprobs | Role::Top
        );
        path.push(key.clone());
        match value {
            Value::Array(items) if is_list_of_rows(items, &name, is_scores, is_row) => {
                let items = std::mem::take(items).into_iter();
                rows.push_list(
                    path,
                    items
                        .filter_map(|item| {
                            if let Value::Object(row) = item {
                                Some(row)
                            } else {
                                None
                            }
                        })
                        .collect(),
                )?;
                object.remove(&key);
                tables += 1;
            }
            Value::Object(map) if !is_row && is_map_of_rows(map, is_scores) => {
                rows.push_list(path, keyed_rows(std::mem::take(map)))?;
                tables += 1;
            }
            Value::Object(child) if !is_scores && !child.contains_key("choices") => {
                if let Some(found) = device::rocm(child) {
                    *child = found.into_iter().collect();
                }
                rows::transpose(child);
                tables += take_tables(child, path, is_row, rows)?;
            }
            _ => {}
        }
        path.pop();
    }
    Ok(tables)
}

fn is_list_of_rows(items: &[Value], name: &Name, is_scores: bool, in_row: bool) -> bool {
    let objects = || items.iter().filter_map(Value::as_object);
    if items.is_empty()
        || objects().count() < items.len()
        || (is_scores
            && !objects().any(|item| {
                item.contains_key("logprobs")
                    || item.values().any(Value::is_array) && has_identity(item)
            }))
    {
        return false;
    }
    if items.iter().any(rows::holds_values) {
        return !in_row
            || !name.is("outputs completions choices each")
            || objects().any(has_identity);
    }
    let is_call = |item: &Object| {
        item.iter()
            .any(|(key, value)| value.is_number() && facts::is_timing(&Name::new(key)))
    };
    let is_stage = |item: &Object| item.values().any(Value::is_object);
    items.len() > LONGEST_KEPT_LIST
        || objects()
            .all(|item| has_identity(item) || is_call(item) && !is_stage(item) && items.len() > 1)
}

/// `{"q1": {"logprobs": …}, "q2": …}`, or `{"q1": [-0.1, …], …}`.
fn is_map_of_rows(map: &Object, is_scores: bool) -> bool {
    let is_row = |(key, value): (&String, &Value)| match value {
        Value::Object(row) => {
            let is_aggregate = |key: &String| Name::new(key).has("mean avg average median");
            rows::holds_own_values(row)
                && !row.keys().all(is_aggregate)
                && !Name::new(key).is("request response metrics summary results")
        }
        Value::Array(items) => {
            is_scores && !items.is_empty() || rows::looks_like_scores("scores", value)
        }
        number => {
            is_scores
                && crate::json::float(number).is_some_and(|number| number <= 0.0 || number.is_nan())
        }
    };
    let is_field = |key: &String| rows::role(&Name::new(key)) != Role::None || key == "content";
    let holding = map.iter().filter(|entry| is_row(*entry)).count();
    let alike = map.values().all(|value| {
        std::mem::discriminant(value)
            == std::mem::discriminant(&map[map.keys().next().unwrap_or(&String::new())])
    });
    // A row that failed has no values, and is a row all the same.
    map.len() > 1
        && 3 * holding > 2 * map.len()
        && (alike || holding == map.len())
        && !map.keys().any(is_field)
}

fn keyed_rows(map: Object) -> Vec<Object> {
    let row = |(id, value): (String, Value)| {
        let mut row = match value {
            Value::Object(row) => row,
            scores => Map::from_iter([("logprobs".into(), scores)]),
        };
        row.insert("id".into(), id.into());
        row
    };
    map.into_iter().map(row).collect()
}
