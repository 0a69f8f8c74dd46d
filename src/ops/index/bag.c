#include "ops/index/bag.h"

#include "core/number.h"
#include "ops/dense/elementwise.h"
#include "ops/index/gather_scatter.h"

#include <inttypes.h>

enum { TABLE = RKI_BAG_TABLE, IDS = RKI_BAG_IDS, OFFSETS = RKI_BAG_OFFSETS, WEIGHTS = RKI_BAG_WEIGHTS };
#define NAME "embedding_bag"

bool rki_bag_divides(rk_bag_mode mode) {
    return mode == RK_BAG_MEAN || mode == RK_BAG_SQRTN;
}

int64_t rki_count_bags(const rki_call *call) {
    return call->inputs[OFFSETS] ? call->inputs[OFFSETS]->size - 1 : call->inputs[IDS]->shape[0];
}

rk_dtype rki_bag_term_dtype(const rki_bag_attrs *attrs, const rk_tensor *table) {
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
    const rk_dtype stored = rki_value_dtype(table, attrs->format), dtype = rki_bag_term_dtype(attrs, table);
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
    if (rki_bag_divides(attrs->mode) && !rki_is_float(spec->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": mode \"%s\" needs a float table, not %s, or a float dtype to read it as",
                        attrs->mode == RK_BAG_MEAN ? "mean" : "sqrtn", rk_dtype_name(dtype));
    RKI_TRY(rki_check_ids(&attrs->indexing, ids));
    RKI_TRY(rki_check_missing(&attrs->indexing, table));
    if (!attrs->has_single_ids)
        RKI_TRY(check_offsets(ids, call->inputs[OFFSETS]));
    if (call->inputs[WEIGHTS])
        RKI_TRY(check_weights(attrs, table, ids, call->inputs[WEIGHTS]));
    spec->shape[0] = rki_count_bags(call);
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

rki_segments rki_equal_bags(const rki_call *call) {
    return (rki_segments){.count = rki_count_bags(call), .num_terms = call->inputs[IDS]->size};
}

static bool has_offsets_on_gpu(const rki_call *call) {
    return call->inputs[OFFSETS] && rki_is_gpu(call->inputs[OFFSETS]->backend);
}

rk_status rki_open_offsets(rki_scope *scope, const rki_call *call, rki_given_offsets *given) {
    rk_tensor *offsets = rki_contiguous(scope, call->inputs[OFFSETS], call->inputs[OFFSETS]->dtype);
    RKI_TRY(scope->status);
    *given = (rki_given_offsets){.data = offsets->data, .dtype = offsets->dtype};
    const rki_check check = {.tensor = offsets, .limit = call->inputs[IDS]->size, .explain = explain_offsets};
    return rki_queue_check(&check, &given->ticket);
}

/* Completes and runs a job that has its results. */
static rk_status read_offsets_on_gpu(rki_scope *scope, const rki_call *call, rki_read_offsets_job *job) {
    job->num_segments = rki_count_bags(call);
    job->num_terms = call->inputs[IDS]->size;
    RKI_TRY(rki_open_offsets(scope, call, &job->offsets));
    return call->inputs[OFFSETS]->backend->read_offsets(job);
}

/* The offsets are copied before they are checked, since another thread may be changing them. */
rk_status rki_cut_into_bags(rki_scope *scope, const rki_call *call, rki_segments *segments) {
    rk_tensor *offsets = call->inputs[OFFSETS];
    *segments = rki_equal_bags(call);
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

rk_status rki_label_bags(rki_scope *scope, const rki_call *call, rk_tensor *labels) {
    if (has_offsets_on_gpu(call))
        return read_offsets_on_gpu(scope, call, &(rki_read_offsets_job){.labels = rki_data(labels)});
    rki_segments segments;
    RKI_TRY(rki_cut_into_bags(scope, call, &segments));
    return labels->backend->label_terms(&segments, rki_data(labels));
}

/* Replaces the table by the distinct rows that the ids name, converted, and the ids by their places among those. */
static rk_status convert_rows(rki_scope *scope, rk_dtype dtype, rki_bag_source *source) {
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
static bool leaves_offsets_to_kernel(const rki_call *call, rk_dtype dtype, const rki_bag_source *source) {
    const rk_table *table = &source->table;
    return has_offsets_on_gpu(call) && source->may_check_late && !source->needs_checked_offsets &&
           dtype == rk_table_dtype(table) && rki_count_bags(call) > 0 && table->rows->size > 0 &&
           rki_as_slab(table->rows, 0, 1, &(rki_slab){0}) &&
           (table->format.kind == RKI_PLAIN || table->format.width > 0);
}

rk_status rki_find_bag_terms(rki_scope *scope, const rki_call *call, rk_dtype dtype, rki_bag_source *source,
                             rki_terms *terms) {
    const rki_bag_attrs *attrs = call->attrs;
    *terms = (rki_terms){.segments = rki_equal_bags(call)};
    if (leaves_offsets_to_kernel(call, dtype, source)) {
        RKI_TRY(rki_make_room_for_checks(2));
        RKI_TRY(rki_open_offsets(scope, call, &terms->given_offsets));
    } else {
        RKI_TRY(rki_cut_into_bags(scope, call, &terms->segments));
    }
    RKI_TRY(rki_open_ids(scope, &attrs->indexing, call->inputs[IDS], 0, source->table.rows->shape[0], &source->reader));
    if (dtype != rk_table_dtype(&source->table))
        RKI_TRY(convert_rows(scope, dtype, source));
    const rki_row_request request = {
        .table = &source->table, .reader = &source->reader, .end = 1, .may_check_late = source->may_check_late};
    return rki_find_terms(scope, &request, call->inputs[WEIGHTS], terms, source->positions);
}

rki_norm rki_bag_norm(const rki_call *call) {
    const rk_bag_mode mode = ((const rki_bag_attrs *)call->attrs)->mode;
    return mode == RK_BAG_MEAN ? RKI_SUM_OF_WEIGHTS : RKI_ROOT_OF_SQUARED_WEIGHTS;
}

rk_tensor *rki_find_divisors(rki_scope *scope, const rki_call *call, const rki_terms *terms) {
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
    rki_bag_source source = {.table = rki_table_of(call->inputs[TABLE], attrs->format),
                             .may_check_late = result != call->out};
    RKI_TRY(rki_find_bag_terms(scope, call, rki_bag_term_dtype(attrs, call->inputs[TABLE]), &source, &job.terms));
    if (rki_bag_divides(attrs->mode) && !rki_is_gpu(result->backend))
        job.divisors = rki_data(rki_find_divisors(scope, call, &job.terms));
    else if (rki_bag_divides(attrs->mode) && result->size > 0)
        job.norm = rki_bag_norm(call);
    rki_as_slab(result, 0, 1, &job.target);
    RKI_TRY(scope->status);
    return rki_explain_ids(&source.reader, rki_reduce_rows(scope, result->backend, &job));
}
