//! `quant_method: quark`, AMD's exporter: MXFP4 and FP8.

use ledger_kernels::Codes;
use serde_json::Value;

use super::fp4::{MX_GROUP, Mxfp4};
use super::fp8::{self, Bytes};
use super::{Quantisation, Scheme};
use crate::config::Config;
use crate::error::Result;

/// Options of the weights that say how they were found, or what their tensors show.
#[rustfmt::skip]
const SETTLED: &[&str] = &[
    "ch_axis", "observer_cls", "round_method", "scale_calculation_mode", "scale_type", "symmetric", "zero_point_type",
];

/// Algorithms that leave nothing but other weights. A rotation may also need steps at run time.
const FOLDED_IN: [&str; 5] = ["awq", "smooth", "autosmoothquant", "gptq", "gptaq"];

pub fn read(config: &Config) -> Result<Quantisation> {
    config.allow(&["quant_mode", "version", "log_severity_level"]);
    let is_folded_in = |algorithm: &Value| {
        algorithm["name"]
            .as_str()
            .is_some_and(|name| FOLDED_IN.contains(&name))
    };
    let are_folded_in = match config.or("algo_config", Value::Array(Vec::new()))? {
        Value::Array(algorithms) => algorithms.iter().all(is_folded_in),
        algorithm => is_folded_in(&algorithm),
    };
    if !are_folded_in {
        return Err(config.refuse("algo_config"));
    }
    if let Some(export) = config.section("export")? {
        export.only("weight_format", "real_quantized")?;
        // The order of packing concerns only integers.
        export.allow(&[
            "pack_method",
            "kv_cache_group",
            "min_kv_scale",
            "weight_merge_groups",
        ]);
        export.refuse_unread()?;
    }

    let mut quantisation = Quantisation::new(None, Vec::new());
    let mut rules = vec![config.need_section("global_quant_config")?];
    rules.extend(config.sections("layer_quant_config")?);
    rules.extend(config.sections("layer_type_quant_config")?);
    for rule in rules {
        if let Some(weights) = rule.section("weight")? {
            quantisation.schemes.push(scheme(&weights)?);
        }
        if let Some(inputs) = rule.section("input_tensors")? {
            let is_fp4 = inputs.need::<String>("dtype")? == "fp4";
            quantisation.activations = if is_fp4 {
                Some("fp4")
            } else {
                quantisation.activations.or(Some("fp8"))
            };
        }
        rule.allow(&["target_device"]);
        rule.refuse_unread()?;
    }
    Ok(quantisation)
}

fn scheme(weights: &Config) -> Result<Box<dyn Scheme>> {
    let scheme: Box<dyn Scheme> = match (
        weights.need::<String>("dtype")?.as_str(),
        weights.need::<String>("qscheme")?.as_str(),
    ) {
        ("fp4", "per_group") => {
            weights.only("group_size", MX_GROUP)?;
            weights.only("scale_format", "e8m0")?;
            Box::new(Mxfp4::Quark)
        }
        ("fp8_e4m3", "per_tensor" | "per_channel" | "per_block") => Box::new(Bytes {
            codes: Codes::E4m3,
            block: fp8::block(weights, "block_size")?,
        }),
        ("fp4" | "fp8_e4m3", _) => return Err(weights.refuse("qscheme")),
        _ => return Err(weights.refuse("dtype")),
    };
    weights.allow(SETTLED);
    weights.refuse_unread()?;
    Ok(scheme)
}
