/* The gathers, and embedding_lookup. */
#include "core/mapping.h"
#include "dispatch/strided.h"
#include "ops/index/lookup_backward.h"
#include "ops/index/places.h"
#include "ops/index/tables.h"

enum { X, IDS, DOUT };

typedef struct gather_attrs {
    rki_indexing indexing;
    rk_dtype dtype;
    bool sparse_grad;
} gather_attrs;

static rk_status check(const rki_call *call, rki_spec *spec) {
    const gather_attrs *attrs = call->attrs;
    RKI_TRY(rki_gather_shape(&attrs->indexing, call->inputs[X], call->inputs[IDS], spec));
    return rki_lookup_dtype(attrs->indexing.name, call->inputs[X]->dtype, attrs->dtype, &spec->dtype);
}

static rk_status copy_from_slab(rki_scope *scope, const rk_tensor *source, const rki_id_reader *reader,
                                const rki_copy_rows_job *job) {
    if (rki_is_mapped(source) && job->source.outer == 1) {
        const int64_t *wanted = rki_data(rki_resolved(scope, reader));
        RKI_TRY(scope->status);
        rki_request_rows(source, &job->source, wanted, reader->ids.count);
    }
    return rki_explain_ids(reader, source->backend->copy_rows(job));
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *result = results[0];
    const rki_indexing *indexing = &((const gather_attrs *)call->attrs)->indexing;
    rk_tensor *x = call->inputs[X];
    rk_tensor *rows = result->dtype == x->dtype ? result : rki_temporary(scope, result, x->dtype);
    rki_places places;
    RKI_TRY(rki_open_places(scope, indexing, x, call->inputs[IDS], &places));
    const rki_id_reader *reader = &places.reader;
    const int batch_dims = indexing->form == RKI_ON_AXIS ? (int)indexing->batch_dims : 0;
    rki_copy_rows_job job;
    job.ids = reader->ids;
    job.batches = rki_product(x->shape, 0, batch_dims);
    job.out = rki_data(rows);
    job.check_first = rows == call->out;
    rki_strided_rows strided = {
        .table = x, .batch_dims = batch_dims, .begin = places.begin, .end = places.end, .count = reader->ids.count};
    const rk_tensor *source = rki_slab_unless_strided(scope, &strided, &job.source);
    RKI_TRY(scope->status);
    if (source) {
        RKI_TRY(copy_from_slab(scope, source, reader, &job));
    } else {
        strided.rows = rki_data(rki_resolved(scope, reader));
        RKI_STEP(scope, rki_read_strided(&strided, rki_data(rows)));
        RKI_TRY(scope->status);
    }
    return rows == result ? RK_OK : rki_copy(result, rows);
}

/* With batch axes, each (matrix, id) names a row of x flattened to two axes, and dout is added to those. */
static rk_status run_batched_backward(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *result = results[0];
    const rki_indexing *indexing = call->attrs;
    rk_tensor *x = call->inputs[X], *ids = call->inputs[IDS];
    const int axis = rki_axis_of(indexing, x);
    RKI_TRY(rki_zero_new(result));
    if (call->inputs[DOUT]->size == 0 || result->size == 0)
        return RK_OK;
    const int64_t batches = rki_product(x->shape, 0, (int)indexing->batch_dims), per_batch = ids->size / batches;
    const int64_t matrices = rki_product(x->shape, 0, axis), width = rki_product(x->shape, axis + 1, x->ndim);
    const int64_t shape[] = {batches, -1, per_batch}, flat_shape[] = {-1, width};
    rki_id_reader reader;
    RKI_TRY(rki_open_ids(scope, indexing, ids, axis, x->shape[axis], &reader));
    rk_tensor *rows = RKI_DO(scope, rk_reshape, rki_resolved(scope, &reader), 3, shape);
    rk_tensor *matrix = rki_vector(scope, x->backend, RK_INT64, matrices * per_batch);
    RKI_STEP(scope,
             x->backend->label_terms(&(rki_segments){matrices, matrices * per_batch, NULL, NULL}, rki_data(matrix)));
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

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    const gather_attrs *attrs = backward->call.attrs;
    const rki_indexing *indexing = &attrs->indexing;
    rk_tensor *x = backward->call.inputs[input], *ids = rki_saved(scope, backward, IDS);
    RKI_STEP(scope, rki_check_table_gradient(indexing->name, x->dtype, attrs->dtype));
    if (scope->status)
        return NULL;
    if (attrs->sparse_grad && rki_axis_of(indexing, x) == 0)
        return rki_lookup_backward(scope, indexing, ids, backward->dout, x);
    if (indexing->form == RKI_ON_AXIS && indexing->batch_dims > 0)
        return RKI_EMIT(scope, &batched_backward_op, indexing, x, ids, backward->dout);
    rk_tensor *zeros = rki_zeros_like(scope, x, x->dtype);
    return RKI_DO(scope, rki_index_add, indexing, zeros, ids, backward->dout, zeros);
}

#define GATHER_OP(op_name, op_role)                                                                                    \
    {.name = (op_name),                                                                                                \
     .attrs_bytes = sizeof(gather_attrs),                                                                              \
     .role = (op_role),                                                                                                \
     .inputs = {[X] = RKI_DIFFERENTIABLE, [IDS] = RKI_IDS},                                                            \
     .check = check,                                                                                                   \
     .run = run,                                                                                                       \
     .gradient = gradient}

static const rki_op ops[] = {
    [RKI_ON_AXIS] = GATHER_OP("gather", RKI_LOOKS_UP),
    [RKI_BY_ELEMENT] = GATHER_OP("gather_elements", RKI_NO_ROLE),
    [RKI_BY_TUPLE] = GATHER_OP("gather_nd", RKI_NO_ROLE),
};
static const rki_op lookup_op = GATHER_OP("embedding_lookup", RKI_LOOKS_UP);

static rk_status apply(const rki_op *op, const gather_attrs *attrs, rk_tensor *x, rk_tensor *ids, rk_tensor *out,
                       rk_tensor **result) {
    return rki_apply_with_ids(
        &(rki_call){.op = op, .attrs = attrs, .inputs = (rk_tensor *[]){x, ids}, .num_inputs = 2, .out = out}, result);
}

rk_status rki_gather(const rki_indexing *indexing, rk_tensor *x, rk_tensor *ids, rk_tensor **result) {
    return apply(&ops[indexing->form], &(gather_attrs){*indexing}, x, ids, NULL, result);
}

rk_status rk_gather(rk_tensor *x, rk_tensor *ids, const rk_gather_options *options, rk_tensor **result) {
    static const rk_gather_options defaults;
    const rki_op *op = &ops[RKI_ON_AXIS];
    options = options ? options : &defaults;
    RKI_TRY(RKI_CHECK_RESERVED(op->name, options));
    const gather_attrs attrs = {{op->name, "ids", {.bounds = options->bounds}, options->axis, options->batch_dims},
                                .sparse_grad = options->sparse_grad};
    return apply(op, &attrs, x, ids, options->out, result);
}

rk_status rk_gather_elements(rk_tensor *x, rk_tensor *ids, const rk_gather_elements_options *options,
                             rk_tensor **result) {
    static const rk_gather_elements_options defaults;
    const rki_op *op = &ops[RKI_BY_ELEMENT];
    options = options ? options : &defaults;
    RKI_TRY(RKI_CHECK_RESERVED(op->name, options));
    const gather_attrs attrs = {{op->name, "ids", {.bounds = options->bounds}, options->axis, 0, RKI_BY_ELEMENT}};
    return apply(op, &attrs, x, ids, options->out, result);
}

rk_status rk_gather_nd(rk_tensor *x, rk_tensor *ids, const rk_gather_nd_options *options, rk_tensor **result) {
    static const rk_gather_nd_options defaults;
    const rki_op *op = &ops[RKI_BY_TUPLE];
    options = options ? options : &defaults;
    RKI_TRY(RKI_CHECK_RESERVED(op->name, options));
    const gather_attrs attrs = {
        {op->name, "ids", {.bounds = options->bounds}, 0, options->batch_dims, RKI_BY_TUPLE, rki_read_depth(ids)}};
    return apply(op, &attrs, x, ids, options->out, result);
}

rk_status rk_embedding_lookup(rk_tensor *table, rk_tensor *ids, const rk_embedding_lookup_options *options,
                              rk_tensor **result) {
    static const rk_embedding_lookup_options defaults;
    options = options ? options : &defaults;
    RKI_TRY(RKI_CHECK_RESERVED(lookup_op.name, options));
    const gather_attrs attrs = {
        {lookup_op.name, "ids", .rule = {.bounds = options->bounds, .offset = options->offset}}, options->dtype, true};
    if (rki_is_quantized(options->quantization))
        return rki_look_up_quantized(&(rki_quantized_lookup){attrs.indexing, options->quantization, options->dtype},
                                     table, ids, options->out, result);
    return apply(&lookup_op, &attrs, table, ids, options->out, result);
}
