//! NEON, which every 64-bit Arm processor has.

use std::arch::aarch64::*;

use super::simd::{E4M3_IN_F16, Simd};
use crate::math::Fma;

pub struct Neon;

impl Fma for Neon {
    #[inline(always)]
    fn fma(a: f32, b: f32, c: f32) -> f32 {
        a.mul_add(b, c)
    }
}

impl Simd for Neon {
    type Vector = float32x4_t;
    type Words = uint32x4_t;
    const WIDTH: usize = 4;
    const ROWS: usize = 12;

    #[inline(always)]
    fn splat(value: f32) -> float32x4_t {
        // SAFETY: the set is there.
        unsafe { vdupq_n_f32(value) }
    }

    #[inline(always)]
    fn add(a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: the set is there.
        unsafe { vaddq_f32(a, b) }
    }

    #[inline(always)]
    fn mul_add(a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t {
        // SAFETY: the set is there.
        unsafe { vfmaq_f32(c, a, b) }
    }

    #[inline(always)]
    fn mul(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        // SAFETY: the set is there.
        unsafe { vmulq_f32(a, b) }
    }

    #[inline(always)]
    fn div(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        // SAFETY: the set is there.
        unsafe { vdivq_f32(a, b) }
    }

    #[inline(always)]
    fn splat_word(word: u32) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { vdupq_n_u32(word) }
    }

    #[inline(always)]
    fn shift_left(words: Self::Words, by: usize) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { vshlq_u32(words, vdupq_n_s32(by as i32)) }
    }

    #[inline(always)]
    fn shift_right(words: Self::Words, by: usize) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { vshlq_u32(words, vdupq_n_s32(-(by as i32))) }
    }

    #[inline(always)]
    fn and(words: Self::Words, mask: u32) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { vandq_u32(words, vdupq_n_u32(mask)) }
    }

    #[inline(always)]
    fn or(a: Self::Words, b: Self::Words) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { vorrq_u32(a, b) }
    }

    #[inline(always)]
    fn at_least(words: Self::Words, least: u32) -> Self::Words {
        // SAFETY: the set is there.
        unsafe { vmaxq_u32(words, vdupq_n_u32(least)) }
    }

    #[inline(always)]
    fn to_float(words: Self::Words) -> Self::Vector {
        // SAFETY: the set is there.
        unsafe { vcvtq_f32_s32(vreinterpretq_s32_u32(words)) }
    }

    #[inline(always)]
    fn from_bits(words: Self::Words) -> Self::Vector {
        // SAFETY: the set is there.
        unsafe { vreinterpretq_f32_u32(words) }
    }

    #[inline(always)]
    fn look_up(table: &[i8; 16], words: Self::Words, index: usize) -> Self::Vector {
        // SAFETY: the set is there.
        unsafe {
            let codes = vreinterpretq_u8_u32(Self::and(
                Self::shift_right(words, index % 2 * 4),
                0x0f0f_0f0f,
            ));
            let bytes = vreinterpretq_u32_s8(vqtbl1q_s8(vld1q_s8(table.as_ptr()), codes));
            let on_top = vreinterpretq_s32_u32(Self::shift_left(bytes, 24 - index / 2 * 8));
            vcvtq_f32_s32(vshrq_n_s32::<24>(on_top))
        }
    }

    #[inline(always)]
    unsafe fn load_words(from: *const u8) -> Self::Words {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { vld1q_u32(from.cast()) }
    }

    #[inline(always)]
    unsafe fn load_u8(from: *const u8) -> Self::Words {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe {
            let bytes = vreinterpret_u8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned()));
            vmovl_u16(vget_low_u16(vmovl_u8(bytes)))
        }
    }

    #[inline(always)]
    unsafe fn load_i8(from: *const u8) -> Self::Words {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe {
            let bytes = vreinterpret_s8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned()));
            vreinterpretq_u32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes))))
        }
    }

    #[inline(always)]
    unsafe fn load_u16(from: *const u8) -> Self::Words {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { vmovl_u16(vld1_u16(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_e4m3(from: *const u8) -> Self::Vector {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe {
            let halves = vmovn_u32(Self::and(
                Self::shift_left(Self::load_i8(from), 7),
                E4M3_IN_F16.into(),
            ));
            vcvt_f32_f16(vreinterpret_f16_u16(halves))
        }
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> float32x4_t {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { vld1q_f32(from) }
    }

    #[inline(always)]
    unsafe fn store(to: *mut f32, vector: float32x4_t) {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { vst1q_f32(to, vector) }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u16) -> float32x4_t {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe { vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))) }
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u32) -> [float32x4_t; 2] {
        // SAFETY: the set is there, and the caller vouches for the pointer.
        unsafe {
            let words = vld1q_u32(from);
            let high = vandq_u32(words, vdupq_n_u32(!0xffff));
            [
                vreinterpretq_f32_u32(vshlq_n_u32::<16>(words)),
                vreinterpretq_f32_u32(high),
            ]
        }
    }
}
