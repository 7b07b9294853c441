//! The one form that every quantised format takes: `weight = fma(code's value, group's scale, group's offset)`.

use super::StoredRow;
use crate::Dtype;
use crate::half::{widen_bf16, widen_f16};
use crate::math::{Fma, Software};
use crate::rows::BLOCK;

/// A kind of quantised matrix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Format {
    /// What a weight's code stands for.
    pub codes: Codes,
    /// The inputs that share a scale: a multiple of [`Self::STEP`]. A row's last group may be shorter.
    pub group: usize,
    /// How a group's scale is stored.
    pub scales: Scales,
    /// How a group's offset is stored. Only unsigned codes have one.
    pub offsets: Offsets,
}

/// What a weight's code stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codes {
    /// An integer of 2, 3, 4, 5, 6 or 8 bits.
    Unsigned(usize),
    /// An integer of 8 bits, in two's complement.
    Signed,
    /// FP8. Its two NaN codes are read as ±480, so a reader must look for them.
    E4m3,
    /// FP4: a sign bit over 0, ½, 1, 1½, 2, 3, 4 and 6.
    E2m1,
    /// The 16 levels of llama.cpp's IQ4 types.
    NonLinear,
}

/// How a group's scale is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scales {
    /// As a float.
    Float(Dtype),
    /// As a byte `s` that stands for 2^(s − 127), or for infinity if it is 255.
    PowerOfTwo,
    /// As FP8, divided by this number for the whole matrix.
    E4m3Over(f32),
    /// As a signed byte, times the first factor of its 256 inputs.
    Relative,
}

/// How a group's offset is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offsets {
    /// There is none.
    None,
    /// This code, a power of two, stands for zero in every group.
    Centre(u8),
    /// As the code that stands for zero, in a byte. The scales must have 16 bits, so that the offset is exact.
    ZeroPoints,
    /// As an `f16` to add.
    Minimums,
    /// As a byte, times the second factor of its 256 inputs, to subtract.
    RelativeMinimums,
}

/// Twice the values of FP4, so that they are integers.
pub(crate) const E2M1_DOUBLED: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
pub(crate) const NON_LINEAR: [i8; 16] = [
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113,
];
/// Read as the upper bits of an `f16`, an FP8 code gives its value divided by this.
pub(crate) const E4M3_UNIT: f32 = 256.0;
/// The bits of 2^-127, which is subnormal.
pub(crate) const SMALLEST_POWER_OF_TWO: u32 = 0x0040_0000;

/// The value of an FP8 code, but ±480 for NaN.
#[inline(always)]
fn widen_e4m3(code: u8) -> f32 {
    Codes::E4m3.value(code) * E4M3_UNIT
}

impl Codes {
    /// The size of a code.
    pub fn bits(self) -> usize {
        match self {
            Self::Unsigned(bits) => bits,
            Self::Signed | Self::E4m3 => 8,
            Self::E2m1 | Self::NonLinear => 4,
        }
    }

    /// A power of two that is moved from the codes' values to the scale, since they are quicker to widen without it.
    pub(crate) fn unit(self) -> f32 {
        match self {
            Self::E4m3 => E4M3_UNIT,
            Self::E2m1 => 0.5,
            _ => 1.0,
        }
    }

    /// What `code` stands for, in units of [`Self::unit`].
    #[inline(always)]
    fn value(self, code: u8) -> f32 {
        match self {
            Self::Unsigned(_) => f32::from(code),
            Self::Signed => f32::from(code as i8),
            Self::E4m3 => widen_f16(u16::from(code & 0x80) << 8 | u16::from(code & 0x7f) << 7),
            Self::E2m1 => f32::from(E2M1_DOUBLED[usize::from(code & 15)]),
            Self::NonLinear => f32::from(NON_LINEAR[usize::from(code & 15)]),
        }
    }
}

impl Scales {
    /// The size of one scale.
    pub fn bytes(self) -> usize {
        match self {
            Self::Float(dtype) => dtype.bytes(),
            Self::PowerOfTwo | Self::E4m3Over(_) | Self::Relative => 1,
        }
    }
}

impl Offsets {
    /// The size of one offset.
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::None | Self::Centre(_) => 0,
            Self::ZeroPoints | Self::RelativeMinimums => 1,
            Self::Minimums => 2,
        }
    }
}

impl Format {
    /// The inputs that a kernel decodes at a time.
    pub const STEP: usize = 8;

    /// A row of the right lengths.
    pub fn blank_row(self, inputs: usize) -> StoredRow {
        let groups = inputs.div_ceil(self.group);
        StoredRow {
            bytes: vec![0; inputs],
            scales: vec![0; groups],
            offsets: vec![0; groups],
            factors: vec![[0; 2]; inputs.div_ceil(BLOCK)],
        }
    }

    fn scale_and_offset(self, row: &StoredRow, group: usize) -> (f32, f32) {
        let factor = |which: usize| widen_f16(row.factors[group * self.group / BLOCK][which]);
        let bits = row.scales[group];
        let stored = match self.scales {
            Scales::Float(Dtype::F32) => f32::from_bits(bits),
            Scales::Float(Dtype::F16) => widen_f16(bits as u16),
            Scales::Float(Dtype::Bf16) => widen_bf16(bits as u16),
            Scales::PowerOfTwo => f32::from_bits((bits << 23).max(SMALLEST_POWER_OF_TWO)),
            Scales::E4m3Over(divisor) => widen_e4m3(bits as u8) / divisor,
            Scales::Relative => f32::from(bits as i8) * factor(0),
        };
        let scale = stored * self.codes.unit();
        let bits = row.offsets[group];
        let offset = match self.offsets {
            // Adding -0 changes no product.
            Offsets::None => -0.0,
            Offsets::Centre(code) => -f32::from(code) * scale,
            Offsets::ZeroPoints => -f32::from(bits as u8) * scale,
            Offsets::Minimums => widen_f16(bits as u16),
            Offsets::RelativeMinimums => -f32::from(bits as u8) * factor(1),
        };
        (scale, offset)
    }

    /// The definition of a quantised row's weights. `groups` names each input's group, if they are not in order.
    pub(crate) fn widen(self, row: &StoredRow, groups: Option<&[u32]>, out: &mut [f32]) {
        let run = if groups.is_some() { 1 } else { self.group };
        for (index, (out, codes)) in out.chunks_mut(run).zip(row.bytes.chunks(run)).enumerate() {
            let group = groups.map_or(index, |groups| groups[index] as usize);
            let (scale, offset) = self.scale_and_offset(row, group);
            for (out, &code) in out.iter_mut().zip(codes) {
                *out = Software::fma(self.codes.value(code), scale, offset);
            }
        }
    }
}
