//! A row of logits in a form small enough to keep, from which any sampler's probabilities can be worked out.

use crate::sampler::Candidate;

/// So many of the best tokens are kept apart, which covers the usual values of top-k.
pub(crate) const KEPT_APART: usize = 64;
/// The other tokens are pooled in bins of this many nats.
pub const BIN_WIDTH: f32 = 0.25;
/// From this many nats below the best token, bins are one nat wide, and no token is kept apart or known as seen.
const DEEP: f32 = 12.0;
/// A logit further below the best than this counts as this far.
const DEEPEST: f32 = 32.0;
const FINE_BINS: usize = (DEEP / BIN_WIDTH) as usize;
const BINS: usize = FINE_BINS + (DEEPEST - DEEP) as usize + 1;
/// How many of the last tokens llama.cpp penalises, whether of the prompt or generated.
const RECENT_TOKENS: usize = 64;

/// Where a token has already occurred, as a set of the constants below.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seen(pub u8);

impl Seen {
    /// In the prompt.
    pub const PROMPT: u8 = 1;
    /// Among the tokens generated so far.
    pub const GENERATED: u8 = 2;
    /// Among the last 64 tokens of both.
    pub const RECENT: u8 = 4;
    const KINDS: usize = 8;

    /// Whether it occurred in any of these places.
    pub fn is_in(self, places: u8) -> bool {
        self.0 & places != 0
    }
}

/// Tokens that every sampler treats nearly alike.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pool {
    /// Their mean raw logit.
    pub logit: f32,
    /// How many there are.
    pub count: u32,
    /// Where they have occurred.
    pub seen: Seen,
}

/// What a sampler could choose from at one position, and what was chosen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Draw {
    /// The position, among the tokens after the prompt.
    pub position: usize,
    /// The whole vocabulary. The pools do not depend on what was chosen.
    pub pools: Vec<Pool>,
    /// The pool of the chosen token.
    pub chosen: usize,
    /// The best raw logit of a token that ends the sequence, or -∞.
    pub end_logit: f32,
}

impl Draw {
    /// Pools a row of `logits`, of which `best` are the largest, best first. `tokens` ends with the chosen one.
    ///
    /// `None` if the logits are not numbers.
    pub fn new(
        logits: &[f32],
        best: &[Candidate],
        prompt: &[u32],
        tokens: &[u32],
        ends: &[u32],
    ) -> Option<Self> {
        let (&token, generated) = tokens.split_last()?;
        let top = best.first()?.1;
        if !top.is_finite() || logits.iter().any(|logit| logit.is_nan()) {
            return None;
        }
        let seen = seen_tokens(logits.len(), prompt, generated);

        let (mut pools, mut chosen) = (Vec::new(), None);
        let mut is_apart = vec![false; logits.len()];
        for &(id, logit) in best.iter().take(KEPT_APART) {
            if top - logit < DEEP {
                if id == token {
                    chosen = Some(pools.len());
                }
                is_apart[id as usize] = true;
                pools.push(Pool {
                    logit,
                    count: 1,
                    seen: seen[id as usize],
                });
            }
        }

        // The count and the summed depth of each bin.
        let mut bins = vec![(0_u32, 0.0_f64); BINS * Seen::KINDS];
        let depth_of = |id: usize| (top - logits[id]).min(DEEPEST);
        for id in 0..logits.len() {
            if !is_apart[id] {
                let depth = depth_of(id);
                let (count, sum) = &mut bins[bin(depth, seen[id])];
                *count += 1;
                *sum += f64::from(depth);
            }
        }
        let chosen_bin = bin(depth_of(token as usize), seen[token as usize]);
        for (index, &(count, sum)) in bins.iter().enumerate() {
            if count > 0 {
                if index == chosen_bin {
                    chosen.get_or_insert(pools.len());
                }
                pools.push(Pool {
                    logit: top - (sum / f64::from(count)) as f32,
                    count,
                    seen: Seen((index % Seen::KINDS) as u8),
                });
            }
        }

        let end_logits = ends.iter().filter_map(|&id| logits.get(id as usize));
        Some(Self {
            position: generated.len(),
            pools,
            chosen: chosen?,
            end_logit: end_logits.copied().fold(f32::NEG_INFINITY, f32::max),
        })
    }
}

fn seen_tokens(vocabulary: usize, prompt: &[u32], generated: &[u32]) -> Vec<Seen> {
    let mut seen = vec![Seen::default(); vocabulary];
    for &id in prompt {
        seen[id as usize].0 |= Seen::PROMPT;
    }
    for &id in generated {
        seen[id as usize].0 |= Seen::GENERATED;
    }
    for &id in prompt.iter().chain(generated).rev().take(RECENT_TOKENS) {
        seen[id as usize].0 |= Seen::RECENT;
    }
    seen
}

fn bin(depth: f32, seen: Seen) -> usize {
    if depth < DEEP {
        (depth / BIN_WIDTH) as usize * Seen::KINDS + usize::from(seen.0)
    } else {
        (FINE_BINS + (depth - DEEP) as usize) * Seen::KINDS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draw(logits: &[f32], tokens: &[u32]) -> Option<Draw> {
        let best: Vec<Candidate> = (0..).zip(logits.iter().copied()).collect();
        Draw::new(logits, &best, &[1], tokens, &[2])
    }

    #[test]
    fn pools_keep_every_token_and_nearly_all_of_the_mass() {
        let mut logits: Vec<f32> = (0..3000)
            .map(|rank| 9.0 - (rank as f32).powf(0.45))
            .collect();
        logits.push(f32::NEG_INFINITY);
        for token in [0, 63, 64, 200, 3000] {
            let draw = draw(&logits, &[200, token]).unwrap();
            let counts = draw.pools.iter().map(|pool| pool.count);
            assert_eq!(counts.sum::<u32>(), 3001);
            let mass = |pool: &Pool| pool.count as f32 * pool.logit.exp();
            let pooled: f32 = draw.pools.iter().map(mass).sum();
            let whole: f32 = logits.iter().map(|logit| logit.exp()).sum();
            assert!((pooled / whole - 1.0).abs() < 1e-3);

            let chosen = draw.pools[draw.chosen];
            assert!((chosen.logit - logits[token as usize].max(9.0 - DEEPEST)).abs() < BIN_WIDTH);
            assert_eq!(chosen.seen.is_in(Seen::GENERATED), token == 200);
            assert_eq!((draw.position, draw.end_logit), (1, logits[2]));
        }
    }

    #[test]
    fn logits_that_are_not_numbers_give_no_draw() {
        assert_eq!(draw(&[1.0, f32::NAN, 0.0], &[0]), None);
    }
}
