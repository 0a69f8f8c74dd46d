/* How a scatter is checked and run. Its descriptors and gradient are in gather_scatter.c. */
#pragma once

#include "dispatch/op.h"

typedef struct rki_scatter_attrs {
    rki_indexing indexing;
    rki_reduction reduction;
    bool broadcasts; /* whether `y` is broadcast to the shape that it must have */
} rki_scatter_attrs;

/* The inputs are x, the ids and y. */
rk_status rki_check_scatter(const rki_call *call, rki_spec *spec);
rk_status rki_run_scatter(rki_scope *scope, const rki_call *call, rk_tensor *const *results);

/* A view of the call's `y` in the shape that the matching gather would give. */
rk_tensor *rki_scattered_slices(rki_scope *scope, const rki_call *call);
