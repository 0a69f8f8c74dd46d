/* embedding_bag. */
#include "ops/tables.h"

#include <inttypes.h>

/* The ops of the backward pass take the same inputs, so that they cut the ids into the same bags. */
enum { TABLE, IDS, OFFSETS, WEIGHTS, DOUT };
#define OPTIONAL (RKI_INPUT(OFFSETS) | RKI_INPUT(WEIGHTS))
#define NAME "embedding_bag"

typedef struct bag_attrs {
    rki_indexing indexing;
    rk_bag_mode mode;
    rk_dtype dtype;
    rk_quantization quantization;
} bag_attrs;

static bool divides(rk_bag_mode mode) {
    return mode == RK_BAG_MEAN || mode == RK_BAG_SQRTN;
}

static int64_t count_bags(const rki_call *call) {
    return call->inputs[OFFSETS] ? call->inputs[OFFSETS]->size - 1 : call->inputs[IDS]->shape[0];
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

static rk_status check_weights(rk_dtype dtype, const rk_tensor *ids, const rk_tensor *weights, rk_bag_mode mode) {
    if (mode == RK_BAG_MAX)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": mode \"max\" takes no weights");
    if (weights->dtype != dtype && !(weights->dtype == RK_FLOAT32 && rki_is_float(dtype)))
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": weights are %s, but a %s table needs its own dtype%s",
                        rk_dtype_name(weights->dtype), rk_dtype_name(dtype),
                        rki_is_float(dtype) && dtype != RK_FLOAT32 ? " or float32" : "");
    if (!RKI_SAME_SHAPE(weights, ids))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": weights have shape %s, but ids have %s", RKI_SHAPE_TEXT(weights),
                        RKI_SHAPE_TEXT(ids));
    return RK_OK;
}

static rk_status check(const rki_call *call, rki_spec *spec) {
    const bag_attrs *attrs = call->attrs;
    const rk_tensor *table = call->inputs[TABLE], *ids = call->inputs[IDS];
    if ((unsigned)attrs->mode > RK_BAG_MAX)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": %d is not a mode", (int)attrs->mode);
    if (table->ndim == 0)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": the table is 0-d, so it has no rows");
    const rk_dtype dtype = rki_value_dtype(table, attrs->quantization);
    if (rki_is_quantized(attrs->quantization)) {
        RKI_TRY(rki_check_quantized(NAME, table, attrs->quantization));
        spec->shape[1] = attrs->quantization.width;
    }
    if (divides(attrs->mode) && !rki_is_float(dtype))
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": mode \"%s\" needs a float table, not %s",
                        attrs->mode == RK_BAG_MEAN ? "mean" : "sqrtn", rk_dtype_name(dtype));
    RKI_TRY(rki_check_ids(&attrs->indexing, ids));
    RKI_TRY(check_offsets(ids, call->inputs[OFFSETS]));
    if (call->inputs[WEIGHTS])
        RKI_TRY(check_weights(dtype, ids, call->inputs[WEIGHTS], attrs->mode));
    spec->shape[0] = count_bags(call);
    return rki_lookup_dtype(NAME, dtype, attrs->dtype, &spec->dtype);
}

static rk_status explain_offsets(const rki_check *check, int64_t fault) {
    int64_t value;
    RKI_TRY(rki_download(check->tensor->backend, &value, (int64_t *)check->tensor->data + fault, sizeof value));
    return RKI_FAIL(RK_ERROR_VALUE,
                    NAME ": offsets[%" PRId64 "] is %" PRId64
                         ", but offsets must start at 0, never decrease, and end at the number of ids, %" PRId64,
                    fault, value, check->limit);
}

/* ---- Running ---- */

/* The offsets are copied before they are checked, since another thread may be changing them. */
static rk_status cut_into_bags(rki_scope *scope, const rki_call *call, rki_lists *lists) {
    rk_tensor *offsets = call->inputs[OFFSETS];
    *lists = (rki_lists){count_bags(call), call->inputs[IDS]->size, NULL, NULL};
    if (!offsets)
        return RK_OK;
    const rki_check check = {rki_copy_of(scope, offsets, RK_INT64), lists->num_terms, .explain = explain_offsets};
    int64_t fault = -1;
    int ticket;
    RKI_TRY(scope->status);
    lists->starts = rki_data(check.tensor);
    RKI_TRY(rki_queue_check(&check, &ticket));
    RKI_TRY(offsets->backend->check_lists(lists, ticket, &fault));
    return fault < 0 ? RK_OK : explain_offsets(&check, fault);
}

static rk_status find_terms(rki_scope *scope, const rki_call *call, bool may_defer, rki_table_read *read,
                            rki_terms *terms) {
    const bag_attrs *attrs = call->attrs;
    *read = (rki_table_read){call->inputs[TABLE], attrs->quantization, call->inputs[WEIGHTS], may_defer};
    *terms = (rki_terms){0};
    RKI_TRY(cut_into_bags(scope, call, &terms->lists));
    RKI_TRY(rki_open_ids(scope, &attrs->indexing, call->inputs[IDS], 0, read->table->shape[0], &read->reader));
    return rki_find_terms(scope, read, terms);
}

/* A count is a sum of ones, so every divisor is a sum by bag of one column. */
static rk_tensor *find_divisors(rki_scope *scope, const rki_call *call, const rki_terms *terms) {
    const rk_bag_mode mode = ((const bag_attrs *)call->attrs)->mode;
    const rki_backend *backend = call->inputs[TABLE]->backend;
    const rk_dtype type = rki_accumulator(terms->source.dtype);
    rk_tensor *sums = rki_vector(scope, backend, type, terms->lists.count);
    rki_reduce_rows_job job = {
        .terms = {terms->lists, rki_matrix((void *)terms->weights, type, terms->lists.num_terms, 1)},
        .target = rki_matrix(rki_data(sums), type, terms->lists.count, 1)};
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

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *result) {
    const rk_bag_mode mode = ((const bag_attrs *)call->attrs)->mode;
    rki_reduce_rows_job job = {.fold = mode == RK_BAG_MAX ? RKI_FOLD_MAX : RKI_FOLD_SUM};
    rki_table_read read;
    RKI_TRY(find_terms(scope, call, result != call->out, &read, &job.terms));
    if (divides(mode))
        job.divisors = rki_data(find_divisors(scope, call, &job.terms));
    rki_as_slab(result, 0, 1, &job.target);
    RKI_TRY(scope->status);
    return rki_explain_ids(&read.reader, rki_reduce_rows(scope, result->backend, &job));
}

/* ---- The ops of the backward pass ---- */

/* The bag that each id is in. */
static rk_tensor *make_labels(rki_scope *scope, const rki_call *call, const rki_spec *spec) {
    rki_lists lists;
    RKI_STEP(scope, cut_into_bags(scope, call, &lists));
    rk_tensor *labels = rki_vector(scope, spec->backend, RK_INT64, call->inputs[IDS]->size);
    RKI_STEP(scope, spec->backend->label_terms(&lists, rki_data(labels)));
    return labels;
}

static rk_tensor *make_divisors(rki_scope *scope, const rki_call *call, const rki_spec *spec) {
    (void)spec;
    rki_table_read read;
    rki_terms terms;
    return rki_scope_check(scope, find_terms(scope, call, false, &read, &terms)) ? find_divisors(scope, call, &terms)
                                                                                 : NULL;
}

/* A row for each id: its bag's gradient in the columns where it gave the maximum. Rows left out are unspecified. */
static rk_tensor *make_max_shares(rki_scope *scope, const rki_call *call, const rki_spec *spec) {
    rki_spec shares_spec = *spec;
    shares_spec.dtype = rki_accumulator(spec->dtype);
    shares_spec.shape[0] = call->inputs[IDS]->size;
    rk_tensor *shares = RKI_DO(scope, rki_tensor_new, NAME, &shares_spec);
    rki_route_job job = {.fold = RKI_FOLD_MAX, .out = rki_data(shares)};
    rki_table_read read = {0};
    RKI_STEP(scope, find_terms(scope, call, false, &read, &job.terms));
    job.positions = read.positions;
    rki_with_slab(scope, rki_contiguous(scope, call->inputs[DOUT], shares_spec.dtype), 0, 1, &job.dout);
    RKI_STEP(scope, spec->backend->route(&job));
    return shares;
}

static const rki_op labels_op = {"bag_labels", .optional = OPTIONAL, .make = make_labels,
                                 .traits.shapes_only = RKI_INPUT(TABLE) | RKI_INPUT(IDS)};
static const rki_op divisors_op = {"bag_divisors", .attrs_bytes = sizeof(bag_attrs), .optional = OPTIONAL,
                                   .differentiable = RKI_INPUT(WEIGHTS), .make = make_divisors};
static const rki_op max_shares_op = {"bag_max_shares", .attrs_bytes = sizeof(bag_attrs), .optional = OPTIONAL,
                                     .differentiable = RKI_INPUT(DOUT), .make = make_max_shares};
static const rki_op bag_op;

/* ---- Gradients ---- */

typedef struct bag_backward {
    const bag_attrs *attrs;
    rk_tensor *table, *ids, *offsets, *weights, *labels, *divisors;
    rk_dtype type;     /* the accumulator type */
    unsigned row_axes; /* all but the first, as a mask */
    rk_tensor *dsum;   /* the gradient of each bag's sum, before any division */
} bag_backward;

static rk_tensor *divide_or_zero(rki_scope *scope, rk_tensor *x, rk_tensor *divisors) {
    return rki_except_where(scope, rki_against_zero(scope, RK_EQUAL, divisors),
                            rki_binary(scope, RK_DIVIDE, x, divisors));
}

/* A weight scales its row and, in the modes that divide, also moves its bag's divisor. */
static rk_tensor *weights_gradient(rki_scope *scope, const bag_backward *b) {
    rk_tensor *rows = rki_resolve(scope, &b->attrs->indexing, b->ids, b->table);
    const rk_embedding_lookup_options options = {.bounds = RK_BOUNDS_SKIP, .quantization = b->attrs->quantization};
    rk_tensor *values = rki_is_quantized(options.quantization)
                            ? RKI_DO(scope, rk_embedding_lookup, b->table, rows, &options)
                            : rki_take(scope, b->table, rows);
    rk_tensor *products = rki_times(scope, rki_take(scope, b->dsum, b->labels), values);
    rk_tensor *dweights = rki_sum_axes(scope, products, b->row_axes);
    if (b->divisors) {
        const bag_attrs unrounded = {b->attrs->indexing, b->attrs->mode, b->type, b->attrs->quantization};
        rk_tensor *bags = RKI_EMIT(scope, &bag_op, &unrounded, b->table, b->ids, b->offsets, b->weights);
        rk_tensor *pull = rki_sum_axes(scope, rki_times(scope, b->dsum, bags), b->row_axes);
        if (b->attrs->mode == RK_BAG_SQRTN)
            pull = rki_times(scope, rki_take(scope, divide_or_zero(scope, pull, b->divisors), b->labels),
                             rki_merge_leading(scope, b->weights, b->ids->ndim));
        else
            pull = rki_take(scope, pull, b->labels);
        dweights = rki_minus(scope, dweights, pull);
    }
    return rki_reshape_like(scope, rki_except_where(scope, rki_against_zero(scope, RK_LESS, rows), dweights),
                            b->weights);
}

static uint32_t saves(const rki_call *call, int input) {
    const bool needs_table = input == WEIGHTS || ((const bag_attrs *)call->attrs)->mode == RK_BAG_MAX;
    return RKI_INPUT(WEIGHTS) | (needs_table ? RKI_INPUT(TABLE) : 0);
}

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    const bag_attrs *attrs = backward->call.attrs;
    const bool needs_values = saves(&backward->call, input) & RKI_INPUT(TABLE);
    bag_backward b = {.attrs = attrs,
                      .table = needs_values ? rki_saved(scope, backward, TABLE) : backward->call.inputs[TABLE],
                      .ids = rki_saved(scope, backward, IDS),
                      .offsets = rki_saved(scope, backward, OFFSETS),
                      .weights = rki_saved(scope, backward, WEIGHTS)};
    if (input == TABLE && rki_is_quantized(attrs->quantization))
        RKI_STEP(scope, RKI_FAIL(RK_ERROR_STATE, NAME ": a quantised table has no gradient"));
    if (scope->status)
        return NULL;
    b.type = rki_accumulator(rki_value_dtype(b.table, attrs->quantization));
    b.row_axes = (1u << b.table->ndim) - 2;
    b.dsum = rki_as(scope, backward->dout, b.type);
    if (attrs->mode == RK_BAG_MAX) {
        rk_tensor *shares = RKI_EMIT(scope, &max_shares_op, attrs, b.table, b.ids, b.offsets, NULL, b.dsum);
        return rki_sum_by_id(scope, &attrs->indexing, b.ids, b.table, shares, NULL, NULL);
    }
    if (divides(attrs->mode)) {
        b.divisors = RKI_EMIT(scope, &divisors_op, attrs, b.table, b.ids, b.offsets, b.weights);
        b.dsum = divide_or_zero(scope, b.dsum, rki_insert_axes(scope, b.divisors, b.row_axes));
    }
    b.labels = RKI_EMIT(scope, &labels_op, NULL, b.table, b.ids, b.offsets);
    if (input == WEIGHTS)
        return weights_gradient(scope, &b);
    return rki_sum_by_id(scope, &attrs->indexing, b.ids, b.table, b.dsum, b.labels, b.weights);
}

static const rki_op bag_op = {NAME,
                              .attrs_bytes = sizeof(bag_attrs),
                              .optional = OPTIONAL,
                              .differentiable = RKI_INPUT(TABLE) | RKI_INPUT(WEIGHTS),
                              .check = check,
                              .run = run,
                              .gradient = gradient,
                              .saves = saves,
                              .traits.role = RKI_LOOKS_UP};

rk_status rk_embedding_bag(rk_tensor *table, rk_tensor *ids, rk_tensor *offsets,
                           const rk_embedding_bag_options *options, rk_tensor **result) {
    static const rk_embedding_bag_options defaults;
    options = options ? options : &defaults;
    RKI_TRY(RKI_CHECK_RESERVED(NAME, options));
    const rki_id_rule rule = {options->bounds, options->has_padding_id, options->padding_id, 0};
    const bag_attrs attrs = {{NAME, "ids", .rule = rule}, options->mode, options->dtype, options->quantization};
    rk_tensor *const inputs[] = {table, ids, offsets, options->weights};
    return rki_apply_with_ids(&(rki_call){&bag_op, &attrs, inputs, RKI_COUNT(inputs), options->out},
                              RKI_INPUT(IDS) | RKI_INPUT(OFFSETS), result);
}
