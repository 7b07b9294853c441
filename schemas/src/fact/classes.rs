//! The one classifier of facts: a project's own patterns first, then the class of the key.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::Value;

use super::{Class, FactKey, FactPath, Field, Group, Name};
use crate::matches_pattern;

/// Packages that run the model. In these lists `*` matches any text.
const ENGINES: &str = "vllm* sglang transformers torch pytorch llama-cpp* llama.cpp ollama text-generation* tgi \
    lmdeploy tensorrt* mlx* jax jaxlib tensorflow* onnxruntime* ctranslate2 exllama* openvino* candle* *-engine";

/// Packages that hold kernels, or that turn text into tokens and outputs into scores.
const NUMERICS: &str = "tokenizers tiktoken sentencepiece mistral-common peft accelerate safetensors gguf numpy scipy \
    numba ml-dtypes *triton* xformers flash* fla-* *-attn* *attention* *kernel* *gemm* *cuda* *cudnn* *cublas* \
    *cutlass* *nccl* *rocm* hip* aiter cupy* nvidia-cu* nvidia-nvjitlink* nvidia-modelopt torchao torch-xla torch-npu \
    libtorch bitsandbytes *awq* *gptq* hqq compressed-tensors optimum* deepspeed unsloth* trl mamba-ssm causal-conv1d \
    tilelang xgrammar outlines* llguidance lm-format-enforcer mkl* *blas onednn* intel-extension-for-* flax keras \
    sentence-transformers transformer-lens lm-eval inspect-ai lighteval";

/// Variables that count by what they select: the GPUs, libraries and code that the run then used.
const SELECTORS: &str = "*_VISIBLE_DEVICES LD_LIBRARY_PATH PYTHONPATH";

/// The groups that a reader puts a foreign field in. A project's pattern may leave the group out.
const FIELD_GROUPS: [Group; 8] = [
    Group::Settings,
    Group::Result,
    Group::Measurement,
    Group::Incidental,
    Group::Minor,
    Group::Environment,
    Group::Input,
    Group::Residue,
];

fn is_listed(patterns: &str, name: &str) -> bool {
    patterns
        .split(' ')
        .any(|pattern| matches_pattern(pattern, name))
}

/// The built-in classes, after a project's own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Classes {
    /// Longest pattern first.
    own: Vec<(String, Class)>,
}

impl Classes {
    /// Puts a project's patterns before the built-in rules. A pattern also covers the paths below it.
    pub fn new(patterns: &BTreeMap<String, Class>) -> Self {
        let mut own: Vec<_> = patterns.clone().into_iter().collect();
        own.sort_by_key(|(pattern, _)| Reverse(pattern.len()));
        Self { own }
    }

    /// The class of the fact at `path`.
    pub fn of(&self, path: impl FactPath) -> Class {
        let key = FactKey::parse(&path.path());
        self.chosen(&key).unwrap_or_else(|| key.class())
    }

    /// The class that the project itself gave to `key`.
    pub fn chosen(&self, key: &FactKey) -> Option<Class> {
        if self.own.is_empty() {
            return None;
        }
        let (path, general) = (key.to_string(), key.general().to_string());
        let mut spellings = vec![path.as_str(), &general];
        spellings.extend(FIELD_GROUPS.iter().find_map(|group| group.member(&general)));
        for (pattern, class) in &self.own {
            let below = format!("{pattern}.*");
            let covers =
                |path: &&str| matches_pattern(pattern, path) || matches_pattern(&below, path);
            if spellings.iter().any(covers) {
                return Some(*class);
            }
        }
        None
    }
}

impl FactKey {
    /// The built-in class. What no rule knows is a setting, so that it cannot change unseen.
    pub fn class(&self) -> Class {
        match self.general() {
            Self::Member(Group::Packages, name) => {
                if is_listed(ENGINES, &name) || is_listed(NUMERICS, &name) {
                    Class::Environment
                } else {
                    Class::Minor
                }
            }
            // Where no package could be listed, the engines are among those that are unknown.
            Self::Whole(Group::Packages) => Class::Environment,
            Self::Member(Group::Locks, name) if name.ends_with(".mismatches") => Class::Environment,
            Self::Member(Group::Variables, name) if is_listed(SELECTORS, &name) => Class::Minor,
            Self::Member(group, _) | Self::Whole(group) => group.class(),
            key => key.row().map_or(Class::Settings, |(_, class)| class),
        }
    }

    /// The class of a field that an earlier release's reader hid, or called a measurement or minor, by one word of
    /// its name. Today's rules are asked again, and may only promote it.
    pub fn class_afresh(&self, value: &Value) -> Class {
        let class = self.class();
        let Self::Member(Group::Incidental | Group::Measurement | Group::Minor, field) =
            self.general()
        else {
            return class;
        };
        let names: Vec<Name> = field.split('.').map(Name::new).collect();
        // The path does not say whether the field lay in a row, so either reading may keep it as it is.
        let today =
            [Field::new(&names, value), Field::in_row(&names, value)].map(|field| field.class());
        if today.iter().all(|class| class.is_material()) {
            today[0]
        } else {
            class
        }
    }

    /// Orders the facts of one class, the likeliest cause of drift first.
    pub fn rank(&self) -> (Group, u8) {
        match self.general() {
            Self::ModelId | Self::ModelRevision => (Group::Adapter, 0),
            Self::AdapterId | Self::AdapterRevision => (Group::Adapter, 1),
            Self::ChatTemplate => (Group::Model, 0),
            Self::GitPatch => (Group::Code, 2),
            Self::Dtype | Self::Quantization | Self::KvCacheDtype => (Group::Sampling, 0),
            Self::Attention | Self::Device | Self::Seed => (Group::Sampling, 1),
            Self::Member(Group::Locks, name) if name.ends_with(".mismatches") => (Group::Engine, 0),
            Self::Member(Group::Packages, name) if is_listed(ENGINES, &name) => (Group::Engine, 2),
            Self::Whole(Group::Gpu) | Self::GpuNames | Self::GpuDriver => (Group::Packages, 0),
            Self::Member(Group::Packages, name) if !is_listed(NUMERICS, &name) => (Group::Os, 0),
            Self::Member(group, _) | Self::Whole(group) => (group, 1),
            key => match key
                .path()
                .rsplit_once('.')
                .map(|(parent, _)| Self::parse(parent))
            {
                Some(Self::Whole(group)) => (group, 1),
                _ => (Group::Settings, 1),
            },
        }
    }
}
