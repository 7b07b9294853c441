//! From the proxy's journal to a run's sequences, facts and notes.

mod call;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use ledger_schemas::{Digest, Facts, Finding, Group, Observations, Sequence};
use serde_json::{Value, json};

use self::call::{Call, Setup, Shared};
use super::call_id::CallId;
use super::identity::{self, Identity};
use super::journal::{self, Entry};
use super::request::Request;

/// The failure to capture of a command that made no call.
pub const NO_CALLS: &str =
    "no call passed through the proxy; the command must use $OPENAI_BASE_URL";
/// A setting with more values than this, such as a seed for each request, is recorded as a digest of them.
const VALUES_LISTED: usize = 8;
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

/// Reads what the proxy wrote under `scratch`, also if it was killed; `None` if no proxy ran.
pub fn collect(scratch: &Path) -> Option<Collected> {
    let (mut identities, mut calls, mut unreadable) = (Vec::new(), Vec::new(), 0);
    let mut unread_routes: BTreeMap<String, usize> = BTreeMap::new();
    let mut not_asked = 0;
    let (mut in_flight, mut shared) = (BTreeMap::new(), Shared::default());
    for (entry, body) in journal::read(scratch)? {
        match entry {
            Entry::Server(identity) => identities.push(identity),
            Entry::Asked {
                call,
                path,
                api_version,
                is_retry,
            } => match Request::parse(&path, api_version, &body) {
                Some(request) => drop(in_flight.insert(call, (request, is_retry))),
                None => unreadable += 1,
            },
            Entry::Unread { path } => *unread_routes.entry(path).or_default() += 1,
            Entry::NotAsked => not_asked += 1,
            Entry::Answered(answer) => {
                if let Some((request, is_retry)) = in_flight.remove(&answer.call) {
                    let call = Call::answered(&request, is_retry, &answer, &body, &mut shared);
                    calls.push((answer.call, call));
                }
            }
        }
    }
    for (number, (request, is_retry)) in in_flight {
        let reply = Err("the run ended before the reply did".to_owned());
        calls.push((number, Call::new(&request, is_retry, reply, &mut shared)));
    }
    calls.sort_unstable_by_key(|(number, _)| *number);
    let (mut calls, retried) = without_retried(calls.into_iter().map(|(_, call)| call).collect());

    let asked = calls
        .iter()
        .filter_map(|call| call.setup.model.clone())
        .collect();
    let mut observations =
        describe_server(&identities, &asked, calls.iter().map(|call| &*call.said));
    add_settings(
        calls.iter().map(|call| &*call.setup),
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
        capture_failures.push(NO_CALLS.to_owned());
    }
    number(&mut calls);
    Some(Collected {
        observations,
        timings: timings(&calls),
        sequences: calls.into_iter().flat_map(|call| call.sequences).collect(),
        capture_failures,
    })
}

/// Sets apart each failed call that a later one repeats, since it then leaves no row missing.
fn without_retried(mut calls: Vec<Call>) -> (Vec<Call>, Vec<Call>) {
    let mut failed: HashMap<&Digest, Vec<usize>> = HashMap::new();
    let mut replaced = BTreeSet::new();
    for (index, call) in calls.iter().enumerate() {
        if let Some(earlier) = failed.get_mut(&call.request) {
            replaced.extend(earlier.pop_if(|_| call.is_retry != Some(false)));
        }
        if call.error().is_some() {
            failed.entry(&call.request).or_default().push(index);
        }
    }
    let mut indices = 0..;
    let is_replaced = |_: &mut Call| {
        indices
            .next()
            .is_some_and(|index| replaced.contains(&index))
    };
    let retried = calls.extract_if(.., is_replaced).collect();
    (calls, retried)
}

/// Names each call for its prompt. Calls of one prompt are told apart by their settings and then by their order,
/// so that concurrent calls get the same names in every run.
fn number(calls: &mut [Call]) {
    let mut order: Vec<&mut Call> = calls.iter_mut().collect();
    order.sort_by(|a, b| (&a.prompt, &a.setup.key).cmp(&(&b.prompt, &b.setup.key)));
    for of_prompt in order.chunk_by_mut(|a, b| a.prompt == b.prompt) {
        for (number, call) in (1..).zip(of_prompt) {
            for id in call.sequences.iter_mut().filter_map(|row| row.id.as_mut()) {
                let (prompt, suffix) = (call.prompt.short(), id.as_str());
                *id = CallId {
                    prompt,
                    number,
                    suffix,
                }
                .with_number(number);
            }
        }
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

fn add_settings<'a>(setups: impl Iterator<Item = &'a Setup>, facts: &mut Facts) {
    let mut settings: BTreeMap<&String, Vec<&Value>> = BTreeMap::new();
    setups
        .flat_map(|setup| &setup.settings)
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
            let digest = Digest::of(json!(many).to_string().as_bytes());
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
    let prompts: Vec<_> = timed.iter().map(|call| &call.prompt).collect();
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
