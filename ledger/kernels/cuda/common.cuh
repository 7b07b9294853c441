// What every kernel uses: guarded wide accesses, sums over a warp, and the twins of src/math.rs.
//
// These files are compiled with --fmad=false, so `a * b + c` rounds twice, and only `fmaf` rounds once.
#pragma once

#define METHOD __device__ __forceinline__
#define DEVICE static METHOD
#define KERNEL(...) extern "C" __global__ __launch_bounds__(__VA_ARGS__) void
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define UNROLLED_BY_4 _Pragma("unroll 4")

constexpr int WARP = 32;
// The terms in one chain of a dot product, and the keys in one block of attention.
constexpr int BLOCK = 256;
// The threads of a kernel that has no tile of its own.
constexpr int THREADS = 128;

enum Dtype { F32, F16, BF16 };

// One sequence's rows of a batch, and what its layer remembers.
struct Span {
    float* state;   // Keys, recent inputs, or the delta rule's matrices.
    float* values;  // For attention only.
    int first_row, rows, position, padding;
};

struct alignas(16) Four {
    float at[4];
};

DEVICE float negative_infinity() { return __uint_as_float(0xff800000); }
DEVICE int lane() { return threadIdx.x % WARP; }
DEVICE int warp() { return threadIdx.x / WARP; }
DEVICE size_t thread_in_grid() { return size_t(blockIdx.x) * THREADS + threadIdx.x; }

// Four values from `start`, a multiple of 4, with zeros past the row's end. A row is aligned if 4 divides its length.
DEVICE Four load_four(const float* row, int start, int length) {
    Four four = {};
    if (length % 4 == 0) {
        if (start < length) four = *reinterpret_cast<const Four*>(row + start);
    } else {
        UNROLLED for (int i = 0; i < 4; ++i) {
            if (start + i < length) four.at[i] = row[start + i];
        }
    }
    return four;
}

DEVICE void store_four(float* row, int start, int length, Four four) {
    if (length % 4 == 0) {
        if (start < length) *reinterpret_cast<Four*>(row + start) = four;
    } else {
        UNROLLED for (int i = 0; i < 4; ++i) {
            if (start + i < length) row[start + i] = four.at[i];
        }
    }
}

DEVICE unsigned exchange(unsigned value, int distance) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(distance));
    return value;
}

DEVICE float exchange(float value, int distance) { return __uint_as_float(exchange(__float_as_uint(value), distance)); }

// `best` if they are equal or `value` is NaN.
DEVICE float larger(float best, float value) { return value > best ? value : best; }

// Joins lane i + half to lane i, halving. Addition commutes, so every lane ends with lane 0's bits.
DEVICE float warp_sum(float value) {
    UNROLLED for (int half = WARP / 2; half > 0; half /= 2) value += exchange(value, half);
    return value;
}

DEVICE float warp_max(float value) {
    UNROLLED for (int half = WARP / 2; half > 0; half /= 2) value = larger(value, exchange(value, half));
    return value + 0.0f;
}

DEVICE float widen_f16(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

// Horner's rule, from the highest power down.
DEVICE float polynomial(float, float sum) { return sum; }

template <typename... Rest>
DEVICE float polynomial(float x, float sum, float next, Rest... rest) {
    return polynomial(x, fmaf(sum, x, next), rest...);
}

DEVICE float power_of_two(unsigned n) { return __uint_as_float((n + 127) << 23); }

DEVICE float exact_exp(float x) {
    constexpr float SHIFT = 12582912.0f, LOG2_E = 1.44269504f, LN_2_HIGH = 0.693147182f, LN_2_LOW = -1.9046542e-9f;
    x = x < -104.0f ? -104.0f : x;
    x = x > 89.0f ? 89.0f : x;
    const float shifted = fmaf(x, LOG2_E, SHIFT), whole = shifted - SHIFT;
    const float rest = fmaf(whole, -LN_2_LOW, fmaf(whole, -LN_2_HIGH, x));
    const unsigned n = __float_as_uint(shifted) - __float_as_uint(SHIFT), half = int(n) >> 1;
    const float series = polynomial(rest, 1.0f / 5040, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f);
    return (series * power_of_two(half)) * power_of_two(n - half);
}

DEVICE float sigmoid(float x) { return 1.0f / (1.0f + exact_exp(-x)); }
DEVICE float silu(float x) { return x / (1.0f + exact_exp(-x)); }
DEVICE float gelu_tanh(float x) { return x / (1.0f + exact_exp(x * fmaf(x * x, -0.071354814f, -1.5957692f))); }

DEVICE float gelu(float x) {
    const float z = fabsf(x) * 0.707106781f, t = 1.0f / fmaf(z, 0.5f, 1.0f);
    const float fit = polynomial(t, 0.17087277f, -0.82215226f, 1.4885159f, -1.135204f, 0.27886808f, -0.18628806f,
                                 0.09678418f, 0.37409195f, 1.0000237f, -1.2655122f);
    const float tail = (0.5f * t) * exact_exp(fmaf(-z, z, fit));
    return x * (x < 0.0f ? tail : 1.0f - tail);
}

DEVICE float softplus(float x) {
    const float e = exact_exp(-fabsf(x)), s = e / (2.0f + e);
    const float series =
        polynomial(s * s, 2.0f / 15, 2.0f / 13, 2.0f / 11, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3, 2.0f);
    // The larger of x and +0, on the bits: the compiler would turn a comparison with a constant into a float `max`.
    return fmaf(s, series, __int_as_float(max(__float_as_int(x), 0)));
}

DEVICE float exact_tanh(float x) {
    const float fit = polynomial(x * x, -0.0057049887f, 0.020639088f, -0.053739715f, 0.13331442f, -0.3333328f);
    const float near = fmaf(x * (x * x), fit, x), far = 1.0f - 2.0f / (exact_exp(2.0f * fabsf(x)) + 1.0f);
    return fabsf(x) < 0.625f ? near : x < 0.0f ? -far : far;
}

DEVICE float capped(float x, float limit) { return exact_tanh(x / limit) * limit; }

// Σ (x - centre)², by the lanes of a warp.
DEVICE float sum_of_squares(const float* x, int length, float centre = 0.0f) {
    float sum = 0.0f;
    UNROLLED_BY_4 for (int i = lane(); i < length; i += WARP) sum = fmaf(x[i] - centre, x[i] - centre, sum);
    return warp_sum(sum);
}
