/* top_k: an op finds the positions, and a gather, which brings its own gradient, takes the values. */
#include "dispatch/apply.h"
#include "dispatch/operands.h"
#include "rowkit/dense.h"

#include <inttypes.h>

typedef struct top_k_attrs {
    int64_t k, axis;
} top_k_attrs;

static rk_status check(const rki_call *call, rki_spec *spec) {
    const top_k_attrs *attrs = call->attrs;
    int axis;
    RKI_TRY(rki_resolve_axis("top_k", attrs->axis, spec->ndim, &axis));
    if (attrs->k < 0 || attrs->k > spec->shape[axis])
        return RKI_FAIL(RK_ERROR_VALUE, "top_k: k is %" PRId64 ", outside [0, %" PRId64 "] for axis %d of shape %s",
                        attrs->k, spec->shape[axis], axis, RKI_SHAPE_TEXT(spec));
    spec->shape[axis] = attrs->k;
    spec->dtype = RK_INT64;
    return RK_OK;
}

static rk_tensor *with_axis_last(rki_scope *scope, rk_tensor *x, int axis) {
    int64_t axes[RK_MAX_NDIM];
    for (int i = 0; i < x->ndim; i++)
        axes[i] = i == x->ndim - 1 ? axis : i < axis ? i : i + 1;
    return RKI_DO(scope, rk_transpose, x, x->ndim, axes);
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    const top_k_attrs *attrs = call->attrs;
    rk_tensor *x = call->inputs[0];
    if (results[0]->size == 0)
        return RK_OK;
    const int axis = (int)(attrs->axis < 0 ? attrs->axis + x->ndim : attrs->axis);
    rk_tensor *rows = rki_contiguous(scope, with_axis_last(scope, x, axis), x->dtype);
    rk_tensor *target = with_axis_last(scope, results[0], axis);
    rk_tensor *positions = target && rki_is_contiguous(target) ? target : rki_temporary(scope, target, RK_INT64);
    const rki_top_k_job job = {.dtype = x->dtype,
                               .count = x->size / x->shape[axis],
                               .length = x->shape[axis],
                               .k = attrs->k,
                               .data = rki_data(rows),
                               .positions = rki_data(positions)};
    RKI_STEP(scope, x->backend->top_k(&job));
    if (positions != target)
        RKI_STEP(scope, rki_copy(target, positions));
    return scope->status;
}

rk_status rk_top_k(rk_tensor *x, int64_t k, int64_t axis, rk_tensor **indices, rk_tensor **values) {
    static const rki_op op = {
        .name = "top_k", .attrs_bytes = sizeof(top_k_attrs), .role = RKI_COMPUTES, .check = check, .run = run};
    RKI_TRY(rki_require_result(op.name, values));
    const top_k_attrs attrs = {.k = k, .axis = axis};
    rk_tensor *positions;
    RKI_TRY(rki_apply(RKI_CALL(&op, &attrs, x), &positions));
    /* No position is out of bounds, and a GPU need not wait for a check of clipped ones. */
    const rk_gather_elements_options options = {.axis = axis, .bounds = RK_BOUNDS_CLIP};
    const rk_status status = rk_gather_elements(x, positions, &options, values);
    if (status == RK_OK && indices)
        *indices = positions;
    else
        rk_tensor_release(positions);
    return status;
}
