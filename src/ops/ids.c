#include "ops/ids.h"

#include "core/number.h"

#include <inttypes.h>
#include <stdio.h>

rk_status rki_check_ids(const rki_indexing *indexing, const rk_tensor *ids) {
    if (!rki_is_integer(ids->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: %s must be integers, not %s", indexing->name, indexing->noun,
                        rk_dtype_name(ids->dtype));
    if ((unsigned)indexing->rule.bounds > RK_BOUNDS_CLIP)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %d is not a value of bounds", indexing->name, (int)indexing->rule.bounds);
    return RK_OK;
}

static rk_status check_batch(const rki_indexing *indexing, const rk_tensor *x, const rk_tensor *ids, int axis) {
    const int64_t batch_dims = indexing->batch_dims;
    if (batch_dims < 0 || batch_dims > axis || batch_dims > ids->ndim)
        return RKI_FAIL(RK_ERROR_VALUE,
                        "%s: batch_dims is %" PRId64
                        ", but must be from 0 to the lesser of axis (%d) and the rank of ids (%d)",
                        indexing->name, batch_dims, axis, ids->ndim);
    if (!rki_same_lengths(x->shape, ids->shape, (int)batch_dims))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: with batch_dims %" PRId64 ", shapes %s and %s must begin alike",
                        indexing->name, batch_dims, RKI_SHAPE_TEXT(x), RKI_SHAPE_TEXT(ids));
    return RK_OK;
}

rk_status rki_gather_shape(const rki_indexing *indexing, const rk_tensor *x, const rk_tensor *ids, rki_spec *spec) {
    int axis;
    RKI_TRY(rki_check_ids(indexing, ids));
    RKI_TRY(rki_resolve_axis(indexing->name, indexing->axis, x->ndim, &axis));
    RKI_TRY(check_batch(indexing, x, ids, axis));
    RKI_TRY(rki_check_ndim(indexing->name, x->ndim - 1 + ids->ndim - indexing->batch_dims));
    spec->ndim = 0;
    for (int i = 0; i < axis; i++)
        spec->shape[spec->ndim++] = x->shape[i];
    for (int i = (int)indexing->batch_dims; i < ids->ndim; i++)
        spec->shape[spec->ndim++] = ids->shape[i];
    for (int i = axis + 1; i < x->ndim; i++)
        spec->shape[spec->ndim++] = x->shape[i];
    return RK_OK;
}

rk_status rki_lookup_dtype(const char *name, const rk_tensor *table, rk_dtype asked, rk_dtype *result) {
    *result = asked == RK_DTYPE_DEFAULT ? table->dtype : asked;
    RKI_TRY(rki_check_dtype(name, *result));
    if (*result != table->dtype && !(rki_is_float(table->dtype) && rki_is_float(*result)))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: dtype converts between float types only, not from %s to %s", name,
                        rk_dtype_name(table->dtype), rk_dtype_name(*result));
    return RK_OK;
}

rk_status rki_open_ids(rki_scope *scope, const rki_indexing *indexing, rk_tensor *ids, int axis, int64_t limit,
                       rki_id_reader *reader) {
    reader->indexing = indexing;
    reader->tensor = rki_contiguous(scope, ids, ids->dtype);
    reader->axis = axis;
    reader->ids = (rki_ids){rki_data(reader->tensor), ids->dtype, ids->size, limit, indexing->rule, &reader->fault};
    return scope->status;
}

rk_status rki_explain_ids(const rki_id_reader *reader, rk_status status) {
    if (status != RK_ERROR_INDEX)
        return status;
    const rk_tensor *ids = reader->tensor;
    const rki_id_rule rule = reader->ids.rule;
    const int64_t size = rki_itemsize(ids->dtype), limit = reader->ids.limit;
    rki_element element;
    RKI_TRY(ids->backend->download(&element, ids->data + reader->fault * size, (size_t)size));
    const int64_t id = rki_load_integer(&element, ids->dtype);
    const bool is_negative = id < 0 && ids->dtype != RK_UINT64;
    char offset[64] = "";
    if (rule.offset)
        snprintf(offset, sizeof offset, " once the offset %" PRId64 " is subtracted", rule.offset);
    return RKI_FAIL(RK_ERROR_INDEX, "%s: %s%s is %s%" PRIu64 ", outside [%" PRId64 ", %" PRId64 ") for axis %d%s",
                    reader->indexing->name, reader->indexing->noun, rki_position_text(ids, reader->fault).text,
                    is_negative ? "-" : "", is_negative ? -(uint64_t)id : (uint64_t)id,
                    rule.bounds == RK_BOUNDS_SIGNED ? -limit : 0, limit, reader->axis, offset);
}

rk_tensor *rki_resolved(rki_scope *scope, const rki_id_reader *reader) {
    const rki_backend *backend = reader->tensor->backend;
    rk_tensor *rows = rki_vector(scope, backend, RK_INT64, reader->ids.count);
    RKI_STEP(scope, rki_explain_ids(reader, backend->resolve_ids(&reader->ids, rki_data(rows))));
    return scope->status ? NULL : rows;
}

rk_tensor *rki_permuted(rki_scope *scope, const rk_tensor *values, const int64_t *positions, int64_t count) {
    if (!values)
        return NULL;
    int64_t fault;
    rk_tensor *permuted = rki_vector(scope, values->backend, values->dtype, count);
    const rki_copy_rows_job job = {
        .ids = {positions, RK_INT64, count, values->size, {.bounds = RK_BOUNDS_SKIP}, &fault},
        .batches = 1,
        .source = rki_matrix(values->data, values->dtype, values->size, 1),
        .out = rki_data(permuted)};
    RKI_STEP(scope, values->backend->copy_rows(&job));
    return scope->status ? NULL : permuted;
}

static rk_tensor *make_resolved(rki_scope *scope, const rki_call *call, const rki_spec *spec) {
    (void)spec;
    rki_id_reader reader;
    if (rki_open_ids(scope, call->attrs, call->inputs[0], 0, call->inputs[1]->shape[0], &reader) != RK_OK)
        return NULL;
    return rki_resolved(scope, &reader);
}

rk_tensor *rki_resolve(rki_scope *scope, const rki_indexing *indexing, rk_tensor *ids, rk_tensor *table) {
    static const rki_op op = {"resolve_ids", sizeof(rki_indexing), RKI_SHAPED_BY_FIRST, .make = make_resolved};
    return RKI_EMIT(scope, &op, indexing, ids, table);
}

static rk_tensor *make_kept_positions(rki_scope *scope, const rki_call *call, const rki_spec *spec) {
    const rki_backend *backend = spec->backend;
    rk_tensor *positions = rki_temporary(scope, call->inputs[0], RK_INT64);
    const rki_compact_job job = {.lists = {.count = 1, .num_terms = call->inputs[0]->size},
                                 .rows = rki_data(rki_copy_of(scope, call->inputs[0], RK_INT64)),
                                 .starts = rki_data(rki_vector(scope, backend, RK_INT64, 2)),
                                 .positions = rki_data(positions)};
    rki_spec kept = *spec;
    RKI_STEP(scope, backend->compact(&job));
    RKI_STEP(scope, backend->download(&kept.shape[0], job.starts + 1, sizeof(int64_t)));
    return RKI_DO(scope, rki_tensor_view, positions, &kept, NULL, 0);
}

rk_tensor *rki_kept_positions(rki_scope *scope, rk_tensor *rows) {
    static const rki_op op = {"kept_positions", 0, RKI_SIZED_BY_DATA, .make = make_kept_positions};
    return RKI_EMIT(scope, &op, NULL, rows);
}
