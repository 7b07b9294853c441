//! Weight matrices as a checkpoint stores them, plain or quantised, and the value that each weight stands for.

pub mod codes;
mod format;
pub mod ggml;
pub(crate) mod panels;

use std::sync::Arc;

pub use self::format::{Codes, Format, Offsets, Scales};
pub(crate) use self::format::{E2M1_DOUBLED, E4M3_UNIT, NON_LINEAR, SMALLEST_POWER_OF_TWO};
use self::panels::{Layout, PANEL};
use crate::Dtype;

/// How the weights of a matrix are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    /// One float for each weight.
    Plain(Dtype),
    /// A short code for each weight, and a scale for each group of inputs.
    Quantised(Format),
}

/// The weights of one output, taken out of their file's layout but not yet widened.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredRow {
    /// Plain values, little-endian; or one code for each input.
    pub bytes: Vec<u8>,
    /// The bits of each group's scale.
    pub scales: Vec<u32>,
    /// The bits of each group's zero point or minimum.
    pub offsets: Vec<u32>,
    /// For each 256 inputs, the bits of the two `f16` by which [`Scales::Relative`] and
    /// [`Offsets::RelativeMinimums`] are multiplied.
    pub factors: Vec<[u16; 2]>,
}

/// Fills in the row of one output. The row comes with the right lengths.
pub type ReadRow<'a> = Box<dyn Fn(usize, &mut StoredRow) + Send + Sync + 'a>;

/// A matrix that is read one output at a time, so that no back end needs a second copy of it.
pub struct Weights<'a> {
    /// The number of rows.
    pub outputs: usize,
    /// The length of a row. If the matrix is quantised, this is a multiple of [`Format::STEP`].
    pub inputs: usize,
    /// How each is stored.
    pub encoding: Encoding,
    /// The group of each input, where a group's inputs are not consecutive.
    pub groups: Option<Arc<[u32]>>,
    /// Reads one row.
    pub read: ReadRow<'a>,
    /// Gives back the memory that reading has taken so far.
    pub release: Arc<dyn Fn() + Send + Sync + 'a>,
}

impl<'a> Weights<'a> {
    /// A matrix whose rows `read` gives.
    pub fn new(
        [outputs, inputs]: [usize; 2],
        encoding: Encoding,
        read: impl Fn(usize, &mut StoredRow) + Send + Sync + 'a,
    ) -> Self {
        Self {
            outputs,
            inputs,
            encoding,
            groups: None,
            read: Box::new(read),
            release: Arc::new(|| ()),
        }
    }

    /// Little-endian floats, row by row.
    pub fn plain([outputs, inputs]: [usize; 2], dtype: Dtype, bytes: &'a [u8]) -> Self {
        let row_bytes = inputs * dtype.bytes();
        assert_eq!(bytes.len(), outputs * row_bytes);
        Self::new(
            [outputs, inputs],
            Encoding::Plain(dtype),
            move |output, row| {
                row.bytes
                    .copy_from_slice(&bytes[output * row_bytes..][..row_bytes]);
            },
        )
    }

    /// Little-endian floats, with a row for each input.
    pub fn transposed([outputs, inputs]: [usize; 2], dtype: Dtype, bytes: &'a [u8]) -> Self {
        fn copy_column<const SIZE: usize>(
            bytes: &[u8],
            column: usize,
            stride: usize,
            out: &mut [u8],
        ) {
            let values = bytes.as_chunks::<SIZE>().0[column..].iter().step_by(stride);
            for (out, value) in out.as_chunks_mut().0.iter_mut().zip(values) {
                *out = *value;
            }
        }
        assert_eq!(bytes.len(), outputs * inputs * dtype.bytes());
        Self::new(
            [outputs, inputs],
            Encoding::Plain(dtype),
            move |output, row| match dtype {
                Dtype::F32 => copy_column::<4>(bytes, output, outputs, &mut row.bytes),
                Dtype::F16 | Dtype::Bf16 => {
                    copy_column::<2>(bytes, output, outputs, &mut row.bytes)
                }
            },
        )
    }

    /// A matrix of `outputs` rows, of which row `i` is row `source(i)` of this one.
    pub fn select(
        self,
        outputs: usize,
        source: impl Fn(usize) -> usize + Send + Sync + 'a,
    ) -> Self {
        let read = self.read;
        Self {
            outputs,
            read: Box::new(move |output, row| read(source(output), row)),
            ..self
        }
    }

    /// The same weights, each widened and then rounded to `dtype`.
    pub fn rounded(self, dtype: Dtype) -> Self {
        if self.encoding == Encoding::Plain(dtype) {
            return self;
        }
        let (shape, release) = ([self.outputs, self.inputs], Arc::clone(&self.release));
        let read = move |output, row: &mut StoredRow| {
            dtype.encode_into(&self.values(output), &mut row.bytes)
        };
        Self {
            release,
            ..Self::new(shape, Encoding::Plain(dtype), read)
        }
    }

    /// A row of the right lengths for [`Self::read`].
    pub fn blank_row(&self) -> StoredRow {
        match self.encoding {
            Encoding::Plain(dtype) => StoredRow {
                bytes: vec![0; self.inputs * dtype.bytes()],
                ..StoredRow::default()
            },
            Encoding::Quantised(format) => format.blank_row(self.inputs),
        }
    }

    /// The weights of one output. This is their definition.
    pub fn values(&self, output: usize) -> Vec<f32> {
        let (mut row, mut values) = (self.blank_row(), vec![0.0; self.inputs]);
        (self.read)(output, &mut row);
        match self.encoding {
            Encoding::Plain(dtype) => {
                for (index, value) in values.iter_mut().enumerate() {
                    *value = dtype.widen(&row.bytes, index);
                }
            }
            Encoding::Quantised(format) => format.widen(&row, self.groups.as_deref(), &mut values),
        }
        values
    }

    /// The memory that a back end takes to hold it.
    pub fn held_bytes(&self) -> usize {
        let panels = self.outputs.div_ceil(PANEL);
        match self.encoding {
            Encoding::Plain(dtype) => panels * PANEL * self.inputs * dtype.bytes(),
            Encoding::Quantised(format) => panels * Layout::new(format, self.inputs).panel_bytes,
        }
    }
}
