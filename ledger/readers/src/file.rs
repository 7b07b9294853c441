//! Reads one file, by its structure and never by its name.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Cursor;
use std::path::Path;

use ledger_schemas::{
    FactKey, FieldHints, Finding, Group, PRODUCER_READOUTS, PRODUCER_REPLY, Progress,
    READER_VERSION, Run,
};
use serde_json::Value;

use crate::draft::Draft;
use crate::error::{Problem, ReadError};
use crate::general::{self, RowIds, Rows};
use crate::syntax::records::{self, Record};
use crate::syntax::{csv, documents};
use crate::tree::Object;
use crate::wire::{self, Message, Streams};
use crate::{facts, harness, json, readouts, text};

/// The `producer` of a file whose harness is not known. Its layout tells it from another's.
const PRODUCER_HARNESS: &str = "unknown harness";
/// A block with more keys than this is a list of things, such as packages, and no part of the layout.
const WIDEST_BLOCK: usize = 40;
const LONGEST_LAYOUT: usize = 400;
/// The layout is taken from this many records; and after this many of another format, none is a readout.
const LEADING_RECORDS: usize = 16;

/// What one file gives.
pub(crate) struct Content {
    pub run: Run,
    /// Each table that has values.
    pub tables: Vec<RowIds>,
    /// Whether it had a field that the user named as the scores.
    pub has_named_scores: bool,
}

pub(crate) fn read_file(
    path: &Path,
    hints: &FieldHints,
    progress: &dyn Progress,
) -> Result<Content, ReadError> {
    let in_file = |problem: Problem| problem.in_file(path);
    let mut reader = Reader::new(hints);
    let open = || {
        text::decompress(Box::new(text::Counted {
            inner: File::open(path)?,
            progress,
        }))
    };
    let mut stream = open().map_err(|error| in_file(error.into()))?;
    if text::head(&stream).starts_with(b"PK\x03\x04") {
        let mut bytes = Vec::new();
        text::read_rest(&mut stream, &mut bytes).map_err(in_file)?;
        let log = harness::inspect::unzip(Cursor::new(bytes)).map_err(in_file)?;
        reader.document(log).map_err(in_file)?;
    } else {
        let mut lines = text::decode(stream).map_err(in_file)?;
        if let Some(other_text) =
            records::each(&mut lines, path, &mut |record, _| reader.record(record))?
        {
            reader.other_text(&other_text, path)?;
        }
    }
    reader.finish().map_err(in_file)
}

/// Sends each record of a file to the part that understands it.
struct Reader<'a> {
    hints: &'a FieldHints,
    draft: Draft,
    rows: Rows<'a>,
    streams: Streams,
    parser: readouts::Parser,
    /// The keys in the upper two levels of the first records.
    layout: BTreeSet<String>,
    records: usize,
    has_readouts: bool,
}

impl<'a> Reader<'a> {
    fn new(hints: &'a FieldHints) -> Self {
        let (draft, streams, parser, layout) = Default::default();
        Self {
            hints,
            draft,
            rows: Rows::new(hints),
            streams,
            parser,
            layout,
            records: 0,
            has_readouts: false,
        }
    }

    /// Takes one record of JSON: by the fast parser if it is a readout, and else as a tree.
    fn record(&mut self, record: Record) -> Result<(), Problem> {
        let (Record::Json(bytes) | Record::Sole(bytes)) = record else {
            return self.end_streams();
        };
        let is_only_record = matches!(record, Record::Sole(_));
        if self.has_readouts || self.records < LEADING_RECORDS {
            match self.parser.parse(bytes) {
                Ok(sequence) if self.rows.is_exchange(&sequence, is_only_record) => {
                    self.has_readouts = true;
                    self.rows.push_exchange(sequence);
                    return Ok(());
                }
                // Among readouts, a bad column is a fault and not another format.
                Err(Problem::Field { field, complaint })
                    if self.rows.has_exchange_field(&field) =>
                {
                    return Err(Problem::Field { field, complaint });
                }
                _ => {}
            }
        }
        match json::parse_bytes(bytes)? {
            Value::Object(document) if is_only_record => self.document(document),
            value => self.one_of_several(value),
        }
    }

    /// Takes a record that is not the file's only one.
    fn one_of_several(&mut self, value: Value) -> Result<(), Problem> {
        match value {
            Value::Object(row) => self.row(row),
            Value::Array(items) if items.iter().all(|item| item.is_object() || item.is_array()) => {
                items
                    .into_iter()
                    .try_for_each(|item| self.one_of_several(item))
            }
            scores if general::looks_like_scores("scores", &scores) => {
                self.row(Object::from_iter([("logprobs".into(), scores)]))
            }
            _ => Err(Problem::Malformed(
                "a record must be a JSON object, or a list of logprobs".into(),
            )),
        }
    }

    fn row(&mut self, mut row: Object) -> Result<(), Problem> {
        self.note_layout(&row);
        let reply = wire::parse(&mut row, &mut self.draft.hidden)?;
        match reply.or_else(|| wire::error_body(&row).filter(|_| !self.streams.is_empty())) {
            Some(message) => self.reply(message, row),
            None => self.rows.push_line(row, None, &mut self.draft),
        }
    }

    /// Takes a whole reply or an event of a stream, with what its parser left of it.
    fn reply(&mut self, message: Message, rest: Object) -> Result<(), Problem> {
        match self.streams.push(message, rest, &mut self.draft.hidden) {
            Some((whole, rest)) => self.rows.push_line(rest, Some(whole), &mut self.draft),
            None => Ok(()),
        }
    }

    fn end_streams(&mut self) -> Result<(), Problem> {
        for (whole, rest) in self.streams.finish() {
            self.rows.push_line(rest, Some(whole), &mut self.draft)?;
        }
        Ok(())
    }

    /// Takes a record that describes a whole run.
    fn document(&mut self, mut document: Object) -> Result<(), Problem> {
        if document
            .get("format")
            .is_some_and(|format| format == "ledger-run")
        {
            return Err(Problem::Malformed(
                "it is a run that ledger stored; name the file itself".into(),
            ));
        }
        if let Some(tables) = harness::read(&mut document, &mut self.draft)? {
            for (path, rows) in tables {
                self.rows.push_list(path, rows, &mut self.draft.hidden)?;
            }
            return Ok(());
        }
        self.note_layout(&document);
        match wire::parse(&mut document, &mut self.draft.hidden)?
            .or_else(|| wire::error_body(&document))
        {
            Some(message) => self.reply(message, document),
            None => self.rows.push_document(document, &mut self.draft),
        }
    }

    /// Takes a file that is not JSON: a lock file, a program's output, a table, YAML or TOML.
    fn other_text(&mut self, text: &str, path: &Path) -> Result<(), ReadError> {
        if text.starts_with("version https://git-lfs") {
            return Err(Problem::LfsPointer.in_file(path));
        }
        let is_lock =
            harness::lock(text, &mut self.draft).map_err(|problem| problem.in_file(path))?;
        // What `collect_env` prints begins as YAML does.
        let is_collect_env = || {
            text.contains("Is debug build")
                && text.lines().any(|line| line.starts_with("PyTorch version"))
        };
        if is_lock || (is_collect_env() && harness::device_report(text, &mut self.draft)) {
            return Ok(());
        }
        let documents = documents::parse(text, path);
        if let Some(Ok(documents)) = &documents
            && documents.iter().any(is_data)
        {
            return self
                .documents(documents.clone())
                .map_err(|problem| problem.in_file(path));
        }

        // A device report that is pasted in a cell must not pass for the whole file.
        let table = csv::parse(text, path, &general::names_values);
        if !matches!(&table, Some(Ok(table)) if table.names_values) {
            if let Some(index) = text
                .lines()
                .position(|line| records::opens_json(line.as_bytes()))
            {
                return Err(Problem::TextBeforeJson.at(path, index + 1));
            }
            if harness::perplexity_log(text, &mut self.draft)
                || harness::device_report(text, &mut self.draft)
            {
                return Ok(());
            }
        }
        match (table, documents) {
            // A title such as `Run: 3` begins as YAML does, but no header is made of YAML's lines.
            (Some(Ok(table)), Some(Err(error))) if table.has_in_header(": ") => Err(error),
            (Some(Ok(table)), _) => self.table(table, path),
            (_, Some(Err(error))) | (Some(Err(error)), _) => Err(error),
            _ => Err(Problem::Unrecognised.in_file(path)),
        }
    }

    /// Takes the documents of a YAML or TOML file. Several that each name a row are rows.
    fn documents(&mut self, mut documents: Vec<Value>) -> Result<(), Problem> {
        documents.retain(|document| !document.is_null());
        let are_rows = documents.len() > 1 && documents.iter().all(general::holds_values);
        for document in documents {
            match document {
                Value::Object(document) if !are_rows => self.document(document)?,
                other => self.one_of_several(other)?,
            }
        }
        Ok(())
    }

    fn table(&mut self, table: csv::Table, path: &Path) -> Result<(), ReadError> {
        for (line, row) in table.rows {
            self.row(row).map_err(|problem| problem.at(path, line))?;
        }
        for field in table.preamble {
            self.draft.add_fields(&[], field.into());
        }
        if !table.remarks.is_empty() {
            self.draft
                .add_in(Group::Minor, &["remarks"], table.remarks.into());
        }
        for (label, total, follows_from_rows) in table.totals {
            if follows_from_rows {
                self.draft.hidden.put(&label, &total.into());
            } else {
                let message = format!(
                    "the row {label:?} is not the sum or the mean of the others, and is kept as a result"
                );
                self.draft.note(Finding::note("total-row", message));
                self.draft.add_in(Group::Result, &[&label], total.into());
            }
        }
        Ok(())
    }

    fn note_layout(&mut self, record: &Object) {
        self.records += 1;
        if self.records > LEADING_RECORDS {
            return;
        }
        for (key, value) in record {
            self.layout.insert(key.clone());
            if let Some(block) = value
                .as_object()
                .or(value[0].as_object())
                .filter(|block| block.len() <= WIDEST_BLOCK)
            {
                self.layout
                    .extend(block.keys().map(|inner| format!("{key}.{inner}")));
            }
        }
    }

    fn finish(mut self) -> Result<Content, Problem> {
        self.end_streams()?;
        let Self {
            hints,
            mut draft,
            mut rows,
            layout,
            has_readouts,
            ..
        } = self;
        rows.reread_unmarked_headers(&mut draft)?;
        let (has_replies, has_named_scores) = (rows.has_replies(), rows.has_named_scores());
        // A count in a column is about its row, so only the fields outside the tables can speak for the file.
        let outside_tables = draft.leaves.len();
        let tables = rows.finish(&mut draft)?;
        let found = tables.iter().map(|table| table.count).sum();
        draft
            .run
            .manifest
            .notes
            .extend(facts::short_table(&draft.leaves[..outside_tables], found));

        let mut run = facts::finish(draft, hints);
        let is_empty = run.sequences().is_empty() && run.manifest.facts == Default::default();
        if is_empty && !run.manifest.outcome.status.is_failure() {
            return Err(Problem::NothingKnown);
        }
        run.manifest.reading.get_or_insert_default().version = READER_VERSION;
        if run.manifest.producer.is_empty() {
            name_producer(&mut run, layout, has_readouts, has_replies);
        }
        Ok(Content {
            run,
            tables,
            has_named_scores,
        })
    }
}

/// Gives a file of no known program the producer and layout by which it is told from another's.
fn name_producer(run: &mut Run, layout: BTreeSet<String>, has_readouts: bool, has_replies: bool) {
    let manifest = &mut run.manifest;
    let mut layout: Vec<String> = layout.into_iter().collect();
    let producer = if has_readouts {
        // The fast parser notes no keys, so a readout's layout is the paths of its facts.
        let paths = manifest.facts.seen().map(|(path, _)| path);
        layout.extend(
            paths
                .filter(|path| !Group::File.covers(path))
                .map(str::to_owned),
        );
        PRODUCER_READOUTS
    } else if has_replies {
        PRODUCER_REPLY
    } else {
        PRODUCER_HARNESS
    };
    producer.clone_into(&mut manifest.producer);
    layout.truncate(LONGEST_LAYOUT);
    if !layout.is_empty() {
        manifest.facts.set(FactKey::Layout, layout);
    }
}

/// Whether a YAML or TOML document is data. Much prose is valid YAML, so it must have a number, a value or a model.
fn is_data(document: &Value) -> bool {
    let mut draft = Draft::default();
    draft.add_fields(&[], document.clone());
    let has_number = |value: &Value| json::float(value.get(0).unwrap_or(value)).is_some();
    let is_known = |leaf| {
        facts::known_key(leaf).is_some_and(|key| !key.is_in(Group::Packages) || leaf.path.len() > 1)
    };
    let is_block = document.is_object() || document[0].is_object();
    is_block
        && (general::holds_values(document)
            || draft
                .leaves
                .iter()
                .any(|leaf| has_number(&leaf.value) || is_known(leaf)))
}
