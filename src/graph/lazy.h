/* A lazy tensor stands, within one replay, for picked rows, a product of two factors, or a sum of scaled rows, and is
 * never stored. It is a meta tensor whose parts are the factors' sources and rows. The ops that sum it read those
 * instead: along its rows as gather_dot does, or across them as aggregate does, with the bits that the stored tensor
 * would give.
 *
 * What factors cannot describe is a deferred call: one whose inputs may be lazy, and which treats each column on its
 * own. A column is an index on the last axis. So any block of columns can be computed alone; see blocks.h. The call is
 * element-wise, a concatenation or a gather, so the same holds for rows. */
#pragma once

#include "ops/index/picked_rows.h"

/* NULL is allowed. */
static inline bool rki_is_lazy(const rk_tensor *tensor) {
    return tensor && tensor->storage && tensor->parts[0];
}

/* Whether it is a deferred call. Its first part then holds the op and the attributes, and it has no factors. */
static inline bool rki_is_deferred(const rk_tensor *tensor) {
    return rki_is_lazy(tensor) && tensor->storage->members;
}

/* A deferred call is repeated for each of its readers, which this limit keeps from compounding. */
#define RKI_MOST_DEFERRED_CALLS 32

rki_call rki_deferred_call(const rk_tensor *deferred);
const rki_op *rki_deferred_op(const rk_tensor *deferred);

/* How many calls computing a tensor takes. The inputs of a concatenation count as the one with the most. */
int rki_count_deferred_calls(const rk_tensor *tensor);

static inline rk_tensor *rki_deferred_input(const rk_tensor *deferred, int input) {
    return deferred->storage->members[input];
}

/* Any other has one factor or two, and each takes two of its parts. */
static inline rki_factor rki_factor_of(const rk_tensor *lazy, ptrdiff_t index) {
    return (rki_factor){.source = lazy->parts[2 * index], .rows = lazy->parts[2 * index + 1]};
}

/* Whether it is a sum of scaled rows. Their source and labels are then its first factor, and their weights stand in
 * place of the rows of a second factor that has no source. */
static inline bool rki_is_added(const rk_tensor *lazy) {
    return !rki_factor_of(lazy, 1).source && rki_factor_of(lazy, 1).rows;
}

/* Whether a lazy tensor is picked rows alone, and no product. */
static inline bool rki_is_picked(const rk_tensor *lazy) {
    return !rki_is_deferred(lazy) && !lazy->parts[2] && !lazy->parts[3];
}

/* `second` may be zero. Neither has skips. */
rk_tensor *rki_new_lazy(rki_scope *scope, const rki_spec *spec, rki_factor first, rki_factor second);

/* The call must have been checked, and only its last input may be NULL. Its differentiable inputs have the result's
 * columns, or are broadcast along them, and the others are ids. */
rk_tensor *rki_defer_call(rki_scope *scope, const rki_spec *spec, const rki_call *call);

/* The same elements as a lazy tensor, with another shape of the same size and columns, or as float32 if they are 16-bit
 * factors. */
rk_tensor *rki_lazy_as(rki_scope *scope, const rki_spec *spec, const rk_tensor *lazy);

/* Describes a tensor, lazy or not, whose first `leading` axes count its rows. False if it is no scaled rows. */
bool rki_as_scaled_rows(rki_scope *scope, rk_tensor *tensor, int leading, bool may_have_heads, rki_scaled_rows *terms);

/* The inverse of that, for terms without heads. Unless they have addends, the spec has one leading axis. */
rk_tensor *rki_lazy_terms(rki_scope *scope, const rki_spec *spec, rki_scaled_rows terms);

/* A block of columns. Where a function takes one, NULL stands for all, and a tensor of one column is left whole. */
typedef struct rki_columns {
    int64_t first, count;
} rki_columns;

/* For a tensor that is not lazy, or NULL. */
rk_tensor *rki_view_columns(rki_scope *scope, rk_tensor *tensor, const rki_columns *columns);

/* The most elements that one column takes, in a lazy tensor or in any from which it is computed. */
int64_t rki_tallest_column(const rk_tensor *lazy);

/* The same elements, of which any block can be computed. It may copy each row that it needs once. */
rk_tensor *rki_prepare_columns(rki_scope *scope, rk_tensor *lazy);

/* Computes a block of a tensor, which need not be lazy. */
rk_status rki_compute_columns(rk_tensor *tensor, const rki_columns *columns, rk_tensor **result);

/* Computes all the elements. */
rk_status rki_store_lazy(rk_tensor *lazy, rk_tensor **result);

/* The same as an rki_filler. */
rk_status rki_fill_from_lazy(rk_tensor *lazy, void *data);

/* Whether writing to `target` may change them. */
bool rki_lazy_may_overlap(const rk_tensor *lazy, const rk_tensor *target);

/* The same elements, lazy or stored, which such a write leaves as they are. It copies each row that it needs once. */
rk_status rki_detach_lazy(rk_tensor *lazy, const rk_tensor *target, rk_tensor **result);
