/* The keyed permutation.
 *
 * A Feistel network is far from uniform on few elements, so small sizes are shuffled outright.
 * Larger ones are laid out as a near-square of `height` lines of 2^`bits` columns, which overshoots
 * the size by less than one line. Each round shifts the line by a hash of the column, and then the
 * column by a hash of the line. A result past the size goes through again, which keeps it exact. */
#include "plan.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum { SMALL = 4096, ROUNDS = 4, LANES = 256 };

typedef struct {
    uint64_t keys[2 * ROUNDS];
    uint32_t height;
    int bits;
} Network;

static inline uint32_t hash(uint32_t x, uint64_t key) {
    x = (x ^ (uint32_t)key) * 0x21F0AAADu;
    x = ((x ^ (x >> 15)) + (uint32_t)(key >> 32)) * 0x735A2D97u;
    return (x ^ (x >> 15)) * 0x9E3779B1u;
}

/* At most LANES values, a round at a time and in 32 bits, so that the loops are vectorised. */
static inline void encipher(int64_t *out, const int64_t *values, int count, Network network) {
    uint32_t lines[LANES], columns[LANES];
    for (int i = 0; i < count; i++) {
        lines[i] = (uint32_t)((uint64_t)values[i] >> network.bits);
        columns[i] = (uint32_t)values[i] & ((1u << network.bits) - 1);
    }
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t first = network.keys[2 * round], second = network.keys[2 * round + 1];
        for (int i = 0; i < count; i++) {
            uint32_t shift = (uint32_t)(((uint64_t)hash(columns[i], first) * network.height) >> 32);
            uint32_t line = lines[i] + shift;
            lines[i] = line >= network.height ? line - network.height : line;
        }
        for (int i = 0; i < count; i++) columns[i] ^= hash(lines[i], second) >> (32 - network.bits);
    }
    for (int i = 0; i < count; i++) out[i] = (int64_t)lines[i] << network.bits | columns[i];
}

static void walk(int64_t *out, const int64_t *positions, int64_t count, int64_t size,
                 Network network) {
    for (int64_t first = 0; first < count; first += LANES) {
        int lanes = count - first < LANES ? (int)(count - first) : LANES;
        encipher(out + first, positions + first, lanes, network);
        for (int64_t i = first; i < first + lanes; i++)
            while (out[i] >= size) encipher(out + i, out + i, 1, network);
    }
}

#ifdef __x86_64__
/* The same in AVX2, which is over twice as fast as what compilers make of the loops above. */
#define AVX2 __attribute__((target("avx2")))
enum { VECTORS = 4, BLOCK = 8 * VECTORS };

/* Each step is done for all vectors before the next, so that none waits for a multiplication. */
#define EACH for (int v = 0; v < VECTORS; v++)

AVX2 static inline void hash_avx2(__m256i *out, const __m256i *x, uint64_t key) {
    __m256i low = _mm256_set1_epi32((int)key), high = _mm256_set1_epi32((int)(key >> 32));
    EACH out[v] = _mm256_mullo_epi32(x[v] ^ low, _mm256_set1_epi32(0x21F0AAAD));
    EACH out[v] = _mm256_add_epi32(out[v] ^ _mm256_srli_epi32(out[v], 15), high);
    EACH out[v] = _mm256_mullo_epi32(out[v], _mm256_set1_epi32(0x735A2D97));
    EACH out[v] ^= _mm256_srli_epi32(out[v], 15);
    EACH out[v] = _mm256_mullo_epi32(out[v], _mm256_set1_epi32((int)0x9E3779B1u));
}

/* Eight 32-bit lanes from the low halves of two vectors of 64-bit lanes, which take turns. */
AVX2 static inline __m256i low_halves(__m256i even, __m256i odd) {
    return _mm256_blend_epi32(even, _mm256_slli_epi64(odd, 32), 0xAA);
}

/* Enciphers BLOCK values, and returns whether any result is above `last`. */
AVX2 static inline int encipher_avx2(int64_t *out, const int64_t *values, int64_t last,
                                     const Network *network) {
    __m128i bits = _mm_cvtsi32_si128(network->bits), unused = _mm_cvtsi32_si128(32 - network->bits);
    __m256i height = _mm256_set1_epi32((int)network->height);
    __m256i mask = _mm256_set1_epi32((int)((1u << network->bits) - 1));
    __m256i lines[VECTORS], columns[VECTORS], hashes[VECTORS], above = _mm256_setzero_si256();
    EACH {
        __m256i even = _mm256_loadu_si256((const __m256i *)values + 2 * v);
        __m256i odd = _mm256_loadu_si256((const __m256i *)values + 2 * v + 1);
        lines[v] = low_halves(_mm256_srl_epi64(even, bits), _mm256_srl_epi64(odd, bits));
        columns[v] = low_halves(even, odd) & mask;
    }
    for (int round = 0; round < ROUNDS; round++) {
        hash_avx2(hashes, columns, network->keys[2 * round]);
        EACH {
            __m256i even = _mm256_srli_epi64(_mm256_mul_epu32(hashes[v], height), 32);
            __m256i odd = _mm256_mul_epu32(_mm256_srli_epi64(hashes[v], 32), height);
            __m256i line = _mm256_add_epi32(lines[v], _mm256_blend_epi32(even, odd, 0xAA));
            lines[v] = _mm256_min_epu32(line, _mm256_sub_epi32(line, height));
        }
        hash_avx2(hashes, lines, network->keys[2 * round + 1]);
        EACH columns[v] ^= _mm256_srl_epi32(hashes[v], unused);
    }
    __m256i low = _mm256_set1_epi64x(UINT32_MAX), limit = _mm256_set1_epi64x(last);
    EACH {
        __m256i even = _mm256_sll_epi64(lines[v] & low, bits) | (columns[v] & low);
        __m256i odd = _mm256_sll_epi64(_mm256_srli_epi64(lines[v], 32), bits) |
                      _mm256_srli_epi64(columns[v], 32);
        _mm256_storeu_si256((__m256i *)out + 2 * v, even);
        _mm256_storeu_si256((__m256i *)out + 2 * v + 1, odd);
        above |= _mm256_cmpgt_epi64(even, limit) | _mm256_cmpgt_epi64(odd, limit);
    }
    return _mm256_movemask_epi8(above);
}

AVX2 static void walk_avx2(int64_t *out, const int64_t *positions, int64_t count, int64_t size,
                           Network network) {
    int64_t first = 0;
    for (; first + BLOCK <= count; first += BLOCK)
        if (encipher_avx2(out + first, positions + first, size - 1, &network))
            for (int64_t i = first; i < first + BLOCK; i++)
                while (out[i] >= size) encipher(out + i, out + i, 1, network);
    walk(out + first, positions + first, count - first, size, network);
}
#endif

void plan_permute(int64_t *out, const int64_t *positions, int64_t count, int64_t size,
                  uint64_t seed) {
    /* Hashed first, or seeds one stride apart would share their stream. */
    uint64_t state = next_random(&seed) + (uint64_t)size;
    if (size <= SMALL) {
        int64_t table[SMALL];
        plan_shuffled(table, size, &state);
        for (int64_t i = 0; i < count; i++) out[i] = table[positions[i]];
        return;
    }
    Network network = {.bits = (64 - __builtin_clzll((uint64_t)size - 1)) / 2};
    network.height = (uint32_t)((size - 1) >> network.bits) + 1;
    for (int i = 0; i < 2 * ROUNDS; i++) network.keys[i] = next_random(&state);
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        walk_avx2(out, positions, count, size, network);
        return;
    }
#endif
    walk(out, positions, count, size, network);
}

void plan_interleave(int64_t *out, const int64_t *positions, int64_t count, const int64_t *starts,
                     int64_t parts) {
    for (int64_t i = 0; i < count; i++) {
        int64_t position = positions[i], low = 0, high = parts;
        while (high - low > 1) {
            /* The two halves of the parts take turns as the steps of a line on a grid do. */
            int64_t middle = (low + high) / 2;
            uint64_t left = starts[middle] - starts[low], all = starts[high] - starts[low];
            unsigned __int128 due = (unsigned __int128)position * left + all / 2;
            int64_t before = (int64_t)(due / all);
            if ((uint64_t)due - (uint64_t)before * all + left >= all) {
                position = before;
                high = middle;
            } else {
                position -= before;
                low = middle;
            }
        }
        out[i] = starts[low] + position;
    }
}
