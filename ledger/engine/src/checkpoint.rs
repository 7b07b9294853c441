//! Tensors on disk, under the names that transformers gives them.

pub mod gguf;
mod safetensors;

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use candle_core::Device;
use candle_core::quantized::{GgmlDType, ggml_file};
use ledger_kernels::Dtype;
use memmap2::Mmap;

pub use self::safetensors::{INDEX, SINGLE, weight_files};
use crate::error::{At, EngineError, Result};

/// What wrappers and model classes put before the name of a layer, in the order in which they are removed.
const PREFIXES: [&str; 5] = [
    "base_model.model.",
    "model.",
    "language_model.",
    "model.",
    "transformer.",
];

/// A tensor's name without the prefixes that differ between a checkpoint, its text-only form and its adapters.
fn short_name(name: &str) -> &str {
    PREFIXES.iter().fold(name, |name, prefix| {
        name.strip_prefix(prefix).unwrap_or(name)
    })
}

/// Whether text never reaches this tensor, or it is only a table that older releases saved.
fn is_unneeded(name: &str) -> bool {
    ["visual.", "mtp."]
        .iter()
        .any(|start| name.starts_with(start))
        || [".rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias"]
            .iter()
            .any(|end| name.ends_with(end))
}

enum Encoding {
    Plain(Dtype),
    Quantised(GgmlDType),
    /// An error only if the tensor is needed.
    Other(String),
}

struct Entry {
    /// As the file spells it.
    name: String,
    file: usize,
    bytes: Range<usize>,
    shape: Vec<usize>,
    encoding: Encoding,
    /// The length of a head, if llama.cpp interleaved the rows of its two halves.
    interleaved: Option<usize>,
}

/// The values of one tensor, row by row.
#[derive(PartialEq)]
pub struct Stored<'a> {
    pub dtype: Dtype,
    pub bytes: Cow<'a, [u8]>,
}

impl Stored<'_> {
    pub fn values(&self) -> impl Iterator<Item = f32> + '_ {
        (0..self.bytes.len() / self.dtype.bytes()).map(|index| self.dtype.widen(&self.bytes, index))
    }

    /// The matrix with `rows` rows, turned so that they are its columns.
    pub fn transposed(&self, rows: usize) -> Stored<'static> {
        let (size, row_bytes) = (self.dtype.bytes(), self.bytes.len() / rows);
        let mut bytes = Vec::with_capacity(self.bytes.len());
        for column in (0..row_bytes).step_by(size) {
            self.bytes
                .chunks(row_bytes)
                .for_each(|row| bytes.extend_from_slice(&row[column..column + size]));
        }
        Stored {
            dtype: self.dtype,
            bytes: bytes.into(),
        }
    }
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
    // SAFETY: the map is only read, and only while the model loads. As for every reader of these formats, the file
    // must not be rewritten in that time.
    unsafe { Mmap::map(&file) }.at(path)
}

impl Checkpoint {
    fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            files: Vec::new(),
            entries: BTreeMap::new(),
            taken: Default::default(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The size of the tensors that a model needs.
    pub fn bytes(&self) -> u64 {
        self.entries
            .iter()
            .filter(|(name, _)| !is_unneeded(name))
            .map(|(_, entry)| entry.bytes.len() as u64)
            .sum()
    }

    /// The size of one tensor in its file.
    pub fn bytes_of(&self, name: &str) -> u64 {
        self.entries
            .get(name)
            .map_or(0, |entry| entry.bytes.len() as u64)
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.entries.get(name).map(|entry| &entry.shape[..])
    }

    /// The name of a tensor as its file spells it.
    pub fn full_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.entries.get(name).map_or(name, |entry| &entry.name)
    }

    pub fn take(&self, name: &str, shape: &[usize]) -> Result<Stored<'_>> {
        let entry = self
            .entries
            .get(name)
            .ok_or_else(|| EngineError::file(&self.path, format!("no tensor is named {name}")))?;
        let (path, map) = &self.files[entry.file];
        if entry.shape != shape {
            let cause = format!(
                "{} has the shape {:?}, but the model needs {shape:?}",
                entry.name, entry.shape
            );
            return Err(EngineError::file(path, cause));
        }
        self.taken.borrow_mut().insert(name.to_owned());
        let bytes = &map[entry.bytes.clone()];
        let mut stored = match &entry.encoding {
            Encoding::Plain(dtype) => Stored {
                dtype: *dtype,
                bytes: bytes.into(),
            },
            Encoding::Quantised(dtype) => Stored {
                dtype: Dtype::F32,
                bytes: dequantise(*dtype, bytes, shape).at(path)?.into(),
            },
            Encoding::Other(dtype) => {
                return Err(EngineError::unsupported(
                    path,
                    format!("the type {dtype} of {}", entry.name),
                ));
            }
        };
        if let Some(head_dim) = entry.interleaved {
            let row_bytes = stored.bytes.len() / shape[0];
            let halves = stored
                .bytes
                .chunks(head_dim * row_bytes)
                .flat_map(|head| [head, &head[row_bytes..]]);
            stored.bytes = halves
                .flat_map(|half| half.chunks(row_bytes).step_by(2))
                .collect::<Vec<_>>()
                .concat()
                .into();
        }
        Ok(stored)
    }

    /// Gives back the pages that were read, so that a model is never in memory twice.
    #[allow(unsafe_code)]
    pub fn release(&self) {
        #[cfg(unix)]
        for (_, map) in &self.files {
            // SAFETY: the map is a read-only view of a file, so a page that is needed again is read again.
            // It is only advice: if it is refused, more memory is used.
            let _ = unsafe { map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }

    pub fn any_taken(&self) -> bool {
        !self.taken.borrow().is_empty()
    }

    /// The first tensor that should have been taken and was not.
    pub fn left_over(&self) -> Option<&str> {
        let left = self
            .entries
            .iter()
            .find(|(name, _)| !is_unneeded(name) && !self.taken.borrow().contains(*name));
        left.map(|(_, entry)| entry.name.as_str())
    }
}

/// candle's dequantisation multiplies and subtracts in a fixed order with no FMA, so it is the same everywhere.
fn dequantise(dtype: GgmlDType, bytes: &[u8], shape: &[usize]) -> candle_core::Result<Vec<u8>> {
    // candle reads the blocks in place, so they need the alignment of a fresh allocation.
    let aligned = bytes.to_vec();
    let tensor = ggml_file::qtensor_from_ggml(dtype, &aligned, shape.to_vec(), &Device::Cpu)?;
    let mut widened = Vec::with_capacity(4 * shape.iter().product::<usize>());
    tensor.dequantize(&Device::Cpu)?.write_bytes(&mut widened)?;
    Ok(widened)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs on GGUF files depend on these bits, which a new release of candle must not change.
    #[test]
    fn dequantisation_keeps_its_bits() {
        use GgmlDType::*;
        let mut hash = blake3::Hasher::new();
        for dtype in [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K] {
            let mut blocks = vec![0; 1024 / dtype.block_size() * dtype.type_size()];
            hash.finalize_xof().fill(&mut blocks);
            // Without this bit in its upper byte, a scale is finite.
            blocks
                .iter_mut()
                .skip(1)
                .step_by(2)
                .for_each(|byte| *byte &= !0x04);
            hash.update(&dequantise(dtype, &blocks, &[2, 512]).unwrap());
        }
        assert_eq!(&hash.finalize().to_hex()[..16], "3fe497cf3b6177fd");
    }
}
