/* The op embedding_bag, its gradients, and the public functions of bags. */
#include "ops/dense/elementwise.h"
#include "ops/dense/reduce.h"
#include "ops/dense/slice.h"
#include "ops/dense/views.h"
#include "ops/index/bag_backward.h"
#include "ops/index/coalesce.h"
#include "ops/index/gather_dot.h"
#include "ops/index/gather_scatter.h"
#include "ops/index/live_count.h"
#include "ops/index/lookup.h"
#include "ops/index/stored_keys.h"

enum { TABLE = RKI_BAG_TABLE, IDS = RKI_BAG_IDS, OFFSETS = RKI_BAG_OFFSETS, WEIGHTS = RKI_BAG_WEIGHTS };
enum { DOUT = RKI_BAG_DOUT, ARGMAX = RKI_BAG_ARGMAX };
#define NAME "embedding_bag"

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
    b->type = rki_accumulator(rki_bag_term_dtype(b->attrs, b->table));
    b->row_axes = (1u << b->table->ndim) - 2;
    b->dsum = rki_as(scope, dout, b->type);
    const bool divides_in_kernel =
        rki_bag_divides(b->attrs->mode) && !stays_differentiable && rki_is_gpu(b->table->backend);
    const bool divides_by_length = divides_in_kernel && !b->weights && !rki_may_skip(&b->attrs->indexing.rule);
    if (rki_bag_divides(b->attrs->mode) && !divides_by_length) {
        rk_tensor *results[2];
        rki_apply_in(scope, RKI_CALL(&rki_bag_divisors_op, b->attrs, b->table, b->ids, b->offsets, b->weights),
                     results);
        b->divisors = results[0];
        b->labels = results[1];
        if (divides_in_kernel)
            b->dsum = RKI_EMIT(scope, &rki_bag_divide_op, NULL, b->dsum, b->divisors);
        else
            b->dsum = divide_or_zero(scope, b->dsum, rki_insert_axes(scope, b->divisors, b->row_axes));
    } else {
        b->labels = RKI_EMIT(scope, &rki_bag_labels_op, NULL, b->table, b->ids, b->offsets);
    }
    if (divides_by_length)
        b->dsum = RKI_EMIT(scope, &rki_bag_divide_by_length_op, b->attrs, b->table, b->ids, b->offsets, NULL, b->dsum,
                           b->labels);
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

static rki_picks picks(const rki_call *call, int table) {
    return (rki_picks){
        .count = table == TABLE, .ids = {IDS}, .indexing = ((const rki_bag_attrs *)call->attrs)->indexing};
}

/* The table's gradient needs none of its elements, except for a max bag without an `argmax`, which is on a GPU. */
static rk_tensor *table_gradient(rki_scope *scope, bag_backward *b, rk_tensor *dout, rk_tensor *argmax) {
    if (b->attrs->mode == RK_BAG_MAX) {
        rk_tensor *wide = rki_as(scope, dout, rki_accumulator(b->table->dtype));
        rk_tensor *shares =
            argmax ? RKI_EMIT(scope, &rki_bag_max_shares_op, NULL, b->table, b->ids, b->offsets, NULL, wide, argmax)
                   : RKI_EMIT(scope, &rki_bag_searched_shares_op, b->attrs, b->table, b->ids, b->offsets, NULL, wide);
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
    rk_tensor *argmax =
        needs_argmax ? RKI_EMIT(scope, &rki_bag_argmax_op, attrs, b.table, b.ids, b.offsets, NULL) : NULL;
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
                              .picks = picks,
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
    RKI_EMIT(s, &rki_bag_labels_op, NULL, table, keys, offsets);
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
    return rki_apply_with_ids(RKI_CALL(&rki_bag_argmax_op, &attrs, table, ids, offsets, options->weights), result);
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
