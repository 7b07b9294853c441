//! The table that gives each fact its class.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use ledger_schemas::Class::{self, *};
use ledger_schemas::matches_pattern;

/// Patterns, apart by spaces, and their class. The first match decides. Within a class, the earlier row is the
/// likelier cause of drift.
const RULES: &[(&str, Class)] = &[
    (
        "model.path model.adapter.path git.branch git.remote host.* job.* file.* incidental.*",
        Incidental,
    ),
    ("gpu.installed git.untracked", Incidental),
    ("measurement.*", Measurement),
    // These count by what they resolve to: the GPUs, libraries and code that the run then used.
    (
        "env.*_VISIBLE_DEVICES env.LD_LIBRARY_PATH env.PYTHONPATH",
        Minor,
    ),
    ("gpu.memory_mib cpu.cores code.binary_sha256", Minor),
    ("model.id model.revision", Model),
    ("model.adapter*", Model),
    ("model.chat_template", Model),
    ("model model.* models", Model),
    ("input input.*", Input),
    ("code.crates code.crates.* code.rustc", Environment),
    ("code.files.*", Code),
    ("code code.*", Code),
    ("git.patch", Code),
    (
        "settings.dtype settings.quantization settings.kv_cache_dtype",
        Settings,
    ),
    (
        "settings.sampling.* settings.attention settings.device settings.seed",
        Settings,
    ),
    (
        "settings.engine.* settings.resolved.* settings.torch.*",
        Settings,
    ),
    ("locks.*.mismatches", Environment),
    ("engine engine.*", Environment),
    (ENGINES, Environment),
    ("gpu gpu.names gpu.driver", Environment),
    (NUMERICS, Environment),
    (
        "packages gpu.* cuda cuda.* rocm rocm.* cpu cpu.* python python.* environment.*",
        Environment,
    ),
    ("libraries libraries.*", Environment),
    ("result result.*", Result),
    ("output output.*", Result),
    ("git git.* locks locks.*", Minor),
    (
        "packages.* conda os os.* container container.* minor.*",
        Minor,
    ),
];

/// Packages that run the model.
const ENGINES: &str = "packages.vllm* packages.sglang packages.transformers packages.torch packages.pytorch \
    packages.llama-cpp* packages.llama.cpp packages.ollama packages.text-generation* packages.tgi packages.lmdeploy \
    packages.tensorrt* packages.mlx* packages.jax packages.jaxlib packages.tensorflow* packages.onnxruntime* \
    packages.ctranslate2 packages.exllama* packages.openvino* packages.candle* packages.*-engine";

/// Packages that hold kernels, or that turn text into tokens and outputs into scores.
const NUMERICS: &str = "packages.tokenizers packages.tiktoken packages.sentencepiece packages.mistral-common \
    packages.peft packages.accelerate packages.safetensors packages.gguf packages.numpy packages.scipy packages.numba \
    packages.ml-dtypes packages.*triton* packages.xformers packages.flash* packages.fla-* packages.*-attn* \
    packages.*attention* packages.*kernel* packages.*gemm* packages.*cuda* packages.*cudnn* packages.*cublas* \
    packages.*cutlass* packages.*nccl* packages.*rocm* packages.hip* packages.aiter packages.cupy* packages.nvidia-cu* \
    packages.nvidia-nvjitlink* packages.nvidia-modelopt packages.torchao packages.torch-xla packages.torch-npu \
    packages.libtorch packages.bitsandbytes packages.*awq* packages.*gptq* packages.hqq packages.compressed-tensors \
    packages.optimum* packages.deepspeed packages.unsloth* packages.trl packages.mamba-ssm packages.causal-conv1d \
    packages.tilelang packages.xgrammar packages.outlines* packages.llguidance packages.lm-format-enforcer \
    packages.mkl* packages.*blas packages.onednn* packages.intel-extension-for-* packages.flax packages.keras \
    packages.sentence-transformers packages.transformer-lens packages.lm-eval packages.inspect-ai packages.lighteval";

/// What a reader puts before a field's own name. A project's pattern may leave it out.
const READER_PREFIXES: [&str; 7] = [
    "settings.",
    "result.",
    "measurement.",
    "incidental.",
    "minor.",
    "environment.",
    "input.",
];

/// The built-in rules, after a project's own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Classes {
    /// Longest pattern first.
    own: Vec<(String, Class)>,
}

impl Classes {
    /// Puts a project's patterns before the built-in ones. A pattern also covers the paths below it.
    pub fn new(own: &BTreeMap<String, Class>) -> Self {
        let mut own: Vec<_> = own
            .iter()
            .map(|(pattern, class)| (pattern.clone(), *class))
            .collect();
        own.sort_by_key(|(pattern, _)| Reverse(pattern.len()));
        Self { own }
    }

    /// The class of the fact at `path`. What no rule knows is a setting, so that it cannot change unseen.
    pub fn of(&self, path: &str) -> Class {
        self.chosen(path).unwrap_or_else(|| built_in(path).0)
    }

    /// The class that the project itself gave to `path`.
    pub(super) fn chosen(&self, path: &str) -> Option<Class> {
        if self.own.is_empty() {
            return None;
        }
        let general = general_form(path);
        let bare = READER_PREFIXES
            .iter()
            .find_map(|prefix| general.strip_prefix(prefix));
        let spellings = [Some(path), Some(&*general), bare];
        let covers = |pattern: &str| {
            let below = format!("{pattern}.*");
            spellings
                .iter()
                .flatten()
                .any(|path| matches_pattern(pattern, path) || matches_pattern(&below, path))
        };
        self.own
            .iter()
            .find(|(pattern, _)| covers(pattern))
            .map(|(_, class)| *class)
    }
}

/// The class of `path` by the table, and the row that gave it.
pub(super) fn built_in(path: &str) -> (Class, usize) {
    let path = general_form(path);
    let row = RULES.iter().position(|(patterns, _)| {
        patterns
            .split(' ')
            .any(|pattern| matches_pattern(pattern, &path))
    });
    row.map_or((Settings, RULES.len()), |row| (RULES[row].1, row))
}

/// The path of a stage's fact without the stage: `stages.scores.gpu.driver` gives `gpu.driver`.
pub(super) fn without_stage(path: &str) -> Option<&str> {
    Some(path.strip_prefix("stages.")?.split_once('.')?.1)
}

/// The path whose class `path` takes, whichever stage, server or model it is about.
pub(super) fn general_form(path: &str) -> Cow<'_, str> {
    let path = without_stage(path).unwrap_or(path);
    let path = path.strip_prefix("server.").unwrap_or(path);
    if let Some(rest) = path.strip_prefix("models.") {
        return rest
            .split_once('.')
            .map_or("model".into(), |(_, rest)| format!("model.{rest}").into());
    }
    if let Some((_, rest)) = path
        .strip_prefix("pythons.")
        .and_then(|rest| rest.split_once('.'))
    {
        return if rest.starts_with("package") {
            general_form(rest)
        } else {
            format!("python.{rest}").into()
        };
    }
    if let Some(name) = path.strip_prefix("conda.") {
        return format!("packages.{name}").into();
    }
    path.strip_prefix("package_sources")
        .map_or(path.into(), |rest| format!("packages{rest}").into())
}
