//! What the formats of packed integers share: `(code - zero point) × scale`.

use std::sync::Arc;

use ledger_kernels::{Codes, Dtype, Encoding, Format, Offsets, Scales, StoredRow, Weights};

use super::StoredLayer;
use crate::config::Config;
use crate::error::Result;

/// The sizes of a layer of integers.
#[derive(Clone, Copy)]
pub struct Integers {
    pub bits: usize,
    /// `None` if a row is one group.
    pub group: Option<usize>,
}

impl Integers {
    /// From the options `bits_key` and `group_size`, in which -1 stands for a whole row.
    pub fn read(config: &Config, bits_key: &str, supported: &[usize]) -> Result<Self> {
        let bits = config.need(bits_key)?;
        if !supported.contains(&bits) {
            return Err(config.refuse(bits_key));
        }
        let group = match config.get::<i64>("group_size")? {
            None | Some(-1) => None,
            Some(_) => Some(config.size("group_size")?),
        };
        Ok(Self { bits, group })
    }

    /// The codes in a 32-bit word.
    pub fn per_word(self) -> usize {
        32 / self.bits
    }

    /// The code at `place` in a word.
    pub fn code(self, word: u32, place: usize) -> u32 {
        word >> (place * self.bits) & ((1 << self.bits) - 1)
    }

    /// The number of groups in a row.
    pub fn groups(self, layer: &StoredLayer<'_>) -> Result<usize> {
        Ok(layer.inputs.div_ceil(layer.group(self.group)?))
    }

    /// Each input's group, from the tensor `part`, if it is there and says that the groups are not in order.
    pub fn scattered_groups(
        self,
        layer: &StoredLayer<'_>,
        part: &str,
    ) -> Result<Option<Arc<[u32]>>> {
        if layer.find(part).is_none() {
            return Ok(None);
        }
        let words = layer
            .take(part, &[layer.inputs])?
            .bytes_of(&["I32"])?
            .as_chunks()
            .0;
        let groups: Arc<[u32]> = words.iter().map(|&word| u32::from_le_bytes(word)).collect();
        let (size, count) = (layer.group(self.group)?, self.groups(layer)?);
        if groups.iter().any(|&group| group as usize >= count) {
            return Err(layer.refuse(&format!(
                "an entry of {part} that is none of its {count} groups"
            )));
        }
        let is_in_order = groups
            .iter()
            .enumerate()
            .all(|(input, &group)| group as usize == input / size);
        Ok((!is_in_order).then_some(groups))
    }

    /// The matrix whose codes, scales and any zero points `read` gives. Without them, zero is the middle code.
    pub fn matrix<'a>(
        self,
        layer: &StoredLayer<'a>,
        scales: Dtype,
        has_zero_points: bool,
        groups: Option<Arc<[u32]>>,
        read: impl Fn(usize, &mut StoredRow) + Send + Sync + 'a,
    ) -> Result<Weights<'a>> {
        let (bits, group) = (self.bits, layer.group(self.group)?);
        let encoding = |bits, offsets| {
            Encoding::Quantised(Format {
                codes: Codes::Unsigned(bits),
                group,
                scales: Scales::Float(scales),
                offsets,
            })
        };
        let weights = match (has_zero_points, scales) {
            (false, _) => Weights::new(
                layer.shape(),
                encoding(bits, Offsets::Centre(1 << (bits - 1))),
                read,
            ),
            (true, Dtype::F16 | Dtype::Bf16) => {
                Weights::new(layer.shape(), encoding(bits, Offsets::ZeroPoints), read)
            }
            (true, Dtype::F32) if bits == 8 => {
                return Err(layer.refuse("8 bits, zero points and float32 scales"));
            }
            // A zero point times such a scale is not exact. So it is subtracted here, and the code takes a bit more.
            (true, Dtype::F32) => {
                let (centre, groups) = (1 << bits, groups.clone());
                Weights::new(
                    layer.shape(),
                    encoding(bits + 1, Offsets::Centre(centre)),
                    move |output, row| {
                        read(output, row);
                        for (input, code) in row.bytes.iter_mut().enumerate() {
                            let own = groups
                                .as_ref()
                                .map_or(input / group, |groups| groups[input] as usize);
                            *code = *code + centre - row.offsets[own] as u8;
                        }
                    },
                )
            }
        };
        Ok(Weights { groups, ..weights })
    }
}
