//! Takes the scores and outputs out of one row, however deep they lie and whatever they are called.

use std::collections::{BTreeMap, HashMap};

use ledger_schemas::{FieldHints, Finding, Origin, Score, Sequence};
use serde_json::Value;

use super::fields::{Fields, as_logprob};
use super::roles::{Role, role};
use super::shapes::{is_output_ids, looks_like_scores, transpose};
use super::{Object, identity};
use crate::name::Name;
use crate::steps::{self, Step};
use crate::wire::request::Request;
use crate::wire::{self, Message};
use crate::{Problem, facts, harness, json};

/// Lists whose items are samples of one prompt.
const SAMPLE_LISTS: &str =
    "outputs completions generations samples responses rollouts outcomes choices attempts each";
/// Blocks that hold what was asked, and not what came back.
const REQUESTS: &str = "request args config params parameters settings kwargs sampling sampling_params messages doc \
    engine engine_args generation_settings generation_config gen_kwargs options prompt input";
/// Names that are rarely seen twice are not worth remembering.
const MOST_CACHED_NAMES: usize = 4096;

/// What sort of value was found.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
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
    /// Whether it is more than an error or a null.
    pub fn is_value(&self) -> bool {
        self.kind != Kind::Error
            && !(self.kind == Kind::Sum && self.sequence.logprob_sum == Some(Score::ABSENT))
    }

    pub fn new(kind: Kind, field: &str, sequence: Sequence) -> Self {
        Self {
            kind,
            row: 0,
            field: field.to_owned(),
            place: String::new(),
            sequence,
        }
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
        if self.field.is_empty() {
            key.to_owned()
        } else {
            format!("{}.{key}", self.field)
        }
    }

    fn found(&self, kind: Kind, key: &str, sequence: Sequence) -> Found {
        Found {
            place: self.place.clone(),
            ..Found::new(kind, &self.path(key), sequence)
        }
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
        Self {
            hints,
            roles: HashMap::new(),
            notes: BTreeMap::new(),
            met_hints: Vec::new(),
        }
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
        let scope = Scope {
            is_row: true,
            ..Scope::default()
        };
        if steps::is_entry(row) && self.hints.scores.is_empty() {
            let sequence = Scope {
                request: Request::new(row),
                ..scope
            }
            .sequence();
            let step = steps::take_entry(row).ok_or_else(|| wire::not_scores("top_logprobs"))?;
            return Ok(vec![Found::new(Kind::Step(step), "logprob", sequence)]);
        }
        self.object(row, reply, &scope, &mut found)?;
        if let Some(error) = row_error(row) {
            row.remove("error");
            found
                .iter_mut()
                .for_each(|found| found.sequence.error = Some(error.clone()));
            if found.is_empty() {
                let sequence = Scope {
                    request: Request::new(row),
                    ..scope
                }
                .sequence();
                found.push(Found::new(
                    Kind::Error,
                    "error",
                    Sequence {
                        error: Some(error),
                        ..sequence
                    },
                ));
            }
        }
        Ok(found)
    }

    pub fn document(&mut self, document: &mut Object, is_row: bool) -> Result<Vec<Found>, Problem> {
        if let Some(found) = harness::lm_eval::sample(document)? {
            return Ok(found);
        }
        let mut found = Vec::new();
        self.object(
            document,
            None,
            &Scope {
                is_row,
                ..Scope::default()
            },
            &mut found,
        )?;
        Ok(found)
    }

    fn object(
        &mut self,
        object: &mut Object,
        reply: Option<Message>,
        outer: &Scope,
        found: &mut Vec<Found>,
    ) -> Result<(), Problem> {
        let reply = if reply.is_some() {
            reply
        } else {
            wire::parse(object)?
        };
        if reply.is_none() {
            transpose(object);
        }
        let scope = Scope {
            request: Request::new(object).or(&outer.request),
            ..outer.clone()
        };
        if let Some(message) = reply {
            self.reply(message, &scope, found);
            return Ok(());
        }
        self.own_values(object, &scope, found)?;

        for (key, child) in object
            .iter_mut()
            .filter(|(_, child)| child.is_object() || child.is_array())
        {
            let name = Name::new(key);
            if name.is(REQUESTS) && !name.is("request")
                || name.is("request") && self.hints.scores.is_empty()
            {
                continue;
            }
            let inner = Scope {
                field: scope.path(key),
                under_logprobs: false,
                ..scope.clone()
            };
            match child {
                Value::Object(child) => {
                    let under_logprobs =
                        role(&name) == Role::Logprobs && !all_positive(child.values());
                    self.object(
                        child,
                        None,
                        &Scope {
                            under_logprobs,
                            ..inner
                        },
                        found,
                    )?;
                }
                Value::Array(items) => {
                    for (index, item) in items.iter_mut().enumerate() {
                        let Value::Object(item) = item else { continue };
                        let mut inner = inner.clone();
                        match identity::own_id(item) {
                            None if name.is(SAMPLE_LISTS) && scope.sample == 0 => {
                                inner.sample = index as u32
                            }
                            id => {
                                inner.place = format!(
                                    "{}/{}",
                                    scope.place,
                                    id.unwrap_or_else(|| format!("{key}.{index}"))
                                )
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
            let key = if sequence.id.is_some() {
                "prompt_logprobs"
            } else {
                "logprobs"
            };
            found.push(scope.found(kind, key, sequence));
        }
        notes
            .into_iter()
            .for_each(|note| _ = self.notes.entry(note.id.clone()).or_insert(note));
    }

    /// The role of `key` once the user's hints and the look of its value are taken into account.
    fn role_in(&mut self, key: &str, value: &Value, scope: &Scope) -> Role {
        let named = self.role(key);
        if !self.hints.scores.is_empty() {
            let path = scope.path(key);
            let hint = self
                .hints
                .scores
                .iter()
                .find(|hint| **hint == path || path.ends_with(&format!(".{hint}")));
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
        let is_request = value.is_boolean()
            || (key.ends_with("probs") && value.as_u64().is_some_and(|count| count > 0));
        match named {
            Role::Logprobs | Role::PromptLogprobs if is_request => Role::None,
            Role::None | Role::Output | Role::Tokens
                if looks_like_scores(key, value) || scope.under_logprobs =>
            {
                Role::Logprobs
            }
            other => other,
        }
    }

    fn own_values(
        &mut self,
        object: &mut Object,
        scope: &Scope,
        found: &mut Vec<Found>,
    ) -> Result<(), Problem> {
        let mut keyed: Vec<(String, Role)> = object
            .iter()
            .map(|(k, v)| (k.clone(), self.role_in(k, v, scope)))
            .collect();
        keyed.retain(|(_, role)| *role != Role::None);
        keyed.sort_by(|a, b| (a.1, a.0.len(), &a.0).cmp(&(b.1, b.0.len(), &b.0)));
        let fields = Fields::new(object, &keyed);
        let mut base = scope.sequence();
        base.finish_reason = fields
            .of(Role::Finish)
            .filter_map(|(_, value)| value.as_str())
            .next_back()
            .map(str::to_owned);
        let output = fields
            .output()
            .filter(|(_, text)| scope.is_row || !facts::is_path(text));
        let output = output.as_ref().map(|(key, text)| (*key, text.as_str()));
        let (before, mut taken) = (found.len(), Vec::new());

        for (key, value) in fields
            .of(Role::Logprobs)
            .chain(fields.of(Role::PromptLogprobs))
        {
            let name = Name::new(key);
            let mut sequence = base.clone();
            if let Some(score) = steps::score(value).filter(|_| scope.is_row) {
                sequence.logprob_sum = Some(as_logprob(score, &name));
                sequence.token_count = fields.token_count(&name);
                found.push(scope.found(Kind::Sum, key, sequence));
            } else if let Some(steps) = fields.steps(key, &name, &sequence)? {
                if role(&name) == Role::PromptLogprobs {
                    sequence = wire::scored_prompt(
                        steps,
                        sequence.prompt_token_ids.as_deref().unwrap_or_default(),
                    );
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

        let is_scored = found[before..]
            .iter()
            .any(|found| found.kind == Kind::Tokens && found.sequence.id.is_none());
        let ids = fields
            .of(Role::Tokens)
            .filter(|(key, _)| is_output_ids(key));
        let ids = ids
            .filter_map(|(key, ids)| Some((key, json::wholes(ids)?)))
            .next();
        if !is_scored
            && scope.is_row
            && self.hints.scores.is_empty()
            && let Some(key) = output
                .map(|(key, _)| key)
                .or(ids.as_ref().map(|(key, _)| *key))
        {
            let origin = base.finish_reason.as_ref().map(|_| Origin::Generated);
            let (text, token_ids) = (
                output.map(|(_, text)| text.to_owned()),
                ids.map(|(_, ids)| ids),
            );
            found.push(scope.found(
                Kind::Output,
                key,
                Sequence {
                    text,
                    token_ids,
                    origin,
                    ..base
                },
            ));
        }
        if found[before..].iter().any(|found| found.kind != Kind::Sum) {
            taken.extend(output.map(|(key, _)| key.to_owned()));
            // Ids that no sequence took, such as a gold answer's, stay behind and become a fact.
            let is_held = |ids: Vec<u32>| {
                found[before..]
                    .iter()
                    .any(|f| f.sequence.token_ids.as_ref() == Some(&ids))
            };
            let tokens = fields
                .of(Role::Tokens)
                .filter(|(_, value)| json::wholes(value).is_none_or(is_held));
            let lists = tokens
                .chain(fields.of(Role::Top))
                .filter(|(_, value)| value.is_array());
            taken.extend(lists.map(|(key, _)| key.to_owned()));
        }
        taken.iter().for_each(|key| drop(object.remove(key)));
        Ok(())
    }
}

fn all_positive<'a>(mut values: impl Iterator<Item = &'a Value>) -> bool {
    values.all(|value| value.as_f64().is_some_and(|number| number >= 0.0))
}

fn row_error(row: &Object) -> Option<String> {
    let stated = ["error", "exception", "error_message"]
        .iter()
        .find_map(|key| wire::error_text(row.get(*key)?));
    let code = row
        .get("response")
        .and_then(|response| response.get("status_code"))
        .or(row.get("status_code"));
    let code = code
        .and_then(json::whole)
        .filter(|&code| code >= 400)
        .map(|code| format!("HTTP status {code}"));
    // A failed task is a result. Only `error` and its like say that there was no output to judge.
    let status = row
        .get("status")
        .and_then(Value::as_str)
        .filter(|s| facts::is_failed_status(s) && !s.starts_with("fail"));
    // A number that is not finite is a string by now, and an `error` may be a numerical one.
    stated
        .filter(|text| text.parse::<f64>().is_err())
        .or(code)
        .or(status.map(|status| format!("its status is {status:?}")))
}
