//! The replies of inference servers, whole or streamed, told apart by their structure.

mod native;
mod openai;
pub(crate) mod request;
mod stream;

use std::path::Path;

use ledger_schemas::{Facts, Finding, Meaning, Origin, Run, Score, Sequence};
use serde_json::{Map, Value};

use self::request::Request;
pub(crate) use self::stream::Streams;
use crate::records::{self, Record};
use crate::steps::{self, Step};
use crate::{Problem, ReadError, facts, json, phrase};

type Object = Map<String, Value>;
type Parser = fn(&mut Object) -> Result<Option<Message>, Problem>;

/// Each parser takes what it understands out of a reply of its own format, and leaves any other object as it is.
const PARSERS: [Parser; 8] = [
    openai::completion,
    openai::response,
    native::llama_cpp,
    native::sglang,
    native::ollama,
    native::tgi,
    native::gemini,
    native::anthropic,
];

/// What one HTTP body holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    /// One for each choice, with no id, and one for each scored prompt.
    pub sequences: Vec<Sequence>,
    /// What the reply says of the model and the engine.
    pub facts: Facts,
}

/// Reads one HTTP body (JSON, server-sent events or NDJSON) of any known server. A stream that was cut, or an error
/// in place of a reply, gives a sequence with `error`.
pub fn read_reply(body: &[u8], request: Option<&Value>) -> Result<Reply, ReadError> {
    let path = Path::new("");
    let mut streams = Streams::default();
    let mut whole = Vec::new();
    let reader = crate::text::decompress(Box::new(body))
        .map_err(Problem::from)
        .and_then(crate::text::decode);
    let read = records::each(
        &mut reader.map_err(|problem| problem.in_file(path))?,
        path,
        &mut |record, _| {
            let (Record::Json(bytes) | Record::Sole(bytes)) = record else {
                return Ok(());
            };
            if let Value::Object(mut object) = json::parse_bytes(bytes)?
                && let Some(message) = parse(&mut object)?.or_else(|| error_body(&object))
            {
                whole.extend(streams.push(message, object));
            }
            Ok(())
        },
    );
    whole.extend(streams.finish());
    match (read, whole.last_mut()) {
        (Ok(None), Some(_)) => {}
        (Err(error), Some((message, _))) => {
            _ = message.error.get_or_insert(error.problem.to_string())
        }
        (Err(error), None) => return Err(error),
        (Ok(_), _) => {
            return Err(
                Problem::Malformed("it is in no known server's format".into()).in_file(path),
            );
        }
    }

    let (mut reply, mut leaves) = (Reply::default(), Vec::new());
    let request = request
        .and_then(Value::as_object)
        .map(Request::new)
        .unwrap_or_default();
    let batch = whole.len();
    for (position, (mut message, rest)) in whole.into_iter().enumerate() {
        if batch > 1 {
            message
                .choices
                .iter_mut()
                .for_each(|choice| choice.index = position as u32);
        }
        reply
            .sequences
            .extend(message.into_sequences(&request, &mut Vec::new()));
        facts::flatten(&mut Vec::new(), Value::Object(rest), &mut leaves);
    }
    let mut run = Run::default();
    facts::gather(leaves, &mut run);
    let identity = run
        .manifest
        .facts
        .seen()
        .filter(|(path, _)| path.starts_with("model.") || path.starts_with("engine."));
    identity.for_each(|(path, value)| reply.facts.set(path, value.clone()));
    Ok(reply)
}

/// One output of a reply, or a piece of one.
#[derive(Debug, Default)]
pub(crate) struct Choice {
    index: u32,
    /// `None` if logprobs were not asked for.
    steps: Option<Vec<Step>>,
    token_ids: Vec<u32>,
    text: Option<String>,
    prompt: Option<String>,
    prompt_ids: Vec<u32>,
    prompt_steps: Vec<Step>,
    finish: Option<String>,
    meaning: Option<Meaning>,
    /// Whether its format can repeat the prompt before the output.
    may_echo: bool,
}

/// A reply, or one event of a stream.
#[derive(Debug, Default)]
pub(crate) struct Message {
    /// Ties the events of one stream together.
    stream: Option<String>,
    choices: Vec<Choice>,
    /// Whether more may follow.
    partial: bool,
    /// Whether it repeats all that came before.
    cumulative: bool,
    prompt_tokens: Option<u32>,
    completion_tokens: Option<u32>,
    error: Option<String>,
}

/// Reads `object` if it is a reply, leaving in it only the fields that describe the run.
pub(crate) fn parse(object: &mut Object) -> Result<Option<Message>, Problem> {
    PARSERS
        .iter()
        .find_map(|parser| parser(object).transpose())
        .transpose()
}

/// The message of a server's error, wherever it is nested.
pub(crate) fn error_text(error: &Value) -> Option<String> {
    match error {
        Value::Null | Value::Bool(false) | Value::Number(_) => None,
        Value::String(text) => {
            Some(text.clone()).filter(|text| !text.trim().is_empty() && text != "None")
        }
        Value::Array(errors) => errors.iter().find_map(error_text),
        Value::Object(fields) if fields.is_empty() => None,
        other => ["error", "message"]
            .iter()
            .find_map(|key| error_text(other.get(key)?))
            .or(Some(other.to_string())),
    }
}

/// A body that holds an error and no output.
pub(crate) fn error_body(object: &Object) -> Option<Message> {
    const KEYS: [&str; 8] = [
        "error",
        "detail",
        "message",
        "error_type",
        "type",
        "object",
        "code",
        "param",
    ];
    let is_marked = ["object", "type"]
        .iter()
        .any(|key| object.get(*key).is_some_and(|kind| kind == "error"));
    let error = object
        .get("error")
        .or(object.get("detail"))
        .or(object.get("message").filter(|_| is_marked))?;
    let is_alone = is_marked || object.keys().all(|key| KEYS.contains(&key.as_str()));
    is_alone.then_some(Message {
        error: Some(error_text(error)?),
        ..Message::default()
    })
}

impl Message {
    /// A message with one output, which is partial until that has a reason to end.
    fn of(choice: Choice) -> Self {
        Self {
            partial: choice.finish.is_none(),
            choices: vec![choice],
            ..Self::default()
        }
    }

    /// The outputs, and each distinct scored prompt under an id that starts with `prompt:`.
    pub fn into_sequences(mut self, request: &Request, notes: &mut Vec<Finding>) -> Vec<Sequence> {
        if self.choices.is_empty() {
            self.error
                .get_or_insert_with(|| "the reply has no output".into());
            self.choices.push(Choice::default());
        }
        self.choices.sort_by_key(|choice| choice.index);
        let outputs = self.choices.len();
        let mut sequences: Vec<Sequence> = Vec::new();
        for mut choice in self.choices {
            let asked = request.prompt_of(choice.index, outputs);
            if choice.prompt_ids.is_empty() {
                choice.prompt_ids = asked.ids.unwrap_or_default();
            }
            let reported = self.completion_tokens.filter(|_| outputs == 1);
            let echoed = choice.split_echo(self.prompt_tokens, reported);
            let mut sequence = Sequence {
                sample: choice.index,
                origin: Some(Origin::Generated),
                prompt: asked.text.or(choice.prompt),
                token_ids: Some(choice.token_ids).filter(|ids| !ids.is_empty()),
                text: choice.text,
                meaning: choice.meaning,
                sampling: request.sampling.clone(),
                error: self
                    .error
                    .clone()
                    .or_else(|| choice.finish.as_deref().and_then(aborted)),
                finish_reason: choice.finish,
                ..Sequence::default()
            };
            if choice.prompt_steps.len() > 1 {
                let scored = scored_prompt(choice.prompt_steps, &choice.prompt_ids);
                if sequences.iter().all(|earlier| earlier.id != scored.id) {
                    sequences.push(scored);
                }
            }
            sequence.prompt_token_ids = Some(choice.prompt_ids).filter(|ids| !ids.is_empty());
            match choice.steps.filter(|steps| !steps.is_empty()) {
                Some(steps) => {
                    notes.extend(
                        reported.and_then(|reported| unscored_tokens(steps.len(), reported)),
                    );
                    steps::fill(&mut sequence, steps);
                }
                None if echoed && sequence.error.is_none() => continue,
                None => sequence.token_count = reported,
            }
            sequences.push(sequence);
        }
        sequences
    }
}

impl Choice {
    /// Under `echo` the steps begin with the prompt's, the first of them null. Moves those apart.
    fn split_echo(&mut self, prompt_tokens: Option<u32>, completion_tokens: Option<u32>) -> bool {
        let starts_null = |steps: &&mut Vec<Step>| {
            steps
                .first()
                .is_some_and(|step| step.token.score == Score::ABSENT)
        };
        let Some(steps) = self
            .steps
            .as_mut()
            .filter(|steps| self.may_echo && starts_null(steps))
        else {
            return false;
        };
        let known = [
            self.prompt_ids.len(),
            self.prompt_steps.len(),
            prompt_tokens.unwrap_or_default() as usize,
        ];
        let length = known
            .into_iter()
            .find(|&length| length > 0)
            .unwrap_or(steps.len());
        // With no more steps than generated tokens there was no echo, and the null is a lost value.
        if steps.len() == self.token_ids.len() || Some(steps.len() as u32) == completion_tokens {
            return false;
        }
        let generated = steps.split_off(length.min(steps.len()));
        self.prompt_steps = std::mem::replace(steps, generated);
        let echoed: Option<String> = self
            .prompt_steps
            .iter()
            .map(|step| step.token.text.as_deref())
            .collect();
        if let (Some(text), Some(prompt)) = (&mut self.text, &echoed)
            && text.starts_with(prompt)
        {
            text.drain(..prompt.len());
        }
        self.prompt = echoed;
        true
    }

    fn append_text(&mut self, piece: Option<&str>) {
        if let Some(piece) = piece {
            self.text.get_or_insert_default().push_str(piece);
        }
    }
}

/// The scoring of a prompt, named after its tokens so that it meets its twin in another run.
pub(crate) fn scored_prompt(steps: Vec<Step>, ids: &[u32]) -> Sequence {
    let mut sequence = Sequence::default();
    steps::fill_prompt(&mut sequence, steps, ids);
    let tokens = match &sequence.token_ids {
        Some(ids) => format!("{ids:?}"),
        None => format!("{:?}", sequence.tokens),
    };
    Sequence {
        id: Some(format!("prompt:{}", phrase::short_digest(tokens))),
        ..sequence
    }
}

fn aborted(finish: &str) -> Option<String> {
    matches!(finish, "abort" | "error" | "failed" | "cancelled")
        .then(|| format!("generation ended with {finish:?}"))
}

/// The token that ends an output often has no entry, so only a larger shortfall is worth a word.
fn unscored_tokens(entries: usize, reported: u32) -> Option<Finding> {
    (entries + 1 < reported as usize).then(|| {
        Finding::warning(
            "unscored-tokens",
            format!("a reply scores {entries} of the {reported} tokens that it reports"),
        )
        .advise(
            "servers leave out hidden reasoning, tool calls and tokens that end inside a character",
        )
    })
}

fn text_of(value: Option<&Value>) -> Option<String> {
    value?.as_str().map(str::to_owned)
}

fn ids_of(value: Option<&Value>) -> Vec<u32> {
    value.and_then(json::wholes).unwrap_or_default()
}

/// The steps in `field` of `parent`, or `None` if it is missing or null.
fn steps_of(parent: &Value, field: &str, ids: &[u32]) -> Result<Option<Vec<Step>>, Problem> {
    let list = parent.get(field).filter(|list| !list.is_null());
    list.map(|list| steps::read(list, ids).ok_or_else(|| not_scores(field)))
        .transpose()
}

pub(crate) fn not_scores(field: &str) -> Problem {
    Problem::field(field, "is not a list of logprobs in any known shape")
}

/// Moves `keys` out of `object`, into an object of their own.
fn take(object: &mut Object, keys: &str) -> Value {
    Value::Object(
        keys.split(' ')
            .filter_map(|key| object.remove_entry(key))
            .collect(),
    )
}
