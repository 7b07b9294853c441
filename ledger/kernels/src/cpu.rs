//! The fast back end for processors: SIMD across outputs, and threads across tiles.
#![allow(unsafe_code)]

mod attention;
mod dispatch;
mod elements;
mod linear;
mod matrix;
mod memory;
#[cfg(target_arch = "aarch64")]
mod neon;
mod pool;
mod quantised;
mod recurrent;
mod simd;
mod tile;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::cell::RefCell;

use self::attention::Cache;
use self::dispatch::dispatch;
use self::elements::{activate, add, cap, clamped_gate, exp, norm, rotate, round, softmax};
use self::matrix::Matrix;
use self::memory::{Heap, Tensor};
use self::pool::Pool;
use self::simd::Detected;
pub use self::simd::Isa;
use self::tile::Row;
use crate::{
    Activation, Attention, Backend, Columns, Delta, DeltaGates, Dtype, Result, Shaped, Softmax,
    Span, Weights,
};

/// Fewer values than this are not worth handing to another thread.
const TASK_VALUES: usize = 16 * 1024;

/// This machine's processor.
pub struct Cpu {
    set: Detected,
    pool: Pool,
    heap: Heap,
    /// Apart from `heap`, so that no spare tensor keeps the region of a dropped matrix alive.
    weights: Heap,
}

impl Cpu {
    /// With the fastest instruction set, on this many threads.
    pub fn new(threads: usize) -> Self {
        Self {
            set: Detected::best(),
            pool: Pool::new(threads),
            heap: Heap::new(),
            weights: Heap::new(),
        }
    }

    /// With the given instruction set, if the processor has it.
    pub fn with_isa(threads: usize, isa: Isa) -> Option<Self> {
        Detected::new(isa).map(|set| Self {
            set,
            ..Self::new(threads)
        })
    }

    /// The instruction set in use.
    pub fn isa(&self) -> Isa {
        self.set.isa()
    }

    /// Calls `task` on parts of `x`, each a multiple of `unit` values, with the index of its first value.
    fn in_parts(&self, x: &mut Tensor, unit: usize, task: impl Fn(usize, &mut [f32]) + Sync) {
        let size = TASK_VALUES.next_multiple_of(unit);
        self.pool
            .each(x.values.chunks_mut(size).enumerate(), |(index, part)| {
                task(index * size, part)
            });
    }

    /// A tensor whose rows `fill` writes, given their numbers.
    fn by_rows(
        &self,
        rows: usize,
        columns: usize,
        fill: impl Fn(usize, &mut [f32]) + Sync,
    ) -> Tensor {
        let mut out = self.heap.take(rows, columns);
        self.in_parts(&mut out, columns, |start, part| {
            (start / columns..)
                .zip(part.chunks_mut(columns))
                .for_each(|(row, out)| fill(row, out));
        });
        out
    }

    fn normalised(
        &self,
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        epsilon: f32,
    ) -> Tensor {
        let (set, bias) = (self.set, bias.map(|bias| &*bias.values));
        self.by_rows(x.rows(), x.columns, |row, out| {
            dispatch!(set, norm(x.row(row), &weight.values, bias, epsilon, out))
        })
    }
}

/// Replaces each value by its [`crate::math::exp`], at this processor's speed.
pub fn exponentiate(values: &mut [f32]) {
    dispatch!(Detected::best(), exp(values));
}

/// Lends this thread's working rows, which hold whatever they last did.
fn with_scratch(rows: usize, task: impl FnOnce(&mut [Row])) {
    #[derive(Clone)]
    #[repr(align(64))]
    struct Line(#[allow(dead_code, reason = "it is read as rows")] [f32; 16]);
    thread_local!(static SCRATCH: RefCell<Vec<Line>> = RefCell::default());
    SCRATCH.with_borrow_mut(|lines| {
        let needed = rows * size_of::<Row>() / size_of::<Line>();
        lines.resize(needed.max(lines.len()), Line([0.0; 16]));
        // SAFETY: a line is only `f32` values, and there are enough of them.
        task(unsafe { std::slice::from_raw_parts_mut(lines.as_mut_ptr().cast(), rows) });
    });
}

impl Backend for Cpu {
    type Tensor = Tensor;
    type Matrix = Matrix;
    type Cache = Cache;

    fn trim(&self) {
        self.heap.trim();
        self.weights.trim();
    }

    fn tensor(&self, values: &[f32], columns: usize) -> Result<Tensor> {
        let mut tensor = self.heap.take(values.len() / columns, columns);
        tensor.values.copy_from_slice(values);
        Ok(tensor)
    }

    fn zeros(&self, rows: usize, columns: usize) -> Result<Tensor> {
        Ok(self.by_rows(rows, columns, |_, row| row.fill(0.0)))
    }

    fn read(&self, x: &Tensor) -> Result<Vec<f32>> {
        Ok(x.values.to_vec())
    }

    fn matrix(&self, weights: &Weights<'_>) -> Result<Matrix> {
        Ok(Matrix::pack(self, weights))
    }

    fn cache(&self, shape: &Attention, _capacity: usize) -> Result<Cache> {
        Ok(Cache::new(shape))
    }

    fn embed(&self, table: &Matrix, ids: &[u32]) -> Result<Tensor> {
        Ok(self.by_rows(ids.len(), table.inputs, |row, out| {
            table.unpack_row(ids[row] as usize, out)
        }))
    }

    fn select_rows(&self, x: &Tensor, rows: &[u32]) -> Result<Tensor> {
        Ok(self.by_rows(rows.len(), x.columns, |row, out| {
            out.copy_from_slice(x.row(rows[row] as usize))
        }))
    }

    fn select_columns(
        &self,
        x: &Tensor,
        Columns {
            start,
            width,
            period,
        }: Columns,
    ) -> Result<Tensor> {
        Ok(
            self.by_rows(x.rows(), x.columns / period * width, |row, out| {
                for (out, run) in out.chunks_mut(width).zip(x.row(row).chunks(period)) {
                    out.copy_from_slice(&run[start..][..width]);
                }
            }),
        )
    }

    fn linear(&self, x: &Tensor, weights: &Matrix, bias: Option<&Tensor>) -> Result<Tensor> {
        Ok(linear::linears(self, x, &[(weights, bias)]).remove(0))
    }

    fn linears(&self, x: &Tensor, layers: &[(&Matrix, Option<&Tensor>)]) -> Result<Vec<Tensor>> {
        Ok(linear::linears(self, x, layers))
    }

    fn add(&self, x: &mut Tensor, y: &Tensor, scale: f32) -> Result<()> {
        assert_eq!(x.values.len(), y.values.len());
        let set = self.set;
        self.in_parts(x, 1, |start, x| {
            dispatch!(set, add(x, &y.values[start..], scale))
        });
        Ok(())
    }

    fn add_rows(&self, x: &mut Tensor, y: &Tensor, rows: &[u32], weights: &[f32]) -> Result<()> {
        assert!(x.columns == y.columns && [rows.len(), weights.len()] == [y.rows(); 2]);
        for (index, (&row, &weight)) in rows.iter().zip(weights).enumerate() {
            let sums = &mut x.values[row as usize * y.columns..][..y.columns];
            dispatch!(self.set, add(sums, y.row(index), weight));
        }
        Ok(())
    }

    fn copy_columns(&self, x: &mut Tensor, y: &Tensor, pairs: &[[u32; 2]]) -> Result<()> {
        assert_eq!(x.rows(), y.rows());
        let columns = x.columns;
        self.in_parts(x, columns, |start, part| {
            for (row, values) in (start / columns..).zip(part.chunks_mut(columns)) {
                let source = y.row(row);
                for &[from, to] in pairs {
                    values[to as usize] = source[from as usize];
                }
            }
        });
        Ok(())
    }

    fn scale(&self, x: &mut Tensor, factor: f32) -> Result<()> {
        self.in_parts(x, 1, |_, x| x.iter_mut().for_each(|x| *x *= factor));
        Ok(())
    }

    fn cap(&self, x: &mut Tensor, limit: f32) -> Result<()> {
        let set = self.set;
        self.in_parts(x, 1, |_, x| dispatch!(set, cap(x, limit)));
        Ok(())
    }

    fn clamped_gate(&self, x: &mut Tensor, gate: &Tensor, alpha: f32, limit: f32) -> Result<()> {
        assert_eq!(x.values.len(), gate.values.len());
        let set = self.set;
        self.in_parts(x, 1, |start, x| {
            dispatch!(set, clamped_gate(x, &gate.values[start..], alpha, limit))
        });
        Ok(())
    }

    fn activate(&self, x: &mut Tensor, f: Activation) -> Result<()> {
        let set = self.set;
        self.in_parts(x, 1, |_, x| dispatch!(set, activate(x, None, f)));
        Ok(())
    }

    fn gate(&self, x: &mut Tensor, gate: &Tensor, f: Activation) -> Result<()> {
        assert_eq!(x.values.len(), gate.values.len());
        let set = self.set;
        self.in_parts(x, 1, |start, x| {
            dispatch!(set, activate(x, Some(&gate.values[start..]), f))
        });
        Ok(())
    }

    fn round(&self, x: &mut Tensor, dtype: Dtype) -> Result<()> {
        let set = self.set;
        self.in_parts(x, 1, |_, x| dispatch!(set, round(x, dtype)));
        Ok(())
    }

    fn rms_norm(&self, x: &Tensor, weight: &Tensor, epsilon: f32) -> Result<Tensor> {
        Ok(self.normalised(x, weight, None, epsilon))
    }

    fn layer_norm(
        &self,
        x: &Tensor,
        weight: &Tensor,
        bias: &Tensor,
        epsilon: f32,
    ) -> Result<Tensor> {
        Ok(self.normalised(x, weight, Some(bias), epsilon))
    }

    fn rotate(&self, x: &mut Tensor, head_dim: usize, cos_sin: &Tensor) -> Result<()> {
        let (set, columns) = (self.set, x.columns);
        self.in_parts(x, columns, |start, part| {
            for (row, values) in (start / columns..).zip(part.chunks_mut(columns)) {
                dispatch!(set, rotate(values, head_dim, cos_sin.row(row)));
            }
        });
        Ok(())
    }

    fn attend(
        &self,
        shape: &Attention,
        qkv: [&Tensor; 3],
        sinks: Option<&Tensor>,
        spans: &mut [Span<'_, Cache>],
    ) -> Result<Tensor> {
        Ok(attention::attend(self, shape, qkv, sinks, spans))
    }

    fn convolve(
        &self,
        x: &Tensor,
        taps: &Tensor,
        spans: &mut [Span<'_, Tensor>],
    ) -> Result<Tensor> {
        Ok(recurrent::convolve(self, x, taps, spans))
    }

    fn delta(
        &self,
        shape: &Delta,
        qkv: &Tensor,
        gates: &DeltaGates<'_, Tensor>,
        spans: &mut [Span<'_, Tensor>],
    ) -> Result<Tensor> {
        Ok(recurrent::delta(self, shape, qkv, gates, spans))
    }

    fn softmax(&self, logits: &Tensor, top: usize, picks: &[Vec<u32>]) -> Result<Vec<Softmax>> {
        let (set, mut rows) = (self.set, vec![None; logits.rows()]);
        self.pool.each(rows.iter_mut().enumerate(), |(row, out)| {
            *out = Some(dispatch!(set, softmax(logits.row(row), top, &picks[row])));
        });
        Ok(rows.into_iter().flatten().collect())
    }
}
