//! `show` says how a file was read, and `[read]` in `ledger.toml` corrects it.

use serde_json::{Value, json};

use super::changed;
use crate::project::TestProject;

fn rows(worker: &str) -> String {
    let row = |row: u32| {
        json!({"case": format!("c{row}"), "key": row, "ask": format!("{row}?"), "said": "x", "text": "y", "fit": -0.5,
            "ll": -9.5, "stars": row, "score": 1, "worker": format!("{worker}{row}"), "ts": "2026-03-01T10:00:00Z"})
    };
    format!("{}\n{}\n", row(1), row(2))
}

fn reading(project: &TestProject) -> Value {
    project.json("show a.jsonl", 0)["reading"]["tables"][0].take()
}

#[test]
fn show_gives_each_field_its_part_and_a_report_says_which_line_to_add() {
    let project = TestProject::new();
    project
        .write("a.jsonl", rows("w"))
        .write("b.jsonl", rows("v"));
    let expected = json!({"name": "rows", "rows": 2, "id": ["key"], "prompt": [], "output": ["text"], "scores": ["ll"],
        "metrics": ["score"], "measurements": [], "facts": [], "hidden": ["ts"],
        "residue": ["ask", "case", "fit", "said", "stars", "worker"]});
    assert_eq!(reading(&project), expected);
    project
        .run("show a.jsonl")
        .exits(0)
        .says("Read as 2 rows id key output text scores ll");
    project
        .run("verify a.jsonl b.jsonl")
        .exits(3)
        .says(r#"`scores = ["ll"]`"#)
        .says(r#"`hidden = ["worker"]`"#);
}

#[test]
fn each_part_can_be_corrected() {
    let project = TestProject::new();
    project
        .write("a.jsonl", rows("w"))
        .write("b.jsonl", rows("v"))
        .write("later.jsonl", rows("w").replace("T10", "T11"));
    let policy = "[read]\nid = ['case']\nprompt = ['ask']\noutput = ['said']\nscores = ['fit']\nmetrics = ['stars']\n\
        hidden = ['worker']\nresidue = ['ts', 'score']\n";
    project.write("ledger.toml", policy);
    let reading = reading(&project);
    for (part, field) in [
        ("id", "case"),
        ("prompt", "ask"),
        ("output", "said"),
        ("scores", "fit"),
        ("metrics", "stars"),
        ("hidden", "worker"),
    ] {
        assert_eq!(reading[part], json!([field]), "{part}");
    }
    project.run("verify a.jsonl b.jsonl --strict").exits(0);
    assert_eq!(
        changed(&project.json("verify a.jsonl later.jsonl", 3)),
        ["residue.ts"]
    );
}

#[test]
fn a_field_outside_the_rows_can_be_corrected_too() {
    let project = TestProject::new();
    project
        .write("a.json", r#"{"model":"m","slot":1,"stars":4}"#)
        .write("b.json", r#"{"model":"m","slot":2,"stars":4}"#);
    project.run("verify a.json b.json").exits(1);
    project.write(
        "ledger.toml",
        "[read]\nhidden = ['slot']\nmetrics = ['stars']\n",
    );
    assert_eq!(
        project.json("verify a.json b.json --strict", 0)["metrics"][0]["name"],
        "stars"
    );
}
