/* Reasoning about shapes, axes and strides. Nothing here touches an element. */
#ifndef ROWKIT_CORE_LAYOUT_H
#define ROWKIT_CORE_LAYOUT_H

#include "core/tensor.h"

typedef struct rki_text {
    char text[22 * RK_MAX_NDIM + 8];
} rki_text;

/* "(3, 4)", valid until the end of the full expression. `shaped` points at anything with `ndim` and `shape`. */
#define RKI_SHAPE_TEXT(shaped) rki_shape_text((shaped)->ndim, (shaped)->shape).text
rki_text rki_shape_text(int ndim, const int64_t *shape);

/* "[1, 2]" for a row-major position in `tensor`, or "" if it is 0-d. */
rki_text rki_position_text(const rk_tensor *tensor, int64_t position);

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

/* Widens `spec` so that `tensor` broadcasts to it. */
rk_status rki_broadcast(const char *name, const rk_tensor *tensor, rki_spec *spec);

/* The strides of `tensor` when it is broadcast to `ndim` axes. */
void rki_broadcast_strides(const rk_tensor *tensor, int ndim, int64_t *strides);

/* Row-major, and aligned for its elements. */
bool rki_is_contiguous(const rk_tensor *tensor);

/* Describes axes [0, begin) as matrices, [begin, end) as rows and the rest as a row, if the strides allow. */
bool rki_as_slab(const rk_tensor *tensor, int begin, int end, rki_slab *slab);

/* Whether the two name the same elements in the same order. */
bool rki_same_elements(const rk_tensor *a, const rk_tensor *b);

/* The addresses from a tensor's lowest byte to just past its highest. */
typedef struct rki_extent {
    uintptr_t begin, end;
} rki_extent;

rki_extent rki_extent_of(const rk_tensor *tensor);

/* False only if the two certainly share no byte. */
bool rki_may_overlap(const rk_tensor *a, const rk_tensor *b);

/* Whether a gradient for one belongs to the other too: they are two tensors with elements in common, and no
 * stop_gradient lies between them. Unlike rki_may_overlap, it tells interleaved rows or columns apart. */
bool rki_are_aliases(const rk_tensor *a, const rk_tensor *b);

/* Refuses a tensor that is read-only or has two elements on one byte. `role` names it in the message. */
rk_status rki_check_writable(const char *name, const char *role, const rk_tensor *tensor);

#endif
