/* embedding_bag, and its backward pass. */
#include "ops/index/bag.h"

#include "core/number.h"
#include "ops/dense/elementwise.h"
#include "ops/dense/reduce.h"
#include "ops/dense/slice.h"
#include "ops/dense/views.h"
#include "ops/index/coalesce.h"
#include "ops/index/gather_dot.h"
#include "ops/index/gather_scatter.h"
#include "ops/index/ids.h"
#include "ops/index/live_count.h"
#include "ops/index/lookup.h"
#include "ops/index/stored_keys.h"

#include <inttypes.h>

/* The ops of the backward pass take the same inputs, so that they cut the ids into the same bags. */
enum { TABLE = RKI_BAG_TABLE, IDS = RKI_BAG_IDS, OFFSETS = RKI_BAG_OFFSETS, WEIGHTS = RKI_BAG_WEIGHTS, DOUT, ARGMAX };
enum { LABELS = ARGMAX }; /* no op takes both */
#define NAME "embedding_bag"

static bool divides(rk_bag_mode mode) {
    return mode == RK_BAG_MEAN || mode == RK_BAG_SQRTN;
}

static int64_t count_bags(const rki_call *call) {
    return call->inputs[OFFSETS] ? call->inputs[OFFSETS]->size - 1 : call->inputs[IDS]->shape[0];
}

/* The dtype that the table's rows have when they are reduced. */
static rk_dtype term_dtype(const rki_bag_attrs *attrs, const rk_tensor *table) {
    const rk_dtype stored = rki_value_dtype(table, attrs->format);
    return rki_is_read_as_floats(stored, attrs->dtype) ? rki_accumulator(attrs->dtype) : stored;
}

/* ---- Checks ---- */

static rk_status check_offsets(const rk_tensor *ids, const rk_tensor *offsets) {
    if (ids->ndim != (offsets ? 1 : 2))
        return RKI_FAIL(RK_ERROR_VALUE,
                        NAME ": ids must be 1-D with offsets or 2-D without, but have shape %s %s offsets",
                        RKI_SHAPE_TEXT(ids), offsets ? "with" : "without");
    if (offsets && !rki_is_integer(offsets->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": offsets must be integers, not %s", rk_dtype_name(offsets->dtype));
    if (offsets && (offsets->ndim != 1 || offsets->size == 0))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": offsets must be 1-D and one longer than the bags, but have shape %s",
                        RKI_SHAPE_TEXT(offsets));
    return RK_OK;
}

static rk_status check_weights(const rki_bag_attrs *attrs, const rk_tensor *table, const rk_tensor *ids,
                               const rk_tensor *weights) {
    const rk_dtype stored = rki_value_dtype(table, attrs->format), dtype = term_dtype(attrs, table);
    if (attrs->mode == RK_BAG_MAX)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": mode \"max\" takes no weights");
    const bool fits = weights->dtype == stored || (weights->dtype == RK_FLOAT32 && rki_is_float(dtype)) ||
                      (dtype != stored && weights->dtype == attrs->dtype);
    if (!fits)
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": weights are %s, but a %s table needs its own dtype%s",
                        rk_dtype_name(weights->dtype), rk_dtype_name(stored),
                        rki_is_float(dtype) && stored != RK_FLOAT32 ? " or float32" : "");
    if (!RKI_SAME_SHAPE(weights, ids))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": weights have shape %s, but ids have %s", RKI_SHAPE_TEXT(weights),
                        RKI_SHAPE_TEXT(ids));
    return RK_OK;
}

rk_status rki_check_bag(const rki_call *call, rki_spec *spec) {
    const rki_bag_attrs *attrs = call->attrs;
    const rk_tensor *table = call->inputs[TABLE], *ids = call->inputs[IDS];
    if ((unsigned)attrs->mode > RK_BAG_MAX)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": %d is not a mode", (int)attrs->mode);
    if (table->ndim == 0)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": the table is 0-d, so it has no rows");
    const rk_table described = rki_table_of(call->inputs[TABLE], attrs->format);
    RKI_TRY(rki_check_table(NAME, &described));
    rki_describe_values(&described, spec);
    const rk_dtype dtype = spec->dtype;
    RKI_TRY(rki_lookup_dtype(NAME, dtype, attrs->dtype, &spec->dtype));
    if (divides(attrs->mode) && !rki_is_float(spec->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": mode \"%s\" needs a float table, not %s, or a float dtype to read it as",
                        attrs->mode == RK_BAG_MEAN ? "mean" : "sqrtn", rk_dtype_name(dtype));
    RKI_TRY(rki_check_ids(&attrs->indexing, ids));
    RKI_TRY(rki_check_missing(&attrs->indexing, table));
    if (!attrs->has_single_ids)
        RKI_TRY(check_offsets(ids, call->inputs[OFFSETS]));
    if (call->inputs[WEIGHTS])
        RKI_TRY(check_weights(attrs, table, ids, call->inputs[WEIGHTS]));
    spec->shape[0] = count_bags(call);
    return RK_OK;
}

static rk_status explain_offsets(const rki_check *check, int64_t fault) {
    const rk_tensor *offsets = check->tensor;
    const int64_t size = rki_itemsize(offsets->dtype);
    rki_element element;
    RKI_TRY(rki_download(offsets->backend, &element, offsets->data + fault * size, (size_t)size));
    const int64_t value = rki_load_integer(&element, offsets->dtype);
    return RKI_FAIL(RK_ERROR_VALUE,
                    NAME ": offsets[%" PRId64 "] is %" PRId64
                         ", but offsets must start at 0, never decrease, and end at the number of ids, %" PRId64,
                    fault, value, check->limit);
}

/* ---- Running ---- */

static rki_segments equal_bags(const rki_call *call) {
    return (rki_segments){.count = count_bags(call), .num_terms = call->inputs[IDS]->size};
}

static bool has_offsets_on_gpu(const rki_call *call) {
    return call->inputs[OFFSETS] && rki_is_gpu(call->inputs[OFFSETS]->backend);
}

/* Queues the check of offsets on a GPU, which the kernel that is given them will make. */
static rk_status open_offsets(rki_scope *scope, const rki_call *call, rki_given_offsets *given) {
    rk_tensor *offsets = rki_contiguous(scope, call->inputs[OFFSETS], call->inputs[OFFSETS]->dtype);
    RKI_TRY(scope->status);
    *given = (rki_given_offsets){.data = offsets->data, .dtype = offsets->dtype};
    const rki_check check = {.tensor = offsets, .limit = call->inputs[IDS]->size, .explain = explain_offsets};
    return rki_queue_check(&check, &given->ticket);
}

/* Completes and runs a job that has its results. */
static rk_status read_offsets_on_gpu(rki_scope *scope, const rki_call *call, rki_read_offsets_job *job) {
    job->num_segments = count_bags(call);
    job->num_terms = call->inputs[IDS]->size;
    RKI_TRY(open_offsets(scope, call, &job->offsets));
    return call->inputs[OFFSETS]->backend->read_offsets(job);
}

/* The offsets are copied before they are checked, since another thread may be changing them. */
static rk_status cut_into_bags(rki_scope *scope, const rki_call *call, rki_segments *segments) {
    rk_tensor *offsets = call->inputs[OFFSETS];
    *segments = equal_bags(call);
    if (!offsets)
        return RK_OK;
    if (has_offsets_on_gpu(call)) {
        rki_read_offsets_job job = {.copy = rki_data(rki_vector(scope, offsets->backend, RK_INT64, offsets->size))};
        segments->offsets = job.copy;
        return read_offsets_on_gpu(scope, call, &job);
    }
    const rki_check check = {.tensor = rki_copy_of(scope, offsets, RK_INT64), .limit = segments->num_terms};
    RKI_TRY(scope->status);
    segments->offsets = rki_data(check.tensor);
    const int64_t fault = offsets->backend->find_bad_offset(segments);
    return fault < 0 ? RK_OK : explain_offsets(&check, fault);
}

/* Where a call's terms come from. It holds an rki_id_reader, so it must not be moved. */
typedef struct bag_source {
    rk_table table;
    bool may_check_late;        /* as in rki_row_request */
    bool needs_checked_offsets; /* the kernel cannot check them itself */
    rki_id_reader reader;
    const int64_t **positions; /* as in rki_find_terms */
} bag_source;

/* Replaces the table by the distinct rows that the ids name, converted, and the ids by their places among those. */
static rk_status convert_rows(rki_scope *scope, rk_dtype dtype, bag_source *source) {
    const rki_indexing into_converted = rki_ids_of(NAME, RK_BOUNDS_SKIP);
    rk_tensor *rows = rki_resolved(scope, &source->reader), *inverse = NULL;
    rk_tensor *distinct = RKI_DO(scope, rk_unique, rows, &(rk_unique_options){.inverse = &inverse});
    rk_tensor *places = RKI_DO(scope, rk_where, rki_against_zero(scope, RK_LESS, rows), rows, inverse);
    rk_tensor_release(inverse);
    rk_tensor *converted = rki_as(scope, rki_take(scope, source->table.rows, distinct), dtype);
    RKI_TRY(scope->status);
    source->table = rki_table_of(converted, (rki_row_format){.kind = RKI_PLAIN});
    return rki_open_ids(scope, &into_converted, places, 0, converted->shape[0], &source->reader);
}

/* True if reduce_rows is the only kernel that needs the offsets, and will look at them all. */
static bool leaves_offsets_to_kernel(const rki_call *call, rk_dtype dtype, const bag_source *source) {
    const rk_table *table = &source->table;
    return has_offsets_on_gpu(call) && source->may_check_late && !source->needs_checked_offsets &&
           dtype == rk_table_dtype(table) && count_bags(call) > 0 && table->rows->size > 0 &&
           rki_as_slab(table->rows, 0, 1, &(rki_slab){0}) &&
           (table->format.kind == RKI_PLAIN || table->format.width > 0);
}

/* Describes the bags as segments of rows of `dtype`, and fills in the source's reader and positions. */
static rk_status find_terms(rki_scope *scope, const rki_call *call, rk_dtype dtype, bag_source *source,
                            rki_terms *terms) {
    const rki_bag_attrs *attrs = call->attrs;
    *terms = (rki_terms){.segments = equal_bags(call)};
    if (leaves_offsets_to_kernel(call, dtype, source)) {
        RKI_TRY(rki_make_room_for_checks(2));
        RKI_TRY(open_offsets(scope, call, &terms->given_offsets));
    } else {
        RKI_TRY(cut_into_bags(scope, call, &terms->segments));
    }
    RKI_TRY(rki_open_ids(scope, &attrs->indexing, call->inputs[IDS], 0, source->table.rows->shape[0], &source->reader));
    if (dtype != rk_table_dtype(&source->table))
        RKI_TRY(convert_rows(scope, dtype, source));
    const rki_row_request request = {
        .table = &source->table, .reader = &source->reader, .end = 1, .may_check_late = source->may_check_late};
    return rki_find_terms(scope, &request, call->inputs[WEIGHTS], terms, source->positions);
}

static rki_norm norm_of(const rki_call *call) {
    const rk_bag_mode mode = ((const rki_bag_attrs *)call->attrs)->mode;
    return mode == RK_BAG_MEAN ? RKI_SUM_OF_WEIGHTS : RKI_ROOT_OF_SQUARED_WEIGHTS;
}

/* Finds each bag's divisor as the sum of one column: of its weights, of their squares, or of ones if it has none. */
static rk_tensor *find_divisors(rki_scope *scope, const rki_call *call, const rki_terms *terms) {
    const rk_bag_mode mode = ((const rki_bag_attrs *)call->attrs)->mode;
    const rki_backend *backend = call->inputs[TABLE]->backend;
    const rk_dtype type = rki_accumulator(terms->source.dtype);
    rk_tensor *sums = rki_vector(scope, backend, type, terms->segments.count);
    rki_reduce_rows_job job = {.terms.segments = terms->segments,
                               .terms.source = rki_matrix((void *)terms->weights, type, terms->segments.num_terms, 1),
                               .target = rki_matrix(rki_data(sums), type, terms->segments.count, 1)};
    if (!terms->weights) {
        rk_tensor *one = rki_vector(scope, backend, type, 1), *value = RKI_DO(scope, rk_scalar, 1, type);
        RKI_STEP(scope, rki_copy(one, value));
        job.terms.source.data = rki_data(one);
        job.terms.source.row_stride = 0;
    }
    job.terms.weights = mode == RK_BAG_SQRTN ? terms->weights : NULL;
    RKI_STEP(scope, rki_reduce_rows(scope, backend, &job));
    return mode == RK_BAG_SQRTN ? rki_unary(scope, RK_SQRT, sums) : sums;
}

rk_status rki_run_bag(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *result = results[0];
    const rki_bag_attrs *attrs = call->attrs;
    rki_reduce_rows_job job = {.reduction = attrs->mode == RK_BAG_MAX ? RKI_REDUCE_MAX : RKI_REDUCE_SUM};
    bag_source source = {.table = rki_table_of(call->inputs[TABLE], attrs->format),
                         .may_check_late = result != call->out};
    RKI_TRY(find_terms(scope, call, term_dtype(attrs, call->inputs[TABLE]), &source, &job.terms));
    if (divides(attrs->mode) && !rki_is_gpu(result->backend))
        job.divisors = rki_data(find_divisors(scope, call, &job.terms));
    else if (divides(attrs->mode) && result->size > 0)
        job.norm = norm_of(call);
    rki_as_slab(result, 0, 1, &job.target);
    RKI_TRY(scope->status);
    return rki_explain_ids(&source.reader, rki_reduce_rows(scope, result->backend, &job));
}

/* ---- The ops of the backward pass ---- */

/* Labels each id with the bag that it is in. */
static void make_labels(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    rk_tensor *labels = results[0] = rki_vector(scope, spec->backend, RK_INT64, call->inputs[IDS]->size);
    if (has_offsets_on_gpu(call)) {
        RKI_STEP(scope, read_offsets_on_gpu(scope, call, &(rki_read_offsets_job){.labels = rki_data(labels)}));
        return;
    }
    rki_segments segments;
    RKI_STEP(scope, cut_into_bags(scope, call, &segments));
    RKI_STEP(scope, spec->backend->label_terms(&segments, rki_data(labels)));
}

/* One kernel checks the offsets and the ids, and finds the norms of terms that have no columns. */
static rk_status find_divisors_on_gpu(rki_scope *scope, const rki_call *call, rk_tensor *divisors) {
    const rki_indexing *indexing = &((const rki_bag_attrs *)call->attrs)->indexing;
    rki_id_reader reader;
    rki_reduce_rows_job job = {
        .terms = {.segments = equal_bags(call),
                  .source = rki_matrix(NULL, divisors->dtype, 0, 0),
                  .weights = rki_data(rki_contiguous(scope, call->inputs[WEIGHTS], divisors->dtype)),
                  .ids = &reader.ids,
                  .has_skips = rki_may_skip(&indexing->rule)},
        .norm = norm_of(call),
        .target = rki_matrix(divisors->data, divisors->dtype, divisors->size, 1)};
    RKI_TRY(rki_make_room_for_checks(2));
    if (call->inputs[OFFSETS])
        RKI_TRY(open_offsets(scope, call, &job.terms.given_offsets));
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
    const rk_dtype dtype = term_dtype(call->attrs, call->inputs[TABLE]);
    if (rki_is_gpu(spec->backend)) {
        results[0] = rki_vector(scope, spec->backend, rki_accumulator(dtype), count_bags(call));
        RKI_STEP(scope, find_divisors_on_gpu(scope, call, results[0]));
        return;
    }
    const rki_spec no_columns = {.backend = spec->backend, .dtype = dtype, .ndim = 2, .shape = {spec->shape[0], 0}};
    rk_tensor *rows = RKI_DO(scope, rki_tensor_new, NAME, &no_columns);
    if (!rows)
        return;
    bag_source source = {.table = rki_table_of(rows, (rki_row_format){.kind = RKI_PLAIN})};
    rki_terms terms;
    RKI_STEP(scope, find_terms(scope, call, dtype, &source, &terms));
    results[0] = scope->status ? NULL : find_divisors(scope, call, &terms);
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
    rki_reduce_rows_job job = {.terms = {.segments = equal_bags(call), .rows = rki_data(call->inputs[LABELS])},
                               .reduction = RKI_REDUCE_LAST,
                               .norm = norm_of(call)};
    results[0] = RKI_DO(scope, rki_tensor_new, NAME, &bags);
    if (!results[0] || results[0]->size == 0)
        return;
    rki_with_slab(scope, call->inputs[DOUT], 0, 1, &job.terms.source);
    rki_with_slab(scope, results[0], 0, 1, &job.target);
    if (call->inputs[OFFSETS])
        RKI_STEP(scope, open_offsets(scope, call, &job.terms.given_offsets));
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
    bag_source source = {.table = rki_table_of(call->inputs[TABLE], attrs->format)};
    const rk_dtype dtype = term_dtype(attrs, call->inputs[TABLE]);
    const bool is_too_narrow = rki_itemsize(rki_accumulator(dtype)) < rki_itemsize(RK_INT32);
    rki_find_winners_job job = {
        .reduction = RKI_REDUCE_MAX, .num_rows = results[0]->shape[0], .winners = rki_data(results[0])};
    source.positions = &job.positions;
    RKI_TRY(find_terms(scope, call, is_too_narrow ? RK_INT32 : dtype, &source, &job.terms));
    return results[0]->backend->find_winners(&job);
}

/* A row for each id: its bag's gradient in the columns where it gave the maximum, and zero in the others. */
static void make_max_shares(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    rki_spec shares_spec = rki_spec_of(call->inputs[DOUT]);
    shares_spec.shape[0] = call->inputs[IDS]->size;
    rk_tensor *shares = RKI_DO(scope, rki_tensor_new, NAME, &shares_spec);
    rki_route_to_winners_job job = {.winners = rki_data(rki_contiguous(scope, call->inputs[ARGMAX], RK_INT32)),
                                    .out = rki_data(shares)};
    RKI_STEP(scope, cut_into_bags(scope, call, &job.segments));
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
    bag_source source = {.table = rki_table_of(call->inputs[TABLE], (rki_row_format){.kind = RKI_PLAIN}),
                         .may_check_late = true,
                         .needs_checked_offsets = true};
    rki_with_slab(scope, call->inputs[DOUT], 0, 1, &job.dout);
    RKI_STEP(scope, find_terms(scope, call, spec->dtype, &source, &job.terms));
    /* The terms have rows only if the source is a copy with a row for each id. */
    job.positions = job.terms.rows;
    RKI_STEP(scope, spec->backend->route(&job));
}

static const rki_op labels_op = {.name = "bag_labels",
                                 .inputs = {[OFFSETS] = RKI_OPTIONAL,
                                            [WEIGHTS] = RKI_OPTIONAL,
                                            [TABLE] = RKI_SHAPE_ONLY | RKI_KEYED,
                                            [IDS] = RKI_SHAPE_ONLY},
                                 .make = make_labels};
static const rki_op divisors_op = {
    .name = "bag_divisors",
    .attrs_bytes = sizeof(rki_bag_attrs),
    .inputs =
        {[OFFSETS] = RKI_OPTIONAL, [WEIGHTS] = RKI_OPTIONAL | RKI_DIFFERENTIABLE, [TABLE] = RKI_SHAPE_ONLY | RKI_KEYED},
    .make = make_divisors};
static const rki_op divide_op = {
    .name = "bag_divide", .inputs = {RKI_DIFFERENTIABLE, RKI_DIFFERENTIABLE}, .make = make_divided};
static const rki_op divide_by_length_op = {.name = "bag_divide_by_length",
                                           .attrs_bytes = sizeof(rki_bag_attrs),
                                           .inputs = {[OFFSETS] = RKI_OPTIONAL,
                                                      [WEIGHTS] = RKI_OPTIONAL,
                                                      [DOUT] = RKI_DIFFERENTIABLE,
                                                      [TABLE] = RKI_SHAPE_ONLY | RKI_KEYED,
                                                      [IDS] = RKI_SHAPE_ONLY},
                                           .make = make_divided_by_length};
static const rki_op argmax_op = {
    .name = "bag_argmax",
    .attrs_bytes = sizeof(rki_bag_attrs),
    .inputs = {[TABLE] = RKI_KEYED, [IDS] = RKI_IDS, [OFFSETS] = RKI_IDS | RKI_OPTIONAL, [WEIGHTS] = RKI_OPTIONAL},
    .check = check_argmax,
    .run = run_argmax};
static const rki_op max_shares_op = {.name = "bag_max_shares",
                                     .inputs = {[OFFSETS] = RKI_OPTIONAL,
                                                [WEIGHTS] = RKI_OPTIONAL,
                                                [DOUT] = RKI_DIFFERENTIABLE,
                                                [TABLE] = RKI_SHAPE_ONLY | RKI_KEYED,
                                                [IDS] = RKI_SHAPE_ONLY},
                                     .make = make_max_shares};
static const rki_op searched_shares_op = {
    .name = "bag_searched_shares",
    .attrs_bytes = sizeof(rki_bag_attrs),
    .inputs = {[OFFSETS] = RKI_OPTIONAL, [WEIGHTS] = RKI_OPTIONAL, [DOUT] = RKI_DIFFERENTIABLE},
    .make = make_searched_shares};
static const rki_op bag_op;

/* ---- Gradients ---- */

typedef struct bag_backward {
    const rki_bag_attrs *attrs;
    rk_tensor *table, *ids, *offsets, *weights, *labels, *divisors;
    rk_dtype type;     /* the accumulator type */
    unsigned row_axes; /* all but the first, as a mask */
    rk_tensor *dsum;   /* the gradient of each bag's sum, before any division */
} bag_backward;

static rk_tensor *divide_or_zero(rki_scope *scope, rk_tensor *x, rk_tensor *divisors) {
    return rki_except_where(scope, rki_against_zero(scope, RK_EQUAL, divisors),
                            rki_binary(scope, RK_DIVIDE, x, divisors));
}

/* Fills in the rest of `b`, which has the forward call's attributes and inputs. It is not for a max bag. A GPU divides
 * in one launch instead of three if the result need not be differentiated in turn, and needs no launch to find the
 * divisors if every id counts as 1. */
static void start_backward(rki_scope *scope, bag_backward *b, rk_tensor *dout, bool stays_differentiable) {
    b->type = rki_accumulator(term_dtype(b->attrs, b->table));
    b->row_axes = (1u << b->table->ndim) - 2;
    b->dsum = rki_as(scope, dout, b->type);
    const bool divides_in_kernel = divides(b->attrs->mode) && !stays_differentiable && rki_is_gpu(b->table->backend);
    const bool divides_by_length = divides_in_kernel && !b->weights && !rki_may_skip(&b->attrs->indexing.rule);
    if (divides(b->attrs->mode) && !divides_by_length) {
        b->divisors = RKI_EMIT(scope, &divisors_op, b->attrs, b->table, b->ids, b->offsets, b->weights);
        if (divides_in_kernel)
            b->dsum = RKI_EMIT(scope, &divide_op, NULL, b->dsum, b->divisors);
        else
            b->dsum = divide_or_zero(scope, b->dsum, rki_insert_axes(scope, b->divisors, b->row_axes));
    }
    b->labels = RKI_EMIT(scope, &labels_op, NULL, b->table, b->ids, b->offsets);
    if (divides_by_length)
        b->dsum =
            RKI_EMIT(scope, &divide_by_length_op, b->attrs, b->table, b->ids, b->offsets, NULL, b->dsum, b->labels);
}

/* The dot product of each id's row with the gradient of its bag's sum. Keyed rows, and rows that are not floats, are
 * read first. */
static rk_tensor *dot_with_bags(rki_scope *scope, const bag_backward *b, rk_tensor *rows) {
    const bool is_keyed = rki_is_keyed(b->table);
    if (!is_keyed && b->attrs->format.kind == RKI_PLAIN && rki_is_float(b->table->dtype))
        return rki_gather_dot(scope, RK_BOUNDS_SKIP, b->dsum, b->labels, b->table, rows, false);
    const rki_indexing of_keys = rki_ids_of(NAME, RK_BOUNDS_RAISE);
    rk_tensor *values = is_keyed
                            ? rki_look_up(scope, &of_keys, b->table, rki_merge_leading(scope, b->ids, b->ids->ndim))
                            : rki_take_values(scope, b->table, b->attrs->format, rows);
    return rki_sum_axes(scope, rki_times(scope, rki_take(scope, b->dsum, b->labels), values), b->row_axes);
}

/* A weight scales its row and, in the modes that divide, also moves its bag's divisor. */
static rk_tensor *weights_gradient(rki_scope *scope, bag_backward *b, rk_tensor *dout) {
    start_backward(scope, b, dout, true);
    rk_tensor *rows = rki_resolve(scope, &b->attrs->indexing, b->ids, b->table);
    rk_tensor *dweights = dot_with_bags(scope, b, rows);
    if (b->divisors) {
        rki_bag_attrs unrounded = *b->attrs;
        unrounded.dtype = b->type;
        rk_tensor *bags = RKI_EMIT(scope, &bag_op, &unrounded, b->table, b->ids, b->offsets, b->weights);
        rk_tensor *via_divisor = rki_sum_axes(scope, rki_times(scope, b->dsum, bags), b->row_axes);
        if (b->attrs->mode == RK_BAG_SQRTN)
            via_divisor = rki_times(scope, rki_take(scope, divide_or_zero(scope, via_divisor, b->divisors), b->labels),
                                    rki_merge_leading(scope, b->weights, b->ids->ndim));
        else
            via_divisor = rki_take(scope, via_divisor, b->labels);
        dweights = rki_minus(scope, dweights, via_divisor);
    }
    return rki_reshape_like(scope, rki_except_where(scope, rki_against_zero(scope, RK_LESS, rows), dweights),
                            b->weights);
}

static bool saves(const rki_call *call, int input, int saved) {
    const bool needs_table = input == WEIGHTS || ((const rki_bag_attrs *)call->attrs)->mode == RK_BAG_MAX;
    return saved == WEIGHTS || (saved == TABLE && needs_table);
}

/* The table's gradient needs none of its elements, except for a max bag without an `argmax`, which is on a GPU. */
static rk_tensor *table_gradient(rki_scope *scope, bag_backward *b, rk_tensor *dout, rk_tensor *argmax) {
    if (b->attrs->mode == RK_BAG_MAX) {
        rk_tensor *wide = rki_as(scope, dout, rki_accumulator(b->table->dtype));
        rk_tensor *shares =
            argmax ? RKI_EMIT(scope, &max_shares_op, NULL, b->table, b->ids, b->offsets, NULL, wide, argmax)
                   : RKI_EMIT(scope, &searched_shares_op, b->attrs, b->table, b->ids, b->offsets, NULL, wide);
        return rki_sum_by_id(scope, &b->attrs->indexing, b->ids, b->table, shares, NULL, NULL);
    }
    start_backward(scope, b, dout, false);
    rk_tensor *weights = b->weights ? rki_merge_leading(scope, b->weights, b->ids->ndim) : NULL;
    return rki_sum_by_id(scope, &b->attrs->indexing, b->ids, b->table, b->dsum, b->labels, weights);
}

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    const rki_bag_attrs *attrs = backward->call.attrs;
    const bool needs_values = saves(&backward->call, input, TABLE);
    bag_backward b = {.attrs = attrs,
                      .table = needs_values ? rki_saved(scope, backward, TABLE) : backward->call.inputs[TABLE],
                      .ids = rki_saved(scope, backward, IDS),
                      .offsets = rki_saved(scope, backward, OFFSETS),
                      .weights = rki_saved(scope, backward, WEIGHTS)};
    if (input == TABLE)
        RKI_STEP(scope, rki_check_table_gradient(NAME, backward->call.inputs[TABLE], attrs->format, attrs->dtype));
    if (scope->status)
        return NULL;
    if (input == WEIGHTS)
        return weights_gradient(scope, &b, backward->dout);
    const bool needs_argmax = attrs->mode == RK_BAG_MAX && (!rki_is_gpu(b.table->backend) || rki_is_keyed(b.table));
    rk_tensor *argmax = needs_argmax ? RKI_EMIT(scope, &argmax_op, attrs, b.table, b.ids, b.offsets, NULL) : NULL;
    return table_gradient(scope, &b, backward->dout, argmax);
}

static const rki_op bag_op = {.name = NAME,
                              .attrs_bytes = sizeof(rki_bag_attrs),
                              .inputs = {[TABLE] = RKI_DIFFERENTIABLE | RKI_KEYED,
                                         [IDS] = RKI_IDS,
                                         [OFFSETS] = RKI_IDS | RKI_OPTIONAL,
                                         [WEIGHTS] = RKI_OPTIONAL | RKI_DIFFERENTIABLE},
                              .check = rki_check_bag,
                              .run = rki_run_bag,
                              .gradient = gradient,
                              .saves = saves,
                              .role = RKI_LOOKS_UP};

/* ---- The public functions ---- */

/* Replaces NULL options by the defaults. */
static rk_status read_options(const rk_embedding_bag_options **given, rki_bag_attrs *attrs) {
    RKI_READ_OPTIONS(NAME, *given);
    const rk_embedding_bag_options *options = *given;
    *attrs =
        (rki_bag_attrs){.indexing = rki_ids_of(NAME, options->bounds), .mode = options->mode, .dtype = options->dtype};
    attrs->indexing.rule.has_padding_id = options->has_padding_id;
    attrs->indexing.rule.padding_id = options->padding_id;
    attrs->indexing.missing = options->missing;
    return rki_format_of(NAME, options->quantization, &attrs->format);
}

/* Checks the whole call, in a replay too, before it drops the keys that are not stored. */
static rk_status pool_stored(const rki_call *call, rk_tensor **result) {
    static const rki_op check_op = {.name = NAME,
                                    .attrs_bytes = sizeof(rki_bag_attrs),
                                    .inputs = {[TABLE] = RKI_KEYED, [OFFSETS] = RKI_OPTIONAL, [WEIGHTS] = RKI_OPTIONAL},
                                    .count_results = rki_no_results,
                                    .check = rki_check_bag};
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    rk_tensor *table = call->inputs[TABLE], *weights = call->inputs[WEIGHTS];
    rk_tensor *keys = rki_ids_beside(s, call->inputs[IDS], table),
              *offsets = rki_ids_beside(s, call->inputs[OFFSETS], table);
    RKI_STEP(s, rki_apply(RKI_CALL(&check_op, call->attrs, table, keys, offsets, weights), NULL));
    RKI_EMIT(s, &labels_op, NULL, table, keys, offsets);
    const rki_stored_keys stored = rki_keep_stored_keys(s, call->attrs, table, keys, offsets);
    if (weights && !scope.status)
        weights = rki_take(s, rki_merge_leading(s, weights, keys->ndim), stored.positions);
    rk_tensor *bags = RKI_DO(
        s, rki_apply, RKI_CALL_INTO(call->out, &bag_op, call->attrs, table, stored.keys, stored.offsets, weights));
    return result || !call->out ? rki_scope_return(s, bags, result) : rki_scope_close(s, RK_OK);
}

static rk_status pool(const rki_bag_attrs *attrs, rk_tensor *table, rk_tensor *ids, rk_tensor *offsets,
                      const rk_embedding_bag_options *options, rk_tensor **result) {
    return (options->missing == RK_MISSING_SKIP ? pool_stored : rki_apply_with_ids)(
        RKI_CALL_INTO(options->out, &bag_op, attrs, table, ids, offsets, options->weights), result);
}

rk_status rk_table_bag(const rk_table *table, rk_tensor *ids, rk_tensor *offsets,
                       const rk_embedding_bag_options *options, rk_tensor **result) {
    rki_bag_attrs attrs;
    RKI_TRY(read_options(&options, &attrs));
    RKI_TRY(rki_require_table(NAME, table, options->quantization));
    attrs.format = table->format;
    return pool(&attrs, table->rows, ids, offsets, options, result);
}

rk_status rk_embedding_bag(rk_tensor *table, rk_tensor *ids, rk_tensor *offsets,
                           const rk_embedding_bag_options *options, rk_tensor **result) {
    rki_bag_attrs attrs;
    RKI_TRY(read_options(&options, &attrs));
    return pool(&attrs, table, ids, offsets, options, result);
}

static rk_status read_backward_options(const rk_embedding_bag_options **options, rki_bag_attrs *attrs,
                                       rk_tensor **result) {
    RKI_TRY(read_options(options, attrs));
    if ((*options)->out || !result)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": the backward pass needs a result pointer, and takes no out");
    if ((*options)->missing == RK_MISSING_SKIP)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": the backward pass cannot tell which keys were missing; use a tape");
    return RK_OK;
}

rk_status rk_embedding_bag_argmax(rk_tensor *table, rk_tensor *ids, rk_tensor *offsets,
                                  const rk_embedding_bag_options *options, rk_tensor **result) {
    rki_bag_attrs attrs;
    RKI_TRY(read_backward_options(&options, &attrs, result));
    attrs.mode = RK_BAG_MAX;
    return rki_apply_with_ids(RKI_CALL(&argmax_op, &attrs, table, ids, offsets, options->weights), result);
}

/* Refuses what the forward call would, and a dout or an argmax that cannot belong to its result. */
static rk_status check_backward(const rki_call *call, rki_spec *spec) {
    const rk_tensor *dout = call->inputs[DOUT], *argmax = call->inputs[ARGMAX];
    RKI_TRY(rki_check_bag(call, spec));
    if (!RKI_SAME_SHAPE(dout, spec))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": dout has shape %s, but the bags have %s", RKI_SHAPE_TEXT(dout),
                        RKI_SHAPE_TEXT(spec));
    if ((((const rki_bag_attrs *)call->attrs)->mode == RK_BAG_MAX) != (argmax != NULL))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": the gradient of mode \"max\", and of no other, needs an argmax");
    if (argmax && argmax->dtype != RK_INT32)
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": argmax must be int32, not %s", rk_dtype_name(argmax->dtype));
    if (argmax && !RKI_SAME_SHAPE(argmax, spec))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": argmax has shape %s, but the bags have %s", RKI_SHAPE_TEXT(argmax),
                        RKI_SHAPE_TEXT(spec));
    return RK_OK;
}

/* Brings host ids and offsets to the table's device, and checks the whole call. */
static bool accept_backward(rki_scope *scope, bag_backward *b, rk_tensor *dout, rk_tensor *argmax) {
    static const rki_op op = {
        .name = "embedding_bag_backward",
        .attrs_bytes = sizeof(rki_bag_attrs),
        .inputs = {[TABLE] = RKI_KEYED, [OFFSETS] = RKI_OPTIONAL, [WEIGHTS] = RKI_OPTIONAL, [ARGMAX] = RKI_OPTIONAL},
        .count_results = rki_no_results,
        .check = check_backward};
    b->ids = rki_ids_beside(scope, b->ids, b->table);
    b->offsets = rki_ids_beside(scope, b->offsets, b->table);
    RKI_STEP(scope, rki_apply(RKI_CALL(&op, b->attrs, b->table, b->ids, b->offsets, b->weights, dout, argmax), NULL));
    return scope->status == RK_OK;
}

/* A meta tensor for the table, given its number of rows and the gradient of its bags. */
static void make_table_meta(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    rki_spec table = *spec;
    table.shape[0] = *(const int64_t *)call->attrs;
    results[0] = RKI_DO(scope, rki_tensor_meta, NAME, &table);
}

rk_status rk_embedding_bag_backward(rk_tensor *dout, int64_t num_rows, rk_tensor *ids, rk_tensor *offsets,
                                    rk_tensor *argmax, const rk_embedding_bag_options *options, rk_tensor **result) {
    static const rki_op meta_op = {.name = "bag_table_meta",
                                   .attrs_bytes = sizeof num_rows,
                                   .inputs = {[0] = RKI_SHAPE_ONLY},
                                   .make = make_table_meta};
    rki_bag_attrs attrs;
    RKI_TRY(read_backward_options(&options, &attrs, result));
    if (!rki_format_has_gradient(attrs.format))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": a quantised table has no gradient");
    attrs.dtype = RK_DTYPE_DEFAULT;
    rki_scope scope;
    rki_scope_open(&scope);
    bag_backward b = {
        .attrs = &attrs, .table = RKI_EMIT(&scope, &meta_op, &num_rows, dout), .ids = ids, .offsets = offsets};
    /* The weights may have the dtype of a table that is narrower than dout. */
    b.weights = options->weights && b.table ? rki_as(&scope, options->weights, rki_accumulator(b.table->dtype)) : NULL;
    rk_tensor *rows = accept_backward(&scope, &b, dout, argmax) ? table_gradient(&scope, &b, dout, argmax) : NULL;
    return rki_scope_return(&scope, rki_trim(&scope, rows), result);
}

rk_status rk_embedding_bag_weights_backward(rk_tensor *dout, rk_tensor *table, rk_tensor *ids, rk_tensor *offsets,
                                            const rk_embedding_bag_options *options, rk_tensor **result) {
    rki_bag_attrs attrs;
    RKI_TRY(read_backward_options(&options, &attrs, result));
    if (!options->weights)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": the gradient of the weights needs the weights");
    rki_scope scope;
    rki_scope_open(&scope);
    bag_backward b = {.attrs = &attrs, .table = table, .ids = ids, .offsets = offsets, .weights = options->weights};
    rk_tensor *wide = accept_backward(&scope, &b, dout, NULL) ? weights_gradient(&scope, &b, dout) : NULL;
    return rki_scope_return(&scope, rki_as(&scope, wide, options->weights->dtype), result);
}
