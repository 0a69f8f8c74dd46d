#include "ops/index/gather_dot.h"

#include "ops/dense/elementwise.h"
#include "ops/dense/reduce.h"
#include "ops/dense/reduce_axes.h"
#include "ops/dense/views.h"
#include "ops/index/coalesce.h"
#include "ops/index/joined_rows.h"
#include "ops/index/live_count.h"
#include "ops/index/lookup.h"
#include "ops/index/pair_sums.h"
#include "ops/index/spans.h"

/* B is NULL if both sets of ids pick from A, whose gradient is then one sum over the terms of both. */
enum { A, A_IDS, B, B_IDS };
#define NAME "gather_dot"

typedef struct dot_attrs {
    rk_bounds bounds;
    bool keeps_heads;
} dot_attrs;

static rki_indexing indexing_of(const dot_attrs *attrs, int ids) {
    return (rki_indexing){.name = NAME, .noun = ids == A_IDS ? "a_ids" : "b_ids", .rule.bounds = attrs->bounds};
}

static rk_tensor *table_of(const rki_call *call, int ids) {
    return ids == B_IDS && call->inputs[B] ? call->inputs[B] : call->inputs[A];
}

/* Describes the product of the table's rows that two sets of ids pick. */
static rk_status describe_product(const rk_tensor *table, const rk_tensor *first_ids, const rk_tensor *second_ids,
                                  rki_product_spec *product) {
    rki_spec *spec = &product->spec;
    *spec = rki_spec_of(first_ids);
    RKI_TRY(rki_broadcast(NAME, second_ids, spec));
    RKI_TRY(rki_check_ndim(NAME, spec->ndim + table->ndim - 1));
    product->leading = spec->ndim;
    for (int axis = 1; axis < table->ndim; axis++)
        spec->shape[spec->ndim++] = table->shape[axis];
    spec->backend = table->backend;
    spec->dtype = table->dtype;
    return RK_OK;
}

/* The shape of the dot products. */
static void describe_result(const dot_attrs *attrs, const rki_product_spec *product, rki_spec *spec) {
    *spec = product->spec;
    spec->ndim = attrs->keeps_heads ? spec->ndim - 1 : product->leading;
}

static rk_status check_ids(const dot_attrs *attrs, const rk_tensor *a_ids, const rk_tensor *b_ids) {
    const rki_indexing of_a = indexing_of(attrs, A_IDS), of_b = indexing_of(attrs, B_IDS);
    RKI_TRY(rki_check_ids(&of_a, a_ids));
    return rki_check_ids(&of_b, b_ids);
}

static rk_status check_tables(const rki_call *call, rki_spec *spec) {
    (void)spec;
    const rk_tensor *a = call->inputs[A], *b = table_of(call, B_IDS);
    const bool lacks_axis = a->ndim < 2 && ((const dot_attrs *)call->attrs)->keeps_heads;
    if (lacks_axis || a->ndim != b->ndim || !rki_same_lengths(a->shape + 1, b->shape + 1, a->ndim - 1))
        return RKI_FAIL(RK_ERROR_VALUE,
                        NAME ": a and b need rows of one shape, with an axis to sum, but have %s and %s",
                        RKI_SHAPE_TEXT(a), RKI_SHAPE_TEXT(b));
    return RK_OK;
}

static rk_status check(const rki_call *call, rki_spec *spec) {
    rki_product_spec product;
    RKI_TRY(check_tables(call, spec));
    RKI_TRY(check_ids(call->attrs, call->inputs[A_IDS], call->inputs[B_IDS]));
    RKI_TRY(describe_product(call->inputs[A], call->inputs[A_IDS], call->inputs[B_IDS], &product));
    describe_result(call->attrs, &product, spec);
    return rki_promote(NAME, call->inputs[A]->dtype, table_of(call, B_IDS)->dtype, &spec->dtype);
}

static rki_factor pick(rki_scope *scope, const rki_call *call, int ids) {
    const rki_indexing indexing = indexing_of(call->attrs, ids);
    return rki_pick_rows(scope, &indexing, table_of(call, ids), call->inputs[ids]);
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rki_product_spec product;
    RKI_TRY(describe_product(call->inputs[A], call->inputs[A_IDS], call->inputs[B_IDS], &product));
    const rki_factor a = pick(scope, call, A_IDS), b = pick(scope, call, B_IDS);
    return rki_dot_factors(scope, a, b, &product, results[0]);
}

/* ---- The gradient: each row that was picked gets the other table's row, scaled by dout ---- */

enum { OTHER, OTHER_IDS, DOUT, OWN_IDS };
enum { SOURCE, LABELS, WEIGHTS, NUM_PARTS };

typedef struct terms_attrs {
    dot_attrs dot;
    int other_ids; /* A_IDS or B_IDS */
} terms_attrs;

static int count_parts(const rki_call *call) {
    (void)call;
    return NUM_PARTS;
}

static void give_parts(rki_scope *scope, rki_scaled_rows terms, rk_tensor **results) {
    results[SOURCE] = RKI_DO(scope, rki_tensor_alias, terms.source);
    results[LABELS] = RKI_DO(scope, rki_tensor_alias, terms.labels);
    results[WEIGHTS] = RKI_DO(scope, rki_tensor_alias, terms.weights);
}

/* Sums the product over the axes along which `ids` are broadcast, which leaves a row for each of them. */
static rk_tensor *sum_for_each_id(rki_scope *scope, rki_factor other, rk_tensor *scale, rki_scaled_rows terms,
                                  const rki_product_spec *product, const rk_tensor *ids) {
    rki_spec spec = product->spec;
    unsigned mask = 0;
    for (int axis = 0; axis < product->leading; axis++) {
        const int own = axis - (product->leading - ids->ndim);
        spec.shape[axis] = own < 0 ? 1 : ids->shape[own];
        mask |= (unsigned)(spec.shape[axis] != product->spec.shape[axis]) << axis;
    }
    rk_tensor *sums = RKI_DO(scope, rki_tensor_new, NAME, &spec);
    if (sums && !rki_sum_scaled_rows(scope, terms, product, mask, sums)) {
        rk_tensor *products = rki_times(scope, scale, rki_factor_values(scope, other));
        RKI_STEP(scope, rki_reduce_axes(scope, RK_REDUCE_SUM, products, mask, sums));
    }
    return rki_merge_leading(scope, sums, product->leading);
}

/* The weights of terms with heads are a matrix, even where one weight would do for a whole row. */
static rk_tensor *weights_by_head(rki_scope *scope, rk_tensor *weights, int64_t heads) {
    if (scope->status || weights->ndim == 2)
        return weights;
    const rki_spec spec = {weights->backend, weights->dtype, 2, {weights->size, heads}};
    const int64_t strides[] = {rki_itemsize(weights->dtype), 0};
    return rki_copy_of(scope, RKI_DO(scope, rki_tensor_view, weights, &spec, strides, 0), weights->dtype);
}

/* Gives one term for each of the own ids. */
static void make_terms(rki_scope *scope, const rki_call *call, const rki_spec *specs, rk_tensor **results) {
    (void)specs;
    const terms_attrs *attrs = call->attrs;
    rk_tensor *table = call->inputs[OTHER], *dout = call->inputs[DOUT], *own_ids = call->inputs[OWN_IDS];
    const rki_indexing indexing = indexing_of(&attrs->dot, attrs->other_ids);
    rki_product_spec product;
    RKI_STEP(scope, describe_product(table, own_ids, call->inputs[OTHER_IDS], &product));
    rki_factor other = rki_pick_rows(scope, &indexing, table, call->inputs[OTHER_IDS]);
    if (scope->status)
        return;
    /* Rows that serve many pairs are copied, so that an update need not store sums before it overwrites the table. */
    const int64_t num_pairs = rki_product(product.spec.shape, 0, product.leading);
    const int64_t num_picked = call->inputs[OTHER_IDS]->size;
    if (table->dtype != dout->dtype || (num_picked < num_pairs && num_picked < table->shape[0]))
        other = (rki_factor){.source = rki_as(scope, rki_factor_values(scope, other), dout->dtype)};
    other = rki_span_skips(scope, other);
    product.spec.dtype = dout->dtype;

    rki_spec scale_spec = product.spec;
    for (int axis = dout->ndim; axis < scale_spec.ndim; axis++)
        scale_spec.shape[axis] = 1;
    rk_tensor *weights = rki_contiguous(scope, dout, dout->dtype);
    rk_tensor *scale = RKI_DO(scope, rki_tensor_view, weights, &scale_spec, NULL, 0);
    rki_scaled_rows terms;
    rki_scale_rows(scope, other, scale, &product, true, &terms);
    if (own_ids->size != num_pairs)
        terms = (rki_scaled_rows){.source = sum_for_each_id(scope, other, scale, terms, &product, own_ids)};
    terms = rki_spell_out(scope, terms);
    if (dout->ndim > product.leading)
        terms.weights = weights_by_head(scope, terms.weights, rki_product(dout->shape, product.leading, dout->ndim));
    give_parts(scope, terms, results);
}

static void make_joined(rki_scope *scope, const rki_call *call, const rki_spec *specs, rk_tensor **results) {
    (void)specs;
    rki_scaled_rows parts[2];
    for (int i = 0; i < 2; i++) {
        rk_tensor *const *own = call->inputs + (ptrdiff_t)i * NUM_PARTS;
        parts[i] = (rki_scaled_rows){.source = own[SOURCE], .labels = own[LABELS], .weights = own[WEIGHTS]};
    }
    rki_span_sources(scope, parts, 2);
    give_parts(scope, rki_join_scaled_rows(scope, parts, 2), results);
}

static void find_terms(rki_scope *scope, const terms_attrs *attrs, rk_tensor *other, rk_tensor *other_ids,
                       rk_tensor *dout, rk_tensor *own_ids, rk_tensor **parts) {
    static const rki_op op = {
        .name = "gather_dot_terms",
        .attrs_bytes = sizeof *attrs,
        .inputs = {[OTHER] = RKI_DIFFERENTIABLE, [DOUT] = RKI_DIFFERENTIABLE, [OWN_IDS] = RKI_SHAPE_ONLY},
        .count_results = count_parts,
        .constant_results = 1 << LABELS,
        .make = make_terms};
    rki_apply_in(scope, RKI_CALL(&op, attrs, other, other_ids, dout, own_ids), parts);
}

/* The terms of the gradient that reaches a table through one set of ids. */
static void find_saved_terms(rki_scope *scope, const rki_backward *backward, int ids, rk_tensor **parts) {
    const terms_attrs attrs = {.dot = *(const dot_attrs *)backward->call.attrs,
                               .other_ids = ids == A_IDS ? B_IDS : A_IDS};
    rk_tensor *other = rki_saved(scope, backward, ids == A_IDS && backward->call.inputs[B] ? B : A);
    find_terms(scope, &attrs, other, rki_saved(scope, backward, attrs.other_ids), backward->dout,
               backward->call.inputs[ids], parts);
}

static rk_tensor *gradient_through_both(rki_scope *scope, const rki_backward *backward) {
    static const rki_op join_op = {.name = "gather_dot_join",
                                   .inputs = {[SOURCE] = RKI_DIFFERENTIABLE, [WEIGHTS] = RKI_DIFFERENTIABLE},
                                   .count_results = count_parts,
                                   .constant_results = 1 << LABELS,
                                   .make = make_joined};
    rk_tensor *table = backward->call.inputs[A], *rows[2], *both[2 * NUM_PARTS], *joined[NUM_PARTS];
    for (int i = 0; i < 2; i++) {
        const int ids = i == 0 ? A_IDS : B_IDS;
        const rki_indexing indexing = indexing_of(backward->call.attrs, ids);
        rows[i] = rki_resolve(scope, &indexing, rki_saved(scope, backward, ids), table);
        find_saved_terms(scope, backward, ids, both + (ptrdiff_t)i * NUM_PARTS);
    }
    rki_apply_in(scope, &(rki_call){.op = &join_op, .inputs = both, .num_inputs = RKI_COUNT(both)}, joined);
    const rki_indexing resolved = rki_ids_of(NAME, RK_BOUNDS_SKIP);
    return rki_sum_by_id(scope, &resolved, RKI_DO(scope, rk_concat, rows, 2, 0), table, joined[SOURCE], joined[LABELS],
                         joined[WEIGHTS]);
}

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    if (!backward->call.inputs[B])
        return gradient_through_both(scope, backward);
    const int ids = input == A ? A_IDS : B_IDS;
    const rki_indexing indexing = indexing_of(backward->call.attrs, ids);
    rk_tensor *parts[NUM_PARTS];
    find_saved_terms(scope, backward, ids, parts);
    return rki_sum_by_id(scope, &indexing, rki_saved(scope, backward, ids), backward->call.inputs[input], parts[SOURCE],
                         parts[LABELS], parts[WEIGHTS]);
}

static bool saves(const rki_call *call, int input, int saved) {
    return saved == (input == A && call->inputs[B] ? B : A);
}

static rki_picks picks(const rki_call *call, int table) {
    const int count = table == A && !call->inputs[B] ? 2 : table == A || table == B;
    return (rki_picks){
        .count = count, .ids = {table == A ? A_IDS : B_IDS, B_IDS}, .indexing = indexing_of(call->attrs, A_IDS)};
}

static rk_tensor *apply(rki_scope *scope, const dot_attrs *attrs, rk_tensor *a, rk_tensor *a_ids, rk_tensor *b,
                        rk_tensor *b_ids) {
    static const rki_op op = {
        .name = NAME,
        .attrs_bytes = sizeof *attrs,
        .inputs =
            {[A] = RKI_DIFFERENTIABLE, [A_IDS] = RKI_IDS, [B] = RKI_DIFFERENTIABLE | RKI_OPTIONAL, [B_IDS] = RKI_IDS},
        .check = check,
        .run = run,
        .gradient = gradient,
        .saves = saves,
        .picks = picks};
    return RKI_DO(scope, rki_apply_with_ids, RKI_CALL(&op, attrs, a, a_ids, a == b ? NULL : b, b_ids));
}

rk_tensor *rki_gather_dot(rki_scope *scope, rk_bounds bounds, rk_tensor *a, rk_tensor *a_ids, rk_tensor *b,
                          rk_tensor *b_ids, bool keeps_heads) {
    return apply(scope, &(dot_attrs){.bounds = bounds, .keeps_heads = keeps_heads}, a, a_ids, b, b_ids);
}

/* ---- The public functions ---- */

/* Integers, keyed tables, and tables of two dtypes, have no kernel of their own. */
static rk_tensor *multiply_and_sum(rki_scope *scope, const dot_attrs *attrs, rk_tensor *a, rk_tensor *a_ids,
                                   rk_tensor *b, rk_tensor *b_ids) {
    static const rki_op check_op = {.name = NAME,
                                    .attrs_bytes = sizeof *attrs,
                                    .inputs = {[A] = RKI_KEYED, [B] = RKI_KEYED},
                                    .count_results = rki_no_results,
                                    .check = check_tables,
                                    .flags = RKI_ANY_DEVICES};
    const rki_indexing of_a = indexing_of(attrs, A_IDS), of_b = indexing_of(attrs, B_IDS);
    RKI_STEP(scope, rki_apply(RKI_CALL(&check_op, attrs, a, a_ids, b, b_ids), NULL));
    rk_tensor *a_rows = rki_look_up(scope, &of_a, a, a_ids), *b_rows = rki_look_up(scope, &of_b, b, b_ids);
    rk_tensor *products = rki_times(scope, a_rows, b_rows);
    return products ? rki_sum_axes(scope, products, 1u << (products->ndim - 1)) : NULL;
}

rk_status rk_gather_dot(rk_tensor *a, rk_tensor *a_ids, rk_tensor *b, rk_tensor *b_ids,
                        const rk_gather_dot_options *options, rk_tensor **result) {
    RKI_READ_OPTIONS(NAME, options);
    RKI_TRY(rki_require_dense_or_keyed(NAME, a));
    RKI_TRY(rki_require_dense_or_keyed(NAME, b));
    const dot_attrs attrs = {.bounds = options->bounds, .keeps_heads = true};
    const bool has_kernel = a->dtype == b->dtype && rki_is_float(a->dtype) && !rki_is_keyed(a) && !rki_is_keyed(b);
    rki_scope scope;
    rki_scope_open(&scope);
    return rki_scope_return(&scope, (has_kernel ? apply : multiply_and_sum)(&scope, &attrs, a, a_ids, b, b_ids),
                            result);
}

typedef struct backward_attrs {
    dot_attrs dot;
    int64_t num_rows;
} backward_attrs;

/* Refuses a dout that the forward call could not have given, and describes the table. */
static rk_status check_backward(const rki_call *call, rki_spec *spec) {
    const backward_attrs *attrs = call->attrs;
    const rk_tensor *b = call->inputs[OTHER], *dout = call->inputs[DOUT];
    rki_product_spec product;
    rki_spec expected;
    if (!rki_is_float(dout->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": dout must be floats, not %s", rk_dtype_name(dout->dtype));
    if (b->ndim < 2)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": b has shape %s, and so no axis to sum", RKI_SHAPE_TEXT(b));
    RKI_TRY(check_ids(&attrs->dot, call->inputs[OWN_IDS], call->inputs[OTHER_IDS]));
    RKI_TRY(describe_product(b, call->inputs[OWN_IDS], call->inputs[OTHER_IDS], &product));
    describe_result(&attrs->dot, &product, &expected);
    if (!RKI_SAME_SHAPE(dout, &expected))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": dout has shape %s, but the result has %s", RKI_SHAPE_TEXT(dout),
                        RKI_SHAPE_TEXT(&expected));
    spec->shape[0] = attrs->num_rows;
    return RK_OK;
}

static void make_table(rki_scope *scope, const rki_call *call, const rki_spec *specs, rk_tensor **results) {
    (void)call;
    results[0] = RKI_DO(scope, rki_tensor_meta, NAME, specs);
}

rk_status rk_gather_dot_backward(rk_tensor *dout, int64_t num_rows, rk_tensor *a_ids, rk_tensor *b, rk_tensor *b_ids,
                                 const rk_gather_dot_options *options, rk_tensor **result) {
    static const rki_op table_op = {.name = "gather_dot_backward",
                                    .attrs_bytes = sizeof(backward_attrs),
                                    .inputs = {RKI_SHAPE_ONLY, RKI_SHAPE_ONLY, RKI_SHAPE_ONLY, RKI_SHAPE_ONLY},
                                    .check = check_backward,
                                    .make = make_table};
    RKI_READ_OPTIONS(NAME, options);
    const backward_attrs attrs = {.dot = {.bounds = options->bounds, .keeps_heads = true}, .num_rows = num_rows};
    const rki_indexing indexing = indexing_of(&attrs.dot, A_IDS);
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    a_ids = rki_ids_beside(s, a_ids, b);
    b_ids = rki_ids_beside(s, b_ids, b);
    rk_tensor *table = RKI_EMIT(s, &table_op, &attrs, b, b_ids, dout, a_ids), *parts[NUM_PARTS];
    find_terms(s, &(terms_attrs){.dot = attrs.dot, .other_ids = B_IDS}, b, b_ids, dout, a_ids, parts);
    rk_tensor *rows = rki_sum_by_id(s, &indexing, a_ids, table, parts[SOURCE], parts[LABELS], parts[WEIGHTS]);
    return rki_scope_return(s, rki_trim(s, rows), result);
}
