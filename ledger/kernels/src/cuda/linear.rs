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
/// Up to this many rows, streaming the weights once for each eight is less work than a tile that is mostly empty.
const MOST_STREAMED_ROWS: usize = 48;

/// Weights on the GPU, in their stored type.
pub struct Matrix {
    packs: Buffer<u8>,
    dtype: Dtype,
    outputs: usize,
    inputs: usize,
}

impl Matrix {
    pub(super) fn new(cuda: &Cuda, Weights { outputs, inputs, dtype, bytes }: Weights<'_>) -> Result<Self> {
        assert_eq!(bytes.len(), outputs * inputs * dtype.bytes());
        let packs_per_output = inputs.next_multiple_of(STEP) * dtype.bytes() / PACK_BYTES;
        let packs = cuda.device.allocate(packs_per_output * outputs * PACK_BYTES)?;
        let (rows, halves) = (cuda.device.upload(bytes)?, inputs * dtype.bytes() / 2);
        let launch = Launch::blocks("pack", [outputs.div_ceil(THREADS), packs_per_output, 1]);
        cuda.device.launch(launch, &[&packs, &rows, &outputs, &halves])?;
        Ok(Self { packs, dtype, outputs, inputs })
    }

    pub(super) fn embed(&self, cuda: &Cuda, ids: &[u32]) -> Result<Tensor> {
        let Self { packs, dtype, outputs, inputs } = self;
        assert!(ids.iter().all(|&id| (id as usize) < *outputs));
        let (out, chosen) = (cuda.unwritten(ids.len(), *inputs)?, cuda.device.upload(ids)?);
        cuda.device
            .launch(Launch::blocks("embed", [ids.len(), 1, 1]), &[&out, packs, &chosen, dtype, outputs, inputs])?;
        Ok(out)
    }

    pub(super) fn multiply(&self, cuda: &Cuda, x: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let (&Self { ref packs, dtype, outputs, inputs }, rows) = (self, x.rows());
        assert!(x.columns == inputs && bias.is_none_or(|bias| bias.columns == outputs));
        // The last number is how many of the kernel's blocks it takes to keep a multiprocessor busy.
        let (kernel, threads, tile_rows, to_fill) =
            if rows <= MOST_STREAMED_ROWS { ("linear_stream", THREADS, 8, 8) } else { ("linear_tiles", 256, TILE, 1) };
        let (down, across) = (rows.div_ceil(tile_rows), outputs.div_ceil(TILE));
        let product = |out: &Tensor, bias: Option<&Tensor>, share: usize| {
            let launch = Launch { kernel, grid: [down, across, inputs.div_ceil(share)], threads };
            cuda.device.launch(launch, &[out, x, packs, &bias, &dtype, &rows, &outputs, &inputs, &share])
        };

        let (out, blocks) = (cuda.unwritten(rows, outputs)?, inputs.div_ceil(BLOCK));
        if blocks == 1 || down * across / to_fill >= cuda.multiprocessors {
            product(&out, bias, inputs)?;
        } else {
            let partial = cuda.unwritten(blocks * rows, outputs)?;
            product(&partial, None, BLOCK)?;
            let launch = Launch::blocks("sum_blocks", [outputs.div_ceil(THREADS), rows, 1]);
            cuda.device.launch(launch, &[&out, &partial, &bias, &blocks, &outputs])?;
        }
        Ok(out)
    }
}
