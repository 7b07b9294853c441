//! gpt-oss: attention with sinks, and experts with biases and a clamped gate. Even layers slide.

use ledger_kernels::Routing;
use serde_json::json;

use super::parts::{self, Parts};
use super::rope::{self, Defaults};
use crate::config::Config;
use crate::error::Result;
use crate::spec::{Dense, Experts, Form, Inner, Linear, Spec, Stack, Storage, Vector};

pub fn spec(config: &Config) -> Result<Spec> {
    // Nothing reads these; the last two are the names in OpenAI's own code.
    config.allow(&["hidden_act", "experts_per_token", "initial_context_length"]);
    if rope::options(config)?.is_empty() {
        let yarn = json!({"rope_type": "yarn", "factor": 32.0, "truncate": false, "original_max_position_embeddings": 4096});
        config.fill_in(&[("rope_parameters", yarn)]);
    }
    let parts = Parts::new(config, 1e-5, Form::AsStored)?;
    let shape = parts.attention_shape(Some(64))?;
    let rotary = rope::read(config, shape.head_dim, Defaults::with_base(150_000.0))?;
    let window = parts::window(config, Some(128))?;
    let slides = parts.layers_of_type("sliding_attention", |layer| layer % 2 == 0)?;
    let biases = [config.or("attention_bias", true)?; 2];
    parts.model(vec![rotary], |layer| {
        let mut attention = parts.attention(layer, shape, biases);
        attention.shape.window = window.filter(|_| slides[layer]);
        attention.sinks = Some(Vector::new(
            format!("layers.{layer}.self_attn.sinks"),
            shape.heads,
            Form::AsStored,
        ));
        Ok(parts.layer(layer, attention, experts(&parts, layer)?))
    })
}

/// The experts are stacked with their inputs first. The gates are the even outputs, and the up projections the odd.
fn experts(parts: &Parts<'_>, layer: usize) -> Result<Experts> {
    let (config, hidden) = (parts.config, parts.hidden);
    let ((count, top_k), inner) = (parts.expert_counts()?, config.size("intermediate_size")?);
    let (alpha, limit) = (
        config.or("swiglu_alpha", 1.702)?,
        config.or("swiglu_limit", 7.0)?,
    );
    let expert = |expert: usize| {
        let linear = |part: &str, [outputs, inputs]: [usize; 2], stack: &str, first, step| {
            let tensor = format!("layers.{layer}.mlp.experts.{stack}");
            let stack = Stack {
                tensor,
                experts: count,
                expert,
                outputs: outputs * step,
                first,
                step,
                by_input: true,
            };
            let own = parts.linear(
                layer,
                &format!("mlp.experts.{expert}.{part}"),
                outputs,
                inputs,
            );
            Linear {
                storage: Storage::Stacked(stack),
                ..own.with_bias(true)
            }
        };
        let gate = linear("gate_proj", [inner, hidden], "gate_up_proj", 0, 2);
        let up = linear("up_proj", [inner, hidden], "gate_up_proj", 1, 2);
        Dense {
            inner: Inner::Clamped {
                layers: [gate, up],
                alpha,
                limit,
            },
            down: linear("down_proj", [hidden, inner], "down_proj", 0, 1),
        }
    };
    Ok(Experts {
        router: parts
            .linear(layer, "mlp.router", count, hidden)
            .with_bias(true),
        routing: Routing {
            top_k,
            renormalise: true,
            grouped: None,
        },
        choice_bias: None,
        experts: (0..count).map(expert).collect(),
        shared: None,
        shared_gate: None,
    })
}
