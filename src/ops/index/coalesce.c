/* Sums by id into distinct rows: a row tensor's coalesce, and a bag's gradient.
 *
 * The grouping is a value of its own, an int64 tensor of shape [3, ids + 2] that holds an rki_groups, so that it is
 * computed once for the rows and their sums, and its count stays with it on the device. */
#include "ops/index/ids.h"

static rki_spec groups_spec(const rk_tensor *ids) {
    return (rki_spec){ids->backend, RK_INT64, 2, {3, ids->size + 2}};
}

static int64_t num_ids(const rk_tensor *groups) {
    return groups->shape[1] - 2;
}

static rki_groups unpack(const rk_tensor *groups) {
    int64_t *data = (int64_t *)groups->data;
    const int64_t length = groups->shape[1];
    return (rki_groups){
        .count = data + length - 1, .rows = data, .offsets = data + length, .positions = data + 2 * length};
}

static rk_tensor *new_groups(rki_scope *scope, const rki_id_reader *reader) {
    const rki_spec spec = groups_spec(reader->check.tensor);
    rk_tensor *packed = RKI_DO(scope, rki_tensor_new, reader->check.indexing.name, &spec);
    if (!packed)
        return NULL;
    const rki_groups groups = unpack(packed);
    RKI_STEP(scope, rki_explain_ids(reader, spec.backend->group(&reader->ids, &groups)));
    return scope->status ? NULL : packed;
}

static rk_tensor *find_groups(rki_scope *scope, const rki_id_reader *reader, rki_grouping *shared) {
    if (shared && shared->groups && shared->limit == reader->ids.limit)
        return RKI_DO(scope, rki_tensor_alias, shared->groups);
    rk_tensor *packed = new_groups(scope, reader);
    if (shared && packed) {
        rk_tensor_release(shared->groups);
        *shared = (rki_grouping){rk_tensor_retain(packed), reader->ids.limit};
    }
    return packed;
}

rk_status rki_group(rki_scope *scope, const rki_id_reader *reader, rki_groups *groups) {
    const rk_tensor *packed = new_groups(scope, reader);
    *groups = packed ? unpack(packed) : (rki_groups){0};
    return scope->status;
}

rk_status rki_take_groups(rki_scope *scope, const rk_tensor *packed, rk_tensor *labels, rk_tensor *weights,
                          rki_reduce_rows_job *job) {
    RKI_TRY(scope->status);
    const rki_groups groups = unpack(packed);
    const int64_t count = num_ids(packed);
    job->terms.segments = rki_group_segments(&groups, count);
    job->terms.rows = groups.positions;
    if (packed->backend->finds_rows)
        job->terms.labels = rki_data(labels);
    else if (labels)
        job->terms.rows = rki_data(rki_permuted(scope, labels, groups.positions, count));
    if (weights) {
        weights = rki_contiguous(scope, weights, rki_accumulator(job->terms.source.dtype));
        job->terms.weights = rki_data(rki_permuted(scope, weights, groups.positions, count));
    }
    job->target_rows = groups.rows;
    return scope->status;
}

rk_status rki_group_terms(rki_scope *scope, const rki_id_reader *reader, rki_grouping *shared,
                          rki_reduce_rows_job *job) {
    return rki_take_groups(scope, find_groups(scope, reader, shared), NULL, NULL, job);
}

static rk_tensor *make_groups(rki_scope *scope, const rki_call *call, const rki_spec *spec) {
    (void)spec;
    rki_id_reader reader;
    if (rki_open_ids(scope, call->attrs, call->inputs[0], 0, call->inputs[1]->shape[0], &reader) != RK_OK)
        return NULL;
    return find_groups(scope, &reader, call->grouping);
}

const rki_op rki_group_op = {"group", .attrs_bytes = sizeof(rki_indexing), .flags = RKI_SHAPED_BY_FIRST,
                             .make = make_groups,
                             .traits = {.role = RKI_GROUPS, .shapes_only = RKI_INPUT(1), .grouped = RKI_INPUT(0)}};

static rk_tensor *make_group_rows(rki_scope *scope, const rki_call *call, const rki_spec *spec) {
    rki_spec size = {spec->backend, RK_INT64, 1, {num_ids(call->inputs[RKI_SUMMED_GROUPS])}};
    if (!call->may_pad)
        RKI_STEP(scope, rki_download(spec->backend, &size.shape[0], unpack(call->inputs[RKI_SUMMED_GROUPS]).count,
                                     sizeof(int64_t)));
    rk_tensor *rows =
        rki_copy_of(scope, RKI_DO(scope, rki_tensor_view, call->inputs[RKI_SUMMED_GROUPS], &size, NULL, 0), RK_INT64);
    if (rows)
        rows->is_padded = call->may_pad;
    return rows;
}

static const rki_op group_rows_op = {"group_rows", .flags = RKI_SIZED_BY_DATA, .make = make_group_rows,
                                     .traits.role = RKI_LISTS_ROWS};

static rk_tensor *make_group_sums(rki_scope *scope, const rki_call *call, const rki_spec *spec) {
    rk_tensor *values = call->inputs[RKI_SUMMED_VALUES];
    rki_spec sums_spec = rki_spec_of(values);
    sums_spec.shape[0] = call->inputs[RKI_SUMMED_ROWS]->size;
    rk_tensor *sums = RKI_DO(scope, rki_tensor_new, call->op->name, &sums_spec);
    rki_reduce_rows_job job = {0};
    rki_with_slab(scope, values, 0, 1, &job.terms.source);
    rki_with_slab(scope, sums, 0, 1, &job.target);
    rki_take_groups(scope, call->inputs[RKI_SUMMED_GROUPS], call->inputs[RKI_SUMMED_LABELS],
                    call->inputs[RKI_SUMMED_WEIGHTS], &job);
    job.target_rows = NULL;
    RKI_STEP(scope, rki_reduce_rows(scope, spec->backend, &job));
    return sums;
}

/* The group that each position is in, where none was skipped. */
static rk_tensor *make_group_inverse(rki_scope *scope, const rki_call *call, const rki_spec *spec) {
    const rki_groups groups = unpack(call->inputs[RKI_SUMMED_GROUPS]);
    const int64_t count = num_ids(call->inputs[RKI_SUMMED_GROUPS]);
    const rki_segments segments = rki_group_segments(&groups, count);
    const rki_spec vector = {spec->backend, RK_INT64, 1, {count}};
    rk_tensor *labels = rki_vector(scope, spec->backend, RK_INT64, count);
    rk_tensor *positions = RKI_DO(scope, rki_tensor_view, call->inputs[RKI_SUMMED_GROUPS], &vector, NULL,
                                  2 * call->inputs[RKI_SUMMED_GROUPS]->strides[0]);
    RKI_STEP(scope, spec->backend->label_terms(&segments, rki_data(labels)));
    return RKI_DO(scope, rk_index_add, rki_zeros_like(scope, labels, RK_INT64), positions, labels, NULL);
}

static const rki_op group_inverse_op = {"group_inverse", .make = make_group_inverse};

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    (void)input;
    return rki_take(scope, backward->dout,
                    RKI_EMIT(scope, &group_inverse_op, NULL, backward->call.inputs[RKI_SUMMED_GROUPS]));
}

static bool rows_take_padding(const rki_call *call, int input) {
    (void)call;
    return input == RKI_SUMMED_ROWS;
}

#define OPTIONAL (RKI_INPUT(RKI_SUMMED_LABELS) | RKI_INPUT(RKI_SUMMED_WEIGHTS))

static const rki_op coalesce_op = {"coalesce",
                                   .optional = OPTIONAL,
                                   .differentiable = RKI_INPUT(RKI_SUMMED_VALUES),
                                   .make = make_group_sums,
                                   .gradient = gradient,
                                   .takes_padding = rows_take_padding,
                                   .traits.role = RKI_SUMS_GROUPS};

static const rki_op group_sums_op = {"group_sums",
                                     .optional = OPTIONAL,
                                     .differentiable = RKI_INPUT(RKI_SUMMED_VALUES) | RKI_INPUT(RKI_SUMMED_WEIGHTS),
                                     .make = make_group_sums,
                                     .takes_padding = rows_take_padding,
                                     .traits.role = RKI_SUMS_GROUPS};

rk_tensor *rki_sum_by_id(rki_scope *scope, const rki_indexing *indexing, rk_tensor *ids, rk_tensor *table,
                         rk_tensor *values, rk_tensor *labels, rk_tensor *weights) {
    const bool is_plain =
        !labels && !weights && !indexing->rule.has_padding_id && indexing->rule.bounds != RK_BOUNDS_SKIP;
    const bool deferred = rki_defer_checks();
    rk_tensor *groups = RKI_EMIT(scope, &rki_group_op, indexing, ids, table);
    rk_tensor *rows = RKI_EMIT(scope, &group_rows_op, NULL, groups);
    rki_scope_check(scope, rki_resume_checks(deferred, RK_OK));
    rk_tensor *sums =
        RKI_EMIT(scope, is_plain ? &coalesce_op : &group_sums_op, NULL, groups, rows, values, labels, weights);
    return rki_rows_like(scope, rows, sums, table);
}
