//! GGUF files, translated to the options and tensor names of transformers.

mod header;

use std::path::Path;

use ledger_kernels::{Dtype, ggml};
use memmap2::Mmap;
use serde_json::{Map, Value, json};

use self::header::{Header, TensorInfo};
use super::{Checkpoint, Entry, Kind, map, release, renamed};
use crate::config::Config;
use crate::error::{At, Result};

/// Each `general.architecture`, with its `model_type`. Mixtral is a `llama` that has experts.
const ARCHITECTURES: [(&str, &str); 4] = [
    ("llama", "llama"),
    ("qwen2", "qwen2"),
    ("qwen3", "qwen3"),
    ("qwen3moe", "qwen3_moe"),
];

/// Keys below the architecture's name, and the options that they are.
const OPTIONS: [(&str, &str); 9] = [
    ("block_count", "num_hidden_layers"),
    ("context_length", "max_position_embeddings"),
    ("embedding_length", "hidden_size"),
    ("feed_forward_length", "intermediate_size"),
    ("attention.head_count", "num_attention_heads"),
    ("attention.head_count_kv", "num_key_value_heads"),
    ("attention.layer_norm_rms_epsilon", "rms_norm_eps"),
    ("rope.freq_base", "rope_theta"),
    ("vocab_size", "vocab_size"),
];

/// A star stands for each expert of a stacked tensor.
const MODULES: [(&str, &str); 19] = [
    ("blk", "layers"),
    ("token_embd", "embed_tokens"),
    ("output_norm", "norm"),
    ("output", "lm_head"),
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
    ("ffn_gate_inp", "mlp.gate"),
    ("ffn_gate_exps", "mlp.experts.*.gate_proj"),
    ("ffn_up_exps", "mlp.experts.*.up_proj"),
    ("ffn_down_exps", "mlp.experts.*.down_proj"),
];

/// The keys that hold an item for each token. They take tens of megabytes, so they are read only for text.
const VOCABULARY: [&str; 4] = [
    "tokenizer.ggml.tokens",
    "tokenizer.ggml.merges",
    "tokenizer.ggml.token_type",
    "tokenizer.ggml.scores",
];

/// The most experts in a stacked tensor.
const MOST_EXPERTS: usize = 1 << 12;

/// Llama 3's rotary scaling, as a divisor for each frequency.
const ROPE_FACTORS: &str = "rope_freqs.weight";

/// What a GGUF file holds.
pub struct Gguf {
    pub checkpoint: Checkpoint,
    pub config: Config,
    /// The keys that start with `tokenizer.`, without that, and without the [`VOCABULARY`].
    pub tokenizer: Config,
}

fn read_header(path: &Path, map: &Mmap, is_wanted: impl Fn(&str) -> bool) -> Result<Header> {
    let header =
        Header::read(map, is_wanted).map_err(|cause| format!("cannot be read as GGUF: {cause}"));
    release(map, &(0..map.len()));
    header.at(path)
}

/// Takes the keys that start with `prefix` out of `keys`.
fn take_keys(path: &Path, keys: &mut Map<String, Value>, prefix: &str) -> Config {
    let mut under = Map::new();
    for (key, value) in std::mem::take(keys) {
        match key.strip_prefix(prefix) {
            Some(short) => under.insert(short.to_owned(), value),
            None => keys.insert(key, value),
        };
    }
    under.sort_keys();
    Config::new(path, under).within(prefix)
}

/// All the keys that start with `tokenizer.`, without that.
pub fn whole_tokenizer(path: &Path) -> Result<Config> {
    let mut header = read_header(path, &map(path)?, |_| true)?;
    Ok(take_keys(path, &mut header.keys, "tokenizer."))
}

pub fn open(path: &Path) -> Result<Gguf> {
    let map = map(path)?;
    let mut header = read_header(path, &map, |key| !VOCABULARY.contains(&key))?;
    let mut take_under = |prefix: &str| take_keys(path, &mut header.keys, prefix);
    let general = take_under("general.");
    let architecture: String = general.need("architecture")?;
    let Some(&(_, model_type)) = ARCHITECTURES
        .iter()
        .find(|(known, _)| *known == architecture)
    else {
        return Err(general.refuse("architecture"));
    };
    let split = take_under("split.");
    if split.or("count", 1)? > 1 {
        return Err(split.refuse("count"));
    }
    let (keys, tokenizer) = (
        take_under(&format!("{architecture}.")),
        take_under("tokenizer."),
    );
    let head_dim = keys.size_or(
        "attention.key_length",
        keys.size("embedding_length")? / keys.size("attention.head_count")?,
    )?;

    let mut checkpoint = Checkpoint::new(path);
    for info in &header.tensors {
        let mut entry = entry(info, header.data, map.len()).at(path)?;
        let is_rotated = info.name.contains(".attn_q.") || info.name.contains(".attn_k.");
        entry.interleaved = (architecture == "llama" && is_rotated).then_some(head_dim);
        checkpoint
            .entries
            .extend(unstacked(renamed(&info.name, &MODULES), entry));
    }
    checkpoint.files.push((path.to_owned(), map));

    let config = Config::new(path, options(model_type, &keys, head_dim, &checkpoint)?);
    Ok(Gguf {
        checkpoint,
        config,
        tokenizer,
    })
}

/// A tensor of a file of `len` bytes, whose data starts at `data`.
fn entry(info: &TensorInfo, data: usize, len: usize) -> Result<Entry, String> {
    let (name, shape) = (info.name.clone(), info.shape.clone());
    let blocks = ggml::TYPES.iter().find(|kind| kind.id == info.type_id);
    // With the values in a block, and its bytes. A type that is not known has no known size.
    let (kind, values, bytes) = match (info.type_id, blocks) {
        (0, _) => (Kind::Float(Dtype::F32), 1, 4),
        (1, _) => (Kind::Float(Dtype::F16), 1, 2),
        (30, _) => (Kind::Float(Dtype::Bf16), 1, 2),
        (_, Some(kind)) => (Kind::Blocks(kind), kind.weights, kind.bytes),
        (id, None) => (Kind::Other(format!("number {id}")), 1, 0),
    };
    if shape.last().is_some_and(|row| row % values != 0) {
        return Err(format!(
            "the rows of {name} are not whole blocks of {values}"
        ));
    }
    let count = shape
        .iter()
        .try_fold(1usize, |count, &size| count.checked_mul(size));
    let start = data.saturating_add(info.offset);
    let end = count.and_then(|count| start.checked_add((count / values).checked_mul(bytes)?));
    let Some(end) = end.filter(|&end| end <= len) else {
        return Err(format!(
            "{name} does not fit in the file, which may be cut short"
        ));
    };
    Ok(Entry {
        name,
        file: 0,
        bytes: start..end,
        shape,
        kind,
        interleaved: None,
    })
}

/// The entry under its name, or one for each of its experts.
fn unstacked(name: String, entry: Entry) -> Vec<(String, Entry)> {
    let experts = match entry.shape[..] {
        [experts @ 1..=MOST_EXPERTS, _, _] if name.contains('*') => experts,
        _ => return vec![(name, entry)],
    };
    let size = entry.bytes.len() / experts;
    let of_expert = |expert: usize| {
        let start = entry.bytes.start + expert * size;
        let own = Entry {
            bytes: start..start + size,
            shape: entry.shape[1..].to_vec(),
            ..entry.clone()
        };
        (name.replace('*', &expert.to_string()), own)
    };
    (0..experts).map(of_expert).collect()
}

fn options(
    mut model_type: &str,
    keys: &Config,
    head_dim: usize,
    checkpoint: &Checkpoint,
) -> Result<Map<String, Value>> {
    let mut options = Map::new();
    for (key, option) in OPTIONS {
        options.insert(option.to_owned(), keys.or(key, Value::Null)?);
    }
    keys.only("attention.value_length", head_dim)?;
    keys.only("rope.dimension_count", head_dim)?;
    let experts = keys.or("expert_count", 0)?;
    if experts > 0 {
        options.insert("num_local_experts".to_owned(), json!(experts));
        options.insert(
            "num_experts_per_tok".to_owned(),
            keys.need("expert_used_count")?,
        );
    }
    if model_type == "qwen3_moe" {
        options.insert(
            "moe_intermediate_size".to_owned(),
            keys.need("expert_feed_forward_length")?,
        );
        // llama.cpp always does this, and the file does not say.
        options.insert("norm_topk_prob".to_owned(), json!(true));
    } else if model_type == "llama" && experts > 0 {
        model_type = "mixtral";
        options.insert(
            "rope_theta".to_owned(),
            keys.or("rope.freq_base", json!(1e4))?,
        );
    } else {
        keys.only("expert_count", 0)?;
        keys.only("expert_used_count", 0)?;
    }
    keys.only("attention.causal", true)?;
    keys.allow(&["rope.scaling.finetuned"]);

    let (factor, original) = (
        "rope.scaling.factor",
        "rope.scaling.original_context_length",
    );
    let mut rope = json!({
        "factor": keys.or(factor, Value::Null)?,
        "original_max_position_embeddings": keys.or(original, Value::Null)?,
        "rope_type": keys.get::<String>("rope.scaling.type")?.filter(|kind| kind != "none"),
    });
    if checkpoint.find(ROPE_FACTORS).is_some() {
        keys.only("rope.scaling.type", "none")?;
        let divisors: Vec<_> = checkpoint.take(ROPE_FACTORS, &[head_dim / 2])?.values()?;
        rope = json!({"rope_type": "gguf", "divisors": divisors});
    }
    keys.refuse_unread()?;

    let has = |name| checkpoint.find(name).is_some();
    let derived = [
        ("model_type", json!(model_type)),
        (
            "vocab_size",
            json!(
                checkpoint
                    .find("embed_tokens.weight")
                    .and_then(|table| table.shape().first())
            ),
        ),
        ("head_dim", json!(head_dim)),
        ("tie_word_embeddings", json!(!has("lm_head.weight"))),
        (
            "attention_bias",
            json!(has("layers.0.self_attn.o_proj.bias")),
        ),
        ("mlp_bias", json!(has("layers.0.mlp.up_proj.bias"))),
        ("rope_parameters", rope),
    ];
    options.extend(derived.map(|(option, value)| (option.to_owned(), value)));
    Ok(options)
}
