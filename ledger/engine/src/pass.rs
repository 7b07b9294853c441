//! One trip of some tokens through a model, and what each sequence remembers between trips.

use std::collections::btree_map::{BTreeMap, Entry};

use ledger_kernels::{Activation, Attention, Backend, Dtype, Result, Span};

use crate::layers::Linear;

/// What a model remembers of one sequence. Each layer adds its part when it first needs it.
pub struct Memory<B: Backend> {
    /// How many tokens have gone through.
    pub position: usize,
    capacity: usize,
    caches: BTreeMap<usize, B::Cache>,
    states: BTreeMap<(usize, State), B::Tensor>,
}

impl<B: Backend> Memory<B> {
    /// For a sequence of at most `capacity` tokens.
    pub fn new(capacity: usize) -> Self {
        Self {
            position: 0,
            capacity,
            caches: BTreeMap::new(),
            states: BTreeMap::new(),
        }
    }
}

/// The two things that a recurrent layer carries.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Convolution,
    Delta,
}

/// The next tokens of several sequences, as the rows of one batch.
pub struct Batch<'a, B: Backend> {
    pub tokens: Vec<u32>,
    /// For each sequence in turn, how many rows it has.
    pub parts: Vec<(usize, &'a mut Memory<B>)>,
}

fn slot<K: Ord, V>(
    map: &mut BTreeMap<K, V>,
    key: K,
    make: impl FnOnce() -> Result<V>,
) -> Result<&mut V> {
    Ok(match map.entry(key) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(make()?),
    })
}

impl<B: Backend> Batch<'_, B> {
    /// The position of each row in its sequence.
    pub fn positions(&self) -> Vec<u32> {
        self.parts
            .iter()
            .flat_map(|(rows, memory)| memory.position as u32..(memory.position + rows) as u32)
            .collect()
    }

    pub fn caches(
        &mut self,
        backend: &B,
        layer: usize,
        shape: &Attention,
    ) -> Result<Vec<Span<'_, B::Cache>>> {
        let spans = self.parts.iter_mut().map(|(rows, memory)| {
            let state = slot(&mut memory.caches, layer, || {
                backend.cache(shape, memory.capacity)
            })?;
            Ok(Span {
                rows: *rows,
                position: memory.position,
                state,
            })
        });
        spans.collect()
    }

    pub fn states(
        &mut self,
        backend: &B,
        key: (usize, State),
        shape: [usize; 2],
    ) -> Result<Vec<Span<'_, B::Tensor>>> {
        let spans = self.parts.iter_mut().map(|(rows, memory)| {
            let state = slot(&mut memory.states, key, || {
                backend.zeros(shape[0], shape[1])
            })?;
            Ok(Span {
                rows: *rows,
                position: memory.position,
                state,
            })
        });
        spans.collect()
    }
}

/// The device's operations, each followed by the rounding of the precision being imitated, if there is one.
pub struct Ops<B> {
    pub backend: B,
    pub rounding: Option<Dtype>,
}

impl<B: Backend> Ops<B> {
    pub fn round(&self, x: &mut B::Tensor) -> Result<()> {
        self.rounding
            .map_or(Ok(()), |dtype| self.backend.round(x, dtype))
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
        let mut outs = self.backend.linears(
            x,
            &layers.map(|layer| (&*layer.weight, layer.bias.as_ref())),
        )?;
        for (out, layer) in outs.iter_mut().zip(layers) {
            self.round(out)?;
            if let Some(lora) = &layer.lora {
                let update =
                    self.backend
                        .linear(&self.backend.linear(x, &lora.a, None)?, &lora.b, None)?;
                self.backend.add(out, &update, lora.scale)?;
                self.round(out)?;
            }
        }
        Ok(outs
            .try_into()
            .unwrap_or_else(|_| unreachable!("a back end returns a tensor for each layer")))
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
