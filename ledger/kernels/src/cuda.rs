//! The CUDA back end, loaded at run time.

mod device;
mod error;

use device::Device;
pub use error::CudaError;

/// An NVIDIA GPU that gives the CPU's bits.
pub struct Cuda {
    device: Device,
}

impl Cuda {
    /// Opens the first visible GPU.
    pub fn open() -> Result<Self, CudaError> {
        let device = Device::open()?;
        device.stream.synchronize().map_err(error::failed_to("reach the GPU"))?;
        Ok(Self { device })
    }

    /// The GPU's name, as its driver gives it.
    pub fn name(&self) -> &str {
        &self.device.name
    }
}
