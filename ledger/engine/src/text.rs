//! Between text and token ids.
//!
//! As in transformers 5, a `GPT2Tokenizer` splits text as GPT-2 does, whatever its file says; with SmolLM2, whitespace
//! before a digit then gets other ids than in transformers 4 or llama.cpp. Likewise a `LlamaTokenizer` adds a space
//! after a special token only if `legacy` is true, and tokens that only `added_tokens_decoder` lists stay whole.
//! Mistral, Mixtral, OLMo 2 and Phi-3 keep to their file, whatever its class.

mod chat;
mod gguf;

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::{AddedToken, ModelWrapper, NormalizerWrapper, Tokenizer};

use self::chat::Templates;
use crate::config::{Config, read_text};
use crate::error::{At, EngineError, Result};

const TOKENIZER: &str = "tokenizer.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const TEMPLATE: &str = "chat_template.jinja";
/// Every file of a folder that is read here.
pub(crate) const FILES: [&str; 4] = [TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS, TEMPLATE];

/// The special tokens that a template can name.
const ROLES: [&str; 4] = ["bos_token", "eos_token", "pad_token", "unk_token"];

/// The families for which transformers takes `tokenizer.json` as it is, whatever class their options name.
const KEEP_THEIR_FILE: [&str; 4] = ["mistral", "mixtral", "olmo2", "phi3"];

/// A model's tokenizer and chat template.
pub struct Text {
    path: PathBuf,
    tokenizer: Tokenizer,
    templates: Templates,
    special_tokens: Map<String, Value>,
}

/// transformers 5 builds the splitting of some classes itself, and drops the file's. Prompts must agree with its, or no
/// run could be compared with one of ours.
fn split_as_transformers(tokenizer: &mut Tokenizer, config: &Config) -> Result<()> {
    let class = config.or("tokenizer_class", String::new())?;
    // Some byte-level tokenizers name Llama's class too, which would lose their spaces.
    let is_sentencepiece =
        matches!(tokenizer.get_model(), ModelWrapper::BPE(model) if model.byte_fallback);
    if class.starts_with("GPT2Tokenizer") {
        // With SmolLM2 this shows in whitespace before a digit.
        tokenizer.with_pre_tokenizer(Some(ByteLevel::new(
            config.or("add_prefix_space", false)?,
            true,
            true,
        )));
    } else if class.starts_with("LlamaTokenizer") && is_sentencepiece {
        // The file's older form puts a space after every special token.
        let scheme = match (
            config.or("add_prefix_space", true)?,
            config.or("legacy", false)?,
        ) {
            (false, _) => PrependScheme::Never,
            (true, true) => PrependScheme::Always,
            (true, false) => PrependScheme::First,
        };
        tokenizer
            .with_normalizer(None::<NormalizerWrapper>)
            .at(config.path())?;
        tokenizer.with_pre_tokenizer(Some(Metaspace::new('▁', scheme, false)));
    }
    Ok(())
}

/// Adds the tokens that only `added_tokens_decoder` lists, in the order of their ids.
fn add_listed_tokens(tokenizer: &mut Tokenizer, config: &Config) -> Result<()> {
    let mut listed = Vec::new();
    let ids: Map<String, Value> = config.or("added_tokens_decoder", Map::new())?;
    for (id, token) in ids.keys().zip(config.sections("added_tokens_decoder")?) {
        let id: u32 = id
            .parse()
            .map_err(|_| config.invalid(format!("added_tokens_decoder has the id {id:?}")))?;
        let special = token.or("special", false)?;
        let token = AddedToken {
            content: token.need("content")?,
            single_word: token.or("single_word", false)?,
            lstrip: token.or("lstrip", false)?,
            rstrip: token.or("rstrip", false)?,
            normalized: token.or("normalized", !special)?,
            special,
        };
        if !tokenizer
            .get_added_vocabulary()
            .get_vocab()
            .contains_key(&token.content)
        {
            listed.push((id, token));
        }
    }
    listed.sort_by_key(|(id, _)| *id);
    tokenizer
        .add_tokens(listed.into_iter().map(|(_, token)| token))
        .at(config.path())?;
    Ok(())
}

impl Text {
    pub(crate) fn from_folder(folder: &Path, model_type: &str) -> Result<Self> {
        let path = folder.join(TOKENIZER);
        if !path.exists() {
            return Err(EngineError::file(
                folder,
                format!("there is no {TOKENIZER}, so only token ids can be used"),
            ));
        }
        let mut tokenizer: Tokenizer = read_text(&path)?.parse().at(&path)?;
        tokenizer
            .with_padding(None)
            .with_truncation(None)
            .at(&path)?;

        let config = Config::read_if_present(&folder.join(TOKENIZER_CONFIG))?;
        if !KEEP_THEIR_FILE.contains(&model_type) {
            split_as_transformers(&mut tokenizer, &config)?;
        }
        add_listed_tokens(&mut tokenizer, &config)?;
        let older = Config::read_if_present(&folder.join(SPECIAL_TOKENS))?;
        let mut special_tokens = Map::new();
        for role in ROLES {
            let token: Value = config.or(role, older.or(role, Value::Null)?)?;
            special_tokens.extend(
                token
                    .get("content")
                    .unwrap_or(&token)
                    .as_str()
                    .map(|text| (role.to_owned(), text.into())),
            );
        }
        let templates = match folder.join(TEMPLATE) {
            file if file.exists() => Value::from(read_text(&file)?.replace("\r\n", "\n")),
            _ => config.or("chat_template", Value::Null)?,
        };
        Ok(Self {
            path: folder.to_owned(),
            tokenizer,
            templates: Templates::new(&templates),
            special_tokens,
        })
    }

    fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        Ok(self
            .tokenizer
            .encode_fast(text, add_special_tokens)
            .at(&self.path)?
            .get_ids()
            .to_vec())
    }

    /// A prompt's ids, with the first token that the tokenizer adds, if it adds one.
    pub fn prompt(&self, text: &str) -> Result<Vec<u32>> {
        self.encode(text, true)
    }

    /// The ids of text to which nothing is added: a completion, or a rendered chat.
    pub fn plain(&self, text: &str) -> Result<Vec<u32>> {
        self.encode(text, false)
    }

    /// The ids of `completion` after `before`. Where a token would span the two, they are tokenized apart.
    pub fn completion(&self, before: &str, completion: &str) -> Result<Vec<u32>> {
        // Tokenized alone, a completion would gain the space that SentencePiece puts before a text.
        match self
            .plain(&format!("{before}{completion}"))?
            .strip_prefix(&self.plain(before)?[..])
        {
            Some(rest) => Ok(rest.to_vec()),
            None => self.plain(completion),
        }
    }

    /// The text of generated tokens, without the special ones.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.tokenizer.decode(ids, true).at(&self.path)
    }

    /// The id of the tokenizer's end token.
    pub fn end_token(&self) -> Option<u32> {
        self.tokenizer
            .token_to_id(self.special_tokens.get("eos_token")?.as_str()?)
    }

    /// The source of the default chat template.
    pub fn template(&self) -> Option<&str> {
        self.templates.source(false)
    }

    /// Renders `messages` up to the start of the answer. `arguments`, such as `enable_thinking`, go to the template.
    pub fn chat(&self, messages: &[Value], arguments: &Map<String, Value>) -> Result<String> {
        let mut context = self.special_tokens.clone();
        let defaults = [
            ("add_generation_prompt", true.into()),
            ("tools", Value::Null),
            ("documents", Value::Null),
        ];
        context.extend(defaults.map(|(name, value)| (name.to_owned(), value)));
        context.extend(arguments.clone());
        context.insert("messages".to_owned(), messages.into());
        self.templates.render(&context).map_err(EngineError::Input)
    }

    /// The day on which a rendered template asked for the date, which is then part of its prompt.
    pub fn date_used(&self) -> Option<String> {
        self.templates.date_used()
    }
}
