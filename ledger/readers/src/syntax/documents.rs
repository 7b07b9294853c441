//! YAML and TOML, told apart by their first line.

use std::path::Path;

use ledger_schemas::json_number;
use serde_json::Value;
use yaml_rust2::{Yaml, YamlLoader};

use crate::error::{Problem, ReadError};
use crate::json;

/// Each alias of YAML is expanded in full, so that a few dozen can fill the memory.
const MOST_ALIASES: usize = 24;
/// A longer start of a line is a sentence, and not a key.
const MOST_WORDS_IN_A_KEY: usize = 4;

/// The documents in `text`, if it begins as YAML or TOML does.
pub(crate) fn parse(text: &str, path: &Path) -> Option<Result<Vec<Value>, ReadError>> {
    let first = text
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.starts_with('#'))?;
    let is_key = |key: &str| {
        key.split_whitespace().count() <= MOST_WORDS_IN_A_KEY && !key.contains([',', ';', '\t'])
    };
    let separator = first.find([':', '=']).filter(|&at| is_key(&first[..at]));
    match separator.map(|at| &first[at..]) {
        _ if first.starts_with('[') => Some(toml(text, path)),
        _ if first.starts_with("---") || first.starts_with("- ") || first.starts_with("%YAML") => {
            Some(yaml(text, path))
        }
        Some(rest) if rest.starts_with('=') => Some(toml(text, path)),
        Some(rest) if rest == ":" || rest.starts_with(": ") => Some(yaml(text, path)),
        _ => None,
    }
}

fn toml(text: &str, path: &Path) -> Result<Vec<Value>, ReadError> {
    fn convert(value: toml::Value) -> Value {
        match value {
            toml::Value::String(text) => text.into(),
            toml::Value::Integer(number) => number.into(),
            toml::Value::Float(number) => json_number(number),
            toml::Value::Boolean(flag) => flag.into(),
            toml::Value::Datetime(time) => time.to_string().into(),
            toml::Value::Array(items) => items.into_iter().map(convert).collect(),
            toml::Value::Table(table) => table
                .into_iter()
                .map(|(key, value)| (key, convert(value)))
                .collect(),
        }
    }
    match text.parse::<toml::Table>() {
        Ok(table) => Ok(vec![convert(table.into())]),
        Err(error) => {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            let line = 1 + memchr::memchr_iter(b'\n', before).count();
            Err(Problem::Syntax {
                syntax: "TOML",
                cause: error.message().to_owned(),
            }
            .at(path, line))
        }
    }
}

fn yaml(text: &str, path: &Path) -> Result<Vec<Value>, ReadError> {
    let invalid = |cause: String| Problem::Syntax {
        syntax: "YAML",
        cause,
    };
    // The parser recurses once for each level, which only indentation and these marks can open.
    let indentation = |line: &str| line.len() - line.trim_start_matches([' ', '-', '?', ':']).len();
    if let Some(index) = text
        .lines()
        .position(|line| indentation(line) > 2 * json::DEPTH_LIMIT)
    {
        return Err(invalid(format!(
            "it is nested more than {} levels deep",
            json::DEPTH_LIMIT
        ))
        .at(path, index + 1));
    }

    let words = text.split([' ', '[', '{', ',', ':', '\n', '\t']);
    let aliases =
        words.filter(|word| word.len() > 1 && word.starts_with('*') && !word.starts_with("**"));
    if aliases.count() > MOST_ALIASES {
        return Err(invalid(format!(
            "it has more than {MOST_ALIASES} aliases; save it as JSON"
        ))
        .in_file(path));
    }
    let documents = YamlLoader::load_from_str(text);
    let documents = documents
        .map_err(|error| invalid(error.info().to_owned()).at(path, error.marker().line()))?;
    let converted: Option<Vec<Value>> = documents
        .iter()
        .map(|document| from_yaml(document, 0))
        .collect();
    converted.ok_or_else(|| {
        invalid("a value does not fit its tag, or is nested too deep".to_owned()).in_file(path)
    })
}

fn from_yaml(value: &Yaml, depth: usize) -> Option<Value> {
    let inner = |value| from_yaml(value, depth + 1);
    Some(match value {
        _ if depth > json::DEPTH_LIMIT => return None,
        Yaml::Real(_) => json_number(value.as_f64()?),
        Yaml::Integer(number) => (*number).into(),
        Yaml::String(text) => text.as_str().into(),
        Yaml::Boolean(flag) => (*flag).into(),
        Yaml::Array(items) => items.iter().map(inner).collect::<Option<_>>()?,
        Yaml::Hash(map) => {
            let field = |(key, value)| Some((json::plain(&inner(key)?), inner(value)?));
            map.iter().map(field).collect::<Option<_>>()?
        }
        Yaml::Null => Value::Null,
        Yaml::Alias(_) | Yaml::BadValue => return None,
    })
}
