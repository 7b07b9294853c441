//! Each operation against its scalar twin.

use std::error::Error;
use std::fs;

use ledger_kernels::cuda::Cuda;
use ledger_kernels::{Attention, Backend, Delta, DeltaGates, Dtype, Result, Scalar, Span, Weights};

use crate::Machine;

/// The self-test is the whole conformance suite: awkward sizes, subnormals and values that are not finite.
#[test]
fn the_self_test_passes_and_runs_every_kernel() {
    let machine = Machine::new();
    assert_eq!(machine.run("open", &[("LEDGER_CUDA_TIMES", "times")]), "ok");
    let times = fs::read_to_string(machine.path().join("times")).unwrap();
    let launched: Vec<&str> = times
        .lines()
        .filter_map(|line| line.split('\t').next())
        .collect();
    let ptx = include_str!("../../../../../ledger/kernels/cuda/kernels.ptx");
    let mut shipped: Vec<&str> = ptx
        .lines()
        .filter_map(|line| line.split(".entry ").nth(1)?.strip_suffix('('))
        .collect();
    shipped.sort_unstable();
    assert_eq!(launched, shipped);
}

#[test]
fn shapes_at_the_edges_of_the_tiles_give_the_defined_bits() {
    assert_eq!(Machine::new().run("awkward", &[]), "ok");
}

/// What the conformance suite has no reason to try: sizes on either side of the GPU's own tiles and thresholds.
pub fn awkward_shapes(cuda: &Cuda) -> Result<(), Box<dyn Error>> {
    let linear = |rows, inputs, outputs, dtype| Case::Linear {
        rows,
        inputs,
        outputs,
        dtype,
    };
    let attend = |heads, kv_heads, head_dim, window, calls: &[_]| {
        Case::Attend(
            Attention {
                heads,
                kv_heads,
                head_dim,
                scale: 2.5,
                window,
                cap: None,
            },
            calls.to_vec(),
        )
    };
    let recurrent = |key_dim, value_dim| {
        Case::Recurrent(Delta {
            key_heads: 1,
            value_heads: 1,
            key_dim,
            value_dim,
        })
    };
    let cases = [
        linear(48, 17, 128, Dtype::F32),
        linear(49, 513, 5, Dtype::F32),
        linear(129, 258, 132, Dtype::F16),
        linear(128, 16, 257, Dtype::Bf16),
        linear(9, 1030, 3, Dtype::F16),
        // Tiles that straddle a block of keys, a window that leaves blocks behind, caches that grow, and mixed batches.
        attend(
            3,
            1,
            4,
            Some(3),
            &[[253, 1, 2], [1, 255, 1], [7, 1, 1], [1, 1, 0]],
        ),
        attend(1, 1, 5, Some(300), &[[600, 1, 256], [1, 1, 1]]),
        attend(20, 2, 8, None, &[[1, 4, 0], [3, 1, 1]]),
        attend(2, 1, 132, None, &[[17, 1, 0], [1, 2, 1]]),
        recurrent(128, 130),
        recurrent(256, 3),
        // More tokens than one round of the search for a lane's next best covers.
        Case::Softmax(70_000),
    ];
    for case in cases {
        let (found, expected) = (case.run(cuda)?, case.run(&Scalar)?);
        let same = |(a, b): (&f32, &f32)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        assert!(
            found.len() == expected.len() && found.iter().zip(&expected).all(same),
            "{case:?} differs"
        );
    }
    Ok(())
}

#[derive(Debug)]
enum Case {
    Linear {
        rows: usize,
        inputs: usize,
        outputs: usize,
        dtype: Dtype,
    },
    /// With the rows that each of three sequences gives to each call.
    Attend(Attention, Vec<[usize; 3]>),
    Recurrent(Delta),
    Softmax(usize),
}

impl Case {
    fn run<B: Backend>(&self, backend: &B) -> Result<Vec<f32>> {
        let tensor =
            |rows: usize, columns, seed| backend.tensor(&values(rows * columns, seed), columns);
        let mut results = Vec::new();
        match *self {
            Self::Linear {
                rows,
                inputs,
                outputs,
                dtype,
            } => {
                let bytes = dtype.encode(values(inputs * outputs, 1));
                let weights = backend.matrix(&Weights::plain([outputs, inputs], dtype, &bytes))?;
                results.push(backend.linear(
                    &tensor(rows, inputs, 2)?,
                    &weights,
                    Some(&tensor(1, outputs, 3)?),
                )?);
                results.push(backend.embed(&weights, &[outputs as u32 - 1, 0])?);
            }
            Self::Attend(shape, ref calls) => {
                let cache = |sequence: usize| {
                    backend.cache(&shape, calls.iter().map(|rows| rows[sequence]).sum())
                };
                let (mut caches, mut positions) = ([cache(0)?, cache(1)?, cache(2)?], [0; 3]);
                for (call, each) in calls.iter().enumerate() {
                    let (rows, columns) = (each.iter().sum(), shape.kv_heads * shape.head_dim);
                    // No query before it, or too far after it, may be touched by this value.
                    let mut v = values(rows * columns, call);
                    v[rows / 3 * columns] = f32::INFINITY;
                    let q = tensor(rows, shape.heads * shape.head_dim, call + 10)?;
                    let qkv = [
                        &q,
                        &tensor(rows, columns, call + 20)?,
                        &backend.tensor(&v, columns)?,
                    ];
                    results.push(backend.attend(
                        &shape,
                        qkv,
                        None,
                        &mut spans(each, &mut positions, &mut caches),
                    )?);
                }
            }
            Self::Recurrent(
                shape @ Delta {
                    key_dim, value_dim, ..
                },
            ) => {
                let (columns, each) = (2 * key_dim + value_dim, [33, 2]);
                let [x, a, b, taps] = [
                    tensor(35, columns, 1)?,
                    tensor(35, 1, 2)?,
                    tensor(35, 1, 3)?,
                    tensor(5, columns, 4)?,
                ];
                let gates = DeltaGates {
                    a: &a,
                    b: &b,
                    rate: &backend.tensor(&[-0.1], 1)?,
                    dt_bias: &tensor(1, 1, 5)?,
                };
                let mut states = [
                    tensor(key_dim, value_dim, 6)?,
                    tensor(key_dim, value_dim, 7)?,
                ];
                let mut recent = [tensor(4, columns, 8)?, tensor(4, columns, 9)?];
                results.push(backend.delta(
                    &shape,
                    &x,
                    &gates,
                    &mut spans(&each, &mut [0; 2], &mut states),
                )?);
                results.push(backend.convolve(
                    &x,
                    &taps,
                    &mut spans(&each, &mut [0; 2], &mut recent),
                )?);
                results.extend(states.into_iter().chain(recent));
            }
            Self::Softmax(tokens) => {
                // The best tokens tie, and share a lane.
                let mut logits = values(tokens, 1);
                logits
                    .iter_mut()
                    .skip(7)
                    .step_by(256 * 90)
                    .for_each(|logit| *logit = 2.0);
                let row = backend
                    .softmax(
                        &backend.tensor(&logits, tokens)?,
                        6,
                        &[vec![tokens as u32 - 1]],
                    )?
                    .remove(0);
                let top = row
                    .top
                    .iter()
                    .flat_map(|&(id, logit)| [id as f32, row.logprob(logit)]);
                return Ok(top.chain(row.picked.iter().copied()).collect());
            }
        }
        Ok(results
            .iter()
            .map(|result| backend.read(result))
            .collect::<Result<Vec<_>>>()?
            .concat())
    }
}

fn values(count: usize, seed: usize) -> Vec<f32> {
    let mix = |index: usize| ((index + seed * 7919) as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (0..count)
        .map(|index| {
            ((mix(index) ^ (mix(index) >> 29)).wrapping_mul(mix(0)) >> 32) as i32 as f32 / 2e9
        })
        .collect()
}

/// Spans for the sequences that have rows in this call, whose positions it then moves on.
fn spans<'a, State>(
    rows: &[usize],
    positions: &mut [usize],
    states: &'a mut [State],
) -> Vec<Span<'a, State>> {
    let span = |((&rows, next), state): ((&usize, &mut usize), _)| {
        *next += rows;
        Span {
            rows,
            position: *next - rows,
            state,
        }
    };
    rows.iter()
        .zip(positions)
        .zip(states)
        .map(span)
        .filter(|span| span.rows > 0)
        .collect()
}
