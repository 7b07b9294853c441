//! The machine: devices, processor and system.
//!
//! | Facts | Source |
//! | --- | --- |
//! | NVIDIA GPUs, driver, `cuda.driver` | NVML, loaded at run time |
//! | AMD GPUs, driver | the compute driver's topology in sysfs, with each partition; an integrated GPU beside cards is left out |
//! | `cuda.toolkit` | `nvcc` in `CUDA_HOME`, on `PATH` or in `/usr/local/cuda` |
//! | `cuda.runtime`, `libraries` | the numerics libraries, and the project's own extensions, that Python had loaded |
//! | `container.image` | Podman, Apptainer or GitLab; elsewhere set `CONTAINER_IMAGE` |
//!
//! `gpu.names` follows `CUDA_VISIBLE_DEVICES` and ROCm's like variables, as the Python that ran the model had them, and
//! names a MIG slice as itself. `gpu.used` names the cards on which torch held memory. Among unlike NVIDIA cards an
//! index does not tell which is meant unless `CUDA_DEVICE_ORDER=PCI_BUS_ID`; then all are listed, and the variable is
//! `gpu.selection`. No driver means no GPU, but a broken driver means unknown.

mod amd;
mod cpu;
mod gpu;
mod inventory;
mod nvidia;
mod system;

use std::collections::BTreeMap;
use std::path::Path;

use ledger_schemas::{FactKey, Facts, Group, Observations, Silent};

use crate::task::Task;

/// A probe, and the facts that are unknown if it hangs.
type Probe = (fn() -> Facts, &'static [FactKey]);

const PROBES: [Probe; 3] = [
    (
        || gpu::probe(&BTreeMap::new()),
        &[FactKey::Whole(Group::Gpu), FactKey::CudaDriver],
    ),
    (nvidia::toolkit, &[FactKey::CudaToolkit]),
    (
        processor_and_system,
        &[
            FactKey::Whole(Group::Cpu),
            FactKey::Whole(Group::Os),
            FactKey::Whole(Group::Container),
        ],
    ),
];

/// The probes of the machine, under way.
pub(crate) struct Survey([(Task<Observations>, &'static [FactKey]); 3]);

impl Survey {
    pub fn start() -> Self {
        Self(PROBES.map(|(probe, paths)| {
            (
                Task::spawn(move |_| Observations {
                    facts: probe(),
                    ..Observations::default()
                }),
                paths,
            )
        }))
    }

    /// `devices` are the variables by which the command chose its GPUs, where they are known.
    pub fn finish(mut self, devices: BTreeMap<String, String>) -> Observations {
        if devices
            .iter()
            .any(|(name, list)| std::env::var(name).as_ref() != Ok(list))
        {
            let [(gpus, _), ..] = &mut self.0;
            *gpus = Task::spawn(move |_| Observations {
                facts: gpu::probe(&devices),
                ..Observations::default()
            });
        }
        let mut observations = Observations::default();
        self.0
            .into_iter()
            .for_each(|(task, paths)| observations.extend(task.observe(paths, &Silent)));
        observations
    }
}

/// The `gpu`, `cuda`, `cpu`, `os`, `container` and `host` facts.
pub fn machine() -> Observations {
    Survey::start().finish(BTreeMap::new())
}

fn processor_and_system() -> Facts {
    let mut facts = cpu::probe();
    facts.extend(system::probe());
    facts
}

/// The text of a small file, if there is any.
fn read_value(path: impl AsRef<Path>) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

/// The value of `key` among lines such as `key: value` or `key="value"`.
fn field<'a>(text: &'a str, key: &str, separator: char) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(separator));
    pairs
        .find(|(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim().trim_matches('"'))
}
