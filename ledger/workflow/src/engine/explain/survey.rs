//! The part of a run that `explain` looks at. Its size is bounded, whatever the run's.

use ledger_engine::{Job, Others, Output, Package};
use ledger_schemas::{Manifest, Readouts, Run, Score, Sequence, Token};

use crate::engine::Item;
use crate::engine::replay::rows;

/// A run of no more tokens than this is surveyed whole.
const WHOLE_RUN: usize = 3072;
/// Of a longer one, this many tokens are taken from the starts of sequences.
const STARTS: usize = 1536;
/// Each start has at least this many scored tokens, if its sequence does.
const SHORTEST_START: usize = 96;
/// So many are taken however long their prompts are: half to fit on, and half to check on.
const FEWEST_ROWS: usize = 4;
/// The longest sequence is surveyed this far, or as far as the model's window. Some faults need a long context.
const LONG_CONTEXT: usize = 2048;
/// And this many tokens further, so that a fault at that very length shows.
const PAST_THE_EDGE: usize = 96;
/// More of the likeliest alternatives than this add little to a fit.
const MOST_ALTERNATIVES: usize = 8;

/// What the engine gave for each row of a survey. A row that was not asked for has an empty output.
pub type Pass = Vec<Output>;

/// One sequence, as far as it is surveyed.
pub struct Row {
    /// As `replay` would score it.
    item: Item,
    /// The same, but asking for the recorded alternatives too.
    pub job: Job,
    /// At each position, the recorded logprob of the token and then of each named one; NaN where it is of no use.
    pub recorded: Vec<Vec<f64>>,
    /// The row's one score, if it has none for each token.
    pub sum: Option<f64>,
}

pub struct Survey {
    /// The surveyed rows, as a run with the original's facts.
    pub part: Run,
    pub rows: Vec<Row>,
}

impl Survey {
    /// Takes from the rows of `original` that are `usable`.
    pub fn new(original: &Run, usable: &[usize], package: &Package) -> Self {
        let spec = package.variant().spec;
        let windows = spec
            .attentions()
            .filter_map(|(_, attention)| attention.shape.window);
        let reach = windows.fold(LONG_CONTEXT, usize::max) + PAST_THE_EDGE;
        let mut sequences = Vec::new();
        for (index, scored) in choose(original.sequences(), usable, reach) {
            let mut sequence = original.sequences()[index].clone();
            let length = rows::tokens(&sequence).map_or(0, |(_, tokens)| tokens.len());
            sequence.drop_last(length - scored);
            // Rows without ids are joined by their prompts, which need not differ.
            sequence
                .id
                .get_or_insert_with(|| format!("row {}", index + 1));
            sequences.push(sequence);
        }

        Self {
            rows: sequences.iter().map(Row::new).collect(),
            part: Run {
                label: original.label.clone(),
                id: original.id.clone(),
                manifest: without_readouts(&original.manifest),
                readouts: Readouts::Held(sequences),
                ..Run::default()
            },
        }
    }

    /// A pass over every row, in the form of the recorded rows.
    pub fn readouts(&self, pass: &Pass) -> Readouts {
        let mut filled = Vec::new();
        for ((row, recorded), output) in self.rows.iter().zip(self.part.sequences()).zip(pass) {
            let mut output = output.clone();
            if let Others::Top(count) = row.item.job.others {
                output
                    .others
                    .iter_mut()
                    .for_each(|others| others.truncate(count));
            }
            filled.push(rows::filled(recorded, &row.item, &output));
        }
        Readouts::Held(filled)
    }
}

impl Row {
    fn new(sequence: &Sequence) -> Self {
        let item = rows::item(sequence, None, &[]);
        let (top, most) = match item.job.others {
            Others::Top(count) => (count, MOST_ALTERNATIVES),
            _ => (0, usize::MAX),
        };
        let tokens = sequence.token_ids.as_deref().unwrap_or_default();
        let usable = |score: Option<Score>| score.and_then(Score::finite).unwrap_or(f64::NAN);
        let (mut named, mut recorded) = (Vec::new(), Vec::new());
        for (position, &token) in tokens.iter().enumerate().skip(rows::unscored(sequence)) {
            let own = sequence.logprobs.as_ref().and_then(|all| all.get(position));
            let (mut ids, mut values) = (Vec::new(), vec![usable(own)]);
            let listed = sequence
                .top_logprobs
                .iter()
                .filter(|all| position < all.positions());
            for (other, score) in listed.flat_map(|all| all.at(position)).take(most) {
                if let Token::Id(id) = other {
                    ids.push(id);
                    values.push(usable(Some(score).filter(|_| id != token)));
                }
            }
            named.push(ids);
            recorded.push(values);
        }
        Self {
            job: Job {
                others: Others::TopAndNamed(top, named),
                ..item.job.clone()
            },
            item,
            recorded,
            sum: sequence
                .logprob_sum
                .filter(|_| sequence.logprobs.is_none())
                .and_then(Score::finite),
        }
    }

    /// The engine's logprobs at a position, in the order of [`Self::recorded`].
    pub fn computed(&self, output: &Output, position: usize) -> Vec<f64> {
        let others = &output.others[position];
        let named = &others[others.len() + 1 - self.recorded[position].len()..];
        let mut values = vec![f64::from(output.logprobs[position])];
        values.extend(named.iter().map(|&(_, logprob)| f64::from(logprob)));
        values
    }

    /// How many tokens precede the last one that this position sees.
    pub fn context(&self, position: usize) -> usize {
        self.job.prompt.len() + position - 1
    }
}

/// A manifest that makes no promise of what rows its run has.
pub fn without_readouts(manifest: &Manifest) -> Manifest {
    Manifest {
        blobs: Default::default(),
        readouts: None,
        expected_sequences: None,
        ..manifest.clone()
    }
}

/// The rows to survey, in order, each with its number of scored tokens.
fn choose(all: &[Sequence], usable: &[usize], reach: usize) -> Vec<(usize, usize)> {
    let lengths = |index: usize| {
        let (prompt, scored) = rows::tokens(&all[index]).unwrap_or_default();
        (prompt.len(), scored.len())
    };
    if usable
        .iter()
        .map(|&index| rows::cost(&all[index]))
        .sum::<usize>()
        <= WHOLE_RUN
    {
        return usable
            .iter()
            .map(|&index| (index, lengths(index).1))
            .collect();
    }

    // A summed score cannot be cut.
    let up_to = |index: usize, most: usize| match all[index].logprobs {
        Some(_) => lengths(index).1.min(most),
        None => lengths(index).1,
    };
    let start = SHORTEST_START.max(STARTS / usable.len());
    let cost = |index: usize| lengths(index).0 + up_to(index, start);

    // A late token costs its whole prompt, so the starts are spread over the half with the shorter prompts.
    let mut cheap = usable.to_vec();
    cheap.sort_by_key(|&index| lengths(index).0);
    let longest_prompt = lengths(cheap[(cheap.len() / 2).max(FEWEST_ROWS).min(cheap.len() - 1)]).0;
    cheap.retain(|&index| lengths(index).0 <= longest_prompt);
    cheap.sort_unstable();
    let mean_cost = cheap.iter().map(|&index| cost(index)).sum::<usize>() / cheap.len();
    let count = (STARTS / mean_cost).max(FEWEST_ROWS).min(cheap.len());
    let mut chosen: Vec<(usize, usize)> = Vec::new();
    for step in 0..count {
        let index = cheap[step * cheap.len() / count];
        chosen.push((index, up_to(index, start)));
    }

    let within_reach = usable
        .iter()
        .map(|&index| (index, up_to(index, reach.saturating_sub(lengths(index).0))));
    let longest = within_reach
        .filter(|&(index, scored)| scored > 0 && lengths(index).0 + scored <= reach)
        .max_by_key(|&(index, scored)| lengths(index).0 + scored);
    if let Some((long, scored)) = longest {
        chosen.retain(|&(index, _)| index != long);
        chosen.push((long, scored));
    }
    chosen.sort_unstable();
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_of(count: usize, prompt: usize, scored: usize) -> Vec<Sequence> {
        let row = Sequence {
            prompt_token_ids: Some(vec![1; prompt]),
            token_ids: Some(vec![2; scored]),
            logprobs: Some((0..scored).map(|_| Score::new(-1.0)).collect()),
            ..Sequence::default()
        };
        vec![row; count]
    }

    #[test]
    fn the_cost_of_a_survey_does_not_grow_with_the_run() {
        for (count, prompt, scored) in [
            (10_000, 20, 1),
            (500, 40, 300),
            (50, 40, 13_000),
            (1, 9, 90_000),
        ] {
            let chosen = choose(
                &run_of(count, prompt, scored),
                &Vec::from_iter(0..count),
                2144,
            );
            let cost: usize = chosen.iter().map(|(_, scored)| prompt + scored).sum();
            assert!(
                (STARTS / 2..=STARTS + 2144).contains(&cost),
                "{count} rows: {cost}"
            );
        }
    }

    #[test]
    fn a_short_run_is_surveyed_whole() {
        assert_eq!(
            choose(&run_of(3, 8, 700), &[0, 2], 2144),
            [(0, 700), (2, 700)]
        );
    }
}
