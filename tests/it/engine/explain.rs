//! `explain`, on tiny checkpoints whose config was edited. tests/explain plants faults in transformers.

use std::fs;

use serde_json::{Value, json};

use super::{jsonl, project, readouts};
use crate::project::TestProject;

const SEQUENCES: u64 = 6;
const LENGTH: u64 = 40;

/// Writes run.jsonl, a bare readout from a copy of `model` in whose `file` each JSON pointer of `edits` has its value.
fn run_with(project: &TestProject, model: &str, file: &str, edits: Value, flags: &str) {
    let copy = project.path("edited");
    fs::create_dir_all(&copy).unwrap();
    for entry in fs::read_dir(project.path(model)).unwrap() {
        let path = entry.unwrap().path();
        fs::write(
            copy.join(path.file_name().unwrap()),
            fs::read(&path).unwrap(),
        )
        .unwrap();
    }
    let mut config: Value =
        serde_json::from_str(&project.read(&format!("{model}/{file}"))).unwrap();
    for (pointer, value) in edits.as_object().unwrap() {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        config.pointer_mut(parent).unwrap()[key] = value.clone();
    }
    project.write(&format!("edited/{file}"), config.to_string());

    let row = |row: u64| {
        let tokens: Vec<u64> = (0..LENGTH)
            .map(|at| 2 + (row * 71 + at * at * 13 + at * row) % 260)
            .collect();
        json!({"id": format!("q{row}"), "prompt_token_ids": tokens[..3], "token_ids": tokens[3..]})
    };
    project.write(
        "long.jsonl",
        jsonl(&Vec::from_iter((0..SEQUENCES).map(row))),
    );
    project.run(&format!("score long.jsonl {flags}")).exits(0);
    project.write("run.jsonl", jsonl(&readouts(project, "@")));
}

fn edited_model(project: &TestProject, model: &str, edits: Value) {
    run_with(project, model, "config.json", edits, "--model edited");
}

fn edit_rows(project: &TestProject, edit: impl Fn(&mut Value)) {
    let text = project.read("run.jsonl");
    let mut rows: Vec<Value> = text
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    rows.iter_mut().for_each(edit);
    project.write("run.jsonl", jsonl(&rows));
}

fn explain(project: &TestProject, model: &str, code: i32) -> Value {
    project.json(
        &format!("explain run.jsonl --dtype float32 --model {model}"),
        code,
    )
}

#[track_caller]
fn assert_reproduces(report: &Value, id: &str, parameters: &Value) {
    let best = &report["explanations"][0];
    assert_eq!(
        (&best["id"], &best["status"]),
        (&json!(id), &json!("reproduces")),
        "{parameters}: {}",
        report["explanations"]
    );
    for (name, value) in parameters.as_object().unwrap() {
        assert_eq!(&best["parameters"][name], value, "{best}");
    }
    assert_eq!(
        (&report["verdict"], &report["causes"][0]["id"]),
        (&json!("drift"), &json!(id))
    );
}

#[test]
fn each_misread_option_is_named_with_its_value() {
    let project = project();
    let (llama, gemma) = ("tiny/llama", "models/gemma2");
    let no_scaling = json!({"rope_type": "default", "rope_theta": 500.0});
    let cases = [
        (
            gemma,
            json!({"/rope_parameters/rope_theta": 730}),
            "rope-base",
            json!({"base": 730}),
        ),
        (
            llama,
            json!({"/rope_parameters": no_scaling}),
            "rope-scaling",
            json!({"kind": "lost"}),
        ),
        (
            llama,
            json!({"/rms_norm_eps": 0.0037}),
            "norm-epsilon",
            json!({"epsilon": 0.0037}),
        ),
        (
            llama,
            json!({"/hidden_act": "gelu"}),
            "activation",
            json!({"activation": "gelu"}),
        ),
        (
            gemma,
            json!({"/query_pre_attn_scalar": 12}),
            "attention-scale",
            json!({"factor": 0.5}),
        ),
        (
            gemma,
            json!({"/sliding_window": 8}),
            "window",
            json!({"window": 8}),
        ),
        (
            gemma,
            json!({"/layer_types": ["sliding_attention", "sliding_attention"]}),
            "window",
            json!({"window": 7, "layers": "every layer"}),
        ),
        (
            gemma,
            json!({"/final_logit_softcapping": 7.3}),
            "soft-cap",
            json!({"cap": 7.3, "of": "logits"}),
        ),
        (
            gemma,
            json!({"/attn_logit_softcapping": null}),
            "soft-cap",
            json!({"cap": null, "of": "attention scores"}),
        ),
        (
            gemma,
            json!({"/rope_parameters/rope_theta": 730, "/final_logit_softcapping": 4.1}),
            "rope-base+soft-cap",
            json!({"base": 730, "cap": 4.1}),
        ),
    ];
    for (model, edits, id, parameters) in cases {
        edited_model(&project, model, edits);
        assert_reproduces(&explain(&project, model, 1), id, &parameters);
        fs::remove_dir_all(project.path("edited")).unwrap();
    }
}

#[test]
fn an_adapter_that_was_ignored_or_wrongly_scaled_is_named() {
    let project = project();
    let (adapter, both) = (
        "tiny/qwen3_5_lora",
        "tiny/qwen3_5 --adapter tiny/qwen3_5_lora",
    );
    for (flags, scale) in [("", json!(0)), ("--adapter edited", json!(1.4))] {
        let flags = format!("--model tiny/qwen3_5 {flags}");
        run_with(
            &project,
            adapter,
            "adapter_config.json",
            json!({"/lora_alpha": 0.35}),
            flags.trim(),
        );
        assert_reproduces(
            &explain(&project, both, 1),
            "adapter",
            &json!({"scale": scale}),
        );
    }
}

#[test]
fn a_first_token_that_the_record_lacks_is_found_without_alternatives_or_in_summed_scores() {
    let project = project();
    edited_model(&project, "tiny/llama", json!({}));
    edit_rows(&project, |row| {
        row["prompt_token_ids"]
            .as_array_mut()
            .unwrap()
            .insert(0, json!(9));
        row.as_object_mut().unwrap().remove("top_logprobs");
    });
    assert_reproduces(
        &explain(&project, "tiny/llama", 1),
        "first-token",
        &json!({"change": "lost"}),
    );

    edit_rows(&project, |row| {
        let logprobs = row.as_object_mut().unwrap().remove("logprobs").unwrap();
        row["logprob_sum"] = json!(
            logprobs
                .as_array()
                .unwrap()
                .iter()
                .filter_map(Value::as_f64)
                .sum::<f64>()
        );
    });
    assert_reproduces(
        &explain(&project, "tiny/llama", 1),
        "first-token",
        &json!({"change": "lost"}),
    );
}

#[test]
fn an_honest_run_gets_no_claim_and_a_fault_outside_the_list_gets_what_was_ruled_out() {
    let project = project();
    edited_model(&project, "tiny/llama", json!({}));
    let nudge = |by: f64| {
        move |row: &mut Value| {
            row.as_object_mut().unwrap().remove("top_logprobs");
            for (at, logprob) in row["logprobs"]
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .enumerate()
            {
                let value = logprob.as_f64().unwrap();
                *logprob = json!(value + by * (value * 1e3 + at as f64).sin());
            }
        }
    };
    edit_rows(&project, nudge(2e-6));
    let report = explain(&project, "tiny/llama", 0);
    assert_eq!(
        (&report["verdict"], &report["explanations"]),
        (&json!("consistent"), &json!([]))
    );

    edit_rows(&project, nudge(0.05));
    let report = explain(&project, "tiny/llama", 1);
    assert_eq!(report["explanations"], json!([]));
    assert!(
        report["reason"]
            .as_str()
            .unwrap()
            .ends_with("no hypothesis fits")
    );
    for id in ["rope-base", "layer", "first-token"] {
        assert!(
            report["ruled_out"].as_array().unwrap().contains(&json!(id)),
            "{id}"
        );
    }
}

#[test]
fn nothing_that_was_computed_under_a_hypothesis_is_kept() {
    let project = project();
    edited_model(
        &project,
        "models/gemma2",
        json!({"/rope_parameters/rope_theta": 730}),
    );
    let files = || {
        let entries = walkdir::WalkDir::new(project.root())
            .sort_by_file_name()
            .into_iter();
        Vec::from_iter(entries.map(|entry| entry.unwrap().into_path()))
    };
    let before = files();
    explain(&project, "models/gemma2", 1);
    assert_eq!(files(), before);
    project
        .run("explain run.jsonl --model models/gemma2 --out made.json")
        .exits(2);
}

#[test]
fn the_report_says_what_to_do_in_every_format_and_the_page_plots_before_and_after() {
    let project = project();
    edited_model(
        &project,
        "models/gemma2",
        json!({"/rope_parameters/rope_theta": 730}),
    );
    for format in ["text", "markdown", "junit", "html"] {
        let line = format!("explain run.jsonl --model models/gemma2 --format {format}");
        let report = project.run(&line).exits(1).stdout;
        assert!(
            report.contains("RoPE base is 730 in this run and 10000 in the checkpoint"),
            "{report}"
        );
        assert!(
            report.contains("rope_theta") || report.contains("rope\\_theta"),
            "{report}"
        );
        assert_eq!(report.contains("Before and after"), format == "html");
    }
}

#[test]
fn verify_suggests_explain_for_logprobs_that_drifted() {
    let project = project();
    edited_model(&project, "tiny/llama", json!({}));
    project.write("honest.jsonl", project.read("run.jsonl"));
    edited_model(&project, "tiny/llama", json!({"/hidden_act": "gelu"}));
    let report = project.json("verify honest.jsonl run.jsonl --dtype float32", 1);
    assert_eq!(
        report["next_steps"][0]["command"],
        "ledger explain run.jsonl --model MODEL"
    );
}

#[test]
fn a_run_with_a_nan_is_invalid_and_one_without_logprobs_is_sent_to_replay() {
    let project = project();
    edited_model(&project, "tiny/llama", json!({}));
    edit_rows(&project, |row| row["logprobs"][30] = json!("NaN"));
    assert_eq!(explain(&project, "tiny/llama", 1)["verdict"], "invalid");

    edit_rows(&project, |row| {
        row.as_object_mut()
            .unwrap()
            .retain(|key, _| !key.ends_with("logprobs"))
    });
    let stderr = project
        .run("explain run.jsonl --model tiny/llama")
        .exits(2)
        .stderr;
    assert!(
        stderr.contains("cannot be explained") && stderr.contains("`ledger replay`"),
        "{stderr}"
    );
}

#[test]
fn a_replay_given_in_place_of_the_run_that_drifted_is_refused_and_names_that_run() {
    let project = project();
    edited_model(&project, "tiny/mistral", json!({"/rope_theta": 500}));
    project.run("import run.jsonl").exits(0);
    let id = project.json("log", 0)["runs"][0]["id"].clone();
    project.run("replay @ --model tiny/mistral").exits(1);

    let advice = format!("it is a replay of {}", &id.as_str().unwrap()[..12]);
    for command in ["explain @ --model tiny/mistral", "rerun @ --yes"] {
        let stderr = project.run(command).exits(2).stderr;
        assert!(stderr.contains(&advice), "{stderr}");
    }
}
