//! `record --resume` makes one run of a command that was stopped and took up its work again.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::project::{Output, TestProject};

/// Draws 30 samples, appends each to a file that it reads to resume, and dies as `~/stop` says.
const SAMPLER: &str = r#"
import json, os, random, signal
stop_at, victim = open(os.path.expanduser("~/stop")).read().split()
question = open("question.txt").read()
try:
    done = [json.loads(line) for line in open("samples.jsonl")]
except FileNotFoundError:
    done = []
for sample in range(len(done), 30):
    tokens = [random.randrange(1000) for _ in range(12)]
    row = {"id": question, "sample": sample, "token_ids": tokens, "logprobs": [-0.1 - random.random() for _ in tokens]}
    with open(os.environ["LEDGER_READOUTS"], "a") as out:
        print(json.dumps(row), file=out)
        if sample == int(stop_at) and victim == "writer":
            out.write('{"id": "q", "sam')
    if sample == int(stop_at):
        if victim == "ledger":
            os.kill(os.getppid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)
    done.append({"id": sample, "correct": tokens[0] < 500})
    with open("samples.jsonl", "a") as out:
        print(json.dumps(done[-1]), file=out)
json.dump({"accuracy": sum(row["correct"] for row in done) / 30}, open("summary.json", "w"))
"#;

fn sampler() -> TestProject {
    let project = TestProject::with_git();
    project
        .write("sample.py", SAMPLER)
        .write("question.txt", "q")
        .write(".gitignore", "samples.jsonl\nsummary.json\nwhole.json\n");
    project.commit("start");
    project.git(["checkout", "-qb", "work"]);
    project
}

/// Records a part, which `stop`s at a sample by the death of `command`, of `ledger`, or of a `writer` in mid-line.
fn part(project: &TestProject, flags: &str, stop: &str) -> Output {
    std::fs::write(project.home().join("stop"), stop).unwrap();
    project.run(&format!("record {flags} -- python3 sample.py"))
}

fn rows(project: &TestProject) -> Vec<Value> {
    let lines = project.run("export @ --format readouts").exits(0).stdout;
    let rows = lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    rows.collect()
}

fn distinct(rows: &[Value], key: &str) -> usize {
    let values: BTreeSet<String> = rows.iter().map(|row| row[key].to_string()).collect();
    values.len()
}

#[test]
fn a_run_killed_twice_has_no_repeated_sample_and_passes_the_gate() {
    for victims in [["command", "ledger"], ["ledger", "writer"]] {
        let project = sampler();
        part(&project, "--seed 5", &format!("10 {}", victims[0]));
        part(&project, "--resume @", &format!("20 {}", victims[1]));
        part(&project, "--resume sample", "99 none")
            .exits(0)
            .says("30 sequences, 360 logprobs, 30 graded rows");
        let rows = rows(&project);
        assert_eq!(
            [distinct(&rows, "sample"), distinct(&rows, "token_ids")],
            [30, 30]
        );

        let run = project.json("show @", 0);
        assert_eq!(run["links"].as_array().unwrap().len(), 2);
        assert_eq!(
            run["facts"]["settings.seed"],
            "5, anew after 11, anew after 21"
        );
        assert_eq!(run["recipe"]["seed"], "5");
        project.run("gate").exits(0);
        project.commit("the run");
        project.run("gate --base main").exits(0);
        project.run("check").exits(0);
    }
}

#[test]
fn a_file_that_changed_between_the_parts_fails_the_gate() {
    for (file, victim) in [("sample.py", "command"), ("question.txt", "ledger")] {
        let project = sampler();
        part(&project, "", &format!("10 {victim}"));
        project.write(file, project.read(file) + " ");
        part(&project, "--resume @", "99 none").exits(0).says(file);
        project.commit("the run");
        let gate = project.run("gate --base main").says(file);
        assert_ne!(gate.code, Some(0), "{}", gate.stdout);
    }
}

#[test]
fn the_draft_that_a_killed_recorder_left_resumes_with_its_rows() {
    let project = sampler();
    part(&project, "--out whole.json", "10 ledger");
    part(&project, "--resume whole.json --out whole.json", "99 none").exits(0);
    let summary = &project.json("show whole.json", 0)["summary"];
    assert_eq!(summary["sequences"], 30);
}

#[test]
fn a_part_that_has_been_resumed_or_a_foreign_file_is_refused() {
    let project = sampler();
    part(&project, "", "10 command").says("record that with --resume ");
    part(&project, "--resume @", "20 command");
    let refused = part(&project, "--resume @~1", "99 none");
    refused.exits(125).says("resumed already");
    project.write("rows.jsonl", r#"{"logprobs":[-1]}"#);
    let refused = part(&project, "--resume rows.jsonl", "99 none");
    refused.exits(125).says("only a run of `ledger record`");
}

#[test]
fn a_script_that_seeds_itself_is_told_that_it_repeats() {
    let project = sampler();
    project.write(
        "sample.py",
        format!("import random\nrandom.seed(1){SAMPLER}"),
    );
    part(&project, "", "10 command");
    let resumed = part(&project, "--resume @", "99 none").exits(0);
    resumed.says("token for token").says("$LEDGER_SEED");
}

#[test]
fn a_shell_job_that_appends_to_its_readout_file_is_whole_and_equals_one_that_ran_through() {
    let project = TestProject::with_git();
    let job = r#"touch $1; n=$(wc -l < $1)
        while [ $n -lt 6 ]; do
            n=$((n + 1)); echo "{\"id\": \"q$n\", \"logprobs\": [-$n.2345678]}" >> $1
            [ -e ~/stop-$n ] && exit 9
        done; true"#;
    project.write("job.sh", job).write(".gitignore", "*.jsonl");
    project.commit("start");
    let first = "record --readout rows.jsonl -- sh job.sh rows.jsonl";
    project.run(first).exits(0);
    project.run("baseline job @").exits(0);

    std::fs::remove_file(project.path("rows.jsonl")).unwrap();
    for stop in ["stop-2", "stop-4"] {
        std::fs::write(project.home().join(stop), "").unwrap();
    }
    project.run(first).exits(9);
    for code in [9, 0] {
        let resume = "record --resume job -- sh job.sh rows.jsonl";
        project.run(resume).exits(code);
    }
    assert_eq!(
        project.json("verify job @", 0)["verdict"],
        json!("identical")
    );
    project.run("gate").exits(0);
}

#[test]
fn a_part_that_made_nothing_does_not_spoil_the_run() {
    let project = sampler();
    part(&project, "", "10 command");
    project
        .run("record --resume @ -- pyhton3 sample.py")
        .exits(127);
    project.write("sample.py", "not Python");
    part(&project, "--resume @", "99 none").exits(1);
    project.write("sample.py", SAMPLER);
    let last = part(&project, "--resume @", "99 none").exits(0);
    assert!(!last.stderr.contains("differ"), "{}", last.stderr);
    project.commit("the run");
    project.run("gate --base main").exits(0);
}
