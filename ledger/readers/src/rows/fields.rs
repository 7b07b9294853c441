//! The fields of one object that run in step: scores, their tokens and their alternatives.

use ledger_schemas::{Score, Sequence};
use serde_json::Value;

use super::Object;
use super::roles::{Role, qualifier, role};
use super::shapes::holds_values;
use crate::name::Name;
use crate::steps::{self, Step};
use crate::{Problem, json, wire};

/// The fields of one object that have a role.
pub(super) struct Fields<'a> {
    object: &'a Object,
    /// By role, and then shortest name first.
    keyed: &'a [(String, Role)],
    has_one_list: bool,
}

impl<'a> Fields<'a> {
    pub fn new(object: &'a Object, keyed: &'a [(String, Role)]) -> Self {
        let lists = keyed
            .iter()
            .filter(|(key, role)| *role == Role::Logprobs && object[key].is_array());
        Self {
            object,
            keyed,
            has_one_list: lists.count() == 1,
        }
    }

    pub fn of(
        &self,
        wanted: Role,
    ) -> impl DoubleEndedIterator<Item = (&'a str, &'a Value)> + use<'a> {
        let object = self.object;
        let start = self.keyed.partition_point(|(_, role)| *role < wanted);
        let end = self.keyed.partition_point(|(_, role)| *role <= wanted);
        self.keyed[start..end]
            .iter()
            .map(move |(key, _)| (key.as_str(), &object[key]))
    }

    /// A bare `text` is the input where another field is the output.
    pub fn output(&self) -> Option<(&'a str, String)> {
        let texts = self.of(Role::Output).filter_map(|(key, value)| match key {
            "message" => Some((
                key,
                value["content"]
                    .as_str()
                    .filter(|_| value["role"] == "assistant")?
                    .to_owned(),
            )),
            // A predicted class may be a number.
            _ if key.contains("pred") && (value.is_u64() || value.is_boolean()) => {
                Some((key, value.to_string()))
            }
            _ => Some((key, value.as_str()?.to_owned())),
        });
        texts.min_by_key(|(key, _)| *key == "text")
    }

    /// The fields of `role` that may run in step with the scores called `name`, the likeliest first.
    fn beside(&self, role: Role, name: &Name, length: usize) -> Vec<&'a Value> {
        let mut lists: Vec<_> = self
            .of(role)
            .filter_map(|(key, value)| {
                let (theirs, fits) = (Name::new(key), value.as_array()?.len() == length);
                let is_kin = qualifier(&theirs) == qualifier(name);
                // A list of the wrong length is kept only where it is surely this one's, so that the gate sees the fault.
                (is_kin || (fits && (self.has_one_list || qualifier(&theirs).is_empty())))
                    .then_some((!fits, !is_kin, value))
            })
            .collect();
        lists.sort_by_key(|&(misfits, is_stranger, _)| (misfits, is_stranger));
        lists.into_iter().map(|(.., value)| value).collect()
    }

    pub fn tokens(&self, name: &Name, length: usize) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.beside(Role::Tokens, name, length).into_iter()
    }

    /// The scored tokens under `key`; `None` if it holds something else that is no fault, such as a map of choices.
    pub fn steps(
        &self,
        key: &str,
        name: &Name,
        sequence: &Sequence,
    ) -> Result<Option<Vec<Step>>, Problem> {
        let printed = self.object[key].as_str().and_then(json::printed_list);
        let value = printed.as_ref().unwrap_or(&self.object[key]);
        let length = value.as_array().map_or(0, Vec::len);
        let is_prompt = role(name) == Role::PromptLogprobs;
        let ids = if is_prompt {
            sequence.prompt_token_ids.clone()
        } else {
            self.tokens(name, length).find_map(json::wholes)
        };
        let Some(mut steps) = steps::read(value, &ids.unwrap_or_default()) else {
            let is_rows = value
                .as_array()
                .is_some_and(|items| items.iter().any(holds_values));
            return if value.is_array() && !is_rows {
                Err(wire::not_scores(key))
            } else {
                Ok(None)
            };
        };
        steps
            .iter_mut()
            .for_each(|step| step.token.score = as_logprob(step.token.score, name));
        if !is_prompt && value.is_array() {
            if let Some(texts) = self.tokens(name, length).find(|list| {
                list[0].is_string() && list.as_array().is_some_and(|l| l.len() == length)
            }) {
                steps::add_tokens(&mut steps, texts);
            }
            // Alternatives of an unknown shape are left out; the scores themselves do not depend on them.
            self.beside(Role::Top, name, length)
                .into_iter()
                .find_map(|top| steps::add_top(&mut steps, top));
        }
        Ok(Some(steps))
    }

    /// How many tokens the summed score called `name` covers.
    pub fn token_count(&self, name: &Name) -> Option<u32> {
        let kin = self.of(Role::Tokens).filter(|(key, _)| {
            let theirs = Name::new(key);
            qualifier(&theirs) == qualifier(name)
                || (qualifier(name).is_empty() && theirs.starts("n num answer completion output"))
        });
        kin.filter_map(|(_, value)| {
            value
                .as_array()
                .map(|ids| ids.len() as u32)
                .or(json::whole(value))
        })
        .next()
    }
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
