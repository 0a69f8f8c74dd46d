/* sum, mean, max and argmax, and log_softmax, which is made of them.
 *
 * The order of a sum depends on the shape alone. If the reduced axes are adjacent and a longer axis follows them, it is
 * that of sums by id. Otherwise they are moved to the end, and it is reduce_flat's. Axes of length 1 do not count. */
#include "dispatch/operands.h"
#include "ops/dense/compose.h"

typedef struct reduce_attrs {
    rk_reduce_op op;
    unsigned mask; /* of the reduced axes */
    bool keepdims;
    bool allow_empty; /* the maximum of nothing is then 0 */
} reduce_attrs;

/* How to see a tensor as [outer, length, inner], with `length` reduced. */
typedef struct arrangement {
    int64_t outer, length, inner;
    int64_t axes[RK_MAX_NDIM]; /* the transposition that comes first */
} arrangement;

static arrangement arrange(const rk_tensor *x, unsigned mask, bool must_be_flat) {
    arrangement a = {1, 1, 1, {0}};
    for (int axis = 0; axis < x->ndim; axis++) {
        a.axes[axis] = axis;
        if (mask >> axis & 1) {
            must_be_flat |= a.inner != 1 && x->shape[axis] != 1;
            a.length *= x->shape[axis];
        } else {
            *(a.length == 1 ? &a.outer : &a.inner) *= x->shape[axis];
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
    return (rki_terms){.segments = {a->outer, a->outer * a->length, NULL, NULL},
                       .source = rki_matrix(rki_data(source), dtype, a->outer * a->length, a->inner)};
}

static rk_status reduce_into(rki_scope *scope, rk_reduce_op op, rk_tensor *x, unsigned mask, rk_tensor *result) {
    if (result->size == 0)
        return RK_OK;
    const arrangement a = arrange(x, mask, op == RK_REDUCE_ARGMAX);
    const rk_dtype terms_type = op == RK_REDUCE_ARGMAX ? x->dtype : result->dtype;
    const rk_dtype type = a.inner == 1 ? rki_compute_type(terms_type) : rki_accumulator(terms_type);
    const bool is_direct = op == RK_REDUCE_ARGMAX || type == result->dtype;
    rk_tensor *reduced = is_direct ? result : rki_temporary(scope, result, type);
    rk_tensor *source = arranged(scope, x, &a, a.inner == 1 ? type : terms_type);
    if (a.inner == 1) {
        const rki_flat_op flat = op == RK_REDUCE_ARGMAX ? RKI_FLAT_ARGMAX
                                 : op == RK_REDUCE_MAX  ? RKI_FLAT_MAX
                                                        : RKI_FLAT_SUM;
        const rki_reduce_flat_job job = {flat, type, a.outer, a.length, rki_data(source), rki_data(reduced)};
        RKI_STEP(scope, x->backend->reduce_flat(&job));
    } else {
        rki_reduce_rows_job job = {terms_of(&a, source, terms_type),
                                   op == RK_REDUCE_MAX ? RKI_REDUCE_MAX : RKI_REDUCE_SUM,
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

static rk_status check(const rki_call *call, rki_spec *spec) {
    const reduce_attrs *attrs = call->attrs;
    const rk_tensor *x = call->inputs[0];
    spec->ndim = 0;
    for (int axis = 0; axis < x->ndim; axis++) {
        const bool is_reduced = attrs->mask >> axis & 1;
        if (is_reduced && x->shape[axis] == 0 && attrs->op >= RK_REDUCE_MAX && !attrs->allow_empty)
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
    return reduce_into(scope, attrs->op, call->inputs[0], attrs->mask, results[0]);
}

static rki_linking link(const rki_call *call, const rk_tensor *result) {
    const reduce_attrs *attrs = call->attrs;
    const rk_tensor *x = call->inputs[0];
    const bool is_trailing = attrs->mask + (attrs->mask & -attrs->mask) == 1u << x->ndim;
    const bool fits = is_trailing && rki_is_float(x->dtype) && result->dtype == rki_compute_type(x->dtype);
    return (rki_linking){fits ? x->dtype : 0, .sums = true, .averages = attrs->op == RK_REDUCE_MEAN};
}

/* ---- Gradients ---- */

/* How many elements of input 0 go into each result. */
static void make_count(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    const int64_t count = arrange(call->inputs[0], *(const unsigned *)call->attrs, false).length;
    results[0] = RKI_DO(scope, rk_scalar_int, count, rki_accumulator(rki_float_or_default(spec->dtype)));
}

static rk_status run_max_backward(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *x = call->inputs[0];
    const arrangement a = arrange(x, *(const unsigned *)call->attrs, false);
    const rk_dtype type = rki_accumulator(x->dtype);
    rk_tensor *target = RKI_DO(scope, rk_transpose, results[0], x->ndim, a.axes),
              *shares = rki_temporary(scope, target, type);
    const rki_route_job job = {
        terms_of(&a, arranged(scope, x, &a, x->dtype), x->dtype), RKI_REDUCE_MAX,
        rki_matrix(rki_data(rki_contiguous(scope, call->inputs[1], type)), type, a.outer, a.inner),
        .out = rki_data(shares)};
    RKI_STEP(scope, x->backend->route(&job));
    RKI_STEP(scope, rki_copy(target, shares));
    return scope->status;
}

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    static const rki_op count_op = {
        .name = "count", .attrs_bytes = sizeof(unsigned), .inputs = {[0] = RKI_SHAPE_ONLY}, .make = make_count};
    static const rki_op max_backward_op = {.name = "max_backward",
                                           .attrs_bytes = sizeof(unsigned),
                                           .inputs = {[1] = RKI_DIFFERENTIABLE},
                                           .run = run_max_backward};
    const reduce_attrs *attrs = backward->call.attrs;
    rk_tensor *x = backward->call.inputs[input], *dout = backward->dout;
    if (attrs->op == RK_REDUCE_MAX)
        return RKI_EMIT(scope, &max_backward_op, &attrs->mask, rki_saved(scope, backward, input), dout);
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

static const rki_op ops[] = {
    [RK_REDUCE_SUM] = {.name = "sum",
                       .attrs_bytes = sizeof(reduce_attrs),
                       .inputs = {[0] = RKI_DIFFERENTIABLE},
                       .check = check,
                       .run = run,
                       .gradient = gradient,
                       .role = RKI_COMPUTES,
                       .link = link},
    [RK_REDUCE_MEAN] = {.name = "mean",
                        .attrs_bytes = sizeof(reduce_attrs),
                        .inputs = {[0] = RKI_DIFFERENTIABLE},
                        .check = check,
                        .run = run,
                        .gradient = gradient,
                        .role = RKI_COMPUTES,
                        .link = link},
    [RK_REDUCE_MAX] = {.name = "max",
                       .attrs_bytes = sizeof(reduce_attrs),
                       .inputs = {[0] = RKI_DIFFERENTIABLE},
                       .check = check,
                       .run = run,
                       .gradient = gradient,
                       .saves = saves_input,
                       .role = RKI_COMPUTES},
    [RK_REDUCE_ARGMAX] =
        {.name = "argmax", .attrs_bytes = sizeof(reduce_attrs), .check = check, .run = run, .role = RKI_COMPUTES},
};

static rk_tensor *reduce(rki_scope *scope, reduce_attrs attrs, rk_tensor *x) {
    return RKI_EMIT(scope, &ops[attrs.op], &attrs, x);
}

rk_tensor *rki_sum_axes(rki_scope *scope, rk_tensor *x, unsigned mask) {
    return mask ? reduce(scope, (reduce_attrs){.op = RK_REDUCE_SUM, .mask = mask}, x) : x;
}

static void make_sum_like(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    rk_tensor *x = call->inputs[0];
    const int added = x->ndim - spec->ndim;
    unsigned mask = 0;
    for (int axis = 0; axis < x->ndim; axis++)
        mask |= (unsigned)(axis < added || x->shape[axis] != spec->shape[axis - added]) << axis;
    if (!mask) {
        results[0] = RKI_DO(scope, rki_tensor_alias, x);
        return;
    }
    rk_tensor *sums = RKI_DO(scope, rki_tensor_new, call->op->name, spec);
    RKI_STEP(scope, reduce_into(scope, RK_REDUCE_SUM, x, mask, sums));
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
                              .role = RKI_COMPUTES};
    return RKI_EMIT(scope, &op, NULL, x, like);
}

/* ---- The public functions ---- */

rk_status rk_reduce(rk_reduce_op op, rk_tensor *x, const rk_reduce_options *options, rk_tensor **result) {
    static const rk_reduce_options defaults;
    options = options ? options : &defaults;
    if ((unsigned)op > RK_REDUCE_ARGMAX)
        return RKI_FAIL(RK_ERROR_VALUE, "reduce: %d is not an op", (int)op);
    const char *name = ops[op].name;
    RKI_TRY(RKI_CHECK_RESERVED(name, options));
    RKI_TRY(rki_require(name, x));
    if (options->num_axes < 0)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: num_axes is negative", name);
    reduce_attrs attrs = {op, options->axes ? 0 : (1u << x->ndim) - 1, options->keepdims, false};
    for (int i = 0, axis; options->axes && i < options->num_axes; i++) {
        RKI_TRY(rki_resolve_axis(name, options->axes[i], x->ndim, &axis));
        if (attrs.mask >> axis & 1)
            return RKI_FAIL(RK_ERROR_VALUE, "%s: axis %d is repeated", name, axis);
        attrs.mask |= 1u << axis;
    }
    return rki_apply(RKI_CALL(&ops[op], &attrs, x), result);
}

rk_status rk_log_softmax(rk_tensor *x, int64_t axis, rk_tensor **result) {
    int resolved;
    RKI_TRY(rki_require_dense("log_softmax", x));
    RKI_TRY(rki_resolve_axis("log_softmax", axis, x->ndim, &resolved));
    const rk_dtype dtype = rki_float_or_default(x->dtype);
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    rk_tensor *wide = rki_as(s, x, rki_accumulator(dtype));
    rk_tensor *largest =
        reduce(s, (reduce_attrs){RK_REDUCE_MAX, 1u << resolved, true, true}, RKI_DO(s, rk_stop_gradient, wide));
    rk_tensor *shifted = rki_minus(s, wide, largest);
    rk_tensor *total =
        reduce(s, (reduce_attrs){RK_REDUCE_SUM, 1u << resolved, true, false}, rki_unary(s, RK_EXP, shifted));
    return rki_scope_return(s, rki_as(s, rki_minus(s, shifted, rki_unary(s, RK_LOG, total)), dtype), result);
}
