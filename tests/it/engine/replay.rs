use std::fs;

use serde_json::{Value, json};

use super::{jsonl, project, readouts};
use crate::project::TestProject;

const GENERATE: &str = "generate --model tiny/llama in.jsonl --max-tokens 24 --ignore-eos";

pub(super) fn finding<'a>(report: &'a Value, id: &str) -> &'a Value {
    let findings = report["findings"].as_array().unwrap();
    findings
        .iter()
        .find(|finding| finding["id"] == id)
        .unwrap_or_else(|| panic!("no {id} in {findings:?}"))
}

/// Replays the latest run as another engine's bare readout, after `edit` has changed each row.
#[track_caller]
fn replay_edited(
    project: &TestProject,
    run: &str,
    code: i32,
    edit: impl Fn(&mut serde_json::Map<String, Value>),
) -> Value {
    let mut rows = readouts(project, run);
    rows.iter_mut()
        .for_each(|row| edit(row.as_object_mut().unwrap()));
    project.write("edited.jsonl", jsonl(&rows));
    replay(project, "edited.jsonl", "--model tiny/llama", code)
}

/// Replays `run`, and checks that `verify` then says all the same of the saved pair.
#[track_caller]
pub(super) fn replay(project: &TestProject, run: &str, flags: &str, code: i32) -> Value {
    let mut said = project.json(&format!("replay {run} {flags} --out again.json"), code);
    said["b"]["label"] = json!("again.json");
    assert_eq!(
        project.json(&format!("verify {run} again.json"), code),
        said
    );
    said
}

/// Saves a copy of a.json as changed.json, with one more fact, as if another engine had made it.
fn with_fact(project: &TestProject, path: &str, value: Value) {
    let home = ledger_workflow::Project::without_policy(&project.root());
    let file = project.path("a.json");
    let mut run = home
        .resolve(file.to_str().unwrap(), &ledger_schemas::Silent)
        .unwrap();
    run.manifest.facts.remove("engine.arithmetic");
    run.manifest.facts.set(path, value);
    home.save(&mut run, Some(&project.path("changed.json")))
        .unwrap();
}

#[test]
fn our_own_runs_replay_identically_however_the_work_is_done() {
    let mut project = project();
    project.write(
        "named.jsonl",
        r#"{"prompt_token_ids": [9, 8], "token_ids": [3, 4], "named_token_ids": [40, 7]}"#,
    );
    project
        .run(&format!(
            "{GENERATE} --top-k 7 --min-p 0.05 --repetition-penalty 1.2 -n 2 --out a.json"
        ))
        .exits(0);
    project.run("score --model tiny/qwen3_5 --adapter tiny/qwen3_5_lora in.jsonl --logprobs 0 --out b.json").exits(0);
    project
        .run("score --model tiny/gpt2 named.jsonl --out c.json")
        .exits(0);
    project.set("LEDGER_ISA", "portable");
    for run in ["a.json", "b.json", "c.json"] {
        let report = replay(&project, run, "--threads 3 --batch-size 1", 0);
        assert_eq!(
            (&report["verdict"], &report["changes"]),
            (&json!("identical"), &json!([])),
            "{run}"
        );
        assert_eq!(
            project.json(&format!("verify {run} again.json --exact"), 0)["verdict"],
            "identical"
        );
    }
    assert_eq!(
        replay(&project, "b.json", "--no-adapter", 1)["verdict"],
        "drift"
    );
}

#[test]
fn a_model_that_changed_or_is_gone_is_refused_unless_it_is_named() {
    let project = project();
    let mut weights = fs::read(project.path("tiny/qwen3/model.safetensors")).unwrap();
    project
        .write("model/config.json", project.read("tiny/qwen3/config.json"))
        .write("model/model.safetensors", &weights);
    project
        .run("score --model model in.jsonl --out a.json")
        .exits(0);
    let low_byte = weights.len() - 2;
    weights[low_byte] ^= 1;
    project.write("model/model.safetensors", &weights);
    project
        .run("replay a.json")
        .exits(2)
        .says("model.safetensors is not the file that it recorded");
    let report = replay(&project, "a.json", "--model model", 1);
    assert_eq!(
        (&report["verdict"], &report["changes"][0]["path"]),
        (&json!("drift"), &json!("model.files.model.safetensors"))
    );

    fs::remove_dir_all(project.path("model")).unwrap();
    project
        .run("replay a.json")
        .exits(2)
        .says("model is not on this machine");
    assert_eq!(
        project.json("replay a.json --model tiny/qwen3", 0)["verdict"],
        "identical"
    );
}

#[test]
fn an_arithmetic_that_this_release_does_not_know_is_refused() {
    let project = project();
    project
        .run("score --model tiny/qwen3 in.jsonl --out a.json")
        .exits(0);
    with_fact(&project, "engine.arithmetic", json!(2));
    project
        .run("replay changed.json")
        .exits(2)
        .says("version 2 of the arithmetic");
}

#[test]
fn tokens_that_the_recorded_sampler_could_not_choose_are_drift() {
    let project = project();
    project
        .run(&format!("{GENERATE} --top-k 20 --out a.json"))
        .exits(0);
    let honest = replay_edited(&project, "a.json", 0, |_| {});
    assert_eq!(
        finding(&honest, "sampling")["message"],
        "the recorded sampling settings allow all 96 chosen tokens"
    );
    for claim in [
        json!({"temperature": 0}),
        json!({"temperature": 1, "top_k": 3}),
        json!({"temperature": 1, "top_p": 0.1}),
    ] {
        let report = replay_edited(&project, "a.json", 1, |row| row["sampling"] = claim.clone());
        assert_eq!(
            (&report["verdict"], &report["causes"][0]["id"]),
            (&json!("drift"), &json!("sampling")),
            "{claim}"
        );
    }
    let beams = replay_edited(&project, "a.json", 0, |row| {
        row["sampling"] = json!({"temperature": 0, "num_beams": 4})
    });
    finding(&beams, "sampling-unchecked");
}

#[test]
fn a_few_tokens_with_no_logprobs_pass_only_if_they_were_the_best_choice() {
    let project = project();
    project
        .run(&format!("{GENERATE} --temperature 0 --out greedy.json"))
        .exits(0);
    project
        .run(&format!("{GENERATE} --out random.json"))
        .exits(0);
    let strip =
        |row: &mut serde_json::Map<String, Value>| row.retain(|key, _| !key.contains("logprobs"));
    assert_eq!(
        replay_edited(&project, "greedy.json", 0, strip)["verdict"],
        "consistent"
    );
    assert_eq!(
        replay_edited(&project, "random.json", 3, strip)["verdict"],
        "inconclusive"
    );
    let lie = replay_edited(&project, "random.json", 1, |row| {
        strip(row);
        row["sampling"] = json!({"temperature": 0});
    });
    assert_eq!(lie["verdict"], "drift");
}

#[test]
fn rows_of_other_forms_are_replayed_or_counted_as_missing() {
    let project = project();
    project
        .run("score --model tiny/llama in.jsonl --logprobs 0 --out a.json")
        .exits(0);
    let summed = |shift: f64| {
        move |row: &mut serde_json::Map<String, Value>| {
            let sum: f64 = row
                .remove("logprobs")
                .unwrap()
                .as_array()
                .unwrap()
                .iter()
                .filter_map(Value::as_f64)
                .sum();
            row.insert("logprob_sum".to_owned(), json!(sum + shift));
        }
    };
    assert_eq!(
        replay_edited(&project, "a.json", 0, summed(0.0))["numbers"]["compared"],
        4
    );
    replay_edited(&project, "a.json", 1, summed(5.0));

    let echoed = replay_edited(&project, "a.json", 0, |row| {
        if row["id"] == "short" {
            let first = row.remove("prompt_token_ids").unwrap()[0].clone();
            row["token_ids"].as_array_mut().unwrap().insert(0, first);
            row["logprobs"]
                .as_array_mut()
                .unwrap()
                .insert(0, Value::Null);
        }
    });
    assert_eq!(echoed["numbers"]["compared"], 42);

    let partial = replay_edited(&project, "a.json", 3, |row| {
        drop((row["id"] == "long").then(|| row.remove("token_ids")))
    });
    finding(&partial, "not-replayed");
    project
        .write("bare.jsonl", r#"{"logprobs": [-1.5]}"#)
        .run("replay bare.jsonl --model tiny/llama")
        .exits(2)
        .says("token_ids");
    project
        .run("replay edited.jsonl")
        .exits(2)
        .says("give --model");
}

#[test]
fn a_half_precision_run_gets_a_limit_measured_on_its_own_tokens() {
    let project = project();
    project.run(&format!("{GENERATE} --out a.json")).exits(0);
    project.write("bare.jsonl", jsonl(&readouts(&project, "a.json")));
    let limit = |dtype: &str| {
        replay(
            &project,
            "bare.jsonl",
            &format!("--model tiny/llama --dtype {dtype}"),
            0,
        )["limit"]
            .clone()
    };
    let (brain, half) = (limit("bfloat16"), limit("float16"));
    assert!(
        brain["why"].as_str().unwrap().contains("on these tokens"),
        "{brain}"
    );
    assert!(
        brain["tests"][0]["limit"].as_f64().unwrap()
            > 3.0 * half["tests"][0]["limit"].as_f64().unwrap()
    );
}

#[test]
fn a_run_that_more_than_files_and_tokens_decided_is_refused() {
    let project = project();
    project
        .run("score --model tiny/llama in.jsonl --out a.json")
        .exits(0);
    let cases = [
        ("input.images", json!(2), "held images"),
        ("input.past_key_values", json!(true), "given a cache"),
        (
            "model.config_overrides.sliding_window",
            json!(null),
            "--model",
        ),
        (
            "settings.engine.hf_overrides.rope_theta",
            json!(5e5),
            "config",
        ),
        ("model.adapter.in_process", json!(true), "--adapter"),
    ];
    for (path, value, cause) in cases {
        with_fact(&project, path, value);
        project
            .run("replay changed.json")
            .exits(2)
            .says(path)
            .says(cause);
    }
    // The user may say what to replay it on.
    replay(&project, "changed.json", "--no-adapter", 0);
    with_fact(&project, "settings.engine.hf_overrides", json!(null));
    replay(&project, "changed.json", "", 0);
}

#[test]
fn logprobs_that_sglang_took_after_a_temperature_are_not_compared_as_raw() {
    let project = project();
    project
        .run(&format!("{GENERATE} --temperature 0.5 --out a.json"))
        .exits(0);
    let mut rows = readouts(&project, "a.json");
    for row in &mut rows {
        row.as_object_mut()
            .unwrap()
            .retain(|key, _| key != "meaning" && key != "top_logprobs");
        let scaled = row["logprobs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|logprob| logprob.as_f64().unwrap() / 2.0);
        row["logprobs"] = scaled.collect();
    }
    project.write("scaled.jsonl", jsonl(&rows));
    replay(&project, "scaled.jsonl", "--model tiny/llama", 1);
    project.run("import scaled.jsonl").exits(0);
    project.write(
        "a.json",
        project.run("export @ --format run").exits(0).stdout.clone(),
    );
    with_fact(&project, "engine.name", json!("sglang"));
    finding(
        &replay(&project, "changed.json", "--model tiny/llama", 3),
        "processed",
    );
}

#[test]
fn the_checkpoint_says_whether_to_allow_for_experts_or_quantised_activations() {
    let project = project();
    let report = |model: &str, noise: f64, code| {
        project
            .run(&format!(
                "score --model {model} in.jsonl --logprobs 0 --out a.json"
            ))
            .exits(0);
        let mut rows = readouts(&project, "a.json");
        for row in &mut rows {
            for (position, logprob) in row["logprobs"]
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .enumerate()
            {
                let sign = if position % 2 == 0 { 1.0 } else { -1.0 };
                *logprob = json!(logprob.as_f64().unwrap() * (1.0 + sign * noise));
            }
        }
        project.write("noisy.jsonl", jsonl(&rows));
        replay(
            &project,
            "noisy.jsonl",
            &format!("--model {model} --dtype float32"),
            code,
        )
    };
    let reason = report("models/fp8_block", 0.02, 3)["reason"].to_string();
    assert!(
        reason.contains("fp8") && reason.contains("cannot judge"),
        "{reason}"
    );
    assert_eq!(report("models/awq", 0.02, 1)["verdict"], "drift");
    let why = report("models/mixtral", 0.0005, 0)["limit"]["why"].to_string();
    assert!(why.contains("mixture of experts"), "{why}");
}
