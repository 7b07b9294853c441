//! A run as a report names it.

use std::collections::BTreeSet;

use ledger_schemas::{FactKey, Facts, Group, Readouts, ReadoutsSummary, Run, Side, Summary};
use serde_json::Value;

/// The label, outcome and main facts of `run`.
pub fn side(run: &Run) -> Side {
    let Run { manifest, .. } = run;
    Side {
        label: run.label.clone(),
        id: run.id.clone(),
        name: manifest.name.clone(),
        status: manifest.outcome.status,
        summary: summary(run),
    }
}

fn summary(run: &Run) -> Summary {
    let facts = &run.manifest.facts;
    let (sequences, (logprobs, mut non_finite)) = match (&run.readouts, &run.manifest.readouts) {
        (Readouts::Withheld(_), Some(stored)) => {
            (stored.sequences, (stored.logprobs, stored.non_finite))
        }
        _ => (
            run.sequences().len() as u64,
            ReadoutsSummary::count(run.sequences()),
        ),
    };
    let mut packages = BTreeSet::new();
    for (key, value) in facts.keyed() {
        if let FactKey::Member(Group::Packages, name) = key.unstaged() {
            packages.insert(name.clone());
        } else if key.general().is_in(Group::Result) {
            non_finite += count_non_finite(value);
        }
    }
    let text = |key| find(facts, key).and_then(words);
    let gpus = find(facts, FactKey::GpuNames).and_then(Value::as_array);
    Summary {
        model: text(FactKey::ModelId),
        revision: text(FactKey::ModelRevision),
        gpus: gpus.map(|names| names.iter().filter_map(words).collect()),
        driver: text(FactKey::GpuDriver),
        packages: Some(packages.len() as u64).filter(|&count| count > 0),
        sequences,
        logprobs,
        non_finite,
    }
}

/// The server's fact before the client's, since the server did the inference; failing both, the first stage's.
fn find(facts: &Facts, wanted: FactKey) -> Option<&Value> {
    let in_a_stage = || {
        facts
            .keyed()
            .find(|(key, _)| *key.unstaged() == wanted)
            .map(|(_, value)| value)
    };
    facts
        .value(wanted.clone().on_server())
        .or_else(|| facts.value(&wanted))
        .or_else(in_a_stage)
}

fn words(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        Value::Array(items) => Some(
            items
                .iter()
                .filter_map(words)
                .collect::<Vec<_>>()
                .join(", "),
        ),
        other => Some(other.to_string()),
    }
}

fn count_non_finite(value: &Value) -> u64 {
    match value {
        Value::Array(items) => items.iter().map(count_non_finite).sum(),
        other => matches!(other.as_str(), Some("NaN" | "Infinity" | "-Infinity")).into(),
    }
}
