//! Llama, and the models that differ from it in a detail: Mistral, Qwen2 and Qwen3.

use super::parts::{self, Parts};
use super::rope::{self, Defaults};
use crate::config::Config;
use crate::error::Result;
use crate::spec::{Attention, Form, Spec};

pub fn llama(config: &Config) -> Result<Spec> {
    let biases = [config.or("attention_bias", false)?; 2];
    describe(config, None, biases, |_, _, _| {})
}

/// A sliding window in every layer.
pub fn mistral(config: &Config) -> Result<Spec> {
    let (biases, window) = (
        [config.or("attention_bias", false)?; 2],
        parts::window(config, Some(4096))?,
    );
    describe(config, None, biases, |_, _, attention| {
        attention.shape.window = window
    })
}

/// Biases on queries, keys and values.
pub fn qwen2(config: &Config) -> Result<Spec> {
    config.allow(&["attention_bias"]);
    let windows = qwen_windows(config)?;
    describe(config, None, [true, false], |_, layer, attention| {
        attention.shape.window = windows[layer]
    })
}

/// A norm on each query and key head.
pub fn qwen3(config: &Config) -> Result<Spec> {
    let (biases, windows) = (
        [config.or("attention_bias", false)?; 2],
        qwen_windows(config)?,
    );
    describe(config, Some(128), biases, |parts, layer, attention| {
        attention.shape.window = windows[layer];
        attention.norms = parts.qk_norms(layer, [attention.shape.head_dim; 2]);
    })
}

/// `sliding_window`, if `use_sliding_window` is on.
pub fn qwen_window(config: &Config) -> Result<Option<usize>> {
    config.allow(&["sliding_window"]);
    if config.or("use_sliding_window", false)? {
        parts::window(config, Some(4096))
    } else {
        Ok(None)
    }
}

fn qwen_windows(config: &Config) -> Result<Vec<Option<usize>>> {
    let (window, first) = (qwen_window(config)?, config.or("max_window_layers", 28)?);
    let slides = Parts::new(config, 1e-6, Form::AsStored)?
        .layers_of_type("sliding_attention", |layer| layer >= first)?;
    Ok(slides
        .into_iter()
        .map(|slides| window.filter(|_| slides))
        .collect())
}

/// Llama, with each layer's attention as `adjust` leaves it.
fn describe(
    config: &Config,
    default_head_dim: Option<usize>,
    biases: [bool; 2],
    adjust: impl Fn(&Parts<'_>, usize, &mut Attention),
) -> Result<Spec> {
    let parts = Parts::new(config, 1e-6, Form::AsStored)?;
    let shape = parts.attention_shape(default_head_dim)?;
    let rotary = rope::read(config, shape.head_dim, Defaults::LLAMA)?;
    parts.model(vec![rotary], |layer| {
        let mut attention = parts.attention(layer, shape, biases);
        adjust(&parts, layer, &mut attention);
        Ok(parts.layer(layer, attention, parts.mlp(layer)?))
    })
}
