//! The commands, flags, exit codes and JSON keys of the first release.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{repository, shell};
use crate::project::{TestProject, fixture};

fn files_in(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(fixture(folder)).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[track_caller]
fn assert_keeps(what: &str, released: &BTreeSet<String>, present: &BTreeSet<String>) {
    let lost: Vec<_> = released.difference(present).collect();
    assert!(lost.is_empty(), "{what} has lost {lost:#?}");
}

/// What a help text offers: each flag, whether it takes a value, and each of its possible values.
fn offers(help: &str) -> BTreeSet<String> {
    // A description may be wrapped, so each option's lines are joined first.
    let mut options: Vec<String> = Vec::new();
    for line in help.lines().filter(|line| line.starts_with(' ')) {
        let indent = line.len() - line.trim_start().len();
        if indent <= 6 && line.trim_start().starts_with(['-', '<', '[']) {
            options.push(line.trim().to_owned());
        } else if let Some(option) = options.last_mut() {
            let separator = if option.contains("  ") { " " } else { "  " };
            *option += &format!("{separator}{}", line.trim());
        }
    }

    let mut offered = BTreeSet::new();
    for option in &options {
        let (usage, description) = option.split_once("  ").unwrap_or((option, ""));
        let flags: Vec<&str> = usage
            .split([' ', ','])
            .filter(|word| word.starts_with('-'))
            .collect();
        let value = if usage.contains('<') { " VALUE" } else { "" };
        offered.extend(flags.iter().map(|flag| format!("{flag}{value}")));
        if let Some((_, list)) = description.split_once("[possible values:") {
            let owner = flags.last().unwrap_or(&"argument");
            let values = list.split(']').next().unwrap().split(',');
            offered.extend(values.map(|value| format!("{owner} {}", value.trim())));
        }
    }
    offered
}

#[test]
fn every_command_keeps_its_flags() {
    let project = TestProject::new();
    let mut count = 0;
    for path in files_in("release/help") {
        let command = path.file_stem().unwrap().to_str().unwrap();
        let released = offers(&fs::read_to_string(&path).unwrap());
        let present = offers(&project.ledger([command, "-h"]).exits(0).stdout);
        assert_keeps(command, &released, &present);
        count += released.len();
    }
    assert_eq!(count, 192, "the released flags were not all found");
}

/// Adds what `schema` allows at `path`: each key, type and fixed value. With `mark_required`, also each required key.
fn flatten(
    root: &Value,
    schema: &Value,
    path: &str,
    mark_required: bool,
    lines: &mut BTreeSet<String>,
) {
    let list = |key: &str| match &schema[key] {
        Value::Array(items) => items.clone(),
        Value::Null => Vec::new(),
        one => vec![one.clone()],
    };
    for kind in list("type") {
        lines.insert(format!("{path}: {kind}"));
    }
    for value in [list("enum"), list("const")].concat() {
        lines.insert(format!("{path} = {value}"));
    }
    for key in list("required").iter().filter(|_| mark_required) {
        lines.insert(format!("{path} always has {key}"));
    }

    let mut parts: Vec<(String, Value)> = Vec::new();
    if let Some(pointer) = schema["$ref"].as_str() {
        let target = root.pointer(pointer.trim_start_matches('#')).unwrap();
        parts.push((path.to_owned(), target.clone()));
    }
    for choice in [list("oneOf"), list("anyOf"), list("allOf")].concat() {
        parts.push((path.to_owned(), choice));
    }
    for item in [list("items"), list("prefixItems")].concat() {
        parts.push((format!("{path}[]"), item));
    }
    for field in list("additionalProperties") {
        parts.push((format!("{path}.*"), field));
    }
    for (key, field) in schema["properties"].as_object().into_iter().flatten() {
        lines.insert(format!("{path}.{key}"));
        parts.push((format!("{path}.{key}"), field.clone()));
    }
    for (path, part) in parts {
        flatten(root, &part, &path, mark_required, lines);
    }
}

#[test]
fn every_schema_keeps_its_keys_types_and_values() {
    let released_schemas = files_in("release/schemas");
    assert_eq!(released_schemas.len(), 6);
    for path in released_schemas {
        let name = path.file_name().unwrap().to_str().unwrap();
        // A program relies on the keys that a report always has. An input may come to need fewer.
        let is_output = name.contains("report");
        let lines_of = |path: &Path| {
            let schema: Value = serde_json::from_str(&fs::read_to_string(path).unwrap()).unwrap();
            let mut lines = BTreeSet::new();
            flatten(&schema, &schema, "", is_output, &mut lines);
            lines
        };
        let present = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("schemas")
            .join(name);
        let released = lines_of(&path);
        assert!(released.len() > 20, "{name} was not understood");
        assert_keeps(name, &released, &lines_of(&present));
    }
}

/// Adds the path of each key in `value`, and `PATH=TEXT` for each string.
fn add_keys(value: &Value, path: &str, keys: &mut BTreeSet<String>) {
    keys.insert(path.to_owned());
    match value {
        Value::String(text) => _ = keys.insert(format!("{path}={text}")),
        Value::Array(items) => {
            for item in items {
                add_keys(item, &format!("{path}[]"), keys);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                add_keys(field, &format!("{path}.{key}"), keys);
            }
        }
        _ => {}
    }
}

#[test]
fn a_session_keeps_its_exit_codes_keys_and_finding_ids() {
    let project = repository("files");
    let answers = fs::read_to_string(fixture("release/answers.jsonl")).unwrap();
    for line in answers.lines() {
        let released: Value = serde_json::from_str(line).unwrap();
        let command = released["command"].as_str().unwrap();
        let output = shell(&project, command);
        assert_eq!(
            output.code.map(i64::from),
            released["exit"].as_i64(),
            "{command}\n{}\n{}",
            output.stdout,
            output.stderr
        );

        let mut present = BTreeSet::new();
        let mut documents = serde_json::Deserializer::from_str(&output.stdout).into_iter();
        if let Some(Ok(document)) = documents.next() {
            add_keys(&document, "", &mut present);
        }
        let keys = serde_json::from_value(released["keys"].clone()).unwrap();
        assert_keeps(command, &keys, &present);
    }
}
