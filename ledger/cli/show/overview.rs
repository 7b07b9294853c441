//! The main facts of a run, as `show` lists them first.

use ledger_schemas::{FactKey, Facts, Group, Readouts, Run, Summary};
use ledger_verify::render::counted;
use serde_json::Value;

/// The packages that people ask about first.
const ENGINES: [&str; 6] = [
    "vllm",
    "sglang",
    "torch",
    "transformers",
    "llama-cpp-python",
    "lm-eval",
];

/// Each line by its label. What is unknown is said to be, and what does not apply is left out.
pub(super) fn rows(run: &Run, summary: &Summary) -> Vec<(&'static str, String)> {
    use FactKey::*;
    let (manifest, facts) = (&run.manifest, &run.manifest.facts);
    let or_unknown = |parts: Vec<String>| {
        if parts.is_empty() {
            vec!["unknown".to_owned()]
        } else {
            parts
        }
    };
    let server = [
        ("", EngineName),
        ("version ", EngineVersion),
        ("at ", HostUrl),
    ]
    .map(|(words, key)| (words, key.on_server()));
    let lines = [
        ("note", manifest.note.iter().cloned().collect()),
        (
            "command",
            manifest
                .recipe
                .iter()
                .map(|recipe| recipe.command.join(" "))
                .collect(),
        ),
        ("model", or_unknown(model(facts, summary))),
        (
            "settings",
            phrases(
                facts,
                [("", Dtype), ("seed ", Seed), ("temperature ", Temperature)],
            ),
        ),
        (
            "engine",
            phrases(
                facts,
                [
                    ("", EngineName),
                    ("version ", EngineVersion),
                    ("on ", Device),
                ],
            ),
        ),
        ("server", phrases(facts, server)),
        ("code", code(facts)),
        ("GPU", or_unknown(gpus(summary))),
        ("packages", or_unknown(packages(facts, summary))),
        (
            "shard",
            manifest
                .shard
                .iter()
                .map(|shard| format!("{}/{}", shard.index, shard.count))
                .collect(),
        ),
        ("values", vec![values(run, summary)]),
        (
            "digest",
            manifest
                .readouts
                .iter()
                .map(|readouts| readouts.digest.to_string())
                .collect(),
        ),
    ];
    let filled = lines.into_iter().filter(|(_, parts)| !parts.is_empty());
    filled
        .map(|(label, parts)| (label, parts.join(", ")))
        .collect()
}

/// The value of each key that is in use, after the words that introduce it.
fn phrases<const N: usize>(facts: &Facts, keys: [(&str, FactKey); N]) -> Vec<String> {
    let mut phrases = Vec::new();
    for (words, key) in keys {
        match facts.value(key) {
            None | Some(Value::Null) => {}
            Some(Value::String(text)) => phrases.push(format!("{words}{text}")),
            Some(other) => phrases.push(format!("{words}{other}")),
        }
    }
    phrases
}

fn model(facts: &Facts, summary: &Summary) -> Vec<String> {
    let mut parts: Vec<String> = summary.model.iter().cloned().collect();
    parts.extend(
        summary
            .revision
            .iter()
            .map(|revision| format!("revision {revision:.12}")),
    );
    parts.extend(phrases(facts, [("adapter ", FactKey::AdapterId)]));
    parts
}

fn code(facts: &Facts) -> Vec<String> {
    let mut parts = phrases(facts, [("", FactKey::Runner)]);
    parts.extend(
        facts
            .text(FactKey::GitCommit)
            .map(|commit| format!("commit {commit:.12}")),
    );
    if let Some(is_dirty) = facts.value(FactKey::GitDirty).and_then(Value::as_bool) {
        parts.push(if is_dirty { "dirty" } else { "clean" }.to_owned());
    }
    parts
}

fn gpus(summary: &Summary) -> Vec<String> {
    let mut parts = Vec::new();
    if summary.gpus.as_ref().is_some_and(Vec::is_empty) {
        parts.push("none".to_owned());
    }
    for same in summary
        .gpus
        .as_deref()
        .unwrap_or_default()
        .chunk_by(String::eq)
    {
        parts.push(if same.len() == 1 {
            same[0].clone()
        } else {
            format!("{} x {}", same.len(), same[0])
        });
    }
    parts.extend(
        summary
            .driver
            .iter()
            .map(|driver| format!("driver {driver}")),
    );
    parts
}

fn packages(facts: &Facts, summary: &Summary) -> Vec<String> {
    let mut parts: Vec<String> = summary
        .packages
        .iter()
        .map(|count| format!("{count} listed"))
        .collect();
    for name in ENGINES {
        parts.extend(
            facts
                .text(Group::Packages.key(name))
                .map(|version| format!("{name} {version}")),
        );
    }
    parts
}

fn values(run: &Run, summary: &Summary) -> String {
    let (sequences, logprobs) = (
        counted(summary.sequences, "sequence"),
        counted(summary.logprobs, "logprob"),
    );
    match (&run.readouts, summary.sequences, summary.non_finite) {
        (Readouts::Withheld(reason), ..) => format!("{sequences}, {logprobs}; withheld: {reason}"),
        (_, 0, 0) => "none".to_owned(),
        (_, _, 0) => format!("{sequences}, {logprobs}"),
        (_, _, count) => format!("{sequences}, {logprobs}, {count} NOT FINITE"),
    }
}
