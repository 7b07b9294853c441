//! A JSON tree as a list of paths with values.

use serde_json::{Map, Value};

use super::values::is_version;
use crate::name::Name;
use crate::{json, phrase};

/// Keys below which each entry is an installed package.
const PACKAGE_LISTS: &str = "packages package_versions versions libraries library_versions libs lib_versions \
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
/// A longer list is kept as its length and digest.
const LONGEST_LIST: usize = 128;
/// A wider map is data, such as a vocabulary, and is kept as a list is.
const WIDEST_MAP: usize = 5000;

/// A scalar, or a list without objects, and where it was.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Leaf {
    /// Never empty.
    pub path: Vec<String>,
    pub value: Value,
}

impl Leaf {
    pub fn key(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }

    pub fn names(&self) -> Vec<Name> {
        self.path.iter().map(|key| Name::new(key)).collect()
    }

    pub fn parent(&self) -> &[String] {
        &self.path[..self.path.len() - 1]
    }

    pub fn dotted(&self) -> String {
        self.path.join(".")
    }
}

/// Appends the leaves of `value`, which lies at `path`.
pub(crate) fn flatten(path: &mut Vec<String>, value: Value, leaves: &mut Vec<Leaf>) {
    let name = Name::new(path.last().map_or("", String::as_str));
    let value = match value {
        Value::String(text) if path.len() < json::DEPTH_LIMIT => {
            embedded(&text).unwrap_or(text.into())
        }
        other => other,
    };
    let value = match value {
        value if name.is(PACKAGE_LISTS) => packages(&value).map_or(value, Value::Object),
        value if name.is(GPU_LISTS) => devices(&value).map_or(value, Value::Object),
        value => value,
    };
    let value = match value {
        Value::Object(mut fields) if fields.len() > WIDEST_MAP => {
            fields.sort_keys();
            fields
                .into_iter()
                .map(|(key, value)| vec![key.into(), value])
                .collect()
        }
        value => value,
    };
    let children: Vec<(String, Value)> = match value {
        Value::Object(fields) => fields.into_iter().collect(),
        Value::Array(items) if items.iter().any(Value::is_object) => {
            labels(&items).into_iter().zip(items).collect()
        }
        value => {
            let path = if path.is_empty() {
                vec!["value".into()]
            } else {
                path.clone()
            };
            return leaves.push(Leaf {
                path,
                value: bounded(value),
            });
        }
    };
    for (key, child) in children {
        path.push(key);
        flatten(path, child, leaves);
        path.pop();
    }
}

/// Whether the entries below a key of this name are packages.
pub(super) fn is_package_list(name: &Name) -> bool {
    name.is(PACKAGE_LISTS)
}

/// An object that was saved as a string, as JSON or as Python prints a dictionary.
fn embedded(text: &str) -> Option<Value> {
    if !(text.ends_with('}') && (text.starts_with("{\"") || text.starts_with("{'") || text == "{}"))
    {
        return None;
    }
    let python = || {
        text.replace('\'', "\"")
            .replace(": True", ": true")
            .replace(": False", ": false")
            .replace(": None", ": null")
    };
    json::parse(text).or_else(|_| json::parse(&python())).ok()
}

/// A map from name to version, out of `pip freeze`, `pip list --format json` or a map of objects.
fn packages(value: &Value) -> Option<Map<String, Value>> {
    let pin = |line: &str| {
        let (name, version) = ["==", " @ ", "=", " "]
            .iter()
            .find_map(|mark| line.trim().split_once(mark))?;
        let is_name = !name.is_empty()
            && name
                .chars()
                .all(|letter| letter.is_alphanumeric() || "._-".contains(letter));
        (is_name && (is_version(version.trim()) || version.contains("://")))
            .then(|| (name.to_owned(), version.trim().into()))
    };
    let item = |item: &Value| match item {
        Value::String(line) => pin(line),
        other => Some((
            other.get("name")?.as_str()?.to_owned(),
            other.get("version")?.clone(),
        )),
    };
    let found: Map<String, Value> = match value {
        Value::String(text) => text.lines().filter_map(pin).collect(),
        Value::Array(items) => items.iter().filter_map(item).collect(),
        Value::Object(map) => map
            .iter()
            .map(|(name, v)| (name.clone(), v.get("version").unwrap_or(v).clone()))
            .collect(),
        _ => return None,
    };
    Some(found).filter(|found| !found.is_empty())
}

/// One object for each device, as one list for each field.
fn devices(value: &Value) -> Option<Map<String, Value>> {
    let is_numbered = |key: &String| key.ends_with(|letter: char| letter.is_ascii_digit());
    let devices: Vec<&Value> = match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(map) if map.keys().all(is_numbered) => map.values().collect(),
        _ => return None,
    };
    if devices.iter().all(|device| device.is_string()) && value.is_object() {
        return Some(Map::from_iter([(
            "names".into(),
            devices.into_iter().cloned().collect(),
        )]));
    }
    let fields = devices
        .first()?
        .as_object()?
        .iter()
        .filter(|(_, value)| !value.is_object());
    Some(
        fields
            .map(|(key, _)| {
                (
                    key.clone(),
                    devices.iter().map(|device| device[key].clone()).collect(),
                )
            })
            .collect(),
    )
}

/// A name for each item that survives a change of order, if they have one; else its index.
fn labels(items: &[Value]) -> Vec<String> {
    let by = |key: &&str| {
        let labels: Vec<String> = items
            .iter()
            .map(|item| item[key].as_str().map(str::to_owned))
            .collect::<Option<_>>()?;
        (labels
            .iter()
            .collect::<std::collections::HashSet<_>>()
            .len()
            == labels.len())
        .then_some(labels)
    };
    LABELS
        .iter()
        .find_map(by)
        .unwrap_or_else(|| (0..items.len()).map(|index| index.to_string()).collect())
}

/// A list that is too long or deep to show, as a digest. Numbers that are not finite must stay in sight.
fn bounded(value: Value) -> Value {
    fn non_finite(value: &Value) -> Option<&Value> {
        match value {
            Value::Array(items) => items.iter().find_map(non_finite),
            other => {
                matches!(other.as_str(), Some("NaN" | "Infinity" | "-Infinity")).then_some(other)
            }
        }
    }
    let is_deep = |item: &Value| {
        item.as_array()
            .is_some_and(|inner| inner.iter().any(Value::is_array) || inner.len() > 8)
    };
    match &value {
        Value::Array(items) if items.len() > LONGEST_LIST || items.iter().any(is_deep) => {
            let digest = format!(
                "{} ({})",
                phrase::count(items.len(), "value"),
                phrase::short_digest(value.to_string())
            );
            non_finite(&value).map_or(digest.clone().into(), |bad| {
                vec![digest.into(), bad.clone()].into()
            })
        }
        _ => value,
    }
}
