/* segment_reduce. */
#include "core/number.h"
#include "ops/dense/elementwise.h"
#include "ops/dense/slice.h"
#include "ops/index/backward_op.h"
#include "ops/index/gather_scatter.h"
#include "ops/index/groups.h"
#include "ops/index/ids.h"
#include "ops/index/scatter_shares.h"

#include <inttypes.h>

enum { Y, IDS };
#define NAME "segment_reduce"

typedef struct segment_attrs {
    rki_indexing indexing;
    rk_segment_mode mode;
    int64_t num_segments;
} segment_attrs;

static rki_reduction reduction_of(rk_segment_mode mode) {
    return mode == RK_SEGMENT_MAX ? RKI_REDUCE_MAX : mode == RK_SEGMENT_MIN ? RKI_REDUCE_MIN : RKI_REDUCE_SUM;
}

static rk_status check(const rki_call *call, rki_spec *spec) {
    const segment_attrs *attrs = call->attrs;
    const rk_tensor *y = call->inputs[Y], *ids = call->inputs[IDS];
    RKI_TRY(rki_check_ids(&attrs->indexing, ids));
    if ((unsigned)attrs->mode > RK_SEGMENT_MAX)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": %d is not a value of reduce", (int)attrs->mode);
    if (attrs->mode == RK_SEGMENT_MEAN && !rki_is_float(y->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": reduce \"mean\" needs floats, not %s", rk_dtype_name(y->dtype));
    if (attrs->num_segments < 0)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": num_segments is %" PRId64 ", but cannot be negative",
                        attrs->num_segments);
    if (ids->ndim > y->ndim || !rki_same_lengths(ids->shape, y->shape, ids->ndim))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": y has shape %s, which must begin with that of ids, %s",
                        RKI_SHAPE_TEXT(y), RKI_SHAPE_TEXT(ids));
    RKI_TRY(rki_check_ndim(NAME, y->ndim - ids->ndim + 1));
    spec->ndim = y->ndim - ids->ndim + 1;
    spec->shape[0] = attrs->num_segments;
    for (int axis = 1; axis < spec->ndim; axis++)
        spec->shape[axis] = y->shape[ids->ndim + axis - 1];
    return RK_OK;
}

/* Counts the terms in each of the job's segments, in the accumulator type. Past the live count they are unspecified. */
static rk_tensor *count_terms(rki_scope *scope, const rki_backend *backend, const rki_reduce_rows_job *job) {
    const int64_t count = rki_min(job->terms.segments.count, job->target.rows);
    const rki_spec spec = {.backend = backend, .dtype = RK_INT64, .ndim = 1, .shape = {count}};
    int64_t *offsets = (int64_t *)job->terms.segments.offsets;
    rk_tensor *bounds[] = {RKI_DO(scope, rki_tensor_borrow, &spec, offsets + 1, &(rk_wrap_options){0}),
                           RKI_DO(scope, rki_tensor_borrow, &spec, offsets, &(rk_wrap_options){0})};
    rk_tensor *counts = rki_temporary(scope, bounds[0], rki_accumulator(job->target.dtype));
    RKI_STEP(scope, rki_map_into(counts, RKI_MAP_SUBTRACT, RK_INT64, 0, bounds, 2));
    return counts;
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *result = results[0];
    const segment_attrs *attrs = call->attrs;
    const rki_backend *backend = result->backend;
    rki_reduce_rows_job job = {.reduction = reduction_of(attrs->mode)};
    rki_id_reader reader;
    rki_with_slab(scope, call->inputs[Y], 0, call->inputs[IDS]->ndim, &job.terms.source);
    rki_as_slab(result, 0, 1, &job.target);
    RKI_TRY(rki_open_ids(scope, &attrs->indexing, call->inputs[IDS], 0, attrs->num_segments, &reader));
    /* The caller's `out` must not be cleared while a later step can still fail. */
    const bool is_new = result != call->out;
    bool done = false;
    if (is_new)
        RKI_TRY(rki_zero_new(result));
    if (is_new && attrs->mode == RK_SEGMENT_SUM && backend->try_add_rows)
        RKI_TRY(rki_explain_ids(&reader, backend->try_add_rows(&reader.ids, &job.terms.source, &job.target, &done)));
    if (done)
        return RK_OK;
    RKI_TRY(rki_group_terms(scope, &reader, call->grouping, &job));
    if (attrs->mode == RK_SEGMENT_MEAN)
        job.divisors = rki_data(count_terms(scope, backend, &job));
    rki_prepare_reduce(scope, backend, &job);
    if (!is_new)
        RKI_STEP(scope, rki_zero(result));
    RKI_STEP(scope, backend->reduce_rows(&job));
    return scope->status;
}

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    const segment_attrs *attrs = backward->call.attrs;
    rk_tensor *dout = backward->dout, *ids = rki_saved(scope, backward, IDS);
    if (reduction_of(attrs->mode) != RKI_REDUCE_SUM)
        return rki_scatter_shares(scope, &attrs->indexing, reduction_of(attrs->mode), dout, ids,
                                  rki_saved(scope, backward, input), NULL, false);
    if (attrs->mode == RK_SEGMENT_MEAN) {
        const rk_segment_reduce_options options = {.bounds = attrs->indexing.rule.bounds};
        rk_tensor *one = RKI_DO(scope, rk_scalar_int, 1, RK_INT64);
        rk_tensor *counts = RKI_DO(scope, rk_segment_reduce, RKI_DO(scope, rk_full_like, ids, one, RK_INT64), ids,
                                   attrs->num_segments, &options);
        rk_tensor *divisors =
            rki_insert_axes(scope, rki_binary(scope, RK_MAXIMUM, counts, one), (1u << dout->ndim) - 2);
        dout = rki_binary(scope, RK_DIVIDE, dout, divisors);
    }
    return RKI_DO(scope, rki_gather, &attrs->indexing, dout, ids, NULL);
}

static bool saves(const rki_call *call, int input, int saved) {
    return reduction_of(((const segment_attrs *)call->attrs)->mode) != RKI_REDUCE_SUM && saved == input;
}

static const rki_op op = {.name = NAME,
                          .attrs_bytes = sizeof(segment_attrs),
                          .inputs = {[Y] = RKI_DIFFERENTIABLE, [IDS] = RKI_IDS | RKI_GROUPED},
                          .check = check,
                          .run = run,
                          .gradient = gradient,
                          .saves = saves};

rk_status rk_segment_reduce(rk_tensor *y, rk_tensor *ids, int64_t num_segments,
                            const rk_segment_reduce_options *options, rk_tensor **result) {
    RKI_READ_OPTIONS(NAME, options);
    const segment_attrs attrs = {
        .indexing = rki_ids_of(NAME, options->bounds), .mode = options->reduce, .num_segments = num_segments};
    return rki_apply_with_ids(RKI_CALL_INTO(options->out, &op, &attrs, y, ids), result);
}

rk_status rk_segment_reduce_backward(rk_tensor *dout, rk_tensor *y, rk_tensor *ids, int64_t num_segments,
                                     const rk_segment_reduce_options *options, rk_tensor **result) {
    RKI_READ_OPTIONS(NAME "_backward", options);
    const segment_attrs attrs = {.indexing = rki_ids_of(NAME "_backward", options->bounds),
                                 .mode = options->reduce,
                                 .num_segments = num_segments};
    return rki_apply_backward(RKI_CALL_INTO(options->out, &op, &attrs, y, ids), Y, dout, result);
}
