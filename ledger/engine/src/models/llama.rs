//! Llama, and the models that differ from it in a detail: Mistral, Qwen2 and Qwen3.

use std::rc::Rc;

use ledger_kernels::{Attention, Backend};

use super::{Model, layers_of_type};
use crate::config::Config;
use crate::error::Result;
use crate::layers::{GatedMlp, Linear, Norms, RmsNorm, Rotary, SelfAttention, attention_shape};
use crate::loader::Loader;
use crate::pass::{Batch, Ops};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Llama,
    /// A sliding window in every layer.
    Mistral,
    /// Biases on queries, keys and values.
    Qwen2,
    /// A norm on each query and key head.
    Qwen3,
}

/// Each layer's sliding window. The defaults are those of transformers.
fn windows(config: &Config, dialect: Dialect, layers: usize) -> Result<Vec<Option<usize>>> {
    let size = || {
        let switched_off =
            config.has("sliding_window") && config.get::<usize>("sliding_window")?.is_none();
        (!switched_off)
            .then(|| config.size_or("sliding_window", 4096))
            .transpose()
    };
    Ok(match dialect {
        Dialect::Llama => vec![None; layers],
        Dialect::Mistral => vec![size()?; layers],
        Dialect::Qwen2 | Dialect::Qwen3 => {
            config.allow(&["sliding_window"]);
            let window = if config.or("use_sliding_window", false)? {
                size()?
            } else {
                None
            };
            let first: usize = config.or("max_window_layers", 28)?;
            let sliding = layers_of_type(config, "sliding_attention")?;
            (0..layers)
                .map(|layer| {
                    window.filter(|_| sliding.as_ref().map_or(layer >= first, |all| all[layer]))
                })
                .collect()
        }
    })
}

struct Layer<B: Backend> {
    input_layernorm: RmsNorm<B>,
    self_attn: SelfAttention<B>,
    post_attention_layernorm: RmsNorm<B>,
    mlp: GatedMlp<B>,
}

pub struct Llama<B: Backend> {
    embed_tokens: Rc<B::Matrix>,
    rotary: Rotary,
    layers: Vec<Layer<B>>,
    norm: RmsNorm<B>,
    lm_head: Linear<B>,
}

impl<B: Backend> Llama<B> {
    pub fn load(loader: &Loader<'_, B>, config: &Config, dialect: Dialect) -> Result<Self> {
        let hidden = config.size("hidden_size")?;
        let shape = attention_shape(config, (dialect == Dialect::Qwen3).then_some(128))?;
        let (q_width, kv_width) = (
            shape.heads * shape.head_dim,
            shape.kv_heads * shape.head_dim,
        );
        let rotary = Rotary::new(config, shape.head_dim, None)?;
        let norms = Norms {
            epsilon: config.or("rms_norm_eps", 1e-6)?,
            zero_centred: false,
        };
        let (qkv_bias, o_bias) = match (dialect, config.or("attention_bias", false)?) {
            (Dialect::Qwen2, _) => (true, false),
            (_, bias) => (bias, bias),
        };
        let windows = windows(config, dialect, config.size("num_hidden_layers")?)?;
        let tied = config.or("tie_word_embeddings", false)?;
        let (embed_tokens, lm_head) =
            loader.ends("embed_tokens", config.size("vocab_size")?, hidden, tied)?;

        let layer = |(layer, window)| {
            let name = |part: &str| format!("layers.{layer}.{part}");
            let head_norm = |part: &str| norms.load(loader, &name(part), shape.head_dim);
            let head_norms = match dialect {
                Dialect::Qwen3 => Some([
                    head_norm("self_attn.q_norm")?,
                    head_norm("self_attn.k_norm")?,
                ]),
                _ => None,
            };
            Ok(Layer {
                input_layernorm: norms.load(loader, &name("input_layernorm"), hidden)?,
                self_attn: SelfAttention {
                    layer,
                    shape: Attention { window, ..shape },
                    q_proj: loader.linear(&name("self_attn.q_proj"), q_width, hidden, qkv_bias)?,
                    k_proj: loader.linear(&name("self_attn.k_proj"), kv_width, hidden, qkv_bias)?,
                    v_proj: loader.linear(&name("self_attn.v_proj"), kv_width, hidden, qkv_bias)?,
                    o_proj: loader.linear(&name("self_attn.o_proj"), hidden, q_width, o_bias)?,
                    head_norms,
                    gated: false,
                },
                post_attention_layernorm: norms.load(
                    loader,
                    &name("post_attention_layernorm"),
                    hidden,
                )?,
                mlp: GatedMlp::load(loader, config, &name("mlp"))?,
            })
        };
        let layers = windows
            .into_iter()
            .enumerate()
            .map(layer)
            .collect::<Result<_>>()?;
        Ok(Self {
            embed_tokens,
            rotary,
            layers,
            norm: norms.load(loader, "norm", hidden)?,
            lm_head,
        })
    }
}

impl<B: Backend> Model<B> for Llama<B> {
    fn forward(&self, ops: &Ops<B>, batch: &mut Batch<'_, B>) -> Result<B::Tensor> {
        let turns = self.rotary.turns(ops, &batch.positions())?;
        let mut x = ops.backend.embed(&self.embed_tokens, &batch.tokens)?; // (tokens, hidden_size)
        for layer in &self.layers {
            let normed = layer.input_layernorm.forward(ops, &x)?;
            ops.add(
                &mut x,
                &layer.self_attn.forward(ops, batch, &normed, &turns)?,
            )?;
            let normed = layer.post_attention_layernorm.forward(ops, &x)?;
            ops.add(&mut x, &layer.mlp.forward(ops, &normed)?)?;
        }
        self.norm.forward(ops, &x)
    }

    fn head(&self) -> &Linear<B> {
        &self.lm_head
    }
}
