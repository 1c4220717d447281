#include "png.h"

#include <stdlib.h>
#include <string.h>

#include "../numbers.h"

enum { UNFILTERED, SUB, UP, AVERAGE, PAETH };

INLINE int paeth(int left, int up, int corner) {
    int from_left = abs(up - corner), from_up = abs(left - corner);
    int from_corner = abs(left + up - 2 * corner);
    int other = from_up <= from_corner ? up : corner;
    return from_left <= (from_up < from_corner ? from_up : from_corner) ? left : other;
}

/* Restores bytes `from` to `to` of a row. The first row has no row `above`. */
INLINE void unfilter_sized(uint8_t *restrict row, const uint8_t *restrict above, int64_t from,
                           int64_t to, int filter, int64_t size) {
    if (filter == UP) {
        if (above) for (int64_t i = from; i < to; i++) row[i] += above[i];
        return;
    }
    uint8_t left[4] = {0}, corner[4] = {0};
    for (int64_t c = 0; from && c < size; c++) {
        left[c] = row[from - size + c];
        corner[c] = above ? above[from - size + c] : 0;
    }
    for (int64_t i = from; i < to; i += size)
        for (int64_t c = 0; c < size; c++) {
            int up = above ? above[i + c] : 0;
            int guess = filter == SUB       ? left[c]
                        : filter == AVERAGE ? (left[c] + up) / 2
                                            : paeth(left[c], up, corner[c]);
            left[c] = row[i + c] += guess;
            corner[c] = up;
        }
}

INLINE void unfilter_kinds(uint8_t *row, const uint8_t *above, int64_t from, int64_t to,
                           int64_t size) {
    int filter = row[-1];
    if (filter == SUB) unfilter_sized(row, NULL, from, to, SUB, size);
    else if (filter == UP) unfilter_sized(row, above, from, to, UP, size);
    else if (filter == AVERAGE) unfilter_sized(row, above, from, to, AVERAGE, size);
    else if (filter == PAETH) unfilter_sized(row, above, from, to, PAETH, size);
}

static void unfilter_row(uint8_t *row, const uint8_t *above, int64_t from, int64_t to,
                         int64_t size) {
    if (size == 1) unfilter_kinds(row, above, from, to, 1);
    else if (size == 2) unfilter_kinds(row, above, from, to, 2);
    else if (size == 3) unfilter_kinds(row, above, from, to, 3);
    else unfilter_kinds(row, above, from, to, 4);
}

#ifdef __SSE2__
#include <emmintrin.h>

/* Each pixel waits for its left neighbour, so one row leaves the processor idle. Here four rows
 * advance together, each a pixel behind the one above, with a row in each quarter of a register. */
#define BAND 4

INLINE __m128i choose(__m128i mask, __m128i yes, __m128i no) {
    return _mm_or_si128(_mm_and_si128(mask, yes), _mm_andnot_si128(mask, no));
}

INLINE __m128i distance(__m128i a, __m128i b) {
    return _mm_or_si128(_mm_subs_epu8(a, b), _mm_subs_epu8(b, a));
}

INLINE __m128i at_most(__m128i a, __m128i b) { return _mm_cmpeq_epi8(_mm_min_epu8(a, b), a); }

INLINE __m128i paeth_of(__m128i left, __m128i up, __m128i corner) {
    __m128i from_left = distance(up, corner), from_up = distance(left, corner);
    /* On one side of the corner the two distances add up, and the corner cannot be the nearest. */
    __m128i one_side = _mm_cmpeq_epi8(at_most(corner, up), at_most(corner, left));
    __m128i from_corner = _mm_or_si128(distance(from_left, from_up), one_side);
    __m128i side = choose(at_most(from_left, from_up), left, up);
    return choose(at_most(_mm_min_epu8(from_left, from_up), from_corner), side, corner);
}

INLINE __m128i pixel_at(const uint8_t *at) {
    int32_t bytes;
    memcpy(&bytes, at, 4);
    return _mm_cvtsi32_si128(bytes);
}

/* Row r's pixel lies at `at + r * step`. */
INLINE __m128i diagonal(const uint8_t *at, int64_t step) {
    return _mm_unpacklo_epi64(_mm_unpacklo_epi32(pixel_at(at), pixel_at(at + step)),
                              _mm_unpacklo_epi32(pixel_at(at + 2 * step), pixel_at(at + 3 * step)));
}

INLINE void unfilter_band(uint8_t *first, int64_t stride, int64_t bytes, int64_t size) {
    const uint8_t *above = first - stride;
    int64_t step = stride - size, at = BAND * size;
    for (int r = 0; r < BAND; r++)
        unfilter_row(first + r * stride, above + r * stride, 0, at - r * size, size);
    __m128i filters = _mm_mullo_epi16(
        _mm_set_epi16(first[3 * stride - 1], first[3 * stride - 1], first[2 * stride - 1],
                      first[2 * stride - 1], first[stride - 1], first[stride - 1], first[-1], first[-1]),
        _mm_set1_epi16(0x101));
    __m128i is_sub = _mm_cmpeq_epi8(filters, _mm_set1_epi8(SUB));
    __m128i is_up = _mm_cmpeq_epi8(filters, _mm_set1_epi8(UP));
    __m128i is_paeth = _mm_cmpeq_epi8(filters, _mm_set1_epi8(PAETH));
    __m128i is_average = _mm_cmpeq_epi8(filters, _mm_set1_epi8(AVERAGE));
    __m128i left = diagonal(first + at - size, step), corner = diagonal(above + at - size, step);
    for (; at + 4 <= bytes; at += size) {
        __m128i up = _mm_or_si128(_mm_slli_si128(left, 4), pixel_at(above + at));
        __m128i odd = _mm_and_si128(_mm_xor_si128(left, up), _mm_set1_epi8(1));
        __m128i simple = _mm_or_si128(
            _mm_or_si128(_mm_and_si128(is_sub, left), _mm_and_si128(is_up, up)),
            _mm_and_si128(is_average, _mm_sub_epi8(_mm_avg_epu8(left, up), odd)));
        left = _mm_add_epi8(_mm_add_epi8(diagonal(first + at, step), simple),
                            _mm_and_si128(is_paeth, paeth_of(left, up, corner)));
        corner = up;
        uint32_t pixels[BAND];
        _mm_storeu_si128((__m128i *)pixels, left);
        for (int r = 0; r < BAND; r++) memcpy(first + at + r * step, &pixels[r], size);
    }
    for (int r = 0; r < BAND; r++)
        unfilter_row(first + r * stride, above + r * stride, at - r * size, bytes, size);
}
#endif

int png_unfilter(const Rows *rows, const Window *window) {
    int64_t stride = rows->stride, size = (rows->bits + 7) / 8, y = 0;
    for (int64_t row = 0; row < rows->height; row++) {
        int filter = rows->data[row * stride];
        if (filter > PAETH) return 0;
        if (filter <= SUB && row <= window->top) y = row; /* it needs none of the rows above */
    }
    /* A pixel depends on none to its right or below it. */
    int64_t bytes = ((window->left + window->width) * rows->bits + 7) / 8;
    int64_t bottom = window->top + window->height;
    while (y < bottom) {
        uint8_t *row = rows->data + y * stride + 1;
#ifdef __SSE2__
        if (y > 0 && y + BAND <= bottom && size >= 3 && bytes >= BAND * size) {
            if (size == 3) unfilter_band(row, stride, bytes, 3);
            else unfilter_band(row, stride, bytes, 4);
            y += BAND;
            continue;
        }
#endif
        unfilter_row(row, y ? row - stride : NULL, 0, bytes, size);
        y++;
    }
    return 1;
}

INLINE void look_up_sized(uint8_t *restrict out, const Rows *rows, const Window *window,
                          const uint8_t *table, int64_t size, int64_t bits) {
    int64_t left = window->left, right = left + window->width;
    for (int64_t y = window->top; y < window->top + window->height; y++) {
        const uint8_t *row = rows->data + y * rows->stride + 1;
        for (int64_t bit = left * bits; bit < right * bits; bit += bits, out += size) {
            int sample = row[bit >> 3];
            if (bits < 8) sample = sample >> (8 - bits - (bit & 7)) & ((1 << bits) - 1);
            memcpy(out, table + sample * size, size);
        }
    }
}

void png_look_up(uint8_t *out, const Rows *rows, const Window *window, const uint8_t *table,
                 int64_t size) {
    if (size == 1 && rows->bits == 8) look_up_sized(out, rows, window, table, 1, 8);
    else if (size == 1 && rows->bits == 4) look_up_sized(out, rows, window, table, 1, 4);
    else if (size == 1) look_up_sized(out, rows, window, table, 1, rows->bits);
    else if (size == 3) look_up_sized(out, rows, window, table, 3, rows->bits);
    else if (size == 8) look_up_sized(out, rows, window, table, 8, rows->bits);
    else look_up_sized(out, rows, window, table, size, rows->bits);
}

void png_drop_alpha(uint8_t *restrict out, const Rows *rows, const Window *window) {
    for (int64_t y = window->top; y < window->top + window->height; y++) {
        const uint8_t *in = rows->data + y * rows->stride + 1 + 4 * window->left;
        for (int64_t x = 0; x < window->width; x++, out += 3) memcpy(out, in + 4 * x, 3);
    }
}
