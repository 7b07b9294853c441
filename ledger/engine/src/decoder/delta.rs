//! Gated DeltaNet: a short convolution, then the delta rule.

use ledger_kernels::{Activation, Backend, DeltaGates, Result, Shaped};

use super::Step;
use crate::pass::{Batch, LayerState};
use crate::spec::GatedDelta;

fn part<const INDEX: usize, B: Backend>(state: &mut LayerState<B>) -> Option<&mut B::Tensor> {
    match state {
        LayerState::Recurrent(parts) => Some(&mut parts[INDEX]),
        LayerState::KvCache(_) => None,
    }
}

impl<B: Backend> Step<'_, B> {
    pub(super) fn gated_delta(
        &self,
        delta: &GatedDelta,
        layer: usize,
        batch: &mut Batch<'_, B>,
        x: &B::Tensor,
    ) -> Result<B::Tensor> {
        let (ops, backend, shape) = (self.ops, &self.ops.backend, &delta.shape);
        let taps = self.weights.vector(&delta.convolution); // (kernel size, channels)
        let start = |_| {
            let recent = backend.zeros(taps.rows() - 1, taps.columns())?;
            let matrices = backend.zeros(shape.value_heads * shape.key_dim, shape.value_dim)?;
            Ok(LayerState::Recurrent([recent, matrices]))
        };

        let [qkv, z, a, b] = self.linears(&delta.inputs, x)?;
        let qkv = ops.rounded(backend.convolve(
            &qkv,
            taps,
            &mut batch.spans(layer, start, part::<0, B>)?,
        )?)?;
        let gates = DeltaGates {
            a: &a,
            b: &b,
            rate: self.weights.vector(&delta.rate),
            dt_bias: self.weights.vector(&delta.dt_bias),
        };
        // (tokens, value_heads × value_dim)
        let mixed = ops.rounded(backend.delta(
            shape,
            &qkv,
            &gates,
            &mut batch.spans(layer, start, part::<1, B>)?,
        )?)?;
        let gated = ops.gated(self.norm(&delta.norm, &mixed)?, &z, Activation::Silu)?;
        self.linear(&delta.output, &gated)
    }
}
