//! Which shapes of JSON hold scores and outputs.

use std::collections::HashSet;

use serde_json::Value;

use super::roles::{Role, role};
use super::{Object, identity};
use crate::name::Name;
use crate::wire::request::Request;
use crate::{facts, json, steps};

/// Whether token ids under `key` are a whole output, and not an answer that was given.
pub(super) fn is_output_ids(key: &str) -> bool {
    let name = Name::new(key);
    name.is("token_ids tokens") || name.starts("output completion generated response gen")
}

/// Tokens with logprobs under any name, or a list of negative numbers under a name like `scores`.
pub(crate) fn looks_like_scores(key: &str, value: &Value) -> bool {
    let Some(items @ [first, ..]) = value.as_array().map(Vec::as_slice) else {
        return false;
    };
    match first {
        Value::Object(entry) => {
            let is_token =
                steps::is_entry(entry) || (key.contains("token") && steps::entry(entry).is_some());
            is_token && identity::own_id(entry).is_none() && !Request::new(entry).has_prompt()
        }
        Value::Array(pair) => {
            key.contains("token")
                && matches!(&pair[..], [Value::String(_), score] if score.is_f64())
        }
        _ => {
            let numbers = || items.iter().filter(|item| !item.is_null()).map(json::float);
            Name::new(key).ends("scores score values")
                && numbers().all(|number| number.is_some_and(|n| n <= 0.0 || n.is_nan()))
                && numbers().any(|number| number.is_some_and(|n| n.fract() != 0.0))
        }
    }
}

/// Whether `object` has scores or an output in a field of its own.
pub(crate) fn holds_own_values(object: &Object) -> bool {
    object
        .iter()
        .any(|(key, value)| match role(&Name::new(key)) {
            Role::Logprobs | Role::PromptLogprobs => {
                !value.is_boolean() && !value.is_u64() && !value.is_null()
            }
            Role::Output => value.is_string() && key != "message" || value[0].is_string(),
            Role::Tokens => value.is_array() && is_output_ids(key) || looks_like_scores(key, value),
            _ => looks_like_scores(key, value) || key == "choices" && value[0].is_object(),
        })
}

/// Whether `value` has scores or an output at any depth.
pub(crate) fn holds_values(value: &Value) -> bool {
    match value {
        Value::Object(object) => holds_own_values(object) || object.values().any(holds_values),
        Value::Array(items) => items.iter().any(holds_values),
        _ => false,
    }
}

/// Turns `columns` and `data`, as pandas and Weights & Biases write a table, into a list of objects under `rows`.
fn name_cells(object: &mut Object) -> Option<()> {
    let names = object
        .get("columns")?
        .as_array()?
        .iter()
        .map(|name| name.as_str().map(str::to_owned));
    let columns: Vec<String> = names.collect::<Option<_>>()?;
    let is_distinct = columns.iter().collect::<HashSet<_>>().len() == columns.len();
    let is_row = |cells: &Value| {
        cells
            .as_array()
            .is_some_and(|cells| cells.len() == columns.len())
    };
    let data = object.get("data")?.as_array()?;
    if !is_distinct || data.is_empty() || !data.iter().all(is_row) || object.contains_key("rows") {
        return None;
    }
    let mut rows = object.shift_remove("data")?;
    for row in rows.as_array_mut()? {
        *row = columns
            .iter()
            .cloned()
            .zip(std::mem::take(row.as_array_mut()?))
            .collect();
    }
    object.shift_remove("columns");
    object.insert("rows".into(), rows);
    Some(())
}

/// Turns parallel lists, such as `prompts` and a list of `logprobs` for each, into a list of objects under `each`.
pub(crate) fn transpose(object: &mut Object) {
    name_cells(object);
    let is_numbers = |item: &Value| {
        let list = item.as_array().filter(|list| {
            list.iter()
                .all(|x| steps::score(x).is_some() || x.get("logprob").is_some())
        });
        // A token id beside its logprob is one scored token.
        list.is_some_and(|list| {
            !list
                .iter()
                .any(|number| number.as_u64().is_some_and(|id| id > 0))
        })
    };
    let has_ids = |length| {
        object.iter().any(|(key, ids)| {
            matches!(key.as_str(), "ids" | "prompts")
                && ids[0].is_string()
                && ids.as_array().is_some_and(|ids| ids.len() == length)
        })
    };
    let lists = object.iter().filter_map(|(key, value)| {
        Some((key, value.as_array().filter(|items| !items.is_empty())?))
    });
    let mut lists = lists.filter(|(_, items)| !items[0].is_object());
    let length = lists.find(|(key, items)| match role(&Name::new(key)) {
        Role::Logprobs => items.iter().all(is_numbers) || has_ids(items.len()),
        Role::Output => {
            items.iter().all(Value::is_string)
                && !items.iter().filter_map(Value::as_str).all(facts::is_path)
        }
        _ => false,
    });
    let Some(length) = length.map(|(_, items)| items.len()) else {
        return;
    };
    let is_parallel = |(key, value): &(&String, &Value)| {
        value.as_array().is_some_and(|items| items.len() == length)
            && !(key.ends_with("_ids") && value[0].is_number())
            && *key != "messages"
    };
    let keys: Vec<String> = object
        .iter()
        .filter(is_parallel)
        .map(|(key, _)| key.clone())
        .collect();
    let mut rows = vec![Object::new(); length];
    for (key, list) in keys.into_iter().filter_map(|key| object.remove_entry(&key)) {
        let key = if matches!(key.as_str(), "ids" | "prompts" | "errors") {
            key.trim_end_matches('s')
        } else {
            &key
        };
        let Value::Array(items) = list else { continue };
        rows.iter_mut()
            .zip(items)
            .for_each(|(row, item)| drop(row.insert(key.to_owned(), item)));
    }
    object.insert("each".into(), rows.into_iter().map(Value::Object).collect());
}
