//! Conversions between `f32` and the two 16-bit formats, the same on every processor.

/// 2^-24, the smallest positive `f16`.
const F16_STEP: f32 = 1.0 / (1 << 24) as f32;
/// The difference of the two formats' exponent biases, in place in an `f32`.
const F16_REBIAS: u32 = (127 - 15) << 23;

/// The exact value of a `bfloat16`.
#[inline(always)]
pub fn widen_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// The nearest `bfloat16`, with ties to even.
#[inline(always)]
pub fn narrow_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    if value.is_nan() {
        0x7fc0
    } else {
        ((bits + 0x7fff + ((bits >> 16) & 1)) >> 16) as u16
    }
}

/// The exact value of an `f16`.
#[inline(always)]
pub fn widen_f16(bits: u16) -> f32 {
    let magnitude = u32::from(bits & 0x7fff);
    let wide = match magnitude {
        ..0x0400 => (magnitude as f32 * F16_STEP).to_bits(),
        0x0400..0x7c00 => (magnitude << 13) + F16_REBIAS,
        _ => (magnitude << 13) | 0x7f80_0000,
    };
    f32::from_bits(wide | (u32::from(bits & 0x8000) << 16))
}

/// The nearest `f16`, with ties to even, and infinity from 65,520 up.
#[inline(always)]
pub fn narrow_f16(value: f32) -> u16 {
    let magnitude = value.abs().to_bits();
    let narrow = match magnitude {
        // The spacing of `f32` at one half is that of the subnormal `f16`, so the addition does the rounding.
        ..0x3880_0000 => (value.abs() + 0.5).to_bits() - 0.5f32.to_bits(),
        0x3880_0000..0x4780_0000 => {
            (magnitude - F16_REBIAS + 0xfff + ((magnitude >> 13) & 1)) >> 13
        }
        0x4780_0000..=0x7f80_0000 => 0x7c00,
        _ => 0x7e00,
    };
    (narrow | ((value.to_bits() >> 16) & 0x8000)) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_survives_a_round_trip_and_ties_go_to_even() {
        type Format = (fn(u16) -> f32, fn(f32) -> u16, u16);
        let formats: [Format; 2] = [
            (widen_f16, narrow_f16, 0x7c00),
            (widen_bf16, narrow_bf16, 0x7f80),
        ];
        for (widen, narrow, infinity) in formats {
            for bits in 0..infinity - 1 {
                assert_eq!(narrow(widen(bits)), bits);
                assert_eq!(narrow(-widen(bits)), bits | 0x8000);
                let tie = widen(bits) + (widen(bits + 1) - widen(bits)) / 2.0;
                assert_eq!(narrow(tie), bits + (bits & 1));
                assert_eq!(
                    (narrow(tie.next_down()), narrow(tie.next_up())),
                    (bits, bits + 1)
                );
            }
            assert_eq!(narrow(f32::MAX), infinity);
            assert!(widen(narrow(f32::NAN)).is_nan());
        }
        assert_eq!(
            (widen_f16(0x3c00), widen_f16(0x7bff), narrow_f16(65520.0)),
            (1.0, 65504.0, 0x7c00)
        );
    }
}
