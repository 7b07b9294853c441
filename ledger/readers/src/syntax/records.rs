//! Splits a stream into its JSON records: lines, server-sent events, documents in a row, or the items of one array.

use std::io::BufRead;
use std::path::Path;

use jiter::{Jiter, JiterError, Peek};
use ledger_schemas::Silent;
use serde_json::{Map, Value};

use crate::error::{Problem, ReadError};
use crate::json::{self, JsonError};
use crate::text;

pub(crate) enum Record<'a> {
    /// The text of one value, which may yet prove not to be JSON.
    Json(&'a [u8]),
    /// The same, where it is the stream's only value.
    Sole(&'a [u8]),
    /// `data: [DONE]`.
    EndOfStream,
}

/// Takes a record, and the line on which it starts.
type Take<'t> = &'t mut dyn FnMut(Record, usize) -> Result<(), Problem>;

/// Gives each record to `take`. A stream that is not JSON is returned instead, as text.
pub(crate) fn each(
    reader: &mut dyn BufRead,
    path: &Path,
    take: Take,
) -> Result<Option<String>, ReadError> {
    let mut source = Source {
        reader,
        path,
        line: Vec::new(),
        number: 0,
    };
    if !source.advance()? {
        return Err(Problem::Empty.in_file(path));
    }
    if let Some(text) = source.skip_remarks()? {
        return text::into_text(text, path).map(|text| Some(without_fence(text)));
    }
    let first = source.line.trim_ascii();
    match first {
        [b'{', ..] if is_one_value(first) => source.lines(take)?,
        [b'{', ..] => source.documents(take)?,
        // A section of a TOML file starts with a bracket too.
        [b'[', ..] if !is_section(first) => source.documents(take)?,
        _ if ["data:", "event:", "retry:", ":"]
            .iter()
            .any(|field| is_event_field(first, field)) =>
        {
            source.events(take)?
        }
        _ if first.len() > LONGEST_FIRST_LINE => return Err(Problem::Unrecognised.in_file(path)),
        _ => {
            return source
                .rest()
                .and_then(|bytes| text::into_text(bytes, path))
                .map(Some);
        }
    }
    Ok(None)
}

/// Gives `take` each object of a file of JSON lines or of one JSON array, and the line on which it starts.
pub fn read_objects(
    path: &Path,
    take: &mut dyn FnMut(Map<String, Value>, usize) -> Result<(), Problem>,
) -> Result<(), ReadError> {
    let no_object = || {
        Problem::Malformed(
            "expected a JSON object on each line, or one array of objects".to_owned(),
        )
    };
    let mut reader = text::open(path, &Silent).map_err(|problem| problem.in_file(path))?;
    let other_text = each(&mut reader, path, &mut |record, line| {
        let (Record::Json(bytes) | Record::Sole(bytes)) = record else {
            return Ok(());
        };
        let Value::Object(object) = json::parse_bytes(bytes)? else {
            return Err(no_object());
        };
        take(object, line)
    })?;
    other_text.map_or(Ok(()), |_| Err(no_object().in_file(path)))
}

/// A comment, or the fence around a block that was copied out of Markdown.
fn is_remark(line: &[u8]) -> bool {
    matches!(
        line.trim_ascii_start(),
        [b'#', ..] | [b'/', b'/', ..] | [b'`', b'`', b'`', ..]
    )
}

/// `text` without the Markdown fence around it, if it has one. Each line keeps its number.
fn without_fence(text: String) -> String {
    let inside = text
        .trim_start()
        .strip_prefix("```")
        .and_then(|rest| rest.trim_end().strip_suffix("```"));
    match inside.and_then(|inside| inside.split_once('\n')) {
        Some((_language, body)) => {
            "\n".repeat(1 + text.len() - text.trim_start_matches('\n').len()) + body
        }
        None => text,
    }
}

/// Whether no other format has such a line.
pub(crate) fn opens_json(line: &[u8]) -> bool {
    let inside = line
        .strip_prefix(b"[")
        .unwrap_or(line)
        .trim_ascii()
        .strip_prefix(b"{");
    line.trim_ascii_end() == b"["
        || inside.is_some_and(|keys| matches!(keys.trim_ascii(), [] | [b'"', ..]))
}

fn is_section(line: &[u8]) -> bool {
    let starts_name = |bytes: &[u8]| {
        bytes.first().is_some_and(u8::is_ascii_alphabetic)
            && !["null", "NaN", "Infinity", "true", "false"]
                .iter()
                .any(|word| bytes.starts_with(word.as_bytes()))
    };
    starts_name(line[1..].strip_prefix(b"[").unwrap_or(&line[1..]))
}

/// YAML may begin with `data:` too, but not with JSON after it.
fn is_event_field(line: &[u8], field: &str) -> bool {
    let value = line.strip_prefix(field.as_bytes()).map(<[u8]>::trim_ascii);
    value.is_some_and(|value| field != "data:" || matches!(value.first(), Some(b'{' | b'[')))
}

fn is_one_value(line: &[u8]) -> bool {
    let mut jiter = Jiter::new(line).with_allow_inf_nan();
    match jiter.next_skip() {
        Ok(()) => jiter.finish().is_ok(),
        // Any other fault is in this line, and the parser will name it.
        Err(error) => !json::is_cut_short(&error),
    }
}

struct Source<'a> {
    reader: &'a mut dyn BufRead,
    path: &'a Path,
    line: Vec<u8>,
    number: usize,
}

impl Source<'_> {
    /// Moves to the next line that is not blank.
    fn advance(&mut self) -> Result<bool, ReadError> {
        loop {
            self.number += 1;
            let more = text::read_line(self.reader, &mut self.line)
                .map_err(|problem| problem.in_file(self.path))?;
            if !more || !self.line.trim_ascii().is_empty() {
                return Ok(more);
            }
        }
    }

    /// Moves past the remarks at the top, if JSON follows them. If anything else does, returns the whole stream.
    fn skip_remarks(&mut self) -> Result<Option<Vec<u8>>, ReadError> {
        let (mut head, mut lines, mut more) = (Vec::new(), 1, true);
        while more && is_remark(&self.line) && head.len() < MOST_REMARK_BYTES {
            head.extend(std::iter::repeat_n(b'\n', self.number - lines));
            head.append(&mut self.line);
            lines = self.number;
            more = self.advance()?;
        }
        if head.is_empty() || opens_json(self.line.trim_ascii()) {
            return Ok(None);
        }
        let rest = self.rest()?;
        head.extend(&rest[lines - 1..]);
        Ok(Some(head))
    }

    /// Moves to the next line that is neither blank nor a remark.
    fn next_record(&mut self) -> Result<bool, ReadError> {
        while self.advance()? {
            if !is_remark(&self.line) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// This line and all after it, with the blank lines before it so that positions stay true.
    fn rest(&mut self) -> Result<Vec<u8>, ReadError> {
        let mut bytes = std::mem::take(&mut self.line);
        bytes.splice(..0, std::iter::repeat_n(b'\n', self.number - 1));
        bytes.push(b'\n');
        text::read_rest(self.reader, &mut bytes).map_err(|problem| problem.in_file(self.path))?;
        Ok(bytes)
    }

    fn give(&self, take: Take, record: Record, line: usize) -> Result<(), ReadError> {
        take(record, line).map_err(|problem| problem.at(self.path, line))
    }

    fn lines(&mut self, take: Take) -> Result<(), ReadError> {
        let (first, number) = (std::mem::take(&mut self.line), self.number);
        let mut more = self.next_record()?;
        self.give(
            take,
            if more {
                Record::Json(&first)
            } else {
                Record::Sole(&first)
            },
            number,
        )?;
        while more {
            self.give(take, Record::Json(&self.line), self.number)?;
            more = self.next_record()?;
        }
        Ok(())
    }

    fn events(&mut self, take: Take) -> Result<(), ReadError> {
        // An event's data may span lines, and is whole when it parses.
        let (mut data, mut start) = (Vec::new(), self.number);
        loop {
            let line = self.line.trim_ascii();
            // A server that fails before its first event answers in plain JSON.
            let payload = line
                .strip_prefix(b"data:")
                .or(line.starts_with(b"{").then_some(line))
                .map(<[u8]>::trim_ascii);
            let is_field = [":", "event:", "id:", "retry:"]
                .iter()
                .any(|field| line.starts_with(field.as_bytes()));
            match payload {
                Some(b"[DONE]") if data.is_empty() => {
                    self.give(take, Record::EndOfStream, start)?
                }
                Some(payload) if !payload.is_empty() => {
                    if data.is_empty() {
                        start = self.number;
                    }
                    data.extend_from_slice(payload);
                    let may_be_whole = data.len() == payload.len() || payload.ends_with(b"}");
                    if data.len() > MOST_EVENT_BYTES || (may_be_whole && is_one_value(&data)) {
                        self.give(take, Record::Json(&data), start)?;
                        data.clear();
                    }
                }
                None if !is_field => {
                    let problem = Problem::Malformed("the line is not a server-sent event".into());
                    return Err(problem.at(self.path, self.number));
                }
                _ => {}
            }
            if !self.advance()? {
                break;
            }
        }
        if data.is_empty() {
            Ok(())
        } else {
            self.give(take, Record::Json(&data), start)
        }
    }

    fn documents(&mut self, take: Take) -> Result<(), ReadError> {
        let bytes = self.rest()?;
        let bytes = bytes.trim_ascii_end();
        let bytes = bytes.strip_suffix(b"```").unwrap_or(bytes).trim_ascii_end();
        let bytes = json::mend_surrogates(bytes);
        let ranges = split(&bytes).map_err(|error| {
            Problem::from(JsonError::new(error.into(), &bytes)).in_file(self.path)
        })?;
        let record = if ranges.len() == 1 {
            Record::Sole
        } else {
            Record::Json
        };
        let (mut line, mut counted) = (1, 0);
        for range in ranges {
            line += memchr::memchr_iter(b'\n', &bytes[counted..range.start]).count();
            counted = range.start;
            self.give(take, record(&bytes[range]), line)?;
        }
        Ok(())
    }
}

/// No header of a table, and no line of YAML, TOML or a lock file, is longer than this.
const LONGEST_FIRST_LINE: usize = 1 << 20;
/// A file with more comments than this at its top is not JSON.
const MOST_REMARK_BYTES: usize = 64 << 10;
/// An event that is still not whole at this size is given to the parser, since each further line would scan it again.
const MOST_EVENT_BYTES: usize = 64 << 10;

/// Where each value lies. An array of objects counts as its items, so that they are never all in memory as trees.
fn split(bytes: &[u8]) -> Result<Vec<std::ops::Range<usize>>, JiterError> {
    let mut jiter = Jiter::new(bytes).with_allow_inf_nan();
    let mut ranges = Vec::new();
    while jiter.current_index() < bytes.len() {
        let mut next = Some(jiter.peek()?);
        let inside = bytes[jiter.current_index() + 1..].trim_ascii_start();
        let is_list = next == Some(Peek::Array) && inside.starts_with(b"{");
        if is_list {
            next = jiter.known_array()?;
        }
        while let Some(peek) = next {
            let start = jiter.current_index();
            jiter.known_skip(peek)?;
            ranges.push(start..jiter.current_index());
            next = if is_list { jiter.array_step()? } else { None };
        }
    }
    Ok(ranges)
}
