//! A byte for each weight, FP8 or a signed integer, with one scale for each block of outputs and inputs.

use ledger_kernels::{Codes, Encoding, Format, Offsets, Scales, Weights, codes};

use super::{Quantisation, Scheme, StoredLayer, item};
use crate::config::Config;
use crate::error::Result;

pub struct Bytes {
    pub codes: Codes,
    /// The outputs and inputs that share a scale. Without it, the scales are for each output or for the whole layer.
    pub block: Option<[usize; 2]>,
}

/// `quant_method: fp8`, as DeepSeek and Qwen publish it.
pub fn read(config: &Config) -> Result<Quantisation> {
    config.only("fmt", "e4m3")?;
    // The scales' own type shows their format.
    config.allow(&["activation_scheme", "scale_fmt"]);
    let scheme = Bytes {
        codes: Codes::E4m3,
        block: block(config, "weight_block_size")?,
    };
    Ok(Quantisation::new(Some("fp8"), vec![Box::new(scheme)]))
}

/// The size of a block, from the option `key`.
pub fn block(config: &Config, key: &str) -> Result<Option<[usize; 2]>> {
    match config.get::<[usize; 2]>(key)? {
        Some(sizes) if sizes.contains(&0) => Err(config.refuse(key)),
        sizes => Ok(sizes),
    }
}

impl Scheme for Bytes {
    fn open<'a>(&self, layer: &StoredLayer<'a>) -> Result<Option<Weights<'a>>> {
        let is_float = self.codes == Codes::E4m3;
        if !layer.has("weight", if is_float { "F8_E4M3" } else { "I8" }) {
            return Ok(None);
        }
        let [outputs, inputs] = layer.shape();
        let stored = layer.take("weight", &[outputs, inputs])?.bytes();
        // Despite its name, the first multiplies too.
        let name = if layer.find("weight_scale_inv").is_some() {
            "weight_scale_inv"
        } else {
            "weight_scale"
        };
        let (shape, rows_per_scale) =
            match (self.block, layer.find(name).map(|scales| scales.shape())) {
                (Some([down, across]), _) => {
                    (vec![outputs.div_ceil(down), inputs.div_ceil(across)], down)
                }
                (None, Some(shape @ ([] | [1] | [1, 1]))) => (shape.to_vec(), outputs),
                (None, Some([_])) => (vec![outputs], 1),
                (None, _) => (vec![outputs, 1], 1),
            };
        let scales = layer.take(name, &shape)?;
        let is_exponent = scales.is("F8_E8M0") || scales.is("U8");
        let format = Format {
            codes: self.codes,
            group: layer.group(self.block.map(|[_, across]| across.min(inputs)))?,
            scales: if is_exponent {
                Scales::PowerOfTwo
            } else {
                Scales::Float(scales.dtype()?)
            },
            offsets: Offsets::None,
        };
        let (scales, size) = (scales.bytes(), format.scales.bytes());
        Ok(Some(Weights::new(
            layer.shape(),
            Encoding::Quantised(format),
            move |output, row| {
                row.bytes
                    .copy_from_slice(&stored[output * inputs..][..inputs]);
                let first = output / rows_per_scale * row.scales.len();
                for (index, scale) in row.scales.iter_mut().enumerate() {
                    *scale = item(scales, size, first + index);
                }
                if is_float && codes::has_e4m3_nan(&row.bytes) {
                    // Every bit set is NaN or infinite in each type of scale, so this output is not finite either.
                    row.scales.fill(u32::MAX >> (32 - 8 * size));
                }
            },
        )))
    }
}
