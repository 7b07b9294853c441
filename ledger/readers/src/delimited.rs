//! CSV and TSV with a header of names.

use std::path::Path;

use serde_json::Value;

use crate::name::Name;
use crate::reading::Reader;
use crate::rows::{self, Role};
use crate::{Problem, ReadError, json, phrase};

/// A table whose header has been read.
pub(crate) struct Table<'a> {
    records: csv::Reader<&'a [u8]>,
    keys: Vec<String>,
    delimiter: u8,
    /// Whether the header has a space after every delimiter. If not, an output's leading space is part of it.
    is_spaced: bool,
    lines_before: usize,
}

impl<'a> Table<'a> {
    /// `None` if the first line is no header. Prose has commas too, but spaces after them.
    pub fn open(text: &'a str) -> Option<Self> {
        // Excel may name the delimiter in a line of its own.
        let is_header = |line: &&str| {
            !line.trim().is_empty() && !line.starts_with('#') && !line.starts_with("sep=")
        };
        let header = text.lines().find(is_header)?;
        let count = |&mark: &u8| memchr::memchr_iter(mark, header.as_bytes()).count();
        let delimiter = [b',', b';', b'\t'].into_iter().max_by_key(count)?;
        let (before, body) = text.split_at(text.find(header)?);
        let mut builder = csv::ReaderBuilder::new();
        let mut records = builder
            .delimiter(delimiter)
            .flexible(true)
            .trim(csv::Trim::Headers)
            .from_reader(body.as_bytes());
        let keys: Vec<String> = records.headers().ok()?.iter().map(str::to_owned).collect();
        let is_single = keys.len() < 2;
        let is_spaced = !is_single
            && header
                .split(char::from(delimiter))
                .skip(1)
                .all(|key| key.starts_with(' '));
        let table = Self {
            records,
            keys,
            delimiter,
            is_spaced,
            lines_before: before.matches('\n').count(),
        };

        let is_name = |key: &String| {
            key.split(' ').count() <= 4
                && key.parse::<f64>().is_err()
                && !key.contains(['=', '{', '<', '#', '"'])
        };
        let is_prose = (is_single || header.contains(", ")) && !table.holds_values()
            || is_single && header.contains(' ');
        (!is_prose && table.keys.iter().all(is_name)).then_some(table)
    }

    /// Whether a column is named as scores, tokens or outputs are.
    pub fn holds_values(&self) -> bool {
        self.keys
            .iter()
            .any(|key| rows::role(&Name::new(key)) != Role::None)
    }

    pub fn read(mut self, reader: &mut Reader, path: &Path) -> Result<(), ReadError> {
        for record in self.records.records() {
            let record =
                record.map_err(|error| Problem::Malformed(error.to_string()).in_file(path))?;
            let line = self.lines_before
                + record
                    .position()
                    .map_or(1, |position| position.line() as usize);
            if record.iter().all(|field| field.trim().is_empty()) {
                continue;
            }
            if record.len() != self.keys.len() {
                let (found, wanted) = (phrase::count(record.len(), "field"), self.keys.len());
                return Err(Problem::Malformed(format!(
                    "the row has {found}, and the header {wanted}"
                ))
                .at(path, line));
            }
            let fields = record.iter().map(|field| {
                field
                    .strip_prefix(' ')
                    .filter(|_| self.is_spaced)
                    .unwrap_or(field)
            });
            let row = self
                .keys
                .iter()
                .cloned()
                .zip(fields.map(|field| cell(field, self.delimiter)));
            let row = row.filter(|(key, _)| !key.is_empty());
            reader
                .value(row.collect())
                .map_err(|problem| problem.at(path, line))?;
        }
        Ok(())
    }
}

fn cell(field: &str, delimiter: u8) -> Value {
    let bare = field.trim().replace('−', "-");
    // Where commas do not part the fields, they are the decimal mark.
    let bare = if delimiter == b';' && !bare.starts_with('[') {
        bare.replacen(',', ".", 1)
    } else {
        bare
    };
    match bare.to_ascii_lowercase().as_str() {
        "" => Value::Null,
        "true" => true.into(),
        "false" => false.into(),
        "nan" => "NaN".into(),
        _ => json::printed_list(&bare)
            .or_else(|| json::parse(&bare).ok().filter(Value::is_number))
            .unwrap_or(field.into()),
    }
}
