//! The variables that `record` sets, and those that the command's own code reads. What the caller has set is left alone.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use ledger_schemas::{FactKey, Facts, Group, Mode, Recipe, Recording, Run, Seed};

use super::Site;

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
///
/// The hash seed is the same in every part of a resumed run, so that each walks its sets in one order.
pub(super) fn variables(
    recipe: &Recipe,
    seed_of_part: Seed,
    site: &Site,
    facts: &mut Facts,
) -> Vec<(&'static str, String)> {
    let seed = recipe.seed.0;
    let (mode, tables): (_, &[&[_]]) = match recipe.mode {
        Mode::Observe => ("observe", &[]),
        Mode::Seeded => ("seeded", &[&SEEDED]),
        Mode::Deterministic => ("deterministic", &[&SEEDED, &DETERMINISTIC]),
    };
    facts.set(FactKey::Mode, mode);
    if recipe.mode != Mode::Observe {
        facts.set(FactKey::Seed, seed.to_string());
    }
    let cores = || {
        std::thread::available_parallelism()
            .map_or(1, usize::from)
            .to_string()
    };
    let mut variables = vec![("LEDGER_SEED", seed_of_part.0.to_string())];
    for (name, setting) in tables.iter().copied().flatten() {
        let value = match (setting, site.variable(name)) {
            (Appended(flag), Some(flags)) if !flags.contains(flag) => format!("{flags} {flag}"),
            (_, Some(_)) => continue,
            (Fixed(value) | Appended(value), None) => (*value).to_owned(),
            (HashSeed, None) => (seed as u32).to_string(),
            (Threads, None) => site
                .pinned
                .get(*name)
                .cloned()
                .or_else(|| site.variable("OMP_NUM_THREADS"))
                .unwrap_or_else(cores),
        };
        variables.push((name, value));
    }
    for (name, value) in &variables {
        facts.set(Group::SetByLedger.key(name), value.as_str());
    }
    variables
}

/// Records each variable that the user's code `read` as a setting, and puts those that the caller set in the recipe.
///
/// `redirected` are the variables that led the command to the proxy, whose port is another in every run.
pub(super) fn add_variables_read(
    run: &mut Run,
    read: &BTreeMap<String, Option<String>>,
    site: &Site,
    redirected: &BTreeMap<String, String>,
) {
    let manifest = &mut run.manifest;
    let in_project = format!("{}/", site.root.display());
    let mut names = Vec::new();
    for (name, value) in read {
        let is_ours = manifest.facts.value(Group::SetByLedger.key(name)).is_some();
        let inherited = site.variable(name);
        let is_redirected = value.is_some() && redirected.get(name) == value.as_ref();
        if is_ours || !ledger_probe::is_setting_if_read(name) {
            continue;
        }
        if let Some(recipe) = &mut manifest.recipe
            && let Some(inherited) =
                inherited.filter(|inherited| is_redirected || Some(inherited) == value.as_ref())
        {
            // A rerun keeps the recipe of its original, whose paths lead into the user's tree.
            recipe.variables.entry(name.clone()).or_insert(inherited);
        }
        // The server that it names is `--endpoint`, and has facts of its own.
        let portable = value.as_ref().map(|value| value.replace(&in_project, ""));
        if !is_redirected {
            manifest.facts.set(Group::Variables.key(name), portable);
            names.push(name.clone());
        }
    }
    Recording::VariablesRead.add(&mut manifest.facts, names);
}

/// What an earlier run was given, for a rerun on a machine with another number of cores.
pub(crate) fn pinned_by(facts: &Facts) -> BTreeMap<String, String> {
    facts
        .under(Group::SetByLedger)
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
