//! Gemma 2, and the text model of Gemma 3: a norm before and after each branch, and sliding windows in most layers.

use ledger_kernels::Activation;

use super::parts::{self, Parts};
use super::rope::{self, Defaults};
use crate::config::Config;
use crate::error::Result;
use crate::spec::{Attention, Form, Rotary, Spec};

/// The places of Gemma 3's two rotary tables.
const FULL: usize = 0;
const SLIDING: usize = 1;

/// Soft caps on the scores and the logits. Even layers slide.
pub fn gemma2(config: &Config) -> Result<Spec> {
    let cap = soft_cap(config, "attn_logit_softcapping", Some(50.0))?;
    let logit_cap = soft_cap(config, "final_logit_softcapping", Some(30.0))?;
    // Some published configs repeat `sliding_window` under this name, which nothing reads.
    config.allow(&["sliding_window_size"]);
    let rotaries = |head_dim| Ok(vec![rope::read(config, head_dim, Defaults::LLAMA)?]);
    let spec = describe(config, 2, rotaries, |_, _, _, attention| {
        attention.shape.cap = cap
    })?;
    Ok(Spec { logit_cap, ..spec })
}

/// A norm on each query and key head. Every sixth layer is full, and has a rotary table of its own.
pub fn gemma3(config: &Config) -> Result<Spec> {
    // The published multimodal configs leave out the sizes that have these values.
    config.fill_in(&[
        ("vocab_size", 262_208),
        ("num_attention_heads", 8),
        ("num_key_value_heads", 4),
    ]);
    config.fill_in(&[("max_position_embeddings", 131_072)]);
    // transformers never applies the first, nor the second under its multimodal wrapper. vLLM does.
    config.only("attn_logit_softcapping", ())?;
    if config.has("vision_config") {
        config.only("final_logit_softcapping", ())?;
    }
    config.allow(&[
        "mm_tokens_per_image",
        "boi_token_index",
        "eoi_token_index",
        "image_token_index",
    ]);
    config.allow(&["_sliding_window_pattern"]);
    let logit_cap = soft_cap(config, "final_logit_softcapping", None)?;
    let period = config.size_or("sliding_window_pattern", 6)?;
    let spec = describe(
        config,
        period,
        |head_dim| two_rotaries(config, head_dim),
        |parts, layer, slides, attention| {
            attention.norms = parts.qk_norms(layer, [attention.shape.head_dim; 2]);
            attention.rotary = Some(if slides { SLIDING } else { FULL });
        },
    )?;
    Ok(Spec { logit_cap, ..spec })
}

/// A cap that is null is none, and one that is missing is `default`.
fn soft_cap(config: &Config, key: &str, default: Option<f32>) -> Result<Option<f32>> {
    match config.get::<f32>(key)? {
        Some(cap) if !(cap.is_normal() && cap > 0.0) => Err(config.refuse(key)),
        None if !config.has(key) => Ok(default),
        cap => Ok(cap),
    }
}

/// In the older options, `rope_theta` and `rope_scaling` are for the full layers alone.
fn two_rotaries(config: &Config, head_dim: usize) -> Result<Vec<Rotary>> {
    let empty = || Config::new(config.path(), Default::default());
    let by_type = config.section("rope_parameters")?.unwrap_or_else(empty);
    let mut full = by_type.section("full_attention")?.unwrap_or_else(empty);
    if let Some(scaling) = config.section("rope_scaling")? {
        full = full.overlaid(scaling);
    }
    let sliding = by_type.section("sliding_attention")?.unwrap_or_else(empty);
    by_type.refuse_unread()?;
    let local_base = config.or("rope_local_base_freq", 1e4)?;
    Ok(vec![
        rope::scaled(config, &full, head_dim, Defaults::with_base(1e6))?,
        rope::with_base(config, &sliding, head_dim, Defaults::with_base(local_base))?,
    ])
}

/// What both share. Without `layer_types`, the last layer of each `period` is full.
fn describe(
    config: &Config,
    period: usize,
    rotaries: impl Fn(usize) -> Result<Vec<Rotary>>,
    adjust: impl Fn(&Parts<'_>, usize, bool, &mut Attention),
) -> Result<Spec> {
    let parts = Parts::new(config, 1e-6, Form::PlusOne)?;
    let mut shape = parts.attention_shape(Some(256))?;
    let scalar: f64 = config.or("query_pre_attn_scalar", 256.0)?;
    if scalar <= 0.0 {
        return Err(config.refuse("query_pre_attn_scalar"));
    }
    shape.scale = (1.0 / scalar.sqrt()) as f32;
    let window = parts::window(config, Some(4096))?;
    let slides = parts.layers_of_type("sliding_attention", |layer| (layer + 1) % period != 0)?;
    // Gemma's configs also have a `hidden_act`, which nothing reads.
    config.allow(&["hidden_act"]);
    let activation = parts::activation(config, "hidden_activation", Activation::GeluTanh)?;
    let (inner, biases) = (
        config.size("intermediate_size")?,
        [config.or("attention_bias", false)?; 2],
    );

    let spec = parts.model(rotaries(shape.head_dim)?, |number| {
        let mut attention = parts.attention(number, shape, biases);
        attention.shape.window = window.filter(|_| slides[number]);
        adjust(&parts, number, slides[number], &mut attention);
        let mut layer = parts.layer(
            number,
            attention,
            parts.gated_mlp(number, "mlp", inner, activation, false),
        );
        let norm = |name| Some(parts.norm(number, name, parts.hidden));
        layer.mixer.after = norm("post_attention_layernorm");
        layer.mlp.before = norm("pre_feedforward_layernorm");
        layer.mlp.after = norm("post_feedforward_layernorm");
        Ok(layer)
    })?;
    Ok(Spec {
        embedding_scale: Some((parts.hidden as f64).sqrt() as f32),
        tied: config.or("tie_word_embeddings", true)?,
        ..spec
    })
}
