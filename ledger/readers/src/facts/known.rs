//! The facts that many harnesses record, under each spelling that they use.

use ledger_schemas::Precision;
use serde_json::Value;

use super::leaves::{Leaf, is_package_list};
use super::values::{self, is_blank, is_commit, is_version};
use super::vocabulary::ENVIRONMENT_GROUPS;
use crate::locks::normalise;
use crate::name::Name;
use crate::{device, json};

/// Ranks: the lower wins. A spelling adds its place in its row.
const RESOLVED: usize = 0;
const STATED: usize = 100;
const REQUESTED: usize = 200;
const INFERRED: usize = 300;
pub(super) const OWN_NAME: usize = 400;

/// What a field says about the fact at `path`: its value, or why that is unknown.
pub(super) struct Claim {
    pub path: String,
    pub value: Result<Value, String>,
    pub rank: usize,
}

impl Claim {
    /// From a program's output or a command line, which a field of the harness's own outranks.
    pub fn pasted((path, value): (String, Value)) -> Self {
        Self {
            path,
            value: Ok(value),
            rank: INFERRED,
        }
    }
}

/// What a value must look like to be the fact, and how it is spelt.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Any,
    Text,
    Count,
    Model,
    Revision,
    Commit,
    Version,
    Dtype,
    Gpus,
    Platform,
    Fingerprint,
    Command,
}

use Shape::*;

/// A fact, its shape, and its spellings from best to worst. A spelling is a key, or a parent's key and a key.
const KNOWN: &[(&str, Shape, &str)] = &[
    (
        "model.id",
        Model,
        "model_id hf_id hf_model_id hf_model hf_repo repo_id model_repo model_name model_name_or_path \
        name_or_path pretrained_model_name_or_path pretrained model served_model served_model_name model_version \
        model_hub_id base_model base_model_name llm llm_name model_filename model_file model_alias model_path \
        model_dir checkpoint checkpoint_path ckpt weights_repo",
    ),
    (
        "model.revision",
        Revision,
        "model_sha model_commit model_commit_hash model_commit_sha commit_hash_model \
        model_revision hf_revision hf_commit model_rev revision model_snapshot rev",
    ),
    (
        "model.tokenizer.id",
        Text,
        "tokenizer tokenizer_id tokenizer_name tokenizer_name_or_path tokenizer_path",
    ),
    ("model.tokenizer.revision", Revision, "tokenizer_revision"),
    (
        "model.adapter.id",
        Any,
        "adapter adapter_id adapter_name adapter_path lora lora_adapter lora_name lora_path peft",
    ),
    (
        "model.chat_template",
        Text,
        "chat_template chat_template_sha chat_template_sha256 chat_template_hash",
    ),
    (
        "code.runner_sha256",
        Text,
        "runner_sha256 script_sha256 runner_hash script_hash",
    ),
    (
        "git.commit",
        Commit,
        "git_commit git_sha git_hash git_rev git_revision git_head git_commit_hash git_commit_sha \
        code_commit code_revision repo_commit repo_sha source_commit commit commit_sha commit_hash commit_id",
    ),
    ("git.dirty", Any, "git_dirty git_is_dirty dirty is_dirty"),
    ("git.branch", Text, "git_branch branch"),
    ("git.remote", Text, "git_remote git_url git_origin"),
    (
        "settings.command",
        Command,
        "command argv args cli_args cmd cmdline command_line launch_command",
    ),
    (
        "settings.dtype",
        Dtype,
        "model_dtype compute_dtype dtype torch_dtype precision weight_dtype data_type",
    ),
    (
        "settings.kv_cache_dtype",
        Dtype,
        "kv_cache_dtype cache_dtype kv_dtype type_k cache_type_k",
    ),
    (
        "settings.quantization",
        Text,
        "quantization quantisation quant quant_method quantize quantization_level",
    ),
    (
        "settings.attention",
        Text,
        "attn_implementation attention_backend attn_backend attention_impl attn_impl attention",
    ),
    (
        "settings.seed",
        Any,
        "sampling_seed run_seed seed random_seed rng_seed",
    ),
    ("settings.batch_size", Any, "batch_size eval_batch_size bs"),
    ("settings.sampling.temperature", Any, "temperature temp"),
    ("settings.sampling.top_p", Any, "top_p"),
    ("settings.sampling.top_k", Any, "top_k"),
    ("settings.sampling.min_p", Any, "min_p"),
    (
        "settings.sampling.presence_penalty",
        Any,
        "presence_penalty",
    ),
    (
        "settings.sampling.frequency_penalty",
        Any,
        "frequency_penalty",
    ),
    (
        "settings.sampling.repetition_penalty",
        Any,
        "repetition_penalty repeat_penalty",
    ),
    ("settings.sampling.do_sample", Any, "do_sample"),
    ("settings.sampling.greedy", Any, "greedy"),
    (
        "settings.sampling.max_tokens",
        Any,
        "max_tokens max_new_tokens max_completion_tokens max_output_tokens \
        max_gen_toks n_predict num_predict",
    ),
    (
        "settings.engine.max_model_len",
        Any,
        "max_model_len max_model_length context_length max_seq_len n_ctx num_ctx",
    ),
    (
        "settings.engine.tensor_parallel_size",
        Any,
        "tensor_parallel_size tensor_parallel tp_size tp",
    ),
    (
        "settings.engine.gpu_memory_utilization",
        Any,
        "gpu_memory_utilization",
    ),
    ("settings.engine.enforce_eager", Any, "enforce_eager"),
    (
        "settings.engine.enable_prefix_caching",
        Any,
        "enable_prefix_caching prefix_caching",
    ),
    ("settings.engine.max_num_seqs", Any, "max_num_seqs"),
    (
        "settings.engine.max_num_batched_tokens",
        Any,
        "max_num_batched_tokens",
    ),
    ("settings.engine.logprobs_mode", Text, "logprobs_mode"),
    (
        "engine.name",
        Text,
        "engine engine_name inference_engine backend backend_name framework",
    ),
    (
        "engine.version",
        Text,
        "engine_version backend_version server_version",
    ),
    (
        "engine.fingerprint",
        Fingerprint,
        "system_fingerprint build_info build_commit",
    ),
    (
        "gpu.names",
        Gpus,
        "gpu_names gpus_name gpus_names gpu_name gpus gpu gpu_model gpus_model gpu_models gpu_type \
        gpu_info gpu_info_name gpu_nvidia_name gpu_product_name gpu_device gpu_device_name gpu_0 cuda_device_name \
        cuda_device cuda_devices cuda_devices_name gpu_devices_name",
    ),
    (
        "gpu.count",
        Count,
        "gpu_count gpus_count num_gpus n_gpus n_gpu ngpus gpus device_count",
    ),
    (
        "gpu.driver",
        Version,
        "driver_version gpu_driver_version nvidia_driver_version gpu_driver nvidia_driver driver",
    ),
    ("cuda.driver", Version, "cuda_driver cuda_driver_version"),
    (
        "cuda.toolkit",
        Version,
        "cuda_toolkit cuda_toolkit_version nvcc nvcc_version",
    ),
    (
        "cuda.runtime",
        Version,
        "cuda_runtime cuda_runtime_version torch_cuda torch_cuda_version cuda_version cuda",
    ),
    ("cuda.cudnn", Version, "cudnn cudnn_version"),
    ("rocm.version", Version, "rocm_version rocm hip_version hip"),
    (
        "python.version",
        Version,
        "python_version python py_version",
    ),
    (
        "cpu.model",
        Text,
        "cpu_model cpu_name cpu_info cpu_brand cpu processor",
    ),
    ("os.name", Platform, "platform os os_name os_version"),
    ("os.kernel", Text, "os_kernel kernel_version kernel_release"),
    (
        "container.image",
        Text,
        "container_image docker_image image_digest",
    ),
];

/// Keys that may name a GPU or anything else, so that the value must decide.
const DEVICE_KEYS: &str = "device device_name devices_name device_names devices accelerator accelerator_name \
    accelerators_name accelerators hardware card cards_name";
const GPU_MARKS: &str = "nvidia geforce rtx gtx tesla quadro radeon instinct gaudi tpu a10 a10g a40 a100 a800 h20 h100 \
    h200 h800 b200 b300 gb200 gh200 l4 l40 l40s v100 t4 mi100 mi210 mi250 mi250x mi300 mi300x mi325x mi355x";
const GPU_MAKERS: &str = "nvidia geforce tesla radeon amd_instinct amd_radeon";
/// Below these, a field is about something other than the run's own model.
const OTHER_SUBJECTS: &str = "draft speculative judge grader scorer reward reference ref teacher embedding embedder \
    baseline dataset datasets data tokenizer adapter lora variants default";
const PACKAGES: &str = "torch pytorch transformers vllm sglang tokenizers numpy triton peft accelerate xformers \
    flash_attn flashinfer bitsandbytes safetensors datasets lm_eval jax tensorflow openai huggingface_hub mlx \
    llama_cpp llama_cpp_python tensorrt_llm onnxruntime deepspeed trl ollama";
const NOT_PACKAGES: &str = "schema format file config api dataset data prompt template task harness benchmark bench \
    model spec protocol manifest record log result results eval suite script runner code app tool os vbios gcc compiler";
/// The starts of variables that can change numerics.
const VARIABLES: &str = "vllm sglang sgl cuda cublas cudnn nccl torch pytorch torchinductor omp mkl openblas onednn dnnl \
    triton hip rocm rocr hsa ggml llama ollama xla jax tf flash flashinfer nvidia_tf32_override pythonhashseed";

/// The known fact that `leaf` is, if any.
pub(crate) fn known_path(leaf: &Leaf) -> Option<String> {
    Some(claims(leaf, &leaf.names())?.into_iter().next()?.path)
}

/// What `leaf`, whose keys are `names`, says about known facts. The fact that it is comes first.
pub(super) fn claims(leaf: &Leaf, names: &[Name]) -> Option<Vec<Claim>> {
    let (key, parents) = names.split_last()?;
    let one = |path: String, value: Value| {
        Some(vec![Claim {
            path,
            value: Ok(value),
            rank: STATED,
        }])
    };
    if let Some(path) = variable(leaf, key, parents) {
        return one(
            path,
            if leaf.value.is_null() {
                Value::Null
            } else {
                json::plain(&leaf.value).into()
            },
        );
    }
    let listed = parents.last().is_some_and(is_package_list)
        && !key.is("python cuda cudnn driver rocm hip os platform gpu");
    if listed && let Some(version) = listed_version(&leaf.value) {
        return one(package_path(leaf.key()), version);
    }
    if let Some(claims) = by_spelling(leaf, key, parents) {
        return Some(claims);
    }
    if let Some(package) = package(leaf, key, parents) {
        return one(package_path(&package), leaf.value.clone());
    }
    let subject = parents
        .last()
        .map_or(key.clone(), |parent| parent.join(key));
    if subject.has("lock lockfile") && key.ends("sha256") {
        let name = if key.is("sha256") {
            parents.last()?.as_str()
        } else {
            key.as_str().trim_end_matches("_sha256")
        };
        return one(format!("locks.{name}.sha256"), leaf.value.clone());
    }
    in_settings_group(leaf, names).and_then(|path| {
        one(
            path,
            values::tidy(&leaf.value, ledger_schemas::Class::Settings),
        )
    })
}

fn by_spelling(leaf: &Leaf, key: &Name, parents: &[Name]) -> Option<Vec<Claim>> {
    let stance = |list| key.starts(list) || parents.iter().any(|parent| parent.starts(list));
    let rank = match (
        stance("resolved actual effective loaded"),
        stance("requested"),
    ) {
        (true, _) => RESOLVED,
        (_, true) => REQUESTED,
        _ => STATED,
    };
    let key = key
        .without_start("resolved actual effective loaded requested")
        .unwrap_or_else(|| key.clone());
    let is_other = |names: &[Name]| {
        names
            .iter()
            .any(|name| name.has(OTHER_SUBJECTS) || name.has("per_variant"))
    };
    let on_device = parents
        .iter()
        .any(|parent| parent.has("gpu gpus device devices cpu hardware"));
    let under_model = parents
        .last()
        .is_some_and(|parent| parent.is("model llm checkpoint weights model_info"));
    let joined = parents
        .split_last()
        .filter(|(_, above)| !is_other(above))
        .map(|(parent, _)| match under_model {
            true => Name::new("model").join(&key),
            false => parent.join(&key),
        });
    let bare = Some(key.clone())
        .filter(|key| !(is_other(parents) || on_device && key.is("temperature temp model")));
    let found = joined.iter().chain(&bare).find_map(|name| {
        let mut rows = KNOWN
            .iter()
            .filter_map(|(path, shape, spellings)| Some((path, shape, name.position(spellings)?)));
        rows.find_map(|(path, shape, place)| read(path, *shape, &leaf.value, rank + place))
    });
    // A maker's name beside a number is a card, whatever the block around it is called.
    let is_branded = leaf.value.as_str().is_some_and(|text| {
        text.len() < 60
            && !text.contains('/')
            && text.contains(char::is_numeric)
            && Name::new(text).starts(GPU_MAKERS)
    });
    let is_card = key.ends("name model product type") && (on_device || is_branded);
    let names_gpu = |value: &Value| Name::new(&json::plain(value)).has(GPU_MARKS);
    match (found, leaf.value.as_str()) {
        (Some(claims), _) => Some(claims),
        _ if (joined.iter().any(|name| name.is(DEVICE_KEYS)) || key.is(DEVICE_KEYS) || is_card)
            && names_gpu(&leaf.value) =>
        {
            read("gpu.names", Gpus, &leaf.value, REQUESTED)
        }
        (None, Some(_)) if key.is("device") && bare.is_some() => {
            read("settings.device", Text, &leaf.value, rank)
        }
        _ => None,
    }
}

/// The claims of a `value` of the right `shape`.
fn read(path: &str, shape: Shape, value: &Value, rank: usize) -> Option<Vec<Claim>> {
    let claim = |path: &str, value: Value| Claim {
        path: path.to_owned(),
        value: Ok(value),
        rank,
    };
    let also = |path: &str, value: &str| Claim::pasted((path.to_owned(), value.into()));
    let unknown = |reason: String| {
        Some(vec![Claim {
            path: path.to_owned(),
            value: Err(reason),
            rank,
        }])
    };
    let is_probe = matches!(shape, Model | Revision | Commit | Version | Gpus);
    let text = match (shape, value) {
        (Any, value) => return Some(vec![claim(path, value.clone())]),
        (Count, value) => return Some(vec![claim(path, json::whole(value)?.into())]),
        (Command, value) => return Some(command(path, values::command(value)?, rank)),
        (_, Value::Null) if is_probe => return unknown("the file has null for it".into()),
        (_, Value::Null) => return Some(vec![claim(path, Value::Null)]),
        (_, Value::String(text)) if is_probe && is_blank(text) => {
            return unknown(format!("the file has {text:?} for it"));
        }
        (_, Value::String(text)) => text.trim().to_owned(),
        (Version, Value::Number(number)) => number.to_string(),
        (Gpus, Value::Array(items)) if items.is_empty() => {
            return Some(vec![claim(path, value.clone())]);
        }
        (Gpus, Value::Array(items)) => items
            .iter()
            .map(Value::as_str)
            .collect::<Option<Vec<_>>>()?
            .join("\n"),
        // One value for each device.
        (_, Value::Array(items)) if items.iter().all(|item| *item == items[0]) => {
            return read(path, shape, items.first()?, rank);
        }
        (_, Value::Array(items)) if items.iter().all(Value::is_string) => {
            return Some(vec![claim(path, value.clone())]);
        }
        _ => return None,
    };
    Some(match shape {
        Model => match hub_cache(&text) {
            Some((id, commit)) => vec![claim(path, id.into()), also("model.revision", commit)],
            None if text.ends_with(".gguf") => vec![claim(path, values::file_name(&text).into())],
            None => match text.split_once('@').filter(|(_, commit)| is_commit(commit)) {
                Some((id, commit)) => vec![claim(path, id.into()), also("model.revision", commit)],
                None => vec![claim(path, text.into())],
            },
        },
        Revision if ["main", "master", "latest", "HEAD"].contains(&&*text) => {
            return unknown(format!("the file names the branch {text:?}, which moves"));
        }
        Commit => match text.strip_suffix("-dirty") {
            Some(commit) => vec![claim(path, commit.into()), claim("git.dirty", true.into())],
            None => vec![claim(path, text.into())],
        },
        Version => vec![claim(
            path,
            text.split_whitespace()
                .take(2)
                .find(|word| is_version(word))?
                .into(),
        )],
        Dtype if text == "auto" => vec![Claim {
            rank: OWN_NAME,
            ..claim(path, text.into())
        }],
        Dtype => vec![claim(
            path,
            text.parse::<Precision>()
                .map_or(text, |known| known.to_string())
                .into(),
        )],
        Gpus if text == "cpu" => return None,
        Gpus if text.starts_with("cuda") => {
            return read(
                path,
                shape,
                &text.split_once('(')?.1.trim_end_matches(')').into(),
                rank,
            );
        }
        Gpus => {
            let (names, driver) = device::gpu_line(&text);
            names.first()?;
            [claim(path, names.into())]
                .into_iter()
                .chain(driver.map(|driver| also("gpu.driver", &driver)))
                .collect()
        }
        Platform => match text.strip_prefix("Linux-").or(text.strip_prefix("linux ")) {
            Some(rest) => {
                let (kernel, libc) = rest
                    .split_once("-with-")
                    .map_or((rest, None), |(a, b)| (a, Some(b)));
                let kernel = kernel
                    .trim_end_matches("-x86_64")
                    .trim_end_matches("-aarch64");
                let libc = libc.map(|libc| also("os.libc", &libc.replace("glibc", "glibc-")));
                [claim("os.kernel", kernel.into())]
                    .into_iter()
                    .chain(libc)
                    .collect()
            }
            None => vec![claim(path, text.into())],
        },
        Fingerprint => {
            let version = text
                .strip_prefix("vllm-")
                .and_then(|rest| rest.split('-').next());
            let engine = version
                .map(|version| [also("engine.name", "vllm"), also("engine.version", version)]);
            [claim(path, text.as_str().into())]
                .into_iter()
                .chain(engine.into_iter().flatten())
                .collect()
        }
        _ => vec![claim(path, text.into())],
    })
}

/// The command, and the known facts that its flags give.
fn command(path: &str, words: Vec<String>, rank: usize) -> Vec<Claim> {
    let mut all = vec![Claim {
        path: path.to_owned(),
        value: Ok(words.join(" ").into()),
        rank,
    }];
    for (index, word) in words.iter().enumerate() {
        let Some(flag) = word
            .strip_prefix("--")
            .or((word == "serve").then_some("model"))
        else {
            continue;
        };
        let next = || {
            words
                .get(index + 1)
                .filter(|next| !next.starts_with("--"))
                .map(|next| (flag, next.as_str()))
        };
        let Some((key, text)) = flag.split_once('=').or_else(next) else {
            continue;
        };
        let value = json::parse(text)
            .ok()
            .filter(Value::is_number)
            .unwrap_or(text.into());
        let name = Name::new(key);
        let row = KNOWN
            .iter()
            .find(|(_, shape, spellings)| *shape != Command && name.is(spellings));
        all.extend(
            row.and_then(|(path, shape, _)| read(path, *shape, &value, INFERRED))
                .into_iter()
                .flatten(),
        );
    }
    all
}

/// The id and commit in a path such as `…/models--Qwen--Qwen3-4B/snapshots/851bf6e8…`.
fn hub_cache(path: &str) -> Option<(String, &str)> {
    let (id, rest) = path.split_once("models--")?.1.split_once("/snapshots/")?;
    Some((id.replacen("--", "/", 1), rest.trim_end_matches('/')))
        .filter(|(_, commit)| is_commit(commit))
}

fn variable(leaf: &Leaf, key: &Name, parents: &[Name]) -> Option<String> {
    let is_upper =
        !leaf.key().contains(char::is_lowercase) && leaf.key().contains(char::is_uppercase);
    let in_environment = parents
        .iter()
        .any(|parent| parent.has("env environ environment runtime variables"));
    let in_lower_case = in_environment
        && key.starts("vllm nccl omp cublas")
        && key.as_str().matches('_').count() > 1;
    let is_variable = leaf.key().contains('_') && !key.ends("version") || key.is("pythonhashseed");
    let is_place = key.ends("home path dir root port addr ip url ifname key token");
    (key.starts(VARIABLES) && is_variable && !is_place && (is_upper || in_lower_case))
        .then(|| format!("env.{}", leaf.key().to_uppercase()))
}

fn package_path(name: &str) -> String {
    let name = normalise(name);
    let name = name.strip_suffix("-version").unwrap_or(&name);
    format!(
        "packages.{}",
        if name == "pytorch" { "torch" } else { name }
    )
}

fn listed_version(value: &Value) -> Option<Value> {
    match value {
        Value::String(text) if is_blank(text) || text == "not installed" => Some(Value::Null),
        Value::Number(number) if number.is_f64() => Some(number.to_string().into()),
        Value::Null | Value::String(_) | Value::Array(_) => Some(value.clone()),
        _ => None,
    }
}

/// The package of `torch_version: "2.1"`, `torch: "2.1"` or `torch: {version: "2.1"}`.
fn package(leaf: &Leaf, key: &Name, parents: &[Name]) -> Option<String> {
    let version = leaf
        .value
        .as_str()
        .filter(|text| is_version(text) && text.contains('.'))?;
    let name = match key.as_str().strip_suffix("_version") {
        Some(name) => Name::new(name),
        None if key.is("version") => parents.last().filter(|parent| parent.is(PACKAGES))?.clone(),
        None if key.is(PACKAGES) => key.clone(),
        None if version.matches('.').count() == 2
            && parents.last()?.is(ENVIRONMENT_GROUPS)
            && !key.has("kernel release") =>
        {
            key.clone()
        }
        None => return None,
    };
    (name.is(PACKAGES) || !name.has(NOT_PACKAGES)).then(|| name.as_str().to_owned())
}

/// The path of a field inside an engine's arguments, what it resolved them to, or the sampling settings.
fn in_settings_group(leaf: &Leaf, names: &[Name]) -> Option<String> {
    const ENGINE: &str = "engine engine_args engine_kwargs engine_config llm_args llm_kwargs vllm_args vllm_kwargs server_args";
    const SAMPLING: &str = "sampling sampling_params sampling_config generation generation_config generation_kwargs \
        generation_settings gen_kwargs generate_kwargs decoding decode";
    if super::classify(names, &leaf.value) != ledger_schemas::Class::Settings {
        return None;
    }
    names[..names.len() - 1]
        .iter()
        .enumerate()
        .find_map(|(at, name)| {
            let group = match name.without_start("resolved") {
                Some(rest) if rest.as_str().is_empty() => "resolved".to_owned(),
                Some(rest) => format!("resolved.{}", rest.as_str()),
                None if name.is(ENGINE) => "engine".to_owned(),
                None if name.is(SAMPLING) => "sampling".to_owned(),
                None => return None,
            };
            Some(format!(
                "settings.{group}.{}",
                leaf.path[at + 1..].join(".")
            ))
        })
}
