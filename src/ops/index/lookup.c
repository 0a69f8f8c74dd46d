#include "ops/index/lookup.h"

#include "ops/index/gather.h"
#include "ops/index/gather_scatter.h"
#include "ops/index/ids.h"
#include "ops/index/lookup_backward.h"
#include "ops/index/table.h"

enum { ROWS, IDS };
#define NAME "embedding_lookup"

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    const rki_gather_attrs *attrs = backward->call.attrs;
    rk_tensor *rows = backward->call.inputs[input], *ids = rki_saved(scope, backward, IDS);
    RKI_STEP(scope, rki_check_table_gradient(attrs->indexing.name, rows, attrs->format, attrs->dtype));
    return rki_lookup_backward(scope, &attrs->indexing, ids, backward->dout, rows);
}

rk_status rk_gather(rk_tensor *x, rk_tensor *ids, const rk_gather_options *options, rk_tensor **result) {
    static const rki_op sparse_op = RKI_GATHER_OP("gather", RKI_LOOKS_UP, gradient);
    RKI_READ_OPTIONS(sparse_op.name, options);
    rki_gather_attrs attrs = {.indexing = rki_ids_of(sparse_op.name, options->bounds)};
    attrs.indexing.axis = options->axis;
    attrs.indexing.batch_dims = options->batch_dims;
    if (options->sparse_grad && x && (options->axis == 0 || options->axis == -x->ndim))
        return rki_apply_with_ids(RKI_CALL_INTO(options->out, &sparse_op, &attrs, x, ids), result);
    return rki_gather(&attrs.indexing, x, ids, options->out, result);
}

static const rki_op lookup_op = RKI_GATHER_OP(NAME, RKI_LOOKS_UP, gradient);

rk_tensor *rki_look_up(rki_scope *scope, const rki_indexing *indexing, rk_tensor *table, rk_tensor *ids) {
    const rki_gather_attrs attrs = {.indexing = *indexing};
    return RKI_DO(scope, rki_apply_with_ids, RKI_CALL(&lookup_op, &attrs, table, ids));
}

static rk_status look_up(rk_tensor *rows, rki_row_format format, rk_tensor *ids,
                         const rk_embedding_lookup_options *options, rk_tensor **result) {
    rki_gather_attrs attrs = {.indexing = rki_ids_of(NAME, options->bounds), .format = format, .dtype = options->dtype};
    attrs.indexing.rule.offset = options->offset;
    return rki_apply_with_ids(RKI_CALL_INTO(options->out, &lookup_op, &attrs, rows, ids), result);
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
