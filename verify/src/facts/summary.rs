//! A run as a report names it.

use std::collections::BTreeSet;

use ledger_schemas::{Facts, Readouts, ReadoutsSummary, Run, Side, Summary};
use serde_json::Value;

use super::classes::{general_form, without_stage};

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
    let text = |path| find(facts, path).and_then(words);
    let (sequences, (logprobs, non_finite)) = match (&run.readouts, &run.manifest.readouts) {
        (Readouts::Withheld(_), Some(stored)) => {
            (stored.sequences, (stored.logprobs, stored.non_finite))
        }
        _ => (
            run.sequences().len() as u64,
            ReadoutsSummary::count(run.sequences()),
        ),
    };
    let names = find(facts, "gpu.names").and_then(Value::as_array);
    let paths = facts
        .seen()
        .map(|(path, _)| without_stage(path).unwrap_or(path));
    let packages: BTreeSet<_> = paths.filter(|path| path.starts_with("packages.")).collect();
    let results = facts
        .seen()
        .filter(|(path, _)| general_form(path).starts_with("result."));
    Summary {
        model: text("model.id"),
        revision: text("model.revision"),
        gpus: names.map(|names| names.iter().filter_map(words).collect()),
        driver: text("gpu.driver"),
        packages: Some(packages.len() as u64).filter(|&count| count > 0),
        sequences,
        logprobs,
        non_finite: non_finite
            + results
                .map(|(_, value)| count_non_finite(value))
                .sum::<u64>(),
    }
}

/// The server's fact before the client's, since the server did the inference; failing both, the first stage's.
fn find<'a>(facts: &'a Facts, path: &str) -> Option<&'a Value> {
    let staged = || {
        facts
            .under("stages")
            .find(|(rest, _)| rest.split_once('.').is_some_and(|(_, rest)| rest == path))
    };
    facts
        .value(&format!("server.{path}"))
        .or_else(|| facts.value(path))
        .or_else(|| Some(staged()?.1))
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
