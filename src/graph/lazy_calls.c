#include "graph/lazy_calls.h"

#include "core/float_mode.h"
#include "graph/blocks.h"
#include "graph/flat_rows.h"
#include "graph/lazy_gradients.h"
#include "graph/lazy_shares.h"
#include "ops/dense/broadcast.h"
#include "ops/dense/elementwise.h"
#include "ops/dense/reduce.h"
#include "ops/index/gather_scatter.h"
#include "ops/index/groups.h"
#include "ops/index/joined_rows.h"
#include "ops/index/lookup.h"
#include "ops/index/pair_sums.h"
#include "ops/index/scatter.h"
#include "ops/index/scatter_shares.h"
#include "ops/index/segment.h"
#include "ops/index/spans.h"
#include "ops/optim/clip.h"

#include <stdlib.h>

static bool is_on_first_axis(const rki_indexing *indexing, int ndim) {
    return indexing->form == RKI_ON_AXIS && indexing->batch_dims == 0 &&
           (indexing->axis == 0 || indexing->axis == -ndim);
}

bool rki_picks_rows(const void *attrs, int ndim) {
    return ndim >= 2 && is_on_first_axis(attrs, ndim);
}

bool rki_adds_rows(const void *attrs, int ndim) {
    const rki_scatter_attrs *own = attrs;
    return own->reduction == RKI_REDUCE_SUM && !own->broadcasts && is_on_first_axis(&own->indexing, ndim);
}

/* A product of 16-bit floats is computed in float32, which holds integers that they do not. */
bool rki_converts_exactly(rk_dtype a, rk_dtype b, rk_dtype product) {
    const bool has_wide_integers =
        (!rki_is_float(a) && rki_itemsize(a) > 1) || (!rki_is_float(b) && rki_itemsize(b) > 1);
    return rk_promote_types(a, b) == product && !(rki_is_half(product) && has_wide_integers);
}

/* Whether it is lazy, and has factors of its own dtype. */
static bool has_plain_factors(const rk_tensor *tensor) {
    return rki_is_lazy(tensor) && !rki_is_deferred(tensor) && rki_factor_of(tensor, 0).source->dtype == tensor->dtype;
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
    if (ids->ndim != 1 || indexing->rule.bounds == RK_BOUNDS_SKIP ||
        !rki_as_scaled_rows(a->scope, lazy, 1, false, &terms))
        return false;
    terms = rki_spell_out(a->scope, terms);
    rk_tensor *rows = rki_resolve(a->scope, indexing, ids, lazy);
    terms.labels = rki_factor_values(a->scope, (rki_factor){.source = terms.labels, .rows = rows});
    terms.weights = rki_factor_values(a->scope, (rki_factor){.source = terms.weights, .rows = rows});
    a->results[0] = a->scope->status ? NULL : rki_lazy_terms(a->scope, &a->spec, terms);
    return true;
}

/* A keyed table's rows may move once it is let go, so each distinct key's row is copied. If a key is missing, the
 * call is left to fail as it would eagerly, so that the message has the key's true position. */
static bool pick_by_key(attempt *a) {
    rk_tensor *const *inputs = a->call->inputs;
    const bool skips = ((const rki_indexing *)a->call->attrs)->missing == RK_MISSING_SKIP;
    rki_scope scope;
    rki_scope_open(&scope);
    rki_factor copy = {0};
    rk_tensor *keys = rki_distinct(&scope, inputs[skips ? RKI_SKIPPING_KEYS : 1], &copy.rows);
    copy.source = rki_look_up_as(&scope, a->call->attrs, inputs[0], keys);
    if (skips) {
        /* Gathering with skips gives 0, so the rows are counted from 1 meanwhile. */
        rk_tensor *one = RKI_DO(&scope, rk_scalar_int, 1, RK_INT64);
        rk_tensor *rows = rki_take(&scope, rki_binary(&scope, RK_ADD, copy.rows, one), inputs[RKI_SKIPPING_PLACES]);
        copy = rki_span_skips(
            &scope, (rki_factor){.source = copy.source, .rows = rki_minus(&scope, rows, one), .has_skips = true});
    }
    if (!scope.status)
        a->results[0] = rki_new_lazy(a->scope, &a->spec, copy, (rki_factor){0});
    const rk_status status = rki_scope_close(&scope, RK_OK);
    return status != RK_ERROR_KEY && rki_scope_check(a->scope, status);
}

static bool pick(attempt *a) {
    const rki_gather_attrs *attrs = a->call->attrs;
    const rk_table table = rki_table_of(a->call->inputs[0], attrs->format);
    if (rki_is_lazy(table.rows))
        return pick_terms(a);
    if (rki_is_keyed(table.rows))
        return pick_by_key(a);
    rk_tensor *ids = rki_steady(a->scope, a->steady, a->call->inputs[1]);
    if (!ids)
        return false;
    rki_factor picked = rki_pick_rows(a->scope, &attrs->indexing, table.rows, ids);
    picked = rki_span_skips(a->scope, picked);
    if (attrs->format.kind != RKI_PLAIN)
        picked.source = rki_decoded_view(a->scope, picked.source, rk_table_quantization(&table));
    picked = rki_convert_factor(a->scope, picked, a->spec.dtype);
    a->results[0] = rki_new_lazy(a->scope, &a->spec, picked, (rki_factor){0});
    return true;
}

/* What a deferred conversion converts, unless it has been reshaped since, and otherwise the tensor itself. */
static rk_tensor *unconverted(rk_tensor *tensor) {
    const bool is_converted = rki_is_deferred(tensor) && rki_deferred_op(tensor)->fusion == RKI_CONVERTS;
    return is_converted && RKI_SAME_SHAPE(tensor, rki_deferred_input(tensor, 0)) ? rki_deferred_input(tensor, 0)
                                                                                 : tensor;
}

static bool multiply(attempt *a) {
    rk_tensor *const *inputs = a->call->inputs;
    if (!rki_converts_exactly(inputs[0]->dtype, inputs[1]->dtype, a->spec.dtype))
        return false;
    rki_factor factors[2];
    for (int i = 0; i < 2; i++) {
        rk_tensor *input = unconverted(inputs[i]);
        if (rki_is_lazy(input) && !rki_is_picked(input))
            return false;
        factors[i] = rki_is_lazy(input) ? rki_factor_of(input, 0) : (rki_factor){.source = input};
    }
    for (int i = 0; i < 2; i++)
        factors[i] =
            rki_convert_factor(a->scope, rki_convert_factor(a->scope, factors[i], inputs[i]->dtype), a->spec.dtype);
    a->results[0] = rki_new_lazy(a->scope, &a->spec, factors[0], factors[1]);
    return true;
}

/* The number of a lazy tensor's axes that count its rows. */
static int count_leading_axes(const rk_tensor *lazy) {
    const rki_factor first = rki_factor_of(lazy, 0), picked = first.rows ? first : rki_factor_of(lazy, 1);
    return lazy->ndim - (picked.rows ? picked.source->ndim - 1 : 1);
}

static bool add(attempt *a) {
    rk_tensor *const *inputs = a->call->inputs;
    if ((!rki_is_lazy(inputs[0]) && !rki_is_lazy(inputs[1])) || rki_is_deferred(inputs[0]) ||
        rki_is_deferred(inputs[1]))
        return false;
    const int leading = count_leading_axes(rki_is_lazy(inputs[0]) ? inputs[0] : inputs[1]);
    rki_scaled_rows sides[2];
    for (int i = 0; i < 2; i++)
        if (!RKI_SAME_SHAPE(inputs[i], &a->spec) ||
            !rki_as_scaled_rows(a->scope, inputs[i], leading, false, &sides[i]) ||
            sides[i].source->dtype != a->spec.dtype)
            return false;
    const int longer = rki_has_addends(sides[1]) ? 1 : 0;
    if (rki_has_addends(sides[1 - longer]))
        return false;
    for (int i = 0; i < 2; i++)
        sides[i] = rki_decode_terms(a->scope, sides[i]);
    rki_span_sources(a->scope, sides, 2);
    a->results[0] = rki_lazy_terms(a->scope, &a->spec, rki_add_scaled_rows(a->scope, sides[longer], sides[1 - longer]));
    return true;
}

/* For a call that leaves every value as it is. */
static bool pass_on(attempt *a) {
    const rk_tensor *input = a->call->inputs[0];
    if (!rki_is_lazy(input) || !RKI_SAME_SHAPE(input, &a->spec))
        return false;
    a->results[0] = rki_lazy_as(a->scope, &a->spec, input);
    return true;
}

/* Its input may be a broadcast, whose repeats it does not copy. */
static bool widen(attempt *a) {
    rk_tensor *input = a->call->inputs[0];
    if (!rki_is_half(input->dtype) || a->spec.dtype != RK_FLOAT32 || rki_is_deferred(input))
        return false;
    if (rki_is_lazy(input))
        return pass_on(a);
    a->results[0] = rki_new_lazy(a->scope, &a->spec, (rki_factor){.source = input}, (rki_factor){0});
    return true;
}

/* So may its dout. */
static bool look_up_back(attempt *a) {
    rk_tensor *const *inputs = a->call->inputs, *dout = inputs[RKI_LOOKUP_DOUT], *ids = inputs[RKI_LOOKUP_IDS];
    rki_scaled_rows terms = {0};
    const bool has_terms = !rki_is_deferred(dout) && rki_as_scaled_rows(a->scope, dout, ids->ndim, false, &terms) &&
                           (rki_is_lazy(dout) || terms.labels);
    if (!has_terms && !rki_is_deferred(dout)) {
        const int row_ndim = dout->ndim - ids->ndim;
        if (!rki_is_lazy(dout) || row_ndim == 0 || !rki_can_flatten(dout, row_ndim))
            return false;
        if (!(dout = rki_flatten_lazy(a->scope, dout, row_ndim)))
            return false;
    }
    rki_spec spec = rki_spec_of(inputs[RKI_LOOKUP_TABLE]);
    spec.backend = dout->backend;
    spec.dtype = dout->dtype;
    spec.shape[0] = ids->size;
    a->results[0] = rki_lookup_indices(a->scope, a->call);
    a->results[1] = has_terms ? rki_lazy_terms(a->scope, &spec, terms) : rki_lazy_as(a->scope, &spec, dout);
    return true;
}

static bool concatenate(attempt *a) {
    const int count = a->call->num_inputs;
    rki_scaled_rows *parts = malloc((size_t)count * sizeof *parts);
    bool fits = parts != NULL;
    for (int i = 0; fits && i < count; i++)
        fits = rki_as_scaled_rows(a->scope, a->call->inputs[i], 1, false, &parts[i]) &&
               parts[i].source->dtype == parts[0].source->dtype;
    if (fits) {
        rki_span_sources(a->scope, parts, count);
        a->results[0] = rki_lazy_terms(a->scope, &a->spec, rki_join_scaled_rows(a->scope, parts, count));
    }
    free(parts);
    return fits;
}

/* Whether a tensor takes less memory than its elements would. */
static bool is_compact(const rk_tensor *tensor) {
    bool repeats = false;
    for (int axis = 0; tensor && axis < tensor->ndim; axis++)
        repeats |= tensor->shape[axis] > 1 && tensor->strides[axis] == 0;
    return repeats || rki_is_lazy(tensor);
}

/* Leaves the call for its readers to compute. A gather's ids are checked now. */
static bool defer(attempt *a) {
    const rki_call *call = a->call;
    bool saves_memory = false;
    for (int i = 0; i < call->num_inputs; i++)
        saves_memory |= is_compact(call->inputs[i]);
    if (!saves_memory)
        return false;
    if (call->op->fusion == RKI_GATHERS)
        rki_resolve(a->scope, call->attrs, call->inputs[1], call->inputs[0]);
    a->results[0] = rki_defer_call(a->scope, &a->spec, call);
    return true;
}

/* Shares that fit in one block are faster to store. Winners are numbered in 32 bits. */
static bool share(attempt *a) {
    const rki_call *call = a->call;
    rk_tensor *ids = call->inputs[RKI_SHARES_IDS], *y = call->inputs[RKI_SHARES_Y];
    if (!rki_is_lazy(y) || !rki_needs_blocks(y) || ids->size > INT32_MAX)
        return false;
    rki_call changed = *call;
    ids = rki_steady(a->scope, a->steady, ids);
    rki_replace_input(a->scope, call, &changed, RKI_SHARES_IDS, ids ? rki_sorted_once(a->scope, ids) : NULL);
    a->results[0] = a->scope->status ? NULL : rki_lazy_shares(a->scope, &changed, &a->spec);
    return true;
}

/* For a reduction by ids, if that input is lazy and its last axis is not among theirs. */
static bool reduce_in_blocks(attempt *a, int terms) {
    const rki_call *call = a->call;
    if (!rki_is_lazy(call->inputs[terms]) || a->spec.ndim < 2)
        return false;
    if (call->out && !rki_is_worth_adding_in_blocks(call->inputs[terms], call->out))
        return false;
    rki_call changed = *call;
    rki_replace_input(a->scope, call, &changed, 1, rki_steady(a->scope, a->steady, call->inputs[1]));
    a->results[0] = rki_reduce_in_blocks(a->scope, &changed, &a->spec);
    return true;
}

static unsigned summed_axes(const attempt *a) {
    const rki_spec terms = rki_spec_of(a->call->inputs[0]);
    return a->call->op->fusion == RKI_SUMS ? *(const unsigned *)a->call->attrs : rki_broadcast_axes(&a->spec, &terms);
}

static bool sum_in_blocks(attempt *a) {
    return rki_is_lazy(a->call->inputs[0]) &&
           (a->results[0] = rki_sum_in_blocks(a->scope, a->call, summed_axes(a), &a->spec));
}

/* The sums have that dtype, which is the result's or its accumulator type. For integers it may not be the terms'. */
static bool sum(attempt *a, rk_dtype dtype) {
    rk_tensor *lazy = a->call->inputs[0];
    if (!has_plain_factors(lazy) || rki_is_added(lazy))
        return false;
    const rki_factor first = rki_factor_of(lazy, 0), second = rki_factor_of(lazy, 1);
    const int ndim = lazy->ndim;
    const rki_product_spec product = {.spec = rki_spec_of(lazy), .leading = count_leading_axes(lazy)};
    const unsigned mask = summed_axes(a);
    rki_spec spec = a->spec;
    spec.dtype = dtype;
    rk_tensor *result = a->results[0] = RKI_DO(a->scope, rki_tensor_new, a->call->op->name, &spec);
    const int64_t length = result && result->size > 0 ? lazy->size / result->size : 0;
    int begin = ndim;
    while (begin > product.leading && mask >> (begin - 1) & 1)
        begin--;
    const bool sums_along_rows = begin < ndim && length > 0 && length == rki_product(lazy->shape, begin, ndim);
    const bool is_paired = second.source && rki_has_whole_rows(first, &product) && rki_has_whole_rows(second, &product);
    if (is_paired && sums_along_rows) {
        const bool has_kernel = dtype == lazy->dtype && rki_is_float(dtype);
        RKI_STEP(a->scope,
                 (has_kernel ? rki_dot_factors : rki_dot_factors_unrounded)(a->scope, first, second, &product, result));
        return true;
    }
    if (is_paired && length > 0 && length == lazy->size) {
        RKI_STEP(a->scope, rki_sum_whole_product(a->scope, first, second, &product, result));
        return true;
    }
    rki_scaled_rows terms;
    return length > 1 && (dtype == lazy->dtype || rki_is_half(lazy->dtype)) &&
           rki_as_scaled_rows(a->scope, lazy, product.leading, true, &terms) &&
           rki_sum_scaled_rows(a->scope, terms, &product, mask, result);
}

/* A mean of 16-bit floats divides its sums before it rounds them. */
static bool average(attempt *a) {
    if (!sum(a, rki_accumulator(a->spec.dtype)))
        return false;
    rk_tensor *sums = a->results[0];
    const int64_t length = a->call->inputs[0]->size / sums->size;
    rk_tensor *operands[] = {sums, RKI_DO(a->scope, rk_scalar_int, length, sums->dtype)};
    if (sums->dtype != a->spec.dtype)
        a->results[0] = rki_temporary(a->scope, sums, a->spec.dtype);
    RKI_STEP(a->scope, rki_map_into(a->results[0], RKI_MAP_DIVIDE, sums->dtype, 0, operands, 2));
    return true;
}

/* Finds the terms of a lazy tensor, and groups them by ids that are checked against `limit`. */
static rk_tensor *group_terms(attempt *a, rk_tensor *lazy, int64_t limit, rki_scaled_rows *terms) {
    rk_tensor *ids = a->call->inputs[1];
    rki_id_reader reader;
    if (!has_plain_factors(lazy) || !rki_as_scaled_rows(a->scope, lazy, ids->ndim, true, terms))
        return NULL;
    ids = rki_steady(a->scope, a->steady, ids);
    if (!ids || rki_open_ids(a->scope, a->call->attrs, ids, 0, limit, &reader) != RK_OK)
        return NULL;
    terms->weights = rki_steady(a->scope, a->steady, terms->weights);
    return rki_find_groups(a->scope, &reader, a->call->grouping);
}

static bool reduce_segments(attempt *a) {
    const rki_segment_attrs *attrs = a->call->attrs;
    if (!rki_is_linear(attrs->mode) && !(rki_is_extreme(attrs->mode) && rki_is_picked(a->call->inputs[0])))
        return false;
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
        return reduce_in_blocks(a, 2);
    rk_tensor *result = a->results[0] = out ? out : rki_copy_of(a->scope, x, x->dtype);
    RKI_STEP(a->scope, rki_before_writing_on(x->backend));
    RKI_STEP(a->scope, rki_reduce_groups(a->scope, groups, terms, RK_SEGMENT_SUM, true, result));
    return true;
}

static bool find_norm(attempt *a) {
    rk_tensor *const *inputs = a->call->inputs, *values = inputs[RKI_NORM_VALUES];
    rki_term_rows rows = {
        .indices = inputs[RKI_NORM_INDICES], .meta = inputs[RKI_NORM_META], .live_count = inputs[RKI_NORM_LIVE_COUNT]};
    if (!rki_is_lazy(values))
        return false;
    if (!rki_as_scaled_rows(a->scope, values, 1, false, &rows.terms)) {
        const rk_tensor *groups = rki_group_indices(a->scope, "clip_by_global_norm", RK_BOUNDS_RAISE, &rows);
        rows = rki_coalesce_in_blocks(a->scope, values, NULL, groups, rows.meta);
    }
    a->results[0] = a->scope->status ? NULL : rki_squared_norm_of_rows(a->scope, &rows);
    return true;
}

static bool update(attempt *a) {
    const rki_call changed = rki_with_gradient_terms(a->scope, a->call);
    RKI_STEP(a->scope, rki_apply(&changed, NULL));
    return true;
}

static bool run(attempt *a, bool stays_lazy) {
    const rki_op *op = a->call->op;
    if (op->role == RKI_UPDATES)
        return update(a);
    if (op->role == RKI_LOOKS_UP_BACK)
        return look_up_back(a);
    const rk_tensor *meta = RKI_DO(a->scope, rki_apply_meta, a->call);
    if (!meta)
        return false;
    a->spec = rki_spec_of(meta);
    switch (op->fusion) {
    case RKI_GATHERS: return pick(a) || (stays_lazy && rki_is_lazy(a->call->inputs[0]) && defer(a));
    case RKI_MULTIPLIES: return multiply(a) || (stays_lazy && defer(a));
    case RKI_ADDS: return add(a) || (stays_lazy && defer(a));
    case RKI_CONCATENATES: return concatenate(a) || defer(a);
    case RKI_CONVERTS: return widen(a) || defer(a);
    case RKI_ROUTES: return share(a);
    case RKI_CLIPS: return defer(a);
    case RKI_FINDS_NORM: return find_norm(a);
    case RKI_SCATTERS: return add_at_ids(a);
    case RKI_REDUCES_SEGMENTS: return reduce_segments(a) || reduce_in_blocks(a, 0);
    case RKI_SUMS: return (rki_is_mean(op) ? average(a) : sum(a, a->spec.dtype)) || sum_in_blocks(a);
    default: return stays_lazy ? pass_on(a) : sum(a, a->spec.dtype) || sum_in_blocks(a);
    }
}

rk_status rki_try_lazily(const rki_call *call, bool stays_lazy, rki_steady_visit *steady, rk_tensor **results,
                         bool *is_done) {
    rki_scope scope;
    rki_scope_open(&scope);
    attempt a = {.scope = &scope, .call = call, .steady = steady};
    const rki_float_mode mode = rki_enter_ieee();
    const bool is_mapped = rki_has_mapped_operand(call);
    *is_done = (!is_mapped || rki_scope_check(&scope, rki_begin_mapped_call(call))) && run(&a, stays_lazy);
    if (is_mapped)
        rki_scope_check(&scope, rki_end_mapped_call(call, RK_OK));
    rki_leave_ieee(mode);
    for (int i = 0; results && *is_done && !scope.status && i < rki_count_results(call); i++)
        results[i] = rk_tensor_retain(a.results[i]);
    return rki_scope_close(&scope, RK_OK);
}
