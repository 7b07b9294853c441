//! The angles of rotary positions. They are worked out in `f64`, so late positions are as accurate as early ones.

use std::f64::consts::TAU;

use ledger_kernels::wide;

/// How queries and keys are rotated.
#[derive(Clone, Debug, PartialEq)]
pub struct Rotary {
    /// `rope_theta`.
    pub base: f64,
    /// How many of a head's values are rotated; an even number.
    pub dim: usize,
    /// Whether neighbouring values are a pair, and not values `dim / 2` apart.
    pub interleaved: bool,
    pub scaling: Scaling,
    /// Multiplies every cosine and sine.
    pub gain: f64,
}

/// How the frequencies are slowed, for a longer context.
#[derive(Clone, Debug, PartialEq)]
pub enum Scaling {
    None,
    /// Each pair's frequency is divided by its own number.
    Divisors(Vec<f64>),
    Llama3 {
        factor: f64,
        context: f64,
        low: f64,
        high: f64,
    },
    Yarn(Yarn),
}

/// arXiv 2309.00071.
#[derive(Clone, Debug, PartialEq)]
pub struct Yarn {
    pub factor: f64,
    pub context: f64,
    pub beta_fast: f64,
    pub beta_slow: f64,
    pub truncate: bool,
}

/// YaRN's correction to the size of queries and keys.
pub fn yarn_gain(factor: f64, mscale: f64) -> f64 {
    0.1 * mscale * wide::ln(factor) + 1.0
}

/// `frequency` slowed by `factor`, except for the fraction of it that is `kept`.
fn blend(frequency: f64, factor: f64, kept: f64) -> f64 {
    let kept = kept.clamp(0.0, 1.0);
    kept * frequency + (1.0 - kept) * (frequency / factor)
}

impl Yarn {
    /// The fraction of a pair's frequency that is not slowed.
    fn kept(&self, pair: usize, rotary: &Rotary) -> f64 {
        let pairs = (rotary.dim / 2) as f64;
        let pair_with =
            |turns: f64| pairs * wide::ln(self.context / (turns * TAU)) / wide::ln(rotary.base);
        let (mut low, mut high) = (pair_with(self.beta_fast), pair_with(self.beta_slow));
        if self.truncate {
            (low, high) = (low.floor(), high.ceil());
        }
        let (low, high) = (low.max(0.0), high.min(2.0 * pairs - 1.0));
        1.0 - (pair as f64 - low) / if high == low { 0.001 } else { high - low }
    }
}

impl Rotary {
    /// Radians for each position, for each pair.
    pub fn frequencies(&self) -> Vec<f64> {
        let scaled = |pair: usize| {
            let frequency = wide::exp(-wide::ln(self.base) * (2 * pair) as f64 / self.dim as f64);
            match &self.scaling {
                Scaling::None => frequency,
                Scaling::Divisors(divisors) => frequency / divisors[pair],
                &Scaling::Llama3 {
                    factor,
                    context,
                    low,
                    high,
                } => blend(
                    frequency,
                    factor,
                    (context * frequency / TAU - low) / (high - low),
                ),
                Scaling::Yarn(yarn) => blend(frequency, yarn.factor, yarn.kept(pair, self)),
            }
        };
        (0..self.dim / 2).map(scaled).collect()
    }

    /// For each position, a row of cosines and then sines.
    pub fn cos_sin(&self, frequencies: &[f64], positions: &[u32]) -> Vec<f32> {
        let mut table = vec![0.0; positions.len() * self.dim];
        for (row, &position) in table.chunks_mut(self.dim).zip(positions) {
            for (pair, frequency) in frequencies.iter().enumerate() {
                let (sin, cos) = wide::sin_cos(f64::from(position) * frequency);
                row[pair] = (cos * self.gain) as f32;
                row[self.dim / 2 + pair] = (sin * self.gain) as f32;
            }
        }
        table
    }

    /// The place in the rotated part from which value `index` comes, so that each pair ends `dim / 2` apart.
    pub fn source_of(&self, index: usize) -> usize {
        let pairs = self.dim / 2;
        if self.interleaved && index < self.dim {
            index % pairs * 2 + index / pairs
        } else {
            index
        }
    }
}
