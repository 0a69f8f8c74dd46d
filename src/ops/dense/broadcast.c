#include "ops/dense/broadcast.h"

#include "dispatch/apply.h"
#include "dispatch/operands.h"
#include "ops/dense/reduce_axes.h"
#include "ops/dense/views.h"

static void make_broadcast(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    int64_t strides[RK_MAX_NDIM];
    rki_broadcast_strides(call->inputs[0], spec->ndim, strides);
    results[0] = RKI_DO(scope, rki_tensor_view, call->inputs[0], spec, strides, 0);
}

rk_tensor *rki_broadcast_gradient(rki_scope *scope, const rki_backward *backward, int input) {
    return rki_sum_like(scope, backward->dout, backward->call.inputs[input]);
}

rk_tensor *rki_broadcast_like(rki_scope *scope, rk_tensor *x, rk_tensor *like) {
    static const rki_op op = {.name = "broadcast_like",
                              .inputs = {[0] = RKI_DIFFERENTIABLE, [1] = RKI_SHAPE_ONLY},
                              .check = rki_take_second_shape,
                              .make = make_broadcast,
                              .gradient = rki_broadcast_gradient,
                              .role = RKI_VIEWS,
                              .fusion = RKI_BROADCASTS};
    return RKI_EMIT(scope, &op, NULL, x, like);
}

unsigned rki_broadcast_axes(const rki_spec *part, const rki_spec *whole) {
    const int added = whole->ndim - part->ndim;
    unsigned mask = 0;
    for (int axis = 0; axis < whole->ndim; axis++)
        mask |= (unsigned)(axis < added || whole->shape[axis] != part->shape[axis - added]) << axis;
    return mask;
}

static void make_sum_like(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    rk_tensor *x = call->inputs[0];
    const rki_spec whole = rki_spec_of(x);
    const unsigned mask = rki_broadcast_axes(spec, &whole);
    if (!mask) {
        results[0] = RKI_DO(scope, rki_tensor_alias, x);
        return;
    }
    rk_tensor *sums = RKI_DO(scope, rki_tensor_new, call->op->name, spec);
    RKI_STEP(scope, rki_reduce_axes(scope, RK_REDUCE_SUM, x, mask, sums));
    results[0] = sums;
}

static rk_tensor *sum_like_gradient(rki_scope *scope, const rki_backward *backward, int input) {
    return rki_broadcast_like(scope, backward->dout, backward->call.inputs[input]);
}

rk_tensor *rki_sum_like(rki_scope *scope, rk_tensor *x, rk_tensor *like) {
    static const rki_op op = {.name = "sum_like",
                              .inputs = {[0] = RKI_DIFFERENTIABLE, [1] = RKI_SHAPE_ONLY},
                              .check = rki_take_second_shape,
                              .make = make_sum_like,
                              .gradient = sum_like_gradient,
                              .role = RKI_COMPUTES,
                              .fusion = RKI_SUMS_LIKE};
    return RKI_EMIT(scope, &op, NULL, x, like);
}
