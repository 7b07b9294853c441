//! One call to a server, read from the proxy's copy of its request and reply.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::rc::Rc;

use ledger_schemas::{Digest, Facts, Meaning, Origin, Sequence};
use serde_json::{Value, json};

use crate::server::journal::Answer;
use crate::server::request::{BODY_LIMIT, Request, refusal};

/// The keys under which a streamed event carries output.
const OUTPUT_KEYS: [&str; 7] = [
    "content",
    "text",
    "response",
    "reasoning",
    "reasoning_content",
    "arguments",
    "delta",
];

/// A call that has ended. Its request is in its first sequence, and is not held twice.
pub(super) struct Call {
    /// The digests of the whole request, and of what it asks.
    pub request: Digest,
    pub prompt: Digest,
    pub setup: Rc<Setup>,
    pub is_retry: Option<bool>,
    /// Under an empty id, until the calls are numbered.
    pub sequences: Vec<Sequence>,
    /// What the reply said of the server.
    pub said: Rc<Facts>,
    pub timing: Vec<(&'static str, f64)>,
}

/// How a request is to be answered.
pub(super) struct Setup {
    /// Its model and settings as JSON, which orders the calls of one prompt.
    pub key: String,
    pub model: Option<String>,
    pub settings: Vec<(String, Value)>,
    is_scaled_by_sglang: bool,
}

/// One copy of each setup and of each description of the server, which most calls of a run have in common.
#[derive(Default)]
pub(super) struct Shared {
    setups: HashMap<String, Rc<Setup>>,
    said: HashMap<String, Rc<Facts>>,
}

impl Shared {
    fn setup(&mut self, request: &Request) -> Rc<Setup> {
        let sorted: BTreeMap<_, _> = request.settings().collect();
        let key = json!((request.model(), sorted)).to_string();
        let setup = self.setups.entry(key).or_insert_with_key(|key| {
            let settings = request.settings();
            Rc::new(Setup {
                key: key.clone(),
                model: request.model().map(str::to_owned),
                settings: settings
                    .map(|(name, value)| (name.clone(), value.clone()))
                    .collect(),
                is_scaled_by_sglang: request.is_scaled_by_sglang(),
            })
        });
        setup.clone()
    }

    fn said(&mut self, facts: Facts) -> Rc<Facts> {
        let key = json!(facts).to_string();
        self.said.entry(key).or_insert(Rc::new(facts)).clone()
    }
}

impl Call {
    pub fn new(
        request: &Request,
        is_retry: Option<bool>,
        reply: Result<&[u8], String>,
        shared: &mut Shared,
    ) -> Self {
        let (sequences, said) = request.sequences("", reply);
        Self {
            request: Digest::of(json!(request).to_string().as_bytes()),
            prompt: request.prompt_digest(),
            setup: shared.setup(request),
            is_retry,
            // A copy has none of the spare room that the lists gained as they were read.
            sequences: sequences.clone(),
            said: shared.said(said),
            timing: Vec::new(),
        }
    }

    pub fn answered(
        request: &Request,
        is_retry: Option<bool>,
        answer: &Answer,
        wire: &[u8],
        shared: &mut Shared,
    ) -> Self {
        let (body, fault) = match decode(answer.encoding.as_deref(), wire) {
            (body, Err(error)) => (
                body,
                answer
                    .fault
                    .clone()
                    .or(Some(format!("the reply cannot be unpacked: {error}"))),
            ),
            (body, Ok(())) => (body, answer.fault.clone()),
        };
        let reply = match answer.status {
            Some(200..300) => Ok(body.as_slice()),
            Some(status) => Err(refusal(status, &body)),
            None => Err(fault.clone().unwrap_or_default()),
        };
        let succeeded = reply.is_ok();
        let mut call = Self::new(request, is_retry, reply, shared);
        // A client may hang up once it has the last event, so a fault counts only if something is lacking.
        for error in call
            .sequences
            .iter_mut()
            .filter_map(|sequence| sequence.error.as_mut())
            .filter(|_| succeeded)
        {
            fault.iter().for_each(|fault| error.clone_from(fault));
        }
        if call.error().is_none() {
            call.time(answer, wire);
        }
        call
    }

    fn time(&mut self, answer: &Answer, wire: &[u8]) {
        let Some(&(_, seconds)) = answer.pieces.last() else {
            return;
        };
        let first =
            first_output(wire).and_then(|at| answer.pieces.iter().find(|(end, _)| at <= *end));
        let first = first
            .map(|&(_, seconds)| seconds)
            .filter(|_| answer.pieces.len() > 1 && answer.encoding.is_none());
        let count = |row: &Sequence| {
            let listed = row
                .logprobs
                .as_ref()
                .map(|scores| scores.len())
                .or(row.token_ids.as_ref().map(Vec::len));
            row.token_count.map(|count| count as usize).or(listed)
        };
        let tokens: Option<usize> = self
            .sequences
            .iter()
            .filter(|row| row.origin != Some(Origin::Forced))
            .map(count)
            .sum();
        let figures = [
            ("latency_ms", Some(seconds * 1e3)),
            ("first_token_ms", first.map(|seconds| seconds * 1e3)),
            ("tokens_per_s", tokens.map(|tokens| tokens as f64 / seconds)),
        ];
        self.timing = figures
            .into_iter()
            .filter_map(|(name, value)| Some((name, (value? * 100.0).round() / 100.0)))
            .collect();
        if let Some(first) = self.sequences.first_mut() {
            let by_name = BTreeMap::from_iter(self.timing.iter().copied());
            first.extra.insert("timing".to_owned(), json!(by_name));
        }
    }

    pub fn mark_as_sglangs(&mut self) {
        if !self.setup.is_scaled_by_sglang {
            return;
        }
        for sequence in &mut self.sequences {
            if sequence.origin != Some(Origin::Forced) && sequence.logprobs.is_some() {
                sequence.meaning = Some(Meaning::Processed);
            }
        }
    }

    pub fn error(&self) -> Option<&str> {
        self.sequences
            .iter()
            .find_map(|sequence| sequence.error.as_deref())
    }
}

/// As much of the body as can be unpacked.
fn decode(encoding: Option<&str>, wire: &[u8]) -> (Vec<u8>, io::Result<()>) {
    let reader: io::Result<Box<dyn Read>> = match encoding.map(str::to_ascii_lowercase).as_deref() {
        None | Some("identity") => Ok(Box::new(wire)),
        Some("gzip") => Ok(Box::new(flate2::read::MultiGzDecoder::new(wire))),
        Some("deflate") => Ok(Box::new(flate2::read::ZlibDecoder::new(wire))),
        Some("zstd") => zstd::Decoder::new(wire).map(|decoder| Box::new(decoder) as _),
        Some(other) => Err(io::Error::other(format!("{other} is not a known encoding"))),
    };
    let mut body = Vec::new();
    let result = reader.and_then(|reader| reader.take(BODY_LIMIT as u64).read_to_end(&mut body));
    (body, result.map(drop))
}

/// Where the first event that holds output ends, if the body is a stream. Earlier events only announce the role.
fn first_output(wire: &[u8]) -> Option<usize> {
    fn has_output(value: &Value) -> bool {
        let is_output = |key: &str, value: &Value| {
            OUTPUT_KEYS.contains(&key) && value.as_str().is_some_and(|s| !s.is_empty())
        };
        match value {
            Value::Object(fields) => fields
                .iter()
                .any(|(key, value)| is_output(key, value) || has_output(value)),
            Value::Array(items) => items.iter().any(has_output),
            _ => false,
        }
    }
    let mut end = 0;
    let is_first = |line: &[u8]| {
        end += line.len();
        serde_json::from_slice(line.strip_prefix(b"data:").unwrap_or(line))
            .is_ok_and(|event| has_output(&event))
    };
    (wire.split_inclusive(|&byte| byte == b'\n').any(is_first) && end < wire.len()).then_some(end)
}
