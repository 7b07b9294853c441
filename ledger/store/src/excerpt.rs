//! A few facts of an entry, read without building the rest. A search of ten thousand entries rests on this.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::{fmt, fs};

use ledger_schemas::Digest;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Place, Store, StoreError, strict};

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(borrow)]
    facts: Pairs<'a>,
}

/// The keys of an object, each with its value still as text.
#[derive(Default)]
struct Pairs<'a>(Vec<(Key<'a>, &'a RawValue)>);

/// Only as a field does a `Cow` borrow from the text.
#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de: 'a, 'a> Deserialize<'de> for Pairs<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Pairs<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(pair) = object.next_entry()? {
            self.0.push(pair);
        }
        Ok(self)
    }
}

impl Store {
    /// The facts of the run `id` that are `wanted`, by their path and their value as JSON text. The entry is not checked against its id.
    pub fn excerpt(
        &self,
        id: &Digest,
        mut wanted: impl FnMut(&str, &str) -> bool,
    ) -> Result<BTreeMap<String, Value>, StoreError> {
        let path = self.path(&Place::Entry(id.clone()));
        let text = fs::read_to_string(&path).map_err(StoreError::read(&path))?;
        let mut parse = || {
            let entry: Entry = serde_json::from_str(strict::without_mark(&text))?;
            let mut found = BTreeMap::new();
            for (Key(key), value) in entry.facts.0 {
                if wanted(&key, value.get()) {
                    found.insert(key.into_owned(), serde_json::from_str(value.get())?);
                }
            }
            Ok(found)
        };
        parse().map_err(|source| StoreError::Json { path, source })
    }
}
