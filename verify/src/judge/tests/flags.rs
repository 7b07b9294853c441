//! What the flags and the policy decide.

use ledger_schemas::{Decision, Verdict};
use serde_json::json;

use super::*;

fn decision(a: &Run, b: &Run, options: Options<'_>) -> Decision {
    compare(a, b, &options).decision
}

fn strict() -> Options<'static> {
    Options {
        strict: true,
        ..Options::default()
    }
}

fn expect_change() -> Options<'static> {
    Options {
        expect_change: true,
        ..Options::default()
    }
}

#[test]
fn strict_does_not_pass_a_material_fact_that_one_side_lacks() {
    let plain = FLOAT32.run(1);
    let mut foreign = plain.clone();
    foreign.manifest.producer = "another program".to_owned();
    let with = |path| with_facts(plain.clone(), &[(path, "x")]);
    for (a, b) in [(&with("model.id"), &foreign), (&foreign, &with("model.id"))] {
        assert_eq!(decision(a, b, Options::default()), Decision::Pass);
        assert_eq!(decision(a, b, strict()), Decision::Unchecked);
    }
    for path in [
        "result.accuracy",
        "host.name",
        "os.name",
        "measurement.latency",
    ] {
        assert_eq!(
            decision(&with(path), &foreign, strict()),
            Decision::Pass,
            "{path}"
        );
    }

    let mut unknown = plain.clone();
    unknown.manifest.facts.set_unknown("gpu.driver", "it hung");
    assert_eq!(
        decision(&with("gpu.driver"), &unknown, strict()),
        Decision::Unchecked
    );
    assert_eq!(
        decision(
            &unknown,
            &unknown,
            Options {
                exact: true,
                ..strict()
            }
        ),
        Decision::Pass
    );
}

#[test]
fn a_change_of_precision_alone_is_not_the_change_that_was_expected() {
    let base = with_facts(FLOAT32.run(1), &[("settings.dtype", "float32")]);
    let half = |engine: Engine| with_facts(engine.run(2), &[("settings.dtype", "bfloat16")]);
    let report = compare(&base, &half(BFLOAT16), &expect_change());
    expect(&report, "drift", "a change of precision");
    assert_eq!(report.decision, Decision::Fail);
    let adapted = half(Engine {
        noise: 0.5,
        ..BFLOAT16
    });
    assert_eq!(decision(&base, &adapted, expect_change()), Decision::Pass);
    // At one precision, an adapter that moves the values less than bfloat16 would is still a change.
    let subtle = Engine {
        noise: 0.01,
        ..FLOAT32
    }
    .run(2);
    assert_eq!(decision(&base, &subtle, expect_change()), Decision::Pass);

    let said = |text, dtype| {
        with_facts(
            parse(json!([{"id": "a", "text": text}])),
            &[("settings.dtype", dtype)],
        )
    };
    assert_eq!(
        decision(
            &said("yes", "float32"),
            &said("no", "float32"),
            expect_change()
        ),
        Decision::Pass
    );
    assert_eq!(
        decision(
            &said("yes", "float32"),
            &said("no", "bfloat16"),
            expect_change()
        ),
        Decision::Unchecked
    );
}

#[test]
fn allowed_changes_excuse_facts_and_never_values() {
    let allowing = |pattern: &str| Options {
        allowed_changes: Some(vec![pattern.to_owned()]),
        ..Options::default()
    };
    let run =
        |run: Run, version| with_facts(run, &[("packages.torch", version), ("model.id", "m")]);
    let (a, b) = (run(Run::default(), "2.1"), run(Run::default(), "2.2"));
    for pattern in ["packages.*", "environment"] {
        expect(
            &compare(&a, &b, &allowing(pattern)),
            "consistent",
            "1 allowed change",
        );
    }
    expect(
        &compare(&a, &b, &allowing("gpu.*")),
        "drift",
        "1 material fact",
    );
    let (a, b) = (run(FLOAT32.run(1), "2.1"), run(BFLOAT16.run(1), "2.2"));
    expect(&compare(&a, &b, &allowing("*")), "drift", "past the limit");
}

#[test]
fn a_column_that_was_not_understood_keeps_equal_values_from_being_identical() {
    let run = |seed, digest| with_facts(FLOAT32.run(seed), &[("residue.rows.label", digest)]);
    assert_eq!(
        verify(&run(1, "aa"), &run(1, "aa")).verdict,
        Verdict::Identical
    );
    expect(
        &verify(&run(1, "aa"), &run(1, "bb")),
        "inconclusive",
        "residue.rows.label",
    );
    // Beside values that moved, a column may well follow them.
    assert_eq!(
        verify(&run(1, "aa"), &run(2, "bb")).verdict,
        Verdict::Consistent
    );
}

#[test]
fn an_optional_result_may_be_nan_or_false() {
    let mut run = parse(
        json!([{"logprobs": [-1.0]}, {"id": "a/bleu", "meaning": "metric", "logprob_sum": "NaN"}]),
    );
    run.manifest.claims.insert("checks.warm".to_owned(), false);
    let note =
        ledger_schemas::Finding::failure("non-finite", "result.qa.f1 is NaN").about("result.qa.f1");
    run.manifest.notes.push(note);
    let names = ["bleu", "warm", "qa.*"].map(str::to_owned);
    let both = |optional: &[String]| {
        let gated = crate::check_run(
            &run,
            &crate::GateOptions {
                optional,
                ..Default::default()
            },
        );
        let options = Options {
            optional: optional.to_vec(),
            ..Options::default()
        };
        (gated.decision, compare(&run, &run, &options).verdict)
    };
    assert_eq!(both(&names), (Decision::Pass, Verdict::Identical));
    for left_out in 0..names.len() {
        let mut fewer = names.to_vec();
        fewer.remove(left_out);
        assert_eq!(both(&fewer), (Decision::Fail, Verdict::Invalid));
    }
    // A logprob is no result.
    let broken = parse(json!([{"id": "a", "logprobs": ["NaN"]}]));
    let options = Options {
        optional: vec!["*".to_owned()],
        ..Options::default()
    };
    assert_eq!(
        compare(&broken, &broken, &options).verdict,
        Verdict::Invalid
    );
}
