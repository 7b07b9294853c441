//! The driver: finding a GPU, its memory, and launching kernels on it.
//!
//! All work goes to one stream, so it is done in order, and a buffer may be dropped while a kernel that uses it waits.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, DeviceRepr, DriverError,
    LaunchConfig, PushKernelArg, ValidAsZeroBits, result,
};
use cudarc::nvrtc::Ptx;

use super::error::{CudaError, failed_to};
use super::times::Times;
use crate::Result;

/// Every kernel.
pub(super) const PTX: &str = include_str!("../../cuda/kernels.ptx");
/// The threads of a kernel that has no tile of its own.
pub(super) const THREADS: usize = 128;
/// The most blocks along a grid's second or third axis.
pub(super) const GRID_LIMIT: usize = 65_535;
/// The first CUDA to read the PTX's `.version`.
const OLDEST_CUDA: CudaVersion = CudaVersion(12_000);
/// The major version of the PTX's `.target`.
const OLDEST_CAPABILITY: i32 = 6;

/// Memory on the GPU.
pub(super) type Buffer<T> = CudaSlice<T>;

/// A version as the driver writes it: 12040 is 12.4.
#[derive(Clone, Copy, Hash, PartialEq, PartialOrd)]
pub(super) struct CudaVersion(i32);

impl fmt::Display for CudaVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.0 / 1000, self.0 % 1000 / 10)
    }
}

/// A GPU, with the kernels loaded.
pub(super) struct Device {
    pub ordinal: usize,
    pub name: String,
    pub uuid: [std::ffi::c_char; 16],
    pub cuda_version: CudaVersion,
    pub multiprocessors: usize,
    pub times: Option<Times>,
    stream: Arc<CudaStream>,
    kernels: HashMap<&'static str, CudaFunction>,
}

fn start_driver() -> Result<CudaVersion, CudaError> {
    // SAFETY: this loads the driver's library, whose initialisers we trust. Without one, any other call would panic.
    if !unsafe { sys::is_culib_present() } {
        return Err(CudaError::NoDriver);
    }
    let mut version = CudaVersion(0);
    // SAFETY: both take plain values, and every driver has them. The version may be asked before `cuInit`.
    let (asked, started) = unsafe { (sys::cuDriverGetVersion(&mut version.0), sys::cuInit(0)) };
    match started {
        CUresult::CUDA_ERROR_STUB_LIBRARY => return Err(CudaError::Stub),
        CUresult::CUDA_ERROR_NO_DEVICE => return Err(CudaError::NoDevice),
        _ => started
            .result()
            .and(asked.result())
            .map_err(failed_to("start"))?,
    }
    // This comes before any other call, because cudarc panics on a function that the driver lacks.
    if version < OLDEST_CUDA {
        Err(CudaError::OldDriver(version.to_string()))
    } else {
        Ok(version)
    }
}

/// Stops the pool from handing its memory back at each synchronisation, only to map it again for the next token.
fn keep_pooled_memory(context: &CudaContext) -> Result<(), DriverError> {
    let mut threshold = u64::MAX;
    // SAFETY: the device is open, and this attribute is one `u64`.
    unsafe {
        let pool = result::device::get_default_mem_pool(context.cu_device())?;
        let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        sys::cuMemPoolSetAttribute(pool, attribute, (&raw mut threshold).cast()).result()
    }
}

fn load_kernels(
    context: &Arc<CudaContext>,
) -> Result<HashMap<&'static str, CudaFunction>, DriverError> {
    let module = context.load_module(Ptx::from_src(PTX))?;
    let names = PTX
        .lines()
        .filter_map(|line| line.strip_prefix(".visible .entry ")?.strip_suffix('('));
    names
        .map(|name| Ok((name, module.load_function(name)?)))
        .collect()
}

impl Device {
    pub fn open(rank: usize) -> Result<Self, CudaError> {
        let cuda_version = start_driver()?;
        let visible = CudaContext::device_count().map_err(failed_to("count the GPUs"))?;
        let ordinal = rank
            .checked_rem(visible as usize)
            .ok_or(CudaError::NoDevice)?;
        let context = CudaContext::new(ordinal).map_err(failed_to("open the GPU"))?;
        let describe = || {
            let multiprocessors = context
                .attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
            Ok((
                context.name()?,
                context.uuid()?.bytes,
                context.compute_capability()?,
                multiprocessors as usize,
            ))
        };
        let (name, uuid, (major, minor), multiprocessors) =
            describe().map_err(failed_to("describe the GPU"))?;
        if major < OLDEST_CAPABILITY {
            return Err(CudaError::OldDevice {
                device: name,
                major,
                minor,
            });
        }
        // SAFETY: events only order work between streams, and there is one.
        unsafe { context.disable_event_tracking() };
        if context.has_async_alloc() {
            keep_pooled_memory(&context).map_err(failed_to("set up the GPU's memory"))?;
        }
        let kernels = load_kernels(&context).map_err(failed_to("load the kernels"))?;
        let (stream, times) = (context.default_stream(), Times::if_asked_for());
        Ok(Self {
            ordinal,
            name,
            uuid,
            cuda_version,
            multiprocessors,
            times,
            stream,
            kernels,
        })
    }

    /// The bytes of its memory.
    pub fn free_and_total(&self) -> Result<(usize, usize), CudaError> {
        self.stream
            .context()
            .mem_get_info()
            .map_err(failed_to("measure its memory"))
    }

    /// Memory for `count` values, which something must write before they are read.
    pub fn allocate<T: DeviceRepr>(&self, count: usize) -> Result<Buffer<T>> {
        // SAFETY: only plain numbers are kept on the GPU, for which any bits are valid.
        match unsafe { self.stream.alloc(count) } {
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => {
                let (free, total) = self.free_and_total()?;
                let wanted = count * size_of::<T>();
                Err(CudaError::OutOfMemory {
                    device: self.name.clone(),
                    wanted,
                    free,
                    total,
                }
                .into())
            }
            other => Ok(other.map_err(failed_to("allocate memory"))?),
        }
    }

    pub fn clear<T: DeviceRepr + ValidAsZeroBits>(&self, buffer: &mut Buffer<T>) -> Result<()> {
        Ok(self
            .stream
            .memset_zeros(buffer)
            .map_err(failed_to("clear memory"))?)
    }

    /// The driver stages pageable memory before it returns, so `values` need not outlive the call.
    pub fn upload<T: DeviceRepr>(&self, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.allocate(values.len())?;
        self.stream
            .memcpy_htod(values, &mut buffer)
            .map_err(failed_to("copy to the GPU"))?;
        Ok(buffer)
    }

    pub fn download<T: DeviceRepr + Clone + Default>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let mut values = vec![T::default(); buffer.len()];
        // cudarc does not wait for this copy, and the driver's manual says only that it might be synchronous.
        let copied = self
            .stream
            .memcpy_dtoh(buffer, &mut values)
            .and_then(|()| self.stream.synchronize());
        copied.map_err(failed_to("finish its work and return the result"))?;
        Ok(values)
    }

    /// A larger buffer that starts with the contents of `old`.
    pub fn enlarge<T: DeviceRepr>(&self, old: &Buffer<T>, count: usize) -> Result<Buffer<T>> {
        let mut new = self.allocate(count)?;
        self.stream
            .memcpy_dtod(old, &mut new)
            .map_err(failed_to("copy within the GPU"))?;
        Ok(new)
    }

    /// Queues a kernel. `arguments` are its parameters, in order.
    pub fn launch(
        &self,
        Launch {
            kernel,
            grid,
            threads,
        }: Launch,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        if let Some(&found) = grid[1..].iter().find(|&&blocks| blocks > GRID_LIMIT) {
            return Err(CudaError::TooLarge {
                what: "blocks along a grid",
                limit: GRID_LIMIT,
                found,
            }
            .into());
        }
        let grid_dim = grid.map(|blocks| blocks as u32).into();
        let config = LaunchConfig {
            grid_dim,
            block_dim: (threads as u32, 1, 1),
            shared_mem_bytes: 0,
        };
        let values: Vec<u64> = arguments.iter().map(|argument| argument.bits()).collect();
        let mut builder = self.stream.launch_builder(&self.kernels[kernel]);
        for value in &values {
            builder.arg(value);
        }
        // SAFETY: the caller passes every parameter and has checked the shapes; the stand-in driver tests both.
        let mut queue = || unsafe { builder.launch(config) }.map(drop);
        let queued = match &self.times {
            None => queue(),
            Some(times) => self.stream.synchronize().and_then(|()| {
                let start = Instant::now();
                queue()
                    .and_then(|()| self.stream.synchronize())
                    .map(|()| times.add(kernel, start.elapsed()))
            }),
        };
        queued.map_err(|error| failed_to(&format!("run {kernel}"))(error).into())
    }
}

/// A kernel, and how many threads run it.
pub(super) struct Launch {
    pub kernel: &'static str,
    pub grid: [usize; 3],
    pub threads: usize,
}

impl Launch {
    pub fn blocks(kernel: &'static str, grid: [usize; 3]) -> Self {
        Self {
            kernel,
            grid,
            threads: THREADS,
        }
    }

    pub fn threads(kernel: &'static str, count: usize) -> Self {
        Self::blocks(kernel, [count.div_ceil(THREADS), 1, 1])
    }

    pub fn warps(kernel: &'static str, count: usize) -> Self {
        Self::threads(kernel, count * 32)
    }
}

/// A kernel's parameter. The driver reads as many low bytes as the parameter has, so one type serves for all sizes.
pub(super) trait Argument {
    fn bits(&self) -> u64;
}

impl Argument for usize {
    fn bits(&self) -> u64 {
        *self as u64
    }
}

impl Argument for f32 {
    fn bits(&self) -> u64 {
        self.to_bits().into()
    }
}

impl<T> Argument for Buffer<T> {
    fn bits(&self) -> u64 {
        self.device_ptr(self.stream()).0
    }
}

/// `None` is a null pointer.
impl<T: Argument> Argument for Option<&T> {
    fn bits(&self) -> u64 {
        self.map_or(0, T::bits)
    }
}
