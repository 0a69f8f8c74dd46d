#include "ops/index/joined_rows.h"

#include "core/number.h"
#include "ops/dense/elementwise.h"
#include "ops/dense/views.h"

#include <stdlib.h>

/* Makes a part refer to its place in a source that joins those of all the parts, and leaves out the rows that the part
 * does not need, if that makes its source smaller. */
static void move_behind(rki_scope *scope, rki_scaled_rows *part, int64_t *num_rows) {
    rk_tensor *labels = part->labels, *moved = labels;
    if (labels->size < part->source->shape[0]) {
        rk_tensor *rows = rki_merge_leading(scope, labels, labels->ndim);
        part->source = rki_factor_values(scope, (rki_factor){.source = part->source, .rows = rows});
        moved = RKI_DO(scope, rk_reshape, rki_count_up(scope, labels->backend, labels->size, 1), labels->ndim,
                       labels->shape);
    }
    moved = rki_binary(scope, RK_ADD, moved, RKI_DO(scope, rk_scalar_int, *num_rows, RK_INT64));
    const bool may_skip = rki_has_addends(*part);
    part->labels = may_skip ? RKI_DO(scope, rk_where, rki_against_zero(scope, RK_LESS, labels), labels, moved) : moved;
    *num_rows += scope->status ? 0 : part->source->shape[0];
}

static int64_t count_addends(rki_scaled_rows terms) {
    return rki_has_addends(terms) ? terms.labels->shape[1] : 1;
}

/* Labels or weights as a matrix of at least `columns` columns, of which the new ones hold `filling`. */
static rk_tensor *widen(rki_scope *scope, rk_tensor *values, int64_t columns, int64_t filling) {
    if (scope->status)
        return NULL;
    const int64_t shape[] = {values->shape[0], values->ndim == 2 ? values->shape[1] : 1};
    rk_tensor *sides[] = {RKI_DO(scope, rk_reshape, values, 2, shape), NULL};
    if (shape[1] >= columns)
        return sides[0];
    const rki_spec rest = {
        .backend = values->backend, .dtype = values->dtype, .ndim = 2, .shape = {shape[0], columns - shape[1]}};
    sides[1] = RKI_DO(scope, rk_full_like, RKI_DO(scope, rki_tensor_meta, "graph", &rest),
                      RKI_DO(scope, rk_scalar_int, filling, values->dtype), values->dtype);
    return RKI_DO(scope, rk_concat, sides, 2, 1);
}

/* Joins the labels and weights on `axis`. Unless `addends` is 0, each part is first given at least that many. */
static rki_scaled_rows join(rki_scope *scope, const rki_scaled_rows *parts, int count, int axis, int64_t addends) {
    rk_tensor **sources = scope->status ? NULL : calloc(3 * (size_t)count, sizeof(rk_tensor *));
    if (!sources) {
        RKI_STEP(scope, RKI_OUT_OF_MEMORY());
        return (rki_scaled_rows){0};
    }
    rk_tensor **labels = sources + count, **weights = labels + count;
    const bool share_source = rki_share_source(parts, count);
    int64_t num_rows = 0;
    for (int i = 0; i < count; i++) {
        rki_scaled_rows part = rki_spell_out(scope, parts[i]);
        if (!share_source && !scope->status)
            move_behind(scope, &part, &num_rows);
        sources[i] = part.source;
        labels[i] = addends ? widen(scope, part.labels, addends, RKI_SKIPPED) : part.labels;
        weights[i] = addends ? widen(scope, part.weights, addends, 0) : part.weights;
    }
    const rki_scaled_rows joined = {.source = share_source ? sources[0] : RKI_DO(scope, rk_concat, sources, count, 0),
                                    .labels = RKI_DO(scope, rk_concat, labels, count, axis),
                                    .weights = RKI_DO(scope, rk_concat, weights, count, axis)};
    free(sources);
    return joined;
}

rki_scaled_rows rki_join_scaled_rows(rki_scope *scope, const rki_scaled_rows *parts, int count) {
    int64_t most = 1;
    for (int i = 0; i < count; i++)
        most = rki_max(most, count_addends(parts[i]));
    return join(scope, parts, count, 0, most > 1 ? most : 0);
}

rki_scaled_rows rki_add_scaled_rows(rki_scope *scope, rki_scaled_rows a, rki_scaled_rows b) {
    return join(scope, (rki_scaled_rows[]){a, b}, 2, 1, 1);
}

rk_tensor *rki_add_up(rki_scope *scope, rki_scaled_rows terms) {
    rki_spec spec = rki_spec_of(terms.source);
    const int64_t count = spec.shape[0] = terms.labels->shape[0];
    /* Adding a term to -0 keeps all its bits, where a sum from +0 would lose the sign of a zero. */
    rk_tensor *result = RKI_DO(scope, rk_full_like, RKI_DO(scope, rki_tensor_meta, "graph", &spec),
                               RKI_DO(scope, rk_scalar, -0.0, spec.dtype), spec.dtype);
    rki_reduce_rows_job job = {.terms.segments = {.count = count, .num_terms = count}, .sink = RKI_SINK_ADD};
    rki_with_slab(scope, terms.source, 0, 1, &job.terms.source);
    rki_with_slab(scope, result, 0, 1, &job.target);
    rki_give_terms(scope, terms.labels, terms.weights, &job);
    RKI_STEP(scope, rki_reduce_rows(scope, spec.backend, &job));
    return result;
}
