//! From the proxy's journal to a run's sequences, facts and notes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Read};
use std::path::Path;

use ledger_schemas::{Facts, Finding, Group, Meaning, Observations, Origin, Sequence};
use serde_json::{Value, json};

use super::identity::{self, Identity};
use super::journal::{self, Answer, Entry};
use super::request::{BODY_LIMIT, Request, refusal};

/// A setting with more values than this, such as a seed for each request, is recorded as a digest of them.
const VALUES_LISTED: usize = 8;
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

/// What a command's calls to a server add to its run.
#[derive(Debug, Default)]
pub struct Collected {
    /// The server's facts, the requests' settings, timings and notes.
    pub observations: Observations,
    /// The replies. A failed call is a sequence with an error.
    pub sequences: Vec<Sequence>,
    /// How long each call that succeeded took.
    pub timings: Vec<ledger_schemas::Call>,
    /// Why some calls, or all, were not captured.
    pub capture_failures: Vec<String>,
}

struct Call {
    request: Request,
    is_retry: Option<bool>,
    /// Under an empty id, until the calls are numbered.
    sequences: Vec<Sequence>,
    /// What the reply said of the server.
    said: Facts,
    timing: BTreeMap<&'static str, f64>,
}

/// Reads what the proxy wrote under `scratch`, also if it was killed; `None` if no proxy ran.
pub fn collect(scratch: &Path) -> Option<Collected> {
    let (mut identities, mut calls, mut unreadable) = (Vec::new(), BTreeMap::new(), 0);
    let mut unread_routes: BTreeMap<String, usize> = BTreeMap::new();
    let mut not_asked = 0;
    for (entry, body) in journal::read(scratch)? {
        match entry {
            Entry::Server(identity) => identities.push(identity),
            Entry::Asked {
                call,
                path,
                api_version,
                is_retry,
            } => match Request::parse(&path, api_version, &body) {
                Some(request) => drop(calls.insert(call, Call::unanswered(request, is_retry))),
                None => unreadable += 1,
            },
            Entry::Unread { path } => *unread_routes.entry(path).or_default() += 1,
            Entry::NotAsked => not_asked += 1,
            Entry::Answered(answer) => calls
                .get_mut(&answer.call)
                .into_iter()
                .for_each(|call| call.answer(&answer, &body)),
        }
    }
    let (mut calls, retried) = without_retried(calls.into_values().collect());

    let asked = calls
        .iter()
        .filter_map(|call| call.request.model().map(str::to_owned))
        .collect();
    let mut observations =
        describe_server(&identities, &asked, calls.iter().map(|call| &call.said));
    add_settings(
        calls.iter().map(|call| &call.request),
        &mut observations.facts,
    );
    add_measurements(&calls, &mut observations.facts);
    if let Some(reason) = retried.first().and_then(Call::error) {
        let message = format!(
            "{} call(s) failed and were tried again; the first: {reason}",
            retried.len()
        );
        observations
            .notes
            .push(Finding::warning("retried", message));
    }
    if not_asked > 0 {
        let message = format!(
            "{not_asked} streamed request(s) with tools have no logprobs, since llama.cpp refuses those; their text is kept"
        );
        observations.notes.push(
            Finding::warning("logprobs-not-asked", message)
                .advise("Turn streaming off to get them."),
        );
    }
    if identities
        .iter()
        .any(|identity| identity.engine() == Some("sglang"))
    {
        calls.iter_mut().for_each(Call::mark_as_sglangs);
    }
    let mut capture_failures = Vec::new();
    for (route, count) in unread_routes.iter().take(VALUES_LISTED) {
        capture_failures.push(format!("{count} call(s) to {route} were not captured, because that route's replies cannot be read"));
    }
    if unreadable > 0 {
        capture_failures.push(format!(
            "{unreadable} request(s) to the server were not JSON objects"
        ));
    } else if calls.is_empty() && unread_routes.is_empty() {
        capture_failures.push(
            "no call passed through the proxy; the command must use $OPENAI_BASE_URL".to_owned(),
        );
    }
    number(&mut calls);
    Some(Collected {
        observations,
        timings: timings(&calls),
        sequences: calls.into_iter().flat_map(|call| call.sequences).collect(),
        capture_failures,
    })
}

impl Call {
    fn unanswered(request: Request, is_retry: Option<bool>) -> Self {
        let (sequences, said) =
            request.sequences("", Err("the run ended before the reply did".to_owned()));
        Self {
            request,
            is_retry,
            sequences,
            said,
            timing: BTreeMap::new(),
        }
    }

    fn answer(&mut self, answer: &Answer, wire: &[u8]) {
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
        (self.sequences, self.said) = self.request.sequences("", reply);
        // A client may hang up once it has the last event, so a fault counts only if something is lacking.
        for error in self
            .sequences
            .iter_mut()
            .filter_map(|sequence| sequence.error.as_mut())
            .filter(|_| succeeded)
        {
            fault.iter().for_each(|fault| error.clone_from(fault));
        }
        if self.error().is_none() {
            self.time(answer, wire);
        }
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
        self.sequences
            .first_mut()
            .map(|first| first.extra.insert("timing".to_owned(), json!(self.timing)));
    }

    fn mark_as_sglangs(&mut self) {
        if !self.request.is_scaled_by_sglang() {
            return;
        }
        for sequence in &mut self.sequences {
            if sequence.origin != Some(Origin::Forced) && sequence.logprobs.is_some() {
                sequence.meaning = Some(Meaning::Processed);
            }
        }
    }

    fn error(&self) -> Option<&str> {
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

/// Sets apart each failed call that a later one repeats, since it then leaves no row missing.
fn without_retried(calls: Vec<Call>) -> (Vec<Call>, Vec<Call>) {
    let mut failed: HashMap<String, Vec<usize>> = HashMap::new();
    let mut replaced = BTreeSet::new();
    for (index, call) in calls.iter().enumerate() {
        if failed.is_empty() && call.error().is_none() {
            continue;
        }
        let earlier = failed.entry(json!(call.request).to_string()).or_default();
        replaced.extend(earlier.pop_if(|_| call.is_retry != Some(false)));
        earlier.extend(call.error().map(|_| index));
    }
    let (retried, kept): (Vec<_>, Vec<_>) = calls
        .into_iter()
        .enumerate()
        .partition(|(index, _)| replaced.contains(index));
    (
        kept.into_iter().map(|(_, call)| call).collect(),
        retried.into_iter().map(|(_, call)| call).collect(),
    )
}

/// Names each call for its prompt. Calls of one prompt are told apart by their settings and then by their order,
/// so that concurrent calls get the same names in every run.
fn number(calls: &mut [Call]) {
    let key = |(index, call): (usize, &Call)| {
        let settings: BTreeMap<_, _> = call.request.settings().collect();
        (
            call.request.prompt_digest(),
            json!((call.request.model(), settings)).to_string(),
            index,
        )
    };
    let keys: BTreeSet<_> = calls.iter().enumerate().map(key).collect();
    let mut counts = HashMap::new();
    for (prompt, _, index) in &keys {
        let id = match *counts
            .entry(prompt)
            .and_modify(|count| *count += 1)
            .or_insert(1)
        {
            1 => format!("call-{}", prompt.short()),
            count => format!("call-{}-{count}", prompt.short()),
        };
        calls[*index]
            .sequences
            .iter_mut()
            .filter_map(|row| row.id.as_mut())
            .for_each(|end| end.insert_str(0, &id));
    }
}

/// The server as it was first seen, and a finding for whatever changed while it was in use.
pub(super) fn describe_server<'a>(
    identities: &[Identity],
    asked: &BTreeSet<String>,
    replies: impl Iterator<Item = &'a Facts>,
) -> Observations {
    let mut said: BTreeMap<&str, Vec<&Value>> = BTreeMap::new();
    replies
        .flat_map(Facts::seen)
        .for_each(|(path, value)| said.entry(path).or_default().push(value));
    let (mut facts, mut notes) = (Facts::default(), Vec::new());
    for (path, values) in said {
        let values = distinct(values);
        if values.len() > 1 && asked.len() <= 1 {
            let message = format!(
                "the server's {path} varied in mid-run: {}",
                summarise(values.clone())
            );
            let advice =
                "The replies came from more than one deployment. Pin one, and record again.";
            notes.push(Finding::warning("server-changed", message).advise(advice));
        }
        facts.set(path, summarise(values));
    }

    let reached = identities
        .iter()
        .filter(|identity| identity.unreachable.is_none());
    let states: Vec<Facts> = reached.map(|identity| identity.describe(asked)).collect();
    facts.extend(states.first().cloned().unwrap_or_default());
    if let [before, after] = states.as_slice() {
        let change = |(path, old): (&str, &Value)| {
            let new = after.value(path).filter(|new| *new != old)?;
            Some(format!(
                "{path} from {:.60} to {:.60}",
                old.to_string(),
                new.to_string()
            ))
        };
        let changes: Vec<String> = before.seen().filter_map(change).collect();
        if !changes.is_empty() {
            let message = format!("the server changed in mid-run: {}", changes.join(", "));
            notes.push(
                Finding::failure("server-changed", message)
                    .advise("Record again, now that it has settled."),
            );
        }
    } else {
        let reason = identities
            .iter()
            .find_map(|identity| identity.unreachable.as_deref())
            .unwrap_or("ledger was killed");
        let message = format!(
            "the server was not seen both before and after the run, so a change would go unnoticed ({reason})"
        );
        notes.push(Finding::warning("server-unseen", message));
    }
    Observations {
        notes,
        ..identity::observations(&facts)
    }
}

fn add_settings<'a>(requests: impl Iterator<Item = &'a Request>, facts: &mut Facts) {
    let mut settings: BTreeMap<&String, Vec<&Value>> = BTreeMap::new();
    requests
        .flat_map(Request::settings)
        .for_each(|(name, value)| settings.entry(name).or_default().push(value));
    settings
        .into_iter()
        .for_each(|(name, all)| facts.set(Group::Sampling.key(name), summarise(distinct(all))));
}

fn distinct(mut values: Vec<&Value>) -> Vec<&Value> {
    values.sort_by_cached_key(|value| value.to_string());
    values.dedup();
    values
}

fn summarise(values: Vec<&Value>) -> Value {
    match values.as_slice() {
        [value] => (*value).clone(),
        few if few.len() <= VALUES_LISTED => json!(few),
        many => {
            let digest = ledger_schemas::Digest::of(json!(many).to_string().as_bytes());
            format!("{} values, digest {}", many.len(), digest.short()).into()
        }
    }
}

/// A benchmark asks a few prompts many times, and each is then a group. An eval's calls are all one group.
fn timings(calls: &[Call]) -> Vec<ledger_schemas::Call> {
    /// With fewer calls for each prompt, a group's spread could not be told.
    const CALLS_OF_A_GROUP: usize = 5;
    let timed: Vec<&Call> = calls
        .iter()
        .filter(|call| !call.timing.is_empty())
        .collect();
    let prompts: Vec<_> = timed
        .iter()
        .map(|call| call.request.prompt_digest())
        .collect();
    let groups = prompts.iter().collect::<BTreeSet<_>>().len();
    let is_grouped = groups > 1 && timed.len() >= groups * CALLS_OF_A_GROUP;
    let mut timings = Vec::new();
    for (call, prompt) in timed.iter().zip(&prompts) {
        timings.push(ledger_schemas::Call {
            group: if is_grouped {
                format!("call-{}", prompt.short())
            } else {
                String::new()
            },
            measurements: call
                .timing
                .iter()
                .map(|(name, value)| (name.to_string(), *value))
                .collect(),
        });
    }
    timings
}

fn add_measurements(calls: &[Call], facts: &mut Facts) {
    let mut figures: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
    calls
        .iter()
        .flat_map(|call| &call.timing)
        .for_each(|(name, value)| figures.entry(name).or_default().push(*value));
    for (name, mut values) in figures {
        values.sort_by(f64::total_cmp);
        facts.set(Group::Measurement.key(name), values[values.len() / 2]);
    }
    facts.set(Group::Measurement.key("calls"), calls.len());
}
