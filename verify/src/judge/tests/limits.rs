//! Which limit is used, and that it follows the number and length of the sequences.

use ledger_schemas::{LimitKind, PRODUCER_REPLY, Score, Verdict};
use serde_json::json;

use super::*;

fn summed(run: &Run) -> Run {
    each_edited(run, |row| {
        let logprob_sum = Some(Score::new(row.scores().map(Score::value).sum()));
        *row = Sequence {
            id: row.id.clone(),
            logprob_sum,
            ..Sequence::default()
        };
    })
}

#[test]
fn noise_passes_and_a_fault_fails_at_every_shape() {
    for (rows, length) in [(1, 1), (4, 1), (1000, 1), (300, 3), (16, 32), (1, 3000)] {
        let honest = Engine {
            rows,
            length,
            ..BFLOAT16
        };
        let (a, b, faulty) = (
            honest.run(1),
            honest.run(2),
            Engine {
                noise: 0.5,
                ..honest
            }
            .run(3),
        );
        for view in [Run::clone, bare, summed] {
            let verdict = compare(&view(&a), &view(&b), &as_bfloat16()).verdict;
            assert!(verdict <= Verdict::Consistent, "{rows} by {length}");
        }
        for view in [Run::clone, bare].into_iter().filter(|_| rows * length > 4) {
            expect(
                &compare(&view(&a), &view(&faulty), &as_bfloat16()),
                "drift",
                "",
            );
        }
    }
}

#[test]
fn small_runs_seldom_raise_a_false_alarm() {
    let small = Engine {
        rows: 4,
        length: 2,
        ..BFLOAT16
    };
    let is_alarm = |seed: &u64| {
        verify(&small.run(2 * seed), &small.run(2 * seed + 1)).verdict > Verdict::Consistent
    };
    assert!((0..1000).filter(is_alarm).count() <= 1);
}

#[test]
fn repeats_of_one_prompt_are_not_independent_evidence() {
    let repeated = |logprob: f64| {
        parse(Value::Array(vec![
            json!({"prompt_token_ids": [1, 2], "token_ids": [3], "logprobs": [logprob]});
            500
        ]))
    };
    expect(
        &compare(&repeated(-3.0), &repeated(-3.4), &as_bfloat16()),
        "consistent",
        "",
    );
}

#[test]
fn one_corrupt_token_among_many_is_found() {
    for (engine, error) in [(FLOAT32, 0.02), (BFLOAT16, 6.0)] {
        let engine = Engine {
            rows: 40,
            length: 500,
            ..engine
        };
        let corrupt = edited(&engine.run(2), |rows| {
            edit_value(&mut rows[17], 345, |value| value - error)
        });
        let report = verify(&engine.run(1), &corrupt);
        expect(&report, "drift", "position 345 of q17");
        assert!(report.causes.iter().any(|cause| cause.id == "single-token"));
        assert!(
            report.detail.worst[0]
                .tokens
                .iter()
                .any(|token| token.position == 345)
        );
    }
}

#[test]
fn a_confident_token_may_move_less_than_an_improbable_one() {
    let moved = |from: f64| {
        let run = |logprob: f64| {
            parse(Value::Array(
                (0..40)
                    .map(|row| json!({"logprobs": [logprob - f64::from(row) * 1e-4]}))
                    .collect(),
            ))
        };
        compare(&run(from), &run(from - 0.08), &as_bfloat16()).verdict
    };
    assert_eq!(
        [moved(-0.001), moved(-6.0)],
        [Verdict::Drift, Verdict::Consistent]
    );
}

#[test]
fn the_precision_is_the_baselines() {
    use Precision::*;
    let mut reply = bare(&FLOAT32.run(1));
    reply.manifest.producer = PRODUCER_REPLY.to_owned();
    let recorded = |facts| with_facts(FLOAT32.run(1), facts);
    let stored_narrow = each_edited(&summed(&FLOAT32.run(1)), |row| {
        let bits = (row.logprob_sum.unwrap().value() as f32).to_bits();
        row.logprob_sum = Some(f32::from_bits(bits & 0xffff_0000).into());
    });
    let around_zero: Fault = |_, _, logits, _| {
        logits.iter_mut().for_each(|logit| {
            *logit = f32::from_bits(((*logit - 26.0) as f32).to_bits() & 0xffff_0000).into()
        });
    };
    let cases = [
        (FLOAT32.run(1), Float32, "assumed"),
        (BFLOAT16.run(1), Bfloat16, "steps of 0.125"),
        (
            Engine {
                noise: 0.006,
                step: 1.0 / 64.0,
                ..FLOAT32
            }
            .run(1),
            Float16,
            "inferred",
        ),
        (FLOAT32.with(around_zero).run(1), Bfloat16, "inferred"),
        (stored_narrow, Bfloat16, "all bfloat16 numbers"),
        (reply, Bfloat16, "server's reply"),
        (
            recorded(&[
                ("settings.dtype", "float32"),
                ("settings.kv_cache_dtype", "f16"),
            ]),
            Float16,
            "kv_cache_dtype",
        ),
        (
            recorded(&[
                ("settings.dtype", "float32"),
                ("settings.torch.matmul_precision", "high"),
            ]),
            Float16,
            "high",
        ),
        (
            with_facts(BFLOAT16.run(1), &[("settings.dtype", "float32")]),
            Bfloat16,
            "inferred",
        ),
    ];
    for (run, precision, why) in cases {
        let limit = verify(&run, &run).limit.unwrap();
        assert!(
            limit.precision == Some(precision) && limit.why.contains(why),
            "{limit:?}"
        );
    }
    expect(&verify(&FLOAT32.run(1), &BFLOAT16.run(1)), "drift", "");
    expect(&verify(&BFLOAT16.run(1), &FLOAT32.run(1)), "consistent", "");
}

#[test]
fn a_server_that_names_no_engine_gets_a_wider_limit() {
    let noisy = Engine {
        noise: 0.09,
        ..BFLOAT16
    };
    let mut reply = noisy.run(1);
    reply.manifest.producer = PRODUCER_REPLY.to_owned();
    expect(&verify(&reply, &noisy.run(2)), "consistent", "");
    expect(
        &verify(
            &with_facts(reply, &[("engine.name", "vllm")]),
            &noisy.run(2),
        ),
        "drift",
        "",
    );
}

#[test]
fn round_numbers_are_not_taken_for_rounding() {
    let made_up = |offset: f64| {
        let row = |index: u32| {
            let best = -0.5 - f64::from(index) * 0.25 + offset;
            json!({"token_ids": [1], "logprobs": [best], "top_logprobs": [[[1, best], [2, best - 1.0], [3, best - 2.0]]]})
        };
        parse(Value::Array((0..20).map(row).collect()))
    };
    expect(&verify(&made_up(0.0), &made_up(0.01)), "drift", "");
}

#[test]
fn printing_few_decimals_is_not_drift() {
    let run = bare(&FLOAT32.run(1));
    let printed = each_edited(&run, |row| {
        row.logprobs = Some(
            row.scores()
                .map(|score| (score.value() * 1e3).round() / 1e3)
                .collect(),
        );
    });
    expect(&verify(&run, &printed), "consistent", "");
}

#[test]
fn a_candidate_cannot_widen_its_limit_by_coarse_rounding() {
    let float16 = Engine {
        noise: 0.006,
        step: 1.0 / 64.0,
        ..FLOAT32
    };
    expect(&verify(&float16.run(1), &BFLOAT16.run(2)), "drift", "");
    expect(
        &verify(
            &BFLOAT16.run(1),
            &Engine {
                step: 1.0,
                ..BFLOAT16
            }
            .run(2),
        ),
        "drift",
        "",
    );
}

#[test]
fn repeats_can_tighten_or_widen_the_limit() {
    let measured = |a: Engine, b: Engine| {
        let report = compare(
            &a.run(1),
            &b.run(3),
            &Options {
                noise: &[a.run(2)],
                ..Options::default()
            },
        );
        assert_eq!(report.limit.as_ref().unwrap().kind, LimitKind::Measured);
        (verify(&a.run(1), &b.run(3)).verdict, report.verdict)
    };
    let (noisy, subtle) = (
        Engine {
            noise: 0.2,
            ..BFLOAT16
        },
        Engine {
            noise: 0.078,
            ..BFLOAT16
        },
    );
    assert_eq!(
        measured(BFLOAT16, BFLOAT16),
        (Verdict::Consistent, Verdict::Consistent)
    );
    assert_eq!(
        measured(
            Engine {
                noise: 0.03,
                ..BFLOAT16
            },
            subtle
        ),
        (Verdict::Consistent, Verdict::Drift)
    );
    assert_eq!(
        measured(noisy, noisy),
        (Verdict::Drift, Verdict::Consistent)
    );

    let recorded = Run {
        repeats: vec![noisy.run(2)],
        ..noisy.run(1)
    };
    expect(&verify(&recorded, &noisy.run(3)), "consistent", "measured");
}

#[test]
fn identical_broken_or_unrelated_repeats_measure_nothing() {
    let a = BFLOAT16.run(1);
    let wild = Engine {
        noise: 3.0,
        ..BFLOAT16
    }
    .run(2);
    let broken = edited(&wild, |rows| edit_value(&mut rows[0], 1, |_| f64::NAN));
    for (repeat, remark) in [
        (a.clone(), "bit-identical"),
        (broken, "NaN"),
        (Run::default(), "no scored token"),
    ] {
        let report = compare(
            &a,
            &BFLOAT16.run(3),
            &Options {
                noise: &[repeat],
                ..Options::default()
            },
        );
        expect(&report, "consistent", "bfloat16 noise");
        assert!(
            report.findings[0].message.contains(remark),
            "{:?}",
            report.findings
        );
    }
}

#[test]
fn a_tolerance_bounds_each_scored_token() {
    let within = |tolerance, a: Value, b: Value| {
        let options = Options {
            tolerance: Some(tolerance),
            ..Options::default()
        };
        compare(&parse(json!([a])), &parse(json!([b])), &options).verdict == Verdict::Consistent
    };
    let tokens = |last: f64| json!({"logprobs": [-1.0, -1.0, last]});
    assert!(
        within(0.25, tokens(-1.0), tokens(-1.25)) && !within(0.24, tokens(-1.0), tokens(-1.25))
    );
    assert!(!within(0.0, tokens(-1.0), tokens(-1.000_001)));
    let sum = |value: f64, count: Option<u32>| json!({"logprob_sum": value, "token_count": count});
    assert!(
        within(0.15, sum(-9.0, Some(4)), sum(-9.5, Some(4)))
            && !within(0.15, sum(-9.0, None), sum(-9.5, None))
    );
}
