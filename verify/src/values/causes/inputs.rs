//! Causes that lie outside the model's arithmetic: other input, other choices of token, other scoring.

use super::evidence::Evidence;
use crate::values::divergence::Kind;
use crate::values::join::Pair;
use crate::values::limit::{FORK, METRIC};
use crate::values::statistics::Statistics;
use crate::values::wording::{count, some_of};

/// The pairs that were given different tokens.
fn other_inputs<'a>(all: &Statistics<'a>) -> Vec<Pair<'a>> {
    let mut pairs = [&all.other_prompts[..], &all.other_targets].concat();
    for (pair, divergence) in all.divergences() {
        if divergence.kind == Kind::Forced {
            pairs.push(pair);
        }
    }
    pairs
}

/// How one text came to be different tokens, if that is what happened.
fn retokenised(Pair { a, b, .. }: Pair<'_>) -> Option<&'static str> {
    let (prompt_a, prompt_b) = (a.prompt_token_ids.as_ref()?, b.prompt_token_ids.as_ref()?);
    if prompt_a.get(1..) == Some(prompt_b) || prompt_b.get(1..) == Some(prompt_a) {
        return Some("one side's prompt has one more token at its start, such as BOS");
    }
    let (text_a, text_b) = if prompt_a != prompt_b {
        (&a.prompt, &b.prompt)
    } else if a.token_ids != b.token_ids {
        (&a.text, &b.text)
    } else {
        return None;
    };
    (text_a.is_some() && text_a == text_b).then_some("the same text became other tokens")
}

pub(super) fn tokenisation(evidence: &Evidence<'_>) -> Option<String> {
    let mut pairs = other_inputs(evidence.all);
    pairs.retain(|&pair| retokenised(pair).is_some());
    let Some(&first) = pairs.first() else {
        return evidence
            .rewritten_prompts
            .then(|| "the prompts no longer match".to_owned());
    };
    Some(format!(
        "in {}, first {}, {}",
        count(pairs.len(), "sequence"),
        first.label(),
        retokenised(first)?
    ))
}

pub(super) fn prompts(evidence: &Evidence<'_>) -> Option<String> {
    let mut pairs = other_inputs(evidence.all);
    pairs.retain(|&pair| retokenised(pair).is_none());
    let names = some_of(pairs.iter().map(Pair::label));
    (!pairs.is_empty()).then(|| format!("the model was given other input in {names}"))
}

pub(super) fn decoding(evidence: &Evidence<'_>) -> Option<String> {
    let message = "the logprobs agree, yet B passed over a token that was clearly the best";
    evidence.only_exceeded(FORK).then(|| message.to_owned())
}

pub(super) fn scoring(evidence: &Evidence<'_>) -> Option<String> {
    let message = "the logprobs agree, yet a metric that stands beside them moved";
    evidence.only_exceeded(METRIC).then(|| message.to_owned())
}

pub(super) fn outputs(evidence: &Evidence<'_>) -> Option<String> {
    let changed = evidence.all.count_divergences(Kind::Output);
    (changed > 0).then(|| {
        format!(
            "{} changed, with no logprobs to say by how much",
            count(changed, "output")
        )
    })
}
