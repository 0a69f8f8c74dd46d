/* Shapes and axes as plain numbers. */
#pragma once

#include "core/status.h"

typedef struct rki_text {
    char text[22 * RK_MAX_NDIM + 8];
} rki_text;

/* Formats anything with `ndim` and `shape` as "(3, 4)". The text is valid until the end of the full expression. */
#define RKI_SHAPE_TEXT(shaped) rki_shape_text((shaped)->ndim, (shaped)->shape).text
rki_text rki_shape_text(int ndim, const int64_t *shape);

/* Formats a row-major position in a shape as "[1, 2]", or as "" if the shape is 0-d. */
rki_text rki_position_text(int ndim, const int64_t *shape, int64_t position);

#define RKI_SAME_SHAPE(a, b) ((a)->ndim == (b)->ndim && rki_same_lengths((a)->shape, (b)->shape, (a)->ndim))
bool rki_same_lengths(const int64_t *a, const int64_t *b, int count);

/* The product of shape[begin:end]. */
static inline int64_t rki_product(const int64_t *shape, int begin, int end) {
    int64_t product = 1;
    for (int axis = begin; axis < end; axis++)
        product *= shape[axis];
    return product;
}

rk_status rki_check_ndim(const char *name, int64_t ndim);

/* Counts a negative axis from the end, and refuses one that is not among `ndim`. */
rk_status rki_resolve_axis(const char *name, int64_t axis, int ndim, int *result);
