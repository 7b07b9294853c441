//! The servers' own formats.

use ledger_schemas::Meaning;
use serde_json::Value;

use super::{Choice, Message, Object, error_text, ids_of, not_scores, steps_of, take, text_of};
use crate::steps::{self, Step};
use crate::{Problem, json};

type Parsed = Result<Option<Message>, Problem>;

/// llama.cpp's `/completion`.
pub(super) fn llama_cpp(object: &mut Object) -> Parsed {
    let is_ours = object.get("content").is_some_and(Value::is_string)
        && (object.get("stop").is_some_and(Value::is_boolean)
            || object.contains_key("completion_probabilities"));
    if !is_ours {
        return Ok(None);
    }
    let keys = "content tokens prompt completion_probabilities stop stop_type stopping_word has_new_line id_slot index";
    let body = take(object, keys);
    let after_sampling = body["completion_probabilities"][0]
        .get("top_probs")
        .is_some();
    let finish = text_of(body.get("stop_type")).unwrap_or_else(|| "stop".into());
    let output = Choice {
        steps: steps_of(&body, "completion_probabilities", &[])?,
        token_ids: ids_of(body.get("tokens")),
        // Half a character prints as U+FFFD and gets no logprob; the ids then say better what was generated.
        text: text_of(body.get("content"))
            .filter(|text| text != "\u{fffd}" || body["tokens"][0].is_null()),
        prompt: text_of(body.get("prompt")),
        finish: Some(finish).filter(|_| body["stop"] != false),
        meaning: after_sampling.then_some(Meaning::Processed),
        ..Choice::default()
    };
    Ok(Some(Message {
        completion_tokens: object.get("tokens_predicted").and_then(json::whole),
        ..Message::of(output)
    }))
}

/// SGLang's `/generate`.
pub(super) fn sglang(object: &mut Object) -> Parsed {
    let Some(Value::Object(meta)) = object.get_mut("meta_info") else {
        return Ok(None);
    };
    if ![
        "finish_reason",
        "output_token_logprobs",
        "input_token_logprobs",
    ]
    .iter()
    .any(|key| meta.contains_key(*key))
    {
        return Ok(None);
    }
    let completion_tokens = meta.get("completion_tokens").and_then(json::whole);
    let keys = "id finish_reason input_token_logprobs input_top_logprobs input_token_ids_logprobs \
        output_token_logprobs output_top_logprobs output_token_ids_logprobs";
    let meta = take(meta, keys);
    let body = take(object, "text output_ids");
    let side = |side: &str| -> Result<Option<Vec<Step>>, Problem> {
        let Some(mut steps) = steps_of(&meta, &format!("{side}_token_logprobs"), &[])? else {
            return Ok(None);
        };
        let fields = [
            format!("{side}_top_logprobs"),
            format!("{side}_token_ids_logprobs"),
        ];
        if let Some(field) = fields
            .iter()
            .find(|field| meta[field].as_array().is_some_and(|top| !top.is_empty()))
        {
            steps::add_top(&mut steps, &meta[field]).ok_or_else(|| not_scores(field))?;
        }
        Ok(Some(steps))
    };
    let reason = &meta["finish_reason"];
    let output = Choice {
        steps: side("output")?,
        prompt_steps: side("input")?.unwrap_or_default(),
        token_ids: ids_of(body.get("output_ids")),
        text: text_of(body.get("text")),
        finish: text_of(reason.get("type").or(Some(reason))),
        ..Choice::default()
    };
    // By default each event repeats the ones before it; a server can be told to send only what is new.
    let held = output
        .steps
        .as_ref()
        .map(Vec::len)
        .or(Some(output.token_ids.len()).filter(|&length| length > 0));
    let cumulative = held
        .zip(completion_tokens)
        .is_none_or(|(held, total)| held >= total as usize);
    let partial = meta.get("finish_reason") == Some(&Value::Null);
    Ok(Some(Message {
        stream: text_of(meta.get("id")),
        partial,
        cumulative,
        completion_tokens,
        ..Message::of(output)
    }))
}

/// Ollama's `/api/generate` and `/api/chat`.
pub(super) fn ollama(object: &mut Object) -> Parsed {
    let has = |key| object.contains_key(key);
    if !(object.get("done").is_some_and(Value::is_boolean)
        && has("model")
        && (has("response") || has("message")))
    {
        return Ok(None);
    }
    let body = take(
        object,
        "response thinking message logprobs done done_reason context",
    );
    let finish = text_of(body.get("done_reason")).unwrap_or_else(|| "stop".into());
    let mut output = Choice {
        steps: steps_of(&body, "logprobs", &[])?,
        finish: Some(finish).filter(|_| body["done"] == true),
        ..Choice::default()
    };
    let pieces = [
        &body["thinking"],
        &body["response"],
        &body["message"]["thinking"],
        &body["message"]["content"],
    ];
    pieces
        .into_iter()
        .for_each(|piece| output.append_text(piece.as_str()));
    Ok(Some(Message {
        completion_tokens: object.get("eval_count").and_then(json::whole),
        ..Message::of(output)
    }))
}

/// Text Generation Inference's `/generate` and `/generate_stream`.
pub(super) fn tgi(object: &mut Object) -> Parsed {
    let is_event = object.get("token").is_some_and(Value::is_object);
    let has_details = object
        .get("details")
        .is_some_and(|details| details.get("finish_reason").is_some());
    if !(object.contains_key("generated_text") && (is_event || has_details || object.len() == 1)) {
        return Ok(None);
    }
    let body = take(object, "generated_text details token top_tokens index");
    let details = &body["details"];
    object.extend(
        details
            .get("seed")
            .map(|seed| ("seed".to_owned(), seed.clone())),
    );
    let mut output = Choice {
        meaning: Some(Meaning::Processed),
        ..Choice::default()
    };
    if let Some(token) = body["token"].as_object() {
        let mut step = steps::entry(token).ok_or_else(|| not_scores("token"))?;
        step.top =
            steps::alternatives(&body["top_tokens"]).ok_or_else(|| not_scores("top_tokens"))?;
        output.steps = Some(vec![step]);
    } else if let Some(mut tokens) = steps_of(details, "tokens", &[])? {
        steps::add_top(&mut tokens, &details["top_tokens"])
            .ok_or_else(|| not_scores("top_tokens"))?;
        output.steps = Some(tokens);
    }
    output.prompt_steps = steps_of(details, "prefill", &[])?.unwrap_or_default();
    output.prompt_ids = output
        .prompt_steps
        .iter()
        .filter_map(|step| step.token.id)
        .collect();
    output.text = text_of(body.get("generated_text"));
    output.finish =
        text_of(details.get("finish_reason")).or(output.text.as_ref().map(|_| "stop".into()));
    Ok(Some(Message {
        completion_tokens: json::whole(&details["generated_tokens"]),
        ..Message::of(output)
    }))
}

/// Gemini's `generateContent`, as sent (camel case) or as its SDK saves it (snake case).
pub(super) fn gemini(object: &mut Object) -> Parsed {
    fn either<'a>(value: &'a Value, camel: &str, snake: &str) -> &'a Value {
        value.get(camel).unwrap_or(&value[snake])
    }
    // Protobuf leaves out a logprob of zero.
    let scored = |token: &Value| {
        let mut token = token.as_object()?.clone();
        if !token.contains_key("log_probability") {
            token.entry("logProbability").or_insert(0.into());
        }
        steps::entry(&token)
    };
    let all = |list: &Value| {
        list.as_array()
            .into_iter()
            .flatten()
            .map(scored)
            .collect::<Option<Vec<Step>>>()
    };
    let is_output = |candidate: &Value| {
        candidate["content"]["parts"].is_array()
            || !either(candidate, "logprobsResult", "logprobs_result").is_null()
            || candidate.get("finishReason").is_some()
    };
    if !object
        .get("candidates")
        .and_then(Value::as_array)
        .is_some_and(|list| list.iter().any(is_output))
    {
        return Ok(None);
    }
    let body = take(
        object,
        "candidates responseId response_id sdk_http_response",
    );
    let mut message = Message {
        error: object.get("error").and_then(error_text),
        ..Message::default()
    };
    for (position, candidate) in body["candidates"]
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
    {
        let result = either(candidate, "logprobsResult", "logprobs_result");
        let broken = || not_scores("logprobsResult");
        let mut chosen =
            all(either(result, "chosenCandidates", "chosen_candidates")).ok_or_else(broken)?;
        let tops = either(result, "topCandidates", "top_candidates")
            .as_array()
            .into_iter()
            .flatten();
        for (step, top) in chosen.iter_mut().zip(tops) {
            step.top = all(&top["candidates"])
                .ok_or_else(broken)?
                .into_iter()
                .map(|rival| rival.token)
                .collect();
        }
        let mut output = Choice {
            index: json::whole(&candidate["index"]).unwrap_or(position as u32),
            steps: Some(chosen),
            finish: text_of(Some(either(candidate, "finishReason", "finish_reason"))),
            ..Choice::default()
        };
        output.append_content(&candidate["content"]["parts"]);
        message.partial |= output.finish.is_none();
        message.choices.push(output);
    }
    Ok(Some(message))
}

/// Anthropic's Messages API, which several local servers also speak. It has no logprobs.
pub(super) fn anthropic(object: &mut Object) -> Parsed {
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
    let body = take(
        object,
        "type role content stop_reason stop_sequence message index delta content_block",
    );
    object.extend(
        body["message"]
            .get("model")
            .map(|model| ("model".to_owned(), model.clone())),
    );
    let finish = text_of(body.get("stop_reason").or(body["delta"].get("stop_reason")));
    let mut output = Choice {
        finish,
        ..Choice::default()
    };
    output.append_content(&body["content"]);
    output.append_text(body["delta"]["text"].as_str());
    Ok(Some(Message::of(output)))
}
