//! One spelling for a value, whichever harness wrote it.

use std::sync::LazyLock;

use ledger_schemas::{Class, Facts};
use regex::Regex;
use serde_json::Value;

use crate::json;
use crate::name::Name;

/// What a harness writes when its probe failed.
const BLANKS: [&str; 9] = [
    "",
    "unknown",
    "n/a",
    "na",
    "none",
    "null",
    "unavailable",
    "not available",
    "could not collect",
];
/// Flags whose value only says where a command writes or listens.
const PLACE_FLAGS: &str = "o out output outfile outdir output_dir output_path output_file out_dir out_file save_dir \
    result_dir results_dir result_filename log log_dir log_file cache_dir port host run_name run_id";

pub(super) fn is_blank(text: &str) -> bool {
    BLANKS
        .iter()
        .any(|blank| text.trim().eq_ignore_ascii_case(blank))
}

/// `2.11.0+cu130`, `v0.4`, `1.0rc1`.
pub(super) fn is_version(text: &str) -> bool {
    let text = text.strip_prefix('v').unwrap_or(text);
    text.starts_with(|letter: char| letter.is_ascii_digit())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b".+-_!".contains(&byte))
}

pub(super) fn is_commit(text: &str) -> bool {
    (7..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(crate) fn is_uuid(text: &str) -> bool {
    let lengths = text.split('-').map(|part| {
        if part.bytes().all(|b| b.is_ascii_hexdigit()) {
            part.len()
        } else {
            0
        }
    });
    lengths.eq([8, 4, 4, 4, 12])
}

/// A date with a time of day, as ISO 8601 or a file name spells it.
pub(super) fn is_timestamp(text: &str) -> bool {
    let shape = |pattern: &str| {
        let fits = |(byte, wanted): (u8, u8)| {
            if wanted == b'0' {
                byte.is_ascii_digit()
            } else {
                !byte.is_ascii_digit()
            }
        };
        text.len() >= pattern.len() && text.bytes().zip(pattern.bytes()).all(fits)
    };
    text.len() <= 40
        && (text.starts_with("20") || text.starts_with("19"))
        && (shape("0000-00-00T00") || shape("00000000T000000"))
}

pub(super) fn is_absolute(text: &str) -> bool {
    let is_rooted = matches!(text.as_bytes(), [b'/', b'a'..=b'z' | b'A'..=b'Z', ..] | [b'~', b'/', ..] | [_, b':', b'\\', ..]);
    is_rooted && !text.contains('\n') && text.matches(['/', '\\']).count() > 1
}

pub(crate) fn is_path(text: &str) -> bool {
    let has_extension = text.rsplit_once('.').is_some_and(|(stem, end)| {
        !stem.is_empty()
            && (2..=7).contains(&end.len())
            && end.bytes().all(|byte| byte.is_ascii_lowercase())
    });
    is_absolute(text)
        || (!text.contains(char::is_whitespace) && (text.contains('/') || has_extension))
}

pub(super) fn file_name(path: &str) -> &str {
    path.trim_end_matches(['/', '\\'])
        .rsplit(['/', '\\'])
        .next()
        .unwrap_or(path)
}

/// Takes out of a value what differs between machines and processes: folders, and the addresses of Python objects.
pub(crate) fn tidy(value: &Value, class: Class) -> Value {
    static ADDRESS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(" at 0x[0-9a-fA-F]+>").expect("valid"));
    match value {
        Value::Array(items) if class == Class::Measurement => {
            let mut numbers: Vec<f64> = items.iter().filter_map(Value::as_f64).collect();
            crate::rows::median(&mut numbers).map_or(value.clone(), Value::from)
        }
        Value::Array(items) => items.iter().map(|item| tidy(item, class)).collect(),
        Value::String(text) if class == Class::Measurement => {
            let number = text
                .split_whitespace()
                .next()
                .unwrap_or_default()
                .trim_end_matches(char::is_alphabetic);
            number
                .parse()
                .ok()
                .filter(|number: &f64| number.is_finite())
                .map_or(value.clone(), Value::from)
        }
        Value::String(text) if text.contains(" at 0x") => ADDRESS.replace_all(text, ">").into(),
        Value::String(text) if is_absolute(text) && matches!(class, Class::Input | Class::Code) => {
            file_name(text).into()
        }
        other => other.clone(),
    }
}

/// The words of a command, without folders, and without the flags that say where it writes.
pub(super) fn command(value: &Value) -> Option<Vec<String>> {
    let words: Vec<String> = match value {
        Value::String(line) => line.split_whitespace().map(str::to_owned).collect(),
        other => other.as_array()?.iter().map(json::plain).collect(),
    };
    let mut words = crate::secrets::Redactor::default()
        .arguments(&words)
        .into_iter();
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        let (flag, attached) = word
            .split_once('=')
            .map_or((&*word, false), |(flag, _)| (flag, true));
        if flag == ">" || (flag.starts_with('-') && Name::new(flag).is(PLACE_FLAGS)) {
            if !attached {
                words.next();
            }
        } else {
            kept.push(if kept.len() < 2 && is_absolute(&word) {
                file_name(&word).to_owned()
            } else {
                word
            });
        }
    }
    Some(kept)
}

/// Whether `other` only repeats `best`, perhaps less exactly. Where it adds something, `best` takes that.
pub(super) fn reconcile(path: &str, best: &mut Value, other: &Value) -> bool {
    if let ("gpu.names", Some([name]), Some(listed)) =
        (path, best.as_array().map(Vec::as_slice), other.as_array())
    {
        let full = json::plain(name);
        let fits =
            |short: &Value| full.starts_with(json::plain(short).trim_end_matches("...").trim_end());
        if !listed.is_empty() && listed.iter().all(fits) {
            *best = vec![full; listed.len()].into();
            return true;
        }
    }
    let (kept, other) = (json::plain(best), json::plain(other));
    kept == other
        || other == "auto"
        || kept
            .strip_prefix(&other)
            .is_some_and(|rest| rest.starts_with(['+', ':']))
}

/// A harness that gives one name and a count has that many GPUs of that name.
pub(super) fn name_each_gpu(facts: &mut Facts) {
    const MOST_GPUS: u32 = 1024;
    let count = facts
        .value("gpu.count")
        .and_then(json::whole)
        .filter(|count| (1..=MOST_GPUS).contains(count));
    let Some((count, names)) = count.zip(facts.value("gpu.names").and_then(Value::as_array)) else {
        return;
    };
    if let [name] = names.as_slice() {
        facts.set("gpu.names", vec![name.clone(); count as usize]);
    } else if names.len() != count as usize {
        return;
    }
    facts.remove("gpu.count");
}
