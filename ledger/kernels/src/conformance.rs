//! Compares a back end with [`Scalar`], bit for bit, on awkward sizes, subnormals and values that are not finite.

mod quantised;

use crate::{
    Activation, Attention, Backend, BackendError, Columns, Delta, DeltaGates, Dtype, Result,
    Scalar, Span, Weights,
};

/// How much to try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Every operation at a few sizes: a self-test before first use.
    Quick,
    /// Also larger sizes, and every kind of value with each.
    Thorough,
}

/// How a back end departs from the definition.
#[derive(Debug, thiserror::Error)]
pub enum Mismatch {
    /// A result differs.
    #[error("{case}: value {index} has {}, where the definition gives {}", spelt(*found), spelt(*expected))]
    Value {
        /// The operation, its sizes and the kind of values.
        case: String,
        /// Which value of the result.
        index: usize,
        /// `None` past the end of the result.
        found: Option<u32>,
        /// `None` past the end of the result.
        expected: Option<u32>,
    },
    /// There was no result.
    #[error(transparent)]
    Backend(#[from] BackendError),
}

fn spelt(bits: Option<u32>) -> String {
    bits.map_or_else(
        || "no value".to_owned(),
        |bits| format!("the bits {bits:08x} ({:e})", f32::from_bits(bits)),
    )
}

/// Runs every case, and reports the first that differs.
pub fn check(backend: &impl Backend, depth: Depth) -> Result<(), Mismatch> {
    for (case, kind) in cases(depth).into_iter().chain(quantised::cases(depth)) {
        let (found, expected) = (case.run(backend, kind)?, case.run(&Scalar, kind)?);
        let differs = |&index: &usize| found.get(index) != expected.get(index);
        if let Some(index) = (0..found.len().max(expected.len())).find(differs) {
            let (found, expected) = (found.get(index).copied(), expected.get(index).copied());
            return Err(Mismatch::Value {
                case: format!("{case:?} on {kind:?} values"),
                index,
                found,
                expected,
            });
        }
    }
    Ok(())
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Ordinary,
    /// So small that products, and many inputs, are subnormal.
    Tiny,
    /// Large values, ties and zeros of both signs.
    Coarse,
    /// Ordinary, with a rare infinity or NaN.
    NonFinite,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Ordinary, Self::Tiny, Self::Coarse, Self::NonFinite];
}

/// The rows that each sequence gives to each of several calls.
type Calls = &'static [&'static [usize]];

#[derive(Clone, Copy, Debug)]
enum Case {
    Linear {
        rows: usize,
        inputs: usize,
        outputs: usize,
        dtype: Dtype,
    },
    Rows {
        rows: usize,
        heads: usize,
        head_dim: usize,
    },
    Quantised(quantised::Product),
    Experts {
        rows: usize,
        columns: usize,
    },
    Attend {
        shape: Attention,
        sinks: bool,
        calls: Calls,
    },
    Recurrent(Delta, Calls),
    Softmax {
        rows: usize,
        columns: usize,
        top: usize,
    },
}

fn cases(depth: Depth) -> Vec<(Case, Kind)> {
    let linear = |rows, inputs, outputs, dtype| Case::Linear {
        rows,
        inputs,
        outputs,
        dtype,
    };
    let attend = |heads, kv_heads, head_dim, window, calls| {
        let shape = Attention {
            heads,
            kv_heads,
            head_dim,
            scale: 0.3,
            window,
            cap: None,
        };
        Case::Attend {
            shape,
            sinks: false,
            calls,
        }
    };
    let recurrent = |key_heads, value_heads, key_dim, value_dim, calls| {
        Case::Recurrent(
            Delta {
                key_heads,
                value_heads,
                key_dim,
                value_dim,
            },
            calls,
        )
    };
    let small = [
        linear(1, 530, 70, Dtype::Bf16),
        linear(3, 257, 33, Dtype::F16),
        linear(19, 300, 37, Dtype::F32),
        Case::Rows {
            rows: 3,
            heads: 3,
            head_dim: 38,
        },
        attend(4, 2, 10, Some(7), &[&[5, 17], &[1, 1], &[9, 0]]),
        recurrent(2, 4, 12, 10, &[&[5, 1], &[1, 2]]),
        Case::Softmax {
            rows: 3,
            columns: 777,
            top: 5,
        },
    ];
    let medium = [
        linear(70, 264, 40, Dtype::Bf16),
        attend(1, 1, 4, None, &[&[259], &[1]]),
    ];
    let large = [
        linear(1, 1, 1, Dtype::F32),
        linear(1, 512, 300, Dtype::F16),
        linear(1, 259, 230, Dtype::F32),
        linear(2, 770, 97, Dtype::Bf16),
        linear(11, 64, 129, Dtype::Bf16),
        linear(22, 255, 65, Dtype::F16),
        linear(199, 9, 290, Dtype::Bf16),
        Case::Rows {
            rows: 1,
            heads: 1,
            head_dim: 2,
        },
        Case::Rows {
            rows: 29,
            heads: 5,
            head_dim: 128,
        },
        attend(3, 1, 6, None, &[&[250, 3], &[20, 1], &[1, 0]]),
        attend(1, 1, 4, Some(270), &[&[511], &[1], &[30], &[1]]),
        attend(2, 2, 3, Some(1), &[&[260]]),
        attend(2, 1, 256, None, &[&[14], &[1]]),
        attend(7, 1, 40, None, &[&[35, 2], &[1, 1]]),
        recurrent(1, 2, 128, 128, &[&[3], &[1]]),
        recurrent(1, 1, 33, 75, &[&[1, 2, 7], &[2, 0, 1]]),
        Case::Softmax {
            rows: 2,
            columns: 1,
            top: 1,
        },
        Case::Softmax {
            rows: 2,
            columns: 256,
            top: 0,
        },
        Case::Softmax {
            rows: 2,
            columns: 70,
            top: 70,
        },
        Case::Softmax {
            rows: 2,
            columns: 9001,
            top: 20,
        },
    ];
    let with_every_kind = |case| Kind::ALL.map(|kind| (case, kind));
    match depth {
        Depth::Quick => small
            .into_iter()
            .flat_map(with_every_kind)
            .chain(medium.map(|case| (case, Kind::Ordinary)))
            .collect(),
        Depth::Thorough => small
            .into_iter()
            .chain(medium)
            .chain(large)
            .flat_map(with_every_kind)
            .collect(),
    }
}

/// One case on one back end: makes the inputs, and collects the bits of the results.
struct Trial<'a, B> {
    backend: &'a B,
    kind: Kind,
    random: u64,
    bits: Vec<u32>,
}

impl Case {
    fn run<B: Backend>(self, backend: &B, kind: Kind) -> Result<Vec<u32>> {
        let mut trial = Trial {
            backend,
            kind,
            random: 1,
            bits: Vec::new(),
        };
        match self {
            Self::Linear {
                rows,
                inputs,
                outputs,
                dtype,
            } => trial.linear(rows, inputs, outputs, dtype),
            Self::Rows {
                rows,
                heads,
                head_dim,
            } => trial.rows(rows, heads, head_dim),
            Self::Quantised(product) => trial.quantised(product),
            Self::Experts { rows, columns } => trial.experts(rows, columns),
            Self::Attend {
                shape,
                sinks,
                calls,
            } => trial.attend(&shape, sinks, calls),
            Self::Recurrent(shape, calls) => trial.recurrent(&shape, calls),
            Self::Softmax { rows, columns, top } => trial.softmax(rows, columns, top),
        }?;
        Ok(trial.bits)
    }
}

impl<B: Backend> Trial<'_, B> {
    fn next_word(&mut self) -> u32 {
        self.random = self
            .random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 32) as u32
    }

    fn values(&mut self, count: usize, kind: Kind) -> Vec<f32> {
        let value = |_| {
            let (ordinary, choice) = (
                self.next_word() as i32 as f32 / (1 << 30) as f32,
                self.next_word() as usize >> 4,
            );
            match kind {
                Kind::Tiny => ordinary * [1e-41, 1e-38, 1e-20, 1e-6][choice % 4],
                Kind::Coarse => {
                    [0.0, -0.0, 1.0, -1.0, ordinary * 60.0, ordinary * 4e4, 3.0][choice % 7]
                }
                Kind::NonFinite if choice % count.max(40) < 3 => {
                    [f32::INFINITY, f32::NEG_INFINITY, f32::NAN][choice % count.max(40)]
                }
                _ => ordinary,
            }
        };
        (0..count).map(value).collect()
    }

    fn tensor(&mut self, rows: usize, columns: usize) -> Result<B::Tensor> {
        self.backend
            .tensor(&self.values(rows * columns, self.kind), columns)
    }

    fn keep_value(&mut self, value: f32) {
        self.bits.push(if value.is_nan() {
            u32::MAX
        } else {
            value.to_bits()
        });
    }

    fn keep(&mut self, x: &B::Tensor) -> Result<()> {
        self.backend
            .read(x)?
            .into_iter()
            .for_each(|value| self.keep_value(value));
        Ok(())
    }

    fn linear(&mut self, rows: usize, inputs: usize, outputs: usize, dtype: Dtype) -> Result<()> {
        let bytes = dtype.encode(self.values(outputs * inputs, self.kind));
        self.products(rows, &Weights::plain([outputs, inputs], dtype, &bytes))
    }

    fn products(&mut self, rows: usize, weights: &Weights<'_>) -> Result<()> {
        let (backend, outputs, inputs) = (self.backend, weights.outputs, weights.inputs);
        let weights = backend.matrix(weights)?;
        let (x, bias) = (self.tensor(rows, inputs)?, self.tensor(1, outputs)?);
        for out in backend.linears(&x, &[(&weights, None), (&weights, Some(&bias))])? {
            self.keep(&out)?;
        }
        self.keep(&backend.embed(&weights, &[outputs as u32 - 1, 0, outputs as u32 / 2])?)
    }

    fn rows(&mut self, rows: usize, heads: usize, head_dim: usize) -> Result<()> {
        let (backend, columns) = (self.backend, heads * head_dim);
        let (x, weight, bias) = (
            self.tensor(rows, columns)?,
            self.tensor(1, columns)?,
            self.tensor(1, columns)?,
        );
        let (head_weight, cos_sin) = (
            self.tensor(1, head_dim)?,
            self.tensor(rows, head_dim.div_ceil(4) * 2)?,
        );
        self.keep(&backend.rms_norm(&x, &weight, 1e-6)?)?;
        self.keep(&backend.rms_norm(&x, &head_weight, 0.0)?)?;
        self.keep(&backend.layer_norm(&x, &weight, &bias, 1e-5)?)?;
        self.keep(&backend.select_rows(&x, &[rows as u32 - 1, 0, 0])?)?;
        self.keep(&backend.select_columns(
            &x,
            Columns {
                start: 1,
                width: head_dim / 2,
                period: head_dim,
            },
        )?)?;

        let mut in_place = |operation: &dyn Fn(&mut B::Tensor) -> Result<()>| {
            let mut y = self.tensor(rows, columns)?;
            operation(&mut y)?;
            self.keep(&y)
        };
        in_place(&|y| backend.add(y, &x, 1.7))?;
        in_place(&|y| backend.rotate(y, head_dim, &cos_sin))?;
        for dtype in [Dtype::F32, Dtype::F16, Dtype::Bf16] {
            in_place(&|y| backend.round(y, dtype))?;
        }
        for f in [
            Activation::Sigmoid,
            Activation::Silu,
            Activation::GeluTanh,
            Activation::Gelu,
        ] {
            in_place(&|y| backend.activate(y, f))?;
            in_place(&|y| backend.gate(y, &x, f))?;
        }
        Ok(())
    }

    fn attend(&mut self, shape: &Attention, has_sinks: bool, calls: Calls) -> Result<()> {
        let sinks = has_sinks.then(|| self.tensor(1, shape.heads)).transpose()?;
        let cache = |sequence| {
            self.backend
                .cache(shape, position(calls, calls.len(), sequence))
        };
        let mut caches = (0..calls[0].len()).map(cache).collect::<Result<Vec<_>>>()?;
        for call in 0..calls.len() {
            let (rows, kv_columns) = (calls[call].iter().sum(), shape.kv_heads * shape.head_dim);
            let q = self.tensor(rows, shape.heads * shape.head_dim)?;
            let (k, v) = (
                self.tensor(rows, kv_columns)?,
                self.tensor(rows, kv_columns)?,
            );
            self.keep(&self.backend.attend(
                shape,
                [&q, &k, &v],
                sinks.as_ref(),
                &mut spans(calls, call, &mut caches),
            )?)?;
        }
        Ok(())
    }

    fn recurrent(&mut self, shape: &Delta, calls: Calls) -> Result<()> {
        let (backend, heads) = (self.backend, shape.value_heads);
        let columns = 2 * shape.key_heads * shape.key_dim + heads * shape.value_dim;
        let zeros = |rows, columns| {
            calls[0]
                .iter()
                .map(|_| backend.zeros(rows, columns))
                .collect::<Result<Vec<_>>>()
        };
        let (mut recent, mut states) = (
            zeros(3, columns)?,
            zeros(heads * shape.key_dim, shape.value_dim)?,
        );
        let rates: Vec<_> = self
            .values(heads, Kind::Ordinary)
            .iter()
            .map(|rate| -rate.abs())
            .collect();
        let (taps, rate, dt_bias) = (
            self.tensor(4, columns)?,
            backend.tensor(&rates, heads)?,
            self.tensor(1, heads)?,
        );
        for call in 0..calls.len() {
            let rows = calls[call].iter().sum();
            let (x, a, b) = (
                self.tensor(rows, columns)?,
                self.tensor(rows, heads)?,
                self.tensor(rows, heads)?,
            );
            self.keep(&backend.convolve(&x, &taps, &mut spans(calls, call, &mut recent))?)?;
            let gates = DeltaGates {
                a: &a,
                b: &b,
                rate: &rate,
                dt_bias: &dt_bias,
            };
            self.keep(&backend.delta(shape, &x, &gates, &mut spans(calls, call, &mut states))?)?;
        }
        recent
            .iter()
            .chain(&states)
            .try_for_each(|state| self.keep(state))
    }

    fn softmax(&mut self, rows: usize, columns: usize, top: usize) -> Result<()> {
        let picks: Vec<_> = (0..rows)
            .map(|row| [columns as u32 - 1, 0][..row].to_vec())
            .collect();
        for row in self
            .backend
            .softmax(&self.tensor(rows, columns)?, top, &picks)?
        {
            let sum = if row.sum.is_nan() {
                u64::MAX
            } else {
                row.sum.to_bits()
            };
            self.bits.extend(
                [sum as u32, (sum >> 32) as u32]
                    .into_iter()
                    .chain(row.top.iter().map(|&(id, _)| id)),
            );
            let logits = row
                .top
                .iter()
                .map(|&(_, logit)| logit)
                .chain(row.picked.iter().copied());
            logits
                .flat_map(|logit| [logit, row.logprob(logit)])
                .chain([row.max])
                .for_each(|value| self.keep_value(value));
        }
        Ok(())
    }
}

/// How many rows a sequence gave before `call`.
fn position(calls: Calls, call: usize, sequence: usize) -> usize {
    calls[..call].iter().map(|rows| rows[sequence]).sum()
}

fn spans<State>(calls: Calls, call: usize, states: &mut [State]) -> Vec<Span<'_, State>> {
    let span = |(sequence, state)| Span {
        rows: calls[call][sequence],
        position: position(calls, call, sequence),
        state,
    };
    states
        .iter_mut()
        .enumerate()
        .map(span)
        .filter(|span| span.rows > 0)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cpu, Isa};

    #[test]
    fn every_instruction_set_gives_the_defined_bits() {
        for (isa, threads) in Isa::available().into_iter().zip([3, 1, 2]) {
            let outcome = check(&Cpu::with_isa(threads, isa).unwrap(), Depth::Thorough);
            assert!(outcome.is_ok(), "{isa:?}: {}", outcome.unwrap_err());
        }
    }

    /// If this fails, stored runs no longer replay: put the change under a new `ARITHMETIC`, and keep the old one.
    #[test]
    fn the_definition_keeps_its_bits() {
        assert_eq!(
            (crate::ARITHMETIC, hash(cases(Depth::Thorough))),
            (1, 12_172_302_151_008_866_889)
        );
        assert_eq!(
            hash(quantised::cases(Depth::Thorough)),
            14_788_230_280_253_590_822
        );
    }

    fn hash(cases: Vec<(Case, Kind)>) -> u64 {
        let bits = cases
            .into_iter()
            .flat_map(|(case, kind)| case.run(&Scalar, kind).unwrap());
        bits.fold(0xcbf2_9ce4_8422_2325, |hash: u64, word| {
            (hash ^ u64::from(word))
                .wrapping_mul(0x100_0000_01b3)
                .rotate_left(23)
        })
    }
}
