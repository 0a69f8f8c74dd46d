#include "graph/lazy_shares.h"

#include "graph/blocks.h"
#include "ops/dense/elementwise.h"
#include "ops/index/scatter_shares.h"
#include "ops/index/segment_argmax.h"
#include "ops/index/spans.h"
#include "ops/index/term_share.h"

#include <float.h>

/* Applies an op on segments to the call's ids, in that mode. */
static rk_tensor *summarise(rki_scope *scope, const rki_call *shares, const rki_op *op, rk_segment_mode mode,
                            rk_tensor *y) {
    rki_segment_attrs attrs = *(const rki_segment_attrs *)shares->attrs;
    attrs.mode = mode;
    rki_call call = *RKI_CALL(op, &attrs, y, shares->inputs[RKI_SHARES_IDS]);
    call.grouping = shares->grouping;
    const rk_tensor *meta = RKI_DO(scope, rki_apply_meta, &call);
    if (!meta)
        return NULL;
    const rki_spec spec = rki_spec_of(meta);
    return rki_reduce_in_blocks(scope, &call, &spec);
}

/* As rki_spread, but lazy. `segments` has the segment of each id, and `y` describes the terms. */
static rk_tensor *spread(rki_scope *scope, rki_factor segments, rk_tensor *x, const rki_spec *y) {
    if (scope->status)
        return NULL;
    rki_spec spec = *y;
    spec.dtype = x->dtype;
    segments.source = rki_contiguous(scope, x, x->dtype);
    return rki_new_lazy(scope, &spec, rki_span_skips(scope, segments), (rki_factor){0});
}

/* A dtype that holds each position exactly. That of the shares is compared fastest. */
static rk_dtype position_dtype(const rk_tensor *ids, const rki_spec *shares) {
    return ids->size <= (int64_t)1 << FLT_MANT_DIG ? shares->dtype : RK_FLOAT64;
}

/* Each term's position, with the rank of the terms. */
static rk_tensor *number_terms(rki_scope *scope, const rk_tensor *ids, const rki_spec *y) {
    int64_t shape[RK_MAX_NDIM];
    for (int axis = 0; axis < y->ndim; axis++)
        shape[axis] = axis < ids->ndim ? ids->shape[axis] : 1;
    rk_tensor *positions = rki_as(scope, rki_count_up(scope, y->backend, ids->size, 1), position_dtype(ids, y));
    return RKI_DO(scope, rk_reshape, positions, y->ndim, shape);
}

rk_tensor *rki_lazy_shares(rki_scope *scope, const rki_call *call, const rki_spec *spec) {
    const rki_segment_attrs *attrs = call->attrs;
    rk_tensor *ids = call->inputs[RKI_SHARES_IDS], *terms = call->inputs[RKI_SHARES_Y], *centres, *are_kept = NULL;
    rk_tensor *factors = rki_contiguous(scope, call->inputs[RKI_SHARES_DOUT], spec->dtype);
    if (rki_is_extreme(attrs->mode)) {
        centres = rki_as(scope, summarise(scope, call, rki_winners_op(attrs->mode), attrs->mode, terms),
                         position_dtype(ids, spec));
        terms = number_terms(scope, ids, spec);
    } else {
        const bool is_std = attrs->mode == RK_SEGMENT_STD;
        terms = rki_lazy_as(scope, spec, terms);
        centres = summarise(scope, call, &rki_segment_op, is_std ? RK_SEGMENT_MEAN : attrs->mode, terms);
        if (is_std)
            factors = rki_std_factors(scope, attrs, factors,
                                      summarise(scope, call, &rki_segment_op, attrs->mode, terms), ids);
        are_kept = scope->status ? NULL : rki_kept_terms(scope, attrs, terms, ids);
    }
    const rki_factor segments = scope->status ? (rki_factor){0} : rki_pick_rows(scope, &attrs->indexing, factors, ids);
    centres = spread(scope, segments, centres, spec);
    factors = spread(scope, segments, factors, spec);
    return rki_defer_call(scope, spec, RKI_CALL(&rki_term_share_op, &attrs->mode, terms, centres, factors, are_kept));
}
