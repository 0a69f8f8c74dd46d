#include "ops/dense/reduce.h"

#include "dispatch/apply.h"
#include "dispatch/operands.h"
#include "ops/dense/broadcast.h"
#include "ops/dense/elementwise.h"
#include "ops/dense/reduce_axes.h"
#include "ops/dense/slice.h"

typedef struct reduce_attrs {
    unsigned mask; /* of the reduced axes */
    rk_reduce_op op;
    bool keepdims;
    bool allow_empty; /* the maximum of nothing is then 0 */
} reduce_attrs;

static rk_status check(const rki_call *call, rki_spec *spec) {
    const reduce_attrs *attrs = call->attrs;
    const rk_tensor *x = call->inputs[0];
    const bool needs_elements = attrs->op != RK_REDUCE_SUM && attrs->op != RK_REDUCE_MEAN && !attrs->allow_empty;
    spec->ndim = 0;
    for (int axis = 0; axis < x->ndim; axis++) {
        const bool is_reduced = attrs->mask >> axis & 1;
        if (is_reduced && x->shape[axis] == 0 && needs_elements)
            return RKI_FAIL(RK_ERROR_VALUE, "%s: axis %d of shape %s is empty", call->op->name, axis,
                            RKI_SHAPE_TEXT(x));
        if (!is_reduced || attrs->keepdims)
            spec->shape[spec->ndim++] = is_reduced ? 1 : x->shape[axis];
    }
    if (attrs->op == RK_REDUCE_MEAN)
        spec->dtype = rki_float_or_default(x->dtype);
    else if (attrs->op == RK_REDUCE_ARGMAX || (attrs->op == RK_REDUCE_SUM && x->dtype == RK_BOOL))
        spec->dtype = RK_INT64;
    return RK_OK;
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    const reduce_attrs *attrs = call->attrs;
    return rki_reduce_axes(scope, attrs->op, call->inputs[0], attrs->mask, results[0]);
}

static rki_linking link(const rki_call *call, const rk_tensor *result) {
    const reduce_attrs *attrs = call->attrs;
    const rk_tensor *x = call->inputs[0];
    /* Adding its lowest bit to a run of set bits carries past the last axis only if the run ends there. */
    const bool is_trailing = attrs->mask + (attrs->mask & -attrs->mask) == 1u << x->ndim;
    const bool fits = is_trailing && rki_is_float(x->dtype) && result->dtype == rki_compute_type(x->dtype);
    return (rki_linking){.compute = fits ? x->dtype : 0, .sums = true, .averages = attrs->op == RK_REDUCE_MEAN};
}

/* ---- Gradients ---- */

/* Counts the elements of input 0 that go into each element of the result. */
static void make_count(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    const unsigned mask = *(const unsigned *)call->attrs;
    int64_t count = 1;
    for (int axis = 0; axis < spec->ndim; axis++)
        count *= mask >> axis & 1 ? spec->shape[axis] : 1;
    results[0] = RKI_DO(scope, rk_scalar_int, count, rki_accumulator(rki_float_or_default(spec->dtype)));
}

static rk_status run_routing(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    const reduce_attrs *attrs = call->attrs;
    return rki_route_to_extremes(scope, attrs->op, call->inputs[0], attrs->mask, call->inputs[1], results[0]);
}

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    static const rki_op count_op = {
        .name = "count", .attrs_bytes = sizeof(unsigned), .inputs = {[0] = RKI_SHAPE_ONLY}, .make = make_count};
    static const rki_op max_backward_op = {.name = "max_backward",
                                           .attrs_bytes = sizeof(reduce_attrs),
                                           .inputs = {[1] = RKI_DIFFERENTIABLE},
                                           .run = run_routing};
    static const rki_op min_backward_op = {.name = "min_backward",
                                           .attrs_bytes = sizeof(reduce_attrs),
                                           .inputs = {[1] = RKI_DIFFERENTIABLE},
                                           .run = run_routing};
    const reduce_attrs *attrs = backward->call.attrs;
    rk_tensor *x = backward->call.inputs[input], *dout = backward->dout;
    if (attrs->op == RK_REDUCE_MAX || attrs->op == RK_REDUCE_MIN) {
        const rki_op *op = attrs->op == RK_REDUCE_MAX ? &max_backward_op : &min_backward_op;
        return RKI_EMIT(scope, op, attrs, rki_saved(scope, backward, input), dout);
    }
    if (attrs->op == RK_REDUCE_MEAN)
        dout =
            rki_as(scope, rki_binary(scope, RK_DIVIDE, dout, RKI_EMIT(scope, &count_op, &attrs->mask, x)), dout->dtype);
    const bool broadcasts = attrs->keepdims || backward->results[0]->ndim == 0;
    return rki_broadcast_like(scope, broadcasts ? dout : rki_insert_axes(scope, dout, attrs->mask), x);
}

static bool saves_input(const rki_call *call, int input, int saved) {
    (void)call;
    return saved == input;
}

#define REDUCE_OP(op_name)                                                                                             \
    .name = (op_name), .attrs_bytes = sizeof(reduce_attrs), .role = RKI_COMPUTES, .check = check, .run = run

static const rki_op ops[] = {
    [RK_REDUCE_SUM] = {REDUCE_OP("sum"), .fusion = RKI_SUMS, .inputs = {RKI_DIFFERENTIABLE}, .gradient = gradient,
                       .link = link},
    [RK_REDUCE_MEAN] = {REDUCE_OP("mean"), .fusion = RKI_SUMS, .inputs = {RKI_DIFFERENTIABLE}, .gradient = gradient,
                        .link = link},
    [RK_REDUCE_MAX] = {REDUCE_OP("max"), .inputs = {RKI_DIFFERENTIABLE}, .gradient = gradient, .saves = saves_input},
    [RK_REDUCE_ARGMAX] = {REDUCE_OP("argmax")},
    [RK_REDUCE_MIN] = {REDUCE_OP("min"), .inputs = {RKI_DIFFERENTIABLE}, .gradient = gradient, .saves = saves_input},
};

bool rki_is_mean(const rki_op *op) {
    return op == &ops[RK_REDUCE_MEAN];
}

static rk_tensor *reduce(rki_scope *scope, reduce_attrs attrs, rk_tensor *x) {
    return RKI_EMIT(scope, &ops[attrs.op], &attrs, x);
}

rk_tensor *rki_sum_axes(rki_scope *scope, rk_tensor *x, unsigned mask) {
    return mask ? reduce(scope, (reduce_attrs){.op = RK_REDUCE_SUM, .mask = mask}, x) : x;
}

/* ---- The public functions ---- */

rk_status rk_reduce(rk_reduce_op op, rk_tensor *x, const rk_reduce_options *options, rk_tensor **result) {
    if ((unsigned)op > RK_REDUCE_MIN)
        return RKI_FAIL(RK_ERROR_VALUE, "reduce: %d is not an op", (int)op);
    const char *name = ops[op].name;
    RKI_READ_OPTIONS(name, options);
    RKI_TRY(rki_require(name, x));
    if (options->num_axes < 0)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: num_axes is negative", name);
    reduce_attrs attrs = {.op = op, .mask = options->axes ? 0 : (1u << x->ndim) - 1, .keepdims = options->keepdims};
    for (int i = 0, axis; options->axes && i < options->num_axes; i++) {
        RKI_TRY(rki_resolve_axis(name, options->axes[i], x->ndim, &axis));
        if (attrs.mask >> axis & 1)
            return RKI_FAIL(RK_ERROR_VALUE, "%s: axis %d is repeated", name, axis);
        attrs.mask |= 1u << axis;
    }
    return rki_apply(RKI_CALL(&ops[op], &attrs, x), result);
}

static rk_status softmax(bool gives_logs, rk_tensor *x, int64_t axis, rk_tensor **result) {
    const char *name = gives_logs ? "log_softmax" : "softmax";
    int resolved;
    RKI_TRY(rki_require_dense(name, x));
    RKI_TRY(rki_resolve_axis(name, axis, x->ndim, &resolved));
    const rk_dtype dtype = rki_float_or_default(x->dtype);
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    rk_tensor *wide = rki_as(s, x, rki_accumulator(dtype));
    reduce_attrs along = {.op = RK_REDUCE_MAX, .mask = 1u << resolved, .keepdims = true, .allow_empty = true};
    rk_tensor *largest = reduce(s, along, RKI_DO(s, rk_stop_gradient, wide));
    rk_tensor *shifted = rki_minus(s, wide, largest);
    along.op = RK_REDUCE_SUM;
    rk_tensor *powers = rki_unary(s, RK_EXP, shifted), *total = reduce(s, along, powers);
    rk_tensor *shares =
        gives_logs ? rki_minus(s, shifted, rki_unary(s, RK_LOG, total)) : rki_binary(s, RK_DIVIDE, powers, total);
    return rki_scope_return(s, rki_as(s, shares, dtype), result);
}

rk_status rk_softmax(rk_tensor *x, int64_t axis, rk_tensor **result) {
    return softmax(false, x, axis, result);
}

rk_status rk_log_softmax(rk_tensor *x, int64_t axis, rk_tensor **result) {
    return softmax(true, x, axis, result);
}
