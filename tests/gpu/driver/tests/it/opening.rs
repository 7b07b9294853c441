//! What a user is told when the GPU cannot be used, and when the self-test is run.

use std::env::consts::DLL_SUFFIX;
use std::error::Error;
use std::fs;

use ledger_kernels::Backend;
use ledger_kernels::cuda::Cuda;

use crate::Machine;

#[test]
fn no_driver_is_an_absence_and_no_panic() {
    // A library that cannot be loaded also hides a real driver, further along the path.
    let machine = Machine::new();
    for suffix in ["", ".1"] {
        fs::write(
            machine.path().join(format!("libcuda{DLL_SUFFIX}{suffix}")),
            "",
        )
        .unwrap();
    }
    assert_eq!(
        machine.run("open", &[]),
        "absent: no NVIDIA driver was found: libcuda is not on the library path"
    );
}

#[test]
fn each_unusable_gpu_has_its_message() {
    let cases = [
        (
            ("CUDA_VISIBLE_DEVICES", ""),
            "absent: the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES",
        ),
        (
            ("CUDA_STAND_IN_STUB", "1"),
            "the libcuda.so on the library path is the CUDA toolkit's stub, which hides any real driver; take its stubs folder out of LD_LIBRARY_PATH",
        ),
        (
            ("CUDA_STAND_IN_VERSION", "11080"),
            "the NVIDIA driver supports CUDA 11.8, and the kernels need CUDA 12.0 (driver 525 or newer)",
        ),
        (
            ("CUDA_STAND_IN_CAPABILITY", "52"),
            "PTX stand-in (not a GPU) has compute capability 5.2, and the kernels need 6.0 or newer",
        ),
    ];
    let machine = Machine::new();
    for (variable, message) in cases {
        assert_eq!(machine.run("open", &[variable]), message);
    }
}

#[test]
fn the_visible_gpus_are_dealt_to_the_ranks() {
    let opened = Machine::new().run("name", &[("CUDA_STAND_IN_DEVICES", "3"), ("RANK", "5")]);
    assert_eq!(opened, "2 00000000-0000-0000-0000-000000000003");
}

/// Frees more than the GPU holds, piece by piece, then asks for too much at once.
pub fn exhaust_memory(cuda: &Cuda) -> Result<(), Box<dyn Error>> {
    (0..20).try_for_each(|_| cuda.zeros(256, 1024).map(drop))?;
    let _held = cuda.zeros(256, 1024)?;
    Ok(cuda.zeros(1 << 20, 1024).map(drop)?)
}

#[test]
fn a_gpu_without_pools_works_until_its_memory_runs_out() {
    assert_eq!(
        Machine::new().run(
            "exhaust",
            &[
                ("CUDA_STAND_IN_MEMORY", "16777216"),
                ("CUDA_STAND_IN_POOLS", "0")
            ]
        ),
        "PTX stand-in (not a GPU) has too little memory: 4.0 GiB more are needed, and 15.0 MiB of 16.0 MiB are free \
         (a smaller --batch-size needs less)"
    );
}

#[test]
fn a_pass_is_remembered_for_that_gpu_and_driver_alone() {
    let (machine, faulty) = (
        Machine::new(),
        ("CUDA_STAND_IN_PLANT", "summation-order:linear"),
    );
    let assert_tested = |variables: &[_]| {
        let outcome = machine.run("open", variables);
        let start = "PTX stand-in (not a GPU) failed the self-test against the CPU: Linear";
        assert!(
            outcome.starts_with(start) && outcome.contains("where the definition gives"),
            "{outcome}"
        );
    };
    assert_tested(&[faulty]);
    assert_tested(&[faulty]);
    assert_eq!(machine.run("open", &[]), "ok");
    assert_eq!(machine.run("open", &[faulty]), "ok");
    assert_tested(&[faulty, ("CUDA_STAND_IN_UUID", "2")]);
    assert_tested(&[faulty, ("CUDA_STAND_IN_VERSION", "12080")]);
}

#[test]
fn a_missing_barrier_fails_the_self_test_as_a_race() {
    let outcome = Machine::new().run("open", &[("CUDA_STAND_IN_PLANT", "missing-barrier:linear")]);
    assert!(
        outcome.contains("failed the self-test") && outcome.contains("of linear_stream"),
        "{outcome}"
    );
    assert!(
        outcome.contains("race: this read and a write by thread"),
        "{outcome}"
    );
}
