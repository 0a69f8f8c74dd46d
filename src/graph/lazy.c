#include "graph/lazy.h"

#include "core/float_mode.h"
#include "core/mapping.h"
#include "ops/dense/broadcast.h"
#include "ops/dense/elementwise.h"
#include "ops/dense/reduce.h"
#include "ops/index/gather_scatter.h"
#include "ops/index/groups.h"
#include "ops/index/joined_rows.h"
#include "ops/index/lookup.h"
#include "ops/index/scatter.h"
#include "ops/index/segment.h"
#include "ops/index/spans.h"
#include "ops/optim/update.h"

#include <stdlib.h>

/* ---- Lazy tensors ----
 *
 * Each has one factor or two, and each factor takes two parts. A sum of scaled rows has their source and labels as its
 * first factor, and their weights in place of the rows of a second factor that has no source. */

static rki_factor factor_of(const rk_tensor *lazy, ptrdiff_t index) {
    return (rki_factor){.source = lazy->parts[2 * index], .rows = lazy->parts[2 * index + 1]};
}

static bool has_addends(const rk_tensor *lazy) {
    return !factor_of(lazy, 1).source && factor_of(lazy, 1).rows;
}

static rki_scaled_rows addends_of(const rk_tensor *lazy) {
    const rki_factor picked = factor_of(lazy, 0);
    return (rki_scaled_rows){.source = picked.source, .labels = picked.rows, .weights = factor_of(lazy, 1).rows};
}

/* `second` may be zero. Neither has skips. */
static rk_tensor *new_lazy(rki_scope *scope, const rki_spec *spec, rki_factor first, rki_factor second) {
    rk_tensor *lazy = RKI_DO(scope, rki_tensor_meta, "graph", spec);
    rk_tensor *const parts[RKI_NUM_PARTS] = {first.source, first.rows, second.source, second.rows};
    for (int i = 0; lazy && i < RKI_NUM_PARTS; i++)
        lazy->parts[i] = rk_tensor_retain(parts[i]);
    return lazy;
}

rk_status rki_store_lazy(rk_tensor *lazy, rk_tensor **result) {
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    const rki_spec spec = rki_spec_of(lazy);
    rk_tensor *values = has_addends(lazy) ? rki_add_up(s, addends_of(lazy)) : rki_factor_values(s, factor_of(lazy, 0));
    if (factor_of(lazy, 1).source)
        values = rki_times(s, values, rki_factor_values(s, factor_of(lazy, 1)));
    return rki_scope_return(s, RKI_DO(s, rk_reshape, rki_as(s, values, spec.dtype), spec.ndim, spec.shape), result);
}

rk_status rki_fill_from_lazy(rk_tensor *lazy, void *data) {
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    const rki_spec spec = rki_spec_of(lazy);
    const rki_factor first = factor_of(lazy, 0);
    rk_tensor *target = RKI_DO(s, rki_tensor_borrow, &spec, data, &(rk_wrap_options){0});
    if (rki_is_picked(lazy) && first.rows) {
        RKI_DO(s, rk_gather, first.source, first.rows, &(rk_gather_options){.out = target});
    } else {
        rk_tensor *stored = RKI_DO(s, rki_store_lazy, lazy);
        RKI_STEP(s, rki_copy(target, stored));
    }
    return rki_scope_close(s, RK_OK);
}

bool rki_lazy_may_overlap(const rk_tensor *lazy, const rk_tensor *target) {
    const rk_tensor *second = factor_of(lazy, 1).source;
    return rki_may_overlap(factor_of(lazy, 0).source, target) || (second && rki_may_overlap(second, target));
}

/* Describes a tensor, lazy or not, whose first `leading` axes count its rows. False if it is no scaled rows. */
static bool as_scaled_rows(rki_scope *scope, rk_tensor *tensor, int leading, bool may_have_heads,
                           rki_scaled_rows *terms) {
    const rki_product_spec product = {.spec = rki_spec_of(tensor), .leading = leading};
    if (!rki_is_lazy(tensor))
        return rki_scale_rows(scope, (rki_factor){.source = tensor}, NULL, &product, false, terms);
    if (has_addends(tensor)) {
        *terms = addends_of(tensor);
        return terms->source->ndim - 1 == tensor->ndim - leading;
    }
    for (int index = 0; index < 2; index++) {
        const rki_factor rows = factor_of(tensor, index), scale = factor_of(tensor, 1 - index);
        if (rows.source && !scale.rows && rki_scale_rows(scope, rows, scale.source, &product, may_have_heads, terms))
            return true;
    }
    return false;
}

/* The inverse of that, for terms without heads. Unless they have addends, the spec has one leading axis. */
static rk_tensor *lazy_terms(rki_scope *scope, const rki_spec *spec, rki_scaled_rows terms) {
    const rki_factor picked = {.source = terms.source, .rows = terms.labels};
    if (rki_has_addends(terms))
        return new_lazy(scope, spec, picked, (rki_factor){.rows = terms.weights});
    int64_t column[RK_MAX_NDIM];
    for (int axis = 0; axis < spec->ndim; axis++)
        column[axis] = axis == 0 ? spec->shape[0] : 1;
    rk_tensor *scale = terms.weights ? RKI_DO(scope, rk_reshape, terms.weights, spec->ndim, column) : NULL;
    return new_lazy(scope, spec, picked, (rki_factor){.source = scale});
}

static bool is_on_first_axis(const rki_indexing *indexing, int ndim) {
    return indexing->form == RKI_ON_AXIS && indexing->batch_dims == 0 &&
           (indexing->axis == 0 || indexing->axis == -ndim);
}

bool rki_picks_rows(const void *attrs, const rki_spec *table, rk_dtype result) {
    const rki_gather_attrs *own = attrs;
    return own->format.kind == RKI_PLAIN && table->dtype == result && table->ndim >= 2 && table->shape[0] != RK_KEYED &&
           is_on_first_axis(&own->indexing, table->ndim);
}

bool rki_adds_rows(const void *attrs, int ndim) {
    const rki_scatter_attrs *own = attrs;
    return own->reduction == RKI_REDUCE_SUM && !own->broadcasts && is_on_first_axis(&own->indexing, ndim);
}

/* ---- Calls. Each function gives false if it has done nothing, which it may also do after failing the scope. ---- */

typedef struct attempt {
    rki_scope *scope;
    const rki_call *call;
    rki_steady_visit *steady;
    rki_spec spec; /* of the last result, once the call has been checked */
    rk_tensor *results[2];
} attempt;

/* Picks among scaled rows, as a gradient does to drop the rows of skipped ids. */
static bool pick_terms(attempt *a) {
    const rki_indexing *indexing = a->call->attrs;
    rk_tensor *lazy = a->call->inputs[0], *ids = a->call->inputs[1];
    rki_scaled_rows terms;
    if (ids->ndim != 1 || indexing->rule.bounds == RK_BOUNDS_SKIP || !as_scaled_rows(a->scope, lazy, 1, false, &terms))
        return false;
    terms = rki_spell_out(a->scope, terms);
    rk_tensor *rows = rki_resolve(a->scope, indexing, ids, lazy);
    terms.labels = rki_factor_values(a->scope, (rki_factor){.source = terms.labels, .rows = rows});
    terms.weights = rki_factor_values(a->scope, (rki_factor){.source = terms.weights, .rows = rows});
    a->results[0] = a->scope->status ? NULL : lazy_terms(a->scope, &a->spec, terms);
    return true;
}

static bool pick(attempt *a) {
    if (rki_is_lazy(a->call->inputs[0]))
        return pick_terms(a);
    rk_tensor *table = a->call->inputs[0], *ids = rki_steady(a->scope, a->steady, a->call->inputs[1]);
    if (!ids)
        return false;
    const rki_factor picked = rki_span_skips(a->scope, rki_pick_rows(a->scope, a->call->attrs, table, ids));
    a->results[0] = picked.rows ? new_lazy(a->scope, &a->spec, picked, (rki_factor){0}) : picked.source;
    return true;
}

static bool multiply(attempt *a) {
    rki_factor factors[2];
    for (int i = 0; i < 2; i++) {
        rk_tensor *input = a->call->inputs[i];
        factors[i] = rki_is_lazy(input) ? factor_of(input, 0) : (rki_factor){.source = input};
    }
    a->results[0] = new_lazy(a->scope, &a->spec, factors[0], factors[1]);
    return true;
}

/* The number of a lazy tensor's axes that count its rows. */
static int count_leading_axes(const rk_tensor *lazy) {
    const rki_factor first = factor_of(lazy, 0), picked = first.rows ? first : factor_of(lazy, 1);
    return lazy->ndim - (picked.rows ? picked.source->ndim - 1 : 1);
}

static bool add(attempt *a) {
    rk_tensor *const *inputs = a->call->inputs;
    const int leading = count_leading_axes(rki_is_lazy(inputs[0]) ? inputs[0] : inputs[1]);
    rki_scaled_rows sides[2];
    for (int i = 0; i < 2; i++)
        if (!RKI_SAME_SHAPE(inputs[i], &a->spec) || !as_scaled_rows(a->scope, inputs[i], leading, false, &sides[i]) ||
            sides[i].source->dtype != a->spec.dtype)
            return false;
    const int longer = rki_has_addends(sides[1]) ? 1 : 0;
    if (rki_has_addends(sides[1 - longer]))
        return false;
    rki_span_sources(a->scope, sides, 2);
    a->results[0] = lazy_terms(a->scope, &a->spec, rki_add_scaled_rows(a->scope, sides[longer], sides[1 - longer]));
    return true;
}

/* For a call that leaves every value as it is. */
static bool pass_on(attempt *a) {
    const rk_tensor *input = a->call->inputs[0];
    if (!rki_is_lazy(input) || !RKI_SAME_SHAPE(input, &a->spec))
        return false;
    a->results[0] = new_lazy(a->scope, &a->spec, factor_of(input, 0), factor_of(input, 1));
    return true;
}

static bool look_up_back(attempt *a) {
    rk_tensor *const *inputs = a->call->inputs, *dout = inputs[RKI_LOOKUP_DOUT], *ids = inputs[RKI_LOOKUP_IDS];
    rki_scaled_rows terms;
    if (!rki_is_lazy(dout) || !as_scaled_rows(a->scope, dout, ids->ndim, false, &terms))
        return false;
    rki_spec spec = rki_spec_of(terms.source);
    spec.dtype = dout->dtype;
    spec.shape[0] = ids->size;
    a->results[0] = rki_lookup_indices(a->scope, a->call);
    a->results[1] = lazy_terms(a->scope, &spec, terms);
    return true;
}

static bool concatenate(attempt *a) {
    const int count = a->call->num_inputs;
    rki_scaled_rows *parts = malloc((size_t)count * sizeof *parts);
    bool fits = parts != NULL;
    for (int i = 0; fits && i < count; i++)
        fits = as_scaled_rows(a->scope, a->call->inputs[i], 1, false, &parts[i]) &&
               parts[i].source->dtype == parts[0].source->dtype;
    if (fits) {
        rki_span_sources(a->scope, parts, count);
        a->results[0] = lazy_terms(a->scope, &a->spec, rki_join_scaled_rows(a->scope, parts, count));
    }
    free(parts);
    return fits;
}

static bool sum(attempt *a) {
    rk_tensor *lazy = a->call->inputs[0];
    if (!rki_is_lazy(lazy) || has_addends(lazy))
        return false;
    const rki_factor first = factor_of(lazy, 0), second = factor_of(lazy, 1);
    const int ndim = lazy->ndim;
    const rki_product_spec product = {.spec = rki_spec_of(lazy), .leading = count_leading_axes(lazy)};
    const unsigned mask = a->call->op->fusion == RKI_SUMS ? *(const unsigned *)a->call->attrs
                                                          : rki_broadcast_axes(&a->spec, &product.spec);
    rk_tensor *result = a->results[0] = RKI_DO(a->scope, rki_tensor_new, a->call->op->name, &a->spec);
    const int64_t length = result && result->size > 0 ? lazy->size / result->size : 0;
    int begin = ndim;
    while (begin > product.leading && mask >> (begin - 1) & 1)
        begin--;
    const bool sums_along_rows = begin < ndim && length > 0 && length == rki_product(lazy->shape, begin, ndim);
    const bool is_paired = second.source && rki_has_whole_rows(first, &product) && rki_has_whole_rows(second, &product);
    if (is_paired && sums_along_rows) {
        RKI_STEP(a->scope, rki_dot_factors(a->scope, first, second, &product, result));
        return true;
    }
    if (is_paired && length > 0 && length == lazy->size) {
        RKI_STEP(a->scope, rki_sum_whole_product(a->scope, first, second, &product, result));
        return true;
    }
    rki_scaled_rows terms;
    return length > 1 && as_scaled_rows(a->scope, lazy, product.leading, true, &terms) &&
           rki_sum_scaled_rows(a->scope, terms, &product, mask, result);
}

/* A mean of 16-bit floats divides its sums before it rounds them, so it has no fused form. */
static bool average(attempt *a) {
    if (rki_is_half(a->spec.dtype) || !sum(a))
        return false;
    rk_tensor *sums = a->results[0];
    const int64_t length = a->call->inputs[0]->size / sums->size;
    rk_tensor *operands[] = {sums, RKI_DO(a->scope, rk_scalar_int, length, sums->dtype)};
    RKI_STEP(a->scope, rki_map_into(sums, RKI_MAP_DIVIDE, sums->dtype, 0, operands, 2));
    return true;
}

/* Finds the terms of a lazy tensor, and groups them by ids that are checked against `limit`. */
static rk_tensor *group_terms(attempt *a, rk_tensor *lazy, int64_t limit, rki_scaled_rows *terms) {
    rk_tensor *ids = a->call->inputs[1];
    rki_id_reader reader;
    if (!rki_is_lazy(lazy) || !as_scaled_rows(a->scope, lazy, ids->ndim, true, terms))
        return NULL;
    ids = rki_steady(a->scope, a->steady, ids);
    if (!ids || rki_open_ids(a->scope, a->call->attrs, ids, 0, limit, &reader) != RK_OK)
        return NULL;
    terms->weights = rki_steady(a->scope, a->steady, terms->weights);
    return rki_find_groups(a->scope, &reader, a->call->grouping);
}

static bool reduce_segments(attempt *a) {
    const rki_segment_attrs *attrs = a->call->attrs;
    rki_scaled_rows terms;
    rk_tensor *groups = group_terms(a, a->call->inputs[0], attrs->num_segments, &terms);
    if (!groups)
        return false;
    a->results[0] = RKI_DO(a->scope, rki_tensor_new, a->call->op->name, &a->spec);
    RKI_STEP(a->scope, rki_reduce_groups(a->scope, groups, terms, attrs->mode, false, a->results[0]));
    return true;
}

static bool add_at_ids(attempt *a) {
    rk_tensor *x = a->call->inputs[0], *out = a->call->out;
    if (out && !(rki_same_elements(x, out) && rki_as_slab(out, 0, 1, &(rki_slab){0})))
        return false;
    rki_scaled_rows terms;
    rk_tensor *groups = group_terms(a, a->call->inputs[2], x->shape[0], &terms);
    if (!groups)
        return false;
    rk_tensor *result = a->results[0] = out ? out : rki_copy_of(a->scope, x, x->dtype);
    RKI_STEP(a->scope, rki_before_writing_on(x->backend));
    RKI_STEP(a->scope, rki_reduce_groups(a->scope, groups, terms, RK_SEGMENT_SUM, true, result));
    return true;
}

/* Hands each lazy gradient to the update as labels and weights. */
static bool update(attempt *a) {
    const rki_call *call = a->call;
    rki_call changed = *call;
    for (int param = 0; param < rki_count_params(call->attrs, call->num_inputs); param++) {
        const int first = rki_first_input_of_param(call->attrs, param);
        rk_tensor *values = call->inputs[first + RKI_GRAD_VALUES];
        if (!rki_is_lazy(values))
            continue;
        const int leading = values->ndim - call->inputs[first + RKI_GRAD_META]->ndim + 1;
        rki_scaled_rows terms;
        if (!as_scaled_rows(a->scope, values, leading, false, &terms))
            terms = (rki_scaled_rows){.source = RKI_DO(a->scope, rki_store_lazy, values)};
        rki_replace_input(a->scope, call, &changed, first + RKI_GRAD_VALUES, terms.source);
        rki_replace_input(a->scope, call, &changed, first + RKI_GRAD_LABELS, terms.labels);
        rki_replace_input(a->scope, call, &changed, first + RKI_GRAD_WEIGHTS, terms.weights);
    }
    RKI_STEP(a->scope, rki_apply(&changed, NULL));
    return true;
}

/* Only rki_apply guards the reading of a mapped file. */
static bool has_mapped_input(const rki_call *call) {
    for (int i = 0; rki_has_mappings() && i < call->num_inputs; i++)
        if (call->inputs[i] && rki_is_mapped(call->inputs[i]))
            return true;
    return false;
}

static bool run(attempt *a, bool stays_lazy) {
    const rki_op *op = a->call->op;
    if (op->role == RKI_UPDATES)
        return update(a);
    if (has_mapped_input(a->call))
        return false;
    if (op->role == RKI_LOOKS_UP_BACK)
        return look_up_back(a);
    const rk_tensor *meta = RKI_DO(a->scope, rki_apply_meta, a->call);
    if (!meta)
        return false;
    a->spec = rki_spec_of(meta);
    switch (op->fusion) {
    case RKI_GATHERS: return pick(a);
    case RKI_MULTIPLIES: return multiply(a);
    case RKI_ADDS: return (rki_is_lazy(a->call->inputs[0]) || rki_is_lazy(a->call->inputs[1])) && add(a);
    case RKI_CONCATENATES: return concatenate(a);
    case RKI_SCATTERS: return add_at_ids(a);
    case RKI_REDUCES_SEGMENTS: return reduce_segments(a);
    default: return stays_lazy ? pass_on(a) : rki_is_mean(op) ? average(a) : sum(a);
    }
}

rk_status rki_try_lazily(const rki_call *call, bool stays_lazy, rki_steady_visit *steady, rk_tensor **results,
                         bool *is_done) {
    rki_scope scope;
    rki_scope_open(&scope);
    attempt a = {.scope = &scope, .call = call, .steady = steady};
    const rki_float_mode mode = rki_enter_ieee();
    *is_done = run(&a, stays_lazy);
    rki_leave_ieee(mode);
    for (int i = 0; results && *is_done && !scope.status && i < rki_count_results(call); i++)
        results[i] = rk_tensor_retain(a.results[i]);
    return rki_scope_close(&scope, RK_OK);
}
