#include "ops/index/gather_scatter.h"

#include "ops/dense/broadcast.h"
#include "ops/dense/elementwise.h"
#include "ops/dense/views.h"
#include "ops/index/backward_op.h"
#include "ops/index/places.h"
#include "ops/index/scatter.h"
#include "ops/index/scatter_shares.h"

enum { X, IDS, Y, DOUT = Y };

/* ---- Gathers ---- */

rk_status rki_check_gather(const rki_call *call, rki_spec *spec) {
    const rki_gather_attrs *attrs = call->attrs;
    const rk_table table = rki_table_of(call->inputs[X], attrs->format);
    RKI_TRY(rki_check_table(attrs->indexing.name, &table));
    RKI_TRY(rki_check_missing(&attrs->indexing, table.rows));
    RKI_TRY(rki_gather_shape(&attrs->indexing, table.rows, call->inputs[IDS], spec));
    rki_describe_values(&table, spec);
    return rki_lookup_dtype(attrs->indexing.name, spec->dtype, attrs->dtype, &spec->dtype);
}

rk_status rki_run_gather(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    const rki_gather_attrs *attrs = call->attrs;
    const rk_table table = rki_table_of(call->inputs[X], attrs->format);
    rki_places places;
    RKI_TRY(rki_open_places(scope, &attrs->indexing, table.rows, call->inputs[IDS], &places));
    const rki_row_request request = {.table = &table,
                                     .reader = &places.reader,
                                     .batch_dims =
                                         attrs->indexing.form == RKI_ON_AXIS ? (int)attrs->indexing.batch_dims : 0,
                                     .begin = places.begin,
                                     .end = places.end,
                                     .may_check_late = results[0] != call->out};
    return rki_read_rows(scope, &request, results[0]);
}

/* The gradient of a gather with batch axes. It views x as a stack of matrices whose rows lie along `axis`, offsets each
 * id by its matrix's first row, and so needs only one index-add. */
static rk_status run_batched_backward(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *result = results[0];
    const rki_indexing *indexing = call->attrs;
    rk_tensor *x = call->inputs[X], *ids = call->inputs[IDS];
    const int axis = rki_axis_of(indexing, x);
    rki_id_reader reader;
    RKI_TRY(rki_open_ids(scope, indexing, ids, axis, x->shape[axis], &reader));
    rk_tensor *resolved = rki_resolved(scope, &reader);
    RKI_STEP(scope, rki_zero_new(result));
    if (call->inputs[DOUT]->size == 0 || result->size == 0)
        return scope->status;
    const int64_t batches = rki_product(x->shape, 0, (int)indexing->batch_dims), per_batch = ids->size / batches;
    const int64_t matrices = rki_product(x->shape, 0, axis), width = rki_product(x->shape, axis + 1, x->ndim);
    const int64_t shape[] = {batches, -1, per_batch}, flat_shape[] = {-1, width};
    rk_tensor *rows = RKI_DO(scope, rk_reshape, resolved, 3, shape);
    rk_tensor *matrix = rki_vector(scope, x->backend, RK_INT64, matrices * per_batch);
    const rki_segments by_matrix = {.count = matrices, .num_terms = matrices * per_batch};
    RKI_STEP(scope, x->backend->label_terms(&by_matrix, rki_data(matrix)));
    rk_tensor *first_row = rki_times(scope, RKI_DO(scope, rk_reshape, matrix, 3, shape),
                                     RKI_DO(scope, rk_scalar_int, x->shape[axis], RK_INT64));
    rk_tensor *flat_ids = RKI_DO(scope, rk_where, rki_against_zero(scope, RK_LESS, rows), rows,
                                 rki_binary(scope, RK_ADD, rows, first_row));
    rk_tensor *target = RKI_DO(scope, rk_reshape, result, 2, flat_shape);
    RKI_DO(scope, rk_index_add, target, rki_merge_leading(scope, flat_ids, 3),
           RKI_DO(scope, rk_reshape, call->inputs[DOUT], 2, flat_shape),
           (&(rk_index_add_options){.bounds = RK_BOUNDS_SKIP, .out = target}));
    return scope->status;
}

static const rki_op batched_backward_op = {.name = "gather_backward",
                                           .attrs_bytes = sizeof(rki_indexing),
                                           .flags = RKI_SHAPED_BY_FIRST,
                                           .inputs = {[DOUT] = RKI_DIFFERENTIABLE},
                                           .run = run_batched_backward};

static rk_tensor *gather_gradient(rki_scope *scope, const rki_backward *backward, int input) {
    const rki_gather_attrs *attrs = backward->call.attrs;
    const rki_indexing *indexing = &attrs->indexing;
    rk_tensor *x = backward->call.inputs[input], *ids = rki_saved(scope, backward, IDS);
    RKI_STEP(scope, rki_check_table_gradient(indexing->name, x, attrs->format, attrs->dtype));
    if (indexing->form == RKI_ON_AXIS && indexing->batch_dims > 0)
        return RKI_EMIT(scope, &batched_backward_op, indexing, x, ids, backward->dout);
    rk_tensor *zeros = rki_zeros_like(scope, x, x->dtype);
    return RKI_DO(scope, rki_index_add, indexing, zeros, ids, backward->dout, zeros);
}

const rki_op rki_gather_ops[] = {
    [RKI_ON_AXIS] = RKI_GATHER_OP("gather", RKI_LOOKS_UP, gather_gradient, 0),
    [RKI_BY_ELEMENT] = RKI_GATHER_OP("gather_elements", RKI_NO_ROLE, gather_gradient, 0),
    [RKI_BY_TUPLE] = RKI_GATHER_OP("gather_nd", RKI_NO_ROLE, gather_gradient, 0),
};

rk_status rki_gather(const rki_indexing *indexing, rk_tensor *x, rk_tensor *ids, rk_tensor *out, rk_tensor **result) {
    const rki_gather_attrs attrs = {.indexing = *indexing};
    return rki_apply_with_ids(RKI_CALL_INTO(out, &rki_gather_ops[indexing->form], &attrs, x, ids), result);
}

rk_tensor *rki_take_values(rki_scope *scope, rk_tensor *rows, rki_row_format format, rk_tensor *ids) {
    const rki_op *op = &rki_gather_ops[RKI_ON_AXIS];
    const rki_gather_attrs attrs = {.indexing = rki_ids_of(op->name, RK_BOUNDS_SKIP), .format = format};
    return RKI_DO(scope, rki_apply_with_ids, RKI_CALL(op, &attrs, rows, ids));
}

rk_status rk_gather_backward(rk_tensor *dout, rk_tensor *x, rk_tensor *ids, const rk_gather_options *options,
                             rk_tensor **result) {
    RKI_READ_OPTIONS("gather_backward", options);
    rki_gather_attrs attrs = {.indexing = rki_ids_of("gather_backward", options->bounds)};
    attrs.indexing.axis = options->axis;
    attrs.indexing.batch_dims = options->batch_dims;
    return rki_apply_backward(RKI_CALL_INTO(options->out, &rki_gather_ops[RKI_ON_AXIS], &attrs, x, ids), X, dout,
                              result);
}

rk_status rk_gather_elements(rk_tensor *x, rk_tensor *ids, const rk_gather_elements_options *options,
                             rk_tensor **result) {
    RKI_READ_OPTIONS(rki_gather_ops[RKI_BY_ELEMENT].name, options);
    rki_indexing indexing = rki_ids_of(rki_gather_ops[RKI_BY_ELEMENT].name, options->bounds);
    indexing.form = RKI_BY_ELEMENT;
    indexing.axis = options->axis;
    return rki_gather(&indexing, x, ids, options->out, result);
}

rk_status rk_gather_nd(rk_tensor *x, rk_tensor *ids, const rk_gather_nd_options *options, rk_tensor **result) {
    RKI_READ_OPTIONS(rki_gather_ops[RKI_BY_TUPLE].name, options);
    rki_indexing indexing = rki_ids_of(rki_gather_ops[RKI_BY_TUPLE].name, options->bounds);
    indexing.form = RKI_BY_TUPLE;
    indexing.batch_dims = options->batch_dims;
    indexing.depth = rki_read_depth(ids);
    return rki_gather(&indexing, x, ids, options->out, result);
}

/* ---- Scatters ---- */

static void make_slices(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)spec;
    rk_tensor *slices = rki_scattered_slices(scope, call);
    results[0] = RKI_DO(scope, rki_tensor_alias, slices);
}

/* The gradient for `x`, or that for `y` before it is summed over the axes along which `y` was broadcast. */
static rk_tensor *unsummed_gradient(rki_scope *scope, const rki_backward *backward, int input) {
    static const rki_op slices_op = {.name = "broadcast_to_slices",
                                     .attrs_bytes = sizeof(rki_scatter_attrs),
                                     .inputs = {[Y] = RKI_DIFFERENTIABLE, [X] = RKI_SHAPE_ONLY, [IDS] = RKI_SHAPE_ONLY},
                                     .make = make_slices};
    const rki_scatter_attrs *attrs = backward->call.attrs;
    rk_tensor *dout = backward->dout, *ids = rki_saved(scope, backward, IDS);
    if (attrs->reduction == RKI_REDUCE_SUM)
        return RKI_DO(scope, rki_gather, &attrs->indexing, dout, ids, NULL);
    const bool is_set = attrs->reduction == RKI_REDUCE_LAST;
    rk_tensor *y = is_set ? backward->call.inputs[Y] : rki_saved(scope, backward, Y);
    if (is_set && input == X)
        return RKI_DO(scope, rki_apply_with_ids,
                      RKI_CALL(backward->call.op, attrs, dout, ids, rki_zeros_like(scope, y, dout->dtype)));
    if (attrs->broadcasts)
        y = RKI_EMIT(scope, &slices_op, attrs, dout, ids, y);
    return rki_scatter_shares(scope, &attrs->indexing, attrs->reduction, dout, ids, y,
                              is_set ? NULL : rki_saved(scope, backward, X), input == X);
}

static rk_tensor *scatter_gradient(rki_scope *scope, const rki_backward *backward, int input) {
    const rki_scatter_attrs *attrs = backward->call.attrs;
    if (input == X && attrs->reduction == RKI_REDUCE_SUM)
        return backward->dout;
    rk_tensor *whole = unsummed_gradient(scope, backward, input);
    return input == Y && attrs->broadcasts ? rki_sum_like(scope, whole, backward->call.inputs[Y]) : whole;
}

static bool scatter_saves(const rki_call *call, int input, int saved) {
    (void)input;
    const rki_reduction reduction = ((const rki_scatter_attrs *)call->attrs)->reduction;
    return reduction != RKI_REDUCE_SUM && reduction != RKI_REDUCE_LAST && (saved == X || saved == Y);
}

#define SCATTER_OP(op_name)                                                                                            \
    {.name = (op_name),                                                                                                \
     .attrs_bytes = sizeof(rki_scatter_attrs),                                                                         \
     .flags = RKI_IN_PLACE | RKI_SHAPED_BY_FIRST,                                                                      \
     .fusion = RKI_SCATTERS,                                                                                           \
     .inputs = {[X] = RKI_DIFFERENTIABLE, [Y] = RKI_DIFFERENTIABLE, [IDS] = RKI_IDS | RKI_GROUPED},                    \
     .check = rki_check_scatter,                                                                                       \
     .run = rki_run_scatter,                                                                                           \
     .gradient = scatter_gradient,                                                                                     \
     .saves = scatter_saves}

static const rki_op scatter_ops[] = {
    [RKI_ON_AXIS] = SCATTER_OP("scatter"),
    [RKI_BY_ELEMENT] = SCATTER_OP("scatter_elements"),
    [RKI_BY_TUPLE] = SCATTER_OP("scatter_nd"),
};
static const rki_op index_add_op = SCATTER_OP("index_add");

rk_status rki_index_add(const rki_indexing *indexing, rk_tensor *x, rk_tensor *ids, rk_tensor *y, rk_tensor *out,
                        rk_tensor **result) {
    const rki_op *op = indexing->form == RKI_ON_AXIS ? &index_add_op : &scatter_ops[indexing->form];
    const rki_scatter_attrs attrs = {.indexing = *indexing, .reduction = RKI_REDUCE_SUM};
    return rki_apply_with_ids(RKI_CALL_INTO(out, op, &attrs, x, ids, y), result);
}

rk_status rk_index_add(rk_tensor *x, rk_tensor *ids, rk_tensor *y, const rk_index_add_options *options,
                       rk_tensor **result) {
    RKI_READ_OPTIONS(index_add_op.name, options);
    rki_indexing indexing = rki_ids_of(index_add_op.name, options->bounds);
    indexing.axis = options->axis;
    return rki_index_add(&indexing, x, ids, y, options->out, result);
}

static rk_status read_scatter_options(const char *name, const rk_scatter_options *options, rki_scatter_attrs *attrs) {
    static const rki_reduction reductions[] = {RKI_REDUCE_LAST, RKI_REDUCE_SUM, RKI_REDUCE_PRODUCT, RKI_REDUCE_MIN,
                                               RKI_REDUCE_MAX};
    if ((unsigned)options->reduce > RK_SCATTER_MAX)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %d is not a value of reduce", name, (int)options->reduce);
    *attrs = (rki_scatter_attrs){.indexing = rki_ids_of(name, options->bounds),
                                 .reduction = reductions[options->reduce],
                                 .broadcasts = options->broadcast};
    attrs->indexing.axis = options->axis;
    return RK_OK;
}

static rk_status scatter(rki_form form, rk_tensor *x, rk_tensor *ids, rk_tensor *y, const rk_scatter_options *options,
                         rk_tensor **result) {
    const char *name = scatter_ops[form].name;
    rki_scatter_attrs attrs;
    RKI_READ_OPTIONS(name, options);
    RKI_TRY(read_scatter_options(name, options, &attrs));
    if (form == RKI_BY_TUPLE && options->axis != 0)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: takes no axis", name);
    attrs.indexing.form = form;
    attrs.indexing.depth = form == RKI_BY_TUPLE ? rki_read_depth(ids) : 0;
    return rki_apply_with_ids(RKI_CALL_INTO(options->out, &scatter_ops[form], &attrs, x, ids, y), result);
}

rk_status rk_scatter(rk_tensor *x, rk_tensor *ids, rk_tensor *y, const rk_scatter_options *options,
                     rk_tensor **result) {
    return scatter(RKI_ON_AXIS, x, ids, y, options, result);
}

rk_status rk_scatter_backward(rk_tensor *dout, rk_tensor *x, rk_tensor *ids, rk_tensor *y, bool for_y,
                              const rk_scatter_options *options, rk_tensor **result) {
    rki_scatter_attrs attrs;
    RKI_READ_OPTIONS("scatter_backward", options);
    RKI_TRY(read_scatter_options("scatter_backward", options, &attrs));
    return rki_apply_backward(RKI_CALL_INTO(options->out, &scatter_ops[RKI_ON_AXIS], &attrs, x, ids, y), for_y ? Y : X,
                              dout, result);
}

rk_status rk_scatter_elements(rk_tensor *x, rk_tensor *ids, rk_tensor *y, const rk_scatter_options *options,
                              rk_tensor **result) {
    return scatter(RKI_BY_ELEMENT, x, ids, y, options, result);
}

rk_status rk_scatter_nd(rk_tensor *x, rk_tensor *ids, rk_tensor *y, const rk_scatter_options *options,
                        rk_tensor **result) {
    return scatter(RKI_BY_TUPLE, x, ids, y, options, result);
}
