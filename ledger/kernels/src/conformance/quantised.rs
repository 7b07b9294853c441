//! The cases of quantised weights, and of the steps that only some families of models have.

use std::sync::Arc;

use super::{Case, Depth, Kind, Trial};
use crate::{
    Attention, Backend, Codes, Dtype, Encoding, Format, Offsets, Result, Scales, Weights, ggml,
};

/// A product with quantised weights.
#[derive(Clone, Copy, Debug)]
pub(super) struct Product {
    format: Format,
    rows: usize,
    inputs: usize,
    outputs: usize,
    /// Whether each input names its group.
    scattered: bool,
}

pub(super) fn cases(depth: Depth) -> Vec<(Case, Kind)> {
    let format = |codes, group, scales, offsets| Format {
        codes,
        group,
        scales,
        offsets,
    };
    let (bf16, f16) = (Scales::Float(Dtype::Bf16), Scales::Float(Dtype::F16));
    let int4 = format(Codes::Unsigned(4), 24, f16, Offsets::ZeroPoints);
    let product = |format, rows, inputs, outputs, scattered| {
        Case::Quantised(Product {
            format,
            rows,
            inputs,
            outputs,
            scattered,
        })
    };
    let attend = |cap, sinks, window, calls| {
        let shape = Attention {
            heads: 4,
            kv_heads: 2,
            head_dim: 6,
            scale: 0.9,
            window,
            cap,
        };
        Case::Attend {
            shape,
            sinks,
            calls,
        }
    };
    let steps = [
        Case::Experts {
            rows: 5,
            columns: 37,
        },
        attend(Some(1.5), false, None, &[&[5, 17], &[1, 1]]),
        attend(None, true, Some(4), &[&[9, 2], &[1, 1]]),
    ];
    let mut cases = vec![(product(int4, 3, 264, 33, false), Kind::Ordinary)];
    for kind in Kind::ALL {
        cases.extend(steps.map(|case| (case, kind)));
    }
    if depth == Depth::Quick {
        return cases;
    }
    let others = [
        int4,
        format(Codes::Unsigned(8), 128, bf16, Offsets::ZeroPoints),
        format(Codes::E4m3, 128, Scales::Float(Dtype::F32), Offsets::None),
        format(Codes::E4m3, 1000, bf16, Offsets::None),
        format(Codes::E2m1, 16, Scales::E4m3Over(777.7), Offsets::None),
    ];
    let formats = ggml::TYPES.iter().map(|kind| kind.format).chain(others);
    for (index, format) in formats.enumerate() {
        cases.push((product(format, 1, 296, 70, false), Kind::Ordinary));
        cases.push((product(format, 2, 56, 33, false), Kind::ALL[1 + index % 3]));
    }
    cases.extend([
        (product(int4, 1, 296, 35, true), Kind::Ordinary),
        (product(int4, 1, 40, 300, false), Kind::Ordinary),
        (product(int4, 50, 272, 40, false), Kind::Ordinary),
        (
            attend(Some(2.0), true, None, &[&[258], &[1]]),
            Kind::Ordinary,
        ),
    ]);
    cases
}

impl<B: Backend> Trial<'_, B> {
    fn random_bits(&mut self, count: usize, bits: usize) -> Vec<u32> {
        (0..count)
            .map(|_| self.next_word() >> (32 - bits))
            .collect()
    }

    /// Floats of the trial's kind, as the bits of `dtype`.
    fn float_bits(&mut self, count: usize, dtype: Dtype) -> Vec<u32> {
        let bytes = dtype.encode(self.values(count, self.kind));
        let little_endian = |bytes: &[u8]| {
            bytes
                .iter()
                .rev()
                .fold(0, |word, &byte| word << 8 | u32::from(byte))
        };
        bytes.chunks(dtype.bytes()).map(little_endian).collect()
    }

    pub(super) fn quantised(&mut self, product: Product) -> Result<()> {
        let Product {
            format,
            rows,
            inputs,
            outputs,
            scattered,
        } = product;
        let groups = inputs.div_ceil(format.group);
        let mut stored = vec![format.blank_row(inputs); outputs];
        for row in &mut stored {
            row.bytes = self
                .random_bits(inputs, format.codes.bits())
                .iter()
                .map(|&code| code as u8)
                .collect();
            row.scales = match (format.scales, self.kind) {
                (Scales::Float(dtype), _) => self.float_bits(groups, dtype),
                (Scales::PowerOfTwo, Kind::Ordinary) => self
                    .random_bits(groups, 3)
                    .iter()
                    .map(|bits| bits + 122)
                    .collect(),
                (Scales::PowerOfTwo, Kind::Tiny) => self.random_bits(groups, 2),
                _ => self.random_bits(groups, 8),
            };
            row.offsets = match format.offsets {
                Offsets::Minimums => self.float_bits(groups, Dtype::F16),
                _ => self.random_bits(groups, 6),
            };
            for factors in &mut row.factors {
                let bits = self.float_bits(2, Dtype::F16);
                *factors = [bits[0] as u16, bits[1] as u16];
            }
        }
        let places = self
            .random_bits(inputs, 16)
            .into_iter()
            .map(|bits| bits % groups as u32);
        let weights = Weights {
            groups: scattered.then(|| Arc::from_iter(places)),
            ..Weights::new(
                [outputs, inputs],
                Encoding::Quantised(format),
                |output, row| row.clone_from(&stored[output]),
            )
        };
        self.products(rows, &weights)
    }

    pub(super) fn experts(&mut self, rows: usize, columns: usize) -> Result<()> {
        let backend = self.backend;
        let (gate, pair) = (self.tensor(rows, columns)?, self.tensor(2, columns)?);
        let (narrow, weights) = (self.tensor(rows, 3)?, self.values(2, self.kind));
        let mut in_place = |operation: &dyn Fn(&mut B::Tensor) -> Result<()>| {
            let mut x = self.tensor(rows, columns)?;
            operation(&mut x)?;
            self.keep(&x)
        };
        in_place(&|x| backend.scale(x, 47.3))?;
        in_place(&|x| backend.cap(x, 1.3))?;
        in_place(&|x| backend.clamped_gate(x, &gate, 1.702, 1.1))?;
        in_place(&|x| backend.add_rows(x, &pair, &[1, rows as u32 - 1], &weights))?;
        in_place(&|x| backend.copy_columns(x, &narrow, &[[2, 0], [0, columns as u32 - 1], [2, 5]]))
    }
}
