#include "cast.h"

#include <math.h>
#include <string.h>

#include "../prefetch.h"

enum { AHEAD = 8, MOST_LINES = 4 };

const int cast_item_size[CAST_SOURCES] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 4, 8, 2};

static inline float widened_half(uint16_t half) {
    /* Scaling moves the exponent, and so normalises a subnormal number too. */
    uint32_t bits = (uint32_t)(half & 0x7FFF) << 13;
    float value;
    memcpy(&value, &bits, sizeof value);
    value *= 0x1p112f;
    memcpy(&bits, &value, sizeof bits);
    bits |= ((half & 0x7C00) == 0x7C00 ? 0x7F800000u : 0) | (uint32_t)(half & 0x8000) << 16;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Each of these sets `result` from `value`, and `bad` if that does not fit. A sign is
 * tested as `x < 1 && x != 0`, which is no warning for an unsigned type. */
#define NEGATIVE(x) ((x) < 1 && (x) != 0)
#define WHOLE_TO_WHOLE(To, least, limit)                                              \
    result = (To)value;                                                               \
    bad |= ((__typeof__(value))result != value) | (NEGATIVE(result) != NEGATIVE(value));
#define REAL_TO_WHOLE(To, least, limit)                                               \
    result = value >= (least) && value < (limit) ? (To)value : 0;                     \
    bad |= (__typeof__(value))result != value;
#define WHOLE_TO_BOOL(To, least, limit)                                               \
    result = value != 0;                                                              \
    bad |= (__typeof__(value))result != value;
#define REAL_TO_BOOL WHOLE_TO_BOOL
#define WHOLE_TO_REAL(To, least, limit) result = (To)value;
#define REAL_TO_REAL(To, least, limit)                                                \
    result = (To)value;                                                               \
    if (sizeof result < sizeof value) bad |= (fabs(result) == INFINITY) & (fabs(value) != INFINITY);

/* Neither side need be aligned. The loop has no branch, so that it becomes vector code. */
#define DEFINE(from, Stored, Value, read, kind, to, To, to_kind, least, limit)        \
    static int from##_to_##to(char *restrict out, const char *restrict in, int64_t count) { \
        int bad = 0;                                                                  \
        for (int64_t i = 0; i < count; i++) {                                         \
            Stored stored;                                                            \
            To result;                                                                \
            memcpy(&stored, in + i * sizeof stored, sizeof stored);                   \
            Value value = read(stored);                                               \
            kind##_TO_##to_kind(To, least, limit)                                     \
            memcpy(out + i * sizeof result, &result, sizeof result);                  \
        }                                                                             \
        return bad;                                                                   \
    }
#define ENTRY(from, Stored, Value, read, kind, to, ...) [CAST_##from][CAST_##to] = from##_to_##to,

#define TARGETS(X, ...)                                                               \
    X(__VA_ARGS__, BOOL, uint8_t, BOOL, 0, 0)                                         \
    X(__VA_ARGS__, I8, int8_t, WHOLE, -0x1p7f, 0x1p7f)                                \
    X(__VA_ARGS__, I16, int16_t, WHOLE, -0x1p15f, 0x1p15f)                            \
    X(__VA_ARGS__, I32, int32_t, WHOLE, -0x1p31f, 0x1p31f)                            \
    X(__VA_ARGS__, I64, int64_t, WHOLE, -0x1p63f, 0x1p63f)                            \
    X(__VA_ARGS__, U8, uint8_t, WHOLE, 0, 0x1p8f)                                     \
    X(__VA_ARGS__, U16, uint16_t, WHOLE, 0, 0x1p16f)                                  \
    X(__VA_ARGS__, U32, uint32_t, WHOLE, 0, 0x1p32f)                                  \
    X(__VA_ARGS__, U64, uint64_t, WHOLE, 0, 0x1p64f)                                  \
    X(__VA_ARGS__, F32, float, REAL, 0, 0)                                            \
    X(__VA_ARGS__, F64, double, REAL, 0, 0)

#define PAIRS(X)                                                                      \
    TARGETS(X, BOOL, uint8_t, uint8_t, !!, WHOLE)                                     \
    TARGETS(X, I8, int8_t, int8_t, , WHOLE)                                           \
    TARGETS(X, I16, int16_t, int16_t, , WHOLE)                                        \
    TARGETS(X, I32, int32_t, int32_t, , WHOLE)                                        \
    TARGETS(X, I64, int64_t, int64_t, , WHOLE)                                        \
    TARGETS(X, U8, uint8_t, uint8_t, , WHOLE)                                         \
    TARGETS(X, U16, uint16_t, uint16_t, , WHOLE)                                      \
    TARGETS(X, U32, uint32_t, uint32_t, , WHOLE)                                      \
    TARGETS(X, U64, uint64_t, uint64_t, , WHOLE)                                      \
    TARGETS(X, F32, float, float, , REAL)                                             \
    TARGETS(X, F64, double, double, , REAL)                                           \
    TARGETS(X, F16, uint16_t, float, widened_half, REAL)

PAIRS(DEFINE)

typedef int Convert(char *restrict out, const char *restrict in, int64_t count);
static Convert *const converters[CAST_SOURCES][CAST_TARGETS] = {PAIRS(ENTRY)};

static inline void fill_with(char *out, int64_t count, const char *fill, int size) {
#define FILL(width) for (int64_t i = 0; i < count; i++) memcpy(out + i * width, fill, width)
    if (size == 8) FILL(8);
    else if (size == 4) FILL(4);
    else if (size == 2) FILL(2);
    else memset(out, fill[0], count);
}

/* Shuffled rows miss the cache, so a row is requested some rows before it is converted. */
PREFETCHES request(CastRows rows, int64_t i) {
    if (i >= rows.count) return;
    prefetch_row(rows.addresses[i], rows.counts[i] * cast_item_size[rows.types[i]], MOST_LINES);
}

int cast_place(char *out, int64_t room, const int64_t *places, CastRows rows, CastType target,
               const char *fill) {
    int size = cast_item_size[target], bad = 0;
    char value[8]; /* a copy, which the compiler knows that `out` cannot overlap */
    memcpy(value, fill, size);
    int64_t done = 0;
    for (int64_t i = 0; i < rows.count; i++) {
        request(rows, i + AHEAD);
        if (places[i] > done) fill_with(out + done * size, places[i] - done, value, size);
        Convert *convert = converters[rows.types[i]][target];
        bad |= convert(out + places[i] * size, (const char *)rows.addresses[i], rows.counts[i]);
        done = places[i] + rows.counts[i];
    }
    if (room > done) fill_with(out + done * size, room - done, value, size);
    return !bad;
}
