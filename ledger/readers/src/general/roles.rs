//! The part that a field plays in a row's values, by its name or its shape.
//!
//! A role only ever makes a field count for more. A field that has none, or whose value does not fit it, stays a column.

use std::collections::HashMap;

use ledger_schemas::Name;
use serde_json::Value;

use super::identity;
use crate::request::{PROMPT_KEYS, Request};
use crate::tree::Object;
use crate::{json, steps};

const LOGPROBS: &str = "logprob logprobs log_prob log_probs logp logps log_p lp lps ll lls loglik loglikelihood \
    loglikelihoods log_likelihood log_likelihoods logprobability log_probability log_probabilities nll nlls surprisal \
    surprisals token_losses per_token_loss";
/// Words that make a logprob's name that of a setting, a count or a comparison.
const NOT_LOGPROBS: &str = "max min num n k mode ids id return requested enabled available count std var delta diff \
    threshold ratio margin gain rank has include request";
const TOP: &str = "top topk top5 top10 top20";
const OF_THE_PROMPT: &str = "prompt input context prefill";
const TOKENS: &str = "token_ids tokens toks output_ids completion_ids generated_ids response_ids target_ids gen_ids \
    continuation_ids answer_ids token_strs token_sequences";
const OUTPUTS: &str = "text generated_text output_text completion_text response_text completion completions response \
    responses output outputs generation generations generated prediction predictions pred model_output model_answer \
    model_response raw_output raw_response decoded decoded_text reply continuation hypothesis gen_text message \
    generated_texts out sampled solution";
/// Names that are rarely seen twice are not worth remembering.
const MOST_CACHED_NAMES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// One logprob, or one for each token.
    Logprobs,
    /// The logprobs of the prompt's own tokens.
    PromptLogprobs,
    /// The alternatives at each position.
    Top,
    /// Their tokens, where those are in a list apart, as `torch.topk` gives them.
    TopTokens,
    /// The tokens, as ids or as text.
    Tokens,
    /// The prompt, with the place of its name in the order of preference.
    Prompt(usize),
    /// The complete output.
    Output,
    /// Why the output ended.
    Finish,
    None,
}

impl Role {
    /// The table of roles: the first row that fits.
    pub fn of(name: &Name) -> Self {
        let is_logprobs = name.has(LOGPROBS) || name.ends("token_probs");
        let is_special_token = name.has("stop eos bos pad logprob think special");
        let is_predicted =
            name.has("pred predicted prediction") && name.ends("label answer choice class text");
        let is_other_prompt = name.ends("prompt") && !name.has("system sys n num negative judge");
        let rows = [
            (
                Self::TopTokens,
                name.has(TOP) && name.ends("ids indices") && !is_logprobs,
            ),
            (
                Self::Top,
                name.is(TOP)
                    || name.is("alternatives")
                    || (name.has(TOP) && (is_logprobs || name.ends("tokens"))),
            ),
            (Self::None, is_logprobs && name.has(NOT_LOGPROBS)),
            (Self::PromptLogprobs, is_logprobs && name.has(OF_THE_PROMPT)),
            (Self::Logprobs, is_logprobs),
            (
                Self::Prompt(name.position(PROMPT_KEYS).unwrap_or(usize::MAX)),
                name.is(PROMPT_KEYS) || is_other_prompt,
            ),
            (
                Self::Finish,
                name.is("finish_reason stop_reason done_reason finish"),
            ),
            (Self::None, is_special_token || name.has(OF_THE_PROMPT)),
            (Self::Tokens, name.ends(TOKENS)),
            (Self::Output, name.is(OUTPUTS) || is_predicted),
        ];
        rows.into_iter()
            .find(|(_, fits)| *fits)
            .map_or(Self::None, |(role, _)| role)
    }

    pub fn of_key(key: &str) -> Self {
        Self::of(&Name::new(key))
    }

    pub fn is_scores(self) -> bool {
        matches!(self, Self::Logprobs | Self::PromptLogprobs | Self::Top)
    }
}

/// The roles of the keys met so far. Every row of a table asks for the same ones.
#[derive(Default)]
pub(super) struct Roles(HashMap<String, Role>);

impl Roles {
    pub fn of(&mut self, key: &str) -> Role {
        if let Some(role) = self.0.get(key) {
            return *role;
        }
        let role = Role::of_key(key);
        if self.0.len() < MOST_CACHED_NAMES {
            self.0.insert(key.to_owned(), role);
        }
        role
    }
}

/// Whether a column of this name holds scores, tokens or outputs.
pub(crate) fn names_values(key: &str) -> bool {
    !matches!(Role::of_key(key), Role::None | Role::Prompt(_))
}

/// Whether `name` is that of logprobs or their sum, and not of something about them, as `logprob_source` is.
pub(super) fn is_only_logprobs(name: &Name) -> bool {
    Role::of(name) == Role::Logprobs && (name.ends(LOGPROBS) || name.ends("sum mean"))
}

pub(super) fn is_of_the_prompt(name: &Name) -> bool {
    name.has(OF_THE_PROMPT)
}

/// Whether token ids under `key` are a whole output, and not an answer that was given.
pub(super) fn is_output_ids(key: &str) -> bool {
    let name = Name::new(key);
    name.is("token_ids tokens") || name.starts("output completion generated response responses gen")
}

/// The first word of a name such as `answer_token_ids`, which ties it to `answer_logprobs`.
pub(super) fn qualifier(name: &Name) -> &str {
    let is_generic = name.starts("token tokens top topk sum total cumulative mean avg per log")
        || name.starts(LOGPROBS);
    if is_generic {
        ""
    } else {
        name.words().next().unwrap_or_default()
    }
}

/// Tokens with logprobs under any name, or a list of negative numbers under a name like `scores`.
pub(crate) fn looks_like_scores(key: &str, value: &Value) -> bool {
    let Some(items @ [first, ..]) = value.as_array().map(Vec::as_slice) else {
        return false;
    };
    match first {
        Value::Object(entry) => {
            let is_token =
                steps::is_entry(entry) || (key.contains("token") && steps::entry(entry).is_some());
            is_token && identity::own_id(entry).is_none() && !Request::new(entry).has_prompt()
        }
        Value::Array(pair) => {
            key.contains("token")
                && matches!(&pair[..], [Value::String(_), score] if score.is_f64())
        }
        _ => Name::new(key).ends("scores score values") && are_logprobs(items),
    }
}

/// Whether none of `items` is positive, and some are fractions.
fn are_logprobs(items: &[Value]) -> bool {
    let mut has_fraction = false;
    for item in items.iter().filter(|item| !item.is_null()) {
        match json::float(item) {
            Some(number) if number <= 0.0 || number.is_nan() => {
                has_fraction |= number.fract() != 0.0
            }
            _ => return false,
        }
    }
    has_fraction
}

/// Whether `object` has scores or an output in a field of its own.
pub(super) fn holds_own_values(object: &Object) -> bool {
    object.iter().any(|(key, value)| match Role::of_key(key) {
        Role::Logprobs | Role::PromptLogprobs => {
            !value.is_boolean() && !value.is_u64() && !value.is_null()
        }
        Role::Output => (value.is_string() && key != "message") || value[0].is_string(),
        Role::Tokens if value.is_array() && is_output_ids(key) => true,
        _ => looks_like_scores(key, value) || (key == "choices" && value[0].is_object()),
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
