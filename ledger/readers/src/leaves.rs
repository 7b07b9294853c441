//! What is left of a tree, as a list of paths with values.

use std::collections::HashSet;

use ledger_schemas::{Class, Group, Name};
use serde_json::Value;

use crate::tree::{self, Hidden, Object};
use crate::{json, phrase, python};

/// Keys below which each entry is an installed package.
pub(crate) const PACKAGE_LISTS: &str = "packages package_versions versions libraries library_versions libs lib_versions \
    dependencies deps pip pip_freeze pip_list pip_packages freeze installed installed_packages python_packages \
    requirements software software_versions frameworks pkgs";
const GPU_LISTS: &str =
    "gpus gpu devices cuda_devices gpu_info gpu_devices gpu_nvidia accelerators cards";
/// Keys that name an element of a list, in order of preference.
const LABELS: [&str; 8] = [
    "stage",
    "key",
    "name",
    "task",
    "metric",
    "label",
    "benchmark",
    "phase",
];
/// A longer list is kept as its length and digest, as is one with a longer list inside.
const LONGEST_LIST: usize = 128;
const LONGEST_INNER_LIST: usize = 8;
/// A wider map is data, such as a vocabulary, and is kept as a list is.
const WIDEST_MAP: usize = 5000;

/// What a leaf is to become.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    /// A known fact if it is one, and else whatever its name and value suggest.
    Guessed,
    /// A fact of this class, under its own name.
    Of(Class),
    /// A fact at exactly its path in this group, since its format or the user says so.
    In(Group),
}

/// A scalar, or a list without objects, and where it was.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Leaf {
    /// Never empty.
    pub path: Vec<String>,
    /// The same, as words.
    pub names: Vec<Name>,
    pub value: Value,
    pub fate: Fate,
}

impl Leaf {
    pub fn new(path: Vec<String>, value: Value) -> Self {
        let path = if path.is_empty() {
            vec!["value".to_owned()]
        } else {
            path
        };
        Self {
            names: path.iter().map(|key| Name::new(key)).collect(),
            path,
            value,
            fate: Fate::Guessed,
        }
    }

    pub fn key(&self) -> &str {
        &self.path[self.path.len() - 1]
    }

    pub fn name(&self) -> &Name {
        &self.names[self.names.len() - 1]
    }

    pub fn parent(&self) -> &[String] {
        &self.path[..self.path.len() - 1]
    }

    pub fn parent_names(&self) -> &[Name] {
        &self.names[..self.names.len() - 1]
    }

    pub fn dotted(&self) -> String {
        self.path.join(".")
    }
}

/// Appends the leaves of `value`, which lies at `path`.
pub(crate) fn flatten(
    path: &mut Vec<String>,
    value: Value,
    leaves: &mut Vec<Leaf>,
    hidden: &mut Hidden,
) {
    let children: Vec<(String, Value)> = match unfold(path, value, hidden) {
        Value::Object(fields) if fields.len() <= WIDEST_MAP => fields.into_iter().collect(),
        Value::Array(items) if items.iter().any(Value::is_object) => {
            labels(&items).into_iter().zip(items).collect()
        }
        value => return leaves.push(Leaf::new(path.clone(), bounded(value))),
    };
    for (key, child) in children {
        path.push(key);
        flatten(path, child, leaves, hidden);
        path.pop();
    }
}

/// Gives one shape to what harnesses write in many: a dictionary saved as text, packages, and devices.
fn unfold(path: &[String], value: Value, hidden: &mut Hidden) -> Value {
    let value = match value.as_str() {
        Some(text) if text.starts_with('{') && path.len() < json::DEPTH_LIMIT => {
            python::literal(text).unwrap_or(value)
        }
        _ => value,
    };
    let Some(key) = path.last() else {
        return value;
    };
    let name = Name::new(key);
    if name.is(PACKAGE_LISTS)
        && let Some(packages) = packages(&value)
    {
        // Where each was installed, and the like.
        hidden.put(key, &value);
        return packages.into();
    }
    if name.is(GPU_LISTS)
        && let Some(devices) = devices(&value)
    {
        return devices.into();
    }
    value
}

/// `2.11.0+cu130`, `v0.4`, `1.0rc1`.
pub(crate) fn is_version(text: &str) -> bool {
    let text = text.strip_prefix('v').unwrap_or(text);
    text.starts_with(|letter: char| letter.is_ascii_digit())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b".+-_!".contains(&byte))
}

/// A map from name to version, out of `pip freeze`, `pip list --format json` or a map of objects.
fn packages(value: &Value) -> Option<Object> {
    let items: Vec<Value> = match value {
        Value::String(text) => text
            .lines()
            .filter(|line| !line.trim().is_empty())
            .map(Value::from)
            .collect(),
        Value::Array(items) => items.clone(),
        Value::Object(map) if map.values().any(|package| package.get("version").is_some()) => {
            let version = |(name, package): (&String, &Value)| {
                (
                    name.clone(),
                    package.get("version").unwrap_or(package).clone(),
                )
            };
            return Some(map.iter().map(version).collect());
        }
        _ => return None,
    };
    let (mut packages, mut others) = (Object::new(), Vec::new());
    for item in items {
        match package(&item) {
            Some((name, version)) if !packages.contains_key(&name) => {
                _ = packages.insert(name, version)
            }
            _ => others.push(item),
        }
    }
    if packages.is_empty() {
        return None;
    }
    if !others.is_empty() {
        packages.insert("other lines".to_owned(), others.into());
    }
    Some(packages)
}

/// `torch==2.1`, or `{"name": "torch", "version": "2.1"}`.
fn package(item: &Value) -> Option<(String, Value)> {
    let Value::String(line) = item else {
        return Some((
            item["name"].as_str()?.to_owned(),
            item.get("version")?.clone(),
        ));
    };
    let (name, version) = ["==", " @ ", "=", " "]
        .iter()
        .find_map(|mark| line.trim().split_once(mark))?;
    let is_name = !name.is_empty()
        && name
            .chars()
            .all(|letter| letter.is_alphanumeric() || "._-".contains(letter));
    let is_pinned = is_version(version.trim()) || version.contains("://");
    (is_name && is_pinned).then(|| (name.to_owned(), version.trim().into()))
}

/// One object for each device, as one list for each field.
fn devices(value: &Value) -> Option<Object> {
    const MOST_DEVICES: usize = 1024;
    let is_numbered = |key: &String| key.ends_with(|letter: char| letter.is_ascii_digit());
    let devices: Vec<&Value> = match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(map) if map.keys().all(is_numbered) => map.values().collect(),
        _ => return None,
    };
    if devices.is_empty() || devices.len() > MOST_DEVICES {
        return None;
    }
    if value.is_object() && devices.iter().all(|device| device.is_string()) {
        return Some(Object::from_iter([(
            "names".into(),
            devices.into_iter().cloned().collect(),
        )]));
    }
    let mut fields = Object::new();
    for device in &devices {
        for key in device.as_object()?.keys() {
            fields
                .entry(key)
                .or_insert_with(|| devices.iter().map(|device| device[key].clone()).collect());
        }
    }
    Some(fields)
}

/// A name for each item that survives a change of order, if they have one; else its index.
fn labels(items: &[Value]) -> Vec<String> {
    for key in LABELS {
        let labels: Vec<&str> = items.iter().filter_map(|item| item[key].as_str()).collect();
        if labels.iter().collect::<HashSet<_>>().len() == items.len() {
            return labels.into_iter().map(str::to_owned).collect();
        }
    }
    (0..items.len()).map(|index| index.to_string()).collect()
}

/// The first number in `value` that is not finite, as it is spelt.
pub(crate) fn first_non_finite(value: &Value) -> Option<&str> {
    match value {
        Value::Array(items) => items.iter().find_map(first_non_finite),
        Value::Object(fields) => fields.values().find_map(first_non_finite),
        other => other
            .as_str()
            .filter(|text| text.parse::<f64>().is_ok_and(|number| !number.is_finite())),
    }
}

/// A value that is too large to show, as a digest. A number that is not finite must stay in sight.
fn bounded(value: Value) -> Value {
    let summary = match &value {
        // A long list of numbers may be a measurement, which is summed up later by its median.
        Value::Array(_) if holds_only_numbers(&value) => return value,
        Value::Array(items) if is_too_long(items) => summary(items),
        Value::Object(fields) => format!(
            "{} ({})",
            phrase::count(fields.len(), "value"),
            tree::digest_of(&value)
        ),
        _ => return value,
    };
    match first_non_finite(&value) {
        Some(spelling) => vec![summary, spelling.to_owned()].into(),
        None => summary.into(),
    }
}

/// A list that is too long to show, as its length and digest.
pub(crate) fn shortened(value: Value) -> Value {
    match &value {
        Value::Array(items) if is_too_long(items) => summary(items).into(),
        _ => value,
    }
}

fn is_too_long(items: &[Value]) -> bool {
    let mut inner_lists = items.iter().filter_map(Value::as_array);
    items.len() > LONGEST_LIST
        || inner_lists
            .any(|inner| inner.len() > LONGEST_INNER_LIST || inner.iter().any(Value::is_array))
}

fn holds_only_numbers(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().all(holds_only_numbers),
        other => other.is_number(),
    }
}

fn summary(items: &[Value]) -> String {
    let written = serde_json::to_string(items).unwrap_or_default();
    format!(
        "{} ({})",
        phrase::count(items.len(), "value"),
        phrase::short_digest(written)
    )
}
