//! The architectures. Each is written once, over [`Backend`].

mod gpt2;
mod llama;
mod qwen3_5;

use ledger_kernels::Backend;

use self::llama::Dialect;
use crate::config::Config;
use crate::error::{EngineError, Result};
use crate::layers::Linear;
use crate::loader::Loader;
use crate::pass::{Batch, Ops};

pub trait Model<B: Backend> {
    /// The input to the head, for each row.
    fn forward(&self, ops: &Ops<B>, batch: &mut Batch<'_, B>) -> Result<B::Tensor>;

    /// Turns those rows into logits.
    fn head(&self) -> &Linear<B>;
}

#[derive(Clone, Copy)]
pub enum Architecture {
    Llama(Dialect),
    Qwen35,
    Gpt2,
}

/// By `model_type`.
const ARCHITECTURES: [(&str, Architecture); 7] = [
    ("llama", Architecture::Llama(Dialect::Llama)),
    ("mistral", Architecture::Llama(Dialect::Mistral)),
    ("qwen2", Architecture::Llama(Dialect::Qwen2)),
    ("qwen3", Architecture::Llama(Dialect::Qwen3)),
    ("qwen3_5", Architecture::Qwen35),
    ("qwen3_5_text", Architecture::Qwen35),
    ("gpt2", Architecture::Gpt2),
];

/// How the names of the classes that predict the next token end.
const LANGUAGE_MODELS: [&str; 3] = ["ForCausalLM", "LMHeadModel", "ForConditionalGeneration"];

impl Architecture {
    pub fn of(config: &Config) -> Result<Self> {
        let name: String = config.need("model_type")?;
        let Some(&(_, architecture)) = ARCHITECTURES.iter().find(|(known, _)| *known == name)
        else {
            let known = ARCHITECTURES.map(|(name, _)| name).join(", ");
            return Err(EngineError::unsupported(
                config.path(),
                format!("model_type {name:?} (not one of {known})"),
            ));
        };
        let classes: Vec<String> = config.or("architectures", Vec::new())?;
        if !classes
            .iter()
            .all(|class| LANGUAGE_MODELS.iter().any(|end| class.ends_with(end)))
        {
            return Err(config.refuse("architectures"));
        }
        // Said first, since the tensors of such a model would give a less helpful error.
        config.only("quantization_config", ())?;
        Ok(architecture)
    }

    /// The longest sequence that the model was made for, and whether a longer one is impossible.
    pub fn context(self, config: &Config) -> Result<(Option<usize>, bool)> {
        Ok(match self {
            Self::Gpt2 => (Some(config.size("n_positions")?), true),
            _ => (config.get("max_position_embeddings")?, false),
        })
    }

    pub fn load<B: Backend + 'static>(
        self,
        loader: &Loader<'_, B>,
        config: &Config,
    ) -> Result<Box<dyn Model<B>>> {
        Ok(match self {
            Self::Llama(dialect) => Box::new(llama::Llama::load(loader, config, dialect)?),
            Self::Qwen35 => Box::new(qwen3_5::Qwen35::load(loader, config)?),
            Self::Gpt2 => Box::new(gpt2::Gpt2::load(loader, config)?),
        })
    }
}

/// For each layer, whether `layer_types` calls it `special` and not `full_attention`; `None` without that option.
fn layers_of_type(config: &Config, special: &str) -> Result<Option<Vec<bool>>> {
    let Some(types) = config.get::<Vec<String>>("layer_types")? else {
        return Ok(None);
    };
    if types.len() != config.size("num_hidden_layers")? {
        return Err(
            config.invalid("layer_types does not have num_hidden_layers entries".to_owned())
        );
    }
    match types
        .iter()
        .find(|&kind| kind != special && kind != "full_attention")
    {
        Some(kind) => Err(EngineError::unsupported(
            config.path(),
            format!("{kind:?} in layer_types"),
        )),
        None => Ok(Some(types.iter().map(|kind| kind == special).collect())),
    }
}
