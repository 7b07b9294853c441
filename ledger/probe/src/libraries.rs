//! The numerics libraries that were really loaded, which no package's version shows.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ledger_schemas::{FactKey, Group, Observations, Progress};

use crate::digest::{Algorithm, hash_all};
use crate::own_files::{file_name, is_first_party};

#[rustfmt::skip]
const PREFIXES: &[&str] = &[
    "flash_attn", "libamdhip", "libarm_compute", "libbitsandbytes", "libblas", "libblis", "libcublas", "libcuda", "libcudnn",
    "libcusparse", "libdnnl", "libggml", "libgomp", "libhipblas", "libiomp", "libllama", "libMIOpen", "libmkl", "libnccl",
    "libnvJitLink", "libnvrtc", "libomp", "libonnxruntime", "libopenblas", "librccl", "librocblas", "libscipy_openblas",
    "libtorch_cpu", "libtorch_cuda", "libtorch_hip", "libtriton",
];
/// Engines whose extension modules hold their kernels, and may be stale or patched.
const ENGINES: &[&str] = &["vllm", "sgl_kernel", "flashinfer", "xformers"];

/// `libraries.NAME` for each numerics library, or extension of the project's own, among `loaded`; and `cuda.runtime`.
pub(crate) fn probe(root: &Path, loaded: &[PathBuf], meter: &dyn Progress) -> Observations {
    let mut observations = Observations::default();
    let chosen: Vec<(String, &Path)> = loaded
        .iter()
        .filter_map(|path| Some((name(root, path)?, path.as_path())))
        .collect();
    let paths: Vec<&Path> = chosen.iter().map(|(_, path)| *path).collect();
    let mut digests: BTreeMap<&str, Result<BTreeSet<String>, String>> = BTreeMap::new();
    for ((name, _), digest) in chosen
        .iter()
        .zip(hash_all(&paths, Algorithm::Blake3, meter))
    {
        match (digests.entry(name).or_insert(Ok(BTreeSet::new())), digest) {
            (Ok(copies), Ok(digest)) => _ = copies.insert(digest),
            (entry, Err(error)) => *entry = Err(format!("it cannot be read: {error}")),
            (Err(_), Ok(_)) => {}
        }
    }
    for (name, copies) in digests {
        let path = Group::Libraries.key(name);
        match copies {
            // Two packages may each bring their own copy.
            Ok(copies) => observations
                .facts
                .set(path, Vec::from_iter(copies).join(" ")),
            Err(reason) => observations.facts.set_unknown(path, reason),
        }
    }
    if let Some((_, runtime)) = chosen.iter().find(|(name, _)| name == "libcudart") {
        match runtime_version(runtime) {
            Some(version) => observations.facts.set(FactKey::CudaRuntime, version),
            None => observations.facts.set_unknown(
                FactKey::CudaRuntime,
                "the loaded libcudart does not show its version",
            ),
        }
    }
    observations
}

/// A name that lasts from one release to the next: `libgomp` for `libgomp-a34b3233.so.1`.
fn name(root: &Path, path: &Path) -> Option<String> {
    let stem = file_name(path).split(['.', '-']).next()?;
    if stem == "libm"
        || PREFIXES.iter().any(|prefix| stem.starts_with(prefix))
        || is_first_party(root, path)
    {
        return Some(stem.to_owned());
    }
    let engine = path
        .ancestors()
        .skip(1)
        .take(2)
        .map(file_name)
        .find(|folder| ENGINES.contains(folder))?;
    Some(format!("{engine}/{stem}"))
}

/// From a toolkit's `libcudart.so.12.8.90`, or from the wheel that brought `libcudart.so.12`.
fn runtime_version(library: &Path) -> Option<String> {
    let library = library.canonicalize().ok()?;
    let short = |version: &str| {
        let mut numbers = version.split('.');
        Some(format!("{}.{}", numbers.next()?, numbers.next()?))
    };
    let suffix = file_name(&library).split_once(".so.")?.1;
    short(suffix).or_else(|| {
        let packages = library
            .ancestors()
            .find(|folder| folder.ends_with("nvidia"))?
            .parent()?;
        crate::own_files::entries(packages)
            .iter()
            .find_map(|entry| {
                let (_, version) = file_name(entry)
                    .strip_prefix("nvidia_cuda_runtime")?
                    .split_once('-')?;
                short(version).filter(|version| version.starts_with(suffix))
            })
    })
}
