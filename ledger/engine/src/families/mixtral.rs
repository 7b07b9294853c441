//! Mixtral: Mistral with a mixture of experts in every layer.

use super::parts::{self, Parts};
use super::rope::{self, Defaults};
use crate::config::Config;
use crate::error::Result;
use crate::spec::{Form, Spec};

pub fn spec(config: &Config) -> Result<Spec> {
    let parts = Parts::new(config, 1e-5, Form::AsStored)?;
    let mut shape = parts.attention_shape(None)?;
    shape.window = parts::window(config, None)?;
    let rotary = rope::read(config, shape.head_dim, Defaults::with_base(1e6))?;
    let inner = config.size("intermediate_size")?;
    parts.model(vec![rotary], |layer| {
        let attention = parts.attention(layer, shape, [false; 2]);
        Ok(parts.layer(layer, attention, parts.experts(layer, inner, true)?))
    })
}
