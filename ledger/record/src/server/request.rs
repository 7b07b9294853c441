//! A request for inference, in any server's format, and the sequences that its reply gives.

use ledger_readers::secrets::is_secret_name;
use ledger_schemas::{Digest, Facts, Sequence};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// The largest body that is recorded. A larger reply still reaches the client.
pub(super) const BODY_LIMIT: usize = 512 << 20;
/// The key under which a call's first sequence keeps its request.
const KEY: &str = "request";
const EXCERPT: usize = 300;

/// The ends of the paths that run a model.
const INFERENCE: [&str; 7] = [
    "/completions",
    "/completion",
    "/responses",
    "/generate",
    "/generate_stream",
    "/api/chat",
    "/v1/messages",
];
/// The keys that say what is asked. The rest say how to answer.
const PROMPT: [&str; 12] = [
    "messages",
    "prompt",
    "input",
    "inputs",
    "input_ids",
    "text",
    "system",
    "instructions",
    "tools",
    "suffix",
    "images",
    "image_data",
];
/// The keys that change neither prompt nor answer.
const TRANSPORT: [&str; 9] = [
    "model",
    "stream",
    "stream_options",
    "user",
    "metadata",
    "request_id",
    "rid",
    "keep_alive",
    "store",
];
/// Objects that hold the sampling settings of Ollama, TGI and SGLang.
const NESTED_SETTINGS: [&str; 3] = ["options", "parameters", "sampling_params"];

/// The ends of the paths that take a POST and run no model. Any other unknown route may run one.
const HOUSEKEEPING: [&str; 16] = [
    "/tokenize",
    "/detokenize",
    "/count_tokens",
    "/input_tokens",
    "/apply-template",
    "/api/show",
    "/api/pull",
    "/flush_cache",
    "/reset_prefix_cache",
    "/start_profile",
    "/stop_profile",
    "/load_lora_adapter",
    "/unload_lora_adapter",
    "/sleep",
    "/wake_up",
    "/files",
];

/// Whether a POST to `path`, below the server's root, runs a model and has a reply that can be read. TGI's root does.
pub(super) fn is_inference(path: &str) -> bool {
    path == "/" || INFERENCE.iter().any(|end| path.ends_with(end))
}

pub(super) fn runs_no_model(path: &str) -> bool {
    HOUSEKEEPING.iter().any(|end| path.ends_with(end))
}

/// The value of `api-version` in `query`. The rest of a query may hold a key.
pub(super) fn api_version(query: &str) -> Option<String> {
    let version = query
        .split('&')
        .find_map(|pair| pair.strip_prefix("api-version="))?;
    is_version(version).then(|| version.to_owned())
}

fn is_version(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
}

/// llama.cpp refuses logprobs in a streamed request that offers tools.
pub(super) fn refuses_logprobs(body: &[u8], engine: Option<&str>) -> bool {
    let offers_tools = |body: &Value| {
        body["tools"]
            .as_array()
            .is_some_and(|tools| !tools.is_empty())
    };
    engine == Some("llama.cpp")
        && serde_json::from_slice::<Value>(body)
            .is_ok_and(|body| body["stream"] == true && offers_tools(&body))
}

/// A request without its headers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Request {
    /// Below the server's root.
    pub path: String,
    /// Azure's, which its routes require.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_version: Option<String>,
    pub body: Map<String, Value>,
}

impl Request {
    /// `None` if `body` is not a JSON object. A key that is given in the body is left out.
    pub(super) fn parse(path: &str, api_version: Option<String>, body: &[u8]) -> Option<Self> {
        let mut body: Map<String, Value> = serde_json::from_slice(body).ok()?;
        body.retain(|key, value| !(value.is_string() && is_secret_name(key)));
        Some(Self {
            path: path.to_owned(),
            api_version,
            body,
        })
    }

    /// The request that `sequence` answered. A stored run may be anyone's, so only a path that runs a model is taken.
    pub(super) fn of(sequence: &Sequence) -> Option<Self> {
        Self::deserialize(sequence.extra.get(KEY)?)
            .ok()
            .filter(|request| is_inference(&request.path) && !request.path.contains(['?', '#']))
    }

    /// The path and query to send it to, below the server's root.
    pub(super) fn target(&self) -> String {
        match self
            .api_version
            .as_deref()
            .filter(|version| is_version(version))
        {
            Some(version) => format!("{}?api-version={version}", self.path),
            None => self.path.clone(),
        }
    }

    /// Whether SGLang would take this request's logprobs after a temperature. It does unless its operator says otherwise.
    pub(super) fn is_scaled_by_sglang(&self) -> bool {
        let temperature = self.settings().find(|(name, _)| *name == "temperature");
        // With none given, the model's own default holds.
        temperature.is_none_or(|(_, value)| ![Some(0.0), Some(1.0)].contains(&value.as_f64()))
    }

    pub(super) fn model(&self) -> Option<&str> {
        self.body.get("model")?.as_str()
    }

    /// Equal for requests that ask the same thing, whatever their settings.
    pub(super) fn prompt_digest(&self) -> Digest {
        let mut prompt = json!(PROMPT.map(|key| self.body.get(key)));
        prompt.sort_all_objects();
        Digest::of(prompt.to_string().as_bytes())
    }

    /// How the answer is to be made, by name.
    pub(super) fn settings(&self) -> impl Iterator<Item = (&String, &Value)> {
        let nested = NESTED_SETTINGS
            .iter()
            .filter_map(|key| self.body.get(*key)?.as_object())
            .flatten();
        let is_other = |key: &str| {
            PROMPT
                .iter()
                .chain(&TRANSPORT)
                .chain(&NESTED_SETTINGS)
                .any(|other| *other == key)
        };
        self.body
            .iter()
            .filter(move |(key, _)| !is_other(key))
            .chain(nested)
            .filter(|(_, value)| !value.is_null())
    }

    /// The sequences of the reply, all under `id`; or one that holds the reason why there are none.
    pub(super) fn sequences(
        &self,
        id: &str,
        reply: Result<&[u8], String>,
    ) -> (Vec<Sequence>, Facts) {
        let read = |body| ledger_readers::read_reply(body, Some(&Value::Object(self.body.clone())));
        let reply = reply.and_then(|body| {
            read(body).map_err(|error| format!("the reply cannot be read: {}", error.problem))
        });
        let (mut sequences, facts) = match reply {
            Ok(reply) => (reply.sequences, reply.facts),
            Err(reason) => (
                vec![Sequence {
                    error: Some(reason),
                    ..Sequence::default()
                }],
                Facts::default(),
            ),
        };
        let mut prompts = 0..;
        for sequence in &mut sequences {
            // Only a scored prompt has an id already.
            if sequence.id.replace(id.to_owned()).is_some() {
                (sequence.id, sequence.sample) = (
                    Some(format!("{id}/prompt")),
                    prompts.next().unwrap_or_default(),
                );
            }
        }
        if let Some(first) = sequences.first_mut() {
            first.extra.insert(KEY.to_owned(), json!(self));
        }
        (sequences, facts)
    }
}

/// `body` with a request for `count` alternatives, if it is JSON and its client asked for no logprobs.
pub(super) fn with_logprobs(
    path: &str,
    body: &[u8],
    count: u32,
    engine: Option<&str>,
) -> Option<Vec<u8>> {
    let mut body: Map<String, Value> = serde_json::from_slice(body).ok()?;
    let ends = |end| path.ends_with(end);
    let mut wanted = if ends("/chat/completions") || ends("/api/chat") || ends("/api/generate") {
        vec![("logprobs", json!(true)), ("top_logprobs", json!(count))]
    } else if ends("/completions") {
        vec![("logprobs", json!(count))]
    } else if ends("/completion") {
        vec![
            ("n_probs", json!(count.max(1))),
            ("return_tokens", json!(true)),
        ]
    } else if ends("/generate") && engine == Some("sglang") {
        vec![
            ("return_logprob", json!(true)),
            ("top_logprobs_num", json!(count)),
        ]
    } else {
        return None;
    };
    if body
        .get(wanted[0].0)
        .is_some_and(|asked| !asked.is_null() && *asked != false)
    {
        wanted.clear();
    }
    // With the ids, the run can be scored again token by token.
    if engine == Some("vllm") && !body.contains_key("return_token_ids") {
        wanted.push(("return_token_ids", json!(true)));
    }
    let is_changed = !wanted.is_empty();
    body.extend(
        wanted
            .into_iter()
            .map(|(key, value)| (key.to_owned(), value)),
    );
    is_changed.then(|| Value::Object(body).to_string().into_bytes())
}

/// A reply that is not a success, in words.
pub(super) fn refusal(status: u16, body: &[u8]) -> String {
    // Servers quote part of a wrong key.
    if matches!(status, 401 | 403) {
        return format!("HTTP {status}: the server refused the key, or the lack of one");
    }
    let read = ledger_readers::read_reply(body, None).ok();
    let message = read.and_then(|reply| {
        reply
            .sequences
            .into_iter()
            .find_map(|sequence| sequence.error)
    });
    let message = message.unwrap_or_else(|| String::from_utf8_lossy(body).trim().to_owned());
    format!(
        "HTTP {status}{}{message:.EXCERPT$}",
        if message.is_empty() { "" } else { ": " }
    )
}
