/* Resizing and blurring, which weigh pixels. Resizing does so as Pillow does. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "pixels_filter.h"

INLINE double weight_at(double distance, int64_t filter) {
    double d = fabs(distance);
    if (filter != BICUBIC) return d < 1 ? 1 - d : 0;
    return d < 1 ? (1.5 * d - 2.5) * d * d + 1 : d < 2 ? ((2.5 - 0.5 * d) * d - 4) * d + 2 : 0;
}

/* `origin` and `length` are the plane's along this axis. */
static int resize_taps(Taps *taps, const Axis *axis, int64_t origin, int64_t length,
                       int64_t shrink) {
    double step = (double)axis->extent / axis->scaled / shrink, spread = step > 1 ? step : 1;
    double reach = spread * (axis->filter == BICUBIC ? 2 : 1), narrow = 1 / spread;
    /* Positions count from the crop's first pixel, so that rounding is the same wherever it is. */
    double begin = (double)(axis->start % shrink) / shrink;
    int64_t base = axis->start / shrink - origin;
    int64_t covered = (axis->start % shrink + axis->extent + shrink - 1) / shrink;
    int64_t low = within(base, 0, length - 1), high = within(base + covered, low + 1, length);
    if (!taps_make(taps, axis->count, smaller((int64_t)(2 * reach) + 2, high - low))) return 0;
    for (int64_t i = 0; i < axis->count; i++) {
        double centre = begin + (place_of(axis, i) + 0.5) * step;
        int64_t first = within(base + (int64_t)(centre - reach + 0.5), low, high - 1);
        int64_t used = within(base + (int64_t)(centre + reach + 0.5), first + 1, high) - first;
        for (int64_t k = 0; k < used; k++)
            taps->draft[k] = weight_at((first - base + k + 0.5 - centre) * narrow, axis->filter);
        taps_set(taps, i, first, used);
    }
    return 1;
}

int pixels_render(const Plane *plane, const View *view, Target target, int64_t size) {
    const Axis *y = &view->y, *x = &view->x;
    if (y->count == 0 || x->count == 0) return 1;
    if (x->filter <= NEAREST || (x->extent == x->scaled && y->extent == y->scaled))
        return pixels_pick(plane, view, target, size);
    Taps down = {0}, across = {0};
    int done = resize_taps(&down, y, plane->top, plane->height, plane->shrink) &&
               resize_taps(&across, x, plane->left, plane->width, plane->shrink) &&
               (x->filter == BICUBIC ? filter_plane_across_first(plane, &down, &across, target, size)
                                     : filter_plane(plane, &down, &across, target, size));
    taps_free(&down);
    taps_free(&across);
    return done;
}

/* The picture is mirrored about its outermost pixels, as often as the kernel needs. */
static int blur_taps(Taps *taps, int64_t length, int64_t kernel, double sigma) {
    int64_t radius = kernel / 2, period = larger(2 * (length - 1), 1);
    double *bell = malloc((radius + 1) * sizeof(double));
    int made = bell && taps_make(taps, length, smaller(2 * radius + 1, length));
    for (int64_t k = 0; made && k <= radius; k++) bell[k] = exp(-0.5 * (k / sigma) * (k / sigma));
    for (int64_t i = 0; made && i < length; i++) {
        int64_t first = larger(i - radius, 0), used = smaller(i + radius + 1, length) - first;
        memset(taps->draft, 0, used * sizeof(double));
        for (int64_t k = -radius; k <= radius; k++) {
            int64_t at = llabs(i + k) % period;
            taps->draft[(at < length ? at : period - at) - first] += bell[llabs(k)];
        }
        taps_set(taps, i, first, used);
        if (i == radius && radius > 0 && length > 2 * radius) {
            taps_slide(taps, radius);
            i = length - radius - 1;
        }
    }
    free(bell);
    return made;
}

int pixels_blur(const Plane *plane, Target target, int64_t size, double sigma, int64_t kernel_height,
                int64_t kernel_width) {
    Taps down = {0}, across = {0};
    int done = blur_taps(&down, plane->height, kernel_height, sigma) &&
               blur_taps(&across, plane->width, kernel_width, sigma) &&
               filter_plane(plane, &down, &across, target, size);
    taps_free(&down);
    taps_free(&across);
    return done;
}
