//! `bisect` finds the changes that matter among many, or says why it cannot.

use std::fs;

use serde_json::{Value, json};

use crate::project::TestProject;

/// Its logprobs move when all the knobs named in `culprits.txt` are on. It counts its runs in the home folder.
const KNOBS: &str = r#"
import importlib, json, os, random, sys
knobs = {f"file{i}": importlib.import_module(f"part{i}").ON for i in range(12)}
knobs["data"] = open("data.txt").read() == "1"
knobs.update({f"variable{i}": os.environ[f"KNOB{i}"] == "1" for i in range(5)})
knobs.update({flag[2:]: value == "1" for flag, value in zip(sys.argv[1::2], sys.argv[2::2])})
knobs["seed"] = os.environ["LEDGER_SEED"] == "1"
shift = all(knobs[name] for name in open("culprits.txt").read().split())
draws = random.Random(7)
with open(os.environ["LEDGER_READOUTS"], "a") as out:
    for row in range(10):
        values = [-0.1 - 5 * draws.random() - shift for _ in range(4)]
        print(json.dumps({"id": f"q{row}", "token_ids": [1, 2, 3, 4], "logprobs": values}), file=out)
with open(os.path.expanduser("~/count"), "a") as count:
    count.write(".")
"#;

/// A project with two runs that differ in 24 knobs.
fn with_24_changes(culprits: &str) -> TestProject {
    let mut project = TestProject::with_git();
    project
        .write("eval.py", KNOBS)
        .write("culprits.txt", culprits)
        .write(".gitignore", "__pycache__\n");
    // Python would take a file of the same size and second for the one that it has compiled.
    project.set("PYTHONDONTWRITEBYTECODE", "1");
    for on in ["0", "1"] {
        for part in 0..12 {
            project.write(&format!("part{part}.py"), format!("ON = {on}\n"));
        }
        project.write("data.txt", on);
        let mut line = format!("record --seed {on} -- python3 eval.py");
        for knob in 0..5 {
            project.set(&format!("KNOB{knob}"), on);
            line += &format!(" --argument{knob} {on}");
        }
        if on == "0" {
            project.commit("start");
        }
        project.run(&line).exits(0);
    }
    fs::remove_file(project.home().join("count")).unwrap();
    project
}

fn runs_counted(project: &TestProject) -> usize {
    fs::read(project.home().join("count")).map_or(0, |dots| dots.len())
}

fn culprits(report: &Value) -> Vec<&str> {
    let all = report["culprits"].as_array().unwrap().iter();
    all.map(|one| one["path"].as_str().unwrap()).collect()
}

/// A project of shell scripts, with one recorded run of `job.sh`.
fn shell_project(job: &str, files: &[(&str, &str)]) -> TestProject {
    let project = TestProject::with_git();
    project.write("job.sh", job);
    for (name, content) in files {
        project.write(name, content);
    }
    project.commit("start");
    project.run("record -- sh job.sh").exits(0);
    project
}

/// Shell that reports the logprob in `$value`.
const REPORT: &str = r#"echo "{\"id\": \"q\", \"logprobs\": [$value]}" >> "$LEDGER_READOUTS""#;

#[test]
fn one_of_24_changes_is_found_in_12_runs_and_nothing_is_left_behind() {
    let project = with_24_changes("file7");
    let state = || {
        project.git([
            "status",
            "--porcelain",
            "--ignored",
            "--untracked-files=all",
        ])
    };
    let before = state();
    let report = project.json("bisect @~1 @ --yes", 1);
    assert_eq!(report["changes"].as_array().unwrap().len(), 24);
    assert_eq!(culprits(&report), ["code.files.part7.py"]);
    let diff = report["culprits"][0]["diff"].as_str().unwrap();
    assert!(diff.contains("+ON = 1"), "{diff}");
    assert!(runs_counted(&project) <= 12, "{}", runs_counted(&project));
    assert_eq!(state(), before);
}

#[test]
fn two_that_matter_only_together_are_found_in_24_runs() {
    let project = with_24_changes("variable3 argument2");
    let report = project.json("bisect @~1 @ --yes", 1);
    assert_eq!(culprits(&report), ["settings.command", "env.KNOB3"]);
    assert_eq!(report["culprits"][0]["b"], "--argument2 1");
    assert!(runs_counted(&project) <= 24, "{}", runs_counted(&project));
}

#[test]
fn the_seed_and_a_data_file_are_changes_too() {
    let project = with_24_changes("seed data");
    let report = project.json("bisect @~1 @ --yes", 1);
    assert_eq!(culprits(&report), ["settings.seed", "input.files.data.txt"]);
}

#[test]
fn a_command_that_does_not_repeat_gets_no_culprit() {
    let job = format!("echo >> ~/count; value=-$(wc -l < ~/count).123456789\n{REPORT}");
    let project = shell_project(&job, &[("notes.txt", "a")]);
    project.write("notes.txt", "b");
    project.run("record -- sh job.sh").exits(0);
    let report = project.json("bisect @~1 @ --yes", 3);
    assert_eq!(report["outcome"], "does-not-repeat");
    assert_eq!(report["culprits"], json!([]));
}

#[test]
fn a_cause_that_cannot_be_restored_is_not_laid_on_another_change() {
    let job = format!("value=$(cat ignored.txt)\n{REPORT}");
    let files = [(".gitignore", "ignored.txt"), ("ignored.txt", "-1.2345678")];
    let project = shell_project(&job, &files);
    project.write("ignored.txt", "-3.2345678");
    project.write("job.sh", format!("# A comment.\n{job}"));
    project.run("record -- sh job.sh").exits(0);
    let report = project.json("bisect @~1 @ --yes", 3);
    assert_eq!(report["outcome"], "not-reproduced");
    assert_eq!(report["culprits"], json!([]));
    assert_eq!(report["not_varied"][0]["path"], "input.files.ignored.txt");
}

#[test]
fn the_change_that_makes_b_crash_is_found_and_not_one_that_crashes_otherwise() {
    let job = format!(
        ". ./old.sh\n[ \"$(cat size.txt)\" = 1 ] || {{ echo 'too large' >&2; exit 2; }}\nvalue=-1.2345678\n{REPORT}"
    );
    let project = shell_project(&job, &[("old.sh", ""), ("size.txt", "1")]);
    project.git(["mv", "old.sh", "renamed.sh"]);
    project
        .write("job.sh", job.replace("old.sh", "renamed.sh"))
        .write("size.txt", "2");
    project.run("record -- sh job.sh").exits(2);
    let report = project.json("bisect @~1 @ --yes", 1);
    assert_eq!(report["verdict"], "invalid");
    assert_eq!(culprits(&report), ["input.files.size.txt"]);
}

#[test]
fn results_alone_are_enough_and_outputs_are_no_changes() {
    let project = TestProject::new();
    let script = "import json, sys\nfrom grade import PASS\njson.dump({'accuracy': PASS}, open(sys.argv[1], 'w'))\n";
    project.write("eval.py", script);
    for (name, grade) in [("a", "0.5"), ("b", "0.75")] {
        project.write("grade.py", format!("PASS = {grade}\n"));
        let line = format!("record --out {name}.json -- python3 eval.py {name}-scores.json");
        project.run(&line).exits(0);
    }
    let report = project.json("bisect a.json b.json --yes", 1);
    assert_eq!(culprits(&report), ["code.files.grade.py"]);
    assert_eq!(report["changes"].as_array().unwrap().len(), 2);
}

#[test]
fn an_untracked_file_that_only_b_found_is_a_change() {
    let job = format!("value=$(cat extra.txt || echo -1.2345678)\n{REPORT}");
    let project = shell_project(&job, &[("notes.txt", "a")]);
    project
        .write("extra.txt", "-3.2345678")
        .write("notes.txt", "b");
    project.run("record -- sh job.sh").exits(0);
    let report = project.json("bisect @~1 @ --yes", 1);
    assert_eq!(culprits(&report), ["input.files.extra.txt"]);
    assert_eq!(project.read("extra.txt"), "-3.2345678");
}

#[test]
fn runs_that_agree_within_noise_are_bisected_by_their_bits_and_pass() {
    let job = format!("value=$(cat value.txt)\n{REPORT}");
    let project = shell_project(&job, &[("value.txt", "-1.2345678"), ("notes.txt", "a")]);
    project
        .write("value.txt", "-1.2345679")
        .write("notes.txt", "b");
    project.run("record -- sh job.sh").exits(0);
    let report = project.json("bisect @~1 @ --yes", 0);
    assert_eq!(report["verdict"], "consistent");
    assert_eq!(culprits(&report), ["input.files.value.txt"]);
}

#[test]
fn each_run_may_name_its_own_readout_file() {
    let job = "echo \"{\\\"id\\\": \\\"q\\\", \\\"logprobs\\\": [$2]}\" > $1";
    let project = TestProject::new();
    project.write("job.sh", job);
    for (file, value) in [("a.jsonl", "-1.2345678"), ("b.jsonl", "-3.2345678")] {
        let line = format!("record --readout {file} -- sh job.sh {file} {value}");
        project.run(&line).exits(0);
    }
    let report = project.json("bisect @~1 @ --yes", 1);
    assert_eq!(culprits(&report), ["settings.command"]);
    assert_eq!(report["culprits"][0]["b"], "-3.2345678");
}

#[test]
fn it_asks_first_and_runs_nothing_for_equal_runs() {
    let job = format!("printf . >> ~/count; value=$(cat value.txt)\n{REPORT}");
    let project = shell_project(&job, &[("value.txt", "-1.2345678")]);
    project.run("record -- sh job.sh").exits(0);
    project
        .run("bisect @~1 @")
        .exits(0)
        .says("nothing to bisect");
    project.write("value.txt", "-3.2345678");
    project.run("record -- sh job.sh").exits(0);
    project
        .run("bisect @~1 @")
        .exits(2)
        .says("sh job.sh")
        .says("--yes");
    assert_eq!(runs_counted(&project), 3);
}

#[test]
fn verify_suggests_a_command_that_names_the_culprit_in_every_format() {
    let job = format!("value=$(cat ./*.txt)\n{REPORT}");
    let project = shell_project(&job, &[("<b>.txt", "-1.2345678")]);
    project.write("<b>.txt", "-3.2345678");
    project.run("record -- sh job.sh").exits(0);
    project.run("verify @~1 @").exits(1).says("`ledger bisect ");
    let report = project.json("verify @~1 @", 1);
    let command = report["next_steps"][0]["command"].as_str().unwrap();
    let line = command.strip_prefix("ledger ").unwrap();
    for (format, name) in [
        ("text", "input.files.<b>.txt"),
        ("markdown", "&lt;b&gt;"),
        ("junit", "input.files.&lt;b&gt;.txt"),
        ("html", "<code>input.files.&lt;b&gt;.txt</code>"),
    ] {
        let report = project.run(&format!("{line} --yes --format {format}"));
        assert!(report.exits(1).stdout.contains(name), "{format}");
    }
}
