//! Builds sequences from events, and gives each a name that no other has.

use std::collections::HashMap;

use ledger_schemas::{Alternatives, Origin, Score, Sequence};
use serde::Deserialize;

use super::journal::{Event, JournalError};

/// The first field of a `sequence` event. `python/_ledger_hook/readouts.py` writes it.
#[derive(Deserialize)]
struct Head {
    /// The key of the model's `use` event.
    setup: Option<String>,
    /// Tells the process from the others, in the same way in every run.
    lineage: String,
    /// When it was asked for, where sequences finish out of turn.
    asked: Option<u64>,
    /// Set on a sequence that later events of its process may continue.
    number: Option<u64>,
    /// On such an event: its values replace the last one so far.
    #[serde(default)]
    continues: bool,
    /// Whether the script's own readouts, if it writes any, stand in its place.
    #[serde(default)]
    spare: bool,
    sequence: Sequence,
}

/// The values of a sequence, position by position.
struct Columns {
    tokens: Vec<u32>,
    logprobs: Vec<f64>,
    /// How many alternatives each position has.
    counts: Vec<u32>,
    top_tokens: Vec<u32>,
    top_logprobs: Vec<f64>,
}

impl Columns {
    fn read(event: &mut Event) -> Result<Self, JournalError> {
        Ok(Self {
            tokens: event.numbers(u32::from_ne_bytes)?,
            logprobs: event.numbers(f64::from_ne_bytes)?,
            counts: event.numbers(u32::from_ne_bytes)?,
            top_tokens: event.numbers(u32::from_ne_bytes)?,
            top_logprobs: event.numbers(f64::from_ne_bytes)?,
        })
    }

    fn replace_last(&mut self, more: Self) {
        self.tokens.pop();
        self.logprobs.pop();
        let kept = self
            .top_tokens
            .len()
            .saturating_sub(self.counts.pop().unwrap_or(0) as usize);
        self.top_tokens.truncate(kept);
        self.top_logprobs.truncate(kept);
        self.tokens.extend(more.tokens);
        self.logprobs.extend(more.logprobs);
        self.counts.extend(more.counts);
        self.top_tokens.extend(more.top_tokens);
        self.top_logprobs.extend(more.top_logprobs);
    }

    fn fill(self, sequence: &mut Sequence) {
        sequence.token_ids = Some(self.tokens).filter(|tokens| !tokens.is_empty());
        sequence.logprobs =
            (!self.logprobs.is_empty()).then(|| self.logprobs.into_iter().collect());
        sequence.top_logprobs = (!self.top_tokens.is_empty()).then(|| {
            let mut pairs = self.top_tokens.into_iter().zip(self.top_logprobs);
            let mut alternatives = Alternatives::default();
            for count in self.counts {
                pairs
                    .by_ref()
                    .take(count as usize)
                    .for_each(|(id, value)| alternatives.push(id, Score::new(value)));
                alternatives.end_position();
            }
            alternatives.shrink_to_fit();
            alternatives
        });
    }
}

#[derive(Default)]
pub(super) struct Rows {
    heads: Vec<Head>,
    /// The sequences of the present process that may yet grow: their place in `heads`, and their values.
    open: HashMap<u64, (usize, Columns)>,
}

impl Rows {
    pub fn begin_process(&mut self) {
        for (_, (index, columns)) in self.open.drain() {
            columns.fill(&mut self.heads[index].sequence);
        }
    }

    pub fn add(&mut self, event: &mut Event) -> Result<(), JournalError> {
        let mut head: Head = event.json()?;
        head.sequence.prompt_token_ids =
            Some(event.numbers(u32::from_ne_bytes)?).filter(|ids| !ids.is_empty());
        head.asked.get_or_insert(event.time);
        let columns = Columns::read(event)?;
        match head.number {
            Some(number) if head.continues => {
                self.open
                    .get_mut(&number)
                    .ok_or(JournalError::Malformed)?
                    .1
                    .replace_last(columns);
                return Ok(());
            }
            Some(number) => drop(self.open.insert(number, (self.heads.len(), columns))),
            None => columns.fill(&mut head.sequence),
        }
        self.heads.push(head);
        Ok(())
    }

    /// The sequences, and then the spare ones, in order of process and of time.
    /// `models` gives the number of the model behind each key.
    pub fn finish(mut self, models: &HashMap<String, usize>) -> (Vec<Sequence>, Vec<Sequence>) {
        self.begin_process();
        self.heads
            .sort_by(|a, b| (&a.lineage, a.asked).cmp(&(&b.lineage, b.asked)));
        let are_spare: Vec<bool> = self.heads.iter().map(|head| head.spare).collect();
        let named = self.heads.into_iter().map(|head| name_model(head, models));
        let mut sequences: Vec<_> = named.collect();
        number_samples(&mut sequences);
        let mut are_spare = are_spare.into_iter();
        let spare = sequences
            .extract_if(.., |_| are_spare.next() == Some(true))
            .collect();
        (sequences, spare)
    }
}

fn name_model(
    Head {
        setup,
        mut sequence,
        ..
    }: Head,
    models: &HashMap<String, usize>,
) -> Sequence {
    if let Some(&number) = setup
        .and_then(|key| models.get(&key))
        .filter(|&&number| number > 1)
    {
        sequence.id = sequence.id.map(|id| format!("model{number}/{id}"));
        sequence.extra.insert("model".into(), number.into());
    }
    sequence
}

/// Numbers the sequences that share an id: by what was asked, so that order does not matter, and then as they came.
fn number_samples(sequences: &mut [Sequence]) {
    let mut order: Vec<_> = sequences.iter_mut().collect();
    order.sort_by(|a, b| a.id.cmp(&b.id));
    for samples in order
        .chunk_by_mut(|a, b| a.id == b.id)
        .filter(|samples| samples.len() > 1)
    {
        samples.sort_by_cached_key(|sequence| {
            let forced = sequence
                .token_ids
                .clone()
                .filter(|_| sequence.origin == Some(Origin::Forced));
            (
                sequence.prompt_token_ids.clone(),
                forced,
                serde_json::to_string(&sequence.sampling).ok(),
            )
        });
        samples
            .iter_mut()
            .zip(0..)
            .for_each(|(sequence, sample)| sequence.sample = sample);
    }
}
