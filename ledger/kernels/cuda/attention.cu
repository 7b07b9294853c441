// Causal attention over each sequence's cache, which holds a row of keys and a row of values for each position.
//
// A query is one head of one row. A block of threads takes a tile of the queries that share a key head, and each warp
// some of them. For each block of keys, lane i scores keys i, i + 32, …, which is the defined order of the weights'
// sum; then the lanes share out the head's values.
#include "common.cuh"

constexpr int WARPS = THREADS / WARP;
constexpr int KEYS_PER_LANE = BLOCK / WARP;
// The part of a head that is staged at a time, in fours.
constexpr int FOURS = 4;

// The largest score and the sum of the weights.
struct alignas(8) Mass {
    float max, sum;
};

// What the values so far, and those of the next block, are multiplied by.
struct Factors {
    float before, block;
};

DEVICE Factors merge(Mass& mass, Mass block) {
    const float max = larger(mass.max, block.max);
    const Factors factors = {exact_exp(mass.max - max), exact_exp(block.max - max)};
    mass = {max, fmaf(mass.sum, factors.before, block.sum * factors.block)};
    return factors;
}

// Positions of keys, with both ends included.
struct Range {
    int first, last;
    __device__ bool holds(int key) const { return first <= key && key <= last; }
    __device__ bool meets(int start, int count) const { return first < start + count && start <= last; }
};

DEVICE Range seen_from(int position, int window) { return {max(0, position - window + 1), position}; }

template <int QUERIES>
struct alignas(QUERIES < 4 ? 8 : 16) Weights {
    float of[QUERIES];
};

template <int QUERIES>
union Scratch {
    struct {
        Four keys[BLOCK][FOURS + 1];  // The padding keeps the lanes on different banks.
        Four queries[WARPS * QUERIES][FOURS];
    } staged;
    Weights<QUERIES> weights[WARPS][BLOCK];
};

// Continues the chains over `keys`. A key that a query does not see is left out, since even 0 × ∞ would show.
template <bool MASKED, int QUERIES>
DEVICE void weigh(const Weights<QUERIES>* weights, const float* values, int stride, int start, int head_dim, Range keys,
                  const Range (&seen)[QUERIES], Four (&chains)[QUERIES]) {
#pragma unroll(MASKED ? 1 : 4)
    for (int key = keys.first; key <= keys.last; ++key) {
        const Four value = load_four(values + size_t(key) * stride, start, head_dim);
        const Weights<QUERIES> weight = weights[unsigned(key) % BLOCK];
        UNROLLED for (int i = 0; i < QUERIES; ++i) {
            if (MASKED && !seen[i].holds(key)) continue;
            UNROLLED for (int j = 0; j < 4; ++j) chains[i].at[j] = fmaf(weight.of[i], value.at[j], chains[i].at[j]);
        }
    }
}

// With APART, a block of threads takes only the `part`th block of keys that its span sees, and leaves the weighted
// values and the mass unmerged. Otherwise it takes them all, and `out` holds the values so far.
template <int QUERIES, bool APART>
DEVICE void attend(float* out, Mass* masses, const float* q, Span span, int heads, int head_dim, int window,
                   float scale, int tile, int part) {
    __shared__ Scratch<QUERIES> scratch;
    const int group = heads / gridDim.z, stride = gridDim.z * head_dim, queries = span.rows * group;
    const int tile_start = tile * WARPS * QUERIES, warp_start = tile_start + warp() * QUERIES;
    if (tile_start >= queries) return;
    const float *keys = span.state + blockIdx.z * head_dim, *values = span.values + blockIdx.z * head_dim;

    // Past the span's end, a tile repeats the last query, and stores nothing.
    const auto sight = [&](int query) { return seen_from(span.position + min(query, queries - 1) / group, window); };
    const auto head_in_span = [&](int query) { return query / group * heads + blockIdx.z * group + query % group; };
    const Range by_tile = {sight(tile_start).first, sight(tile_start + WARPS * QUERIES - 1).last};
    Range seen[QUERIES];
    Mass mass[QUERIES];
    UNROLLED for (int i = 0; i < QUERIES; ++i) seen[i] = sight(warp_start + i), mass[i] = {negative_infinity(), 0.0f};
    const Range by_any = {seen[0].first, seen[QUERIES - 1].last}, by_all = {seen[QUERIES - 1].first, seen[0].last};

    const int first_block = (by_tile.first / BLOCK + part) * BLOCK;
    const int last_key = APART ? min(by_tile.last, first_block) : by_tile.last;
    ROLLED for (int block = first_block; block <= last_key; block += BLOCK) {
        const bool is_busy = warp_start < queries && by_any.meets(block, BLOCK);

        float scores[KEYS_PER_LANE][QUERIES] = {};
        ROLLED for (int start = 0; start < head_dim; start += 4 * FOURS) {
            const int row = threadIdx.x / FOURS, four = threadIdx.x % FOURS;
            // Keys that the tile does not see are not in the cache yet, or are not needed: any other stands in.
            Four fetched[KEYS_PER_LANE];
            UNROLLED for (int n = 0; n < KEYS_PER_LANE; ++n) {
                const int key = min(max(block + n * WARP + row, by_tile.first), by_tile.last);
                fetched[n] = load_four(keys + size_t(key) * stride, start + 4 * four, head_dim);
            }
            UNROLLED for (int n = 0; n < KEYS_PER_LANE; ++n) scratch.staged.keys[n * WARP + row][four] = fetched[n];
            if (row < WARPS * QUERIES) {
                const float* query = q + size_t(head_in_span(min(tile_start + row, queries - 1))) * head_dim;
                scratch.staged.queries[row][four] = load_four(query, start + 4 * four, head_dim);
            }
            __syncthreads();
            ROLLED for (int at = 0; at < FOURS && is_busy; ++at) {
                Four query[QUERIES];
                UNROLLED for (int i = 0; i < QUERIES; ++i) query[i] = scratch.staged.queries[warp() * QUERIES + i][at];
                UNROLLED for (int n = 0; n < KEYS_PER_LANE; ++n) {
                    if (!by_any.meets(block + n * WARP, WARP)) continue;
                    const Four key = scratch.staged.keys[n * WARP + lane()][at];
                    UNROLLED for (int j = 0; j < 4; ++j) {
                        UNROLLED for (int i = 0; i < QUERIES; ++i) scores[n][i] =
                            fmaf(query[i].at[j], key.at[j], scores[n][i]);
                    }
                }
            }
            __syncthreads();
        }

        Mass own[QUERIES] = {};
        if (is_busy) {
            UNROLLED for (int i = 0; i < QUERIES; ++i) {
                float best = negative_infinity();
                UNROLLED for (int n = 0; n < KEYS_PER_LANE; ++n) {
                    scores[n][i] = (0.0f + scores[n][i]) * scale;
                    if (seen[i].holds(block + n * WARP + lane())) best = larger(best, scores[n][i]);
                }
                own[i].max = warp_max(best);
            }
            UNROLLED for (int n = 0; n < KEYS_PER_LANE; ++n) {
                if (!by_any.meets(block + n * WARP, WARP)) continue;
                Weights<QUERIES> weights;
                UNROLLED for (int i = 0; i < QUERIES; ++i) {
                    const float weight = exact_exp(scores[n][i] - own[i].max);
                    weights.of[i] = seen[i].holds(block + n * WARP + lane()) ? weight : 0.0f;
                    own[i].sum += weights.of[i];
                }
                scratch.weights[warp()][n * WARP + lane()] = weights;
            }
            UNROLLED for (int i = 0; i < QUERIES; ++i) own[i].sum = warp_sum(own[i].sum);
        }
        __syncthreads();

        if (is_busy) {
            Factors factors[QUERIES] = {};
            UNROLLED for (int i = 0; i < QUERIES; ++i) {
                if (!APART && seen[i].meets(block, BLOCK)) factors[i] = merge(mass[i], own[i]);
                if (APART && warp_start + i < queries && lane() == 0) masses[head_in_span(warp_start + i)] = own[i];
            }
            // The keys that all of the warp's queries see, which may be none, lie between two edges that need a mask.
            const int first = max(block, by_any.first), end = min(block + BLOCK, by_any.last + 1);
            const int inner = min(max(by_all.first, first), end), outer = max(min(by_all.last + 1, end), inner);
            ROLLED for (int start = 4 * lane(); start < head_dim; start += 4 * WARP) {
                const Weights<QUERIES>* weights = scratch.weights[warp()];
                Four chains[QUERIES] = {};
                weigh<true>(weights, values, stride, start, head_dim, {first, inner - 1}, seen, chains);
                weigh<false>(weights, values, stride, start, head_dim, {inner, outer - 1}, seen, chains);
                weigh<true>(weights, values, stride, start, head_dim, {outer, end - 1}, seen, chains);
                UNROLLED for (int i = 0; i < QUERIES; ++i) {
                    if (warp_start + i >= queries || !seen[i].meets(block, BLOCK)) continue;
                    float* head = out + size_t(head_in_span(warp_start + i)) * head_dim;
                    Four sums = !APART && seen[i].first < block ? load_four(head, start, head_dim) : Four{};
                    UNROLLED for (int j = 0; j < 4; ++j) {
                        const float weighted = 0.0f + chains[i].at[j];
                        sums.at[j] =
                            APART ? weighted : fmaf(sums.at[j], factors[i].before, weighted * factors[i].block);
                    }
                    if (!APART && seen[i].last < block + BLOCK) {
                        UNROLLED for (int j = 0; j < 4; ++j) sums.at[j] /= mass[i].sum;
                    }
                    store_four(head, start, head_dim, sums);
                }
            }
        }
        if (!APART) __syncthreads();
    }
}

// The grid is spans × rows of a span.
KERNEL(THREADS) append(const Span* spans, const float* __restrict__ k, const float* __restrict__ v, int stride) {
    const Span span = spans[blockIdx.x];
    ROLLED for (int row = blockIdx.y; row < span.rows; row += gridDim.y) {
        const size_t from = size_t(span.first_row + row) * stride, to = size_t(span.position + row) * stride;
        ROLLED for (int i = threadIdx.x; i < stride; i += THREADS) {
            span.state[to + i] = k[from + i];
            span.values[to + i] = v[from + i];
        }
    }
}

// For spans of several rows. The grid is spans × tiles × key heads; the last tiles see the most, so they start first.
KERNEL(THREADS, 2)
attend_tiles(float* __restrict__ out, const float* __restrict__ q, const Span* spans, int heads, int head_dim,
             int window, float scale) {
    const Span span = spans[blockIdx.x];
    const size_t offset = size_t(span.first_row) * heads * head_dim;
    attend<8, false>(out + offset, nullptr, q + offset, span, heads, head_dim, window, scale,
                     gridDim.y - 1 - blockIdx.y, 0);
}

// For spans of one row. The grid is spans × (tiles × parts) × key heads, and the results are [span][part][head].
KERNEL(THREADS, 4)
attend_apart(float* __restrict__ partial, Mass* __restrict__ masses, const float* __restrict__ q, const Span* spans,
             int heads, int head_dim, int window, float scale, int parts) {
    const Span span = spans[blockIdx.x];
    const int part = blockIdx.y % parts;
    const size_t first = (size_t(blockIdx.x) * parts + part) * heads;
    attend<2, true>(partial + first * head_dim, masses + first, q + size_t(span.first_row) * heads * head_dim, span,
                    heads, head_dim, window, scale, blockIdx.y / parts, part);
}

// Merges what `attend_apart` left. The grid is spans × heads.
KERNEL(THREADS)
merge_parts(float* __restrict__ out, const float* __restrict__ partial, const Mass* __restrict__ masses,
            const Span* spans, int head_dim, int window, int parts) {
    const Span span = spans[blockIdx.x];
    const Range seen = seen_from(span.position, window);
    ROLLED for (int i = threadIdx.x; i < head_dim; i += THREADS) {
        Mass mass = {negative_infinity(), 0.0f};
        float value = 0.0f;
        UNROLLED_BY_4 for (int part = 0; part <= seen.last / BLOCK - seen.first / BLOCK; ++part) {
            const size_t head = (size_t(blockIdx.x) * parts + part) * gridDim.y + blockIdx.y;
            const Factors factors = merge(mass, masses[head]);
            value = fmaf(value, factors.before, partial[head * head_dim + i] * factors.block);
        }
        out[(size_t(span.first_row) * gridDim.y + blockIdx.y) * head_dim + i] = value / mass.sum;
    }
}
