//! Chooses the device, and loads a model onto it in a way that fits its memory.

use ledger_engine::kernels::cuda::{Cuda, CudaError};
use ledger_engine::kernels::{Backend, Cpu, Dtype, Isa};
use ledger_engine::{Batching, Engine, EngineError, Footprint, Job, Package, Plan, Task, memory};
use ledger_schemas::Progress;

use super::{Compute, Error};

/// The variables by which launchers number the processes of one machine.
const LOCAL_RANKS: [&str; 4] = [
    "LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "SLURM_LOCALID",
];
/// What the process takes beside a plan's estimate: code that has yet to run, pages of the checkpoint that are being
/// read, and the unused ends of huge pages.
const RESERVE: usize = 14 << 20;
/// The same for each thread: its working rows, and the panels that it is packing.
const RESERVE_PER_THREAD: usize = 1 << 20;
/// What is held of each position until the run is saved, and of each alternative there.
const BYTES_PER_POSITION: usize = 64;
const BYTES_PER_ALTERNATIVE: usize = 24;
/// The most logits that the CPU holds at once, unless that would leave it less than two tiles of rows.
const CPU_LOGITS: usize = 4 << 20;
const CPU_TILE: usize = 12;
/// An expert gets only a few of a trip's rows, so a model with many has longer trips.
const ROWS_PER_EXPERT: usize = 6;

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
    pub unit: Unit,
}

/// Which processor or card it is.
#[derive(Clone)]
pub struct Unit {
    /// The GPU's name, or the CPU's instruction set.
    pub name: String,
    /// A GPU's number among the visible ones, and its UUID.
    pub gpu: Option<(usize, String)>,
}

/// A model, and the jobs for which it is to be loaded.
pub struct Loader<'a> {
    pub package: &'a Package,
    pub jobs: &'a [&'a Job],
    pub compute: &'a Compute,
    pub rounding: Option<Dtype>,
    pub progress: &'a dyn Progress,
}

impl Loader<'_> {
    /// On the device that was asked for. With `auto`, a GPU that cannot do the work leaves it to the CPU.
    pub fn load(&self) -> Result<Loaded, Error> {
        if self.compute.device == Device::Cpu {
            return self.on_cpu();
        }
        let cause = match self.on_gpu() {
            Ok(Some(loaded)) => return Ok(loaded),
            Ok(None) => {
                "the model does not fit on the GPU, which would load it again for each token"
                    .to_owned()
            }
            Err(error) if self.compute.device == Device::Cuda => return Err(error),
            Err(Error::Cuda(error)) if error.is_absent() => return self.on_cpu(),
            Err(Error::Cuda(error)) => error.to_string(),
            Err(Error::Engine(EngineError::Backend(error))) => error.to_string(),
            Err(error) => return Err(error),
        };
        self.progress.note(&format!("{cause}; using the CPU"));
        self.on_cpu()
    }

    pub fn on_cpu(&self) -> Result<Loaded, Error> {
        let cpu = cpu(self.threads())?;
        let logit_rows = (CPU_LOGITS / self.package.vocabulary() / CPU_TILE * CPU_TILE)
            .clamp(2 * CPU_TILE, Batching::CPU.logit_rows);
        let for_experts = self.package.experts().unwrap_or(0) * ROWS_PER_EXPERT;
        let rows = for_experts.clamp(Batching::CPU.rows, 4 * Batching::CPU.rows);
        let usual = self.sized(Batching {
            rows,
            logit_rows,
            ..Batching::CPU
        });
        let plan = self.plan_for_host(&self.package.footprint(self.rounding)?, usual)?;
        let unit = Unit {
            name: cpu.isa().name().to_owned(),
            gpu: None,
        };
        self.start(cpu, plan, "cpu", unit)
    }

    /// `None` if the CPU would be the better choice.
    fn on_gpu(&self) -> Result<Option<Loaded>, Error> {
        let rank = LOCAL_RANKS
            .iter()
            .find_map(|name| std::env::var(name).ok()?.parse().ok());
        let cuda = Cuda::open(rank.unwrap_or(0))?;
        let (footprint, usual) = (
            self.package.footprint(self.rounding)?.on_gpu(),
            self.sized(Batching::GPU),
        );
        let (free, total) = cuda.memory()?;
        // A tenth is left for the gaps between buffers.
        let usable = free - free / 10;
        let plan = match self.compute.max_memory {
            Some(cap) if cap < usable => footprint
                .plan(self.jobs, usual, cap)
                .ok_or_else(|| self.too_small(&footprint, usual, cap))?,
            _ => self
                .hopeful_plan(&footprint, usual, usable)
                .ok_or_else(|| CudaError::OutOfMemory {
                    device: cuda.name().to_owned(),
                    wanted: footprint.least(self.jobs, usual),
                    free,
                    total,
                })?,
        };
        if plan.streamed.is_some() && self.is_generating() && self.compute.device == Device::Auto {
            return Ok(None);
        }
        let unit = Unit {
            name: cuda.name().to_owned(),
            gpu: Some((cuda.ordinal(), cuda.uuid())),
        };
        self.start(cuda, plan, "cuda", unit).map(Some)
    }

    fn start(
        &self,
        backend: impl Backend + 'static,
        plan: Plan,
        device: &'static str,
        unit: Unit,
    ) -> Result<Loaded, Error> {
        let engine = match plan.streamed {
            None => self.package.load(backend, self.rounding, self.progress)?,
            Some(head_outputs) => {
                let again = if self.is_generating() {
                    ", and again for each token"
                } else {
                    ""
                };
                self.progress.note(&format!(
                    "the model does not fit in memory, so it is read one layer at a time{again}"
                ));
                self.package.stream(backend, self.rounding, head_outputs)
            }
        };
        Ok(Loaded {
            engine,
            batching: plan.batching,
            device,
            unit,
        })
    }

    fn is_generating(&self) -> bool {
        self.jobs
            .iter()
            .any(|job| matches!(job.task, Task::Generate { .. }))
    }

    fn threads(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        self.compute.threads.unwrap_or_else(cores)
    }

    /// `usual`, with what the user chose, and no larger than the jobs can fill.
    fn sized(&self, usual: Batching) -> Batching {
        let sequences = self.compute.batch_size.unwrap_or(usual.sequences);
        let sequences = sequences.min(self.jobs.len()).max(1);
        let known_tokens: usize = self.jobs.iter().map(|job| job.known_tokens()).sum();
        let rows = usual.rows.min(known_tokens).max(sequences);
        Batching {
            sequences,
            rows,
            logit_rows: usual.logit_rows.min(rows),
            threads: self.threads(),
            ..usual
        }
    }

    /// Where the user set no cap, a generation is not slowed for the sake of a length that it will seldom reach.
    fn hopeful_plan(
        &self,
        footprint: &Footprint<'_>,
        usual: Batching,
        room: usize,
    ) -> Option<Plan> {
        let surely_needed = self
            .jobs
            .iter()
            .map(|job| job.known_tokens())
            .max()
            .unwrap_or(0);
        let resident = footprint.resident(self.jobs, usual, room, surely_needed);
        resident.or_else(|| footprint.plan(self.jobs, usual, room))
    }

    fn plan_for_host(&self, footprint: &Footprint<'_>, usual: Batching) -> Result<Plan, Error> {
        let results = self.jobs.iter().map(|job| {
            job.length()
                .saturating_mul(BYTES_PER_POSITION + job.alternatives() * BYTES_PER_ALTERNATIVE)
        });
        let mut own = results.fold(
            RESERVE + self.threads() * RESERVE_PER_THREAD,
            usize::saturating_add,
        );
        let plan = match self.compute.max_memory {
            Some(cap) => {
                own = own.saturating_add(memory::resident());
                footprint.plan(self.jobs, usual, cap.saturating_sub(own))
            }
            None => {
                let free = memory::free().unwrap_or(usize::MAX / 2);
                self.hopeful_plan(footprint, usual, free - own.min(free / 10))
            }
        };
        if let Some(plan) = plan {
            return Ok(plan);
        }
        let least = footprint.least(self.jobs, usual);
        self.progress.note(&match self.compute.max_memory {
            Some(cap) if cap < least => return Err(self.too_small(footprint, usual, cap)),
            Some(_) => format!(
                "the model's work fits in --max-memory, but ledger itself and the results take up to {} more",
                memory::format(own)
            ),
            None => format!("this work takes up to {}, which is more than is free", memory::format(least)),
        });
        footprint
            .plan(self.jobs, usual, least)
            .ok_or_else(|| self.too_small(footprint, usual, least))
    }

    fn too_small(&self, footprint: &Footprint<'_>, usual: Batching, cap: usize) -> Error {
        Error::CapTooSmall {
            cap: memory::format(cap),
            layer: memory::format(footprint.layer),
            least: memory::format(footprint.least(self.jobs, usual)),
        }
    }
}

/// With the instruction set that `LEDGER_ISA` names, or else the fastest.
fn cpu(threads: usize) -> Result<Cpu, Error> {
    let asked = std::env::var("LEDGER_ISA").unwrap_or_default();
    if asked.is_empty() {
        return Ok(Cpu::new(threads));
    }
    let available = Isa::available();
    let isa = available.iter().find(|isa| isa.name() == asked);
    isa.and_then(|&isa| Cpu::with_isa(threads, isa))
        .ok_or_else(|| {
            let names: Vec<&str> = available.iter().map(|isa| isa.name()).collect();
            Error::NoSuchIsa {
                asked,
                available: names.join(", "),
            }
        })
}
