//! Files that are not JSON: lock files, device reports, tables, TOML and YAML.

use std::path::Path;

use ledger_schemas::PRODUCER_LOCK;
use serde_json::{Map, Value};
use yaml_rust2::{Yaml, YamlLoader};

use crate::name::Name;
use crate::reading::Reader;
use crate::rows::{self, Role};
use crate::{Problem, ReadError, device, facts, json, locks, phrase};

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
    let report = device::report(text).filter(|_| settings.is_none() || text.contains("Is debug build"));
    if let Some(facts) = report {
        reader.reading.set_facts(facts, PRODUCER_DEVICE);
        return Ok(());
    }
    match settings {
        Some(document) => reader.document(document).map_err(in_file),
        None => table(text, reader, path),
    }
}

/// Reads `text` if it is a lock file.
pub(crate) fn lock(text: &str, reader: &mut Reader) -> Result<bool, Problem> {
    let Some(lock) = locks::parse_lock(text) else { return Ok(false) };
    let lock = lock.map_err(|error| Problem::Malformed(error.to_string()))?;
    let manifest = &mut reader.reading.run.manifest;
    manifest.facts = lock.facts();
    manifest.facts.set("locks.file.sha256", phrase::sha256(text));
    manifest.producer = PRODUCER_LOCK.to_owned();
    Ok(true)
}

/// Much prose is valid YAML, so a file must name something that runs have.
fn describes_a_run(document: &Map<String, Value>) -> bool {
    let mut leaves = Vec::new();
    let document = Value::from(document.clone());
    let has_values = rows::holds_values(&document);
    facts::flatten(&mut Vec::new(), document, &mut leaves);
    let is_known =
        |leaf| facts::known_path(leaf).is_some_and(|path| !path.starts_with("packages.") || leaf.path.len() > 1);
    has_values || (leaves.iter().any(is_known) && leaves.iter().all(|leaf| leaf.path[0].split(' ').count() <= 4))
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
            toml::Value::Table(table) => table.into_iter().map(|(key, value)| (key, convert(value))).collect(),
        }
    }
    Some(text.parse::<toml::Table>().ok()?.into_iter().map(|(key, value)| (key, convert(value))).collect())
}

fn yaml(text: &str) -> Option<Map<String, Value>> {
    fn convert(value: &Yaml) -> Value {
        match value {
            Yaml::Real(_) => value.as_f64().map_or(Value::Null, ledger_schemas::json_number),
            Yaml::Integer(number) => (*number).into(),
            Yaml::String(text) => text.as_str().into(),
            Yaml::Boolean(flag) => (*flag).into(),
            Yaml::Array(items) => items.iter().map(convert).collect(),
            Yaml::Hash(map) => map.iter().map(|(key, value)| (json::plain(&convert(key)), convert(value))).collect(),
            Yaml::Alias(_) | Yaml::Null | Yaml::BadValue => Value::Null,
        }
    }
    // The parser recurses once for each level, which only indentation and these marks can open.
    let is_deep = |line: &str| line.len() - line.trim_start_matches([' ', '-', '?', ':']).len() > 2 * json::DEPTH_LIMIT;
    let aliases = text.split([' ', '[', ',', '\n']).filter(|word| word.len() > 1 && word.starts_with('*')).count();
    if aliases > MOST_ALIASES || text.lines().any(is_deep) {
        return None;
    }
    match convert(YamlLoader::load_from_str(text).ok()?.first()?) {
        Value::Object(document) => Some(document),
        _ => None,
    }
}

/// CSV or TSV with a header of names. Prose has commas too, but spaces after them.
fn table(text: &str, reader: &mut Reader, path: &Path) -> Result<(), ReadError> {
    let header = text.lines().find(|line| !line.trim().is_empty() && !line.starts_with('#')).unwrap_or_default();
    let delimiter =
        [b',', b';', b'\t'].into_iter().max_by_key(|&mark| memchr::memchr_iter(mark, header.as_bytes()).count());
    let delimiter = delimiter.unwrap_or(b',');
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).flexible(true).trim(csv::Trim::Headers);
    let start = text.find(header).unwrap_or_default();
    let mut table = builder.from_reader(&text.as_bytes()[start..]);
    let keys: Vec<String> = table.headers().into_iter().flatten().map(str::to_owned).collect();
    let is_name = |key: &String| {
        key.split(' ').count() <= 4 && key.parse::<f64>().is_err() && !key.contains(['=', '{', '<', '#', '"'])
    };
    let is_telling = |key: &String| rows::role(&Name::new(key)) != Role::None;
    let is_prose = (keys.len() < 2 || header.contains(", ")) && !keys.iter().any(is_telling);
    if is_prose || (keys.len() < 2 && header.contains(' ')) || !keys.iter().all(is_name) {
        return Err(Problem::Unrecognised.in_file(path));
    }
    let skipped = text[..start].matches('\n').count();
    for record in table.records() {
        let record = record.map_err(|error| Problem::Malformed(error.to_string()).in_file(path))?;
        let line = skipped + record.position().map_or(1, |position| position.line() as usize);
        if record.iter().all(|field| field.trim().is_empty()) {
            continue;
        }
        if record.len() != keys.len() {
            let message =
                format!("the row has {}, and the header {}", phrase::count(record.len(), "field"), keys.len());
            return Err(Problem::Malformed(message).at(path, line));
        }
        let row = keys
            .iter()
            .cloned()
            .zip(record.iter().map(|field| cell(field, delimiter)))
            .filter(|(key, _)| !key.is_empty());
        reader.value(row.collect()).map_err(|problem| problem.at(path, line))?;
    }
    Ok(())
}

fn cell(field: &str, delimiter: u8) -> Value {
    let bare = field.trim().replace('−', "-");
    // Where commas do not part the fields, they are the decimal mark.
    let bare = if delimiter == b';' && !bare.starts_with('[') { bare.replacen(',', ".", 1) } else { bare };
    match bare.to_ascii_lowercase().as_str() {
        "" => Value::Null,
        "true" => true.into(),
        "false" => false.into(),
        "nan" => "NaN".into(),
        _ => {
            let python =
                if bare.starts_with('[') { bare.replace("nan", "NaN").replace("inf", "Infinity") } else { bare };
            json::parse(&python).ok().filter(|value| value.is_number() || value.is_array()).unwrap_or(field.into())
        }
    }
}
