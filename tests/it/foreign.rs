//! Other programs' files.

mod conservation;
mod corrections;
mod faults;

use serde_json::{Value, json};

use crate::project::{TestProject, fixture};

fn foreign(name: &str) -> String {
    std::fs::read_to_string(fixture(&format!("foreign/{name}"))).unwrap()
}

fn changed(report: &Value) -> Vec<&str> {
    report["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|change| change["path"].as_str().unwrap())
        .collect()
}

#[test]
fn no_file_drifts_from_itself() {
    let project = TestProject::new();
    for entry in std::fs::read_dir(fixture("foreign")).unwrap() {
        let path = entry.unwrap().path().display().to_string();
        let report = project
            .ledger(["verify", &path, &path, "--format", "json"])
            .json();
        assert_eq!(changed(&report), [""; 0], "{path}");
        // The batch has a failed request.
        assert_eq!(
            report["decision"] == "pass",
            !path.ends_with("batch.jsonl"),
            "{path}: {}",
            report["reason"]
        );
    }
}

#[test]
fn a_receipt_drifts_with_its_stack_and_not_with_its_clock() {
    let (project, receipt) = (TestProject::new(), foreign("receipt/result.json"));
    project
        .write("a.json", &receipt)
        .write("slow.json", receipt.replace("4.5", "45.0"));
    project.write("new.json", receipt.replace("0.11.0", "0.12.0"));
    assert_eq!(
        project.json("verify a.json slow.json", 0)["measurements"][0]["ratio"],
        10.0
    );
    assert_eq!(
        changed(&project.json("verify a.json new.json", 1)),
        ["packages.vllm"]
    );
    project
        .run("verify a.json new.json --class packages.vllm=minor")
        .exits(0);
    assert_eq!(
        project.json("verify a.json new.json slow.json", 1)["odd_ones_out"],
        json!(["new.json"])
    );
}

#[test]
fn two_harnesses_are_compared_on_what_both_record() {
    let project = TestProject::new();
    project.write("a.json", foreign("receipt/result.json"));
    project.write(
        "b.json",
        r#"{"args": {"model_name": "example/tiny", "dtype": "bf16", "warmup": 2}, "driver": "580.1"}"#,
    );
    let report = project.json("verify a.json b.json", 1);
    assert_eq!(changed(&report), ["gpu.driver"]);
    assert!(
        report["unknown"]
            .as_array()
            .unwrap()
            .iter()
            .any(|fact| fact["path"] == "settings.warmup")
    );
}

#[test]
fn a_run_is_checked_against_its_lock() {
    let project = TestProject::new();
    project.write("run.json", foreign("receipt/result.json"));
    project.write(
        "requirements.txt",
        "torch==2.8.0\nvllm==0.11.0\ntqdm==4.67.1\n",
    );
    project
        .run("verify requirements.txt run.json")
        .exits(0)
        .says("3 of the run's 3 packages match the lock");
    project.write(
        "requirements.txt",
        "torch==2.8.0\nvllm==0.11.0\ntqdm==4.60.0\n",
    );
    assert_eq!(
        changed(&project.json("verify requirements.txt run.json", 1)),
        ["packages.tqdm"]
    );
}

#[test]
fn an_imported_reply_exports_as_readouts_that_equal_it() {
    let project = TestProject::new();
    project.write("chat.json", foreign("chat.json"));
    project.run("import chat.json").exits(0);
    project.write(
        "readouts.jsonl",
        project.run("export @ --format readouts").exits(0).stdout,
    );
    assert_eq!(
        project.json("verify chat.json readouts.jsonl --exact", 0)["numbers"]["compared"],
        2
    );
}

#[test]
fn a_damaged_file_is_an_error_that_names_its_place() {
    let (project, readouts) = (TestProject::new(), foreign("readouts.jsonl"));
    project
        .write("a.jsonl", &readouts)
        .write("cut.jsonl", &readouts[..readouts.len() - 5]);
    project
        .run("verify a.jsonl cut.jsonl")
        .exits(2)
        .says("cut.jsonl, line 2")
        .says("cut short");
}
