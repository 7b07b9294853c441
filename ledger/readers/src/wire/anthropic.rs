//! Anthropic's Messages API, which several local servers also speak. It has no logprobs.

use serde_json::Value;

use super::message::{Choice, Message, Parsed, ToolCall};
use crate::tree::{Hidden, Object, Take};

pub(super) fn reply(object: &mut Object, hidden: &mut Hidden) -> Parsed {
    let has = |key| object.contains_key(key);
    let is_ours = match object.get("type").and_then(Value::as_str) {
        Some("message") => has("stop_reason") && has("content"),
        Some("message_start") => has("message"),
        Some(
            "content_block_start" | "content_block_delta" | "content_block_stop" | "message_delta",
        ) => true,
        _ => false,
    };
    if !is_ours {
        return Ok(None);
    }
    // The first event of a stream holds an empty message, whose fields are the reply's own.
    if let Some(start) = object.object_mut("message").map(std::mem::take) {
        hidden.take(object, "type");
        object.extend(start);
    }

    let mut output = Choice {
        finish: object.take_text("stop_reason"),
        ..Choice::default()
    };
    output.take_content(object, "content", hidden);
    for block in object.objects_mut("content") {
        take_block(block, &mut output, hidden);
    }
    if let Some(block) = object.object_mut("content_block") {
        take_block(block, &mut output, hidden);
    }
    if let Some(delta) = object.object_mut("delta") {
        output.finish = delta.take_text("stop_reason");
        output.append_text(delta.take_text("text"));
        if let Some(arguments) = delta.take_text("partial_json") {
            output.tool_calls.push(ToolCall {
                name: String::new(),
                arguments,
            });
        }
        hidden.take(delta, "type signature stop_sequence");
    }
    hidden.take(object, "type role index stop_sequence");
    Ok(Some(Message::of(output)))
}

fn take_block(block: &mut Object, output: &mut Choice, hidden: &mut Hidden) {
    if block
        .get("type")
        .and_then(Value::as_str)
        .is_some_and(|kind| kind.ends_with("tool_use"))
    {
        output.tool_calls.push(ToolCall::take(block, "input"));
    }
    hidden.take(block, "type id tool_use_id signature");
}
