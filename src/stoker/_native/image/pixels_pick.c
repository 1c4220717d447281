/* Cropping, flipping and resizing to the nearest pixel, which only copy pixels. */
#include <stdlib.h>
#include <string.h>

#include "../prefetch.h"
#include "pixels.h"

#define GROUP 8   /* outputs of one shuffle */
#define WINDOW 16 /* the bytes that it chooses them from */
#define ROWS_AHEAD 4
#define MOST_LINES 16

INLINE int64_t nearest_of(const Axis *axis, int64_t output, int64_t origin, int64_t length) {
    int64_t at = place_of(axis, output);
    if (axis->extent != axis->scaled)
        at = ((2 * at + 1) * axis->extent - !!(axis->flip & REVERSED_FIRST)) / (2 * axis->scaled);
    return within(axis->start + at - origin, 0, length - 1);
}

INLINE void pick_sized(uint8_t *restrict out, const uint8_t *in, const int32_t *columns,
                       int64_t count, int64_t size) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) memcpy(out + i * size, in + columns[i] * size, size);
}

/* A group of outputs, as places in a window of the row. */
typedef struct {
    int32_t window;
    uint8_t places[GROUP];
} Shuffle;

/* The last group overlaps the one before, so that none reaches past the row. */
INLINE int64_t group_start(int64_t group, int64_t count) {
    return smaller(group * GROUP, count - GROUP);
}

/* Returns whether every group fits in a window, and every window in a row of `width` bytes. */
static int plan_shuffles(Shuffle *shuffles, const int32_t *columns, int64_t count, int64_t width) {
    if (count < GROUP || width < WINDOW) return 0;
    for (int64_t group = 0; group * GROUP < count; group++) {
        const int32_t *own = columns + group_start(group, count);
        int64_t window = smaller(smaller(own[0], own[GROUP - 1]), width - WINDOW);
        shuffles[group].window = (int32_t)window;
        for (int i = 0; i < GROUP; i++) {
            if (own[i] < window || own[i] >= window + WINDOW) return 0;
            shuffles[group].places[i] = (uint8_t)(own[i] - window);
        }
    }
    return 1;
}

#ifdef __x86_64__
#include <immintrin.h>

WIDE static void pick_shuffled(uint8_t *restrict out, const uint8_t *in, const Shuffle *shuffles,
                               int64_t count) {
    for (int64_t group = 0; group * GROUP < count; group++) {
        __m128i window = _mm_loadu_si128((const __m128i *)(in + shuffles[group].window));
        __m128i places = _mm_loadl_epi64((const __m128i *)shuffles[group].places);
        _mm_storel_epi64((__m128i *)(out + group_start(group, count)),
                         _mm_shuffle_epi8(window, places));
    }
}
#endif

/* `shuffles` is NULL unless the pixels are bytes and `plan_shuffles` has succeeded. */
static void pick_row(uint8_t *out, const uint8_t *in, const int32_t *columns,
                     const Shuffle *shuffles, int64_t count, int64_t size) {
#ifdef __x86_64__
    if (pixels_wide && shuffles) {
        pick_shuffled(out, in, shuffles, count);
        return;
    }
#endif
    if (size == 1) pick_sized(out, in, columns, count, 1);
    else if (size == 3) pick_sized(out, in, columns, count, 3);
    else if (size == 8) pick_sized(out, in, columns, count, 8);
    else pick_sized(out, in, columns, count, size);
}

int pixels_pick(const Plane *plane, const View *view, Target target, int64_t size) {
    int64_t count = view->x.count, above = -1;
    if (count < 1) return 1;
    int32_t *columns = malloc(count * sizeof(int32_t));
    Shuffle *shuffles = malloc((count / GROUP + 1) * sizeof(Shuffle));
    if (!columns || !shuffles) {
        free(columns);
        free(shuffles);
        return 0;
    }
    int in_a_run = 1;
    for (int64_t i = 0; i < count; i++) {
        columns[i] = (int32_t)nearest_of(&view->x, i, plane->left, plane->width);
        in_a_run &= columns[i] == columns[0] + i;
    }
    int shuffled = size == 1 && !in_a_run && plan_shuffles(shuffles, columns, count, plane->width);
    int64_t left = smaller(columns[0], columns[count - 1]);
    int64_t width = larger(columns[0], columns[count - 1]) + 1 - left;
    for (int64_t y = 0; y < view->y.count; y++) {
        if (!in_a_run && y + ROWS_AHEAD < view->y.count) {
            int64_t coming = nearest_of(&view->y, y + ROWS_AHEAD, plane->top, plane->height);
            prefetch_row(plane->address + coming * plane->stride + left * size, width * size,
                         MOST_LINES);
        }
        int64_t row = nearest_of(&view->y, y, plane->top, plane->height);
        const uint8_t *in = (const uint8_t *)plane->address + row * plane->stride;
        uint8_t *out = (uint8_t *)target.address + y * target.stride;
        if (in_a_run) memcpy(out, in + columns[0] * size, count * size);
        else if (row == above) memcpy(out, out - target.stride, count * size);
        else pick_row(out, in, columns, shuffled ? shuffles : NULL, count, size);
        above = row;
    }
    free(columns);
    free(shuffles);
    return 1;
}
