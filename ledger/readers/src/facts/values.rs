//! One spelling for a value, whichever harness wrote it.

use std::sync::LazyLock;

use ledger_schemas::{Class, FactKey, Facts, Name, json_number, looks};
use regex::Regex;
use serde_json::Value;

use crate::secrets::Redactor;
use crate::{json, leaves};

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

pub(super) fn is_commit(text: &str) -> bool {
    (7..=64).contains(&text.len()) && looks::is_hex(text)
}

/// The folder and the last name of `path`.
pub(super) fn split_path(path: &str) -> (&str, &str) {
    let path = path.trim_end_matches(['/', '\\']);
    path.rsplit_once(['/', '\\']).unwrap_or(("", path))
}

/// The middle of `numbers`, which are left sorted and without those that are not finite.
pub(crate) fn median(numbers: &mut Vec<f64>) -> Option<f64> {
    numbers.retain(|number| number.is_finite());
    numbers.sort_by(f64::total_cmp);
    let upper = numbers.get(numbers.len() / 2)?;
    Some(upper.midpoint(numbers[(numbers.len() - 1) / 2]))
}

/// A value as a fact of `class` holds it. A measurement is one number, and nothing else has in it what differs
/// between accounts and processes: a home folder, or the address of a Python object.
pub(super) fn tidy(value: &Value, class: Class) -> Value {
    match value {
        Value::Array(items) if class == Class::Measurement => {
            let mut numbers = Vec::new();
            gather_numbers(items, &mut numbers);
            median(&mut numbers).map_or_else(|| leaves::shortened(value.clone()), Value::from)
        }
        // An inner list is not shortened apart, so that a digest is of the list as it was written.
        Value::Array(items) => {
            let tidied = |item: &Value| {
                if item[0].is_number() {
                    item.clone()
                } else {
                    tidy(item, class)
                }
            };
            leaves::shortened(items.iter().map(tidied).collect())
        }
        Value::String(_) if class == Class::Measurement => looks::quantity(value)
            .filter(|number| number.is_finite())
            .map_or(value.clone(), Value::from),
        // A score that was saved as text. A whole number may be an answer, whose spelling counts.
        Value::String(text)
            if class == Class::Result && text.contains('.') && json::float(value).is_some() =>
        {
            json::float(value).map_or(Value::Null, json_number)
        }
        Value::String(text) if class != Class::Incidental => {
            without_process(&without_home(text)).into()
        }
        other => other.clone(),
    }
}

/// The numbers of a list and of the lists in it, such as the gaps between tokens for each request.
fn gather_numbers(items: &[Value], numbers: &mut Vec<f64>) {
    for item in items {
        match item {
            Value::Array(inner) => gather_numbers(inner, numbers),
            other => numbers.extend(other.as_f64()),
        }
    }
}

/// `/home/a/data.jsonl` as `~/data.jsonl`.
pub(super) fn without_home(text: &str) -> String {
    let in_account = || {
        text.strip_prefix("/home/")
            .or(text.strip_prefix("/Users/"))?
            .split_once('/')
    };
    match text
        .strip_prefix("/root/")
        .or_else(|| Some(in_account()?.1))
    {
        Some(rest) => format!("~/{rest}"),
        None => text.to_owned(),
    }
}

/// `<function f at 0x7f2c>` as `<function f>`.
fn without_process(text: &str) -> String {
    static ADDRESS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(" at 0x[0-9a-fA-F]+>").expect("valid"));
    if text.contains(" at 0x") {
        ADDRESS.replace_all(text, ">").into_owned()
    } else {
        text.to_owned()
    }
}

/// The words of a command, without the program's folder, and without the flags that say where it writes.
pub(super) fn command(value: &Value) -> Option<Vec<String>> {
    let words: Vec<String> = match value {
        Value::String(line) => line.split_whitespace().map(str::to_owned).collect(),
        other => other.as_array()?.iter().map(json::plain).collect(),
    };
    let mut words = Redactor::default().arguments(&words).into_iter();
    let mut kept: Vec<String> = Vec::new();
    while let Some(word) = words.next() {
        let flag = word.split('=').next().unwrap_or_default();
        if flag == ">" || (flag.starts_with('-') && Name::new(flag).is(PLACE_FLAGS)) {
            if flag == word {
                words.next();
            }
        } else if kept.len() < 2 && looks::is_absolute_path(&word) {
            kept.push(split_path(&word).1.to_owned());
        } else {
            kept.push(word);
        }
    }
    Some(kept)
}

/// Whether `other` only repeats `best`, perhaps less exactly. Where it adds the number of GPUs, `best` takes that.
pub(super) fn reconcile(key: &FactKey, best: &mut Value, other: &Value) -> bool {
    if let (FactKey::GpuNames, Some([name]), Some(listed)) =
        (key, best.as_array().map(Vec::as_slice), other.as_array())
    {
        let full = json::plain(name);
        let is_cut_short =
            |short: &Value| full.starts_with(json::plain(short).trim_end_matches("...").trim_end());
        if !listed.is_empty() && listed.iter().all(is_cut_short) {
            *best = vec![full; listed.len()].into();
            return true;
        }
    }
    let (best, other) = (json::plain(best), json::plain(other));
    let is_refined = best
        .strip_prefix(&other)
        .is_some_and(|rest| rest.starts_with(['+', ':']));
    best == other || other == "auto" || is_refined
}

/// A harness that gives one name and a count has that many GPUs of that name.
pub(super) fn name_each_gpu(facts: &mut Facts) {
    const MOST_GPUS: u32 = 1024;
    let count = facts.value(FactKey::GpuCount).and_then(json::whole);
    let (Some(count @ 1..=MOST_GPUS), Some(Value::Array(names))) =
        (count, facts.value(FactKey::GpuNames))
    else {
        return;
    };
    match names.as_slice() {
        [name] => facts.set(FactKey::GpuNames, vec![name.clone(); count as usize]),
        names if names.len() == count as usize => {}
        _ => return,
    }
    facts.remove(FactKey::GpuCount);
}
