//! The variables that `record` sets. A variable that the caller has set is left alone.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use ledger_schemas::{Facts, Mode, Recipe};

enum Setting {
    Fixed(&'static str),
    /// Python takes only 32 bits.
    HashSeed,
    /// The split of a CPU sum follows the number of threads, so any one number will do.
    Threads,
    /// Added to what the caller has, which holds other flags too.
    Appended(&'static str),
}

use Setting::*;

/// These cost no speed.
const SEEDED: [(&str, Setting); 3] = [
    ("PYTHONHASHSEED", HashSeed),
    ("CUBLAS_WORKSPACE_CONFIG", Fixed(":4096:8")),
    ("VLLM_ENABLE_V1_MULTIPROCESSING", Fixed("0")),
];

/// These turn off choices made by timing, atomic sums and TF32.
const DETERMINISTIC: [(&str, Setting); 11] = [
    ("TORCHINDUCTOR_DETERMINISTIC", Fixed("1")),
    ("VLLM_TRITON_FORCE_FIRST_CONFIG", Fixed("1")),
    ("NVIDIA_TF32_OVERRIDE", Fixed("0")),
    ("OMP_NUM_THREADS", Threads),
    ("MKL_NUM_THREADS", Threads),
    ("OPENBLAS_NUM_THREADS", Threads),
    ("OMP_DYNAMIC", Fixed("FALSE")),
    ("MKL_DYNAMIC", Fixed("FALSE")),
    ("MKL_CBWR", Fixed("AUTO")),
    ("ROCBLAS_DEFAULT_ATOMICS_MODE", Fixed("0")),
    (
        "XLA_FLAGS",
        Appended("--xla_gpu_exclude_nondeterministic_ops=true"),
    ),
];

/// The variables to give the command, each of which is also noted in `facts`.
pub(super) fn variables(
    recipe: &Recipe,
    inherited: &dyn Fn(&str) -> Option<String>,
    pinned: &BTreeMap<String, String>,
    facts: &mut Facts,
) -> Vec<(&'static str, String)> {
    let seed = recipe.seed.0;
    let (mode, tables): (_, &[&[_]]) = match recipe.mode {
        Mode::Observe => ("observe", &[]),
        Mode::Seeded => ("seeded", &[&SEEDED]),
        Mode::Deterministic => ("deterministic", &[&SEEDED, &DETERMINISTIC]),
    };
    facts.set("settings.mode", mode);
    if recipe.mode != Mode::Observe {
        facts.set("settings.seed", seed.to_string());
    }
    let cores = || {
        std::thread::available_parallelism()
            .map_or(1, usize::from)
            .to_string()
    };
    let mut variables = vec![("LEDGER_SEED", seed.to_string())];
    for (name, setting) in tables.iter().copied().flatten() {
        let value = match (setting, inherited(name)) {
            (Appended(flag), Some(flags)) if !flags.contains(flag) => format!("{flags} {flag}"),
            (_, Some(_)) => continue,
            (Fixed(value) | Appended(value), None) => (*value).to_owned(),
            (HashSeed, None) => (seed as u32).to_string(),
            (Threads, None) => pinned
                .get(*name)
                .cloned()
                .or_else(|| inherited("OMP_NUM_THREADS"))
                .unwrap_or_else(cores),
        };
        variables.push((name, value));
    }
    variables
        .iter()
        .for_each(|(name, value)| facts.set(format!("settings.set.{name}"), value.as_str()));
    variables
}

/// What an earlier run was given, for a rerun on a machine with another number of cores.
pub(crate) fn pinned_by(facts: &Facts) -> BTreeMap<String, String> {
    facts
        .under("settings.set")
        .filter_map(|(name, value)| Some((name.to_owned(), value.as_str()?.to_owned())))
        .collect()
}

/// The hook's own entry of `with_hook`, followed by `entries`.
pub(super) fn after_hook(with_hook: &OsStr, entries: &str) -> OsString {
    let mut path = std::env::split_paths(with_hook)
        .next()
        .unwrap_or_default()
        .into_os_string();
    if !entries.is_empty() {
        path.extend([OsStr::new(":"), OsStr::new(entries)]);
    }
    path
}
