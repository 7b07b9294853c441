//! JSON that every parser reads alike.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use serde::Serialize;
use serde::de::{
    Deserialize, DeserializeOwned, Deserializer, Error, MapAccess, SeqAccess, Visitor,
};
use serde_json::{Value, json};

use crate::StoreError;

/// Parses a stored file, and refuses a version newer than `known`.
///
/// A repeated key is refused, since a reviewer might read the first copy while the hash covers the last.
pub(crate) fn parse(
    text: &str,
    path: &Path,
    format: &str,
    known: u32,
) -> Result<Value, StoreError> {
    let text = without_mark(text);
    let json = |source| StoreError::Json {
        path: path.to_owned(),
        source,
    };
    serde_json::from_str::<UniqueKeys>(text).map_err(json)?;
    let value: Value = serde_json::from_str(text).map_err(json)?;
    if value["format"] != format {
        return Err(StoreError::malformed(
            path,
            format!("its \"format\" is not \"{format}\""),
        ));
    }
    match value["version"].as_u64() {
        Some(found) if found > known.into() => Err(StoreError::Newer {
            path: path.to_owned(),
            found,
            known,
        }),
        Some(1..) => Ok(value),
        _ => Err(StoreError::malformed(
            path,
            "its \"version\" is not a positive whole number",
        )),
    }
}

/// `text` without the byte-order mark that an editor may have put before it.
pub(crate) fn without_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// [`parse`], as the type that holds every key but `format` and `version`.
pub(crate) fn parse_as<T: DeserializeOwned>(
    text: &str,
    path: &Path,
    format: &str,
    known: u32,
) -> Result<T, StoreError> {
    let mut value = parse(text, path, format, known)?;
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|key, _| key != "format" && key != "version");
    }
    serde_json::from_value(value).map_err(|error| StoreError::malformed(path, error))
}

/// The text of a stored file that holds `content`.
pub(crate) fn to_text<T: Serialize>(content: &T, format: &str, version: u32) -> String {
    #[derive(Serialize)]
    struct File<'a, T> {
        format: &'a str,
        version: u32,
        #[serde(flatten)]
        content: &'a T,
    }
    let file = File {
        format,
        version,
        content,
    };
    format!("{:#}\n", json!(file))
}

struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UniqueKeys)
    }
}

macro_rules! accept {
    ($($method:ident($($kind:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some(key) = fields.next_key::<String>()? {
            if let Some(key) = seen.replace(key) {
                return Err(A::Error::custom(format!("the key {key:?} is repeated")));
            }
            fields.next_value::<Self>()?;
        }
        Ok(self)
    }
}
