#include "ops/index/segment_argmax.h"

#include "ops/index/groups.h"

#include <inttypes.h>

enum { Y, IDS };

static rk_status check(const rki_call *call, rki_spec *spec) {
    RKI_TRY(rki_check_segments(call, spec));
    if (call->inputs[IDS]->size - 1 > INT32_MAX)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: takes at most 2^31 ids, not %" PRId64, call->op->name,
                        call->inputs[IDS]->size);
    spec->dtype = RK_INT64;
    return RK_OK;
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    const rki_segment_attrs *attrs = call->attrs;
    rk_tensor *y = call->inputs[Y], *ids = call->inputs[IDS];
    if (rki_itemsize(rki_accumulator(y->dtype)) < rki_itemsize(RK_INT32))
        y = rki_copy_of(scope, y, RK_INT32);
    rki_id_reader reader;
    rki_reduce_rows_job grouped = {0};
    RKI_TRY(rki_open_ids(scope, &attrs->indexing, ids, 0, attrs->num_segments, &reader));
    rki_with_slab(scope, y, 0, ids->ndim, &grouped.terms.source);
    RKI_TRY(rki_group_terms(scope, &reader, call->grouping, &grouped));
    rk_tensor *winners = RKI_DO(scope, rk_full_like, results[0], RKI_DO(scope, rk_scalar_int, -1, RK_INT32), RK_INT32);
    const rki_find_winners_job job = {.terms = grouped.terms,
                                      .reduction = rki_reduction_of(attrs->mode),
                                      .positions = grouped.terms.rows,
                                      .segment_rows = grouped.target_rows,
                                      .num_rows = attrs->num_segments,
                                      .winners = rki_data(winners)};
    RKI_STEP(scope, results[0]->backend->find_winners(&job));
    RKI_STEP(scope, rki_copy(results[0], winners));
    return scope->status;
}

#define WINNERS_OP(op_name)                                                                                            \
    {.name = (op_name),                                                                                                \
     .attrs_bytes = sizeof(rki_segment_attrs),                                                                         \
     .inputs = {[IDS] = RKI_IDS | RKI_GROUPED},                                                                        \
     .check = check,                                                                                                   \
     .run = run}

const rki_op *rki_winners_op(rk_segment_mode mode) {
    static const rki_op argmax_op = WINNERS_OP("segment_argmax"), argmin_op = WINNERS_OP("segment_argmin");
    return mode == RK_SEGMENT_MAX ? &argmax_op : &argmin_op;
}

static rk_status find_winners(rk_segment_mode mode, rk_tensor *y, rk_tensor *ids, int64_t num_segments,
                              const rk_segment_options *options, rk_tensor **result) {
    const rki_op *op = rki_winners_op(mode);
    RKI_READ_OPTIONS(op->name, options);
    const rki_segment_attrs attrs = {
        .indexing = rki_ids_of(op->name, options->bounds), .mode = mode, .num_segments = num_segments};
    return rki_apply_with_ids(RKI_CALL(op, &attrs, y, ids), result);
}

rk_status rk_segment_argmax(rk_tensor *y, rk_tensor *ids, int64_t num_segments, const rk_segment_options *options,
                            rk_tensor **result) {
    return find_winners(RK_SEGMENT_MAX, y, ids, num_segments, options, result);
}

rk_status rk_segment_argmin(rk_tensor *y, rk_tensor *ids, int64_t num_segments, const rk_segment_options *options,
                            rk_tensor **result) {
    return find_winners(RK_SEGMENT_MIN, y, ids, num_segments, options, result);
}
