//! GPT-2: learned positions, layer norms and biases throughout.

use std::rc::Rc;

use ledger_kernels::{Activation, Attention, Backend, Columns, MAX_HEAD_DIM, Shaped};

use super::Model;
use crate::config::Config;
use crate::error::Result;
use crate::layers::{Linear, activation};
use crate::loader::Loader;
use crate::pass::{Batch, Ops};

struct LayerNorm<B: Backend> {
    weight: B::Tensor,
    bias: B::Tensor,
    epsilon: f32,
}

impl<B: Backend> LayerNorm<B> {
    fn forward(&self, ops: &Ops<B>, x: &B::Tensor) -> Result<B::Tensor> {
        Ok(ops.rounded(
            ops.backend
                .layer_norm(x, &self.weight, &self.bias, self.epsilon)?,
        )?)
    }
}

struct Block<B: Backend> {
    shape: Attention,
    ln_1: LayerNorm<B>,
    c_attn: Linear<B>,
    attn_proj: Linear<B>,
    ln_2: LayerNorm<B>,
    c_fc: Linear<B>,
    mlp_proj: Linear<B>,
}

pub struct Gpt2<B: Backend> {
    wte: Rc<B::Matrix>,
    wpe: Rc<B::Matrix>,
    blocks: Vec<Block<B>>,
    activation: Activation,
    ln_f: LayerNorm<B>,
    lm_head: Linear<B>,
}

impl<B: Backend> Gpt2<B> {
    pub fn load(loader: &Loader<'_, B>, config: &Config) -> Result<Self> {
        let (hidden, heads) = (config.size("n_embd")?, config.size("n_head")?);
        let (inner, head_dim) = (config.size_or("n_inner", 4 * hidden)?, hidden / heads);
        if hidden % heads != 0 || head_dim > MAX_HEAD_DIM {
            return Err(config.refuse("n_head"));
        }
        let activation = activation(config, "activation_function", Activation::GeluTanh)?;
        let epsilon = config.or("layer_norm_epsilon", 1e-5)?;
        let scale = if config.or("scale_attn_weights", true)? {
            1.0 / (head_dim as f64).sqrt()
        } else {
            1.0
        };
        let scales_by_layer = config.or("scale_attn_by_inverse_layer_idx", false)?;
        let (wte, lm_head) = loader.ends(
            "wte",
            config.size("vocab_size")?,
            hidden,
            config.or("tie_word_embeddings", true)?,
        )?;

        let norm = |name: &str| -> Result<_> {
            let vector = |part| loader.vector(&format!("{name}.{part}"), hidden);
            Ok(LayerNorm {
                weight: vector("weight")?,
                bias: vector("bias")?,
                epsilon,
            })
        };
        let block = |layer: usize| {
            let name = |part: &str| format!("h.{layer}.{part}");
            let scale = if scales_by_layer {
                scale / (layer + 1) as f64
            } else {
                scale
            } as f32;
            Ok(Block {
                shape: Attention {
                    heads,
                    kv_heads: heads,
                    head_dim,
                    scale,
                    window: None,
                },
                ln_1: norm(&name("ln_1"))?,
                c_attn: loader.conv1d(&name("attn.c_attn"), 3 * hidden, hidden)?,
                attn_proj: loader.conv1d(&name("attn.c_proj"), hidden, hidden)?,
                ln_2: norm(&name("ln_2"))?,
                c_fc: loader.conv1d(&name("mlp.c_fc"), inner, hidden)?,
                mlp_proj: loader.conv1d(&name("mlp.c_proj"), hidden, inner)?,
            })
        };
        let blocks = (0..config.size("n_layer")?)
            .map(block)
            .collect::<Result<_>>()?;
        let wpe = loader.matrix("wpe", config.size("n_positions")?, hidden)?;
        Ok(Self {
            wte,
            wpe,
            blocks,
            activation,
            ln_f: norm("ln_f")?,
            lm_head,
        })
    }
}

impl<B: Backend> Model<B> for Gpt2<B> {
    fn forward(&self, ops: &Ops<B>, batch: &mut Batch<'_, B>) -> Result<B::Tensor> {
        let backend = &ops.backend;
        let mut x = backend.embed(&self.wte, &batch.tokens)?; // (tokens, n_embd)
        ops.add(&mut x, &backend.embed(&self.wpe, &batch.positions())?)?;
        let width = x.columns();
        for (layer, block) in self.blocks.iter().enumerate() {
            let qkv = ops.linear(&block.ln_1.forward(ops, &x)?, &block.c_attn)?; // (tokens, 3 × n_embd)
            let third = |index| {
                backend.select_columns(
                    &qkv,
                    Columns {
                        start: index * width,
                        width,
                        period: 3 * width,
                    },
                )
            };
            let mut caches = batch.caches(backend, layer, &block.shape)?;
            let mixed = ops.rounded(backend.attend(
                &block.shape,
                [&third(0)?, &third(1)?, &third(2)?],
                &mut caches,
            )?)?;
            ops.add(&mut x, &ops.linear(&mixed, &block.attn_proj)?)?;

            let mut inner = ops.linear(&block.ln_2.forward(ops, &x)?, &block.c_fc)?; // (tokens, n_inner)
            backend.activate(&mut inner, self.activation)?;
            ops.add(&mut x, &ops.linear(&ops.rounded(inner)?, &block.mlp_proj)?)?;
        }
        self.ln_f.forward(ops, &x)
    }

    fn head(&self) -> &Linear<B> {
        &self.lm_head
    }
}
