/* Merges the parts of an endless mix, down a binary tree of their weights. */
#include "plan.h"

typedef struct {
    int64_t light_before; /* how many of the earlier draws went to the lighter child */
    int is_light;
} Turn;

/* A fork's draws are cut into runs of about `total / light`, and one in each goes to the lighter
 * child. So its count is never a whole draw off its share, and follows from the position alone. */
static inline Turn turn_at(PlanMerge merge, int64_t number, int64_t draw) {
    uint64_t light = merge.forks[number].light, total = merge.forks[number].total;
    unsigned __int128 product = (unsigned __int128)draw * light;
    uint64_t run = product >> 64 ? (uint64_t)(product / total) : (uint64_t)product / total;
    uint64_t rest = (uint64_t)product - run * total;
    int64_t place = rest / light, size = place + (total - rest + light - 1) / light;
    int64_t chosen = size / 2;
    if (merge.shuffled) {
        uint64_t of_fork = merge.seed + number, state = next_random(&of_fork) + run;
        chosen = plan_random_below(&state, size);
    }
    return (Turn){run + (place > chosen), place == chosen};
}

void plan_merge(int64_t *parts, int64_t *earlier, const int64_t *positions, int64_t count,
                PlanMerge merge) {
    for (int64_t i = 0; i < count; i++) {
        int64_t at = merge.count ? merge.count - 1 : ~(int64_t)0, draw = positions[i];
        while (at >= 0) {
            Turn turn = turn_at(merge, at, draw);
            draw = turn.is_light ? turn.light_before : draw - turn.light_before;
            at = turn.is_light ? merge.forks[at].light_child : merge.forks[at].heavy_child;
        }
        parts[i] = ~at;
        earlier[i] = draw;
    }
}

void plan_merged_counts(int64_t *counts, int64_t draws, PlanMerge merge) {
    int64_t *of_forks = counts + merge.count + 1;
    *(merge.count ? of_forks + merge.count - 1 : counts) = draws;
    for (int64_t at = merge.count - 1; at >= 0; at--) {
        int64_t light = turn_at(merge, at, of_forks[at]).light_before;
        int64_t children[2] = {merge.forks[at].light_child, merge.forks[at].heavy_child};
        int64_t shares[2] = {light, of_forks[at] - light};
        for (int side = 0; side < 2; side++)
            *(children[side] < 0 ? counts + ~children[side] : of_forks + children[side]) = shares[side];
    }
}
