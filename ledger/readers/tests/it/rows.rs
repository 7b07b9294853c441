//! Home-made files of scores.

use ledger_schemas::{FieldHints, Level, Meaning, Status, Token};
use serde_json::json;

use crate::samples::LAYOUTS;
use crate::{assert_outlines, fact, note, outline, read, read_fixture, try_read_with};

#[test]
fn the_same_scores_are_found_in_any_layout() {
    assert_outlines(
        &LAYOUTS
            .iter()
            .map(|layout| (*layout, "a [-0.5, -1.5]; b [-2.5]"))
            .collect::<Vec<_>>(),
    );
}

#[test]
fn rows_are_named_by_what_tells_them_apart() {
    assert_outlines(&[
        (
            r#"[{"doc_id":1,"task":"x","ll":-1},{"doc_id":1,"task":"y","ll":-2}]"#,
            "1/x [-1.0]; 1/y [-2.0]",
        ),
        (
            r#"[{"id":"a","seed":1,"logprobs":[-1]},{"id":"a","seed":2,"logprobs":[-2]}]"#,
            "a/1 [-1.0]; a/2 [-2.0]",
        ),
        (
            r#"[{"id":"a","outputs":[{"text":"x"},{"text":"y"}]},{"id":"b","outputs":["z"]}]"#,
            r#"a [] "x"; a#1 [] "y"; b [] "z""#,
        ),
        (
            r#"[{"id":1,"chosen":{"logp":-1},"rejected":{"logp":-2}},{"id":2,"chosen":{"logp":-3},"rejected":{"logp":-4}}]"#,
            "1/chosen.logp [-1.0]; 1/rejected.logp [-2.0]; 2/chosen.logp [-3.0]; 2/rejected.logp [-4.0]",
        ),
        (
            r#"[{"id":1,"logprobs":{"A":-1,"B":-2}},{"id":2,"logprobs":{"A":-3,"B":-4}}]"#,
            "1/logprobs.A [-1.0]; 1/logprobs.B [-2.0]; 2/logprobs.A [-3.0]; 2/logprobs.B [-4.0]",
        ),
        (
            r#"[{"id":1,"choices":[{"text":"x","logprob":-1},{"text":"y","logprob":-2}]},{"id":2,"choices":[{"text":"x","logprob":-3}]}]"#,
            r#"1 [-1.0] "x"; 1#1 [-2.0] "y"; 2 [-3.0] "x""#,
        ),
        (
            r#"[{"request_id":"0d4c9a52-6f0e-4f0c-9d1e-3b8f6a7c2e11","prompt":"p","response":"x"},
            {"request_id":"7b1e2f60-1a2b-4c3d-8e4f-5a6b7c8d9e0f","prompt":"q","response":"y"}]"#,
            r#"- [] "x"; - [] "y""#,
        ),
        (
            r#"{"sets":{"x":{"rows":[{"id":1,"ll":-1},{"id":2,"ll":-2}]},"y":{"rows":[{"id":1,"ll":-3}]}}}"#,
            "sets.x.rows/1 [-1.0]; sets.x.rows/2 [-2.0]; sets.y.rows/1 [-3.0]",
        ),
        (r#"{"trace_id":"a","ll_sum":-1.5}"#, "a [-1.5]"),
        (
            r#"{"config":{"model":"m"},"prompt":"p q","output":{"text":"x","logprobs":[-1.5]}}"#,
            r#"- [-1.5] "x""#,
        ),
        ("[-0.5, -1.5]", "- [-0.5, -1.5]"),
    ]);
}

#[test]
fn a_lost_value_stays_in_sight() {
    assert_outlines(&[
        (
            r#"[{"qid":"a","ll_sum":-1,"ll_mean":-1},{"qid":"b","ll_sum":null,"ll_mean":-2}]"#,
            "a [-1.0]; b [null]",
        ),
        (
            r#"[{"qid":"a","lps":[-1,NaN]},{"qid":"b","lps":null}]"#,
            "a [-1.0, NaN]; b [null]",
        ),
        (r#"[{"qid":"a","lps":[-1]},{"qid":"b"}]"#, "a [-1.0]; b []!"),
        (
            r#"[{"qid":"a","error":"timeout"},{"qid":"b","lps":[-1]}]"#,
            "a []!; b [-1.0]",
        ),
        (
            r#"[{"id":"a","logprobs":null},{"id":"b","logprobs":[-1]},{"id":"c"}]"#,
            "b [-1.0]; a []!; c []!",
        ),
        (
            r#"[{"qid":"a","lps":[0.5,1.5]},{"qid":"b","lps":[2.5]}]"#,
            "a [0.5, 1.5]; b [2.5]",
        ),
    ]);
}

#[test]
fn settings_and_aggregates_are_not_scores() {
    let files = [
        r#"{"model":"m","max_logprobs":20,"logprobs":5,"top_logprobs":20,"mean_logprob":-1.2}"#,
        r#"{"model":"m","methods":{"logprob":{"1":0.9,"2":0.8}}}"#,
        r#"{"model":"m","input":"data/in.jsonl","output":"out/b.jsonl","text":"free text"}"#,
        r#"[{"id":"a","logprob_sum_of_prior":null},{"id":"b","logprob_sum_of_prior":null},{"model":"m"}]"#,
    ];
    assert_outlines(&files.map(|file| (file, "")));
}

#[test]
fn tokens_and_alternatives_follow_their_scores() {
    let run = read(
        r#"[{"qid":1,"input_ids":[1],"answer_ids":[7],"answer_logprobs":[-1.5],"top5":[{"x":-2,"y":-1.5}],"sum_logprob":-1.5}]"#,
    );
    let [sequence] = run.sequences() else {
        panic!("{:?}", run.sequences())
    };
    assert_eq!(
        (
            sequence.prompt_token_ids.as_deref(),
            sequence.token_ids.as_deref()
        ),
        (Some(&[1][..]), Some(&[7][..]))
    );
    assert_eq!(
        sequence.top_logprobs.as_ref().unwrap().at(0).next(),
        Some((Token::Text("y"), (-1.5).into()))
    );
}

#[test]
fn other_scores_of_a_row_are_metrics_and_must_be_finite() {
    let run = read(
        r#"[{"qid":"a","ll_sum":-1,"decoy_ll_sum":-3,"gain":2},{"qid":"b","ll_sum":-2,"decoy_ll_sum":-4,"gain":NaN}]"#,
    );
    assert_eq!(outline(&run), "a [-1.0]; b [-2.0]");
    let metrics = run
        .sequences()
        .iter()
        .filter(|sequence| sequence.meaning == Some(Meaning::Metric));
    assert_eq!(
        metrics
            .map(|metric| metric.id.as_deref().unwrap())
            .collect::<Vec<_>>(),
        ["a/decoy_ll_sum", "b/decoy_ll_sum"]
    );
    assert_eq!(
        note(&run, "non-finite"),
        Some((Level::Failure, "gain is NaN in b"))
    );
}

#[test]
fn a_field_that_no_rule_knows_cannot_change_unseen() {
    let facts = |first: &str, second: &str| read(format!("[{first},{second}]")).manifest.facts;
    let (a_x, a_y) = (r#"{"id":"a","zork":"x"}"#, r#"{"id":"a","zork":"y"}"#);
    let (b_x, b_y) = (r#"{"id":"b","zork":"x"}"#, r#"{"id":"b","zork":"y"}"#);
    assert_eq!(facts(a_x, b_y), facts(b_y, a_x));
    assert_ne!(facts(a_x, b_y), facts(a_y, b_x));
}

#[test]
fn rows_of_two_models_are_pointed_out() {
    let run =
        read(r#"[{"id":1,"model":"m","logprobs":[-1]},{"id":2,"model":"n","logprobs":[-2]}]"#);
    assert_eq!(
        note(&run, "mixed-rows"),
        Some((Level::Warning, "its rows do not share one model.id: m, n"))
    );
}

#[test]
fn hints_choose_the_id_and_the_scores() {
    let rows = r#"[{"id":1,"meta":{"case":"a"},"ll":-9,"fit":-1},{"id":2,"meta":{"case":"b"},"ll":-9,"fit":-2}]"#;
    let hints = |id: &str, score: &str| FieldHints {
        id: vec![id.into()],
        scores: vec![score.into()],
        ..FieldHints::default()
    };
    assert_eq!(
        outline(&try_read_with(rows, &hints("meta.case", "fit")).unwrap()),
        "a [-1.0]; b [-2.0]"
    );
    assert_eq!(
        note(
            &try_read_with(rows, &hints("case_id", "fit")).unwrap(),
            "no-such-field"
        )
        .unwrap()
        .0,
        Level::Warning
    );
    assert_eq!(
        note(
            &try_read_with(rows, &hints("id", "fti")).unwrap(),
            "no-such-field"
        )
        .unwrap()
        .0,
        Level::Warning
    );
}

#[test]
fn calls_are_grouped_with_cold_apart_from_warm() {
    let run = read_fixture("calls.jsonl");
    assert_eq!(
        fact(&run, "measurement.essay.warm.tokens_per_sec"),
        json!(51.0)
    );
    assert_eq!(
        fact(&run, "measurement.essay.warm.latency_ms_spread"),
        json!(300.0)
    );
    assert_eq!(
        fact(&run, "measurement.essay.cold.latency_ms"),
        json!(9000.0)
    );
    assert!(
        note(&run, "repeats-differ")
            .unwrap()
            .1
            .ends_with("1 of 2 groups: essay (198 to 256 tokens)")
    );
    assert!(
        note(&run, "empty-replies")
            .unwrap()
            .1
            .starts_with("1 of 6 replies hit the token limit, 1 of them")
    );
}

#[test]
fn a_benchmark_in_which_every_call_failed_has_failed() {
    let calls = r#"[{"latency_ms":0,"error":"refused"},{"latency_ms":0,"error":"refused"}]"#;
    for file in [calls, r#"{"completed":0,"failed":8,"mean_ttft_ms":0.0}"#] {
        assert_eq!(read(file).manifest.outcome.status, Status::Failed, "{file}");
    }
}

#[test]
fn token_ids_that_belong_to_no_sequence_are_not_lost() {
    let run = |gold: u32| {
        let row = |id| {
            format!(
                r#"{{"task":"{id}","output":"x","ll_sum":-1.5,"gold_token_ids":[{gold},{id}]}}"#
            )
        };
        read(format!("{}\n{}\n", row(1), row(2)))
    };
    assert_ne!(run(7).manifest.facts, run(8).manifest.facts);
}

#[test]
fn the_fields_that_name_rows_with_no_values_are_facts() {
    let run = |last: &str| {
        read(format!(
            "{{\"task\":\"a\",\"depth\":2}}\n{{\"task\":\"{last}\",\"depth\":2}}\n"
        ))
    };
    assert_ne!(run("b").manifest.facts, run("c").manifest.facts);
}
