//! Takes the scores and outputs out of one row, however deep they lie.

use std::collections::{BTreeMap, HashMap, HashSet};

use ledger_schemas::{FieldHints, Finding, Name, Origin, Sequence, looks};
use serde_json::Value;

use super::lists::{self, Fields, ScoredList, as_logprob};
use super::roles::{Role, Roles, looks_like_scores};
use super::{finder, identity};
use crate::error::Problem;
use crate::found::{Found, Kind};
use crate::request::Request;
use crate::tree::{Hidden, Object, Take};
use crate::wire::{self, Message};
use crate::{facts, harness, hints, json, phrase, steps};

/// Lists whose items are samples of one prompt.
const SAMPLE_LISTS: &str =
    "outputs completions generations samples responses rollouts outcomes choices attempts each";
/// Blocks that hold what was given or asked, and not what came back.
const GIVEN: &str = "request args config params parameters settings kwargs sampling sampling_params messages doc engine \
    engine_args generation_settings generation_config gen_kwargs options prompt input instance references gold";
/// Keys that are looked up by their exact spelling, and which a table may have with capitals.
const EXACT_KEYS: &str =
    "error exception error_message status status_code temperature seed top_p top_k token token_id";
/// More fields with a role than this are data, such as a vocabulary, and the object is left as columns.
const MOST_ROLES: usize = 256;

/// What one row gave.
#[derive(Default)]
pub(super) struct RowValues {
    pub found: Vec<Found>,
    /// The fields that were used, and as what.
    pub uses: Vec<(String, Role)>,
    /// Whether a format's own reader found them, so that nothing was guessed.
    pub is_known_format: bool,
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
    /// Whether the enclosing key names logprobs, so that keys of any name may hold them.
    is_under_logprobs: bool,
}

impl Scope {
    fn path(&self, key: &str) -> String {
        phrase::join(&self.field, ".", key)
    }

    fn found(&self, kind: Kind, key: &str, sequence: Sequence) -> Found {
        Found {
            place: self.place.clone(),
            ..Found::new(kind, &self.path(key), sequence)
        }
    }

    /// A sequence with all that is known before its values.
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

/// Reads one row after another.
pub(super) struct RowReader<'a> {
    hints: &'a FieldHints,
    pub roles: Roles,
    /// What the row at hand has given so far.
    values: RowValues,
    /// The first note of each kind.
    pub notes: BTreeMap<String, Finding>,
    pub has_replies: bool,
    pub has_named_scores: bool,
}

impl<'a> RowReader<'a> {
    pub fn new(hints: &'a FieldHints) -> Self {
        let (roles, values, notes) = Default::default();
        Self {
            hints,
            roles,
            values,
            notes,
            has_replies: false,
            has_named_scores: false,
        }
    }

    /// Takes the values out of `row`, whose `reply` may have been taken out already.
    pub fn row(
        &mut self,
        row: &mut Object,
        reply: Option<Message>,
        hidden: &mut Hidden,
    ) -> Result<RowValues, Problem> {
        let is_guessing = self.hints.scores.is_empty();
        if is_guessing && let Some(values) = lm_eval_sample(row, hidden)? {
            return Ok(values);
        }
        lower_exact_keys(row);
        let scope = Scope {
            is_row: true,
            ..Scope::default()
        };
        if is_guessing && steps::is_entry(row) {
            self.token_row(row, scope, hidden)?;
            return Ok(std::mem::take(&mut self.values));
        }
        let last_turn = take_assistant_turn(row, hidden);
        let request = self.object(row, reply, &scope, hidden)?;
        let scope = Scope { request, ..scope };
        if let Some(text) = last_turn
            && self
                .values
                .found
                .iter()
                .all(|found| found.sequence.text.as_ref() != Some(&text))
        {
            self.values.found.push(scope.found(
                Kind::Output,
                "messages",
                Sequence {
                    text: Some(text),
                    ..scope.sequence()
                },
            ));
            self.values
                .uses
                .push(("messages (the last turn)".to_owned(), Role::Output));
        }
        self.take_error(row, &scope, hidden);
        Ok(std::mem::take(&mut self.values))
    }

    /// Takes the values that a document holds outside its tables.
    pub fn document(
        &mut self,
        document: &mut Object,
        is_row: bool,
        hidden: &mut Hidden,
    ) -> Result<RowValues, Problem> {
        if let Some(values) = lm_eval_sample(document, hidden)? {
            return Ok(values);
        }
        self.object(
            document,
            None,
            &Scope {
                is_row,
                ..Scope::default()
            },
            hidden,
        )?;
        Ok(std::mem::take(&mut self.values))
    }

    /// A row that is one token of a sequence.
    fn token_row(
        &mut self,
        row: &mut Object,
        scope: Scope,
        hidden: &mut Hidden,
    ) -> Result<(), Problem> {
        let keys = self.roles_in(row, &scope);
        let scope = Scope {
            request: self.request(row, &keys, &scope),
            ..scope
        };
        let entry: Object = row
            .iter()
            .filter(|(key, _)| steps::is_entry_key(key))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        let step = steps::entry(&entry).ok_or_else(|| steps::not_scores("top_logprobs"))?;
        row.retain(|key, _| !entry.contains_key(key));
        self.values.uses.extend(entry.keys().map(|key| {
            (
                key.clone(),
                if self.roles.of(key).is_scores() {
                    Role::Logprobs
                } else {
                    Role::Tokens
                },
            )
        }));
        hidden.put("tokens", &entry.into());
        self.values
            .found
            .push(Found::new(Kind::Step(step), "logprob", scope.sequence()));
        Ok(())
    }

    /// Takes the values of `object` and of all that lies in it. Gives the request that it records.
    fn object(
        &mut self,
        object: &mut Object,
        reply: Option<Message>,
        outer: &Scope,
        hidden: &mut Hidden,
    ) -> Result<Request, Problem> {
        let reply = if reply.is_some() {
            reply
        } else {
            wire::parse(object, hidden)?
        };
        if reply.is_none() {
            finder::transpose(object);
        }
        let keys = self.roles_in(object, outer);
        let scope = Scope {
            request: self.request(object, &keys, outer),
            ..outer.clone()
        };
        if let Some(message) = reply {
            self.reply(message, &scope);
            return Ok(scope.request);
        }
        let used = self.own_values(
            &Fields {
                object,
                keys: &keys,
            },
            &scope,
        )?;
        let used_keys: HashSet<&String> = used.iter().collect();
        for (key, child) in object
            .iter_mut()
            .filter(|(key, _)| !used_keys.contains(key))
        {
            self.child(key, child, &scope, hidden)?;
        }
        let roles: HashMap<String, Role> = keys.into_iter().collect();
        for key in used {
            let role = roles.get(&key).copied().unwrap_or(Role::None);
            if object.get(&key).is_some_and(|value| !value.is_null()) {
                self.values.uses.push((scope.path(&key), role));
            }
            take_used(object, &key, role, hidden);
        }
        Ok(scope.request)
    }

    fn child(
        &mut self,
        key: &str,
        child: &mut Value,
        scope: &Scope,
        hidden: &mut Hidden,
    ) -> Result<(), Problem> {
        if !child.is_object()
            && !child
                .as_array()
                .is_some_and(|items| items.iter().any(Value::is_object))
        {
            return Ok(());
        }
        let (name, field) = (Name::new(key), scope.path(key));
        let leads_to_hint = |hint: &String| hint.starts_with(&format!("{field}."));
        let is_given = name.is(GIVEN)
            && !self
                .hints
                .scores
                .iter()
                .chain(&self.hints.output)
                .any(leads_to_hint);
        if is_given || self.is_demoted(&field) {
            return Ok(());
        }
        let inner = Scope {
            field,
            is_under_logprobs: false,
            ..scope.clone()
        };
        if let Value::Object(block) = child {
            let is_positive = |value: &Value| value.as_f64().is_some_and(|number| number >= 0.0);
            let is_under_logprobs =
                Role::of(&name) == Role::Logprobs && !block.values().all(is_positive);
            self.object(
                block,
                None,
                &Scope {
                    is_under_logprobs,
                    ..inner
                },
                hidden,
            )?;
            return Ok(());
        }
        for (index, item) in child.as_array_mut().into_iter().flatten().enumerate() {
            let Value::Object(item) = item else {
                continue;
            };
            let mut inner = inner.clone();
            match identity::own_id(item) {
                Some(id) => inner.place = format!("{}/{id}", scope.place),
                None if name.is(SAMPLE_LISTS) && scope.sample == 0 => inner.sample = index as u32,
                None => inner.place = format!("{}/{key}.{index}", scope.place),
            }
            self.object(item, None, &inner, hidden)?;
        }
        Ok(())
    }

    /// Whether the user said that the field at `path` is no value.
    fn is_demoted(&self, path: &str) -> bool {
        let FieldHints {
            metrics,
            hidden,
            residue,
            ..
        } = self.hints;
        [metrics, hidden, residue]
            .iter()
            .any(|named| hints::is_named(named, path))
    }

    /// The keys of `object` that have a role, by role and then shortest first.
    fn roles_in(&mut self, object: &Object, scope: &Scope) -> Vec<(String, Role)> {
        let (mut keys, mut named_roles) = (Vec::new(), Vec::new());
        for (key, value) in object {
            match self.named_role(key, scope) {
                Some(role) => {
                    named_roles.push(role);
                    keys.push((key.clone(), role, true));
                }
                None => keys.push((key.clone(), self.guessed_role(key, value, scope), false)),
            }
        }
        // A field that the user named has its role alone.
        let is_taken = |role: Role| {
            named_roles
                .iter()
                .any(|named| std::mem::discriminant(named) == std::mem::discriminant(&role))
        };
        keys.retain(|(_, role, is_named)| *role != Role::None && (*is_named || !is_taken(*role)));
        if keys.len() > MOST_ROLES && !scope.is_under_logprobs {
            return Vec::new();
        }
        keys.sort_by(|a, b| (a.1, a.0.len(), &a.0).cmp(&(b.1, b.0.len(), &b.0)));
        keys.into_iter().map(|(key, role, _)| (key, role)).collect()
    }

    /// The role that the user gave to `key`, if any.
    fn named_role(&mut self, key: &str, scope: &Scope) -> Option<Role> {
        if *self.hints == FieldHints::default() {
            return None;
        }
        let path = scope.path(key);
        let FieldHints {
            prompt,
            output,
            scores,
            ..
        } = self.hints;
        let named = [
            (scores, Role::Logprobs),
            (output, Role::Output),
            (prompt, Role::Prompt(0)),
        ];
        let role = named
            .into_iter()
            .find(|(fields, _)| hints::is_named(fields, &path))
            .map(|(_, role)| role);
        self.has_named_scores |= role == Some(Role::Logprobs);
        role.or(self.is_demoted(&path).then_some(Role::None))
    }

    /// The role of `key` by its name and the look of its value.
    fn guessed_role(&mut self, key: &str, value: &Value, scope: &Scope) -> Role {
        let role = self.roles.of(key);
        // `logprobs: 5` and `logprobs: true` are requests for them.
        let is_request = value.is_boolean()
            || (key.ends_with("probs") && value.as_u64().is_some_and(|count| count > 0));
        let is_ids = value[0].is_u64() && json::wholes(value).is_some();
        match role {
            Role::Logprobs | Role::PromptLogprobs | Role::Output
                if !self.hints.scores.is_empty() =>
            {
                Role::None
            }
            _ if !self.hints.scores.is_empty() => role,
            Role::Logprobs | Role::PromptLogprobs if is_request => Role::None,
            Role::Output | Role::Tokens if is_ids => Role::Tokens,
            Role::None if is_ids && scope.is_under_logprobs => Role::None,
            Role::None | Role::Output | Role::Tokens | Role::Prompt(_)
                if scope.is_under_logprobs =>
            {
                if value[0].is_string() && role == Role::Tokens {
                    role
                } else {
                    Role::Logprobs
                }
            }
            Role::None | Role::Output | Role::Tokens if looks_like_scores(key, value) => {
                Role::Logprobs
            }
            Role::None if value.is_array() && lists::looks_like_alternatives(value) => Role::Top,
            other => other,
        }
    }

    fn request(&mut self, object: &Object, keys: &[(String, Role)], outer: &Scope) -> Request {
        let mut prompts: Vec<&str> = keys
            .iter()
            .filter(|(_, role)| matches!(role, Role::Prompt(_)))
            .map(|(key, _)| key.as_str())
            .collect();
        // SGLang's request calls its prompt `text`.
        prompts.extend(object.contains_key("sampling_params").then_some("text"));
        let request = Request::with_prompt_in(object, &prompts);
        self.values.uses.extend(
            request
                .prompt_fields
                .iter()
                .map(|field| (outer.path(field), Role::Prompt(0))),
        );
        request.or(&outer.request)
    }

    fn reply(&mut self, message: Message, scope: &Scope) {
        let mut notes = Vec::new();
        for mut sequence in message.into_sequences(&scope.request, &mut notes) {
            sequence.sample = sequence.sample.saturating_add(scope.sample);
            let (kind, role) = match (&sequence.logprobs, &sequence.text, &sequence.token_ids) {
                (Some(_), ..) => (Kind::Tokens, Role::Logprobs),
                (None, None, None) if sequence.tool_calls().is_none() => (Kind::Error, Role::None),
                _ => (Kind::Output, Role::Output),
            };
            let key = if sequence.id.is_some() {
                "prompt_logprobs"
            } else {
                "logprobs"
            };
            self.values
                .uses
                .push((phrase::join(&scope.field, " ", "(a server's reply)"), role));
            self.values.found.push(scope.found(kind, key, sequence));
        }
        for note in notes {
            self.notes.entry(note.id.clone()).or_insert(note);
        }
        self.has_replies = true;
        self.values.is_known_format = true;
    }

    /// Makes sequences of an object's own fields, and says which of those they hold.
    fn own_values(&mut self, fields: &Fields, scope: &Scope) -> Result<Vec<String>, Problem> {
        let finish = fields
            .of(Role::Finish)
            .filter_map(|(key, value)| Some((key, value.as_str()?)))
            .next_back();
        let output = fields
            .output()
            .filter(|(_, text)| scope.is_row || !looks::is_path(text));
        let (output_key, text) = output.unzip();
        let base = Sequence {
            finish_reason: finish.map(|(_, reason)| reason.to_owned()),
            ..scope.sequence()
        };
        let (mut found, mut used): (Vec<Found>, Vec<&str>) = (Vec::new(), Vec::new());

        for (key, value) in fields
            .of(Role::Logprobs)
            .chain(fields.of(Role::PromptLogprobs))
        {
            let name = Name::new(key);
            let is_prompt = Role::of(&name) == Role::PromptLogprobs && self.hints.scores.is_empty();
            let prompt_ids = base.prompt_token_ids.as_deref().filter(|_| is_prompt);
            if let Some(score) = steps::score(value).filter(|_| scope.is_row) {
                let (logprob_sum, token_count) =
                    (Some(as_logprob(score, &name)), fields.token_count(&name));
                found.push(scope.found(
                    Kind::Sum,
                    key,
                    Sequence {
                        logprob_sum,
                        token_count,
                        ..base.clone()
                    },
                ));
            } else if !fields.is_concatenation(key) {
                let Some(mut list) = fields.scored_list(key, prompt_ids)? else {
                    continue;
                };
                let prompt_steps = if is_prompt {
                    std::mem::take(&mut list.steps)
                } else {
                    split_off_prompt(&mut list, fields, &base)
                };
                if is_prompt || !prompt_steps.is_empty() {
                    found.push(scope.found(Kind::Tokens, key, scored_prompt(prompt_steps, &base)));
                }
                if !is_prompt {
                    let mut sequence = Sequence {
                        token_ids: list.token_ids,
                        text: text.clone(),
                        ..base.clone()
                    };
                    steps::fill(&mut sequence, list.steps);
                    found.push(scope.found(Kind::Tokens, key, sequence));
                }
                used.extend(list.used);
            }
            used.push(key);
        }

        let mut holds_output = found
            .iter()
            .any(|found| found.kind == Kind::Tokens && found.sequence.id.is_none());
        let takes_output = self.hints.scores.is_empty() || output_key.is_some();
        let (ids_key, token_ids) = fields.output_ids().unzip();
        if let Some(key) = output_key
            .or(ids_key)
            .filter(|_| !holds_output && scope.is_row && takes_output)
        {
            let origin = base.finish_reason.as_ref().map(|_| Origin::Generated);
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
            used.extend(ids_key);
            holds_output = true;
        }
        if holds_output {
            used.extend(output_key.into_iter().chain(finish.map(|(key, _)| key)));
        }
        self.values.found.append(&mut found);
        Ok(used.into_iter().map(str::to_owned).collect())
    }

    /// Marks the row's sequences as missing if it says that it failed.
    fn take_error(&mut self, row: &mut Object, scope: &Scope, hidden: &mut Hidden) {
        let Some(error) = row_error(row) else {
            return;
        };
        // Beside an output and a failing grade, an `error` is the grader's reason, and nothing was lost.
        let found = &mut self.values.found;
        let has_output = found.iter().any(|found| {
            found
                .sequence
                .text
                .as_ref()
                .is_some_and(|text| !text.is_empty())
        });
        let is_graded = row.iter().any(|(key, value)| {
            Name::new(key).is("success pass passed correct is_correct") && value == false
        });
        if has_output && is_graded {
            return;
        }
        hidden.take(row, "error");
        if found.is_empty() {
            found.push(Found::new(Kind::Error, "error", scope.sequence()));
        }
        for found in found {
            found.sequence.error = Some(error.clone());
        }
    }
}

fn lm_eval_sample(row: &mut Object, hidden: &mut Hidden) -> Result<Option<RowValues>, Problem> {
    let Some(found) = harness::lm_eval::sample(row, hidden)? else {
        return Ok(None);
    };
    let role = if found.iter().any(|found| found.kind == Kind::Sum) {
        Role::Logprobs
    } else {
        Role::Output
    };
    let uses = vec![
        ("arguments".to_owned(), Role::Prompt(0)),
        ("resps".to_owned(), role),
    ];
    Ok(Some(RowValues {
        found,
        uses,
        is_known_format: true,
    }))
}

/// Respells `Token`, `Logprob`, `Error` and the like, as a spreadsheet's header has them.
fn lower_exact_keys(row: &mut Object) {
    let has_token = row.keys().any(|key| {
        key.len() < 16 && key.starts_with(['t', 'T']) && Name::new(key).is("token token_id")
    });
    let capitalised: Vec<String> = row
        .keys()
        .filter(|key| key.starts_with(char::is_uppercase))
        .cloned()
        .collect();
    for key in capitalised {
        let name = Name::new(&key);
        let is_exact = name.is(EXACT_KEYS) || (has_token && steps::is_entry_key(name.as_str()));
        if is_exact && !row.contains_key(name.as_str()) {
            let value = row.take_value(&key);
            row.insert(name.as_str().to_owned(), value);
        }
    }
}

/// Removes a field that a sequence now holds. What the sequence cannot hold of it stays, or is hidden.
fn take_used(object: &mut Object, key: &str, role: Role, hidden: &mut Hidden) {
    match role {
        Role::Logprobs | Role::PromptLogprobs if !object.get(key).is_some_and(Value::is_number) => {
            steps::leave_unread(object, key, hidden)
        }
        Role::Top | Role::TopTokens | Role::Tokens => hidden.put(key, &object.take_value(key)),
        _ => match object.object_mut(key) {
            Some(message) => hidden.take(message, "role content"),
            None => _ = object.remove(key),
        },
    }
}

/// Takes the last turn of a row's `messages` if it is the model's answer, which is an output and no part of the prompt.
fn take_assistant_turn(row: &mut Object, hidden: &mut Hidden) -> Option<String> {
    for message in row.objects_mut("messages") {
        message.retain(|key, value| {
            let is_drawn = key.ends_with("id")
                && value
                    .as_str()
                    .is_some_and(|id| looks::is_hex(id) || looks::is_fresh_id(id));
            if is_drawn {
                hidden.put("messages.id", value);
            }
            !is_drawn
        });
    }
    // Beside logprobs, the whole conversation is what was scored.
    let is_answered = row.get("messages")?.as_array()?.get(1..)?.last()?["role"] == "assistant";
    if !is_answered || row.keys().any(|key| Role::of_key(key).is_scores()) {
        return None;
    }
    let messages = row.get_mut("messages")?.as_array_mut()?;
    let text = messages.last_mut()?.as_object_mut()?.take_text("content")?;
    let mut rest = messages.pop()?;
    hidden.put("messages.answer", &text.as_str().into());
    rest.as_object_mut()?.remove("role");
    row.entry("last_turn").or_insert(rest);
    Some(text)
}

/// Where an object's only list of logprobs is longer than its generated ids, the first of them are the prompt's.
fn split_off_prompt<'a>(
    list: &mut ScoredList<'a>,
    fields: &Fields<'a>,
    base: &Sequence,
) -> Vec<steps::Step> {
    let is_only_list = fields
        .of(Role::Logprobs)
        .chain(fields.of(Role::PromptLogprobs))
        .filter(|(_, value)| value.is_array())
        .take(2)
        .count()
        == 1;
    let Some((key, ids)) = fields
        .output_ids()
        .filter(|_| is_only_list && list.token_ids.is_none())
    else {
        return Vec::new();
    };
    let surplus = list.steps.len().saturating_sub(ids.len());
    // The prompt's first token may have no entry. One logprob too many is more likely a fault.
    let fits_prompt = base
        .prompt_token_ids
        .as_ref()
        .is_none_or(|prompt| (surplus..=surplus + 1).contains(&prompt.len()));
    list.token_ids = Some(ids);
    list.used.push(key);
    if surplus > 1 && fits_prompt {
        list.steps.drain(..surplus).collect()
    } else {
        Vec::new()
    }
}

/// A scored prompt. If its tokens are not known, the row's prompt says what was scored.
fn scored_prompt(steps: Vec<steps::Step>, base: &Sequence) -> Sequence {
    let mut sequence =
        steps::scored_prompt(steps, base.prompt_token_ids.as_deref().unwrap_or_default());
    if sequence.token_ids.is_none() && sequence.tokens.is_none() {
        sequence.prompt.clone_from(&base.prompt);
    }
    sequence
}

fn row_error(row: &Object) -> Option<String> {
    const FIRST_HTTP_ERROR: u32 = 400;
    // A number that is not finite is a string by now, and an `error` may be a numerical one.
    let stated = ["error", "exception", "error_message"]
        .iter()
        .find_map(|key| wire::error_text(row.get(*key)?));
    if let Some(error) = stated.filter(|text| text.parse::<f64>().is_err()) {
        return Some(error);
    }
    let code = row
        .get("response")
        .and_then(|response| response.get("status_code"))
        .or(row.get("status_code"));
    if let Some(code @ FIRST_HTTP_ERROR..) = code.and_then(json::whole) {
        return Some(format!("HTTP status {code}"));
    }
    // A failed task is a result. Only `error` and its like say that there was no output to judge.
    let status = row.get("status")?.as_str()?;
    (facts::is_failed_status(status) && !status.to_lowercase().starts_with("fail"))
        .then(|| format!("its status is {status:?}"))
}
