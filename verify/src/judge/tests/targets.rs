//! Values beside the scored tokens: those that the caller named, and tool calls.

use ledger_schemas::{Decision, Verdict};
use serde_json::json;

use super::*;

/// Twenty rows, the last of which has `last` as its named tokens.
fn named(last: Value) -> Run {
    let row = |index: u32| {
        let targets = if index == 19 {
            last.clone()
        } else {
            json!([[30, -5.5], [31, -7.0]])
        };
        json!({"id": index.to_string(), "prompt_token_ids": [3, index], "token_ids": [7], "logprobs": [-0.25], "alternatives": "named", "top_logprobs": [targets]})
    };
    recorded_as(parse(Value::Array((0..20).map(row).collect())), "bfloat16")
}

fn usual() -> Run {
    named(json!([[30, -5.5], [31, -7.0]]))
}

#[test]
fn each_named_token_is_a_scored_value() {
    let moved_together = |by: f64| named(json!([[30, -5.5 - by], [31, -7.0 - by]]));
    expect(&verify(&usual(), &moved_together(0.1)), "consistent", "");
    expect(
        &verify(&usual(), &moved_together(3.0)),
        "drift",
        "named token",
    );
    let within = |tolerance| Options {
        tolerance: Some(tolerance),
        ..Options::default()
    };
    expect(
        &compare(&usual(), &moved_together(0.1), &within(0.11)),
        "consistent",
        "",
    );
    expect(
        &compare(&usual(), &moved_together(0.1), &within(0.09)),
        "drift",
        "in 19",
    );
}

#[test]
fn other_named_tokens_are_other_inputs_and_fewer_are_missing() {
    let report = verify(&usual(), &named(json!([[30, -5.5], [99, -7.0]])));
    expect(&report, "drift", "other tokens were named in 1 of 20");
    assert_eq!(first_cause(&report), "prompts");
    expect(
        &verify(&usual(), &named(json!([[30, -5.5]]))),
        "inconclusive",
        "19",
    );
    expect(
        &verify(
            &each_edited(&usual(), |row| row.top_logprobs = None),
            &usual(),
        ),
        "inconclusive",
        "only one side",
    );
    // An engine may list the scored token beside them.
    expect(
        &verify(
            &usual(),
            &named(json!([[7, -0.25], [30, -5.5], [31, -7.0]])),
        ),
        "identical",
        "",
    );
}

#[test]
fn a_named_token_must_have_a_real_score() {
    for value in [
        json!("-Infinity"),
        json!("NaN"),
        json!(null),
        json!(-9999.0),
    ] {
        let run = named(json!([[30, -5.5], [31, value]]));
        assert_eq!(crate::judge(&run, false).decision, Decision::Fail);
        expect(
            &verify(&usual(), &run),
            "invalid",
            "named token at position 0 of 19",
        );
    }
}

#[test]
fn named_tokens_need_no_scored_token_beside_them() {
    let run = |logprob: f64| {
        parse(json!([{"id": "a", "alternatives": "named", "top_logprobs": [[[30, logprob]]]}]))
    };
    assert_eq!(verify(&run(-2.0), &run(-2.0)).verdict, Verdict::Identical);
    assert_eq!(verify(&run(-2.0), &run(-9.0)).verdict, Verdict::Drift);
}

#[test]
fn another_tool_call_is_another_output() {
    let reply = |calls: Option<&str>, reason: &str, temperature: f64| {
        let mut run = parse(
            json!([{"id": "a", "tokens": ["ok"], "logprobs": [-0.5], "finish_reason": reason, "sampling": {"temperature": temperature}}]),
        );
        if let Some(calls) = calls {
            run = each_edited(&run, |row| {
                drop(row.extra.insert("tool_calls".to_owned(), calls.into()))
            });
        }
        run
    };
    let a = reply(Some("read(a.txt)"), "tool_calls", 0.0);
    expect(&verify(&a, &a), "identical", "");
    let report = verify(&a, &reply(Some("delete(a.txt)"), "tool_calls", 0.0));
    expect(&report, "drift", "1 of 1 output changed");
    assert!(
        report.detail.worst[0]
            .text_diff
            .as_ref()
            .unwrap()
            .contains("+delete(a.txt)")
    );
    expect(&verify(&a, &reply(None, "stop", 0.0)), "drift", "");
    // An older reader left the calls out.
    expect(
        &verify(&reply(None, "tool_calls", 0.0), &a),
        "identical",
        "",
    );
    expect(
        &verify(
            &reply(Some("x"), "tool_calls", 1.0),
            &reply(Some("y"), "tool_calls", 1.0),
        ),
        "inconclusive",
        "random",
    );
}
