//! Which experts a token goes to, and with what weights. It runs on the host, whatever the device.

use crate::math::larger;
use crate::{exponentiate, rows};

/// How the router's logits choose and weigh the experts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Routing {
    /// How many experts a token goes to.
    pub top_k: usize,
    /// Whether the chosen experts' weights are divided by their sum.
    pub renormalise: bool,
    /// DeepSeek's way, in place of a softmax.
    pub grouped: Option<GroupedSigmoid>,
}

/// Each expert scores the sigmoid of its logit. The best groups are kept, each judged by its two best experts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupedSigmoid {
    /// Divides the number of experts.
    pub groups: usize,
    /// How many groups are kept. They hold at least `top_k` experts.
    pub top_groups: usize,
    /// Multiplies every weight.
    pub gain: f32,
}

/// The indices of the `count` largest values, in ascending order. Ties go to the lowest index, and NaN ranks as -∞.
fn best(values: &[f32], count: usize) -> Vec<usize> {
    let rank = |index: usize| larger(f32::NEG_INFINITY, values[index]) + 0.0;
    let mut indices: Vec<usize> = (0..values.len()).collect();
    indices.select_nth_unstable_by(count - 1, |&a, &b| {
        rank(b).total_cmp(&rank(a)).then(a.cmp(&b))
    });
    indices.truncate(count);
    indices.sort_unstable();
    indices
}

impl Routing {
    /// The experts of one token with their weights, by ascending index. `bias` is added to the sigmoid scores, only for
    /// choosing.
    pub fn choose(&self, logits: &[f32], bias: &[f32]) -> Vec<(usize, f32)> {
        let (chosen, scores) = match self.grouped {
            // The choice is made on the logits, since a softmax can merge two of them.
            None => (best(logits, self.top_k), relative_odds(logits)),
            Some(grouped) => {
                let scores = sigmoids(logits);
                (grouped.choose(&scores, bias, self.top_k), scores)
            }
        };
        let chosen_sum = chosen.iter().fold(0.0, |sum, &expert| sum + scores[expert]);
        let (divisor, gain) = match (self.grouped, self.renormalise) {
            (None, true) => (chosen_sum, 1.0),
            (None, false) => (rows::sum(&scores), 1.0),
            (Some(grouped), true) => (chosen_sum + 1e-20, grouped.gain),
            (Some(grouped), false) => (1.0, grouped.gain),
        };
        // A logit that is NaN is never chosen, but it must not go unseen.
        let divisor = if logits.iter().any(|logit| logit.is_nan()) {
            f32::NAN
        } else {
            divisor
        };
        chosen
            .into_iter()
            .map(|expert| (expert, scores[expert] / divisor * gain))
            .collect()
    }
}

/// `exp(logit - max)`.
fn relative_odds(logits: &[f32]) -> Vec<f32> {
    let max = rows::max(logits);
    let mut odds: Vec<f32> = logits.iter().map(|logit| logit - max).collect();
    exponentiate(&mut odds);
    odds
}

fn sigmoids(logits: &[f32]) -> Vec<f32> {
    let mut odds: Vec<f32> = logits.iter().map(|logit| -logit).collect();
    exponentiate(&mut odds);
    odds.into_iter().map(|odds| 1.0 / (1.0 + odds)).collect()
}

impl GroupedSigmoid {
    fn choose(self, scores: &[f32], bias: &[f32], top_k: usize) -> Vec<usize> {
        let mut biased: Vec<f32> = scores
            .iter()
            .zip(bias)
            .map(|(score, bias)| score + bias)
            .collect();
        let size = scores.len() / self.groups;
        let two_best = |group: &[f32]| {
            best(group, size.min(2))
                .iter()
                .fold(0.0, |sum, &index| sum + group[index])
        };
        let group_scores: Vec<f32> = biased.chunks(size).map(two_best).collect();
        let kept = best(&group_scores, self.top_groups);
        for (index, group) in biased.chunks_mut(size).enumerate() {
            if !kept.contains(&index) {
                group.fill(f32::NEG_INFINITY);
            }
        }
        best(&biased, top_k)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOFTMAX: Routing = Routing {
        top_k: 2,
        renormalise: true,
        grouped: None,
    };

    #[test]
    fn a_tie_goes_to_the_lowest_index_and_nan_spreads() {
        assert_eq!(
            SOFTMAX.choose(&[-1.0, -0.0, 0.0, 0.0], &[]),
            [(1, 0.5), (2, 0.5)]
        );
        let plain = Routing {
            renormalise: false,
            ..SOFTMAX
        };
        assert_eq!(plain.choose(&[3.0; 4], &[]), [(0, 0.25), (1, 0.25)]);
        assert!(SOFTMAX.choose(&[f32::NAN, 1.0, 2.0], &[])[0].1.is_nan());
    }

    #[test]
    fn the_bias_and_the_groups_choose_but_do_not_weigh() {
        let grouped = Some(GroupedSigmoid {
            groups: 2,
            top_groups: 1,
            gain: 3.0,
        });
        let routing = Routing { grouped, ..SOFTMAX };
        assert_eq!(
            routing.choose(&[0.0; 4], &[0.4, 0.0, 0.3, 0.2]),
            [(2, 1.5), (3, 1.5)]
        );
    }
}
