//! Servers' replies.

use ledger_readers::read_reply;
use ledger_schemas::{Origin, PRODUCER_REPLY, Token};
use serde_json::json;

use crate::samples::replies;
use crate::{assert_outlines, fact, note, read, read_fixture};

#[test]
fn every_server_gives_the_same_sequence() {
    let replies = replies();
    assert_outlines(
        &replies
            .iter()
            .map(|body| (body.as_str(), r#"- [-0.25, -1.5] "Hi you""#))
            .collect::<Vec<_>>(),
    );
    for body in replies {
        let run = read(&body);
        assert_eq!(run.manifest.producer, PRODUCER_REPLY, "{body}");
        assert_eq!(
            read_reply(body.as_bytes(), None).unwrap().sequences,
            run.sequences(),
            "{body}"
        );
    }
}

#[test]
fn a_stream_that_is_cut_anywhere_is_never_taken_for_whole() {
    for body in replies()
        .iter()
        .filter(|body| body.contains("data:") || body.contains("\"done\":false"))
    {
        let last_event = body
            .rfind("\"stop\"")
            .or(body.rfind("\"done\""))
            .or(body.rfind("\"length\""))
            .or(body.rfind(".completed"));
        for length in (1..last_event.unwrap()).step_by(7) {
            let reply = read_reply(&body.as_bytes()[..length], None);
            assert!(
                reply.is_err() || reply.unwrap().sequences[0].error.is_some(),
                "{}",
                &body[..length]
            );
        }
    }
}

#[test]
fn an_error_is_a_sequence_that_says_so() {
    let inside = "data: {\"id\":\"c\",\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\ndata: {\"error\":{\"message\":\"no\"}}\ndata: [DONE]";
    for body in [
        r#"{"error":{"message":"no"}}"#,
        r#"{"error":"no"}"#,
        r#"{"object":"error","message":"no"}"#,
        inside,
    ] {
        let errors: Vec<_> = read_reply(body.as_bytes(), None)
            .unwrap()
            .sequences
            .into_iter()
            .map(|s| s.error)
            .collect();
        assert_eq!(errors, [Some("no".to_owned())], "{body}");
    }
    assert!(read_reply(b"<html>Bad gateway</html>", None).is_err());
}

#[test]
fn interleaved_streams_and_choices_stay_apart() {
    let chunk = |id: &str, index: u32, text: &str, finish: Option<&str>| {
        format!(
            "data: {}\n",
            json!({"id": id, "choices": [{"index": index, "delta": {"content": text}, "finish_reason": finish}]})
        )
    };
    let stop = Some("stop");
    let (x, y) = ("chatcmpl-xxxxxxxx", "chatcmpl-yyyyyyyy");
    let body = [
        chunk(x, 0, "a", None),
        chunk(y, 0, "c", stop),
        chunk(x, 0, "A", stop),
        chunk(x, 1, "b", stop),
    ]
    .concat();
    assert_outlines(&[(&body, r#"- [] "aA"; -#1 [] "b"; - [] "c""#)]);
}

#[test]
fn an_echoed_prompt_is_scored_apart_from_the_output() {
    let body = json!({"usage": {"prompt_tokens": 2, "completion_tokens": 1}, "choices": [{"text": "A cat sat", "finish_reason": "length",
        "logprobs": {"tokens": ["A", " cat", " sat"], "token_logprobs": [null, -6.5, -1.5]}}]});
    let run = read(body.to_string());
    let [prompt, output] = run.sequences() else {
        panic!("{:?}", run.sequences())
    };
    assert_eq!(
        (prompt.origin, prompt.prompt.as_deref()),
        (Some(Origin::Forced), Some("A"))
    );
    assert_eq!(prompt.scores().collect::<Vec<_>>(), [(-6.5).into()]);
    assert_eq!(
        (output.prompt.as_deref(), output.text.as_deref()),
        (Some("A cat"), Some(" sat"))
    );
    assert_eq!(output.scores().collect::<Vec<_>>(), [(-1.5).into()]);
}

#[test]
fn vllm_prompt_scores_are_found_by_id_and_not_by_order() {
    let run = read_fixture("chat.json");
    let prompt = &run.sequences()[0];
    assert_eq!(
        (
            prompt.prompt_token_ids.as_deref(),
            prompt.token_ids.as_deref()
        ),
        (Some(&[32][..]), Some(&[8251][..]))
    );
    assert_eq!(prompt.scores().collect::<Vec<_>>(), [(-6.5).into()]);
    assert_eq!(
        prompt
            .top_logprobs
            .as_ref()
            .unwrap()
            .at(0)
            .next()
            .unwrap()
            .0,
        Token::Id(501)
    );
    assert_eq!(fact(&run, "engine.version"), "0.26.0");
}

#[test]
fn the_request_gives_each_choice_its_prompt_and_sampling() {
    let choice = |index: u32| json!({"index": index, "text": "x", "finish_reason": "stop"});
    let body =
        json!({"model": "m", "choices": [choice(0), choice(1), choice(2), choice(3)]}).to_string();
    let reply = read_reply(
        body.as_bytes(),
        Some(&json!({"prompt": ["p", "q"], "n": 2, "temperature": 0.5})),
    )
    .unwrap();
    assert_eq!(
        reply
            .sequences
            .iter()
            .map(|s| s.prompt.as_deref().unwrap())
            .collect::<String>(),
        "ppqq"
    );
    assert_eq!(
        reply.sequences[3].sampling.as_ref().unwrap().temperature,
        Some(0.5)
    );
    assert_eq!(reply.facts.text("model.id"), Some("m"));
}

#[test]
fn a_batch_is_joined_by_custom_id_and_keeps_its_failures() {
    let run = read_fixture("batch.jsonl");
    assert_eq!(
        crate::outline(&run),
        r#"second [-0.5] "No"; first [-0.25] "Yes"; third []!"#
    );
    assert!(
        note(&run, "mixed-rows")
            .unwrap()
            .1
            .ends_with("engine.fingerprint: fp_1, fp_2")
    );
}

#[test]
fn probabilities_become_logprobs() {
    assert_outlines(&[
        (
            r#"{"content":"x","stop":true,"completion_probabilities":[{"id":7,"token":"x","prob":1.0,"top_probs":[]}]}"#,
            r#"- [0.0] "x""#,
        ),
        (
            r#"{"content":"x","stop":true,"completion_probabilities":[{"content":"x","probs":[{"tok_str":"x","prob":1.0}]}]}"#,
            r#"- [0.0] "x""#,
        ),
    ]);
}

#[test]
fn every_server_gives_the_same_tool_call() {
    for body in crate::samples::TOOL_CALLS {
        let reply = read_reply(body.as_bytes(), None).unwrap();
        assert_eq!(
            reply.sequences[0].tool_calls(),
            Some(&json!(r#"pay({"amount":10})"#)),
            "{body}"
        );
        assert_eq!(reply.sequences[0].error, None, "{body}");
    }
    let shell = r#"{"object":"response","output":[{"type":"shell_call","id":"sh_1","action":{"commands":["ls"]}}]}"#;
    let expected = json!(r#"shell_call({"action":{"commands":["ls"]}})"#);
    assert_eq!(read(shell).sequences()[0].tool_calls(), Some(&expected));
}

#[test]
fn named_tokens_come_before_the_likeliest_and_sglang_scales_by_temperature() {
    let body = r#"{"text":"x","meta_info":{"finish_reason":{"type":"stop"},"output_token_logprobs":[[-0.5,7,null]],
        "output_top_logprobs":[[[-0.5,7,null]]],"output_token_ids_logprobs":[[[-6.5,30,null]]]}}"#;
    let request = json!({"text": "p", "sampling_params": {"temperature": 0.7}});
    let sequence = read_reply(body.as_bytes(), Some(&request))
        .unwrap()
        .sequences
        .remove(0);
    assert_eq!(
        sequence.alternatives,
        Some(ledger_schemas::AlternativesKind::Named)
    );
    assert_eq!(
        sequence.top_logprobs.unwrap().at(0).collect::<Vec<_>>(),
        [(Token::Id(30), (-6.5).into())]
    );
    assert_eq!(sequence.meaning, Some(ledger_schemas::Meaning::Processed));
}

#[test]
fn a_reply_of_token_ids_alone_is_read() {
    let body =
        r#"{"request_id":"r","choices":[{"index":0,"finish_reason":"length","token_ids":[7,8]}]}"#;
    let request = json!({"token_ids": [1, 2], "sampling_params": {"temperature": 0}});
    let sequence = read_reply(body.as_bytes(), Some(&request))
        .unwrap()
        .sequences
        .remove(0);
    assert_eq!(
        (sequence.prompt_token_ids, sequence.token_ids),
        (Some(vec![1, 2]), Some(vec![7, 8]))
    );
}
