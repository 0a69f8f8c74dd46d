/* unique.
 *
 * One op finds everything at its capacity, in an int64 tensor that holds the inverse, the values' bytes and their
 * count. The results are cut from that, so a GPU is waited for once. */
#include "core/number.h"
#include "ops/index/ids.h"

enum { FOUND, X };
#define NAME "unique"

static rk_tensor *part_of(rki_scope *scope, const rk_tensor *found, const rki_spec *spec, int64_t start) {
    return RKI_DO(scope, rki_tensor_view, found, spec, NULL, start * (int64_t)sizeof(int64_t));
}

/* Puts the values in the order of their first positions. Those beyond the count have none, and go nowhere. */
static rk_status restore_order(rki_scope *scope, rk_tensor *values, rk_tensor *inverse) {
    const rki_backend *backend = inverse->backend;
    const rki_indexing indexing = {NAME, "positions", {.bounds = RK_BOUNDS_SKIP}};
    const int64_t count = inverse->size;
    rk_tensor *places = rki_temporary(scope, inverse, RK_INT64), *ranks = rki_temporary(scope, inverse, RK_INT64);
    RKI_STEP(scope, backend->label_terms(&(rki_segments){count, count}, rki_data(places)));
    rk_tensor *firsts = RKI_DO(scope, rk_full_like, inverse, RKI_DO(scope, rk_scalar_int, count, RK_INT64), RK_INT64);
    RKI_DO(scope, rk_scatter, firsts, inverse, places,
           (&(rk_scatter_options){0, RK_SCATTER_MIN, RK_BOUNDS_SKIP, .out = firsts}));
    rki_id_reader reader;
    rki_groups groups;
    RKI_STEP(scope, rki_open_ids(scope, &indexing, firsts, 0, count, &reader));
    RKI_STEP(scope, rki_group(scope, &reader, &groups));
    RKI_TRY(scope->status);
    /* Group i is the one value that comes i-th, so that value gets i as its rank. */
    rki_reduce_rows_job job = {
        .terms = {rki_group_segments(&groups, count), rki_matrix(places->data, RK_INT64, count, 1)},
        .reduction = RKI_REDUCE_LAST,
        .target = rki_matrix(ranks->data, RK_INT64, count, 1),
        .target_rows = groups.positions};
    RKI_STEP(scope, rki_reduce_rows(scope, backend, &job));
    rk_tensor *ordered = rki_permuted(scope, values, groups.positions, count),
              *ranked = rki_take(scope, ranks, inverse);
    RKI_STEP(scope, rki_copy(values, ordered));
    RKI_STEP(scope, rki_copy(inverse, ranked));
    return scope->status;
}

static void make_found(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    const rk_tensor *x = rki_contiguous(scope, call->inputs[0], spec->dtype);
    const int64_t count = call->inputs[0]->size, num_words = rki_ceil_div(count, 8 / rki_itemsize(spec->dtype));
    rk_tensor *found = scope->status ? NULL : rki_vector(scope, spec->backend, RK_INT64, count + num_words + 1);
    if (!found)
        return;
    int64_t *words = rki_data(found);
    RKI_STEP(scope, spec->backend->unique(
                        &(rki_unique_job){x->data, x->dtype, count, words + found->size - 1, words + count, words}));
    if (*(const bool *)call->attrs && count > 0) {
        rk_tensor *values = part_of(scope, found, &(rki_spec){spec->backend, spec->dtype, 1, {count}}, count);
        rk_tensor *inverse = part_of(scope, found, &(rki_spec){spec->backend, RK_INT64, 1, {count}}, 0);
        RKI_STEP(scope, restore_order(scope, values, inverse));
    }
    results[0] = found;
}

static void make_values(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    const rk_tensor *found = call->inputs[FOUND], *x = call->inputs[X];
    rki_spec values = {spec->backend, x->dtype, 1};
    RKI_STEP(scope,
             rki_download(spec->backend, &values.shape[0], (int64_t *)found->data + found->size - 1, sizeof(int64_t)));
    results[0] = rki_copy_of(scope, part_of(scope, found, &values, x->size), x->dtype);
}

static void make_inverse(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)spec;
    rki_spec inverse = rki_spec_of(call->inputs[X]);
    inverse.dtype = RK_INT64;
    results[0] = part_of(scope, call->inputs[FOUND], &inverse, 0);
}

rk_status rk_unique(rk_tensor *x, const rk_unique_options *options, rk_tensor **result) {
    static const rki_op find_op = {.name = NAME, .attrs_bytes = sizeof(bool), .make = make_found};
    static const rki_op values_op = {.name = "unique_values", .flags = RKI_SIZED_BY_DATA, .make = make_values};
    static const rki_op inverse_op = {.name = "unique_inverse", .make = make_inverse};
    static const rk_unique_options defaults;
    options = options ? options : &defaults;
    RKI_TRY(RKI_CHECK_RESERVED(NAME, options));
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    rk_tensor *found = RKI_EMIT(s, &find_op, &options->keep_order, x),
              *values = RKI_EMIT(s, &values_op, NULL, found, x);
    rk_tensor *inverse = options->inverse || options->counts ? RKI_EMIT(s, &inverse_op, NULL, found, x) : NULL;
    rk_tensor *counts = options->counts ? rki_zeros_like(s, values, RK_INT64) : NULL;
    if (counts) {
        rk_tensor *ones = RKI_DO(s, rk_full_like, inverse, rki_number(s, 1, inverse), RK_INT64);
        RKI_DO(s, rk_index_add, counts, inverse, ones, (&(rk_index_add_options){0, RK_BOUNDS_SKIP, counts}));
    }
    if (!scope.status && result && options->inverse)
        *options->inverse = rk_tensor_retain(inverse);
    if (!scope.status && result && options->counts)
        *options->counts = rk_tensor_retain(counts);
    return rki_scope_return(s, values, result);
}
