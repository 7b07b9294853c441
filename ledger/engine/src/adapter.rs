//! LoRA adapters as PEFT saves them.

use std::path::Path;

use regex::Regex;
use serde_json::{Map, Value};

use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::error::{EngineError, Result};

/// An adapter's options, and its weights.
pub const FILES: [&str; 2] = ["adapter_config.json", "adapter_model.safetensors"];

/// Options that matter only in training, or that choose layers: the saved tensors show which were chosen.
#[rustfmt::skip]
const SETTLED: &[&str] = &[
    "auto_mapping", "base_model_name_or_path", "eva_config", "exclude_modules", "fan_in_fan_out", "inference_mode",
    "layers_pattern", "layers_to_transform", "lora_dropout", "megatron_core", "peft_version", "qalora_group_size", "r",
    "rank_pattern", "revision", "runtime_config", "target_modules", "task_type",
];

/// Ways to start training that leave the base weights as they are. Others, such as PiSSA, change them on loading.
const PLAIN_STARTS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

pub struct Adapter {
    pub tensors: Checkpoint,
    alpha: f64,
    alpha_patterns: Vec<(Regex, f64)>,
    rank_stabilised: bool,
}

impl Adapter {
    pub fn open(folder: &Path) -> Result<Self> {
        let config = Config::read(&folder.join(FILES[0]))?;
        config.only("peft_type", "LORA")?;
        config.only("bias", "none")?;
        if config
            .or("init_lora_weights", Value::Null)?
            .as_str()
            .is_some_and(|start| !PLAIN_STARTS.contains(&start))
        {
            return Err(config.refuse("init_lora_weights"));
        }
        let pattern = |(key, alpha): (String, Value)| {
            let pattern = Regex::new(&format!(r"^(.*\.)?({key})$"))
                .ok()
                .zip(alpha.as_f64());
            pattern.ok_or_else(|| config.refuse("alpha_pattern"))
        };
        let alpha_patterns = config
            .or("alpha_pattern", Map::new())?
            .into_iter()
            .map(pattern)
            .collect::<Result<_>>()?;
        let (alpha, rank_stabilised) = (
            config.or("lora_alpha", 8.0)?,
            config.or("use_rslora", false)?,
        );
        config.allow(SETTLED);
        config.refuse_unread()?;
        let tensors = Checkpoint::safetensors(folder, &[FILES[1].to_owned()])?;
        Ok(Self {
            tensors,
            alpha,
            alpha_patterns,
            rank_stabilised,
        })
    }

    /// The rank and scale of the update to a layer, if there is one.
    pub fn update(&self, layer: &str) -> Option<(usize, f32)> {
        let down = self.tensors.find(&format!("{layer}.lora_A.weight"))?;
        let rank = *down.shape().first().filter(|&&rank| rank > 0)?;
        let module = down
            .name()
            .trim_start_matches("base_model.model.")
            .trim_end_matches(".lora_A.weight");
        let alpha = self
            .alpha_patterns
            .iter()
            .find(|(pattern, _)| pattern.is_match(module))
            .map_or(self.alpha, |found| found.1);
        Some((
            rank,
            (alpha
                / if self.rank_stabilised {
                    (rank as f64).sqrt()
                } else {
                    rank as f64
                }) as f32,
        ))
    }

    /// Refuses an adapter of which any part went unused: the run would look adapted, and not be.
    pub fn check_used(&self) -> Result<()> {
        let cause = match self.tensors.left_over(&[]) {
            Some(name) => {
                format!("the adapter's tensor {name} matches no linear layer of this model")
            }
            None if !self.tensors.any_taken() => {
                "the adapter matches no tensor of this model".to_owned()
            }
            None => return Ok(()),
        };
        Err(EngineError::file(self.tensors.path(), cause))
    }
}
