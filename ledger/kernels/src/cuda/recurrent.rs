//! The convolution and the delta rule.

use super::device::{Argument, Buffer, Launch, THREADS};
use super::{Cuda, CudaError, Tensor};
use crate::rows::BLOCK;
use crate::{Delta, DeltaGates, MAX_HEAD_DIM, Result, Shaped, Span};

/// About how many rows a thread of the convolution takes.
const ROWS_PER_THREAD: usize = 8;

fn upload_spans(
    cuda: &Cuda,
    batch: &Tensor,
    spans: &[Span<'_, Tensor>],
    state: [usize; 2],
) -> Result<Buffer<u64>> {
    assert!(spans.iter().all(|span| span.state.shape() == state));
    cuda.device
        .upload(Cuda::span_table(batch, spans, |state| [state.bits(), 0]).as_flattened())
}

pub(super) fn convolve(
    cuda: &Cuda,
    x: &Tensor,
    taps: &Tensor,
    spans: &mut [Span<'_, Tensor>],
) -> Result<Tensor> {
    let (tap_count, columns) = (taps.rows(), x.columns);
    assert_eq!(taps.columns, columns);
    if tap_count > BLOCK {
        return Err(CudaError::TooLarge {
            what: "taps in a convolution",
            limit: BLOCK,
            found: tap_count,
        }
        .into());
    }
    let (out, table) = (
        cuda.unwritten(x.rows(), columns)?,
        upload_spans(cuda, x, spans, [tap_count - 1, columns])?,
    );
    let grid = |depth| [spans.len(), columns.div_ceil(THREADS), depth];
    let longest = spans.iter().map(|span| span.rows).max().unwrap_or(0);
    let launch = Launch::blocks("convolve", grid(longest.div_ceil(ROWS_PER_THREAD)));
    cuda.device
        .launch(launch, &[&out, x, taps, &table, &tap_count, &columns])?;
    cuda.device.launch(
        Launch::blocks("remember", grid(1)),
        &[x, &table, &(tap_count - 1), &columns],
    )?;
    Ok(out)
}

pub(super) fn delta(
    cuda: &Cuda,
    &Delta {
        key_heads,
        value_heads,
        key_dim,
        value_dim,
    }: &Delta,
    qkv: &Tensor,
    &DeltaGates {
        a,
        b,
        rate,
        dt_bias,
    }: &DeltaGates<'_, Tensor>,
    spans: &mut [Span<'_, Tensor>],
) -> Result<Tensor> {
    assert!(key_dim <= MAX_HEAD_DIM && value_heads.is_multiple_of(key_heads));
    assert_eq!(
        qkv.columns,
        2 * key_heads * key_dim + value_heads * value_dim
    );
    assert_eq!([a.shape(), b.shape()], [[qkv.rows(), value_heads]; 2]);
    assert_eq!([rate.columns, dt_bias.columns], [value_heads; 2]);
    let out = cuda.unwritten(qkv.rows(), value_heads * value_dim)?;
    let table = upload_spans(cuda, qkv, spans, [value_heads * key_dim, value_dim])?;
    let kernel = if key_dim == 128 {
        "delta_128"
    } else {
        "delta_any"
    };
    let launch = Launch::blocks(
        kernel,
        [spans.len(), value_dim.div_ceil(THREADS), value_heads],
    );
    cuda.device.launch(
        launch,
        &[
            &out, qkv, a, b, rate, dt_bias, &table, &key_heads, &key_dim, &value_dim,
        ],
    )?;
    Ok(out)
}
