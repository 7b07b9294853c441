// Prints this CPU's limits on all cores: floating-point operations a second, and bytes read from memory a second.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif
typedef float vector __attribute__((vector_size(BYTES)));

enum { CHAINS = 12, STEPS = 20000000, STREAMS = 4, ROUNDS = 7 };
// About the size of the model's weights, so that the caches help both alike.
static const size_t SIZE = (size_t)256 << 20;
static volatile float sink = 0.5f;

static double flops(void) {
    double start = omp_get_wtime();
#pragma omp parallel
    {
        vector factor = (vector){0} + sink, chains[CHAINS];
        for (int chain = 0; chain < CHAINS; chain++) chains[chain] = factor + (float)chain;
        for (int step = 0; step < STEPS; step++)
#pragma GCC unroll 12
            for (int chain = 0; chain < CHAINS; chain++) chains[chain] = chains[chain] * factor + factor;
        for (int chain = 0; chain < CHAINS; chain++)
            if (chains[chain][0] < 0) sink = 0;
    }
    return 2.0 * CHAINS * STEPS * (BYTES / 4) * omp_get_max_threads() / (omp_get_wtime() - start);
}

static double bandwidth(const vector *memory) {
    double start = omp_get_wtime();
    // Off a power of two, so that the streams fall in different cache sets.
    size_t length = SIZE / BYTES / STREAMS - 333;
#pragma omp parallel
    {
        vector sum = {0};
#pragma omp for schedule(static)
        for (size_t at = 0; at < length; at++)
            sum += (memory[at] + memory[length + at]) + (memory[2 * length + at] + memory[3 * length + at]);
        if (sum[0] < 0) sink = 0;
    }
    return (double)length * STREAMS * BYTES / (omp_get_wtime() - start);
}

int main(void) {
    vector *memory = aligned_alloc(2 << 20, SIZE);
    if (!memory) return 1;
    madvise(memory, SIZE, MADV_HUGEPAGE);
    memset(memory, 0x3c, SIZE);
    double best_flops = 0, best_bandwidth = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double computed = flops(), read = bandwidth(memory);
        if (computed > best_flops) best_flops = computed;
        if (read > best_bandwidth) best_bandwidth = read;
    }
    printf("%g %g\n", best_flops, best_bandwidth);
}
