#include "ops/index/lookup.h"

#include "ops/dense/elementwise.h"
#include "ops/dense/views.h"
#include "ops/index/live_count.h"
#include "ops/index/stored_keys.h"

#define NAME "embedding_lookup"
#define BACKWARD "embedding_lookup_backward"

enum { ROWS, IDS };
enum { INDICES, VALUES };

/* ---- The gradient ---- */

rk_tensor *rki_lookup_indices(rki_scope *scope, const rki_call *backward) {
    rk_tensor *ids = backward->inputs[RKI_LOOKUP_IDS], *table = backward->inputs[RKI_LOOKUP_TABLE];
    if (rki_is_keyed(table))
        return rki_merge_leading(scope, rki_copy_of(scope, ids, RK_INT64), ids->ndim);
    rki_id_reader reader;
    const bool is_open = rki_open_ids(scope, backward->attrs, ids, 0, table->shape[0], &reader) == RK_OK;
    return is_open ? rki_resolved(scope, &reader) : NULL;
}

static void make_rows(rki_scope *scope, const rki_call *call, const rki_spec *specs, rk_tensor **results) {
    (void)specs;
    const rk_tensor *ids = call->inputs[RKI_LOOKUP_IDS];
    results[INDICES] = rki_lookup_indices(scope, call);
    rk_tensor *dout = call->inputs[RKI_LOOKUP_DOUT];
    results[VALUES] =
        ids->ndim == 1 ? RKI_DO(scope, rki_tensor_alias, dout) : rki_merge_leading(scope, dout, ids->ndim);
}

static rk_tensor *second_gradient(rki_scope *scope, const rki_backward *backward, int input) {
    return rki_reshape_like(scope, backward->douts[VALUES], backward->call.inputs[input]);
}

/* Sets the indices and the values of one row for each id. It needs only the table's shape and dtype. */
static void list_rows(rki_scope *scope, const rki_indexing *indexing, rk_tensor *ids, rk_tensor *dout, rk_tensor *table,
                      rk_tensor **results) {
    static const rki_op op = {
        .name = BACKWARD,
        .attrs_bytes = sizeof *indexing,
        .role = RKI_LOOKS_UP_BACK,
        .inputs = {[RKI_LOOKUP_DOUT] = RKI_DIFFERENTIABLE, [RKI_LOOKUP_TABLE] = RKI_SHAPE_ONLY | RKI_KEYED},
        .count_results = rki_two_results,
        .constant_results = 1 << INDICES,
        .make = make_rows,
        .gradient = second_gradient};
    rk_tensor *wide = scope->status ? NULL : rki_as(scope, dout, rki_accumulator(table->dtype));
    rki_apply_in(scope, RKI_CALL(&op, indexing, ids, wide, table), results);
}

/* One row for each id that was not skipped. It may give a live count. */
static rk_tensor *lookup_backward(rki_scope *scope, const rki_indexing *indexing, rk_tensor *ids, rk_tensor *dout,
                                  rk_tensor *table) {
    rk_tensor *results[2];
    list_rows(scope, indexing, ids, dout, table, results);
    if (scope->status)
        return NULL;
    rk_tensor *meta = rki_meta_like(scope, table);
    if (indexing->rule.bounds == RK_BOUNDS_SKIP)
        return rki_drop_skipped(scope, results[INDICES], results[VALUES], meta);
    return rki_assemble_rows(scope, results[INDICES], results[VALUES], meta, NULL);
}

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    const rki_gather_attrs *attrs = backward->call.attrs;
    rk_tensor *rows = backward->call.inputs[input], *ids = rki_saved(scope, backward, IDS);
    RKI_STEP(scope, rki_check_table_gradient(attrs->indexing.name, rows, attrs->format, attrs->dtype));
    return lookup_backward(scope, &attrs->indexing, ids, backward->dout, rows);
}

static const rki_op lookup_op = RKI_GATHER_OP(NAME, RKI_LOOKS_UP, gradient, RKI_KEYED);

rk_tensor *rki_look_up_as(rki_scope *scope, const rki_gather_attrs *attrs, rk_tensor *table, rk_tensor *ids) {
    return RKI_DO(scope, rki_apply_with_ids, RKI_CALL(&lookup_op, attrs, table, ids));
}

rk_tensor *rki_look_up(rki_scope *scope, const rki_indexing *indexing, rk_tensor *table, rk_tensor *ids) {
    return rki_look_up_as(scope, &(rki_gather_attrs){.indexing = *indexing}, table, ids);
}

/* ---- Skipping the keys that are not stored ---- */

static rk_status run_skipping(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *rows = rki_look_up_as(scope, call->attrs, call->inputs[ROWS], call->inputs[RKI_SKIPPING_KEYS]);
    const rki_gather_attrs spreading = {.indexing = rki_ids_of(NAME, RK_BOUNDS_SKIP)};
    rk_tensor *inputs[] = {rows, call->inputs[RKI_SKIPPING_PLACES]};
    RKI_TRY(scope->status);
    return rki_run_gather(scope, &(rki_call){.attrs = &spreading, .inputs = inputs, .out = call->out}, results);
}

static rk_tensor *skipping_gradient(rki_scope *scope, const rki_backward *backward, int input) {
    const rki_gather_attrs *attrs = backward->call.attrs;
    rk_tensor *table = backward->call.inputs[input], *all[2];
    RKI_STEP(scope, rki_check_table_gradient(NAME, table, attrs->format, attrs->dtype));
    list_rows(scope, &attrs->indexing, rki_saved(scope, backward, RKI_SKIPPING_PLACES), backward->dout, table, all);
    /* Every position is valid, and this rule spares a GPU from checking that. */
    const rki_indexing valid = rki_ids_of("gather", RK_BOUNDS_CLIP);
    rk_tensor *positions = rki_saved(scope, backward, RKI_SKIPPING_POSITIONS);
    rk_tensor *values = RKI_DO(scope, rki_gather, &valid, all[VALUES], positions, NULL);
    return rki_assemble_rows(scope, rki_saved(scope, backward, RKI_SKIPPING_KEYS), values, rki_meta_like(scope, table),
                             NULL);
}

static rk_status look_up_stored(const rki_call *call, rk_tensor **result) {
    static const rki_op op = {.name = NAME,
                              .attrs_bytes = sizeof(rki_gather_attrs),
                              .fusion = RKI_GATHERS,
                              .inputs = {[RKI_SKIPPING_TABLE] = RKI_DIFFERENTIABLE | RKI_KEYED},
                              .check = rki_check_gather,
                              .run = run_skipping,
                              .gradient = skipping_gradient};
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    rk_tensor *table = call->inputs[ROWS];
    RKI_DO(s, rki_apply_meta, RKI_CALL(call->op, call->attrs, table, rki_ids_beside(s, call->inputs[IDS], table)));
    const rki_stored_keys stored = rki_keep_stored_keys(s, call->attrs, table, call->inputs[IDS], NULL);
    rk_tensor *rows = RKI_DO(
        s, rki_apply, RKI_CALL_INTO(call->out, &op, call->attrs, table, stored.places, stored.keys, stored.positions));
    return result || !call->out ? rki_scope_return(s, rows, result) : rki_scope_close(s, RK_OK);
}

/* ---- The public functions ---- */

rk_status rk_gather(rk_tensor *x, rk_tensor *ids, const rk_gather_options *options, rk_tensor **result) {
    static const rki_op sparse_op = RKI_GATHER_OP("gather", RKI_LOOKS_UP, gradient, 0);
    RKI_READ_OPTIONS(sparse_op.name, options);
    rki_gather_attrs attrs = {.indexing = rki_ids_of(sparse_op.name, options->bounds)};
    attrs.indexing.axis = options->axis;
    attrs.indexing.batch_dims = options->batch_dims;
    if (options->sparse_grad && x && (options->axis == 0 || options->axis == -x->ndim))
        return rki_apply_with_ids(RKI_CALL_INTO(options->out, &sparse_op, &attrs, x, ids), result);
    return rki_gather(&attrs.indexing, x, ids, options->out, result);
}

static rk_status look_up(rk_tensor *rows, rki_row_format format, rk_tensor *ids,
                         const rk_embedding_lookup_options *options, rk_tensor **result) {
    rki_gather_attrs attrs = {.indexing = rki_ids_of(NAME, options->bounds), .format = format, .dtype = options->dtype};
    attrs.indexing.rule.offset = options->offset;
    attrs.indexing.missing = options->missing;
    return (options->missing == RK_MISSING_SKIP ? look_up_stored : rki_apply_with_ids)(
        RKI_CALL_INTO(options->out, &lookup_op, &attrs, rows, ids), result);
}

rk_status rk_table_lookup(const rk_table *table, rk_tensor *ids, const rk_embedding_lookup_options *options,
                          rk_tensor **result) {
    RKI_READ_OPTIONS(NAME, options);
    RKI_TRY(rki_require_table(NAME, table, options->quantization));
    return look_up(table->rows, table->format, ids, options, result);
}

rk_status rk_embedding_lookup(rk_tensor *table, rk_tensor *ids, const rk_embedding_lookup_options *options,
                              rk_tensor **result) {
    RKI_READ_OPTIONS(NAME, options);
    rki_row_format format;
    RKI_TRY(rki_format_of(NAME, options->quantization, &format));
    return look_up(table, format, ids, options, result);
}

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
        return RKI_FAIL(RK_ERROR_VALUE, BACKWARD ": dout has shape %s, which must begin with that of ids, %s",
                        RKI_SHAPE_TEXT(dout), RKI_SHAPE_TEXT(ids));
    RKI_TRY(rki_check_ndim(BACKWARD, spec->ndim = dout->ndim - ids->ndim + 1));
    spec->shape[0] = attrs->num_rows;
    for (int axis = 1; axis < spec->ndim; axis++)
        spec->shape[axis] = dout->shape[ids->ndim + axis - 1];
    return RK_OK;
}

static void make_table(rki_scope *scope, const rki_call *call, const rki_spec *specs, rk_tensor **results) {
    results[0] = RKI_DO(scope, rki_tensor_meta, BACKWARD, specs);
    RKI_STEP(scope, rki_check_missing(call->attrs, results[0]));
}

rk_status rk_embedding_lookup_backward(rk_tensor *dout, int64_t num_rows, rk_tensor *ids,
                                       const rk_embedding_lookup_options *options, rk_tensor **result) {
    static const rki_op table_op = {.name = BACKWARD,
                                    .attrs_bytes = sizeof(table_attrs),
                                    .inputs = {RKI_SHAPE_ONLY, RKI_SHAPE_ONLY},
                                    .check = check_table,
                                    .make = make_table};
    RKI_READ_OPTIONS(BACKWARD, options);
    if (options->out || options->quantization.bits || options->quantization.width)
        return RKI_FAIL(RK_ERROR_VALUE, BACKWARD ": takes no out, and a quantised table has no gradient");
    if (options->missing != RK_MISSING_INITIAL)
        return RKI_FAIL(RK_ERROR_VALUE, BACKWARD ": has no table, so it cannot tell which keys are missing");
    RKI_TRY(rki_require_dense(BACKWARD, dout));
    RKI_TRY(rki_require_dense(BACKWARD, ids));
    const table_attrs attrs = {
        .indexing = {.name = BACKWARD, .noun = "ids", .rule = {.bounds = options->bounds, .offset = options->offset}},
        .num_rows = num_rows};
    rki_scope scope;
    rki_scope_open(&scope);
    if (!rki_is_gpu(ids->backend))
        ids = RKI_DO(&scope, rk_to_device, ids, dout->backend->device);
    rk_tensor *table = RKI_EMIT(&scope, &table_op, &attrs, dout, ids);
    return rki_scope_return(&scope, rki_trim(&scope, lookup_backward(&scope, &attrs.indexing, ids, dout, table)),
                            result);
}
