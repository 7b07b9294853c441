//! Each signature is named first, in both precisions.

use ledger_schemas::Score;
use serde_json::json;

use super::*;

fn scramble_if(hit: bool, logits: &mut [f64], chance: &mut Chance) {
    if hit {
        logits
            .iter_mut()
            .for_each(|logit| *logit += 0.6 * chance.gaussian());
    }
}

#[test]
fn each_fault_is_named() {
    let faults: [(&str, Fault); 5] = [
        ("temperature", |_, _, logits, _| {
            logits.iter_mut().for_each(|logit| *logit /= 0.9)
        }),
        ("renormalised", |_, _, logits, _| logits[6..].fill(-100.0)),
        ("long-context", |_, position, logits, chance| {
            scramble_if(position >= 16, logits, chance)
        }),
        ("few-sequences", |row, _, logits, chance| {
            scramble_if(row == 3, logits, chance)
        }),
        ("diffuse", |_, _, logits, chance| {
            scramble_if(true, logits, chance)
        }),
    ];
    for engine in [FLOAT32, BFLOAT16] {
        for (id, fault) in faults {
            assert_eq!(
                first_cause(&verify(&engine.run(1), &engine.with(fault).run(2))),
                id
            );
        }
    }
}

#[test]
fn a_fault_that_spares_only_the_first_tokens_is_not_of_long_contexts() {
    let with_short_prompts = |engine: Engine| {
        each_edited(&engine.run(1), |row| {
            row.prompt_token_ids
                .iter_mut()
                .for_each(|ids| ids.truncate(1))
        })
    };
    let faulty =
        FLOAT32.with(|_, position, logits, chance| scramble_if(position >= 3, logits, chance));
    let report = verify(&with_short_prompts(FLOAT32), &with_short_prompts(faulty));
    assert_eq!(first_cause(&report), "diffuse");
}

#[test]
fn a_temperature_is_fitted_and_tied_to_its_setting() {
    let run = |engine: Engine, temperature, gpu| {
        with_facts(
            engine.run(1),
            &[
                ("settings.sampling.temperature", temperature),
                ("gpu.driver", gpu),
            ],
        )
    };
    let cooled = FLOAT32.with(|_, _, logits, _| logits.iter_mut().for_each(|logit| *logit /= 0.9));
    let cause = &verify(&run(FLOAT32, "1", "550"), &run(cooled, "0.9", "595")).causes[0];
    assert_eq!(
        cause.evidence,
        "gaps between alternatives grew by 1.111, as at temperature 0.9"
    );
    assert_eq!(cause.facts, ["settings.sampling.temperature"]);

    let cause = &verify(&FLOAT32.run(1), &cooled.run(1)).causes[0];
    assert!(cause.evidence.ends_with("no recorded change explains it"));
}

#[test]
fn a_shift_by_one_is_found_in_both_directions() {
    let a = BFLOAT16.run(1);
    let late = each_edited(&BFLOAT16.run(2), |row| {
        row.logprobs = Some(
            [Score::new(-1.0)]
                .into_iter()
                .chain(row.scores())
                .take(32)
                .collect(),
        );
    });
    assert!(
        verify(&a, &late).causes[0]
            .evidence
            .contains("one position late")
    );
    assert!(
        verify(&late, &a).causes[0]
            .evidence
            .contains("one position early")
    );
}

#[test]
fn a_silent_fall_to_bfloat16_is_named() {
    let report = verify(&FLOAT32.run(1), &BFLOAT16.run(2));
    assert_eq!(first_cause(&report), "precision");
    assert!(
        report.causes[0]
            .evidence
            .contains("steps of 0.125, as in bfloat16")
    );
}

#[test]
fn the_likeliest_change_comes_first_and_code_can_explain_anything() {
    let run = |engine: Engine, dtype, digest| {
        with_facts(
            engine.run(1),
            &[
                ("settings.dtype", dtype),
                ("code.files.eval.py", digest),
                ("model.id", digest),
            ],
        )
    };
    let report = verify(
        &run(FLOAT32, "float32", "aa"),
        &run(BFLOAT16, "bfloat16", "bb"),
    );
    assert_eq!(
        report.causes[0].facts,
        ["settings.dtype", "code.files.eval.py"]
    );
    let paths: Vec<_> = report.changes.iter().map(|change| &change.path).collect();
    assert_eq!(paths, ["settings.dtype", "code.files.eval.py", "model.id"]);
}

#[test]
fn a_tolerance_below_the_noise_is_named() {
    let options = Options {
        tolerance: Some(0.01),
        ..Options::default()
    };
    assert_eq!(
        first_cause(&compare(&BFLOAT16.run(1), &BFLOAT16.run(2), &options)),
        "rounding"
    );
}

#[test]
fn a_changed_tokenisation_is_told_from_a_changed_prompt() {
    let run = |text: &str, ids: Value| {
        parse(json!([{"id": "a", "prompt": text, "prompt_token_ids": ids, "logprobs": [-1.0]}]))
    };
    let a = run("hi there", json!([4, 5]));
    assert_eq!(
        first_cause(&verify(&a, &run("hi there", json!([4, 6, 7])))),
        "tokenisation"
    );
    assert_eq!(
        first_cause(&verify(&a, &run("<s>hi there", json!([1, 4, 5])))),
        "tokenisation"
    );
    assert_eq!(
        first_cause(&verify(&a, &run("hi you", json!([4, 8])))),
        "prompts"
    );
}

#[test]
fn prompts_that_a_new_template_rewrote_are_drift_and_not_missing() {
    let as_text = with_facts(
        parse(json!([{"id": "a", "prompt": "hi", "logprobs": [-1.0]}])),
        &[("model.chat_template", "aa")],
    );
    let as_ids = with_facts(
        parse(json!([{"id": "b", "prompt_token_ids": [1], "logprobs": [-1.0]}])),
        &[("model.chat_template", "bb")],
    );
    expect(&verify(&as_text, &as_ids), "inconclusive", "only A");

    let run = |token: u32, template| {
        let rows = parse(json!([{"prompt_token_ids": [token], "logprobs": [-1.0]}]));
        with_facts(rows, &[("model.chat_template", template)])
    };
    assert_eq!(
        verify(&run(1, "aa"), &run(2, "bb")).causes[0].facts,
        ["model.chat_template"]
    );
    expect(
        &verify(&run(1, "aa"), &run(2, "aa")),
        "inconclusive",
        "only A",
    );
}

#[test]
fn lone_tokens_are_named_however_many_sequences_have_one() {
    let engine = Engine {
        length: 96,
        ..BFLOAT16
    };
    for (rows, evidence) in [
        (1, "the token at position 47 of q0"),
        (8, "all are at position 47"),
    ] {
        let spiked = edited(&engine.run(2), |all| {
            for row in &mut all[..rows] {
                edit_value(row, 47, |value| value - 12.0);
            }
        });
        for view in [Run::clone, bare] {
            let report = compare(&view(&engine.run(1)), &view(&spiked), &as_bfloat16());
            assert_eq!(first_cause(&report), "single-token");
            assert!(
                report.causes[0].evidence.contains(evidence),
                "{:?}",
                report.causes
            );
        }
    }
}

#[test]
fn logprobs_that_truncation_cannot_give_are_not_called_renormalised() {
    let a = bare(&FLOAT32.run(1));
    let mut chance = Chance(5);
    let unrelated = each_edited(&a, |row| {
        row.logprobs = Some(
            row.scores()
                .map(|_| -5.0 - 10.0 * chance.uniform())
                .collect(),
        )
    });
    assert_eq!(first_cause(&verify(&a, &unrelated)), "unrelated");
    let lowered = each_edited(&a, |row| {
        row.logprobs = Some(row.scores().map(|score| score.value() - 6.0).collect())
    });
    assert_eq!(first_cause(&verify(&a, &lowered)), "diffuse");
    let truncated = bare(
        &FLOAT32
            .with(|_, _, logits, _| logits[6..].fill(-100.0))
            .run(2),
    );
    assert_eq!(first_cause(&verify(&a, &truncated)), "renormalised");
}

#[test]
fn a_coarser_precision_is_no_cause_of_more_than_its_noise() {
    let broken = recorded_as(
        Engine {
            noise: 0.6,
            ..BFLOAT16
        }
        .run(2),
        "bfloat16",
    );
    let report = verify(&recorded_as(FLOAT32.run(1), "float32"), &broken);
    assert_eq!(first_cause(&report), "diffuse");
    assert_eq!(report.causes.len(), 1);
}

#[test]
fn one_gap_is_no_evidence_of_a_temperature() {
    let run = |best: f64, second: f64| {
        let row = json!({"token_ids": [1], "logprobs": [best], "top_logprobs": [[[1, best], [2, second]]]});
        recorded_as(parse(json!([row])), "float32")
    };
    assert_eq!(
        first_cause(&verify(&run(-0.51, -1.23), &run(-0.22, -2.37))),
        "unexplained"
    );
}

#[test]
fn where_no_signature_fits_the_report_says_so() {
    let run = |logprob: f64| parse(json!([{"logprobs": [-1.0, -2.0, logprob]}]));
    let report = verify(&run(-3.0), &run(-13.0));
    assert_eq!(first_cause(&report), "unexplained");
}
