//! A parsed record, and the rule that makes reading lose nothing.
//!
//! A reader owns the tree, and uses a leaf by taking it out. A leaf that it cannot use stays where it is, and whatever
//! is left at the end becomes facts or residue. The only other way out of the tree is into [`Hidden`], which is
//! compared too.

use std::collections::BTreeMap;

use ledger_schemas::{Facts, Group};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::{json, phrase};

/// A JSON object, whichever syntax it was written in.
pub(crate) type Object = Map<String, Value>;

/// Past this many names, hidden fields share one digest.
const MOST_HIDDEN_NAMES: usize = 200;
/// A hidden field that occurs once is shown as it is, if it is no longer than this.
const LONGEST_SHOWN: usize = 80;

/// Takes fields out of an object. A field is removed only if it could be read.
pub(crate) trait Take {
    /// What `read` makes of the field `key`.
    fn take_with<T>(&mut self, key: &str, read: impl FnOnce(&Value) -> Option<T>) -> Option<T>;

    /// The object under `key`, to take from in turn.
    fn object_mut(&mut self, key: &str) -> Option<&mut Object>;

    /// The objects in the list under `key`, to take from in turn.
    fn objects_mut(&mut self, key: &str) -> Vec<&mut Object>;

    /// The field `key` whatever it holds, or null.
    fn take_value(&mut self, key: &str) -> Value;

    fn take_text(&mut self, key: &str) -> Option<String> {
        self.take_with(key, |value| value.as_str().map(str::to_owned))
    }

    fn take_whole(&mut self, key: &str) -> Option<u32> {
        self.take_with(key, json::whole)
    }

    /// A list of token ids; empty if there is none.
    fn take_ids(&mut self, key: &str) -> Vec<u32> {
        self.take_with(key, json::wholes).unwrap_or_default()
    }
}

impl Take for Object {
    fn take_with<T>(&mut self, key: &str, read: impl FnOnce(&Value) -> Option<T>) -> Option<T> {
        let taken = read(self.get(key)?)?;
        self.remove(key);
        Some(taken)
    }

    fn object_mut(&mut self, key: &str) -> Option<&mut Object> {
        self.get_mut(key)?.as_object_mut()
    }

    fn objects_mut(&mut self, key: &str) -> Vec<&mut Object> {
        match self.get_mut(key) {
            Some(Value::Array(items)) => {
                items.iter_mut().filter_map(Value::as_object_mut).collect()
            }
            _ => Vec::new(),
        }
    }

    fn take_value(&mut self, key: &str) -> Value {
        self.remove(key).unwrap_or_default()
    }
}

/// The fields of one file that say nothing new: a format's own markers and ids, and what only restates a value or a
/// fact. Each name becomes one incidental fact, so a change in any of them still shows under `--all`.
#[derive(Default)]
pub(crate) struct Hidden {
    fields: BTreeMap<String, HiddenField>,
}

#[derive(Default)]
struct HiddenField {
    digest: Sha256,
    /// Its value, while it has had only one that is short.
    only: Option<Value>,
    count: usize,
}

impl Hidden {
    /// Adds one value of the field `name`.
    pub fn put(&mut self, name: &str, value: &Value) {
        if value.is_null() {
            return;
        }
        let has_room = self.fields.len() < MOST_HIDDEN_NAMES || self.fields.contains_key(name);
        let field = self
            .fields
            .entry(if has_room { name } else { "others" }.to_owned())
            .or_default();
        let is_short = value.is_number()
            || value
                .as_str()
                .is_some_and(|text| text.len() <= LONGEST_SHOWN);
        field.only = (field.count == 0 && is_short).then(|| value.clone());
        field.count += 1;
        hash_tree(value, &mut field.digest);
    }

    /// Moves the fields `keys`, which have spaces between them, out of `object`.
    pub fn take(&mut self, object: &mut Object, keys: &str) {
        for key in keys.split(' ') {
            self.put(key, &object.take_value(key));
        }
    }

    pub fn add_to(self, facts: &mut Facts) {
        for (name, field) in self.fields {
            let value = field
                .only
                .unwrap_or_else(|| phrase::short_hex(field.digest).into());
            facts.set(Group::File.key(format!("as_written.{name}")), value);
        }
    }
}

/// A few characters that change if any leaf of `value` does.
pub(crate) fn digest_of(value: &Value) -> String {
    let mut digest = Sha256::new();
    hash_tree(value, &mut digest);
    phrase::short_hex(digest)
}

/// Hashes `value` with its keys in order, since their order in a file means nothing.
fn hash_tree(value: &Value, digest: &mut Sha256) {
    match value {
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_unstable_by_key(|(key, _)| *key);
            digest.update(b"{");
            for (key, child) in fields {
                hash_text(key, digest);
                hash_tree(child, digest);
            }
            digest.update(b"}");
        }
        Value::Array(items) => {
            digest.update(b"[");
            for item in items {
                hash_tree(item, digest);
            }
            digest.update(b"]");
        }
        Value::String(text) => hash_text(text, digest),
        scalar => hash_text(&json::plain(scalar), digest),
    }
}

fn hash_text(text: &str, digest: &mut Sha256) {
    digest.update((text.len() as u64).to_le_bytes());
    digest.update(text);
}
