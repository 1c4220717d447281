/* Going down a column, each edge switches the mask on or off. Edges are first marked in the bit
 * EDGE of the window, and one sweep over the marked area then fills what lies between them. */
#include "outlines.h"

#include <stdlib.h>
#include <string.h>

#include "../numbers.h"

#define EDGE 2
#define FINER 5

typedef struct {
    const Window *window;
    int64_t top, bottom, left, right; /* the marked area, within the window */
} Marks;

static Marks no_marks(const Window *window) {
    return (Marks){window, window->height, 0, window->width, 0};
}

/* Switches the column `x`, which lies within the window, from the row `y` on. */
static void mark(Marks *marks, int64_t x, int64_t y) {
    const Window *window = marks->window;
    x -= window->left, y = larger(y - window->top, 0);
    if (y < window->height) ((uint8_t *)window->address)[y * window->stride + x] ^= EDGE;
    marks->top = smaller(marks->top, y), marks->bottom = larger(marks->bottom, y + 1);
    marks->left = smaller(marks->left, x), marks->right = larger(marks->right, x + 1);
}

static void fill(Marks marks) {
    const Window *window = marks.window;
    int64_t bottom = smaller(marks.bottom, window->height);
    for (int64_t y = marks.top; y < bottom; y++) {
        uint8_t *restrict row = (uint8_t *)window->address + y * window->stride;
        if (y + 1 < bottom) {
            uint8_t *restrict below = row + window->stride;
            for (int64_t x = marks.left; x < marks.right; x++) below[x] ^= row[x] & EDGE;
        }
        for (int64_t x = marks.left; x < marks.right; x++) row[x] = row[x] != 0;
    }
}

static int64_t number_at(const Outline *outline, int64_t index) {
    int32_t number;
    memcpy(&number, (const char *)outline->address + 4 * index, 4);
    return number;
}

/* A line takes whole steps along its longer axis, and is rounded along the other. */
static int64_t along(int64_t start, double slope, int64_t steps) {
    return (int64_t)(start + slope * steps + 0.5);
}

/* Returns the upper of the two points between which a line, with x0 <= x < x1, leaves x. */
static int64_t crossing(int64_t x0, int64_t y0, int64_t x1, int64_t y1, int64_t x) {
    int64_t across = x1 - x0, down = llabs(y1 - y0);
    if (across >= down) {
        double slope = (double)(y1 - y0) / across;
        return smaller(along(y0, slope, x - x0), along(y0, slope, x - x0 + 1));
    }
    int falls = y0 < y1;
    double slope = (double)(falls ? across : -across) / down;
    int64_t before = 0, after = down;
    while (after - before > 1) {
        int64_t middle = (before + after) / 2;
        if ((along(falls ? x0 : x1, slope, middle) <= x) == falls) before = middle;
        else after = middle;
    }
    return smaller(y0, y1) + before;
}

static void mark_line(Marks *marks, const Outline *outline, int64_t from, int64_t to) {
    if (number_at(outline, 2 * from) > number_at(outline, 2 * to)) {
        mark_line(marks, outline, to, from);
        return;
    }
    int64_t x0 = number_at(outline, 2 * from), y0 = number_at(outline, 2 * from + 1);
    int64_t x1 = number_at(outline, 2 * to), y1 = number_at(outline, 2 * to + 1);
    int64_t left = marks->window->left, right = left + marks->window->width;
    for (int64_t column = larger((x0 + 2) / FINER, left); column < right; column++) {
        int64_t middle = FINER * column + 2;
        if (middle >= x1) break;
        mark(marks, column, (crossing(x0, y0, x1, y1, middle) + 2) / FINER);
    }
}

static void draw_polygons(const Outline *outline, const Window *window) {
    int64_t points = outline->size / 8;
    for (int64_t first = 0, end = 0; first < points; first = ++end) {
        while (end < points && number_at(outline, 2 * end) != GAP) end++;
        Marks marks = no_marks(window);
        for (int64_t i = first; i < end; i++)
            mark_line(&marks, outline, i, i + 1 < end ? i + 1 : first);
        fill(marks);
    }
}

/* Reads a signed number in groups of five bits, lowest first. Returns 0 if it is not valid. */
static int text_number(const Outline *outline, int64_t *at, int64_t *number) {
    *number = 0;
    for (int shift = 0; shift < 40 && *at < outline->size; shift += 5) {
        int group = ((const uint8_t *)outline->address)[(*at)++] - '0';
        if (group < 0 || group > 63) return 0;
        *number += (int64_t)(group & 31) << shift;
        if (group & 32) continue;
        if (group & 16) *number -= (int64_t)32 << shift;
        return 1;
    }
    return 0;
}

static int draw_runs(const Outline *outline, const Window *window) {
    Marks marks = no_marks(window);
    int64_t height = outline->height, area = height * outline->width, done = 0, earlier[2] = {0};
    int64_t end = outline->form == RUNS ? outline->size / 4 : outline->size;
    for (int64_t at = 0, count = 0, run; at < end; count++, done += run) {
        if (outline->form == RUNS) run = number_at(outline, at++);
        else if (!text_number(outline, &at, &run)) return 0;
        else if (count > 2) run += earlier[count % 2];
        if (run < 0 || run > area - done) return 0;
        earlier[count % 2] = run;
        if (count % 2 == 0 || run == 0) continue;
        int64_t last = smaller((done + run - 1) / height, window->left + window->width - 1);
        for (int64_t column = larger(done / height, window->left); column <= last; column++) {
            mark(&marks, column, done - column * height);
            mark(&marks, column, done + run - column * height);
        }
    }
    fill(marks);
    return done == area;
}

int outlines_draw(const Outline *outline, const Window *window) {
    memset((void *)window->address, 0, window->height * window->stride);
    if (outline->form == RUNS || outline->form == RUN_TEXT) return draw_runs(outline, window);
    if (outline->form == POLYGONS) draw_polygons(outline, window);
    return outline->form == POLYGONS;
}
