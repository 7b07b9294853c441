//! The fields of one object that run in step: a list of logprobs, its tokens and its alternatives.

use ledger_schemas::{Name, Score};
use serde_json::Value;

use super::roles::{self, Role, holds_values, qualifier};
use crate::error::Problem;
use crate::steps::{self, Step};
use crate::tree::Object;
use crate::{json, python};

/// The keys of one object that have a role, by role and then shortest first.
pub(super) struct Fields<'a> {
    pub object: &'a Object,
    pub keys: &'a [(String, Role)],
}

/// A list of logprobs with all that belongs to it.
pub(super) struct ScoredList<'a> {
    pub steps: Vec<Step>,
    pub token_ids: Option<Vec<u32>>,
    /// The other fields that it took in.
    pub used: Vec<&'a str>,
}

impl<'a> Fields<'a> {
    pub fn of(
        &self,
        wanted: Role,
    ) -> impl DoubleEndedIterator<Item = (&'a str, &'a Value)> + use<'a> {
        let object = self.object;
        let start = self.keys.partition_point(|(_, role)| *role < wanted);
        let end = self.keys.partition_point(|(_, role)| *role <= wanted);
        self.keys[start..end]
            .iter()
            .map(move |(key, _)| (key.as_str(), &object[key]))
    }

    /// The output's field and text. A bare `text` is the input where another field is the output, and a `solution`
    /// is then the right answer.
    pub fn output(&self) -> Option<(&'a str, String)> {
        let text_of = |(key, value): (&'a str, &Value)| {
            // A predicted class may be a number.
            let is_class =
                key.to_lowercase().contains("pred") && (value.is_u64() || value.is_boolean());
            let text = match key {
                "message" => value["content"]
                    .as_str()
                    .filter(|_| value["role"] == "assistant")?
                    .to_owned(),
                _ if is_class => value.to_string(),
                _ => value.as_str()?.to_owned(),
            };
            Some((key, text))
        };
        self.of(Role::Output)
            .filter_map(text_of)
            .min_by_key(|(key, _)| Name::new(key).position("text solution"))
    }

    /// The ids of a whole output, and their field.
    pub fn output_ids(&self) -> Option<(&'a str, Vec<u32>)> {
        let mut lists = self
            .of(Role::Tokens)
            .filter(|(key, _)| roles::is_output_ids(key));
        lists.find_map(|(key, ids)| Some((key, json::wholes(ids)?)))
    }

    /// The lists of `role` that may run in step with the scores called `name`, the likeliest first.
    fn beside(&self, role: Role, name: &Name, length: usize) -> Vec<(&'a str, &'a Value)> {
        let is_only_list = || {
            let lists = self
                .of(Role::Logprobs)
                .filter(|(_, value)| value.is_array());
            lists.take(2).count() == 1
        };
        let mut lists = Vec::new();
        for (key, value) in self.of(role) {
            let (theirs, Some(items)) = (Name::new(key), value.as_array()) else {
                continue;
            };
            let (fits, is_kin) = (items.len() == length, qualifier(&theirs) == qualifier(name));
            let is_same_side = roles::is_of_the_prompt(&theirs) == roles::is_of_the_prompt(name);
            // A list of the wrong length is kept only where it is surely this one's, so that the gate sees the fault.
            if is_same_side
                && (is_kin || (fits && (is_only_list() || qualifier(&theirs).is_empty())))
            {
                lists.push((!fits, !is_kin, key, value));
            }
        }
        lists.sort_by_key(|&(misfits, is_stranger, ..)| (misfits, is_stranger));
        lists
            .into_iter()
            .map(|(.., key, value)| (key, value))
            .collect()
    }

    /// The scored tokens under `key`. `None` if it holds something else that is no fault, such as a map of choices.
    pub fn scored_list(
        &self,
        key: &str,
        prompt_ids: Option<&[u32]>,
    ) -> Result<Option<ScoredList<'a>>, Problem> {
        let name = Name::new(key);
        let printed = self.object[key].as_str().and_then(python::literal);
        let value = printed.as_ref().unwrap_or(&self.object[key]);
        let length = value.as_array().map_or(0, Vec::len);

        let tokens = self.beside(Role::Tokens, &name, length);
        let ids = tokens
            .iter()
            .find_map(|(key, list)| Some((*key, json::wholes(list)?)));
        let actual_ids = prompt_ids.or(ids.as_ref().map(|(_, ids)| ids.as_slice()));
        let Some(mut steps) = steps::read(value, actual_ids.unwrap_or_default()) else {
            let is_bad_list = value
                .as_array()
                .is_some_and(|items| !items.iter().any(holds_values));
            return if is_bad_list {
                Err(steps::not_scores(key))
            } else {
                Ok(None)
            };
        };
        for step in &mut steps {
            step.token.score = as_logprob(step.token.score, &name);
        }

        let (ids_key, token_ids) = ids.unzip();
        let mut used: Vec<&str> = ids_key.into_iter().collect();
        let is_texts = |list: &Value| {
            list.as_array()
                .is_some_and(|texts| texts.len() == length && texts.iter().all(Value::is_string))
        };
        if let Some((key, texts)) = tokens.into_iter().find(|(_, list)| is_texts(list)) {
            steps::add_tokens(&mut steps, texts);
            used.push(key);
        }
        if steps.iter().all(|step| step.top.is_empty()) {
            used.extend(self.add_alternatives(&mut steps, &name));
        }
        Ok(Some(ScoredList {
            steps,
            token_ids,
            used,
        }))
    }

    /// Gives `steps` their alternatives, and says from which fields. Those of an unknown shape stay behind.
    fn add_alternatives(&self, steps: &mut [Step], name: &Name) -> Vec<&'a str> {
        let lists = self.beside(Role::Top, name, steps.len());
        let token_lists = [
            self.beside(Role::TopTokens, name, steps.len()),
            lists.clone(),
        ]
        .concat();
        for (key, top) in lists {
            for (tokens_key, tokens) in token_lists.iter().filter(|(other, _)| *other != key) {
                if paired(tokens, top).is_some_and(|pairs| steps::add_top(steps, &pairs).is_some())
                {
                    return vec![key, tokens_key];
                }
            }
            if steps::add_top(steps, top).is_some() {
                return vec![key];
            }
        }
        Vec::new()
    }

    /// How many tokens the summed score called `name` covers.
    pub fn token_count(&self, name: &Name) -> Option<u32> {
        let is_kin = |(key, _): &(&str, &Value)| {
            let theirs = Name::new(key);
            qualifier(&theirs) == qualifier(name)
                || (qualifier(name).is_empty() && theirs.starts("n num answer completion output"))
        };
        let count = |(_, value): (&str, &Value)| {
            value
                .as_array()
                .map(|ids| ids.len() as u32)
                .or(json::whole(value))
        };
        self.of(Role::Tokens).filter(is_kin).find_map(count)
    }

    /// Whether the list under `key` is only the prompt's logprobs followed by the output's, which have their own fields.
    pub fn is_concatenation(&self, key: &str) -> bool {
        let list = |(other, value): (&str, &'a Value)| value.as_array().filter(|_| other != key);
        let (Some(whole), Some(prompt)) = (
            self.object[key].as_array(),
            self.of(Role::PromptLogprobs).find_map(list),
        ) else {
            return false;
        };
        let rest = whole
            .strip_prefix(prompt.as_slice())
            .filter(|_| !prompt.is_empty());
        rest.is_some_and(|rest| {
            self.of(Role::Logprobs)
                .filter_map(list)
                .any(|output| output == rest)
        })
    }
}

/// One matrix of tokens and one of logprobs, as the pairs at each position.
fn paired(tokens: &Value, logprobs: &Value) -> Option<Value> {
    let (tokens, logprobs) = (tokens.as_array()?, logprobs.as_array()?);
    let mut positions = Vec::new();
    for (tokens, logprobs) in tokens.iter().zip(logprobs) {
        let (tokens, logprobs) = (tokens.as_array()?, logprobs.as_array()?);
        let is_token = |token: &Value| token.is_u64() || token.is_string();
        if tokens.len() != logprobs.len()
            || !tokens.iter().all(is_token)
            || logprobs.iter().any(|score| steps::score(score).is_none())
        {
            return None;
        }
        let pair = |(token, logprob): (&Value, &Value)| serde_json::json!({"token": token, "logprob": logprob});
        positions.push(tokens.iter().zip(logprobs).map(pair).collect::<Value>());
    }
    (tokens.len() == logprobs.len()).then(|| positions.into())
}

/// Whether `value` has, for each position, several tokens with their logprobs.
pub(super) fn looks_like_alternatives(value: &Value) -> bool {
    let is_logprob =
        |token: &steps::Scored| token.score.finite().is_none_or(|logprob| logprob <= 0.0);
    steps::alternatives(&value[0]).is_some_and(|top| top.len() > 1 && top.iter().all(is_logprob))
}

/// Negative log-likelihoods and plain probabilities become logprobs.
pub(super) fn as_logprob(score: Score, name: &Name) -> Score {
    match score.finite() {
        Some(value) if name.has("nll nlls neg negative surprisal surprisals loss losses") => {
            (0.0 - value).into()
        }
        Some(value) if name.ends("token_probs") => value.ln().into(),
        _ => score,
    }
}
