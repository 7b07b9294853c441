//! Calls that the proxy cannot read, must not change, or never gets.

use serde_json::{Value, json};

use super::Served;
use crate::project::Output;

/// Posts each JSON body among its arguments to the URL before it, in which `$NAME` is a variable.
const POST: &str = r#"
import os, re, sys, urllib.request
for url, body in zip(sys.argv[1::2], sys.argv[2::2]):
    url = re.sub(r"\$(\w+)", lambda found: os.environ[found[1]], url)
    urllib.request.urlopen(url, body.encode()).read()
"#;

fn chat(more: Value) -> String {
    let mut body =
        json!({"model": "tiny", "messages": [{"role": "user", "content": "hi"}], "temperature": 0});
    body.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    body.to_string()
}

fn post(served: &Served, flags: &str, calls: &[&str]) -> Output {
    served.project.write("post.py", POST);
    let line = format!("record {flags} -- python3 post.py");
    served
        .project
        .ledger(line.split_whitespace().chain(calls.iter().copied()))
        .exits(0)
}

fn through_proxy(served: &Served, flags: &str, calls: &[&str]) -> Output {
    post(served, &format!("--endpoint {} {flags}", served.url), calls)
}

const CHAT: &str = "$OPENAI_BASE_URL/chat/completions";

#[test]
fn a_route_that_cannot_be_read_is_a_gap_unless_it_runs_no_model() {
    let (served, body) = (Served::new(json!({})), chat(json!({})));
    through_proxy(
        &served,
        "",
        &[CHAT, &body, "$LEDGER_ENDPOINT/tokenize", "{}"],
    );
    served.project.run("verify @ @").exits(0);
    through_proxy(
        &served,
        "",
        &[CHAT, &body, "$OPENAI_BASE_URL/embeddings", "{}"],
    )
    .says("1 call(s) to /v1/embeddings");
    served.project.run("verify @ @").exits(3);
}

#[test]
fn tgis_root_is_captured() {
    let served = Served::new(json!({"engine": "tgi"}));
    through_proxy(&served, "", &["$LEDGER_ENDPOINT", r#"{"inputs": "hi"}"#]);
    assert_eq!(served.rows()[0]["text"], "HI");
}

#[test]
fn a_call_that_goes_round_the_proxy_is_a_gap_and_any_variable_with_the_url_leads_through_it() {
    let (mut served, body) = (Served::new(json!({})), chat(json!({})));
    let direct = format!("{}/chat/completions", served.url);
    through_proxy(&served, "", &[CHAT, &body, &direct, &body]).says("went round the proxy");
    served.project.run("verify @ @").exits(3);
    post(&served, "", &[&direct, &body]).says("only --endpoint captures");
    served.project.run("verify @ @").exits(3);

    let url = served.url.clone();
    served.project.set("AZURE_OPENAI_ENDPOINT", &url);
    let azure = "$AZURE_OPENAI_ENDPOINT/chat/completions?api-version=2025-01-01&key=private";
    through_proxy(&served, "--out a.json", &[azure, &body]);
    through_proxy(&served, "", &[azure, &body]);
    served.project.run("verify @~1 @ --strict --exact").exits(0);
    served.configure(json!({}));
    served.replay("", 0);
    assert_eq!(
        served.posts()[0]["path"],
        "/v1/chat/completions?api-version=2025-01-01"
    );
}

#[test]
fn llama_cpp_is_not_asked_for_logprobs_that_it_would_refuse() {
    let served = Served::new(json!({"engine": "llama.cpp"}));
    let with_tools = chat(json!({"stream": true, "tools": [{"type": "function"}]}));
    through_proxy(
        &served,
        "--logprobs 2",
        &[CHAT, &with_tools, CHAT, &chat(json!({}))],
    )
    .says("llama.cpp refuses");
    let asked: Vec<Value> = served
        .posts()
        .iter()
        .map(|post| post["body"]["logprobs"].clone())
        .collect();
    assert_eq!(asked, [Value::Null, json!(true)]);
}

#[test]
fn sglangs_sampled_logprobs_are_marked_as_processed() {
    let served = Served::new(json!({"engine": "sglang"}));
    let (greedy, sampled) = (chat(json!({})), chat(json!({"temperature": 0.7})));
    through_proxy(&served, "--logprobs 1", &[CHAT, &greedy, CHAT, &sampled]).says("2 timed calls");
    let is_processed: Vec<bool> = served
        .rows()
        .iter()
        .map(|row| row["meaning"] == "processed")
        .collect();
    assert_eq!(is_processed, [false, true]);
}
