/* clip_by_global_norm. It keeps a row tensor's rows as they are, so no size depends on the data. */
#include "ops/optim/clip.h"

#include "core/number.h"
#include "ops/dense/elementwise.h"
#include "ops/dense/views.h"
#include "ops/index/groups.h"
#include "ops/index/live_count.h"
#include "ops/index/pair_sums.h"

#define NAME "clip_by_global_norm"

/* ---- Sums of duplicate rows ---- */

rk_tensor *rki_group_indices(rki_scope *scope, const char *name, rk_bounds bounds, const rki_term_rows *rows) {
    const rki_indexing indexing = {
        .name = name,
        .noun = "a gradient's indices",
        .rule = {.bounds = bounds, .has_padding_id = rows->live_count != NULL, .padding_id = RKI_SKIPPED}};
    rki_id_reader reader;
    RKI_STEP(scope, rki_open_ids(scope, &indexing, rows->indices, 0, rows->meta->shape[0], &reader));
    return scope->status ? NULL : rki_find_groups(scope, &reader, NULL);
}

/* Gives a matrix for the sum of each group, and makes it the job's target. On a GPU it has room for as many groups as
 * there could be, which spares a wait. */
static rk_tensor *new_sums(rki_scope *scope, const rki_term_rows *rows, const rk_tensor *packed,
                           rki_reduce_rows_job *job) {
    if (scope->status)
        return NULL;
    const rk_tensor *source = rows->terms.source;
    const int64_t count = rows->indices->size;
    rki_spec spec = {.backend = source->backend,
                     .dtype = rki_accumulator(source->dtype),
                     .ndim = 2,
                     .shape = {rki_is_keyed(rows->meta) ? count : rki_min(count, rows->meta->shape[0]),
                               rki_product(source->shape, 1, source->ndim)}};
    if (!rki_is_gpu(spec.backend))
        RKI_STEP(scope, rki_download(spec.backend, &spec.shape[0], rki_unpack_groups(packed).count, sizeof(int64_t)));
    rk_tensor *sums = RKI_DO(scope, rki_tensor_new, NAME, &spec);
    job->target = rki_matrix(rki_data(sums), spec.dtype, spec.shape[0], spec.shape[1]);
    return sums;
}

/* On a GPU, rows past the live count are zeros, which add nothing to the norm. */
static rk_tensor *sum_rows(rki_scope *scope, const rki_term_rows *rows) {
    const rki_backend *backend = rows->terms.source->backend;
    const rk_tensor *packed = rki_group_indices(scope, NAME, RK_BOUNDS_RAISE, rows);
    rki_reduce_rows_job job = {0};
    rk_tensor *sums = new_sums(scope, rows, packed, &job);
    if (rki_is_gpu(backend))
        RKI_STEP(scope, rki_zero_new(sums));
    rki_give_source(scope, rows->terms.source, 1, &job.terms);
    rki_take_groups_in_place(scope, packed, rows->terms.labels, rows->terms.weights, &job);
    job.target_rows = NULL;
    RKI_STEP(scope, rki_reduce_rows(scope, backend, &job));
    return sums;
}

bool rki_clip_rows(rki_scope *scope, rki_term_rows *rows, rk_tensor *factor) {
    const rk_tensor *source = rows->terms.source;
    double value = 0;
    if (!rki_is_gpu(factor->backend))
        RKI_STEP(scope, rki_read_number(factor, &value));
    if (scope->status || value == 1)
        return true;
    if (rows->terms.weights || rki_is_half(source->dtype))
        return false;
    rows->terms.weights = rki_vector(scope, source->backend, source->dtype, rows->indices->size);
    RKI_STEP(scope, rki_copy(rows->terms.weights, factor));
    return true;
}

/* ---- The ops ---- */

static rk_status check_floats(const rki_call *call, rki_spec *spec) {
    (void)call;
    if (!rki_is_float(spec->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": a gradient is %s, not a float", rk_dtype_name(spec->dtype));
    return RK_OK;
}

/* The squares are float64, so that gradients large enough to need clipping do not overflow. */
static rk_tensor *sum_squares(rki_scope *scope, rk_tensor *elements) {
    rk_tensor *squares = rki_temporary(scope, elements, RK_FLOAT64);
    RKI_STEP(scope, rki_map_into(squares, RKI_MAP_SQUARE, RK_FLOAT64, 0, &elements, 1));
    return RKI_DO(scope, rk_reduce, RK_REDUCE_SUM, squares, NULL);
}

/* The CPU makes the squares a piece at a time, which would cost a GPU many launches. */
rk_tensor *rki_squared_norm_of_rows(rki_scope *scope, const rki_term_rows *rows) {
    rk_tensor *sums = sum_rows(scope, rows);
    if (!sums || sums->size == 0 || rki_is_gpu(sums->backend))
        return sum_squares(scope, sums);
    rki_product_spec squares = {.spec = rki_spec_of(sums), .leading = 1};
    squares.spec.dtype = RK_FLOAT64;
    const rki_factor factor = {.source = sums};
    rk_tensor *total = RKI_DO(scope, rki_tensor_new, NAME, &(rki_spec){.backend = sums->backend, .dtype = RK_FLOAT64});
    RKI_STEP(scope, rki_sum_whole_product(scope, factor, factor, &squares, total));
    return total;
}

static void make_squared_norm(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)spec;
    rk_tensor *const *inputs = call->inputs;
    const rki_term_rows rows = {.terms.source = inputs[RKI_NORM_VALUES],
                                .indices = inputs[RKI_NORM_INDICES],
                                .meta = inputs[RKI_NORM_META],
                                .live_count = inputs[RKI_NORM_LIVE_COUNT]};
    results[0] = rows.indices ? rki_squared_norm_of_rows(scope, &rows) : sum_squares(scope, rows.terms.source);
}

static rk_tensor *squared_norm(rki_scope *scope, rk_tensor *grad) {
    static const rki_op op = {.name = "squared_norm",
                              .fusion = RKI_FINDS_NORM,
                              .inputs = {[RKI_NORM_VALUES] = RKI_DIFFERENTIABLE,
                                         [RKI_NORM_INDICES] = RKI_OPTIONAL,
                                         [RKI_NORM_META] = RKI_OPTIONAL | RKI_KEYED,
                                         [RKI_NORM_LIVE_COUNT] = RKI_OPTIONAL},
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
                              .fusion = RKI_CLIPS,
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
