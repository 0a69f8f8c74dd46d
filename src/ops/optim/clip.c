/* clip_by_global_norm. It keeps a row tensor's rows as they are, so no size depends on the data. */
#include "core/number.h"
#include "ops/dense/elementwise.h"
#include "ops/dense/views.h"
#include "ops/index/groups.h"
#include "ops/index/ids.h"
#include "ops/index/live_count.h"

#define NAME "clip_by_global_norm"

/* The inputs of squared_norm. A dense gradient has only VALUES. */
enum { VALUES, INDICES, META, LIVE_COUNT };

/* Sums the duplicates of each row. On a GPU, rows past the live count are zeros, which add nothing to the norm. */
static rk_tensor *sum_rows(rki_scope *scope, const rki_call *call) {
    rk_tensor *values = call->inputs[VALUES], *indices = call->inputs[INDICES];
    const rki_backend *backend = values->backend;
    const rki_indexing indexing = {
        NAME, "a gradient's indices", {.has_padding_id = call->inputs[LIVE_COUNT] != NULL, .padding_id = RKI_SKIPPED}};
    rki_reduce_rows_job job = {0};
    rki_id_reader reader;
    rki_with_slab(scope, values, 0, 1, &job.terms.source);
    RKI_STEP(scope, rki_open_ids(scope, &indexing, indices, 0, call->inputs[META]->shape[0], &reader));
    RKI_STEP(scope, rki_group_terms(scope, &reader, NULL, &job));
    rki_spec spec = {
        backend,
        rki_accumulator(values->dtype),
        2,
        {rki_is_keyed(call->inputs[META]) ? indices->size : rki_min(indices->size, call->inputs[META]->shape[0]),
         job.terms.source.width}};
    if (!rki_is_gpu(backend))
        RKI_STEP(scope, rki_download(backend, &spec.shape[0], job.terms.segments.live_count, sizeof(int64_t)));
    rk_tensor *sums = RKI_DO(scope, rki_tensor_new, NAME, &spec);
    if (rki_is_gpu(backend))
        RKI_STEP(scope, rki_zero_new(sums));
    job.target = rki_matrix(rki_data(sums), spec.dtype, spec.shape[0], spec.shape[1]);
    job.target_rows = NULL;
    RKI_STEP(scope, rki_reduce_rows(scope, backend, &job));
    return sums;
}

static rk_status check_floats(const rki_call *call, rki_spec *spec) {
    (void)call;
    if (!rki_is_float(spec->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": a gradient is %s, not a float", rk_dtype_name(spec->dtype));
    return RK_OK;
}

/* The squares are float64, so that gradients large enough to need clipping do not overflow. */
static void make_squared_norm(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)spec;
    rk_tensor *elements = call->inputs[INDICES] ? sum_rows(scope, call) : call->inputs[VALUES];
    rk_tensor *squares = rki_temporary(scope, elements, RK_FLOAT64);
    RKI_STEP(scope, rki_map_into(squares, RKI_MAP_SQUARE, RK_FLOAT64, 0, &elements, 1));
    results[0] = RKI_DO(scope, rk_reduce, RK_REDUCE_SUM, squares, NULL);
}

static rk_tensor *squared_norm(rki_scope *scope, rk_tensor *grad) {
    static const rki_op op = {.name = "squared_norm",
                              .inputs = {[VALUES] = RKI_DIFFERENTIABLE,
                                         [INDICES] = RKI_OPTIONAL,
                                         [META] = RKI_OPTIONAL | RKI_KEYED,
                                         [LIVE_COUNT] = RKI_OPTIONAL},
                              .check = check_floats,
                              .make = make_squared_norm};
    rk_tensor *const *parts = grad->parts;
    return RKI_EMIT(scope, &op, NULL, rki_is_rows(grad) ? parts[RKI_VALUES] : grad, parts[RKI_INDICES], parts[RKI_META],
                    parts[RKI_LIVE_COUNT]);
}

static rk_status check_limit(const rki_call *call, rki_spec *spec) {
    (void)spec;
    return rki_check_0d(NAME, "max_norm", call->inputs[1]);
}

/* The inputs are the norm and max_norm. */
static void make_factor(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)spec;
    double max_norm = 0;
    RKI_STEP(scope, rki_read_number(call->inputs[1], &max_norm));
    if (!(max_norm >= 0))
        RKI_STEP(scope, RKI_FAIL(RK_ERROR_VALUE, NAME ": max_norm is %g, but must be a number that is not negative",
                                 max_norm));
    rk_tensor *norm = call->inputs[0], *limit = rki_number(scope, max_norm, norm);
    results[0] = RKI_DO(scope, rk_where, rki_binary(scope, RK_GREATER, norm, limit),
                        rki_binary(scope, RK_DIVIDE, limit, norm), rki_number(scope, 1, norm));
}

static rk_status run_scale(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    (void)scope;
    return rki_map_into(results[0], RKI_MAP_MULTIPLY, rki_accumulator(results[0]->dtype), 0, call->inputs, 2);
}

static rk_tensor *scale(rki_scope *scope, rk_tensor *grad, rk_tensor *factor) {
    static const rki_op op = {.name = "scale",
                              .flags = RKI_SHAPED_BY_FIRST | RKI_ANY_DEVICES,
                              .inputs = {RKI_DIFFERENTIABLE, RKI_DIFFERENTIABLE},
                              .run = run_scale};
    if (!rki_is_rows(grad))
        return RKI_EMIT(scope, &op, NULL, grad, factor);
    return rki_trim(scope, rki_with_values(scope, grad, RKI_EMIT(scope, &op, NULL, grad->parts[RKI_VALUES], factor)));
}

static rk_tensor *global_norm(rki_scope *scope, rk_tensor *const *grads, int count) {
    rk_tensor *total = NULL;
    for (int i = 0; i < count; i++) {
        rk_tensor *own = grads[i] ? squared_norm(scope, rki_untrimmed(grads[i])) : NULL;
        if (own)
            total = total ? rki_binary(scope, RK_ADD, total, RKI_DO(scope, rk_to_device, own, total->backend->device))
                          : own;
    }
    return rki_unary(scope, RK_SQRT, total ? total : RKI_DO(scope, rk_scalar, 0, RK_FLOAT64));
}

rk_status rk_clip_by_global_norm(rk_tensor *const *grads, int count, rk_tensor *max_norm, rk_tensor **clipped,
                                 rk_tensor **norm) {
    static const rki_op factor_op = {.name = "clipping_factor",
                                     .flags = RKI_ANY_DEVICES,
                                     .inputs = {RKI_DIFFERENTIABLE, RKI_DIFFERENTIABLE},
                                     .check = check_limit,
                                     .make = make_factor};
    if (count < 0 || !norm || (count > 0 && (!grads || !clipped)))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": an array of %d tensors or the result pointer is NULL", count);
    rki_scope scope;
    rki_scope_open(&scope);
    const bool deferred = rki_defer_checks();
    rk_tensor *exact = global_norm(&scope, grads, count);
    const rk_status checked = rki_resume_checks(deferred, RK_OK);
    RKI_STEP(&scope, checked);
    rk_tensor *factor = RKI_EMIT(&scope, &factor_op, NULL, exact, max_norm);
    rk_tensor **scaled = rki_tensor_list(&scope, count);
    rk_dtype dtype = RK_FLOAT32;
    for (int i = 0; i < count && scaled; i++) {
        scaled[i] = grads[i] ? scale(&scope, rki_untrimmed(grads[i]), factor) : NULL;
        dtype = grads[i] && grads[i]->dtype == RK_FLOAT64 ? RK_FLOAT64 : dtype;
    }
    rk_tensor *rounded = rki_as(&scope, exact, dtype);
    for (int i = 0; i < count && !scope.status; i++)
        clipped[i] = rk_tensor_retain(scaled[i]);
    return rki_scope_return(&scope, rounded, norm);
}
