//! Reads one file, by its structure and never by its name.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Cursor;
use std::path::Path;

use ledger_schemas::{
    FieldHints, Finding, LAYOUT, PRODUCER_READOUTS, PRODUCER_REPLY, Progress, Run,
};
use serde_json::{Map, Value};

use crate::facts::{self, Leaf};
use crate::records::{self, Record};
use crate::rows::Rows;
use crate::wire::{self, Message, Streams};
use crate::{Problem, ReadError, document, harness, json, other_text, phrase, readouts, text};

type Object = Map<String, Value>;

/// The `producer` of a file whose harness is not known. Its layout tells it from another's.
pub(crate) const PRODUCER_HARNESS: &str = "unknown harness";
/// A block with more keys than this is a list of things, such as packages, and no part of the layout.
const WIDEST_BLOCK: usize = 40;
/// The layout is taken from this many records; and after this many of another format, none is a readout.
const LEADING_RECORDS: usize = 16;

/// The ids of a table's rows.
pub(crate) struct RowIds {
    pub count: usize,
    pub ids: Vec<String>,
}

/// What one file gives.
#[derive(Default)]
pub(crate) struct Reading {
    pub run: Run,
    /// Fields that have yet to be named.
    pub leaves: Vec<Leaf>,
    /// Each table that has values.
    pub rows: Vec<RowIds>,
    /// The fields named by `--score-field` that were met.
    pub met_hints: Vec<String>,
}

impl Reading {
    pub fn set_facts(&mut self, facts: Vec<(String, Value)>, producer: &str) {
        facts
            .into_iter()
            .for_each(|(path, value)| self.run.manifest.facts.set(path, value));
        self.run.manifest.producer = producer.to_owned();
    }
}

pub(crate) fn read_file(
    path: &Path,
    hints: &FieldHints,
    progress: &dyn Progress,
) -> Result<Reading, ReadError> {
    let in_file = |problem: Problem| problem.in_file(path);
    let mut reader = Reader::new(hints);
    let open = || {
        text::decompress(Box::new(text::Counted {
            inner: File::open(path)?,
            progress,
        }))
    };
    let mut stream = open().map_err(Problem::from).map_err(in_file)?;
    if text::head(&stream).starts_with(b"PK\x03\x04") {
        let mut bytes = Vec::new();
        text::read_rest(&mut stream, &mut bytes).map_err(in_file)?;
        harness::inspect::unzip(Cursor::new(bytes))
            .and_then(|log| reader.document(log))
            .map_err(in_file)?;
    } else {
        let mut lines = text::decode(stream).map_err(in_file)?;
        if let Some(text) = records::each(&mut lines, path, &mut |record, _| reader.record(record))?
        {
            other_text::read(&text, &mut reader, path)?;
        }
    }
    reader.finish().map_err(in_file)
}

/// Sends each record of a file to the part that understands it.
pub(crate) struct Reader<'a> {
    pub reading: Reading,
    pub rows: Rows<'a>,
    streams: Streams,
    parser: readouts::Parser,
    layout: BTreeSet<String>,
    records: usize,
    readouts: usize,
    replies: usize,
}

impl<'a> Reader<'a> {
    fn new(hints: &'a FieldHints) -> Self {
        let (reading, streams, parser, layout) = Default::default();
        Self {
            reading,
            rows: Rows::new(hints),
            streams,
            parser,
            layout,
            records: 0,
            readouts: 0,
            replies: 0,
        }
    }

    fn record(&mut self, record: Record) -> Result<(), Problem> {
        let (Record::Json(bytes) | Record::Sole(bytes)) = record else {
            return self.end_streams();
        };
        if self.readouts > 0 || self.records < LEADING_RECORDS {
            match self.parser.parse(bytes) {
                Ok(sequence)
                    if self
                        .rows
                        .is_plain(&sequence, matches!(record, Record::Sole(_))) =>
                {
                    self.readouts += 1;
                    self.rows.push_plain(sequence);
                    return Ok(());
                }
                // Among readouts, a bad column is a fault and not another format.
                Err(Problem::Field { field, complaint }) if self.rows.has_column(&field) => {
                    return Err(Problem::Field { field, complaint });
                }
                _ => {}
            }
        }
        match (json::parse_bytes(bytes)?, record) {
            (Value::Object(object), Record::Sole(_)) => self.document(object),
            (value, _) => self.value(value),
        }
    }

    /// Takes one of several records.
    pub fn value(&mut self, value: Value) -> Result<(), Problem> {
        match value {
            Value::Object(row) => self.row(row),
            Value::Array(items) if items.is_empty() => Ok(()),
            Value::Array(items) if items.iter().all(|item| item.is_object() || item.is_array()) => {
                items.into_iter().try_for_each(|item| self.value(item))
            }
            scores if crate::rows::looks_like_scores("scores", &scores) => {
                self.row(Map::from_iter([("logprobs".into(), scores)]))
            }
            _ => Err(Problem::Malformed(
                "a record must be a JSON object, or a list of logprobs".into(),
            )),
        }
    }

    fn row(&mut self, mut row: Object) -> Result<(), Problem> {
        self.note_layout(&row);
        self.replies += usize::from(
            row.get("response")
                .is_some_and(|response| response.get("status_code").is_some()),
        );
        let message = wire::parse(&mut row)?
            .or_else(|| wire::error_body(&row).filter(|_| !self.streams.is_empty()));
        match message {
            Some(message) => self
                .streams
                .push(message, row)
                .map_or(Ok(()), |(message, rest)| self.reply(message, rest)),
            None => self
                .rows
                .push_line(row, None)?
                .map_or(Ok(()), |header| self.describe(header)),
        }
    }

    fn reply(&mut self, message: Message, rest: Object) -> Result<(), Problem> {
        self.replies += 1;
        self.rows.push_line(rest, Some(message)).map(drop)
    }

    fn end_streams(&mut self) -> Result<(), Problem> {
        self.streams
            .finish()
            .into_iter()
            .try_for_each(|(message, rest)| self.reply(message, rest))
    }

    /// Takes a file's only record.
    pub fn document(&mut self, mut document: Object) -> Result<(), Problem> {
        if document
            .get("format")
            .is_some_and(|format| format == "ledger-run")
        {
            return Err(Problem::Malformed(
                "it is a run that ledger stored; name the file itself".into(),
            ));
        }
        if harness::read(&mut document, self)? {
            return Ok(());
        }
        self.note_layout(&document);
        match wire::parse(&mut document)?.or_else(|| wire::error_body(&document)) {
            Some(message) => self
                .streams
                .push(message, document)
                .map_or(Ok(()), |(message, rest)| self.reply(message, rest)),
            None => self.describe(document),
        }
    }

    /// Takes an object that describes the whole run, and may hold its rows.
    pub fn describe(&mut self, object: Object) -> Result<(), Problem> {
        document::read(object, &mut self.rows, &mut self.reading.leaves)
    }

    fn note_layout(&mut self, record: &Object) {
        self.records += 1;
        for (key, value) in record.iter().filter(|_| self.records <= LEADING_RECORDS) {
            let block = value
                .as_object()
                .or(value[0].as_object())
                .filter(|block| block.len() <= WIDEST_BLOCK);
            self.layout.extend(
                block
                    .into_iter()
                    .flatten()
                    .map(|(inner, _)| format!("{key}.{inner}")),
            );
            self.layout.insert(key.clone());
        }
    }

    fn finish(mut self) -> Result<Reading, Problem> {
        self.end_streams()?;
        for header in self.rows.take_loners() {
            self.describe(header)?;
        }
        let mut reading = self.reading;
        // A count in a column is about its row, so only the fields outside the tables can speak for the file.
        let outside = reading.leaves.len();
        self.rows.finish(&mut reading)?;
        let leaves = std::mem::take(&mut reading.leaves);
        reading
            .run
            .manifest
            .notes
            .extend(short_table(&leaves[..outside], &reading.rows));
        facts::gather(leaves, &mut reading.run);

        let is_empty =
            reading.run.sequences().is_empty() && reading.run.manifest.facts == Default::default();
        let manifest = &mut reading.run.manifest;
        if is_empty && !manifest.outcome.status.is_failure() {
            return Err(Problem::NothingKnown);
        }
        if manifest.producer.is_empty() {
            let producer = [
                (self.readouts, PRODUCER_READOUTS),
                (self.replies, PRODUCER_REPLY),
            ]
            .into_iter()
            .find(|(count, _)| *count > 0);
            manifest.producer = producer
                .map_or(PRODUCER_HARNESS, |(_, producer)| producer)
                .to_owned();
            let columns = manifest
                .facts
                .seen()
                .map(|(path, _)| path.to_owned())
                .filter(|_| self.readouts > 0);
            let layout: Vec<String> = self
                .layout
                .into_iter()
                .chain(columns)
                .take(WIDEST_BLOCK * 10)
                .collect();
            if !layout.is_empty() {
                manifest.facts.set(LAYOUT, layout);
            }
        }
        Ok(reading)
    }
}

/// A file that says how many rows it has, and has fewer.
fn short_table(leaves: &[Leaf], tables: &[RowIds]) -> Option<Finding> {
    const EXACT: &str =
        "rows n_rows num_rows total_rows row_count rows_written expected_rows expected_sequences";
    const LIKELY: &str = "n count n_samples num_samples n_prompts num_prompts n_items num_items n_examples num_examples";
    let found: usize = tables.iter().map(|table| table.count).sum();
    leaves
        .iter()
        .filter(|leaf| leaf.path.len() <= 2 && found > 0)
        .find_map(|leaf| {
            let (stated, name) = (
                json::whole(&leaf.value)? as usize,
                crate::name::Name::new(leaf.key()),
            );
            let finding = if name.is(EXACT) {
                Finding::failure
            } else {
                Finding::warning
            };
            let message = format!(
                "{} is {stated}, and the file has {}",
                leaf.dotted(),
                phrase::count(found, "row")
            );
            (stated > found && (name.is(EXACT) || name.is(LIKELY) && leaf.path.len() == 1))
                .then(|| finding("missing-rows", message))
        })
}
