//! lm-evaluation-harness and Inspect.

use std::io::{Cursor, Write};

use ledger_readers::read_runs;
use ledger_schemas::{Level, Silent, Status};
use serde_json::{Value, json};

use crate::{assert_outlines, fact, fixture, note, outline, read, read_fixture};

#[test]
fn lm_eval_names_its_model_and_counts_each_score_once() {
    let run = read_runs(&fixture("lm-eval"), &Default::default(), &Silent)
        .unwrap()
        .remove(0);
    assert_eq!(
        outline(&run),
        r#"0/0 [-4.5] " 3"; 0/1 [-0.5] " 4"; 1/0 [-0.25] " 6"; 1/1 [-3.0] " 7""#
    );
    let expected = json!({"model.id": "example/tiny", "model.revision": "0123456789abcdef", "engine.name": "hf",
        "settings.dtype": "bfloat16", "gpu.names": ["NVIDIA L4"], "result.sums.acc": 1.0, "settings.tasks.sums.process": "<function f>"});
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(path, value)| assert_eq!(fact(&run, path), *value));
}

#[test]
fn lm_eval_samples_of_every_kind_are_read() {
    assert_outlines(&[
        (
            r#"{"doc_id":0,"arguments":[["Q"," A"]],"resps":[[[-1.5,false]]]}"#,
            r#"0 [-1.5] " A""#,
        ),
        (
            r#"{"doc_id":0,"arguments":{"gen_args_0":{"arg_0":"text"}},"resps":[["-80.5"]]}"#,
            "0 [-80.5]",
        ),
        (
            r#"{"doc_id":0,"filter":"strict","arguments":{"gen_args_0":{"arg_0":"Q","arg_1":{}}},"resps":[["nan"]]}"#,
            r#"0/strict [] "nan""#,
        ),
    ]);
}

fn zip(members: &[(&str, &Value)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, value) in members {
        zip.start_file(*name, zip::write::SimpleFileOptions::default())
            .unwrap();
        zip.write_all(value.to_string().as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn an_inspect_log_reads_the_same_as_json_and_as_zip() {
    let run = read_fixture("inspect.json");
    assert_eq!(outline(&run), r#"1 [-0.25] "Hi"; 1/epoch 2 [-0.5] "Hi""#);
    assert_eq!(
        (fact(&run, "model.id"), fact(&run, "result.match.accuracy")),
        (json!("example/tiny"), json!(1.0))
    );

    let mut header: Value =
        serde_json::from_slice(&std::fs::read(fixture("inspect.json")).unwrap()).unwrap();
    let samples = header["samples"].take();
    let members = [
        ("header.json", &header),
        ("samples/1_epoch_1.json", &samples[0]),
        ("samples/1_epoch_2.json", &samples[1]),
    ];
    assert_eq!(read(zip(&members)), run);
    let start = json!({"version": 2, "eval": header["eval"]});
    assert_eq!(
        read(zip(&[("_journal/start.json", &start)]))
            .manifest
            .outcome
            .status,
        Status::Cancelled
    );
}

#[test]
fn samples_that_inspect_left_unscored_fail() {
    let log = std::fs::read_to_string(fixture("inspect.json"))
        .unwrap()
        .replace("\"unscored_samples\": 0", "\"unscored_samples\": 1");
    assert_eq!(note(&read(log), "unscored").unwrap().0, Level::Failure);
}
