//! DeepSeek-V3: low-rank attention, and experts that a sigmoid router chooses within the best groups.

use ledger_kernels::GroupedSigmoid;

use super::parts::{self, Parts};
use super::rope::{self, Defaults};
use crate::config::Config;
use crate::error::Result;
use crate::spec::{
    Attention, Experts, Form, Latent, Mlp, Norm, Projections, Scaling, Spec, Vector, yarn_gain,
};

/// transformers gives the two norms within attention this, whatever `rms_norm_eps` is.
const LATENT_EPSILON: f32 = 1e-6;

pub fn spec(config: &Config) -> Result<Spec> {
    // The published configs name their own copy of the code, and hold its options for training and serving.
    config.allow(&["auto_map", "aux_loss_alpha", "seq_aux", "ep_size"]);
    config.only("scoring_func", "sigmoid")?;
    config.only("topk_method", "noaux_tc")?;
    config.only("moe_layer_freq", 1)?;
    let parts = Parts::new(config, 1e-6, Form::AsStored)?;
    let heads = config.size("num_attention_heads")?;
    let dims @ [plain_dim, rotated_dim, value_dim] = [
        config.size_or("qk_nope_head_dim", 128)?,
        config.size_or("qk_rope_head_dim", 64)?,
        config.size_or("v_head_dim", 128)?,
    ];
    config.only("num_key_value_heads", heads)?;
    config.only("head_dim", rotated_dim)?;
    config.only("qk_head_dim", plain_dim + rotated_dim)?;

    let options = rope::options(config)?;
    let mut rotary = rope::scaled(config, &options, rotated_dim, Defaults::LLAMA)?;
    rotary.interleaved = config.or("rope_interleave", !config.has("rope_interleave"))?;
    let gain = match (&rotary.scaling, options.get("mscale_all_dim")?) {
        (Scaling::Yarn(yarn), Some(mscale)) => yarn_gain(yarn.factor, mscale),
        _ => 1.0,
    };
    // The kernels take keys and values of one length, so the shorter are padded with zeros.
    let mut shape = parts::attention_shape(
        config,
        [heads, heads, value_dim.max(plain_dim + rotated_dim)],
    )?;
    shape.scale = (gain * gain / ((plain_dim + rotated_dim) as f64).sqrt()) as f32;

    let dense_layers: usize = config.or("first_k_dense_replace", 3)?;
    config.allow(&["intermediate_size"]);
    // This reads the experts' options, even if no layer has them.
    experts(&parts, 0)?;
    let spec = parts.model(vec![rotary], |layer| {
        let mlp: Mlp = if layer < dense_layers {
            parts.mlp(layer)?.into()
        } else {
            experts(&parts, layer)?.into()
        };
        Ok(parts.layer(layer, attention(&parts, layer, shape, dims)?, mlp))
    })?;
    // The layers that predict further tokens follow the model's own.
    let further: usize = config.or("num_nextn_predict_layers", config.or("num_mtp_layers", 1)?)?;
    let skipped = (parts.layers..)
        .take(further.min(parts.layers))
        .map(|layer| format!("layers.{layer}."));
    Ok(Spec {
        skipped: skipped.collect(),
        ..spec
    })
}

fn attention(
    parts: &Parts<'_>,
    layer: usize,
    shape: ledger_kernels::Attention,
    [plain_dim, rotated_dim, value_dim]: [usize; 3],
) -> Result<Attention> {
    let (config, hidden, heads) = (parts.config, parts.hidden, shape.heads);
    let linear = |name: &str, outputs, inputs| {
        parts.linear(layer, &format!("self_attn.{name}"), outputs, inputs)
    };
    let norm = |name: &str, len| Norm {
        epsilon: LATENT_EPSILON,
        ..parts.norm(layer, &format!("self_attn.{name}"), len)
    };
    let (has_bias, kv_rank) = (
        config.or("attention_bias", false)?,
        config.size_or("kv_lora_rank", 512)?,
    );
    let queries = heads * (plain_dim + rotated_dim);
    let has_full_rank = config.has("q_lora_rank") && config.get::<usize>("q_lora_rank")?.is_none();
    let (q_down, q_up) = if has_full_rank {
        (None, linear("q_proj", queries, hidden))
    } else {
        let rank = config.size_or("q_lora_rank", 1536)?;
        let down = (
            linear("q_a_proj", rank, hidden).with_bias(has_bias),
            norm("q_a_layernorm", rank),
        );
        (Some(down), linear("q_b_proj", queries, rank))
    };
    let latent = Latent {
        q_down,
        q_up,
        kv_down: linear("kv_a_proj_with_mqa", kv_rank + rotated_dim, hidden).with_bias(has_bias),
        kv_norm: norm("kv_a_layernorm", kv_rank),
        kv_up: linear("kv_b_proj", heads * (plain_dim + value_dim), kv_rank),
        plain_dim,
        rotated_dim,
        value_dim,
    };
    let output = linear("o_proj", hidden, heads * value_dim).with_bias(has_bias);
    Ok(Attention::new(
        shape,
        Projections::Latent(Box::new(latent)),
        output,
    ))
}

fn experts(parts: &Parts<'_>, layer: usize) -> Result<Experts> {
    let config = parts.config;
    let inner = config.size("moe_intermediate_size")?;
    let mut mixture = parts.experts(
        layer,
        inner,
        config.or("norm_topk_prob", !config.has("norm_topk_prob"))?,
    )?;
    let (count, top_k) = (mixture.experts.len(), mixture.routing.top_k);
    let (groups, top_groups) = (
        config.size_or("n_group", 8)?,
        config.size_or("topk_group", 4)?,
    );
    if count % groups != 0 || top_groups > groups || top_groups * (count / groups) < top_k {
        let cause = format!(
            "{top_k} of {count} experts cannot be chosen from {top_groups} of {groups} equal groups"
        );
        return Err(config.invalid(cause));
    }
    let gain = config.or("routed_scaling_factor", 2.5)?;
    mixture.routing.grouped = Some(GroupedSigmoid {
        groups,
        top_groups,
        gain,
    });
    let bias = format!("layers.{layer}.mlp.gate.e_score_correction_bias");
    mixture.choice_bias = Some(Vector::new(bias, count, Form::OnHost));
    let shared = inner * config.size_or("n_shared_experts", 1)?;
    mixture.shared = Some(parts.gated_mlp(
        layer,
        "mlp.shared_experts",
        shared,
        parts.activation()?,
        false,
    ));
    Ok(mixture)
}
