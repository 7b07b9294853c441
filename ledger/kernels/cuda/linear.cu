// Matrix products: x Wᵀ + bias.
//
// Weights keep their stored type, in packs of 16 bytes: consecutive inputs of one output. The packs are laid out as
// [pack][output], so neighbouring threads, which take neighbouring outputs, read neighbouring memory. Each output's
// weights are padded with zeros to a whole number of steps.
//
// Both products sum the inputs from blockIdx.z * share onwards. With one share they give the result. With a share for
// each block of the sum they give a layer of partial sums each, which `sum_blocks` adds in turn.
#include "common.cuh"

// The inputs that a product takes at a time.
constexpr int STEP = 16;

// Eight consecutive weights of one output: one pack of a 16-bit type, or two of f32.
struct Eight {
    uint4 first, second;
};

DEVICE Eight load_eight(const uint4* packs, Dtype dtype, int outputs, int output, int input) {
    if (dtype != F32) return {packs[size_t(input / 8) * outputs + output], {}};
    const uint4* first = packs + size_t(input / 4) * outputs + output;
    return {first[0], first[outputs]};
}

DEVICE void widen(Eight eight, Dtype dtype, float (&values)[8]) {
    const unsigned words[8] = {eight.first.x,  eight.first.y,  eight.first.z,  eight.first.w,
                               eight.second.x, eight.second.y, eight.second.z, eight.second.w};
    if (dtype == BF16) {
        UNROLLED for (int i = 0; i < 8; ++i) {
            values[i] = __uint_as_float(i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16);
        }
    } else if (dtype == F16) {
        UNROLLED for (int i = 0; i < 8; ++i) values[i] = widen_f16(words[i / 2] >> i % 2 * 16);
    } else {
        UNROLLED for (int i = 0; i < 8; ++i) values[i] = __uint_as_float(words[i]);
    }
}

// Lays out a checkpoint's rows as packs, whatever their type. A thread for each output, and a row of blocks for each
// pack.
KERNEL(THREADS) pack(uint4* __restrict__ packs, const unsigned short* __restrict__ rows, int outputs, int halves) {
    const size_t output = thread_in_grid();
    if (output >= outputs) return;
    unsigned words[4] = {};
    UNROLLED for (int i = 0; i < 8; ++i) {
        const int half = blockIdx.y * 8 + i;
        if (half < halves) words[i / 2] |= unsigned(rows[output * halves + half]) << i % 2 * 16;
    }
    packs[size_t(blockIdx.y) * outputs + output] = {words[0], words[1], words[2], words[3]};
}

// A block for each id.
KERNEL(THREADS)
embed(float* __restrict__ out, const uint4* __restrict__ packs, const unsigned* ids, Dtype dtype, int outputs,
      int inputs) {
    out += size_t(blockIdx.x) * inputs;
    ROLLED for (int input = threadIdx.x * 8; input < inputs; input += THREADS * 8) {
        float values[8];
        widen(load_eight(packs, dtype, outputs, ids[blockIdx.x], input), dtype, values);
        UNROLLED for (int i = 0; i < 8; ++i) {
            if (input + i < inputs) out[input + i] = values[i];
        }
    }
}

// For many rows. A block computes a square of the result, and each thread four squares of 4 × 4 in it, half a tile
// apart, so that a warp's reads of shared memory meet no bank twice.
constexpr int TILE = 128;
constexpr int TILE_THREADS = 256;

// One step of both operands, by input. The padding spreads the transposing stores of x over the banks.
struct alignas(16) Stage {
    float x[STEP][TILE + 4];
    float weights[STEP][TILE];
};

// A thread's part of a stage, on its way from global memory.
struct Fetched {
    Four x[2];
    Eight weights;
};

DEVICE void stage_in(Stage& stage, const Fetched& fetched, Dtype dtype) {
    UNROLLED for (int i = 0; i < 8; ++i) {
        stage.x[threadIdx.x % 4 * 4 + i % 4][threadIdx.x / 4 + i / 4 * TILE / 2] = fetched.x[i / 4].at[i % 4];
    }
    float weights[8];
    widen(fetched.weights, dtype, weights);
    UNROLLED for (int i = 0; i < 8; ++i) stage.weights[threadIdx.x / TILE * 8 + i][threadIdx.x % TILE] = weights[i];
}

DEVICE void multiply(const Stage& stage, int row, int output, float (&chains)[8][8]) {
    UNROLLED for (int input = 0; input < STEP; ++input) {
        Four x[2], weights[2];
        UNROLLED for (int half = 0; half < 2; ++half) {
            x[half] = *reinterpret_cast<const Four*>(&stage.x[input][row + half * TILE / 2]);
            weights[half] = *reinterpret_cast<const Four*>(&stage.weights[input][output + half * TILE / 2]);
        }
        UNROLLED for (int i = 0; i < 8; ++i) {
            UNROLLED for (int j = 0; j < 8; ++j) {
                chains[i][j] = fmaf(x[i / 4].at[i % 4], weights[j / 4].at[j % 4], chains[i][j]);
            }
        }
    }
}

KERNEL(TILE_THREADS, 1)
linear_tiles(float* __restrict__ out, const float* __restrict__ x, const uint4* __restrict__ packs,
             const float* __restrict__ bias, Dtype dtype, int rows, int outputs, int inputs, int share) {
    __shared__ Stage stages[2];
    const int first_row = blockIdx.x * TILE, first_output = blockIdx.y * TILE;
    const int start = blockIdx.z * share, end = min(inputs, start + share);
    const int row = (warp() / 2 * 4 + lane() / 8) * 4, output = (warp() % 2 * 8 + lane() % 8) * 4;

    // Past the edge, a tile repeats the last row or output, and stores nothing.
    const auto fetch = [&](int input) {
        Fetched fetched;
        UNROLLED for (int half = 0; half < 2; ++half) {
            const int from = min(first_row + int(threadIdx.x) / 4 + half * TILE / 2, rows - 1);
            fetched.x[half] = load_four(x + size_t(from) * inputs, input + threadIdx.x % 4 * 4, inputs);
        }
        const int from = min(first_output + int(threadIdx.x) % TILE, outputs - 1);
        fetched.weights = load_eight(packs, dtype, outputs, from, input + threadIdx.x / TILE * 8);
        return fetched;
    };

    float totals[8][8] = {};
    Fetched fetched = fetch(start);
    ROLLED for (int block = start; block < end; block += BLOCK) {
        float chains[8][8] = {};
        ROLLED for (int input = block; input < min(end, block + BLOCK); input += STEP) {
            // One barrier a step is enough: this stage was last read before the previous step's barrier was passed.
            Stage& stage = stages[input / STEP % 2];
            stage_in(stage, fetched, dtype);
            __syncthreads();
            if (input + STEP < end) fetched = fetch(input + STEP);
            multiply(stage, row, output, chains);
        }
        UNROLLED for (int i = 0; i < 64; ++i) totals[i / 8][i % 8] += chains[i / 8][i % 8];
    }

    out += size_t(blockIdx.z) * rows * outputs;
    UNROLLED for (int half = 0; half < 2; ++half) {
        const int column = first_output + output + half * TILE / 2;
        // No total is -0, so adding +0 for a missing bias changes no bit.
        const Four added = bias ? load_four(bias, column, outputs) : Four{};
        UNROLLED for (int i = 0; i < 8; ++i) {
            const int to = first_row + row + i / 4 * TILE / 2 + i % 4;
            Four four;
            UNROLLED for (int j = 0; j < 4; ++j) four.at[j] = totals[i][half * 4 + j] + added.at[j];
            if (to < rows) store_four(out + size_t(to) * outputs, column, outputs, four);
        }
    }
}

// For few rows, where reading the weights is the cost. A thread streams one output's weights past several rows.
constexpr int STREAM_ROWS = 8;

template <Dtype DTYPE>
DEVICE void stream(const Four (&x)[STREAM_ROWS][BLOCK / 4], const uint4* packs, int outputs, int output, int start,
                   int terms, float (&chains)[STREAM_ROWS]) {
    Eight next[2] = {load_eight(packs, DTYPE, outputs, output, start),
                     load_eight(packs, DTYPE, outputs, output, start + 8)};
    ROLLED for (int step = 0; step < terms; step += STEP) {
        float weights[2][8];
        UNROLLED for (int half = 0; half < 2; ++half) {
            widen(next[half], DTYPE, weights[half]);
            if (step + STEP < terms)
                next[half] = load_eight(packs, DTYPE, outputs, output, start + step + STEP + half * 8);
        }
        UNROLLED for (int i = 0; i < STEP; i += 4) {
            UNROLLED for (int row = 0; row < STREAM_ROWS; ++row) {
                const Four four = x[row][(step + i) / 4];
                UNROLLED for (int j = 0; j < 4; ++j) chains[row] =
                    fmaf(four.at[j], weights[i / 8][i % 8 + j], chains[row]);
            }
        }
    }
}

KERNEL(THREADS, 4)
linear_stream(float* __restrict__ out, const float* __restrict__ x, const uint4* __restrict__ packs,
              const float* __restrict__ bias, Dtype dtype, int rows, int outputs, int inputs, int share) {
    __shared__ Four staged[STREAM_ROWS][BLOCK / 4];
    const int first_row = blockIdx.x * STREAM_ROWS, output = blockIdx.y * THREADS + threadIdx.x;
    const int start = blockIdx.z * share, end = min(inputs, start + share);

    float totals[STREAM_ROWS] = {};
    ROLLED for (int block = start; block < end; block += BLOCK) {
        UNROLLED for (int part = 0; part < STREAM_ROWS * BLOCK / 4; part += THREADS) {
            const int row = (part + threadIdx.x) / (BLOCK / 4), four = threadIdx.x % (BLOCK / 4);
            staged[row][four] =
                load_four(x + size_t(min(first_row + row, rows - 1)) * inputs, block + four * 4, inputs);
        }
        __syncthreads();
        if (output < outputs) {
            float chains[STREAM_ROWS] = {};
            const int terms = min(BLOCK, end - block);
            if (dtype == BF16) {
                stream<BF16>(staged, packs, outputs, output, block, terms, chains);
            } else if (dtype == F16) {
                stream<F16>(staged, packs, outputs, output, block, terms, chains);
            } else {
                stream<F32>(staged, packs, outputs, output, block, terms, chains);
            }
            UNROLLED for (int row = 0; row < STREAM_ROWS; ++row) totals[row] += chains[row];
        }
        __syncthreads();
    }

    if (output >= outputs) return;
    out += (size_t(blockIdx.z) * rows + first_row) * outputs + output;
    const float added = bias ? bias[output] : 0.0f;
    UNROLLED for (int row = 0; row < STREAM_ROWS; ++row) {
        if (first_row + row < rows) out[size_t(row) * outputs] = totals[row] + added;
    }
}

// A thread for each value of the result, and a row of blocks for each of its rows.
KERNEL(THREADS)
sum_blocks(float* __restrict__ out, const float* __restrict__ partial, const float* __restrict__ bias, int blocks,
           int outputs) {
    const size_t output = thread_in_grid(), at = size_t(blockIdx.y) * outputs + output;
    if (output >= outputs) return;
    float total = 0.0f;
    UNROLLED_BY_4 for (int block = 0; block < blocks; ++block) total +=
        partial[size_t(block) * gridDim.y * outputs + at];
    out[at] = bias ? total + bias[output] : total;
}
