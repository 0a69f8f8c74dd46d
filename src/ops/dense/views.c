#include "ops/dense/views.h"

#include "dispatch/operands.h"

#include <string.h>

typedef struct axes_attrs {
    int count;
    int64_t values[RK_MAX_NDIM];
} axes_attrs;

static rk_status make_axes(const char *name, int count, const int64_t *values, axes_attrs *attrs) {
    RKI_TRY(rki_check_ndim(name, count));
    if (count > 0 && !values)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: the shape is NULL", name);
    *attrs = (axes_attrs){.count = count};
    for (int i = 0; i < count; i++)
        attrs->values[i] = values[i];
    return RK_OK;
}

static rk_tensor *pass_through(rki_scope *scope, const rki_backward *backward, int input) {
    (void)scope, (void)input;
    return backward->dout;
}

/* ---- Reshaping ---- */

static rk_status check_reshape(const rki_call *call, rki_spec *spec) {
    const axes_attrs *asked = call->attrs;
    const rk_tensor *x = call->inputs[0];
    int unknown = -1;
    spec->ndim = asked->count;
    for (int axis = 0; axis < asked->count; axis++) {
        unknown = unknown < 0 && asked->values[axis] == -1 ? axis : unknown;
        spec->shape[axis] = axis == unknown ? 1 : asked->values[axis];
    }
    if (rki_check_spec("reshape", spec) == RK_OK) {
        const int64_t known = rki_product(spec->shape, 0, spec->ndim);
        if (unknown < 0 ? known == x->size : known > 0 && x->size % known == 0) {
            if (unknown >= 0)
                spec->shape[unknown] = x->size / known;
            return RK_OK;
        }
    }
    return RKI_FAIL(RK_ERROR_VALUE, "reshape: cannot give a tensor of shape %s the shape %s", RKI_SHAPE_TEXT(x),
                    rki_shape_text(asked->count, asked->values).text);
}

/* Whether `spec` only adds or removes axes of length 1. If so, a view always exists, and this sets its strides. */
static bool keeps_long_axes(const rk_tensor *x, const rki_spec *spec, int64_t *strides) {
    int own = 0;
    for (int axis = 0; axis < spec->ndim; axis++) {
        strides[axis] = 0;
        if (spec->shape[axis] == 1)
            continue;
        while (own < x->ndim && x->shape[own] == 1)
            own++;
        if (own == x->ndim || x->shape[own] != spec->shape[axis])
            return false;
        strides[axis] = x->strides[own++];
    }
    return true;
}

static void make_reshaped(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    rk_tensor *x = call->inputs[0];
    int64_t strides[RK_MAX_NDIM];
    if (!rki_is_contiguous(x) && keeps_long_axes(x, spec, strides)) {
        results[0] = RKI_DO(scope, rki_tensor_view, x, spec, strides, 0);
        return;
    }
    x = rki_contiguous(scope, x, x->dtype);
    results[0] = RKI_DO(scope, rki_tensor_view, x, spec, NULL, 0);
}

static rk_tensor *reshape_gradient(rki_scope *scope, const rki_backward *backward, int input) {
    return rki_reshape_like(scope, backward->dout, backward->call.inputs[input]);
}

rk_status rk_reshape(rk_tensor *x, int ndim, const int64_t *shape, rk_tensor **result) {
    static const rki_op op = {.name = "reshape",
                              .attrs_bytes = sizeof(axes_attrs),
                              .inputs = {[0] = RKI_DIFFERENTIABLE},
                              .check = check_reshape,
                              .make = make_reshaped,
                              .gradient = reshape_gradient,
                              .role = RKI_COMPUTES};
    axes_attrs attrs;
    RKI_TRY(make_axes(op.name, ndim, shape, &attrs));
    return rki_apply(RKI_CALL(&op, &attrs, x), result);
}

rk_status rki_take_second_shape(const rki_call *call, rki_spec *spec) {
    spec->ndim = call->inputs[1]->ndim;
    memcpy(spec->shape, call->inputs[1]->shape, sizeof spec->shape);
    return RK_OK;
}

rk_tensor *rki_reshape_like(rki_scope *scope, rk_tensor *x, rk_tensor *like) {
    static const rki_op op = {.name = "reshape_like",
                              .inputs = {[0] = RKI_DIFFERENTIABLE, [1] = RKI_SHAPE_ONLY},
                              .check = rki_take_second_shape,
                              .make = make_reshaped,
                              .gradient = reshape_gradient,
                              .role = RKI_COMPUTES};
    return RKI_EMIT(scope, &op, NULL, x, like);
}

static rk_status check_merge(const rki_call *call, rki_spec *spec) {
    const int count = *(const int *)call->attrs;
    const rk_tensor *x = call->inputs[0];
    spec->ndim = x->ndim - count + 1;
    spec->shape[0] = rki_product(x->shape, 0, count);
    for (int axis = 1; axis < spec->ndim; axis++)
        spec->shape[axis] = x->shape[axis + count - 1];
    return RK_OK;
}

rk_tensor *rki_merge_leading(rki_scope *scope, rk_tensor *x, int count) {
    static const rki_op op = {.name = "merge_axes",
                              .attrs_bytes = sizeof count,
                              .inputs = {[0] = RKI_DIFFERENTIABLE},
                              .check = check_merge,
                              .make = make_reshaped,
                              .gradient = reshape_gradient,
                              .role = RKI_COMPUTES};
    return count == 1 ? x : RKI_EMIT(scope, &op, &count, x);
}

/* ---- Transposing ---- */

static void make_transposed(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    const axes_attrs *axes = call->attrs;
    const rk_tensor *x = call->inputs[0];
    rki_spec transposed = *spec;
    int64_t strides[RK_MAX_NDIM];
    for (int axis = 0; axis < x->ndim; axis++) {
        transposed.shape[axis] = x->shape[axes->values[axis]];
        strides[axis] = x->strides[axes->values[axis]];
    }
    results[0] = RKI_DO(scope, rki_tensor_view, x, &transposed, strides, 0);
}

static rk_tensor *transpose_gradient(rki_scope *scope, const rki_backward *backward, int input) {
    (void)input;
    const axes_attrs *axes = backward->call.attrs;
    int64_t inverse[RK_MAX_NDIM] = {0};
    for (int axis = 0; axis < axes->count; axis++)
        inverse[axes->values[axis]] = axis;
    return RKI_DO(scope, rk_transpose, backward->dout, axes->count, inverse);
}

rk_status rk_transpose(rk_tensor *x, int num_axes, const int64_t *axes, rk_tensor **result) {
    static const rki_op op = {.name = "transpose",
                              .attrs_bytes = sizeof(axes_attrs),
                              .inputs = {[0] = RKI_DIFFERENTIABLE},
                              .make = make_transposed,
                              .gradient = transpose_gradient,
                              .role = RKI_VIEWS};
    RKI_TRY(rki_require(op.name, x));
    if (axes && num_axes != x->ndim)
        return RKI_FAIL(RK_ERROR_VALUE, "transpose: %d axes were given for rank %d", num_axes, x->ndim);
    axes_attrs attrs = {.count = x->ndim};
    unsigned seen = 0;
    for (int i = 0, axis; i < x->ndim; i++) {
        RKI_TRY(rki_resolve_axis(op.name, axes ? axes[i] : -1 - i, x->ndim, &axis));
        if (seen >> axis & 1)
            return RKI_FAIL(RK_ERROR_VALUE, "transpose: axis %d is repeated", axis);
        seen |= 1u << axis;
        attrs.values[i] = axis;
    }
    return rki_apply(RKI_CALL(&op, &attrs, x), result);
}

/* ---- The same shape ---- */

/* The result has a lineage of its own, so that no tape takes it for a view of its input. */
static void make_detached(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)spec;
    if ((results[0] = RKI_DO(scope, rki_tensor_alias, call->inputs[0])))
        results[0]->lineage = results[0]->id;
}

rk_status rk_stop_gradient(rk_tensor *x, rk_tensor **result) {
    static const rki_op op = {.name = "stop_gradient", .inputs = {RKI_KEYED}, .make = make_detached, .role = RKI_VIEWS};
    return rki_apply(RKI_CALL(&op, NULL, x), result);
}

void rki_make_meta(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)call;
    rki_spec meta = *spec;
    meta.dtype = RK_UINT8;
    results[0] = RKI_DO(scope, rki_tensor_meta, "meta", &meta);
}

rk_tensor *rki_meta_like(rki_scope *scope, rk_tensor *x) {
    static const rki_op op = {.name = "meta",
                              .flags = RKI_REFUSES_NOTHING,
                              .inputs = {[0] = RKI_SHAPE_ONLY | RKI_KEYED},
                              .make = rki_make_meta,
                              .role = RKI_MAKES_META};
    return RKI_EMIT(scope, &op, NULL, x);
}

static void make_owned(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)spec;
    rk_tensor *x = call->inputs[0];
    const bool is_private =
        x->references == 1 && x->storage->references == 1 && x->storage->block.data && !x->read_only;
    results[0] =
        is_private && rki_is_contiguous(x) ? RKI_DO(scope, rki_tensor_alias, x) : rki_copy_of(scope, x, x->dtype);
}

rk_status rki_own(rk_tensor *x, rk_tensor **result) {
    static const rki_op op = {.name = "own",
                              .inputs = {[0] = RKI_DIFFERENTIABLE},
                              .make = make_owned,
                              .gradient = pass_through,
                              .flags = RKI_REFUSES_NOTHING,
                              .role = RKI_OWNS};
    return rki_apply(RKI_CALL(&op, NULL, x), result);
}

static rk_status check_same_shape(const rki_call *call, rki_spec *spec) {
    if (!RKI_SAME_SHAPE(spec, call->inputs[1]))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %s and %s", *(const char *const *)call->attrs, RKI_SHAPE_TEXT(spec),
                        RKI_SHAPE_TEXT(call->inputs[1]));
    return RK_OK;
}

rk_status rki_check_same_shape(const char *problem, rk_tensor *a, rk_tensor *b) {
    static const rki_op op = {.name = "check_same_shape",
                              .attrs_bytes = sizeof problem,
                              .flags = RKI_ANY_DEVICES,
                              .inputs = {RKI_KEYED, RKI_KEYED},
                              .count_results = rki_no_results,
                              .check = check_same_shape};
    return rki_apply(RKI_CALL(&op, &problem, a, b), NULL);
}

/* ---- Row tensors ---- */

rk_tensor *rki_assemble_rows(rki_scope *scope, rk_tensor *indices, rk_tensor *values, rk_tensor *meta,
                             rk_tensor *live_count) {
    rk_tensor *const parts[] = {indices, values, meta, live_count};
    return RKI_DO(scope, rki_tensor_from_parts, parts);
}

rk_tensor *rki_with_values(rki_scope *scope, rk_tensor *rows, rk_tensor *values) {
    if (values)
        RKI_STEP(scope, rki_check_same_device("RowTensor", rows, values));
    return rki_assemble_rows(scope, rows->parts[RKI_INDICES], values, rows->parts[RKI_META],
                             rows->parts[RKI_LIVE_COUNT]);
}
