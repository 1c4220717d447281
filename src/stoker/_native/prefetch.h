/* For kernels that ask for memory some rows before they read it. */
#ifndef STOKER_PREFETCH_H
#define STOKER_PREFETCH_H

#include "numbers.h"

#define CACHE_LINE 64

/* Declares a function that only prefetches. Unless it is inlined at once, GCC may find that it has
 * no effect, and drop every call to it. */
#define PREFETCHES INLINE void

/* Asks for the start of a row. Past `most_lines`, the processor's own prefetching takes over. */
PREFETCHES prefetch_row(int64_t address, int64_t size, int most_lines) {
    const char *start = (const char *)address;
    size = smaller(size, most_lines * CACHE_LINE);
    for (int64_t at = 0; at < size; at += CACHE_LINE) __builtin_prefetch(start + at);
    if (size > 0) __builtin_prefetch(start + size - 1);
}

#endif
