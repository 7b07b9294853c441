//! What one sequence holds.

use ledger_schemas::{Meaning, Origin, Score, Scores, Sequence};

/// Whether its value is a metric, such as a reward, and not a logprob.
pub(super) fn is_metric(row: &Sequence) -> bool {
    row.meaning == Some(Meaning::Metric)
}

/// Whether it has a value that is not null.
pub(super) fn has_scores(row: &Sequence) -> bool {
    row.scores().any(|score| score != Score::ABSENT)
}

/// Whether it holds a token or some text.
pub(super) fn has_output(row: &Sequence) -> bool {
    row.token_ids.as_ref().is_some_and(|ids| !ids.is_empty())
        || row.tokens.as_ref().is_some_and(|texts| !texts.is_empty())
        || row.text.as_ref().is_some_and(|text| !text.is_empty())
}

/// Whether it holds an output that the model may have chosen, which is a value by itself.
pub(super) fn has_generation(row: &Sequence) -> bool {
    has_output(row) && row.origin != Some(Origin::Forced)
}

/// Whether it lists an alternative anywhere.
pub(super) fn has_alternatives(row: &Sequence) -> bool {
    row.top_logprobs
        .as_ref()
        .is_some_and(|all| !all.columns().1.is_empty())
}

/// How many values it has, null or not: one for each token, or one sum.
pub(super) fn value_count(row: &Sequence) -> usize {
    row.logprobs
        .as_ref()
        .map_or(usize::from(row.logprob_sum.is_some()), Scores::len)
}

/// The logprob at `position`, if it is finite. A summed score stands at position 0.
pub(super) fn value_at(row: &Sequence, position: usize) -> Option<f64> {
    match &row.logprobs {
        Some(values) => values.get(position)?.finite(),
        None => row.logprob_sum.filter(|_| position == 0)?.finite(),
    }
}
