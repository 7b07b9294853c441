//! AMD's GPUs and driver, through sysfs.

use ledger_schemas::{FactKey, Group};
use std::path::Path;

use super::inventory::{Gpu, Inventory};
use super::{field, read_value};
use crate::own_files::{entries, file_name};

const VENDOR: &str = "0x1002";

/// The GPUs in the file system at `root`, in the order of the compute driver's nodes, which is ROCm's.
pub(super) fn inventory(root: &Path) -> Inventory {
    let mut nodes = entries(&root.join("sys/class/kfd/kfd/topology/nodes"));
    nodes.sort_by_key(|node| file_name(node).parse::<u32>().ok());
    let device_of = |minor: &str| root.join(format!("sys/class/drm/renderD{minor}/device"));
    let is_card = |device: &Path| read_value(device.join("vendor")).as_deref() == Some(VENDOR);

    let mut inventory = Inventory::default();
    let mut card = None;
    // The properties of a GPU that a container may not use cannot be read, and a processor's node has no SIMD unit.
    for node in nodes
        .iter()
        .filter_map(|node| read_value(node.join("properties")))
    {
        let minor = field(&node, "drm_render_minor", ' ')
            .filter(|_| field(&node, "simd_count", ' ') != Some("0"));
        let Some(device) = minor.map(device_of) else {
            continue;
        };
        // A card's further partitions follow its first. They are platform devices, which tell nothing of themselves.
        if is_card(&device) {
            card = Some(device.clone());
        }
        inventory
            .gpus
            .push(describe(card.as_ref().unwrap_or(&device), &node));
    }
    // With no compute driver, a card can still be used through Vulkan.
    for entry in entries(&root.join("sys/class/drm"))
        .iter()
        .filter(|_| nodes.is_empty())
    {
        if file_name(entry).starts_with("renderD") && is_card(&entry.join("device")) {
            inventory.gpus.push(describe(&entry.join("device"), ""));
        }
    }
    // The driver that comes with the kernel has no version but the kernel's.
    match read_value(root.join("sys/module/amdgpu/version"))
        .or_else(|| read_value(root.join("proc/sys/kernel/osrelease")))
    {
        Some(version) => inventory.facts.set(FactKey::GpuDriver, version),
        None => inventory
            .facts
            .set_unknown(FactKey::GpuDriver, "amdgpu does not give its version"),
    }
    if let Some(version) = read_value(root.join("opt/rocm/.info/version")) {
        inventory.facts.set(Group::Gpu.key("rocm"), version);
    }
    inventory
}

fn describe(device: &Path, node: &str) -> Gpu {
    let value = |name| read_value(device.join(name));
    let number = |key| {
        field(node, key, ' ')?
            .parse::<u32>()
            .ok()
            .filter(|&number| number > 0)
    };
    Gpu {
        name: value("product_name")
            .unwrap_or_else(|| format!("AMD GPU {}", value("device").unwrap_or_default())),
        uuid: value("unique_id")
            .map(|id| format!("GPU-{id}"))
            .unwrap_or_default(),
        memory_mib: value("mem_info_vram_total")
            .and_then(|bytes| bytes.parse::<u64>().ok())
            .map(|bytes| bytes >> 20),
        architecture: number("gfx_target_version")
            .map(|v| format!("gfx{}{:x}{:x}", v / 10000, v / 100 % 100, v % 100)),
        cores: number("simd_count")
            .zip(number("simd_per_cu"))
            .map(|(units, per_core)| units / per_core),
        mig: false,
        shares_memory: value("mem_info_vram_vendor").is_none(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::gpu;
    use super::*;

    #[test]
    fn cards_are_listed_in_rocms_order_without_the_integrated_gpu() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: String, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        };
        for (minor, node, name, mib, target) in [
            (128, 10, "Late", 65536u64, 90010),
            (129, 2, "Early", 32768, 120001),
            (130, 11, "", 512, 100306),
        ] {
            let device = format!("sys/class/drm/renderD{minor}/device");
            write(format!("{device}/vendor"), VENDOR);
            write(format!("{device}/product_name"), name);
            write(
                format!("{device}/mem_info_vram_total"),
                &(mib << 20).to_string(),
            );
            let properties = format!(
                "simd_count 128\nsimd_per_cu 2\ngfx_target_version {target}\ndrm_render_minor {minor}"
            );
            write(
                format!("sys/class/kfd/kfd/topology/nodes/{node}/properties"),
                &properties,
            );
        }
        write("sys/class/drm/renderD131/device/vendor".into(), "0x8086");
        write("sys/module/amdgpu/version".into(), "6.10.5");

        let facts = gpu::describe(Ok(Inventory::default()), inventory(root.path()), |_| None);
        assert_eq!(facts.value("gpu.names"), Some(&json!(["Early", "Late"])));
        assert_eq!(
            facts.value("gpu.targets"),
            Some(&json!(["gfx1201", "gfx90a"]))
        );
        assert_eq!(facts.value("gpu.cores"), Some(&json!([64, 64])));
        assert_eq!(facts.text("gpu.driver"), Some("6.10.5"));

        let second = |name: &str| (name == "HIP_VISIBLE_DEVICES").then(|| "1".to_owned());
        let facts = gpu::describe(Ok(Inventory::default()), inventory(root.path()), second);
        assert_eq!(facts.value("gpu.names"), Some(&json!(["Late"])));

        // A second partition of the first card, and a card that this container may not use.
        write(
            "sys/class/kfd/kfd/topology/nodes/3/properties".into(),
            "simd_count 128\nsimd_per_cu 2\ndrm_render_minor 140",
        );
        std::fs::remove_file(
            root.path()
                .join("sys/class/kfd/kfd/topology/nodes/10/properties"),
        )
        .unwrap();
        let facts = gpu::describe(Ok(Inventory::default()), inventory(root.path()), |_| None);
        assert_eq!(facts.value("gpu.names"), Some(&json!(["Early", "Early"])));
    }
}
