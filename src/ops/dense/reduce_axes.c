#include "ops/dense/reduce_axes.h"

#include "dispatch/operands.h"

/* How to see a tensor as [outer, length, inner], with `length` reduced. */
typedef struct arrangement {
    int64_t outer, length, inner;
    int64_t axes[RK_MAX_NDIM]; /* the transposition that comes first */
} arrangement;

static arrangement arrange(const rk_tensor *x, unsigned mask, bool must_be_flat) {
    arrangement a = {.outer = 1, .length = 1, .inner = 1};
    for (int axis = 0; axis < x->ndim; axis++) {
        a.axes[axis] = axis;
        if (mask >> axis & 1) {
            must_be_flat |= a.inner != 1 && x->shape[axis] != 1;
            a.length *= x->shape[axis];
        } else if (a.length == 1) {
            a.outer *= x->shape[axis];
        } else {
            a.inner *= x->shape[axis];
        }
    }
    if (must_be_flat) {
        a.outer *= a.inner;
        a.inner = 1;
        int placed = 0;
        for (unsigned is_reduced = 0; is_reduced <= 1; is_reduced++)
            for (int axis = 0; axis < x->ndim; axis++)
                if ((mask >> axis & 1) == is_reduced)
                    a.axes[placed++] = axis;
    }
    return a;
}

static rk_tensor *arranged(rki_scope *scope, rk_tensor *x, const arrangement *a, rk_dtype dtype) {
    return rki_contiguous(scope, RKI_DO(scope, rk_transpose, x, x->ndim, a->axes), dtype);
}

static rki_terms terms_of(const arrangement *a, rk_tensor *source, rk_dtype dtype) {
    return (rki_terms){.segments = {.count = a->outer, .num_terms = a->outer * a->length},
                       .source = rki_matrix(rki_data(source), dtype, a->outer * a->length, a->inner)};
}

static rki_reduction reduction_for(rk_reduce_op op) {
    return op == RK_REDUCE_MAX ? RKI_REDUCE_MAX : op == RK_REDUCE_MIN ? RKI_REDUCE_MIN : RKI_REDUCE_SUM;
}

static rki_flat_op flat_op_for(rk_reduce_op op) {
    switch (op) {
    case RK_REDUCE_MAX: return RKI_FLAT_MAX;
    case RK_REDUCE_MIN: return RKI_FLAT_MIN;
    case RK_REDUCE_ARGMAX: return RKI_FLAT_ARGMAX;
    default: return RKI_FLAT_SUM;
    }
}

rk_status rki_reduce_axes(rki_scope *scope, rk_reduce_op op, rk_tensor *x, unsigned mask, rk_tensor *result) {
    if (result->size == 0)
        return RK_OK;
    const arrangement a = arrange(x, mask, op == RK_REDUCE_ARGMAX);
    const rk_dtype terms_type = op == RK_REDUCE_ARGMAX ? x->dtype : result->dtype;
    const rk_dtype type = a.inner == 1 ? rki_compute_type(terms_type) : rki_accumulator(terms_type);
    const bool is_direct = op == RK_REDUCE_ARGMAX || type == result->dtype;
    rk_tensor *reduced = is_direct ? result : rki_temporary(scope, result, type);
    rk_tensor *source = arranged(scope, x, &a, a.inner == 1 ? type : terms_type);
    if (a.inner == 1) {
        const rki_reduce_flat_job job = {.op = flat_op_for(op),
                                         .dtype = type,
                                         .count = a.outer,
                                         .length = a.length,
                                         .data = rki_data(source),
                                         .out = rki_data(reduced)};
        RKI_STEP(scope, x->backend->reduce_flat(&job));
    } else {
        rki_reduce_rows_job job = {.terms = terms_of(&a, source, terms_type),
                                   .reduction = reduction_for(op),
                                   .target = rki_matrix(rki_data(reduced), type, a.outer, a.inner)};
        RKI_STEP(scope, rki_reduce_rows(scope, x->backend, &job));
    }
    if (op == RK_REDUCE_MEAN) {
        rk_tensor *operands[] = {reduced, RKI_DO(scope, rk_scalar_int, a.length, type)};
        RKI_STEP(scope, rki_map_into(result, RKI_MAP_DIVIDE, type, 0, operands, 2));
    } else if (!is_direct) {
        RKI_STEP(scope, rki_copy(result, reduced));
    }
    return scope->status;
}

rk_status rki_route_to_extremes(rki_scope *scope, rk_reduce_op op, rk_tensor *x, unsigned mask, rk_tensor *dout,
                                rk_tensor *dx) {
    const arrangement a = arrange(x, mask, false);
    const rk_dtype type = rki_accumulator(x->dtype);
    rk_tensor *target = RKI_DO(scope, rk_transpose, dx, x->ndim, a.axes), *shares = rki_temporary(scope, target, type);
    const rki_route_job job = {.terms = terms_of(&a, arranged(scope, x, &a, x->dtype), x->dtype),
                               .reduction = reduction_for(op),
                               .dout = rki_matrix(rki_data(rki_contiguous(scope, dout, type)), type, a.outer, a.inner),
                               .out = rki_data(shares)};
    RKI_STEP(scope, x->backend->route(&job));
    RKI_STEP(scope, rki_copy(target, shares));
    return scope->status;
}
