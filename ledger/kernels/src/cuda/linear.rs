//! Weights on the GPU, and products with them. `cuda/linear.cu` describes the layout.

use super::device::{Buffer, Launch, THREADS};
use super::{Cuda, Tensor};
use crate::rows::BLOCK;
use crate::{Dtype, Result, Shaped, Weights};

const PACK_BYTES: usize = 16;
/// The inputs that a product takes at a time, to a multiple of which the weights are padded.
const STEP: usize = 16;
/// The outputs of a block of threads, in both kernels.
const TILE: usize = 128;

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
    packs: Buffer<u8>,
    dtype: Dtype,
    outputs: usize,
    inputs: usize,
}

impl Matrix {
    pub(super) fn new(
        cuda: &Cuda,
        Weights {
            outputs,
            inputs,
            dtype,
            bytes,
        }: Weights<'_>,
    ) -> Result<Self> {
        assert_eq!(bytes.len(), outputs * inputs * dtype.bytes());
        let packs_per_output = inputs.next_multiple_of(STEP) * dtype.bytes() / PACK_BYTES;
        let packs = cuda
            .device
            .allocate(packs_per_output * outputs * PACK_BYTES)?;
        let (rows, halves) = (cuda.device.upload(bytes)?, inputs * dtype.bytes() / 2);
        let launch = Launch::blocks("pack", [outputs.div_ceil(THREADS), packs_per_output, 1]);
        cuda.device
            .launch(launch, &[&packs, &rows, &outputs, &halves])?;
        Ok(Self {
            packs,
            dtype,
            outputs,
            inputs,
        })
    }

    pub(super) fn embed(&self, cuda: &Cuda, ids: &[u32]) -> Result<Tensor> {
        let Self {
            packs,
            dtype,
            outputs,
            inputs,
        } = self;
        assert!(ids.iter().all(|&id| (id as usize) < *outputs));
        let (out, chosen) = (
            cuda.unwritten(ids.len(), *inputs)?,
            cuda.device.upload(ids)?,
        );
        cuda.device.launch(
            Launch::blocks("embed", [ids.len(), 1, 1]),
            &[&out, packs, &chosen, dtype, outputs, inputs],
        )?;
        Ok(out)
    }

    pub(super) fn multiply(
        &self,
        cuda: &Cuda,
        x: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        let (
            &Self {
                ref packs,
                dtype,
                outputs,
                inputs,
            },
            rows,
        ) = (self, x.rows());
        assert!(x.columns == inputs && bias.is_none_or(|bias| bias.columns == outputs));
        // The last number is how many of the kernel's blocks it takes to keep a multiprocessor busy.
        let (kernel, threads, tile_rows, to_fill) = if rows <= cuda.tuning.most_streamed_rows {
            ("linear_stream", THREADS, 8, 8)
        } else {
            ("linear_tiles", 256, TILE, 1)
        };
        let (down, across) = (rows.div_ceil(tile_rows), outputs.div_ceil(TILE));
        let product = |out: &Tensor, bias: Option<&Tensor>, share: usize| {
            let launch = Launch {
                kernel,
                grid: [down, across, inputs.div_ceil(share)],
                threads,
            };
            cuda.device.launch(
                launch,
                &[
                    out, x, packs, &bias, &dtype, &rows, &outputs, &inputs, &share,
                ],
            )
        };

        let (out, blocks) = (cuda.unwritten(rows, outputs)?, inputs.div_ceil(BLOCK));
        if blocks == 1 || down * across / to_fill >= cuda.tuning.multiprocessors {
            product(&out, bias, inputs)?;
        } else {
            let partial = cuda.unwritten(blocks * rows, outputs)?;
            product(&partial, None, BLOCK)?;
            let launch = Launch::blocks("sum_blocks", [outputs.div_ceil(THREADS), rows, 1]);
            cuda.device
                .launch(launch, &[&out, &partial, &bias, &blocks, &outputs])?;
        }
        Ok(out)
    }
}
