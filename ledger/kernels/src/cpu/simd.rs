//! The instruction sets, and the few vector operations that a matrix product needs.
//!
//! Every other kernel is plain Rust, which the compiler vectorises once for each set.

use crate::half::{widen_bf16, widen_f16};
use crate::math::{Fma, Software};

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

    pub fn isa(self) -> Isa {
        self.0
    }
}

/// Calls an `#[inline(always)]` function that is generic over [`Simd`], compiled for the [`Detected`] set.
///
/// This is the only place that names an implementation of `Simd`, so generic code may take it that its set is there.
macro_rules! dispatch {
    ($detected:expr, $kernel:ident($($argument:expr),* $(,)?)) => {{
        use $crate::cpu::simd::{Isa, Portable};
        match $detected.isa() {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => dispatch!(@in $crate::cpu::x86::Avx512, $kernel($($argument),*)),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => dispatch!(@in $crate::cpu::x86::Avx2, $kernel($($argument),*)),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => $kernel::<$crate::cpu::neon::Neon>($($argument),*),
            _ => $kernel::<Portable>($($argument),*),
        }
    }};
    (@in $set:ty, $kernel:ident($($argument:expr),*)) => {{
        let kernel = $crate::cpu::simd::once(#[inline(always)] || $kernel::<$set>($($argument),*));
        // SAFETY: the set was detected.
        unsafe { <$set>::enable(kernel) }
    }};
}
pub(super) use dispatch;

/// Lets a closure carry an attribute, which is allowed only on an argument.
#[cfg(target_arch = "x86_64")]
pub fn once<R, F: FnOnce() -> R>(closure: F) -> F {
    closure
}

/// Vectors of `f32`. The unsafe methods need valid pointers, aligned for `f32`, to as many values as they move.
pub trait Simd: Fma {
    type Vector: Copy;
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
    /// A hint, for which any address will do.
    fn prefetch(_address: *const f32) {}
}

pub type Portable = Software;

impl Simd for Portable {
    type Vector = [f32; 4];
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
