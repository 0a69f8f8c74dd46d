#include "ops/index/groups.h"

#include "dispatch/frozen.h"
#include "ops/index/picked_rows.h"

int64_t rki_count_grouped_ids(const rk_tensor *packed) {
    return packed->shape[1] - 2;
}

rki_groups rki_unpack_groups(const rk_tensor *packed) {
    int64_t *data = (int64_t *)packed->data;
    const int64_t length = packed->shape[1];
    return (rki_groups){
        .count = data + length - 1, .rows = data, .offsets = data + length, .positions = data + 2 * length};
}

static rk_tensor *new_groups(rki_scope *scope, const rki_id_reader *reader) {
    const rk_tensor *ids = reader->check.tensor;
    const rki_spec spec = {.backend = ids->backend, .dtype = RK_INT64, .ndim = 2, .shape = {3, ids->size + 2}};
    rk_tensor *packed = RKI_DO(scope, rki_tensor_new, reader->check.indexing.name, &spec);
    if (!packed)
        return NULL;
    const rki_groups groups = rki_unpack_groups(packed);
    RKI_STEP(scope, rki_explain_ids(reader, spec.backend->group(&reader->ids, &groups)));
    return scope->status ? NULL : packed;
}

rk_tensor *rki_find_groups(rki_scope *scope, const rki_id_reader *reader, rki_grouping *shared) {
    rki_memo_key key;
    if (rki_key_for(reader, RKI_MEMO_GROUPS, &key)) {
        rk_tensor *known = rki_recall(scope, reader->check.tensor, key);
        return known ? known : rki_remember(scope, reader->check.tensor, key, new_groups(scope, reader));
    }
    if (shared && shared->groups && shared->limit == reader->ids.limit)
        return RKI_DO(scope, rki_tensor_alias, shared->groups);
    rk_tensor *packed = new_groups(scope, reader);
    if (shared && packed) {
        rk_tensor_release(shared->groups);
        *shared = (rki_grouping){.groups = rk_tensor_retain(packed), .limit = reader->ids.limit};
    }
    return packed;
}

rk_status rki_group(rki_scope *scope, const rki_id_reader *reader, rki_groups *groups) {
    const rk_tensor *packed = new_groups(scope, reader);
    *groups = packed ? rki_unpack_groups(packed) : (rki_groups){0};
    return scope->status;
}

static bool are_frozen(const rk_tensor *values, const rk_tensor *packed) {
    return rki_is_frozen(values) && rki_is_frozen(packed);
}

/* The values of the terms, or their rows if they have heads, in the order of the groups. */
static rk_tensor *in_group_order(rki_scope *scope, rk_tensor *values, bool has_heads, const rk_tensor *packed) {
    const rki_memo_key key = {
        .kind = RKI_MEMO_IN_GROUP_ORDER, .limit = has_heads ? values->shape[1] : -1, .other = packed->storage->id};
    rk_tensor *ordered = are_frozen(values, packed) ? rki_recall(scope, values, key) : NULL;
    if (ordered)
        return ordered;
    const rki_spec vector = {
        .backend = packed->backend, .dtype = RK_INT64, .ndim = 1, .shape = {rki_count_grouped_ids(packed)}};
    int64_t *positions = rki_unpack_groups(packed).positions;
    if (has_heads)
        ordered = rki_factor_values(scope, (rki_factor){.source = values,
                                                        .rows = RKI_DO(scope, rki_tensor_view, packed, &vector, NULL,
                                                                       (char *)positions - packed->data)});
    else
        ordered = rki_permuted(scope, rki_contiguous(scope, values, values->dtype), positions, vector.shape[0]);
    return are_frozen(values, packed) ? rki_remember(scope, values, key, ordered) : ordered;
}

rk_status rki_take_groups(rki_scope *scope, const rk_tensor *packed, rk_tensor *labels, rk_tensor *weights,
                          rki_reduce_rows_job *job) {
    RKI_TRY(scope->status);
    const rki_groups groups = rki_unpack_groups(packed);
    const int64_t count = rki_count_grouped_ids(packed);
    job->terms.segments = rki_group_segments(&groups, count);
    job->terms.rows = groups.positions;
    const bool has_heads = weights && weights->ndim == 2;
    if (labels && packed->backend->finds_rows && !has_heads && !are_frozen(labels, packed))
        job->terms.labels = rki_data(labels);
    else if (labels)
        job->terms.rows = rki_data(in_group_order(scope, labels, false, packed));
    if (weights)
        rki_give_weights(scope, in_group_order(scope, weights, has_heads, packed), job);
    job->target_rows = groups.rows;
    return scope->status;
}

rk_status rki_group_terms(rki_scope *scope, const rki_id_reader *reader, rki_grouping *shared,
                          rki_reduce_rows_job *job) {
    return rki_take_groups(scope, rki_find_groups(scope, reader, shared), NULL, NULL, job);
}

static void make_groups(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)spec;
    rki_id_reader reader;
    if (rki_open_ids(scope, call->attrs, call->inputs[0], 0, call->inputs[1]->shape[0], &reader) != RK_OK)
        return;
    results[0] = rki_find_groups(scope, &reader, call->grouping);
}

const rki_op rki_group_op = {.name = "group",
                             .attrs_bytes = sizeof(rki_indexing),
                             .flags = RKI_SHAPED_BY_FIRST,
                             .inputs = {RKI_GROUPED, RKI_SHAPE_ONLY},
                             .make = make_groups,
                             .role = RKI_GROUPS};
