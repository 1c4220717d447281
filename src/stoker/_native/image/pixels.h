/* Kernels on interleaved 8-bit pixels. Every processor gives the same values. */
#ifndef STOKER_PIXELS_H
#define STOKER_PIXELS_H

#include <stdint.h>

#include "../numbers.h"

enum { AS_IS, NEAREST, BILINEAR, BICUBIC };
enum { REVERSED = 1, REVERSED_FIRST = 2 };

/* One axis of a view: the `extent` pixels from `start` are resized to `scaled` with `filter`, and
 * `count` of those from `first` are kept. `flip` has REVERSED if they come last to first, and
 * REVERSED_FIRST if they were reversed before resizing, which settles ties between neighbours. */
typedef struct {
    int64_t start, extent, scaled, first, count, flip, filter;
} Axis;

typedef struct {
    Axis y, x;
} View;

/* A rectangle of a picture in memory. The picture may have been shrunk by a whole factor; the
 * rectangle is then in shrunk pixels. No kernel reads outside it. */
typedef struct {
    int64_t address, stride, top, left, height, width, shrink;
} Plane;

typedef struct {
    int64_t address, stride;
} Target;

/* The source position of a target pixel's centre (x, y) is (xx x + xy y + x0, yx x + yy y + y0). */
typedef struct {
    double xx, xy, x0, yx, yy, y0;
} Affine;

enum { KEEP, BRIGHTNESS, CONTRAST, SATURATION, HUE, SHARPNESS, POSTERIZE, SOLARIZE, SOLARIZE_ADD,
       AUTOCONTRAST, EQUALIZE };

/* One of the changes above. Its amount is a factor; for HUE turns, for POSTERIZE the bits that are
 * kept, for SOLARIZE the first level that is inverted, for SOLARIZE_ADD what dark levels gain. */
typedef struct {
    double what, amount;
} Change;

#define QUANTILES 4096 /* the values that noise is drawn from */

/* `size` is the bytes of a pixel. Those that return int return 0 when memory runs out. */
int pixels_render(const Plane *plane, const View *view, Target target, int64_t size);
/* The same for a view that weighs nothing: each of its pixels is one of the plane's. */
int pixels_pick(const Plane *plane, const View *view, Target target, int64_t size);
int pixels_blur(const Plane *plane, Target target, int64_t size, double sigma, int64_t kernel_height,
                int64_t kernel_width);
void pixels_warp(const Plane *plane, const Affine *map, const Plane *target, int64_t size,
                 int64_t filter, const uint8_t *fill);
int pixels_recolor(const Plane *plane, int64_t size, Change change);
void pixels_fill(const Plane *plane, int64_t size, const uint8_t *pixel);
void pixels_fill_with_noise(const Plane *plane, int64_t size, uint64_t seed, const float *quantiles);
/* Mixes the plane, and the `count` - 1 that follow it `step` bytes apart, each with the one before,
 * the first with the last. `weight` is a plane's own share. `size` is 1 for bytes, 4 for floats. */
void pixels_mix(const Plane *plane, int64_t size, int64_t count, int64_t step, float weight);
void pixels_normalize(float *out, const uint8_t *pixels, int64_t count, int64_t size,
                      const float *scale, const float *shift, int planar);

/* Which variants run. The binding sets it, and tests lower it to compare. */
enum { PORTABLE, AVX2, AVX512 };
extern int pixels_wide;

#ifdef __x86_64__
#define WIDE __attribute__((target("avx2")))
#define WIDEST __attribute__((target("avx2,avx512f,avx512bw,avx512vl,avx512vbmi")))
#else
#define WIDE
#define WIDEST
#endif

/* Where an output lies among the axis's `scaled` pixels. */
INLINE int64_t place_of(const Axis *axis, int64_t output) {
    return axis->first + (axis->flip & REVERSED ? axis->count - 1 - output : output);
}

#endif
