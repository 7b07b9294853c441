//! What passes a gate, and what each failure says.

use ledger_schemas::{Decision, Finding, Outcome, ReadoutsSummary, Status};
use serde_json::json;

use super::*;
use crate::judge;

#[track_caller]
fn fails(run: &Run, id: &str, place: &str) {
    let gated = judge(run, false);
    let first = &gated.findings[0];
    assert!(
        gated.decision == Decision::Fail && first.id == id && first.message.contains(place),
        "{gated:?}"
    );
}

#[track_caller]
fn passes(rows: Value) {
    let gated = judge(&parse(rows), true);
    assert!(
        gated.decision == Decision::Pass && !gated.claimed,
        "{:?}",
        gated.findings
    );
}

#[test]
fn a_value_that_is_not_real_fails_at_its_place() {
    let faults = [
        (json!("NaN"), "non-finite"),
        (json!("-Infinity"), "non-finite"),
        (json!(-9999.0), "sentinel"),
        (json!(-3.402_823_466_385_288_6e38), "sentinel"),
        (json!(null), "null-score"),
        (json!(0.01), "positive-logprob"),
    ];
    for (value, id) in faults {
        let sound = json!({"id": "a", "logprobs": [-1.0]});
        fails(
            &parse(json!([sound, {"id": "b", "logprobs": [-1.0, value]}])),
            id,
            "position 1 of b",
        );
        fails(
            &parse(json!([sound, {"id": "b", "logprob_sum": value}])),
            id,
            "summed score of b",
        );
    }
}

#[test]
fn only_a_token_without_context_may_be_null() {
    passes(json!([{"token_ids": [1, 2], "logprobs": [null, -2.0]}]));
    fails(
        &parse(json!([{"prompt_token_ids": [7], "logprobs": [null, -2.0]}])),
        "null-score",
        "position 0",
    );
    fails(
        &parse(json!([{"origin": "generated", "logprobs": [null, -2.0]}])),
        "null-score",
        "position 0",
    );
    fails(
        &parse(json!([{"logprobs": [-1.0]}, {"logprobs": [null]}])),
        "null-score",
        "row 2",
    );
}

#[test]
fn alternatives_may_be_masked_but_not_broken() {
    let row = |other: Value| json!([{"logprobs": [0.0], "top_logprobs": [[[1, 0.0], [2, other]]]}]);
    passes(row(json!(-9999.0)));
    passes(row(json!("-Infinity")));
    fails(&parse(row(json!("NaN"))), "bad-alternative", "position 0");
}

#[test]
fn zeros_need_support() {
    let zeros = |count: usize| [vec![-0.5], vec![0.0; count]].concat();
    let listed = |count: usize, list: Value| [vec![json!([[1, -0.5]])], vec![list; count]].concat();
    passes(json!([{"logprobs": zeros(15)}]));
    passes(
        json!([{"logprobs": zeros(99), "top_logprobs": listed(99, json!([[1, 0.0], [2, -19.0]]))}]),
    );
    passes(json!([{"logprobs": zeros(99), "meaning": "processed"}]));
    let saturated = [zeros(99), vec![-2.4e-7]].concat();
    passes(json!([{"logprobs": saturated}]));
    fails(
        &parse(json!([{"logprobs": zeros(16)}])),
        "placeholder",
        "from position 1",
    );
    fails(
        &parse(json!([{"logprobs": zeros(7), "top_logprobs": listed(7, json!([]))}])),
        "placeholder",
        "7 logprobs",
    );
    let contradicted =
        json!([{"logprobs": zeros(7), "top_logprobs": listed(7, json!([[1, -0.7], [2, -1.0]]))}]);
    fails(&parse(contradicted), "placeholder", "7 logprobs");
    fails(
        &parse(Value::Array(vec![json!({"logprobs": [0.0]}); 20])),
        "placeholder",
        "every sequence",
    );
    fails(
        &parse(json!([{"logprobs": vec![-11.93; 20]}])),
        "placeholder",
        "very low",
    );
}

#[test]
fn missing_rows_and_values_fail() {
    let sound = json!({"id": "a", "token_ids": [1], "logprobs": [-1.0]});
    fails(
        &parse(json!([sound, {"id": "b", "error": "HTTP 500"}])),
        "missing-rows",
        "b, HTTP 500",
    );
    fails(
        &parse(json!([sound, {"id": "b", "token_ids": [1], "logprobs": null}])),
        "unscored-output",
        "b",
    );
    fails(
        &parse(json!([sound, {"id": "b", "token_ids": [], "logprobs": []}])),
        "missing-rows",
        "b",
    );
    fails(
        &parse(json!([{"token_ids": [1, 2], "logprobs": [-1.0]}])),
        "lengths",
        "2 token ids and 1 logprob",
    );
    fails(
        &parse(json!([{"id": "b", "error": "refused"}])),
        "failed",
        "every request",
    );
    // Another stage of the run, and a model that stopped at once.
    passes(
        json!([sound, {"id": "b", "text": "yes"}, {"id": "d", "text": ""}, {"id": "c", "logprobs": [], "finish_reason": "stop"}]),
    );
}

#[test]
fn a_metric_may_be_positive_but_must_be_finite() {
    let rows = |value: Value| json!([{"logprobs": [-1.0]}, {"id": "mae", "meaning": "metric", "logprob_sum": value}]);
    passes(rows(json!(4.5)));
    fails(&parse(rows(json!("Infinity"))), "non-finite", "mae");
}

#[test]
fn the_manifest_can_fail_sound_scores() {
    let with = |edit: fn(&mut Run)| {
        let mut run = FLOAT32.run(1);
        edit(&mut run);
        run
    };
    fails(
        &with(|run| run.manifest.outcome = Outcome::ended(Status::Failed, "exit code 3")),
        "failed",
        "exit code 3",
    );
    fails(
        &with(|run| run.manifest.claims.extend([("passed".to_owned(), false)])),
        "claim",
        "passed = false",
    );
    fails(
        &with(|run| {
            run.manifest
                .notes
                .push(Finding::failure("result", "mae is NaN"))
        }),
        "result",
        "mae",
    );
    let uncaptured = with(|run| run.manifest.capture_failures.push("beam search".to_owned()));
    assert_eq!(judge(&uncaptured, false).decision, Decision::Unchecked);
}

#[test]
fn no_scores_pass_only_on_a_claim() {
    let decide = |run: &Run| {
        [false, true]
            .map(|require| judge(run, require))
            .map(|gated| (gated.decision, gated.claimed))
    };
    let unchecked = (Decision::Unchecked, false);
    let mut run = parse(json!([{"text": "yes"}]));
    assert_eq!(decide(&run), [unchecked; 2]);
    run.manifest.claims.insert("finite_scores".to_owned(), true);
    assert_eq!(decide(&run), [(Decision::Pass, true), unchecked]);
    run.readouts = parse(json!([{"logprobs": [null, null]}])).readouts;
    assert_eq!(decide(&run), [unchecked; 2]);
}

#[test]
fn withheld_scores_are_unchecked_unless_the_entry_counts_a_fault() {
    let withheld = |value: Value| {
        let mut run = parse(json!([{"logprobs": [value]}]));
        run.manifest.readouts = Some(ReadoutsSummary::of(run.sequences()));
        Run {
            readouts: Readouts::Withheld("too large for git".to_owned()),
            ..run
        }
    };
    assert_eq!(
        judge(&withheld(json!(-1.0)), false).decision,
        Decision::Unchecked
    );
    fails(&withheld(json!("NaN")), "non-finite", "1 value");
}

#[test]
fn a_list_of_the_token_itself_does_not_support_a_zero() {
    let row = |zeros: usize, first: f64| {
        let logprobs = [vec![first], vec![0.0; zeros]].concat();
        let lists: Vec<_> = logprobs
            .iter()
            .map(|logprob| json!([[1, logprob]]))
            .collect();
        json!([{"logprobs": logprobs, "top_logprobs": lists}])
    };
    fails(&parse(row(32, -0.5)), "placeholder", "32 logprobs");
    passes(row(15, -0.5));
    passes(row(32, -2.4e-7));
}

#[test]
fn graded_rows_are_scores_to_check() {
    passes(json!([{"id": "a/f1", "meaning": "metric", "logprob_sum": 0.9}]));
}

#[test]
fn a_policy_that_asks_for_no_scores_excuses_no_failed_capture() {
    let options = crate::GateOptions {
        scores_optional: true,
        ..Default::default()
    };
    let mut run = Run::default();
    assert_eq!(crate::check_run(&run, &options).decision, Decision::Pass);
    run.manifest.capture_failures.push("beam search".to_owned());
    assert_eq!(
        crate::check_run(&run, &options).decision,
        Decision::Unchecked
    );
}
