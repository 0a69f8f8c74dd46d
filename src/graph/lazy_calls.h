/* The calls that give or read lazy tensors. */
#pragma once

#include "graph/lazy.h"
#include "graph/steady.h"

/* Whether a gather with these attributes picks whole rows of a table of that rank. */
bool rki_picks_rows(const void *attrs, int ndim);

/* Whether a scatter with these attributes adds whole rows to a tensor of that rank. */
bool rki_adds_rows(const void *attrs, int ndim);

/* Whether an op may give a lazy result of that dtype. Integers are only picked and multiplied. */
static inline bool rki_can_be_lazy(const rki_op *op, rk_dtype dtype) {
    return rki_is_float(dtype) || op->fusion == RKI_GATHERS || op->fusion == RKI_MULTIPLIES;
}

/* Whether a product of those dtypes has the same bits if its factors are first converted to its own. */
bool rki_converts_exactly(rk_dtype a, rk_dtype b, rk_dtype product);

/* Checks and runs a call whose inputs may be lazy. A gather, a multiplication, an addition and a lookup's backward
 * op give a lazy result. With `stays_lazy` so does any op that laziness.c chooses, and it may be deferred. If the sizes
 * rule the fused form out, it does nothing, and *is_done is false. It leaves the version of `out` to the caller.
 * `steady` may be NULL. */
rk_status rki_try_lazily(const rki_call *call, bool stays_lazy, rki_steady_visit *steady, rk_tensor **results,
                         bool *is_done);
