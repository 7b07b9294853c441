//! Servers' replies.

use ledger_readers::read_reply;
use ledger_schemas::{Origin, PRODUCER_REPLY, Token};
use serde_json::json;

use crate::{assert_outlines, fact, note, read, read_fixture};

const HI: &str =
    r#"{"token":"Hi","logprob":-0.25,"top_logprobs":[{"token":"Hi","logprob":-0.25}]}"#;
const YOU: &str =
    r#"{"token":" you","logprob":-1.5,"top_logprobs":[{"token":"!","logprob":-0.5}]}"#;

/// Each server's way of saying "Hi you", whole and streamed.
pub fn replies() -> Vec<String> {
    let bodies = [
        r#"{"choices":[{"message":{"content":"Hi you"},"logprobs":{"content":[$HI,$YOU]},"finish_reason":"stop"}]}"#,
        r#"{"choices":[{"text":"Hi you","finish_reason":"stop","logprobs":{"tokens":["Hi"," you"],"token_logprobs":[-0.25,-1.5]}}]}"#,
        r#": ping
           data: {"id":"c","choices":[{"delta":{"content":"Hi"},"logprobs":{"content":[$HI]}}]}

           data: {"id":"c","choices":[{"delta":{"content":" you"},
           data: "logprobs":{"content":[$YOU]},"finish_reason":"stop"}]}

           data: {"id":"c","choices":[],"usage":{"completion_tokens":2}}
           data: [DONE]"#,
        r#"{"object":"response","status":"completed","output":[{"type":"reasoning"},
            {"type":"message","content":[{"text":"Hi you","logprobs":[$HI,$YOU]}]}]}"#,
        r#"event: response.output_text.delta
           data: {"type":"response.output_text.delta","delta":"Hi you","logprobs":[$HI,$YOU]}
           data: {"type":"response.output_text.done","text":"Hi you","logprobs":[$HI,$YOU]}
           data: {"type":"response.completed","response":{"output":[{"type":"message","content":[{"text":"Hi you","logprobs":[$HI,$YOU]}]}]}}"#,
        r#"{"content":"Hi you","stop":true,"completion_probabilities":[$HI,$YOU]}"#,
        r#"data: {"content":"Hi","stop":false,"completion_probabilities":[$HI]}
           data: {"content":" you","stop":false,"completion_probabilities":[$YOU]}
           data: {"content":"","stop":true}"#,
        r#"{"text":"Hi you","meta_info":{"finish_reason":{"type":"stop"},"output_token_logprobs":[[-0.25,7,null],[-1.5,8,null]],
            "output_top_logprobs":[null,[[-0.5,9,null]]]}}"#,
        r#"data: {"text":"Hi","meta_info":{"id":"r","finish_reason":null,"completion_tokens":1,"output_token_logprobs":[[-0.25,7,null]]}}
           data: {"text":"Hi you","meta_info":{"id":"r","finish_reason":{"type":"stop"},"completion_tokens":2,"output_token_logprobs":[[-0.25,7,null],[-1.5,8,null]]}}"#,
        r#"{"model":"m","response":"Hi","done":false,"logprobs":[$HI]}
           {"model":"m","response":" you","done":false,"logprobs":[$YOU]}
           {"model":"m","response":"","done":true}"#,
        r#"{"model":"m","message":{"content":"Hi you"},"done":true,"logprobs":[$HI,$YOU]}"#,
        r#"{"generated_text":"Hi you","details":{"finish_reason":"length","prefill":[],
            "tokens":[{"id":7,"text":"Hi","logprob":-0.25},{"id":8,"text":" you","logprob":-1.5}]}}"#,
        r#"data:{"token":{"id":7,"text":"Hi","logprob":-0.25},"generated_text":null,"details":null}
           data:{"token":{"id":8,"text":" you","logprob":-1.5},"generated_text":"Hi you","details":{"finish_reason":"length"}}"#,
        r#"{"candidates":[{"finishReason":"STOP","content":{"parts":[{"text":"Hi you"}]},"logprobsResult":{"chosenCandidates":
            [{"token":"Hi","logProbability":-0.25},{"token":" you","logProbability":-1.5}]}}]}"#,
    ];
    bodies
        .iter()
        .map(|body| body.replace("$HI", HI).replace("$YOU", YOU))
        .collect()
}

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
