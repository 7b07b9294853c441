//! FP4, two weights to a byte with the first in the low bits: MXFP4 and NVFP4.

use ledger_kernels::{Codes, Encoding, Format, Offsets, Scales, Weights, codes};

use super::{Quantisation, Scheme, StoredLayer};
use crate::config::Config;
use crate::error::Result;

pub const MX_GROUP: usize = 32;
pub const NV_GROUP: usize = 16;

/// A power of two for each 32 inputs. Producers differ only in the names and shapes.
#[derive(Clone, Copy)]
pub enum Mxfp4 {
    Quark,
    CompressedTensors,
    GptOss,
}

/// An FP8 scale for each 16 inputs, over one float for the layer.
pub struct Nvfp4;

/// `quant_method: mxfp4`, which covers only the stacked experts.
pub fn read_gpt_oss(config: &Config) -> Result<Quantisation> {
    // This asks transformers to widen the same values as it loads them.
    config.allow(&["dequantize"]);
    Ok(Quantisation::new(
        Some("fp8"),
        vec![Box::new(Mxfp4::GptOss)],
    ))
}

fn matrix<'a>(
    layer: &StoredLayer<'a>,
    group: usize,
    kind: Scales,
    stored: &'a [u8],
    scales: &'a [u8],
) -> Weights<'a> {
    let format = Format {
        codes: Codes::E2m1,
        group,
        scales: kind,
        offsets: Offsets::None,
    };
    let (row_bytes, groups) = (layer.inputs / 2, layer.inputs / group);
    Weights::new(
        layer.shape(),
        Encoding::Quantised(format),
        move |output, row| {
            codes::unpack(
                &stored[output * row_bytes..][..row_bytes],
                4,
                &mut row.bytes,
            );
            codes::widen_bytes(&scales[output * groups..][..groups], &mut row.scales);
        },
    )
}

/// The number of groups in a row, which must be whole.
fn whole_groups(layer: &StoredLayer<'_>, group: usize) -> Result<usize> {
    if layer.inputs.is_multiple_of(group) {
        Ok(layer.inputs / group)
    } else {
        Err(layer.refuse(&format!("{} inputs in groups of {group}", layer.inputs)))
    }
}

impl Scheme for Mxfp4 {
    fn open<'a>(&self, layer: &StoredLayer<'a>) -> Result<Option<Weights<'a>>> {
        let (codes, scales) = match self {
            Self::Quark => ("weight", "weight_scale"),
            Self::CompressedTensors => ("weight_packed", "weight_scale"),
            Self::GptOss => ("blocks", "scales"),
        };
        if !layer.has(codes, "U8") {
            return Ok(None);
        }
        let groups = whole_groups(layer, MX_GROUP)?;
        let codes = match self {
            Self::GptOss => layer.take_rows(codes, &[groups, MX_GROUP / 2])?,
            _ => layer.take_rows(codes, &[layer.inputs / 2])?,
        };
        let scales = layer
            .take_rows(scales, &[groups])?
            .bytes_of(&["U8", "F8_E8M0"])?;
        Ok(Some(matrix(
            layer,
            MX_GROUP,
            Scales::PowerOfTwo,
            codes.bytes(),
            scales,
        )))
    }
}

impl Scheme for Nvfp4 {
    fn open<'a>(&self, layer: &StoredLayer<'a>) -> Result<Option<Weights<'a>>> {
        if !layer.has("weight_packed", "U8") {
            return Ok(None);
        }
        let codes = layer
            .take_rows("weight_packed", &[layer.inputs / 2])?
            .bytes();
        let scales = layer.take_rows("weight_scale", &[whole_groups(layer, NV_GROUP)?])?;
        let is_scalar = layer
            .find("weight_global_scale")
            .is_some_and(|scale| scale.shape().is_empty());
        let divisor = layer
            .take("weight_global_scale", if is_scalar { &[] } else { &[1] })?
            .values()?[0];
        let has_nan = codes::has_e4m3_nan(scales.bytes_of(&["F8_E4M3"])?);
        scales.release();
        if has_nan {
            return Err(layer.refuse("a scale that is NaN"));
        }
        Ok(Some(matrix(
            layer,
            NV_GROUP,
            Scales::E4m3Over(divisor),
            codes,
            scales.bytes(),
        )))
    }
}
