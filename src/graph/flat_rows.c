#include "graph/flat_rows.h"

#include "core/number.h"
#include "ops/dense/views.h"
#include "ops/index/gather_scatter.h"

#include <string.h>

/* ---- Flattening ---- */

static bool can_flatten_call(const rki_call *call, int row_ndim) {
    const rki_fusion fusion = call->op->fusion;
    const bool reads_first_axis = fusion == RKI_GATHERS || fusion == RKI_CONCATENATES;
    if (reads_first_axis && call->inputs[0]->ndim != row_ndim + 1)
        return false;
    if (fusion == RKI_GATHERS)
        return ((const rki_indexing *)call->attrs)->rule.bounds != RK_BOUNDS_SKIP &&
               rki_can_flatten(call->inputs[0], row_ndim);
    /* Finding the part that each row is in is done on the host. */
    if (fusion == RKI_CONCATENATES && rki_is_gpu(call->inputs[0]->backend))
        return false;
    bool has_rows = false;
    for (int i = 0; i < call->num_inputs && call->inputs[i]; i++) {
        if (call->inputs[i]->ndim <= row_ndim)
            continue;
        if (rki_is_lazy(call->inputs[i]) && !rki_can_flatten(call->inputs[i], row_ndim))
            return false;
        has_rows = true;
    }
    return has_rows;
}

bool rki_can_flatten(const rk_tensor *lazy, int row_ndim) {
    if (lazy->ndim <= row_ndim)
        return false;
    if (rki_is_deferred(lazy)) {
        const rki_call call = rki_deferred_call(lazy);
        return can_flatten_call(&call, row_ndim);
    }
    for (int i = 0; i < 2; i++) {
        const rki_factor factor = rki_factor_of(lazy, i);
        if (factor.source && factor.rows && factor.source->ndim - 1 > row_ndim)
            return false;
    }
    return true;
}

/* Describes a tensor once it is broadcast to the leading axes of `whole`, and those are merged. */
static rki_spec flat_spec(const rk_tensor *tensor, const rki_product_spec *whole, int row_ndim) {
    rki_spec spec = rki_spec_of(tensor);
    spec.ndim = row_ndim + 1;
    spec.shape[0] = rki_product(whole->spec.shape, 0, whole->leading);
    for (int axis = 1; axis <= row_ndim; axis++) {
        const int own = tensor->ndim - spec.ndim + axis;
        spec.shape[axis] = own < 0 ? 1 : tensor->shape[own];
    }
    return spec;
}

/* Merging axes may copy them, so repeats along a row are left out meanwhile. They come back if `keeps_shape`. */
static rki_factor flatten_stored(rki_scope *scope, rk_tensor *stored, const rki_product_spec *whole, bool keeps_shape) {
    rk_tensor *compact = rki_without_repeats(scope, stored, whole->spec.ndim, whole->spec.ndim);
    rki_factor flat = rki_flatten_factor(scope, (rki_factor){.source = compact}, whole);
    if (scope->status || !keeps_shape)
        return flat;
    rki_spec spec = flat_spec(stored, whole, flat.source->ndim - 1);
    spec.shape[0] = flat.source->shape[0];
    int64_t strides[RK_MAX_NDIM];
    rki_broadcast_strides(flat.source, spec.ndim, strides);
    flat.source = RKI_DO(scope, rki_tensor_view, flat.source, &spec, strides, 0);
    return flat;
}

/* A number stays as it is, since it need not be on the product's device. `other` is the product's other factor. */
static rki_factor flatten_factor(rki_scope *scope, rki_factor factor, rki_factor other, const rki_product_spec *whole) {
    if (!factor.source || factor.source->ndim == 0)
        return factor;
    if (!factor.rows)
        return flatten_stored(scope, factor.source, whole, !(other.rows && rki_has_whole_rows(other, whole)));
    const int ids_per_row_ndim = whole->spec.ndim - whole->leading - (factor.source->ndim - 1);
    const rki_spec flat = flat_spec(factor.rows, whole, ids_per_row_ndim);
    if (factor.rows->size != rki_product(flat.shape, 0, flat.ndim)) {
        rki_spec spread = flat;
        spread.ndim = whole->leading + ids_per_row_ndim;
        for (int axis = 0; axis < spread.ndim; axis++)
            spread.shape[axis] =
                axis < whole->leading ? whole->spec.shape[axis] : flat.shape[axis - whole->leading + 1];
        rk_tensor *rows = RKI_DO(scope, rki_tensor_new, "graph", &spread);
        RKI_STEP(scope, rki_copy(rows, factor.rows));
        factor.rows = rows;
    }
    factor.rows = RKI_DO(scope, rk_reshape, factor.rows, flat.ndim, flat.shape);
    return factor;
}

/* An input that is repeated for several rows is smaller than the call's result, and is stored. */
static rk_tensor *flatten_input(rki_scope *scope, rk_tensor *input, const rki_product_spec *whole) {
    if (!input || input->ndim == 0 || scope->status)
        return input;
    const int row_ndim = whole->spec.ndim - whole->leading;
    const rki_spec flat = flat_spec(input, whole, row_ndim);
    if (rki_is_lazy(input) && input->ndim > row_ndim && input->size == rki_product(flat.shape, 0, flat.ndim))
        return rki_flatten_lazy(scope, input, row_ndim);
    rk_tensor *stored = RKI_DO(scope, rki_compute_columns, input, NULL);
    return stored ? rki_new_lazy(scope, &flat, flatten_stored(scope, stored, whole, true), (rki_factor){0}) : NULL;
}

static rki_product_spec as_rows(const rk_tensor *tensor, int row_ndim) {
    return (rki_product_spec){.spec = rki_spec_of(tensor), .leading = tensor->ndim - row_ndim};
}

static rk_tensor *flatten_call(rki_scope *scope, const rki_call *call, const rki_spec *flat) {
    const int row_ndim = flat->ndim - 1;
    rki_call changed = *call;
    if (call->op->fusion == RKI_GATHERS) {
        rk_tensor *rows = rki_resolve(scope, call->attrs, call->inputs[1], call->inputs[0]);
        rki_replace_input(scope, call, &changed, 0, rki_flatten_lazy(scope, call->inputs[0], row_ndim));
        rki_replace_input(scope, call, &changed, 1, rows);
        return rki_defer_call(scope, flat, &changed);
    }
    /* The deferred call itself may have been reshaped since. */
    const rk_tensor *result = RKI_DO(scope, rki_apply_meta, call);
    for (int i = 0; i < call->num_inputs && !scope->status; i++) {
        const rki_product_spec whole =
            as_rows(call->op->fusion == RKI_CONCATENATES ? call->inputs[i] : result, row_ndim);
        rki_replace_input(scope, call, &changed, i, flatten_input(scope, call->inputs[i], &whole));
    }
    return rki_defer_call(scope, flat, &changed);
}

rk_tensor *rki_flatten_lazy(rki_scope *scope, rk_tensor *lazy, int row_ndim) {
    if (scope->status)
        return NULL;
    const rki_product_spec whole = as_rows(lazy, row_ndim);
    const rki_spec flat = flat_spec(lazy, &whole, row_ndim);
    if (rki_is_deferred(lazy)) {
        const rki_call call = rki_deferred_call(lazy);
        return flatten_call(scope, &call, &flat);
    }
    if (rki_is_added(lazy))
        return rki_lazy_as(scope, &flat, lazy);
    const rki_factor first = rki_factor_of(lazy, 0), second = rki_factor_of(lazy, 1);
    const rki_factor flat_first = flatten_factor(scope, first, second, &whole);
    return rki_new_lazy(scope, &flat, flat_first, flatten_factor(scope, second, first, &whole));
}

/* ---- Picking ---- */

static rki_factor pick_factor(rki_scope *scope, rki_factor factor, rk_tensor *rows) {
    if (factor.source && factor.source->ndim > 0)
        factor.rows = factor.rows ? rki_take(scope, factor.rows, rows) : rows;
    return factor;
}

/* Picks among the labels or the weights of addends. One row of `flat` may have several of their rows. */
static rk_tensor *pick_addends(rki_scope *scope, const rk_tensor *flat, rk_tensor *matrix, rk_tensor *rows) {
    const int64_t each = matrix->shape[0] / flat->shape[0], count = matrix->shape[1];
    rk_tensor *by_row = RKI_DO(scope, rk_reshape, matrix, 2, ((int64_t[]){flat->shape[0], each * count}));
    return RKI_DO(scope, rk_reshape, rki_take(scope, by_row, rows), 2, ((int64_t[]){rows->size * each, count}));
}

/* The last of the parts that starts at or before a row. */
static int find_part(const int64_t *starts, int num_parts, int64_t row) {
    int part = 0;
    for (int left = num_parts; left > 1; left -= left / 2)
        part += starts[part + left / 2] <= row ? left / 2 : 0;
    return part;
}

/* Joins the rows that are picked from each part, and then puts them back in order. */
static rk_tensor *pick_from_parts(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor *rows) {
    const int num_parts = call->num_inputs;
    int64_t *starts = rki_scratch(scope, 2 * ((size_t)num_parts + 1) * sizeof(int64_t));
    rk_tensor *by_part = rki_temporary(scope, rows, RK_INT64), *places = rki_temporary(scope, rows, RK_INT64);
    if (scope->status)
        return NULL;
    int64_t *next = memset(starts + num_parts + 1, 0, ((size_t)num_parts + 1) * sizeof(int64_t));
    int64_t *own_rows = rki_data(by_part), *place_of = rki_data(places);
    const int64_t *wanted = rki_data(rows);
    for (int part = 0; part < num_parts; part++)
        starts[part] = part == 0 ? 0 : starts[part - 1] + call->inputs[part - 1]->shape[0];
    for (int64_t i = 0; i < rows->size; i++)
        next[(place_of[i] = find_part(starts, num_parts, wanted[i])) + 1]++;
    for (int part = 0; part < num_parts; part++)
        next[part + 1] += next[part];
    for (int64_t i = 0; i < rows->size; i++) {
        const int64_t part = place_of[i];
        own_rows[place_of[i] = next[part]++] = wanted[i] - starts[part];
    }
    rki_call joined = *call;
    for (int part = 0; part < num_parts; part++) {
        const int64_t first = part == 0 ? 0 : next[part - 1];
        rk_tensor *own = rki_slice_rows(scope, by_part, first, next[part] - first);
        rki_replace_input(scope, call, &joined, part, rki_pick_flat_rows(scope, call->inputs[part], own));
    }
    const rki_gather_attrs attrs = {.indexing = rki_ids_of("gather", RK_BOUNDS_RAISE)};
    rk_tensor *all = rki_defer_call(scope, spec, &joined);
    return rki_defer_call(scope, spec, RKI_CALL(&rki_gather_ops[RKI_ON_AXIS], &attrs, all, places));
}

static rk_tensor *pick_from_call(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor *rows) {
    if (call->op->fusion == RKI_CONCATENATES)
        return pick_from_parts(scope, call, spec, rows);
    if (call->op->fusion == RKI_GATHERS) {
        const rk_tensor *picked = rki_pick_flat_rows(scope, call->inputs[0], rki_take(scope, call->inputs[1], rows));
        return picked ? rki_lazy_as(scope, spec, picked) : NULL;
    }
    rki_call changed = *call;
    for (int i = 0; i < call->num_inputs; i++)
        if (rki_is_lazy(call->inputs[i]))
            rki_replace_input(scope, call, &changed, i, rki_pick_flat_rows(scope, call->inputs[i], rows));
    return rki_defer_call(scope, spec, &changed);
}

rk_tensor *rki_pick_flat_rows(rki_scope *scope, rk_tensor *flat, rk_tensor *rows) {
    if (scope->status)
        return NULL;
    rki_spec spec = rki_spec_of(flat);
    spec.shape[0] = rows->size;
    if (rows->size == 0)
        return rki_new_lazy(scope, &spec, (rki_factor){.source = RKI_DO(scope, rki_tensor_new, "graph", &spec)},
                            (rki_factor){0});
    if (rki_is_deferred(flat)) {
        const rki_call call = rki_deferred_call(flat);
        return pick_from_call(scope, &call, &spec, rows);
    }
    rki_factor first = rki_factor_of(flat, 0), second = rki_factor_of(flat, 1);
    if (rki_is_added(flat)) {
        first.rows = pick_addends(scope, flat, first.rows, rows);
        second.rows = pick_addends(scope, flat, second.rows, rows);
    } else {
        first = pick_factor(scope, first, rows);
        second = pick_factor(scope, second, rows);
    }
    return rki_new_lazy(scope, &spec, first, second);
}
