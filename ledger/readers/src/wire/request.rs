//! What a request, or a row that records one, says of its prompt and its sampling.

use ledger_schemas::{Sampling, Seed};
use serde_json::Value;

use super::Object;
use crate::json;

/// In order of preference. A digest of the prompt stands in for it.
const PROMPT_KEYS: &str = "prompt_token_ids prompt_ids input_ids input_token_ids context_ids prompt_tokens prompt \
    messages prompt_text formatted_prompt input_text inputs input contents context question query instruction prefix \
    prompt_sha256 prompt_hash prompts";
/// Where a request may be nested in a row, and its settings in a request.
const REQUEST_KEYS: &str = "request body payload req kwargs";
const SETTINGS_KEYS: &str = "sampling sampling_params generation_settings generation_config generationConfig \
    gen_kwargs options parameters params";
/// llama.cpp's way of saying that the seed was drawn at random.
const RANDOM_SEED: u64 = u32::MAX as u64;

/// A prompt as text, as token ids, or as both.
#[derive(Clone, Debug, Default)]
pub(crate) struct Prompt {
    pub text: Option<String>,
    pub ids: Option<Vec<u32>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    /// Several, for a request that sends a batch.
    prompts: Vec<Prompt>,
    pub sampling: Option<Box<Sampling>>,
}

impl Request {
    pub fn new(object: &Object) -> Self {
        let nested = REQUEST_KEYS
            .split(' ')
            .find_map(|key| object.get(key)?.as_object());
        let own = Self {
            prompts: prompts(object),
            sampling: sampling(object),
        };
        nested.map_or(own.clone(), |nested| own.or(&Self::new(nested)))
    }

    /// Fills the gaps from the request of an enclosing object.
    pub fn or(mut self, outer: &Self) -> Self {
        if self.prompts.is_empty() {
            self.prompts.clone_from(&outer.prompts);
        }
        self.sampling = self.sampling.or_else(|| outer.sampling.clone());
        self
    }

    pub fn has_prompt(&self) -> bool {
        !self.prompts.is_empty()
    }

    /// The prompt of output `index` of `outputs`, which run through each prompt's samples in turn.
    pub fn prompt_of(&self, index: u32, outputs: usize) -> Prompt {
        let samples = outputs.div_ceil(self.prompts.len().max(1)).max(1);
        let prompt = if self.prompts.len() == 1 {
            self.prompts.first()
        } else {
            self.prompts.get(index as usize / samples)
        };
        prompt.cloned().unwrap_or_default()
    }
}

fn prompts(object: &Object) -> Vec<Prompt> {
    let mut found = Prompt::default();
    // SGLang calls its prompt `text`, which anywhere else is an output.
    let sglang = object
        .get("text")
        .filter(|_| object.contains_key("sampling_params"));
    for value in PROMPT_KEYS
        .split(' ')
        .filter_map(|key| object.get(key))
        .chain(sglang)
    {
        match (value, json::wholes(value)) {
            (Value::String(text), _) => _ = found.text.get_or_insert_with(|| text.clone()),
            (_, Some(ids)) if !ids.is_empty() => _ = found.ids.get_or_insert(ids),
            (Value::Array(items), None)
                if found.text.is_none() && items.iter().all(Value::is_object) =>
            {
                found.text = Some(items.iter().map(turn).collect());
            }
            (Value::Array(items), None) if found.text.is_none() && found.ids.is_none() => {
                let one = |item: &Value| Prompt {
                    text: item.as_str().map(str::to_owned),
                    ids: json::wholes(item),
                };
                return items.iter().map(one).collect();
            }
            _ => {}
        }
    }
    if found.text.is_none() && found.ids.is_none() {
        Vec::new()
    } else {
        vec![found]
    }
}

/// One message of a chat as a line. Its own id, which some harnesses draw at random, is left out.
fn turn(message: &Value) -> String {
    match (
        message["role"].as_str(),
        message.get("content").or(message.get("parts")),
    ) {
        (Some(role), Some(content)) => {
            let calls = message
                .get("tool_calls")
                .filter(|calls| !calls.is_null())
                .map(json::plain)
                .unwrap_or_default();
            format!("{role}: {}{calls}\n", json::plain(content))
        }
        _ => json::plain(message) + "\n",
    }
}

fn sampling(object: &Object) -> Option<Box<Sampling>> {
    let places = || {
        SETTINGS_KEYS
            .split(' ')
            .filter_map(|key| object.get(key)?.as_object())
            .chain([object])
    };
    sampling_from(|key| places().find_map(|place| place.get(key).filter(|value| !value.is_null())))
}

/// Sampling settings from wherever `get` finds them by name. `None` unless the temperature is among them.
pub(crate) fn sampling_from<'a>(get: impl Fn(&str) -> Option<&'a Value>) -> Option<Box<Sampling>> {
    let number = |key| {
        get(key)
            .and_then(json::float)
            .filter(|number| number.is_finite())
    };
    let is_greedy = get("do_sample").is_some_and(|on| on == false)
        || get("greedy").is_some_and(|on| on == true);
    let seed = get("seed")
        .and_then(|seed| json::plain(seed).parse().ok())
        .filter(|&seed| seed != RANDOM_SEED);
    Some(Box::new(Sampling {
        temperature: Some(if is_greedy {
            0.0
        } else {
            number("temperature")?
        }),
        top_k: get("top_k").and_then(json::whole).filter(|&k| k > 0),
        top_p: number("top_p"),
        min_p: number("min_p"),
        presence_penalty: number("presence_penalty"),
        repetition_penalty: number("repetition_penalty").or(number("repeat_penalty")),
        seed: seed.map(Seed),
        ..Sampling::default()
    }))
}
