//! Takes the scores and outputs out of one row, however deep they lie and whatever they are called.

use std::collections::{BTreeMap, HashMap};

use ledger_schemas::{FieldHints, Finding, Origin, Score, Sequence};
use serde_json::Value;

use super::roles::{Role, qualifier, role};
use super::{Object, identity};
use crate::name::Name;
use crate::steps::{self, Step};
use crate::wire::request::Request;
use crate::wire::{self, Message};
use crate::{Problem, facts, harness, json};

/// Lists whose items are samples of one prompt.
const SAMPLE_LISTS: &str = "outputs completions generations samples responses rollouts outcomes choices attempts each";
/// Blocks that hold what was asked, and not what came back.
const REQUESTS: &str = "request args config params parameters settings kwargs sampling sampling_params messages doc \
    engine engine_args generation_settings generation_config gen_kwargs options prompt input";
/// Names that are rarely seen twice are not worth remembering.
const MOST_CACHED_NAMES: usize = 4096;

/// What sort of value was found.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    /// A line of the exchange format, which is taken as it is.
    Whole,
    /// A logprob for each token.
    Tokens,
    /// One token of a sequence that is spread over rows.
    Step(Step),
    /// One logprob for a whole sequence.
    Sum,
    /// Text or token ids, with no score.
    Output,
    /// Why the row has no values.
    Error,
}

/// A value of a row.
#[derive(Clone, Debug)]
pub(crate) struct Found {
    pub kind: Kind,
    /// The row's index in its table.
    pub row: usize,
    /// The key that held it, after those of the lists and objects around it.
    pub field: String,
    /// Which item of the row's lists held it; empty for the row itself and for samples.
    pub place: String,
    pub sequence: Sequence,
}

impl Found {
    pub fn new(kind: Kind, field: &str, sequence: Sequence) -> Self {
        Self { kind, row: 0, field: field.to_owned(), place: String::new(), sequence }
    }
}

/// Where in a row an object lies.
#[derive(Clone, Default)]
struct Scope {
    field: String,
    place: String,
    sample: u32,
    request: Request,
    /// Outside a row, a lone number is an aggregate and a text is an excerpt.
    is_row: bool,
    /// Whether the enclosing key names logprobs, so that keys of any name hold them.
    under_logprobs: bool,
}

impl Scope {
    fn path(&self, key: &str) -> String {
        if self.field.is_empty() { key.to_owned() } else { format!("{}.{key}", self.field) }
    }

    fn found(&self, kind: Kind, key: &str, sequence: Sequence) -> Found {
        Found { place: self.place.clone(), ..Found::new(kind, &self.path(key), sequence) }
    }

    fn sequence(&self) -> Sequence {
        let prompt = self.request.prompt_of(0, 1);
        let sampling = self.request.sampling.clone();
        Sequence {
            sample: self.sample,
            prompt: prompt.text,
            prompt_token_ids: prompt.ids,
            sampling,
            ..Sequence::default()
        }
    }
}

pub(super) struct Harvester<'a> {
    hints: &'a FieldHints,
    roles: HashMap<String, Role>,
    /// The first of each kind.
    pub notes: BTreeMap<String, Finding>,
    /// The fields named by `--score-field` that were met.
    pub met_hints: Vec<String>,
}

impl<'a> Harvester<'a> {
    pub fn new(hints: &'a FieldHints) -> Self {
        Self { hints, roles: HashMap::new(), notes: BTreeMap::new(), met_hints: Vec::new() }
    }

    pub fn role(&mut self, key: &str) -> Role {
        self.roles.get(key).copied().unwrap_or_else(|| {
            let role = role(&Name::new(key));
            if self.roles.len() < MOST_CACHED_NAMES {
                self.roles.insert(key.to_owned(), role);
            }
            role
        })
    }

    pub fn row(&mut self, row: &mut Object, reply: Option<Message>) -> Result<Vec<Found>, Problem> {
        if self.hints.scores.is_empty()
            && let Some(found) = harness::lm_eval::sample(row)?
        {
            return Ok(found);
        }
        let mut found = Vec::new();
        let scope = Scope { is_row: true, ..Scope::default() };
        if steps::is_entry(row) && self.hints.scores.is_empty() {
            let sequence = Scope { request: Request::new(row), ..scope }.sequence();
            let step = steps::take_entry(row).ok_or_else(|| wire::not_scores("top_logprobs"))?;
            return Ok(vec![Found::new(Kind::Step(step), "logprob", sequence)]);
        }
        self.object(row, reply, &scope, &mut found)?;
        if let Some(error) = row_error(row) {
 row.remove("error");
            found.iter_mut().for_each(|found| found.sequence.error = Some(error.clone()));
            if found.is_empty() {
                let sequence = Scope { request: Request::new(row), ..scope }.sequence();
                found.push(Found::new(Kind::Error, "error", Sequence { error: Some(error), ..sequence }));
            }
        }
        Ok(found)
    }

    pub fn document(&mut self, document: &mut Object, is_row: bool) -> Result<Vec<Found>, Problem> {
        let mut found = Vec::new();
        self.object(document, None, &Scope { is_row, ..Scope::default() }, &mut found)?;
        Ok(found)
    }

    fn object(
        &mut self,
        object: &mut Object,
        reply: Option<Message>,
        outer: &Scope,
        found: &mut Vec<Found>,
    ) -> Result<(), Problem> {
        let reply = if reply.is_some() { reply } else { wire::parse(object)? };
        if reply.is_none() {
            transpose(object);
        }
        let scope = Scope { request: Request::new(object).or(&outer.request), ..outer.clone() };
        if let Some(message) = reply {
            self.reply(message, &scope, found);
            return Ok(());
        }
        self.own_values(object, &scope, found)?;

        for (key, child) in object.iter_mut().filter(|(_, child)| child.is_object() || child.is_array()) {
            let name = Name::new(key);
            if name.is(REQUESTS) && !name.is("request") || name.is("request") && self.hints.scores.is_empty() {
                continue;
            }
            let inner = Scope { field: scope.path(key), under_logprobs: false, ..scope.clone() };
            match child {
                Value::Object(child) => {
                    let under_logprobs = role(&name) == Role::Logprobs && !all_positive(child.values());
                    self.object(child, None, &Scope { under_logprobs, ..inner }, found)?;
                }
                Value::Array(items) => {
                    for (index, item) in items.iter_mut().enumerate() {
                        let Value::Object(item) = item else { continue };
                        let mut inner = inner.clone();
                        match identity::own_id(item) {
                            None if name.is(SAMPLE_LISTS) && scope.sample == 0 => inner.sample = index as u32,
                            id => {
                                inner.place =
                                    format!("{}/{}", scope.place, id.unwrap_or_else(|| format!("{key}.{index}")))
                            }
                        }
                        self.object(item, None, &inner, found)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn reply(&mut self, message: Message, scope: &Scope, found: &mut Vec<Found>) {
        let mut notes = Vec::new();
        for mut sequence in message.into_sequences(&scope.request, &mut notes) {
            sequence.sample += scope.sample;
            let kind = match (&sequence.logprobs, &sequence.text, &sequence.token_ids) {
                (Some(_), ..) => Kind::Tokens,
                (None, None, None) => Kind::Error,
                _ => Kind::Output,
            };
            let key = if sequence.id.is_some() { "prompt_logprobs" } else { "logprobs" };
            found.push(scope.found(kind, key, sequence));
        }
        notes.into_iter().for_each(|note| _ = self.notes.entry(note.id.clone()).or_insert(note));
    }

    /// The role of `key` once the user's hints and the look of its value are taken into account.
    fn role_in(&mut self, key: &str, value: &Value, scope: &Scope) -> Role {
        let named = self.role(key);
        if !self.hints.scores.is_empty() {
            let path = scope.path(key);
            let hint = self.hints.scores.iter().find(|hint| **hint == path || path.ends_with(&format!(".{hint}")));
            if let Some(hint) = hint.filter(|hint| !self.met_hints.contains(hint)) {
                self.met_hints.push(hint.clone());
            }
            return match (hint, named) {
                (Some(_), _) => Role::Logprobs,
                (None, Role::Logprobs | Role::PromptLogprobs | Role::Output) => Role::None,
                (None, other) => other,
            };
        }
        // `logprobs: 5` and `logprobs: true` are requests for them.
        let is_request =
            value.is_boolean() || (key.ends_with("probs") && value.as_u64().is_some_and(|count| count > 0));
        match named {
            Role::Logprobs | Role::PromptLogprobs if is_request => Role::None,
            Role::None | Role::Output | Role::Tokens if looks_like_scores(key, value) || scope.under_logprobs => {
                Role::Logprobs
            }
            other => other,
        }
    }

    fn own_values(&mut self, object: &mut Object, scope: &Scope, found: &mut Vec<Found>) -> Result<(), Problem> {
        let mut keyed: Vec<(String, Role)> =
            object.iter().map(|(k, v)| (k.clone(), self.role_in(k, v, scope))).collect();
        keyed.retain(|(_, role)| *role != Role::None);
        keyed.sort_by(|a, b| (a.0.len(), &a.0).cmp(&(b.0.len(), &b.0)));
        let fields = Fields { object, keyed: &keyed };
        let mut base = scope.sequence();
        base.finish_reason =
            fields.of(Role::Finish).filter_map(|(_, value)| value.as_str()).next_back().map(str::to_owned);
        let output = fields.output().filter(|(_, text)| scope.is_row || !facts::is_path(text));
        let (before, mut taken) = (found.len(), Vec::new());

        for (key, value) in fields.of(Role::Logprobs).chain(fields.of(Role::PromptLogprobs)) {
            let name = Name::new(key);
            let mut sequence = base.clone();
            if let Some(score) = steps::score(value).filter(|_| scope.is_row) {
                sequence.logprob_sum = Some(as_logprob(score, &name));
                sequence.token_count = fields.token_count(&name);
                found.push(scope.found(Kind::Sum, key, sequence));
            } else if let Some(steps) = fields.steps(key, &name, &sequence)? {
                if role(&name) == Role::PromptLogprobs {
                    sequence = wire::scored_prompt(steps, sequence.prompt_token_ids.as_deref().unwrap_or_default());
                } else {
                    sequence.token_ids = fields.tokens(&name, steps.len()).find_map(json::wholes);
                    sequence.text = output.map(|(_, text)| text.to_owned());
                    steps::fill(&mut sequence, steps);
                }
                found.push(scope.found(Kind::Tokens, key, sequence));
            } else {
                continue;
            }
            taken.push(key.to_owned());
        }

        let is_scored = found[before..].iter().any(|found| found.kind == Kind::Tokens && found.sequence.id.is_none());
        let ids = fields.of(Role::Tokens).filter(|(key, _)| is_output_ids(key));
        let ids = ids.filter_map(|(key, ids)| Some((key, json::wholes(ids)?))).next();
        if !is_scored
            && scope.is_row
            && self.hints.scores.is_empty()
            && let Some(key) = output.map(|(key, _)| key).or(ids.as_ref().map(|(key, _)| *key))
        {
            let origin = base.finish_reason.as_ref().map(|_| Origin::Generated);
            let (text, token_ids) = (output.map(|(_, text)| text.to_owned()), ids.map(|(_, ids)| ids));
            found.push(scope.found(Kind::Output, key, Sequence { text, token_ids, origin, ..base }));
        }
        if found[before..].iter().any(|found| found.kind != Kind::Sum) {
            taken.extend(output.map(|(key, _)| key.to_owned()));
            let lists = fields.of(Role::Tokens).chain(fields.of(Role::Top)).filter(|(_, value)| value.is_array());
            taken.extend(lists.map(|(key, _)| key.to_owned()));
        }
        taken.iter().for_each(|key| drop(object.remove(key)));
        Ok(())
    }
}

/// The fields of one object that have a role, shortest name first.
struct Fields<'a> {
    object: &'a Object,
    keyed: &'a [(String, Role)],
}

impl<'a> Fields<'a> {
    fn of(&self, wanted: Role) -> impl DoubleEndedIterator<Item = (&'a str, &'a Value)> + use<'a> {
        let object = self.object;
        self.keyed.iter().filter(move |(_, role)| *role == wanted).map(move |(key, _)| (key.as_str(), &object[key]))
    }

    /// A bare `text` is the input where another field is the output.
    fn output(&self) -> Option<(&'a str, &'a str)> {
        let texts = self.of(Role::Output).filter_map(|(key, value)| match key {
            "message" => Some((key, value["content"].as_str().filter(|_| value["role"] == "assistant")?)),
            _ => Some((key, value.as_str()?)),
        });
        texts.min_by_key(|(key, _)| *key == "text")
    }

    /// The fields of `role` that may run in step with the scores called `name`, the likeliest first.
    fn beside(&self, role: Role, name: &Name, length: usize) -> Vec<&'a Value> {
        let alone = self.of(Role::Logprobs).filter(|(_, value)| value.is_array()).count() == 1;
        let mut lists: Vec<_> = self
            .of(role)
            .filter_map(|(key, value)| {
                let (theirs, fits) = (Name::new(key), value.as_array()?.len() == length);
                let is_kin = qualifier(&theirs) == qualifier(name);
                // A list of the wrong length is kept only where it is surely this one's, so that the gate sees the fault.
                (is_kin || (fits && (alone || qualifier(&theirs).is_empty()))).then_some((!fits, !is_kin, value))
            })
            .collect();
        lists.sort_by_key(|&(misfits, is_stranger, _)| (misfits, is_stranger));
        lists.into_iter().map(|(.., value)| value).collect()
    }

    fn tokens(&self, name: &Name, length: usize) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.beside(Role::Tokens, name, length).into_iter()
    }

    /// The scored tokens under `key`; `None` if it holds something else that is no fault, such as a map of choices.
    fn steps(&self, key: &str, name: &Name, sequence: &Sequence) -> Result<Option<Vec<Step>>, Problem> {
        let value = &self.object[key];
        let length = value.as_array().map_or(0, Vec::len);
        let is_prompt = role(name) == Role::PromptLogprobs;
        let ids = if is_prompt {
            sequence.prompt_token_ids.clone()
        } else {
            self.tokens(name, length).find_map(json::wholes)
        };
        let Some(mut steps) = steps::read(value, &ids.unwrap_or_default()) else {
            let is_rows = value.as_array().is_some_and(|items| items.iter().any(holds_values));
            return if value.is_array() && !is_rows { Err(wire::not_scores(key)) } else { Ok(None) };
        };
        steps.iter_mut().for_each(|step| step.token.score = as_logprob(step.token.score, name));
        if !is_prompt && value.is_array() {
            if let Some(texts) = self
                .tokens(name, length)
                .find(|list| list[0].is_string() && list.as_array().is_some_and(|l| l.len() == length))
            {
                steps::add_tokens(&mut steps, texts);
            }
            // Alternatives of an unknown shape are left out; the scores themselves do not depend on them.
            self.beside(Role::Top, name, length).into_iter().find_map(|top| steps::add_top(&mut steps, top));
        }
        Ok(Some(steps))
    }

    /// How many tokens the summed score called `name` covers.
    fn token_count(&self, name: &Name) -> Option<u32> {
        let kin = self.of(Role::Tokens).filter(|(key, _)| {
            let theirs = Name::new(key);
            qualifier(&theirs) == qualifier(name)
                || (qualifier(name).is_empty() && theirs.starts("n num answer completion output"))
        });
        kin.filter_map(|(_, value)| value.as_array().map(|ids| ids.len() as u32).or(json::whole(value))).next()
    }
}

fn is_output_ids(key: &str) -> bool {
    let name = Name::new(key);
    name.is("token_ids tokens") || name.starts("output completion generated response gen")
}

/// Negative log-likelihoods and plain probabilities become logprobs.
fn as_logprob(score: Score, name: &Name) -> Score {
    match score.finite() {
        Some(value) if name.has("nll nlls neg negative") => (0.0 - value).into(),
        Some(value) if name.ends("token_probs") => value.ln().into(),
        _ => score,
    }
}

fn all_positive<'a>(mut values: impl Iterator<Item = &'a Value>) -> bool {
    values.all(|value| value.as_f64().is_some_and(|number| number >= 0.0))
}

/// Tokens with logprobs under any name, or a list of negative numbers under a name like `scores`.
pub(crate) fn looks_like_scores(key: &str, value: &Value) -> bool {
    let Some(items @ [first, ..]) = value.as_array().map(Vec::as_slice) else { return false };
    match first {
        Value::Object(entry) => {
            let is_token = steps::is_entry(entry) || (key.contains("token") && steps::entry(entry).is_some());
            is_token && identity::own_id(entry).is_none() && !Request::new(entry).has_prompt()
        }
        Value::Array(pair) => key.contains("token") && matches!(&pair[..], [Value::String(_), score] if score.is_f64()),
        _ => {
            let numbers = || items.iter().filter(|item| !item.is_null()).map(json::float);
            Name::new(key).ends("scores score values")
                && numbers().all(|number| number.is_some_and(|n| n <= 0.0 || n.is_nan()))
                && numbers().any(|number| number.is_some_and(|n| n.fract() != 0.0))
        }
    }
}

/// Whether `object` has scores or an output in a field of its own.
pub(crate) fn holds_own_values(object: &Object) -> bool {
    object.iter().any(|(key, value)| match role(&Name::new(key)) {
        Role::Logprobs | Role::PromptLogprobs => !value.is_boolean() && !value.is_u64() && !value.is_null(),
        Role::Output => value.is_string() && key != "message" || value[0].is_string(),
        Role::Tokens => value.is_array() && is_output_ids(key) || looks_like_scores(key, value),
        _ => looks_like_scores(key, value) || key == "choices" && value[0].is_object(),
    })
}

/// Whether `value` has scores or an output at any depth.
pub(crate) fn holds_values(value: &Value) -> bool {
    match value {
        Value::Object(object) => holds_own_values(object) || object.values().any(holds_values),
        Value::Array(items) => items.iter().any(holds_values),
        _ => false,
    }
}

/// Turns parallel lists, such as `prompts` and a list of `logprobs` for each, into a list of objects under `each`.
pub(crate) fn transpose(object: &mut Object) {
    let is_numbers = |item: &Value| {
        let list =
            item.as_array().filter(|list| list.iter().all(|x| steps::score(x).is_some() || x.get("logprob").is_some()));
        // A token id beside its logprob is one scored token.
        list.is_some_and(|list| !list.iter().any(|number| number.as_u64().is_some_and(|id| id > 0)))
    };
    let has_ids = |length| {
        object.iter().any(|(key, ids)| {
            matches!(key.as_str(), "ids" | "prompts")
                && ids[0].is_string()
                && ids.as_array().is_some_and(|ids| ids.len() == length)
        })
    };
    let lists =
        object.iter().filter_map(|(key, value)| Some((key, value.as_array().filter(|items| !items.is_empty())?)));
    let mut lists = lists.filter(|(_, items)| !items[0].is_object());
    let length = lists.find(|(key, items)| match role(&Name::new(key)) {
        Role::Logprobs => items.iter().all(is_numbers) || has_ids(items.len()),
        Role::Output => {
            items.iter().all(Value::is_string) && !items.iter().filter_map(Value::as_str).all(facts::is_path)
        }
        _ => false,
    });
    let Some(length) = length.map(|(_, items)| items.len()) else { return };
    let is_parallel = |(key, value): &(&String, &Value)| {
        value.as_array().is_some_and(|items| items.len() == length)
            && !(key.ends_with("_ids") && value[0].is_number())
            && *key != "messages"
    };
    let keys: Vec<String> = object.iter().filter(is_parallel).map(|(key, _)| key.clone()).collect();
    let mut rows = vec![Object::new(); length];
    for (key, list) in keys.into_iter().filter_map(|key| object.remove_entry(&key)) {
        let key = if matches!(key.as_str(), "ids" | "prompts") { key.trim_end_matches('s') } else { &key };
        let Value::Array(items) = list else { continue };
        rows.iter_mut().zip(items).for_each(|(row, item)| drop(row.insert(key.to_owned(), item)));
    }
    object.insert("each".into(), rows.into_iter().map(Value::Object).collect());
}

fn row_error(row: &Object) -> Option<String> {
    let stated = ["error", "exception", "error_message"].iter().find_map(|key| wire::error_text(row.get(*key)?));
    let code = row.get("response").and_then(|response| response.get("status_code")).or(row.get("status_code"));
    let code = code.and_then(json::whole).filter(|&code| code >= 400).map(|code| format!("HTTP status {code}"));
    // A failed task is a result. Only `error` and its like say that there was no output to judge.
    let status =
        row.get("status").and_then(Value::as_str).filter(|s| facts::is_failed_status(s) && !s.starts_with("fail"));
    // A number that is not finite is a string by now, and an `error` may be a numerical one.
    stated
        .filter(|text| text.parse::<f64>().is_err())
        .or(code)
        .or(status.map(|status| format!("its status is {status:?}")))
}
