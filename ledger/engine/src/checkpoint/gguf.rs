//! GGUF files, translated to the options and tensor names of transformers.

use std::io::Cursor;
use std::path::Path;

use candle_core::quantized::GgmlDType;
use candle_core::quantized::gguf_file::{self, Content};
use ledger_kernels::Dtype;
use serde_json::{Map, Value, json};

use super::{Checkpoint, Encoding, Entry, map};
use crate::config::Config;
use crate::error::{At, EngineError, Result};

const ARCHITECTURES: [&str; 3] = ["llama", "qwen2", "qwen3"];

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

const MODULES: [(&str, &str); 14] = [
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
];

/// Llama 3's rotary scaling, as a divisor for each frequency.
const ROPE_FACTORS: &str = "rope_freqs.weight";

/// What a GGUF file holds.
pub struct Gguf {
    pub checkpoint: Checkpoint,
    pub config: Config,
    /// The keys that start with `tokenizer.`, without that.
    pub tokenizer: Config,
}

pub fn open(path: &Path) -> Result<Gguf> {
    let map = map(path)?;
    let content = Content::read(&mut Cursor::new(&map[..]))
        .map_err(|error| format!("cannot be read as GGUF: {error}"))
        .at(path)?;
    let under = |prefix: &str| {
        let keys = content.metadata.iter().filter_map(|(key, value)| {
            Some((key.strip_prefix(prefix)?.to_owned(), to_json(value)))
        });
        let mut options: Map<_, _> = keys.collect();
        options.sort_keys();
        Config::new(path, options)
    };
    let general = under("");
    let architecture: String = general.need("general.architecture")?;
    if !ARCHITECTURES.contains(&architecture.as_str()) {
        return Err(general.refuse("general.architecture"));
    }
    if general.or("split.count", 1)? > 1 {
        return Err(general.refuse("split.count"));
    }
    let keys = under(&format!("{architecture}."));
    let head_dim = keys.size_or(
        "attention.key_length",
        keys.size("embedding_length")? / keys.size("attention.head_count")?,
    )?;

    let mut checkpoint = Checkpoint::new(path);
    for (name, info) in &content.tensor_infos {
        let (shape, dtype) = (info.shape.dims().to_vec(), info.ggml_dtype);
        let count = shape
            .iter()
            .try_fold(1usize, |count, &size| count.checked_mul(size));
        let size = count
            .filter(|count| count % dtype.block_size() == 0)
            .and_then(|count| (count / dtype.block_size()).checked_mul(dtype.type_size()));
        let start = content.tensor_data_offset.saturating_add(info.offset) as usize;
        let end = size
            .and_then(|size| start.checked_add(size))
            .filter(|&end| end <= map.len());
        let end = end.ok_or_else(|| {
            EngineError::file(
                path,
                format!("{name} does not fit in the file, which may be cut short"),
            )
        })?;
        let encoding = match dtype {
            GgmlDType::F32 => Encoding::Plain(Dtype::F32),
            GgmlDType::F16 => Encoding::Plain(Dtype::F16),
            GgmlDType::BF16 => Encoding::Plain(Dtype::Bf16),
            GgmlDType::Q8_1 | GgmlDType::Q8K => Encoding::Other(format!("{dtype:?}")),
            quantised => Encoding::Quantised(quantised),
        };
        let rotated = name.contains(".attn_q.") || name.contains(".attn_k.");
        let interleaved = (architecture == "llama" && rotated).then_some(head_dim);
        let entry = Entry {
            name: name.clone(),
            file: 0,
            bytes: start..end,
            shape,
            encoding,
            interleaved,
        };
        checkpoint.entries.insert(translate(name), entry);
    }
    checkpoint.files.push((path.to_owned(), map));

    let config = Config::new(path, options(&architecture, &keys, head_dim, &checkpoint)?);
    Ok(Gguf {
        checkpoint,
        config,
        tokenizer: under("tokenizer."),
    })
}

/// `blk.3.attn_q.weight` as `layers.3.self_attn.q_proj.weight`.
fn translate(name: &str) -> String {
    let rename = |part| {
        MODULES
            .iter()
            .chain(&[("blk", "layers")])
            .find(|(from, _)| *from == part)
            .map_or(part, |(_, to)| *to)
    };
    name.split('.').map(rename).collect::<Vec<_>>().join(".")
}

fn options(
    architecture: &str,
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
    keys.only("expert_count", 0)?;
    keys.only("expert_used_count", 0)?;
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
    if checkpoint.shape(ROPE_FACTORS).is_some() {
        keys.only("rope.scaling.type", "none")?;
        let divisors: Vec<_> = checkpoint
            .take(ROPE_FACTORS, &[head_dim / 2])?
            .values()
            .collect();
        rope = json!({"rope_type": "gguf", "divisors": divisors});
    }
    keys.refuse_unread()?;

    let has = |name| checkpoint.shape(name).is_some();
    let derived = [
        ("model_type", json!(architecture)),
        (
            "vocab_size",
            json!(
                checkpoint
                    .shape("embed_tokens.weight")
                    .and_then(<[_]>::first)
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

fn to_json(value: &gguf_file::Value) -> Value {
    use gguf_file::Value::*;
    match value {
        U8(number) => json!(number),
        I8(number) => json!(number),
        U16(number) => json!(number),
        I16(number) => json!(number),
        U32(number) => json!(number),
        I32(number) => json!(number),
        U64(number) => json!(number),
        I64(number) => json!(number),
        F32(number) => json!(number),
        F64(number) => json!(number),
        Bool(flag) => json!(flag),
        String(text) => json!(text),
        Array(items) => items.iter().map(to_json).collect(),
    }
}
