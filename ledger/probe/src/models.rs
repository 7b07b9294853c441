//! A model's identity: where it came from, and the digest of each file that decides what it computes.

use std::path::{Path, PathBuf};

use ledger_schemas::{Group, ModelUse, Observations, Progress, Source};
use serde_json::Value;

use crate::digest::{Algorithm, hash_all, sha256_bytes};
use crate::own_files::{absolute, entries, fact_name, file_name};
use crate::task::Task;

/// The first of these that a folder has is what is loaded.
const WEIGHT_ENDINGS: &[&str] = &[".safetensors", ".bin", ".pth", ".pt", ".gguf", ".onnx"];
/// What a trainer leaves beside the weights.
const TRAINING_STATE: &[&str] = &[
    "optimizer",
    "rng_state",
    "scaler",
    "scheduler",
    "training_args",
];
#[rustfmt::skip]
const CONFIGS: &[&str] = &[
    "adapter_config.json", "config.json", "generation_config.json", "hf_quant_config.json", "params.json",
    "preprocessor_config.json", "processor_config.json", "quant_config.json", "quantize_config.json",
];
const TOKENIZER_PREFIXES: &[&str] = &[
    "added_tokens.",
    "chat_template.",
    "merges.",
    "sentencepiece.",
    "special_tokens_map.",
    "spiece.",
    "tekken.",
    "tokenization_",
    "tokenizer",
    "vocab.",
];
const NOT_HERE: &str = "its files were not found on this machine";

/// The `model.*` facts of the first of `uses`, and `models.N.*` of the rest.
pub fn models(root: &Path, uses: &[ModelUse], progress: &dyn Progress) -> Observations {
    let (root, uses) = (root.to_owned(), uses.to_vec());
    Task::spawn(move |meter| probe(&root, &uses, meter)).observe(&[Group::Model], progress)
}

pub(crate) fn probe(root: &Path, uses: &[ModelUse], meter: &dyn Progress) -> Observations {
    let mut probe = Probe {
        root,
        observations: Observations::default(),
        files: Vec::new(),
    };
    let distinct = uses
        .iter()
        .enumerate()
        .filter(|(index, model)| !uses[..*index].contains(model));
    for (index, (_, model)) in distinct.enumerate() {
        probe.model(
            &if index == 0 {
                Group::Model.to_string()
            } else {
                Group::Models.key(index + 1).to_string()
            },
            model,
        );
    }
    let Probe {
        mut observations,
        files,
        ..
    } = probe;
    let paths: Vec<&Path> = files.iter().map(|(_, path)| path.as_path()).collect();
    for ((fact, _), digest) in files.iter().zip(hash_all(&paths, Algorithm::Sha256, meter)) {
        match digest {
            Ok(digest) => observations.facts.set(fact, digest),
            Err(error) => observations
                .facts
                .set_unknown(fact, format!("it cannot be read: {error}")),
        }
    }
    observations
}

/// Whether `path` is a GGUF file, or a folder with a model or an adapter.
pub(crate) fn is_model(path: &Path) -> bool {
    file_name(path).ends_with(".gguf") && path.is_file()
        || ["config.json", "adapter_config.json"]
            .iter()
            .any(|name| path.join(name).is_file())
            && !weights(&entries(path)).is_empty()
}

/// Where the parts of `model` are, as far as that is known.
pub(crate) fn places(model: &ModelUse) -> impl Iterator<Item = &PathBuf> {
    [&model.weights]
        .into_iter()
        .chain(&model.tokenizer)
        .chain(&model.adapters)
        .filter_map(|source| source.path.as_ref())
}

struct Probe<'a> {
    root: &'a Path,
    observations: Observations,
    /// Each fact that is a file's digest. They are hashed together.
    files: Vec<(String, PathBuf)>,
}

impl Probe<'_> {
    fn model(&mut self, parent: &str, model: &ModelUse) {
        let place = self.identify(parent, &model.weights);
        let tokenizer = match model
            .tokenizer
            .as_ref()
            .filter(|tokenizer| locate(self.root, tokenizer) != place)
        {
            Some(tokenizer) => self.identify(&format!("{parent}.tokenizer"), tokenizer),
            None => place.clone(),
        };
        self.add_files(parent, place.as_deref(), model_files);
        if let Some(count) = place.as_deref().and_then(routed_experts) {
            self.observations
                .facts
                .set(format!("{parent}.experts"), count);
        }
        if let Some(folder) = tokenizer.filter(|folder| folder.is_dir()) {
            self.add_files(parent, Some(&folder), tokenizer_files);
            if let Some(template) = chat_template(&folder) {
                let path = format!("{parent}.chat_template");
                self.observations
                    .facts
                    .set(&path, sha256_bytes(template.as_bytes()));
                self.observations.texts.insert(path, template);
            }
        }
        for (index, adapter) in model.adapters.iter().enumerate() {
            let parent = if index == 0 {
                format!("{parent}.adapter")
            } else {
                format!("{parent}.adapters.{}", index + 1)
            };
            let place = self.identify(&parent, adapter);
            self.add_files(&parent, place.as_deref(), model_files);
        }
    }

    /// Records the id, revision and path of `source`, and returns where its files are.
    fn identify(&mut self, parent: &str, source: &Source) -> Option<PathBuf> {
        let place = locate(self.root, source);
        let facts = &mut self.observations.facts;
        let (id, revision) = (format!("{parent}.id"), format!("{parent}.revision"));
        match (
            place.as_deref().and_then(snapshot_of),
            &place,
            source
                .revision
                .as_deref()
                .filter(|revision| is_commit(revision)),
        ) {
            (Some((name, commit)), _, _) => {
                facts.set(id, name);
                facts.set(revision, commit);
            }
            (None, _, Some(commit)) => {
                facts.set(id, source.id.as_str());
                facts.set(revision, commit);
            }
            (None, Some(place), None) => facts.set(id, fact_name(self.root, place)),
            (None, None, None) => {
                facts.set(id, source.id.as_str());
                facts.set_unknown(revision, NOT_HERE);
            }
        }
        if let Some(place) = place.as_ref().filter(|_| !parent.ends_with(".tokenizer")) {
            facts.set(format!("{parent}.path"), place.to_string_lossy());
        }
        place
    }

    fn add_files(&mut self, parent: &str, place: Option<&Path>, list: fn(&Path) -> Vec<PathBuf>) {
        match place {
            Some(place) => self.files.extend(
                list(place)
                    .into_iter()
                    .map(|file| (format!("{parent}.files.{}", file_name(&file)), file)),
            ),
            None => self
                .observations
                .facts
                .set_unknown(format!("{parent}.files"), NOT_HERE),
        }
    }
}

fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|b| b.is_ascii_hexdigit())
}

fn locate(root: &Path, source: &Source) -> Option<PathBuf> {
    let local = source
        .path
        .iter()
        .map(|path| absolute(root, path))
        .chain((!source.id.is_empty()).then(|| absolute(root, &source.id)));
    local
        .chain(in_hub_cache(source))
        .find(|place| place.exists())
}

fn in_hub_cache(source: &Source) -> Option<PathBuf> {
    let folder = |name| {
        let named = PathBuf::from(std::env::var_os(name).filter(|value| !value.is_empty())?);
        Some(
            named
                .strip_prefix("~")
                .ok()
                .and_then(|rest| Some(dirs::home_dir()?.join(rest)))
                .unwrap_or(named),
        )
    };
    let home = || {
        folder("HF_HOME").or_else(|| {
            Some(
                folder("XDG_CACHE_HOME")
                    .or_else(|| Some(dirs::home_dir()?.join(".cache")))?
                    .join("huggingface"),
            )
        })
    };
    let cache = folder("HF_HUB_CACHE")
        .or_else(|| folder("HUGGINGFACE_HUB_CACHE"))
        .or_else(|| Some(home()?.join("hub")))?;
    let repository = cache.join(format!("models--{}", source.id.replace('/', "--")));
    let revision = source.revision.as_deref().unwrap_or("main");
    let commit = std::fs::read_to_string(repository.join("refs").join(revision))
        .unwrap_or_else(|_| revision.to_owned());
    is_commit(commit.trim()).then(|| repository.join("snapshots").join(commit.trim()))
}

/// The hub id and commit of a place under `models--ORG--NAME/snapshots/COMMIT`.
fn snapshot_of(place: &Path) -> Option<(String, &str)> {
    place.ancestors().find_map(|snapshot| {
        let repository = snapshot
            .parent()
            .filter(|folder| folder.ends_with("snapshots"))?
            .parent()?;
        Some((
            file_name(repository)
                .strip_prefix("models--")?
                .replacen("--", "/", 1),
            file_name(snapshot),
        ))
    })
}

/// Whether a model's facts would cover `path`, if it lay in the model's folder.
pub fn is_model_file(path: &Path) -> bool {
    let name = file_name(path);
    is_config(name)
        || is_tokenizer_file(name)
        || WEIGHT_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

fn is_config(name: &str) -> bool {
    CONFIGS.contains(&name)
        || name.ends_with(".py")
            && (name.starts_with("modeling") || name.starts_with("configuration"))
}

fn is_tokenizer_file(name: &str) -> bool {
    TOKENIZER_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix))
        || name.ends_with(".tiktoken")
}

fn weights(files: &[PathBuf]) -> Vec<PathBuf> {
    let is_state = |name: &str| TRAINING_STATE.iter().any(|state| name.starts_with(state));
    let with_ending = |ending: &&str| {
        let chosen = files
            .iter()
            .filter(|file| file_name(file).ends_with(ending) && !is_state(file_name(file)));
        Some(chosen.cloned().collect::<Vec<_>>()).filter(|chosen| !chosen.is_empty())
    };
    WEIGHT_ENDINGS
        .iter()
        .find_map(with_ending)
        .unwrap_or_default()
}

/// The weights, configs and remote code in a folder; or a single file, with its other parts if it is split.
fn model_files(place: &Path) -> Vec<PathBuf> {
    if place.is_dir() {
        let files = entries(place);
        return files
            .iter()
            .filter(|file| is_config(file_name(file)))
            .cloned()
            .chain(weights(&files))
            .collect();
    }
    let Some(((stem, count), folder)) = file_name(place)
        .split_once("-00001-of-")
        .zip(place.parent())
    else {
        return vec![place.to_owned()];
    };
    let is_part = |name: &str| {
        name.len() == file_name(place).len() && name.starts_with(stem) && name.ends_with(count)
    };
    entries(folder)
        .into_iter()
        .filter(|file| is_part(file_name(file)))
        .collect()
}

fn tokenizer_files(folder: &Path) -> Vec<PathBuf> {
    entries(folder)
        .into_iter()
        .filter(|file| is_tokenizer_file(file_name(file)) && file.is_file())
        .collect()
}

/// The number of experts that a token is routed among, if the model in `folder` is a mixture.
fn routed_experts(folder: &Path) -> Option<u64> {
    const KEYS: [&str; 4] = [
        "num_experts",
        "num_local_experts",
        "n_routed_experts",
        "moe_num_experts",
    ];
    let config = read_json(&folder.join("config.json"))?;
    let sections = [&config, &config["text_config"], &config["ffn_config"]];
    let mut counts = sections
        .into_iter()
        .flat_map(|section| KEYS.map(|key| section[key].as_u64()));
    counts.find_map(|count| count.filter(|count| *count > 1))
}

fn read_json(path: &Path) -> Option<Value> {
    ledger_readers::json::parse(&ledger_readers::text::read_text(path).ok()?).ok()
}

/// The default template that transformers would load from `folder`.
fn chat_template(folder: &Path) -> Option<String> {
    let in_json = |name: &str| {
        let config = read_json(&folder.join(name))?;
        let template = match &config["chat_template"] {
            Value::Array(named) => {
                &named.iter().find(|entry| entry["name"] == "default")?["template"]
            }
            only => only,
        };
        template.as_str().map(str::to_owned)
    };
    std::fs::read_to_string(folder.join("chat_template.jinja"))
        .ok()
        .or_else(|| in_json("tokenizer_config.json"))
        .or_else(|| in_json("chat_template.json"))
}
