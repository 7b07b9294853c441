//! NVIDIA's GPUs and driver, through NVML, and the CUDA toolkit.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use ledger_schemas::{FactKey, Facts};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::inventory::{Gpu, Inventory};
use crate::runner::find_program;
use crate::task::output_text;

pub(super) const LIBRARY: &str = "libnvidia-ml.so.1";

/// The GPUs that `library` knows. With no driver there are none, unless the file system at `root` shows otherwise.
///
/// The MIG slices among `visible`, a list as `CUDA_VISIBLE_DEVICES` has it, are looked up too.
pub(super) fn inventory(library: &OsStr, root: &Path, visible: &str) -> Result<Inventory, String> {
    // A container without GPUs sees its host's driver, and a device's node can outlive the driver.
    let has_device = || {
        ["dev/nvidiactl", "proc/driver/nvidia"]
            .iter()
            .all(|sign| root.join(sign).exists())
    };
    match Nvml::builder()
        .lib_path(library)
        .init()
        .and_then(|nvml| ask(&nvml, visible))
    {
        Err(NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded) if !has_device() => {
            Ok(Inventory::default())
        }
        Err(NvmlError::LibloadingError(_)) => {
            Err(format!("there is an NVIDIA device, but no {LIBRARY}"))
        }
        result => result.map_err(|error| format!("NVML failed: {error}")),
    }
}

fn ask(nvml: &Nvml, visible: &str) -> Result<Inventory, NvmlError> {
    let mut facts = Facts::default();
    facts.set(FactKey::GpuDriver, nvml.sys_driver_version()?);
    match nvml.sys_cuda_driver_version() {
        Ok(version) => facts.set(
            FactKey::CudaDriver,
            format!("{}.{}", version / 1000, version % 1000 / 10),
        ),
        Err(error) => facts.set_unknown(FactKey::CudaDriver, format!("NVML failed: {error}")),
    }
    let mut gpus = Vec::new();
    for index in 0..nvml.device_count()? {
        match nvml.device_by_index(index) {
            // A scheduler hides the GPUs of other jobs in this way.
            Err(NvmlError::NoPermission) => {}
            device => gpus.push(describe(&device?)?),
        }
    }
    let mut slices = Vec::new();
    for id in visible
        .split(',')
        .map(str::trim)
        .filter(|id| id.starts_with("MIG-"))
    {
        if let Ok(slice) = nvml.device_by_uuid(id).and_then(|slice| describe(&slice)) {
            // A slice has its own name and memory, and leaves the rest to its card.
            let card = gpus
                .iter()
                .find(|card| card.mig && slice.name.starts_with(&card.name));
            slices.push(Gpu {
                uuid: id.to_owned(),
                architecture: card.and_then(|card| card.architecture.clone()),
                mig: true,
                ..slice
            });
        }
    }
    Ok(Inventory {
        gpus,
        slices,
        facts,
    })
}

fn describe(device: &Device) -> Result<Gpu, NvmlError> {
    Ok(Gpu {
        name: device.name()?,
        uuid: device.uuid().unwrap_or_default(),
        memory_mib: device.memory_info().ok().map(|memory| memory.total >> 20),
        architecture: device
            .cuda_compute_capability()
            .ok()
            .map(|level| format!("{}.{}", level.major, level.minor)),
        cores: device.num_cores().ok(),
        mig: device.mig_mode().is_ok_and(|mode| mode.current != 0),
        shares_memory: false,
    })
}

/// The version of the `nvcc` that would compile kernels, if there is one.
pub(super) fn toolkit() -> Facts {
    let in_home = |home: PathBuf| Some(home.join("bin/nvcc")).filter(|nvcc| nvcc.is_file());
    let named = ["CUDA_HOME", "CUDA_PATH"]
        .iter()
        .find_map(|name| in_home(std::env::var_os(name)?.into()));
    let mut facts = Facts::default();
    if let Some(nvcc) = named
        .or_else(|| find_program("nvcc"))
        .or_else(|| in_home("/usr/local/cuda".into()))
    {
        let answer = output_text(Command::new(nvcc).arg("--version"));
        match answer.as_deref().map(|text| {
            text.split_once(", V")
                .and_then(|(_, rest)| rest.split_whitespace().next())
        }) {
            Ok(Some(version)) => facts.set(FactKey::CudaToolkit, version),
            Ok(None) => facts.set_unknown(FactKey::CudaToolkit, "nvcc did not give its version"),
            Err(error) => facts.set_unknown(FactKey::CudaToolkit, error.to_string()),
        }
    }
    facts
}

#[cfg(test)]
mod tests {
    use ledger_schemas::Fact;
    use serde_json::json;

    use super::super::gpu;
    use super::*;

    /// The facts that a stand-in library gives, whose `nvmlInit_v2` returns `status`.
    fn facts(status: u32, visible: Option<&str>) -> Facts {
        let folder = tempfile::tempdir().unwrap();
        let library = folder.path().join(LIBRARY);
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nvml.c");
        let mut compile = Command::new("cc");
        compile
            .args([
                "-shared",
                "-fPIC",
                source,
                &format!("-DINIT_STATUS={status}"),
                "-o",
            ])
            .arg(&library);
        assert!(compile.status().unwrap().success());
        let variable = |name: &str| {
            visible
                .filter(|_| name == "CUDA_VISIBLE_DEVICES")
                .map(str::to_owned)
        };
        gpu::describe(
            inventory(library.as_ref(), folder.path(), visible.unwrap_or_default()),
            Inventory::default(),
            variable,
        )
    }

    #[test]
    fn the_library_names_each_gpu_and_the_driver() {
        let facts = facts(0, None);
        assert_eq!(
            facts.value("gpu.names"),
            Some(&json!(["Stand-in A", "Stand-in B"]))
        );
        assert_eq!(facts.value("gpu.memory_mib"), Some(&json!([81920, 24576])));
        assert_eq!(
            facts.value("gpu.compute_capability"),
            Some(&json!(["9.0", "8.9"]))
        );
        assert_eq!(facts.value("gpu.mig"), Some(&json!([true, false])));
        assert_eq!(
            (facts.text("gpu.driver"), facts.text("cuda.driver")),
            (Some("570.86.15"), Some("12.8"))
        );
        assert!(matches!(facts.get("gpu.cores"), Fact::Unknown(_)));
    }

    #[test]
    fn hidden_gpus_are_left_out_where_it_is_certain_which() {
        assert_eq!(
            facts(0, Some("GPU-b")).value("gpu.names"),
            Some(&json!(["Stand-in B"]))
        );
        assert_eq!(facts(0, Some("")).value("gpu.names"), Some(&json!([])));
        assert_eq!(facts(0, Some("1")).text("gpu.selection"), Some("1"));
    }

    #[test]
    fn a_mig_slice_is_named_as_itself_and_not_as_its_card() {
        let slice = facts(0, Some("MIG-cccc"));
        assert_eq!(
            slice.value("gpu.names"),
            Some(&json!(["Stand-in A MIG 1g.10gb"]))
        );
        assert_eq!(slice.value("gpu.memory_mib"), Some(&json!([10240])));
        assert_eq!(
            facts(0, Some("MIG-gone")).text("gpu.selection"),
            Some("MIG-gone")
        );
    }

    #[test]
    fn a_broken_driver_is_unknown_but_no_driver_is_no_gpu() {
        const VERSION_MISMATCH: u32 = 18;
        assert!(
            matches!(facts(VERSION_MISMATCH, None).get("gpu.names"), Fact::Unknown(reason) if reason.contains("NVML"))
        );

        let root = tempfile::tempdir().unwrap();
        let missing = root.path().join(LIBRARY);
        for sign in ["dev/nvidiactl", "proc/driver/nvidia"] {
            assert!(
                inventory(missing.as_ref(), root.path(), "")
                    .unwrap()
                    .gpus
                    .is_empty()
            );
            std::fs::create_dir_all(root.path().join(sign)).unwrap();
        }
        assert!(inventory(missing.as_ref(), root.path(), "").is_err());
    }
}
