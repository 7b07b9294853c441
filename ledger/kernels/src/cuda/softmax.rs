//! The normaliser, the best tokens and the named tokens of each row of logits.

use super::device::Launch;
use super::{Cuda, Tensor};
use crate::rows::VOCABULARY_LANES;
use crate::{Result, Shaped, Softmax};

/// The words of a row's record that come before its best tokens. `cuda/softmax.cu` describes them.
const HEADER: usize = 4;

pub(super) fn summarise(
    cuda: &Cuda,
    logits: &Tensor,
    top: usize,
    picks: &[Vec<u32>],
) -> Result<Vec<Softmax>> {
    let (device, [rows, tokens]) = (&cuda.device, logits.shape());
    assert_eq!(picks.len(), logits.rows());
    let top = top.min(tokens);
    let records = device.allocate::<u32>(rows * (HEADER + 2 * top))?;
    let launch = Launch {
        kernel: "softmax",
        grid: [rows, 1, 1],
        threads: VOCABULARY_LANES,
    };
    device.launch(launch, &[&records, logits, &tokens, &top])?;

    let mut picked = pick(cuda, logits, picks)?.into_iter();
    let summary = |(record, picks): (&[u32], &Vec<u32>)| Softmax {
        sum: f64::from_bits(u64::from(record[0]) | (u64::from(record[1]) << 32)),
        max: f32::from_bits(record[2]),
        top: record[HEADER..]
            .as_chunks()
            .0
            .iter()
            .map(|&[id, logit]| (id, f32::from_bits(logit)))
            .collect(),
        picked: picked.by_ref().take(picks.len()).collect(),
    };
    Ok(device
        .download(&records)?
        .chunks(HEADER + 2 * top)
        .zip(picks)
        .map(summary)
        .collect())
}

/// The logits of each row's ids, one row after another.
fn pick(cuda: &Cuda, logits: &Tensor, picks: &[Vec<u32>]) -> Result<Vec<f32>> {
    assert!(
        picks
            .iter()
            .flatten()
            .all(|&id| (id as usize) < logits.columns)
    );
    let starts = (0..).step_by(logits.columns);
    let places: Vec<u64> = starts
        .zip(picks)
        .flat_map(|(start, ids)| ids.iter().map(move |&id| start + u64::from(id)))
        .collect();
    if places.is_empty() {
        return Ok(Vec::new());
    }
    let (out, count) = (cuda.device.allocate(places.len())?, places.len());
    cuda.device.launch(
        Launch::threads("gather", count),
        &[&out, logits, &cuda.device.upload(&places)?, &count],
    )?;
    cuda.device.download(&out)
}
