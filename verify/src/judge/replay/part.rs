//! What a replay of a random part says of the whole.

use ledger_schemas::{EngineEvidence, Finding};

use crate::values::count;

/// The chance of a miss at which a fault is said to be within reach.
const CHANCE_OF_MISS: f64 = 0.05;

/// "400 of 9000 tokens", and a note on what they could have missed; `None` if the replay was of the whole.
pub(super) fn describe(engine: &EngineEvidence) -> Option<(String, Finding)> {
    let whole = engine.sample.as_ref()?;
    let (mut sequences, mut tokens, mut furthest) = (0, 0, 0);
    for row in engine.rows.iter().filter(|row| row.tokens > 0) {
        sequences += 1;
        tokens += row.tokens;
        furthest = furthest.max(row.tokens);
    }
    let size = format!("{tokens} of {}", count(whole.tokens, "token"));
    let mut missed = vec!["a fault in single tokens".to_owned()];
    if sequences < whole.sequences {
        let most = most_missed(sequences, whole.sequences);
        missed.push(format!("one in up to {}", count(most.max(1), "sequence")));
    }
    if furthest < whole.longest {
        missed.push(format!("one that begins after token {furthest}"));
    }
    let message = format!(
        "only {size} were replayed, in {sequences} of {} drawn with seed {}; that could miss {}",
        count(whole.sequences, "sequence"),
        whole.seed.0,
        missed.join(", or ")
    );
    let advice = "raise --sample, or change --seed, to check more";
    Some((size, Finding::warning("sample", message).advise(advice)))
}

/// The most faulty sequences that a random `taken` of `all` has a fair chance to hold none of.
fn most_missed(taken: u64, all: u64) -> u64 {
    let (mut faulty, mut chance) = (0, 1.0);
    while faulty < all - taken {
        chance *= (all - taken - faulty) as f64 / (all - faulty) as f64;
        if chance < CHANCE_OF_MISS {
            break;
        }
        faulty += 1;
    }
    faulty
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_of_the_sequences_can_miss_four_faulty_ones() {
        // Each halves the chance: 1/16 is above the bar, and 1/32 below.
        assert_eq!(most_missed(5000, 10_000), 4);
        assert_eq!(most_missed(9, 10), 1);
    }
}
