//! Moves a part of a model from its files to the device.

use std::collections::HashMap;

use ledger_kernels::Backend;

use crate::error::Result;
use crate::files::{Reader, StoredLinear};
use crate::spec::{self, Form, Tensors, Vector};

/// A linear layer on the device.
pub struct Linear<B: Backend> {
    pub weights: B::Matrix,
    pub bias: Option<B::Tensor>,
    pub lora: Option<Lora<B>>,
}

/// Adds `scale B A x`.
pub struct Lora<B: Backend> {
    pub a: B::Matrix,
    pub b: B::Matrix,
    pub scale: f32,
}

impl<B: Backend> Linear<B> {
    pub fn load(backend: &B, stored: &StoredLinear<'_>) -> Result<Self> {
        let bias = stored
            .bias
            .as_ref()
            .map(|bias| backend.tensor(bias, bias.len()))
            .transpose()?;
        let lora = match &stored.lora {
            Some(([a, b], scale)) => Some(Lora {
                a: backend.matrix(a)?,
                b: backend.matrix(b)?,
                scale: *scale,
            }),
            None => None,
        };
        Ok(Self {
            weights: backend.matrix(&stored.weights)?,
            bias,
            lora,
        })
    }
}

/// The tensors of one layer, or of the last norm, by name.
pub struct Loaded<B: Backend> {
    linears: HashMap<String, Linear<B>>,
    vectors: HashMap<String, B::Tensor>,
    on_host: HashMap<String, Vec<f32>>,
}

impl<B: Backend> Loaded<B> {
    pub fn load(backend: &B, reader: Reader<'_>, tensors: &Tensors<'_>) -> Result<Self> {
        let mut loaded = Self {
            linears: HashMap::new(),
            vectors: HashMap::new(),
            on_host: HashMap::new(),
        };
        for &layer in &tensors.linears {
            loaded.linears.insert(
                layer.name.clone(),
                Linear::load(backend, &reader.linear(layer)?)?,
            );
        }
        for &vector in &tensors.vectors {
            let (name, values) = (vector.name.clone(), reader.vector(vector)?);
            if vector.form == Form::OnHost {
                loaded.on_host.insert(name, values);
            } else {
                loaded
                    .vectors
                    .insert(name, backend.tensor(&values, vector.len)?);
            }
        }
        Ok(loaded)
    }

    pub fn linear(&self, layer: &spec::Linear) -> &Linear<B> {
        &self.linears[&layer.name]
    }

    pub fn vector(&self, vector: &Vector) -> &B::Tensor {
        &self.vectors[&vector.name]
    }

    pub fn on_host(&self, vector: &Vector) -> &[f32] {
        &self.on_host[&vector.name]
    }
}
