//! The readout exchange format, parsed straight into columns. This is the hot path of `verify`.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::path::Path;

use jiter::{Jiter, JiterError, Peek};
use ledger_schemas::{Alternatives, Progress, Score, Scores, Sequence, Unit};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Problem, ReadError};
use crate::json::{self, JsonError};
use crate::{steps, text};

/// Reads readout JSONL, keeping the good lines of a file that a killed run left. Repeated ids are not looked for.
pub fn read_readouts_lossy(
    path: &Path,
    progress: &dyn Progress,
) -> (Vec<Sequence>, Vec<ReadError>) {
    let (mut sequences, mut errors) = (Vec::new(), Vec::new());
    progress.start(
        "Reading readouts",
        path.metadata().ok().map(|file| file.len()),
        Unit::Bytes,
    );
    let mut read_all = || {
        let mut reader = text::open(path, progress)?;
        let (mut parser, mut line, mut number) = (Parser::default(), Vec::new(), 0);
        while text::read_line(&mut reader, &mut line)? {
            number += 1;
            if line.trim_ascii().is_empty() {
                continue;
            }
            match parser.parse(&json::mend_surrogates(&line)) {
                Ok(sequence) if has_values(&sequence) || sequence.error.is_some() => {
                    sequences.push(sequence)
                }
                Ok(_) => errors.push(Problem::field("logprobs", "is missing").at(path, number)),
                Err(problem) => errors.push(problem.at(path, number)),
            }
        }
        Ok(())
    };
    let ended: Result<(), Problem> = read_all();
    errors.extend(ended.err().map(|problem| problem.in_file(path)));
    progress.finish();
    (sequences, errors)
}

/// Whether `sequence` has scores or a complete output.
pub(crate) fn has_values(sequence: &Sequence) -> bool {
    let Sequence {
        logprobs,
        logprob_sum,
        token_ids,
        tokens,
        text,
        ..
    } = sequence;
    logprobs.is_some()
        || logprob_sum.is_some()
        || token_ids.is_some()
        || tokens.is_some()
        || text.is_some()
}

enum Fault {
    Json(json::Fault),
    /// The value is sound JSON, and not this.
    Expected(&'static str),
}

impl From<JiterError> for Fault {
    fn from(error: JiterError) -> Self {
        Self::Json(error.into())
    }
}

impl From<json::Fault> for Fault {
    fn from(fault: json::Fault) -> Self {
        Self::Json(fault)
    }
}

/// Holds buffers that outlive a line, so that each column is allocated once, at its exact size.
#[derive(Default)]
pub(crate) struct Parser {
    key: String,
    /// The hashes of the keys that the line has had so far.
    earlier_keys: HashSet<u64>,
    ids: Vec<u32>,
    ends: Vec<u32>,
    scores: Vec<Score>,
    texts: Vec<String>,
}

impl Parser {
    /// One line as a sequence.
    pub fn parse(&mut self, line: &[u8]) -> Result<Sequence, Problem> {
        self.key.clear();
        self.earlier_keys.clear();
        self.sequence(&mut Jiter::new(line).with_allow_inf_nan())
            .map_err(|fault| match fault {
                Fault::Json(error) => JsonError::new(error, line).into(),
                Fault::Expected(what) if self.key.is_empty() => {
                    Problem::Malformed(format!("the line is not {what}"))
                }
                Fault::Expected(what) => Problem::field(&self.key, format!("is not {what}")),
            })
    }

    fn sequence(&mut self, jiter: &mut Jiter) -> Result<Sequence, Fault> {
        if jiter.peek()? != Peek::Object {
            return Err(Fault::Expected("a JSON object"));
        }
        let mut sequence = Sequence::default();
        let mut key = jiter.known_object()?;
        while let Some(name) = key {
            name.clone_into(&mut self.key);
            let hash = self.earlier_keys.hasher().hash_one(&self.key);
            if !self.earlier_keys.insert(hash) {
                return Err(
                    json::Fault::RepeatedKey(self.key.clone(), jiter.current_index()).into(),
                );
            }
            self.field(jiter, &mut sequence)?;
            key = jiter.next_key()?;
        }
        jiter.finish()?;
        // Beside scores for each token, a null sum was not asked for; alone, it is a lost value.
        if sequence.logprobs.is_some() && sequence.logprob_sum == Some(Score::ABSENT) {
            sequence.logprob_sum = None;
        }
        Ok(sequence)
    }

    fn field(&mut self, jiter: &mut Jiter, sequence: &mut Sequence) -> Result<(), Fault> {
        let peek = jiter.peek()?;
        match (self.key.as_str(), peek) {
            ("logprobs", Peek::Array) => sequence.logprobs = Some(self.scores(jiter)?),
            ("top_logprobs", Peek::Array) => {
                sequence.top_logprobs = Some(self.alternatives(jiter)?)
            }
            ("token_ids", Peek::Array) => sequence.token_ids = Some(self.ids(jiter)?),
            ("prompt_token_ids", Peek::Array) => sequence.prompt_token_ids = Some(self.ids(jiter)?),
            ("logprob_sum", _) => sequence.logprob_sum = Some(score(jiter, peek)?),
            (key, _) => set(sequence, key, json::value(jiter, peek, 1)?)?,
        }
        Ok(())
    }

    fn scores(&mut self, jiter: &mut Jiter) -> Result<Scores, Fault> {
        self.scores.clear();
        each(jiter, |jiter, peek| {
            score(jiter, peek).map(|score| self.scores.push(score))
        })?;
        Ok(self.score_column())
    }

    fn score_column(&self) -> Scores {
        let mut column: Scores = self.scores.iter().copied().collect();
        column.shrink_to_fit();
        column
    }

    fn ids(&mut self, jiter: &mut Jiter) -> Result<Vec<u32>, Fault> {
        self.ids.clear();
        each(jiter, |jiter, peek| {
            id(jiter, peek).map(|id| self.ids.push(id))
        })?;
        Ok(self.ids.clone())
    }

    fn alternatives(&mut self, jiter: &mut Jiter) -> Result<Alternatives, Fault> {
        const SHAPE: Fault = Fault::Expected("a list of [token, logprob] pairs for each position");
        self.ids.clear();
        self.ends.clear();
        self.scores.clear();
        self.texts.clear();
        each(jiter, |jiter, peek| {
            match peek {
                Peek::Null => jiter.known_null()?,
                Peek::Array => each(jiter, |jiter, peek| {
                    if peek != Peek::Array {
                        return Err(SHAPE);
                    }
                    match jiter.known_array()?.ok_or(SHAPE)? {
                        Peek::String => self.texts.push(jiter.known_str()?.to_owned()),
                        peek => self.ids.push(id(jiter, peek)?),
                    }
                    let peek = jiter.array_step()?.ok_or(SHAPE)?;
                    self.scores.push(score(jiter, peek)?);
                    jiter.array_step()?.map_or(Ok(()), |_| Err(SHAPE))
                })?,
                _ => return Err(SHAPE),
            }
            self.ends.push(self.scores.len() as u32);
            Ok(())
        })?;
        if self.texts.is_empty() {
            let columns = Alternatives::from_columns(
                self.ends.clone(),
                self.ids.clone(),
                self.score_column(),
                vec![],
            );
            return columns.ok_or(SHAPE);
        }
        if !self.ids.is_empty() {
            return Err(Fault::Expected("all by id or all by text"));
        }
        let mut pairs = self.texts.drain(..).zip(self.scores.iter().copied());
        let starts = std::iter::once(&0).chain(&self.ends);
        let sizes = self
            .ends
            .iter()
            .zip(starts)
            .map(|(end, start)| (end - start) as usize);
        Ok(Alternatives::from_texts(
            sizes.map(|size| pairs.by_ref().take(size).collect::<Vec<_>>()),
        ))
    }
}

/// Calls `item` at each element of the array that `jiter` has peeked.
#[inline]
fn each(
    jiter: &mut Jiter,
    mut item: impl FnMut(&mut Jiter, Peek) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut next = jiter.known_array()?;
    while let Some(peek) = next {
        item(jiter, peek)?;
        next = jiter.array_step()?;
    }
    Ok(())
}

#[inline]
fn score(jiter: &mut Jiter, peek: Peek) -> Result<Score, Fault> {
    if peek.is_num() {
        return Ok(jiter.known_float(peek)?.into());
    }
    steps::score(&json::value(jiter, peek, 1)?).ok_or(Fault::Expected("made of numbers"))
}

#[inline]
fn id(jiter: &mut Jiter, peek: Peek) -> Result<u32, Fault> {
    const SHAPE: Fault = Fault::Expected("made of token ids, which are whole numbers from 0");
    if peek == Peek::String {
        return jiter.known_str()?.parse().map_err(|_| SHAPE);
    }
    if !peek.is_num() {
        return Err(SHAPE);
    }
    let digits = jiter.known_number_bytes(peek)?;
    if digits.len() <= 9 && digits.iter().all(u8::is_ascii_digit) {
        return Ok(digits
            .iter()
            .fold(0, |id, digit| id * 10 + u32::from(digit - b'0')));
    }
    json::whole(&json::number(&String::from_utf8_lossy(digits))).ok_or(SHAPE)
}

/// Sets a field that is not bulky.
fn set(sequence: &mut Sequence, key: &str, value: Value) -> Result<(), Fault> {
    fn typed<T: DeserializeOwned>(value: Value, what: &'static str) -> Result<T, Fault> {
        serde_json::from_value(value).map_err(|_| Fault::Expected(what))
    }
    let count = |value: &Value| match value {
        Value::Null => Ok(None),
        value => json::whole(value)
            .map(Some)
            .ok_or(Fault::Expected("a whole number")),
    };
    match key {
        "id" if value.is_number() => sequence.id = Some(json::plain(&value)),
        "id" => sequence.id = typed(value, "a string or a number")?,
        "sample" => sequence.sample = count(&value)?.unwrap_or_default(),
        "token_count" => sequence.token_count = count(&value)?,
        "prompt" => sequence.prompt = typed(value, "a string")?,
        "text" => sequence.text = typed(value, "a string")?,
        "finish_reason" => sequence.finish_reason = typed(value, "a string")?,
        "error" => {
            sequence.error =
                typed::<Option<String>>(value, "a string")?.filter(|error| !error.is_empty())
        }
        "tokens" => sequence.tokens = typed(value, "a list of strings")?,
        "origin" => sequence.origin = typed(value, r#""generated" or "forced""#)?,
        "meaning" => sequence.meaning = typed(value, r#""raw", "processed" or "metric""#)?,
        "alternatives" => sequence.alternatives = typed(value, r#""top" or "named""#)?,
        "sampling" => sequence.sampling = typed(value, "an object of sampling settings")?,
        "logprobs" | "top_logprobs" | "token_ids" | "prompt_token_ids" => typed(value, "a list")?,
        _ => drop(sequence.extra.insert(key.to_owned(), value)),
    }
    Ok(())
}
