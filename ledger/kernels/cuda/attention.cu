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

// Before the first block. A sink takes a weight, and has no value.
DEVICE Mass first_mass(const float* sinks, int head) {
    return sinks ? Mass{sinks[head], 1.0f} : Mass{negative_infinity(), 0.0f};
}

// Turns a product into a score. A cap of 0 is none.
struct Scoring {
    float scale, cap;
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
    METHOD bool holds(int key) const { return first <= key && key <= last; }
    METHOD bool meets(int start, int count) const { return first < start + count && start <= last; }
};

DEVICE Range seen_from(int position, int window) { return {max(0, position - window + 1), position}; }

// In the cache a head is padded with zeros to whole fours, so that every load of it is wide.
DEVICE int fours_in(int head_dim) { return (head_dim + 3) / 4; }

DEVICE Four load_cached(const Four* from) {
    const float4 four = __ldg(reinterpret_cast<const float4*>(from));
    return {four.x, four.y, four.z, four.w};
}

// A tile of one span's queries for the key head blockIdx.z, as one thread sees it. Its warp has QUERIES of them. Past
// the span's end a tile repeats the last query, and stores nothing.
template <int QUERIES>
struct Tile {
    struct alignas(QUERIES < 4 ? 8 : 16) Weights {
        float of[QUERIES];
    };

    union Scratch {
        struct {
            Four keys[BLOCK][FOURS + 1];  // The padding keeps the lanes on different banks.
            Four queries[WARPS * QUERIES][FOURS];
        } staged;
        Weights weights[WARPS][BLOCK];
    };

    Scratch& scratch;
    const Span span;
    const int heads, head_dim, window, start;
    const int group = heads / gridDim.z, queries = span.rows * group, own_start = start + warp() * QUERIES;

    METHOD Range sight(int query) const { return seen_from(span.position + min(query, queries - 1) / group, window); }
    METHOD Range seen_by_tile() const { return {sight(start).first, sight(start + WARPS * QUERIES - 1).last}; }

    // A query's place among the heads of the span's rows.
    METHOD size_t place(int query) const { return size_t(query / group) * heads + blockIdx.z * group + query % group; }

    METHOD const Four* cached(const float* cache, int key) const {
        return reinterpret_cast<const Four*>(cache) + (size_t(key) * gridDim.z + blockIdx.z) * fours_in(head_dim);
    }

    // Stages part of each key in the block, and of each query. For a key that the tile does not see, which may not be
    // in the cache yet, the nearest one stands in.
    METHOD void stage(const float* q, int block, Range seen, int first_four) const {
        const int row = threadIdx.x / FOURS, slot = threadIdx.x % FOURS, four = first_four + slot;
        Four keys[KEYS_PER_LANE] = {};
        if (four < fours_in(head_dim)) {
            UNROLLED for (int n = 0; n < KEYS_PER_LANE; ++n) {
                const int key = min(max(block + n * WARP + row, seen.first), seen.last);
                keys[n] = load_cached(cached(span.state, key) + four);
            }
        }
        if (row < WARPS * QUERIES) {
            const float* query = q + place(min(start + row, queries - 1)) * head_dim;
            scratch.staged.queries[row][slot] = load_four(query, 4 * four, head_dim);
        }
        UNROLLED for (int n = 0; n < KEYS_PER_LANE; ++n) scratch.staged.keys[n * WARP + row][slot] = keys[n];
    }

    // Continues the products of queries and keys over what is staged.
    METHOD void score(int block, Range by_warp, float (&scores)[KEYS_PER_LANE][QUERIES]) const {
        ROLLED for (int slot = 0; slot < FOURS; ++slot) {
            Four query[QUERIES];
            UNROLLED for (int i = 0; i < QUERIES; ++i) query[i] = scratch.staged.queries[warp() * QUERIES + i][slot];
            UNROLLED for (int n = 0; n < KEYS_PER_LANE; ++n) {
                if (!by_warp.meets(block + n * WARP, WARP)) continue;
                const Four key = scratch.staged.keys[n * WARP + lane()][slot];
                UNROLLED for (int i = 0; i < QUERIES; ++i) {
                    UNROLLED for (int j = 0; j < 4; ++j) scores[n][i] = fmaf(query[i].at[j], key.at[j], scores[n][i]);
                }
            }
        }
    }

    // Leaves the weights of the block's keys in shared memory, and gives each query's mass.
    METHOD void exponentiate(int block, const Range (&seen)[QUERIES], float (&scores)[KEYS_PER_LANE][QUERIES],
                             Scoring scoring, Mass (&masses)[QUERIES]) const {
        UNROLLED for (int i = 0; i < QUERIES * KEYS_PER_LANE; ++i) {
            scores[i / QUERIES][i % QUERIES] = (0.0f + scores[i / QUERIES][i % QUERIES]) * scoring.scale;
        }
        if (scoring.cap != 0.0f) {
            // Each round caps the first keys' scores and moves them to the end, which keeps the code short.
            ROLLED for (int round = 0; round < KEYS_PER_LANE; ++round) {
                UNROLLED for (int i = 0; i < QUERIES; ++i) {
                    const float score = capped(scores[0][i], scoring.cap);
                    UNROLLED for (int n = 1; n < KEYS_PER_LANE; ++n) scores[n - 1][i] = scores[n][i];
                    scores[KEYS_PER_LANE - 1][i] = score;
                }
            }
        }
        UNROLLED for (int i = 0; i < QUERIES; ++i) {
            float best = negative_infinity();
            UNROLLED for (int n = 0; n < KEYS_PER_LANE; ++n) {
                if (seen[i].holds(block + n * WARP + lane())) best = larger(best, scores[n][i]);
            }
            masses[i] = {warp_max(best), 0.0f};
        }
        UNROLLED for (int n = 0; n < KEYS_PER_LANE; ++n) {
            if (!by_any(seen).meets(block + n * WARP, WARP)) continue;
            Weights weights;
            UNROLLED for (int i = 0; i < QUERIES; ++i) {
                const float weight = exact_exp(scores[n][i] - masses[i].max);
                weights.of[i] = seen[i].holds(block + n * WARP + lane()) ? weight : 0.0f;
                masses[i].sum += weights.of[i];
            }
            scratch.weights[warp()][n * WARP + lane()] = weights;
        }
        UNROLLED for (int i = 0; i < QUERIES; ++i) masses[i].sum = warp_sum(masses[i].sum);
    }

    // Continues the chains from key `first` up to `end`. A key that a query does not see is left out: 0 × ∞ would show.
    template <bool MASKED>
    METHOD void weigh_keys(int first, int end, int four, const Range (&seen)[QUERIES], Four (&chains)[QUERIES]) const {
#pragma unroll(MASKED ? 1 : 8)
        for (int key = first; key < end; ++key) {
            const Four value = load_cached(cached(span.values, key) + four);
            const Weights weights = scratch.weights[warp()][unsigned(key) % BLOCK];
            UNROLLED for (int i = 0; i < QUERIES; ++i) {
                if (MASKED && !seen[i].holds(key)) continue;
                float (&chain)[4] = chains[i].at;
                UNROLLED for (int j = 0; j < 4; ++j) chain[j] = fmaf(weights.of[i], value.at[j], chain[j]);
            }
        }
    }

    // The weighted values of the block. The keys that all the queries see, if any, lie between two edges with a mask.
    METHOD void weigh(int block, int four, const Range (&seen)[QUERIES], Four (&chains)[QUERIES]) const {
        const int first = max(block, seen[0].first), end = min(block + BLOCK, seen[QUERIES - 1].last + 1);
        const int inner = min(max(seen[QUERIES - 1].first, first), end), outer = max(min(seen[0].last + 1, end), inner);
        weigh_keys<true>(first, inner, four, seen, chains);
        weigh_keys<false>(inner, outer, four, seen, chains);
        weigh_keys<true>(outer, end, four, seen, chains);
        UNROLLED for (int i = 0; i < 4 * QUERIES; ++i) chains[i / 4].at[i % 4] += 0.0f;
    }

    DEVICE Range by_any(const Range (&seen)[QUERIES]) { return {seen[0].first, seen[QUERIES - 1].last}; }

    // All threads find the weights of one block of keys. Gives whether this warp has a query that sees any of them.
    METHOD bool find_weights(const float* q, int block, const Range (&seen)[QUERIES], Scoring scoring,
                             Mass (&masses)[QUERIES]) const {
        const bool is_busy = own_start < queries && by_any(seen).meets(block, BLOCK);
        const Range by_tile = seen_by_tile();
        float scores[KEYS_PER_LANE][QUERIES] = {};
        ROLLED for (int four = 0; four < fours_in(head_dim); four += FOURS) {
            stage(q, block, by_tile, four);
            __syncthreads();
            if (is_busy) score(block, by_any(seen), scores);
            __syncthreads();
        }
        if (is_busy) exponentiate(block, seen, scores, scoring, masses);
        __syncthreads();
        return is_busy;
    }
};

// The grid is spans × rows of a span.
KERNEL(THREADS)
append(const Span* spans, const float* __restrict__ k, const float* __restrict__ v, int kv_heads, int head_dim) {
    const Span span = spans[blockIdx.x];
    const int fours = fours_in(head_dim);
    ROLLED for (int row = blockIdx.y; row < span.rows; row += gridDim.y) {
        ROLLED for (int i = threadIdx.x; i < kv_heads * fours; i += THREADS) {
            const size_t from = (size_t(span.first_row + row) * kv_heads + i / fours) * head_dim;
            const size_t to = size_t(span.position + row) * kv_heads * fours + i;
            reinterpret_cast<Four*>(span.state)[to] = load_four(k + from, i % fours * 4, head_dim);
            reinterpret_cast<Four*>(span.values)[to] = load_four(v + from, i % fours * 4, head_dim);
        }
    }
}

// For spans of several rows: goes through the blocks of keys, with the values so far in `out`. The grid is spans ×
// tiles × key heads; the last tiles see the most, so they start first.
KERNEL(THREADS, 2)
attend_tiles(float* __restrict__ out, const float* __restrict__ q, const float* __restrict__ sinks, const Span* spans,
             int heads, int head_dim, int window, float scale, float cap) {
    constexpr int QUERIES = 8;
    __shared__ Tile<QUERIES>::Scratch scratch;
    const int start = (gridDim.y - 1 - blockIdx.y) * WARPS * QUERIES;
    const Tile<QUERIES> tile = {scratch, spans[blockIdx.x], heads, head_dim, window, start};
    if (start >= tile.queries) return;
    out += size_t(tile.span.first_row) * heads * head_dim;
    q += size_t(tile.span.first_row) * heads * head_dim;

    Range seen[QUERIES];
    Mass so_far[QUERIES];
    UNROLLED for (int i = 0; i < QUERIES; ++i) {
        seen[i] = tile.sight(tile.own_start + i);
        so_far[i] = first_mass(sinks, blockIdx.z * tile.group + (tile.own_start + i) % tile.group);
    }
    const Range by_tile = tile.seen_by_tile();
    ROLLED for (int block = by_tile.first / BLOCK * BLOCK; block <= by_tile.last; block += BLOCK) {
        Mass masses[QUERIES] = {};
        if (tile.find_weights(q, block, seen, {scale, cap}, masses)) {
            Factors factors[QUERIES] = {};
            UNROLLED for (int i = 0; i < QUERIES; ++i) {
                if (seen[i].meets(block, BLOCK)) factors[i] = merge(so_far[i], masses[i]);
            }
            ROLLED for (int four = lane(); four < fours_in(head_dim); four += WARP) {
                Four weighted[QUERIES] = {};
                tile.weigh(block, four, seen, weighted);
                UNROLLED for (int i = 0; i < QUERIES; ++i) {
                    if (tile.own_start + i >= tile.queries || !seen[i].meets(block, BLOCK)) continue;
                    float* head = out + tile.place(tile.own_start + i) * head_dim;
                    Four sums = seen[i].first < block ? load_four(head, 4 * four, head_dim) : Four{};
                    UNROLLED for (int j = 0; j < 4; ++j) {
                        sums.at[j] = fmaf(sums.at[j], factors[i].before, weighted[i].at[j] * factors[i].block);
                        if (seen[i].last < block + BLOCK) sums.at[j] /= so_far[i].sum;
                    }
                    store_four(head, 4 * four, head_dim, sums);
                }
            }
        }
        __syncthreads();
    }
}

// For spans of one row: takes one of the blocks of keys that the row sees, and leaves its mass and weighted values as
// [span][part][head]. The grid is spans × (tiles × parts) × key heads.
KERNEL(THREADS, 3)
attend_apart(float* __restrict__ partial, Mass* __restrict__ part_masses, const float* __restrict__ q,
             const Span* spans, int heads, int head_dim, int window, float scale, float cap, int parts) {
    constexpr int QUERIES = 2;
    __shared__ Tile<QUERIES>::Scratch scratch;
    const int part = blockIdx.y % parts, start = blockIdx.y / parts * WARPS * QUERIES;
    const Tile<QUERIES> tile = {scratch, spans[blockIdx.x], heads, head_dim, window, start};
    const Range seen[QUERIES] = {tile.sight(0), tile.sight(0)};
    const int block = (seen[0].first / BLOCK + part) * BLOCK;
    if (block > seen[0].last) return;

    Mass masses[QUERIES] = {};
    if (!tile.find_weights(q + size_t(tile.span.first_row) * heads * head_dim, block, seen, {scale, cap}, masses)) return;
    ROLLED for (int four = lane(); four < fours_in(head_dim); four += WARP) {
        Four weighted[QUERIES] = {};
        tile.weigh(block, four, seen, weighted);
        UNROLLED for (int i = 0; i < QUERIES; ++i) {
            if (tile.own_start + i >= tile.queries) continue;
            const size_t head = (size_t(blockIdx.x) * parts + part) * heads + tile.place(tile.own_start + i);
            store_four(partial + head * head_dim, 4 * four, head_dim, weighted[i]);
            if (four == 0) part_masses[head] = masses[i];
        }
    }
}

// Merges what `attend_apart` left. The grid is spans × heads.
KERNEL(THREADS)
merge_parts(float* __restrict__ out, const float* __restrict__ partial, const Mass* __restrict__ masses,
            const float* __restrict__ sinks, const Span* spans, int head_dim, int window, int parts) {
    const Span span = spans[blockIdx.x];
    const Range seen = seen_from(span.position, window);
    ROLLED for (int i = threadIdx.x; i < head_dim; i += THREADS) {
        Mass mass = first_mass(sinks, blockIdx.y);
        float value = 0.0f;
        UNROLLED_BY_4 for (int part = 0; part <= seen.last / BLOCK - seen.first / BLOCK; ++part) {
            const size_t head = (size_t(blockIdx.x) * parts + part) * gridDim.y + blockIdx.y;
            const Factors factors = merge(mass, masses[head]);
            value = fmaf(value, factors.before, partial[head * head_dim + i] * factors.block);
        }
        out[(size_t(span.first_row) * gridDim.y + blockIdx.y) * head_dim + i] = value / mass.sum;
    }
}
