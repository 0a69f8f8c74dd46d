/* unique.
 *
 * The first op writes the inverse, the distinct values and their count to one int64 tensor, which has room for every
 * element to be distinct. Other ops cut the results from it, so a GPU is waited for only once. */
#include "core/number.h"
#include "ops/dense/elementwise.h"
#include "ops/index/gather_scatter.h"
#include "ops/index/groups.h"
#include "ops/index/ids.h"

enum { FOUND, X };
#define NAME "unique"

/* A vector of `count` elements that begins at word `start` of `found`. */
static rk_tensor *part_of(rki_scope *scope, const rk_tensor *found, rk_dtype dtype, int64_t count, int64_t start) {
    const rki_spec spec = {.backend = found->backend, .dtype = dtype, .ndim = 1, .shape = {count}};
    return RKI_DO(scope, rki_tensor_view, found, &spec, NULL, start * (int64_t)sizeof(int64_t));
}

/* Reorders the values by their first positions, and renumbers the inverse. Values past the live count are skipped. */
static rk_status restore_order(rki_scope *scope, rk_tensor *values, rk_tensor *inverse) {
    const rki_backend *backend = inverse->backend;
    const rki_indexing indexing = rki_ids_of(NAME, RK_BOUNDS_SKIP);
    const int64_t count = inverse->size;
    rk_tensor *places = rki_temporary(scope, inverse, RK_INT64), *ranks = rki_temporary(scope, inverse, RK_INT64);
    RKI_STEP(scope, backend->label_terms(&(rki_segments){.count = count, .num_terms = count}, rki_data(places)));
    rk_tensor *firsts = RKI_DO(scope, rk_full_like, inverse, RKI_DO(scope, rk_scalar_int, count, RK_INT64), RK_INT64);
    RKI_DO(scope, rk_scatter, firsts, inverse, places,
           (&(rk_scatter_options){.reduce = RK_SCATTER_MIN, .bounds = RK_BOUNDS_SKIP, .out = firsts}));
    rki_id_reader reader;
    rki_groups groups;
    RKI_STEP(scope, rki_open_ids(scope, &indexing, firsts, 0, count, &reader));
    RKI_STEP(scope, rki_group(scope, &reader, &groups));
    RKI_TRY(scope->status);
    /* Group i holds only the value that is the i-th to appear, so that value's rank is i. */
    rki_reduce_rows_job job = {.terms.segments = rki_group_segments(&groups, count),
                               .terms.source = rki_matrix(places->data, RK_INT64, count, 1),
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
    const bool wants_order = *(const bool *)call->attrs;
    bool keeps_order = false;
    const rki_unique_job job = {.data = x->data,
                                .dtype = x->dtype,
                                .count = count,
                                .num_values = words + found->size - 1,
                                .values = words + count,
                                .inverse = words,
                                .keeps_order = wants_order ? &keeps_order : NULL};
    RKI_STEP(scope, spec->backend->unique(&job));
    if (wants_order && !keeps_order && count > 0) {
        rk_tensor *values = part_of(scope, found, spec->dtype, count, count);
        rk_tensor *inverse = part_of(scope, found, RK_INT64, count, 0);
        RKI_STEP(scope, restore_order(scope, values, inverse));
    }
    results[0] = found;
}

static void make_values(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    const rk_tensor *found = call->inputs[FOUND], *x = call->inputs[X];
    int64_t count = 0;
    RKI_STEP(scope, rki_download(spec->backend, &count, (int64_t *)found->data + found->size - 1, sizeof(int64_t)));
    results[0] = rki_copy_of(scope, part_of(scope, found, x->dtype, count, x->size), x->dtype);
}

static void make_inverse(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    (void)spec;
    rki_spec inverse = rki_spec_of(call->inputs[X]);
    inverse.dtype = RK_INT64;
    results[0] = RKI_DO(scope, rki_tensor_view, call->inputs[FOUND], &inverse, NULL, 0);
}

rk_status rk_unique(rk_tensor *x, const rk_unique_options *options, rk_tensor **result) {
    static const rki_op find_op = {.name = NAME, .attrs_bytes = sizeof(bool), .make = make_found};
    static const rki_op values_op = {.name = "unique_values", .flags = RKI_SIZED_BY_DATA, .make = make_values};
    static const rki_op inverse_op = {.name = "unique_inverse", .make = make_inverse};
    RKI_READ_OPTIONS(NAME, options);
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    rk_tensor *found = RKI_EMIT(s, &find_op, &options->keep_order, x),
              *values = RKI_EMIT(s, &values_op, NULL, found, x);
    rk_tensor *inverse = options->inverse || options->counts ? RKI_EMIT(s, &inverse_op, NULL, found, x) : NULL;
    rk_tensor *counts = options->counts ? rki_zeros_like(s, values, RK_INT64) : NULL;
    if (counts) {
        rk_tensor *ones = RKI_DO(s, rk_full_like, inverse, rki_number(s, 1, inverse), RK_INT64);
        RKI_DO(s, rk_index_add, counts, inverse, ones,
               (&(rk_index_add_options){.bounds = RK_BOUNDS_SKIP, .out = counts}));
    }
    if (!scope.status && result && options->inverse)
        *options->inverse = rk_tensor_retain(inverse);
    if (!scope.status && result && options->counts)
        *options->counts = rk_tensor_retain(counts);
    return rki_scope_return(s, values, result);
}
