// Matrix products: x Wᵀ + bias.
//
// Quantised weights lie as quantised.cuh says. Plain ones keep their type, in packs of 16 bytes:
// consecutive inputs of one output. The packs are laid out as [pack][output],
// so neighbouring threads, which take neighbouring outputs, read neighbouring memory. Each output's
// weights are padded with zeros to a whole number of steps.
//
// Both products sum the inputs from blockIdx.z * part onwards. With one part they give the result. With a part for
// each block of the sum they give a layer of partial sums each, which `sum_blocks` adds in turn.
#include "common.cuh"
#include "quantised.cuh"

// The inputs that a product takes at a time.
constexpr int STEP = 16;

// Eight consecutive weights of one output: one pack of a 16-bit type, or two of f32.
struct Eight {
    uint4 first, second;
};

DEVICE Eight load_eight(const uint4* packs, Dtype dtype, int outputs, int output, int input) {
    if (dtype != F32) return {__ldg(packs + size_t(input / 8) * outputs + output), {}};
    const uint4* first = packs + size_t(input / 4) * outputs + output;
    return {__ldg(first), __ldg(first + outputs)};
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

// One output's weights, of a plain matrix.
struct PlainReader {
    const uint4* packs;
    Dtype dtype;
    int outputs, output;

    DEVICE PlainReader of(const void* matrix, Dtype dtype, int outputs, int, int output) {
        return {static_cast<const uint4*>(matrix), dtype, outputs, output};
    }
    METHOD Eight load(int input) const { return load_eight(packs, dtype, outputs, output, input); }
};

// The same of a quantised one. They come already widened, and as zeros past the row's end.
struct QuantisedReader {
    static constexpr Dtype dtype = F32;
    QuantisedRow row;
    int inputs;

    DEVICE QuantisedReader of(const void* matrix, Dtype, int, int inputs, int output) {
        return {QuantisedRow::of(matrix, output), inputs};
    }
    METHOD Eight load(int input) const {
        float values[8] = {};
        if (input < inputs) row.widen(input, values);
        const auto bits = [&](int i) { return __float_as_uint(values[i]); };
        return {{bits(0), bits(1), bits(2), bits(3)}, {bits(4), bits(5), bits(6), bits(7)}};
    }
};

// The outputs of a block of threads.
constexpr int TILE = 128;

// One of the products that a launch computes from the same x.
struct Product {
    float* out;
    const void* weights;
    const float* bias;
    Dtype dtype;
    int outputs, first_output;
};

// A kernel takes four products, of which the later ones may have no outputs. blockIdx.y runs over all their tiles.
#define PRODUCT(n) float *out##n, const void *weights##n, const float *bias##n, Dtype dtype##n, int outputs##n
#define PRODUCTS PRODUCT(0), PRODUCT(1), PRODUCT(2), PRODUCT(3)
#define AS_STRUCT(n) Product{out##n, weights##n, bias##n, dtype##n, outputs##n, 0}
#define OWN_PRODUCT own_product(blockIdx.y * TILE, AS_STRUCT(0), AS_STRUCT(1), AS_STRUCT(2), AS_STRUCT(3))

DEVICE Product own_product(int first_output, Product last) {
    last.first_output = first_output;
    return last;
}

template <typename... Rest>
DEVICE Product own_product(int first_output, Product first, Rest... rest) {
    if (first_output < first.outputs) return own_product(first_output, first);
    return own_product(first_output - (first.outputs + TILE - 1) / TILE * TILE, rest...);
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
template <typename Reader>
DEVICE void embed_with(float* out, const void* table, const unsigned* ids, Dtype dtype, int outputs, int inputs) {
    const Reader reader = Reader::of(table, dtype, outputs, inputs, ids[blockIdx.x]);
    out += size_t(blockIdx.x) * inputs;
    ROLLED for (int input = threadIdx.x * 8; input < inputs; input += THREADS * 8) {
        float values[8];
        widen(reader.load(input), reader.dtype, values);
        UNROLLED for (int i = 0; i < 8; ++i) {
            if (input + i < inputs) out[input + i] = values[i];
        }
    }
}

KERNEL(THREADS) embed(float* out, const void* table, const unsigned* ids, Dtype dtype, int outputs, int inputs) {
    embed_with<PlainReader>(out, table, ids, dtype, outputs, inputs);
}

KERNEL(THREADS)
embed_quantised(float* out, const void* table, const unsigned* ids, Dtype dtype, int outputs, int inputs) {
    embed_with<QuantisedReader>(out, table, ids, dtype, outputs, inputs);
}

// For many rows. A block computes a square of the result, and each thread four squares of 4 × 4 in it, half a tile
// apart, so that a warp's reads of shared memory meet no bank twice.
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

template <typename Reader>
DEVICE void by_tiles(Stage (&stages)[2], Product product, const float* x, int rows, int inputs, int part) {
    const int first_row = blockIdx.x * TILE, first_output = product.first_output, outputs = product.outputs;
    const int own = min(first_output + int(threadIdx.x) % TILE, outputs - 1);
    const Reader reader = Reader::of(product.weights, product.dtype, outputs, inputs, own);
    const int start = blockIdx.z * part, end = min(inputs, start + part);
    const int row = (warp() / 2 * 4 + lane() / 8) * 4, output = (warp() % 2 * 8 + lane() % 8) * 4;

    // Past the edge, a tile repeats the last row or output, and stores nothing.
    const auto fetch = [&](int input) {
        Fetched fetched;
        UNROLLED for (int half = 0; half < 2; ++half) {
            const int from = min(first_row + int(threadIdx.x) / 4 + half * TILE / 2, rows - 1);
            fetched.x[half] = load_four(x + size_t(from) * inputs, input + threadIdx.x % 4 * 4, inputs);
        }
        fetched.weights = reader.load(input + threadIdx.x / TILE * 8);
        return fetched;
    };

    float totals[8][8] = {};
    Fetched fetched = fetch(start);
    ROLLED for (int block = start; block < end; block += BLOCK) {
        float chains[8][8] = {};
        ROLLED for (int input = block; input < min(end, block + BLOCK); input += STEP) {
            // One barrier a step is enough: this stage was last read before the previous step's barrier was passed.
            Stage& stage = stages[input / STEP % 2];
            stage_in(stage, fetched, reader.dtype);
            __syncthreads();
            if (input + STEP < end) fetched = fetch(input + STEP);
            multiply(stage, row, output, chains);
        }
        UNROLLED for (int i = 0; i < 64; ++i) totals[i / 8][i % 8] += chains[i / 8][i % 8];
    }

    float* out = product.out + size_t(blockIdx.z) * rows * outputs;
    UNROLLED for (int half = 0; half < 2; ++half) {
        const int column = first_output + output + half * TILE / 2;
        // No total is -0, so adding +0 for a missing bias changes no bit.
        const Four added = product.bias ? load_four(product.bias, column, outputs) : Four{};
        UNROLLED for (int i = 0; i < 8; ++i) {
            const int to = first_row + row + i / 4 * TILE / 2 + i % 4;
            Four four;
            UNROLLED for (int j = 0; j < 4; ++j) four.at[j] = totals[i][half * 4 + j] + added.at[j];
            if (to < rows) store_four(out + size_t(to) * outputs, column, outputs, four);
        }
    }
}

KERNEL(TILE_THREADS, 1) linear_tiles(PRODUCTS, const float* __restrict__ x, int rows, int inputs, int part) {
    __shared__ Stage stages[2];
    by_tiles<PlainReader>(stages, OWN_PRODUCT, x, rows, inputs, part);
}

KERNEL(TILE_THREADS, 1) linear_tiles_quantised(PRODUCTS, const float* __restrict__ x, int rows, int inputs, int part) {
    __shared__ Stage stages[2];
    by_tiles<QuantisedReader>(stages, OWN_PRODUCT, x, rows, inputs, part);
}

// For few rows, where reading the weights is the cost. A thread streams one output's weights past several rows.
constexpr int STREAM_ROWS = 8;

using Staged = Four[STREAM_ROWS][BLOCK / 4];

// Continues each row's chain over the eight terms from `term`.
DEVICE void chain_eight(const Staged& x, int term, const float (&weights)[8], float (&chains)[STREAM_ROWS]) {
    UNROLLED for (int i = 0; i < 8; i += 4) {
        UNROLLED for (int row = 0; row < STREAM_ROWS; ++row) {
            const Four four = x[row][(term + i) / 4];
            UNROLLED for (int j = 0; j < 4; ++j) chains[row] = fmaf(four.at[j], weights[i + j], chains[row]);
        }
    }
}

template <Dtype DTYPE>
DEVICE void stream_as(const Staged& x, PlainReader reader, int start, int terms, float (&chains)[STREAM_ROWS]) {
    reader.dtype = DTYPE;
    Eight next[2] = {reader.load(start), reader.load(start + 8)};
    ROLLED for (int step = 0; step < terms; step += STEP) {
        float weights[2][8];
        UNROLLED for (int half = 0; half < 2; ++half) {
            widen(next[half], DTYPE, weights[half]);
            if (step + STEP < terms) next[half] = reader.load(start + step + STEP + half * 8);
        }
        UNROLLED for (int half = 0; half < 2; ++half) chain_eight(x, step + half * 8, weights[half], chains);
    }
}

DEVICE void stream(const Staged& x, const PlainReader& reader, int start, int terms, float (&chains)[STREAM_ROWS]) {
    if (reader.dtype == BF16) {
        stream_as<BF16>(x, reader, start, terms, chains);
    } else if (reader.dtype == F16) {
        stream_as<F16>(x, reader, start, terms, chains);
    } else {
        stream_as<F32>(x, reader, start, terms, chains);
    }
}

DEVICE void stream(const Staged& x, const QuantisedReader& reader, int start, int terms, float (&chains)[STREAM_ROWS]) {
    ROLLED for (int term = 0; term < terms; term += 8) {
        float weights[8];
        reader.row.widen(start + term, weights);
        chain_eight(x, term, weights, chains);
    }
}

template <typename Reader>
DEVICE void by_streams(Staged& staged, Product product, const float* x, int rows, int inputs, int part) {
    const int first_row = blockIdx.x * STREAM_ROWS, output = product.first_output + threadIdx.x;
    const int start = blockIdx.z * part, end = min(inputs, start + part), outputs = product.outputs;
    const Reader reader = Reader::of(product.weights, product.dtype, outputs, inputs, output);

    float totals[STREAM_ROWS] = {};
    ROLLED for (int block = start; block < end; block += BLOCK) {
        UNROLLED for (int first = 0; first < STREAM_ROWS * BLOCK / 4; first += THREADS) {
            const int row = (first + threadIdx.x) / (BLOCK / 4), four = threadIdx.x % (BLOCK / 4);
            staged[row][four] =
                load_four(x + size_t(min(first_row + row, rows - 1)) * inputs, block + four * 4, inputs);
        }
        __syncthreads();
        if (output < outputs) {
            float chains[STREAM_ROWS] = {};
            stream(staged, reader, block, min(BLOCK, end - block), chains);
            UNROLLED for (int row = 0; row < STREAM_ROWS; ++row) totals[row] += chains[row];
        }
        __syncthreads();
    }

    if (output >= outputs) return;
    float* out = product.out + (size_t(blockIdx.z) * rows + first_row) * outputs + output;
    const float added = product.bias ? product.bias[output] : 0.0f;
    UNROLLED for (int row = 0; row < STREAM_ROWS; ++row) {
        if (first_row + row < rows) out[size_t(row) * outputs] = totals[row] + added;
    }
}

KERNEL(THREADS, 4) linear_stream(PRODUCTS, const float* __restrict__ x, int rows, int inputs, int part) {
    __shared__ Staged staged;
    by_streams<PlainReader>(staged, OWN_PRODUCT, x, rows, inputs, part);
}

KERNEL(THREADS, 3) linear_stream_quantised(PRODUCTS, const float* __restrict__ x, int rows, int inputs, int part) {
    __shared__ Staged staged;
    by_streams<QuantisedReader>(staged, OWN_PRODUCT, x, rows, inputs, part);
}

// A thread for each value of the results; the grid is rows × tiles. A product's `weights` are its partial sums here.
KERNEL(THREADS) sum_blocks(PRODUCTS, int blocks) {
    const Product product = OWN_PRODUCT;
    const int output = product.first_output + threadIdx.x;
    if (output >= product.outputs) return;
    const size_t at = size_t(blockIdx.x) * product.outputs + output, layer = size_t(gridDim.x) * product.outputs;
    const float* partial = static_cast<const float*>(product.weights) + at;
    float total = 0.0f;
    UNROLLED_BY_4 for (int block = 0; block < blocks; ++block) total += __ldg(partial + block * layer);
    product.out[at] = product.bias ? total + product.bias[output] : total;
}
