/* index_add. */
#include "ops/ids.h"

enum { X, IDS, Y };

static rk_status check(const rki_call *call, rki_spec *spec) {
    (void)spec;
    const rki_indexing *indexing = call->attrs;
    const rk_tensor *x = call->inputs[X], *ids = call->inputs[IDS], *y = call->inputs[Y];
    if (y->dtype != x->dtype)
        return RKI_FAIL(RK_ERROR_TYPE, "%s: cannot add %s to %s; convert one with astype", indexing->name,
                        rk_dtype_name(y->dtype), rk_dtype_name(x->dtype));
    rki_spec expected;
    RKI_TRY(rki_gather_shape(indexing, x, ids, &expected));
    if (!RKI_SAME_SHAPE(y, &expected))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: y has shape %s, but x of shape %s and ids of shape %s on axis %d need %s",
                        indexing->name, RKI_SHAPE_TEXT(y), RKI_SHAPE_TEXT(x), RKI_SHAPE_TEXT(ids),
                        rki_axis_of(indexing, x), RKI_SHAPE_TEXT(&expected));
    return RK_OK;
}

/* Groups the ids and readies the job, so that only writing is left. */
static rk_status prepare(rki_scope *scope, const rki_id_reader *reader, rki_reduce_rows_job *job) {
    rki_groups groups;
    RKI_TRY(rki_group(scope, reader, &groups));
    job->terms.lists = rki_group_lists(&groups, reader->ids.count);
    job->terms.rows = groups.positions;
    job->target_rows = groups.rows;
    rki_prepare_reduce(scope, reader->check.tensor->backend, job);
    return scope->status;
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *result) {
    const rki_indexing *indexing = call->attrs;
    rk_tensor *x = call->inputs[X], *ids = call->inputs[IDS];
    const rki_backend *backend = x->backend;
    const int axis = rki_axis_of(indexing, x);
    rki_reduce_rows_job job = {.sink = RKI_SINK_ADD};
    rki_id_reader reader;
    rki_with_slab(scope, call->inputs[Y], axis, axis + ids->ndim, &job.terms.source);
    rk_tensor *target = rki_with_slab(scope, result, axis, axis + 1, &job.target);
    RKI_TRY(rki_open_ids(scope, indexing, ids, axis, x->shape[axis], &reader));

    /* The caller's `out` may not receive x until nothing can fail. */
    const bool needs_x = !rki_same_elements(result, x), must_wait = needs_x && target == call->out;
    bool done = false;
    if (needs_x && !must_wait)
        RKI_TRY(rki_copy(target, x));
    if (!must_wait && backend->try_add_rows)
        RKI_TRY(rki_explain_ids(&reader, backend->try_add_rows(&reader.ids, &job.terms.source, &job.target, &done)));
    if (!done) {
        RKI_TRY(prepare(scope, &reader, &job));
        if (must_wait)
            RKI_TRY(rki_copy(target, x));
        RKI_TRY(backend->reduce_rows(&job));
    }
    return target == result ? RK_OK : rki_copy(result, target);
}

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    const rki_indexing *indexing = backward->call.attrs;
    const rk_gather_options options = {.axis = indexing->axis, .bounds = indexing->rule.bounds};
    if (input == X)
        return backward->dout;
    return RKI_DO(scope, rk_gather, backward->dout, rki_saved(scope, backward, IDS), &options);
}

static const rki_op index_add_op = {"index_add",
                                    sizeof(rki_indexing),
                                    RKI_IN_PLACE | RKI_SHAPED_BY_FIRST,
                                    .differentiable = RKI_INPUT(X) | RKI_INPUT(Y),
                                    check,
                                    run,
                                    .gradient = gradient};

rk_status rki_index_add(const rki_indexing *indexing, rk_tensor *x, rk_tensor *ids, rk_tensor *y, rk_tensor *out,
                        rk_tensor **result) {
    return rki_apply_with_ids(&(rki_call){&index_add_op, indexing, (rk_tensor *[]){x, ids, y}, 3, out}, RKI_INPUT(IDS),
                              result);
}

rk_status rk_index_add(rk_tensor *x, rk_tensor *ids, rk_tensor *y, const rk_index_add_options *options,
                       rk_tensor **result) {
    static const rk_index_add_options defaults;
    options = options ? options : &defaults;
    RKI_TRY(RKI_CHECK_RESERVED(index_add_op.name, options));
    const rki_indexing indexing = {index_add_op.name, "ids", {.bounds = options->bounds}, options->axis, 0};
    return rki_index_add(&indexing, x, ids, y, options->out, result);
}
