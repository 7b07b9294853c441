//! `record --endpoint` and `replay --endpoint`, against the stand-in server in `tests/servers/`.

mod routes;

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::project::{Output, TestProject};

const MOCK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers/mock.py");
const CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers/client.py");

struct Served {
    project: TestProject,
    server: Child,
    url: String,
}

impl Served {
    fn new(settings: Value) -> Self {
        let project = TestProject::new();
        project.write("server.json", settings.to_string());
        let mut command = project.command("python3");
        let mut server = command
            .arg(MOCK)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let port = BufReader::new(server.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        Self {
            project,
            server,
            url: format!("http://127.0.0.1:{port}/v1"),
        }
    }

    /// Changes the server, and forgets the requests so far.
    fn configure(&self, settings: Value) {
        self.project
            .write("server.json", settings.to_string())
            .write("requests.jsonl", "");
    }

    fn record(&self, flags: &str, arguments: &str) -> Output {
        self.project
            .run(&format!(
                "record --endpoint {} {flags} -- python3 {CLIENT} {arguments}",
                self.url
            ))
            .exits(0)
    }

    fn direct(&self, arguments: &str) -> String {
        let mut client = self.project.command("python3");
        Output::of(
            client
                .env("OPENAI_BASE_URL", &self.url)
                .arg(CLIENT)
                .args(arguments.split(' ')),
        )
        .exits(0)
        .stdout
    }

    fn replay(&self, flags: &str, code: i32) -> Value {
        self.project.json(
            &format!("replay a.json --endpoint {} {flags}", self.url),
            code,
        )
    }

    fn rows(&self) -> Vec<Value> {
        lines(
            &self
                .project
                .run("export @ --format readouts")
                .exits(0)
                .stdout,
        )
    }

    fn posts(&self) -> Vec<Value> {
        lines(&self.project.read("requests.jsonl"))
            .into_iter()
            .filter(|request| !request["body"].is_null())
            .collect()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        // This closes its stdin, which ends it.
        let _ = self.server.wait();
    }
}

fn lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn replies_pass_unchanged_and_give_the_same_values_streamed_or_not() {
    let served = Served::new(json!({}));
    // The server holds back the rest of `wait` until the client has seen its start.
    for arguments in ["--stream wait b b", "wait b b"] {
        assert_eq!(
            served.record("", arguments).stdout,
            served.direct(arguments)
        );
    }
    served.record("--logprobs 0", "b c b");
    served.record("--logprobs 0", "--stream --together c b b");
    let report = served.project.json("verify @~1 @", 0);
    assert_eq!(
        (&report["verdict"], &report["numbers"]["compared"]),
        (&json!("identical"), &json!(72))
    );
    let facts = served.project.json("show @~2", 0)["facts"].take();
    assert_eq!(
        (
            &facts["settings.sampling.temperature"],
            &facts["measurement.calls"]
        ),
        (&json!(0), &json!(3))
    );
    assert!(served.project.json("show @~3", 0)["facts"]["measurement.first_token_ms"].is_number());
}

#[test]
fn sixty_four_streams_at_once_pass_intact() {
    let served = Served::new(json!({}));
    let prompts: Vec<String> = (0..64).map(|number| format!("p{number}")).collect();
    let arguments = format!("--stream --together {}", prompts.join(" "));
    let direct = served.direct(&arguments);
    // No stream may end until all 64 have begun.
    served.configure(json!({"fault": "crowd"}));
    assert_eq!(served.record("", &arguments).stdout, direct);
    assert_eq!(
        served
            .rows()
            .iter()
            .filter(|row| row["text"].as_str().unwrap().len() == 24)
            .count(),
        64
    );
}

#[test]
fn a_failed_call_is_a_missing_row_and_loses_no_other() {
    let served = Served::new(json!({}));
    let through = served
        .record("", "--stream first stall drop broken last")
        .stdout;
    assert_eq!(
        through,
        served.direct("--stream first stall drop broken last")
    );
    let rows = served.rows();
    let errors: Vec<&str> = rows
        .iter()
        .map(|row| row["error"].as_str().unwrap_or("none"))
        .collect();
    let expected = [
        "none",
        "the client left after",
        "the server cut the reply",
        "HTTP 500: out of memory",
        "none",
    ];
    assert!(
        errors.len() == 5
            && errors
                .iter()
                .zip(expected)
                .all(|(error, start)| error.starts_with(start)),
        "{errors:?}"
    );
    served.project.run("gate @").exits(1);

    served.record("--logprobs 0 --name no-retry", "first busy");
    served.project.run("gate @").exits(1).says("HTTP 429");
    served.configure(json!({"fault": "busy"}));
    served
        .record("--logprobs 0", "--retry again")
        .says("tried again");
    served.project.run("gate @").exits(0);
}

#[test]
fn a_server_that_is_down_or_unused_is_no_pass() {
    let mut served = Served::new(json!({}));
    served
        .project
        .run(&format!("record --endpoint {} -- true", served.url))
        .exits(0)
        .says("no call passed");
    served.server.wait().unwrap();
    assert!(
        served
            .record("", "a")
            .says("was not seen both before and after")
            .stdout
            .starts_with("502")
    );
    served.project.run("gate @").exits(1).says("no reply from");
    served
        .project
        .run("record --endpoint http://user:word@localhost/v1 -- true")
        .exits(125)
        .says("cannot hold a password");
}

#[test]
fn each_kind_of_server_is_fingerprinted_apart_from_the_client() {
    let served = Served::new(json!({}));
    for (engine, path, value) in [
        ("vllm", "server.model.id", json!("org/tiny")),
        ("sglang", "server.settings.dtype", json!("float16")),
        ("llama.cpp", "server.settings.engine.n_ctx", json!(512)),
        ("ollama", "server.model.revision", json!("d1")),
        ("tgi", "server.model.revision", json!("abc")),
    ] {
        served.configure(json!({"engine": engine, "version": "7"}));
        served.record("", "a");
        let shown = served.project.json("show @", 0);
        let facts = &shown["facts"];
        assert_eq!(
            (
                &facts["server.engine.name"],
                &facts["server.engine.version"]
            ),
            (&json!(engine), &json!("7"))
        );
        assert_eq!(facts[path], value, "{engine}");
        assert!(shown["unknown"]["server.gpu"].is_string() && facts["model.id"].is_null());
        assert!(
            !shown.to_string().contains("a-server-secret") && !shown.to_string().contains("unused")
        );
    }
}

#[test]
fn a_change_in_mid_run_fails_the_gate() {
    let served = Served::new(json!({}));
    served
        .record("--logprobs 0", r#"a {"version":"2.0"} b"#)
        .says("engine.version from \"1.0\" to \"2.0\"");
    served
        .project
        .run("gate @")
        .exits(1)
        .says("changed in mid-run");
}

#[test]
fn no_key_is_stored_and_ours_is_sent_only_when_asked_for() {
    let mut served = Served::new(json!({"key": "the-right-one"}));
    served
        .project
        .set("CLIENT_KEY", "a-wrong-one")
        .set("OPENAI_API_KEY", "the-right-one");
    served.record("", "a");
    let stored =
        served.project.run("show @ --format json").stdout + &json!(served.rows()).to_string();
    assert!(
        stored.contains("HTTP 401") && stored.contains("org/tiny") && !stored.contains("-one"),
        "{stored}"
    );

    served.configure(json!({}));
    served.record("--logprobs 0 --out a.json", "a b c");
    served.configure(json!({}));
    served.replay("", 0);
    assert!(!served.project.read("requests.jsonl").contains("Bearer"));
}

#[test]
fn replay_scores_where_the_server_can_and_else_repeats() {
    let served = Served::new(json!({}));
    served.record("--logprobs 0 --out a.json", "a b c d");
    for (engine, path) in [
        ("vllm", "/v1/completions"),
        ("sglang", "/generate"),
        ("llama.cpp", "/v1/chat/completions"),
    ] {
        served.configure(json!({"engine": engine}));
        let report = served.replay("", 0);
        assert_eq!(
            (&report["verdict"], &report["numbers"]["compared"]),
            (&json!("identical"), &json!(96))
        );
        assert!(
            served.posts().iter().all(|request| request["path"] == path),
            "{engine}"
        );
        served.configure(json!({"engine": engine, "shift": -0.75}));
        assert_eq!(served.replay("", 1)["verdict"], "drift");
    }
}

#[test]
fn replay_keeps_to_its_limits_and_never_passes_on_failures() {
    let served = Served::new(json!({}));
    served.record("--logprobs 0 --out a.json", "a b c d e f");
    served.configure(json!({"delay": 0.05}));
    served.replay("--concurrency 2", 0);
    assert!(
        served
            .posts()
            .iter()
            .all(|request| request["in_flight"].as_u64().unwrap() <= 2)
    );

    served.configure(json!({"engine": "sglang", "fault": "busy"}));
    served.replay("", 0);
    let posts = served.posts();
    let times: Vec<f64> = posts
        .iter()
        .filter(|p| p["body"] == posts[0]["body"])
        .map(|p| p["time"].as_f64().unwrap())
        .collect();
    assert!(
        times.len() == 2 && times[1] - times[0] >= 1.0,
        "Retry-After was not respected: {times:?}"
    );

    for (fault, reason) in [
        ("broken", "HTTP 500: out of memory"),
        ("stall", "no complete reply in 1 s"),
    ] {
        served.configure(json!({"fault": fault}));
        let output = served.project.run(&format!(
            "replay a.json --endpoint {} --timeout 1",
            served.url
        ));
        assert!(matches!(output.code, Some(1 | 3)), "{output:?}");
        assert!(
            served.rows().iter().all(|row| row["error"] == reason),
            "{:?}",
            served.rows()
        );
    }
}

#[test]
fn a_resumed_run_numbers_its_calls_on_and_replaces_one_that_failed() {
    let served = Served::new(json!({}));
    let ids = || -> Vec<Value> { served.rows().iter().map(|row| row["id"].clone()).collect() };
    served.record("--logprobs 0", "one two one three");
    let whole = ids();

    served.record("--logprobs 0", "one two");
    served.configure(json!({"fault": "broken"}));
    served.record("--resume @", "one");
    served.project.run("gate @").exits(1).says("HTTP 500");
    served.configure(json!({}));
    served.record("--resume @", "one three");
    assert_eq!(ids(), whole);
    served.project.run("gate @").exits(0);
}
