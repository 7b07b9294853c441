//! Runs a generic kernel in the processor's instruction set.

/// Calls an `#[inline(always)]` function that is generic over `Simd`, compiled for the `Detected` set.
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
        let kernel = $crate::cpu::dispatch::once(#[inline(always)] || $kernel::<$set>($($argument),*));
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
