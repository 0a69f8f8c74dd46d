#include "ops/index/ids.h"

#include "core/number.h"
#include "dispatch/frozen.h"
#include "ops/keyed/keyed.h"

#include <inttypes.h>
#include <stdio.h>

rk_status rki_check_bounds(const char *name, rk_bounds bounds) {
    if ((unsigned)bounds > RK_BOUNDS_CLIP)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %d is not a value of bounds", name, (int)bounds);
    return RK_OK;
}

rk_status rki_check_ids(const rki_indexing *indexing, const rk_tensor *ids) {
    if (!rki_is_integer(ids->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: %s must be integers, not %s", indexing->name, indexing->noun,
                        rk_dtype_name(ids->dtype));
    return rki_check_bounds(indexing->name, indexing->rule.bounds);
}

rk_status rki_check_missing(const rki_indexing *indexing, const rk_tensor *table) {
    const char *name = indexing->name;
    if ((unsigned)indexing->missing > RK_MISSING_RAISE)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %d is not a value of missing", name, (int)indexing->missing);
    if (!rki_is_keyed(table) && indexing->missing != RK_MISSING_INITIAL)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: missing is for keyed tables; give any other table bounds", name);
    if (rki_is_keyed(table) && (indexing->rule.bounds != RK_BOUNDS_RAISE || indexing->rule.offset != 0))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: a keyed table has every key, so it takes missing, not bounds or offset",
                        name);
    return RK_OK;
}

rk_status rki_apply_with_ids(const rki_call *call, rk_tensor **results) {
    const rk_tensor *data = call->out ? call->out : call->inputs[0];
    if (!data || !rki_is_gpu(data->backend))
        return rki_apply(call, results);
    rki_call moved = *call;
    rki_scope scope;
    rki_scope_open(&scope);
    for (int i = 0; i < call->num_inputs; i++) {
        rk_tensor *input = call->inputs[i];
        if (input && rki_input_is(call, i, RKI_IDS) && !rki_is_gpu(input->backend))
            rki_replace_input(&scope, call, &moved, i, RKI_DO(&scope, rk_to_device, input, data->backend->device));
    }
    RKI_STEP(&scope, rki_apply(&moved, results));
    return rki_scope_close(&scope, RK_OK);
}

rk_tensor *rki_ids_beside(rki_scope *scope, rk_tensor *ids, const rk_tensor *data) {
    const bool moves = ids && data && rki_is_gpu(data->backend) && !rki_is_gpu(ids->backend);
    return moves ? RKI_DO(scope, rk_to_device, ids, data->backend->device) : ids;
}

static rk_status explain_id(const rki_check *check, int64_t position) {
    const rk_tensor *ids = check->tensor;
    const rki_indexing *indexing = &check->indexing;
    const int64_t size = rki_itemsize(ids->dtype);
    rki_element element;
    RKI_TRY(rki_download(ids->backend, &element, ids->data + position * size, (size_t)size));
    const int64_t id = rki_load_integer(&element, ids->dtype);
    const int part = indexing->form == RKI_BY_TUPLE ? (int)(position % indexing->depth) : 0;
    const int64_t limit = indexing->form == RKI_BY_TUPLE ? check->limits[part] : check->limit;
    const bool is_negative = id < 0 && ids->dtype != RK_UINT64;
    char offset[64] = "";
    if (indexing->rule.offset)
        snprintf(offset, sizeof offset, " once the offset %" PRId64 " is subtracted", indexing->rule.offset);
    return RKI_FAIL(RK_ERROR_INDEX, "%s: %s%s is %s%" PRIu64 ", outside [%" PRId64 ", %" PRId64 ") for axis %d%s",
                    indexing->name, indexing->noun, rki_position_text(ids->ndim, ids->shape, position).text,
                    is_negative ? "-" : "", is_negative ? -(uint64_t)id : (uint64_t)id,
                    indexing->rule.bounds == RK_BOUNDS_SIGNED ? -limit : 0, limit, (int)indexing->axis + part, offset);
}

rk_status rki_open_tuples(rki_scope *scope, const rki_indexing *indexing, rk_tensor *ids, int axis,
                          const int64_t *limits, int depth, rki_id_reader *reader) {
    const rk_bounds bounds = indexing->rule.bounds;
    int64_t limit = INT64_MAX;
    for (int part = 0; part < depth; part++)
        limit = rki_min(limit, limits[part]);
    reader->check = (rki_check){
        .tensor = rki_contiguous(scope, ids, ids->dtype), .limit = limit, .indexing = *indexing, .explain = explain_id};
    reader->check.indexing.axis = axis;
    for (int part = 0; part < depth; part++)
        reader->check.limits[part] = limits[part];
    reader->ids = (rki_ids){.data = rki_data(reader->check.tensor),
                            .dtype = ids->dtype,
                            .count = ids->size,
                            .limit = limit,
                            .rule = indexing->rule,
                            .fault = &reader->fault};
    const bool can_be_bad = limit != RK_KEYED && bounds != RK_BOUNDS_SKIP && (bounds != RK_BOUNDS_CLIP || limit == 0);
    if (rki_is_gpu(ids->backend) && ids->size > 0 && can_be_bad)
        RKI_STEP(scope, rki_queue_check(&reader->check, &reader->ids.ticket));
    return scope->status;
}

rk_status rki_explain_ids(const rki_id_reader *reader, rk_status status) {
    return status == RK_ERROR_INDEX ? explain_id(&reader->check, reader->fault) : status;
}

static rk_tensor *resolve_keys(rki_scope *scope, const rki_id_reader *reader) {
    const rki_id_rule *rule = &reader->ids.rule;
    const rk_tensor *keys = rule->has_padding_id ? rki_keys_on_host(scope, reader->check.tensor) : NULL;
    rk_tensor *rows = rki_host_vector(scope, reader->ids.count);
    for (int64_t i = 0; rows && i < rows->size; i++)
        ((int64_t *)rows->data)[i] = keys && ((const int64_t *)keys->data)[i] == rule->padding_id ? RKI_SKIPPED : 0;
    return rki_on(scope, rows, reader->check.tensor->backend);
}

rk_tensor *rki_resolved(rki_scope *scope, const rki_id_reader *reader) {
    if (reader->ids.limit == RK_KEYED)
        return resolve_keys(scope, reader);
    const rki_backend *backend = reader->check.tensor->backend;
    rk_tensor *rows = rki_vector(scope, backend, RK_INT64, reader->ids.count);
    RKI_STEP(scope, rki_explain_ids(reader, backend->resolve_ids(&reader->ids, rki_data(rows))));
    return scope->status ? NULL : rows;
}

bool rki_key_for(const rki_id_reader *reader, int kind, rki_memo_key *key) {
    const rki_id_rule *rule = &reader->ids.rule;
    *key = (rki_memo_key){.kind = kind, .bounds = rule->bounds, .limit = reader->ids.limit};
    return rki_is_frozen(reader->check.tensor) && !rule->has_padding_id && rule->offset == 0;
}

rk_tensor *rki_shared_rows(rki_scope *scope, const rki_id_reader *reader) {
    rki_memo_key key;
    if (!rki_key_for(reader, RKI_MEMO_ROWS, &key))
        return rki_resolved(scope, reader);
    rk_tensor *known = rki_recall(scope, reader->check.tensor, key);
    return known ? known : rki_remember(scope, reader->check.tensor, key, rki_resolved(scope, reader));
}

rk_tensor *rki_permuted(rki_scope *scope, const rk_tensor *values, const int64_t *positions, int64_t count) {
    if (!values)
        return NULL;
    int64_t fault;
    rk_tensor *permuted = rki_vector(scope, values->backend, values->dtype, count);
    const rki_copy_rows_job job = {.ids = {.data = positions,
                                           .dtype = RK_INT64,
                                           .count = count,
                                           .limit = values->size,
                                           .rule.bounds = RK_BOUNDS_SKIP,
                                           .fault = &fault},
                                   .batches = 1,
                                   .source = rki_matrix(values->data, values->dtype, values->size, 1),
                                   .out = rki_data(permuted)};
    RKI_STEP(scope, values->backend->copy_rows(&job));
    return scope->status ? NULL : permuted;
}

static void make_resolved(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)spec;
    rki_id_reader reader;
    if (rki_open_ids(scope, call->attrs, call->inputs[0], 0, call->inputs[1]->shape[0], &reader) != RK_OK)
        return;
    results[0] = rki_resolved(scope, &reader);
}

rk_tensor *rki_resolve(rki_scope *scope, const rki_indexing *indexing, rk_tensor *ids, rk_tensor *table) {
    static const rki_op op = {.name = "resolve_ids",
                              .attrs_bytes = sizeof(rki_indexing),
                              .flags = RKI_SHAPED_BY_FIRST,
                              .inputs = {[1] = RKI_SHAPE_ONLY | RKI_KEYED},
                              .make = make_resolved};
    return RKI_EMIT(scope, &op, indexing, ids, table);
}
