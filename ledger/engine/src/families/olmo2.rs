//! OLMo 2: each branch has a norm of its output and none of its input, and the query and key norms span all heads.

use super::parts::Parts;
use super::rope::{self, Defaults};
use crate::config::Config;
use crate::error::Result;
use crate::spec::{Branch, Form, Layer, Spec};

pub fn spec(config: &Config) -> Result<Spec> {
    let parts = Parts::new(config, 1e-5, Form::AsStored)?;
    let shape = parts.attention_shape(None)?;
    let rotary = rope::read(config, shape.head_dim, Defaults::LLAMA)?;
    let biases = [config.or("attention_bias", false)?; 2];
    parts.model(vec![rotary], |layer| {
        let mut attention = parts.attention(layer, shape, biases);
        attention.norms = parts.qk_norms(
            layer,
            [
                shape.heads * shape.head_dim,
                shape.kv_heads * shape.head_dim,
            ],
        );
        let norm = |name| Some(parts.norm(layer, name, parts.hidden));
        Ok(Layer {
            mixer: Branch {
                before: None,
                body: attention.into(),
                after: norm("post_attention_layernorm"),
            },
            mlp: Branch {
                before: None,
                body: parts.mlp(layer)?.into(),
                after: norm("post_feedforward_layernorm"),
            },
            parallel: false,
        })
    })
}
