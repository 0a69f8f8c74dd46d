#include "ops/index/scatter.h"

#include "dispatch/strided.h"
#include "ops/index/groups.h"
#include "ops/index/ids.h"
#include "ops/index/places.h"

enum { X, IDS, Y };

/* Finds the shape that the matching gather would give, and refuses a `y` that does not fit it. */
static rk_status check_slices(const rki_call *call, rki_spec *slices) {
    const rki_scatter_attrs *attrs = call->attrs;
    const rki_indexing *indexing = &attrs->indexing;
    const rk_tensor *x = call->inputs[X], *ids = call->inputs[IDS], *y = call->inputs[Y];
    *slices = rki_spec_of(y);
    RKI_TRY(rki_gather_shape(indexing, x, ids, slices));
    rki_spec both = *slices;
    if (attrs->broadcasts ? rki_broadcast(indexing->name, y, &both) != RK_OK || !RKI_SAME_SHAPE(&both, slices)
                          : !RKI_SAME_SHAPE(y, slices))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: y has shape %s, but x of shape %s and ids of shape %s need %s",
                        indexing->name, RKI_SHAPE_TEXT(y), RKI_SHAPE_TEXT(x), RKI_SHAPE_TEXT(ids),
                        RKI_SHAPE_TEXT(slices));
    return rki_check_spec(indexing->name, slices);
}

rk_status rki_check_scatter(const rki_call *call, rki_spec *spec) {
    const char *name = ((const rki_scatter_attrs *)call->attrs)->indexing.name;
    if (call->inputs[Y]->dtype != spec->dtype)
        return RKI_FAIL(RK_ERROR_TYPE, "%s: y is %s, but x is %s; convert one with astype", name,
                        rk_dtype_name(call->inputs[Y]->dtype), rk_dtype_name(spec->dtype));
    return check_slices(call, &(rki_spec){0});
}

rk_tensor *rki_scattered_slices(rki_scope *scope, const rki_call *call) {
    if (!((const rki_scatter_attrs *)call->attrs)->broadcasts)
        return call->inputs[Y];
    rki_spec spec;
    int64_t strides[RK_MAX_NDIM];
    RKI_STEP(scope, check_slices(call, &spec));
    if (scope->status)
        return NULL;
    rki_broadcast_strides(call->inputs[Y], spec.ndim, strides);
    return RKI_DO(scope, rki_tensor_view, call->inputs[Y], &spec, strides, 0);
}

/* Sets 16-bit floats as integers, because converting to float32 and back would change the bits of some NaNs. */
static void keep_bits_when_setting(rki_reduce_rows_job *job) {
    if (job->reduction == RKI_REDUCE_LAST && rki_is_half(job->target.dtype))
        job->terms.source.dtype = job->target.dtype = RK_UINT16;
}

/* Reduces into a copy of the rows that the ids name, and then writes those back. */
static rk_status scatter_strided(rki_scope *scope, const rki_call *call, const rki_id_reader *reader,
                                 rki_strided_rows *strided, rki_reduce_rows_job *job) {
    RKI_TRY(rki_group_terms(scope, reader, call->grouping, job));
    strided->rows = job->target_rows;
    strided->live_count = job->terms.segments.live_count;
    job->target_rows = NULL;
    rki_stage_strided(scope, strided, &job->target);
    keep_bits_when_setting(job);
    RKI_TRY(rki_reduce_rows(scope, strided->tensor->backend, job));
    return rki_write_strided(strided, job->target.data);
}

rk_status rki_run_scatter(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *result = results[0];
    const rki_scatter_attrs *attrs = call->attrs;
    rk_tensor *x = call->inputs[X];
    const rki_backend *backend = x->backend;
    rki_reduce_rows_job job = {.reduction = attrs->reduction,
                               .sink = attrs->reduction == RKI_REDUCE_LAST ? RKI_SINK_STORE : RKI_SINK_ADD};
    rki_places places;
    const rki_id_reader *reader = &places.reader;
    RKI_TRY(rki_open_places(scope, &attrs->indexing, x, call->inputs[IDS], &places));
    rki_with_slab(scope, rki_scattered_slices(scope, call), places.begin, places.end_in_slices, &job.terms.source);
    const bool needs_x = !rki_same_elements(result, x);
    rki_strided_rows strided = {.tensor = result, .begin = places.begin, .end = places.end, .count = reader->ids.count};
    rk_tensor *target = needs_x ? rki_with_slab(scope, result, places.begin, places.end, &job.target)
                                : rki_slab_unless_strided(scope, &strided, &job.target);
    RKI_TRY(scope->status);
    if (!target)
        return scatter_strided(scope, call, reader, &strided, &job);
    keep_bits_when_setting(&job);

    /* x must not be copied to the caller's `out` while a later step can still fail. */
    const bool must_wait = needs_x && target == call->out;
    bool done = false;
    if (needs_x && !must_wait)
        RKI_TRY(rki_copy(target, x));
    if (!must_wait && job.reduction == RKI_REDUCE_SUM && backend->try_add_rows)
        RKI_TRY(rki_explain_ids(reader, backend->try_add_rows(&reader->ids, &job.terms.source, &job.target, &done)));
    if (!done) {
        RKI_TRY(rki_group_terms(scope, reader, call->grouping, &job));
        rki_prepare_reduce(scope, backend, &job);
        if (must_wait)
            RKI_STEP(scope, rki_copy(target, x));
        RKI_STEP(scope, backend->reduce_rows(&job));
    }
    return target == result || scope->status ? scope->status : rki_copy(result, target);
}
