//! Takes codes out of the layouts in which files pack them, one to a byte. Within a byte or a little-endian word, the
//! first code has the lowest bits.

/// Consecutive codes of 2, 4 or 8 bits.
pub fn unpack(packed: &[u8], bits: usize, out: &mut [u8]) {
    fn by_bytes<const PER_BYTE: usize>(packed: &[u8], out: &mut [u8]) {
        let bits = 8 / PER_BYTE;
        for (codes, byte) in out.as_chunks_mut::<PER_BYTE>().0.iter_mut().zip(packed) {
            *codes = std::array::from_fn(|place| byte >> (place * bits) & ((1 << bits) - 1));
        }
    }
    match bits {
        2 => by_bytes::<4>(packed, out),
        4 => by_bytes::<2>(packed, out),
        _ => out.copy_from_slice(&packed[..out.len()]),
    }
}

/// All the codes in one column of a matrix of 32-bit words.
pub fn unpack_down(words: &[u8], [column, columns]: [usize; 2], bits: usize, out: &mut [u8]) {
    let column: Vec<[u8; 4]> = words.as_chunks().0[column..]
        .iter()
        .step_by(columns)
        .copied()
        .collect();
    unpack(column.as_flattened(), bits, out);
}

/// The four bits from bit `shift` of each word in one column.
pub fn unpack_across(words: &[u8], [column, columns]: [usize; 2], shift: usize, out: &mut [u8]) {
    let bytes = words[4 * column + shift / 8..].iter().step_by(4 * columns);
    for (code, byte) in out.iter_mut().zip(bytes) {
        *code = byte >> (shift % 8) & 15;
    }
}

/// Scales of one byte, as a row holds them.
pub fn widen_bytes(bytes: &[u8], out: &mut [u32]) {
    for (wide, &byte) in out.iter_mut().zip(bytes) {
        *wide = byte.into();
    }
}

/// Whether any of these FP8 codes is NaN.
pub fn has_e4m3_nan(codes: &[u8]) -> bool {
    codes
        .iter()
        .fold(false, |found, code| found | (code & 0x7f == 0x7f))
}
