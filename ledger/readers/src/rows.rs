//! The rows of a home-made file: their values become sequences, and their other fields facts.

mod calls;
mod column;
mod describe;
mod fields;
mod harvest;
mod identity;
mod roles;
mod sequences;
mod shapes;
mod table;

use std::collections::BTreeSet;

use ledger_schemas::{FieldHints, Sequence};
use serde_json::{Map, Value};

pub(crate) use self::calls::median;
use self::harvest::Harvester;
pub(crate) use self::harvest::{Found, Kind};
pub(crate) use self::identity::is_id;
pub(crate) use self::roles::{Role, role};
pub(crate) use self::sequences::combine;
pub(crate) use self::shapes::{holds_own_values, holds_values, looks_like_scores, transpose};
use self::table::Table;
use crate::name::Name;
use crate::reading::Reading;
use crate::wire::Message;
use crate::{Problem, json};

type Object = Map<String, Value>;

/// Keys that say which kind of record a line of a log is.
const KIND_KEYS: [&str; 6] = [
    "record_type",
    "record",
    "event_type",
    "event",
    "type",
    "kind",
];
/// Kinds of record that describe the whole run.
const HEADERS: &str = "meta metadata header footer manifest config env environment run run_start run_end start end \
    begin done summary run_info provenance final";
/// Rows of more shapes than this share the last table.
const MOST_TABLES: usize = 32;

/// Collects the rows of one file.
pub(crate) struct Rows<'a> {
    harvester: Harvester<'a>,
    hints: &'a FieldHints,
    tables: Vec<Table>,
    columns_seen: BTreeSet<&'static str>,
}

impl<'a> Rows<'a> {
    pub fn new(hints: &'a FieldHints) -> Self {
        Self {
            harvester: Harvester::new(hints),
            hints,
            tables: Vec::new(),
            columns_seen: BTreeSet::new(),
        }
    }

    /// Whether a line that parses in the exchange format is wholly understood that way.
    pub fn is_plain(&mut self, sequence: &Sequence, is_sole: bool) -> bool {
        // A file's only record is a manifest, where it has blocks of other fields.
        if is_sole && sequence.extra.values().any(Value::is_object) {
            return false;
        }
        let has_scores = sequence.logprobs.is_some() || sequence.logprob_sum.is_some();
        let has_output = sequence.id.is_some()
            && (crate::readouts::has_values(sequence)
                || sequence.error.is_some() && sequence.extra.is_empty());
        let adds_nothing = |(key, value): (&String, &Value)| match self.harvester.role(key) {
            Role::None => {
                (has_scores && !holds_values(value)) || !(value.is_object() || value[0].is_object())
            }
            Role::Output | Role::Finish => has_scores,
            _ => value.is_null(),
        };
        let mut hinted = self
            .hints
            .id
            .iter()
            .chain(&self.hints.scores)
            .filter_map(|path| path.split('.').next());
        let is_hinted = hinted.any(|key| sequence.extra.contains_key(key));
        let lacks_prompt = sequence.prompt.is_none() && sequence.prompt_token_ids.is_none();
        let hides_prompt = lacks_prompt
            && !sequence.extra.is_empty()
            && crate::wire::request::Request::new(&sequence.extra).has_prompt();
        (has_scores || has_output || sequence.origin.is_some())
            && !is_hinted
            && !hides_prompt
            && sequence.extra.iter().all(adds_nothing)
    }

    /// Whether an earlier line had this bulky field as the exchange format has it.
    pub fn has_column(&self, field: &str) -> bool {
        self.columns_seen.contains(field)
    }

    /// Takes a line of the exchange format.
    pub fn push_plain(&mut self, sequence: Sequence) {
        let columns = [
            (
                "logprobs",
                sequence
                    .logprobs
                    .as_ref()
                    .is_some_and(|scores| !scores.is_empty()),
            ),
            (
                "top_logprobs",
                sequence
                    .top_logprobs
                    .as_ref()
                    .is_some_and(|top| top.at(0).len() > 0),
            ),
            ("token_ids", sequence.token_ids.is_some()),
            ("prompt_token_ids", sequence.prompt_token_ids.is_some()),
            ("logprob_sum", sequence.logprob_sum.is_some()),
        ];
        self.columns_seen.extend(
            columns
                .into_iter()
                .filter(|(_, is_there)| *is_there)
                .map(|(field, _)| field),
        );
        let mut fields = sequence.extra.clone();
        if !fields.is_empty() {
            fields.extend(sequence.id.clone().map(|id| ("id".to_owned(), id.into())));
        }
        self.plain_table().push_whole(fields, sequence);
    }

    fn plain_table(&mut self) -> &mut Table {
        let index = self
            .tables
            .iter()
            .position(|table| table.is_plain)
            .unwrap_or_else(|| {
                self.tables.push(Table::plain());
                self.tables.len() - 1
            });
        &mut self.tables[index]
    }

    /// Takes a line of a log, whose `reply` may have been taken out already. A header or footer is given back.
    pub fn push_line(
        &mut self,
        mut row: Object,
        reply: Option<Message>,
    ) -> Result<Option<Object>, Problem> {
        let kind_key = KIND_KEYS
            .into_iter()
            .find(|key| row.get(*key).is_some_and(Value::is_string));
        let kind = kind_key
            .map(|key| json::plain(&row[key]))
            .unwrap_or_default();
        if reply.is_none() && Name::new(&kind).is(HEADERS) {
            kind_key.and_then(|key| row.remove(key));
            return Ok(Some(row));
        }
        let keys: BTreeSet<String> = row.keys().cloned().collect();
        let is_lost_readout = row.get("logprobs") == Some(&Value::Null) && row.contains_key("id");
        let found = self.harvester.row(&mut row, reply)?;
        if is_lost_readout && found.len() == 1 && self.tables.iter().all(|table| table.is_plain) {
            self.plain_table().push(row, []);
            return Ok(None);
        }
        let index = self
            .tables
            .iter()
            .position(|table| table.takes(&kind, &keys, &found));
        let index = index.unwrap_or_else(|| {
            if self.tables.len() < MOST_TABLES {
                self.tables.push(Table::of_lines(kind, keys));
            }
            self.tables.len() - 1
        });
        self.tables[index].push(row, found);
        Ok(None)
    }

    /// Takes the rows of a list that lies at `path` in a document.
    pub fn push_list(&mut self, path: &[String], rows: Vec<Object>) -> Result<(), Problem> {
        let mut table = Table::at(path.to_vec());
        for (index, mut row) in rows.into_iter().enumerate() {
            let found = self
                .harvester
                .row(&mut row, None)
                .map_err(|problem| match problem {
                    Problem::Field { field, complaint } => {
                        Problem::field(&format!("{}[{index}].{field}", path.join(".")), complaint)
                    }
                    other => other,
                })?;
            table.push(row, found);
        }
        self.tables.push(table);
        Ok(())
    }

    /// Takes the values that a document holds outside its lists of rows.
    pub fn push_document(&mut self, document: &mut Object, is_row: bool) -> Result<(), Problem> {
        let found = self.harvester.document(document, is_row)?;
        if !found.is_empty() {
            let is_key = |key: &String| is_id(&Name::new(key)) || self.hints.id.contains(key);
            let ids = document
                .iter()
                .filter(|(key, value)| is_key(key) && !value.is_object());
            let mut table = Table::at(Vec::new());
            table.push(
                ids.map(|(key, value)| (key.clone(), value.clone()))
                    .collect(),
                found,
            );
            self.tables.push(table);
        }
        Ok(())
    }

    /// Takes out the lines that proved to be alone of their kind and to hold no values: headers without a mark.
    pub fn take_loners(&mut self) -> Vec<Object> {
        self.tables
            .extract_if(.., |table| table.is_loner())
            .filter_map(|table| table.first_row)
            .collect()
    }

    /// Adds the sequences, facts and notes of every table to `reading`.
    pub fn finish(self, reading: &mut Reading) -> Result<(), Problem> {
        reading
            .run
            .manifest
            .notes
            .extend(self.harvester.notes.into_values());
        reading.met_hints = self.harvester.met_hints;
        let mut parts = Vec::new();
        for table in self.tables {
            parts.push((table.name(), table.finish(self.hints, reading)?));
        }
        reading.run.readouts = ledger_schemas::Readouts::Held(sequences::combine(parts));
        Ok(())
    }
}
