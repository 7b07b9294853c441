//! What a run's facts say about its noise: its precision, its experts and its sampling.
//!
//! These facts widen a limit, so each is read from named keys alone, and only if its value agrees with its name.

use ledger_schemas::{FactKey, Group, PRODUCER_REPLY, Precision, Run, Sequence};
use serde_json::Value;

/// The parts of a path that can lead to a setting of the run's own model. Under any other, such as `judge`, a
/// setting may be of something else.
const OWN_SCOPES: &str = "settings server model models engine resolved config args params kwargs llm \
    model_config model_args model_kwargs engine_args engine_kwargs server_args hf_config text_config \
    cache_config lora_config parallel_config quantization quantization_config torch backends cuda matmul";
/// Keys whose value is the format of the weights, the activations or the cache.
const FORMAT_KEYS: &str = "dtype torch_dtype model_dtype compute_dtype autocast autocast_dtype \
    kv_cache_dtype cache_dtype cache_type_k cache_type_v type_k type_v mamba_ssm_cache_dtype lora_dtype \
    bnb_4bit_compute_dtype";
/// Keys whose value is a scheme of quantisation.
const QUANTISATION_KEYS: &str = "quantization quant_method";
/// How the names of schemes and of formats under 16 bits begin.
const QUANTISED: &str = "fp8 fp6 fp4 float8 float4 e4m3 e5m2 mxfp nvfp nf4 int8 int4 8bit 4bit w8 w4 \
    q2 q3 q4 q5 q6 q8 iq tq awq gptq bitsandbytes bnb compressed quark modelopt torchao hqq eetq marlin \
    quanto aqlm exl gguf smoothquant fbgemm";
/// Switches that turn TF32 on, and keys whose value can.
const TF32_SWITCHES: &str = "tf32 allow_tf32 matmul_allow_tf32";
const TF32_MODES: &str = "float32_matmul_precision matmul_precision fp32_precision";
/// Keys that count the routed experts of a layer, or those chosen for a token.
const EXPERT_COUNTS: &str = "experts num_experts n_experts num_local_experts n_routed_experts moe_num_experts \
    expert_count num_experts_per_tok expert_used_count expert_parallel_size ep_size";
/// Architectures that route to experts, though their names do not hold `moe`.
const EXPERT_FAMILIES: &str =
    "mixtral gptoss deepseekv2 deepseekv3 deepseekv4 kimik2 llama4 dbrx qwen3next";

fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

/// The last part of `path`, if the rest leads to the run's own model.
fn own_key(path: &str) -> Option<&str> {
    let (scopes, key) = path.rsplit_once('.')?;
    let is_own = |scope: &str| is_among(scope, OWN_SCOPES) || scope.parse::<u32>().is_ok();
    scopes.split('.').all(is_own).then_some(key)
}

/// Whether the fact at `path` bears on the run's values. That of a later model does only if the model made some.
fn bears_on_values(run: &Run, path: &str) -> bool {
    let number = Group::Models
        .member(path)
        .and_then(|rest| rest.split('.').next()?.parse::<u64>().ok());
    let made_by = |row: &Sequence| row.extra.get("model").and_then(Value::as_u64);
    number.is_none() || run.sequences().iter().any(|row| made_by(row) == number)
}

/// "settings.dtype = bfloat16".
fn describe(path: &str, value: &Value) -> String {
    match value {
        Value::String(text) => format!("{path} = {text}"),
        other => format!("{path} = {other}"),
    }
}

/// The narrowest precision that the run records, and the fact that says so.
pub(super) fn precision(run: &Run) -> Option<(Precision, String)> {
    let mut narrowest: Option<(Precision, &str, &Value)> = None;
    for (path, value) in run.manifest.facts.seen() {
        let Some(precision) = own_key(path).and_then(|key| precision_of(key, value)) else {
            continue;
        };
        // Of two facts that say the same, the shorter path reads better.
        let is_better = narrowest.is_none_or(|(known, known_path, _)| {
            precision > known || (precision == known && path.len() < known_path.len())
        });
        if is_better && bears_on_values(run, path) {
            narrowest = Some((precision, path, value));
        }
    }
    let (precision, path, value) = narrowest?;
    Some((precision, describe(path, value)))
}

fn precision_of(key: &str, value: &Value) -> Option<Precision> {
    // TF32 keeps float16's 11 bits.
    if is_among(key, TF32_SWITCHES) {
        return value.as_bool()?.then_some(Precision::Float16);
    }
    let text = value.as_str()?.to_ascii_lowercase();
    if is_among(key, TF32_MODES) {
        return is_among(&text, "high medium tf32").then_some(Precision::Float16);
    }
    if !is_among(key, FORMAT_KEYS) && !is_among(key, QUANTISATION_KEYS) {
        return None;
    }
    // llama.cpp says "all F32" and "mostly Q4_K - Medium".
    text.split([' ', '.']).find_map(|word| {
        let is_quantised = QUANTISED
            .split_whitespace()
            .any(|start| word.starts_with(start));
        // Quantised kernels and caches round afresh in each run, at least as coarsely as any format here.
        if is_quantised {
            Some(Precision::Bfloat16)
        } else {
            word.parse().ok()
        }
    })
}

/// The fact that shows the run's model to be a mixture of experts.
pub(super) fn experts(run: &Run) -> Option<String> {
    for (path, value) in run.manifest.facts.seen() {
        let shows_experts = match own_key(path) {
            Some(key) if is_among(key, EXPERT_COUNTS) => {
                value.as_u64().is_some_and(|count| count > 1)
            }
            Some("enable_expert_parallel") => *value == true,
            Some("model_type" | "architecture" | "architectures") => {
                let name = value.as_str().or_else(|| value.get(0)?.as_str());
                name.is_some_and(|name| {
                    name.to_ascii_lowercase().contains("moe") || is_expert_family(name)
                })
            }
            _ => false,
        };
        if shows_experts && bears_on_values(run, path) {
            return Some(describe(path, value));
        }
    }
    None
}

fn is_expert_family(name: &str) -> bool {
    let letters = name.to_ascii_lowercase().replace(['-', '_'], "");
    EXPERT_FAMILIES
        .split_whitespace()
        .any(|family| letters.contains(family))
}

/// The model's name, if it reads like that of a mixture of experts: `Qwen3-30B-A3B`, `Mixtral-8x7B`, `OLMoE-1B`.
/// A name is no evidence, so this can put a drift in doubt, and never makes a pass.
pub(super) fn name_like_experts(run: &Run) -> Option<&str> {
    let name = own_or_servers(run, FactKey::ModelId)?.as_str()?;
    let is_size = |text: &str| {
        text.strip_suffix('b')
            .is_some_and(|size| size.parse::<f64>().is_ok())
    };
    let is_hint = |word: &str| {
        word.ends_with("moe")
            || word.strip_prefix('a').is_some_and(is_size)
            || word.split_once('x').is_some_and(|(_, size)| is_size(size))
    };
    let has_hint = name
        .to_ascii_lowercase()
        .split(['/', '-', '_', ':'])
        .any(is_hint);
    (has_hint || is_expert_family(name)).then_some(name)
}

/// Whether the run saw the model's files, and so would have seen its experts.
pub(super) fn saw_model_files(run: &Run) -> bool {
    run.manifest.facts.under(Group::ModelFiles).next().is_some()
}

/// Whether the values came from a server.
pub(super) fn is_server_reply(run: &Run) -> bool {
    let facts = &run.manifest.facts;
    let is_of_server = |path: &str| path.split('.').next() == Some("server");
    run.manifest.producer == PRODUCER_REPLY
        || facts.seen().any(|(path, _)| is_of_server(path))
        || facts.unknown().any(|(path, _)| is_of_server(path))
}

/// Whether the run says which engine did the inference.
pub(super) fn names_engine(run: &Run) -> bool {
    own_or_servers(run, FactKey::EngineName).is_some()
}

fn sampling_setting<'a>(run: &'a Run, name: &str) -> Option<&'a Value> {
    own_or_servers(run, Group::Sampling.key(name))
}

fn own_or_servers(run: &Run, key: FactKey) -> Option<&Value> {
    let facts = &run.manifest.facts;
    facts.value(&key).or_else(|| facts.value(key.on_server()))
}

/// The temperature at which `row` was sampled.
pub(super) fn temperature(run: &Run, row: &Sequence) -> Option<f64> {
    let own = row
        .sampling
        .as_ref()
        .and_then(|sampling| sampling.temperature);
    own.or_else(|| sampling_setting(run, "temperature")?.as_f64())
}

/// Whether sampling was random, as far as the run says.
pub(super) fn is_random(run: &Run, row: &Sequence) -> Option<bool> {
    if let Some(sampling) = &row.sampling
        && let Some(temperature) = sampling.temperature
    {
        return Some(temperature > 0.0 && sampling.top_k != Some(1));
    }
    let flag = |name| sampling_setting(run, name).and_then(Value::as_bool);
    let number = |name| sampling_setting(run, name).and_then(Value::as_f64);
    if flag("greedy") == Some(true)
        || flag("do_sample") == Some(false)
        || number("top_k") == Some(1.0)
    {
        return Some(false);
    }
    match number("temperature") {
        Some(temperature) => Some(temperature > 0.0),
        None => flag("do_sample"),
    }
}

/// Whether a penalty could make the sampler pass over the likeliest token.
pub(super) fn is_penalised(run: &Run, row: &Sequence) -> bool {
    let number = |name| sampling_setting(run, name).and_then(Value::as_f64);
    let (presence, repetition) = match &row.sampling {
        Some(sampling) => (sampling.presence_penalty, sampling.repetition_penalty),
        None => (number("presence_penalty"), number("repetition_penalty")),
    };
    presence.is_some_and(|penalty| penalty != 0.0)
        || repetition.is_some_and(|penalty| penalty != 1.0)
}

/// The seed of the sampler that chose `row`.
fn seed(run: &Run, row: &Sequence) -> Option<String> {
    if let Some(seed) = row.sampling.as_ref().and_then(|sampling| sampling.seed) {
        return Some(seed.into());
    }
    // The seed of a recorded client does not reach a server's sampler.
    let recipe = run.manifest.recipe.as_ref();
    let is_local = recipe.is_none_or(|recipe| recipe.endpoint.is_none());
    let of_the_run = run.manifest.facts.value(FactKey::Seed).filter(|_| is_local);
    match sampling_setting(run, "seed").or(of_the_run)? {
        Value::String(text) => Some(text.clone()),
        number => Some(number.as_u64()?.to_string()),
    }
}

/// Whether two rows were drawn with one seed.
pub(super) fn share_seed(runs: [&Run; 2], rows: [&Sequence; 2]) -> bool {
    matches!((seed(runs[0], rows[0]), seed(runs[1], rows[1])), (Some(a), Some(b)) if a == b)
}
