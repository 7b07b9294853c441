//! The driver: finding a GPU, its memory, and launching kernels on it.

#![allow(unsafe_code)]

use std::sync::Arc;

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaContext, CudaStream};

use super::error::{CudaError, failed_to};

/// CUDA 12.0, the first to read PTX ISA 8.0, as the driver writes versions.
const OLDEST_DRIVER: i32 = 12_000;
/// The PTX's `.target`.
const OLDEST_CAPABILITY: i32 = 6;

/// The first visible GPU.
pub(super) struct Device {
    pub stream: Arc<CudaStream>,
    pub name: String,
}

impl Device {
    pub fn open() -> Result<Self, CudaError> {
        // SAFETY: this loads the driver's library, whose initialisers we trust. cudarc panics if it is called without one.
        if !unsafe { sys::is_culib_present() } {
            return Err(CudaError::NoDriver);
        }
        let mut version = 0;
        // SAFETY: both take plain values, and every driver has them. The version may be asked before `cuInit`.
        let (asked, started) = unsafe { (sys::cuDriverGetVersion(&mut version), sys::cuInit(0)) };
        match started {
            CUresult::CUDA_ERROR_STUB_LIBRARY => return Err(CudaError::NoDriver),
            CUresult::CUDA_ERROR_NO_DEVICE => return Err(CudaError::NoDevice),
            _ => started.result().and(asked.result()).map_err(failed_to("start"))?,
        }
        // This comes before any other call, because cudarc panics on a function that the driver lacks.
        if version < OLDEST_DRIVER {
            return Err(CudaError::OldDriver { major: version / 1000, minor: version % 1000 / 10 });
        }
        let context = CudaContext::new(0).map_err(failed_to("open the GPU"))?;
        let name = context.name().map_err(failed_to("name the GPU"))?;
        let (major, minor) = context.compute_capability().map_err(failed_to("describe the GPU"))?;
        if major < OLDEST_CAPABILITY {
            return Err(CudaError::OldDevice { device: name, major, minor });
        }
        Ok(Self { stream: context.default_stream(), name })
    }
}
