/* Where a tensor's elements lie: broadcasting, strides and overlap. Nothing here touches an element. */
#pragma once

#include "core/shape.h"
#include "core/tensor.h"

/* Widens `spec` so that `tensor` broadcasts to it. */
rk_status rki_broadcast(const char *name, const rk_tensor *tensor, rki_spec *spec);

/* The strides of `tensor` when it is broadcast to `ndim` axes. */
void rki_broadcast_strides(const rk_tensor *tensor, int ndim, int64_t *strides);

/* Row-major, and aligned for its elements. */
bool rki_is_contiguous(const rk_tensor *tensor);

/* Describes axes [0, begin) as matrices, [begin, end) as rows and the rest as a row, if the strides allow. */
bool rki_as_slab(const rk_tensor *tensor, int begin, int end, rki_slab *slab);

/* The same for elements of any alignment. No kernel may be given such a slab. */
bool rki_as_unaligned_slab(const rk_tensor *tensor, int begin, int end, rki_slab *slab);

/* Whether the two name the same elements in the same order. */
bool rki_same_elements(const rk_tensor *a, const rk_tensor *b);

/* The addresses from a tensor's lowest byte to just past its highest. */
typedef struct rki_extent {
    uintptr_t begin, end;
} rki_extent;

rki_extent rki_extent_of(const rk_tensor *tensor);

/* False only if the two certainly share no byte. `a` may be a span, which stands for its members. */
bool rki_may_overlap(const rk_tensor *a, const rk_tensor *b);
