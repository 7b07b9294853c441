//! Weights on the GPU, and products with them. `cuda/linear.cu` describes the layout.

use super::device::{Argument, Buffer, Launch, THREADS};
use super::{Cuda, Tensor};
use crate::rows::BLOCK;
use crate::weights::panels::{Layout, PANEL};
use crate::{Codes, Dtype, Encoding, Format, Offsets, Result, Scales, Shaped, Weights};

const PACK_BYTES: usize = 16;
/// The inputs that a product takes at a time, to a multiple of which the weights are padded.
const STEP: usize = 16;
/// The outputs of a block of threads, in both kernels.
const TILE: usize = 128;
/// The most products with one input that a launch computes.
const FUSED: usize = 4;
/// The room for a quantised matrix's `Header`, which keeps what follows aligned.
const HEADER_BYTES: usize = 128;

/// Chooses how a product is computed, which changes no bit.
#[derive(Clone, Copy)]
pub(super) struct Tuning {
    /// Up to this many rows, the weights are streamed past eight rows at a time; beyond, the product is tiled.
    pub most_streamed_rows: usize,
    /// A product that would not keep this many busy is split along its sum.
    pub multiprocessors: usize,
}

impl Tuning {
    /// A tile costs as much for one row as for 128, and streaming is about half as efficient as a full tile.
    pub fn for_gpu(multiprocessors: usize) -> Self {
        Self {
            most_streamed_rows: 48,
            multiprocessors,
        }
    }
}

/// Weights on the GPU, in their stored type.
pub struct Matrix {
    bytes: Buffer<u8>,
    /// `None` if they are quantised.
    dtype: Option<Dtype>,
    outputs: usize,
    inputs: usize,
}

impl Matrix {
    pub(super) fn new(cuda: &Cuda, weights: &Weights<'_>) -> Result<Self> {
        let (bytes, dtype) = match weights.encoding {
            Encoding::Plain(dtype) => (upload_plain(cuda, weights, dtype)?, Some(dtype)),
            Encoding::Quantised(format) => (cuda.device.upload(&lay_out(weights, format))?, None),
        };
        (weights.release)();
        Ok(Self {
            bytes,
            dtype,
            outputs: weights.outputs,
            inputs: weights.inputs,
        })
    }

    pub(super) fn embed(&self, cuda: &Cuda, ids: &[u32]) -> Result<Tensor> {
        assert!(ids.iter().all(|&id| (id as usize) < self.outputs));
        let (out, chosen) = (
            cuda.unwritten(ids.len(), self.inputs)?,
            cuda.device.upload(ids)?,
        );
        let kernel = if self.dtype.is_some() {
            "embed"
        } else {
            "embed_quantised"
        };
        cuda.device.launch(
            Launch::blocks(kernel, [ids.len(), 1, 1]),
            &[
                &out,
                &self.bytes,
                &chosen,
                &self.dtype.unwrap_or(Dtype::F32),
                &self.outputs,
                &self.inputs,
            ],
        )?;
        Ok(out)
    }
}

fn upload_plain(cuda: &Cuda, weights: &Weights<'_>, dtype: Dtype) -> Result<Buffer<u8>> {
    let &Weights {
        outputs, inputs, ..
    } = weights;
    let (mut row, mut rows) = (
        weights.blank_row(),
        Vec::with_capacity(outputs * inputs * dtype.bytes()),
    );
    for output in 0..outputs {
        (weights.read)(output, &mut row);
        rows.extend_from_slice(&row.bytes);
    }
    let packs_per_output = inputs.next_multiple_of(STEP) * dtype.bytes() / PACK_BYTES;
    let packs = cuda
        .device
        .allocate(packs_per_output * outputs * PACK_BYTES)?;
    let (rows, halves) = (cuda.device.upload(&rows)?, inputs * dtype.bytes() / 2);
    let launch = Launch::blocks("pack", [outputs.div_ceil(THREADS), packs_per_output, 1]);
    cuda.device
        .launch(launch, &[&packs, &rows, &outputs, &halves])?;
    Ok(packs)
}

/// The `Header` of `cuda/quantised.cuh`, each input's group if they are scattered, and the panels.
fn lay_out(weights: &Weights<'_>, format: Format) -> Vec<u8> {
    let layout = Layout::of(weights, format);
    let groups = weights.groups.as_deref().unwrap_or_default();
    let panels_at = (HEADER_BYTES + size_of_val(groups)).next_multiple_of(HEADER_BYTES);
    // The numbers are those of the kernels' own enums.
    let codes = match format.codes {
        Codes::Unsigned(_) => 0,
        Codes::Signed => 1,
        Codes::E4m3 => 2,
        Codes::E2m1 => 3,
        Codes::NonLinear => 4,
    };
    let (scales, divisor) = match format.scales {
        Scales::Float(dtype) => (dtype.bits() as usize, 1.0),
        Scales::PowerOfTwo => (3, 1.0),
        Scales::E4m3Over(divisor) => (4, divisor),
        Scales::Relative => (5, 1.0),
    };
    let (offsets, centre) = match format.offsets {
        Offsets::None => (0, 0),
        Offsets::Centre(code) => (1, code),
        Offsets::ZeroPoints => (2, 0),
        Offsets::Minimums => (3, 0),
        Offsets::RelativeMinimums => (4, 0),
    };
    let groups_at = if groups.is_empty() { 0 } else { HEADER_BYTES };
    let kinds =
        [codes, format.codes.bits(), format.group, scales, offsets].map(|number| number as u32);
    let floats = [format.codes.unit(), divisor, f32::from(centre)].map(f32::to_bits);
    let places = [
        layout.scales,
        layout.offsets,
        layout.codes,
        layout.panel_bytes,
        groups_at,
        panels_at,
    ];
    let mut words = [&kinds[..], &floats, &places.map(|bytes| bytes as u32)].concat();
    words.resize(HEADER_BYTES / 4, 0);
    words.extend(groups);

    let mut bytes: Vec<u8> = words.into_iter().flat_map(u32::to_le_bytes).collect();
    bytes.resize(
        panels_at + weights.outputs.div_ceil(PANEL) * layout.panel_bytes,
        0,
    );
    for (index, panel) in bytes[panels_at..]
        .chunks_mut(layout.panel_bytes)
        .enumerate()
    {
        layout.pack(weights, index, panel);
    }
    bytes
}

/// The kernels' `Product`s, as their parameters. One that is not there has no outputs.
fn parameters(products: impl Iterator<Item = [u64; 5]>) -> Vec<usize> {
    let mut parameters: Vec<usize> = products.flatten().map(|bits| bits as usize).collect();
    parameters.resize(FUSED * 5, 0);
    parameters
}

fn launch_with(cuda: &Cuda, launch: Launch, parameters: &[usize]) -> Result<()> {
    let arguments: Vec<&dyn Argument> = parameters.iter().map(|bits| bits as _).collect();
    cuda.device.launch(launch, &arguments)
}

/// Neighbouring layers that the same kernel can compute share its launch.
pub(super) fn linears(
    cuda: &Cuda,
    x: &Tensor,
    layers: &[(&Matrix, Option<&Tensor>)],
) -> Result<Vec<Tensor>> {
    let mut outs = Vec::new();
    for alike in layers.chunk_by(|a, b| a.0.dtype.is_some() == b.0.dtype.is_some()) {
        for fused in alike.chunks(FUSED) {
            outs.extend(multiply(cuda, x, fused)?);
        }
    }
    Ok(outs)
}

fn multiply(cuda: &Cuda, x: &Tensor, layers: &[(&Matrix, Option<&Tensor>)]) -> Result<Vec<Tensor>> {
    let [rows, inputs] = x.shape();
    for (weights, bias) in layers {
        assert!(
            weights.inputs == inputs && bias.is_none_or(|bias| bias.columns() == weights.outputs)
        );
    }
    let is_streamed = rows <= cuda.tuning.most_streamed_rows;
    let kernel = match (is_streamed, layers[0].0.dtype) {
        (true, Some(_)) => "linear_stream",
        (true, None) => "linear_stream_quantised",
        (false, Some(_)) => "linear_tiles",
        (false, None) => "linear_tiles_quantised",
    };
    // The last number is how many of the kernel's blocks it takes to keep a multiprocessor busy.
    let (threads, tile_rows, to_fill) = if is_streamed {
        (THREADS, 8, 8)
    } else {
        (256, TILE, 1)
    };
    let down = rows.div_ceil(tile_rows);
    let across = layers
        .iter()
        .map(|(weights, _)| weights.outputs.div_ceil(TILE))
        .sum();

    let results = |rows: usize| -> Result<Vec<Tensor>> {
        layers
            .iter()
            .map(|(weights, _)| cuda.unwritten(rows, weights.outputs))
            .collect()
    };
    let product = |outs: &[Tensor], with_bias: bool, part: usize| {
        let mut all = parameters(layers.iter().zip(outs).map(|((weights, bias), out)| {
            let (bias, dtype) = (
                bias.filter(|_| with_bias),
                weights.dtype.unwrap_or(Dtype::F32),
            );
            [
                out.bits(),
                weights.bytes.bits(),
                bias.bits(),
                dtype.bits(),
                weights.outputs as u64,
            ]
        }));
        all.extend([x.bits() as usize, rows, inputs, part]);
        let grid = [down, across, inputs.div_ceil(part)];
        launch_with(
            cuda,
            Launch {
                kernel,
                grid,
                threads,
            },
            &all,
        )
    };

    let (outs, blocks) = (results(rows)?, inputs.div_ceil(BLOCK));
    if blocks == 1 || down * across / to_fill >= cuda.tuning.multiprocessors {
        product(&outs, true, inputs)?;
        return Ok(outs);
    }
    let partial = results(blocks * rows)?;
    product(&partial, false, BLOCK)?;
    let sums = layers.iter().zip(&outs).zip(&partial);
    let mut all = parameters(sums.map(|(((weights, bias), out), partial)| {
        [
            out.bits(),
            partial.bits(),
            bias.bits(),
            0,
            weights.outputs as u64,
        ]
    }));
    all.push(blocks);
    launch_with(cuda, Launch::blocks("sum_blocks", [rows, across, 1]), &all)?;
    Ok(outs)
}
