//! `score`, `generate`, `replay` and `explain`.

mod audit;
mod explain;
mod input;
mod replay;
mod shards;

use serde_json::Value;

use crate::project::{TestProject, fixture};

/// A project with the tiny checkpoints under `tiny/` and `models/`, and their input as `in.jsonl`.
fn project() -> TestProject {
    let project = TestProject::new();
    std::os::unix::fs::symlink(fixture("tiny"), project.path("tiny")).unwrap();
    std::os::unix::fs::symlink(fixture("models"), project.path("models")).unwrap();
    project.write("in.jsonl", project.read("tiny/input.jsonl"));
    project
}

/// Runs a command of the engine, and returns the digest that it prints.
#[track_caller]
fn digest(project: &TestProject, line: &str) -> String {
    let stderr = project.run(line).exits(0).stderr;
    stderr.split_once("the digest ").unwrap().1[..64].to_owned()
}

fn readouts(project: &TestProject, run: &str) -> Vec<Value> {
    let text = project
        .run(&format!("export {run} --format readouts"))
        .exits(0)
        .stdout;
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn jsonl(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

/// If this fails, stored runs no longer replay. Do not update the file: the change needs a new version of the arithmetic.
#[test]
fn pinned_digests_hold() {
    let project = project();
    let pins = project.read("tiny/digests.txt");
    assert_eq!(pins.lines().count(), 14);
    let pins = pins + &project.read("models/digests.txt");
    for (pinned, arguments) in pins.lines().map(|line| line.split_once(' ').unwrap()) {
        assert_eq!(
            digest(&project, &format!("{arguments} in.jsonl --device cpu")),
            pinned,
            "{arguments}"
        );
    }
}

#[test]
fn a_sample_depends_on_its_seed_and_id_but_not_on_its_neighbours() {
    let project = project();
    let generate = |flags: &str| {
        digest(
            &project,
            &format!("generate --model tiny/qwen3_5 --max-tokens 9 -n 2 --top-p 0.9 {flags}"),
        )
    };
    let lines = project.read("in.jsonl")
        + "{\"prompt_token_ids\": [5, 6]}\n{\"prompt_token_ids\": [5, 6]}\n";
    project.write("a.jsonl", &lines).write(
        "b.jsonl",
        lines.lines().rev().collect::<Vec<_>>().join("\n"),
    );
    let usual = generate("a.jsonl");
    let all = readouts(&project, "@");
    assert_eq!(all.len(), 12);
    assert_ne!(all[0]["token_ids"], all[1]["token_ids"]);
    assert_eq!(
        generate("b.jsonl --threads 7 --batch-size 1 --seed 0"),
        usual
    );
    assert_ne!(generate("a.jsonl --seed 1"), usual);

    project.write("one.jsonl", lines.lines().nth(2).unwrap());
    generate("one.jsonl");
    assert_eq!(readouts(&project, "@"), all[4..6]);
}

#[test]
fn generation_ends_at_a_stop_token_or_its_length() {
    let project = project();
    project.write("p.jsonl", r#"{"id": 1, "prompt": "the rain"}"#);
    let generate = |flags: &str| {
        project
            .run(&format!(
                "generate --model tiny/llama p.jsonl --top-k 40 {flags}"
            ))
            .exits(0)
            .says("1: ");
        readouts(&project, "@").remove(0)
    };
    let full = generate("--max-tokens 6 --ignore-eos");
    let tokens = full["token_ids"].as_array().unwrap();
    assert_eq!(
        (tokens.len(), full["finish_reason"].as_str()),
        (6, Some("length"))
    );
    let stopped = generate(&format!("--stop-id {}", tokens[2]));
    assert_eq!(
        (
            &stopped["token_ids"].as_array().unwrap()[..],
            stopped["finish_reason"].as_str()
        ),
        (&tokens[..3], Some("stop"))
    );

    // At this temperature, 1,500 tokens hold the end token about six times.
    let ends = |flags: &str| {
        project
            .run(&format!(
                "generate --model tiny/llama p.jsonl --temperature 1000 --max-tokens 1500 {flags}"
            ))
            .exits(0);
        readouts(&project, "@")[0]["token_ids"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|&token| token == 1)
            .count()
    };
    assert_eq!(ends(""), 1);
    assert!(ends("--ignore-eos") > 1);
}

#[test]
fn an_instruction_set_can_be_forced_but_not_invented() {
    let mut project = project();
    let usual = digest(&project, "score --model tiny/gpt2 in.jsonl --device cpu");
    assert_eq!(
        digest(
            project.set("LEDGER_ISA", "portable"),
            "score --model tiny/gpt2 in.jsonl --device cpu"
        ),
        usual
    );
    project
        .set("LEDGER_ISA", "sse9")
        .run("score --model tiny/gpt2 in.jsonl --device cpu")
        .exits(2)
        .says("has only");
}

#[test]
fn a_cap_on_memory_changes_no_bit_or_is_refused() {
    let project = project();
    let line = "score --model models/gemma2 in.jsonl --device cpu";
    let refusal = project.run(&format!("{line} --max-memory 2K")).exits(2);
    let refusal = refusal.says("--max-memory 2K is too small: one layer's weights take");
    let least = refusal.stderr.split_once("the least is ").unwrap().1.trim();
    let capped = project
        .run(&format!("{line} --max-memory {least}"))
        .exits(0);
    capped
        .says("one layer at a time")
        .says(&digest(&project, line));
    project
        .run(&format!("{line} --max-memory lots"))
        .exits(2)
        .says("such as 500M");
}
