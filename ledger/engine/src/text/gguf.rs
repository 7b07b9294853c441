//! Rebuilds a byte-level BPE tokenizer from a GGUF file's keys.
//!
//! candle has such a function, but it guesses how to split text for a model that it does not know.

use serde_json::{Map, Value, json};

use super::chat::Templates;
use super::{ROLES, Text};
use crate::config::Config;
use crate::error::{At, Result};

/// How Llama 3 and Qwen split text. They differ only in how many digits stay together.
const SPLIT: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// llama.cpp's token types.
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

impl Text {
    pub(crate) fn from_gguf(keys: &Config) -> Result<Self> {
        keys.only("ggml.model", "gpt2")?;
        keys.only("ggml.add_eos_token", false)?;
        let bytes = |use_regex| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": use_regex});
        let split = |digits| json!({"type": "Split", "pattern": {"Regex": SPLIT.replace("DIGITS", digits)}, "behavior": "Isolated", "invert": false});
        let family: String = keys.need("ggml.pre")?;
        let is_llama3 = matches!(family.as_str(), "llama-bpe" | "llama3" | "llama-v3");
        let (normalizer, steps) = match family.as_str() {
            "gpt-2" => (Value::Null, json!([bytes(true)])),
            "smollm" => (
                Value::Null,
                json!([{"type": "Digits", "individual_digits": true}, bytes(true)]),
            ),
            "qwen2" | "deepseek-r1-qwen" => {
                (json!({"type": "NFC"}), json!([split(""), bytes(false)]))
            }
            _ if is_llama3 => (Value::Null, json!([split("{1,3}"), bytes(false)])),
            _ => return Err(keys.refuse("ggml.pre")),
        };

        let tokens: Vec<String> = keys.need("ggml.tokens")?;
        let types: Vec<i32> = keys.or("ggml.token_type", Vec::new())?;
        let added = tokens
            .iter()
            .zip(types)
            .enumerate()
            .filter(|(_, (_, kind))| matches!(*kind, CONTROL | USER_DEFINED));
        let added = added.map(|(id, (text, kind))| {
            json!({"id": id, "content": text, "special": kind == CONTROL,
                   "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
        });
        let mut special_tokens = Map::new();
        for (role, key) in ROLES.into_iter().zip(["bos", "eos", "padding", "unknown"]) {
            let id: Option<usize> = keys.get(&format!("ggml.{key}_token_id"))?;
            special_tokens.extend(
                id.and_then(|id| tokens.get(id))
                    .map(|text| (role.to_owned(), text.as_str().into())),
            );
        }
        let mut post_processor = Value::Null;
        if keys.or("ggml.add_bos_token", is_llama3)? {
            let single = json!([{"SpecialToken": {"id": "bos", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]);
            let bos = json!({"id": "bos", "ids": [keys.need::<u32>("ggml.bos_token_id")?], "tokens": ["bos"]});
            post_processor = json!({"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": {"bos": bos}});
        }
        let vocab: Map<_, _> = tokens
            .iter()
            .enumerate()
            .map(|(id, text)| (text.clone(), id.into()))
            .collect();
        let description = json!({
            "added_tokens": added.collect::<Vec<_>>(),
            "normalizer": normalizer,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
            "post_processor": post_processor,
            "decoder": bytes(true),
            "model": {"type": "BPE", "vocab": vocab, "merges": keys.need::<Value>("ggml.merges")?, "ignore_merges": is_llama3},
        });
        let tokenizer = description.to_string().parse().at(keys.path())?;
        let templates = Templates::new(&keys.or("chat_template", Value::Null)?);
        Ok(Self {
            path: keys.path().to_owned(),
            tokenizer,
            templates,
            special_tokens,
        })
    }
}
