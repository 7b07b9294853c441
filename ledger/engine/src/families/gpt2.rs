//! GPT-2: learned positions, layer norms and biases throughout.

use ledger_kernels::{Activation, MAX_HEAD_DIM};

use super::parts::{self, layer_norm, pre_norm_layer};
use crate::config::Config;
use crate::error::Result;
use crate::spec::{Attention, Dense, Inner, Linear, Projections, Spec, Storage};

pub fn spec(config: &Config) -> Result<Spec> {
    let (hidden, heads) = (config.size("n_embd")?, config.size("n_head")?);
    let (inner, head_dim) = (config.size_or("n_inner", 4 * hidden)?, hidden / heads);
    if hidden % heads != 0 || head_dim > MAX_HEAD_DIM {
        return Err(config.refuse("n_head"));
    }
    let shape = parts::attention_shape(config, [heads, heads, head_dim])?;
    let activation = parts::activation(config, "activation_function", Activation::GeluTanh)?;
    let epsilon = config.or("layer_norm_epsilon", 1e-5)?;
    let scale = if config.or("scale_attn_weights", true)? {
        1.0 / (head_dim as f64).sqrt()
    } else {
        1.0
    };
    let scales_by_layer = config.or("scale_attn_by_inverse_layer_idx", false)?;

    let layer = |layer: usize| {
        let conv1d = |name: &str, outputs, inputs| Linear {
            storage: Storage::ByInput,
            ..Linear::new(format!("h.{layer}.{name}"), outputs, inputs).with_bias(true)
        };
        let projections = Projections::Fused {
            qkv: conv1d("attn.c_attn", 3 * hidden, hidden),
            by_head: false,
        };
        let mut attention =
            Attention::new(shape, projections, conv1d("attn.c_proj", hidden, hidden));
        attention.rotary = None;
        attention.shape.scale = if scales_by_layer {
            scale / (layer + 1) as f64
        } else {
            scale
        } as f32;
        let mlp = Dense {
            inner: Inner::Plain(conv1d("mlp.c_fc", inner, hidden), activation),
            down: conv1d("mlp.c_proj", hidden, inner),
        };
        let norms =
            ["ln_1", "ln_2"].map(|name| layer_norm(&format!("h.{layer}.{name}"), hidden, epsilon));
        pre_norm_layer(norms, attention, mlp)
    };
    let layers = (0..parts::layer_count(config, "n_layer")?)
        .map(layer)
        .collect();
    let positions = config.size("n_positions")?;
    config.only("max_position_embeddings", positions)?;
    Ok(Spec {
        context: Some(positions),
        capacity: Some(positions),
        positions: Some(Linear::new("wpe", positions, hidden)),
        ..parts::model(
            config,
            "wte",
            layers,
            layer_norm("ln_f", hidden, epsilon),
            true,
        )?
    })
}
