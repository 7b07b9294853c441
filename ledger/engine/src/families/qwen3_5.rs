//! The text model of Qwen3.5: Gated DeltaNet layers, with gated attention in every fourth.

use ledger_kernels::{Activation, Delta, MAX_HEAD_DIM};

use super::parts::{Parts, activation};
use super::rope::{self, Defaults};
use crate::config::Config;
use crate::error::Result;
use crate::spec::{Attention, Form, GatedDelta, Mixer, Mlp, Projections, Spec, Vector};

pub fn dense(config: &Config) -> Result<Spec> {
    describe(config, |parts, layer| Ok(parts.mlp(layer)?.into()))
}

/// Every layer has routed experts, and one that all tokens share.
pub fn with_experts(config: &Config) -> Result<Spec> {
    config.only("norm_topk_prob", true)?;
    config.only("decoder_sparse_step", 1)?;
    config.allow(&["intermediate_size"]);
    describe(config, |parts, layer| {
        let mut mixture = parts.experts(layer, config.size("moe_intermediate_size")?, true)?;
        let inner = config.size("shared_expert_intermediate_size")?;
        mixture.shared =
            Some(parts.gated_mlp(layer, "mlp.shared_expert", inner, Activation::Silu, false));
        mixture.shared_gate = Some(parts.linear(layer, "mlp.shared_expert_gate", 1, parts.hidden));
        Ok(mixture.into())
    })
}

fn describe(config: &Config, mlp: impl Fn(&Parts<'_>, usize) -> Result<Mlp>) -> Result<Spec> {
    config.only("attn_output_gate", true)?;
    // The first also reaches the convolution, whose kernel has SiLU. Engines disagree about the second.
    for key in ["hidden_act", "output_gate_type"] {
        if activation(config, key, Activation::Silu)? != Activation::Silu {
            return Err(config.refuse(key));
        }
    }
    let parts = Parts::new(config, 1e-6, Form::PlusOne)?;
    let shape = parts.attention_shape(Some(256))?;
    let rotary = rope::read(
        config,
        shape.head_dim,
        Defaults {
            part: Some(0.25),
            ..Defaults::LLAMA
        },
    )?;
    let interval = config.size_or("full_attention_interval", 4)?;
    let is_linear =
        parts.layers_of_type("linear_attention", |layer| (layer + 1) % interval != 0)?;
    let has_bias = config.or("attention_bias", false)?;
    parts.model(vec![rotary], |layer| {
        let mixer = if is_linear[layer] {
            Mixer::GatedDelta(Box::new(gated_delta(&parts, layer)?))
        } else {
            gated_attention(&parts, layer, shape, has_bias).into()
        };
        Ok(parts.layer(layer, mixer, mlp(&parts, layer)?))
    })
}

fn gated_attention(
    parts: &Parts<'_>,
    layer: usize,
    shape: ledger_kernels::Attention,
    has_bias: bool,
) -> Attention {
    let mut attention = parts.attention(layer, shape, [has_bias; 2]);
    attention.norms = parts.qk_norms(layer, [shape.head_dim; 2]);
    if let Projections::Separate { qkv, gated } = &mut attention.projections {
        qkv[0].outputs *= 2;
        *gated = true;
    }
    attention
}

fn gated_delta(parts: &Parts<'_>, layer: usize) -> Result<GatedDelta> {
    let config = parts.config;
    let small = |key, least| {
        let size = config.size(key)?;
        if (least..=MAX_HEAD_DIM).contains(&size) {
            Ok(size)
        } else {
            Err(config.refuse(key))
        }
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
    let (heads, values) = (shape.value_heads, shape.value_heads * shape.value_dim);
    let channels = 2 * shape.key_heads * shape.key_dim + values;
    let vector = |name: &str, len, form| {
        Vector::new(format!("layers.{layer}.linear_attn.{name}"), len, form)
    };
    let inputs = [("qkv", channels), ("z", values), ("a", heads), ("b", heads)];
    // The one norm of this model that multiplies by w itself.
    let mut norm = parts.norm(layer, "linear_attn.norm", shape.value_dim);
    norm.weight.form = Form::AsStored;
    Ok(GatedDelta {
        shape,
        inputs: inputs.map(|(name, outputs)| {
            parts.linear(
                layer,
                &format!("linear_attn.in_proj_{name}"),
                outputs,
                parts.hidden,
            )
        }),
        convolution: vector(
            "conv1d.weight",
            channels,
            Form::Taps(small("linear_conv_kernel_dim", 2)?),
        ),
        rate: vector("A_log", heads, Form::NegativeExp),
        dt_bias: vector("dt_bias", heads, Form::AsStored),
        norm,
        output: parts.linear(layer, "linear_attn.out_proj", parts.hidden, values),
    })
}
