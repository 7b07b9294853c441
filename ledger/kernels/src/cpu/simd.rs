//! The instruction sets, and the few vector operations that a matrix product needs.
//!
//! Every other kernel is plain Rust, which the compiler vectorises once for each set.

use crate::half::{widen_bf16, widen_f16};
use crate::math::{Fma, Software};

/// The bits of an `f16` that an FP8 code fills, once it is sign-extended and shifted up by 7.
pub const E4M3_IN_F16: u16 = 0xbf80;

/// An instruction set. None changes a bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// x86 with 512-bit vectors.
    Avx512,
    /// x86 with 256-bit vectors, FMA and F16C.
    Avx2,
    /// 64-bit Arm.
    Neon,
    /// Any processor, with FMA in software.
    Portable,
}

impl Isa {
    /// Those that this processor has, fastest first. The last is [`Self::Portable`].
    pub fn available() -> Vec<Self> {
        let mut sets = Vec::new();
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
        {
            sets.extend(is_x86_feature_detected!("avx512f").then_some(Self::Avx512));
            sets.push(Self::Avx2);
        }
        sets.extend(cfg!(target_arch = "aarch64").then_some(Self::Neon));
        sets.push(Self::Portable);
        sets
    }

    /// Its name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
            Self::Neon => "neon",
            Self::Portable => "portable",
        }
    }
}

/// An instruction set that this processor is known to have.
#[derive(Clone, Copy)]
pub struct Detected(Isa);

impl Detected {
    pub fn new(isa: Isa) -> Option<Self> {
        Isa::available().contains(&isa).then_some(Self(isa))
    }

    pub fn best() -> Self {
        Self(Isa::available()[0])
    }

    /// Whether its [`Simd::IS_NATIVE`] holds.
    pub fn has_vectors(self) -> bool {
        self.0 != Isa::Portable
    }

    pub fn isa(self) -> Isa {
        self.0
    }
}

/// Vectors of `f32`. The unsafe methods need valid pointers, aligned for `f32`, to as many values as they move.
pub trait Simd: Fma {
    type Vector: Copy;
    /// A 32-bit integer for each value of a vector.
    type Words: Copy;
    /// Whether the processor itself has these operations.
    const IS_NATIVE: bool = true;
    /// Values in a vector.
    const WIDTH: usize;
    /// The most rows whose sums fit in registers, at two vectors a row.
    const ROWS: usize;

    fn splat(value: f32) -> Self::Vector;
    fn add(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul_add(a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    unsafe fn load(from: *const f32) -> Self::Vector;
    unsafe fn store(to: *mut f32, vector: Self::Vector);
    unsafe fn load_f16(from: *const u16) -> Self::Vector;
    /// The low halves of `WIDTH` words as `bfloat16`, then their high halves.
    unsafe fn load_bf16(from: *const u32) -> [Self::Vector; 2];
    fn mul(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn div(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn splat_word(word: u32) -> Self::Words;
    fn shift_left(words: Self::Words, by: usize) -> Self::Words;
    fn shift_right(words: Self::Words, by: usize) -> Self::Words;
    fn and(words: Self::Words, mask: u32) -> Self::Words;
    fn or(a: Self::Words, b: Self::Words) -> Self::Words;
    fn at_least(words: Self::Words, least: u32) -> Self::Words;
    /// The values of signed integers.
    fn to_float(words: Self::Words) -> Self::Vector;
    fn from_bits(words: Self::Words) -> Self::Vector;
    /// The value of the four bits from bit `4 * index` of each word.
    #[inline(always)]
    fn nibble(words: Self::Words, index: usize) -> Self::Vector {
        Self::to_float(Self::and(Self::shift_right(words, 4 * index), 15))
    }
    /// The entry of `table` that those four bits name.
    fn look_up(table: &[i8; 16], words: Self::Words, index: usize) -> Self::Vector;
    unsafe fn load_words(from: *const u8) -> Self::Words;
    unsafe fn load_u8(from: *const u8) -> Self::Words;
    unsafe fn load_i8(from: *const u8) -> Self::Words;
    unsafe fn load_u16(from: *const u8) -> Self::Words;
    /// FP8 codes, each read as the upper bits of an `f16`.
    unsafe fn load_e4m3(from: *const u8) -> Self::Vector;
    /// A hint, for which any address will do.
    fn prefetch(_address: *const f32) {}
    /// The same, for what is needed thousands of cycles from now.
    fn prefetch_far(_address: *const u8) {}
}

pub type Portable = Software;

impl Simd for Portable {
    type Vector = [f32; 4];
    type Words = [u32; 4];
    const IS_NATIVE: bool = false;
    const WIDTH: usize = 4;
    const ROWS: usize = 2;

    #[inline(always)]
    fn splat(value: f32) -> [f32; 4] {
        [value; 4]
    }

    #[inline(always)]
    fn add(a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        std::array::from_fn(|lane| a[lane] + b[lane])
    }

    #[inline(always)]
    fn mul_add(a: [f32; 4], b: [f32; 4], c: [f32; 4]) -> [f32; 4] {
        std::array::from_fn(|lane| Self::fma(a[lane], b[lane], c[lane]))
    }

    #[inline(always)]
    fn mul(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        std::array::from_fn(|lane| a[lane] * b[lane])
    }

    #[inline(always)]
    fn div(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        std::array::from_fn(|lane| a[lane] / b[lane])
    }

    #[inline(always)]
    fn splat_word(word: u32) -> Self::Words {
        [word; 4]
    }

    #[inline(always)]
    fn shift_left(words: Self::Words, by: usize) -> Self::Words {
        words.map(|word| word << by)
    }

    #[inline(always)]
    fn shift_right(words: Self::Words, by: usize) -> Self::Words {
        words.map(|word| word >> by)
    }

    #[inline(always)]
    fn and(words: Self::Words, mask: u32) -> Self::Words {
        words.map(|word| word & mask)
    }

    #[inline(always)]
    fn or(a: Self::Words, b: Self::Words) -> Self::Words {
        std::array::from_fn(|lane| a[lane] | b[lane])
    }

    #[inline(always)]
    fn at_least(words: Self::Words, least: u32) -> Self::Words {
        words.map(|word| word.max(least))
    }

    #[inline(always)]
    fn to_float(words: Self::Words) -> Self::Vector {
        words.map(|word| word as i32 as f32)
    }

    #[inline(always)]
    fn from_bits(words: Self::Words) -> Self::Vector {
        words.map(f32::from_bits)
    }

    #[inline(always)]
    fn look_up(table: &[i8; 16], words: Self::Words, index: usize) -> Self::Vector {
        words.map(|word| table[word as usize >> (4 * index) & 15].into())
    }

    #[inline(always)]
    unsafe fn load_words(from: *const u8) -> Self::Words {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<[u32; 4]>().read() }
    }

    #[inline(always)]
    unsafe fn load_u8(from: *const u8) -> Self::Words {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<[u8; 4]>().read().map(u32::from) }
    }

    #[inline(always)]
    unsafe fn load_i8(from: *const u8) -> Self::Words {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<[i8; 4]>().read().map(|byte| byte as u32) }
    }

    #[inline(always)]
    unsafe fn load_u16(from: *const u8) -> Self::Words {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<[u16; 4]>().read().map(u32::from) }
    }

    #[inline(always)]
    unsafe fn load_e4m3(from: *const u8) -> Self::Vector {
        // SAFETY: the caller's promise.
        unsafe {
            from.cast::<[i8; 4]>()
                .read()
                .map(|code| widen_f16((code as u16) << 7 & E4M3_IN_F16))
        }
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> [f32; 4] {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<[f32; 4]>().read() }
    }

    #[inline(always)]
    unsafe fn store(to: *mut f32, vector: [f32; 4]) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<[f32; 4]>().write(vector) }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u16) -> [f32; 4] {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<[u16; 4]>().read() }.map(widen_f16)
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u32) -> [[f32; 4]; 2] {
        // SAFETY: the caller's promise.
        let words = unsafe { from.cast::<[u32; 4]>().read() };
        [
            words.map(|word| widen_bf16(word as u16)),
            words.map(|word| widen_bf16((word >> 16) as u16)),
        ]
    }
}
