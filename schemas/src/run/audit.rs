//! Sums over a run's sampled tokens, beside what its recorded sampler would lead one to expect.
//!
//! They hold no conclusion: the judge draws that. Those of two shards add up.

use serde::{Deserialize, Serialize};

use crate::Sampling;

/// The sums over the tokens that are said to come from one sampler.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Audit {
    /// The recorded settings.
    pub sampling: Sampling,
    /// How far below the best token the chosen ones lay, in nats over the temperature.
    pub depth: Tilt,
    /// How many of them had already been generated.
    pub repeats: Tilt,
    /// How many of them were in the prompt.
    pub echoes: Tilt,
    /// How many lay past each of several cuts that a narrower sampler would make.
    pub tails: Vec<Tail>,
    /// `depth` again, by position modulo their number. It shows whether sequences shared their random numbers.
    pub clusters: Vec<Tilt>,
    /// The most that rounding may seem to change the temperature, as a fraction of it.
    pub rounding: f64,
    /// Settings that fit the tokens better. They are sought only if the recorded ones do not fit.
    pub fit: Option<Fit>,
}

/// A sum over the tokens that were safely inside what the sampler allows, and its distribution under that sampler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tilt {
    /// How many tokens.
    pub tokens: u64,
    /// The sum.
    pub observed: f64,
    /// Its mean.
    pub expected: f64,
    /// Its variance.
    pub variance: f64,
}

/// The tokens past one cut.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tail {
    /// Which.
    pub cut: Cut,
    /// How many were chosen.
    pub observed: u64,
    /// How many the sampler would choose, on average.
    pub expected: f64,
}

/// Where a narrower sampler would stop.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cut {
    /// After this many of the likeliest tokens.
    Rank(u32),
    /// After the likeliest tokens that make up this probability.
    Mass(f64),
    /// Below this fraction of the best token's probability.
    Ratio(f64),
}

/// The settings under which the tokens are likeliest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fit {
    /// Those that differ from the record, as "temperature 0.8" or "no top-p".
    pub settings: Vec<String>,
    /// The logarithm of how much likelier the tokens are under them.
    pub nats: f64,
    /// Whether the record is silent on each of them, so that they may be the producer's defaults.
    pub unrecorded: bool,
}

impl Tilt {
    /// Adds the sums over other tokens.
    pub fn add(&mut self, other: Self) {
        self.tokens += other.tokens;
        self.observed += other.observed;
        self.expected += other.expected;
        self.variance += other.variance;
    }

    /// By how much the sum exceeds its mean.
    pub fn excess(&self) -> f64 {
        self.observed - self.expected
    }
}

impl Audit {
    /// Adds the audit of the same sampler in another shard.
    pub fn absorb(&mut self, other: Self) {
        self.depth.add(other.depth);
        self.repeats.add(other.repeats);
        self.echoes.add(other.echoes);
        for (ours, theirs) in self.tails.iter_mut().zip(other.tails) {
            ours.observed += theirs.observed;
            ours.expected += theirs.expected;
        }
        for (ours, theirs) in self.clusters.iter_mut().zip(other.clusters) {
            ours.add(theirs);
        }
        self.rounding = self.rounding.max(other.rounding);
        let fits = self.fit.take().into_iter().chain(other.fit);
        self.fit = fits.max_by(|a, b| a.nats.total_cmp(&b.nats));
    }
}
