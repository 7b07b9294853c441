//! Gemini's `generateContent`, as sent (camel case) or as its SDK saves it (snake case).

use serde_json::Value;

use super::message::{Choice, Message, Parsed, ToolCall, error_text};
use crate::steps::{self, Step};
use crate::tree::{Hidden, Object, Take};

fn either<'a>(value: &'a Value, camel: &str, snake: &str) -> &'a Value {
    value.get(camel).unwrap_or(&value[snake])
}

pub(super) fn reply(object: &mut Object, hidden: &mut Hidden) -> Parsed {
    let is_output = |candidate: &Value| {
        let has_logprobs = !either(candidate, "logprobsResult", "logprobs_result").is_null();
        candidate["content"]["parts"].is_array()
            || has_logprobs
            || candidate.get("finishReason").is_some()
    };
    if !object
        .get("candidates")
        .and_then(Value::as_array)
        .is_some_and(|list| list.iter().any(is_output))
    {
        return Ok(None);
    }
    let mut message = Message {
        error: object.get("error").and_then(error_text),
        ..Message::default()
    };
    for (position, candidate) in object.objects_mut("candidates").into_iter().enumerate() {
        let result = candidate
            .get("logprobsResult")
            .or(candidate.get("logprobs_result"))
            .unwrap_or_default();
        let mut output = Choice {
            steps: Some(scored_tokens(result).ok_or_else(|| steps::not_scores("logprobsResult"))?),
            index: candidate.take_whole("index").unwrap_or(position as u32),
            finish: candidate
                .take_text("finishReason")
                .or_else(|| candidate.take_text("finish_reason")),
            ..Choice::default()
        };
        hidden.take(candidate, "logprobsResult logprobs_result");
        if let Some(content) = candidate.object_mut("content") {
            take_parts(content, &mut output, hidden);
        }
        message.is_partial |= output.finish.is_none();
        message.choices.push(output);
    }
    hidden.take(object, "responseId response_id sdk_http_response");
    Ok(Some(message))
}

fn take_parts(content: &mut Object, output: &mut Choice, hidden: &mut Hidden) {
    output.take_content(content, "parts", hidden);
    for part in content.objects_mut("parts") {
        for key in ["functionCall", "function_call"] {
            if let Some(call) = part.object_mut(key) {
                output.tool_calls.push(ToolCall::take(call, "args"));
                hidden.take(call, "id");
            }
        }
        hidden.take(part, "thoughtSignature thought_signature");
    }
    hidden.take(content, "role");
}

fn scored_tokens(result: &Value) -> Option<Vec<Step>> {
    let mut chosen = tokens(either(result, "chosenCandidates", "chosen_candidates"))?;
    let positions = either(result, "topCandidates", "top_candidates")
        .as_array()
        .map_or(&[][..], Vec::as_slice);
    for (step, top) in chosen.iter_mut().zip(positions) {
        step.top = tokens(&top["candidates"])?
            .into_iter()
            .map(|alternative| alternative.token)
            .collect();
    }
    Some(chosen)
}

fn tokens(list: &Value) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    for token in list.as_array().into_iter().flatten() {
        let mut token = token.as_object()?.clone();
        // Protobuf leaves out a logprob of zero.
        if !token.contains_key("log_probability") {
            token.entry("logProbability").or_insert(0.into());
        }
        steps.push(steps::entry(&token)?);
    }
    Some(steps)
}
