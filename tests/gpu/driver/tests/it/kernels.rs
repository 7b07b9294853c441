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
    let launched: Vec<&str> = times.lines().filter_map(|line| line.split('\t').next()).collect();
    let ptx = include_str!("../../../../../ledger/kernels/cuda/kernels.ptx");
    let mut shipped: Vec<&str> =
        ptx.lines().filter_map(|line| line.split(".entry ").nth(1)?.strip_suffix('(')).collect();
    shipped.sort_unstable();
    assert_eq!(launched, shipped);
}

#[test]
fn shapes_at_the_edges_of_the_tiles_give_the_defined_bits() {
    assert_eq!(Machine::new().run("awkward", &[]), "ok");
}

/// What the conformance suite has no reason to try: sizes on either side of the GPU's own tiles and thresholds.
pub fn awkward_shapes(cuda: &Cuda) -> Result<(), Box<dyn Error>> {
    for ((name, found), (_, expected)) in results(cuda)?.into_iter().zip(results(&Scalar)?) {
        let same = |(a, b): (&f32, &f32)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        assert!(found.len() == expected.len() && found.iter().zip(&expected).all(same), "{name} differs");
    }
    Ok(())
}

fn values(count: usize, seed: usize) -> Vec<f32> {
    let mix = |index: usize| ((index + seed * 7919) as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (0..count).map(|index| ((mix(index) ^ (mix(index) >> 29)).wrapping_mul(mix(0)) >> 32) as i32 as f32 / 2e9).collect()
}

/// Spans for the sequences that have rows in this call, whose positions it then moves on.
fn spans<'a, State>(rows: &[usize], positions: &mut [usize], states: &'a mut [State]) -> Vec<Span<'a, State>> {
    let span = |((&rows, next), state): ((&usize, &mut usize), _)| {
        *next += rows;
        Span { rows, position: *next - rows, state }
    };
    rows.iter().zip(positions).zip(states).map(span).filter(|span| span.rows > 0).collect()
}

fn results<B: Backend>(backend: &B) -> Result<Vec<(String, Vec<f32>)>> {
    let tensor = |rows: usize, columns, seed| backend.tensor(&values(rows * columns, seed), columns);
    let mut results = Vec::new();

    for (rows, inputs, outputs, dtype) in [
        (48, 17, 128, Dtype::F32),
        (49, 513, 5, Dtype::F32),
        (129, 258, 132, Dtype::F16),
        (128, 16, 257, Dtype::Bf16),
        (9, 1030, 3, Dtype::F16),
    ] {
        let bytes = dtype.encode(values(inputs * outputs, 1));
        let weights = backend.matrix(Weights { outputs, inputs, dtype, bytes: &bytes })?;
        let out = backend.linear(&tensor(rows, inputs, 2)?, &weights, Some(&tensor(1, outputs, 3)?))?;
        results.push((format!("linear {rows}×{inputs}×{outputs}"), backend.read(&out)?));
        results.push((format!("embed {inputs}×{outputs}"), backend.read(&backend.embed(&weights, &[2, 0])?)?));
    }

    // Tiles that straddle a block of keys, a window that leaves blocks behind, caches that grow, and mixed batches.
    let layers: [(_, &[[usize; 3]]); 4] = [
        ((3, 1, 4, Some(3)), &[[253, 1, 2], [1, 255, 1], [7, 1, 1], [1, 1, 0]]),
        ((1, 1, 5, Some(300)), &[[600, 1, 256], [1, 1, 1]]),
        ((20, 2, 8, None), &[[1, 4, 0], [3, 1, 1]]),
        ((2, 1, 132, None), &[[17, 1, 0], [1, 2, 1]]),
    ];
    for ((heads, kv_heads, head_dim, window), calls) in layers {
        let shape = Attention { heads, kv_heads, head_dim, scale: 2.5, window };
        let mut caches = [backend.cache(&shape, 601)?, backend.cache(&shape, 9999)?, backend.cache(&shape, 257)?];
        let mut positions = [0; 3];
        for (call, each) in calls.iter().enumerate() {
            let (rows, stride) = (each.iter().sum(), kv_heads * head_dim);
            // No query before it, or too far after it, may be touched by this value.
            let mut v = values(rows * stride, call);
            v[rows / 3 * stride] = f32::INFINITY;
            let qkv = [tensor(rows, heads * head_dim, 4)?, tensor(rows, stride, 5)?, backend.tensor(&v, stride)?];
            let out = backend.attend(&shape, qkv.each_ref(), &mut spans(each, &mut positions, &mut caches))?;
            results.push((format!("{shape:?}, call {call}"), backend.read(&out)?));
        }
    }

    for (key_dim, value_dim) in [(128, 130), (256, 3)] {
        let (shape, columns) = (Delta { key_heads: 1, value_heads: 1, key_dim, value_dim }, 2 * key_dim + value_dim);
        let [x, a, b] = [tensor(35, columns, 6)?, tensor(35, 1, 7)?, tensor(35, 1, 8)?];
        let gates = DeltaGates { a: &a, b: &b, rate: &backend.tensor(&[-0.1], 1)?, dt_bias: &tensor(1, 1, 9)? };
        let mut states = [tensor(key_dim, value_dim, 10)?, tensor(key_dim, value_dim, 11)?];
        let mut recent = [tensor(4, columns, 12)?, tensor(4, columns, 13)?];
        let out = backend.delta(&shape, &x, &gates, &mut spans(&[33, 2], &mut [0; 2], &mut states))?;
        let mixed = backend.convolve(&x, &tensor(5, columns, 14)?, &mut spans(&[33, 2], &mut [0; 2], &mut recent))?;
        for part in [out, mixed].iter().chain(&states).chain(&recent) {
            results.push((format!("{shape:?}"), backend.read(part)?));
        }
    }

    // More tokens than one round of the search for a lane's next best covers, with all the best in one lane.
    let mut logits = values(70_000, 15);
    logits.iter_mut().skip(7).step_by(256 * 90).for_each(|logit| *logit = 2.0);
    for row in backend.softmax(&backend.tensor(&logits, 70_000)?, 6, &[vec![69_999]])? {
        let top = row.top.iter().flat_map(|&(id, logit)| [id as f32, row.logprob(logit)]);
        results.push(("softmax".to_owned(), top.chain(row.picked.iter().copied()).collect()));
    }
    Ok(results)
}
