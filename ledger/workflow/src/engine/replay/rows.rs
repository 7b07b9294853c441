//! From a recorded row to a job, and back to a row of the same form.

use ledger_engine::{Job, Others, Output, Sampler, Task};
use ledger_schemas::{
    Alternatives, AlternativesKind, Finding, Meaning, Origin, Readouts, Run, Sampling, Score,
    Sequence, Token,
};

use super::{Part, cannot};
use crate::engine::execute::fill;
use crate::engine::{Error, Item};

/// The key by which a row says that a later model of its run made it.
const MODEL: &str = "model";

pub fn model_number(row: &Sequence) -> u64 {
    row.extra
        .get(MODEL)
        .and_then(|number| number.as_u64())
        .unwrap_or(1)
}

/// The prompt and the tokens to score. With no prompt, the first token serves as one, and has no value.
pub fn tokens(row: &Sequence) -> Option<(&[u32], &[u32])> {
    let tokens = row.token_ids.as_deref().filter(|_| row.error.is_none())?;
    let first_is_unscored =
        row.logprobs.as_ref().and_then(|logprobs| logprobs.get(0)) == Some(Score::ABSENT);
    let parts = match row.prompt_token_ids.as_deref() {
        Some(prompt @ [_, ..]) => (prompt, tokens),
        _ if first_is_unscored => tokens.split_at_checked(1)?,
        _ => return None,
    };
    (!parts.1.is_empty()).then_some(parts)
}

pub fn cost(row: &Sequence) -> usize {
    tokens(row).map_or(0, |(prompt, tokens)| prompt.len() + tokens.len())
}

/// How many of the row's tokens serve as its prompt.
fn unscored(row: &Sequence) -> usize {
    tokens(row)
        .zip(row.token_ids.as_ref())
        .map_or(0, |((_, scored), all)| all.len() - scored.len())
}

/// Whether the row's values were taken after sampling settings that change them.
fn is_processed(row: &Sequence) -> bool {
    let changes_nothing = |sampling: &Sampling| {
        let plain = Sampling {
            temperature: Some(1.0),
            seed: sampling.seed,
            ..Sampling::default()
        };
        *sampling == plain
    };
    row.meaning == Some(Meaning::Processed) && !row.sampling.as_deref().is_some_and(changes_nothing)
}

/// The rows of `run` that hold tokens, without the values that are not raw logprobs.
pub fn comparable(run: &Run, findings: &mut Vec<Finding>) -> Result<Vec<Sequence>, Error> {
    if let Readouts::Withheld(why) = &run.readouts {
        return Err(cannot(run, format!("its tokens are withheld: {why}")));
    }
    let mut rows: Vec<_> = run
        .sequences()
        .iter()
        .filter(|row| row.meaning != Some(Meaning::Metric))
        .cloned()
        .collect();
    let without = rows.iter().filter(|row| tokens(row).is_none()).count();
    if without == rows.len() {
        return Err(cannot(
            run,
            "no sequence in it has both prompt_token_ids and token_ids",
        ));
    }
    if without > 0 {
        let message = format!(
            "{without} of {} sequences lack the ids of their prompt or tokens, and were not replayed",
            rows.len()
        );
        findings.push(Finding::warning("not-replayed", message));
    }
    let mut processed = 0;
    for row in rows.iter_mut().filter(|row| is_processed(row)) {
        (row.logprobs, row.top_logprobs, row.logprob_sum, row.meaning) = (None, None, None, None);
        processed += 1;
    }
    if processed > 0 {
        let message = format!(
            "the logprobs of {processed} sequences were taken after sampling settings, and were not compared"
        );
        findings.push(Finding::warning("processed", message).advise("record raw logprobs"));
    }
    Ok(rows)
}

/// The job for a row that has [`tokens`]. It asks for the same kind and number of alternatives.
pub fn item(row: &Sequence, chosen_by: Option<Sampler>, maybe_banned: &[u32]) -> Item {
    let (prompt, tokens) = tokens(row).unwrap_or_default();
    let none = Alternatives::default();
    let recorded = row.top_logprobs.as_ref().unwrap_or(&none);
    let positions = (unscored(row)..recorded.positions()).map(|position| recorded.at(position));
    let id = |(token, _)| {
        if let Token::Id(id) = token {
            Some(id)
        } else {
            None
        }
    };
    let others = match row.alternatives {
        Some(AlternativesKind::Named) => Others::Named(
            positions
                .map(|position| position.filter_map(id).collect())
                .collect(),
        ),
        _ => Others::Top(
            positions
                .map(|position| position.filter_map(id).count())
                .max()
                .unwrap_or(0),
        ),
    };
    let maybe_banned = if chosen_by.is_some() {
        maybe_banned.to_vec()
    } else {
        Vec::new()
    };
    let row = Sequence {
        id: row.id.clone(),
        sample: row.sample,
        origin: Some(Origin::Forced),
        prompt: row.prompt.clone(),
        extra: row
            .extra
            .get_key_value(MODEL)
            .map(|(key, number)| (key.clone(), number.clone()))
            .into_iter()
            .collect(),
        ..Sequence::default()
    };
    Item {
        job: Job {
            prompt: prompt.to_vec(),
            task: Task::Score {
                tokens: tokens.to_vec(),
                chosen_by,
                maybe_banned,
            },
            others,
        },
        row,
    }
}

/// The finished rows, in the order of `recorded`.
pub fn filled(parts: &[Part], outputs: &[Option<Output>], recorded: &[Sequence]) -> Readouts {
    let items = parts
        .iter()
        .flat_map(|part| part.rows.iter().zip(&part.items))
        .zip(outputs);
    let row = |((&index, item), output): ((&usize, &Item), &Option<Output>)| {
        Some((
            index,
            like(&recorded[index], fill(item.clone(), output.as_ref()?)),
        ))
    };
    let mut rows: Vec<_> = items.filter_map(row).collect();
    rows.sort_by_key(|&(index, _)| index);
    Readouts::Held(rows.into_iter().map(|(_, row)| row).collect())
}

/// Where a generation has no values, leaves its replay none either, so that the two are compared as outputs.
pub fn drop_unmatched_values(parts: &[Part], recorded: &[Sequence], replay: &mut Run) {
    let Readouts::Held(rows) = &mut replay.readouts else {
        return;
    };
    let mut indexes: Vec<_> = parts.iter().flat_map(|part| &part.rows).collect();
    indexes.sort_unstable();
    for (row, recorded) in rows
        .iter_mut()
        .zip(indexes.into_iter().map(|&index| &recorded[index]))
    {
        if !has_values(recorded) && recorded.origin != Some(Origin::Forced) {
            (row.logprobs, row.top_logprobs, row.origin) = (None, None, recorded.origin);
        }
    }
}

pub fn has_values(row: &Sequence) -> bool {
    row.scores().any(|score| score != Score::ABSENT)
}

/// `row`, in the form of the recorded one.
fn like(recorded: &Sequence, mut row: Sequence) -> Sequence {
    if unscored(recorded) > 0 {
        (row.prompt_token_ids, row.token_ids) = (
            recorded.prompt_token_ids.clone(),
            recorded.token_ids.clone(),
        );
        row.logprobs = Some([Score::ABSENT].into_iter().chain(row.scores()).collect());
        row.top_logprobs = row.top_logprobs.and_then(|others| {
            let (ends, keys, scores, _) = others.columns();
            Alternatives::from_columns(
                [&[0], ends].concat(),
                keys.to_vec(),
                scores.clone(),
                Vec::new(),
            )
        });
    }
    if recorded.logprobs.is_none() && recorded.logprob_sum.is_some() {
        row.logprob_sum = Some(Score::new(row.scores().map(Score::value).sum()));
    }
    row
}
