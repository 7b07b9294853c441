//! The CUDA back end, loaded at run time. Its kernels are in `../cuda`, beside the PTX that is shipped.
//!
//! Each operation checks its shapes and then launches: the kernels trust the sizes that they are given.

mod attention;
mod device;
mod error;
mod linear;
mod recurrent;
mod self_test;
mod softmax;
mod times;

pub use attention::Cache;
use device::{Argument, Buffer, Device, Launch};
pub use error::CudaError;
pub use linear::Matrix;
use linear::Tuning;

use crate::{
    Activation, Attention, Backend, Columns, Delta, DeltaGates, Dtype, Result, Shaped, Softmax,
    Span, Weights,
};

/// An NVIDIA GPU that gives the CPU's bits.
pub struct Cuda {
    device: Device,
    tuning: Tuning,
}

impl Cuda {
    /// Opens a GPU: that of this `rank` on its machine, where the visible ones are dealt out in turn.
    ///
    /// The first time with this GPU, driver and PTX, every kernel is compared with the CPU.
    pub fn open(rank: usize) -> Result<Self, CudaError> {
        let device = Device::open(rank)?;
        let mut cuda = Self {
            tuning: Tuning::for_gpu(device.multiprocessors),
            device,
        };
        self_test::ensure_passed(&mut cuda)?;
        Ok(cuda)
    }

    /// The GPU's name, as its driver gives it.
    pub fn name(&self) -> &str {
        &self.device.name
    }

    /// Its number among the visible GPUs.
    pub fn ordinal(&self) -> usize {
        self.device.ordinal
    }

    /// Its UUID, as `nvidia-smi` writes that after `GPU-` or `MIG-`.
    pub fn uuid(&self) -> String {
        let digits = format!(
            "{:032x}",
            u128::from_be_bytes(self.device.uuid.map(|byte| byte.to_ne_bytes()[0]))
        );
        [
            &digits[..8],
            &digits[8..12],
            &digits[12..16],
            &digits[16..20],
            &digits[20..],
        ]
        .join("-")
    }

    /// The bytes of its memory that are free, and all of them.
    pub fn memory(&self) -> Result<(usize, usize), CudaError> {
        self.device.free_and_total()
    }

    /// The newest CUDA that the driver supports, such as `12.4`.
    pub fn driver(&self) -> String {
        self.device.cuda_version.to_string()
    }

    fn unwritten(&self, rows: usize, columns: usize) -> Result<Tensor> {
        Ok(Tensor {
            buffer: self.device.allocate(rows * columns)?,
            columns,
        })
    }

    /// Launches a kernel that changes each value of `x`, and so takes its address and count before `others`.
    fn update_values(
        &self,
        kernel: &'static str,
        x: &mut Tensor,
        others: &[&dyn Argument],
    ) -> Result<()> {
        let count = x.buffer.len();
        let first: [&dyn Argument; 2] = [x, &count];
        self.device
            .launch(Launch::threads(kernel, count), &[&first, others].concat())
    }

    /// Each span with its first row in `batch`, as the kernels' `Span`, given the addresses of what it remembers.
    fn span_table<State>(
        batch: &Tensor,
        spans: &[Span<'_, State>],
        addresses: impl Fn(&State) -> [u64; 2],
    ) -> Vec<[u64; 4]> {
        assert_eq!(
            spans.iter().map(|span| span.rows).sum::<usize>(),
            batch.rows(),
            "spans must cover the batch"
        );
        let entry = |first_row: &mut u64, span: &Span<'_, State>| {
            let ([state, values], rows) = (addresses(span.state), span.rows as u64);
            *first_row += rows;
            Some([
                state,
                values,
                (*first_row - rows) | (rows << 32),
                span.position as u64,
            ])
        };
        spans.iter().scan(0, entry).collect()
    }
}

/// `f32` values on the GPU, row by row.
pub struct Tensor {
    buffer: Buffer<f32>,
    columns: usize,
}

impl Tensor {
    fn shape(&self) -> [usize; 2] {
        [self.rows(), self.columns]
    }
}

impl Shaped for Tensor {
    fn rows(&self) -> usize {
        self.buffer.len() / self.columns
    }

    fn columns(&self) -> usize {
        self.columns
    }
}

impl Argument for Tensor {
    fn bits(&self) -> u64 {
        self.buffer.bits()
    }
}

// The numbers are those of the kernels' own enums.
impl Argument for Dtype {
    fn bits(&self) -> u64 {
        match self {
            Self::F32 => 0,
            Self::F16 => 1,
            Self::Bf16 => 2,
        }
    }
}

impl Argument for Activation {
    fn bits(&self) -> u64 {
        match self {
            Self::Sigmoid => 0,
            Self::Silu => 1,
            Self::GeluTanh => 2,
            Self::Gelu => 3,
        }
    }
}

impl Backend for Cuda {
    type Tensor = Tensor;
    type Matrix = Matrix;
    type Cache = Cache;

    fn tensor(&self, values: &[f32], columns: usize) -> Result<Tensor> {
        Ok(Tensor {
            buffer: self.device.upload(values)?,
            columns,
        })
    }

    fn zeros(&self, rows: usize, columns: usize) -> Result<Tensor> {
        let mut zeros = self.unwritten(rows, columns)?;
        self.device.clear(&mut zeros.buffer)?;
        Ok(zeros)
    }

    fn read(&self, x: &Tensor) -> Result<Vec<f32>> {
        self.device.download(&x.buffer)
    }

    fn matrix(&self, weights: &Weights<'_>) -> Result<Matrix> {
        Matrix::new(self, weights)
    }

    fn cache(&self, _shape: &Attention, capacity: usize) -> Result<Cache> {
        Ok(Cache::new(capacity))
    }

    fn embed(&self, table: &Matrix, ids: &[u32]) -> Result<Tensor> {
        table.embed(self, ids)
    }

    fn select_rows(&self, x: &Tensor, rows: &[u32]) -> Result<Tensor> {
        assert!(rows.iter().all(|&row| (row as usize) < x.rows()));
        let (out, chosen) = (
            self.unwritten(rows.len(), x.columns)?,
            self.device.upload(rows)?,
        );
        self.device.launch(
            Launch::blocks("select_rows", [rows.len(), 1, 1]),
            &[&out, x, &chosen, &x.columns],
        )?;
        Ok(out)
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
        assert!(start + width <= period && x.columns.is_multiple_of(period));
        let (out, runs) = (
            self.unwritten(x.rows(), x.columns / period * width)?,
            x.buffer.len() / period,
        );
        self.device.launch(
            Launch::warps("select_columns", runs),
            &[&out, x, &runs, &start, &width, &period],
        )?;
        Ok(out)
    }

    fn linear(&self, x: &Tensor, weights: &Matrix, bias: Option<&Tensor>) -> Result<Tensor> {
        Ok(linear::linears(self, x, &[(weights, bias)])?.remove(0))
    }

    fn linears(&self, x: &Tensor, layers: &[(&Matrix, Option<&Tensor>)]) -> Result<Vec<Tensor>> {
        linear::linears(self, x, layers)
    }

    fn add(&self, x: &mut Tensor, y: &Tensor, scale: f32) -> Result<()> {
        assert_eq!(x.buffer.len(), y.buffer.len());
        self.update_values("add", x, &[y, &scale])
    }

    fn add_rows(&self, x: &mut Tensor, y: &Tensor, rows: &[u32], weights: &[f32]) -> Result<()> {
        assert!(x.columns == y.columns && [rows.len(), weights.len()] == [y.rows(); 2]);
        assert!(
            rows.is_sorted_by(|a, b| a < b) && rows.iter().all(|&row| (row as usize) < x.rows())
        );
        let routes: Vec<u32> = rows
            .iter()
            .zip(weights)
            .flat_map(|(&row, weight)| [row, weight.to_bits()])
            .collect();
        let launch = Launch::blocks("add_rows", [rows.len(), 1, 1]);
        self.device
            .launch(launch, &[x, y, &self.device.upload(&routes)?, &y.columns])
    }

    fn copy_columns(&self, x: &mut Tensor, y: &Tensor, pairs: &[[u32; 2]]) -> Result<()> {
        let fits =
            |&[from, to]: &[u32; 2]| (from as usize) < y.columns && (to as usize) < x.columns;
        assert!(x.rows() == y.rows() && pairs.iter().all(fits));
        let (launch, table) = (
            Launch::blocks("copy_columns", [x.rows(), 1, 1]),
            self.device.upload(pairs.as_flattened())?,
        );
        self.device.launch(
            launch,
            &[x, y, &table, &pairs.len(), &x.columns, &y.columns],
        )
    }

    fn scale(&self, x: &mut Tensor, factor: f32) -> Result<()> {
        self.update_values("scale_values", x, &[&factor])
    }

    fn cap(&self, x: &mut Tensor, limit: f32) -> Result<()> {
        self.update_values("cap_values", x, &[&limit])
    }

    fn clamped_gate(&self, x: &mut Tensor, gate: &Tensor, alpha: f32, limit: f32) -> Result<()> {
        assert_eq!(x.buffer.len(), gate.buffer.len());
        self.update_values("clamped_gate", x, &[gate, &alpha, &limit, &-limit])
    }

    fn activate(&self, x: &mut Tensor, f: Activation) -> Result<()> {
        self.update_values("activate", x, &[&f])
    }

    fn gate(&self, x: &mut Tensor, gate: &Tensor, f: Activation) -> Result<()> {
        assert_eq!(x.buffer.len(), gate.buffer.len());
        self.update_values("gate", x, &[gate, &f])
    }

    fn round(&self, x: &mut Tensor, dtype: Dtype) -> Result<()> {
        if dtype == Dtype::F32 {
            Ok(())
        } else {
            self.update_values("round_to_half", x, &[&dtype])
        }
    }

    fn rms_norm(&self, x: &Tensor, weight: &Tensor, epsilon: f32) -> Result<Tensor> {
        assert!(x.columns.is_multiple_of(weight.columns));
        let (out, runs) = (
            self.unwritten(x.rows(), x.columns)?,
            x.buffer.len() / weight.columns,
        );
        self.device.launch(
            Launch::warps("rms_norm", runs),
            &[&out, x, weight, &runs, &weight.columns, &epsilon],
        )?;
        Ok(out)
    }

    fn layer_norm(
        &self,
        x: &Tensor,
        weight: &Tensor,
        bias: &Tensor,
        epsilon: f32,
    ) -> Result<Tensor> {
        assert_eq!([weight.columns, bias.columns], [x.columns; 2]);
        let (out, rows) = (self.unwritten(x.rows(), x.columns)?, x.rows());
        self.device.launch(
            Launch::warps("layer_norm", rows),
            &[&out, x, weight, bias, &rows, &x.columns, &epsilon],
        )?;
        Ok(out)
    }

    fn rotate(&self, x: &mut Tensor, head_dim: usize, cos_sin: &Tensor) -> Result<()> {
        assert!(
            cos_sin.rows() == x.rows()
                && cos_sin.columns <= head_dim
                && x.columns.is_multiple_of(head_dim)
        );
        let (heads, pairs) = (x.columns / head_dim, cos_sin.columns / 2);
        self.device.launch(
            Launch::blocks("rotate", [x.rows(), 1, 1]),
            &[x, cos_sin, &heads, &head_dim, &pairs],
        )
    }

    fn attend(
        &self,
        shape: &Attention,
        qkv: [&Tensor; 3],
        sinks: Option<&Tensor>,
        spans: &mut [Span<'_, Cache>],
    ) -> Result<Tensor> {
        attention::attend(self, shape, qkv, sinks, spans)
    }

    fn convolve(
        &self,
        x: &Tensor,
        taps: &Tensor,
        spans: &mut [Span<'_, Tensor>],
    ) -> Result<Tensor> {
        recurrent::convolve(self, x, taps, spans)
    }

    fn delta(
        &self,
        shape: &Delta,
        qkv: &Tensor,
        gates: &DeltaGates<'_, Tensor>,
        spans: &mut [Span<'_, Tensor>],
    ) -> Result<Tensor> {
        recurrent::delta(self, shape, qkv, gates, spans)
    }

    fn softmax(&self, logits: &Tensor, top: usize, picks: &[Vec<u32>]) -> Result<Vec<Softmax>> {
        softmax::summarise(self, logits, top, picks)
    }
}
