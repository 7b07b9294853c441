//! The families of models. Each is one file that maps a config to a [`Spec`], and does no arithmetic.

mod deepseek_v3;
mod gemma;
mod gpt2;
mod gpt_neox;
mod gpt_oss;
mod llama;
mod mixtral;
mod olmo2;
mod parts;
mod phi3;
mod qwen3_5;
mod qwen3_moe;
mod rope;

use crate::config::Config;
use crate::error::{EngineError, Result};
use crate::spec::Spec;

type Family = fn(&Config) -> Result<Spec>;

/// By `model_type`.
const FAMILIES: &[(&str, Family)] = &[
    ("deepseek_v3", deepseek_v3::spec),
    ("gemma2", gemma::gemma2),
    ("gemma3", gemma::gemma3),
    ("gemma3_text", gemma::gemma3),
    ("gpt2", gpt2::spec),
    ("gpt_neox", gpt_neox::spec),
    ("gpt_oss", gpt_oss::spec),
    ("llama", llama::llama),
    ("mistral", llama::mistral),
    ("mixtral", mixtral::spec),
    ("olmo2", olmo2::spec),
    ("phi3", phi3::spec),
    ("qwen2", llama::qwen2),
    ("qwen3", llama::qwen3),
    ("qwen3_5", qwen3_5::dense),
    ("qwen3_5_moe", qwen3_5::with_experts),
    ("qwen3_5_moe_text", qwen3_5::with_experts),
    ("qwen3_5_text", qwen3_5::dense),
    ("qwen3_moe", qwen3_moe::spec),
];

/// Models that look like a known family, and what the engine lacks for them.
const NEAR_MISSES: &[(&str, &str)] = &[(
    "deepseek_v4",
    "four residual streams mixed by Sinkhorn steps, a head of 512 that is both key and value, pooled keys that an \
     indexer picks, and routing by token id",
)];

/// How the names of the classes that predict the next token end.
const LANGUAGE_MODELS: [&str; 3] = ["ForCausalLM", "LMHeadModel", "ForConditionalGeneration"];

/// The model that `config` describes.
pub fn spec(config: &Config) -> Result<Spec> {
    let name: String = config.need("model_type")?;
    let Some((_, family)) = FAMILIES.iter().find(|(known, _)| *known == name) else {
        let known: Vec<&str> = FAMILIES.iter().map(|(name, _)| *name).collect();
        let why = match NEAR_MISSES.iter().find(|(near, _)| *near == name) {
            Some((_, lacks)) => format!("it needs {lacks}"),
            None => format!("not one of {}", known.join(", ")),
        };
        return Err(EngineError::unsupported(
            config.path(),
            format!("model_type {name:?} ({why})"),
        ));
    };
    let classes: Vec<String> = config.or("architectures", Vec::new())?;
    if !classes
        .iter()
        .all(|class| LANGUAGE_MODELS.iter().any(|end| class.ends_with(end)))
    {
        return Err(config.refuse("architectures"));
    }
    // transformers reads this for every family, and false is not its default.
    config.only("is_causal", true)?;
    config.allow(&[
        "router_aux_loss_coef",
        "router_jitter_noise",
        "output_router_logits",
    ]);
    family(config)
}
