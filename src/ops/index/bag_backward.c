#include "ops/index/bag_backward.h"

#include "ops/dense/views.h"

#include <inttypes.h>

enum { TABLE = RKI_BAG_TABLE, IDS = RKI_BAG_IDS, OFFSETS = RKI_BAG_OFFSETS, WEIGHTS = RKI_BAG_WEIGHTS };
enum { DOUT = RKI_BAG_DOUT, ARGMAX = RKI_BAG_ARGMAX, LABELS = ARGMAX };
#define NAME "embedding_bag"

static void make_labels(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    results[0] = rki_vector(scope, spec->backend, RK_INT64, call->inputs[IDS]->size);
    RKI_STEP(scope, rki_label_bags(scope, call, results[0]));
}

/* One kernel checks the offsets and the ids, labels the ids, and finds the norms of terms that have no columns. */
static rk_status find_divisors_on_gpu(rki_scope *scope, const rki_call *call, rk_tensor *divisors, rk_tensor *labels) {
    const rki_indexing *indexing = &((const rki_bag_attrs *)call->attrs)->indexing;
    rki_id_reader reader;
    rki_reduce_rows_job job = {
        .terms = {.segments = rki_equal_bags(call),
                  .source = rki_matrix(NULL, divisors->dtype, 0, 0),
                  .weights = rki_data(rki_contiguous(scope, call->inputs[WEIGHTS], divisors->dtype)),
                  .ids = &reader.ids,
                  .has_skips = rki_may_skip(&indexing->rule)},
        .norm = rki_bag_norm(call),
        .found_labels = rki_data(labels),
        .target = rki_matrix(divisors->data, divisors->dtype, divisors->size, 1)};
    RKI_TRY(rki_make_room_for_checks(2));
    if (call->inputs[OFFSETS])
        RKI_TRY(rki_open_offsets(scope, call, &job.terms.given_offsets));
    RKI_TRY(rki_open_ids(scope, indexing, call->inputs[IDS], 0, call->inputs[TABLE]->shape[0], &reader));
    return rki_reduce_rows(scope, divisors->backend, &job);
}

static void make_divisors(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results);

/* All that matters of a key is whether it is the padding, so the keys become ids of a table of one row. */
static void make_divisors_of_keys(rki_scope *scope, const rki_call *call, rki_spec spec, rk_tensor **results) {
    rki_bag_attrs attrs = *(const rki_bag_attrs *)call->attrs;
    rk_tensor *keys = call->inputs[IDS], *rows = rki_resolve(scope, &attrs.indexing, keys, call->inputs[TABLE]);
    attrs.indexing = rki_ids_of(NAME, attrs.indexing.rule.has_padding_id ? RK_BOUNDS_SKIP : RK_BOUNDS_RAISE);
    spec.shape[0] = 1;
    rk_tensor *table = RKI_DO(scope, rki_tensor_meta, NAME, &spec), *ids = rki_reshape_like(scope, rows, keys);
    if (!scope->status)
        make_divisors(scope, RKI_CALL(call->op, &attrs, table, ids, call->inputs[OFFSETS], call->inputs[WEIGHTS]),
                      &spec, results);
}

/* The divisors depend on no element of the table, so one without columns stands for it. */
static void make_divisors(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    if (rki_is_keyed(call->inputs[TABLE])) {
        make_divisors_of_keys(scope, call, *spec, results);
        return;
    }
    const rk_dtype dtype = rki_bag_term_dtype(call->attrs, call->inputs[TABLE]);
    rk_tensor *labels = results[1] = rki_vector(scope, spec->backend, RK_INT64, call->inputs[IDS]->size);
    /* No kernel would run for no bags, but their offsets must still be checked. */
    if (!rki_is_gpu(spec->backend) || rki_count_bags(call) == 0)
        RKI_STEP(scope, rki_label_bags(scope, call, labels));
    if (rki_is_gpu(spec->backend)) {
        results[0] = rki_vector(scope, spec->backend, rki_accumulator(dtype), rki_count_bags(call));
        RKI_STEP(scope, find_divisors_on_gpu(scope, call, results[0], labels));
        return;
    }
    const rki_spec no_columns = {.backend = spec->backend, .dtype = dtype, .ndim = 2, .shape = {spec->shape[0], 0}};
    rk_tensor *rows = RKI_DO(scope, rki_tensor_new, NAME, &no_columns);
    if (!rows)
        return;
    rki_bag_source source = {.table = rki_table_of(rows, (rki_row_format){.kind = RKI_PLAIN})};
    rki_terms terms;
    RKI_STEP(scope, rki_find_bag_terms(scope, call, dtype, &source, &terms));
    results[0] = scope->status ? NULL : rki_find_divisors(scope, call, &terms);
}

/* Divides each row of input 0 by its element of input 1, or gives zeros where that is zero. */
static void make_divided(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    rki_reduce_rows_job job = {.terms.segments = {.count = spec->shape[0], .num_terms = spec->shape[0]},
                               .reduction = RKI_REDUCE_LAST,
                               .divisors = rki_data(call->inputs[1])};
    results[0] = RKI_DO(scope, rki_tensor_new, NAME, spec);
    rki_with_slab(scope, call->inputs[0], 0, 1, &job.terms.source);
    rki_with_slab(scope, results[0], 0, 1, &job.target);
    RKI_STEP(scope, rki_reduce_rows(scope, spec->backend, &job));
}

/* On a GPU, divides each bag's gradient by the norm of a bag whose ids all count as 1. The last of a bag's labels picks
 * its row of the gradient, and the kernel finds the norm from the offsets. */
static void make_divided_by_length(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    const rki_spec bags = rki_spec_of(call->inputs[DOUT]);
    rki_reduce_rows_job job = {.terms = {.segments = rki_equal_bags(call), .rows = rki_data(call->inputs[LABELS])},
                               .reduction = RKI_REDUCE_LAST,
                               .norm = rki_bag_norm(call)};
    results[0] = RKI_DO(scope, rki_tensor_new, NAME, &bags);
    if (!results[0] || results[0]->size == 0)
        return;
    rki_with_slab(scope, call->inputs[DOUT], 0, 1, &job.terms.source);
    rki_with_slab(scope, results[0], 0, 1, &job.target);
    if (call->inputs[OFFSETS])
        RKI_STEP(scope, rki_open_offsets(scope, call, &job.terms.given_offsets));
    RKI_STEP(scope, rki_reduce_rows(scope, spec->backend, &job));
}

static rk_status check_argmax(const rki_call *call, rki_spec *spec) {
    if (!rki_format_has_gradient(((const rki_bag_attrs *)call->attrs)->format))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": a quantised table has no gradient, and so no argmax");
    RKI_TRY(rki_check_bag(call, spec));
    if (call->inputs[IDS]->size - 1 > INT32_MAX)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": the gradient of mode \"max\" takes at most 2^31 ids, not %" PRId64,
                        call->inputs[IDS]->size);
    spec->dtype = RK_INT32;
    return RK_OK;
}

static rk_status run_argmax(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    const rki_bag_attrs *attrs = call->attrs;
    rki_bag_source source = {.table = rki_table_of(call->inputs[TABLE], attrs->format)};
    const rk_dtype dtype = rki_bag_term_dtype(attrs, call->inputs[TABLE]);
    const bool is_too_narrow = rki_itemsize(rki_accumulator(dtype)) < rki_itemsize(RK_INT32);
    rki_find_winners_job job = {
        .reduction = RKI_REDUCE_MAX, .num_rows = results[0]->shape[0], .winners = rki_data(results[0])};
    source.positions = &job.positions;
    RKI_TRY(rki_find_bag_terms(scope, call, is_too_narrow ? RK_INT32 : dtype, &source, &job.terms));
    return results[0]->backend->find_winners(&job);
}

/* A row for each id: its bag's gradient in the columns where it gave the maximum, and zero in the others. */
static void make_max_shares(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    rki_spec shares_spec = rki_spec_of(call->inputs[DOUT]);
    shares_spec.shape[0] = call->inputs[IDS]->size;
    rk_tensor *shares = RKI_DO(scope, rki_tensor_new, NAME, &shares_spec);
    rki_route_to_winners_job job = {.winners = rki_data(rki_contiguous(scope, call->inputs[ARGMAX], RK_INT32)),
                                    .out = rki_data(shares)};
    RKI_STEP(scope, rki_cut_into_bags(scope, call, &job.segments));
    rki_with_slab(scope, call->inputs[DOUT], 0, 1, &job.dout);
    RKI_STEP(scope, spec->backend->route_to_winners(&job));
    results[0] = shares;
}

/* The same from the table, which spares a GPU the launches of an argmax. The row of a skipped id is unspecified. */
static void make_searched_shares(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    rki_spec shares_spec = rki_spec_of(call->inputs[DOUT]);
    shares_spec.shape[0] = call->inputs[IDS]->size;
    results[0] = RKI_DO(scope, rki_tensor_new, NAME, &shares_spec);
    rki_route_job job = {.reduction = RKI_REDUCE_MAX, .out = rki_data(results[0])};
    rki_bag_source source = {.table = rki_table_of(call->inputs[TABLE], (rki_row_format){.kind = RKI_PLAIN}),
                             .may_check_late = true,
                             .needs_checked_offsets = true};
    rki_with_slab(scope, call->inputs[DOUT], 0, 1, &job.dout);
    RKI_STEP(scope, rki_find_bag_terms(scope, call, spec->dtype, &source, &job.terms));
    /* The terms have rows only if the source is a copy with a row for each id. */
    job.positions = job.terms.rows;
    RKI_STEP(scope, spec->backend->route(&job));
}

const rki_op rki_bag_labels_op = {.name = "bag_labels",
                                  .inputs = {[OFFSETS] = RKI_OPTIONAL,
                                             [WEIGHTS] = RKI_OPTIONAL,
                                             [TABLE] = RKI_SHAPE_ONLY | RKI_KEYED,
                                             [IDS] = RKI_SHAPE_ONLY},
                                  .make = make_labels};
const rki_op rki_bag_divisors_op = {
    .name = "bag_divisors",
    .attrs_bytes = sizeof(rki_bag_attrs),
    .inputs =
        {[OFFSETS] = RKI_OPTIONAL, [WEIGHTS] = RKI_OPTIONAL | RKI_DIFFERENTIABLE, [TABLE] = RKI_SHAPE_ONLY | RKI_KEYED},
    .count_results = rki_two_results,
    .constant_results = 1 << 1,
    .make = make_divisors};
const rki_op rki_bag_divide_op = {
    .name = "bag_divide", .inputs = {RKI_DIFFERENTIABLE, RKI_DIFFERENTIABLE}, .make = make_divided};
const rki_op rki_bag_divide_by_length_op = {.name = "bag_divide_by_length",
                                            .attrs_bytes = sizeof(rki_bag_attrs),
                                            .inputs = {[OFFSETS] = RKI_OPTIONAL,
                                                       [WEIGHTS] = RKI_OPTIONAL,
                                                       [DOUT] = RKI_DIFFERENTIABLE,
                                                       [TABLE] = RKI_SHAPE_ONLY | RKI_KEYED,
                                                       [IDS] = RKI_SHAPE_ONLY},
                                            .make = make_divided_by_length};
const rki_op rki_bag_argmax_op = {
    .name = "bag_argmax",
    .attrs_bytes = sizeof(rki_bag_attrs),
    .inputs = {[TABLE] = RKI_KEYED, [IDS] = RKI_IDS, [OFFSETS] = RKI_IDS | RKI_OPTIONAL, [WEIGHTS] = RKI_OPTIONAL},
    .check = check_argmax,
    .run = run_argmax};
const rki_op rki_bag_max_shares_op = {.name = "bag_max_shares",
                                      .inputs = {[OFFSETS] = RKI_OPTIONAL,
                                                 [WEIGHTS] = RKI_OPTIONAL,
                                                 [DOUT] = RKI_DIFFERENTIABLE,
                                                 [TABLE] = RKI_SHAPE_ONLY | RKI_KEYED,
                                                 [IDS] = RKI_SHAPE_ONLY},
                                      .make = make_max_shares};
const rki_op rki_bag_searched_shares_op = {
    .name = "bag_searched_shares",
    .attrs_bytes = sizeof(rki_bag_attrs),
    .inputs = {[OFFSETS] = RKI_OPTIONAL, [WEIGHTS] = RKI_OPTIONAL, [DOUT] = RKI_DIFFERENTIABLE},
    .make = make_searched_shares};
