//! A model's files: what can be learnt from them cheaply, and loading them onto a device.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use ledger_kernels::{Backend, Dtype};
use ledger_schemas::Progress;

use crate::adapter::{self, Adapter};
use crate::checkpoint::{self, Checkpoint, gguf};
use crate::config::Config;
use crate::decoder::Decoder;
use crate::encodings::Quantisation;
use crate::error::{EngineError, Result};
use crate::families;
use crate::files::{Files, Planted, Reader};
use crate::footprint::Footprint;
use crate::job::Job;
use crate::runner::{Engine, Resident, Streamed};
use crate::text::{self, Text};
use crate::variant::Variant;

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
/// Far beyond any model's context, and within the range in which rotary angles are accurate.
const LONGEST_SEQUENCE: usize = 1 << 24;

/// A folder as transformers saves it, or a GGUF file, with an adapter if there is one.
pub struct Package {
    path: PathBuf,
    config: Config,
    model: Rc<Files>,
    /// The options that the engine knows nothing about.
    unknown_options: Vec<String>,
    /// The tokenizer's keys, if this is a GGUF file.
    gguf_tokenizer: Option<Config>,
    files: Vec<PathBuf>,
}

/// The files of a folder that the engine reads, given those of its weights.
fn files_in(folder: &Path, weights: &[String]) -> Vec<PathBuf> {
    let mut names = vec![CONFIG, GENERATION_CONFIG];
    names.extend(text::FILES);
    if weights != [checkpoint::SINGLE] {
        names.push(checkpoint::INDEX);
    }
    names.extend(weights.iter().map(String::as_str));
    names
        .iter()
        .map(|name| folder.join(name))
        .filter(|file| file.exists())
        .collect()
}

impl Package {
    /// Reads the options, and checks every tensor's name, shape and type against them.
    pub fn open(path: &Path, adapter: Option<&Path>) -> Result<Self> {
        let (config, model, gguf_tokenizer, files) = if path.is_file() {
            let gguf::Gguf {
                config,
                checkpoint,
                tokenizer,
            } = gguf::open(path)?;
            let quantisation = checkpoint.has_blocks().then(Quantisation::of_gguf);
            let model = Files::new(families::spec(&config)?, checkpoint, quantisation);
            (config, model, Some(tokenizer), vec![path.to_owned()])
        } else {
            if !path.join(CONFIG).exists() && path.join(adapter::FILES[0]).exists() {
                return Err(EngineError::file(
                    path,
                    "this is an adapter: give it as --adapter, and its base as --model",
                ));
            }
            let config = Config::read(&path.join(CONFIG))?.lift("text_config");
            let (spec, quantisation) = (families::spec(&config)?, Quantisation::read(&config)?);
            let weights = checkpoint::weight_files(path)?;
            let checkpoint = Checkpoint::safetensors(path, &weights)?;
            (
                config,
                Files::new(spec, checkpoint, quantisation),
                None,
                files_in(path, &weights),
            )
        };
        let unknown_options = config.unknown()?;
        let model = Files {
            adapter: adapter.map(Adapter::open).transpose()?.map(Rc::new),
            ..model
        };
        model.check()?;
        Ok(Self {
            path: path.to_owned(),
            config,
            model: Rc::new(model),
            unknown_options,
            gguf_tokenizer,
            files,
        })
    }

    /// What it computes: the checkpoint's own model, until another is planted.
    pub fn variant(&self) -> Variant {
        Variant {
            spec: self.model.spec.clone(),
            faults: self.model.faults.clone(),
        }
    }

    /// Makes it compute `variant`. The result is for [`Engine::replant`], in an engine that is loaded already.
    pub fn plant(&mut self, variant: Variant) -> Planted {
        let model = Rc::make_mut(&mut self.model);
        (model.spec, model.faults) = (variant.spec, variant.faults);
        Planted(Rc::clone(&self.model))
    }

    /// What a user should know before trusting this model's values.
    pub fn notes(&self) -> Vec<String> {
        let (path, mut notes) = (self.config.path().display(), Vec::new());
        if !self.unknown_options.is_empty() {
            notes.push(format!(
                "{path}: unknown options, taken to change nothing: {}",
                self.unknown_options.join(", ")
            ));
        }
        notes.extend(
            self.disputed()
                .map(|dispute| format!("{path}: {dispute}; this engine follows transformers")),
        );
        notes
    }

    /// Why other engines disagree about this model, if they do. This one follows transformers.
    pub fn disputed(&self) -> Option<&str> {
        self.model.spec.disputed
    }

    /// The number of routed experts in a layer, if it has any.
    pub fn experts(&self) -> Option<usize> {
        self.model.spec.experts()
    }

    /// How its weights are quantised, if they are.
    pub fn quantisation(&self) -> Option<&Quantisation> {
        self.model.quantisation.as_deref()
    }

    /// The number of tokens that it knows.
    pub fn vocabulary(&self) -> usize {
        self.model.spec.vocabulary()
    }

    /// The model's files that the engine reads.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The adapter's; none without one.
    pub fn adapter_files(&self) -> Vec<PathBuf> {
        self.model
            .adapter
            .iter()
            .flat_map(|adapter| adapter::FILES.map(|name| adapter.tensors.path().join(name)))
            .collect()
    }

    /// The tokenizer and chat template.
    pub fn text(&self) -> Result<Text> {
        if self.gguf_tokenizer.is_some() {
            Text::from_gguf(&gguf::whole_tokenizer(&self.path)?)
        } else {
            Text::from_folder(&self.path, &self.config.need::<String>("model_type")?)
        }
    }

    /// The token with which a sequence may start, if the checkpoint names one.
    pub fn start_token(&self) -> Result<Option<u32>> {
        let ids = match &self.gguf_tokenizer {
            Some(keys) => keys.token_ids("ggml.bos_token_id")?,
            None => self.config.token_ids("bos_token_id")?,
        };
        Ok(ids.first().copied())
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
    pub fn context(&self) -> Option<usize> {
        self.model.spec.context
    }

    /// The most tokens that can go through the model.
    pub fn capacity(&self) -> usize {
        self.model.spec.capacity.unwrap_or(LONGEST_SEQUENCE)
    }

    /// Whether this model can do the job.
    pub fn check(&self, job: &Job) -> Result<()> {
        let (vocabulary, capacity) = (self.vocabulary(), self.capacity());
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

    /// The memory that its parts take, once rounded to `rounding`.
    pub fn footprint(&self, rounding: Option<Dtype>) -> Result<Footprint<'_>> {
        Footprint::of(Reader {
            files: &self.model,
            rounding,
        })
    }

    /// Loads the weights. With `rounding`, they and every activation are rounded to that type, as other engines do.
    pub fn load<B: Backend + 'static>(
        &self,
        backend: B,
        rounding: Option<Dtype>,
        progress: &dyn Progress,
    ) -> Result<Box<dyn Engine>> {
        let decoder = Decoder::new(Rc::clone(&self.model), backend, rounding);
        Ok(Box::new(Resident::load(decoder, progress)?))
    }

    /// An engine with the same results, which loads one layer at a time, and `head_outputs` rows of the head.
    pub fn stream<B: Backend + 'static>(
        &self,
        backend: B,
        rounding: Option<Dtype>,
        head_outputs: usize,
    ) -> Box<dyn Engine> {
        let decoder = Decoder::new(Rc::clone(&self.model), backend, rounding);
        Box::new(Streamed {
            decoder,
            head_outputs,
        })
    }
}
