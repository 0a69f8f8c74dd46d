/* A lazy tensor stands, within one replay, for picked rows or for a product of two factors that is never stored. It is
 * a meta tensor whose parts are the factors' sources and rows. The ops that sum it read those instead: along its rows
 * as gather_dot does, or across them as aggregate does, with the bits that the stored tensor would give. */
#pragma once

#include "dispatch/op.h"
#include "graph/steady.h"

/* NULL is allowed. */
static inline bool rki_is_lazy(const rk_tensor *tensor) {
    return tensor && tensor->storage && tensor->parts[0];
}

/* Checks and runs a call that laziness.c has marked, and whose inputs may be lazy. With `stays_lazy`, so is its last
 * result. If the sizes rule that out, it does nothing, and *is_done is false. */
rk_status rki_try_lazily(const rki_call *call, bool stays_lazy, rki_steady_visit *steady, rk_tensor **results,
                         bool *is_done);

/* Computes the elements. */
rk_status rki_store_lazy(rk_tensor *lazy, rk_tensor **result);

/* Whether writing to `target` may change them. */
bool rki_lazy_may_overlap(const rk_tensor *lazy, const rk_tensor *target);
