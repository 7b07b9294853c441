//! The own formats of llama.cpp, SGLang, Ollama and Text Generation Inference.

use ledger_schemas::Meaning;
use serde_json::Value;

use super::message::{Choice, Message, Parsed, ToolCall};
use crate::error::Problem;
use crate::json;
use crate::steps::{self, Step};
use crate::tree::{Hidden, Object, Take};

/// llama.cpp's `/completion`.
pub(super) fn llama_cpp(object: &mut Object, hidden: &mut Hidden) -> Parsed {
    const STEPS: &str = "completion_probabilities";
    let has_stop = object.get("stop").is_some_and(Value::is_boolean);
    if !(object.get("content").is_some_and(Value::is_string)
        && (has_stop || object.contains_key(STEPS)))
    {
        return Ok(None);
    }
    let is_after_sampling = object
        .get(STEPS)
        .is_some_and(|steps| steps[0].get("top_probs").is_some());
    let has_ended = object.take_with("stop", Value::as_bool) != Some(false);
    hidden.put("tokens", object.get("tokens").unwrap_or_default());
    let mut output = Choice {
        steps: steps::take(object, STEPS, &[], hidden)?,
        token_ids: object.take_ids("tokens"),
        prompt: object.take_text("prompt"),
        meaning: is_after_sampling.then_some(Meaning::Processed),
        ..Choice::default()
    };
    // Half a character prints as U+FFFD and gets no logprob; the ids then say better what was generated.
    output.text = object
        .take_text("content")
        .filter(|text| text != "\u{fffd}" || output.token_ids.is_empty());
    if has_ended {
        output.finish = Some(
            object
                .take_text("stop_type")
                .unwrap_or_else(|| "stop".into()),
        );
    }
    hidden.take(object, "stop_type stopping_word has_new_line id_slot index");
    let completion_tokens = object.get("tokens_predicted").and_then(json::whole);
    Ok(Some(Message {
        completion_tokens,
        ..Message::of(output)
    }))
}

/// SGLang's `/generate`.
pub(super) fn sglang(object: &mut Object, hidden: &mut Hidden) -> Parsed {
    const MARKS: [&str; 3] = [
        "finish_reason",
        "output_token_logprobs",
        "input_token_logprobs",
    ];
    let Some(meta) = object
        .object_mut("meta_info")
        .filter(|meta| MARKS.iter().any(|key| meta.contains_key(*key)))
    else {
        return Ok(None);
    };
    let reason = meta.get("finish_reason").unwrap_or_default();
    let finish = reason
        .get("type")
        .unwrap_or(reason)
        .as_str()
        .map(str::to_owned);
    let mut message = Message {
        is_partial: meta.get("finish_reason") == Some(&Value::Null),
        stream: meta.get("id").and_then(Value::as_str).map(str::to_owned),
        completion_tokens: meta.get("completion_tokens").and_then(json::whole),
        ..Message::default()
    };
    hidden.take(meta, "id finish_reason");
    let (steps, has_named_alternatives) = sglang_steps(meta, "output", hidden)?;
    let (prompt_steps, prompt_has_named_alternatives) = sglang_steps(meta, "input", hidden)?;

    // A later event may replace this one, and the logprobs' own ids may stand in for these.
    hidden.put("text", object.get("text").unwrap_or_default());
    hidden.put("output_ids", object.get("output_ids").unwrap_or_default());
    let output = Choice {
        token_ids: object.take_ids("output_ids"),
        text: object.take_text("text"),
        prompt_steps: prompt_steps.unwrap_or_default(),
        is_after_temperature: true,
        steps,
        finish,
        has_named_alternatives,
        prompt_has_named_alternatives,
        ..Choice::default()
    };
    // By default each event repeats the ones before it; a server can be told to send only what is new.
    let held = output
        .steps
        .as_ref()
        .map_or(output.token_ids.len(), Vec::len);
    message.is_cumulative = held == 0
        || message
            .completion_tokens
            .is_none_or(|total| held >= total as usize);
    message.choices.push(output);
    Ok(Some(message))
}

/// The scored tokens of the input or the output, and whether their alternatives are tokens that the caller named.
///
/// Named tokens are what was asked for, so they come before the likeliest ones, which then stay behind as residue.
fn sglang_steps(
    meta: &mut Object,
    side: &str,
    hidden: &mut Hidden,
) -> Result<(Option<Vec<Step>>, bool), Problem> {
    let Some(mut steps) = steps::take(meta, &format!("{side}_token_logprobs"), &[], hidden)? else {
        return Ok((None, false));
    };
    for (field, is_named) in [
        (format!("{side}_token_ids_logprobs"), true),
        (format!("{side}_top_logprobs"), false),
    ] {
        if let Some(top) = meta.get(&field).filter(|top| top.get(0).is_some()) {
            steps::add_top(&mut steps, top).ok_or_else(|| steps::not_scores(&field))?;
            hidden.take(meta, &field);
            return Ok((Some(steps), is_named));
        }
    }
    Ok((Some(steps), false))
}

/// Ollama's `/api/generate` and `/api/chat`.
pub(super) fn ollama(object: &mut Object, hidden: &mut Hidden) -> Parsed {
    let has = |key| object.contains_key(key);
    if !(object.get("done").is_some_and(Value::is_boolean)
        && has("model")
        && (has("response") || has("message")))
    {
        return Ok(None);
    }
    let mut output = Choice {
        steps: steps::take(object, "logprobs", &[], hidden)?,
        ..Choice::default()
    };
    if object.take_value("done") == true {
        output.finish = Some(
            object
                .take_text("done_reason")
                .unwrap_or_else(|| "stop".into()),
        );
    }
    output.append_text(object.take_text("thinking"));
    output.append_text(object.take_text("response"));
    if let Some(message) = object.object_mut("message") {
        output.append_text(message.take_text("thinking"));
        output.append_text(message.take_text("content"));
        for call in message.objects_mut("tool_calls") {
            hidden.take(call, "id");
            if let Some(function) = call.object_mut("function") {
                output
                    .tool_calls
                    .push(ToolCall::take(function, "arguments"));
                hidden.take(function, "index");
            }
        }
        hidden.take(message, "role");
    }
    hidden.take(object, "context");
    let completion_tokens = object.get("eval_count").and_then(json::whole);
    Ok(Some(Message {
        completion_tokens,
        ..Message::of(output)
    }))
}

/// Text Generation Inference's `/generate` and `/generate_stream`.
pub(super) fn tgi(object: &mut Object, hidden: &mut Hidden) -> Parsed {
    let is_event = object.get("token").is_some_and(Value::is_object);
    let has_details = object
        .get("details")
        .is_some_and(|details| details.get("finish_reason").is_some());
    if !(object.contains_key("generated_text") && (is_event || has_details || object.len() == 1)) {
        return Ok(None);
    }
    let mut output = Choice {
        meaning: Some(Meaning::Processed),
        ..Choice::default()
    };
    let (mut completion_tokens, mut seed) = (None, None);
    if let Some(token) = object.object_mut("token") {
        let mut step = steps::entry(token).ok_or_else(|| steps::not_scores("token"))?;
        let top = object.get("top_tokens").unwrap_or_default();
        step.top = steps::alternatives(top).ok_or_else(|| steps::not_scores("top_tokens"))?;
        output.steps = Some(vec![step]);
        hidden.take(object, "token top_tokens index");
    }
    if let Some(details) = object.object_mut("details") {
        if !is_event && let Some(mut tokens) = steps::take(details, "tokens", &[], hidden)? {
            let top = details.get("top_tokens").unwrap_or_default();
            steps::add_top(&mut tokens, top).ok_or_else(|| steps::not_scores("top_tokens"))?;
            hidden.take(details, "top_tokens");
            output.steps = Some(tokens);
        }
        output.prompt_steps = steps::take(details, "prefill", &[], hidden)?.unwrap_or_default();
        output.prompt_ids = output
            .prompt_steps
            .iter()
            .filter_map(|step| step.token.id)
            .collect();
        output.finish = details.take_text("finish_reason");
        completion_tokens = details.get("generated_tokens").and_then(json::whole);
        seed = details.remove_entry("seed");
    }
    object.extend(seed);
    output.text = object.take_text("generated_text");
    if output.text.is_some() {
        output.finish.get_or_insert_with(|| "stop".into());
    }
    Ok(Some(Message {
        completion_tokens,
        ..Message::of(output)
    }))
}
