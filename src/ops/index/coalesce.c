#include "ops/index/coalesce.h"

#include "ops/dense/elementwise.h"
#include "ops/dense/views.h"
#include "ops/index/gather_scatter.h"
#include "ops/index/groups.h"
#include "ops/index/live_count.h"
#include "ops/index/picked_rows.h"
#include "ops/index/rows.h"

enum { INDICES, SUMS, LIVE_COUNT };

/* The attribute says whether the result gets a live count. */
static int count_results(const rki_call *call) {
    return *(const bool *)call->attrs ? 3 : 2;
}

/* A view of `spec` that starts at one of the arrays in the packed groups. */
static rk_tensor *view_of(rki_scope *scope, const rk_tensor *packed, const rki_spec *spec, const int64_t *array) {
    return RKI_DO(scope, rki_tensor_view, packed, spec, NULL, (const char *)array - packed->data);
}

static void make_sums(rki_scope *scope, const rki_call *call, const rki_spec *specs, rk_tensor **results) {
    const rki_backend *backend = specs->backend;
    rk_tensor *packed = call->inputs[RKI_SUMMED_GROUPS], *values = call->inputs[RKI_SUMMED_VALUES];
    const rki_groups groups = rki_unpack_groups(packed);
    rki_spec indices = {.backend = backend, .dtype = RK_INT64, .ndim = 1, .shape = {rki_count_grouped_ids(packed)}};
    if (*(const bool *)call->attrs)
        results[LIVE_COUNT] = view_of(scope, packed, &(rki_spec){.backend = backend, .dtype = RK_INT64}, groups.count);
    else
        RKI_STEP(scope, rki_download(backend, &indices.shape[0], groups.count, sizeof(int64_t)));
    results[INDICES] = rki_copy_of(scope, view_of(scope, packed, &indices, groups.rows), RK_INT64);

    rki_spec sums = rki_spec_of(values);
    sums.shape[0] = indices.shape[0];
    sums.dtype = call->inputs[RKI_SUMMED_WEIGHTS] ? rki_accumulator(sums.dtype) : sums.dtype;
    results[SUMS] = RKI_DO(scope, rki_tensor_new, call->op->name, &sums);
    rki_reduce_rows_job job = {0};
    rki_with_slab(scope, values, 0, 1, &job.terms.source);
    rki_with_slab(scope, results[SUMS], 0, 1, &job.target);
    rki_take_groups_in_place(scope, packed, call->inputs[RKI_SUMMED_LABELS], call->inputs[RKI_SUMMED_WEIGHTS], &job);
    job.target_rows = NULL;
    RKI_STEP(scope, rki_reduce_rows(scope, backend, &job));
}

/* The group that each position is in, where none was skipped. */
static void make_inverse(rki_scope *scope, const rki_call *call, const rki_spec *specs, rk_tensor **results) {
    const rk_tensor *packed = call->inputs[0];
    const rki_groups groups = rki_unpack_groups(packed);
    const int64_t count = rki_count_grouped_ids(packed);
    const rki_segments segments = rki_group_segments(&groups, count);
    const rki_spec vector = {.backend = specs->backend, .dtype = RK_INT64, .ndim = 1, .shape = {count}};
    rk_tensor *labels = rki_vector(scope, specs->backend, RK_INT64, count);
    rk_tensor *positions = view_of(scope, packed, &vector, groups.positions);
    RKI_STEP(scope, specs->backend->label_terms(&segments, rki_data(labels)));
    results[0] = RKI_DO(scope, rk_index_add, rki_zeros_like(scope, labels, RK_INT64), positions, labels, NULL);
}

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    static const rki_op inverse_op = {.name = "group_inverse", .make = make_inverse};
    (void)input;
    rk_tensor *inverse = RKI_EMIT(scope, &inverse_op, NULL, backward->call.inputs[RKI_SUMMED_GROUPS]);
    return rki_take(scope, backward->douts[SUMS], inverse);
}

#define SUMS_OP(op_name, rule)                                                                                         \
    {.name = (op_name),                                                                                                \
     .attrs_bytes = sizeof(bool),                                                                                      \
     .flags = RKI_SIZED_BY_DATA | RKI_REFUSES_NOTHING,                                                                 \
     .role = RKI_SUMS_GROUPS,                                                                                          \
     .inputs = {[RKI_SUMMED_VALUES] = RKI_DIFFERENTIABLE,                                                              \
                [RKI_SUMMED_LABELS] = RKI_OPTIONAL,                                                                    \
                [RKI_SUMMED_WEIGHTS] = RKI_OPTIONAL | RKI_DIFFERENTIABLE},                                             \
     .count_results = count_results,                                                                                   \
     .constant_results = 1 << INDICES | 1 << LIVE_COUNT,                                                               \
     .make = make_sums,                                                                                                \
     .gradient = (rule)}

rk_tensor *rki_sum_by_id(rki_scope *scope, const rki_indexing *indexing, rk_tensor *ids, rk_tensor *table,
                         rk_tensor *values, rk_tensor *labels, rk_tensor *weights) {
    static const rki_op coalesce_op = SUMS_OP("coalesce", gradient);
    static const rki_op bag_op = SUMS_OP("embedding_bag_backward", NULL);
    const bool is_plain =
        !labels && !weights && !indexing->rule.has_padding_id && indexing->rule.bounds != RK_BOUNDS_SKIP;
    const bool has_live_count = rki_wants_live_count(table), deferred = rki_defer_checks();
    rk_tensor *groups = RKI_EMIT(scope, &rki_group_op, indexing, ids, table), *results[3] = {0};
    rki_apply_in(scope, RKI_CALL(is_plain ? &coalesce_op : &bag_op, &has_live_count, groups, values, labels, weights),
                 results);
    rki_scope_check(scope, rki_resume_checks(deferred, RK_OK));
    return rki_assemble_rows(scope, results[INDICES], results[SUMS], rki_meta_like(scope, table), results[LIVE_COUNT]);
}

rk_status rk_rows_coalesce(rk_tensor *rows, rk_tensor **result) {
    static const rki_indexing indexing = {.name = "coalesce", .noun = "indices"};
    RKI_TRY(rki_require_rows(indexing.name, rows));
    rk_tensor *const *parts = rows->parts;
    rki_scope scope;
    rki_scope_open(&scope);
    rk_tensor *sums =
        rki_sum_by_id(&scope, &indexing, parts[RKI_INDICES], parts[RKI_META], parts[RKI_VALUES], NULL, NULL);
    return rki_scope_return(&scope, rki_trim(&scope, sums), result);
}
