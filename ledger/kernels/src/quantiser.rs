//! Rounds values as other programs' quantisers do, for `explain`. This is no part of the versioned arithmetic.
//!
//! Each formula keeps the order of operations of its usual implementation. Many bfloat16 weights fall exactly between
//! two levels, and another order would round them the other way.

use std::sync::{Arc, OnceLock};

use crate::{Dtype, Encoding, StoredRow, Weights};

/// The levels of QLoRA's 4-bit normal float (arXiv 2305.14314, appendix E).
#[rustfmt::skip]
const NORMAL_FLOAT_LEVELS: [f32; 16] = [
    -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5, -0.284_441_38, -0.184_773_43, -0.091_050_036, 0.0,
    0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24, 0.440_709_83, 0.562_617, 0.722_956_84, 1.0,
];

/// A way to round values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantiser {
    /// To which levels.
    pub grid: Grid,
    /// Which values share a scale.
    pub grouping: Grouping,
}

/// The levels that a group's values may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grid {
    /// Integers of this many bits, whose largest stands for the largest magnitude.
    Symmetric(u8),
    /// Unsigned integers from the least value to the greatest, with an integer for zero.
    ZeroPoint(u8),
    /// The same, with an offset in place of that integer.
    Offset(u8),
    /// ggml's Q4_0, Q5_0 or Q8_0.
    Ggml(u8),
    /// FP8 with 3 bits of mantissa.
    E4m3,
    /// FP8 with 2.
    E5m2,
    /// FP4, with a power of two for a scale.
    Mxfp4,
    /// QLoRA's NF4.
    NormalFloat,
    /// A float of 16 bits.
    Half(Dtype),
}

/// Which values share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// There is no scale. Only a grid of floats can do without.
    Unscaled,
    /// Each run of this many in a row.
    Of(usize),
    /// A row.
    Row,
    /// A whole matrix.
    Tensor,
}

/// The least and the greatest of some values.
#[derive(Clone, Copy)]
struct Extent {
    low: f32,
    high: f32,
}

impl Extent {
    fn of(values: &[f32]) -> Self {
        let (mut low, mut high) = (f32::INFINITY, f32::NEG_INFINITY);
        for &value in values {
            low = if value < low { value } else { low };
            high = if value > high { value } else { high };
        }
        Self { low, high }
    }

    fn magnitude(self) -> f32 {
        self.high.max(-self.low)
    }
}

/// The nearest integer, with ties to even. Unlike the library's, this is vectorised on every processor.
fn nearest(value: f32) -> f32 {
    const LEAVES_NO_FRACTION: f32 = 12_582_912.0;
    (value + LEAVES_NO_FRACTION) - LEAVES_NO_FRACTION
}

/// The greatest power of two that is no greater than this positive value.
fn power_of_two(value: f32) -> f32 {
    f32::from_bits(value.to_bits() & 0x7f80_0000)
}

/// A format of few bits.
struct SmallFloat {
    /// The levels between one power of two and the next.
    steps: f32,
    least_normal: f32,
    largest: f32,
}

const E4M3: SmallFloat = SmallFloat {
    steps: 8.0,
    least_normal: 1.0 / 64.0,
    largest: 448.0,
};
const E5M2: SmallFloat = SmallFloat {
    steps: 4.0,
    least_normal: 1.0 / 16_384.0,
    largest: 57_344.0,
};
const E2M1: SmallFloat = SmallFloat {
    steps: 2.0,
    least_normal: 1.0,
    largest: 6.0,
};

impl SmallFloat {
    fn round(&self, values: &mut [f32], scale: f32) {
        for value in values {
            let scaled = (*value / scale).clamp(-self.largest, self.largest);
            let step = power_of_two(scaled.abs().max(self.least_normal)) / self.steps;
            *value = nearest(scaled / step) * step * scale;
        }
    }
}

impl Grid {
    /// Rounds a group, whose scale follows from `extent`.
    fn round(self, values: &mut [f32], extent: Option<Extent>) {
        let Extent { low, high } = extent.unwrap_or_else(|| Extent::of(values));
        let magnitude = Extent { low, high }.magnitude();
        let scale_for = |format: &SmallFloat| extent.map_or(1.0, |_| magnitude / format.largest);
        let levels = |bits: u8| f32::from((1u16 << bits) - 1);
        match self {
            _ if magnitude == 0.0 => {}
            Self::ZeroPoint(_) | Self::Offset(_) if low == high => {}
            Self::Symmetric(bits) => {
                let step = magnitude / levels(bits - 1);
                map(values, |value| nearest(value / step) * step);
            }
            Self::ZeroPoint(bits) => {
                let (top, step) = (levels(bits), (high - low) / levels(bits));
                let zero = nearest(-low / step);
                map(values, |value| {
                    ((nearest(value / step) + zero).clamp(0.0, top) - zero) * step
                });
            }
            Self::Offset(bits) => {
                let step = (high - low) / levels(bits);
                map(values, |value| nearest((value - low) / step) * step + low);
            }
            Self::Ggml(bits) => round_as_ggml(values, bits, magnitude),
            Self::E4m3 => E4M3.round(values, scale_for(&E4M3)),
            Self::E5m2 => E5M2.round(values, scale_for(&E5M2)),
            Self::Mxfp4 => E2M1.round(values, power_of_two(magnitude) / power_of_two(E2M1.largest)),
            Self::NormalFloat => map(values, |value| normal_float(value / magnitude) * magnitude),
            Self::Half(dtype) => map(values, |value| dtype.round(value)),
        }
    }
}

fn map(values: &mut [f32], change: impl Fn(f32) -> f32) {
    for value in values {
        *value = change(*value);
    }
}

fn normal_float(value: f32) -> f32 {
    let mut level = NORMAL_FLOAT_LEVELS[0];
    for pair in NORMAL_FLOAT_LEVELS.windows(2) {
        if value > (pair[0] + pair[1]) / 2.0 {
            level = pair[1];
        }
    }
    level
}

/// ggml multiplies by the inverse of the scale, and stores the scale in float16. Below 8 bits, the value of greatest
/// magnitude takes the most negative level.
fn round_as_ggml(values: &mut [f32], bits: u8, magnitude: f32) {
    let middle = f32::from(1u16 << (bits - 1));
    if bits == 8 {
        let step = magnitude / (middle - 1.0);
        let (inverse, stored) = (1.0 / step, Dtype::F16.round(step));
        return map(values, |value| (value * inverse).round() * stored);
    }
    let extreme = values.iter().find(|value| value.abs() == magnitude);
    let step = extreme.unwrap_or(&magnitude) / -middle;
    let (inverse, stored) = (1.0 / step, Dtype::F16.round(step));
    map(values, |value| {
        let code = (value * inverse + (middle + 0.5)) as u8;
        (f32::from(code).min(2.0 * middle - 1.0) - middle) * stored
    });
}

impl Quantiser {
    /// Rounds one row. With [`Grouping::Tensor`], the row is taken for the whole.
    pub fn round(self, row: &mut [f32]) {
        match self.grouping {
            Grouping::Unscaled => self.grid.round(row, None),
            Grouping::Row | Grouping::Tensor => self.grid.round(row, Some(Extent::of(row))),
            Grouping::Of(length) => {
                for group in row.chunks_mut(length) {
                    self.grid.round(group, Some(Extent::of(group)));
                }
            }
        }
    }

    /// The same matrix, with each weight rounded as it is read.
    pub fn weights<'a>(self, weights: Weights<'a>) -> Weights<'a> {
        let (shape, release) = (
            [weights.outputs, weights.inputs],
            Arc::clone(&weights.release),
        );
        let whole = OnceLock::new();
        let read = move |output, row: &mut StoredRow| {
            let mut values = weights.values(output);
            if self.grouping == Grouping::Tensor {
                let extent = whole.get_or_init(|| extent_of_matrix(&weights));
                self.grid.round(&mut values, Some(*extent));
            } else {
                self.round(&mut values);
            }
            for (bytes, value) in row.bytes.as_chunks_mut().0.iter_mut().zip(values) {
                *bytes = value.to_le_bytes();
            }
        };
        Weights {
            release,
            ..Weights::new(shape, Encoding::Plain(Dtype::F32), read)
        }
    }
}

fn extent_of_matrix(weights: &Weights<'_>) -> Extent {
    let mut ends = Vec::new();
    for output in 0..weights.outputs {
        let Extent { low, high } = Extent::of(&weights.values(output));
        ends.extend([low, high]);
    }
    Extent::of(&ends)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounded<const N: usize>(grid: Grid, grouping: Grouping, mut row: [f32; N]) -> [f32; N] {
        Quantiser { grid, grouping }.round(&mut row);
        row
    }

    #[test]
    fn integers_take_the_nearest_level_of_their_group_with_ties_to_even() {
        let row = [7.0, 2.5, -3.5, 0.0, 14.0, 3.0, 0.0, 0.0];
        assert_eq!(
            rounded(Grid::Symmetric(4), Grouping::Of(2), row),
            [7.0, 2.0, -3.5, 0.0, 14.0, 4.0, 0.0, 0.0]
        );
        let row = [-0.75, 0.5, 2.25];
        assert_eq!(
            rounded(Grid::Offset(2), Grouping::Row, row),
            [-0.75, 0.25, 2.25]
        );
        assert_eq!(
            rounded(Grid::ZeroPoint(2), Grouping::Row, row),
            [-1.0, 0.0, 2.0]
        );
    }

    #[test]
    fn small_floats_saturate_and_keep_their_subnormals() {
        let row = [1.06, 1.07, 17.0, 500.0, -0.003, 0.0009];
        assert_eq!(
            rounded(Grid::E4m3, Grouping::Unscaled, row),
            [1.0, 1.125, 16.0, 448.0, -0.00390625, 0.0]
        );
        assert_eq!(
            rounded(Grid::Mxfp4, Grouping::Of(4), [15.0, 5.0, 0.6, -2.9]),
            [12.0, 4.0, 1.0, -3.0]
        );
    }

    #[test]
    fn ggml_gives_its_extreme_value_the_lowest_level() {
        assert_eq!(
            rounded(Grid::Ggml(4), Grouping::Row, [8.0, -8.0, 2.5, -2.5]),
            [8.0, -7.0, 2.0, -3.0]
        );
    }
}
