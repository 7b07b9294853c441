//! NEON, which every 64-bit Arm processor has.

use std::arch::aarch64::*;

use super::simd::Simd;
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
