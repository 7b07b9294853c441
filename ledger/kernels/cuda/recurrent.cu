// The two steps of a Gated DeltaNet layer that carry a state.
#include "common.cuh"

// A thread for each column of a span.
DEVICE int own_column() { return blockIdx.y * THREADS + threadIdx.x; }

// Row `row` of the remembered inputs followed by the span's own.
DEVICE float recent(const Span& span, const float* x, int remembered, int columns, int row) {
    const float* from =
        row < remembered ? span.state + size_t(row) * columns : x + size_t(span.first_row + row - remembered) * columns;
    return from[own_column()];
}

// The grid is spans × columns × rows of a span.
KERNEL(THREADS)
convolve(float* __restrict__ out, const float* __restrict__ x, const float* __restrict__ taps, const Span* spans,
         int tap_count, int columns) {
    const Span span = spans[blockIdx.x];
    if (own_column() >= columns) return;
    ROLLED for (int row = blockIdx.z; row < span.rows; row += gridDim.z) {
        float chain = 0.0f;
        UNROLLED_BY_4 for (int tap = 0; tap < tap_count; ++tap) {
            chain = fmaf(taps[size_t(tap) * columns + own_column()], recent(span, x, tap_count - 1, columns, row + tap),
                         chain);
        }
        out[size_t(span.first_row + row) * columns + own_column()] = silu(0.0f + chain);
    }
}

// Moves the convolution's state on. Each row is read before it is overwritten, by the same thread.
KERNEL(THREADS) remember(const float* x, const Span* spans, int remembered, int columns) {
    const Span span = spans[blockIdx.x];
    if (own_column() >= columns) return;
    ROLLED for (int row = 0; row < remembered; ++row) {
        span.state[size_t(row) * columns + own_column()] = recent(span, x, remembered, columns, span.rows + row);
    }
}

// The tokens whose queries, keys and gates are made ready together, ahead of the part that must go token by token.
constexpr int TOKENS = 16;

DEVICE void unit_length(float* out, const float* x, int length, float scale) {
    const float inverse = 1.0f / sqrtf(sum_of_squares(x, length) + 1e-6f);
    UNROLLED_BY_4 for (int i = lane(); i < length; i += WARP) out[i] = (x[i] * inverse) * scale;
}

// A thread owns one column of one head's state. With a FIXED length of key it keeps that column in registers; with 0 it
// takes any length, and works on the column in memory. The grid is spans × columns × value heads.
template <int FIXED>
DEVICE void delta(float* out, const float* qkv, const float* a, const float* b, const float* rate, const float* dt_bias,
                  const Span* spans, int key_heads, int any_key_dim, int value_dim) {
    __shared__ __align__(16) float queries[TOKENS][FIXED ? FIXED : BLOCK], keys[TOKENS][FIXED ? FIXED : BLOCK];
    __shared__ float decays[TOKENS], betas[TOKENS];
    const Span span = spans[blockIdx.x];
    const int key_dim = FIXED ? FIXED : any_key_dim, head = blockIdx.z, heads = gridDim.z, column = own_column();
    const int all_keys = key_heads * key_dim, stride = 2 * all_keys + heads * value_dim;
    const bool is_busy = column < value_dim;

    float* stored = span.state + size_t(head) * key_dim * value_dim + column;
    float held[FIXED ? FIXED : 1];
    const auto state = [&](int i) -> float& { return FIXED ? held[i] : stored[i * value_dim]; };
    UNROLLED for (int i = 0; i < FIXED; ++i) held[i] = is_busy ? stored[i * value_dim] : 0.0f;

    ROLLED for (int start = 0; start < span.rows; start += TOKENS) {
        const int tokens = min(TOKENS, span.rows - start);
        const size_t first_row = span.first_row + start;
        ROLLED for (int token = warp(); token < tokens; token += THREADS / WARP) {
            const float* query = qkv + (first_row + token) * stride + head / (heads / key_heads) * key_dim;
            unit_length(queries[token], query, key_dim, 1.0f / sqrtf(float(key_dim)));
            unit_length(keys[token], query + all_keys, key_dim, 1.0f);
        }
        if (threadIdx.x < tokens) {
            const size_t at = (first_row + threadIdx.x) * heads + head;
            decays[threadIdx.x] = exact_exp(rate[head] * softplus(a[at] + dt_bias[head]));
            betas[threadIdx.x] = sigmoid(b[at]);
        }
        __syncthreads();
        float recalled = 0.0f;
        if (is_busy) {
#pragma unroll(FIXED ? FIXED : 4)
            for (int i = 0; i < key_dim; ++i) recalled = fmaf(state(i) *= decays[0], keys[0][i], recalled);
        }
        // One pass over the state ends a token and begins the next, so that their two chains run side by side.
        ROLLED for (int token = 0; token < tokens && is_busy; ++token) {
            const float value = qkv[(first_row + token) * stride + 2 * all_keys + head * value_dim + column];
            const float correction = (value - (0.0f + recalled)) * betas[token];
            const int next = min(token + 1, tokens - 1);
            const float decay = next > token ? decays[next] : 1.0f;
            float result = 0.0f;
            recalled = 0.0f;
#pragma unroll(FIXED ? FIXED : 4)
            for (int i = 0; i < key_dim; ++i) {
                const float corrected = fmaf(keys[token][i], correction, state(i));
                result = fmaf(corrected, queries[token][i], result);
                recalled = fmaf(state(i) = corrected * decay, keys[next][i], recalled);
            }
            out[((first_row + token) * heads + head) * value_dim + column] = 0.0f + result;
        }
        __syncthreads();
    }
    if (!is_busy) return;
    // Going backwards stops the compiler from keeping the addresses of the loads in registers all this while.
    stored += FIXED * value_dim;
    UNROLLED for (int i = FIXED - 1; i >= 0; --i) * (stored -= value_dim) = held[i];
}

// Every published Qwen3.5 has keys of 128.
KERNEL(THREADS, 1)
delta_128(float* out, const float* qkv, const float* a, const float* b, const float* rate, const float* dt_bias,
          const Span* spans, int key_heads, int key_dim, int value_dim) {
    delta<128>(out, qkv, a, b, rate, dt_bias, spans, key_heads, key_dim, value_dim);
}

KERNEL(THREADS)
delta_any(float* out, const float* qkv, const float* a, const float* b, const float* rate, const float* dt_bias,
          const Span* spans, int key_heads, int key_dim, int value_dim) {
    delta<0>(out, qkv, a, b, rate, dt_bias, spans, key_heads, key_dim, value_dim);
}
