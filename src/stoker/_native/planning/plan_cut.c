/* Sorts a window of rows and cuts it into batches. */
#include <stdlib.h>
#include <string.h>

#include "plan.h"

static inline int64_t room_at(int64_t key, int64_t budget, int64_t size) {
    return smaller(budget / (key > 1 ? key : 1), size);
}

/* The most rows that a batch with this one may have. */
static inline int64_t room_of(const PlanWindow *window, int64_t row) {
    if (window->room) return window->room[row];
    return room_at(window->keys[row], window->budget, window->size);
}

/* How many of the `count` rows in `order` the first batch takes, looking at each in turn. */
static int64_t fitting(const PlanWindow *window, const int64_t *order, int64_t count) {
    int64_t most = room_of(window, order[0]), longest = order[0], taken = 1;
    for (; taken < count; taken++) {
        int64_t row = order[taken];
        if (window->room || window->keys[row] > window->keys[longest]) {
            most = smaller(most, room_of(window, row));
            longest = row;
        }
        if (taken >= most) break;
    }
    return taken;
}

/* The same under a budget for sorted rows, where a batch's longest is its first or its last. */
static int64_t fitting_sorted(const PlanWindow *window, const int64_t *order, int64_t count) {
    int64_t low = 1, high = smaller(room_of(window, order[0]), count);
    for (int64_t tried = high; low < high; tried = high - (high - low) / 2) {
        if (tried <= room_of(window, order[tried - 1])) low = tried;
        else high = tried - 1;
    }
    return low;
}

/* Cuts `count` ordered rows. Of batches of one size, number `shorter` takes what is missing to a
 * multiple; if that is negative, the last does. */
static int64_t cut(int64_t *ends, const PlanWindow *window, const int64_t *order, int64_t count,
                   int64_t shorter) {
    int64_t batches = 0, size = window->size;
    if (window->room || window->budget) {
        int sorted = !window->room && window->style != PLAN_KEEP;
        for (int64_t end = 0; end < count; ends[batches++] = end)
            end += sorted ? fitting_sorted(window, order + end, count - end)
                          : fitting(window, order + end, count - end);
        return batches;
    }
    batches = (count + size - 1) / size;
    int64_t missing = batches * size - count, first = shorter < 0 ? batches - 1 : shorter;
    for (int64_t b = 0; b < batches; b++) ends[b] = (b + 1) * size - (b >= first ? missing : 0);
    return batches;
}

/* Which batch of `count` sorted rows is short, or -1. It is taken from anywhere, or the longest
 * rows would be the ones that the tail drops in every epoch. */
static int64_t draw_shorter(PlanWindow *window, int64_t count) {
    if (window->room || window->budget || count % window->size == 0) return -1;
    return plan_random_below(&window->seed, count / window->size + 1);
}

/* Copies the batches of `sorted` to `order`, so that batch `turns[b]` becomes batch b. */
static void rearrange(int64_t *order, int64_t *ends, const int64_t *sorted,
                      const int64_t *sorted_ends, const int64_t *turns, int64_t batches) {
    for (int64_t b = 0, end = 0; b < batches; b++) {
        int64_t start = turns[b] ? sorted_ends[turns[b] - 1] : 0;
        int64_t size = sorted_ends[turns[b]] - start;
        memcpy(order + end, sorted + start, size * sizeof *order);
        ends[b] = end += size;
    }
}

static int sort_rows(int64_t *order, const PlanWindow *window) {
    if (window->style != PLAN_KEEP)
        return plan_sort(order, window->keys, window->count, window->style == PLAN_FALLING);
    for (int64_t i = 0; i < window->count; i++) order[i] = i;
    return 0;
}

/* `spare` has room for three numbers a row, here and below. */
static int64_t cut_buckets(int64_t *order, int64_t *ends, PlanWindow *window, int64_t *spare) {
    int64_t count = window->count, *sorted = spare, *sorted_ends = spare + count;
    if (sort_rows(sorted, window) < 0) return -1;
    int64_t shorter = draw_shorter(window, count);
    int64_t batches = cut(sorted_ends, window, sorted, count, shorter);
    int64_t *turns = sorted_ends + batches;
    plan_shuffled(turns, batches, &window->seed);
    /* A short batch comes last, where the tail may drop it. */
    for (int64_t b = 0; b < batches; b++) {
        if (turns[b] != shorter) continue;
        turns[b] = turns[batches - 1];
        turns[batches - 1] = shorter;
    }
    rearrange(order, ends, sorted, sorted_ends, turns, batches);
    return batches;
}

/* Cuts each group's rows apart. Unless they are shuffled, the batches come as their first rows
 * would have come without groups. */
static int64_t cut_groups(int64_t *order, int64_t *ends, PlanWindow *window, int64_t *spare) {
    int64_t count = window->count, *sorted = spare, *sorted_ends = spare + count;
    int64_t *ranks = spare + 2 * count, batches = 0;
    const int64_t *groups = window->groups;
    if (sort_rows(order, window) < 0) return -1;
    for (int64_t i = 0; i < count; i++) sorted[i] = groups[order[i]];
    if (plan_sort(ranks, sorted, count, 0) < 0) return -1;
    for (int64_t i = 0; i < count; i++) sorted[i] = order[ranks[i]];

    for (int64_t start = 0, end = 0; start < count; start = end) {
        while (end < count && groups[sorted[end]] == groups[sorted[start]]) end++;
        int64_t shorter = window->style == PLAN_KEEP ? -1 : draw_shorter(window, end - start);
        int64_t more = cut(sorted_ends + batches, window, sorted + start, end - start, shorter);
        while (more-- > 0) sorted_ends[batches++] += start;
    }

    int64_t *turns = ranks;
    if (window->shuffled || window->style == PLAN_BUCKET) {
        plan_shuffled(turns, batches, &window->seed);
    } else {
        for (int64_t b = 0; b < batches; b++) ends[b] = ranks[b ? sorted_ends[b - 1] : 0];
        if (plan_sort(turns, ends, batches, 0) < 0) return -1;
    }
    rearrange(order, ends, sorted, sorted_ends, turns, batches);
    return batches;
}

int64_t plan_window(int64_t *order, int64_t *ends, PlanWindow window) {
    if (!window.groups && window.style != PLAN_BUCKET)
        return sort_rows(order, &window) < 0 ? -1 : cut(ends, &window, order, window.count, -1);
    int64_t *spare = malloc(3 * window.count * sizeof *spare);
    if (!spare) return -1;
    int64_t batches = (window.groups ? cut_groups : cut_buckets)(order, ends, &window, spare);
    free(spare);
    return batches;
}

void plan_look_up(uint16_t *keys, const void *table, int wide, const int64_t *rows, int64_t count) {
    enum { AHEAD = 64 }; /* shuffled rows miss the cache, so each is requested this much earlier */
    for (int64_t i = 0; i < count; i++) {
        if (i + AHEAD < count) __builtin_prefetch((const char *)table + (rows[i + AHEAD] << wide));
        keys[i] = wide ? ((const uint16_t *)table)[rows[i]] : ((const uint8_t *)table)[rows[i]];
    }
}

/* The sizes of the batches of `count` rows in rising order, of which `tally[k]` have the key k. */
static int64_t cut_tally(int64_t *sizes, uint32_t *tally, int64_t count, int64_t budget,
                         int64_t size) {
    int64_t batches = 0;
    for (int64_t key = 0; count > 0; key++)
        while (tally[key] > 0) {
            int64_t room = room_at(key, budget, size);
            if (batches == 0 || sizes[batches - 1] >= room) sizes[batches++] = 0;
            int64_t taken = room ? smaller(room - sizes[batches - 1], tally[key]) : 1;
            sizes[batches - 1] += taken;
            tally[key] -= (uint32_t)taken;
            count -= taken;
        }
    return batches;
}

int64_t plan_bucket_ends(int64_t *ends, const uint16_t *keys, int64_t count, int64_t budget,
                         int64_t size, uint64_t seed) {
    uint16_t highest = 0;
    for (int64_t i = 0; i < count; i++) highest |= keys[i];
    uint32_t *tally = calloc(highest + 1, sizeof *tally);
    if (!tally) return -1;
    for (int64_t i = 0; i < count; i++) tally[keys[i]]++;
    int64_t batches = cut_tally(ends, tally, count, budget, size);
    free(tally);

    int64_t *sizes = malloc(2 * batches * sizeof *sizes);
    if (!sizes) return -1;
    int64_t *turns = sizes + batches;
    memcpy(sizes, ends, batches * sizeof *ends);
    plan_shuffled(turns, batches, &seed);
    for (int64_t b = 0, end = 0; b < batches; b++) ends[b] = end += sizes[turns[b]];
    free(sizes);
    return batches;
}
