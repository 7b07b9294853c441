//! A model's files: what can be learnt from them cheaply, and loading them onto a device.

use std::path::{Path, PathBuf};

use ledger_kernels::{Backend, Dtype};
use ledger_schemas::{Progress, Unit};

use crate::adapter::{self, Adapter};
use crate::checkpoint::{self, Checkpoint, gguf};
use crate::config::Config;
use crate::error::{EngineError, Result};
use crate::job::Job;
use crate::loader::Loader;
use crate::models::Architecture;
use crate::pass::Ops;
use crate::runner::{Engine, Runner};
use crate::text::{self, Text};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
/// Far beyond any model's context, and within the range in which rotary angles are accurate.
const LONGEST_SEQUENCE: usize = 1 << 24;

/// A folder as transformers saves it, or a GGUF file, with an adapter if there is one.
pub struct Package {
    path: PathBuf,
    config: Config,
    checkpoint: Checkpoint,
    architecture: Architecture,
    adapter: Option<Adapter>,
    /// The tokenizer's keys, if this is a GGUF file.
    gguf_tokenizer: Option<Config>,
    files: Vec<PathBuf>,
}

impl Package {
    /// Reads the options and the list of tensors, but no weights.
    pub fn open(path: &Path, adapter: Option<&Path>) -> Result<Self> {
        let (config, checkpoint, gguf_tokenizer, files) = if path.is_file() {
            let gguf::Gguf {
                config,
                checkpoint,
                tokenizer,
            } = gguf::open(path)?;
            (config, checkpoint, Some(tokenizer), vec![path.to_owned()])
        } else {
            if !path.join(CONFIG).exists() && path.join(adapter::FILES[0]).exists() {
                return Err(EngineError::file(
                    path,
                    "this is an adapter: give it as --adapter, and its base as --model",
                ));
            }
            let config = Config::read(&path.join(CONFIG))?.lift("text_config");
            Architecture::of(&config)?;
            let weights = checkpoint::weight_files(path)?;
            let index = Some(checkpoint::INDEX).filter(|_| weights != [checkpoint::SINGLE]);
            let names = [CONFIG, GENERATION_CONFIG]
                .into_iter()
                .chain(text::FILES)
                .chain(index)
                .chain(weights.iter().map(String::as_str));
            let files = names
                .map(|name| path.join(name))
                .filter(|file| file.exists())
                .collect();
            (
                config,
                Checkpoint::safetensors(path, &weights)?,
                None,
                files,
            )
        };
        let (architecture, adapter) = (
            Architecture::of(&config)?,
            adapter.map(Adapter::open).transpose()?,
        );
        Ok(Self {
            path: path.to_owned(),
            config,
            checkpoint,
            architecture,
            adapter,
            gguf_tokenizer,
            files,
        })
    }

    /// The model's files that the engine reads.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The adapter's; none without one.
    pub fn adapter_files(&self) -> Vec<PathBuf> {
        self.adapter
            .iter()
            .flat_map(|adapter| adapter::FILES.map(|name| adapter.tensors.path().join(name)))
            .collect()
    }

    /// The tokenizer and chat template.
    pub fn text(&self) -> Result<Text> {
        self.gguf_tokenizer
            .as_ref()
            .map_or_else(|| Text::from_folder(&self.path), Text::from_gguf)
    }

    /// The tokens with which the model ends its answer.
    pub fn end_tokens(&self) -> Result<Vec<u32>> {
        let mut ids = match &self.gguf_tokenizer {
            Some(keys) => [
                keys.token_ids("ggml.eos_token_id")?,
                keys.token_ids("ggml.eot_token_id")?,
            ]
            .concat(),
            None => {
                let generation = Config::read_if_present(&self.path.join(GENERATION_CONFIG))?;
                [
                    generation.token_ids("eos_token_id")?,
                    self.config.token_ids("eos_token_id")?,
                ]
                .concat()
            }
        };
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    /// The number of positions that the model was made for, if it says.
    pub fn context(&self) -> Result<Option<usize>> {
        Ok(self.architecture.context(&self.config)?.0)
    }

    /// The most tokens that can go through the model.
    pub fn capacity(&self) -> Result<usize> {
        let (context, is_hard) = self.architecture.context(&self.config)?;
        Ok(context.filter(|_| is_hard).unwrap_or(LONGEST_SEQUENCE))
    }

    /// Whether this model can do the job.
    pub fn check(&self, job: &Job) -> Result<()> {
        let (vocabulary, capacity) = (self.config.size("vocab_size")?, self.capacity()?);
        let fault = if job.prompt.is_empty() {
            "the prompt is empty, and the first token has no logprob".to_owned()
        } else if job.length() == 0 {
            "there is no token to score".to_owned()
        } else if let Some(id) = job.ids().find(|&id| id as usize >= vocabulary) {
            format!("token id {id} is outside this model's vocabulary of {vocabulary}")
        } else if job.cost() > capacity {
            format!(
                "{} tokens do not fit in this model's {capacity} positions",
                job.cost()
            )
        } else {
            return Ok(());
        };
        Err(EngineError::Input(fault))
    }

    /// Loads the weights. With `rounding`, they and every activation are rounded to that type, as other engines do.
    pub fn load<B: Backend + 'static>(
        &self,
        backend: B,
        rounding: Option<Dtype>,
        progress: &dyn Progress,
    ) -> Result<Box<dyn Engine>> {
        progress.start(
            "loading the model",
            Some(self.checkpoint.bytes()),
            Unit::Bytes,
        );
        let loader = Loader {
            backend: &backend,
            checkpoint: &self.checkpoint,
            adapter: self.adapter.as_ref(),
            rounding,
            progress,
        };
        let model = self.architecture.load(&loader, &self.config)?;
        progress.finish();

        self.context()?;
        let unknown = self.config.unknown()?;
        if !unknown.is_empty() && rounding.is_none() {
            progress.note(&format!(
                "{}: unknown options, taken to change nothing: {}",
                self.config.path().display(),
                unknown.join(", ")
            ));
        }
        if let Some(name) = self.checkpoint.left_over() {
            return Err(EngineError::unsupported(
                &self.path,
                format!("the tensor {name}, for which the options leave no place,"),
            ));
        }
        self.adapter.as_ref().map_or(Ok(()), Adapter::check_used)?;
        Ok(Box::new(Runner {
            model,
            ops: Ops { backend, rounding },
            vocabulary: self.config.size("vocab_size")?,
        }))
    }
}
