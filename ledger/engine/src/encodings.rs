//! The ways in which safetensors files hold quantised weights. Each is one file that maps its tensors to a
//! [`ledger_kernels::Format`], and does no arithmetic.
//!
//! The lists of excluded layers are not needed: a layer's tensors show whether it is quantised, and a tensor that is
//! left over is refused.
//!
//! - A layer's tensors show whether it is quantised, so the lists of excluded layers are not read. Any unknown option
//!   in `quantization_config` is refused, as are rotations, sparsity and a quantised KV cache.
//! - A row and a group must be multiples of 8 inputs. Groups that `g_idx` scatters decode more slowly.

mod awq;
mod compressed_tensors;
mod fp4;
mod fp8;
mod gptq;
mod integers;
mod quark;

use std::cell::RefCell;

use ledger_kernels::{Format, Weights};

use crate::checkpoint::{Checkpoint, Tensor};
use crate::config::Config;
use crate::error::{EngineError, Result};

type Method = fn(&Config) -> Result<Quantisation>;

/// By `quant_method`.
const METHODS: &[(&str, Method)] = &[
    ("awq", awq::read),
    ("compressed-tensors", compressed_tensors::read),
    ("fp8", fp8::read),
    ("gptq", gptq::read),
    ("mxfp4", fp4::read_gpt_oss),
    ("quark", quark::read),
];

/// Options of any method that only say which layers were quantised.
const EXCLUSIONS: &[&str] = &[
    "modules_to_not_convert",
    "ignored_layers",
    "ignore",
    "exclude",
];

/// How a checkpoint is quantised.
pub struct Quantisation {
    /// Its `quant_method`, or `gguf`.
    pub method: String,
    /// The type to which other engines may round a linear layer's input, with this checkpoint. This one never does.
    pub activations: Option<&'static str>,
    schemes: Vec<Box<dyn Scheme>>,
}

/// One layout of a layer's tensors.
trait Scheme {
    /// The layer's weights; `None` if they are not stored in this way.
    fn open<'a>(&self, layer: &StoredLayer<'a>) -> Result<Option<Weights<'a>>>;
}

impl Quantisation {
    fn new(activations: Option<&'static str>, schemes: Vec<Box<dyn Scheme>>) -> Self {
        Self {
            method: String::new(),
            activations,
            schemes,
        }
    }

    /// A GGUF file's tensors say their own types. llama.cpp rounds the inputs of quantised ones to 8 bits.
    pub(crate) fn of_gguf() -> Self {
        Self {
            method: "gguf".to_owned(),
            ..Self::new(Some("int8"), Vec::new())
        }
    }

    /// Reads `quantization_config`, and refuses any option in it that is not known.
    pub(crate) fn read(model: &Config) -> Result<Option<Self>> {
        let Some(config) = model.section("quantization_config")? else {
            return Ok(None);
        };
        let method: String = config.need("quant_method")?;
        let Some((_, read)) = METHODS.iter().find(|(known, _)| *known == method) else {
            let known: Vec<&str> = METHODS.iter().map(|(name, _)| *name).collect();
            let what = format!(
                "quantization_config.quant_method = {method:?} (not one of {})",
                known.join(", ")
            );
            return Err(EngineError::unsupported(config.path(), what));
        };
        let quantisation = read(&config)?;
        config.allow(EXCLUSIONS);
        config.refuse_unread()?;
        Ok(Some(Self {
            method,
            ..quantisation
        }))
    }

    /// The layer's weights, if they are quantised. With several schemes, a fault counts only if none fits.
    pub(crate) fn open<'a>(&self, layer: &StoredLayer<'a>) -> Result<Option<Weights<'a>>> {
        let mut outcome = Ok(None);
        for scheme in &self.schemes {
            match scheme.open(layer) {
                Ok(Some(weights)) => {
                    // These only say how another engine would round the layer's input.
                    for part in ["input_scale", "input_global_scale", "input_zero_point"] {
                        layer.checkpoint.skip(&layer.name(part));
                    }
                    return Ok(Some(weights));
                }
                Err(error) if outcome.is_ok() => outcome = Err(error),
                _ => {}
            }
        }
        outcome
    }
}

/// The tensors of one linear layer, or of one stack of experts. It remembers which were taken.
pub(crate) struct StoredLayer<'a> {
    checkpoint: &'a Checkpoint,
    /// What the names of its tensors start with.
    prefix: String,
    /// The dimensions before the inputs: the outputs, or the experts and each one's outputs.
    rows: Vec<usize>,
    inputs: usize,
    taken: RefCell<Vec<Tensor<'a>>>,
}

impl<'a> StoredLayer<'a> {
    pub fn new(
        checkpoint: &'a Checkpoint,
        prefix: String,
        rows: Vec<usize>,
        inputs: usize,
    ) -> Self {
        Self {
            checkpoint,
            prefix,
            rows,
            inputs,
            taken: RefCell::default(),
        }
    }

    pub fn into_taken(self) -> Vec<Tensor<'a>> {
        self.taken.into_inner()
    }

    fn name(&self, part: &str) -> String {
        format!("{}{part}", self.prefix)
    }

    fn outputs(&self) -> usize {
        self.rows.iter().product()
    }

    fn shape(&self) -> [usize; 2] {
        [self.outputs(), self.inputs]
    }

    fn find(&self, part: &str) -> Option<Tensor<'a>> {
        self.checkpoint.find(&self.name(part))
    }

    /// Whether the layer has this part, with the type that safetensors calls `dtype`.
    fn has(&self, part: &str, dtype: &str) -> bool {
        self.find(part).is_some_and(|tensor| tensor.is(dtype))
    }

    fn take(&self, part: &str, shape: &[usize]) -> Result<Tensor<'a>> {
        let tensor = self.checkpoint.take(&self.name(part), shape)?;
        self.taken.borrow_mut().push(tensor);
        Ok(tensor)
    }

    /// A part that has these further dimensions for each output.
    fn take_rows(&self, part: &str, each: &[usize]) -> Result<Tensor<'a>> {
        self.take(part, &[&self.rows, each].concat())
    }

    /// The size of a group of inputs, where `None` is the whole row.
    fn group(&self, size: Option<usize>) -> Result<usize> {
        let group = size.unwrap_or(self.inputs);
        if self.inputs.is_multiple_of(Format::STEP) && group.is_multiple_of(Format::STEP) {
            return Ok(group);
        }
        Err(self.refuse(&format!(
            "{} inputs in groups of {group} (not multiples of {})",
            self.inputs,
            Format::STEP
        )))
    }

    fn refuse(&self, what: &str) -> EngineError {
        let layer = self.prefix.trim_end_matches(['.', '_']);
        EngineError::unsupported(
            self.checkpoint.path(),
            format!("the quantised layer {layer}, with {what},"),
        )
    }
}

/// The little-endian integer of `size` bytes at `index`.
fn item(bytes: &[u8], size: usize, index: usize) -> u32 {
    let mut word = [0; 4];
    word[..size].copy_from_slice(&bytes[index * size..][..size]);
    u32::from_le_bytes(word)
}
