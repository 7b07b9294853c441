//! The general reader, for files of no known format.
//!
//! `finder` finds the tables of rows in a document. `values` takes the scores and outputs out of each row, by the
//! roles that `roles` gives its fields. What is left of the rows is held as columns (`table`). Once all are in,
//! `identity` names the rows, `sequences` settles the values, and `columns` makes results, facts or residue of the rest.

mod calls;
mod column;
mod columns;
mod finder;
mod finish;
mod identity;
mod lists;
mod results;
mod roles;
mod sequences;
mod table;
mod values;

use std::collections::{BTreeSet, HashMap};

use ledger_schemas::{FieldHints, Name, Readouts, Sequence, join_sequences};
use serde_json::Value;

pub(crate) use self::finish::RowIds;
use self::roles::Role;
pub(crate) use self::roles::{holds_values, looks_like_scores, names_values};
use self::table::Table;
use self::values::{RowReader, RowValues};
use crate::draft::Draft;
use crate::error::Problem;
use crate::tree::{Hidden, Object};
use crate::wire::Message;
use crate::{hints, json, readouts};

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
/// More lines of one such kind are rows after all.
const MOST_HEADERS: usize = 16;
/// Lines of more shapes than this share the last table.
const MOST_TABLES: usize = 32;

/// Collects the rows of one file.
pub(crate) struct Rows<'a> {
    hints: &'a FieldHints,
    reader: RowReader<'a>,
    tables: Vec<Table>,
    headers_by_kind: HashMap<String, usize>,
    /// The bulky fields that earlier lines had as the exchange format has them.
    exchange_fields: BTreeSet<&'static str>,
}

impl<'a> Rows<'a> {
    pub fn new(hints: &'a FieldHints) -> Self {
        let (tables, headers_by_kind, exchange_fields) = Default::default();
        Self {
            hints,
            reader: RowReader::new(hints),
            tables,
            headers_by_kind,
            exchange_fields,
        }
    }

    /// Whether any row has held a server's reply.
    pub fn has_replies(&self) -> bool {
        self.reader.has_replies
    }

    /// Whether any row has had a field that the user named as its scores.
    pub fn has_named_scores(&self) -> bool {
        self.reader.has_named_scores
    }

    /// Whether a line that parses in the exchange format has no value that the format would miss.
    pub fn is_exchange(&mut self, sequence: &Sequence, is_only_record: bool) -> bool {
        let has_scores = sequence.logprobs.is_some() || sequence.logprob_sum.is_some();
        let is_lost = sequence.error.is_some() && sequence.extra.is_empty();
        let has_output = sequence.id.is_some() && (readouts::has_values(sequence) || is_lost);
        let has_prompt = sequence.prompt.is_some() || sequence.prompt_token_ids.is_some();
        let FieldHints {
            id,
            prompt,
            output,
            scores,
            ..
        } = self.hints;
        let adds_nothing = |(key, value): (&String, &Value)| {
            let starts_a_hint = |hint: &String| {
                hint.split('.')
                    .next()
                    .is_some_and(|start| start.eq_ignore_ascii_case(key))
            };
            if [id, prompt, output, scores]
                .into_iter()
                .flatten()
                .any(starts_a_hint)
            {
                return false;
            }
            let is_block = value.is_object() || value[0].is_object();
            match self.reader.roles.of(key) {
                // A file's only record is a manifest, where it has blocks of other fields.
                _ if is_only_record && value.is_object() => false,
                _ if value.is_null() => true,
                Role::Prompt(_) => has_prompt || value.is_number(),
                Role::None if key == "request" => has_prompt,
                Role::None => {
                    if is_block {
                        has_scores && !holds_values(value)
                    } else {
                        !looks_like_scores(key, value) || has_scores
                    }
                }
                Role::Output | Role::Finish => has_scores,
                _ => false,
            }
        };
        let is_demoted = |key: &str| {
            hints::is_named(&self.hints.residue, key) || hints::is_named(&self.hints.metrics, key)
        };
        let is_overruled = is_demoted("text") || is_demoted("logprobs");
        (has_scores || has_output || sequence.origin.is_some())
            && !is_overruled
            && sequence.extra.iter().all(adds_nothing)
    }

    /// Whether an earlier line had this bulky field as the exchange format has it.
    pub fn has_exchange_field(&self, field: &str) -> bool {
        self.exchange_fields.contains(field)
    }

    /// Takes a line of the exchange format.
    pub fn push_exchange(&mut self, sequence: Sequence) {
        let fields = [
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
        self.exchange_fields.extend(
            fields
                .into_iter()
                .filter(|(_, is_there)| *is_there)
                .map(|(field, _)| field),
        );
        self.exchange_table().push_sequence(sequence);
    }

    fn exchange_table(&mut self) -> &mut Table {
        let index = self
            .tables
            .iter()
            .position(|table| table.is_exchange)
            .unwrap_or(self.tables.len());
        if index == self.tables.len() {
            self.tables.push(Table::of_exchange());
        }
        &mut self.tables[index]
    }

    /// Takes a line of a log, whose `reply` may have been taken out already.
    pub fn push_line(
        &mut self,
        mut row: Object,
        reply: Option<Message>,
        draft: &mut Draft,
    ) -> Result<(), Problem> {
        let kind_key = KIND_KEYS
            .into_iter()
            .find(|key| row.get(*key).is_some_and(Value::is_string));
        let kind = kind_key
            .map(|key| json::plain(&row[key]))
            .unwrap_or_default();
        if let Some(key) = kind_key.filter(|_| reply.is_none() && Name::new(&kind).is(HEADERS)) {
            let headers = self.headers_by_kind.entry(kind.clone()).or_default();
            *headers += 1;
            if *headers <= MOST_HEADERS {
                draft.hidden.take(&mut row, key);
                return self.push_document(row, draft);
            }
        }

        let keys: BTreeSet<String> = row.keys().cloned().collect();
        let is_lost_readout = row.get("logprobs") == Some(&Value::Null) && row.contains_key("id");
        let values = self.reader.row(&mut row, reply, &mut draft.hidden)?;
        if is_lost_readout
            && values.found.len() == 1
            && self.tables.iter().all(|table| table.is_exchange)
        {
            self.exchange_table().push(row, RowValues::default());
            return Ok(());
        }
        let fitting = self
            .tables
            .iter()
            .position(|table| table.takes(&kind, &keys, &values.found));
        if fitting.is_none() && self.tables.len() < MOST_TABLES {
            self.tables.push(Table::of_lines(kind, keys));
        }
        let index = fitting.unwrap_or(self.tables.len() - 1);
        self.tables[index].push(row, values);
        Ok(())
    }

    /// Takes the rows of a list that lay at `path` in a document.
    pub fn push_list(
        &mut self,
        path: Vec<String>,
        rows: Vec<Object>,
        hidden: &mut Hidden,
    ) -> Result<(), Problem> {
        let mut table = Table::at(path);
        for (index, mut row) in rows.into_iter().enumerate() {
            let values =
                self.reader
                    .row(&mut row, None, hidden)
                    .map_err(|problem| match problem {
                        Problem::Field { field, complaint } => Problem::field(
                            &format!("{}[{index}].{field}", table.path.join(".")),
                            complaint,
                        ),
                        other => other,
                    })?;
            table.push(row, values);
        }
        self.tables.push(table);
        Ok(())
    }

    /// Takes an object that describes the whole run. It may hold tables, and values of its own.
    pub fn push_document(
        &mut self,
        mut document: Object,
        draft: &mut Draft,
    ) -> Result<(), Problem> {
        let is_named = finder::has_identity(&document);
        let tables = finder::take_tables(&mut document, is_named, self.hints);
        let is_row = is_named && tables.is_empty();
        for (path, rows) in tables {
            self.push_list(path, rows, &mut draft.hidden)?;
        }
        let values = self
            .reader
            .document(&mut document, is_row, &mut draft.hidden)?;
        if !values.found.is_empty() {
            let is_id = |key: &String| {
                identity::is_id(&Name::new(key)) || hints::is_named(&self.hints.id, key)
            };
            let ids = document
                .iter()
                .filter(|(key, value)| is_id(key) && !value.is_object());
            let mut table = Table::of_document();
            table.push(
                ids.map(|(key, value)| (key.clone(), value.clone()))
                    .collect(),
                values,
            );
            self.tables.push(table);
        }
        draft.add_fields(&[], document.into());
        Ok(())
    }

    /// Reads again, as documents, the lines that proved to be alone of their kind and to hold no values.
    pub fn reread_unmarked_headers(&mut self, draft: &mut Draft) -> Result<(), Problem> {
        let lone_lines: Vec<Table> = self
            .tables
            .extract_if(.., |table| table.is_lone_line())
            .collect();
        for header in lone_lines.into_iter().filter_map(|table| table.first_row) {
            self.push_document(header, draft)?;
        }
        Ok(())
    }

    /// Adds the sequences, results, facts and notes of every table to `draft`, and gives the ids of those with values.
    pub fn finish(self, draft: &mut Draft) -> Result<Vec<RowIds>, Problem> {
        draft
            .run
            .manifest
            .notes
            .extend(self.reader.notes.into_values());
        let (mut lists, mut all_ids) = (Vec::new(), Vec::new());
        let mut tables_by_name: HashMap<String, usize> = HashMap::new();
        for mut table in self.tables {
            // Lines of two shapes and no kind would otherwise give their facts the same paths.
            let earlier = tables_by_name.entry(table.name()).or_default();
            let name = table.name();
            if *earlier > 0 {
                table.path = vec![format!("{name}#{}", *earlier + 1)];
            }
            *earlier += 1;
            let (sequences, ids) = finish::finish(table, self.hints, draft)?;
            lists.push((name, sequences));
            all_ids.extend(ids);
        }
        draft.run.readouts = Readouts::Held(join_sequences(lists));
        Ok(all_ids)
    }
}
