/* segment_reduce, and the parts of it that other ops on segments use. */
#pragma once

#include "ops/index/picked_rows.h"

/* The attributes of every op on segments. Its inputs begin with y and the ids. */
typedef struct rki_segment_attrs {
    rki_indexing indexing;
    rk_segment_mode mode;
    int64_t num_segments;
} rki_segment_attrs;

extern const rki_op rki_segment_op;

/* Refuses a value that is no mode, and a dtype that the mode cannot reduce. */
rk_status rki_check_segment_mode(const char *name, rk_segment_mode mode, rk_dtype dtype);

/* Checks a call, and describes a result with one slice for each segment. */
rk_status rki_check_segments(const rki_call *call, rki_spec *spec);

static inline bool rki_is_linear(rk_segment_mode mode) {
    return mode == RK_SEGMENT_SUM || mode == RK_SEGMENT_MEAN;
}

static inline bool rki_is_extreme(rk_segment_mode mode) {
    return mode == RK_SEGMENT_MIN || mode == RK_SEGMENT_MAX;
}

static inline rki_reduction rki_reduction_of(rk_segment_mode mode) {
    return mode == RK_SEGMENT_MAX ? RKI_REDUCE_MAX : mode == RK_SEGMENT_MIN ? RKI_REDUCE_MIN : RKI_REDUCE_SUM;
}

/* ---- For `run` functions ---- */

/* Reduces terms by groups from rki_find_groups, into a slab. The mode is linear, or else extreme and without weights.
 * If `adds`, the sums start from the result, and otherwise the result must be new. */
rk_status rki_reduce_groups(rki_scope *scope, rk_tensor *packed, rki_scaled_rows terms, rk_segment_mode mode, bool adds,
                            rk_tensor *result);

/* The ids themselves if they are frozen, or else a frozen copy, so that the ops that follow share one sort. */
rk_tensor *rki_sorted_once(rki_scope *scope, rk_tensor *ids);

/* ---- For formulas ---- */

/* The op, in that mode. */
rk_tensor *rki_reduce_segments(rki_scope *scope, const rki_segment_attrs *attrs, rk_segment_mode mode, rk_tensor *y,
                               rk_tensor *ids);

/* Gives each id its segment's slice of `x`, or zeros if it is skipped. */
rk_tensor *rki_spread(rki_scope *scope, const rki_segment_attrs *attrs, rk_tensor *x, rk_tensor *ids);

/* Whether each id is not skipped, with the rank of `y`; or NULL if none can be. */
rk_tensor *rki_kept_terms(rki_scope *scope, const rki_segment_attrs *attrs, const rk_tensor *y, rk_tensor *ids);

/* Zeroes the slices of `y` whose ids are skipped. */
rk_tensor *rki_zero_skipped(rki_scope *scope, const rki_segment_attrs *attrs, rk_tensor *y, rk_tensor *ids);

/* Divides each segment's slice of `x` by its number of ids, if it has any. */
rk_tensor *rki_divide_by_counts(rki_scope *scope, const rki_segment_attrs *attrs, rk_tensor *x, rk_tensor *ids);

/* What the std's gradient multiplies each deviation in a segment by. */
rk_tensor *rki_std_factors(rki_scope *scope, const rki_segment_attrs *attrs, rk_tensor *dout, rk_tensor *std,
                           rk_tensor *ids);

/* The gradient of `y`, whose elements a linear mode does not need. In the other modes it is one op, which has these
 * attributes and the first three inputs of rki_scatter_shares. */
rk_tensor *rki_segment_gradient(rki_scope *scope, const rki_segment_attrs *attrs, rk_tensor *dout, rk_tensor *y,
                                rk_tensor *ids);
