//! `quant_method: compressed-tensors`: its options, and its layout of packed integers.

use ledger_kernels::{Codes, Weights, codes};

use super::fp4::{MX_GROUP, Mxfp4, NV_GROUP, Nvfp4};
use super::fp8::{self, Bytes};
use super::integers::Integers;
use super::{Quantisation, Scheme, StoredLayer, item};
use crate::config::Config;
use crate::error::Result;

/// Options of the weights that say how they were found, or what their tensors show.
const SETTLED: &[&str] = &[
    "actorder",
    "observer",
    "observer_kwargs",
    "scale_dtype",
    "zp_dtype",
];

/// A row of words for each output. The zero points are packed along the outputs.
struct PackedIntegers {
    integers: Integers,
    symmetric: bool,
}

pub fn read(config: &Config) -> Result<Quantisation> {
    config.allow(&[
        "quantization_status",
        "global_compression_ratio",
        "version",
        "format",
    ]);
    if let Some(sparsity) = config.section("sparsity_config")? {
        sparsity.only("format", "dense")?;
    }
    let mut quantisation = Quantisation::new(None, Vec::new());
    for group in config.sections("config_groups")? {
        let format_from = if group.get::<String>("format")?.is_some() {
            &group
        } else {
            config
        };
        let weights = group.need_section("weights")?;
        quantisation.schemes.push(scheme(format_from, &weights)?);
        weights.allow(SETTLED);
        weights.refuse_unread()?;
        let activations = match group.section("input_activations")? {
            Some(inputs) => Some(
                match (
                    inputs.or("type", "int".to_owned())?.as_str(),
                    inputs.or("num_bits", 8)?,
                ) {
                    ("float", 4) => "fp4",
                    ("float", _) => "fp8",
                    _ => "int8",
                },
            ),
            // vLLM chooses by the GPU here, whatever is declared.
            None if format_from.need::<String>("format")? == "mxfp4-pack-quantized" => Some("fp4"),
            None => None,
        };
        quantisation.activations = activations.or(quantisation.activations);
        group.allow(&["targets"]);
        group.refuse_unread()?;
    }
    Ok(quantisation)
}

/// The layout that the option `format` of `config` names.
fn scheme(config: &Config, weights: &Config) -> Result<Box<dyn Scheme>> {
    let format: String = config.need("format")?;
    let strategy: Option<String> = weights.get("strategy")?;
    if !matches!(
        strategy.as_deref(),
        None | Some("tensor" | "channel" | "group" | "block" | "tensor_group")
    ) {
        return Err(weights.refuse("strategy"));
    }
    let symmetric_only = |kind: &str, bits: usize| {
        weights.only("type", kind)?;
        weights.only("num_bits", bits)?;
        weights.only("symmetric", true)
    };
    Ok(match format.as_str() {
        "float-quantized" | "int-quantized" | "naive-quantized" => {
            let is_float = weights.or("type", "int".to_owned())? == "float";
            symmetric_only(if is_float { "float" } else { "int" }, 8)?;
            let group = Integers::read(weights, "num_bits", &[8])?.group;
            Box::new(Bytes {
                codes: if is_float { Codes::E4m3 } else { Codes::Signed },
                block: fp8::block(weights, "block_structure")?.or(group.map(|group| [1, group])),
            })
        }
        "mxfp4-pack-quantized" => {
            symmetric_only("float", 4)?;
            weights.only("group_size", MX_GROUP)?;
            Box::new(Mxfp4::CompressedTensors)
        }
        "nvfp4-pack-quantized" => {
            symmetric_only("float", 4)?;
            weights.only("group_size", NV_GROUP)?;
            Box::new(Nvfp4)
        }
        "pack-quantized" => {
            weights.only("type", "int")?;
            let integers = Integers::read(weights, "num_bits", &[4, 8])?;
            Box::new(PackedIntegers {
                integers,
                symmetric: weights.or("symmetric", true)?,
            })
        }
        _ => return Err(config.refuse("format")),
    })
}

impl Scheme for PackedIntegers {
    fn open<'a>(&self, layer: &StoredLayer<'a>) -> Result<Option<Weights<'a>>> {
        if !layer.has("weight_packed", "I32") {
            return Ok(None);
        }
        let (integers, [outputs, inputs]) = (self.integers, layer.shape());
        let (groups, per_word) = (integers.groups(layer)?, integers.per_word());
        let row_bytes = 4 * inputs.div_ceil(per_word);
        let stored = layer
            .take("weight_packed", &[outputs, row_bytes / 4])?
            .bytes();
        let scales = layer.take("weight_scale", &[outputs, groups])?;
        let (dtype, scales) = (scales.dtype()?, scales.bytes());
        let zeros = match (self.symmetric, layer.find("weight_zero_point")) {
            (true, None) => None,
            (true, Some(_)) => {
                return Err(
                    layer.refuse("zero points that its symmetric options leave no place for")
                );
            }
            (false, _) => Some(
                layer
                    .take("weight_zero_point", &[outputs.div_ceil(per_word), groups])?
                    .bytes_of(&["I32"])?,
            ),
        };
        // The shapes above have shown what this says.
        layer.checkpoint.skip(&layer.name("weight_shape"));
        let scattered = integers.scattered_groups(layer, "weight_g_idx")?;
        let matrix = integers.matrix(
            layer,
            dtype,
            zeros.is_some(),
            scattered,
            move |output, row| {
                codes::unpack(
                    &stored[output * row_bytes..][..row_bytes],
                    integers.bits,
                    &mut row.bytes,
                );
                for group in 0..groups {
                    row.scales[group] = item(scales, dtype.bytes(), output * groups + group);
                    if let Some(zeros) = zeros {
                        let word = item(zeros, 4, output / per_word * groups + group);
                        row.offsets[group] = integers.code(word, output % per_word);
                    }
                }
            },
        );
        matrix.map(Some)
    }
}
