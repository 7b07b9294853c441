//! AVX-512 and AVX2.

use std::arch::x86_64::*;

use super::simd::{E4M3_IN_F16, Simd};
use crate::math::Fma;

pub struct Avx512;

impl Avx512 {
    /// Compiles `kernel`, which must be inlined, with this set's instructions.
    #[target_feature(enable = "avx512f,avx2,fma,f16c")]
    pub fn enable<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
    }
}

impl Fma for Avx512 {
    #[inline(always)]
    fn fma(a: f32, b: f32, c: f32) -> f32 {
        a.mul_add(b, c)
    }
}

impl Simd for Avx512 {
    type Vector = __m512;
    type Words = __m512i;
    const WIDTH: usize = 16;
    const ROWS: usize = 12;

    #[inline(always)]
    fn splat(value: f32) -> __m512 {
        // SAFETY: the set is there.
        unsafe { _mm512_set1_ps(value) }
    }

    #[inline(always)]
    fn add(a: __m512, b: __m512) -> __m512 {
        // SAFETY: the set is there.
        unsafe { _mm512_add_ps(a, b) }
    }

    #[inline(always)]
    fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 {
        // SAFETY: the set is there.
        unsafe { _mm512_fmadd_ps(a, b, c) }
    }

    #[inline(always)]
    fn mul(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        // SAFETY: the set is there.
        unsafe { _mm512_mul_ps(a, b) }
    }

    #[inline(always)]
    fn div(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        // SAFETY: the set is there.
        unsafe { _mm512_div_ps(a, b) }
    }

    #[inline(always)]
    fn splat_word(word: u32) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { _mm512_set1_epi32(word as i32) }
    }

    #[inline(always)]
    fn shift_left(words: Self::Words, by: usize) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { _mm512_sll_epi32(words, _mm_cvtsi32_si128(by as i32)) }
    }

    #[inline(always)]
    fn shift_right(words: Self::Words, by: usize) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { _mm512_srl_epi32(words, _mm_cvtsi32_si128(by as i32)) }
    }

    #[inline(always)]
    fn and(words: Self::Words, mask: u32) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { _mm512_and_si512(words, Self::splat_word(mask)) }
    }

    #[inline(always)]
    fn or(a: Self::Words, b: Self::Words) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { _mm512_or_si512(a, b) }
    }

    #[inline(always)]
    fn at_least(words: Self::Words, least: u32) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { _mm512_max_epu32(words, Self::splat_word(least)) }
    }

    #[inline(always)]
    fn to_float(words: Self::Words) -> Self::Vector {
        // SAFETY: the set is there.
        unsafe { _mm512_cvtepi32_ps(words) }
    }

    #[inline(always)]
    fn from_bits(words: Self::Words) -> Self::Vector {
        // SAFETY: the set is there.
        unsafe { _mm512_castsi512_ps(words) }
    }

    #[inline(always)]
    fn nibble(words: Self::Words, index: usize) -> Self::Vector {
        Self::look_up(
            &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
            words,
            index,
        )
    }

    #[inline(always)]
    fn look_up(table: &[i8; 16], words: Self::Words, index: usize) -> Self::Vector {
        // SAFETY: the set is there.
        unsafe {
            let table = Self::to_float(Self::load_i8(table.as_ptr().cast()));
            _mm512_permutexvar_ps(Self::shift_right(words, 4 * index), table)
        }
    }

    #[inline(always)]
    unsafe fn load_words(from: *const u8) -> Self::Words {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { _mm512_loadu_si512(from.cast()) }
    }

    #[inline(always)]
    unsafe fn load_u8(from: *const u8) -> Self::Words {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { _mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_i8(from: *const u8) -> Self::Words {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { _mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_u16(from: *const u8) -> Self::Words {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_e4m3(from: *const u8) -> Self::Vector {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe {
            let shifted =
                _mm256_slli_epi16::<7>(_mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast())));
            _mm512_cvtph_ps(_mm256_and_si256(
                shifted,
                _mm256_set1_epi16(E4M3_IN_F16 as i16),
            ))
        }
    }

    #[inline(always)]
    fn prefetch_far(address: *const u8) {
        // SAFETY: a prefetch cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> __m512 {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { _mm512_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn store(to: *mut f32, vector: __m512) {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { _mm512_storeu_ps(to, vector) }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u16) -> __m512 {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u32) -> [__m512; 2] {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe {
            let words = _mm512_loadu_si512(from.cast());
            let high = _mm512_and_si512(words, _mm512_set1_epi32(!0xffff));
            [
                _mm512_castsi512_ps(_mm512_slli_epi32::<16>(words)),
                _mm512_castsi512_ps(high),
            ]
        }
    }

    #[inline(always)]
    fn prefetch(address: *const f32) {
        // SAFETY: a prefetch cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}

pub struct Avx2;

impl Avx2 {
    /// Compiles `kernel`, which must be inlined, with this set's instructions.
    #[target_feature(enable = "avx2,fma,f16c")]
    pub fn enable<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
    }
}

impl Fma for Avx2 {
    #[inline(always)]
    fn fma(a: f32, b: f32, c: f32) -> f32 {
        a.mul_add(b, c)
    }
}

impl Simd for Avx2 {
    type Vector = __m256;
    type Words = __m256i;
    const WIDTH: usize = 8;
    const ROWS: usize = 6;

    #[inline(always)]
    fn splat(value: f32) -> __m256 {
        // SAFETY: the set is there.
        unsafe { _mm256_set1_ps(value) }
    }

    #[inline(always)]
    fn add(a: __m256, b: __m256) -> __m256 {
        // SAFETY: the set is there.
        unsafe { _mm256_add_ps(a, b) }
    }

    #[inline(always)]
    fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 {
        // SAFETY: the set is there.
        unsafe { _mm256_fmadd_ps(a, b, c) }
    }

    #[inline(always)]
    fn mul(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        // SAFETY: the set is there.
        unsafe { _mm256_mul_ps(a, b) }
    }

    #[inline(always)]
    fn div(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        // SAFETY: the set is there.
        unsafe { _mm256_div_ps(a, b) }
    }

    #[inline(always)]
    fn splat_word(word: u32) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { _mm256_set1_epi32(word as i32) }
    }

    #[inline(always)]
    fn shift_left(words: Self::Words, by: usize) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { _mm256_sll_epi32(words, _mm_cvtsi32_si128(by as i32)) }
    }

    #[inline(always)]
    fn shift_right(words: Self::Words, by: usize) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { _mm256_srl_epi32(words, _mm_cvtsi32_si128(by as i32)) }
    }

    #[inline(always)]
    fn and(words: Self::Words, mask: u32) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { _mm256_and_si256(words, Self::splat_word(mask)) }
    }

    #[inline(always)]
    fn or(a: Self::Words, b: Self::Words) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { _mm256_or_si256(a, b) }
    }

    #[inline(always)]
    fn at_least(words: Self::Words, least: u32) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { _mm256_max_epu32(words, Self::splat_word(least)) }
    }

    #[inline(always)]
    fn to_float(words: Self::Words) -> Self::Vector {
        // SAFETY: the set is there.
        unsafe { _mm256_cvtepi32_ps(words) }
    }

    #[inline(always)]
    fn from_bits(words: Self::Words) -> Self::Vector {
        // SAFETY: the set is there.
        unsafe { _mm256_castsi256_ps(words) }
    }

    #[inline(always)]
    fn look_up(table: &[i8; 16], words: Self::Words, index: usize) -> Self::Vector {
        // SAFETY: the set is there.
        unsafe {
            // One shuffle looks up four codes. Two shifts take one of them, with its sign.
            let table = _mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast()));
            let bytes = _mm256_shuffle_epi8(
                table,
                Self::and(Self::shift_right(words, index % 2 * 4), 0x0f0f_0f0f),
            );
            Self::to_float(_mm256_srai_epi32::<24>(Self::shift_left(
                bytes,
                24 - index / 2 * 8,
            )))
        }
    }

    #[inline(always)]
    unsafe fn load_words(from: *const u8) -> Self::Words {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { _mm256_loadu_si256(from.cast()) }
    }

    #[inline(always)]
    unsafe fn load_u8(from: *const u8) -> Self::Words {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { _mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_i8(from: *const u8) -> Self::Words {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { _mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_u16(from: *const u8) -> Self::Words {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_e4m3(from: *const u8) -> Self::Vector {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe {
            let shifted = _mm_slli_epi16::<7>(_mm_cvtepi8_epi16(_mm_loadl_epi64(from.cast())));
            _mm256_cvtph_ps(_mm_and_si128(shifted, _mm_set1_epi16(E4M3_IN_F16 as i16)))
        }
    }

    #[inline(always)]
    fn prefetch_far(address: *const u8) {
        // SAFETY: a prefetch cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> __m256 {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { _mm256_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn store(to: *mut f32, vector: __m256) {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { _mm256_storeu_ps(to, vector) }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u16) -> __m256 {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u32) -> [__m256; 2] {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe {
            let words = _mm256_loadu_si256(from.cast());
            let high = _mm256_and_si256(words, _mm256_set1_epi32(!0xffff));
            [
                _mm256_castsi256_ps(_mm256_slli_epi32::<16>(words)),
                _mm256_castsi256_ps(high),
            ]
        }
    }

    #[inline(always)]
    fn prefetch(address: *const f32) {
        // SAFETY: a prefetch cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
