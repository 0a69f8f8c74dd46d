/* A lazy tensor stands, within one replay, for picked rows, a product of two factors, or a sum of scaled rows, and is
 * never stored. It is a meta tensor whose parts are the factors' sources and rows. The ops that sum it read those
 * instead: along its rows as gather_dot does, or across them as aggregate does, with the bits that the stored tensor
 * would give. */
#pragma once

#include "dispatch/op.h"
#include "graph/steady.h"

/* NULL is allowed. */
static inline bool rki_is_lazy(const rk_tensor *tensor) {
    return tensor && tensor->storage && tensor->parts[0];
}

/* Whether a lazy tensor is picked rows alone, and no product. */
static inline bool rki_is_picked(const rk_tensor *lazy) {
    return !lazy->parts[2] && !lazy->parts[3];
}

/* Whether a gather with these attributes picks whole rows of the table as they are stored. */
bool rki_picks_rows(const void *attrs, const rki_spec *table, rk_dtype result);

/* Whether a scatter with these attributes adds whole rows to a tensor of that rank. */
bool rki_adds_rows(const void *attrs, int ndim);

/* Checks and runs a call whose inputs may be lazy. A gather, a multiplication, an addition, a concatenation and a
 * lookup's backward op give a lazy result, and with `stays_lazy` so does an op that changes no value. If the sizes rule
 * the fused form out, it does nothing, and *is_done is false. It leaves the version of `out` to the caller. `steady`
 * may be NULL. */
rk_status rki_try_lazily(const rki_call *call, bool stays_lazy, rki_steady_visit *steady, rk_tensor **results,
                         bool *is_done);

/* Computes the elements. */
rk_status rki_store_lazy(rk_tensor *lazy, rk_tensor **result);

/* The same as an rki_filler. */
rk_status rki_fill_from_lazy(rk_tensor *lazy, void *data);

/* Whether writing to `target` may change them. */
bool rki_lazy_may_overlap(const rk_tensor *lazy, const rk_tensor *target);
