//! Sidecars and folders.

use ledger_readers::{ReadError, read_runs};
use ledger_schemas::{Level, Run, Silent};

use crate::{fact, fixture, note, outline};

fn read_among(files: &[(&str, &str)], path: &str) -> Result<Vec<Run>, ReadError> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    read_runs(&folder.path().join(path), &Default::default(), &Silent)
}

const ROW: &str = r#"{"id":"a","logprobs":[-1]}"#;
const MANIFEST: &str = r#"{"model":"m","gpu":"L4","temperature":0}"#;

#[test]
fn a_file_brings_only_its_own_sidecar() {
    for sidecar in ["x.meta.json", "x.jsonl.meta.json"] {
        let run = read_among(&[("x.jsonl", ROW), (sidecar, MANIFEST)], "x.jsonl")
            .unwrap()
            .remove(0);
        assert_eq!(
            (fact(&run, "model.id"), outline(&run)),
            ("m".into(), "a [-1.0]".into())
        );
        assert_eq!(
            run.sequences()[0].sampling.as_ref().unwrap().temperature,
            Some(0.0)
        );
    }
    let run = read_among(&[("x.jsonl", ROW), ("y.meta.json", MANIFEST)], "x.jsonl")
        .unwrap()
        .remove(0);
    assert_eq!(run.manifest.facts.value("model.id"), None);
}

#[test]
fn fewer_rows_than_were_written_fail() {
    let run = read_among(
        &[
            ("x.jsonl", ROW),
            ("x.meta.json", r#"{"artifact":{"rows":2}}"#),
        ],
        "x.jsonl",
    )
    .unwrap()
    .remove(0);
    assert_eq!(
        note(&run, "missing-rows"),
        Some((Level::Failure, "artifact.rows is 2, and x has 1 row"))
    );
    let run = read_among(
        &[
            ("scores.jsonl", ROW),
            ("r.json", r#"{"model":"m","counts":{"scores":2}}"#),
        ],
        "",
    )
    .unwrap()
    .remove(0);
    assert_eq!(note(&run, "missing-rows").unwrap().0, Level::Failure);
}

#[test]
fn a_folder_with_one_manifest_is_one_run() {
    let runs = read_runs(&fixture("receipt"), &Default::default(), &Silent).unwrap();
    let [run] = &runs[..] else {
        panic!("{} runs", runs.len())
    };
    assert_eq!(
        outline(run),
        r#"scores/t1 [-3.0]; scores/t2 [-1.5]; traces/t1 [] "First"; traces/t2 [] "Second""#
    );
    assert_eq!(
        note(run, "joined"),
        Some((
            Level::Note,
            "scores, traces hold the same 2 rows, joined by id"
        ))
    );

    let files = [
        ("config.json", r#"{"model":"m"}"#),
        ("env.json", r#"{"gpu":"L4"}"#),
        ("part-0.jsonl", ROW),
        ("notes.txt", "Hello there"),
    ];
    let runs = read_among(&files, "").unwrap();
    assert_eq!(
        (runs.len(), fact(&runs[0], "gpu.names"), outline(&runs[0])),
        (1, vec!["L4"].into(), "a [-1.0]".into())
    );
    assert!(
        note(&runs[0], "skipped-files")
            .unwrap()
            .1
            .ends_with("notes.txt")
    );
}

#[test]
fn each_of_several_manifests_takes_the_files_nearest_to_it() {
    let other = r#"{"id":"b","logprobs":[-2]}"#;
    let files = [
        ("x/run.json", MANIFEST),
        ("x/rows.jsonl", ROW),
        ("y/run.json", MANIFEST),
        ("y/rows.jsonl", other),
    ];
    let runs = read_among(&files, "").unwrap();
    let found: Vec<_> = runs
        .iter()
        .map(|run| format!("{}: {}", run.manifest.name, outline(run)))
        .collect();
    assert_eq!(found, ["x/run: a [-1.0]", "y/run: b [-2.0]"]);
}

#[test]
fn a_damaged_file_in_a_folder_is_not_passed_over() {
    for damaged in ["{\"id\":", ""] {
        let error = read_among(&[("run.json", MANIFEST), ("rows.jsonl", damaged)], "").unwrap_err();
        assert!(error.path.ends_with("rows.jsonl"), "{error}");
    }
    assert!(
        read_among(&[("notes.txt", "Hello there")], "")
            .unwrap_err()
            .to_string()
            .ends_with("holds no run record")
    );
}
