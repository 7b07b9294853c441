//! The replies of inference servers, whole or streamed, told apart by their structure.

mod anthropic;
mod gemini;
mod message;
mod native;
mod openai;
mod stream;

pub(crate) use self::message::{Message, error_text};
pub(crate) use self::stream::Streams;
use crate::error::Problem;
use crate::tree::{Hidden, Object};

/// Takes what it understands out of a reply of its own format, and leaves any other object as it is.
type Parser = fn(&mut Object, &mut Hidden) -> Result<Option<Message>, Problem>;

const PARSERS: [Parser; 8] = [
    openai::completion,
    openai::response,
    native::llama_cpp,
    native::sglang,
    native::ollama,
    native::tgi,
    gemini::reply,
    anthropic::reply,
];

/// Reads `object` if it is a reply. What stays in it describes the run, or was not understood.
pub(crate) fn parse(object: &mut Object, hidden: &mut Hidden) -> Result<Option<Message>, Problem> {
    for parser in PARSERS {
        if let Some(message) = parser(object, hidden)? {
            return Ok(Some(message));
        }
    }
    Ok(None)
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
    if !is_marked && !object.keys().all(|key| KEYS.contains(&key.as_str())) {
        return None;
    }
    let error = object
        .get("error")
        .or(object.get("detail"))
        .or(object.get("message").filter(|_| is_marked))?;
    Some(Message {
        error: Some(error_text(error)?),
        ..Message::default()
    })
}
