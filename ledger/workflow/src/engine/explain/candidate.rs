//! One or two guesses with their values, and what they did to a probe.

use std::rc::Rc;

use super::hypotheses::{ALL, Guess, Hypothesis};
use super::statistics::{correlation, dot, minus, size};
use super::trials::Setup;

/// What is left is noise if its variance exceeds the noise's by no more than this part of what was explained.
const OF_EXPLAINED: f64 = 0.25;
/// And by no more than this part of the noise's, since no two engines are equally noisy,
const OF_NOISE: f64 = 0.5;
/// together with this much of what was explained, since a large fault's parameters are never exact.
const OF_A_LARGE_FAULT: f64 = 0.01;
/// It is never noise at more than this many times the noise's size.
const MOST_NOISE: f64 = 3.0;
/// A fault that explains less than this part of the noise's variance cannot be told from one that is merely like it.
const LEAST_EXPLAINED: f64 = 0.5;
/// An effect is of the right size if it would fit best at no less than this many times its size, nor at more than
/// its inverse.
const LEAST_SLOPE: f64 = 0.6;

/// A guess, with the value of its dial.
#[derive(Clone)]
pub struct Part {
    pub hypothesis: &'static Hypothesis,
    pub guess: Rc<dyn Guess>,
    pub value: f64,
    /// The standard error of that value, on the dial's scale.
    pub error: f64,
}

#[derive(Clone)]
pub struct Candidate {
    pub parts: Vec<Part>,
    /// The probe's numbers under it.
    pub numbers: Vec<f64>,
}

pub fn setup_of(plain: &Setup, parts: &[Part]) -> Setup {
    let mut setup = plain.clone();
    for part in parts {
        part.guess.plant(part.value, &mut setup);
    }
    setup
}

impl Candidate {
    /// "rope-base+temperature".
    pub fn id(&self) -> String {
        let mut ids = ALL.map(|hypothesis| hypothesis.id).to_vec();
        ids.retain(|id| self.parts.iter().any(|part| part.hypothesis.id == *id));
        ids.join("+")
    }

    /// The guess that was added last.
    pub fn newest(&self) -> &Part {
        &self.parts[self.parts.len() - 1]
    }

    pub fn is_inexact(&self) -> bool {
        self.parts.iter().any(|part| part.hypothesis.is_inexact)
    }
}

/// How an effect compares with the differences that it should explain.
#[derive(Clone, Copy)]
pub struct Match {
    pub correlation: f64,
    /// The part of the differences' sum of squares that goes away with it. It is negative if they grow.
    pub fraction: f64,
    /// The size of the differences.
    pub before: f64,
    /// That of the effect.
    pub effect: f64,
    /// That of what is left.
    pub after: f64,
}

impl Match {
    pub fn new(differences: &[f64], effect: &[f64]) -> Self {
        let left = minus(differences, effect);
        Self {
            correlation: correlation(differences, effect),
            fraction: 1.0
                - dot(&left, &left) / dot(differences, differences).max(f64::MIN_POSITIVE),
            before: size(differences),
            effect: size(effect),
            after: size(&left),
        }
    }

    /// The size of the differences past the noise, over that of the effect.
    pub fn size_ratio(self, noise: f64) -> f64 {
        let excess = (self.before.powi(2) - noise.powi(2))
            .max((noise / 2.0).powi(2))
            .sqrt();
        excess / self.effect
    }

    /// The part of the differences that it explains.
    ///
    /// Rounding is chaotic: the least noise flips some values, and those flip others. So an inexact effect may take
    /// nothing away even when it is the true one, and counts by its correlation if its size is right.
    pub fn explained(self, is_inexact: bool, noise: f64) -> f64 {
        let is_like_size = (LEAST_SLOPE..LEAST_SLOPE.recip()).contains(&self.size_ratio(noise));
        if is_inexact && is_like_size && self.correlation > 0.0 {
            self.correlation.powi(2)
        } else {
            self.fraction.max(0.0)
        }
    }

    /// Whether what is left is no more than `noise`, the size of an honest run's differences.
    pub fn leaves_noise(self, noise: f64) -> bool {
        let [before, after, noise] = [self.before, self.after, noise].map(|size| size * size);
        let explained = before - after;
        let allowed =
            (OF_EXPLAINED * explained).min(OF_NOISE * noise + OF_A_LARGE_FAULT * explained);
        explained >= LEAST_EXPLAINED * noise
            && after - noise <= allowed
            && after <= MOST_NOISE.powi(2) * noise
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_must_be_noise_and_little_beside_what_was_explained() {
        let leaves_noise = |before, after| {
            Match {
                correlation: 0.0,
                fraction: 0.0,
                before,
                effect: 0.0,
                after,
            }
            .leaves_noise(1.0)
        };
        assert!(leaves_noise(1.5, 1.0) && leaves_noise(5.0, 1.3) && leaves_noise(1e4, 2.9));
        assert!(!leaves_noise(1.1, 0.95), "too little was explained");
        assert!(!leaves_noise(1.5, 1.2), "much of the excess is left");
        assert!(!leaves_noise(5.0, 1.5) && !leaves_noise(1e4, 3.1));
    }
}
