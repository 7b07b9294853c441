//! The variables that are recorded: those that can change numerics, and those that the user's own code reads.

use std::collections::BTreeMap;

use ledger_readers::secrets::{Redactor, is_secret_name};
use ledger_schemas::{Facts, Recording};

#[rustfmt::skip]
const NAMES: &[&str] = &[
    "ACCELERATE_MIXED_PRECISION", "ATEN_CPU_CAPABILITY", "CUDA_DEVICE_ORDER", "CUDA_DISABLE_PTX_JIT",
    "CUDA_FORCE_PTX_JIT", "CUDA_VISIBLE_DEVICES", "DISABLE_ADDMM_CUDA_LT", "GLIBC_TUNABLES", "HIP_VISIBLE_DEVICES",
    "HSA_OVERRIDE_GFX_VERSION", "LD_LIBRARY_PATH", "LD_PRELOAD", "MIOPEN_FIND_MODE", "NPY_DISABLE_CPU_FEATURES",
    "NPY_ENABLE_CPU_FEATURES", "NUMEXPR_NUM_THREADS", "NVIDIA_TF32_OVERRIDE", "OLLAMA_CONTEXT_LENGTH",
    "OLLAMA_FLASH_ATTENTION", "OLLAMA_KV_CACHE_TYPE", "OLLAMA_LLM_LIBRARY", "OLLAMA_NUM_PARALLEL", "OLLAMA_VULKAN",
    "OMP_DYNAMIC", "OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "OPENBLAS_CORETYPE", "OPENBLAS_NUM_THREADS", "PYTHONHASHSEED",
    "PYTHONOPTIMIZE", "PYTHONPATH", "PYTORCH_ENABLE_MPS_FALLBACK", "PYTORCH_MPS_FAST_MATH", "RAYON_NUM_THREADS",
    "ROCR_VISIBLE_DEVICES", "TF_DETERMINISTIC_OPS", "TF_ENABLE_ONEDNN_OPTS", "TOKENIZERS_PARALLELISM",
    "TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE", "TRITON_PTXAS_PATH", "VECLIB_MAXIMUM_THREADS",
    "VLLM_MODEL_REDIRECT_PATH", "XLA_FLAGS",
];
/// Engines add variables in each release, so whole families are taken.
#[rustfmt::skip]
const PREFIXES: &[&str] = &[
    "CUBLASLT_", "CUBLAS_", "DNNL_", "FLASHINFER_", "FLASH_ATTENTION_", "GGML_", "HIPBLASLT_", "HIPBLAS_", "JAX_",
    "LLAMA_ARG_", "MKL_", "NCCL_", "ONEDNN_", "PYTORCH_TUNABLEOP_", "ROCBLAS_", "SGLANG_", "TORCHINDUCTOR_",
    "TORCH_ALLOW_", "TORCH_BLAS_", "TORCH_CUDNN_", "TRITON_", "VLLM_",
];
/// Words that mark a member of a family as an address, a place or a matter of logging.
#[rustfmt::skip]
const IRRELEVANT: &[&str] = &[
    "ADDR", "DEBUG", "DIR", "ENDPOINT", "FILE", "HCA", "HOME", "HOST", "ID", "IFNAME", "IP", "LOG", "LOGGING", "PATH", "PORT",
    "ROOT", "STATS", "TIMEOUT", "TRACE", "TRACK", "URL", "USAGE", "VERBOSE",
];

/// Variables that say where or as whom a run goes, or which rank it is. The `host` and `job` facts have what matters.
#[rustfmt::skip]
const OF_THE_SESSION: &[&str] = &[
    "CI", "COLUMNS", "DISPLAY", "GROUP_RANK", "HOME", "HOSTNAME", "LINES", "LOCAL_RANK", "LOGNAME", "MASTER_ADDR",
    "MASTER_PORT", "OLDPWD", "PATH", "PWD", "RANK", "SHELL", "SHLVL", "TEMP", "TERM", "TMP", "TMPDIR", "USER",
    "USERNAME", "USERPROFILE", "VIRTUAL_ENV",
];
#[rustfmt::skip]
const SESSION_PREFIXES: &[&str] = &[
    "CI_", "CONDA_", "GITHUB_", "LEDGER_", "OMPI_", "PBS_", "PMI_", "RUNNER_", "SLURM", "SSH_", "TORCHELASTIC_", "XDG_",
];

/// Whether the variable `name` becomes a setting when the user's code reads it. One on the allow-list is one anyway.
pub fn is_setting_if_read(name: &str) -> bool {
    !is_recorded_variable(name)
        && !is_secret_name(name)
        && !OF_THE_SESSION.contains(&name)
        && !SESSION_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

/// The variables that a run's own code read. Each is a fact under `env`, which is null if it was not set.
pub fn variables_read(facts: &Facts) -> Vec<&str> {
    let mut names = Recording::VariablesRead.list(facts);
    // A stored run may be anyone's.
    names.retain(|name| is_setting_if_read(name));
    names
}

/// Whether the variable `name` is on the allow-list.
pub fn is_recorded_variable(name: &str) -> bool {
    NAMES.contains(&name)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            && !is_secret_name(name)
            && !name.split('_').any(|word| IRRELEVANT.contains(&word))
}

/// This process's variables that can change numerics, with no secret in any of them.
pub fn variables() -> BTreeMap<String, String> {
    let redactor = Redactor::from_environment();
    let named =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    let recorded = named.filter(|(name, _)| is_recorded_variable(name));
    recorded
        .map(|(name, value)| (name, redactor.text(&value.to_string_lossy()).into_owned()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_brings_neither_its_secrets_nor_its_addresses() {
        for name in [
            "VLLM_MULTI_STREAM_GEMM_TOKEN_THRESHOLD",
            "VLLM_RAISE_ON_LOGIT_NANS",
            "NCCL_PROTO",
            "XLA_FLAGS",
        ] {
            assert!(is_recorded_variable(name), "{name}");
        }
        for name in [
            "VLLM_API_KEY",
            "LLAMA_ARG_API_KEY",
            "HF_TOKEN",
            "VLLM_PORT",
            "NCCL_DEBUG",
            "TRITON_CACHE_DIR",
            "HOME",
        ] {
            assert!(!is_recorded_variable(name), "{name}");
        }
    }
}
