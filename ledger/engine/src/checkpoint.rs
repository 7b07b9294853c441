//! Tensors on disk, under the names that transformers gives them.

pub mod gguf;
mod safetensors;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ledger_kernels::ggml::BlockType;
use ledger_kernels::{Dtype, Weights};
use memmap2::Mmap;

pub use self::safetensors::{INDEX, SINGLE, weight_files};
use crate::error::{At, EngineError, Result};

/// What wrappers and model classes put before the name of a layer, in the order in which they are removed.
const PREFIXES: [&str; 6] = [
    "base_model.model.",
    "model.",
    "language_model.",
    "model.",
    "transformer.",
    "gpt_neox.",
];

/// Modules that files name otherwise than the models of transformers now do.
const OLDER_NAMES: [(&str, &str); 5] = [
    ("embed_out", "lm_head"),
    ("block_sparse_moe", "mlp"),
    ("w1", "gate_proj"),
    ("w2", "down_proj"),
    ("w3", "up_proj"),
];

/// How the names start of tensors that text never reaches.
const NOT_FOR_TEXT: [&str; 4] = ["visual.", "mtp.", "vision_tower.", "multi_modal_projector."];

/// How the names end of the tables that older releases saved.
const OLD_TABLES: [&str; 5] = [
    ".rotary_emb.inv_freq",
    ".attn.bias",
    ".attn.masked_bias",
    ".attention.bias",
    ".attention.masked_bias",
];

/// How far around a page that is read the system may map others.
const MAPPED_AROUND: usize = 2 << 20;

/// A tensor's name without what differs between a checkpoint, its text-only form and its adapters.
fn short_name(name: &str) -> String {
    let name = PREFIXES.iter().fold(name, |name, prefix| {
        name.strip_prefix(prefix).unwrap_or(name)
    });
    renamed(name, &OLDER_NAMES)
}

/// `name` with each of its parts that is in `names` replaced.
fn renamed(name: &str, names: &[(&str, &str)]) -> String {
    let rename = |part| {
        names
            .iter()
            .find(|(from, _)| *from == part)
            .map_or(part, |(_, to)| *to)
    };
    name.split('.').map(rename).collect::<Vec<_>>().join(".")
}

#[derive(Clone)]
enum Kind {
    Float(Dtype),
    Blocks(&'static BlockType),
    /// By the file's name for it. It is an error only if the tensor is needed as floats.
    Other(String),
}

#[derive(Clone)]
struct Entry {
    /// As the file spells it.
    name: String,
    file: usize,
    bytes: Range<usize>,
    shape: Vec<usize>,
    kind: Kind,
    /// The length of a head, if llama.cpp interleaved the rows of its two halves.
    interleaved: Option<usize>,
}

/// The tensors of some files. It remembers which were taken, so that what is left over can be refused.
pub struct Checkpoint {
    path: PathBuf,
    files: Vec<(PathBuf, Mmap)>,
    entries: BTreeMap<String, Entry>,
    taken: RefCell<BTreeSet<String>>,
}

#[allow(unsafe_code)]
fn map(path: &Path) -> Result<Mmap> {
    let file = File::open(path).at(path)?;
    // SAFETY: the map is only read. As for every reader of these formats, the file must not be rewritten while the
    // model is in use.
    unsafe { Mmap::map(&file) }.at(path)
}

/// Gives back the pages of `range` that were read, so that a model is never in memory twice.
#[allow(unsafe_code)]
fn release(map: &Mmap, range: &Range<usize>) {
    let start = range.start.saturating_sub(MAPPED_AROUND);
    let len = map.len().min(range.end + MAPPED_AROUND) - start;
    // SAFETY: the map is a read-only view of a file, so a page that is needed again is read again.
    // It is only advice: if it is refused, more memory is used.
    #[cfg(unix)]
    let _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, len) };
}

impl Checkpoint {
    fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            files: Vec::new(),
            entries: BTreeMap::new(),
            taken: RefCell::default(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A tensor, which does not yet count as used.
    pub fn find(&self, name: &str) -> Option<Tensor<'_>> {
        let entry = self.entries.get(name)?;
        Some(Tensor {
            entry,
            file: &self.files[entry.file],
        })
    }

    /// A tensor that must be there, with this shape.
    pub fn take(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>> {
        let tensor = self
            .find(name)
            .ok_or_else(|| EngineError::file(&self.path, format!("no tensor is named {name}")))?;
        if tensor.shape() != shape {
            let cause = format!(
                "{} has the shape {:?}, but the model needs {shape:?}",
                tensor.name(),
                tensor.shape()
            );
            return Err(EngineError::file(&tensor.file.0, cause));
        }
        self.skip(name);
        Ok(tensor)
    }

    /// Counts a tensor as used, if it is there.
    pub fn skip(&self, name: &str) {
        if self.entries.contains_key(name) {
            self.taken.borrow_mut().insert(name.to_owned());
        }
    }

    pub fn any_taken(&self) -> bool {
        !self.taken.borrow().is_empty()
    }

    /// Whether any tensor is in one of llama.cpp's quantised types.
    pub fn has_blocks(&self) -> bool {
        self.entries
            .values()
            .any(|entry| matches!(entry.kind, Kind::Blocks(_)))
    }

    /// The first tensor that should have been taken and was not. Those whose names start as in `skipped` need not be.
    pub fn left_over(&self, skipped: &[String]) -> Option<&str> {
        let taken = self.taken.borrow();
        let is_needed = |name: &str| {
            let mut starts = NOT_FOR_TEXT
                .into_iter()
                .chain(skipped.iter().map(String::as_str));
            !starts.any(|start| name.starts_with(start))
                && !OLD_TABLES.iter().any(|end| name.ends_with(end))
        };
        let left = self
            .entries
            .iter()
            .find(|(name, _)| !taken.contains(*name) && is_needed(name));

        left.map(|(_, entry)| entry.name.as_str())
    }
}

/// One tensor of a checkpoint.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    entry: &'a Entry,
    file: &'a (PathBuf, Mmap),
}

impl<'a> Tensor<'a> {
    /// As its file spells it.
    pub fn name(self) -> &'a str {
        &self.entry.name
    }

    pub fn shape(self) -> &'a [usize] {
        &self.entry.shape
    }

    pub fn bytes(self) -> &'a [u8] {
        &self.file.1[self.entry.bytes.clone()]
    }

    /// Whether it has the type that safetensors calls `name`, which is not one of the floats.
    pub fn is(self, name: &str) -> bool {
        matches!(&self.entry.kind, Kind::Other(own) if own == name)
    }

    /// Its bytes, if it has one of these types.
    pub fn bytes_of(self, types: &[&str]) -> Result<&'a [u8]> {
        if types.iter().any(|name| self.is(name)) {
            Ok(self.bytes())
        } else {
            Err(self.refuse_type())
        }
    }

    /// Its type, if that is a float.
    pub fn dtype(self) -> Result<Dtype> {
        match self.entry.kind {
            Kind::Float(dtype) => Ok(dtype),
            _ => Err(self.refuse_type()),
        }
    }

    fn refuse_type(self) -> EngineError {
        let name = match &self.entry.kind {
            Kind::Float(dtype) => format!("{dtype:?}").to_uppercase(),
            Kind::Blocks(kind) => kind.name.to_owned(),
            Kind::Other(name) => name.clone(),
        };
        EngineError::unsupported(&self.file.0, format!("the type {name} of {}", self.name()))
    }

    /// The tensor as a matrix of this shape, which has as many values.
    pub fn matrix(self, shape @ [outputs, inputs]: [usize; 2]) -> Result<Weights<'a>> {
        let mut weights = match self.entry.kind {
            Kind::Blocks(kind) if inputs.is_multiple_of(kind.weights) => {
                kind.matrix(shape, self.bytes())
            }
            _ => Weights::plain(shape, self.dtype()?, self.bytes()),
        };
        if let Some(head_dim) = self.entry.interleaved.filter(|_| outputs > 1) {
            let half = head_dim / 2;
            weights = weights.select(outputs, move |row| {
                row - row % head_dim + row % half * 2 + row % head_dim / half
            });
        }
        Ok(released_with(weights, vec![self]))
    }

    /// All its values, if it is small.
    pub fn values(self) -> Result<Vec<f32>> {
        let count: usize = self.shape().iter().product();
        // An interleaved bias is a matrix with one input.
        let outputs = if self.entry.interleaved.is_some() {
            count
        } else {
            1
        };
        let matrix = self.matrix([outputs, count / outputs])?;
        let values = (0..outputs)
            .flat_map(|output| matrix.values(output))
            .collect();
        self.release();
        Ok(values)
    }

    pub fn release(self) {
        release(&self.file.1, &self.entry.bytes);
    }

    /// The part of a stacked tensor that has this index in its first dimension.
    pub fn slab(self, index: usize) -> &'a [u8] {
        let size = self.bytes().len() / self.shape()[0];
        &self.bytes()[index * size..][..size]
    }
}

/// `weights`, which are read from `tensors`, and so give back their pages.
pub fn released_with<'a>(weights: Weights<'a>, tensors: Vec<Tensor<'a>>) -> Weights<'a> {
    let release = Arc::new(move || tensors.iter().for_each(|tensor| tensor.release()));
    Weights { release, ..weights }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;
    use candle_core::quantized::{GgmlDType, ggml_file};
    use ledger_kernels::ggml::TYPES;

    /// Runs on GGUF files depend on these values, which candle's dequantisation first defined.
    #[test]
    fn dequantisation_keeps_its_bits() {
        use GgmlDType::*;
        let mut hash = blake3::Hasher::new();
        for (dtype, ours) in [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K]
            .into_iter()
            .zip(&TYPES)
        {
            let mut blocks = vec![0; 1024 / dtype.block_size() * dtype.type_size()];
            hash.finalize_xof().fill(&mut blocks);
            // Without this bit in its upper byte, a scale is finite.
            blocks
                .iter_mut()
                .skip(1)
                .step_by(2)
                .for_each(|byte| *byte &= !0x04);
            let tensor =
                ggml_file::qtensor_from_ggml(dtype, &blocks, vec![1024], &Device::Cpu).unwrap();
            let theirs: Vec<f32> = tensor.dequantize(&Device::Cpu).unwrap().to_vec1().unwrap();
            for value in &theirs {
                hash.update(&value.to_le_bytes());
            }
            // The sign of a zero weight may differ. It changes no sum, since each starts from +0.
            assert_eq!(
                ours.matrix([1, 1024], &blocks).values(0),
                theirs,
                "{}",
                ours.name
            );
        }
        assert_eq!(&hash.finalize().to_hex()[..16], "3fe497cf3b6177fd");
    }
}
