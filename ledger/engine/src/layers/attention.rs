//! Grouped-query attention with rotary positions.

use ledger_kernels::{Activation, Attention, Backend, Columns, MAX_HEAD_DIM};

use super::{Linear, RmsNorm};
use crate::config::Config;
use crate::error::Result;
use crate::pass::{Batch, Ops};

/// The sizes that the usual options give, with no window.
pub fn attention_shape(config: &Config, default_head_dim: Option<usize>) -> Result<Attention> {
    let heads = config.size("num_attention_heads")?;
    let kv_heads = config.size_or("num_key_value_heads", heads)?;
    let head_dim = config.size_or(
        "head_dim",
        default_head_dim.unwrap_or(config.size("hidden_size")? / heads),
    )?;
    if heads % kv_heads != 0 {
        return Err(config.invalid(format!(
            "{heads} attention heads cannot share {kv_heads} key and value heads"
        )));
    }
    if head_dim > MAX_HEAD_DIM {
        return Err(config.invalid(format!(
            "head_dim is {head_dim}; at most {MAX_HEAD_DIM} is supported"
        )));
    }
    Ok(Attention {
        heads,
        kv_heads,
        head_dim,
        scale: (1.0 / (head_dim as f64).sqrt()) as f32,
        window: None,
    })
}

pub struct SelfAttention<B: Backend> {
    pub layer: usize,
    pub shape: Attention,
    pub q_proj: Linear<B>,
    pub k_proj: Linear<B>,
    pub v_proj: Linear<B>,
    pub o_proj: Linear<B>,
    /// Of each query head, and of each key head.
    pub head_norms: Option<[RmsNorm<B>; 2]>,
    /// Whether `q_proj` gives, after each head's query, a gate for that head's output.
    pub gated: bool,
}

impl<B: Backend> SelfAttention<B> {
    pub fn forward(
        &self,
        ops: &Ops<B>,
        batch: &mut Batch<'_, B>,
        x: &B::Tensor,
        turns: &B::Tensor,
    ) -> Result<B::Tensor> {
        let (backend, head_dim) = (&ops.backend, self.shape.head_dim);
        let [mut q, mut k, v] = ops.linears(x, [&self.q_proj, &self.k_proj, &self.v_proj])?;
        let mut gate = None;
        if self.gated {
            let half = |start| {
                backend.select_columns(
                    &q,
                    Columns {
                        start,
                        width: head_dim,
                        period: 2 * head_dim,
                    },
                )
            };
            (q, gate) = (half(0)?, Some(half(head_dim)?));
        }
        if let Some([q_norm, k_norm]) = &self.head_norms {
            (q, k) = (q_norm.forward(ops, &q)?, k_norm.forward(ops, &k)?);
        }
        for heads in [&mut q, &mut k] {
            backend.rotate(heads, head_dim, turns)?;
            ops.round(heads)?;
        }
        let mut caches = batch.caches(backend, self.layer, &self.shape)?;
        let mut mixed = ops.rounded(backend.attend(&self.shape, [&q, &k, &v], &mut caches)?)?; // (tokens, heads × head_dim)
        if let Some(gate) = gate {
            mixed = ops.gated(mixed, &gate, Activation::Sigmoid)?;
        }
        Ok(ops.linear(&mixed, &self.o_proj)?)
    }
}
