//! Which fields are facts that this project has a key for: the model, the GPU, a package, a sampling setting.

mod shapes;
mod spellings;

use ledger_schemas::{Class, ENVIRONMENT_BLOCKS, FactKey, Field, Group, Name, looks};
use serde_json::Value;

use self::shapes::Candidate;
pub(super) use self::shapes::{Claim, Standing};
use self::spellings::Shape;
use super::values;
use crate::json;
use crate::leaves::{Leaf, PACKAGE_LISTS, is_version};
use crate::locks::normalise;

const RESOLVED: &str = "resolved actual effective loaded";
/// Keys that may name a GPU or anything else, so that the value must decide.
const DEVICE_KEYS: &str = "device device_name devices_name device_names devices accelerator accelerator_name \
    accelerators_name accelerators hardware card cards_name";
const GPU_MARKS: &str = "nvidia geforce rtx gtx tesla quadro radeon instinct gaudi tpu a10 a10g a40 a100 a800 h20 h100 \
    h200 h800 b200 b300 gb200 gh200 l4 l40 l40s v100 t4 mi100 mi210 mi250 mi250x mi300 mi300x mi325x mi355x";
const GPU_MAKERS: &str = "nvidia geforce tesla radeon amd_instinct amd_radeon";
/// Below these, a field is about something other than the run's own model.
const OTHER_SUBJECTS: &str = "draft speculative judge grader scorer reward reference ref teacher embedding embedder \
    baseline dataset datasets data doc instance tokenizer variants per_variant default";
/// The same, but an adapter's `model` is the model that it adapts.
const ADAPTERS: &str = "adapter lora";
const PACKAGES: &str = "torch pytorch transformers vllm sglang tokenizers numpy triton peft accelerate xformers \
    flash_attn flashinfer bitsandbytes safetensors datasets lm_eval jax tensorflow openai huggingface_hub mlx \
    llama_cpp llama_cpp_python tensorrt_llm onnxruntime deepspeed trl ollama";
const NOT_PACKAGES: &str = "schema format file config api dataset data prompt template task harness benchmark bench \
    model spec protocol manifest record log result results eval suite script runner code app tool os vbios gcc compiler";
/// The starts of variables that can change numerics.
const VARIABLES: &str = "vllm sglang sgl cuda cublas cudnn nccl torch pytorch torchinductor omp mkl openblas onednn dnnl \
    triton hip rocm rocr hsa ggml llama ollama xla jax tf flash flashinfer nvidia_tf32_override pythonhashseed";
const ENGINE_BLOCKS: &str = "engine engine_args engine_kwargs engine_config llm_args llm_kwargs vllm_args vllm_kwargs server_args";
const SAMPLING_BLOCKS: &str = "sampling sampling_params sampling_config generation generation_config generation_kwargs \
    generation_settings gen_kwargs generate_kwargs decoding decode";

/// The known fact that `leaf` is, if any.
pub(crate) fn known_key(leaf: &Leaf) -> Option<FactKey> {
    Some(claims(leaf)?.into_iter().next()?.key)
}

/// What `leaf` says about known facts. The fact that it is comes first.
pub(super) fn claims(leaf: &Leaf) -> Option<Vec<Claim>> {
    let stated = |(key, value): (FactKey, Value)| vec![Claim::new(key, value, Standing::Stated)];
    if let Some(fact) = variable(leaf).or_else(|| listed_package(leaf)) {
        return Some(stated(fact));
    }
    let claims = by_spelling(leaf)
        .or_else(|| device(leaf))
        .or_else(|| named_package(leaf));
    claims.or_else(|| {
        lock_digest(leaf)
            .or_else(|| in_settings_block(leaf))
            .map(stated)
    })
}

fn standing(leaf: &Leaf) -> Standing {
    let is_marked = |marks| leaf.names.iter().any(|name| name.starts(marks));
    match (is_marked(RESOLVED), is_marked("requested")) {
        (true, _) => Standing::Resolved,
        (_, true) => Standing::Requested,
        _ => Standing::Stated,
    }
}

fn is_on_device(leaf: &Leaf) -> bool {
    leaf.parent_names()
        .iter()
        .any(|parent| parent.has("gpu gpus device devices cpu hardware"))
}

/// The names that `leaf` may go by: with its parent's, as `gpu: {name}` is `gpu_name`, and then alone.
fn possible_names(leaf: &Leaf) -> Vec<Name> {
    let own = leaf.name();
    let key = own
        .without_start(RESOLVED)
        .or(own.without_start("requested"))
        .unwrap_or(own.clone());
    let is_other =
        |parent: &Name| parent.has(OTHER_SUBJECTS) || (parent.has(ADAPTERS) && !key.is("model"));
    let mut names = Vec::new();
    if let Some((parent, above)) = leaf.parent_names().split_last()
        && !above.iter().any(is_other)
    {
        let is_model = parent.is("model llm checkpoint weights model_info");
        names.push(if is_model {
            Name::new("model").join(&key)
        } else {
            parent.join(&key)
        });
    }
    let is_of_device = is_on_device(leaf) && key.is("temperature temp model");
    if !is_of_device && !leaf.parent_names().iter().any(is_other) {
        names.push(key);
    }
    names
}

fn by_spelling(leaf: &Leaf) -> Option<Vec<Claim>> {
    for name in possible_names(leaf) {
        for known in spellings::of(&name) {
            let candidate = Candidate {
                key: &known.key,
                shape: known.shape,
                rank: (standing(leaf), known.place),
            };
            if let Some(claims) = candidate.read(&leaf.value) {
                return Some(claims);
            }
        }
    }
    None
}

/// A field such as `device`, which is the GPU's name if it holds one.
fn device(leaf: &Leaf) -> Option<Vec<Claim>> {
    const LONGEST_NAME: usize = 60;
    let text = leaf.value.as_str().unwrap_or_default();
    // A maker's name beside a number is a card, whatever the block around it is called.
    let is_branded = || {
        text.len() < LONGEST_NAME
            && !text.contains('/')
            && text.contains(char::is_numeric)
            && Name::new(text).starts(GPU_MAKERS)
    };
    let is_card =
        leaf.name().ends("name model product type") && (is_on_device(leaf) || is_branded());
    let names = possible_names(leaf);
    let may_be_gpu =
        is_card || leaf.name().is(DEVICE_KEYS) || names.iter().any(|name| name.is(DEVICE_KEYS));
    let candidate = if may_be_gpu && Name::new(&json::plain(&leaf.value)).has(GPU_MARKS) {
        Candidate {
            key: &FactKey::GpuNames,
            shape: Shape::Gpus,
            rank: (Standing::Requested, 0),
        }
    } else if leaf.value.is_string() && names.iter().any(|name| name.is("device")) {
        Candidate {
            key: &FactKey::Device,
            shape: Shape::Text,
            rank: (standing(leaf), 0),
        }
    } else {
        return None;
    };
    candidate.read(&leaf.value)
}

/// An environment variable that can change numerics.
fn variable(leaf: &Leaf) -> Option<(FactKey, Value)> {
    let (key, name) = (leaf.key(), leaf.name());
    let is_upper_case = !key.contains(char::is_lowercase);
    let in_environment = leaf
        .parent_names()
        .iter()
        .any(|parent| parent.has("env environ environment runtime variables"));
    let is_lowered =
        in_environment && name.starts("vllm nccl omp cublas") && name.words().count() > 2;
    let is_variable = (key.contains('_') && !name.ends("version")) || name.is("pythonhashseed");
    let is_place = name.ends("home path dir root port addr ip url ifname key token");
    if !(is_variable && (is_upper_case || is_lowered) && name.starts(VARIABLES)) || is_place {
        return None;
    }
    let value = if leaf.value.is_null() {
        Value::Null
    } else {
        json::plain(&leaf.value).into()
    };
    Some((Group::Variables.key(key.to_uppercase()), value))
}

fn package_key(name: &str) -> FactKey {
    let name = normalise(name);
    let name = name.strip_suffix("-version").unwrap_or(&name);
    Group::Packages.key(if name == "pytorch" { "torch" } else { name })
}

/// An entry of a list of packages. Most packages are minor, so the value must be a version.
fn listed_package(leaf: &Leaf) -> Option<(FactKey, Value)> {
    let is_listed = leaf.parent_names().last()?.is(PACKAGE_LISTS);
    if !is_listed
        || leaf
            .name()
            .is("python cuda cudnn driver rocm hip os platform gpu")
    {
        return None;
    }
    let version = match &leaf.value {
        Value::Null => Value::Null,
        Value::String(text) if values::is_blank(text) || text == "not installed" => Value::Null,
        Value::String(text) if is_version(text) || text.contains("://") || looks::is_hex(text) => {
            leaf.value.clone()
        }
        _ if !leaf.name().is(PACKAGES) => return None,
        Value::Number(number) => number.to_string().into(),
        other => other.clone(),
    };
    Some((package_key(leaf.key()), version))
}

/// `torch_version: "2.1"`, `torch: "2.1"` or `torch: {version: "2.1"}`.
fn named_package(leaf: &Leaf) -> Option<Vec<Claim>> {
    let version = leaf
        .value
        .as_str()
        .filter(|text| is_version(text) && text.contains('.'))?;
    let (key, parent) = (leaf.name(), leaf.parent_names().last());
    let is_in_environment =
        parent.is_some_and(|parent| parent.is(ENVIRONMENT_BLOCKS)) && !key.has("kernel release");
    let name = match key.as_str().strip_suffix("_version") {
        Some(name) => Name::new(name),
        None if key.is("version") => parent.filter(|parent| parent.is(PACKAGES))?.clone(),
        None if key.is(PACKAGES) || (is_in_environment && version.matches('.').count() == 2) => {
            key.clone()
        }
        None => return None,
    };
    if !name.is(PACKAGES) && name.has(NOT_PACKAGES) {
        return None;
    }
    let package = package_key(name.as_str());
    let mut claims = Vec::new();
    // A harness that gives a version a field of its own says that it matters, whatever the package.
    if !package.class().is_material() && key.ends("version") {
        claims.push(Claim::new(
            Group::Environment.key(leaf.key()),
            version,
            Standing::Own,
        ));
    }
    claims.insert(0, Claim::new(package, version, Standing::Stated));
    Some(claims)
}

fn lock_digest(leaf: &Leaf) -> Option<(FactKey, Value)> {
    let lock = match leaf.name().as_str().strip_suffix("_sha256") {
        Some(lock) => Name::new(lock),
        None if leaf.name().is("sha256") => leaf.parent_names().last()?.clone(),
        None => return None,
    };
    lock.has("lock lockfile").then(|| {
        (
            Group::Locks.key(format!("{}.sha256", lock.as_str())),
            leaf.value.clone(),
        )
    })
}

/// A field inside an engine's arguments, what it resolved them to, or the sampling settings.
fn in_settings_block(leaf: &Leaf) -> Option<(FactKey, Value)> {
    for (at, block) in leaf.parent_names().iter().enumerate() {
        let rest = || leaf.path[at + 1..].join(".");
        let key = match block.without_start("resolved") {
            Some(part) if part.as_str().is_empty() => Group::Resolved.key(rest()),
            Some(part) => Group::Resolved.key(format!("{}.{}", part.as_str(), rest())),
            None if block.is(ENGINE_BLOCKS) => Group::EngineArguments.key(rest()),
            None if block.is(SAMPLING_BLOCKS) => Group::Sampling.key(rest()),
            None => continue,
        };
        let is_setting = Field::new(&leaf.names, &leaf.value).class() == Class::Settings;
        return is_setting.then(|| (key, values::tidy(&leaf.value, Class::Settings)));
    }
    None
}
