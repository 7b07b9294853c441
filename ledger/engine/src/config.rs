//! A model's options. It remembers which were read, so that none that matters is ignored.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{At, EngineError, Result};

/// Above any real model's sizes, and small enough that no product of three overflows.
const LARGEST_SIZE: usize = 1 << 21;

/// Parts of the names of options that do not change what a model computes from token ids.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "_name_or_path", "_version", "_implementation", "_num_labels", "cache", "dropout", "dtype", "gradient_", "id2label",
    "initializer_", "is_llama_config", "label2id", "mtp_", "n_ctx", "output_attentions", "output_hidden_states",
    "output_past", "pdrop", "pretraining_tp", "reorder_and_upcast_attn", "return_dict", "summary_",
    "task_specific_params", "token_id", "transformers.js", "unsloth", "vision_",
];

/// Parts of the names of options that do. One that the architecture's code did not read is refused.
#[rustfmt::skip]
const MATERIAL: &[&str] = &[
    "_act", "alibi", "attention", "attn", "auto_map", "bias", "causal", "clip", "compress", "embed", "expert", "head",
    "layer", "logit", "mlp", "moe", "multiplier", "norm", "parallel", "quant", "residual", "rope", "rotary", "scal",
    "softcap", "window",
];

/// One JSON object of options.
pub struct Config {
    path: PathBuf,
    /// Where this object lies in the file, as the start of its options' full names.
    prefix: String,
    options: Map<String, Value>,
    /// A family's values for options that are missing or null.
    defaults: RefCell<Map<String, Value>>,
    read: RefCell<BTreeSet<String>>,
}

/// A text file, without the byte order mark that some editors add.
pub fn read_text(path: &Path) -> Result<String> {
    Ok(std::fs::read_to_string(path)
        .at(path)?
        .trim_start_matches('\u{feff}')
        .to_owned())
}

impl Config {
    pub fn new(path: &Path, options: Map<String, Value>) -> Self {
        Self {
            path: path.to_owned(),
            prefix: String::new(),
            options,
            defaults: RefCell::default(),
            read: RefCell::default(),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self::new(
            path,
            serde_json::from_str(&read_text(path)?).at(path)?,
        ))
    }

    /// With no options, if there is no such file.
    pub fn read_if_present(path: &Path) -> Result<Self> {
        if path.exists() {
            Self::read(path)
        } else {
            Ok(Self::new(path, Map::new()))
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// With the options of the object `key` in place of those beside it.
    pub fn lift(mut self, key: &str) -> Self {
        if let Some(Value::Object(inner)) = self.options.remove(key) {
            self.options.extend(inner);
        }
        self
    }

    /// The same options, whose full names start with `prefix`.
    pub fn within(self, prefix: &str) -> Self {
        Self {
            prefix: prefix.to_owned(),
            ..self
        }
    }

    /// With the options of `other` in place of its own.
    pub fn overlaid(mut self, other: Self) -> Self {
        self.options.extend(other.options);
        self
    }

    /// Gives values to those of these options that are missing or null.
    pub fn fill_in(&self, defaults: &[(&str, impl Clone + Into<Value>)]) {
        let defaults = defaults
            .iter()
            .map(|(key, value)| ((*key).to_owned(), value.clone().into()));
        self.defaults.borrow_mut().extend(defaults);
    }

    /// The object `key`, if it is there.
    pub fn section(&self, key: &str) -> Result<Option<Self>> {
        let prefix = format!("{}{key}.", self.prefix);
        Ok(self.get(key)?.map(|options| Self {
            prefix,
            ..Self::new(&self.path, options)
        }))
    }

    pub fn need_section(&self, key: &str) -> Result<Self> {
        self.section(key)?.ok_or_else(|| self.missing(key))
    }

    /// The objects within the object `key`.
    pub fn sections(&self, key: &str) -> Result<Vec<Self>> {
        let Some(outer) = self.section(key)? else {
            return Ok(Vec::new());
        };
        outer
            .options
            .keys()
            .map(|key| outer.need_section(key))
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.options.is_empty()
    }

    fn missing(&self, key: &str) -> EngineError {
        self.invalid(format!("{}{key} is missing", self.prefix))
    }

    /// Whether the option is there, even as null.
    pub fn has(&self, key: &str) -> bool {
        self.options.contains_key(key)
    }

    /// `None` if the option is missing or null.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.read.borrow_mut().insert(key.to_owned());
        let defaults = self.defaults.borrow();
        let given = self.options.get(key).filter(|value| !value.is_null());
        let value = given.or(defaults.get(key)).unwrap_or(&Value::Null);
        serde::Deserialize::deserialize(value)
            .map_err(|error| self.invalid(format!("{}{key}: {error}", self.prefix)))
    }

    pub fn or<T: DeserializeOwned>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.get(key)?.unwrap_or(default))
    }

    pub fn need<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.missing(key))
    }

    /// A count or dimension.
    pub fn size(&self, key: &str) -> Result<usize> {
        self.checked_size(key, self.need(key)?)
    }

    pub fn size_or(&self, key: &str, default: usize) -> Result<usize> {
        self.checked_size(key, self.or(key, default)?)
    }

    fn checked_size(&self, key: &str, size: usize) -> Result<usize> {
        let fits = (1..=LARGEST_SIZE).contains(&size);
        fits.then_some(size)
            .ok_or_else(|| self.invalid(format!("{key} is {size}, not from 1 to {LARGEST_SIZE}")))
    }

    /// One id, or a list of them.
    pub fn token_ids(&self, key: &str) -> Result<Vec<u32>> {
        self.get(key)
            .map(|id: Option<u32>| id.into_iter().collect())
            .or_else(|_| self.need(key))
    }

    /// Refuses any value of the option but this one.
    pub fn only(&self, key: &str, supported: impl Into<Value>) -> Result<()> {
        let supported = supported.into();
        let same = |value: &Value| {
            *value == supported
                || value
                    .as_f64()
                    .is_some_and(|n| Some(n) == supported.as_f64())
        };
        if self.get(key)?.as_ref().is_none_or(same) {
            Ok(())
        } else {
            Err(self.refuse(key))
        }
    }

    /// Marks options as known to change nothing here.
    pub fn allow(&self, keys: &[&str]) {
        self.read
            .borrow_mut()
            .extend(keys.iter().map(|&key| key.to_owned()));
    }

    pub fn refuse(&self, key: &str) -> EngineError {
        let value: String = self
            .options
            .get(key)
            .unwrap_or(&Value::Null)
            .to_string()
            .chars()
            .take(80)
            .collect();
        EngineError::unsupported(&self.path, format!("{}{key} = {value}", self.prefix))
    }

    pub fn invalid(&self, cause: String) -> EngineError {
        EngineError::file(&self.path, cause)
    }

    /// The options that are switched on and that nothing has read.
    fn unread(&self) -> Vec<&str> {
        let is_off = |value: &Value| match value {
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.is_empty(),
            _ => matches!(value, Value::Null | Value::Bool(false)),
        };
        let unread = self
            .options
            .iter()
            .filter(|(key, value)| !is_off(value) && !self.read.borrow().contains(*key));
        unread.map(|(key, _)| key.as_str()).collect()
    }

    /// Refuses any option that is switched on and was not read.
    pub fn refuse_unread(&self) -> Result<()> {
        self.unread()
            .first()
            .map_or(Ok(()), |key| Err(self.refuse(key)))
    }

    /// Refuses the unread options that shape a model, and returns the names of those that it knows nothing about.
    pub fn unknown(&self) -> Result<Vec<String>> {
        let among = |parts: &[&str], key: &str| parts.iter().any(|part| key.contains(part));
        let unknown = self
            .unread()
            .into_iter()
            .filter(|key| !among(HARMLESS, key));
        unknown
            .map(|key| {
                if among(MATERIAL, key) {
                    Err(self.refuse(key))
                } else {
                    Ok(key.to_owned())
                }
            })
            .collect()
    }
}
