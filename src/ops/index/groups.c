#include "ops/index/groups.h"

#include "dispatch/frozen.h"
#include "ops/keyed/keyed.h"

int64_t rki_count_grouped_ids(const rk_tensor *packed) {
    return packed->shape[1] - 2;
}

rki_groups rki_unpack_groups(const rk_tensor *packed) {
    int64_t *data = (int64_t *)packed->data;
    const int64_t length = packed->shape[1];
    return (rki_groups){
        .count = data + length - 1, .rows = data, .offsets = data + length, .positions = data + 2 * length};
}

rk_tensor *rki_new_packed_groups(rki_scope *scope, const char *name, const rk_tensor *ids) {
    const rki_spec spec = {.backend = ids->backend, .dtype = RK_INT64, .ndim = 2, .shape = {3, ids->size + 2}};
    return RKI_DO(scope, rki_tensor_new, name, &spec);
}

/* Keys are grouped on the host, where their table's index is. */
static rk_tensor *new_groups(rki_scope *scope, const rki_id_reader *reader) {
    rki_ids given = reader->ids;
    const rk_tensor *ids = reader->check.tensor;
    if (given.limit == RK_KEYED) {
        if (!(ids = rki_keys_on_host(scope, reader->check.tensor)))
            return NULL;
        given.data = ids->data;
        given.dtype = ids->dtype;
    }
    rk_tensor *packed = rki_new_packed_groups(scope, reader->check.indexing.name, ids);
    if (!packed)
        return NULL;
    const rki_groups groups = rki_unpack_groups(packed);
    RKI_STEP(scope, rki_explain_ids(reader, ids->backend->group(&given, &groups)));
    return scope->status ? NULL : rki_on(scope, packed, reader->check.tensor->backend);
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

void rki_give_groups(const rk_tensor *packed, rki_reduce_rows_job *job) {
    const rki_groups groups = rki_unpack_groups(packed);
    job->terms.segments = rki_group_segments(&groups, rki_count_grouped_ids(packed));
    job->terms.rows = groups.positions;
    job->target_rows = groups.rows;
}

rk_status rki_group_terms(rki_scope *scope, const rki_id_reader *reader, rki_grouping *shared,
                          rki_reduce_rows_job *job) {
    const rk_tensor *packed = rki_find_groups(scope, reader, shared);
    RKI_TRY(scope->status);
    rki_give_groups(packed, job);
    return RK_OK;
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
                             .inputs = {RKI_GROUPED, RKI_SHAPE_ONLY | RKI_KEYED},
                             .make = make_groups,
                             .role = RKI_GROUPS};
