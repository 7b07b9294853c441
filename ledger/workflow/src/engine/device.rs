//! Chooses the device, and loads a model onto it.

use ledger_engine::kernels::cuda::Cuda;
use ledger_engine::kernels::{Cpu, Dtype, Isa};
use ledger_engine::{Batching, Engine, EngineError, Package};
use ledger_schemas::Progress;

use super::{Compute, Error};

/// Where the engine should work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Device {
    /// On a GPU if there is one that works and has room, else on the CPU.
    #[default]
    Auto,
    /// On the CPU.
    Cpu,
    /// On an NVIDIA GPU, or not at all.
    Cuda,
}

/// A model on the device that will do the work.
pub struct Loaded {
    pub engine: Box<dyn Engine>,
    pub batching: Batching,
    /// `cpu` or `cuda`.
    pub device: &'static str,
    /// The GPU's name, or the CPU's instruction set.
    pub unit: String,
}

pub fn load(
    package: &Package,
    compute: &Compute,
    rounding: Option<Dtype>,
    progress: &dyn Progress,
) -> Result<Loaded, Error> {
    let sized = |usual: Batching| {
        let sequences = compute.batch_size.unwrap_or(usual.sequences);
        Batching {
            sequences,
            rows: usual.rows.max(sequences),
            ..usual
        }
    };
    let may_fall_back = compute.device == Device::Auto;
    match (compute.device != Device::Cpu).then(Cuda::open) {
        None => {}
        Some(Err(error)) if !may_fall_back => return Err(error.into()),
        Some(Err(error)) if error.is_absent() => {}
        Some(Err(error)) => progress.note(&format!("{error}; using the CPU")),
        Some(Ok(cuda)) => {
            let unit = cuda.name().to_owned();
            match package.load(cuda, rounding, progress) {
                Err(EngineError::Backend(error)) if may_fall_back => {
                    progress.note(&format!("{error}; using the CPU"));
                }
                engine => {
                    return Ok(Loaded {
                        engine: engine?,
                        batching: sized(Batching::GPU),
                        device: "cuda",
                        unit,
                    });
                }
            }
        }
    }
    let cpu = cpu(compute
        .threads
        .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)))?;
    let unit = cpu.isa().name().to_owned();
    Ok(Loaded {
        engine: package.load(cpu, rounding, progress)?,
        batching: sized(Batching::CPU),
        device: "cpu",
        unit,
    })
}

/// With the instruction set that `LEDGER_ISA` names, or else the fastest.
fn cpu(threads: usize) -> Result<Cpu, Error> {
    let Some(asked) = std::env::var("LEDGER_ISA")
        .ok()
        .filter(|name| !name.is_empty())
    else {
        return Ok(Cpu::new(threads));
    };
    let available = Isa::available();
    let cpu = available
        .iter()
        .find(|isa| isa.name() == asked)
        .and_then(|&isa| Cpu::with_isa(threads, isa));
    cpu.ok_or_else(|| Error::NoSuchIsa {
        asked,
        available: available
            .iter()
            .map(|isa| isa.name())
            .collect::<Vec<_>>()
            .join(", "),
    })
}
