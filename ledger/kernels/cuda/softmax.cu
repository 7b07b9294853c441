// What is kept of a row of logits, so that the row itself need not leave the device.
#include "common.cuh"

// The lanes of the sum over the vocabulary: a thread each.
constexpr int VOCABULARY_LANES = 256;

// A token's place as one number: larger for a larger logit, then for a lower id. No token's is 0.
using Rank = unsigned long long;

DEVICE float comparable(float logit) { return logit != logit ? negative_infinity() : logit + 0.0f; }

DEVICE Rank rank_of(const float* logits, unsigned id) {
    const unsigned bits = __float_as_uint(comparable(logits[id]));
    return Rank(bits >> 31 ? ~bits : bits | 0x80000000) << 32 | ~id;
}

DEVICE unsigned id_of(Rank rank) { return ~unsigned(rank); }

// The best of the block's ranks, for every thread.
DEVICE Rank block_best(Rank rank) {
    __shared__ Rank by_warp[VOCABULARY_LANES / WARP];
    UNROLLED for (int half = WARP / 2; half > 0; half /= 2) {
        rank = max(rank, Rank(exchange(unsigned(rank >> 32), half)) << 32 | exchange(unsigned(rank), half));
    }
    if (lane() == 0) by_warp[warp()] = rank;
    __syncthreads();
    UNROLLED for (int i = 0; i < VOCABULARY_LANES / WARP; ++i) rank = max(rank, by_warp[i]);
    __syncthreads();
    return rank;
}

DEVICE double block_sum(double sum) {
    __shared__ double lanes[VOCABULARY_LANES];
    ROLLED for (int half = VOCABULARY_LANES / 2; half > 0; half /= 2) {
        if (half <= threadIdx.x && threadIdx.x < 2 * half) lanes[threadIdx.x] = sum;
        __syncthreads();
        if (threadIdx.x < half) sum += lanes[threadIdx.x + half];
    }
    return sum;
}

// A block for each row. Its record is words: the sum (two), the maximum, a zero, then `top` pairs of id and logit.
KERNEL(VOCABULARY_LANES)
softmax(unsigned* __restrict__ records, const float* __restrict__ logits, int tokens, int top) {
    logits += size_t(blockIdx.x) * tokens;
    records += size_t(blockIdx.x) * (4 + 2 * top);

    Rank own = 0;
#pragma unroll 8
    for (int id = threadIdx.x; id < tokens; id += VOCABULARY_LANES) own = max(own, rank_of(logits, id));
    Rank best = block_best(own);
    const float largest = comparable(logits[id_of(best)]);

    double sum = 0.0;
#pragma unroll 8
    for (int id = threadIdx.x; id < tokens; id += VOCABULARY_LANES) sum += double(exact_exp(logits[id] - largest));
    sum = block_sum(sum);
    if (threadIdx.x == 0) {
        *reinterpret_cast<double*>(records) = sum;
        records[2] = __float_as_uint(largest);
        records[3] = 0;
    }

    // Each thread holds its lane's best token that is not yet listed. All help to find the winning lane's next one.
    ROLLED for (int place = 0; place < top; ++place) {
        if (threadIdx.x == 0) {
            records[4 + 2 * place] = id_of(best);
            records[5 + 2 * place] = __float_as_uint(logits[id_of(best)]);
        }
        if (place + 1 == top) break;
        const int winner = id_of(best) % VOCABULARY_LANES;
        Rank next = 0;
        ROLLED for (int id = winner + threadIdx.x * VOCABULARY_LANES; id < tokens;
                    id += VOCABULARY_LANES * VOCABULARY_LANES) {
            const Rank rank = rank_of(logits, id);
            if (rank < best) next = max(next, rank);
        }
        next = block_best(next);
        if (threadIdx.x == winner) own = next;
        best = block_best(own);
    }
}

// A thread for each place.
KERNEL(THREADS) gather(float* __restrict__ out, const float* __restrict__ x, const size_t* places, size_t count) {
    const size_t i = thread_in_grid();
    if (i < count) out[i] = x[places[i]];
}
