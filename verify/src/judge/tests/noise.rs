//! What may widen the limit, and what may not.

use ledger_schemas::{LimitKind, Meaning, Sampling, Verdict};
use serde_json::json;

use super::*;

/// Noisier than a dense model, as a real mixture of experts was.
const EXPERTS: Engine = Engine {
    noise: 0.16,
    ..BFLOAT16
};

fn with_fact(mut run: Run, path: &str, value: Value) -> Run {
    run.manifest.facts.set(path, value);
    run
}

fn precision_of(run: &Run) -> Option<Precision> {
    verify(run, run).limit.unwrap().precision
}

#[test]
fn only_named_keys_of_the_model_itself_give_its_precision() {
    let cases = [
        ("settings.mask_dtype", json!("uint8"), Precision::Float32),
        (
            "settings.output_dtype",
            json!("float16"),
            Precision::Float32,
        ),
        (
            "settings.judge.dtype",
            json!("bfloat16"),
            Precision::Float32,
        ),
        ("settings.quantization", json!("no"), Precision::Float32),
        (
            "settings.quantization",
            json!("disabled"),
            Precision::Float32,
        ),
        (
            "server.settings.quantization",
            json!("all F32"),
            Precision::Float32,
        ),
        (
            "settings.torch.cudnn.allow_tf32",
            json!(true),
            Precision::Float32,
        ),
        ("settings.torch.allow_tf32", json!(true), Precision::Float16),
        (
            "settings.engine.kv_cache_dtype",
            json!("fp8_e4m3"),
            Precision::Bfloat16,
        ),
        (
            "settings.quantization.quant_method",
            json!("awq"),
            Precision::Bfloat16,
        ),
        (
            "server.settings.quantization",
            json!("Q4_K - Medium"),
            Precision::Bfloat16,
        ),
        (
            "models.2.dtype",
            json!("torch.bfloat16"),
            Precision::Float32,
        ),
    ];
    for (path, value, precision) in cases {
        let run = with_fact(recorded_as(FLOAT32.run(1), "float32"), path, value);
        assert_eq!(precision_of(&run), Some(precision), "{path}");
    }
    let second_model = edited(&FLOAT32.run(1), |rows| {
        drop(rows[0].extra.insert("model".to_owned(), json!(2)))
    });
    let run = with_fact(second_model, "models.2.dtype", json!("torch.bfloat16"));
    assert_eq!(precision_of(&run), Some(Precision::Bfloat16));
}

#[test]
fn an_assumed_precision_gives_no_drift_that_a_coarser_one_explains() {
    let (a, b) = (bare(&BFLOAT16.run(1)), bare(&BFLOAT16.run(2)));
    let report = verify(&a, &b);
    expect(
        &report,
        "inconclusive",
        "within bfloat16 noise; give A's precision with --dtype",
    );
    assert!(report.causes.is_empty());
    expect(&compare(&a, &b, &as_bfloat16()), "consistent", "");
    expect(&verify(&recorded_as(a.clone(), "float32"), &b), "drift", "");

    // No precision explains large differences, or small ones that all go one way.
    expect(
        &verify(
            &a,
            &bare(
                &Engine {
                    noise: 0.5,
                    ..BFLOAT16
                }
                .run(2),
            ),
        ),
        "drift",
        "",
    );
    let lowered = each_edited(&a, |row| {
        row.logprobs = Some(row.scores().map(|score| score.value() * 1.005).collect())
    });
    expect(&verify(&a, &lowered), "drift", "");
    // Nor values that move alone, or by one amount.
    let short = bare(
        &Engine {
            rows: 4,
            length: 3,
            ..FLOAT32
        }
        .run(1),
    );
    let edits: [fn(&mut Vec<Sequence>); 3] = [
        |rows| edit_value(&mut rows[1], 2, |value| value - 0.01),
        |rows| {
            rows.iter_mut()
                .for_each(|row| edit_value(row, 0, |value| value * 1.01))
        },
        |rows| {
            rows.iter_mut()
                .for_each(|row| edit_value(row, 2, |value| value - 0.01))
        },
    ];
    for edit in edits {
        expect(&verify(&short, &edited(&short, edit)), "drift", "");
    }
    // Nor does it explain one sequence, where the others agree as only float32 runs do.
    let one_is_off = FLOAT32.with(|row, _, logits, chance| {
        logits[0] += if row == 3 {
            0.02 * chance.gaussian()
        } else {
            0.0
        }
    });
    assert_eq!(
        first_cause(&verify(&bare(&FLOAT32.run(1)), &bare(&one_is_off.run(2)))),
        "few-sequences"
    );
}

#[test]
fn a_mixture_of_experts_gets_its_limit_from_the_record_or_the_flag() {
    let (a, b) = (EXPERTS.run(1), EXPERTS.run(2));
    expect(&verify(&a, &b), "drift", "");
    assert_eq!(verify(&a, &b).findings[0].id, "experts");
    let flagged = Options {
        experts: true,
        ..Options::default()
    };
    expect(&compare(&a, &b, &flagged), "consistent", "");
    expect(
        &compare(
            &a,
            &Engine {
                noise: 0.6,
                ..EXPERTS
            }
            .run(2),
            &flagged,
        ),
        "drift",
        "",
    );

    let cases = [
        ("model.experts", json!(64), Verdict::Consistent),
        (
            "settings.config.num_local_experts",
            json!(8),
            Verdict::Consistent,
        ),
        (
            "settings.model_type",
            json!("qwen3_moe"),
            Verdict::Consistent,
        ),
        ("settings.num_experts", json!(1), Verdict::Drift),
        ("settings.judge.num_experts", json!(8), Verdict::Drift),
        // A name is no evidence, so it makes no pass.
        (
            "model.id",
            json!("Qwen/Qwen3-30B-A3B"),
            Verdict::Inconclusive,
        ),
        ("model.id", json!("Qwen/Qwen3-32B"), Verdict::Drift),
    ];
    for (path, value, verdict) in cases {
        assert_eq!(
            verify(&with_fact(a.clone(), path, value), &b).verdict,
            verdict,
            "{path}"
        );
    }
    // Only the baseline's record counts.
    expect(
        &verify(&a, &with_fact(b, "model.experts", json!(64))),
        "drift",
        "",
    );
}

#[test]
fn a_long_or_unknown_context_is_noisier() {
    let verdict = |noise, prompt: Option<u32>| {
        let run = |seed| {
            each_edited(&Engine { noise, ..BFLOAT16 }.run(seed), |row| {
                let first = row.prompt_token_ids.as_ref().unwrap()[0];
                row.prompt_token_ids = prompt.map(|length| (first..first + length).collect());
            })
        };
        verify(&run(1), &run(2)).verdict
    };
    assert_eq!(verdict(0.085, Some(2000)), Verdict::Drift);
    for prompt in [Some(10_000), None] {
        assert_eq!(
            [verdict(0.085, prompt), verdict(0.2, prompt)],
            [Verdict::Consistent, Verdict::Drift]
        );
    }
}

#[test]
fn a_grid_is_found_after_a_temperature() {
    let faults: [Fault; 3] = [
        |_, _, logits, _| logits.iter_mut().for_each(|logit| *logit /= 0.7),
        |_, _, logits, _| logits.iter_mut().for_each(|logit| *logit /= 0.8),
        |_, _, logits, _| logits.iter_mut().for_each(|logit| *logit /= 1.15),
    ];
    for fault in faults {
        assert_eq!(
            precision_of(&BFLOAT16.with(fault).run(1)),
            Some(Precision::Bfloat16)
        );
        assert_eq!(
            precision_of(&FLOAT32.with(fault).run(1)),
            Some(Precision::Float32)
        );
    }
}

#[test]
fn a_low_temperature_magnifies_noise_only_in_values_that_were_taken_after_it() {
    let sampled = |engine: Engine, seed, meaning| {
        each_edited(&engine.run(seed), |row| {
            row.sampling = Some(Box::new(Sampling {
                temperature: Some(0.3),
                ..Sampling::default()
            }));
            row.meaning = meaning;
        })
    };
    let cooled = BFLOAT16.with(|_, _, logits, _| logits.iter_mut().for_each(|logit| *logit /= 0.3));
    for meaning in [None, Some(Meaning::Processed)] {
        expect(
            &verify(&sampled(cooled, 1, meaning), &sampled(cooled, 2, meaning)),
            "consistent",
            "bfloat16",
        );
    }
    expect(
        &verify(&sampled(EXPERTS, 1, None), &sampled(EXPERTS, 2, None)),
        "drift",
        "",
    );
}

#[test]
fn a_repeat_that_is_too_far_off_measures_nothing() {
    let wild = Engine {
        noise: 1.0,
        ..BFLOAT16
    };
    for view in [Run::clone, bare] {
        let (a, b) = (view(&BFLOAT16.run(1)), view(&wild.run(2)));
        let report = compare(
            &a,
            &b,
            &Options {
                noise: &[view(&wild.run(3))],
                ..Options::default()
            },
        );
        expect(&report, "drift", "");
        assert_eq!(report.limit.unwrap().kind, LimitKind::Derived);
        assert!(report.findings[0].message.contains("too far to be noise"));
    }
    // Nor does one that is off in a way that rounding never is.
    let cooled =
        BFLOAT16.with(|_, _, logits, _| logits.iter_mut().for_each(|logit| *logit /= 0.85));
    let report = compare(
        &BFLOAT16.run(1),
        &BFLOAT16.run(2),
        &Options {
            noise: &[cooled.run(3)],
            ..Options::default()
        },
    );
    assert_eq!(report.limit.unwrap().kind, LimitKind::Derived);
    // Repeats may show a precision that A does not.
    let noise = [bare(&BFLOAT16.run(3))];
    let report = compare(
        &bare(&BFLOAT16.run(1)),
        &bare(&BFLOAT16.run(2)),
        &Options {
            noise: &noise,
            ..Options::default()
        },
    );
    expect(&report, "consistent", "measured");
}

#[test]
fn long_sums_that_all_lose_a_token_are_drift() {
    let documents = |seed: u64, lost: f64, dtype| {
        let mut chance = Chance(seed);
        let row = |index: u32| {
            let sum = -5000.0 - 200.0 * f64::from(index) + 2.5 * chance.gaussian() - lost;
            json!({"id": index.to_string(), "logprob_sum": sum})
        };
        recorded_as(parse(Value::Array((0..30).map(row).collect())), dtype)
    };
    let a = documents(1, 0.0, "bfloat16");
    for seed in 2..50 {
        expect(
            &verify(&a, &documents(seed, 0.0, "bfloat16")),
            "consistent",
            "",
        );
    }
    assert_eq!(
        first_cause(&verify(&a, &documents(2, 13.0, "bfloat16"))),
        "offset"
    );
    // Noise lowers a long sum, so a finer precision raises it.
    expect(
        &verify(&a, &documents(2, -13.0, "float32")),
        "consistent",
        "",
    );
}

#[test]
fn a_metric_has_noise_only_if_it_is_made_of_logprobs_that_moved() {
    let run = |logprob: Option<f64>, metric: f64| {
        let mut rows = vec![json!({"id": "a/score", "meaning": "metric", "logprob_sum": metric})];
        rows.extend(logprob.map(|logprob| json!({"id": "a", "logprobs": [logprob]})));
        recorded_as(parse(Value::Array(rows)), "bfloat16")
    };
    expect(&verify(&run(None, 0.9), &run(None, 0.85)), "drift", "");
    expect(&verify(&run(None, 1.30), &run(None, 1.35)), "drift", "");
    assert_eq!(
        first_cause(&verify(&run(Some(-3.0), 2.5), &run(Some(-3.0), 2.6))),
        "scoring"
    );
    expect(
        &verify(&run(Some(-3.0), 2.5), &run(Some(-3.1), 2.6)),
        "consistent",
        "",
    );
    // A probability moves less than a logprob.
    expect(
        &verify(&run(Some(-3.0), 0.9), &run(Some(-3.1), 0.88)),
        "consistent",
        "",
    );
    expect(
        &verify(&run(Some(-3.0), 0.9), &run(Some(-3.1), 0.05)),
        "drift",
        "",
    );
}

#[test]
fn one_flip_of_routing_in_float32_is_neither_drift_nor_a_pass() {
    let flipped = FLOAT32.with(|row, position, logits, chance| {
        if (row, position) == (3, 20) {
            logits
                .iter_mut()
                .for_each(|logit| *logit += 0.2 * chance.gaussian());
        }
    });
    let a = recorded_as(FLOAT32.run(1), "float32");
    let routed = with_fact(a.clone(), "model.experts", json!(8));
    expect(&verify(&a, &flipped.run(2)), "drift", "");
    expect(&verify(&routed, &flipped.run(2)), "inconclusive", "routing");
    expect(
        &verify(
            &routed,
            &Engine {
                noise: 0.05,
                ..FLOAT32
            }
            .run(2),
        ),
        "drift",
        "",
    );
}
