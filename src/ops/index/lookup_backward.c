#include "ops/index/lookup_backward.h"

#include "ops/dense/elementwise.h"
#include "ops/dense/row_parts.h"
#include "ops/dense/views.h"
#include "ops/index/ids.h"
#include "ops/index/live_count.h"

#define NAME "embedding_lookup_backward"

enum { INDICES, VALUES };

static void make_rows(rki_scope *scope, const rki_call *call, const rki_spec *specs, rk_tensor **results) {
    (void)specs;
    rk_tensor *ids = call->inputs[RKI_LOOKUP_IDS];
    rki_id_reader reader;
    if (rki_open_ids(scope, call->attrs, ids, 0, call->inputs[RKI_LOOKUP_TABLE]->shape[0], &reader) != RK_OK)
        return;
    results[INDICES] = rki_resolved(scope, &reader);
    rk_tensor *dout = call->inputs[RKI_LOOKUP_DOUT];
    results[VALUES] =
        ids->ndim == 1 ? RKI_DO(scope, rki_tensor_alias, dout) : rki_merge_leading(scope, dout, ids->ndim);
}

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    return rki_reshape_like(scope, backward->douts[VALUES], backward->call.inputs[input]);
}

rk_tensor *rki_lookup_backward(rki_scope *scope, const rki_indexing *indexing, rk_tensor *ids, rk_tensor *dout,
                               rk_tensor *table) {
    static const rki_op op = {.name = NAME,
                              .attrs_bytes = sizeof *indexing,
                              .role = RKI_LOOKS_UP_BACK,
                              .inputs = {[RKI_LOOKUP_DOUT] = RKI_DIFFERENTIABLE, [RKI_LOOKUP_TABLE] = RKI_SHAPE_ONLY},
                              .count_results = rki_two_results,
                              .constant_results = 1 << INDICES,
                              .make = make_rows,
                              .gradient = gradient};
    if (scope->status)
        return NULL;
    rk_tensor *results[2], *wide = rki_as(scope, dout, rki_accumulator(table->dtype));
    rki_apply_in(scope, RKI_CALL(&op, indexing, ids, wide, table), results);
    rk_tensor *meta = rki_meta_like(scope, table);
    if (indexing->rule.bounds == RK_BOUNDS_SKIP)
        return rki_drop_skipped(scope, results[INDICES], results[VALUES], meta);
    return rki_assemble_rows(scope, results[INDICES], results[VALUES], meta, NULL);
}

/* ---- The public function ---- */

typedef struct table_attrs {
    rki_indexing indexing;
    int64_t num_rows;
} table_attrs;

/* Refuses a dout that no lookup of the ids could have given, and describes the table. */
static rk_status check_table(const rki_call *call, rki_spec *spec) {
    const table_attrs *attrs = call->attrs;
    const rk_tensor *dout = call->inputs[0], *ids = call->inputs[1];
    RKI_TRY(rki_check_ids(&attrs->indexing, ids));
    if (ids->ndim > dout->ndim || !rki_same_lengths(ids->shape, dout->shape, ids->ndim))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": dout has shape %s, which must begin with that of ids, %s",
                        RKI_SHAPE_TEXT(dout), RKI_SHAPE_TEXT(ids));
    RKI_TRY(rki_check_ndim(NAME, spec->ndim = dout->ndim - ids->ndim + 1));
    spec->shape[0] = attrs->num_rows;
    for (int axis = 1; axis < spec->ndim; axis++)
        spec->shape[axis] = dout->shape[ids->ndim + axis - 1];
    return RK_OK;
}

static void make_table(rki_scope *scope, const rki_call *call, const rki_spec *specs, rk_tensor **results) {
    (void)call;
    results[0] = RKI_DO(scope, rki_tensor_meta, NAME, specs);
}

rk_status rk_embedding_lookup_backward(rk_tensor *dout, int64_t num_rows, rk_tensor *ids,
                                       const rk_embedding_lookup_options *options, rk_tensor **result) {
    static const rki_op table_op = {.name = NAME,
                                    .attrs_bytes = sizeof(table_attrs),
                                    .inputs = {RKI_SHAPE_ONLY, RKI_SHAPE_ONLY},
                                    .check = check_table,
                                    .make = make_table};
    RKI_READ_OPTIONS(NAME, options);
    if (options->out || options->quantization.bits || options->quantization.width)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": takes no out, and a quantised table has no gradient");
    RKI_TRY(rki_require_dense(NAME, dout));
    RKI_TRY(rki_require_dense(NAME, ids));
    const table_attrs attrs = {
        .indexing = {.name = NAME, .noun = "ids", .rule = {.bounds = options->bounds, .offset = options->offset}},
        .num_rows = num_rows};
    rki_scope scope;
    rki_scope_open(&scope);
    if (!rki_is_gpu(ids->backend))
        ids = RKI_DO(&scope, rk_to_device, ids, dout->backend->device);
    rk_tensor *table = RKI_EMIT(&scope, &table_op, &attrs, dout, ids);
    return rki_scope_return(&scope, rki_trim(&scope, rki_lookup_backward(&scope, &attrs.indexing, ids, dout, table)),
                            result);
}
