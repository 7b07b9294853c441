//! Chooses tokens, and measures how far a chosen token is from being allowed. The choice is part of the arithmetic.

use std::cmp::Ordering;

use ledger_kernels::{exponentiate, wide};

/// A token and its logit.
pub type Candidate = (u32, f32);

/// How tokens are chosen. The steps apply in this order: penalties, top-k, temperature, top-p, min-p.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampler {
    /// Divides the logits; 0 means greedy.
    pub temperature: f64,
    /// Keeps this many of the best tokens; 0 keeps all.
    pub top_k: usize,
    /// Keeps the best tokens until their probabilities reach this.
    pub top_p: f64,
    /// Keeps the tokens with at least this fraction of the best one's probability.
    pub min_p: f64,
    /// Subtracted from the logit of each token already generated.
    pub presence_penalty: f64,
    /// Divides the positive, and multiplies the negative, logit of each token in the prompt or already generated.
    pub repetition_penalty: f64,
}

impl Default for Sampler {
    fn default() -> Self {
        Self {
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            presence_penalty: 0.0,
            repetition_penalty: 1.0,
        }
    }
}

/// One sequence's random numbers: a function of its name and of the position, so nothing else can move them.
#[derive(Clone, Copy, Debug)]
pub struct Noise([u8; 32]);

impl Noise {
    /// For this sample of the sequence `id`.
    pub fn new(seed: u64, id: &str, sample: u32) -> Self {
        let name = [
            &seed.to_le_bytes()[..],
            &sample.to_le_bytes(),
            id.as_bytes(),
        ]
        .concat();
        Self(blake3::derive_key("inference-ledger sampler 1", &name))
    }

    /// Uniform in [0, 1).
    pub fn at(self, position: usize) -> f64 {
        let hash = blake3::keyed_hash(&self.0, &(position as u64).to_le_bytes());
        (u64::from_le_bytes(hash.as_bytes().as_chunks().0[0]) >> 11) as f64 / (1u64 << 53) as f64
    }
}

fn best_first(a: &Candidate, b: &Candidate) -> Ordering {
    (b.1 + 0.0).total_cmp(&(a.1 + 0.0)).then(a.0.cmp(&b.0))
}

fn total(weights: &[f32]) -> f64 {
    weights.iter().map(|&weight| f64::from(weight)).sum()
}

impl Sampler {
    fn is_greedy(&self) -> bool {
        self.temperature as f32 == 0.0
    }

    /// How many of the best tokens pass top-k, if not all.
    fn limit(&self) -> Option<usize> {
        if self.is_greedy() {
            Some(1)
        } else {
            Some(self.top_k).filter(|&count| count > 0)
        }
    }

    fn has_penalties(&self) -> bool {
        self.presence_penalty != 0.0 || self.repetition_penalty != 1.0
    }

    /// How many of the best raw logits are likely to be enough to choose from; `None` if it takes the whole row.
    pub(crate) fn shortlist(&self) -> Option<usize> {
        /// A device picks a few hundred quickly; for more, copying the row is as good.
        const LONGEST: usize = 256;
        /// Further candidates, in place of those that the penalties push down.
        const RESERVE: usize = 48;
        let count = self.limit().filter(|&count| count <= LONGEST)?;
        let only_lowers = self.presence_penalty >= 0.0 && self.repetition_penalty >= 1.0;
        only_lowers.then(|| count + if self.has_penalties() { RESERVE } else { 0 })
    }

    /// The `best` raw logits after the penalties, if they surely hold all that pass top-k, and `spare` more.
    pub(crate) fn shortlisted(
        &self,
        best: &[Candidate],
        spare: usize,
        prompt: &[u32],
        generated: &[u32],
    ) -> Option<Vec<Candidate>> {
        self.shortlist()?;
        if !self.has_penalties() {
            return Some(best.to_vec());
        }
        let candidates: Vec<_> = best
            .iter()
            .map(|&raw| (raw.0, self.penalise(raw, prompt, generated)))
            .collect();
        // No token outside the list is above its last raw logit, since these penalties only lower.
        let floor = best.last()?.1;
        let above = candidates
            .iter()
            .filter(|(_, logit)| *logit > floor)
            .count();
        (above >= self.limit()? + spare).then_some(candidates)
    }

    /// One token's logit after the penalties.
    pub(crate) fn penalise(
        &self,
        (id, logit): Candidate,
        prompt: &[u32],
        generated: &[u32],
    ) -> f32 {
        if !self.has_penalties() {
            logit
        } else if generated.contains(&id) {
            self.repeated(logit) - self.presence_penalty as f32
        } else if prompt.contains(&id) {
            self.repeated(logit)
        } else {
            logit
        }
    }

    fn repeated(&self, logit: f32) -> f32 {
        let penalty = self.repetition_penalty as f32;
        if logit > 0.0 {
            logit / penalty
        } else {
            logit * penalty
        }
    }

    /// Whether any token at all could be chosen.
    pub fn allows_all(&self) -> bool {
        self.limit().is_none() && self.top_p >= 1.0 && self.min_p <= 0.0
    }

    /// Every token with its logit after the penalties, in order of id.
    pub(crate) fn penalised(
        &self,
        logits: &[f32],
        prompt: &[u32],
        generated: &[u32],
    ) -> Vec<Candidate> {
        let mut candidates: Vec<Candidate> = (0..).zip(logits.iter().copied()).collect();
        for &id in prompt {
            candidates[id as usize].1 = self.repeated(logits[id as usize]);
        }
        for &id in generated {
            candidates[id as usize].1 =
                self.repeated(logits[id as usize]) - self.presence_penalty as f32;
        }
        candidates
    }

    /// Applies top-k, and leaves what passes best first.
    fn keep_best(&self, candidates: &mut Vec<Candidate>) {
        if let Some(count) = self.limit().map(|count| count.min(candidates.len())) {
            candidates.select_nth_unstable_by(count - 1, best_first);
            candidates.truncate(count);
            candidates.sort_unstable_by(best_first);
        }
    }

    /// Each candidate's probability, relative to the best one's.
    fn weights(&self, candidates: &[Candidate]) -> Vec<f32> {
        let best = candidates
            .iter()
            .fold(f32::NEG_INFINITY, |best, &(_, logit)| {
                ledger_kernels::math::larger(best, logit)
            });
        let mut weights: Vec<_> = candidates
            .iter()
            .map(|&(_, logit)| (logit - best) / self.temperature as f32)
            .collect();
        exponentiate(&mut weights);
        weights
    }

    /// Applies top-p, and leaves what passes best first.
    fn keep_nucleus(&self, candidates: &mut Vec<Candidate>) {
        if self.top_p >= 1.0 {
            return;
        }
        let weights = self.weights(candidates);
        let whole = total(&weights);
        // All tokens below this weight together are less than what is cut off, so they need no sorting.
        let negligible = (whole * (1.0 - self.top_p) / (2 * weights.len()) as f64) as f32;
        let mut ranked: Vec<_> = candidates
            .drain(..)
            .zip(weights)
            .filter(|(_, weight)| weight.partial_cmp(&negligible) != Some(Ordering::Less))
            .collect();
        ranked.sort_unstable_by(|a, b| best_first(&a.0, &b.0));
        let mut mass = 0.0;
        for (candidate, weight) in ranked {
            candidates.push(candidate);
            mass += f64::from(weight);
            if mass >= self.top_p * whole {
                break;
            }
        }
    }

    /// The token at the fraction `uniform` of the way through the probability of those that pass.
    pub(crate) fn choose(&self, mut candidates: Vec<Candidate>, uniform: f64) -> u32 {
        self.keep_best(&mut candidates);
        if self.is_greedy() {
            return candidates[0].0;
        }
        self.keep_nucleus(&mut candidates);
        let mut weights = self.weights(&candidates);
        weights
            .iter_mut()
            .filter(|weight| f64::from(**weight) < self.min_p)
            .for_each(|weight| *weight = 0.0);
        let (target, mut mass) = (uniform * total(&weights), 0.0);
        let reached = weights.iter().position(|&weight| {
            mass += f64::from(weight);
            mass > target
        });
        candidates[reached.unwrap_or(0)].0
    }

    /// By how many nats the logits would have to be off for a token with this logit to pass; 0 if it does.
    pub(crate) fn shortfall(&self, mut candidates: Vec<Candidate>, logit: f32) -> f32 {
        let below_last =
            |kept: &[Candidate]| kept.last().map_or(0.0, |last| f64::from(last.1 - logit));
        self.keep_best(&mut candidates);
        let mut shortfall = self.limit().map_or(0.0, |_| below_last(&candidates));
        if !self.is_greedy() && self.min_p > 0.0 {
            let best = candidates
                .iter()
                .map(|candidate| candidate.1)
                .fold(logit, f32::max);
            shortfall =
                shortfall.max(f64::from(best - logit) + self.temperature * wide::ln(self.min_p));
        }
        if !self.is_greedy() && self.top_p < 1.0 {
            // The token passes if it overtakes the last that does, or if those above it lose enough of their odds.
            let weights = self.weights(&candidates);
            let better = candidates
                .iter()
                .zip(&weights)
                .filter(|(candidate, _)| candidate.1 > logit);
            let above = better.map(|(_, &weight)| f64::from(weight)).sum::<f64>() / total(&weights);
            let odds = |p: f64| p / (1.0 - p);
            let excess = if above < self.top_p {
                0.0
            } else {
                self.temperature * wide::ln(odds(above) / odds(self.top_p))
            };
            self.keep_nucleus(&mut candidates);
            shortfall = shortfall.max(below_last(&candidates).min(excess));
        }
        shortfall.max(0.0) as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROBABILITIES: [f32; 5] = [0.1, 0.4, 0.05, 0.3, 0.15];

    fn candidates() -> Vec<Candidate> {
        (0..).zip(PROBABILITIES.map(f32::ln)).collect()
    }

    fn shares(sampler: Sampler) -> [f64; 5] {
        let (mut shares, noise) = ([0.0; 5], Noise::new(7, "row", 0));
        (0..20_000).for_each(|at| {
            shares[sampler.choose(candidates(), noise.at(at)) as usize] += 1.0 / 20_000.0
        });
        shares
    }

    #[test]
    fn tokens_are_drawn_in_proportion_from_those_that_pass_and_only_the_others_fall_short() {
        let plain = Sampler {
            temperature: 1.0,
            ..Sampler::default()
        };
        let cases = [
            (Sampler::default(), [0.0, 1.0, 0.0, 0.0, 0.0]),
            (plain, [0.1, 0.4, 0.05, 0.3, 0.15]),
            (
                Sampler {
                    temperature: 0.5,
                    ..plain
                },
                [0.01, 0.16, 0.0025, 0.09, 0.0225],
            ),
            (Sampler { top_k: 2, ..plain }, [0.0, 0.4, 0.0, 0.3, 0.0]),
            (
                Sampler {
                    top_p: 0.75,
                    ..plain
                },
                [0.0, 0.4, 0.0, 0.3, 0.15],
            ),
            (
                Sampler {
                    top_k: 3,
                    top_p: 0.75,
                    ..plain
                },
                [0.0, 0.4, 0.0, 0.3, 0.0],
            ),
            (
                Sampler {
                    min_p: 0.2,
                    ..plain
                },
                [0.1, 0.4, 0.0, 0.3, 0.15],
            ),
        ];
        for (sampler, weights) in cases {
            for (id, (share, weight)) in shares(sampler).into_iter().zip(weights).enumerate() {
                assert!(
                    (share - weight / weights.iter().sum::<f64>()).abs() < 0.01,
                    "{sampler:?}: token {id}"
                );
                assert_eq!(share == 0.0, weight == 0.0, "{sampler:?}: token {id}");
                assert_eq!(
                    sampler.shortfall(candidates(), candidates()[id].1) > 0.0,
                    weight == 0.0,
                    "{sampler:?}: token {id}"
                );
            }
        }
    }

    #[test]
    fn a_token_just_outside_the_nucleus_falls_short_by_little() {
        let sampler = Sampler {
            temperature: 1.0,
            top_p: 0.399,
            ..Sampler::default()
        };
        assert!(sampler.shortfall(candidates(), 0.3f32.ln()) < 0.005);
        assert!(sampler.shortfall(candidates(), 0.05f32.ln()) > 2.0);
    }

    #[test]
    fn penalties_apply_once_and_presence_spares_the_prompt() {
        let sampler = Sampler {
            repetition_penalty: 2.0,
            presence_penalty: 0.5,
            ..Sampler::default()
        };
        let logits: Vec<_> = sampler
            .penalised(&[4.0, -1.0, 4.0, 3.0], &[0, 1, 2], &[2, 2])
            .iter()
            .map(|c| c.1)
            .collect();
        assert_eq!(logits, [2.0, -2.0, 1.5, 3.0]);
    }

    #[test]
    fn a_tie_goes_to_the_lowest_id() {
        assert_eq!(
            Sampler::default().choose(vec![(0, -1.0), (1, -0.0), (2, 0.0)], 0.9),
            1
        );
    }
}
