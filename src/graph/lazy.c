#include "graph/lazy.h"

#include "core/mapping.h"
#include "ops/dense/elementwise.h"
#include "ops/index/joined_rows.h"

static rki_scaled_rows addends_of(const rk_tensor *lazy) {
    const rki_factor picked = rki_factor_of(lazy, 0);
    return (rki_scaled_rows){.source = picked.source, .labels = picked.rows, .weights = rki_factor_of(lazy, 1).rows};
}

rk_tensor *rki_new_lazy(rki_scope *scope, const rki_spec *spec, rki_factor first, rki_factor second) {
    rk_tensor *lazy = RKI_DO(scope, rki_tensor_meta, "graph", spec);
    rk_tensor *const parts[RKI_NUM_PARTS] = {first.source, first.rows, second.source, second.rows};
    for (int i = 0; lazy && i < RKI_NUM_PARTS; i++)
        lazy->parts[i] = rk_tensor_retain(parts[i]);
    return lazy;
}

static rk_tensor *compute(rki_scope *scope, const rk_tensor *lazy) {
    const rki_factor first = rki_factor_of(lazy, 0), second = rki_factor_of(lazy, 1);
    if (rki_is_clipped(lazy))
        return rki_times(scope, compute(scope, first.source), rki_as(scope, second.source, lazy->dtype));
    rk_tensor *values = rki_is_added(lazy) ? rki_add_up(scope, addends_of(lazy)) : rki_factor_values(scope, first);
    if (second.source)
        values = rki_times(scope, values, rki_factor_values(scope, second));
    return RKI_DO(scope, rk_reshape, rki_as(scope, values, lazy->dtype), lazy->ndim, lazy->shape);
}

rk_status rki_store_lazy(rk_tensor *lazy, rk_tensor **result) {
    rki_scope scope;
    rki_scope_open(&scope);
    rki_scope_check(&scope, rki_begin_mapped_access("gather", &lazy, 1));
    rk_tensor *values = compute(&scope, lazy);
    rki_scope_check(&scope, rki_end_mapped_access("gather", &lazy, 1, RK_OK));
    return rki_scope_return(&scope, values, result);
}

rk_status rki_fill_from_lazy(rk_tensor *lazy, void *data) {
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    const rki_spec spec = rki_spec_of(lazy);
    const rki_factor first = rki_factor_of(lazy, 0);
    rk_tensor *target = RKI_DO(s, rki_tensor_borrow, &spec, data, &(rk_wrap_options){0});
    if (rki_is_picked(lazy) && first.rows && !rki_codes_of(first.source)) {
        RKI_DO(s, rk_gather, first.source, first.rows, &(rk_gather_options){.out = target});
    } else {
        rk_tensor *stored = RKI_DO(s, rki_store_lazy, lazy);
        RKI_STEP(s, rki_copy(target, stored));
    }
    return rki_scope_close(s, RK_OK);
}

bool rki_lazy_may_overlap(const rk_tensor *lazy, const rk_tensor *target) {
    const rk_tensor *first = rki_factor_of(lazy, 0).source, *second = rki_factor_of(lazy, 1).source;
    if (rki_is_clipped(lazy) ? rki_lazy_may_overlap(first, target) : rki_may_overlap(first, target))
        return true;
    return second && rki_may_overlap(second, target);
}

/* The same elements from a copy. Labels of addends keep their skips, which leave an addend out. */
static rki_factor copy_factor(rki_scope *scope, rki_factor factor, bool has_addends) {
    if (!factor.rows)
        return (rki_factor){.source = rki_copy_without_repeats(scope, factor.source, factor.source->dtype)};
    rki_factor copy = rki_copy_rows(scope, factor);
    if (has_addends)
        copy.rows = RKI_DO(scope, rk_where, rki_against_zero(scope, RK_LESS, factor.rows), factor.rows, copy.rows);
    return copy;
}

/* A GPU might copy a row for each addend, which would take more memory than their sums. */
static bool is_better_stored(const rk_tensor *lazy) {
    return rki_is_clipped(lazy) ? is_better_stored(rki_factor_of(lazy, 0).source)
                                : rki_is_added(lazy) && rki_is_gpu(lazy->backend);
}

static rk_tensor *detach(rki_scope *scope, const rk_tensor *lazy, const rk_tensor *target) {
    rki_factor factors[] = {rki_factor_of(lazy, 0), rki_factor_of(lazy, 1)};
    for (int i = 0; i < 2; i++) {
        if (rki_is_lazy(factors[i].source))
            factors[i].source = detach(scope, factors[i].source, target);
        else if (factors[i].source && rki_may_overlap(factors[i].source, target))
            factors[i] = copy_factor(scope, factors[i], rki_is_added(lazy));
    }
    const rki_spec spec = rki_spec_of(lazy);
    return rki_new_lazy(scope, &spec, factors[0], factors[1]);
}

rk_status rki_detach_lazy(rk_tensor *lazy, const rk_tensor *target, rk_tensor **result) {
    if (is_better_stored(lazy))
        return rki_store_lazy(lazy, result);
    rki_scope scope;
    rki_scope_open(&scope);
    rki_scope_check(&scope, rki_begin_mapped_access("gather", &lazy, 1));
    rk_tensor *detached = detach(&scope, lazy, target);
    rki_scope_check(&scope, rki_end_mapped_access("gather", &lazy, 1, RK_OK));
    return rki_scope_return(&scope, detached, result);
}

bool rki_as_scaled_rows(rki_scope *scope, rk_tensor *tensor, int leading, bool may_have_heads, rki_scaled_rows *terms) {
    const rki_product_spec product = {.spec = rki_spec_of(tensor), .leading = leading};
    if (!rki_is_lazy(tensor))
        return rki_scale_rows(scope, (rki_factor){.source = tensor}, NULL, &product, false, terms);
    if (rki_is_clipped(tensor))
        return false;
    if (rki_is_added(tensor)) {
        *terms = addends_of(tensor);
        return terms->source->ndim - 1 == tensor->ndim - leading;
    }
    for (int index = 0; index < 2; index++) {
        const rki_factor rows = rki_factor_of(tensor, index), scale = rki_factor_of(tensor, 1 - index);
        if (rows.source && !scale.rows && rki_scale_rows(scope, rows, scale.source, &product, may_have_heads, terms))
            return true;
    }
    return false;
}

rk_tensor *rki_lazy_terms(rki_scope *scope, const rki_spec *spec, rki_scaled_rows terms) {
    const rki_factor picked = {.source = terms.source, .rows = terms.labels};
    if (rki_has_addends(terms))
        return rki_new_lazy(scope, spec, picked, (rki_factor){.rows = terms.weights});
    int64_t column[RK_MAX_NDIM];
    for (int axis = 0; axis < spec->ndim; axis++)
        column[axis] = axis == 0 ? spec->shape[0] : 1;
    rk_tensor *scale = terms.weights ? RKI_DO(scope, rk_reshape, terms.weights, spec->ndim, column) : NULL;
    return rki_new_lazy(scope, spec, picked, (rki_factor){.source = scale});
}
