//! JSON as Python writes it: with bare `NaN` and `Infinity`, huge integers and halves of surrogate pairs.

use std::sync::LazyLock;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, LinePosition, Peek};
use ledger_schemas::json_number;
use regex::bytes::{Captures, Regex};
use serde_json::{Map, Value};

/// How deep arrays and objects may nest.
pub const DEPTH_LIMIT: usize = 100;

/// Where text stops being JSON, and why.
#[derive(Clone, Debug, thiserror::Error)]
#[error("line {line}, column {column}: {cause}")]
pub struct JsonError {
    /// From 1.
    pub line: usize,
    /// In bytes, from 1.
    pub column: usize,
    /// In words.
    pub cause: String,
}

/// A [`JsonError`] whose line and column have not been counted yet.
pub(crate) enum Fault {
    Syntax(JiterError),
    /// An object has this key twice, with different values, the second at this byte.
    RepeatedKey(String, usize),
}

impl From<JiterError> for Fault {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

impl JsonError {
    pub(crate) fn new(fault: Fault, bytes: &[u8]) -> Self {
        let (cause, index) = match fault {
            Fault::Syntax(error) => (syntax_in_words(&error), error.index),
            Fault::RepeatedKey(key, index) => (
                format!("the key {key:?} appears twice in one object; keep one"),
                index,
            ),
        };
        let LinePosition { line, column } = LinePosition::find(bytes, index);
        Self {
            line,
            column: column.max(1),
            cause,
        }
    }
}

fn syntax_in_words(error: &JiterError) -> String {
    match &error.error_type {
        JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
            format!("the JSON is nested more than {DEPTH_LIMIT} levels deep")
        }
        _ if is_cut_short(error) => {
            "the JSON is cut short, as if its writer was interrupted".to_owned()
        }
        JiterErrorType::JsonError(JsonErrorType::InvalidUnicodeCodePoint) => {
            "the text is not valid UTF-8".to_owned()
        }
        other => format!("invalid JSON: {other}"),
    }
}

pub(crate) fn is_cut_short(error: &JiterError) -> bool {
    use JsonErrorType::*;
    matches!(
        error.error_type,
        JiterErrorType::JsonError(
            EofWhileParsingList
                | EofWhileParsingObject
                | EofWhileParsingString
                | EofWhileParsingValue
        )
    )
}

/// Parses one JSON value. Non-finite numbers become the strings `"NaN"`, `"Infinity"` and `"-Infinity"`, integers
/// beyond 64 bits become strings, and half a surrogate pair becomes U+FFFD.
pub fn parse(text: &str) -> Result<Value, JsonError> {
    parse_bytes(text.as_bytes())
}

pub(crate) fn parse_bytes(bytes: &[u8]) -> Result<Value, JsonError> {
    let bytes = mend_surrogates(bytes);
    let parse = || {
        let mut jiter = Jiter::new(&bytes).with_allow_inf_nan();
        let peek = jiter.peek()?;
        let value = value(&mut jiter, peek, 0)?;
        jiter.finish()?;
        Ok(value)
    };
    parse().map_err(|fault| JsonError::new(fault, &bytes))
}

/// Replaces each escape of half a surrogate pair by an escape of the same length, so that positions stay true.
pub(crate) fn mend_surrogates(bytes: &[u8]) -> std::borrow::Cow<'_, [u8]> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})")
            .expect("valid")
    });
    if memchr::memmem::find(bytes, br"\u").is_none() {
        return bytes.into();
    }
    ESCAPE.replace_all(bytes, |found: &Captures| {
        found.get(1).map_or(&found[0], |_| br"\ufffd").to_vec()
    })
}

/// The value that begins with `peek`, which lies `depth` levels down.
pub(crate) fn value(jiter: &mut Jiter, peek: Peek, depth: usize) -> Result<Value, Fault> {
    if depth > DEPTH_LIMIT {
        let error_type = JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded);
        let index = jiter.current_index();
        return Err(JiterError { error_type, index }.into());
    }
    Ok(match peek {
        Peek::Null => jiter.known_null().map(|()| Value::Null)?,
        Peek::True | Peek::False => jiter.known_bool(peek)?.into(),
        Peek::String => jiter.known_str()?.into(),
        Peek::Array => {
            let mut items = Vec::new();
            let mut next = jiter.known_array()?;
            while let Some(peek) = next {
                items.push(value(jiter, peek, depth + 1)?);
                next = jiter.array_step()?;
            }
            items.into()
        }
        Peek::Object => {
            let mut fields = Map::new();
            let mut next = jiter.known_object()?.map(str::to_owned);
            while let Some(key) = next {
                let peek = jiter.peek()?;
                let start = jiter.current_index();
                let child = value(jiter, peek, depth + 1)?;
                if fields.get(&key).is_some_and(|earlier| *earlier != child) {
                    return Err(Fault::RepeatedKey(key, start));
                }
                fields.insert(key, child);
                next = jiter.next_key()?.map(str::to_owned);
            }
            fields.into()
        }
        _ => number(&String::from_utf8_lossy(jiter.known_number_bytes(peek)?)),
    })
}

/// The value of a number as JSON spells it.
pub(crate) fn number(digits: &str) -> Value {
    if digits != "-0"
        && digits
            .bytes()
            .all(|byte| byte == b'-' || byte.is_ascii_digit())
    {
        let integer = digits
            .parse::<i64>()
            .map(Value::from)
            .or_else(|_| digits.parse::<u64>().map(Value::from));
        return integer.unwrap_or_else(|_| digits.into());
    }
    digits.parse().map_or_else(|_| digits.into(), json_number)
}

/// A number, also where it is written as a string such as `"-3.2"` or `"nan"`.
pub(crate) fn float(value: &Value) -> Option<f64> {
    value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok())
}

/// A token id or count, also where it is written as `12.0`.
pub(crate) fn whole(value: &Value) -> Option<u32> {
    let number = value.as_f64()?;
    (f64::from(number as u32) == number).then_some(number as u32)
}

/// A list of token ids.
pub(crate) fn wholes(value: &Value) -> Option<Vec<u32>> {
    value.as_array()?.iter().map(whole).collect()
}

/// A string as it is, a whole number without a point, and anything else as JSON.
pub(crate) fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => value.as_f64().unwrap_or_default().to_string(),
        other => {
            let mut sorted = other.clone();
            sorted.sort_all_objects();
            sorted.to_string()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_python_writes_is_read() {
        let text = r#"[NaN, -Infinity, 1e999, 18446744073709551615, 99999999999999999999, "\ud83d", "\\ud83d"]"#;
        let expected = json!([
            "NaN",
            "-Infinity",
            "Infinity",
            u64::MAX,
            "99999999999999999999",
            "\u{fffd}",
            "\\ud83d"
        ]);
        assert_eq!(parse(text).unwrap(), expected);
    }

    #[test]
    fn an_error_has_its_place() {
        let error = parse("{\n \"a\": [1,\n  oops]}").unwrap_err();
        assert_eq!((error.line, error.column), (3, 3));
    }
}
