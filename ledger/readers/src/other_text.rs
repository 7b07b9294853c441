//! Files that are not JSON: lock files, device reports, tables, TOML and YAML.

use std::path::Path;

use ledger_schemas::PRODUCER_LOCK;
use serde_json::{Map, Value};
use yaml_rust2::{Yaml, YamlLoader};

use crate::delimited::Table;
use crate::reading::Reader;
use crate::{Problem, ReadError, device, facts, json, locks, phrase, records, rows};

/// The `producer` of what `nvidia-smi` and its like print.
pub(crate) const PRODUCER_DEVICE: &str = "device report";
/// Each alias of YAML is expanded in full, so that a few dozen can fill the memory.
const MOST_ALIASES: usize = 24;

pub(crate) fn read(text: &str, reader: &mut Reader, path: &Path) -> Result<(), ReadError> {
    let in_file = |problem: Problem| problem.in_file(path);
    if text.starts_with("version https://git-lfs") {
        return Err(in_file(Problem::LfsPointer));
    }
    if lock(text, reader).map_err(in_file)? {
        return Ok(());
    }
    let settings = toml(text).or_else(|| yaml(text)).filter(describes_a_run);
    if let Some(document) = settings.filter(|_| !is_collect_env(text)) {
        return reader.document(document).map_err(in_file);
    }
    // A device report that is pasted in a cell or a field must not pass for the whole file.
    let table = Table::open(text);
    if !table.as_ref().is_some_and(Table::holds_values) {
        if let Some(index) = text
            .lines()
            .position(|line| records::opens_json(line.as_bytes()))
        {
            return Err(Problem::TextBeforeJson.at(path, index + 1));
        }
        if let Some(facts) = device::report(text) {
            reader.reading.set_facts(facts, PRODUCER_DEVICE);
            return Ok(());
        }
    }
    table
        .ok_or_else(|| in_file(Problem::Unrecognised))?
        .read(reader, path)
}

/// Reads `text` if it is a lock file.
pub(crate) fn lock(text: &str, reader: &mut Reader) -> Result<bool, Problem> {
    let Some(lock) = locks::parse_lock(text) else {
        return Ok(false);
    };
    let lock = lock.map_err(|error| Problem::Malformed(error.to_string()))?;
    let manifest = &mut reader.reading.run.manifest;
    manifest.facts = lock.facts();
    manifest
        .facts
        .set("locks.file.sha256", phrase::sha256(text));
    manifest.producer = PRODUCER_LOCK.to_owned();
    Ok(true)
}

/// The output of `collect_env` may be valid YAML.
fn is_collect_env(text: &str) -> bool {
    text.contains("Is debug build") && device::report(text).is_some()
}

/// Much prose is valid YAML, so a file must name something that runs have.
fn describes_a_run(document: &Map<String, Value>) -> bool {
    let mut leaves = Vec::new();
    let document = Value::from(document.clone());
    let has_values = rows::holds_values(&document);
    facts::flatten(&mut Vec::new(), document, &mut leaves);
    let is_known = |leaf| {
        facts::known_path(leaf)
            .is_some_and(|path| !path.starts_with("packages.") || leaf.path.len() > 1)
    };
    has_values
        || (leaves.iter().any(is_known)
            && leaves
                .iter()
                .all(|leaf| leaf.path[0].split(' ').count() <= 4))
}

fn toml(text: &str) -> Option<Map<String, Value>> {
    fn convert(value: toml::Value) -> Value {
        match value {
            toml::Value::String(text) => text.into(),
            toml::Value::Integer(number) => number.into(),
            toml::Value::Float(number) => ledger_schemas::json_number(number),
            toml::Value::Boolean(flag) => flag.into(),
            toml::Value::Datetime(time) => time.to_string().into(),
            toml::Value::Array(items) => items.into_iter().map(convert).collect(),
            toml::Value::Table(table) => table
                .into_iter()
                .map(|(key, value)| (key, convert(value)))
                .collect(),
        }
    }
    Some(
        text.parse::<toml::Table>()
            .ok()?
            .into_iter()
            .map(|(key, value)| (key, convert(value)))
            .collect(),
    )
}

fn yaml(text: &str) -> Option<Map<String, Value>> {
    fn convert(value: &Yaml) -> Value {
        match value {
            Yaml::Real(_) => value
                .as_f64()
                .map_or(Value::Null, ledger_schemas::json_number),
            Yaml::Integer(number) => (*number).into(),
            Yaml::String(text) => text.as_str().into(),
            Yaml::Boolean(flag) => (*flag).into(),
            Yaml::Array(items) => items.iter().map(convert).collect(),
            Yaml::Hash(map) => map
                .iter()
                .map(|(key, value)| (json::plain(&convert(key)), convert(value)))
                .collect(),
            Yaml::Alias(_) | Yaml::Null | Yaml::BadValue => Value::Null,
        }
    }
    // The parser recurses once for each level, which only indentation and these marks can open.
    let is_deep = |line: &str| {
        line.len() - line.trim_start_matches([' ', '-', '?', ':']).len() > 2 * json::DEPTH_LIMIT
    };
    let aliases = text
        .split([' ', '[', ',', '\n'])
        .filter(|word| word.len() > 1 && word.starts_with('*'))
        .count();
    if aliases > MOST_ALIASES || text.lines().any(is_deep) {
        return None;
    }
    match convert(YamlLoader::load_from_str(text).ok()?.first()?) {
        Value::Object(document) => Some(document),
        _ => None,
    }
}
