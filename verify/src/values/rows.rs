//! What one sequence holds.

use ledger_schemas::{AlternativesKind, Meaning, Origin, Score, Scores, Sequence};

/// Whether its value is a metric, such as a reward, and not a logprob.
pub(crate) fn is_metric(row: &Sequence) -> bool {
    row.meaning == Some(Meaning::Metric)
}

/// Whether it has a value that is not null.
pub(crate) fn has_scores(row: &Sequence) -> bool {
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

/// How many alternatives it lists, over all positions.
pub(super) fn alternative_count(row: &Sequence) -> usize {
    let Some(alternatives) = &row.top_logprobs else {
        return 0;
    };
    let (_, tokens, _, _) = alternatives.columns();
    tokens.len()
}

/// Whether it scores tokens that the caller named. Those are values, as the scored token is.
pub(super) fn has_targets(row: &Sequence) -> bool {
    row.alternatives == Some(AlternativesKind::Named) && alternative_count(row) > 0
}

/// The tools that the model called, with their arguments. Logprobs do not cover them.
pub(super) fn tool_calls(row: &Sequence) -> Option<&str> {
    row.extra.get("tool_calls")?.as_str()
}

/// Whether it holds logprobs or an output. A metric is neither.
pub(crate) fn has_values(row: &Sequence) -> bool {
    let has_logprobs = has_scores(row) || has_targets(row);
    !is_metric(row) && (has_logprobs || has_generation(row) || tool_calls(row).is_some())
}

/// How many values it has, null or not: one for each token, or one sum.
pub(super) fn value_count(row: &Sequence) -> usize {
    row.logprobs
        .as_ref()
        .map_or(usize::from(row.logprob_sum.is_some()), Scores::len)
}

/// At how many positions it has a list of alternatives.
pub(super) fn list_count(row: &Sequence) -> usize {
    row.top_logprobs.as_ref().map_or(0, |all| all.positions())
}

/// The logprob at `position`, if it is finite. A summed score stands at position 0.
pub(super) fn value_at(row: &Sequence, position: usize) -> Option<f64> {
    match &row.logprobs {
        Some(values) => values.get(position)?.finite(),
        None if position == 0 => row.logprob_sum?.finite(),
        None => None,
    }
}

/// The name of a metric, whose sequence has the id `ROW/NAME`.
pub(crate) fn metric_name(row: &Sequence) -> &str {
    let id = row.id.as_deref().unwrap_or_default();
    id.rsplit_once('/').map_or(id, |(_, name)| name)
}
