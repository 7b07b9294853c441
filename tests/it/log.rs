//! Finding a run again: `record --note`, and `log` with its filters, columns and formats.

use serde_json::{Value, json};

use crate::project::TestProject;

const EVAL: &str = r#"
import json, sys
right = int(sys.argv[1])
rows = [{"id": f"q{n}", "output": f"answer {n < right}", "correct": n < right} for n in range(8)]
json.dump({"accuracy": right / 8, "accuracy_stderr": 0.1}, open("summary.json", "w"))
open("rows.jsonl", "w").writelines(json.dumps(row) + "\n" for row in rows)
open("empty.txt", "w")
"#;

/// Three runs, with the notes `first`, `second` and `third`, and accuracies of 0.75, 0.375 and 0.5.
fn project() -> TestProject {
    let project = TestProject::with_git();
    project.write("eval.py", EVAL).commit("Add the evaluation");
    for (seed, (note, right)) in [("first", 6), ("second", 3), ("third", 4)]
        .iter()
        .enumerate()
    {
        let line = format!("record --seed {seed} --note {note} -- python3 eval.py {right}");
        project.run(&line).exits(0);
        project.write(&format!("{note}.json"), project.read("summary.json"));
    }
    project
}

#[track_caller]
fn notes(project: &TestProject, flags: &str) -> String {
    let log = project.json(&format!("log {flags}"), 0);
    let runs = log["runs"].as_array().unwrap().iter();
    let notes: Vec<&str> = runs.map(|run| run["note"].as_str().unwrap()).collect();
    notes.join(" ")
}

#[test]
fn the_log_shows_filters_and_exports_what_a_run_made() {
    let project = project();
    let commit = project.git(["rev-parse", "HEAD"]);
    let newest = &project.json("log", 0)["runs"][0];
    assert_eq!(newest["commit"], commit);
    assert_eq!(newest["result"], json!({"name": "accuracy", "value": 0.5}));
    project
        .run("log -n 1")
        .says(&commit[..7])
        .says("accuracy 0.5")
        .says("third");
    project.run("show @").says("note third");

    for (flags, expected) in [
        ("--where result.accuracy=0.75", "first"),
        ("--where accuracy<0.6 --where settings.seed!=2", "second"),
        ("--where accuracy>0.4 -n 1", "third"),
        ("--where accuracy>0.6 -n 1", "first"),
        ("--where result.*~37.5%", "second"),
        ("--where correct=0.375", "second"),
        ("--where note~IR", "third first"),
        (&format!("--where commit={commit:.7}"), "third second first"),
        ("--where model!=gpt2", ""),
    ] {
        assert_eq!(notes(&project, flags), expected, "{flags}");
    }
    project
        .run("log --where acuracy=0.5")
        .exits(0)
        .says("no run has a fact called acuracy");
    project
        .run("log --where accuracy")
        .exits(2)
        .says("PATH=VALUE");

    let columns = "log -n 2 --columns note,result.acc*,model";
    assert_eq!(
        project.run(&format!("{columns} --format csv")).stdout,
        "note,result.accuracy,result.accuracy_stderr,model\nthird,0.5,0.1,\nsecond,0.375,0.1,\n"
    );
    assert_eq!(
        project.json(columns, 0)["runs"][1]["result.accuracy"],
        0.375
    );
    project.run(columns).says("second 0.375 0.1 -");
    project.run("log --columns id,,note").exits(2);
    project.run("log --format html").exits(2).says("--name");
    project
        .run("log --format html --name other")
        .exits(2)
        .says("no runs are named other");
    project
        .run("log --format html --name eval")
        .exits(0)
        .says("3 runs on");
}

#[test]
fn a_file_is_traced_by_its_bytes_and_never_to_a_run_that_wrote_others() {
    let project = project();
    assert_eq!(notes(&project, "--file summary.json"), "third");
    assert_eq!(notes(&project, "--file second.json"), "second");
    assert_eq!(notes(&project, "--file empty.txt"), "third second first");
    assert_eq!(
        notes(project.write("blank.txt", ""), "--file blank.txt"),
        ""
    );
    project.write("a.json", project.run("export @~2 --format run").stdout);
    assert_eq!(notes(&project, "--file a.json"), "first");

    project.write("summary.json", "{\"accuracy\": 0.99}");
    assert_eq!(notes(&project, "--file summary.json"), "");
    project
        .run("log --file summary.json")
        .says("with other contents");
    std::fs::remove_file(project.path("summary.json")).unwrap();
    project
        .run("log --file summary.json")
        .says("does not exist")
        .says("first");
    project.run("log --file runs").exits(2).says("is a folder");

    let id = &project.json("log", 0)["runs"][0]["id"];
    let entry = format!("runs/{}.json", id.as_str().unwrap());
    project.write(&entry, project.read(&entry).replace("third", "fourth"));
    let output = project
        .run("log --file third.json")
        .exits(2)
        .says("was altered");
    assert_eq!(output.stdout, "");
}

#[test]
fn a_note_is_masked_stays_text_and_changes_no_verdict() {
    let mut project = TestProject::new();
    project.set("HF_TOKEN", "a-secret-of-some-length");
    let long = format!("-{}", "word ".repeat(1000));
    for note in [
        long.as_str(),
        "=cmd|' /c calc'!A1\x1b[2J\n::error::x a-secret-of-some-length",
    ] {
        project
            .ledger(["record", "--note", note, "--", "true"])
            .exits(0);
    }
    for format in ["text", "json", "csv", "html"] {
        let printed = project
            .run(&format!("log --name true --format {format}"))
            .exits(0)
            .stdout;
        assert!(
            printed.contains("calc") && printed.contains("word word"),
            "{printed}"
        );
        assert!(
            !printed.contains("a-secret") && !printed.contains('\x1b'),
            "{printed}"
        );
    }
    assert_eq!(project.run("log").stdout.lines().count(), 2);
    let csv = project.run("log --columns note --format csv").stdout;
    assert!(
        csv.starts_with("note\n\"'=cmd") && csv.contains("\n'-word"),
        "{csv}"
    );
    let report = project.run("verify @~1 @ --format json").json();
    assert_eq!(report["changes"], json!([]));
    project.run("record --note -- true").exits(125);
}

#[test]
fn a_short_path_that_fits_two_facts_is_refused() {
    let project = TestProject::new();
    let results = json!({"model": "org/tiny", "results": {"arc": {"acc,none": 0.5}, "piqa": {"acc,none": 0.7}}});
    project.write("results.json", results.to_string());
    project.run("import results.json").exits(0);
    project
        .run("log --where acc,none>0")
        .exits(2)
        .says("may mean");
    let log: Value = project.json(r"log --columns model,piqa.acc\,none", 0);
    assert_eq!(
        log["runs"],
        json!([{"model": "org/tiny", "piqa.acc,none": 0.7}])
    );
}
