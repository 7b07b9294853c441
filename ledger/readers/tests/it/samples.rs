//! Small files in many shapes. The fuzzing and the test that no leaf is lost start from them too.

/// The same two sequences, as different people might write them.
pub const LAYOUTS: &[&str] = &[
    "{\"qid\":\"a\",\"token_logprobs\":[-0.5,-1.5]}\n{\"qid\":\"b\",\"token_logprobs\":[-2.5]}",
    r#"[{"exampleId":"a","logProbs":["-0.5","-1.5"]},{"exampleId":"b","logProbs":["-2.5"]}]"#,
    r#"{"model":"m","results":[{"name":"a","out":{"lp":[-0.5,-1.5]}},{"name":"b","out":{"lp":[-2.5]}}]}"#,
    r#"{"id":"run-7","eval":{"items":[{"id":"a","nll":[0.5,1.5]},{"id":"b","nll":[2.5]}]}}"#,
    r#"{"a":{"logprobs":[-0.5,-1.5]},"b":{"logprobs":[-2.5]}}"#,
    r#"{"a":[-0.5,-1.5],"b":[-2.5]}"#,
    r#"{"columns":["id","logprobs"],"index":[0,1],"data":[["a",[-0.5,-1.5]],["b",[-2.5]]]}"#,
    r#"[{"id":"a","logprobs":"[-0.5, -1.5]"},{"id":"b","logprobs":"[-2.5]"}]"#,
    r#"{"model":"m","logprobs":{"a":[-0.5,-1.5],"b":[-2.5]}}"#,
    r#"{"model":"m","ids":["a","b"],"logprobs":[[-0.5,-1.5],[-2.5]]}"#,
    r#"[{"id":"a","scores":[-0.5,-1.5]},{"id":"b","scores":[-2.5]}]"#,
    r#"[{"id":"a","tokens":[["x",-0.5],["y",-1.5]]},{"id":"b","tokens":[["z",-2.5]]}]"#,
    r#"[{"id":"a","logprobs":[[7,-0.5],[8,-1.5]]},{"id":"b","logprobs":[[9,-2.5]]}]"#,
    r#"[{"id":"a","trace":[{"tok":"x","lp":-0.5},{"tok":"y","lp":-1.5}]},{"id":"b","trace":[{"tok":"z","lp":-2.5}]}]"#,
    r#"[{"id":"a","tokens":[{"id":7,"text":"x","logprob":-0.5},{"id":8,"text":"y","logprob":-1.5}]},
        {"id":"b","tokens":[{"id":9,"text":"z","logprob":-2.5}]}]"#,
    r#"[{"request_id":"a","outputs":[{"token_ids":[7,8],"logprobs":[{"1":{"logprob":-0.1},"7":{"logprob":-0.5}},{"8":-1.5}]}]},
        {"request_id":"b","outputs":[{"token_ids":[9],"logprobs":[{"9":{"logprob":-2.5}}]}]}]"#,
    r#"[{"seq_id":"a","pos":1,"token_id":8,"logprob":-1.5},{"seq_id":"a","pos":0,"token_id":7,"logprob":-0.5},
        {"seq_id":"b","pos":0,"token_id":9,"logprob":-2.5}]"#,
    r#"{"model":"m","rows":[{"seq_id":"a","pos":0,"token":"x","logprob":-0.5},
        {"seq_id":"a","pos":1,"token":"y","logprob":-1.5},{"seq_id":"b","pos":0,"token":"z","logprob":-2.5}]}"#,
    "{\"model\":\"m\",\"seed\":1}\n{\"uid\":\"a\",\"logps\":[-0.5,-1.5]}\n{\"uid\":\"b\",\"logps\":[-2.5]}\n{\"elapsed\":3}",
    "{\"event\":\"start\",\"model\":\"m\"}\n{\"event\":\"item\",\"data\":{\"id\":\"a\",\"logprobs\":[-0.5,-1.5]}}\n\
        {\"event\":\"item\",\"data\":{\"id\":\"b\",\"logprobs\":[-2.5]}}",
    "id,logprobs\na,\"[-0.5, -1.5]\"\nb,[-2.5]\n",
    "prompt_id;position;token;logprob\na;0;x;-0,5\na;1;y;-1,5\nb;0;z;-2,5\n",
    "model: m\nrows:\n  - {id: a, logprobs: [-0.5, -1.5]}\n  - {id: b, logprobs: [-2.5]}\n",
];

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

/// Each server's way of saying "On it" and calling `pay` with the amount 10, whole and streamed.
pub const TOOL_CALLS: &[&str] = &[
    r#"{"choices":[{"finish_reason":"tool_calls","message":{"role":"assistant","content":"On it","tool_calls":
        [{"id":"call_1","type":"function","function":{"name":"pay","arguments":"{\"amount\": 10}"}}]}}]}"#,
    r#"data: {"id":"c","choices":[{"delta":{"content":"On it","tool_calls":[{"index":0,"function":{"name":"pay","arguments":"{\"amo"}}]}}]}
       data: {"id":"c","choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"unt\":10}"}}]},"finish_reason":"tool_calls"}]}"#,
    r#"{"object":"response","status":"completed","output":[{"type":"message","content":[{"type":"output_text","text":"On it"}]},
        {"type":"function_call","call_id":"call_1","name":"pay","arguments":"{\"amount\":10}"}]}"#,
    r#"{"type":"message","stop_reason":"tool_use","content":[{"type":"text","text":"On it"},
        {"type":"tool_use","id":"toolu_1","name":"pay","input":{"amount":10}}]}"#,
    r#"data: {"type":"message_start","message":{"model":"m","role":"assistant","content":[],"stop_reason":null}}
       data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"On it"}}
       data: {"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"toolu_1","name":"pay","input":{}}}
       data: {"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"{\"amount\": 10}"}}
       data: {"type":"message_delta","delta":{"stop_reason":"tool_use"}}"#,
    r#"{"model":"m","done":true,"message":{"role":"assistant","content":"On it",
        "tool_calls":[{"function":{"name":"pay","arguments":{"amount":10}}}]}}"#,
    r#"{"candidates":[{"finishReason":"STOP","content":{"role":"model",
        "parts":[{"text":"On it"},{"functionCall":{"name":"pay","args":{"amount":10}}}]}}]}"#,
];
