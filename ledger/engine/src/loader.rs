//! Moves a checkpoint's tensors to the device, as the layers of a model ask for them.

use std::rc::Rc;

use ledger_kernels::{Backend, Dtype, Weights};
use ledger_schemas::Progress;

use crate::adapter::Adapter;
use crate::checkpoint::{Checkpoint, Stored};
use crate::error::{EngineError, Result};
use crate::layers::{Linear, Lora};

pub struct Loader<'a, B> {
    pub backend: &'a B,
    pub checkpoint: &'a Checkpoint,
    pub adapter: Option<&'a Adapter>,
    /// The precision being imitated, to which weights are rounded too.
    pub rounding: Option<Dtype>,
    pub progress: &'a dyn Progress,
}

impl<B: Backend> Loader<'_, B> {
    /// The values of a small tensor.
    pub fn values(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let rounding = self.rounding.unwrap_or(Dtype::F32);
        Ok(self
            .checkpoint
            .take(name, shape)?
            .values()
            .map(|value| rounding.round(value))
            .collect())
    }

    /// `values` as a tensor of one row.
    pub fn row(&self, values: &[f32]) -> Result<B::Tensor> {
        Ok(self.backend.tensor(values, values.len())?)
    }

    pub fn vector(&self, name: &str, len: usize) -> Result<B::Tensor> {
        self.row(&self.values(name, &[len])?)
    }

    fn upload(&self, stored: &Stored<'_>, outputs: usize, inputs: usize) -> Result<B::Matrix> {
        if let Some(dtype) = self.rounding.filter(|&dtype| dtype != stored.dtype) {
            return self.upload(
                &Stored {
                    dtype,
                    bytes: dtype.encode(stored.values()).into(),
                },
                outputs,
                inputs,
            );
        }
        let matrix = self.backend.matrix(Weights {
            outputs,
            inputs,
            dtype: stored.dtype,
            bytes: &stored.bytes,
        })?;
        self.checkpoint.release();
        Ok(matrix)
    }

    /// The weight of `layer`, stored `[outputs, inputs]`.
    pub fn matrix(&self, layer: &str, outputs: usize, inputs: usize) -> Result<Rc<B::Matrix>> {
        let name = format!("{layer}.weight");
        let matrix = self.upload(
            &self.checkpoint.take(&name, &[outputs, inputs])?,
            outputs,
            inputs,
        )?;
        self.progress.advance(self.checkpoint.bytes_of(&name));
        Ok(Rc::new(matrix))
    }

    pub fn linear(
        &self,
        layer: &str,
        outputs: usize,
        inputs: usize,
        has_bias: bool,
    ) -> Result<Linear<B>> {
        self.around(
            self.matrix(layer, outputs, inputs)?,
            layer,
            outputs,
            inputs,
            has_bias,
        )
    }

    /// GPT-2's linear layer, whose weight is stored `[inputs, outputs]`.
    pub fn conv1d(&self, layer: &str, outputs: usize, inputs: usize) -> Result<Linear<B>> {
        let name = format!("{layer}.weight");
        let weight = self.upload(
            &self
                .checkpoint
                .take(&name, &[inputs, outputs])?
                .transposed(inputs),
            outputs,
            inputs,
        )?;
        self.progress.advance(self.checkpoint.bytes_of(&name));
        self.around(Rc::new(weight), layer, outputs, inputs, true)
    }

    /// The embedding table and the head, which share one matrix if they are tied.
    pub fn ends(
        &self,
        table: &str,
        vocabulary: usize,
        hidden: usize,
        tied: bool,
    ) -> Result<(Rc<B::Matrix>, Linear<B>)> {
        let stored = |layer: &str| {
            self.checkpoint
                .take(&format!("{layer}.weight"), &[vocabulary, hidden])
        };
        let has = |layer: &str| self.checkpoint.shape(&format!("{layer}.weight")).is_some();
        if tied && has(table) && has("lm_head") && stored(table)? != stored("lm_head")? {
            // Engines disagree about which of the two to use.
            let cause = "tie_word_embeddings is on, but lm_head.weight differs from the embeddings";
            return Err(EngineError::file(self.checkpoint.path(), cause));
        }
        let embedding = self.matrix(
            if tied && has("lm_head") {
                "lm_head"
            } else {
                table
            },
            vocabulary,
            hidden,
        )?;
        let weight = if tied {
            Rc::clone(&embedding)
        } else {
            self.matrix("lm_head", vocabulary, hidden)?
        };
        Ok((
            embedding,
            self.around(weight, "lm_head", vocabulary, hidden, false)?,
        ))
    }

    fn around(
        &self,
        weight: Rc<B::Matrix>,
        layer: &str,
        outputs: usize,
        inputs: usize,
        has_bias: bool,
    ) -> Result<Linear<B>> {
        let bias = has_bias
            .then(|| self.vector(&format!("{layer}.bias"), outputs))
            .transpose()?;
        let Some((adapter, (rank, scale))) = self
            .adapter
            .and_then(|adapter| Some((adapter, adapter.update(layer)?)))
        else {
            return Ok(Linear {
                weight,
                bias,
                lora: None,
            });
        };
        let factor = |name: &str, outputs, inputs| {
            self.upload(
                &adapter
                    .tensors
                    .take(&format!("{layer}.{name}.weight"), &[outputs, inputs])?,
                outputs,
                inputs,
            )
        };
        let lora = Lora {
            a: factor("lora_A", rank, inputs)?,
            b: factor("lora_B", outputs, rank)?,
            scale,
        };
        Ok(Linear {
            weight,
            bias,
            lora: Some(lora),
        })
    }
}
