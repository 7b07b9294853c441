//! Dense MLPs, and mixtures of them.

use ledger_kernels::{Activation, Backend, Result, Shaped};

use super::Step;
use crate::spec::{Dense, Experts, Inner};

/// The rows that go to one expert, with their weights.
#[derive(Clone, Default)]
struct Routed {
    rows: Vec<u32>,
    weights: Vec<f32>,
}

impl<B: Backend> Step<'_, B> {
    pub(super) fn dense(&self, dense: &Dense, x: &B::Tensor) -> Result<B::Tensor> {
        let ops = self.ops;
        let sharpness = self.decoder.files.faults.sharpness;
        let sharpened = |mut x| ops.scale(&mut x, sharpness).map(|()| x);
        // (tokens, intermediate size)
        let mut inner = match &dense.inner {
            Inner::Plain(up, activation) => {
                let mut up = sharpened(self.linear(up, x)?)?;
                ops.backend.activate(&mut up, *activation)?;
                ops.rounded(up)?
            }
            Inner::Gated(layers, activation) => {
                let [gate, up] = self.linears(layers, x)?;
                ops.gated(up, &sharpened(gate)?, *activation)?
            }
            Inner::Fused(layer, activation) => {
                let (both, width) = (self.linear(layer, x)?, dense.down.inputs);
                let half = |start| self.columns(&both, start, width, 2 * width);
                ops.gated(half(width)?, &sharpened(half(0)?)?, *activation)?
            }
            Inner::Clamped {
                layers,
                alpha,
                limit,
            } => {
                let [gate, mut up] = self.linears(layers, x)?;
                ops.backend.clamped_gate(&mut up, &gate, *alpha, *limit)?;
                ops.rounded(up)?
            }
        };
        ops.scale(&mut inner, sharpness.map(f32::recip))?;
        self.linear(&dense.down, &inner)
    }

    /// Each row's sum starts from +0 and takes its experts by ascending index, then the shared one. Which rows an
    /// expert computes together changes no bit.
    pub(super) fn experts(&self, mixture: &Experts, x: &B::Tensor) -> Result<B::Tensor> {
        let backend = &self.ops.backend;
        let mut sum = backend.zeros(x.rows(), x.columns())?;
        for (expert, routed) in mixture.experts.iter().zip(self.route(mixture, x)?) {
            if !routed.rows.is_empty() {
                let out = self.dense(expert, &backend.select_rows(x, &routed.rows)?)?;
                backend.add_rows(&mut sum, &out, &routed.rows, &routed.weights)?;
            }
        }
        if let Some(shared) = &mixture.shared {
            let weights = match &mixture.shared_gate {
                Some(gate) => {
                    let mut gate = self.linear(gate, x)?; // (tokens, 1)
                    backend.activate(&mut gate, Activation::Sigmoid)?;
                    backend.read(&self.ops.rounded(gate)?)?
                }
                None => vec![1.0; x.rows()],
            };
            let rows: Vec<u32> = (0..x.rows() as u32).collect();
            backend.add_rows(&mut sum, &self.dense(shared, x)?, &rows, &weights)?;
        }
        self.ops.rounded(sum)
    }

    fn route(&self, mixture: &Experts, x: &B::Tensor) -> Result<Vec<Routed>> {
        let logits = self.ops.backend.read(&self.linear(&mixture.router, x)?)?; // (tokens, experts)
        let bias = mixture
            .choice_bias
            .as_ref()
            .map_or(&[][..], |bias| self.weights.on_host(bias));
        let mut routed = vec![Routed::default(); mixture.experts.len()];
        for (row, logits) in (0..).zip(logits.chunks(mixture.experts.len())) {
            for (expert, weight) in mixture.routing.choose(logits, bias) {
                routed[expert].rows.push(row);
                routed[expert]
                    .weights
                    .push(self.decoder.reader().round(weight));
            }
        }
        Ok(routed)
    }
}
