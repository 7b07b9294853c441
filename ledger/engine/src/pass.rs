//! One trip of some tokens through a model, and what each sequence keeps between trips.

use std::collections::BTreeMap;

use ledger_kernels::{Activation, Backend, Dtype, Result, Span};

use crate::loader::Linear;

/// What one layer keeps of one sequence.
pub enum LayerState<B: Backend> {
    KvCache(B::Cache),
    /// The convolution's recent inputs, and the delta rule's matrices.
    Recurrent([B::Tensor; 2]),
}

/// What a model keeps of one sequence, by layer. Each layer adds its part when it first needs it.
pub type SequenceState<B> = BTreeMap<usize, LayerState<B>>;

/// The consecutive rows of a batch that belong to one sequence.
pub struct Segment<'a, B: Backend> {
    pub rows: usize,
    /// How many of the sequence's tokens came before them.
    pub position: usize,
    /// The most tokens that the sequence can have.
    pub capacity: usize,
    pub state: &'a mut SequenceState<B>,
}

/// The next tokens of several sequences, as the rows of one batch.
pub struct Batch<'a, B: Backend> {
    pub segments: Vec<Segment<'a, B>>,
    /// The rotary cosines and sines of its rows, for each table that a layer has needed.
    pub cos_sin: BTreeMap<usize, B::Tensor>,
}

impl<'a, B: Backend> Batch<'a, B> {
    pub fn new(segments: Vec<Segment<'a, B>>) -> Self {
        Self {
            segments,
            cos_sin: BTreeMap::new(),
        }
    }

    /// The position of each row in its sequence.
    pub fn positions(&self) -> Vec<u32> {
        let positions = self
            .segments
            .iter()
            .flat_map(|segment| segment.position..segment.position + segment.rows);
        positions.map(|position| position as u32).collect()
    }

    /// A span for each sequence, over what `pick` takes from its state in this layer. `start` makes a first state, for
    /// a given capacity.
    pub fn spans<State>(
        &mut self,
        layer: usize,
        start: impl Fn(usize) -> Result<LayerState<B>>,
        pick: impl Fn(&mut LayerState<B>) -> Option<&mut State>,
    ) -> Result<Vec<Span<'_, State>>> {
        let mut spans = Vec::with_capacity(self.segments.len());
        for segment in &mut self.segments {
            let state = match segment.state.entry(layer) {
                std::collections::btree_map::Entry::Occupied(entry) => entry.into_mut(),
                std::collections::btree_map::Entry::Vacant(entry) => {
                    entry.insert(start(segment.capacity)?)
                }
            };
            let state = pick(state).expect("a layer keeps one kind of state");
            spans.push(Span {
                rows: segment.rows,
                position: segment.position,
                state,
            });
        }
        Ok(spans)
    }

    /// Drops this layer's state of each sequence that has no more tokens, so that the next layer can use its memory.
    pub fn finish_layer(&mut self, layer: usize) {
        for segment in &mut self.segments {
            if segment.position + segment.rows == segment.capacity {
                segment.state.remove(&layer);
            }
        }
    }
}

/// The device's operations, each followed by the rounding of the precision being imitated, if there is one.
pub struct Ops<B> {
    pub backend: B,
    pub rounding: Option<Dtype>,
    /// 1, unless a variant scales the adapter wrongly.
    pub adapter_gain: f32,
}

impl<B: Backend> Ops<B> {
    pub fn round(&self, x: &mut B::Tensor) -> Result<()> {
        match self.rounding {
            None => Ok(()),
            // Another float32 engine sums in another order. Moving each value by its last bit imitates that, since
            // every later rounding then falls otherwise.
            Some(Dtype::F32) => self.backend.scale(x, 1.0f32.next_up()),
            Some(dtype) => self.backend.round(x, dtype),
        }
    }

    pub fn rounded(&self, mut x: B::Tensor) -> Result<B::Tensor> {
        self.round(&mut x).map(|()| x)
    }

    pub fn linear(&self, x: &B::Tensor, layer: &Linear<B>) -> Result<B::Tensor> {
        self.linears(x, [layer]).map(|[out]| out)
    }

    /// An adapter's update is computed apart and added, as PEFT does; merging it would round the weights.
    pub fn linears<const N: usize>(
        &self,
        x: &B::Tensor,
        layers: [&Linear<B>; N],
    ) -> Result<[B::Tensor; N]> {
        let backend = &self.backend;
        let mut outs = backend.linears(
            x,
            &layers.map(|layer| (&layer.weights, layer.bias.as_ref())),
        )?;
        for (out, layer) in outs.iter_mut().zip(layers) {
            self.round(out)?;
            if let Some(lora) = &layer.lora {
                let update = backend.linear(&backend.linear(x, &lora.a, None)?, &lora.b, None)?;
                backend.add(out, &update, lora.scale * self.adapter_gain)?;
                self.round(out)?;
            }
        }
        Ok(outs
            .try_into()
            .unwrap_or_else(|_| unreachable!("a back end returns a tensor for each layer")))
    }

    /// Multiplies `x` by a variant's factor, if it has one.
    pub fn scale(&self, x: &mut B::Tensor, factor: Option<f32>) -> Result<()> {
        factor.map_or(Ok(()), |factor| self.backend.scale(x, factor))
    }

    /// `x ← x + y`.
    pub fn add(&self, x: &mut B::Tensor, y: &B::Tensor) -> Result<()> {
        self.backend.add(x, y, 1.0)?;
        self.round(x)
    }

    /// `x f(gate)`.
    pub fn gated(&self, mut x: B::Tensor, gate: &B::Tensor, f: Activation) -> Result<B::Tensor> {
        self.backend.gate(&mut x, gate, f)?;
        self.rounded(x)
    }
}
