//! The rows of the verdict table, and every known way to a false pass.

use ledger_schemas::{Decision, Outcome, PRODUCER_LOCK, Status, Verdict};
use serde_json::json;

use super::*;

fn outputs(text: &str, sampling: Value) -> Run {
    parse(json!([{"id": "a", "text": "yes"}, {"id": "b", "text": text, "sampling": sampling}]))
}

#[test]
fn a_run_is_identical_to_itself_in_any_order() {
    let run = BFLOAT16.run(1);
    expect(
        &verify(&run, &edited(&run, |rows| rows.reverse())),
        "identical",
        "512 values",
    );
    let unnamed = each_edited(&run, |row| row.id = None);
    expect(
        &verify(&run, &edited(&unnamed, |rows| rows.reverse())),
        "identical",
        "512 values",
    );
}

#[test]
fn the_numbers_are_those_of_the_scored_tokens() {
    let a = parse(json!([{"logprobs": [-1.0, -2.0, -3.0, -4.0]}]));
    let numbers = verify(&a, &parse(json!([{"logprobs": [-1.0, -2.25, -2.5, -4.0]}]))).numbers;
    assert_eq!(
        (numbers.compared, numbers.differing, numbers.coverage),
        (4, 2, Some(1.0))
    );
    assert_eq!(
        [
            numbers.mean_abs_delta,
            numbers.p99_abs_delta,
            numbers.max_abs_delta
        ],
        [0.1875, 0.5, 0.5].map(Some)
    );
}

#[test]
fn kl_is_over_the_shared_alternatives_and_the_rest() {
    let run = |p: f64, q: f64| {
        parse(json!([{"logprobs": [p.ln()], "top_logprobs": [[[1, p.ln()], [2, q.ln()]]]}]))
    };
    let numbers = verify(&run(0.5, 0.3), &run(0.25, 0.35)).numbers;
    let expected = 0.5 * 2f64.ln() + 0.3 * (0.3f64 / 0.35).ln() + 0.2 * 0.5f64.ln();
    assert!((numbers.topk_kl.unwrap() - expected).abs() < 1e-6);
    assert_eq!(numbers.top1_agreement, Some(0.0));
}

#[test]
fn one_float_printed_in_two_ways_is_one_value() {
    let run = |value: f64| parse(json!([{"logprobs": [value]}]));
    expect(
        &verify(&run(-0.1), &run(f64::from(-0.1f32))),
        "identical",
        "",
    );
    expect(
        &verify(&run(-0.100_000_000_1), &run(f64::from(-0.1f32))),
        "consistent",
        "",
    );
}

#[test]
fn nothing_against_nothing_is_no_pass() {
    expect(
        &verify(&Run::default(), &Run::default()),
        "inconclusive",
        "share no known fact",
    );
    let nulls = parse(json!([{"id": "a", "token_ids": [1, 2], "logprobs": [null, null]}]));
    expect(&verify(&nulls, &nulls), "inconclusive", "null");
    let empty = parse(json!([{"id": "a", "token_ids": [], "logprobs": []}]));
    expect(&verify(&empty, &empty), "inconclusive", "");
    let unscored = parse(json!([{"id": "a", "origin": "forced", "token_ids": [1]}]));
    expect(&verify(&unscored, &unscored), "inconclusive", "");
}

#[test]
fn without_values_the_facts_decide() {
    let run = |version| {
        with_facts(
            Run::default(),
            &[("packages.torch", version), ("model.id", "m")],
        )
    };
    expect(
        &verify(&run("2.1"), &run("2.1")),
        "consistent",
        "no number was compared",
    );
    expect(
        &verify(&run("2.1"), &run("2.2")),
        "drift",
        "1 material fact changed",
    );
}

#[test]
fn a_lock_is_compared_by_facts_whatever_the_run_holds() {
    let mut lock = with_facts(Run::default(), &[("packages.torch", "2.1")]);
    lock.manifest.producer = PRODUCER_LOCK.to_owned();
    expect(
        &verify(
            &lock,
            &with_facts(FLOAT32.run(1), &[("packages.torch", "2.1")]),
        ),
        "consistent",
        "no number",
    );
    expect(
        &verify(
            &lock,
            &with_facts(FLOAT32.run(1), &[("packages.torch", "2.2")]),
        ),
        "drift",
        "no number",
    );
    assert_eq!(verify(&lock, &FLOAT32.run(1)).numbers.sequences.only_b, 0);
}

#[test]
fn equal_faults_on_both_sides_are_invalid() {
    let broken = edited(&FLOAT32.run(1), |rows| {
        edit_value(&mut rows[3], 7, |_| f64::NAN)
    });
    expect(&verify(&broken, &broken), "invalid", "position 7 of q3");
    let mut failed = FLOAT32.run(1);
    failed.manifest.outcome = Outcome::ended(Status::Killed, "out of memory");
    expect(
        &verify(&FLOAT32.run(1), &failed),
        "invalid",
        "B: the run was killed",
    );
}

#[test]
fn what_is_missing_is_inconclusive() {
    let run = FLOAT32.run(1);
    let mut withheld = run.clone();
    withheld.readouts = Readouts::Withheld("private".to_owned());
    let mut uncaptured = run.clone();
    uncaptured
        .manifest
        .capture_failures
        .push("beam search".to_owned());
    let mut short_count = run.clone();
    short_count.manifest.expected_sequences = Some(17);
    let cut = Engine {
        length: 20,
        ..FLOAT32
    }
    .sequence(0, &mut Chance(0));
    let cases = [
        (Run::default(), "has values"),
        (withheld, "withheld"),
        (uncaptured, "beam search"),
        (short_count, "16 of the 17"),
        (edited(&run, |rows| rows.truncate(15)), "1 sequence (q15)"),
        (
            edited(&run, |rows| rows[2].error = Some("timeout".to_owned())),
            "q2, timeout",
        ),
        (edited(&run, |rows| rows[2].logprobs = None), "q2"),
        (each_edited(&run, |row| row.logprobs = None), "has values"),
        (edited(&run, |rows| rows[0] = cut), "cut short in q0"),
    ];
    for (other, reason) in cases {
        expect(&verify(&run, &other), "inconclusive", reason);
        expect(&verify(&other, &run), "inconclusive", reason);
    }
}

#[test]
fn a_row_that_neither_side_scored_counts_only_if_it_is_an_output() {
    let run = |origin: &str| {
        parse(
            json!([{"origin": origin, "token_ids": [1], "logprobs": [-1.0]}, {"origin": origin, "token_ids": [2]}]),
        )
    };
    expect(
        &verify(&run("generated"), &run("generated")),
        "identical",
        "1 value, 1 output",
    );
    expect(
        &verify(&run("forced"), &run("forced")),
        "inconclusive",
        "row 2",
    );
}

#[test]
fn drift_outranks_missing_rows() {
    let drifted = edited(&BFLOAT16.run(1), |rows| rows.truncate(8));
    expect(&verify(&FLOAT32.run(1), &drifted), "drift", "");
}

#[test]
fn other_input_under_one_id_is_drift() {
    let run = FLOAT32.run(1);
    let prompt = edited(&run, |rows| {
        rows[4].prompt_token_ids.as_mut().unwrap()[2] = 9999
    });
    expect(&verify(&run, &prompt), "drift", "prompts differ in 1 of 16");
    let scored = edited(&run, |rows| rows[4].token_ids.as_mut().unwrap()[30] = 1);
    expect(&verify(&run, &scored), "drift", "other tokens were scored");
}

#[test]
fn choices_of_one_prompt_are_joined_by_their_tokens() {
    let choice = |token: u32, logprob: f64| json!({"prompt_token_ids": [5], "token_ids": [token], "logprobs": [logprob]});
    let a = parse(json!([choice(1, -0.1), choice(2, -3.0), choice(2, -3.0)]));
    expect(
        &verify(
            &a,
            &parse(json!([choice(2, -3.0), choice(2, -3.0), choice(1, -0.1)])),
        ),
        "identical",
        "3 values",
    );
    expect(
        &verify(&a, &parse(json!([choice(2, -3.0), choice(1, -0.1)]))),
        "inconclusive",
        "row 3",
    );
}

#[test]
fn other_ids_are_not_joined_by_their_order() {
    let run = |id: &str| parse(json!([{"id": id, "logprobs": [-1.0]}]));
    expect(
        &verify(&run("a"), &run("b")),
        "inconclusive",
        "only A has 1 sequence (a); only B",
    );
}

#[test]
fn equal_scores_do_not_excuse_other_alternatives() {
    let run = |second: u32, logprob: f64| {
        let top = json!([[[1, -0.5], [second, logprob], [9, -6.0]]]);
        recorded_as(
            parse(json!([{"token_ids": [1], "logprobs": [-0.5], "top_logprobs": top}])),
            "float32",
        )
    };
    expect(
        &verify(&run(2, -1.3), &run(2, -1.4)),
        "drift",
        "alternatives",
    );
    expect(
        &verify(&run(2, -1.3), &run(3, -1.3)),
        "drift",
        "alternatives",
    );
    expect(
        &verify(&run(2, -1.3), &run(2, -1.300_001)),
        "consistent",
        "scored values are equal",
    );
}

#[test]
fn longer_lists_and_a_displaced_last_entry_are_no_change() {
    let run =
        |top: Value| parse(json!([{"token_ids": [7], "logprobs": [-9.0], "top_logprobs": [top]}]));
    let a = run(json!([[1, -0.5], [2, -1.5], [3, -2.5]]));
    expect(
        &verify(
            &a,
            &run(json!([[1, -0.5], [2, -1.5], [3, -2.5], [4, -3.5]])),
        ),
        "identical",
        "",
    );
    // vLLM's chat API lists the sampled token first, in place of the last of the best.
    expect(
        &verify(&a, &run(json!([[7, -9.0], [1, -0.5], [2, -1.5]]))),
        "identical",
        "",
    );
}

#[test]
fn a_changed_output_is_drift_unless_it_was_drawn_afresh() {
    let changed = |a: Value, b: Value| verify(&outputs("4", a), &outputs("42", b));
    let random = |seed: u32| json!({"temperature": 0.7, "seed": seed});
    expect(
        &verify(&outputs("4", json!(null)), &outputs("4", json!(null))),
        "identical",
        "2 outputs",
    );
    expect(
        &changed(json!(null), json!(null)),
        "drift",
        "1 of 2 outputs changed",
    );
    expect(&changed(random(1), random(1)), "drift", "");
    expect(&changed(random(1), random(2)), "inconclusive", "seed");
    expect(
        &changed(json!({"temperature": 0.7}), json!({"temperature": 0.7})),
        "inconclusive",
        "seed",
    );
    let diff = changed(json!(null), json!(null)).detail.worst[0]
        .text_diff
        .clone()
        .unwrap();
    assert!(diff.ends_with("-4\n+42\n"), "{diff}");
}

#[test]
fn greedy_generations_may_fork_at_near_ties() {
    let greedy = Engine {
        greedy: true,
        ..BFLOAT16
    };
    let report = verify(&greedy.run(1), &greedy.run(2));
    expect(&report, "consistent", "bfloat16");
    assert!(report.numbers.sequences.forked >= 3 && report.numbers.compared < 512);
    assert!(report.numbers.first_divergence.unwrap().margin.unwrap() <= 0.25);
}

#[test]
fn passing_over_a_clear_best_token_is_drift() {
    let run = Engine {
        greedy: true,
        ..FLOAT32
    }
    .run(1);
    let strayed = edited(&run, |rows| {
        let (token, logprob) = rows[5]
            .top_logprobs
            .as_ref()
            .unwrap()
            .at(31)
            .nth(3)
            .unwrap();
        let (ledger_schemas::Token::Id(token), logprob) = (token, logprob.value()) else {
            panic!()
        };
        rows[5].token_ids.as_mut().unwrap()[31] = token;
        edit_value(&mut rows[5], 31, |_| logprob);
    });
    let report = verify(&run, &strayed);
    expect(&report, "drift", "fork in q5");
    assert_eq!(first_cause(&report), "decoding");
}

#[test]
fn a_fork_that_rounding_cannot_explain_is_no_pass() {
    let sampled = each_edited(&FLOAT32.run(1), |row| row.origin = None);
    let forked = edited(&sampled, |rows| rows[0].token_ids.as_mut().unwrap()[31] = 1);
    expect(
        &verify(&sampled, &forked),
        "inconclusive",
        "1 sequence forked",
    );
}

#[test]
fn stopping_early_is_a_fork() {
    let run = |length: usize| {
        let (tokens, logprobs) = (vec![3; length], vec![-0.01; length]);
        parse(
            json!([{"token_ids": tokens, "logprobs": logprobs, "finish_reason": "stop", "sampling": {"temperature": 0}}]),
        )
    };
    expect(
        &compare(&run(50), &run(40), &as_bfloat16()),
        "drift",
        "margin",
    );

    // An unsure token leaves room for a stop, unless the alternatives show that nothing came close.
    let unsure = |length: usize, second: f64| {
        each_edited(&run(length), |row| {
            row.logprobs = Some(vec![-1.2; length].into_iter().collect());
            row.top_logprobs = Some(Alternatives::from_ids(vec![
                [(3, -1.2), (4, second)];
                length
            ]));
        })
    };
    expect(
        &compare(&unsure(50, -1.3), &unsure(40, -1.3), &as_bfloat16()),
        "consistent",
        "",
    );
    expect(
        &compare(&unsure(50, -3.3), &unsure(40, -3.3), &as_bfloat16()),
        "drift",
        "margin",
    );
}

#[test]
fn a_fork_at_the_start_leaves_too_little() {
    let run = |first: u32, top: Value| {
        parse(
            json!([{"token_ids": [first, 5], "logprobs": [-0.7, -0.1], "top_logprobs": [top, []], "sampling": {"temperature": 0}}]),
        )
    };
    let (a, b) = (
        run(1, json!([[1, -0.7], [2, -0.72]])),
        run(2, json!([[2, -0.7], [1, -0.72]])),
    );
    expect(
        &compare(&a, &b, &as_bfloat16()),
        "inconclusive",
        "only 0 tokens",
    );
}

#[test]
fn metrics_count_towards_the_verdict_but_not_the_numbers() {
    let run = |reward: f64| {
        parse(
            json!([{"id": "a", "logprobs": [-1.0]}, {"id": "a/reward", "meaning": "metric", "logprob_sum": reward}]),
        )
    };
    let report = compare(&run(1.0), &run(0.0), &as_bfloat16());
    expect(&report, "drift", "a/reward");
    assert_eq!((report.numbers.compared, report.numbers.differing), (1, 0));
}

#[test]
fn flags_change_the_decision_and_not_the_verdict() {
    use Decision::*;
    let run =
        |engine: Engine, seed, torch| with_facts(engine.run(seed), &[("packages.torch", torch)]);
    let a = run(FLOAT32, 1, "2.1");
    let cases = [
        (a.clone(), Verdict::Identical, [Pass, Pass, Pass, Fail]),
        (
            run(FLOAT32, 1, "2.2"),
            Verdict::Identical,
            [Pass, Pass, Fail, Fail],
        ),
        (
            run(FLOAT32, 2, "2.1"),
            Verdict::Consistent,
            [Pass, Fail, Pass, Fail],
        ),
        (
            run(
                Engine {
                    noise: 0.5,
                    ..FLOAT32
                },
                2,
                "2.1",
            ),
            Verdict::Drift,
            [Fail, Fail, Fail, Pass],
        ),
        (
            edited(&a, |rows| rows.truncate(3)),
            Verdict::Inconclusive,
            [Unchecked; 4],
        ),
        (
            edited(&a, |rows| rows[0].prompt_token_ids = Some(vec![1])),
            Verdict::Drift,
            [Fail; 4],
        ),
        (
            edited(&a, |rows| edit_value(&mut rows[0], 1, |_| f64::NAN)),
            Verdict::Invalid,
            [Fail; 4],
        ),
    ];
    let flags = [
        (false, false, false),
        (true, false, false),
        (false, true, false),
        (false, false, true),
    ];
    for (b, verdict, decisions) in cases {
        for ((exact, strict, expect_change), decision) in flags.into_iter().zip(decisions) {
            let report = compare(
                &a,
                &b,
                &Options {
                    exact,
                    strict,
                    expect_change,
                    ..Options::default()
                },
            );
            assert_eq!(
                (report.verdict, report.decision),
                (verdict, decision),
                "{}",
                report.reason
            );
        }
    }
}

#[test]
fn the_plot_data_does_not_grow_with_the_runs() {
    let large = Engine {
        rows: 210,
        length: 130,
        ..BFLOAT16
    };
    let report = verify(&large.run(1), &large.run(2));
    let detail = &report.detail;
    assert!(
        detail.by_position.len() <= 100
            && detail.by_sequence.len() == 200
            && detail.histogram.len() <= 56
    );
    assert!(detail.worst.len() == 5 && detail.worst.iter().all(|worst| worst.tokens.len() <= 64));
    assert_eq!(
        detail
            .by_position
            .iter()
            .map(|band| band.count)
            .sum::<u64>(),
        report.numbers.compared
    );
    assert_eq!(
        detail.histogram.iter().map(|bin| bin.count).sum::<u64>(),
        report.numbers.differing
    );
}

/// Rows with any mixture of keys, lengths and odd values.
fn odd_row(chance: &mut Chance) -> Value {
    let mut pick = |options: Value| {
        options[(chance.uniform() * options.as_array().unwrap().len() as f64) as usize].clone()
    };
    json!({
        "id": pick(json!([null, "a", "b"])),
        "origin": pick(json!([null, "forced", "generated"])),
        "prompt_token_ids": pick(json!([null, [], [1], [1, 2]])),
        "token_ids": pick(json!([null, [], [1], [1, 2], [2, 2, 3]])),
        "tokens": pick(json!([null, null, ["é", "x"]])),
        "text": pick(json!([null, "", "é", "è"])),
        "logprobs": pick(json!([null, [], [-1.0], [null, -1e300], [0.0, -2.0], [-1.0, "NaN"], [-0.5, -0.1, -9999.0]])),
        "top_logprobs": pick(json!([null, [[]], [[[1, -1.0]]], [[[1, -800.0], [2, 0.0]], [[2, "-Infinity"]]], [[["x", -1.0]]]])),
        "meaning": pick(json!([null, null, null, "metric"])),
        "finish_reason": pick(json!([null, "stop", "length"])),
    })
}

#[test]
fn no_rows_however_odd_panic_or_drift_from_themselves() {
    let mut chance = Chance(7);
    for _ in 0..3000 {
        let [a, b] = [0; 2].map(|_| parse(json!([odd_row(&mut chance), odd_row(&mut chance)])));
        let report = verify(&a, &b);
        let tests = report.limit.iter().flat_map(|limit| &limit.tests);
        assert!(
            tests
                .clone()
                .all(|test| !test.value.is_nan() && !test.limit.is_nan()),
            "{a:?}\n{b:?}\n{tests:?}"
        );
        let itself = verify(&a, &a);
        assert!(
            !matches!(itself.verdict, Verdict::Drift),
            "{}\n{a:?}",
            itself.reason
        );
    }
}

#[test]
fn a_token_is_shown_by_its_text_where_either_side_has_it() {
    let a = parse(
        json!([{"id": "q", "token_ids": [1, 2], "tokens": ["a", "b"], "logprobs": [-1.0, -2.0]}]),
    );
    let b = parse(json!([{"id": "q", "token_ids": [1, 3], "logprobs": [-1.5, -2.0]}]));
    let shown: Vec<_> = verify(&a, &b).detail.worst[0]
        .tokens
        .iter()
        .map(|pair| pair.token_b.clone().unwrap())
        .collect();
    assert_eq!(shown, ["a", "3"]);
}
