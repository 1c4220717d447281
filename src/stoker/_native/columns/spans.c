#include "spans.h"

#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "../prefetch.h"

/* Shuffled rows miss the cache, so a row is requested this many rows before it is copied. Keys
 * are short, and so need more of a lead. */
#define AHEAD 12
#define KEYS_AHEAD 48
#define MOST_LINES 16

PREFETCHES request(const int64_t *addresses, const int64_t *sizes, int64_t i, int64_t count) {
    if (i < count) prefetch_row(addresses[i], sizes[i], MOST_LINES);
}

/* Scalars are the common tiny case, and a call to memcpy would cost more than their copy. */
static inline void copy(char *out, int64_t address, int64_t size) {
    const char *from = (const char *)address;
    if (size == 8) memcpy(out, from, 8);
    else if (size == 4) memcpy(out, from, 4);
    else if (size > 0) memcpy(out, from, size);
}

int64_t spans_outside(const int64_t *offsets, const int64_t *sizes, int64_t count, int64_t limit) {
    for (int64_t i = 0; i < count; i++)
        if (offsets[i] < 0 || sizes[i] < 0 || offsets[i] > limit || sizes[i] > limit - offsets[i])
            return i;
    return -1;
}

void spans_gather(char *out, const int64_t *addresses, const int64_t *sizes, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        request(addresses, sizes, i + AHEAD, count);
        copy(out, addresses[i], sizes[i]);
        out += sizes[i];
    }
}

void spans_longest(int64_t *out, const int64_t *sizes, const int64_t *bounds, int64_t groups) {
    for (int64_t g = 0; g < groups; g++) {
        int64_t longest = 0;
        for (int64_t i = bounds[g]; i < bounds[g + 1]; i++)
            if (sizes[i] > longest) longest = sizes[i];
        out[g] = longest;
    }
}

static void repeat(char *out, int64_t size, const char *fill, int64_t fill_size) {
    int64_t done = fill_size < size ? fill_size : size;
    memcpy(out, fill, done);
    while (done < size) {
        int64_t more = done < size - done ? done : size - done;
        memcpy(out + done, out, more);
        done += more;
    }
}

void spans_pad(char *out, const int64_t *addresses, const int64_t *sizes, int64_t count,
               int64_t width, const char *fill, int64_t fill_size, int left) {
    int one_byte = 1;
    for (int64_t at = 1; at < fill_size; at++) one_byte &= fill[at] == fill[0];
    for (int64_t i = 0; i < AHEAD; i++) request(addresses, sizes, i, count);
    for (int64_t i = 0; i < count; i++, out += width) {
        request(addresses, sizes, i + AHEAD, count);
        int64_t rest = width - sizes[i];
        copy(left ? out + rest : out, addresses[i], sizes[i]);
        if (rest == 0) continue;
        char *gap = left ? out : out + sizes[i];
        if (one_byte) memset(gap, fill[0], rest);
        else repeat(gap, rest, fill, fill_size);
    }
}

void spans_stream(char *out, const char *from, int64_t size) {
    int64_t at = 0;
#ifdef __SSE2__
    if (size >= 2 * CACHE_LINE) {
        at = -(uintptr_t)out % CACHE_LINE;
        memcpy(out, from, at);
        for (; at + CACHE_LINE <= size; at += CACHE_LINE)
            for (int64_t part = at; part < at + CACHE_LINE; part += sizeof(__m128i))
                _mm_stream_si128((__m128i *)(out + part),
                                 _mm_loadu_si128((const __m128i *)(from + part)));
        _mm_sfence();
    }
#endif
    if (at < size) memcpy(out + at, from + at, size - at);
}

void spans_trim(const int64_t *addresses, int64_t *sizes, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        request(addresses, sizes, i + KEYS_AHEAD, count);
        if (sizes[i] > 0) sizes[i] = strnlen((const char *)addresses[i], sizes[i]);
    }
}

int64_t spans_take(int64_t *out, const Numbers *arrays, int64_t array_count, const int64_t *which,
                   const int64_t *positions, int64_t count, int64_t run) {
    for (int64_t i = 0; i < count; i++) {
        if (which[i] < 0 || which[i] >= array_count) return i;
        const Numbers *array = &arrays[which[i]];
        if (positions[i] < 0 || positions[i] > array->length - run) return i;
        if (array->item_size != 4 && array->item_size != 8) return i;
        const char *at = (const char *)array->address + positions[i] * array->stride;
        for (int64_t k = 0; k < run; k++, at += array->stride) {
            uint32_t narrow;
            if (array->item_size == sizeof narrow) {
                memcpy(&narrow, at, sizeof narrow);
                out[k * count + i] = narrow;
            } else {
                memcpy(&out[k * count + i], at, sizeof *out);
            }
        }
    }
    return -1;
}
