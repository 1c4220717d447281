/* Kernels that order rows and cut them into batches.
 *
 * Stored loader states depend on every bit of their results. Those that allocate return a
 * negative number when memory runs out. */
#ifndef STOKER_PLAN_H
#define STOKER_PLAN_H

#include <stdint.h>

#include "../numbers.h"

#define PLAN_LARGEST (INT64_C(1) << 62)

/* Where each position goes under the permutation of [0, size) that `seed` chooses. */
void plan_permute(int64_t *out, const int64_t *positions, int64_t count, int64_t size,
                  uint64_t seed);

/* Merges parts evenly, each in its own order. Part p has the slots [starts[p], starts[p + 1]);
 * the result is the slot at each position of the merged sequence. */
void plan_interleave(int64_t *out, const int64_t *positions, int64_t count, const int64_t *starts,
                     int64_t parts);

/* A fork gives `light` of every `total` draws to one child, and the others to the other. A child
 * is an earlier fork's number, or the complement of a part's. */
typedef struct {
    int64_t light, total, light_child, heavy_child;
} PlanFork;

/* A tree of `count` forks over `count + 1` parts, whose root is the last. */
typedef struct {
    const PlanFork *forks;
    int64_t count;
    int shuffled;
    uint64_t seed;
} PlanMerge;

/* Writes the part that each position of an endless merge draws, and its draws before that. */
void plan_merge(int64_t *parts, int64_t *earlier, const int64_t *positions, int64_t count,
                PlanMerge merge);

/* Writes how many of the first `draws` positions go to each part, and then to each fork. */
void plan_merged_counts(int64_t *counts, int64_t draws, PlanMerge merge);

/* The indices that sort `keys`. Ties keep their order in both directions. */
int plan_sort(int64_t *order, const int64_t *keys, int64_t count, int falling);

typedef enum { PLAN_KEEP, PLAN_BUCKET, PLAN_RISING, PLAN_FALLING } PlanStyle;

/* One window of at least one row, and what limits its batches.
 *
 * With `room`, a batch of several rows has no more than the room of any of them. With a `budget`,
 * it has at most `size` rows, and their number times their largest key is within the budget. With
 * neither, batches have `size` rows. */
typedef struct {
    int64_t count;
    const int64_t *keys;   /* may be NULL if nothing is sorted and there is no budget */
    const int64_t *room;   /* or NULL */
    const int64_t *groups; /* or NULL; a batch holds rows of one group */
    int64_t budget;        /* or 0 */
    int64_t size;
    PlanStyle style;
    int shuffled; /* whether the batches of groups are shuffled; those of buckets always are */
    uint64_t seed;
} PlanWindow;

/* Sorts a window by its keys, and cuts it greedily. Writes the rows' new order and the end of each
 * batch, and returns the number of batches. */
int64_t plan_window(int64_t *order, int64_t *ends, PlanWindow window);

/* Looks rows up in a table of keys, which have 16 bits if `wide`, and else 8. */
void plan_look_up(uint16_t *keys, const void *table, int wide, const int64_t *rows, int64_t count);

/* Writes just the ends that `plan_window` gives to buckets under a budget. They follow from how
 * many rows have each key, so nothing is sorted. */
int64_t plan_bucket_ends(int64_t *ends, const uint16_t *keys, int64_t count, int64_t budget,
                         int64_t size, uint64_t seed);

/* Packs one window of rows, none longer than `length`, into lines: in order, or if `shuffle`
 * tightly. Writes the rows' new order and the end of each line, and returns the number of lines. */
int64_t plan_pack(int64_t *order, int64_t *ends, const int64_t *lengths, int64_t count,
                  int64_t length, int shuffle, uint64_t seed);

static inline int64_t plan_random_below(uint64_t *state, int64_t limit) {
    return (int64_t)(((unsigned __int128)next_random(state) * (uint64_t)limit) >> 64);
}

/* Fills `out` with a uniform permutation of [0, count), by Fisher and Yates's method. */
static inline void plan_shuffled(int64_t *out, int64_t count, uint64_t *state) {
    for (int64_t i = 0; i < count; i++) {
        int64_t other = plan_random_below(state, i + 1);
        out[i] = i;
        out[i] = out[other];
        out[other] = i;
    }
}

#endif
