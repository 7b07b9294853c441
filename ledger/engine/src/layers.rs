//! The parts that several architectures share.

mod attention;
mod rotary;

use std::rc::Rc;

use ledger_kernels::{Activation, Backend};

pub use self::attention::{SelfAttention, attention_shape};
pub use self::rotary::Rotary;
use crate::config::Config;
use crate::error::Result;
use crate::loader::Loader;
use crate::pass::Ops;

pub struct Linear<B: Backend> {
    pub weight: Rc<B::Matrix>,
    pub bias: Option<B::Tensor>,
    pub lora: Option<Lora<B>>,
}

/// Adds `scale B A x`.
pub struct Lora<B: Backend> {
    pub a: B::Matrix,
    pub b: B::Matrix,
    pub scale: f32,
}

pub struct RmsNorm<B: Backend> {
    weight: B::Tensor,
    epsilon: f32,
}

/// How a model's RMS norms are stored.
#[derive(Clone, Copy)]
pub struct Norms {
    pub epsilon: f32,
    /// Whether a norm multiplies by `1 + w`.
    pub zero_centred: bool,
}

impl Norms {
    pub fn load<B: Backend>(
        self,
        loader: &Loader<'_, B>,
        layer: &str,
        len: usize,
    ) -> Result<RmsNorm<B>> {
        let mut weight = loader.values(&format!("{layer}.weight"), &[len])?;
        if self.zero_centred {
            weight.iter_mut().for_each(|weight| *weight += 1.0);
        }
        Ok(RmsNorm {
            weight: loader.row(&weight)?,
            epsilon: self.epsilon,
        })
    }
}

impl<B: Backend> RmsNorm<B> {
    pub fn forward(&self, ops: &Ops<B>, x: &B::Tensor) -> Result<B::Tensor> {
        Ok(ops.rounded(ops.backend.rms_norm(x, &self.weight, self.epsilon)?)?)
    }
}

/// The activation that the option `key` names.
pub fn activation(config: &Config, key: &str, default: Activation) -> Result<Activation> {
    match config.get::<String>(key)?.as_deref() {
        None => Ok(default),
        Some("silu" | "swish") => Ok(Activation::Silu),
        Some("gelu_new" | "gelu_pytorch_tanh" | "gelu_fast") => Ok(Activation::GeluTanh),
        Some("gelu") => Ok(Activation::Gelu),
        Some(_) => Err(config.refuse(key)),
    }
}

/// `down(f(gate x) ⊙ up x)`.
pub struct GatedMlp<B: Backend> {
    gate_proj: Linear<B>,
    up_proj: Linear<B>,
    down_proj: Linear<B>,
    activation: Activation,
}

impl<B: Backend> GatedMlp<B> {
    pub fn load(loader: &Loader<'_, B>, config: &Config, name: &str) -> Result<Self> {
        let (hidden, inner) = (
            config.size("hidden_size")?,
            config.size("intermediate_size")?,
        );
        let has_bias = config.or("mlp_bias", false)?;
        Ok(Self {
            activation: activation(config, "hidden_act", Activation::Silu)?,
            gate_proj: loader.linear(&format!("{name}.gate_proj"), inner, hidden, has_bias)?,
            up_proj: loader.linear(&format!("{name}.up_proj"), inner, hidden, has_bias)?,
            down_proj: loader.linear(&format!("{name}.down_proj"), hidden, inner, has_bias)?,
        })
    }

    pub fn forward(&self, ops: &Ops<B>, x: &B::Tensor) -> Result<B::Tensor> {
        let [gate, up] = ops.linears(x, [&self.gate_proj, &self.up_proj])?; // (tokens, intermediate_size)
        Ok(ops.linear(&ops.gated(up, &gate, self.activation)?, &self.down_proj)?)
    }
}
