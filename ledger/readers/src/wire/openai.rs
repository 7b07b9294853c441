//! OpenAI's formats, with what vLLM, SGLang, llama.cpp and Inspect add to them.

use serde_json::Value;

use super::message::{Choice, Message, Parsed, ToolCall, error_text};
use crate::error::Problem;
use crate::json;
use crate::steps::{self, Step};
use crate::tree::{Hidden, Object, Take};

/// Servers draw long ids afresh for each reply. A shorter one was put there by a harness, and names the row.
const SHORTEST_SERVER_ID: usize = 16;

fn is_completion(object: &Object) -> bool {
    // A multiple-choice question has `choices` too.
    let is_output = |choice: &Value| {
        let has = |key| choice.get(key).is_some();
        choice["message"].is_object()
            || has("delta")
            || (has("finish_reason") && (has("text") || has("token_ids")))
    };
    let Some(Value::Array(choices)) = object.get("choices") else {
        return false;
    };
    let is_named = object
        .get("object")
        .and_then(Value::as_str)
        .is_some_and(|kind| kind.contains("completion"));
    let is_usage = choices.is_empty()
        && (object.contains_key("usage") || object.contains_key("prompt_filter_results"));
    is_named || is_usage || choices.iter().any(is_output)
}

/// Chat and legacy completions, whole or as a chunk, and vLLM's route of tokens in and tokens out.
pub(super) fn completion(object: &mut Object, hidden: &mut Hidden) -> Parsed {
    if !is_completion(object) {
        return Ok(None);
    }
    let usage = |pointer| object.get("usage")?.pointer(pointer).and_then(json::whole);
    let reasoning_tokens = usage("/completion_tokens_details/reasoning_tokens").unwrap_or_default();
    let mut message = Message {
        stream: object.get("id").and_then(Value::as_str).map(str::to_owned),
        prompt_tokens: usage("/prompt_tokens"),
        completion_tokens: usage("/completion_tokens")
            .map(|count| count.saturating_sub(reasoning_tokens)),
        error: object.get("error").and_then(error_text),
        ..Message::default()
    };

    // A chat reply gives the prompt once, and a legacy one in each choice.
    let (prompt_ids, prompt_steps) = take_prompt(object, hidden)?;
    for (position, choice) in object.objects_mut("choices").into_iter().enumerate() {
        message.is_partial |=
            choice.contains_key("delta") || choice.get("finish_reason") == Some(&Value::Null);
        let mut output = take_choice(choice, position as u32, hidden)?;
        if output.prompt_ids.is_empty() && output.prompt_steps.is_empty() {
            (output.prompt_ids, output.prompt_steps) = (prompt_ids.clone(), prompt_steps.clone());
        }
        message.choices.push(output);
    }
    message.is_partial |= message.choices.is_empty();
    if message
        .stream
        .as_ref()
        .is_some_and(|id| message.is_partial || id.len() >= SHORTEST_SERVER_ID)
    {
        hidden.take(object, "id");
    }
    hidden.take(
        object,
        "object created prompt_text obfuscation service_tier error",
    );
    Ok(Some(message))
}

fn take_prompt(object: &mut Object, hidden: &mut Hidden) -> Result<(Vec<u32>, Vec<Step>), Problem> {
    let ids = object
        .get("prompt_token_ids")
        .and_then(json::wholes)
        .unwrap_or_default();
    if !ids.is_empty() {
        hidden.take(object, "prompt_token_ids");
    }
    let steps = steps::take(object, "prompt_logprobs", &ids, hidden)?;
    Ok((ids, steps.unwrap_or_default()))
}

fn take_choice(choice: &mut Object, position: u32, hidden: &mut Hidden) -> Result<Choice, Problem> {
    let (prompt_ids, prompt_steps) = take_prompt(choice, hidden)?;
    hidden.put("token_ids", choice.get("token_ids").unwrap_or_default());
    let token_ids = choice.take_ids("token_ids");
    let mut output = Choice {
        index: choice.take_whole("index").unwrap_or(position),
        may_echo: choice
            .get("logprobs")
            .is_some_and(|logprobs| logprobs.get("token_logprobs").is_some()),
        is_after_temperature: choice.contains_key("matched_stop"),
        steps: steps::take(choice, "logprobs", &token_ids, hidden)?,
        text: choice.take_text("text"),
        // Inspect calls it `stop_reason`. Beside a `finish_reason`, that is the token or text that ended it.
        finish: choice.take_text(if choice.contains_key("finish_reason") {
            "finish_reason"
        } else {
            "stop_reason"
        }),
        token_ids,
        prompt_ids,
        prompt_steps,
        ..Choice::default()
    };
    hidden.take(choice, "stop_reason matched_stop");
    let key = if choice.contains_key("message") {
        "message"
    } else {
        "delta"
    };
    if let Some(message) = choice.object_mut(key) {
        take_message(message, &mut output, hidden);
    }
    Ok(output)
}

fn take_message(message: &mut Object, output: &mut Choice, hidden: &mut Hidden) {
    let reasoning = message.take_text("reasoning_content");
    // vLLM gives the reasoning under both names.
    if reasoning.is_some() {
        hidden.take(message, "reasoning");
    }
    output.append_text(reasoning.or_else(|| message.take_text("reasoning")));
    output.take_content(message, "content", hidden);
    output.append_text(message.take_text("refusal"));
    output.text.get_or_insert_default();
    for call in message.objects_mut("tool_calls") {
        hidden.take(call, "id type index");
        if let Some(function) = call.object_mut("function") {
            let call = ToolCall::take(function, "arguments");
            output.append_text(Some(format!("{}{}", call.name, call.arguments)));
            output.tool_calls.push(call);
        } else if let Some(custom) = call.object_mut("custom") {
            output.tool_calls.push(ToolCall::take(custom, "input"));
        } else if let Some(name) = call.take_text("function") {
            // Inspect's own spelling.
            output.tool_calls.push(ToolCall {
                name,
                ..ToolCall::take(call, "arguments")
            });
        }
    }
    if let Some(function) = message.object_mut("function_call") {
        output
            .tool_calls
            .push(ToolCall::take(function, "arguments"));
    }
    hidden.take(message, "role id source");
}

/// The Responses API. Its last event holds the whole response again, which replaces the pieces.
pub(super) fn response(object: &mut Object, hidden: &mut Hidden) -> Parsed {
    let event = object
        .get("type")
        .and_then(Value::as_str)
        .unwrap_or_default()
        .to_owned();
    if !event.starts_with("response.") {
        let is_whole = object.get("object").is_some_and(|kind| kind == "response")
            && object.contains_key("output");
        return is_whole.then(|| whole_response(object, hidden)).transpose();
    }
    let mut body = std::mem::take(object);
    let mut message = Message::of(Choice::default());
    let is_last = matches!(
        event.as_str(),
        "response.completed" | "response.incomplete" | "response.failed"
    );
    if is_last && let Some(whole) = body.object_mut("response") {
        *object = std::mem::take(whole);
        message = Message {
            is_cumulative: true,
            ..whole_response(object, hidden)?
        };
    }
    let piece = Value::from(body);
    if event == "response.output_text.delta" {
        message.choices[0].steps = steps::read(&piece["logprobs"], &[]);
        message.choices[0].append_text(piece["delta"].as_str().map(str::to_owned));
    }
    hidden.put("events", &piece);
    Ok(Some(message))
}

fn whole_response(object: &mut Object, hidden: &mut Hidden) -> Result<Message, Problem> {
    let mut output = Choice::default();
    for item in object.objects_mut("output") {
        let kind = json::plain(item.get("type").unwrap_or_default());
        hidden.take(item, "type id call_id status role encrypted_content");
        match kind.as_str() {
            "message" => {
                for part in item.objects_mut("content") {
                    output
                        .append_text(part.take_text("text").or_else(|| part.take_text("refusal")));
                    let steps = steps::take(part, "logprobs", &[], hidden)?;
                    output
                        .steps
                        .get_or_insert_default()
                        .extend(steps.unwrap_or_default());
                    hidden.take(part, "type");
                }
            }
            "reasoning" => {}
            _ if item.get("arguments").is_some_and(Value::is_string) => {
                let call = ToolCall::take(item, "arguments");
                output.append_text(Some(format!("{}{}", call.name, call.arguments)));
                output.tool_calls.push(call);
            }
            // A custom, shell, patch or computer call: all that is left of it is what it asks for.
            kind => {
                output.append_text(item.get("name").and_then(Value::as_str).map(str::to_owned));
                let arguments = json::plain(&std::mem::take(item).into());
                output.tool_calls.push(ToolCall {
                    name: kind.to_owned(),
                    arguments,
                });
            }
        }
    }
    let cut_by = object
        .object_mut("incomplete_details")
        .and_then(|details| details.take_text("reason"));
    let status = object
        .get("status")
        .and_then(Value::as_str)
        .unwrap_or("completed")
        .to_owned();
    output.finish = Some(cut_by.unwrap_or(status));
    let error = object.get("error").and_then(error_text);
    hidden.take(object, "object output_text status error service_tier");
    Ok(Message {
        error,
        ..Message::of(output)
    })
}
