//! The angles of rotary positions. They are worked out in `f64`, so late positions are as accurate as early ones.

use std::f64::consts::TAU;

use ledger_kernels::{Backend, wide};

use crate::config::Config;
use crate::error::Result;
use crate::pass::Ops;

pub struct Rotary {
    /// Radians for each position, for each pair of coordinates.
    frequencies: Vec<f64>,
    /// Multiplies every cosine and sine.
    gain: f64,
}

impl Rotary {
    /// `default_part` is the share of a head that turns, for an architecture that can turn only a part.
    pub fn new(config: &Config, head_dim: usize, default_part: Option<f64>) -> Result<Self> {
        let (old, new) = (
            config.section("rope_scaling")?,
            config.section("rope_parameters")?,
        );
        let rope = old
            .or(new)
            .unwrap_or_else(|| Config::new(config.path(), Default::default()));
        let either = |key, default: f64| rope.or(key, config.or(key, default)?);
        let theta = either("rope_theta", 10_000.0)?;
        let part = either("partial_rotary_factor", default_part.unwrap_or(1.0))?;
        let turned = (head_dim as f64 * part) as usize;
        if !(theta > 1.0 && theta < 1e30) {
            return Err(config.invalid(format!("rope_theta is {theta}, but must be above 1")));
        }
        if turned == 0
            || turned % 2 == 1
            || turned > head_dim
            || (default_part.is_none() && part != 1.0)
        {
            return Err(config.invalid(format!(
                "partial_rotary_factor = {part} with a head_dim of {head_dim} is not supported"
            )));
        }
        let frequency =
            |pair: usize| wide::exp(-wide::ln(theta) * (2 * pair) as f64 / turned as f64);
        let mut rotary = Self {
            frequencies: (0..turned / 2).map(frequency).collect(),
            gain: 1.0,
        };

        let key = if rope.has("rope_type") {
            "rope_type"
        } else {
            "type"
        };
        match rope.get::<String>(key)?.as_deref() {
            None | Some("default") => rope.only("factor", 1.0)?,
            Some("linear") => rotary.divide(std::iter::repeat(at_least_one(&rope, "factor")?)),
            Some("gguf") => rotary.divide(rope.need::<Vec<f64>>("divisors")?),
            Some("llama3") => rotary.scale_as_llama3(&rope)?,
            Some("yarn") => rotary.scale_as_yarn(&rope, config, theta)?,
            Some(_) => return Err(rope.refuse(key)),
        }
        // For text, the three axes of a multimodal position are equal.
        rope.allow(&[
            "type",
            "mrope_section",
            "mrope_interleaved",
            "original_max_position_embeddings",
        ]);
        rope.refuse_unread()?;
        Ok(rotary)
    }

    fn divide(&mut self, divisors: impl IntoIterator<Item = f64>) {
        self.frequencies
            .iter_mut()
            .zip(divisors)
            .for_each(|(frequency, divisor)| *frequency /= divisor);
    }

    /// Slows each frequency by `factor`, except for the share of it that `kept` gives.
    fn blend(&mut self, factor: f64, kept: impl Fn(usize, f64) -> f64) {
        for (pair, frequency) in self.frequencies.iter_mut().enumerate() {
            let kept = kept(pair, *frequency).clamp(0.0, 1.0);
            *frequency = kept * *frequency + (1.0 - kept) * (*frequency / factor);
        }
    }

    fn scale_as_llama3(&mut self, rope: &Config) -> Result<()> {
        let context = at_least_one(rope, "original_max_position_embeddings")?;
        let (low, high): (f64, f64) = (
            rope.need("low_freq_factor")?,
            rope.need("high_freq_factor")?,
        );
        self.blend(at_least_one(rope, "factor")?, |_, frequency| {
            (context * frequency / TAU - low) / (high - low)
        });
        Ok(())
    }

    fn scale_as_yarn(&mut self, rope: &Config, config: &Config, theta: f64) -> Result<()> {
        let factor = at_least_one(rope, "factor")?;
        let context: f64 = rope
            .get("original_max_position_embeddings")?
            .map_or_else(|| config.need("max_position_embeddings"), Ok)?;
        let pairs = self.frequencies.len() as f64;
        let pair_with = |turns: f64| pairs * wide::ln(context / (turns * TAU)) / wide::ln(theta);
        let (mut low, mut high) = (
            pair_with(rope.or("beta_fast", 32.0)?),
            pair_with(rope.or("beta_slow", 1.0)?),
        );
        if rope.or("truncate", true)? {
            (low, high) = (low.floor(), high.ceil());
        }
        let (low, high) = (low.max(0.0), high.min(2.0 * pairs - 1.0));
        self.blend(factor, |pair, _| {
            1.0 - (pair as f64 - low) / if high == low { 0.001 } else { high - low }
        });
        self.gain = rope.or("attention_factor", 0.1 * wide::ln(factor) + 1.0)?;
        Ok(())
    }

    /// For each position, a row of cosines and then sines.
    pub fn turns<B: Backend>(&self, ops: &Ops<B>, positions: &[u32]) -> Result<B::Tensor> {
        let pairs = self.frequencies.len();
        let mut table = vec![0.0; positions.len() * 2 * pairs];
        for (row, &position) in table.chunks_mut(2 * pairs).zip(positions) {
            for (pair, frequency) in self.frequencies.iter().enumerate() {
                let (sin, cos) = wide::sin_cos(f64::from(position) * frequency);
                (row[pair], row[pairs + pair]) =
                    ((cos * self.gain) as f32, (sin * self.gain) as f32);
            }
        }
        Ok(ops.rounded(ops.backend.tensor(&table, 2 * pairs)?)?)
    }
}

fn at_least_one(rope: &Config, key: &str) -> Result<f64> {
    Some(rope.need(key)?)
        .filter(|&value| value >= 1.0)
        .ok_or_else(|| rope.refuse(key))
}
