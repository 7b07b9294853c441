// Widens quantised weights. src/weights/panels.rs has their layout, and src/weights/format.rs their definition.
#pragma once
#include "common.cuh"

constexpr int PANEL = 32;

enum Codes { UNSIGNED, SIGNED, E4M3, E2M1, NON_LINEAR };
enum Scales { F32_SCALES, F16_SCALES, BF16_SCALES, POWER_OF_TWO, E4M3_OVER, RELATIVE };
enum Offsets { NO_OFFSETS, CENTRE, ZERO_POINTS, MINIMUMS, RELATIVE_MINIMUMS };

// The start of a quantised matrix's buffer. The numbers of bytes count from there, or from the start of a panel.
struct Header {
    int codes, bits, group, scales, offsets;
    float unit, divisor, centre;
    int scales_at, offsets_at, codes_at, panel_bytes, groups_at, panels_at;
};

// An FP8 code's value, over 256.
DEVICE float widen_e4m3(unsigned code) { return widen_f16((code & 0x80) << 8 | (code & 0x7f) << 7); }

// The signed byte in the low bits.
DEVICE float widen_i8(unsigned bits) { return float(int(bits ^ 0x80) - 0x80); }

// One output's weights.
struct QuantisedRow {
    const Header header;
    const unsigned char* panel;
    const unsigned* groups;
    int lane;

    DEVICE QuantisedRow of(const void* matrix, int output) {
        const unsigned char* bytes = static_cast<const unsigned char*>(matrix);
        const Header header = *static_cast<const Header*>(matrix);
        const unsigned* groups = header.groups_at ? reinterpret_cast<const unsigned*>(bytes + header.groups_at) : nullptr;
        return {header, bytes + header.panels_at + size_t(output / PANEL) * header.panel_bytes, groups, output % PANEL};
    }

    template <typename Item>
    METHOD unsigned item(int start, int index) const {
        return __ldg(reinterpret_cast<const Item*>(panel + start) + index * PANEL + lane);
    }

    METHOD float factor(int group, int which) const {
        return widen_f16(item<unsigned short>(0, group * header.group / BLOCK * 2 + which));
    }

    METHOD float scale(int group) const {
        if (header.scales == F32_SCALES) return __uint_as_float(item<unsigned>(header.scales_at, group)) * header.unit;
        if (header.scales <= BF16_SCALES) {
            const unsigned bits = item<unsigned short>(header.scales_at, group);
            return (header.scales == F16_SCALES ? widen_f16(bits) : __uint_as_float(bits << 16)) * header.unit;
        }
        const unsigned bits = item<unsigned char>(header.scales_at, group);
        if (header.scales == POWER_OF_TWO) return __uint_as_float(max(bits << 23, 0x400000u)) * header.unit;
        if (header.scales == E4M3_OVER) return widen_e4m3(bits) * 256.0f / header.divisor * header.unit;
        return widen_i8(bits) * factor(group, 0) * header.unit;
    }

    METHOD float offset(int group, float scale) const {
        if (header.offsets == NO_OFFSETS) return -0.0f;
        if (header.offsets == CENTRE) return -header.centre * scale;
        if (header.offsets == MINIMUMS) return widen_f16(item<unsigned short>(header.offsets_at, group));
        const float stored = -float(item<unsigned char>(header.offsets_at, group));
        return stored * (header.offsets == ZERO_POINTS ? scale : factor(group, 1));
    }

    // `width` bits of each of the eight codes from `input`, out of the words from `first` of their unit.
    METHOD unsigned bits_of(int input, int first, int width) const {
        const int bit = input % 32 * width;
        return item<unsigned>(header.codes_at, input / 32 * header.bits + first + bit / 32) >> bit % 32;
    }

    // The values of the eight codes from `input`.
    METHOD void values(int input, float (&out)[8]) const {
        unsigned codes[8];
        if (header.bits == 8) {
            UNROLLED for (int i = 0; i < 8; ++i) codes[i] = item<unsigned char>(header.codes_at, input + i);
        } else {
            const int low_width = header.bits < 4 ? 2 : 4, high_width = header.bits - low_width;
            const unsigned low = bits_of(input, 0, low_width), high = high_width ? bits_of(input, low_width, high_width) : 0;
            UNROLLED for (int i = 0; i < 8; ++i) {
                codes[i] = (low >> i * low_width & (1 << low_width) - 1) |
                           (high >> i * high_width & (1 << high_width) - 1) << low_width;
            }
        }
        if (header.codes == UNSIGNED) {
            UNROLLED for (int i = 0; i < 8; ++i) out[i] = float(codes[i]);
        } else if (header.codes == SIGNED) {
            UNROLLED for (int i = 0; i < 8; ++i) out[i] = widen_i8(codes[i]);
        } else if (header.codes == E4M3) {
            UNROLLED for (int i = 0; i < 8; ++i) out[i] = widen_e4m3(codes[i]);
        } else {
            // The tables of format.rs, a byte for each code.
            const unsigned long long first = header.codes == E2M1 ? 0x0c08060403020100 : 0xf6eaddcfbfad9881;
            const unsigned long long second = header.codes == E2M1 ? 0xf4f8fafcfdfeff00 : 0x7159453526190d01;
            UNROLLED for (int i = 0; i < 8; ++i) {
                out[i] = widen_i8(unsigned((codes[i] < 8 ? first : second) >> codes[i] % 8 * 8) & 0xff);
            }
        }
    }

    // The eight weights from `input`.
    METHOD void widen(int input, float (&out)[8]) const {
        values(input, out);
        // Where each input names its group, every round widens the first weight and moves it to the end.
        ROLLED for (int round = 0; round < 8; ++round) {
            const int group = groups ? __ldg(groups + input + round) : input / header.group;
            const float times = scale(group), plus = offset(group, times);
            if (!groups) {
                UNROLLED for (int i = 0; i < 8; ++i) out[i] = fmaf(out[i], times, plus);
                return;
            }
            const float weight = fmaf(out[0], times, plus);
            UNROLLED for (int i = 0; i < 7; ++i) out[i] = out[i + 1];
            out[7] = weight;
        }
    }
};
