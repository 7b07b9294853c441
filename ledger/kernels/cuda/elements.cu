// Steps that work on each value, and on each row.
#include "common.cuh"

enum Activation { SIGMOID, SILU, GELU_TANH, GELU };

DEVICE float apply(Activation f, float x) {
    return f == SILU ? silu(x) : f == SIGMOID ? sigmoid(x) : f == GELU_TANH ? gelu_tanh(x) : gelu(x);
}

// A thread for each value.

KERNEL(THREADS) add(float* __restrict__ x, size_t count, const float* __restrict__ y, float scale) {
    const size_t i = thread_in_grid();
    if (i < count) x[i] = fmaf(scale, y[i], x[i]);
}

KERNEL(THREADS) activate(float* x, size_t count, Activation f) {
    const size_t i = thread_in_grid();
    if (i < count) x[i] = apply(f, x[i]);
}

KERNEL(THREADS) gate(float* __restrict__ x, size_t count, const float* __restrict__ gates, Activation f) {
    const size_t i = thread_in_grid();
    if (i < count) x[i] *= apply(f, gates[i]);
}

KERNEL(THREADS) scale_values(float* x, size_t count, float factor) {
    const size_t i = thread_in_grid();
    if (i < count) x[i] *= factor;
}

KERNEL(THREADS) cap_values(float* x, size_t count, float limit) {
    const size_t i = thread_in_grid();
    if (i < count) x[i] = capped(x[i], limit);
}

KERNEL(THREADS)
clamped_gate(float* __restrict__ x, size_t count, const float* __restrict__ gates, float alpha, float most, float least) {
    const size_t i = thread_in_grid();
    if (i >= count) return;
    const float gate = gates[i] > most ? most : gates[i], up = x[i] > most ? most : x[i];
    x[i] = ((up < least ? least : up) + 1.0f) * (gate * sigmoid(alpha * gate));
}

KERNEL(THREADS) round_to_half(float* x, size_t count, Dtype dtype) {
    const size_t i = thread_in_grid();
    if (i >= count) return;
    const float value = x[i];
    if (dtype == F16) {
        unsigned short narrow;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(value));
        x[i] = widen_f16(narrow);
    } else if (value == value) {
        const unsigned bits = __float_as_uint(value);
        x[i] = __uint_as_float((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
    }
}

// A block for each row of the result.

KERNEL(THREADS) select_rows(float* __restrict__ out, const float* __restrict__ x, const unsigned* rows, int columns) {
    out += size_t(blockIdx.x) * columns;
    x += size_t(rows[blockIdx.x]) * columns;
    UNROLLED_BY_4 for (int i = threadIdx.x; i < columns; i += THREADS) out[i] = x[i];
}

// A block for each row of `y`, whose route is the row of `x` that it goes to, and its weight.
KERNEL(THREADS) add_rows(float* __restrict__ x, const float* __restrict__ y, const uint2* routes, int columns) {
    const uint2 route = routes[blockIdx.x];
    x += size_t(route.x) * columns;
    y += size_t(blockIdx.x) * columns;
    UNROLLED_BY_4 for (int i = threadIdx.x; i < columns; i += THREADS) x[i] = fmaf(__uint_as_float(route.y), y[i], x[i]);
}

KERNEL(THREADS)
copy_columns(float* __restrict__ x, const float* __restrict__ y, const uint2* pairs, int count, int x_columns,
             int y_columns) {
    x += size_t(blockIdx.x) * x_columns;
    y += size_t(blockIdx.x) * y_columns;
    ROLLED for (int i = threadIdx.x; i < count; i += THREADS) x[pairs[i].y] = y[pairs[i].x];
}

KERNEL(THREADS) rotate(float* __restrict__ x, const float* __restrict__ cos_sin, int heads, int head_dim, int pairs) {
    x += size_t(blockIdx.x) * heads * head_dim;
    cos_sin += size_t(blockIdx.x) * 2 * pairs;
    ROLLED for (int i = threadIdx.x; i < heads * pairs; i += THREADS) {
        float* pair = x + i / pairs * head_dim + i % pairs;
        const float cosine = cos_sin[i % pairs], sine = cos_sin[pairs + i % pairs], first = pair[0], second = pair[pairs];
        pair[0] = fmaf(first, cosine, -(second * sine));
        pair[pairs] = fmaf(second, cosine, first * sine);
    }
}

// A warp for each run of values.

KERNEL(THREADS)
select_columns(float* __restrict__ out, const float* __restrict__ x, size_t runs, int start, int width, int period) {
    const size_t run = thread_in_grid() / WARP;
    if (run >= runs) return;
    UNROLLED_BY_4 for (int i = lane(); i < width; i += WARP) out[run * width + i] = x[run * period + start + i];
}

KERNEL(THREADS)
rms_norm(float* __restrict__ out, const float* __restrict__ x, const float* __restrict__ weight, size_t runs,
         int length, float epsilon) {
    const size_t run = thread_in_grid() / WARP;
    if (run >= runs) return;
    out += run * length;
    x += run * length;
    const float inverse = 1.0f / sqrtf(sum_of_squares(x, length) / float(length) + epsilon);
    UNROLLED_BY_4 for (int i = lane(); i < length; i += WARP) out[i] = (x[i] * inverse) * weight[i];
}

KERNEL(THREADS)
layer_norm(float* __restrict__ out, const float* __restrict__ x, const float* __restrict__ weight,
           const float* __restrict__ bias, size_t runs, int length, float epsilon) {
    const size_t run = thread_in_grid() / WARP;
    if (run >= runs) return;
    out += run * length;
    x += run * length;
    float sum = 0.0f;
    UNROLLED_BY_4 for (int i = lane(); i < length; i += WARP) sum += x[i];
    const float mean = warp_sum(sum) / float(length);
    const float inverse = 1.0f / sqrtf(sum_of_squares(x, length, mean) / float(length) + epsilon);
    UNROLLED_BY_4 for (int i = lane(); i < length; i += WARP) out[i] =
        fmaf((x[i] - mean) * inverse, weight[i], bias[i]);
}
