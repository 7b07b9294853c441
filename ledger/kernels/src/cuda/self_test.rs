//! Compares every kernel with the CPU before a GPU's first use, and remembers a pass.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use super::device::{Device, PTX};
use super::{Cuda, CudaError, Tuning};
use crate::conformance::{Depth, check};

pub(super) fn ensure_passed(cuda: &mut Cuda) -> Result<(), CudaError> {
    let receipt = receipt(&cuda.device);
    if receipt.as_ref().is_some_and(|file| file.is_file()) {
        return Ok(());
    }
    // The checks are too small to fill a GPU. The later passes send them down the paths of large products.
    let usual = cuda.tuning;
    let unsplit = |most_streamed_rows| {
        (
            Tuning {
                most_streamed_rows,
                multiprocessors: 0,
            },
            Depth::Quick,
        )
    };
    for (tuning, depth) in [(usual, Depth::Thorough), unsplit(usize::MAX), unsplit(0)] {
        cuda.tuning = tuning;
        check(cuda, depth).map_err(|mismatch| CudaError::SelfTest {
            device: cuda.name().to_owned(),
            mismatch,
        })?;
    }
    cuda.tuning = usual;
    // Where the receipt cannot be kept, the test is simply run again.
    if let Some(file) = receipt {
        _ = file.parent().map(fs::create_dir_all);
        _ = fs::write(
            file,
            format!("{} passed with CUDA {}\n", cuda.name(), cuda.driver()),
        );
    }
    Ok(())
}

/// The file that exists once this GPU, driver, PTX and release have passed together.
fn receipt(device: &Device) -> Option<PathBuf> {
    let cache = dirs::cache_dir()?;
    // The driver's API gives only its CUDA version, which several of its builds share.
    let build = fs::read("/proc/driver/nvidia/version").ok();
    let mut hasher = DefaultHasher::new();
    (
        &device.name,
        device.uuid,
        device.cuda_version,
        build,
        PTX,
        env!("CARGO_PKG_VERSION"),
    )
        .hash(&mut hasher);
    Some(cache.join(format!("ledger/gpu/{:016x}", hasher.finish())))
}
