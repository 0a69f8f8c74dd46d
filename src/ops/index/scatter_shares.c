#include "ops/index/scatter_shares.h"

#include "ops/index/groups.h"
#include "ops/index/places.h"

enum { DOUT = RKI_SHARES_DOUT, IDS = RKI_SHARES_IDS, Y = RKI_SHARES_Y, X = RKI_SHARES_X };

typedef struct shares_attrs {
    rki_indexing indexing;
    rki_reduction reduction;
    bool is_for_x;
} shares_attrs;

rk_tensor *rki_route(rki_scope *scope, const rki_call *call, rki_reduction reduction, rk_tensor *x, bool is_for_x) {
    const rki_indexing *indexing = call->attrs;
    rk_tensor *y = call->inputs[Y];
    const rk_dtype type = rki_accumulator(y->dtype);
    rki_places places;
    rki_reduce_rows_job grouped = {0};
    RKI_STEP(scope, rki_open_places(scope, indexing, call->inputs[DOUT], call->inputs[IDS], &places));
    RKI_STEP(scope, rki_group_terms(scope, &places.reader, call->grouping, &grouped));
    rk_tensor *dx = (x ? rki_copy_of : rki_contiguous)(scope, call->inputs[DOUT], type),
              *dy = rki_temporary(scope, y, type);
    if (scope->status)
        return NULL;
    rki_route_job job = {.terms = grouped.terms,
                         .reduction = reduction,
                         .segment_rows = grouped.target_rows,
                         .out = dy->data,
                         .positions = grouped.terms.rows};
    rki_with_slab(scope, y, places.begin, places.end_in_slices, &job.terms.source);
    rki_with_slab(scope, dx, places.begin, places.end, &job.dout);
    rki_with_slab(scope, x, places.begin, places.end, &job.start);
    if (indexing->rule.bounds == RK_BOUNDS_SKIP)
        RKI_STEP(scope, rki_zero_new(dy));
    RKI_STEP(scope, dy->backend->route(&job));
    return is_for_x ? dx : dy;
}

static void make_shares(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)spec;
    const shares_attrs *attrs = call->attrs;
    results[0] = rki_route(scope, call, attrs->reduction, call->inputs[X], attrs->is_for_x);
}

rk_tensor *rki_scatter_shares(rki_scope *scope, const rki_indexing *indexing, rki_reduction reduction, rk_tensor *dout,
                              rk_tensor *ids, rk_tensor *y, rk_tensor *x, bool is_for_x) {
    static const rki_op op = {.name = "scatter_shares",
                              .attrs_bytes = sizeof(shares_attrs),
                              .inputs = {[DOUT] = RKI_DIFFERENTIABLE,
                                         [IDS] = RKI_GROUPED,
                                         [Y] = RKI_DIFFERENTIABLE,
                                         [X] = RKI_OPTIONAL | RKI_DIFFERENTIABLE},
                              .make = make_shares};
    const shares_attrs attrs = {.indexing = *indexing, .reduction = reduction, .is_for_x = is_for_x};
    return RKI_EMIT(scope, &op, &attrs, dout, ids, y, x);
}
