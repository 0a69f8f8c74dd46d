/* A lazy tensor stands, within one replay, for picked rows, a product of two factors, or a sum of scaled rows, and is
 * never stored. It is a meta tensor whose parts are the factors' sources and rows. The ops that sum it read those
 * instead: along its rows as gather_dot does, or across them as aggregate does, with the bits that the stored tensor
 * would give. */
#pragma once

#include "ops/index/picked_rows.h"

/* NULL is allowed. */
static inline bool rki_is_lazy(const rk_tensor *tensor) {
    return tensor && tensor->storage && tensor->parts[0];
}

/* It has one factor or two, and each takes two of its parts. */
static inline rki_factor rki_factor_of(const rk_tensor *lazy, ptrdiff_t index) {
    return (rki_factor){.source = lazy->parts[2 * index], .rows = lazy->parts[2 * index + 1]};
}

/* Whether it is a sum of scaled rows. Their source and labels are then its first factor, and their weights stand in
 * place of the rows of a second factor that has no source. */
static inline bool rki_is_added(const rk_tensor *lazy) {
    return !rki_factor_of(lazy, 1).source && rki_factor_of(lazy, 1).rows;
}

/* Whether it is a clipped gradient. Its first source is then another lazy tensor, and its second the 0-d factor. */
static inline bool rki_is_clipped(const rk_tensor *lazy) {
    return rki_is_lazy(rki_factor_of(lazy, 0).source);
}

/* Whether a lazy tensor is picked rows alone, and no product. */
static inline bool rki_is_picked(const rk_tensor *lazy) {
    return !lazy->parts[2] && !lazy->parts[3];
}

/* `second` may be zero. Neither has skips. */
rk_tensor *rki_new_lazy(rki_scope *scope, const rki_spec *spec, rki_factor first, rki_factor second);

/* Describes a tensor, lazy or not, whose first `leading` axes count its rows. False if it is no scaled rows. */
bool rki_as_scaled_rows(rki_scope *scope, rk_tensor *tensor, int leading, bool may_have_heads, rki_scaled_rows *terms);

/* The inverse of that, for terms without heads. Unless they have addends, the spec has one leading axis. */
rk_tensor *rki_lazy_terms(rki_scope *scope, const rki_spec *spec, rki_scaled_rows terms);

/* Computes the elements. */
rk_status rki_store_lazy(rk_tensor *lazy, rk_tensor **result);

/* The same as an rki_filler. */
rk_status rki_fill_from_lazy(rk_tensor *lazy, void *data);

/* Whether writing to `target` may change them. */
bool rki_lazy_may_overlap(const rk_tensor *lazy, const rk_tensor *target);

/* The same elements, lazy or stored, which such a write leaves as they are. It copies each row that it needs once. */
rk_status rki_detach_lazy(rk_tensor *lazy, const rk_tensor *target, rk_tensor **result);
