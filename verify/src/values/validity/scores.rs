//! Whether the numbers of one sequence can be logprobs.

use ledger_schemas::{Origin, Score, ScoreKind, Scores, Sequence};

use super::breaches::{
    BAD_ALTERNATIVE, Breaches, LENGTHS, NON_FINITE, NULL, POSITIVE, Rule, SENTINEL,
    UNLISTED_TOKENS, spell,
};
use crate::values::rows::{has_targets, list_count};
use crate::values::wording::count;

/// A float32 softmax can lift a logprob of 0 by about this much.
const LARGEST_LOGPROB: f64 = 1e-4;
/// Alternatives are often less exact than that.
const LARGEST_ALTERNATIVE: f64 = 1e-2;

fn broken_rule(score: Score) -> Option<&'static Rule> {
    match score.kind() {
        ScoreKind::Finite => (score.value() > LARGEST_LOGPROB).then_some(&POSITIVE),
        ScoreKind::NaN | ScoreKind::Infinite => Some(&NON_FINITE),
        ScoreKind::Censored => Some(&SENTINEL),
        ScoreKind::Absent => Some(&NULL),
    }
}

/// The first token of a scored text has no context, so no logprob.
fn may_start_null(row: &Sequence) -> bool {
    let has_prompt = row
        .prompt_token_ids
        .as_ref()
        .is_some_and(|ids| !ids.is_empty());
    let length = row.logprobs.as_ref().map_or(0, Scores::len);
    match row.origin {
        _ if has_prompt => false,
        Some(Origin::Generated) => false,
        Some(Origin::Forced) => true,
        None => length > 1,
    }
}

/// Checks the tokens, the sum and the alternatives.
pub(super) fn check_values(row: &Sequence, index: usize, breaches: &mut Breaches) {
    let mut sound = true;
    for (position, score) in row.logprobs.iter().flat_map(Scores::iter).enumerate() {
        let Some(rule) = broken_rule(score) else {
            continue;
        };
        if position == 0 && score == Score::ABSENT && may_start_null(row) {
            continue;
        }
        breaches.add(rule, 1, || {
            format!(
                "{} at position {position} of {}",
                spell(score),
                row.label(index)
            )
        });
        sound = false;
    }
    // A fault in one token spreads to the sum and the alternatives, which then need no mention.
    if !sound {
        return;
    }
    if let Some(sum) = row.logprob_sum
        && let Some(rule) = broken_rule(sum)
        && (sum != Score::ABSENT || row.logprobs.is_none())
    {
        breaches.add(rule, 1, || {
            format!("{} as the summed score of {}", spell(sum), row.label(index))
        });
    }
    check_alternatives(row, index, breaches);
}

/// The likeliest tokens may be masked. Tokens that the caller named are scores, and may not.
pub(super) fn check_alternatives(row: &Sequence, index: usize, breaches: &mut Breaches) {
    let Some(alternatives) = &row.top_logprobs else {
        return;
    };
    let (ends, _, scores, _) = alternatives.columns();
    let are_named = has_targets(row);
    for (entry, score) in scores.iter().enumerate() {
        let rule = if score.value() > LARGEST_ALTERNATIVE || score == Score::new(f64::NAN) {
            &BAD_ALTERNATIVE
        } else if are_named
            && score.finite().is_none()
            && let Some(rule) = broken_rule(score)
        {
            rule
        } else {
            continue;
        };
        breaches.add(rule, 1, || {
            let position = ends.partition_point(|&end| end as usize <= entry);
            let whose = if are_named { " for a named token" } else { "" };
            format!(
                "{}{whose} at position {position} of {}",
                spell(score),
                row.label(index)
            )
        });
    }
}

/// Checks that tokens, logprobs and alternatives run in step.
pub(super) fn check_lengths(row: &Sequence, index: usize, breaches: &mut Breaches) {
    let Some(length) = row.logprobs.as_ref().map(Scores::len) else {
        return;
    };
    let place = |other: usize, what: &str| {
        format!(
            "{}, with {other} {what} and {}",
            row.label(index),
            count(length, "logprob")
        )
    };
    let columns = [
        ("token ids", row.token_ids.as_ref().map(Vec::len)),
        ("tokens", row.tokens.as_ref().map(Vec::len)),
        (
            "lists of alternatives",
            Some(list_count(row)).filter(|&lists| lists > 0),
        ),
    ];
    for (what, other) in columns {
        if let Some(other) = other
            && other != length
        {
            return breaches.add(&LENGTHS, 1, || place(other, what));
        }
    }
    // One more is the stop token, which many servers count and do not list.
    let stated = row.token_count.unwrap_or(0) as usize;
    if stated > length + 1 {
        breaches.add(&UNLISTED_TOKENS, 1, || place(stated, "tokens"));
    }
}
