/* Erasing rectangles, and mixing those of a batch's pictures. */
#include <string.h>

#include "pixels.h"

void pixels_fill(const Plane *plane, int64_t size, const uint8_t *pixel) {
    uint8_t *first = (uint8_t *)plane->address;
    for (int64_t x = 0; x < plane->width; x++) memcpy(first + x * size, pixel, size);
    for (int64_t y = 1; y < plane->height; y++)
        memcpy(first + y * plane->stride, first, plane->width * size);
}

void pixels_fill_with_noise(const Plane *plane, int64_t size, uint64_t seed, const float *quantiles) {
    int64_t count = plane->width * size / sizeof(float);
    for (int64_t y = 0; y < plane->height; y++) {
        float *out = (float *)(plane->address + y * plane->stride);
        for (int64_t at = 0; at < count; at += 4) {
            uint64_t bits = next_random(&seed);
            for (int64_t i = at; i < smaller(at + 4, count); i++, bits >>= 16)
                out[i] = quantiles[bits % QUANTILES];
        }
    }
}

#define PIECE 16384 /* bytes of each picture at a time: those of the one before stay in the cache */

/* Mixes `own` with `before`, which gets what `own` was. */
INLINE void mix_line(uint8_t *restrict own, uint8_t *restrict before, int64_t bytes, int64_t size,
                     float weight) {
    if (weight == 0) {
        for (int64_t i = 0; i < bytes; i++) {
            uint8_t value = own[i];
            own[i] = before[i], before[i] = value;
        }
    } else if (size == 1) {
        for (int64_t i = 0; i < bytes; i++) {
            uint8_t value = own[i];
            own[i] = (int32_t)(value * weight + before[i] * (1 - weight) + 0.5f), before[i] = value;
        }
    } else {
        float *restrict own_floats = (float *)own, *restrict floats_before = (float *)before;
        for (int64_t i = 0; i < bytes / 4; i++) {
            float value = own_floats[i];
            own_floats[i] = value * weight + floats_before[i] * (1 - weight), floats_before[i] = value;
        }
    }
}

INLINE void mix_any(const Plane *plane, int64_t size, int64_t count, int64_t step, float weight) {
    float room[PIECE / sizeof(float)];
    uint8_t *before = (uint8_t *)room;
    int64_t width = plane->width * size, stride = plane->stride, most = larger(PIECE / width, 1);
    for (int64_t top = 0; top < plane->height; top += most)
        for (int64_t left = 0; left < width; left += PIECE) {
            int64_t lines = smaller(most, plane->height - top), bytes = smaller(PIECE, width - left);
            uint8_t *piece = (uint8_t *)plane->address + top * stride + left;
            for (int64_t y = 0; y < lines; y++)
                memcpy(before + y * bytes, piece + (count - 1) * step + y * stride, bytes);
            for (int64_t i = 0; i < count; i++)
                for (int64_t y = 0; y < lines; y++)
                    mix_line(piece + i * step + y * stride, before + y * bytes, bytes, size, weight);
        }
}

WIDE static void mix_wide(const Plane *plane, int64_t size, int64_t count, int64_t step, float weight) {
    mix_any(plane, size, count, step, weight);
}

void pixels_mix(const Plane *plane, int64_t size, int64_t count, int64_t step, float weight) {
    if (pixels_wide) mix_wide(plane, size, count, step, weight);
    else mix_any(plane, size, count, step, weight);
}
