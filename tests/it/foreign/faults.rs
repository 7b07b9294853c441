//! Each kind of file that was once misread, with the right answer.

use serde_json::{Value, json};

use super::changed;
use crate::project::TestProject;

/// The report on `text` against itself with `old` replaced by `new`, which must exit with `code`.
#[track_caller]
fn edited(text: &str, (old, new): (&str, &str), flags: &str, code: i32) -> Value {
    assert!(text.contains(old));
    let project = TestProject::new();
    project.write("a", text).write("b", text.replace(old, new));
    project.json(&format!("verify a b {flags}"), code)
}

#[track_caller]
fn gate(text: &str, code: i32) -> String {
    TestProject::new()
        .write("a", text)
        .json("gate a", code)
        .to_string()
}

fn lines(count: usize, row: impl Fn(usize) -> Value) -> String {
    (0..count)
        .map(|index| format!("{}\n", row(index)))
        .collect()
}

#[test]
fn one_word_of_a_name_hides_no_change() {
    let manifest = r#"{"model":"m","weights_url":"https://h/v1","data_file":"/d/v1/a.jsonl","window_tokens":71,
        "next_token":"Rome","scores":{"time_reasoning":0.75},"started_at":"2026-03-01T10:00:00Z"}"#;
    let cases = [
        (("h/v1", "h/v2"), "settings.weights_url"),
        (("d/v1", "d/v2"), "input.data_file"),
        (("71", "72"), "settings.window_tokens"),
        (("Rome", "Oslo"), "settings.next_token"),
        (("0.75", "0.25"), "result.scores.time_reasoning"),
    ];
    for (edit, path) in cases {
        assert_eq!(changed(&edited(manifest, edit, "", 1)), [path]);
    }
    let report = edited(manifest, ("T10", "T11"), "--strict --all", 0);
    assert_eq!(report["hidden"][0]["path"], "incidental.started_at");
}

#[test]
fn a_column_that_was_not_understood_is_no_pass() {
    let rows = lines(
        3,
        |row| json!({"id": row, "logprobs": [-0.5], "verdict_of_judge": format!("good{row}")}),
    );
    let report = edited(&rows, ("good1", "bad"), "", 3);
    assert_eq!(changed(&report), ["residue.verdict_of_judge"]);
    assert!(
        report["changes"][0]["diff"]
            .as_str()
            .unwrap()
            .contains("+1: \"bad\"")
    );

    let calls = lines(
        4,
        |call| json!({"index": call, "verses": [format!("line {}", call % 2)], "latency_ms": 9.5}),
    );
    assert_eq!(
        changed(&edited(&calls, ("line 1", "line 0"), "", 1)),
        ["residue.verses"]
    );
}

#[test]
fn a_mark_beside_equal_values_is_a_result() {
    for output in [json!({"logprobs": [-0.5]}), json!({"text": "x"})] {
        let row = |id: usize| {
            output
                .to_string()
                .replace('{', &format!("{{\"id\":{id},\"reward\":1,"))
                + "\n"
        };
        let report = edited(
            &(0..8).map(row).collect::<String>(),
            ("\"reward\":1", "\"reward\":0"),
            "",
            1,
        );
        assert_eq!(
            (&report["metrics"][0]["broke"], &report["causes"][0]["id"]),
            (&json!(8), &json!("scoring"))
        );
    }
}

#[test]
fn every_header_line_and_every_table_counts() {
    let log = lines(
        3,
        |line| json!({"event": "summary", "model": "m", "f1": 0.5 + line as f64 / 8.0}),
    );
    assert_eq!(
        changed(&edited(&log, ("0.75", "0.5"), "", 1)),
        ["result.f1#3"]
    );
    let steps: Vec<Value> = (0..20)
        .map(|step| json!({"step": step, "eval_loss": 0.5}))
        .collect();
    edited(
        &json!({"model": "m", "train_log": steps}).to_string(),
        ("0.5", "2.5"),
        "",
        1,
    );
}

#[test]
fn a_tool_call_is_an_output() {
    let reply = r#"{"type":"message","stop_reason":"tool_use","content":[{"type":"text","text":"On it"},
        {"type":"tool_use","id":"toolu_aaaaaaaa","name":"pay","input":{"amount":10}}]}"#;
    assert_eq!(edited(reply, ("10", "99"), "", 1)["verdict"], "drift");
    assert_eq!(
        edited(reply, ("aaaaaaaa", "bbbbbbbb"), "--strict", 0)["verdict"],
        "identical"
    );
}

#[test]
fn why_an_equal_output_ended_is_material() {
    let rows = lines(
        2,
        |row| json!({"id": row, "output": "x", "finish_reason": "stop"}),
    );
    assert_eq!(
        changed(&edited(&rows, ("stop", "length"), "--strict", 1)),
        ["output.finish_reason"]
    );
}

#[test]
fn logprobs_that_cover_the_prompt_too_keep_the_generated_ids() {
    let row = r#"{"0":{"user_prompt":"Hello","output_ids":[7,8],"logprobs":[-3.5,-2.5,-4.5,-0.5,-0.25]},"speed_tok_s":9.5}"#;
    assert_eq!(
        edited(row, ("[7,8]", "[7,9]"), "", 3)["numbers"]["sequences"]["forked"],
        1
    );
    let report = edited(row, ("Hello", "Goodbye"), "", 1);
    assert_eq!(
        (&report["causes"][0]["id"], &report["numbers"]["compared"]),
        (&json!("prompts"), &json!(0))
    );
}

#[test]
fn alternatives_are_checked_in_any_layout() {
    let layouts = [
        r#"{"id":1,"logprobs":[-0.5],"topk_ids":[[5,7]],"topk_logprobs":[[-0.5,-2.5]]}"#,
        r#"{"id":1,"prompt_logprobs":[-0.5],"prompt_top_logprobs":[{"a":-0.5,"b":-2.5}]}"#,
        r#"{"logprobs":[[-0.5],[-0.25]],"distributions":[[[[5,-0.5],[7,-2.5]]],[[[5,-0.25],[7,-3.5]]]]}"#,
    ];
    for layout in layouts {
        gate(layout, 0);
        assert!(
            gate(&layout.replace("-2.5", "NaN"), 1).contains("bad-alternative"),
            "{layout}"
        );
    }
}

#[test]
fn tokens_with_no_logprob_fail_the_gate() {
    let reply = r#"{"text":"x","output_ids":[7,8,9,10],"meta_info":{"finish_reason":{"type":"length"},
        "output_token_logprobs":[[-0.5,7,null]]}}"#;
    assert!(gate(reply, 1).contains("lengths"));

    let one_character_of_four_tokens = r#"{"content":"🦀","tokens":[7,8,9,10],"stop":true,"tokens_predicted":4,
        "completion_probabilities":[{"id":10,"token":"🦀","logprob":-0.5,"top_logprobs":[]}]}"#;
    gate(one_character_of_four_tokens, 0);
}

#[test]
fn what_is_no_fault_passes_the_gate() {
    // Ids under a key named for logprobs; right answers beside the scored reply; a grader's reason called `error`.
    gate(
        r#"{"id":1,"logprobs":{"token_ids":[7,8],"values":[-0.5,-1.5]}}"#,
        0,
    );
    gate(
        &lines(
            2,
            |row| json!({"id": row, "references": [{"text": "A"}], "result": {"text": "A", "logprobs": [-0.5]}}),
        ),
        0,
    );
    gate(
        &lines(
            2,
            |row| json!({"id": row, "output": "8", "success": false, "error": "the answer lacks a 9"}),
        ),
        0,
    );
}

#[test]
fn two_honest_benchmarks_agree() {
    let run = r#"{"model":"m","max_concurrency":16,"concurrency":14.37,"enable_nan_check":true,
        "ttft":{"min":0.137,"max":0.937},"queue_delay_avg":0.037}"#;
    assert_eq!(
        edited(run, ("37", "91"), "--strict", 0)["measurements"]
            .as_array()
            .unwrap()
            .len(),
        4
    );
    assert_eq!(
        changed(&edited(run, ("true", "false"), "", 1)),
        ["settings.enable_nan_check"]
    );
}

#[test]
fn the_assistants_turn_is_the_output_and_not_the_prompt() {
    let chat = |row: usize| json!([{"role": "user", "content": format!("{row}?")}, {"role": "assistant", "content": "Yes"}]);
    let report = edited(
        &lines(2, |row| json!({"id": row, "messages": chat(row)})),
        ("Yes", "No"),
        "",
        1,
    );
    assert_eq!(changed(&report), [""; 0]);
    assert!(
        report["reason"]
            .as_str()
            .unwrap()
            .contains("2 of 2 outputs"),
        "{}",
        report["reason"]
    );
}

#[test]
fn scores_are_results_and_a_harnesss_version_is_material() {
    let file = r#"{"quizkit_version":"1.1.0","run_spec":{"adapter_spec":{"model":"org/m"}},"test":{"kendall":0.61,"ndcg":0.33}}"#;
    assert_eq!(
        changed(&edited(file, ("0.61", "0.11"), "", 1)),
        ["result.test.kendall"]
    );
    let report = edited(file, ("1.1.0", "2.0.0"), "", 1);
    assert_eq!(changed(&report)[0], "environment.quizkit_version");
    assert_eq!(report["a"]["summary"]["model"], "org/m");
}

#[test]
fn a_stored_run_does_not_hide_the_other_files_of_its_folder() {
    let project = TestProject::new();
    project
        .write("a.jsonl", r#"{"id":1,"logprobs":[-0.5]}"#)
        .write("both/b.jsonl", r#"{"id":1,"logprobs":[NaN]}"#);
    project.run("import a.jsonl --out both/a.json").exits(0);
    project.run("gate both").exits(1).says("NaN");
}

#[test]
fn a_leaderboard_names_the_score_that_moved_and_the_setting_that_changed() {
    let table =
        "system,shots,accuracy,R@1\nsmall,0,0.5,0.8296\nsmall,5,0.6,0.8437\nlarge,0,0.7,0.9012\n";
    let report = edited(table, ("0.8437", "0.5437"), "", 1);
    assert_eq!(changed(&report), ["result.R@1"]);
    assert!(
        report["changes"][0]["diff"]
            .as_str()
            .unwrap()
            .contains("+small/5: 0.5437")
    );
    assert!(
        changed(&edited(table, ("small,5", "small,8"), "--strict", 1)).contains(&"settings.shots")
    );
}
