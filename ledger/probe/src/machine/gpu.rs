//! The GPUs that a command can see, whoever made them.

use std::collections::BTreeMap;
use std::path::Path;

use ledger_schemas::{FactKey, Facts, Group};
use serde_json::Value;

use super::inventory::{Gpu, Inventory};
use super::{amd, nvidia};

/// An integrated GPU is listed beside the cards, but computes nothing there.
const MOST_INTEGRATED_MIB: u64 = 4096;

/// `chosen` replaces this process's own variables.
pub(super) fn probe(chosen: &BTreeMap<String, String>) -> Facts {
    let root = Path::new("/");
    let variable = |name: &str| {
        chosen
            .get(name)
            .cloned()
            .or_else(|| std::env::var(name).ok())
    };
    let visible = variable("CUDA_VISIBLE_DEVICES").unwrap_or_default();
    describe(
        nvidia::inventory(nvidia::LIBRARY.as_ref(), root, &visible),
        amd::inventory(root),
        variable,
    )
}

pub(super) fn describe(
    nvidia: Result<Inventory, String>,
    mut amd: Inventory,
    variable: impl Fn(&str) -> Option<String>,
) -> Facts {
    let mut facts = Facts::default();
    let mut nvidia = match nvidia {
        Ok(inventory) => inventory,
        Err(reason) => {
            facts.set_unknown(Group::Gpu, &reason);
            facts.set_unknown(FactKey::CudaDriver, reason);
            return facts;
        }
    };
    facts.set(FactKey::GpuInstalled, nvidia.gpus.len() + amd.gpus.len());
    nvidia.select(
        variable("CUDA_VISIBLE_DEVICES"),
        variable("CUDA_DEVICE_ORDER").as_deref() == Some("PCI_BUS_ID"),
    );
    amd.select(variable("ROCR_VISIBLE_DEVICES"), true);
    amd.select(
        variable("HIP_VISIBLE_DEVICES").or(variable("CUDA_VISIBLE_DEVICES")),
        true,
    );
    let is_integrated = |gpu: &Gpu| {
        gpu.shares_memory
            && gpu
                .memory_mib
                .is_some_and(|size| size <= MOST_INTEGRATED_MIB)
    };
    if !nvidia.gpus.iter().chain(&amd.gpus).all(is_integrated) {
        amd.gpus.retain(|gpu| !is_integrated(gpu));
    }

    let gpus: Vec<&Gpu> = nvidia.gpus.iter().chain(&amd.gpus).collect();
    facts.set(
        FactKey::GpuNames,
        Value::from_iter(gpus.iter().map(|gpu| gpu.name.as_str())),
    );
    let mut column = |path: FactKey, gpus: &[&Gpu], cell: fn(&Gpu) -> Option<Value>| match gpus
        .iter()
        .map(|gpu| cell(gpu))
        .collect()
    {
        _ if gpus.is_empty() => {}
        Some::<Vec<Value>>(cells) => facts.set(path, cells),
        None => facts.set_unknown(path, "the driver does not say"),
    };
    let (from_nvidia, from_amd) = gpus.split_at(nvidia.gpus.len());
    column(FactKey::GpuMemory, &gpus, |gpu| {
        gpu.memory_mib.map(Value::from)
    });
    column(FactKey::GpuCores, &gpus, |gpu| gpu.cores.map(Value::from));
    column(FactKey::GpuComputeCapability, from_nvidia, |gpu| {
        gpu.architecture.clone().map(Value::from)
    });
    column(FactKey::GpuTargets, from_amd, |gpu| {
        gpu.architecture.clone().map(Value::from)
    });
    if gpus.iter().any(|gpu| gpu.mig) {
        column(FactKey::GpuMig, &gpus, |gpu| Some(gpu.mig.into()));
    }
    for vendor in [amd, nvidia]
        .into_iter()
        .filter(|vendor| !vendor.gpus.is_empty())
    {
        facts.extend(vendor.facts);
    }
    facts
}
