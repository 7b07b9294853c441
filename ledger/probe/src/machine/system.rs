//! The operating system, and the container around this process.

use std::path::Path;

use ledger_schemas::{FactKey, Facts};

use super::{field, read_value};

/// A container runtime, and a file or else a variable that gives it away.
const RUNTIMES: &[(&str, &str)] = &[
    ("apptainer", "/.singularity.d"),
    ("kubernetes", "KUBERNETES_SERVICE_HOST"),
    ("podman", "/run/.containerenv"),
    ("enroot", "ENROOT_PID"),
    ("docker", "/.dockerenv"),
];
/// Variables in which runtimes, CI systems and well-known images name the image.
const IMAGES: &[&str] = &[
    "APPTAINER_CONTAINER",
    "SINGULARITY_CONTAINER",
    "CI_JOB_IMAGE",
    "CONTAINER_IMAGE",
    "NVIDIA_BUILD_ID",
];

pub(super) fn probe() -> Facts {
    let mut facts = Facts::default();
    let system = rustix::system::uname();
    let release = read_value("/etc/os-release").unwrap_or_default();
    facts.set(
        FactKey::OsName,
        field(&release, "PRETTY_NAME", '=').unwrap_or(&system.sysname().to_string_lossy()),
    );
    facts.set(FactKey::OsKernel, system.release().to_string_lossy());
    facts.set(FactKey::HostName, system.nodename().to_string_lossy());
    #[cfg(target_env = "gnu")]
    facts.set(FactKey::OsLibc, format!("glibc {}", glibc_version()));

    let is_present = |sign: &str| {
        if sign.starts_with('/') {
            Path::new(sign).exists()
        } else {
            std::env::var_os(sign).is_some()
        }
    };
    if let Some((runtime, _)) = RUNTIMES.iter().find(|(_, sign)| is_present(sign)) {
        facts.set(FactKey::ContainerRuntime, *runtime);
        let podman = read_value("/run/.containerenv").unwrap_or_default();
        let image = field(&podman, "imageid", '=').map(str::to_owned);
        if let Some(image) =
            image.or_else(|| IMAGES.iter().find_map(|name| std::env::var(name).ok()))
        {
            facts.set(FactKey::ContainerImage, image);
        }
    }
    facts
}

#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
fn glibc_version() -> String {
    // SAFETY: the function takes nothing, and returns a static string that ends in a zero.
    unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) }
        .to_string_lossy()
        .into_owned()
}
