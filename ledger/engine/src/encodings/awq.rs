//! AWQ in its `gemm` layout: a row for each input, with eight outputs of 4 bits to a word.

use ledger_kernels::{Weights, codes};

use super::integers::Integers;
use super::{Quantisation, Scheme, StoredLayer, item};
use crate::config::Config;
use crate::error::Result;

/// Where in its word each of eight outputs lies.
const PLACES: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

/// Options that choose a kernel, or say how the weights were found.
#[rustfmt::skip]
const SETTLED: &[&str] = &[
    "backend", "do_fuse", "exllama_config", "fuse_max_seq_len", "modules_to_fuse", "meta", "lm_head", "sym",
];

struct Awq(Integers);

pub fn read(config: &Config) -> Result<Quantisation> {
    for key in ["version", "format", "checkpoint_format"] {
        if !config
            .or(key, "gemm".to_owned())?
            .eq_ignore_ascii_case("gemm")
        {
            return Err(config.refuse(key));
        }
    }
    config.only("zero_point", true)?;
    config.only("pack_dtype", "int32")?;
    if config.or("backend", String::new())? == "llm-awq" {
        return Err(config.refuse("backend"));
    }
    config.allow(SETTLED);
    Ok(Quantisation::new(
        None,
        vec![Box::new(Awq(Integers::read(config, "bits", &[4])?))],
    ))
}

impl Scheme for Awq {
    fn open<'a>(&self, layer: &StoredLayer<'a>) -> Result<Option<Weights<'a>>> {
        if layer.find("qweight").is_none() {
            return Ok(None);
        }
        let (integers, [outputs, inputs]) = (self.0, layer.shape());
        let (groups, words) = (integers.groups(layer)?, outputs.div_ceil(8));
        let stored = layer
            .take("qweight", &[inputs, words])?
            .bytes_of(&["I32"])?;
        let zeros = layer.take("qzeros", &[groups, words])?.bytes_of(&["I32"])?;
        let scales = layer.take("scales", &[groups, outputs])?;
        let (dtype, scales) = (scales.dtype()?, scales.bytes());
        let matrix = integers.matrix(layer, dtype, true, None, move |output, row| {
            let (word, place) = (output / 8, PLACES[output % 8]);
            codes::unpack_across(stored, [word, words], place * 4, &mut row.bytes);
            for group in 0..groups {
                row.scales[group] = item(scales, dtype.bytes(), group * outputs + output);
                row.offsets[group] = integers.code(item(zeros, 4, group * words + word), place);
            }
        });
        matrix.map(Some)
    }
}
