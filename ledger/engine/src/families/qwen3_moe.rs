//! Qwen3 with a mixture of experts.

use super::llama::qwen_window;
use super::parts::Parts;
use super::rope::{self, Defaults};
use crate::config::Config;
use crate::error::Result;
use crate::spec::{Form, Mlp, Spec};

pub fn spec(config: &Config) -> Result<Spec> {
    let parts = Parts::new(config, 1e-6, Form::AsStored)?;
    let mut shape = parts.attention_shape(None)?;
    // Unlike Qwen3's, this window covers every layer.
    shape.window = qwen_window(config)?;
    config.allow(&["max_window_layers", "intermediate_size"]);
    let rotary = rope::read(config, shape.head_dim, Defaults::LLAMA)?;
    let biases = [config.or("attention_bias", false)?; 2];
    let (inner, renormalise) = (
        config.size("moe_intermediate_size")?,
        config.or("norm_topk_prob", false)?,
    );
    let (dense_layers, step): (Vec<usize>, _) = (
        config.or("mlp_only_layers", Vec::new())?,
        config.size_or("decoder_sparse_step", 1)?,
    );
    parts.expert_counts()?;
    parts.model(vec![rotary], |layer| {
        let mut attention = parts.attention(layer, shape, biases);
        attention.norms = parts.qk_norms(layer, [shape.head_dim; 2]);
        let mlp: Mlp = if dense_layers.contains(&layer) || (layer + 1) % step != 0 {
            parts.mlp(layer)?.into()
        } else {
            parts.experts(layer, inner, renormalise)?.into()
        };
        Ok(parts.layer(layer, attention, mlp))
    })
}
