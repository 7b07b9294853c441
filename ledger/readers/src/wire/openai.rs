//! OpenAI's formats, with what vLLM, SGLang, llama.cpp and Inspect add to them.

use serde_json::Value;

use super::{Choice, Message, Object, error_text, ids_of, steps_of, take, text_of};
use crate::{Problem, json};

const SHORTEST_SERVER_ID: usize = 16;

/// Chat and legacy completions, whole or as a chunk. The shape of `logprobs` does not follow from `object`.
pub(super) fn completion(object: &mut Object) -> Result<Option<Message>, Problem> {
    // A multiple-choice question has `choices` too.
    let is_output = |choice: &Value| {
        let has = |key| choice.get(key).is_some();
        choice["message"].is_object() || has("delta") || (has("text") && has("finish_reason"))
    };
    let Some(Value::Array(choices)) = object.get("choices") else {
        return Ok(None);
    };
    let kind = text_of(object.get("object"));
    let is_named = kind
        .as_deref()
        .is_some_and(|kind| kind.contains("completion"));
    let is_usage = choices.is_empty()
        && (object.contains_key("usage") || object.contains_key("prompt_filter_results"));
    if !(is_named || is_usage || choices.iter().any(is_output)) {
        return Ok(None);
    }
    let body = take(
        object,
        "choices object created prompt_token_ids prompt_logprobs prompt_text obfuscation error",
    );
    let choices = body["choices"].as_array().into_iter().flatten();
    let unfinished = |choice: &Value| {
        choice.get("delta").is_some() || choice.get("finish_reason") == Some(&Value::Null)
    };
    let partial = is_usage || choices.clone().any(unfinished);
    // Servers draw long ids afresh for each reply. A short one was put there by a harness, and names the row.
    let stream = text_of(object.get("id"));
    if stream
        .as_ref()
        .is_some_and(|id| partial || id.len() >= SHORTEST_SERVER_ID)
    {
        object.remove("id");
    }
    let usage = |pointer| object.get("usage")?.pointer(pointer).and_then(json::whole);
    let hidden = usage("/completion_tokens_details/reasoning_tokens").unwrap_or_default();
    Ok(Some(Message {
        stream,
        partial,
        choices: choices
            .enumerate()
            .map(|(index, choice)| output(choice, index, &body))
            .collect::<Result<_, _>>()?,
        prompt_tokens: usage("/prompt_tokens"),
        completion_tokens: usage("/completion_tokens").map(|count| count.saturating_sub(hidden)),
        error: error_text(&body["error"]),
        cumulative: false,
    }))
}

fn output(choice: &Value, position: usize, body: &Value) -> Result<Choice, Problem> {
    let owner = |key: &str| if choice[key].is_null() { body } else { choice };
    let prompt_ids = ids_of(owner("prompt_token_ids").get("prompt_token_ids"));
    let token_ids = ids_of(choice.get("token_ids"));
    let mut output = Choice {
        index: json::whole(&choice["index"]).unwrap_or(position as u32),
        steps: steps_of(choice, "logprobs", &token_ids)?,
        prompt_steps: steps_of(owner("prompt_logprobs"), "prompt_logprobs", &prompt_ids)?
            .unwrap_or_default(),
        text: text_of(choice.get("text")),
        finish: text_of(choice.get("finish_reason").or(choice.get("stop_reason"))),
        may_echo: choice["logprobs"].get("token_logprobs").is_some(),
        token_ids,
        prompt_ids,
        ..Choice::default()
    };
    let message = choice.get("message").unwrap_or(&choice["delta"]);
    output.append_text(
        message["reasoning_content"]
            .as_str()
            .or(message["reasoning"].as_str()),
    );
    output.append_content(&message["content"]);
    output.append_text(message["refusal"].as_str());
    for call in message["tool_calls"].as_array().into_iter().flatten() {
        ["name", "arguments"]
            .into_iter()
            .for_each(|key| output.append_text(call["function"][key].as_str()));
    }
    if message.is_object() {
        output.text.get_or_insert_default();
    }
    Ok(output)
}

/// The Responses API. Its last event holds the whole response again, which replaces the pieces.
pub(super) fn response(object: &mut Object) -> Result<Option<Message>, Problem> {
    let Some(event) = text_of(object.get("type")).filter(|kind| kind.starts_with("response."))
    else {
        let is_whole = object.get("object").is_some_and(|kind| kind == "response")
            && object.contains_key("output");
        return is_whole.then(|| whole_response(object)).transpose();
    };
    let mut body = Value::Object(std::mem::take(object));
    if let (
        "response.completed" | "response.incomplete" | "response.failed",
        Value::Object(whole),
    ) = (event.as_str(), body["response"].take())
    {
        *object = whole;
        return Ok(Some(Message {
            cumulative: true,
            ..whole_response(object)?
        }));
    }
    let mut piece = Choice::default();
    if event == "response.output_text.delta" {
        piece.steps = steps_of(&body, "logprobs", &[])?;
        piece.append_text(body["delta"].as_str());
    }
    Ok(Some(Message::of(piece)))
}

fn whole_response(object: &mut Object) -> Result<Message, Problem> {
    let body = take(
        object,
        "output output_text object status error incomplete_details",
    );
    let mut output = Choice::default();
    for item in body["output"].as_array().into_iter().flatten() {
        ["name", "arguments"]
            .into_iter()
            .for_each(|key| output.append_text(item[key].as_str()));
        for part in item["content"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|_| item["type"] == "message")
        {
            output.append_text(part["text"].as_str().or(part["refusal"].as_str()));
            output
                .steps
                .get_or_insert_default()
                .extend(steps_of(part, "logprobs", &[])?.unwrap_or_default());
        }
    }
    let reason = body["incomplete_details"]["reason"]
        .as_str()
        .or(body["status"].as_str());
    output.finish = Some(reason.unwrap_or("completed").to_owned());
    Ok(Message {
        error: error_text(&body["error"]),
        ..Message::of(output)
    })
}

impl Choice {
    /// Adds a string, or the text of each part in a list.
    pub(super) fn append_content(&mut self, content: &Value) {
        self.append_text(content.as_str());
        content
            .as_array()
            .into_iter()
            .flatten()
            .for_each(|part| self.append_text(part["text"].as_str()));
    }
}
