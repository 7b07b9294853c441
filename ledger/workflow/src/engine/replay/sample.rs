//! `--sample`: a seeded random part of a long run.

use ledger_engine::Noise;
use ledger_schemas::{ReplayedRow, Run, SampledPart, Seed, Sequence};

use super::rows;

/// A token costs all that precede it, so a sequence is taken from its start. A long one is cut short, so that the part
/// holds at least this many sequences.
const FEWEST_SEQUENCES: usize = 8;

/// How much to take.
#[derive(Clone, Copy, Debug)]
pub struct SampleSize {
    /// How many scored tokens.
    pub tokens: usize,
    /// Chooses the sequences.
    pub seed: u64,
}

/// How many tokens of `recorded` the replay scores.
pub fn tokens_taken(recorded: &Sequence, row: &ReplayedRow) -> usize {
    let all = rows::tokens(recorded).map_or(0, |(_, tokens)| tokens.len());
    all - row.left_out
}

/// Leaves a random part in `rows`, and returns the size of the whole; `None` if the part is the whole.
pub fn take(original: &Run, rows: &mut Vec<ReplayedRow>, size: SampleSize) -> Option<SampledPart> {
    let recorded = |row: &ReplayedRow| &original.sequences()[row.index];
    let length = |row: &ReplayedRow| tokens_taken(recorded(row), row);
    let tokens: usize = rows.iter().map(length).sum();
    if tokens <= size.tokens {
        return None;
    }
    // Rows that cannot be replayed all stay, and count as missing.
    let (mut candidates, mut taken): (Vec<_>, Vec<_>) =
        rows.drain(..).partition(|row| length(row) > 0);
    let whole = SampledPart {
        seed: Seed(size.seed),
        sequences: candidates.len() as u64,
        tokens: tokens as u64,
        longest: candidates.iter().map(length).max().unwrap_or(0) as u64,
    };
    let noise = Noise::new(size.seed, "sample", 0);
    // The bits of positive floats sort as the floats do.
    candidates.sort_by_cached_key(|row| noise.at(row.index).to_bits());

    let longest = longest_prefix(candidates.iter().map(length).collect(), size.tokens);
    let mut left = size.tokens;
    for mut row in candidates {
        if left == 0 {
            break;
        }
        // A summed score is of the whole sequence.
        let is_summed = recorded(&row).logprobs.is_none() && recorded(&row).logprob_sum.is_some();
        if !is_summed {
            row.left_out = length(&row).saturating_sub(longest.min(left));
        }
        left = left.saturating_sub(length(&row));
        taken.push(row);
    }
    taken.sort_by_key(|row| row.index);
    *rows = taken;
    Some(whole)
}

/// The most tokens to take of one sequence: an equal part of the `budget`, or more if the others are too short to fill it.
fn longest_prefix(mut lengths: Vec<usize>, budget: usize) -> usize {
    lengths.sort_unstable();
    let mut left = budget;
    let mut equal_part = budget;
    for (shorter, &length) in lengths.iter().enumerate() {
        equal_part = left.div_ceil(lengths.len() - shorter);
        if length >= equal_part {
            break;
        }
        left -= length;
    }
    equal_part.max(budget.div_ceil(FEWEST_SEQUENCES))
}

#[cfg(test)]
mod tests {
    use ledger_schemas::Readouts;

    use super::*;

    /// The row and the number of tokens of each sequence in the part.
    fn part(lengths: &[usize], tokens: usize, seed: u64) -> Vec<(usize, usize)> {
        let sequence = |&length: &usize| Sequence {
            prompt_token_ids: Some(vec![1]),
            token_ids: Some(vec![2; length]),
            ..Sequence::default()
        };
        let run = Run {
            readouts: Readouts::Held(lengths.iter().map(sequence).collect()),
            ..Run::default()
        };
        let mut rows = rows::survey(&run, &mut Vec::new()).unwrap();
        take(&run, &mut rows, SampleSize { tokens, seed });
        let taken = |row: &ReplayedRow| (row.index, tokens_taken(&run.sequences()[row.index], row));
        rows.iter().map(taken).collect()
    }

    #[test]
    fn the_part_has_the_size_asked_for_and_follows_the_seed() {
        for lengths in [&[10; 100][..], &[5000; 20], &[3, 900, 4], &[401]] {
            let tokens: usize = part(lengths, 400, 0).iter().map(|row| row.1).sum();
            assert_eq!(tokens, 400, "{lengths:?}");
        }
        assert_eq!(part(&[5000; 20], 400, 0).len(), FEWEST_SEQUENCES);
        assert_eq!(part(&[10; 100], 400, 7), part(&[10; 100], 400, 7));
        assert_ne!(part(&[10; 100], 400, 7), part(&[10; 100], 400, 8));
        assert!(part(&[50, 0, 50], 10, 0).contains(&(1, 0)));
    }
}
