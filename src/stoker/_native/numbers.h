/* Small arithmetic that kernels of several families share. */
#ifndef STOKER_NUMBERS_H
#define STOKER_NUMBERS_H

#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t within(int64_t value, int64_t low, int64_t high) {
    return smaller(larger(value, low), high);
}

/* SplitMix64, as in core/seeds.py: the next number of the stream that `state` stands in. Stored
 * loader states depend on every bit of it. */
INLINE uint64_t next_random(uint64_t *state) {
    uint64_t x = *state += 0x9E3779B97F4A7C15u;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9u;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBu;
    return x ^ (x >> 31);
}

#endif
