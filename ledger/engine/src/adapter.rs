//! LoRA adapters as PEFT saves them.

use std::path::Path;

use regex::Regex;
use serde_json::{Map, Value};

use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::error::{EngineError, Result};
use crate::spec::Stack;

/// An adapter's options, and its weights.
pub const FILES: [&str; 2] = ["adapter_config.json", "adapter_model.safetensors"];

/// Options that matter only in training, or that choose layers: the saved tensors show which were chosen.
#[rustfmt::skip]
const SETTLED: &[&str] = &[
    "auto_mapping", "base_model_name_or_path", "eva_config", "exclude_modules", "fan_in_fan_out", "inference_mode",
    "layers_pattern", "layers_to_transform", "lora_dropout", "megatron_core", "peft_version", "qalora_group_size", "r",
    "rank_pattern", "revision", "runtime_config", "target_modules", "target_parameters", "task_type",
];

/// Ways to start training that leave the base weights as they are. Others, such as PiSSA, change them on loading.
const PLAIN_STARTS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

pub struct Adapter {
    pub tensors: Checkpoint,
    alpha: f64,
    alpha_patterns: Vec<(Regex, f64)>,
    rank_stabilised: bool,
}

/// A low-rank update, whose factors are `MODULE.lora_A.weight` and `MODULE.lora_B.weight`.
pub struct Update {
    pub module: String,
    pub rank: usize,
    pub scale: f32,
}

/// The name in the base model of the module that this `lora_A` belongs to.
fn module_of(tensor: &str) -> &str {
    tensor
        .trim_start_matches("base_model.model.")
        .trim_end_matches(".lora_A.weight")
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

    /// The update to a layer, if there is one.
    pub fn update(&self, layer: &str) -> Option<Update> {
        let down = self.tensors.find(&format!("{layer}.lora_A.weight"))?;
        let rank = *down.shape().first().filter(|&&rank| rank > 0)?;
        // A router is adapted as a parameter, which patterns name with its `.weight`.
        let module = module_of(down.name());
        let scale = self.scale(&[module, &format!("{module}.weight")], rank);
        Some(Update {
            module: layer.to_owned(),
            rank,
            scale,
        })
    }

    /// The update to a whole stack of experts, if there is one.
    ///
    /// PEFT wraps the experts' module once for each of its parameters, so only the shapes tell which update is whose.
    pub fn update_of_stack(&self, stack: &Stack, inputs: usize) -> Option<Update> {
        let (experts, parameter) = stack.tensor.rsplit_once('.')?;
        for module in [experts.to_owned(), format!("{experts}.base_layer")] {
            let factor = |name: &str| self.tensors.find(&format!("{module}.{name}.weight"));
            let (down, up) = (factor("lora_A")?, factor("lora_B")?);
            if let (&[ranks, own_inputs], &[own_outputs, _]) = (down.shape(), up.shape())
                && [own_outputs, own_inputs] == [stack.outputs, inputs]
                && ranks >= stack.experts
            {
                let rank = ranks / stack.experts;
                let target = format!(
                    "{}.{parameter}",
                    module_of(down.name()).trim_end_matches(".base_layer")
                );
                return Some(Update {
                    scale: self.scale(&[&target], rank),
                    module,
                    rank,
                });
            }
        }
        None
    }

    /// The scale of an update to a target that goes by these names.
    fn scale(&self, names: &[&str], rank: usize) -> f32 {
        let mut patterns = self.alpha_patterns.iter();
        let own = patterns.find(|(pattern, _)| names.iter().any(|name| pattern.is_match(name)));
        let alpha = own.map_or(self.alpha, |(_, alpha)| *alpha);
        let divisor = if self.rank_stabilised {
            (rank as f64).sqrt()
        } else {
            rank as f64
        };
        (alpha / divisor) as f32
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
