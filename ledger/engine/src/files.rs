//! Finds the tensors that a [`Spec`] names, in a checkpoint and its adapter. Nothing here touches a device.

use std::rc::Rc;
use std::sync::Arc;

use ledger_kernels::{Dtype, Encoding, Weights, exponentiate};

use crate::adapter::{Adapter, Update};
use crate::checkpoint::{Checkpoint, released_with};
use crate::encodings::{Quantisation, StoredLayer};
use crate::error::{EngineError, Result};
use crate::spec::{Form, Linear, Spec, Stack, Storage, Tensors, Vector};
use crate::variant::{Faults, QuantisedWeights};

/// The rows of two matrices that are compared before their pages are given back.
const COMPARED_AT_ONCE: usize = 256;

/// A model's description, with the files that hold its weights.
#[derive(Clone)]
pub struct Files {
    pub spec: Spec,
    /// None, unless a variant was planted.
    pub faults: Faults,
    pub checkpoint: Rc<Checkpoint>,
    pub quantisation: Option<Rc<Quantisation>>,
    pub adapter: Option<Rc<Adapter>>,
}

/// What a package computes, for an engine that already holds its weights.
pub struct Planted(pub(crate) Rc<Files>);

/// A linear layer in its files.
pub struct StoredLinear<'a> {
    pub weights: Weights<'a>,
    pub bias: Option<Vec<f32>>,
    /// A, B and the scale of an adapter's update.
    pub lora: Option<([Weights<'a>; 2], f32)>,
}

impl StoredLinear<'_> {
    /// The memory that it takes on a device.
    pub fn held_bytes(&self) -> usize {
        let factors = self.lora.iter().flat_map(|(factors, _)| factors);
        let bias = self.bias.as_deref().map_or(0, size_of_val);
        self.weights.held_bytes() + factors.map(Weights::held_bytes).sum::<usize>() + bias
    }
}

/// Reads from [`Files`], and rounds every weight to the precision that is being imitated, if there is one.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub files: &'a Files,
    pub rounding: Option<Dtype>,
}

impl Files {
    pub fn new(spec: Spec, checkpoint: Checkpoint, quantisation: Option<Quantisation>) -> Self {
        Self {
            spec,
            faults: Faults::default(),
            checkpoint: Rc::new(checkpoint),
            quantisation: quantisation.map(Rc::new),
            adapter: None,
        }
    }

    /// Checks that every tensor is there in its shape and type, and that none is left over.
    pub fn check(&self) -> Result<()> {
        let (spec, reader) = (
            &self.spec,
            Reader {
                files: self,
                rounding: None,
            },
        );
        self.check_tie(reader)?;
        reader.embedding()?;
        reader.head()?;
        let mut ends = Tensors {
            linears: spec.positions.iter().collect(),
            ..Tensors::default()
        };
        ends.add_norm(&spec.norm);
        for tensors in spec
            .layers
            .iter()
            .map(|layer| layer.tensors())
            .chain([ends])
        {
            for linear in tensors.linears {
                reader.linear(linear)?;
            }
            for vector in tensors.vectors {
                reader.vector(vector)?;
            }
        }
        if let Some(name) = self.checkpoint.left_over(&spec.skipped) {
            let what = format!("the tensor {name}, for which the options leave no place,");
            return Err(EngineError::unsupported(self.checkpoint.path(), what));
        }
        self.adapter.as_deref().map_or(Ok(()), Adapter::check_used)
    }

    fn has_weight(&self, layer: &Linear) -> bool {
        self.checkpoint
            .find(&format!("{}.weight", layer.name))
            .is_some()
    }

    /// A tied matrix may be stored twice. If the two differ, engines disagree about which to use.
    fn check_tie(&self, reader: Reader<'_>) -> Result<()> {
        let Spec {
            embedding,
            head,
            tied,
            ..
        } = &self.spec;
        if !(*tied && self.has_weight(embedding) && self.has_weight(head)) {
            return Ok(());
        }
        let matrices = [reader.matrix(embedding)?, reader.matrix(head)?];
        let mut rows = matrices.each_ref().map(Weights::blank_row);
        for output in 0..head.outputs {
            for (matrix, row) in matrices.iter().zip(&mut rows) {
                (matrix.read)(output, row);
                if output % COMPARED_AT_ONCE == 0 || output + 1 == head.outputs {
                    (matrix.release)();
                }
            }
            if matrices[0].encoding != matrices[1].encoding || rows[0] != rows[1] {
                let cause =
                    "tie_word_embeddings is on, but lm_head.weight differs from the embeddings";
                return Err(EngineError::file(self.checkpoint.path(), cause));
            }
        }
        Ok(())
    }
}

impl<'a> Reader<'a> {
    fn rounded(self, weights: Weights<'a>) -> Weights<'a> {
        match self.rounding {
            None | Some(Dtype::F32) => weights,
            Some(dtype) => weights.rounded(dtype),
        }
    }

    pub fn round(self, value: f32) -> f32 {
        self.rounding.map_or(value, |dtype| dtype.round(value))
    }

    /// The table of embeddings. A tied one may be stored under either of its names.
    pub fn embedding(self) -> Result<Weights<'a>> {
        let Spec {
            embedding,
            head,
            tied,
            ..
        } = &self.files.spec;
        let table = if *tied && self.files.has_weight(head) {
            head
        } else {
            embedding
        };
        self.planted(
            table,
            |fault| if *tied { fault.head } else { fault.embedding },
        )
    }

    pub fn head(self) -> Result<StoredLinear<'a>> {
        let Spec { head, tied, .. } = &self.files.spec;
        let weights = if *tied {
            self.embedding()?
        } else {
            self.planted(head, |fault| fault.head)?
        };
        Ok(StoredLinear {
            weights,
            bias: None,
            lora: self.lora(head)?,
        })
    }

    pub fn linear(self, layer: &Linear) -> Result<StoredLinear<'a>> {
        Ok(StoredLinear {
            weights: self.planted(layer, |_| true)?,
            bias: self.bias(layer)?,
            lora: self.lora(layer)?,
        })
    }

    pub fn matrix(self, layer: &Linear) -> Result<Weights<'a>> {
        Ok(self.rounded(self.stored(layer)?))
    }

    /// The same, but quantised if a planted fault `reaches` this matrix.
    fn planted(
        self,
        layer: &Linear,
        reaches: impl Fn(&QuantisedWeights) -> bool,
    ) -> Result<Weights<'a>> {
        match self.files.faults.weights.filter(reaches) {
            Some(fault) => Ok(self.rounded(fault.quantiser.weights(self.stored(layer)?))),
            None => self.matrix(layer),
        }
    }

    fn stored(self, layer: &Linear) -> Result<Weights<'a>> {
        if let Storage::Stacked(stack) = &layer.storage
            && let Some(weights) = self.out_of_stack(layer, stack)?
        {
            return Ok(weights);
        }
        let (checkpoint, shape) = (&self.files.checkpoint, [layer.outputs, layer.inputs]);
        let name = format!("{}.weight", layer.name);
        let weights = if let Storage::ByInput = layer.storage {
            let tensor = checkpoint.take(&name, &[layer.inputs, layer.outputs])?;
            released_with(
                Weights::transposed(shape, tensor.dtype()?, tensor.bytes()),
                vec![tensor],
            )
        } else if let Some(weights) = self.quantised(
            format!("{}.", layer.name),
            vec![layer.outputs],
            layer.inputs,
        )? {
            self.skip_zero_bias(layer)?;
            weights
        } else {
            checkpoint.take(&name, &shape)?.matrix(shape)?
        };
        Ok(weights)
    }

    /// The quantised matrix whose tensors' names start with `prefix`, if there is one.
    fn quantised(
        self,
        prefix: String,
        rows: Vec<usize>,
        inputs: usize,
    ) -> Result<Option<Weights<'a>>> {
        let Some(quantisation) = &self.files.quantisation else {
            return Ok(None);
        };
        let layer = StoredLayer::new(&self.files.checkpoint, prefix, rows, inputs);
        let weights = quantisation.open(&layer)?;
        Ok(weights.map(|weights| released_with(weights, layer.into_taken())))
    }

    /// Some quantisers save a bias of zeros for a layer that has none.
    fn skip_zero_bias(self, layer: &Linear) -> Result<()> {
        let name = format!("{}.bias", layer.name);
        if let Some(bias) = self.files.checkpoint.find(&name)
            && bias.shape() == [layer.outputs]
            && bias.values()?.iter().all(|&value| value == 0.0)
        {
            self.files.checkpoint.skip(&name);
        }
        Ok(())
    }

    /// One expert's matrix, if the checkpoint stacks its experts.
    fn out_of_stack(self, layer: &Linear, stack: &Stack) -> Result<Option<Weights<'a>>> {
        let &Stack {
            experts,
            expert,
            outputs,
            first,
            step,
            ..
        } = stack;
        let (checkpoint, inputs) = (&self.files.checkpoint, layer.inputs);
        let (weights, first) = if let Some(all) =
            self.quantised(format!("{}_", stack.tensor), vec![experts, outputs], inputs)?
        {
            (all, expert * outputs + first)
        } else if checkpoint.find(&stack.tensor).is_none() {
            return Ok(None);
        } else if stack.by_input {
            let tensor = checkpoint.take(&stack.tensor, &[experts, inputs, outputs])?;
            let own = Weights::transposed([outputs, inputs], tensor.dtype()?, tensor.slab(expert));
            (released_with(own, vec![tensor]), first)
        } else {
            let tensor = checkpoint.take(&stack.tensor, &[experts, outputs, inputs])?;
            (
                tensor.matrix([experts * outputs, inputs])?,
                expert * outputs + first,
            )
        };
        Ok(Some(weights.select(layer.outputs, move |output| {
            first + output * step
        })))
    }

    fn bias(self, layer: &Linear) -> Result<Option<Vec<f32>>> {
        if !layer.has_bias {
            return Ok(None);
        }
        let checkpoint = &self.files.checkpoint;
        let values: Vec<f32> = match &layer.storage {
            Storage::Stacked(stack) => {
                let shape = [stack.experts, stack.outputs];
                let all = checkpoint
                    .take(&format!("{}_bias", stack.tensor), &shape)?
                    .matrix(shape)?;
                all.values(stack.expert)
                    .into_iter()
                    .skip(stack.first)
                    .step_by(stack.step)
                    .take(layer.outputs)
                    .collect()
            }
            _ => checkpoint
                .take(&format!("{}.bias", layer.name), &[layer.outputs])?
                .values()?,
        };
        Ok(Some(
            values.into_iter().map(|value| self.round(value)).collect(),
        ))
    }

    fn lora(self, layer: &Linear) -> Result<Option<([Weights<'a>; 2], f32)>> {
        let Some(adapter) = &self.files.adapter else {
            return Ok(None);
        };
        let factor = |module: &str, name: &str, shape: [usize; 2]| {
            adapter
                .tensors
                .take(&format!("{module}.{name}.weight"), &shape)?
                .matrix(shape)
        };
        let (a, b, scale) = if let Some(Update {
            module,
            rank,
            scale,
        }) = adapter.update(&layer.name)
        {
            let a = factor(&module, "lora_A", [rank, layer.inputs])?;
            (a, factor(&module, "lora_B", [layer.outputs, rank])?, scale)
        } else if let Storage::Stacked(stack) = &layer.storage
            && let Some(Update {
                module,
                rank,
                scale,
            }) = adapter.update_of_stack(stack, layer.inputs)
        {
            // A is (experts, rank, inputs), and B is (outputs, rank, experts).
            let &Stack {
                experts,
                expert,
                outputs,
                first,
                step,
                ..
            } = stack;
            let all_a = factor(&module, "lora_A", [experts * rank, layer.inputs])?;
            let all_b = factor(&module, "lora_B", [outputs, rank * experts])?;
            let release = Arc::clone(&all_b.release);
            let b = Weights::new(
                [layer.outputs, rank],
                Encoding::Plain(Dtype::F32),
                move |output, row| {
                    let own = all_b
                        .values(first + output * step)
                        .into_iter()
                        .skip(expert)
                        .step_by(experts);
                    row.bytes = Dtype::F32.encode(own);
                },
            );
            (
                all_a.select(rank, move |row| expert * rank + row),
                Weights { release, ..b },
                scale,
            )
        } else {
            return Ok(None);
        };
        Ok(Some(([self.rounded(a), self.rounded(b)], scale)))
    }

    /// The values of a small tensor, in rows of its length.
    pub fn vector(self, vector: &Vector) -> Result<Vec<f32>> {
        let shape = match vector.form {
            Form::Taps(taps) => vec![vector.len, 1, taps],
            _ => vec![vector.len],
        };
        let stored = self.files.checkpoint.take(&vector.name, &shape)?.values()?;
        let mut values: Vec<f32> = stored.iter().map(|&value| self.round(value)).collect();
        match vector.form {
            Form::AsStored => {}
            Form::OnHost => return Ok(stored),
            Form::PlusOne => values.iter_mut().for_each(|value| *value += 1.0),
            Form::NegativeExp => {
                exponentiate(&mut values);
                values.iter_mut().for_each(|value| *value = -*value);
            }
            Form::Taps(taps) => {
                values = (0..taps)
                    .flat_map(|tap| values[tap..].iter().step_by(taps).copied())
                    .collect();
            }
        }
        Ok(values)
    }
}
