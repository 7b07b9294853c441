//! The quantised tensor types of GGUF files. Each is a run of blocks of one size.

use super::{Codes, Encoding, Format, Offsets, Scales, Weights};
use crate::Dtype;

/// One type of block.
pub struct BlockType {
    /// Its number in a GGUF file.
    pub id: u32,
    /// Its name in llama.cpp.
    pub name: &'static str,
    /// The weights in a block.
    pub weights: usize,
    /// The size of a block.
    pub bytes: usize,
    pub(crate) format: Format,
    unpack: fn(&[u8], Block<'_>),
}

/// One block's part of a [`super::StoredRow`].
struct Block<'a> {
    codes: &'a mut [u8],
    scales: &'a mut [u32],
    offsets: &'a mut [u32],
    factors: &'a mut [u16; 2],
}

/// A type of 32 weights that are one group.
const fn small(
    id: u32,
    name: &'static str,
    bytes: usize,
    codes: Codes,
    offsets: Offsets,
    unpack: fn(&[u8], Block<'_>),
) -> BlockType {
    let scales = match codes {
        Codes::E2m1 => Scales::PowerOfTwo,
        _ => Scales::Float(Dtype::F16),
    };
    let format = Format {
        codes,
        group: 32,
        scales,
        offsets,
    };
    BlockType {
        id,
        name,
        weights: 32,
        bytes,
        format,
        unpack,
    }
}

/// A type of 256 weights, whose groups' scales are relative to the block's.
const fn large(
    id: u32,
    name: &'static str,
    bytes: usize,
    codes: Codes,
    group: usize,
    offsets: Offsets,
    unpack: fn(&[u8], Block<'_>),
) -> BlockType {
    let format = Format {
        codes,
        group,
        scales: Scales::Relative,
        offsets,
    };
    BlockType {
        id,
        name,
        weights: 256,
        bytes,
        format,
        unpack,
    }
}

/// Every type that is read.
#[rustfmt::skip]
pub static TYPES: [BlockType; 13] = [
    small(2, "Q4_0", 18, Codes::Unsigned(4), Offsets::Centre(8), q4_0),
    small(3, "Q4_1", 20, Codes::Unsigned(4), Offsets::Minimums, q4_1),
    small(6, "Q5_0", 22, Codes::Unsigned(5), Offsets::Centre(16), q5_0),
    small(7, "Q5_1", 24, Codes::Unsigned(5), Offsets::Minimums, q5_1),
    small(8, "Q8_0", 34, Codes::Signed, Offsets::None, q8_0),
    large(10, "Q2_K", 84, Codes::Unsigned(2), 16, Offsets::RelativeMinimums, q2_k),
    large(11, "Q3_K", 110, Codes::Unsigned(3), 16, Offsets::Centre(4), q3_k),
    large(12, "Q4_K", 144, Codes::Unsigned(4), 32, Offsets::RelativeMinimums, q4_k),
    large(13, "Q5_K", 176, Codes::Unsigned(5), 32, Offsets::RelativeMinimums, q5_k),
    large(14, "Q6_K", 210, Codes::Unsigned(6), 16, Offsets::Centre(32), q6_k),
    small(20, "IQ4_NL", 18, Codes::NonLinear, Offsets::None, q4_0),
    large(23, "IQ4_XS", 136, Codes::NonLinear, 32, Offsets::None, iq4_xs),
    small(39, "MXFP4", 17, Codes::E2m1, Offsets::None, mxfp4),
];

impl BlockType {
    /// The matrix in `bytes`. A row is a whole number of blocks.
    pub fn matrix<'a>(&'a self, [outputs, inputs]: [usize; 2], bytes: &'a [u8]) -> Weights<'a> {
        let row_bytes = inputs / self.weights * self.bytes;
        assert!(inputs.is_multiple_of(self.weights) && bytes.len() == outputs * row_bytes);
        let groups = self.weights / self.format.group;
        Weights::new(
            [outputs, inputs],
            Encoding::Quantised(self.format),
            move |output, row| {
                let blocks = bytes[output * row_bytes..][..row_bytes].chunks_exact(self.bytes);
                for (index, stored) in blocks.enumerate() {
                    let block = Block {
                        codes: &mut row.bytes[index * self.weights..][..self.weights],
                        scales: &mut row.scales[index * groups..][..groups],
                        offsets: &mut row.offsets[index * groups..][..groups],
                        factors: &mut row.factors[index * self.weights / 256],
                    };
                    (self.unpack)(stored, block);
                }
            },
        )
    }
}

fn half(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

/// Sets `BITS` bits of each code, from bit `place` up. Each run of `RUN` bytes holds the next `RUN` codes' bits in its
/// lowest bits, the following codes' above them, and so on.
#[inline(always)]
fn spread<const BITS: usize, const RUN: usize>(bytes: &[u8], place: usize, codes: &mut [u8]) {
    let (runs, per_byte) = (bytes.as_chunks::<RUN>().0, 8 / BITS);
    for (index, codes) in codes.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
        let (run, shift) = (runs[index / per_byte], index % per_byte * BITS);
        for (code, byte) in codes.iter_mut().zip(run) {
            let below = *code & ((1 << place) - 1);
            *code = below | (byte >> shift & ((1 << BITS) - 1)) << place;
        }
    }
}

fn q4_0(bytes: &[u8], block: Block<'_>) {
    block.scales[0] = half(bytes, 0).into();
    spread::<4, 16>(&bytes[2..], 0, block.codes);
}

fn q4_1(bytes: &[u8], block: Block<'_>) {
    (block.scales[0], block.offsets[0]) = (half(bytes, 0).into(), half(bytes, 2).into());
    spread::<4, 16>(&bytes[4..], 0, block.codes);
}

fn q5_0(bytes: &[u8], block: Block<'_>) {
    block.scales[0] = half(bytes, 0).into();
    spread::<4, 16>(&bytes[6..], 0, block.codes);
    spread::<1, 1>(&bytes[2..6], 4, block.codes);
}

fn q5_1(bytes: &[u8], block: Block<'_>) {
    (block.scales[0], block.offsets[0]) = (half(bytes, 0).into(), half(bytes, 2).into());
    spread::<4, 16>(&bytes[8..], 0, block.codes);
    spread::<1, 1>(&bytes[4..8], 4, block.codes);
}

fn q8_0(bytes: &[u8], block: Block<'_>) {
    block.scales[0] = half(bytes, 0).into();
    block.codes.copy_from_slice(&bytes[2..]);
}

fn mxfp4(bytes: &[u8], block: Block<'_>) {
    block.scales[0] = bytes[0].into();
    spread::<4, 16>(&bytes[1..], 0, block.codes);
}

fn q2_k(bytes: &[u8], block: Block<'_>) {
    *block.factors = [half(bytes, 80), half(bytes, 82)];
    for (group, &byte) in bytes[..16].iter().enumerate() {
        (block.scales[group], block.offsets[group]) = ((byte & 15).into(), (byte >> 4).into());
    }
    spread::<2, 32>(&bytes[16..80], 0, block.codes);
}

/// Scales of 6 bits, of which 32 stands for zero.
fn set_centred_scales(six_bits: &[u8], scales: &mut [u32]) {
    for (scale, stored) in scales.iter_mut().zip(six_bits) {
        *scale = stored.wrapping_sub(32).into();
    }
}

fn q3_k(bytes: &[u8], block: Block<'_>) {
    block.factors[0] = half(bytes, 108);
    let mut scales = [0; 16];
    spread::<4, 8>(&bytes[96..104], 0, &mut scales);
    spread::<2, 4>(&bytes[104..108], 4, &mut scales);
    set_centred_scales(&scales, block.scales);
    spread::<2, 32>(&bytes[32..96], 0, block.codes);
    spread::<1, 32>(&bytes[..32], 2, block.codes);
}

/// The first 16 bytes of Q4_K and Q5_K: two factors, then eight scales and eight minimums of 6 bits.
fn set_scales_and_minimums(bytes: &[u8], block: &mut Block<'_>) {
    *block.factors = [half(bytes, 0), half(bytes, 2)];
    for group in 0..4 {
        let [scale, minimum, low] = [4, 8, 12].map(|start| u32::from(bytes[start + group]));
        (block.scales[group], block.offsets[group]) = (scale & 63, minimum & 63);
        block.scales[group + 4] = low & 15 | (scale >> 6) << 4;
        block.offsets[group + 4] = low >> 4 | (minimum >> 6) << 4;
    }
}

fn q4_k(bytes: &[u8], mut block: Block<'_>) {
    set_scales_and_minimums(bytes, &mut block);
    spread::<4, 32>(&bytes[16..], 0, block.codes);
}

fn q5_k(bytes: &[u8], mut block: Block<'_>) {
    set_scales_and_minimums(bytes, &mut block);
    spread::<4, 32>(&bytes[48..], 0, block.codes);
    spread::<1, 32>(&bytes[16..48], 4, block.codes);
}

fn q6_k(bytes: &[u8], block: Block<'_>) {
    block.factors[0] = half(bytes, 208);
    for (scale, &stored) in block.scales.iter_mut().zip(&bytes[192..208]) {
        *scale = stored.into();
    }
    spread::<4, 64>(&bytes[..128], 0, block.codes);
    spread::<2, 32>(&bytes[128..192], 4, block.codes);
}

fn iq4_xs(bytes: &[u8], block: Block<'_>) {
    block.factors[0] = half(bytes, 0);
    let mut scales = [0; 8];
    spread::<4, 1>(&bytes[4..8], 0, &mut scales);
    spread::<2, 1>(&bytes[2..4], 4, &mut scales);
    set_centred_scales(&scales, block.scales);
    spread::<4, 16>(&bytes[8..], 0, block.codes);
}
