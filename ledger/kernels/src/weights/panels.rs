//! How a quantised matrix is held, on a processor and on a GPU alike.
//!
//! A panel has [`PANEL`] outputs. Everything in it is stored output beside output, so that a vector or a warp loads
//! one item for all of them at once: first the factors, then the scales, the offsets and the codes.
//!
//! Codes of 8 bits are bytes, input after input. Shorter ones lie in 32-bit words, lowest bits first, in units of 32
//! inputs. A unit has the words of its codes' low 4 or 2 bits, then those of any bits above them.

use super::{Codes, Format, Offsets, Scales, StoredRow, Weights};
use crate::rows::BLOCK;

/// Outputs in a panel.
pub const PANEL: usize = 32;
/// Inputs in a unit of codes.
pub const UNIT: usize = 32;
/// The bytes of one word for each output.
pub const WORD_ROW: usize = 4 * PANEL;
const CACHE_LINE: usize = 64;

/// Where each part of a panel starts, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub format: Format,
    pub inputs: usize,
    pub scales: usize,
    pub offsets: usize,
    pub codes: usize,
    pub panel_bytes: usize,
}

/// How many of a code's bits are in a unit's first words.
pub const fn low_bits(bits: usize) -> usize {
    if bits < 4 { 2 } else { 4 }
}

/// Joins `BITS` bits of each of eight codes, which are the bytes of `codes`.
#[inline(always)]
fn squeeze<const BITS: usize>(codes: u64) -> u32 {
    let field = |bits: usize, every: u64| ((1 << bits) - 1) * every;
    let ones = codes & field(BITS, 0x0101_0101_0101_0101);
    let twos = (ones | ones >> (8 - BITS)) & field(2 * BITS, 0x0001_0001_0001_0001);
    let fours = (twos | twos >> (16 - 2 * BITS)) & field(4 * BITS, 0x0000_0001_0000_0001);
    ((fours | fours >> (32 - 4 * BITS)) & field(8 * BITS, 1)) as u32
}

impl Layout {
    pub fn new(format: Format, inputs: usize) -> Self {
        assert!(inputs.is_multiple_of(Format::STEP) && format.group.is_multiple_of(Format::STEP));
        let groups = inputs.div_ceil(format.group);
        let scales = match format.scales {
            Scales::Relative => inputs.div_ceil(BLOCK) * 2 * PANEL * size_of::<u16>(),
            _ => 0,
        };
        let offsets = scales + groups * PANEL * format.scales.bytes();
        let codes =
            (offsets + groups * PANEL * format.offsets.bytes()).next_multiple_of(CACHE_LINE);
        Self {
            format,
            inputs,
            scales,
            offsets,
            codes,
            panel_bytes: codes + inputs.div_ceil(UNIT) * format.codes.bits() * WORD_ROW,
        }
    }

    /// The layout of `weights`, whose groups are checked here, since the kernels trust them.
    pub fn of(weights: &Weights<'_>, format: Format) -> Self {
        if let Some(groups) = &weights.groups {
            let count = weights.inputs.div_ceil(format.group);
            assert!(
                groups.len() == weights.inputs
                    && groups.iter().all(|&group| (group as usize) < count)
            );
        }
        assert!(format.offsets == Offsets::None || matches!(format.codes, Codes::Unsigned(_)));
        assert!(format.offsets != Offsets::RelativeMinimums || format.scales == Scales::Relative);
        Self::new(format, weights.inputs)
    }

    /// Writes panel number `index` of `weights` into `panel`, which holds zeros.
    pub fn pack(&self, weights: &Weights<'_>, index: usize, panel: &mut [u8]) {
        let mut row = weights.blank_row();
        for (lane, output) in (index * PANEL..weights.outputs).take(PANEL).enumerate() {
            (weights.read)(output, &mut row);
            if self.format.scales == Scales::Relative {
                let factors = row.factors.as_flattened().iter().map(|&bits| bits.into());
                put(panel, 2, lane, factors);
            }
            put(
                &mut panel[self.scales..],
                self.format.scales.bytes(),
                lane,
                row.scales.iter().copied(),
            );
            put(
                &mut panel[self.offsets..],
                self.format.offsets.bytes(),
                lane,
                row.offsets.iter().copied(),
            );
            let codes = &mut panel[self.codes..];
            match self.format.codes.bits() {
                2 => put_words::<2, 0>(codes, lane, &row.bytes),
                3 => put_words::<2, 1>(codes, lane, &row.bytes),
                4 => put_words::<4, 0>(codes, lane, &row.bytes),
                5 => put_words::<4, 1>(codes, lane, &row.bytes),
                6 => put_words::<4, 2>(codes, lane, &row.bytes),
                _ => put(codes, 1, lane, row.bytes.iter().map(|&code| code.into())),
            }
        }
    }

    /// The row that [`Self::pack`] put in this lane.
    pub fn unpack(&self, panel: &[u8], lane: usize) -> StoredRow {
        let get = |start: usize, bytes: usize, index: usize| {
            let mut word = [0; 4];
            word[..bytes]
                .copy_from_slice(&panel[start + (index * PANEL + lane) * bytes..][..bytes]);
            u32::from_le_bytes(word)
        };
        let mut row = self.format.blank_row(self.inputs);
        if self.format.scales == Scales::Relative {
            for (index, factor) in row.factors.as_flattened_mut().iter_mut().enumerate() {
                *factor = get(0, 2, index) as u16;
            }
        }
        for group in 0..row.scales.len() {
            row.scales[group] = get(self.scales, self.format.scales.bytes(), group);
            row.offsets[group] = get(self.offsets, self.format.offsets.bytes(), group);
        }
        let bits = self.format.codes.bits();
        let low = low_bits(bits);
        for (input, code) in row.bytes.iter_mut().enumerate() {
            let field = |first_word: usize, width: usize| {
                let place = input % UNIT * width;
                let word = get(self.codes, 4, input / UNIT * bits + first_word + place / 32);
                word >> (place % 32) & ((1 << width) - 1)
            };
            *code = match bits {
                8 => get(self.codes, 1, input),
                2 | 4 => field(0, low),
                _ => field(0, low) | field(low, bits - low) << low,
            } as u8;
        }
        row
    }
}

/// Writes the low `bytes` of each value into one lane.
#[inline(always)]
fn put(part: &mut [u8], bytes: usize, lane: usize, values: impl Iterator<Item = u32>) {
    #[inline(always)]
    fn put_sized<const BYTES: usize>(
        part: &mut [u8],
        lane: usize,
        values: impl Iterator<Item = u32>,
    ) {
        let rows = part.as_chunks_mut::<BYTES>().0.as_chunks_mut::<PANEL>().0;
        for (row, value) in rows.iter_mut().zip(values) {
            row[lane].copy_from_slice(&value.to_le_bytes()[..BYTES]);
        }
    }
    match bytes {
        1 => put_sized::<1>(part, lane, values),
        2 => put_sized::<2>(part, lane, values),
        4 => put_sized::<4>(part, lane, values),
        _ => {}
    }
}

/// Writes codes of `LOW + HIGH` bits into one lane.
fn put_words<const LOW: usize, const HIGH: usize>(part: &mut [u8], lane: usize, codes: &[u8]) {
    for (unit, codes) in part
        .chunks_exact_mut((LOW + HIGH) * WORD_ROW)
        .zip(codes.chunks(UNIT))
    {
        let mut words = [0; 6];
        for (step, &eight) in codes.as_chunks::<8>().0.iter().enumerate() {
            let eight = u64::from_le_bytes(eight);
            words[step * LOW / 4] |= squeeze::<LOW>(eight) << (step * LOW % 4 * 8);
            if HIGH > 0 {
                words[LOW + step * HIGH / 4] |=
                    squeeze::<HIGH>(eight >> LOW) << (step * HIGH % 4 * 8);
            }
        }
        put(unit, 4, lane, words.into_iter());
    }
}
