//! GPT-NeoX and Pythia: layer norms, biases throughout, and by default both branches side by side.

use ledger_kernels::Activation;

use super::parts::{self, layer_norm, pre_norm_layer};
use super::rope::{self, Defaults};
use crate::config::Config;
use crate::error::Result;
use crate::spec::{Attention, Dense, Inner, Layer, Linear, Projections, Spec};

pub fn spec(config: &Config) -> Result<Spec> {
    config.allow(&["is_decoder"]);
    let (hidden, heads) = (
        config.size("hidden_size")?,
        config.size("num_attention_heads")?,
    );
    if hidden % heads != 0 {
        return Err(config.refuse("num_attention_heads"));
    }
    let shape = parts::attention_shape(config, [heads, heads, hidden / heads])?;
    let defaults = Defaults {
        base: config.or("rotary_emb_base", 1e4)?,
        part: Some(config.or("rotary_pct", 0.25)?),
    };
    // Some releases saved each of these under its newer name too, which transformers does not read.
    config.only("rope_theta", defaults.base)?;
    config.only("partial_rotary_factor", defaults.part)?;
    let rotary = rope::read(config, shape.head_dim, defaults)?;
    let (inner, epsilon) = (
        config.size("intermediate_size")?,
        config.or("layer_norm_eps", 1e-5)?,
    );
    let activation = parts::activation(config, "hidden_act", Activation::Gelu)?;
    let (has_bias, parallel) = (
        config.or("attention_bias", true)?,
        config.or("use_parallel_residual", true)?,
    );

    let layer = |layer: usize| {
        let linear = |name: &str, outputs, inputs| {
            Linear::new(format!("layers.{layer}.{name}"), outputs, inputs)
        };
        let qkv = linear("attention.query_key_value", 3 * hidden, hidden).with_bias(has_bias);
        let output = linear("attention.dense", hidden, hidden).with_bias(has_bias);
        let attention = Attention::new(shape, Projections::Fused { qkv, by_head: true }, output);
        let mlp = Dense {
            inner: Inner::Plain(
                linear("mlp.dense_h_to_4h", inner, hidden).with_bias(true),
                activation,
            ),
            down: linear("mlp.dense_4h_to_h", hidden, inner).with_bias(true),
        };
        let norms = ["input_layernorm", "post_attention_layernorm"]
            .map(|name| layer_norm(&format!("layers.{layer}.{name}"), hidden, epsilon));
        Layer {
            parallel,
            ..pre_norm_layer(norms, attention, mlp)
        }
    };
    let layers = (0..parts::layer_count(config, "num_hidden_layers")?)
        .map(layer)
        .collect();
    let norm = layer_norm("final_layer_norm", hidden, epsilon);
    Ok(Spec {
        rotaries: vec![rotary],
        ..parts::model(config, "embed_in", layers, norm, false)?
    })
}
