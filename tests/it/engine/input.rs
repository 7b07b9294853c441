use serde_json::{Value, json};

use super::{digest, jsonl, project, readouts};

fn scored(rows: &[Value], flags: &str) -> Vec<Value> {
    let project = project();
    project
        .write("rows.jsonl", jsonl(rows))
        .run(&format!("score --model tiny/llama rows.jsonl {flags}"))
        .exits(0);
    readouts(&project, "@")
}

#[test]
fn a_chat_is_scored_as_its_rendered_text() {
    let (question, answer) = (
        json!({"role": "user", "content": " in "}),
        json!({"role": "assistant", "content": "the"}),
    );
    let text = "<start>user\nin<end>\n<start>assistant\n";
    let rows = scored(
        &[
            json!({"id": "text", "prompt": text, "completion": "the<end>\n"}),
            json!({"id": "completion", "messages": [question], "completion": "the<end>\n"}),
            json!({"id": "last message", "messages": [question, answer]}),
        ],
        "",
    );
    assert_eq!(rows[0]["token_ids"].as_array().unwrap().len(), 3);
    for key in ["prompt_token_ids", "token_ids", "logprobs"] {
        assert!(
            rows.iter().all(|row| row[key] == rows[0][key]),
            "{key}: {rows:?}"
        );
    }
}

#[test]
fn a_rows_template_arguments_win_over_the_flag() {
    let messages = json!([{"role": "user", "content": "in"}]);
    let thinking = json!({"id": "b", "messages": messages, "chat_template_kwargs": {"enable_thinking": true}, "completion": "a"});
    let rows = scored(
        &[
            json!({"id": "a", "messages": messages, "completion": "a"}),
            thinking,
        ],
        "--thinking off",
    );
    let last = |row: &Value| {
        row["prompt_token_ids"]
            .as_array()
            .unwrap()
            .last()
            .cloned()
            .unwrap()
    };
    assert_eq!([last(&rows[0]), last(&rows[1])], [3, 2]);
}

#[test]
fn named_tokens_have_the_logprobs_that_forcing_them_gives() {
    let rows = scored(
        &[
            json!({"id": "named", "prompt_token_ids": [9, 8], "named_token_ids": [40, 7]}),
            json!({"id": "40", "prompt_token_ids": [9, 8], "token_ids": [40]}),
            json!({"id": "whole", "token_ids": [9, 8, 7]}),
        ],
        "--logprobs 2",
    );
    assert_eq!(rows[0]["alternatives"], "named");
    assert_eq!(
        rows[0]["top_logprobs"],
        json!([[[40, rows[1]["logprobs"][0]], [7, rows[2]["logprobs"][1]]]])
    );
    assert_eq!(rows[1]["top_logprobs"][0].as_array().unwrap().len(), 2);
}

#[test]
fn an_input_reads_the_same_however_it_was_saved() {
    let project = project();
    let text = format!(
        "\u{feff}{}\r\n",
        project.read("in.jsonl").replace('\n', "\r\n\r\n")
    );
    project.write("windows.jsonl", &text).write(
        "wide.jsonl",
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    let rows: Vec<Value> = project
        .read("in.jsonl")
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    project.write("array.jsonl", format!("{:#}", Value::from(rows)));
    let digests = ["in", "windows", "wide", "array"]
        .map(|name| digest(&project, &format!("score --model tiny/qwen3 {name}.jsonl")));
    assert!(digests.iter().all(|digest| *digest == digests[0]));
}

#[test]
fn a_bad_line_is_named_and_nothing_is_recorded() {
    let project = project();
    let cases = [
        (
            r#"{"id": "a", "token_ids": [1, 2]}"#,
            "the id a is repeated",
        ),
        (
            r#"{"prompt_token_ids": [1], "token_ids": [267]}"#,
            "token id 267 is outside",
        ),
        (
            r#"{"prompt_token_ids": [1], "token_ids": [-1]}"#,
            "token_ids: invalid value",
        ),
        (
            r#"{"prompt_token_ids": [], "token_ids": [1]}"#,
            "the prompt is empty",
        ),
        (r#"{"prompt_token_ids": [1]}"#, "there is no token to score"),
        (r#"{"question": "why"}"#, "there is no prompt"),
        (
            r#"{"prompt": "why"}"#,
            "tiny/gpt2: there is no tokenizer.json",
        ),
        ("[1, 2]", "expected a JSON object"),
    ];
    for (line, words) in cases {
        project.write(
            "bad.jsonl",
            format!("{{\"id\": \"a\", \"token_ids\": [1, 2]}}\n\n{line}\n"),
        );
        project
            .run("score --model tiny/gpt2 bad.jsonl")
            .exits(2)
            .says(&format!("bad.jsonl, line 3: {words}"));
    }
    for (content, words) in [
        ("\n", "bad.jsonl: it is empty"),
        ("event: ping\n", "holds no sequence"),
        ("[]", "line 1: expected a JSON object"),
        ("Once upon a time", "bad.jsonl: expected a JSON object"),
        (
            "{\"token_ids\": [1, 2]}\n{\"token_ids\": [1",
            "line 2, column 16: the JSON is cut short",
        ),
        (
            "[\n{\"token_ids\": [1, 2]},\n{\"token_ids\": [1, 267]}\n]",
            "line 3: token id 267",
        ),
    ] {
        project
            .write("bad.jsonl", content)
            .run("score --model tiny/gpt2 bad.jsonl")
            .exits(2)
            .says(words);
    }
    assert!(!project.path("runs").exists());
}
