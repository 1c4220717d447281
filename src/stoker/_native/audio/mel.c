/* Frames are many and short, so each lane of a vector takes one, and the code reads as if scalar.
 * No lane sees another, so a frame's result is the same on every processor and in every place. */
#include "mel.h"

#include <stdlib.h>
#include <string.h>

#include "../numbers.h"

#if defined(__x86_64__) && defined(__GLIBC__)
#define FOR_EACH_PROCESSOR __attribute__((target_clones("avx2", "default")))
#else
#define FOR_EACH_PROCESSOR
#endif

#define LANES 8
typedef float Lanes __attribute__((vector_size(4 * LANES)));
typedef Lanes Unaligned __attribute__((aligned(4), may_alias));
typedef struct {
    Lanes re, im;
} Complex;

/* These are macros, since vectors are passed to functions in a way that differs by processor. */
#define SUM(a, b) ((Complex){(a).re + (b).re, (a).im + (b).im})
#define DIFFERENCE(a, b) ((Complex){(a).re - (b).re, (a).im - (b).im})
#define TIMES_I(a) ((Complex){-(a).im, (a).re})
#define TURNED(a, root) \
    ((Complex){(a).re * (root)[0] - (a).im * (root)[1], (a).re * (root)[1] + (a).im * (root)[0]})

#define FEW 5 /* terms, which the compiler can keep in registers */

/* Writes the transform of 2, 4 or an odd number of terms, `gap` apart. The terms are spoilt. */
INLINE void butterfly(Complex *out, int64_t gap, Complex *terms, int64_t radix,
                      const MelBank *bank) {
    if (radix == 2) {
        out[0] = SUM(terms[0], terms[1]), out[gap] = DIFFERENCE(terms[0], terms[1]);
        return;
    }
    if (radix == 4) {
        Complex even = SUM(terms[0], terms[2]), even_rest = DIFFERENCE(terms[0], terms[2]);
        Complex odd = SUM(terms[1], terms[3]), odd_rest = DIFFERENCE(terms[1], terms[3]);
        out[0] = SUM(even, odd), out[gap] = DIFFERENCE(even_rest, TIMES_I(odd_rest));
        out[2 * gap] = DIFFERENCE(even, odd), out[3 * gap] = SUM(even_rest, TIMES_I(odd_rest));
        return;
    }
    /* Opposite terms have the same cosines and opposite sines, and so do opposite results. */
    Complex total = terms[0];
    for (int64_t j = 1; j <= radix / 2; j++) {
        Complex one = terms[j], other = terms[radix - j];
        terms[j] = SUM(one, other), terms[radix - j] = DIFFERENCE(one, other);
        total = SUM(total, terms[j]);
    }
    out[0] = total;
    for (int64_t k = 1; k <= radix / 2; k++) {
        Complex cosines = terms[0], sines = {{0}, {0}};
        for (int64_t j = 1; j <= radix / 2; j++) {
            const float *root = bank->roots + 2 * (j * k % radix) * (bank->size / radix);
            cosines.re += terms[j].re * root[0], cosines.im += terms[j].im * root[0];
            sines.re += terms[radix - j].re * root[1], sines.im += terms[radix - j].im * root[1];
        }
        out[k * gap] = SUM(cosines, TIMES_I(sines));
        out[(radix - k) * gap] = DIFFERENCE(cosines, TIMES_I(sines));
    }
}

/* A step of Stockham's transform: `in` holds `radix * rest` interleaved transforms of the length
 * `done`, and `out` gets `rest` of the length `done * radix`. */
INLINE void combine(Complex *restrict out, const Complex *in, int64_t done, int64_t radix,
                    int64_t rest, Complex *terms, const MelBank *bank) {
    int64_t stride = bank->size / (done * radix);
    for (int64_t k = 0; k < done; k++)
        for (int64_t r = 0; r < rest; r++) {
            for (int64_t j = 0; j < radix; j++) {
                const Complex *term = in + (k * radix + j) * rest + r;
                terms[j] = j && k ? TURNED(*term, bank->roots + 2 * j * k * stride) : *term;
            }
            butterfly(out + k * rest + r, done * rest, terms, radix, bank);
        }
}

/* Transforms the first `count` of `3 * count` values, and returns where the result lies. */
INLINE Complex *transform(Complex *values, int64_t count, const MelBank *bank) {
    Complex *spare = values + count, *many = spare + count, few[FEW];
    for (int64_t done = 1, radix; done < count; done *= radix) {
        radix = count / done % 4 ? 2 : 4;
        while (count / done % radix) radix++;
        int64_t rest = count / done / radix;
        if (radix == 2) combine(spare, values, done, 2, rest, few, bank);
        else if (radix == 4) combine(spare, values, done, 4, rest, few, bank);
        else if (radix == 5) combine(spare, values, done, 5, rest, few, bank);
        else combine(spare, values, done, radix, rest, many, bank);
        Complex *result = spare;
        spare = values, values = result;
    }
    return values;
}

/* Swaps the lanes and the vectors of a square, by three perfect shuffles. */
INLINE void transpose(Lanes *square) {
#pragma GCC unroll 3
    for (int round = 0; round < 3; round++) {
        Lanes mixed[LANES];
        for (int i = 0; i < LANES / 2; i++) {
            Lanes a = square[i], b = square[i + LANES / 2];
            mixed[2 * i] = (Lanes){a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]};
            mixed[2 * i + 1] = (Lanes){a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
        }
        for (int i = 0; i < LANES; i++) square[i] = mixed[i];
    }
}

INLINE void read_frames(Lanes *frame, const float *samples, int64_t hop, int64_t count,
                        const MelBank *bank) {
    int64_t starts[LANES];
    for (int lane = 0; lane < LANES; lane++) starts[lane] = (lane < count ? lane : 0) * hop;
    int64_t done = 0;
    for (; done + LANES <= bank->width; done += LANES) {
        for (int lane = 0; lane < LANES; lane++)
            frame[done + lane] = *(const Unaligned *)(samples + starts[lane] + done);
        transpose(frame + done);
    }
    for (; done < bank->width; done++)
        for (int lane = 0; lane < LANES; lane++) frame[done][lane] = samples[starts[lane] + done];
    if (bank->emphasis != 0) {
        Lanes mean = {0};
        for (int64_t i = 0; i < bank->width; i++) mean += frame[i];
        mean /= (float)bank->width;
        for (int64_t i = bank->width - 1; i >= 0; i--)
            frame[i] = frame[i] - mean - bank->emphasis * (frame[i ? i - 1 : 0] - mean);
    }
    for (int64_t i = 0; i < bank->width; i++) frame[i] *= bank->window[i];
    memset(frame + bank->width, 0, (bank->size - bank->width) * sizeof(Lanes));
}

/* Replaces a frame by its power at each frequency. `work` has room for `3 * size` values. */
INLINE void spectrum(Lanes *frame, Complex *work, const MelBank *bank) {
    int64_t size = bank->size, half = size / 2;
    if (size % 2) {
        for (int64_t i = 0; i < size; i++) work[i] = (Complex){.re = frame[i]};
        const Complex *z = transform(work, size, bank);
        for (int64_t k = 0; k <= half; k++) frame[k] = z[k].re * z[k].re + z[k].im * z[k].im;
        return;
    }
    /* The even and the odd samples share one transform of half the length, and are then parted. */
    memcpy(work, frame, size * sizeof(Lanes));
    const Complex *z = transform(work, half, bank);
    for (int64_t k = 0; k <= half; k++) {
        const Complex *up = z + (k < half ? k : 0), *down = z + (k ? half - k : 0);
        Complex even = {up->re + down->re, up->im - down->im};
        Complex odd = {up->im + down->im, down->re - up->re};
        Complex turned = TURNED(odd, bank->roots + 2 * k), sum = SUM(even, turned);
        frame[k] = 0.25f * (sum.re * sum.re + sum.im * sum.im);
    }
}

FOR_EACH_PROCESSOR
static void all_frames(float *out, int64_t frames, const float *samples, int64_t hop,
                       const MelBank *bank, Lanes *frame, Complex *work) {
    for (int64_t first = 0; first < frames; first += LANES) {
        int64_t count = frames - first < LANES ? frames - first : LANES;
        read_frames(frame, samples + first * hop, hop, count, bank);
        spectrum(frame, work, bank);
        for (int64_t band = 0; band < bank->bands; band++) {
            const float *weights = bank->weights + band * (bank->size / 2 + 1);
            Lanes sum = {0};
            for (int64_t k = bank->reaches[2 * band]; k < bank->reaches[2 * band + 1]; k++)
                sum += weights[k] * frame[k];
            for (int lane = 0; lane < count; lane++)
                out[(first + lane) * bank->bands + band] = sum[lane];
        }
        for (int64_t i = first * bank->bands; i < (first + count) * bank->bands; i++)
            out[i] = out[i] < bank->least ? bank->least : out[i];
    }
}

int mel_powers(float *out, int64_t frames, const float *samples, int64_t hop, MelBank bank) {
    Lanes *frame = aligned_alloc(sizeof(Lanes), bank.size * (sizeof(Lanes) + 3 * sizeof(Complex)));
    if (!frame) return 0;
    all_frames(out, frames, samples, hop, &bank, frame, (Complex *)(frame + bank.size));
    free(frame);
    return 1;
}
