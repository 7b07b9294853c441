//! `replay` of sampled tokens with no logprobs, and of a random part.

use serde_json::{Value, json};

use super::replay::{finding, replay};
use super::{jsonl, project, readouts};
use crate::project::TestProject;

const MODEL: &str = "--model tiny/llama";

/// 800 sampled tokens, as rows with their settings and no logprobs.
fn sampled(project: &TestProject) -> Vec<Value> {
    let flags = "--max-tokens 50 -n 4 --ignore-eos --temperature 0.8 --top-k 20";
    project
        .run(&format!("generate {MODEL} in.jsonl {flags} --out a.json"))
        .exits(0);
    let mut rows = readouts(project, "a.json");
    for row in &mut rows {
        let fields = row.as_object_mut().unwrap();
        fields.retain(|key, _| !key.contains("logprobs"));
    }
    rows
}

#[test]
fn sampled_tokens_pass_only_under_the_settings_that_drew_them() {
    let project = project();
    let mut rows = sampled(&project);
    project.write("honest.jsonl", jsonl(&rows));
    let flags = format!("{MODEL} --dtype float32");
    let honest = replay(&project, "honest.jsonl", &flags, 0);
    assert_eq!(honest["verdict"], "consistent");
    finding(&honest, "audit");

    // Every token is allowed by these wider settings.
    for row in &mut rows {
        row["sampling"]["top_k"] = json!(100);
    }
    project.write("wide.jsonl", jsonl(&rows));
    let wide = replay(&project, "wide.jsonl", &flags, 1);
    assert_eq!(wide["causes"][0]["id"], "sampling");
    assert!(
        wide["causes"][0]["evidence"]
            .to_string()
            .contains("with top-k 20:")
    );

    for shard in 0..2 {
        let line = format!("replay wide.jsonl {flags} --shard {shard}/2 --out {shard}.json");
        project.run(&line).exits(1);
    }
    project.run("merge 0.json 1.json --out whole.json").exits(0);
    let merged = project.json("verify wide.jsonl whole.json", 1);
    assert_eq!(merged["reason"], wide["reason"]);
}

#[test]
fn a_manifest_is_held_to_what_it_states_and_not_to_what_it_omits() {
    let project = project();
    let mut rows = sampled(&project);
    for row in &mut rows {
        row.as_object_mut().unwrap().remove("sampling");
    }
    project.write("run/samples.jsonl", jsonl(&rows));
    let claim = |sampling: Value, code| {
        let manifest = json!({"model": "tiny", "dtype": "float32", "sampling": sampling});
        project.write("run/summary.json", manifest.to_string());
        replay(&project, "./run", MODEL, code)
    };
    claim(
        json!({"temperature": 0.8, "top_k": 20, "frequency_penalty": 0}),
        0,
    );
    claim(
        json!({"temperature": 0.8, "top_k": 20, "presence_penalty": -2}),
        1,
    );
    let omitted = claim(json!({"temperature": 0.8}), 3);
    assert!(
        finding(&omitted, "sampling")["message"]
            .to_string()
            .contains("top-k 20")
    );
    let lacking = claim(
        json!({"temperature": 0.8, "top_k": 20, "frequency_penalty": 0.5}),
        3,
    );
    assert!(
        finding(&lacking, "audit")["message"]
            .to_string()
            .contains("frequency_penalty")
    );
}

#[test]
fn a_random_part_says_what_it_could_miss_and_is_never_identical() {
    let project = project();
    sampled(&project);
    let part = replay(&project, "a.json", "--sample 130 --seed 3", 0);
    assert_eq!(
        (&part["verdict"], &part["numbers"]["compared"]),
        (&json!("consistent"), &json!(130))
    );
    let missed = finding(&part, "sample")["message"].to_string();
    assert!(
        missed.contains("130 of 800 tokens") && missed.contains("after token 17"),
        "{missed}"
    );
    project.run("verify a.json again.json --exact").exits(1);
    assert_eq!(
        replay(&project, "a.json", "--sample 800", 0)["verdict"],
        "identical"
    );
    project.run("replay a.json --sample 0").exits(2);

    // What shows without a replay counts, wherever it lies.
    let mut rows = readouts(&project, "a.json");
    rows[5]["logprobs"][49] = json!("NaN");
    project.write("broken.jsonl", jsonl(&rows));
    let broken = replay(&project, "broken.jsonl", &format!("{MODEL} --sample 40"), 1);
    assert_eq!(broken["verdict"], "invalid");
}
