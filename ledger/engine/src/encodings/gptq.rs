//! GPTQ: a column of words for each output, each holding consecutive inputs. `g_idx` names each input's group.

use ledger_kernels::{Weights, codes};

use super::integers::Integers;
use super::{Quantisation, Scheme, StoredLayer, item};
use crate::config::Config;
use crate::error::Result;

/// Options that choose a kernel, say how the weights were found, or say what the tensors show.
#[rustfmt::skip]
const SETTLED: &[&str] = &[
    "act_group_aware", "backend", "batch_size", "block_name_to_quantize", "cache_block_outputs", "damp_auto_increment",
    "damp_percent", "dataset", "desc_act", "disable_exllama", "exllama_config", "lm_head", "max_input_length", "meta",
    "model_file_base_name", "model_name_or_path", "model_seqlen", "module_name_preceding_first_block",
    "modules_in_block_to_quantize", "pad_token_id", "static_groups", "sym", "tokenizer", "true_sequential",
    "use_cuda_fp16", "use_exllama",
];

struct Gptq {
    integers: Integers,
    /// The first version stores each zero point less one.
    zero_shift: u32,
}

pub fn read(config: &Config) -> Result<Quantisation> {
    let key = if config.has("checkpoint_format") {
        "checkpoint_format"
    } else {
        "format"
    };
    let version = config.or(key, "gptq".to_owned())?;
    let zero_shift = match version.as_str() {
        "gptq" => 1,
        "gptq_v2" => 0,
        _ => return Err(config.refuse(key)),
    };
    config.only("format", version)?;
    config.only("pack_dtype", "int32")?;
    // A rule that starts with a minus excludes layers. Any other would give them sizes of their own.
    let rules: serde_json::Map<_, _> = config.or("dynamic", Default::default())?;
    if rules.keys().any(|rule| !rule.starts_with("-:")) {
        return Err(config.refuse("dynamic"));
    }
    config.allow(SETTLED);
    let integers = Integers::read(config, "bits", &[2, 4, 8])?;
    Ok(Quantisation::new(
        None,
        vec![Box::new(Gptq {
            integers,
            zero_shift,
        })],
    ))
}

impl Scheme for Gptq {
    fn open<'a>(&self, layer: &StoredLayer<'a>) -> Result<Option<Weights<'a>>> {
        if layer.find("qweight").is_none() {
            return Ok(None);
        }
        let (
            &Self {
                integers,
                zero_shift,
            },
            [outputs, inputs],
        ) = (self, layer.shape());
        let (groups, per_word) = (integers.groups(layer)?, integers.per_word());
        let zero_words = outputs.div_ceil(per_word);
        let stored = layer
            .take("qweight", &[inputs.div_ceil(per_word), outputs])?
            .bytes_of(&["I32"])?;
        let zeros = layer
            .take("qzeros", &[groups, zero_words])?
            .bytes_of(&["I32"])?;
        let scales = layer.take("scales", &[groups, outputs])?;
        let (dtype, scales) = (scales.dtype()?, scales.bytes());
        let scattered = integers.scattered_groups(layer, "g_idx")?;
        let matrix = integers.matrix(layer, dtype, true, scattered, move |output, row| {
            codes::unpack_down(stored, [output, outputs], integers.bits, &mut row.bytes);
            for group in 0..groups {
                row.scales[group] = item(scales, dtype.bytes(), group * outputs + output);
                let word = item(zeros, 4, group * zero_words + output / per_word);
                row.offsets[group] = (integers.code(word, output % per_word) + zero_shift) & 0xff;
            }
        });
        matrix.map(Some)
    }
}
