//! The instructions that only compute, a warp at a time.
//!
//! Each follows its section of NVIDIA's PTX ISA. A float instruction is here only with `.rn` and without `.ftz`.

use std::array::from_fn;

/// The threads in a warp.
pub const WARP: usize = 32;
/// One register of each thread. An instruction reads only as many low bits as its type has.
pub type Lanes = [u64; WARP];
/// An instruction, from its sources to its result.
pub type Compute = fn([&Lanes; 4]) -> Lanes;

trait Value {
    fn get(bits: u64) -> Self;
    fn put(self) -> u64;
}

macro_rules! values {
    ($($type:ty: |$bits:ident| $get:expr, |$value:ident| $put:expr;)*) => {$(
        impl Value for $type {
            fn get($bits: u64) -> Self { $get }
            fn put(self) -> u64 { let $value = self; $put }
        }
    )*};
}

// A GPU's arithmetic does not give the CPU's NaN bits, so nor does this: host code that relied on them must fail here too.
values! {
    bool: |bits| bits & 1 == 1, |value| value.into();
    u16: |bits| bits as u16, |value| value.into();
    u32: |bits| bits as u32, |value| value.into();
    u64: |bits| bits, |value| value;
    i16: |bits| bits as i16, |value| value as u64;
    i32: |bits| bits as i32, |value| value as u64;
    i64: |bits| bits as i64, |value| value as u64;
    f32: |bits| f32::from_bits(bits as u32), |value| if value.is_nan() { 0x7fff_ffff } else { value.to_bits().into() };
    f64: |bits| f64::from_bits(bits), |value| if value.is_nan() { u64::MAX >> 1 } else { value.to_bits() };
}

/// Turns a function of one thread's values into a [`Compute`].
macro_rules! lanes {
    (|$($name:ident: $type:ty),*| $result:expr) => {
        |[$($name,)* ..]: [&Lanes; 4]| -> Lanes {
            from_fn(|lane| {
                $(let $name = <$type>::get($name[lane]);)*
                Value::put($result)
            })
        }
    };
}

macro_rules! integer {
    ($operation:expr, $type:ty, $wide:ty) => {
        match $operation {
            "add" => lanes!(|a: $type, b: $type| a.wrapping_add(b)),
            "sub" => lanes!(|a: $type, b: $type| a.wrapping_sub(b)),
            "neg" => lanes!(|a: $type| a.wrapping_neg()),
            "mul.lo" => lanes!(|a: $type, b: $type| a.wrapping_mul(b)),
            "mul.hi" => {
                lanes!(|a: $type, b: $type| ((a as $wide * b as $wide) >> <$type>::BITS) as $type)
            }
            "mul.wide" => lanes!(|a: $type, b: $type| (a as $wide * b as $wide) as u64),
            "mad.lo" => lanes!(|a: $type, b: $type, c: $type| a.wrapping_mul(b).wrapping_add(c)),
            // Division by zero gives an unspecified value.
            "div" => lanes!(|a: $type, b: $type| a.checked_div(b).unwrap_or(!0)),
            "rem" => lanes!(|a: $type, b: $type| a.checked_rem(b).unwrap_or(!0)),
            "min" => lanes!(|a: $type, b: $type| a.min(b)),
            "max" => lanes!(|a: $type, b: $type| a.max(b)),
            "and" => lanes!(|a: $type, b: $type| a & b),
            "or" => lanes!(|a: $type, b: $type| a | b),
            "xor" => lanes!(|a: $type, b: $type| a ^ b),
            "not" => lanes!(|a: $type| !a),
            // Shifts past the width are clamped to it, not wrapped.
            "shl" => lanes!(|a: $type, by: u32| a.unbounded_shl(by)),
            "shr" => lanes!(|a: $type, by: u32| a.unbounded_shr(by)),
            other => comparison!(other, $type),
        }
    };
}

macro_rules! float {
    ($operation:expr, $type:ty) => {
        match $operation {
            "add.rn" => lanes!(|a: $type, b: $type| a + b),
            "sub.rn" => lanes!(|a: $type, b: $type| a - b),
            "mul.rn" => lanes!(|a: $type, b: $type| a * b),
            "div.rn" => lanes!(|a: $type, b: $type| a / b),
            "rcp.rn" => lanes!(|a: $type| 1.0 / a),
            "sqrt.rn" => lanes!(|a: $type| a.sqrt()),
            "neg" => lanes!(|a: $type| -a),
            "abs" => lanes!(|a: $type| a.abs()),
            "setp.num" => lanes!(|a: $type, b: $type| a.partial_cmp(&b).is_some()),
            "setp.nan" => lanes!(|a: $type, b: $type| a.partial_cmp(&b).is_none()),
            "setp.equ" => {
                lanes!(|a: $type, b: $type| a.partial_cmp(&b).is_none_or(|order| order.is_eq()))
            }
            "setp.neu" => lanes!(|a: $type, b: $type| a != b),
            "setp.ltu" => {
                lanes!(|a: $type, b: $type| a.partial_cmp(&b).is_none_or(|order| order.is_lt()))
            }
            "setp.leu" => {
                lanes!(|a: $type, b: $type| a.partial_cmp(&b).is_none_or(|order| order.is_le()))
            }
            "setp.gtu" => {
                lanes!(|a: $type, b: $type| a.partial_cmp(&b).is_none_or(|order| order.is_gt()))
            }
            "setp.geu" => {
                lanes!(|a: $type, b: $type| a.partial_cmp(&b).is_none_or(|order| order.is_ge()))
            }
            other => comparison!(other, $type),
        }
    };
}

/// The ordered comparisons: each is false if an operand is NaN, `ne` too.
macro_rules! comparison {
    ($operation:expr, $type:ty) => {
        match $operation {
            "setp.eq" => lanes!(|a: $type, b: $type| a == b),
            "setp.ne" => {
                lanes!(|a: $type, b: $type| a.partial_cmp(&b).is_some_and(|order| order.is_ne()))
            }
            "setp.lt" => lanes!(|a: $type, b: $type| a < b),
            "setp.le" => lanes!(|a: $type, b: $type| a <= b),
            "setp.gt" => lanes!(|a: $type, b: $type| a > b),
            "setp.ge" => lanes!(|a: $type, b: $type| a >= b),
            _ => return None,
        }
    };
}

/// Copies its source.
pub const MOVE: Compute = |[a, ..]| *a;

/// The instruction with this opcode, such as `add.rn.f32`.
pub fn instruction(opcode: &str) -> Option<Compute> {
    Some(match opcode.rsplit_once('.')? {
        ("mov" | "cvta.to.global", _) => MOVE,
        ("selp", _) => lanes!(|a: u64, b: u64, first: bool| if first { a } else { b }),
        ("fma.rn", "f32") => fused_multiply_add()?,
        ("and", "pred") => lanes!(|a: bool, b: bool| a & b),
        ("or", "pred") => lanes!(|a: bool, b: bool| a | b),
        ("xor", "pred") => lanes!(|a: bool, b: bool| a ^ b),
        ("not", "pred") => lanes!(|a: bool| !a),
        ("bfi", "b32" | "b64") => lanes!(|field: u64, into: u64, at: u32, length: u32| {
            let mask = (!u64::MAX.unbounded_shl(length & 0xff)).unbounded_shl(at & 0xff);
            into & !mask | field.unbounded_shl(at & 0xff) & mask
        }),
        ("bfe", "u32") => {
            lanes!(|a: u32, at: u32, length: u32| a.unbounded_shr(at & 0xff)
                & !u32::MAX.unbounded_shl(length & 0xff))
        }
        ("cvt.u32" | "cvt.u64", "u16") => lanes!(|a: u16| a),
        ("cvt.u16" | "cvt.u64", "u32") | ("cvt.u32", "u64") => lanes!(|a: u32| a),
        ("cvt.s32", "s8") => lanes!(|a: u16| i32::from(a as i8)),
        ("cvt.s64", "s32") => lanes!(|a: i32| a),
        ("cvt.f32", "f16") => lanes!(|a: u16| half::f16::from_bits(a).to_f32()),
        ("cvt.rn.f16", "f32") => lanes!(|a: f32| if a.is_nan() {
            0x7fff
        } else {
            half::f16::from_f32(a).to_bits()
        }),
        ("cvt.f64", "f32") => lanes!(|a: f32| f64::from(a)),
        ("cvt.rn.f32", "f64") => lanes!(|a: f64| a as f32),
        ("cvt.rn.f32", "s32") => lanes!(|a: i32| a as f32),
        ("cvt.rn.f32", "u32") => lanes!(|a: u32| a as f32),
        // As in Rust, this saturates and takes NaN to 0.
        ("cvt.rzi.s32", "f32") => lanes!(|a: f32| a as i32),
        (operation, "b16" | "u16") => integer!(operation, u16, u32),
        (operation, "s16") => integer!(operation, i16, i32),
        (operation, "b32" | "u32") => integer!(operation, u32, u64),
        (operation, "s32") => integer!(operation, i32, i64),
        (operation, "b64" | "u64") => integer!(operation, u64, u128),
        (operation, "s64") => integer!(operation, i64, i128),
        (operation, "f32") => float!(operation, f32),
        (operation, "f64") => float!(operation, f64),
        _ => return None,
    })
}

#[inline(always)]
fn fma_lanes([a, b, c, _]: [&Lanes; 4]) -> Lanes {
    let mut result = [0; WARP];
    for lane in 0..WARP {
        result[lane] = f32::get(a[lane])
            .mul_add(f32::get(b[lane]), f32::get(c[lane]))
            .put();
    }
    result
}

/// The CPU's own FMA, or nothing: Rust's software one misrounds subnormal results on x86.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
fn fused_multiply_add() -> Option<Compute> {
    #[target_feature(enable = "avx2,fma")]
    fn in_hardware(sources: [&Lanes; 4]) -> Lanes {
        fma_lanes(sources)
    }
    // SAFETY: this is handed out only where the CPU has both features.
    let compute: Compute = |sources| unsafe { in_hardware(sources) };
    (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(compute)
}

#[cfg(not(target_arch = "x86_64"))]
fn fused_multiply_add() -> Option<Compute> {
    Some(fma_lanes)
}
