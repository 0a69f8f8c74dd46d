/* The scatters, and index_add. */
#include "dispatch/strided.h"
#include "ops/index/places.h"

enum { X, IDS, Y };

typedef struct scatter_attrs {
    rki_indexing indexing;
    rki_reduction reduction;
    bool broadcasts;
} scatter_attrs;

/* `y` in the shape that the matching gather would give. */
static rk_status check_slices(const rki_call *call, rki_spec *slices) {
    const scatter_attrs *attrs = call->attrs;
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

static rk_status check(const rki_call *call, rki_spec *spec) {
    const char *name = ((const scatter_attrs *)call->attrs)->indexing.name;
    if (call->inputs[Y]->dtype != spec->dtype)
        return RKI_FAIL(RK_ERROR_TYPE, "%s: y is %s, but x is %s; convert one with astype", name,
                        rk_dtype_name(call->inputs[Y]->dtype), rk_dtype_name(spec->dtype));
    return check_slices(call, &(rki_spec){0});
}

static rk_tensor *slices_of(rki_scope *scope, const rki_call *call) {
    if (!((const scatter_attrs *)call->attrs)->broadcasts)
        return call->inputs[Y];
    rki_spec spec;
    int64_t strides[RK_MAX_NDIM];
    RKI_STEP(scope, check_slices(call, &spec));
    if (scope->status)
        return NULL;
    rki_broadcast_strides(call->inputs[Y], spec.ndim, strides);
    return RKI_DO(scope, rki_tensor_view, call->inputs[Y], &spec, strides, 0);
}

/* What is set keeps its bits, which a trip through float32 would not do for every NaN. */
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
    RKI_TRY(rki_reduce_rows(scope, strided->table->backend, job));
    return rki_write_strided(strided, job->target.data);
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *result = results[0];
    const scatter_attrs *attrs = call->attrs;
    rk_tensor *x = call->inputs[X];
    const rki_backend *backend = x->backend;
    rki_reduce_rows_job job = {.reduction = attrs->reduction,
                               .sink = attrs->reduction == RKI_REDUCE_LAST ? RKI_SINK_STORE : RKI_SINK_ADD};
    rki_places places;
    const rki_id_reader *reader = &places.reader;
    RKI_TRY(rki_open_places(scope, &attrs->indexing, x, call->inputs[IDS], &places));
    rki_with_slab(scope, slices_of(scope, call), places.begin, places.end_in_slices, &job.terms.source);
    const bool needs_x = !rki_same_elements(result, x);
    rki_strided_rows strided = {.table = result, .begin = places.begin, .end = places.end, .count = reader->ids.count};
    rk_tensor *target = needs_x ? rki_with_slab(scope, result, places.begin, places.end, &job.target)
                                : rki_slab_unless_strided(scope, &strided, &job.target);
    RKI_TRY(scope->status);
    if (!target)
        return scatter_strided(scope, call, reader, &strided, &job);
    keep_bits_when_setting(&job);

    /* The caller's `out` may not receive x until nothing can fail. */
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

static rk_status apply(const rki_op *op, const scatter_attrs *attrs, rk_tensor *x, rk_tensor *ids, rk_tensor *y,
                       rk_tensor *out, rk_tensor **result) {
    return rki_apply_with_ids(
        &(rki_call){.op = op, .attrs = attrs, .inputs = (rk_tensor *[]){x, ids, y}, .num_inputs = 3, .out = out},
        result);
}

/* ---- Gradients ---- */

static void make_slices(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)spec;
    rk_tensor *slices = slices_of(scope, call);
    results[0] = RKI_DO(scope, rki_tensor_alias, slices);
}

/* In the shape of the slices, if it is for `y`. */
static rk_tensor *unbroadcast_gradient(rki_scope *scope, const rki_backward *backward, int input) {
    static const rki_op slices_op = {.name = "broadcast_to_slices",
                                     .attrs_bytes = sizeof(scatter_attrs),
                                     .inputs = {[Y] = RKI_DIFFERENTIABLE, [X] = RKI_SHAPE_ONLY, [IDS] = RKI_SHAPE_ONLY},
                                     .make = make_slices};
    const scatter_attrs *attrs = backward->call.attrs;
    rk_tensor *dout = backward->dout, *ids = rki_saved(scope, backward, IDS);
    if (attrs->reduction == RKI_REDUCE_SUM)
        return RKI_DO(scope, rki_gather, &attrs->indexing, dout, ids);
    const bool is_set = attrs->reduction == RKI_REDUCE_LAST;
    rk_tensor *y = is_set ? backward->call.inputs[Y] : rki_saved(scope, backward, Y);
    if (is_set && input == X)
        return RKI_DO(scope, apply, backward->call.op, attrs, dout, ids, rki_zeros_like(scope, y, dout->dtype), NULL);
    if (attrs->broadcasts)
        y = RKI_EMIT(scope, &slices_op, attrs, dout, ids, y);
    return rki_scatter_shares(scope, &attrs->indexing, attrs->reduction, dout, ids, y,
                              is_set ? NULL : rki_saved(scope, backward, X), input == X);
}

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    const scatter_attrs *attrs = backward->call.attrs;
    if (input == X && attrs->reduction == RKI_REDUCE_SUM)
        return backward->dout;
    rk_tensor *whole = unbroadcast_gradient(scope, backward, input);
    return input == Y && attrs->broadcasts ? rki_sum_like(scope, whole, backward->call.inputs[Y]) : whole;
}

static bool saves(const rki_call *call, int input, int saved) {
    (void)input;
    const rki_reduction reduction = ((const scatter_attrs *)call->attrs)->reduction;
    return reduction != RKI_REDUCE_SUM && reduction != RKI_REDUCE_LAST && (saved == X || saved == Y);
}

/* ---- The public functions ---- */

#define SCATTER_OP(op_name)                                                                                            \
    {.name = (op_name),                                                                                                \
     .attrs_bytes = sizeof(scatter_attrs),                                                                             \
     .flags = RKI_IN_PLACE | RKI_SHAPED_BY_FIRST,                                                                      \
     .inputs = {[X] = RKI_DIFFERENTIABLE, [Y] = RKI_DIFFERENTIABLE, [IDS] = RKI_IDS | RKI_GROUPED},                    \
     .check = check,                                                                                                   \
     .run = run,                                                                                                       \
     .gradient = gradient,                                                                                             \
     .saves = saves}

static const rki_op ops[] = {
    [RKI_ON_AXIS] = SCATTER_OP("scatter"),
    [RKI_BY_ELEMENT] = SCATTER_OP("scatter_elements"),
    [RKI_BY_TUPLE] = SCATTER_OP("scatter_nd"),
};
static const rki_op index_add_op = SCATTER_OP("index_add");

rk_status rki_index_add(const rki_indexing *indexing, rk_tensor *x, rk_tensor *ids, rk_tensor *y, rk_tensor *out,
                        rk_tensor **result) {
    const rki_op *op = indexing->form == RKI_ON_AXIS ? &index_add_op : &ops[indexing->form];
    return apply(op, &(scatter_attrs){*indexing, RKI_REDUCE_SUM}, x, ids, y, out, result);
}

rk_status rk_index_add(rk_tensor *x, rk_tensor *ids, rk_tensor *y, const rk_index_add_options *options,
                       rk_tensor **result) {
    static const rk_index_add_options defaults;
    options = options ? options : &defaults;
    RKI_TRY(RKI_CHECK_RESERVED(index_add_op.name, options));
    const rki_indexing indexing = {index_add_op.name, "ids", {.bounds = options->bounds}, options->axis, 0};
    return rki_index_add(&indexing, x, ids, y, options->out, result);
}

static rk_status scatter(rki_form form, rk_tensor *x, rk_tensor *ids, rk_tensor *y, const rk_scatter_options *options,
                         rk_tensor **result) {
    static const rki_reduction reductions[] = {RKI_REDUCE_LAST, RKI_REDUCE_SUM, RKI_REDUCE_PRODUCT, RKI_REDUCE_MIN,
                                               RKI_REDUCE_MAX};
    static const rk_scatter_options defaults;
    const char *name = ops[form].name;
    options = options ? options : &defaults;
    RKI_TRY(RKI_CHECK_RESERVED(name, options));
    if ((unsigned)options->reduce > RK_SCATTER_MAX)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %d is not a value of reduce", name, (int)options->reduce);
    if (form == RKI_BY_TUPLE && options->axis != 0)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: takes no axis", name);
    const scatter_attrs attrs = {{name,
                                  "ids",
                                  {.bounds = options->bounds},
                                  options->axis,
                                  0,
                                  form,
                                  form == RKI_BY_TUPLE ? rki_read_depth(ids) : 0},
                                 reductions[options->reduce],
                                 options->broadcast};
    return apply(&ops[form], &attrs, x, ids, y, options->out, result);
}

rk_status rk_scatter(rk_tensor *x, rk_tensor *ids, rk_tensor *y, const rk_scatter_options *options,
                     rk_tensor **result) {
    return scatter(RKI_ON_AXIS, x, ids, y, options, result);
}

rk_status rk_scatter_elements(rk_tensor *x, rk_tensor *ids, rk_tensor *y, const rk_scatter_options *options,
                              rk_tensor **result) {
    return scatter(RKI_BY_ELEMENT, x, ids, y, options, result);
}

rk_status rk_scatter_nd(rk_tensor *x, rk_tensor *ids, rk_tensor *y, const rk_scatter_options *options,
                        rk_tensor **result) {
    return scatter(RKI_BY_TUPLE, x, ids, y, options, result);
}
