//! The results that `record` reads from the files which a command wrote.

use serde_json::{Value, json};

use crate::project::TestProject;

/// Scores 40 rows, grades them with `grade.py`, and writes two files whose names and contents hold clocks.
const EVAL: &str = r#"
import datetime, json, os, time, grade
start, stamp = time.time(), datetime.datetime.now().strftime("%Y%m%d-%H%M%S-%f")
rows = [{"id": f"q{n}", "output": str(n % 4), "correct": grade.is_right(n), "latency_s": time.time() - start} for n in range(40)]
with open(os.environ["LEDGER_READOUTS"], "a") as out:
    for n in range(40):
        print(json.dumps({"id": f"q{n}", "token_ids": [1, 2], "logprobs": [-0.1 - n / 7, -0.3]}), file=out)
os.makedirs(f"out/{stamp}")
with open(f"out/{stamp}/rows_{stamp}.jsonl", "w") as out:
    out.writelines(json.dumps(row) + "\n" for row in rows)
summary = {"accuracy": sum(row["correct"] for row in rows) / grade.COUNT, "elapsed_seconds": time.time() - start}
summary.update(finished=datetime.datetime.now().isoformat(), stamp=time.time(), folder=f"out/{stamp}", **grade.MORE)
json.dump(summary, open(f"out/{stamp}/summary.json", "w"))
"#;
const GRADE: &str = "COUNT, MORE = 40, {}\ndef is_right(n): return n % 4 > 0\n";

fn project() -> TestProject {
    let project = TestProject::with_git();
    project
        .write("eval.py", EVAL)
        .write("grade.py", GRADE)
        .write(".gitignore", "__pycache__\nout\n");
    project.commit("start");
    project
}

fn record(project: &TestProject) {
    project.run("record -- python3 -B eval.py").exits(0);
}

fn facts(project: &TestProject) -> Value {
    project.json("show @", 0)["facts"].take()
}

#[test]
fn ignored_files_with_clocks_in_them_repeat_exactly() {
    let project = project();
    project
        .run("record -- python3 eval.py")
        .exits(0)
        .says("40 graded rows");
    project.run("record -- python3 eval.py").exits(0);
    assert_eq!(facts(&project)["result.accuracy"], 0.75);
    assert_eq!(
        project.json("show @", 0)["summary"]["logprobs"],
        80,
        "results are no readouts"
    );
    let report = project.json("verify @~1 @ --strict --exact", 0);
    assert_eq!(report["changes"], json!([]));
}

#[test]
fn an_edited_grader_or_mean_is_drift_in_scoring() {
    let project = project();
    record(&project);
    for (edit, depth) in [
        (GRADE.replace("> 0", "> 1"), 1),
        (GRADE.replace("40", "39"), 2),
    ] {
        project.write("grade.py", edit);
        record(&project);
        let report = project.json(&format!("verify @~{depth} @"), 1);
        assert_eq!(
            (&report["verdict"], &report["causes"][0]["id"]),
            (&json!("drift"), &json!("scoring"))
        );
    }
}

#[test]
fn a_false_flag_or_a_nan_is_invalid_unless_it_is_optional() {
    let project = project();
    for (more, name) in [
        ("{'passed': False}", "passed"),
        ("{'f1': float('nan')}", "f1"),
    ] {
        project
            .write("grade.py", GRADE.replace("{}", more))
            .write("ledger.toml", "");
        project
            .run("record -- python3 -B eval.py")
            .exits(0)
            .says(name);
        project.run("gate @").exits(1).says(name);
        project.write(
            "ledger.toml",
            format!("[results]\noptional = [\"*{name}\"]\n"),
        );
        project.run("gate @").exits(0);
    }
}

#[test]
fn a_config_a_checkpoint_and_a_cache_are_no_results() {
    let project = project();
    let more = r#"
for path in ("out/run_config.json", "out/checkpoint-5/trainer_state.json", "out/cache/judge.json"):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    json.dump({"best_score": float("nan"), "passed": False, "saved": time.time(), "rate": grade.COUNT}, open(path, "w"))
open("out/cut.json", "w").write('{"accuracy": ')
"#;
    project.write("eval.py", format!("{EVAL}{more}"));
    record(&project);
    record(&project);
    project.run("gate @").exits(0);
    project.run("verify @~1 @ --strict --exact").exits(0);
    project.write("grade.py", GRADE.replace("40", "41"));
    record(&project);
    project
        .run("verify @~1 @ --all")
        .says("output.contents.run_config");
}

#[test]
fn a_program_in_any_language_has_its_results_found() {
    let project = TestProject::with_git();
    let script = |right: u32| {
        format!("name=scores; mkdir -p out; echo '{{\"accuracy\": 0.{right}}}' > out/$name.json\n")
    };
    project
        .write("run.sh", script(5))
        .write("old.json", r#"{"passed": false}"#)
        .write(".gitignore", "out\n");
    project.commit("start");
    project.run("record -- sh run.sh").exits(0);
    assert_eq!(facts(&project)["result.accuracy"], 0.5);
    project.run("record -- sh run.sh").exits(0);
    project.run("verify @~1 @ --strict").exits(0);
    project
        .write("run.sh", script(4))
        .run("record -- sh run.sh")
        .exits(0);
    project.run("verify @~1 @").exits(1).says("accuracy");
}

#[test]
fn the_policy_narrows_and_extends_what_is_read() {
    let project = project();
    project.write(
        "ledger.toml",
        "[results]\nignore = [\"out/*/summary.json\"]\n",
    );
    record(&project);
    assert_eq!(facts(&project)["result.accuracy"], Value::Null);

    project.write("ledger.toml", "[results]\nfiles = [\".hidden/*.txt\"]\n");
    let more = "os.system('mkdir .hidden; echo \\'{\"f1\": 0.25}\\' > .hidden/score.txt')\n";
    project.write("eval.py", format!("{EVAL}{more}"));
    record(&project);
    let facts = facts(&project);
    assert_eq!(
        (&facts["result.f1"], &facts["result.accuracy"]),
        (&json!(0.25), &Value::Null)
    );
}

#[test]
fn files_past_the_limit_are_named_and_not_read() {
    let project = project();
    project.write(
        "many.py",
        "for n in range(205): open(f'part{n}.json', 'w').write('{\"accuracy\": 0.5}')",
    );
    project
        .run("record -- python3 many.py")
        .exits(0)
        .says("5 output(s)")
        .says("limit of 200 files");
}

#[test]
fn results_outside_the_project_are_read_unless_a_library_put_them_there_unasked() {
    let project = project();
    let library = "import json, os\ndef save(folder, **values):\n    os.makedirs(folder); json.dump(values, open(folder + '/r.json', 'w'))";
    let script = "import sys; sys.path.append('../site-packages'); import harness\n\
        harness.save(sys.argv[1], accuracy=0.5); harness.save('../tuning', passed=False)\n\
        open('../home/own.json', 'w').write('{\"f1\": 0.25}')";
    project
        .write("../site-packages/harness.py", library)
        .write("main.py", script);
    project
        .run("record -- python3 main.py ../out")
        .exits(0)
        .says("2 results");
    let facts = facts(&project);
    assert_eq!(
        (&facts["result.r.accuracy"], &facts["result.f1"]),
        (&json!(0.5), &json!(0.25)),
        "{facts}"
    );
}
