//! `rerun` restores what ran, and leaves the user's tree alone.

use std::fs;

use serde_json::json;

use crate::project::TestProject;
use crate::record::{EVAL, project};

#[test]
fn a_dirty_run_is_reproduced_after_its_edits_are_gone() {
    let mut project = project();
    let reads = "import os\nfrom extra import MORE\nSHIFT = MORE + float(open('data.json').read()) + int(os.environ['OMP_NUM_THREADS'])\n";
    project
        .write("shift.py", reads)
        .write("extra.py", "MORE = -3.5\n")
        .write("data.json", "-0.5");
    project.write(
        "eval.py",
        format!("{EVAL}open('result.txt', 'w').write('new')\n"),
    );
    let script = project.path("eval.py").display().to_string();
    project
        .set("OMP_NUM_THREADS", "3")
        .ledger(["record", "--seed", "5", "--", "python3", &script])
        .exits(0);

    project.git(["checkout", "."]);
    fs::remove_file(project.path("extra.py")).unwrap();
    project
        .write("result.txt", "the user's own")
        .write("shift.py", "raise SystemExit(9)\n");
    project.commit("later");
    let rerun = project
        .set("OMP_NUM_THREADS", "1")
        .run("rerun @ --format json")
        .exits(0);
    let report = rerun.says("OMP_NUM_THREADS=3 python3").says("done").json();
    assert_eq!(
        (&report["verdict"], &report["changes"]),
        (&json!("identical"), &json!([]))
    );

    assert_eq!(
        project.json("show @", 0)["links"],
        json!([{"relation": "reruns", "run": report["a"]["id"]}])
    );
    assert_eq!(project.git(["status", "--porcelain", "--", ":!runs"]), "");
    assert_eq!(project.git(["worktree", "list"]).lines().count(), 1);
    assert_eq!(
        project.json("rerun @", 0)["verdict"],
        "identical",
        "a rerun can be rerun"
    );
}

#[test]
fn an_ignored_input_that_changed_is_the_cause_of_drift() {
    let project = project();
    project
        .write("shift.py", "SHIFT = float(open('data.json').read())\n")
        .write("data.json", "0");
    project.run("record -- python3 eval.py").exits(0);
    project.write("data.json", "-1");
    assert_eq!(
        project.json("rerun @", 1)["changes"][0]["path"],
        "input.files.data.json"
    );
}

#[test]
fn a_strangers_run_needs_consent() {
    let author = TestProject::new();
    let reviewer = TestProject::new();
    let mark = reviewer.home().join("mark");
    author.write("job.sh", format!("touch {}\n", mark.display()));
    author.run("record --out a.json -- sh job.sh").exits(0);
    fs::remove_file(&mark).unwrap();

    reviewer.write("a.json", author.read("a.json"));
    reviewer
        .run("rerun a.json")
        .exits(2)
        .says("sh job.sh")
        .says("--yes");
    assert!(!mark.exists());
    reviewer.run("rerun a.json --yes").exits(0);
    assert!(mark.exists());
}

#[test]
fn a_file_with_no_command_points_to_replay() {
    let project = TestProject::new();
    project
        .write("rows.jsonl", r#"{"logprobs":[-1]}"#)
        .run("rerun rows.jsonl")
        .exits(2)
        .says("ledger replay");
}

#[test]
fn verify_says_of_the_saved_pair_what_rerun_said() {
    let project = project();
    project
        .write("shift.py", "SHIFT = float(open('data.json').read())\n")
        .write("data.json", "0");
    project
        .run("record --out a.json -- python3 eval.py")
        .exits(0);
    for (shift, code) in [("0", 0), ("-5", 1)] {
        project.write("data.json", shift);
        let mut said = project.json("rerun a.json --out b.json", code);
        said["b"]["label"] = json!("b.json");
        assert_eq!(project.json("verify a.json b.json", code), said);
    }
}

#[test]
fn the_variables_that_the_script_read_are_restored() {
    let mut project = project();
    project.write(
        "shift.py",
        "import os\nSHIFT = -float(os.environ['LEVEL']) - float(os.environ.get('EXTRA', 0))\n",
    );
    project
        .set("LEVEL", "1")
        .run("record -- python3 eval.py")
        .exits(0);
    let rerun = project
        .set("LEVEL", "5")
        .set("EXTRA", "5")
        .run("rerun @ --format json");
    assert_eq!(
        rerun.exits(0).says("LEVEL=1").json()["verdict"],
        "identical"
    );
}

#[test]
fn a_failed_rerun_stays_out_of_the_ledger() {
    let project = project();
    let needs_a_file = "import os\nSHIFT = float(open(os.path.expanduser('~/shift')).read())\n";
    project.write("shift.py", needs_a_file);
    fs::write(project.home().join("shift"), "0").unwrap();
    project.run("record -- python3 eval.py").exits(0);
    let original = project.json("show eval", 0)["id"].take();

    fs::remove_file(project.home().join("shift")).unwrap();
    let file = "runs/.local/failed-rerun.json";
    project
        .run("rerun eval")
        .exits(1)
        .says("INVALID")
        .says(file);
    assert_eq!(project.json("show eval", 0)["id"], original);
    project.run("gate").exits(0);
    assert_eq!(
        project.json(&format!("verify eval {file}"), 1)["verdict"],
        "invalid"
    );
}

#[test]
fn sync_names_the_tool_of_another_kind_of_lock() {
    let project = project();
    project.run("record -- python3 eval.py").exits(0);
    project.run("rerun @ --sync").exits(2).says("has none");
    project.write("requirements.txt", "numpy==2.1.0\n");
    project.run("record -- python3 eval.py").exits(0);
    let refused = project.run("rerun @ --sync").exits(2);
    refused.says("`uv pip sync requirements.txt`");
}
