//! Phi-3: Llama with one matrix for the queries, keys and values, and one for the gate and the up projection.

use ledger_kernels::wide;

use super::parts::{self, Parts};
use super::rope::{self, Defaults};
use crate::config::Config;
use crate::error::Result;
use crate::spec::{Attention, Dense, Form, Inner, Projections, Rotary, Spec};

const DEFAULTS: Defaults = Defaults {
    part: Some(1.0),
    ..Defaults::LLAMA
};
const LONGROPE_DISPUTE: &str = "with longrope, transformers uses short_factor for a short sequence, and vLLM uses \
    long_factor whenever max_model_len is above original_max_position_embeddings";

pub fn spec(config: &Config) -> Result<Spec> {
    // The published configs name their own copy of the code, which transformers has since taken in.
    config.allow(&["auto_map", "original_max_position_embeddings"]);
    config.only("full_attn_mod", 1)?;
    config.only("interpolate_factor", 1)?;
    let parts = Parts::new(config, 1e-5, Form::AsStored)?;
    let mut shape = parts.attention_shape(None)?;
    shape.window = parts::window(config, None)?;
    let options = rope::options(config)?;
    let kind: Option<String> = options.get(rope::type_key(&options))?;
    let (rotary, capacity) = match kind.as_deref() {
        Some("longrope" | "su" | "yarn") => short_rope(config, &options, shape.head_dim)?,
        _ => (
            rope::scaled(config, &options, shape.head_dim, DEFAULTS)?,
            None,
        ),
    };
    let (hidden, inner, activation) = (
        parts.hidden,
        config.size("intermediate_size")?,
        parts.activation()?,
    );
    let (queries, keys) = (
        shape.heads * shape.head_dim,
        shape.kv_heads * shape.head_dim,
    );

    let spec = parts.model(vec![rotary], |layer| {
        let qkv = parts.linear(layer, "self_attn.qkv_proj", queries + 2 * keys, hidden);
        let output = parts.linear(layer, "self_attn.o_proj", hidden, queries);
        let mlp = Dense {
            inner: Inner::Fused(
                parts.linear(layer, "mlp.gate_up_proj", 2 * inner, hidden),
                activation,
            ),
            down: parts.linear(layer, "mlp.down_proj", hidden, inner),
        };
        Ok(parts.layer(
            layer,
            Attention::new(
                shape,
                Projections::Fused {
                    qkv,
                    by_head: false,
                },
                output,
            ),
            mlp,
        ))
    })?;
    Ok(Spec {
        capacity,
        disputed: capacity.map(|_| LONGROPE_DISPUTE),
        ..spec
    })
}

/// LongRoPE with its short factors, and the longest sequence that they are for.
///
/// Past that length transformers changes the factors of every position, so a token's value would depend on later ones.
fn short_rope(
    config: &Config,
    options: &Config,
    head_dim: usize,
) -> Result<(Rotary, Option<usize>)> {
    let base = config.or("rope_theta", DEFAULTS.base)?;
    let mut rotary = rope::unscaled(config, options, head_dim, Defaults { base, ..DEFAULTS })?;
    rotary.scaling = rope::divisors(options, "short_factor", &rotary)?;
    let context = rope::original_context(config, options)?.unwrap_or(4096.0);
    let factor = options.or(
        "factor",
        config.or("max_position_embeddings", 4096.0)? / context,
    )?;
    let gain = if factor > 1.0 {
        (1.0 + wide::ln(factor) / wide::ln(context)).sqrt()
    } else {
        1.0
    };
    rotary.gain = options.or("attention_factor", gain)?;
    options.allow(&["type", "long_factor", "original_max_position_embeddings"]);
    options.refuse_unread()?;
    Ok((rotary, Some(context as usize)))
}
