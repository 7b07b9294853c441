//! What a request, or a row that records one, says of its prompt and its sampling.
//!
//! Nothing is taken out of the row here: the same fields also become facts.

use ledger_schemas::{Sampling, Seed};
use serde_json::Value;

use crate::json;
use crate::tree::Object;

/// In order of preference. A digest of the prompt stands in for it.
pub(crate) const PROMPT_KEYS: &str = "prompt_token_ids prompt_ids input_ids input_token_ids context_ids prompt_tokens \
    prompt messages prompt_text formatted_prompt input_text inputs input contents context question query instruction \
    prefix prompt_sha256 prompt_hash prompts";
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
    /// The fields that the prompts came from.
    pub prompt_fields: Vec<String>,
    pub sampling: Option<Box<Sampling>>,
}

impl Request {
    /// Reads a request as a server takes it.
    pub fn new(object: &Object) -> Self {
        let mut keys: Vec<&str> = PROMPT_KEYS.split(' ').collect();
        // SGLang calls its prompt `text`, and vLLM's token route `token_ids`. Anywhere else those are an output.
        if object.contains_key("sampling_params") {
            keys.push("text");
            keys.extend((!object.contains_key("logprobs")).then_some("token_ids"));
        }
        Self::with_prompt_in(object, &keys)
    }

    /// Reads a request whose prompt is under the first of `keys` that holds one.
    pub fn with_prompt_in(object: &Object, keys: &[&str]) -> Self {
        let mut request = Self {
            sampling: sampling(object),
            ..Self::default()
        };
        request.read_prompts(object, keys);
        for key in REQUEST_KEYS.split(' ') {
            if let Some(Value::Object(nested)) = object.get(key) {
                let mut nested = Self::new(nested);
                for field in &mut nested.prompt_fields {
                    *field = format!("{key}.{field}");
                }
                return request.or(&nested);
            }
        }
        request
    }

    /// Takes the first text and the first list of ids, or else a list of several prompts.
    fn read_prompts(&mut self, object: &Object, keys: &[&str]) {
        let mut found = Prompt::default();
        for (key, value) in keys.iter().filter_map(|key| object.get_key_value(*key)) {
            match (value, json::wholes(value)) {
                (Value::String(text), _) if found.text.is_none() => found.text = Some(text.clone()),
                (_, Some(ids)) if found.ids.is_none() && !ids.is_empty() => found.ids = Some(ids),
                (Value::Array(turns), None)
                    if found.text.is_none() && turns.iter().all(Value::is_object) =>
                {
                    found.text = Some(turns.iter().map(turn).collect());
                }
                (Value::Array(batch), None) if self.prompt_fields.is_empty() => {
                    let one = |item: &Value| Prompt {
                        text: item.as_str().map(str::to_owned),
                        ids: json::wholes(item),
                    };
                    self.prompts = batch.iter().map(one).collect();
                    return self.prompt_fields.push(key.clone());
                }
                _ => continue,
            }
            self.prompt_fields.push(key.clone());
        }
        if !self.prompt_fields.is_empty() {
            self.prompts.push(found);
        }
    }

    /// Fills the gaps from the request of an enclosing object.
    pub fn or(mut self, outer: &Self) -> Self {
        if self.prompts.is_empty() {
            self.prompts.clone_from(&outer.prompts);
            self.prompt_fields.clone_from(&outer.prompt_fields);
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
        let which = if self.prompts.len() == 1 {
            0
        } else {
            index as usize / samples
        };
        self.prompts.get(which).cloned().unwrap_or_default()
    }
}

/// One message of a chat as a line. Its own id, which some harnesses draw at random, is left out.
fn turn(message: &Value) -> String {
    let content = message.get("content").or(message.get("parts"));
    let (Some(role), Some(content)) = (message["role"].as_str(), content) else {
        return json::plain(message) + "\n";
    };
    let calls = match &message["tool_calls"] {
        Value::Null => String::new(),
        calls => json::plain(calls),
    };
    format!("{role}: {}{calls}\n", json::plain(content))
}

fn sampling(object: &Object) -> Option<Box<Sampling>> {
    let mut places: Vec<&Object> = SETTINGS_KEYS
        .split(' ')
        .filter_map(|key| object.get(key)?.as_object())
        .collect();
    places.push(object);
    sampling_from(|key| {
        places
            .iter()
            .find_map(|place| place.get(key).filter(|value| !value.is_null()))
    })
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
    let temperature = if is_greedy {
        0.0
    } else {
        number("temperature")?
    };
    let seed = get("seed").and_then(|seed| json::plain(seed).parse().ok());
    Some(Box::new(Sampling {
        temperature: Some(temperature),
        top_k: get("top_k").and_then(json::whole).filter(|&k| k > 0),
        top_p: number("top_p"),
        min_p: number("min_p"),
        presence_penalty: number("presence_penalty"),
        repetition_penalty: number("repetition_penalty").or(number("repeat_penalty")),
        seed: seed.filter(|&seed| seed != RANDOM_SEED).map(Seed),
        ..Sampling::default()
    }))
}
