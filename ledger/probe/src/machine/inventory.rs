//! One vendor's GPUs, and which of them a command can see.

use ledger_schemas::{FactKey, Facts};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Gpu {
    pub name: String,
    pub uuid: String,
    pub memory_mib: Option<u64>,
    /// The compute capability, or the `gfx` target.
    pub architecture: Option<String>,
    pub cores: Option<u32>,
    pub mig: bool,
    pub shares_memory: bool,
}

/// One vendor's GPUs, in the driver's order, and the facts about that driver.
#[derive(Debug, Default)]
pub(super) struct Inventory {
    pub gpus: Vec<Gpu>,
    /// The MIG slices that were asked about, and that the driver knows.
    pub slices: Vec<Gpu>,
    pub facts: Facts,
}

impl Inventory {
    /// Keeps the GPUs that `list` names by index or UUID. As for the runtime, the list ends at its first bad item.
    pub fn select(&mut self, list: Option<String>, same_order: bool) {
        let Some(list) = list else { return };
        let find = |item: &str| match item.parse::<usize>() {
            Ok(index) => self.gpus.get(index),
            Err(_) if item.starts_with("MIG-") => {
                self.slices.iter().find(|slice| slice.uuid == item)
            }
            Err(_) => self
                .gpus
                .iter()
                .find(|gpu| !item.is_empty() && gpu.uuid.starts_with(item)),
        };
        let chosen: Vec<Gpu> = list
            .split(',')
            .map(str::trim)
            .map_while(find)
            .cloned()
            .collect();
        if chosen.is_empty() && list.starts_with("MIG-") {
            // The slice exists, for all that is known, and may be on any card that has them.
            self.gpus.retain(|gpu| gpu.mig);
            self.facts.set(FactKey::GpuSelection, list);
            return;
        }
        let alike = self.gpus.iter().all(|gpu| gpu.name == self.gpus[0].name);
        if alike
            || same_order
            || chosen.is_empty()
            || list.starts_with("GPU-")
            || list.starts_with("MIG-")
        {
            self.gpus = chosen;
        } else {
            // CUDA counts from the fastest card, an order that NVML does not know.
            self.facts.set(FactKey::GpuSelection, list);
        }
    }
}
