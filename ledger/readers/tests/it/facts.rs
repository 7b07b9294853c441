//! Facts in home-made manifests, and what the files say of themselves.

use ledger_schemas::{Fact, Level, Status};
use serde_json::{Value, json};

use crate::{fact, fixture, note, read, read_fixture};

#[test]
fn one_fact_under_any_spelling_is_one_fact() {
    let commit = "0123456789abcdef0123456789abcdef01234567";
    let manifests = [
        json!({"model": "org/m", "revision": commit, "gpu": "NVIDIA L4, 550.90.07, 23034 MiB", "dtype": "torch.bfloat16",
            "packages": {"Flash_Attn": "2.6.3"}, "max_new_tokens": 64}),
        json!({"model": {"name": "org/m", "sha": commit, "precision": "bf16"}, "judge": {"model": "other"},
            "hardware": {"gpus": [{"name": "NVIDIA L4", "driver": "550.90.07", "temperature": 41}]},
            "env": {"pip_freeze": ["flash-attn==2.6.3"]}, "sampling": {"maxTokens": 64}}),
        json!({"args": {"model_path": format!("/cache/models--org--m/snapshots/{commit}"), "dtype": "auto", "max_tokens": 64},
            "resolved_dtype": "bfloat16", "device": "NVIDIA L4", "nvidia_driver": "550.90.07", "flash_attn_version": "2.6.3"}),
        json!({"command": format!("vllm serve org/m --revision {commit} --dtype=bfloat16 --max-tokens 64"),
            "system": {"smi": "GPU 0: NVIDIA L4 (UUID: GPU-0)\nDriver Version: 550.90.07"},
            "installed": [{"name": "flash.attn", "version": "2.6.3"}]}),
    ];
    let expected = json!({"model.id": "org/m", "model.revision": commit, "gpu.names": ["NVIDIA L4"], "gpu.driver": "550.90.07",
        "settings.dtype": "bfloat16", "packages.flash-attn": "2.6.3", "settings.sampling.max_tokens": 64});
    for manifest in manifests {
        let run = read(manifest.to_string());
        expected
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(path, value)| assert_eq!(fact(&run, path), *value));
        assert_eq!(
            run.manifest.facts.value("settings.sampling.temperature"),
            None
        );
    }
}

#[test]
fn other_fields_are_classed_by_name_and_value() {
    let cases = json!({
        "incidental": {"when": "2026-03-01T10:00:00Z", "t0": 1772359200.5, "hostname": "n1", "out_dir": "runs/3", "venv": "/home/a/venv",
            "run_id": "r-17", "base_url": "http://n1:8000/v1", "trial_uuid": "0d4c9a52-6f0e-4f0c-9d1e-3b8f6a7c2e11"},
        "measurement": {"wall_s": 3.5, "p99LatencyMs": 80, "peak_vram_gb": 20.1, "total_tokens": 900, "took": "3.2s", "gpu_temp": 60},
        "result": {"accuracy": 0.5, "pass@1": 0.5, "ppl": 9.1, "completion_head": "Once", "output_sha256": "ab"},
        "settings": {"timeout_s": 30, "request_rate": 4, "stop": ["\n"], "zork": 3, "trust_remote_code": true,
            "finished": 0.93, "rank": 16, "operator_count": 3},
        "input": {"dataset": "gsm8k", "system_prompt": "Be brief", "data_sha256": "ab"},
        "minor": {"notes": "second try", "schema_version": 2},
    });
    for (class, fields) in cases.as_object().unwrap() {
        let run = read(fields.to_string());
        let paths = run.manifest.facts.seen().map(|(path, _)| path);
        let strays: Vec<_> = paths
            .filter(|path| !path.starts_with(class) && !path.starts_with("file."))
            .collect();
        assert_eq!(strays, [""; 0], "not {class}");
    }
}

#[test]
fn two_fields_that_disagree_are_both_kept() {
    let run = read(
        r#"{"dtype": "bfloat16", "loader": {"dtype": "float16"}, "seed": 1, "loader_seed": 1}"#,
    );
    assert_eq!(
        (
            fact(&run, "settings.dtype"),
            fact(&run, "settings.loader.dtype")
        ),
        (json!("bfloat16"), json!("float16"))
    );
}

#[test]
fn a_failed_probe_and_a_moving_branch_are_unknown() {
    let run = read(r#"{"model": "m", "revision": "main", "gpu": "", "driver": null}"#);
    for path in ["model.revision", "gpu.names", "gpu.driver"] {
        assert!(
            matches!(run.manifest.facts.get(path), Fact::Unknown(_)),
            "{path}"
        );
    }
}

#[test]
fn secrets_are_not_facts() {
    let run = read(
        r#"{"model": "m", "api_key": "swordfish", "command": "serve --api-key swordfish", "eos_token": "</s>"}"#,
    );
    assert!(!format!("{run:?}").contains("swordfish"));
    assert_eq!(fact(&run, "settings.eos_token"), "</s>");
}

#[test]
fn a_pasted_table_gives_its_driver_and_not_its_clock() {
    let table = std::fs::read_to_string(fixture("nvidia-smi.txt")).unwrap();
    let manifest = |table: &str| {
        read(json!({"device": "NVIDIA RTX 4000 SFF Ada Generation", "smi": table}).to_string())
    };
    let run = manifest(&table);
    assert_eq!(
        fact(&run, "gpu.names"),
        json!([
            "NVIDIA RTX 4000 SFF Ada Generation",
            "NVIDIA RTX 4000 SFF Ada Generation"
        ])
    );
    assert_eq!(
        (fact(&run, "gpu.driver"), fact(&run, "cuda.driver")),
        (json!("570.86.10"), json!("12.8"))
    );
    let later = manifest(&table.replace("41C", "77C").replace("09:15", "23:59"));
    assert_eq!(crate::shown_facts(&later), crate::shown_facts(&run));
    assert_eq!(
        fact(
            &read(table.replace("Driver Version", "KMD Version")),
            "gpu.driver"
        ),
        "570.86.10"
    );
}

fn receipt_with(pointer: &str, value: Value) -> ledger_schemas::Run {
    let mut receipt: Value =
        serde_json::from_slice(&std::fs::read(fixture("receipt/result.json")).unwrap()).unwrap();
    *receipt.pointer_mut(pointer).unwrap() = value;
    read(receipt.to_string())
}

#[test]
fn stages_share_what_they_agree_on() {
    let run = read_fixture("receipt/result.json");
    assert_eq!(
        (
            fact(&run, "model.id"),
            fact(&run, "stages.score.settings.seed")
        ),
        (json!("example/tiny"), json!(2))
    );
    assert_eq!(note(&run, "stages").unwrap().0, Level::Note);
    assert_eq!(
        run.manifest.claims,
        [
            ("finite_scores".to_owned(), true),
            ("passed".to_owned(), true)
        ]
        .into()
    );
}

#[test]
fn what_is_wrong_in_a_stage_is_named() {
    let cases = [
        (
            "/stages/score/packages/vllm",
            json!("0.12.0"),
            "stages-differ",
            "packages.vllm (sample 0.11.0, score 0.12.0)",
        ),
        (
            "/stages/score/resolved_graphs/capture_sizes",
            json!([1]),
            "resolved-differs",
            "capture_sizes [1,2] became [1]",
        ),
        (
            "/stages/score/capacity_fit/required_tokens",
            json!(9000),
            "capacity",
            "needs 9000 tokens of cache and has 8000",
        ),
        (
            "/stages/score/capacity_fit/passed",
            Value::Null,
            "capacity",
            "was not decided",
        ),
    ];
    for (pointer, value, id, words) in cases {
        let run = receipt_with(pointer, value);
        assert!(
            note(&run, id).is_some_and(|(level, text)| level > Level::Note && text.contains(words)),
            "{:?}",
            run.manifest.notes
        );
    }
    assert!(
        !receipt_with("/stages/score/capacity_fit/passed", json!(false))
            .manifest
            .claims["stages.score.capacity_fit.passed"]
    );
}

#[test]
fn only_a_result_must_be_finite() {
    let level = |file: &str| {
        read(file)
            .manifest
            .notes
            .iter()
            .map(|note| note.level)
            .max()
    };
    for bad in [
        r#"{"metrics":{"mae":Infinity}}"#,
        r#"{"zork":NaN}"#,
        r#"{"perplexity":"nan"}"#,
        r#"{"losses":[1,NaN]}"#,
    ] {
        assert_eq!(level(bad), Some(Level::Failure), "{bad}");
    }
    for fine in [
        r#"{"request_rate":Infinity}"#,
        r#"{"acc":NaN,"coverage":0}"#,
        r#"{"acc_stderr":NaN}"#,
        r#"{"itl_ms":NaN}"#,
    ] {
        assert!(level(fine) <= Some(Level::Note), "{fine}");
    }
}

#[test]
fn a_run_that_says_it_failed_has_failed() {
    for file in [
        r#"{"status":"OOM"}"#,
        r#"{"exit_code":137}"#,
        r#"{"model":"m","error":"boom"}"#,
        r#"{"summary":{"ok":false}}"#,
    ] {
        assert_eq!(read(file).manifest.outcome.status, Status::Failed, "{file}");
    }
    assert_eq!(
        read(r#"{"status":"ok","error":null}"#)
            .manifest
            .outcome
            .status,
        Status::Succeeded
    );
    assert!(
        read(r#"{"tasks":{"a":{"passed":false}},"results":{"b":{"passed":false}}}"#)
            .manifest
            .claims
            .is_empty()
    );
}

#[test]
fn a_resumed_or_unfinished_run_is_noted() {
    assert_eq!(
        note(&read(r#"{"completed_before_run":12}"#), "resumed")
            .unwrap()
            .0,
        Level::Warning
    );
    assert_eq!(
        note(
            &read(r#"{"pending_samples":9,"generated_samples":8}"#),
            "missing-rows"
        )
        .unwrap()
        .0,
        Level::Failure
    );
}

#[test]
fn a_second_cuda_runtime_is_no_timing() {
    let run =
        read(r#"{"cuda_runtime": "12.9", "saved": {"environment": {"cuda_runtime": "11.8"}}}"#);
    assert_eq!(
        fact(&run, "environment.saved.environment.cuda_runtime"),
        "11.8"
    );
}
