/* one_hot. */
#include "core/tuning.h"
#include "ops/index/ids.h"

#include <inttypes.h>

enum { IDS, ON, OFF };
#define NAME "one_hot"

typedef struct one_hot_attrs {
    rki_indexing indexing;
    int64_t depth;
    rk_dtype dtype;
} one_hot_attrs;

static rk_status check(const rki_call *call, rki_spec *spec) {
    const one_hot_attrs *attrs = call->attrs;
    const rk_tensor *ids = call->inputs[IDS];
    int axis;
    RKI_TRY(rki_check_ids(&attrs->indexing, ids));
    RKI_TRY(rki_check_0d(NAME, "on_value", call->inputs[ON]));
    RKI_TRY(rki_check_0d(NAME, "off_value", call->inputs[OFF]));
    RKI_TRY(rki_check_ndim(NAME, ids->ndim + 1));
    RKI_TRY(rki_resolve_axis(NAME, attrs->indexing.axis, ids->ndim + 1, &axis));
    if (attrs->depth < 0)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": depth is %" PRId64 ", but cannot be negative", attrs->depth);
    spec->dtype = attrs->dtype;
    spec->ndim = ids->ndim + 1;
    for (int i = axis; i < spec->ndim; i++)
        spec->shape[i] = i == axis ? attrs->depth : ids->shape[i - 1];
    return rki_check_dtype(NAME, spec->dtype);
}

static const void *value_of(rki_scope *scope, rk_tensor *given, double fallback, const rk_tensor *result) {
    rk_tensor *value = given ? given : RKI_DO(scope, rk_scalar, fallback, result->dtype);
    return rki_data(rki_contiguous(scope, rki_on(scope, value, result->backend), result->dtype));
}

/* Along the last axis, the result can be gathered from the rows of a small square matrix. That needs no separate pass
 * over the ids and writes each row once, but is no faster if rows straddle cache lines. */
static bool is_better_copied(const rki_call *call, const rki_one_hot_job *job) {
    const int64_t row_bytes = job->depth * rki_itemsize(job->dtype);
    const bool may_skip = ((const one_hot_attrs *)call->attrs)->indexing.rule.bounds == RK_BOUNDS_SKIP;
    return !rki_is_gpu(call->inputs[IDS]->backend) && job->inner == 1 && job->depth > 0 &&
           !(may_skip && call->inputs[OFF]) && row_bytes <= rki_tuning.widest_copied_one_hot &&
           (row_bytes & (row_bytes - 1)) == 0 && job->outer >= rki_tuning.fewest_copied_one_hots;
}

static rk_status copy_from_square(rki_scope *scope, const rki_id_reader *reader, rki_one_hot_job job,
                                  bool check_first) {
    const rki_backend *backend = reader->check.tensor->backend;
    int64_t *diagonal = rki_data(rki_vector(scope, backend, RK_INT64, job.depth));
    void *square = rki_data(rki_vector(scope, backend, job.dtype, job.depth * job.depth));
    const rki_copy_rows_job copy = {.ids = reader->ids,
                                    .batches = 1,
                                    .source = rki_matrix(square, job.dtype, job.depth, job.depth),
                                    .out = job.out,
                                    .check_first = check_first};
    job.rows = diagonal;
    job.outer = job.depth;
    job.out = square;
    RKI_STEP(scope, backend->label_terms(&(rki_segments){.count = job.depth, .num_terms = job.depth}, diagonal));
    RKI_STEP(scope, backend->one_hot(&job));
    RKI_STEP(scope, rki_explain_ids(reader, backend->copy_rows(&copy)));
    return scope->status;
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *result = results[0];
    const one_hot_attrs *attrs = call->attrs;
    const int axis = rki_axis_of(&attrs->indexing, result);
    rki_id_reader reader;
    RKI_TRY(rki_open_ids(scope, &attrs->indexing, call->inputs[IDS], axis, attrs->depth, &reader));
    rki_one_hot_job job = {.outer = rki_product(result->shape, 0, axis),
                           .depth = attrs->depth,
                           .inner = rki_product(result->shape, axis + 1, result->ndim),
                           .dtype = result->dtype,
                           .on = value_of(scope, call->inputs[ON], 1, result),
                           .off = value_of(scope, call->inputs[OFF], 0, result),
                           .out = result->data};
    if (is_better_copied(call, &job))
        return copy_from_square(scope, &reader, job, result == call->out);
    job.rows = rki_data(rki_resolved(scope, &reader));
    RKI_TRY(scope->status);
    return result->backend->one_hot(&job);
}

static const rki_op one_hot_op = {.name = NAME,
                                  .attrs_bytes = sizeof(one_hot_attrs),
                                  .inputs = {[IDS] = RKI_IDS, [ON] = RKI_OPTIONAL, [OFF] = RKI_OPTIONAL},
                                  .check = check,
                                  .run = run};

rk_status rk_one_hot(rk_tensor *ids, int64_t depth, const rk_one_hot_options *options, rk_tensor **result) {
    RKI_READ_OPTIONS(NAME, options);
    /* Only axis 0 needs `has_axis`, to tell it from a zeroed struct. */
    const bool has_axis = options->has_axis || options->axis != 0;
    one_hot_attrs attrs = {.indexing = rki_ids_of(NAME, options->bounds),
                           .depth = depth,
                           .dtype = options->dtype == RK_DTYPE_DEFAULT ? RK_FLOAT32 : options->dtype};
    attrs.indexing.axis = has_axis ? options->axis : -1;
    return rki_apply_with_ids(
        RKI_CALL_INTO(options->out, &one_hot_op, &attrs, ids, options->on_value, options->off_value), result);
}
