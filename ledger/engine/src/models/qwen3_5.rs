//! The text model of Qwen3.5: Gated DeltaNet layers (arXiv 2412.06464), with gated attention in every fourth.

use std::rc::Rc;

use ledger_kernels::{
    Activation, Attention, Backend, Delta, DeltaGates, MAX_HEAD_DIM, Shaped, exponentiate,
};

use super::{Model, layers_of_type};
use crate::config::Config;
use crate::error::Result;
use crate::layers::{GatedMlp, Linear, Norms, RmsNorm, Rotary, SelfAttention, attention_shape};
use crate::loader::Loader;
use crate::pass::{Batch, Ops, State};

struct GatedDeltaNet<B: Backend> {
    layer: usize,
    shape: Delta,
    in_proj_qkv: Linear<B>,
    in_proj_z: Linear<B>,
    in_proj_a: Linear<B>,
    in_proj_b: Linear<B>,
    /// (kernel size, channels).
    conv1d: B::Tensor,
    /// `-exp(A_log)`.
    rate: B::Tensor,
    dt_bias: B::Tensor,
    norm: RmsNorm<B>,
    out_proj: Linear<B>,
}

impl<B: Backend> GatedDeltaNet<B> {
    fn load(loader: &Loader<'_, B>, config: &Config, norms: Norms, layer: usize) -> Result<Self> {
        let name = |part: &str| format!("layers.{layer}.linear_attn.{part}");
        let small = |key, least| {
            Some(config.size(key)?)
                .filter(|size| (least..=MAX_HEAD_DIM).contains(size))
                .ok_or_else(|| config.refuse(key))
        };
        let shape = Delta {
            key_heads: config.size("linear_num_key_heads")?,
            value_heads: config.size("linear_num_value_heads")?,
            key_dim: small("linear_key_head_dim", 1)?,
            value_dim: small("linear_value_head_dim", 1)?,
        };
        if !shape.value_heads.is_multiple_of(shape.key_heads) {
            return Err(config.refuse("linear_num_value_heads"));
        }
        let (hidden, heads, taps) = (
            config.size("hidden_size")?,
            shape.value_heads,
            small("linear_conv_kernel_dim", 2)?,
        );
        let values = heads * shape.value_dim;
        let channels = 2 * shape.key_heads * shape.key_dim + values;

        let by_channel = loader.values(&name("conv1d.weight"), &[channels, 1, taps])?;
        let by_tap: Vec<f32> = (0..taps)
            .flat_map(|tap| by_channel[tap..].iter().step_by(taps).copied())
            .collect();
        let mut rate = loader.values(&name("A_log"), &[heads])?;
        exponentiate(&mut rate);
        rate.iter_mut().for_each(|rate| *rate = -*rate);
        Ok(Self {
            layer,
            shape,
            in_proj_qkv: loader.linear(&name("in_proj_qkv"), channels, hidden, false)?,
            in_proj_z: loader.linear(&name("in_proj_z"), values, hidden, false)?,
            in_proj_a: loader.linear(&name("in_proj_a"), heads, hidden, false)?,
            in_proj_b: loader.linear(&name("in_proj_b"), heads, hidden, false)?,
            conv1d: loader.backend.tensor(&by_tap, channels)?,
            rate: loader.row(&rate)?,
            dt_bias: loader.vector(&name("dt_bias"), heads)?,
            // The one norm of this model that multiplies by w itself.
            norm: Norms {
                zero_centred: false,
                ..norms
            }
            .load(loader, &name("norm"), shape.value_dim)?,
            out_proj: loader.linear(&name("out_proj"), hidden, values, false)?,
        })
    }

    fn forward(&self, ops: &Ops<B>, batch: &mut Batch<'_, B>, x: &B::Tensor) -> Result<B::Tensor> {
        let (backend, shape) = (&ops.backend, &self.shape);
        let [qkv, z, a, b] = ops.linears(
            x,
            [
                &self.in_proj_qkv,
                &self.in_proj_z,
                &self.in_proj_a,
                &self.in_proj_b,
            ],
        )?;

        let mut recent = batch.states(
            backend,
            (self.layer, State::Convolution),
            [self.conv1d.rows() - 1, qkv.columns()],
        )?;
        let qkv = ops.rounded(backend.convolve(&qkv, &self.conv1d, &mut recent)?)?;

        let mut states = batch.states(
            backend,
            (self.layer, State::Delta),
            [shape.value_heads * shape.key_dim, shape.value_dim],
        )?;
        let gates = DeltaGates {
            a: &a,
            b: &b,
            rate: &self.rate,
            dt_bias: &self.dt_bias,
        };
        let mixed = ops.rounded(backend.delta(shape, &qkv, &gates, &mut states)?)?; // (tokens, value_heads × value_dim)

        Ok(ops.linear(
            &ops.gated(self.norm.forward(ops, &mixed)?, &z, Activation::Silu)?,
            &self.out_proj,
        )?)
    }
}

fn load_attention<B: Backend>(
    loader: &Loader<'_, B>,
    config: &Config,
    norms: Norms,
    layer: usize,
    shape: Attention,
) -> Result<SelfAttention<B>> {
    let name = |part: &str| format!("layers.{layer}.self_attn.{part}");
    let (hidden, has_bias) = (
        config.size("hidden_size")?,
        config.or("attention_bias", false)?,
    );
    let (q_width, kv_width) = (
        shape.heads * shape.head_dim,
        shape.kv_heads * shape.head_dim,
    );
    let head_norm = |part: &str| norms.load(loader, &name(part), shape.head_dim);
    Ok(SelfAttention {
        layer,
        shape,
        q_proj: loader.linear(&name("q_proj"), 2 * q_width, hidden, has_bias)?,
        k_proj: loader.linear(&name("k_proj"), kv_width, hidden, has_bias)?,
        v_proj: loader.linear(&name("v_proj"), kv_width, hidden, has_bias)?,
        o_proj: loader.linear(&name("o_proj"), hidden, q_width, has_bias)?,
        head_norms: Some([head_norm("q_norm")?, head_norm("k_norm")?]),
        gated: true,
    })
}

enum Mixer<B: Backend> {
    Linear(GatedDeltaNet<B>),
    Full(SelfAttention<B>),
}

struct Layer<B: Backend> {
    input_layernorm: RmsNorm<B>,
    mixer: Mixer<B>,
    post_attention_layernorm: RmsNorm<B>,
    mlp: GatedMlp<B>,
}

pub struct Qwen35<B: Backend> {
    embed_tokens: Rc<B::Matrix>,
    rotary: Rotary,
    layers: Vec<Layer<B>>,
    norm: RmsNorm<B>,
    lm_head: Linear<B>,
}

impl<B: Backend> Qwen35<B> {
    pub fn load(loader: &Loader<'_, B>, config: &Config) -> Result<Self> {
        config.only("attn_output_gate", true)?;
        let (hidden, count) = (
            config.size("hidden_size")?,
            config.size("num_hidden_layers")?,
        );
        let shape = attention_shape(config, Some(256))?;
        let rotary = Rotary::new(config, shape.head_dim, Some(0.25))?;
        let norms = Norms {
            epsilon: config.or("rms_norm_eps", 1e-6)?,
            zero_centred: true,
        };
        let interval = config.size_or("full_attention_interval", 4)?;
        let is_linear = layers_of_type(config, "linear_attention")?;
        let is_linear =
            is_linear.unwrap_or_else(|| (1..=count).map(|number| number % interval != 0).collect());
        let tied = config.or("tie_word_embeddings", false)?;
        let (embed_tokens, lm_head) =
            loader.ends("embed_tokens", config.size("vocab_size")?, hidden, tied)?;

        let layer = |(layer, is_linear)| {
            let name = |part: &str| format!("layers.{layer}.{part}");
            Ok(Layer {
                input_layernorm: norms.load(loader, &name("input_layernorm"), hidden)?,
                mixer: match is_linear {
                    true => Mixer::Linear(GatedDeltaNet::load(loader, config, norms, layer)?),
                    false => Mixer::Full(load_attention(loader, config, norms, layer, shape)?),
                },
                post_attention_layernorm: norms.load(
                    loader,
                    &name("post_attention_layernorm"),
                    hidden,
                )?,
                mlp: GatedMlp::load(loader, config, &name("mlp"))?,
            })
        };
        let layers = is_linear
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

impl<B: Backend> Model<B> for Qwen35<B> {
    fn forward(&self, ops: &Ops<B>, batch: &mut Batch<'_, B>) -> Result<B::Tensor> {
        let turns = self.rotary.turns(ops, &batch.positions())?;
        let mut x = ops.backend.embed(&self.embed_tokens, &batch.tokens)?; // (tokens, hidden_size)
        for layer in &self.layers {
            let normed = layer.input_layernorm.forward(ops, &x)?;
            let mixed = match &layer.mixer {
                Mixer::Linear(linear_attn) => linear_attn.forward(ops, batch, &normed)?,
                Mixer::Full(self_attn) => self_attn.forward(ops, batch, &normed, &turns)?,
            };
            ops.add(&mut x, &mixed)?;
            let normed = layer.post_attention_layernorm.forward(ops, &x)?;
            ops.add(&mut x, &layer.mlp.forward(ops, &normed)?)?;
        }
        self.norm.forward(ops, &x)
    }

    fn head(&self) -> &Linear<B> {
        &self.lm_head
    }
}
