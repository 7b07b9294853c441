//! One HTTP body, as the proxy saw it.

use std::path::Path;

use ledger_schemas::{Facts, FieldHints, Group, Sequence};
use serde_json::Value;

use crate::draft::Draft;
use crate::error::{Problem, ReadError};
use crate::request::Request;
use crate::syntax::records::{self, Record};
use crate::wire::{self, Streams};
use crate::{facts, json, text};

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
    let (mut draft, mut streams, mut replies) = (Draft::default(), Streams::default(), Vec::new());
    let stream = text::decompress(Box::new(body))
        .map_err(Problem::from)
        .and_then(text::decode);
    let mut stream = stream.map_err(|problem| problem.in_file(path))?;
    let other_text = records::each(&mut stream, path, &mut |record, _| {
        if let Record::Json(bytes) | Record::Sole(bytes) = record
            && let Value::Object(mut object) = json::parse_bytes(bytes)?
            && let Some(message) =
                wire::parse(&mut object, &mut draft.hidden)?.or_else(|| wire::error_body(&object))
        {
            replies.extend(streams.push(message, object, &mut draft.hidden));
        }
        Ok(())
    });
    replies.extend(streams.finish());
    match (other_text, replies.last_mut()) {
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

    let mut reply = Reply::default();
    let request = request
        .and_then(Value::as_object)
        .map(Request::new)
        .unwrap_or_default();
    let is_batch = replies.len() > 1;
    for (position, (mut message, rest)) in replies.into_iter().enumerate() {
        if is_batch {
            for choice in &mut message.choices {
                choice.index = position as u32;
            }
        }
        reply
            .sequences
            .extend(message.into_sequences(&request, &mut Vec::new()));
        draft.add_fields(&[], rest.into());
    }
    let run = facts::finish(draft, &FieldHints::default());
    for (path, value) in run.manifest.facts.seen() {
        if Group::Model.covers(path) || Group::Engine.covers(path) {
            reply.facts.set(path, value.clone());
        }
    }
    Ok(reply)
}
