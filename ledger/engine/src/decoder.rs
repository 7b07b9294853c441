//! The forward pass of every model, in the order of its mathematics. Shapes are (tokens, columns).

mod attention;
mod delta;
mod mlp;

use std::rc::Rc;

use ledger_kernels::{Backend, Columns, Dtype, Result};

use crate::files::{Files, Reader};
use crate::loader::Loaded;
use crate::pass::{Batch, Ops};
use crate::spec::{self, Branch, Mixer, Mlp, Norm, Spec, Tensors};

/// A model's description and a device. The weights come with each call, so that they need not all be there at once.
pub struct Decoder<B: Backend> {
    pub files: Rc<Files>,
    pub ops: Ops<B>,
    /// Of each rotary table.
    frequencies: Vec<Vec<f64>>,
}

/// A decoder with the weights of one layer.
struct Step<'a, B: Backend> {
    decoder: &'a Decoder<B>,
    ops: &'a Ops<B>,
    weights: &'a Loaded<B>,
}

impl<B: Backend> Decoder<B> {
    pub fn new(files: Rc<Files>, backend: B, rounding: Option<Dtype>) -> Self {
        let mut decoder = Self {
            files: Rc::clone(&files),
            ops: Ops {
                backend,
                rounding,
                adapter_gain: 1.0,
            },
            frequencies: Vec::new(),
        };
        decoder.describe(files);
        decoder
    }

    /// Computes the model that `files` describes from now on.
    pub fn describe(&mut self, files: Rc<Files>) {
        let rotaries = files.spec.rotaries.iter();
        self.frequencies = rotaries.map(spec::Rotary::frequencies).collect();
        self.ops.adapter_gain = files.faults.adapter_gain.unwrap_or(1.0);
        self.files = files;
    }

    pub fn spec(&self) -> &Spec {
        &self.files.spec
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader {
            files: &self.files,
            rounding: self.ops.rounding,
        }
    }

    pub fn load_layer(&self, index: usize) -> crate::error::Result<Loaded<B>> {
        Loaded::load(
            &self.ops.backend,
            self.reader(),
            &self.spec().layers[index].tensors(),
        )
    }

    pub fn load_last_norm(&self) -> crate::error::Result<Loaded<B>> {
        let mut tensors = Tensors::default();
        tensors.add_norm(&self.spec().norm);
        Loaded::load(&self.ops.backend, self.reader(), &tensors)
    }

    /// The first residual, from the embeddings of the tokens and of any learned positions.
    pub fn embed(&self, mut x: B::Tensor, positions: Option<B::Tensor>) -> Result<B::Tensor> {
        if let Some(scale) = self.spec().embedding_scale {
            self.ops.backend.scale(&mut x, self.reader().round(scale))?;
            self.ops.round(&mut x)?;
        }
        if let Some(positions) = positions {
            self.ops.add(&mut x, &positions)?;
        }
        Ok(x)
    }

    /// Adds layer `index` to the residual `x`.
    pub fn layer(
        &self,
        index: usize,
        weights: &Loaded<B>,
        batch: &mut Batch<'_, B>,
        x: &mut B::Tensor,
    ) -> Result<()> {
        let (layer, ops) = (&self.spec().layers[index], &self.ops);
        let step = Step {
            decoder: self,
            ops,
            weights,
        };
        let gains = self.files.faults.gains.get(&index);
        let mut mixed = step.branch(&layer.mixer, x, |mixer, x| match mixer {
            Mixer::Attention(attention) => step.attention(attention, index, batch, x),
            Mixer::GatedDelta(delta) => step.gated_delta(delta, index, batch, x),
        })?;
        ops.scale(&mut mixed, gains.map(|gains| gains[0]))?;
        batch.finish_layer(index);
        if !layer.parallel {
            ops.add(x, &mixed)?;
        }
        let mut update = step.branch(&layer.mlp, x, |mlp, x| match mlp {
            Mlp::Dense(dense) => step.dense(dense, x),
            Mlp::Experts(mixture) => step.experts(mixture, x),
        })?;
        ops.scale(&mut update, gains.map(|gains| gains[1]))?;
        if layer.parallel {
            ops.add(&mut update, &mixed)?;
        }
        ops.add(x, &update)
    }

    /// The input to the head, from the last residual.
    pub fn last_norm(&self, weights: &Loaded<B>, x: &B::Tensor) -> Result<B::Tensor> {
        Step {
            decoder: self,
            ops: &self.ops,
            weights,
        }
        .norm(&self.spec().norm, x)
    }

    /// The logits, from the output of the head.
    pub fn logits(&self, mut x: B::Tensor) -> Result<B::Tensor> {
        if let Some(limit) = self.spec().logit_cap {
            self.ops.backend.cap(&mut x, limit)?;
            self.ops.round(&mut x)?;
        }
        self.ops.scale(&mut x, self.files.faults.logit_gain)?;
        Ok(x)
    }
}

impl<B: Backend> Step<'_, B> {
    fn branch<Body>(
        &self,
        branch: &Branch<Body>,
        x: &B::Tensor,
        body: impl FnOnce(&Body, &B::Tensor) -> Result<B::Tensor>,
    ) -> Result<B::Tensor> {
        let out = match &branch.before {
            Some(norm) => body(&branch.body, &self.norm(norm, x)?)?,
            None => body(&branch.body, x)?,
        };
        match &branch.after {
            Some(norm) => self.norm(norm, &out),
            None => Ok(out),
        }
    }

    fn norm(&self, norm: &Norm, x: &B::Tensor) -> Result<B::Tensor> {
        let (backend, weight) = (&self.ops.backend, self.weights.vector(&norm.weight));
        self.ops.rounded(match &norm.bias {
            Some(bias) => backend.layer_norm(x, weight, self.weights.vector(bias), norm.epsilon)?,
            None => backend.rms_norm(x, weight, norm.epsilon)?,
        })
    }

    fn linear(&self, layer: &spec::Linear, x: &B::Tensor) -> Result<B::Tensor> {
        self.ops.linear(x, self.weights.linear(layer))
    }

    fn linears<const N: usize>(
        &self,
        layers: &[spec::Linear; N],
        x: &B::Tensor,
    ) -> Result<[B::Tensor; N]> {
        self.ops
            .linears(x, layers.each_ref().map(|layer| self.weights.linear(layer)))
    }

    /// `width` columns from `start`, out of every `period`.
    fn columns(
        &self,
        x: &B::Tensor,
        start: usize,
        width: usize,
        period: usize,
    ) -> Result<B::Tensor> {
        self.ops.backend.select_columns(
            x,
            Columns {
                start,
                width,
                period,
            },
        )
    }
}
