//! The readers, through their public functions. One test binary, since each costs a link.

mod damaged;
mod exchange;
mod facts;
mod folders;
mod fuzz;
mod harnesses;
mod layers;
mod rows;
mod samples;
mod tables;
mod wire;

use std::path::{Path, PathBuf};

use ledger_readers::{ReadError, read_runs};
use ledger_schemas::{Class, FactKey, FieldHints, Level, Meaning, Run, Sequence, Silent};
use serde_json::Value;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../fixtures/foreign")
        .join(name)
}

fn try_read_with(content: impl AsRef<[u8]>, hints: &FieldHints) -> Result<Run, ReadError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    std::fs::write(&path, content).unwrap();
    read_runs(&path, hints, &Silent).map(|mut runs| runs.remove(0))
}

/// Reads `content` from a file whose name says nothing. The label is left out, so that runs can be compared.
#[track_caller]
fn read(content: impl AsRef<[u8]>) -> Run {
    Run {
        label: String::new(),
        ..try_read_with(content, &FieldHints::default()).unwrap()
    }
}

#[track_caller]
fn read_fixture(name: &str) -> Run {
    read(std::fs::read(fixture(name)).unwrap())
}

#[track_caller]
fn refusal(content: impl AsRef<[u8]>) -> String {
    try_read_with(content, &FieldHints::default())
        .unwrap_err()
        .to_string()
}

fn fact(run: &Run, path: &str) -> Value {
    run.manifest
        .facts
        .value(path)
        .cloned()
        .unwrap_or_else(|| format!("no {path} in {:?}", run.manifest.facts).into())
}

/// The facts that a report shows without `--all`.
fn shown_facts(run: &Run) -> Vec<(&str, &Value)> {
    let is_shown = |(path, _): &(&str, &Value)| FactKey::parse(path).class() != Class::Incidental;
    run.manifest.facts.seen().filter(is_shown).collect()
}

fn note<'a>(run: &'a Run, id: &str) -> Option<(Level, &'a str)> {
    run.manifest
        .notes
        .iter()
        .find(|note| note.id == id)
        .map(|note| (note.level, note.message.as_str()))
}

/// The sequences that are not metrics, as `id#sample [scores] "text"`, with `!` after one that has an error.
fn outline(run: &Run) -> String {
    let line = |sequence: &Sequence| {
        let sample = if sequence.sample > 0 {
            format!("#{}", sequence.sample)
        } else {
            String::new()
        };
        let text = sequence
            .text
            .as_ref()
            .map(|text| format!(" {text:?}"))
            .unwrap_or_default();
        let (id, scores) = (
            sequence.id.as_deref().unwrap_or("-"),
            sequence.scores().collect::<Vec<_>>(),
        );
        format!(
            "{id}{sample} {scores:?}{text}{}",
            if sequence.error.is_some() { "!" } else { "" }
        )
    };
    let sequences = run
        .sequences()
        .iter()
        .filter(|sequence| sequence.meaning != Some(Meaning::Metric));
    sequences.map(line).collect::<Vec<_>>().join("; ")
}

/// Asserts the outline of each file, and reports every one that is wrong.
#[track_caller]
fn assert_outlines(cases: &[(&str, &str)]) {
    let wrong = cases.iter().filter_map(|(content, expected)| {
        let read = try_read_with(content, &FieldHints::default());
        let found = read.map_or_else(|error| error.to_string(), |run| outline(&run));
        (found != *expected).then(|| format!("{content}\n  gave {found}\n   not {expected}\n"))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "{wrong}");
}
