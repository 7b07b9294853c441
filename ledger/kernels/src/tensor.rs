//! Values and weights in the host's memory.

use crate::half;

/// Anything with rows and columns.
pub trait Shaped {
    /// The number of rows: usually one for each token.
    fn rows(&self) -> usize;
    /// The length of a row.
    fn columns(&self) -> usize;
}

/// `f32` values in the host's memory, row by row.
#[derive(Clone, Debug)]
pub struct HostTensor {
    pub(crate) columns: usize,
    pub(crate) values: Vec<f32>,
}

impl HostTensor {
    pub(crate) fn zeros(rows: usize, columns: usize) -> Self {
        Self {
            columns,
            values: vec![0.0; rows * columns],
        }
    }

    pub(crate) fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.columns..][..self.columns]
    }

    pub(crate) fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row * self.columns..][..self.columns]
    }
}

impl Shaped for HostTensor {
    fn rows(&self) -> usize {
        self.values.len() / self.columns
    }

    fn columns(&self) -> usize {
        self.columns
    }
}

/// A type of float. Each widens exactly to `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dtype {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    Bf16,
}

impl Dtype {
    /// The size of one value.
    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// The value at `index` of little-endian `bytes`.
    #[inline]
    pub fn widen(self, bytes: &[u8], index: usize) -> f32 {
        match self {
            Self::F32 => f32::from_le_bytes(bytes.as_chunks().0[index]),
            Self::F16 => half::widen_f16(u16::from_le_bytes(bytes.as_chunks().0[index])),
            Self::Bf16 => half::widen_bf16(u16::from_le_bytes(bytes.as_chunks().0[index])),
        }
    }

    /// The nearest value of this type, with ties to even. `f16` overflows to infinity.
    #[inline]
    pub fn round(self, value: f32) -> f32 {
        match self {
            Self::F32 => value,
            Self::F16 => half::widen_f16(half::narrow_f16(value)),
            Self::Bf16 => half::widen_bf16(half::narrow_bf16(value)),
        }
    }

    /// Writes `values`, rounded to this type, as little-endian bytes.
    pub(crate) fn encode_into(self, values: &[f32], bytes: &mut [u8]) {
        for (&value, bytes) in values.iter().zip(bytes.chunks_exact_mut(self.bytes())) {
            match self {
                Self::F32 => bytes.copy_from_slice(&value.to_le_bytes()),
                Self::F16 => bytes.copy_from_slice(&half::narrow_f16(value).to_le_bytes()),
                Self::Bf16 => bytes.copy_from_slice(&half::narrow_bf16(value).to_le_bytes()),
            }
        }
    }

    /// `values`, rounded to this type, as little-endian bytes.
    pub fn encode(self, values: impl IntoIterator<Item = f32>) -> Vec<u8> {
        let values: Vec<f32> = values.into_iter().collect();
        let mut bytes = vec![0; values.len() * self.bytes()];
        self.encode_into(&values, &mut bytes);
        bytes
    }
}
