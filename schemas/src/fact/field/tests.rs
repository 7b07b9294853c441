use serde_json::{Value, json};

use super::*;

/// Asserts that every field of `fields`, by its dotted path, has `expected` for its class.
#[track_caller]
fn assert_class(expected: Class, fields: Value) {
    let mut wrong = Vec::new();
    for (path, value) in fields.as_object().unwrap() {
        let names: Vec<Name> = path.split('.').map(Name::new).collect();
        let class = Field::new(&names, value).class();
        if class != expected {
            wrong.push(format!("{path} = {value} is {class:?}"));
        }
    }
    assert!(wrong.is_empty(), "not {expected:?}: {wrong:#?}");
}

#[test]
fn a_field_is_hidden_where_its_name_and_its_value_agree() {
    assert_class(
        Class::Incidental,
        json!({
            "when": "2026-03-01T10:00:00Z", "t0": 1772359200.5, "date": "20260301-100000", "run_date": "2026-03-01",
            "scored_at": "Sun Mar  1 10:00:00 2026", "hostname": "n1", "job.id": 4411, "out_dir": "runs/3",
            "venv": "/home/a/venv", "run_id": "brave-otter", "eval_id": "0d4c9a52-6f0e-4f0c-9d1e-3b8f6a7c2e11",
            "base_url": "http://n1:8000/v1", "args.output": "out/b.jsonl", "artifact.path": "/work/out/a.jsonl",
        }),
    );
}

#[test]
fn one_word_of_a_name_hides_nothing() {
    assert_class(
        Class::Result,
        json!({
            "results.date_understanding": 0.82, "results.date": 0.5, "results.time": 0.5, "scores.working_memory": 0.7,
            "performance.mmlu": 0.6412, "results.port_knowledge": 0.4, "predicted_token": "Paris", "completed": 80,
        }),
    );
    assert_class(
        Class::Settings,
        json!({
            "checkpoint_uri": "s3://b/step-1000", "eval_file": "/srv/v1/easy.jsonl", "context_tokens": 4096,
            "cutoff_date": "2024-01-01", "eval_id": "gsm8k", "id": "gsm8k", "endpoint": "/v1/completions",
            "checkpoint_timestamp": "2026-03-01T10:00:00Z", "job.batch": 8, "n_times": 3, "output_tokens": 256,
            "chunk_bytes": 4096, "timeout_s": 30, "config.duration_s": 60, "max_memory_gb": 80, "concurrency": 16,
            "finished": 0.93, "rank": 16, "source": "wiki", "name": "arc-easy", "request_rate": 4, "log_level": "debug",
        }),
    );
}

#[test]
fn a_measurement_ends_in_a_unit_or_has_a_listed_name() {
    assert_class(
        Class::Measurement,
        json!({
            "wall_s": 3.5, "p99LatencyMs": 80, "peak_vram_gb": 20.1, "total_tokens": 900, "took": "3.2s", "gpu_temp": 60,
            "summary.ttft.max": 0.7, "metrics.itl_ms.successful.min": 7, "max_ttft_ms": 120, "concurrency": 14.3,
            "test.evaluation_time": 4.1, "scheduler_metrics.processed_delay_avg": 0.012, "timings.prompt_n": 9,
            "seconds_per_sample": 26, "elapsed": "0:03:21", "ttfts": [0.1, 0.2], "avg_ts": 4884.4, "itl_ms": "NaN",
            "elapsed_time": 12.5, "time_taken": 40, "judge_time": 3, "eval_model_preparation_time": 0.004, "energy_kwh": 0.2,
            "latency_first": 0.3, "requests_per_min": 40.5, "latency_s_quantiles_p25": 1.5, "itls": [[0.1, 0.2], [0.3]],
        }),
    );
}

#[test]
fn a_switch_is_no_result_and_a_worked_out_number_is_one() {
    assert_class(
        Class::Settings,
        json!({
            "enable_nan_detection": false, "disable_overlap_schedule": true, "alpha": 0.3, "beta": 0.10000000149011612,
        }),
    );
    assert_class(
        Class::Result,
        json!({
            "passed": true, "is_correct": false, "pass@1": 0.5, "zork": 0.61538, "max_abs_error": 2, "output_sha256": "ab",
        }),
    );
}
