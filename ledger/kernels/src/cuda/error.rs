//! Why a GPU cannot be used.

use cudarc::driver::DriverError;

use crate::BackendError;
use crate::conformance::Mismatch;

/// Why a GPU cannot be opened, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum CudaError {
    /// The driver's library is not installed.
    #[error("no NVIDIA driver was found: libcuda is not on the library path")]
    NoDriver,
    /// The toolkit's stub was loaded, and it may hide a real driver.
    #[error(
        "the libcuda.so on the library path is the CUDA toolkit's stub, which hides any real driver; take its stubs folder out of LD_LIBRARY_PATH"
    )]
    Stub,
    /// The driver sees no GPU.
    #[error("the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES")]
    NoDevice,
    /// The driver cannot read the kernels' PTX. This holds the newest CUDA that it supports.
    #[error(
        "the NVIDIA driver supports CUDA {0}, and the kernels need CUDA 12.0 (driver 525 or newer)"
    )]
    OldDriver(String),
    /// The GPU is older than the kernels' target.
    #[error("{device} has compute capability {major}.{minor}, and the kernels need 6.0 or newer")]
    OldDevice {
        /// The GPU's name.
        device: String,
        /// The major version of its compute capability.
        major: i32,
        /// The minor version.
        minor: i32,
    },
    /// An allocation did not fit.
    #[error(
        "{device} has too little memory: {} more are needed, and {} of {} are free (a smaller --batch-size needs less)",
        size(*.wanted), size(*.free), size(*.total)
    )]
    OutOfMemory {
        /// The GPU's name.
        device: String,
        /// The bytes asked for.
        wanted: usize,
        /// The bytes free.
        free: usize,
        /// The bytes that the GPU has.
        total: usize,
    },
    /// A kernel did not give the CPU's bits.
    #[error("{device} failed the self-test against the CPU: {mismatch}")]
    SelfTest {
        /// The GPU's name.
        device: String,
        /// The first value that differs, or the error that stopped a check.
        mismatch: Mismatch,
    },
    /// A size lies beyond what the kernels are written for.
    #[error("the CUDA kernels take at most {limit} {what}, not {found}")]
    TooLarge {
        /// What is counted.
        what: &'static str,
        /// The largest that works.
        limit: usize,
        /// The size asked for.
        found: usize,
    },
    /// The driver refused a call.
    #[error("the NVIDIA driver failed to {action}: {cause}")]
    Driver {
        /// What was being done.
        action: String,
        /// The driver's description and name of its error.
        cause: String,
    },
}

impl CudaError {
    /// Whether the machine simply has no GPU, which is no reason for a warning.
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::NoDriver | Self::NoDevice)
    }
}

impl From<CudaError> for BackendError {
    fn from(error: CudaError) -> Self {
        match error {
            CudaError::OutOfMemory { .. } => Self::OutOfMemory(error.to_string()),
            _ => Self::Device(error.to_string()),
        }
    }
}

/// Wraps the driver's error with what was being done, for `map_err`.
pub(super) fn failed_to(action: &str) -> impl FnOnce(DriverError) -> CudaError {
    move |error| {
        let cause = match (error.error_string(), error.error_name()) {
            (Ok(text), Ok(name)) => {
                format!("{} ({})", text.to_string_lossy(), name.to_string_lossy())
            }
            _ => format!("error {}", error.0 as u32),
        };
        CudaError::Driver {
            action: action.to_owned(),
            cause,
        }
    }
}

fn size(bytes: usize) -> String {
    let (unit, name) = [(1 << 30, "GiB"), (1 << 20, "MiB")]
        .into_iter()
        .find(|(unit, _)| bytes >= *unit)
        .unwrap_or((1 << 10, "KiB"));
    format!("{:.1} {name}", bytes as f64 / unit as f64)
}
