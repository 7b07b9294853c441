//! What `record` keeps, and what `verify` and `gate` then make of it.

mod dependencies;
mod gaps;
mod results;
mod resume;

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::project::{LEDGER, Output, TestProject};

/// Appends 40 readout rows, shifted by the number in `shift.py`.
pub const EVAL: &str = r#"
import json, os, random
from shift import SHIFT
with open(os.environ["LEDGER_READOUTS"], "a") as out:
    for row in range(40):
        values = [-0.1 - 5 * random.random() + SHIFT for _ in range(4)]
        print(json.dumps({"id": f"q{row}", "token_ids": [1, 2, 3, 4], "logprobs": values}), file=out)
print("done")
"#;

pub fn project() -> TestProject {
    let project = TestProject::with_git();
    project
        .write("eval.py", EVAL)
        .write("shift.py", "SHIFT = 0\n")
        .write(".gitignore", "__pycache__\n*.json\n!runs/*\n");
    project.commit("start");
    project
}

fn changed_paths(report: &Value) -> Vec<&str> {
    report["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|change| change["path"].as_str().unwrap())
        .collect()
}

/// Every entry of the ledger, as JSON.
fn stored_text(project: &TestProject) -> String {
    let runs = project.json("log", 0)["runs"].take();
    let shown = |run: &Value| {
        project
            .run(&format!(
                "show {} --format json",
                run["id"].as_str().unwrap()
            ))
            .stdout
    };
    runs.as_array().unwrap().iter().map(shown).collect()
}

#[test]
fn a_repeat_is_identical_and_an_edit_is_named_with_its_diff() {
    let project = project();
    assert_eq!(
        project
            .run("record --out a.json -- python3 eval.py")
            .exits(0)
            .says("160 logprobs")
            .stdout,
        "done\n"
    );
    project
        .run("record --out b.json -- python3 eval.py")
        .exits(0);
    let same = project.json("verify a.json b.json --strict --exact", 0);
    assert_eq!(
        (&same["verdict"], &same["changes"]),
        (&json!("identical"), &json!([]))
    );
    project.run("gate b.json").exits(0);

    project.write("shift.py", "SHIFT = -0.25\n");
    project
        .run("record --out c.json -- python3 eval.py")
        .exits(0);
    // Portable files need neither the ledger nor git.
    let elsewhere = TestProject::new();
    elsewhere
        .write("a.json", project.read("a.json"))
        .write("c.json", project.read("c.json"));
    let report = elsewhere.json("verify a.json c.json", 1);
    assert_eq!(
        (&report["verdict"], changed_paths(&report)[0]),
        (&json!("drift"), "code.files.shift.py")
    );
    elsewhere.run("verify a.json c.json").says("SHIFT = -0.25");
    assert_eq!(
        fs::read_dir(elsewhere.root()).unwrap().count(),
        2,
        "verify writes nothing"
    );
}

#[test]
fn a_nan_is_saved_first_and_fails_the_gate() {
    let project = project();
    project.write("shift.py", "SHIFT = float('nan')\n");
    project
        .run("record -- python3 eval.py")
        .exits(0)
        .says("NaN");
    project.run("gate @").exits(1).says("q0");
    assert_eq!(project.json("show @", 0)["summary"]["non_finite"], 160);
}

#[test]
fn each_setting_is_recorded_and_the_callers_own_is_left_alone() {
    let mut project = TestProject::new();
    project.set("MKL_CBWR", "AVX2").set("XLA_FLAGS", "--own");
    let given = |flags: &str| {
        let output = project
            .run(&format!("record {flags} -- env"))
            .exits(0)
            .stdout;
        (output, project.json("show @", 0)["facts"].take())
    };
    let (variables, facts) = given("--seed 18446744073709551615");
    assert!(
        variables.contains("PYTHONHASHSEED=4294967295\n") && !variables.contains("OMP_DYNAMIC")
    );
    assert_eq!(facts["settings.seed"], "18446744073709551615");
    assert_eq!(facts["settings.set.PYTHONHASHSEED"], "4294967295");

    let (variables, facts) = given("--deterministic");
    assert!(
        variables.contains("MKL_CBWR=AVX2\n")
            && variables.contains("XLA_FLAGS=--own --xla_gpu_exclude")
    );
    assert_eq!(
        (&facts["settings.set.MKL_CBWR"], &facts["env.MKL_CBWR"]),
        (&Value::Null, &json!("AVX2"))
    );
    assert_eq!(facts["settings.set.OMP_DYNAMIC"], "FALSE");

    let (variables, facts) = given("--observe");
    assert!(!variables.contains("PYTHONHASHSEED") && variables.contains("LEDGER_SEED=0\n"));
    assert_eq!(facts["settings.seed"], Value::Null);
}

#[test]
fn a_readout_left_from_an_earlier_run_never_passes() {
    let project = TestProject::new();
    project.write("rows", r#"{"id":"a","logprobs":[-1.0,-2.0]}"#);
    project
        .run("record --readout out.jsonl -- cp rows out.jsonl")
        .exits(0);
    project
        .run("record --readout out.jsonl -- cp rows out.jsonl")
        .exits(0);
    assert_eq!(project.json("verify @~1 @", 0)["verdict"], "identical");
    project
        .run("record --readout out.jsonl -- true")
        .exits(0)
        .says("left from before this run");
    assert_eq!(project.json("verify @~1 @", 3)["verdict"], "inconclusive");
    assert_ne!(project.run("gate @").code, Some(0));
}

#[test]
fn a_python_that_shuts_out_the_hook_is_no_pass() {
    let project = TestProject::new();
    project.write("run.sh", "PYTHONPATH=src python3 -c pass\n");
    for command in ["python3 -I -c pass", "sh run.sh"] {
        project
            .run(&format!("record -- {command}"))
            .exits(0)
            .says("the Python hook did not run");
        project.run("verify @ @").exits(3);
    }
    project
        .write("run.sh", "PYTHONPATH=$PYTHONPATH:src python3 -c pass\n")
        .run("record -- sh run.sh")
        .exits(0);
    project.run("verify @ @").exits(0);
}

#[test]
fn a_bad_readout_line_is_named_and_loses_no_other() {
    let project = TestProject::new();
    let script =
        r#"printf '{"logprobs":[-1]}\n{"logprobs":[-2\n{"logprobs":[-3]}\n' > "$LEDGER_READOUTS""#;
    project
        .ledger(["record", "--", "sh", "-c", script])
        .exits(0)
        .says("LEDGER_READOUTS")
        .says("line 2");
    assert_eq!(project.json("show @", 0)["summary"]["logprobs"], 2);
    assert_ne!(project.run("gate @").code, Some(0));
}

#[test]
fn repeats_tell_whether_a_run_repeats_and_measure_its_noise() {
    let project = project();
    project
        .run("record --repeat 3 -- python3 eval.py")
        .exits(0)
        .says("all 3 runs are identical");
    let noisy = EVAL.replace(
        "+ SHIFT",
        "+ SHIFT + random.SystemRandom().uniform(-0.01, 0.01)",
    );
    project.write("eval.py", noisy);
    project
        .run("record --repeat 3 --out a.json -- python3 eval.py")
        .exits(0)
        .says("do not repeat");
    project
        .run("record --out b.json -- python3 eval.py")
        .exits(0);
    fs::remove_dir_all(project.path("runs")).unwrap();
    let report = project.json("verify a.json b.json", 0);
    assert_eq!(
        (&report["verdict"], &report["limit"]["kind"]),
        (&json!("consistent"), &json!("measured"))
    );
    assert_eq!(
        project.json("verify b.json a.json --dtype float32", 1)["verdict"],
        "drift"
    );
}

#[test]
fn no_secret_is_stored_and_rerun_names_the_ones_it_needs() {
    const SECRET: &str = "correct-horse-battery-staple";
    let mut project = project();
    project.git([
        "remote",
        "add",
        "origin",
        &format!("https://user:{SECRET}@example.invalid/x.git"),
    ]);
    project.write("shift.py", format!("SHIFT = 0\nNOTE = '{SECRET}'\n"));
    let mut record = project.command(LEDGER);
    record.env("VLLM_API_KEY", SECRET).args([
        "record", "--out", "a.json", "--", "python3", "eval.py", "--key", SECRET,
    ]);
    assert!(
        !Output::of(&mut record)
            .exits(0)
            .says("masked")
            .stderr
            .contains(SECRET)
    );
    project.git(["checkout", "shift.py"]);
    project
        .run("record --out b.json -- python3 eval.py")
        .exits(0);

    let diffs = project.run("verify b.json a.json --all").stdout;
    assert!(diffs.contains("<redacted:VLLM_API_KEY>"), "{diffs}");
    assert!(!(stored_text(&project) + &diffs + &project.read("a.json")).contains(SECRET));
    project
        .run("rerun a.json")
        .exits(2)
        .says("set VLLM_API_KEY");
    project.set("VLLM_API_KEY", SECRET);
    let rerun = project.run("rerun a.json --format json").exits(0);
    assert!(!rerun.stderr.contains(SECRET));
    assert_eq!(rerun.json()["changes"], json!([]));
}

#[test]
fn sixty_four_records_at_once_all_reach_the_ledger() {
    let project = project();
    let start = |number: u32| {
        let script = format!(
            r#"echo '{{"logprobs":[-{}.5]}}' > "$LEDGER_READOUTS""#,
            number % 4
        );
        project
            .command(LEDGER)
            .args(["record", "--", "sh", "-c", &script])
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    for job in (0..64).map(start).collect::<Vec<_>>() {
        Output::from(job.wait_with_output().unwrap()).exits(0);
    }
    assert_eq!(
        project.json("check", 0),
        json!({"decision": "pass", "runs": 64, "findings": []})
    );
}

#[test]
fn a_ledger_that_cannot_be_written_loses_nothing() {
    let project = project();
    project.write("runs", "a file in the way");
    let output = project
        .run("record --out a.json -- python3 eval.py")
        .exits(125)
        .says("the run is safe in a.json");
    assert_eq!(output.stdout, "done\n");
    project.run("gate a.json").exits(0);

    let mut record = project.command(LEDGER);
    Output::of(
        record
            .env("TMPDIR", project.home())
            .args(["record", "--", "sh", "-c", "exit 4"]),
    )
    .exits(4)
    .says("is safe in");
}

#[test]
fn a_broken_policy_stops_no_run_and_commits_no_text() {
    let project = project();
    project.write("ledger.toml", "[store]\nprivat = true\n");
    project
        .run("record -- python3 eval.py")
        .exits(0)
        .says("privat");
    assert!(!project.path("runs/blobs").exists());
    project
        .run("log")
        .exits(2)
        .says("ledger.toml")
        .says("line 2");
}
