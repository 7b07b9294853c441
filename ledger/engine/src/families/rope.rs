//! Reads the options of rotary positions.

use crate::config::Config;
use crate::error::Result;
use crate::spec::{Rotary, Scaling, Yarn, yarn_gain};

const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";

/// A family's values for what its config leaves out.
#[derive(Clone, Copy)]
pub struct Defaults {
    pub base: f64,
    /// The fraction of a head that is rotated, for a family that can rotate only a part.
    pub part: Option<f64>,
}

impl Defaults {
    pub const LLAMA: Self = Self::with_base(10_000.0);

    pub const fn with_base(base: f64) -> Self {
        Self { base, part: None }
    }
}

/// The object of rotary options. As in transformers, the old name wins unless it is empty.
pub fn options(config: &Config) -> Result<Config> {
    let (old, new) = (
        config.section("rope_scaling")?,
        config.section("rope_parameters")?,
    );
    let options = old.filter(|old| !old.is_empty()).or(new);
    Ok(options.unwrap_or_else(|| Config::new(config.path(), Default::default())))
}

/// The key that names the kind of scaling.
pub fn type_key(rope: &Config) -> &'static str {
    if rope.has("rope_type") {
        "rope_type"
    } else {
        "type"
    }
}

/// The table of a model that has one.
pub fn read(config: &Config, head_dim: usize, defaults: Defaults) -> Result<Rotary> {
    scaled(config, &options(config)?, head_dim, defaults)
}

/// The table that `rope` describes, where `config` may give its base and its part of a head.
pub fn scaled(
    config: &Config,
    rope: &Config,
    head_dim: usize,
    defaults: Defaults,
) -> Result<Rotary> {
    let base = config.or("rope_theta", defaults.base)?;
    with_base(config, rope, head_dim, Defaults { base, ..defaults })
}

/// The same, with no regard to a `rope_theta` outside `rope`.
pub fn with_base(
    config: &Config,
    rope: &Config,
    head_dim: usize,
    defaults: Defaults,
) -> Result<Rotary> {
    let mut rotary = unscaled(config, rope, head_dim, defaults)?;
    let key = type_key(rope);
    match rope.get::<String>(key)?.as_deref() {
        None | Some("default") => rope.only("factor", 1.0)?,
        Some("linear") => {
            rotary.scaling = Scaling::Divisors(vec![at_least_one(rope, "factor")?; rotary.dim / 2])
        }
        Some("gguf") => rotary.scaling = divisors(rope, "divisors", &rotary)?,
        Some("llama3") => {
            rotary.scaling = Scaling::Llama3 {
                factor: at_least_one(rope, "factor")?,
                context: original_context(config, rope)?
                    .map_or_else(|| at_least_one(rope, ORIGINAL_CONTEXT), Ok)?,
                low: rope.need("low_freq_factor")?,
                high: rope.need("high_freq_factor")?,
            };
        }
        Some("yarn") => (rotary.scaling, rotary.gain) = yarn(config, rope)?,
        Some(_) => return Err(rope.refuse(key)),
    }
    // For text, the three axes of a multimodal position are equal.
    rope.allow(&[
        "type",
        "mrope_section",
        "mrope_interleaved",
        ORIGINAL_CONTEXT,
    ]);
    rope.refuse_unread()?;
    Ok(rotary)
}

/// The table before any scaling.
pub fn unscaled(
    config: &Config,
    rope: &Config,
    head_dim: usize,
    defaults: Defaults,
) -> Result<Rotary> {
    let base = rope.or("rope_theta", defaults.base)?;
    if !(base > 1.0 && base < 1e30) {
        return Err(config.invalid(format!("rope_theta is {base}, but must be above 1")));
    }
    let key = "partial_rotary_factor";
    let part = rope.or(key, config.or(key, defaults.part.unwrap_or(1.0))?)?;
    let dim = (head_dim as f64 * part) as usize;
    if dim == 0 || dim % 2 == 1 || dim > head_dim || (defaults.part.is_none() && part != 1.0) {
        return Err(config.invalid(format!(
            "{key} = {part} with a head_dim of {head_dim} is not supported"
        )));
    }
    Ok(Rotary {
        base,
        dim,
        interleaved: false,
        scaling: Scaling::None,
        gain: 1.0,
    })
}

/// A divisor for each frequency, from the option `key`.
pub fn divisors(rope: &Config, key: &str, rotary: &Rotary) -> Result<Scaling> {
    let (divisors, pairs): (Vec<f64>, _) = (rope.need(key)?, rotary.dim / 2);
    if divisors.len() != pairs || divisors.iter().any(|&divisor| divisor <= 0.0) {
        return Err(rope.invalid(format!("{key} must be {pairs} positive numbers")));
    }
    Ok(Scaling::Divisors(divisors))
}

/// The context before it was lengthened. As in transformers, one at the top of the config wins.
pub fn original_context(config: &Config, rope: &Config) -> Result<Option<f64>> {
    for options in [config, rope] {
        if options.get::<f64>(ORIGINAL_CONTEXT)?.is_some() {
            return at_least_one(options, ORIGINAL_CONTEXT).map(Some);
        }
    }
    Ok(None)
}

fn yarn(config: &Config, rope: &Config) -> Result<(Scaling, f64)> {
    let factor = at_least_one(rope, "factor")?;
    let yarn = Yarn {
        factor,
        context: original_context(config, rope)?
            .map_or_else(|| config.need("max_position_embeddings"), Ok)?,
        beta_fast: rope.or("beta_fast", 32.0)?,
        beta_slow: rope.or("beta_slow", 1.0)?,
        truncate: rope.or("truncate", true)?,
    };
    // Engines disagree about one of these two without the other, which is then left unread, and so refused.
    let mut gain = yarn_gain(factor, 1.0);
    if rope.has("mscale") && rope.has("mscale_all_dim") {
        let nonzero = |key| {
            Some(rope.need(key)?)
                .filter(|&value: &f64| value != 0.0)
                .ok_or_else(|| rope.refuse(key))
        };
        gain =
            yarn_gain(factor, nonzero("mscale")?) / yarn_gain(factor, nonzero("mscale_all_dim")?);
    }
    Ok((Scaling::Yarn(yarn), rope.or("attention_factor", gain)?))
}

fn at_least_one(rope: &Config, key: &str) -> Result<f64> {
    Some(rope.need(key)?)
        .filter(|&value| value >= 1.0)
        .ok_or_else(|| rope.refuse(key))
}
