//! No mutation of any fixture makes a reader panic. `LEDGER_FUZZ_CASES` lengthens the run.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::{fixture, try_read_with};

fn seeds(folder: &Path, found: &mut Vec<Vec<u8>>) {
    let mut paths: Vec<_> = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.sort();
    for path in paths {
        if path.is_dir() {
            seeds(&path, found)
        } else {
            found.push(std::fs::read(path).unwrap())
        }
    }
}

fn fuzz<S: Strategy>(mutations: S, mutate: impl Fn(&[u8], S::Value) -> Vec<u8>) {
    let mut files: Vec<Vec<u8>> = crate::samples::replies()
        .into_iter()
        .map(String::into_bytes)
        .collect();
    files.extend(
        crate::samples::LAYOUTS
            .iter()
            .map(|layout| layout.as_bytes().to_vec()),
    );
    seeds(&fixture(""), &mut files);
    let cases = std::env::var("LEDGER_FUZZ_CASES").map_or(500, |cases| cases.parse().unwrap());
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(cases.into()),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome =
        TestRunner::new(config).run(&(0..files.len(), mutations), |(index, mutations)| {
            let bytes = mutate(&files[index], mutations);
            _ = ledger_readers::read_reply(&bytes, None);
            if let Err(error) = try_read_with(&bytes, &Default::default()) {
                prop_assert!(error.to_string().contains("file"), "{error}");
            }
            Ok(())
        });
    outcome.unwrap();
}

#[test]
fn damaged_bytes_never_panic() {
    let pieces = select(
        &[
            "", "{", "}", "[", "]", ",", ":", "\"", "\n", "-", "9e999", "NaN", "\\ud83d", "é",
            "\0", "data:",
        ][..],
    );
    fuzz(
        prop::collection::vec((any::<Index>(), 0..12usize, pieces), 1..4),
        |file, edits| {
            let mut bytes = file.to_vec();
            for (at, length, piece) in edits {
                let at = at.index(bytes.len() + 1);
                bytes.splice(at..(at + length).min(bytes.len()), piece.bytes());
            }
            bytes
        },
    );
}

fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, child)| pointers(child, format!("{at}/{key}"), found)),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(index, item)| pointers(item, format!("{at}/{index}"), found)),
        _ => {}
    }
    found.push(at);
}

/// Damaged bytes seldom get past the parser, so this keeps the JSON sound and changes what it holds.
#[test]
fn fields_of_the_wrong_kind_never_panic() {
    let odd = json!([null, true, -1, 0, 1e300, u32::MAX, "", "NaN", "é", "{'a': 1}", [], [[]], [null], [{}], {}, {"": {}}]);
    let keys = [
        "", "id", "logprobs", "choices", "error", "prompt", "tokens", "gpus", "packages",
        "request", "sample", "text",
    ];
    let edit = (
        any::<Index>(),
        any::<Index>(),
        prop::option::of(select(odd.as_array().unwrap().clone())),
        prop::option::of(select(keys.to_vec())),
    );
    fuzz(prop::collection::vec(edit, 1..5), |file, edits| {
        let text = String::from_utf8_lossy(file)
            .replace("data:", "")
            .replace("[DONE]", "");
        let mut records: Value = serde_json::Deserializer::from_str(&text)
            .into_iter::<Value>()
            .map_while(Result::ok)
            .collect();
        for (target, source, value, key) in edits {
            let mut all = Vec::new();
            pointers(&records, String::new(), &mut all);
            let value = value
                .or_else(|| records.pointer(&all[source.index(all.len())]).cloned())
                .unwrap_or_default();
            match (records.pointer_mut(&all[target.index(all.len())]), key) {
                (Some(Value::Object(fields)), Some(key)) => _ = fields.insert(key.into(), value),
                (Some(place), _) => *place = value,
                (None, _) => {}
            }
        }
        records.to_string().into_bytes()
    });
}
