//! From a recorded row to a job, and back to a row of the same form.

use ledger_engine::{Job, Others, Output, Sampler, Task};
use ledger_schemas::{
    Alternatives, AlternativesKind, Finding, Meaning, Origin, Readouts, ReplayedRow, Run, Sampling,
    Score, Sequence, Token,
};

use super::limits::{cannot, engine_name};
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
pub fn unscored(row: &Sequence) -> usize {
    tokens(row)
        .zip(row.token_ids.as_ref())
        .map_or(0, |((_, scored), all)| all.len() - scored.len())
}

/// Whether the row's logprobs were taken after sampling settings that change them.
fn is_processed(row: &Sequence, engine_is_sglang: bool) -> bool {
    let sampling = row.sampling.as_deref();
    if row.meaning.is_none() && engine_is_sglang && row.origin != Some(Origin::Forced) {
        // SGLang scales its logprobs by the temperature, and older records do not say so.
        let temperature = sampling.and_then(|sampling| sampling.temperature);
        return temperature.is_some_and(|temperature| temperature != 0.0 && temperature != 1.0);
    }
    let changes_nothing = |sampling: &Sampling| {
        *sampling
            == Sampling {
                temperature: Some(1.0),
                seed: sampling.seed,
                ..Sampling::default()
            }
    };
    row.meaning == Some(Meaning::Processed) && !sampling.is_some_and(changes_nothing)
}

/// An entry for each row of `run` but its metrics. `findings` learns of those that cannot be fully compared.
pub fn survey(run: &Run, findings: &mut Vec<Finding>) -> Result<Vec<ReplayedRow>, Error> {
    if let Readouts::Withheld(why) = &run.readouts {
        return Err(cannot(run, format!("its tokens are withheld: {why}")));
    }
    let engine_is_sglang = engine_name(run).contains("sglang");
    let mut rows = Vec::new();
    let mut without_tokens = 0;
    for (index, row) in run.sequences().iter().enumerate() {
        if row.meaning != Some(Meaning::Metric) {
            without_tokens += usize::from(tokens(row).is_none());
            rows.push(ReplayedRow {
                index,
                processed: is_processed(row, engine_is_sglang),
                ..ReplayedRow::default()
            });
        }
    }
    if without_tokens == rows.len() {
        return Err(cannot(
            run,
            "no sequence in it has both prompt_token_ids and token_ids",
        ));
    }
    if without_tokens > 0 {
        let message = format!(
            "{without_tokens} of {} sequences lack the ids of their prompt or tokens, and were not replayed",
            rows.len()
        );
        findings.push(Finding::warning("not-replayed", message));
    }
    let processed = rows.iter().filter(|row| row.processed).count();
    if processed > 0 {
        let message = format!(
            "the logprobs of {processed} sequences were taken after sampling settings, and were not compared"
        );
        findings.push(Finding::warning("processed", message).advise("record raw logprobs"));
    }
    Ok(rows)
}

/// The alternatives to ask for: of the same kind and number as the row's.
fn others(row: &Sequence) -> Others {
    let mut listed: Vec<Vec<u32>> = Vec::new();
    if let Some(recorded) = &row.top_logprobs {
        for position in unscored(row)..recorded.positions() {
            let ids = recorded.at(position).filter_map(|(token, _)| match token {
                Token::Id(id) => Some(id),
                Token::Text(_) => None,
            });
            listed.push(ids.collect());
        }
    }
    match row.alternatives {
        Some(AlternativesKind::Named) => Others::Named(listed),
        _ => Others::Top(listed.iter().map(Vec::len).max().unwrap_or(0)),
    }
}

/// The job for a row that has [`tokens`].
pub fn item(row: &Sequence, chosen_by: Option<Sampler>, maybe_banned: &[u32]) -> Item {
    let (prompt, tokens) = tokens(row).unwrap_or_default();
    let task = Task::Score {
        tokens: tokens.to_vec(),
        chosen_by,
        maybe_banned: maybe_banned.to_vec(),
        audited: Vec::new(),
    };
    let job = Job {
        prompt: prompt.to_vec(),
        task,
        others: others(row),
    };
    let mut blank = Sequence {
        id: row.id.clone(),
        sample: row.sample,
        origin: Some(Origin::Forced),
        prompt: row.prompt.clone(),
        ..Sequence::default()
    };
    if let Some(number) = row.extra.get(MODEL) {
        blank.extra.insert(MODEL.to_owned(), number.clone());
    }
    Item { job, row: blank }
}

/// The engine's `output` for `item`, in the form of the `recorded` row.
pub fn filled(recorded: &Sequence, item: &Item, output: &Output) -> Sequence {
    let mut row = fill(item.clone(), output);
    if unscored(recorded) > 0 {
        row.prompt_token_ids = recorded.prompt_token_ids.clone();
        row.token_ids = Some([&item.job.prompt[..], &output.tokens].concat());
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
