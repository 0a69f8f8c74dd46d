#include "graph/lazy.h"

#include "core/mapping.h"
#include "core/number.h"
#include "core/pieces.h"
#include "dispatch/apply.h"
#include "ops/dense/elementwise.h"
#include "ops/index/joined_rows.h"

#include <string.h>

/* What the first part of a deferred call holds. */
typedef struct deferred_call {
    const rki_op *op;
    int num_inputs;
    max_align_t attrs[];
} deferred_call;

rki_call rki_deferred_call(const rk_tensor *deferred) {
    const deferred_call *kept = rki_data(deferred->parts[0]);
    return (rki_call){
        .op = kept->op, .attrs = kept->attrs, .inputs = deferred->storage->members, .num_inputs = kept->num_inputs};
}

const rki_op *rki_deferred_op(const rk_tensor *deferred) {
    return rki_deferred_call(deferred).op;
}

int rki_count_deferred_calls(const rk_tensor *tensor) {
    if (!rki_is_deferred(tensor))
        return 0;
    int count = 0;
    for (rk_tensor *const *input = tensor->storage->members; *input; input++) {
        const int own = rki_count_deferred_calls(*input);
        count = rki_deferred_op(tensor)->fusion == RKI_CONCATENATES ? (int)rki_max(count, own) : count + own;
    }
    return count + 1;
}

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

rk_tensor *rki_defer_call(rki_scope *scope, const rki_spec *spec, const rki_call *call) {
    const rki_backend *host = NULL;
    RKI_STEP(scope, rki_find_backend("graph", RK_CPU, &host));
    rk_tensor *bytes = rki_vector(scope, host, RK_UINT8, (int64_t)(sizeof(deferred_call) + call->op->attrs_bytes));
    rk_tensor *lazy = rki_new_lazy(scope, spec, (rki_factor){.source = bytes}, (rki_factor){0});
    rk_tensor **inputs = lazy ? rki_take_piece(((size_t)call->num_inputs + 1) * sizeof(rk_tensor *)) : NULL;
    if (!inputs) {
        RKI_STEP(scope, RKI_OUT_OF_MEMORY());
        return NULL;
    }
    for (int i = 0; i <= call->num_inputs; i++)
        inputs[i] = i < call->num_inputs ? rk_tensor_retain(call->inputs[i]) : NULL;
    lazy->storage->members = inputs;
    deferred_call *kept = rki_data(bytes);
    kept->op = call->op;
    kept->num_inputs = call->num_inputs;
    if (call->op->attrs_bytes)
        memcpy(kept->attrs, call->attrs, call->op->attrs_bytes);
    return lazy;
}

rk_tensor *rki_lazy_as(rki_scope *scope, const rki_spec *spec, const rk_tensor *lazy) {
    if (!rki_is_deferred(lazy))
        return rki_new_lazy(scope, spec, rki_factor_of(lazy, 0), rki_factor_of(lazy, 1));
    const rki_call call = rki_deferred_call(lazy);
    return rki_defer_call(scope, spec, &call);
}

/* ---- Computing ---- */

static bool has_columns(const rk_tensor *tensor) {
    return tensor && tensor->ndim > 0 && tensor->shape[tensor->ndim - 1] > 1;
}

static rki_spec spec_of_columns(const rk_tensor *tensor, const rki_columns *columns) {
    rki_spec spec = rki_spec_of(tensor);
    if (columns && has_columns(tensor))
        spec.shape[spec.ndim - 1] = columns->count;
    return spec;
}

rk_tensor *rki_view_columns(rki_scope *scope, rk_tensor *tensor, const rki_columns *columns) {
    if (!columns || !has_columns(tensor))
        return tensor;
    const rki_spec spec = spec_of_columns(tensor, columns);
    const int64_t offset = tensor->size > 0 ? columns->first * tensor->strides[spec.ndim - 1] : 0;
    return RKI_DO(scope, rki_tensor_view, tensor, &spec, tensor->strides, offset);
}

int64_t rki_tallest_column(const rk_tensor *lazy) {
    int64_t height = rki_product(lazy->shape, 0, lazy->ndim - 1);
    for (rk_tensor *const *input = lazy->storage->members; input && *input; input++)
        if (rki_is_lazy(*input))
            height = rki_max(height, rki_tallest_column(*input));
    return height;
}

static rk_tensor *apply_to_columns(rki_scope *scope, rk_tensor *deferred, const rki_columns *columns) {
    const rki_call whole = rki_deferred_call(deferred);
    rki_call call = whole;
    for (int i = 0; i < whole.num_inputs; i++)
        if (whole.inputs[i] && rki_input_is(&whole, i, RKI_DIFFERENTIABLE))
            rki_replace_input(scope, &whole, &call, i, RKI_DO(scope, rki_compute_columns, whole.inputs[i], columns));
    return RKI_DO(scope, rki_apply, &call);
}

/* One kernel picks and scales rows of one axis, which is much faster than two for the short rows of a block. */
static bool has_one_kernel(rki_scope *scope, rk_tensor *lazy, rki_scaled_rows *terms) {
    const bool is_picked = rki_factor_of(lazy, 0).rows || rki_factor_of(lazy, 1).rows;
    return is_picked && rki_as_scaled_rows(scope, lazy, lazy->ndim - 1, false, terms) && terms->weights;
}

static rk_tensor *multiply_out(rki_scope *scope, rk_tensor *lazy, const rki_columns *columns) {
    rki_scaled_rows terms = addends_of(lazy);
    if (rki_is_added(lazy) || (columns && has_columns(lazy) && has_one_kernel(scope, lazy, &terms))) {
        terms.source = rki_view_columns(scope, terms.source, columns);
        return scope->status ? NULL : rki_add_up(scope, terms);
    }
    rki_factor first = rki_factor_of(lazy, 0), second = rki_factor_of(lazy, 1);
    first.source = rki_view_columns(scope, first.source, columns);
    second.source = rki_view_columns(scope, second.source, columns);
    rk_tensor *values = rki_factor_values(scope, first);
    return second.source ? rki_times(scope, values, rki_factor_values(scope, second)) : values;
}

static rk_tensor *compute(rki_scope *scope, rk_tensor *lazy, const rki_columns *columns) {
    const rki_spec spec = spec_of_columns(lazy, columns);
    rk_tensor *values = (rki_is_deferred(lazy) ? apply_to_columns : multiply_out)(scope, lazy, columns);
    return RKI_DO(scope, rk_reshape, rki_as(scope, values, spec.dtype), spec.ndim, spec.shape);
}

rk_status rki_compute_columns(rk_tensor *tensor, const rki_columns *columns, rk_tensor **result) {
    rki_scope scope;
    rki_scope_open(&scope);
    rk_tensor *values =
        rki_is_lazy(tensor) ? compute(&scope, tensor, columns) : rki_view_columns(&scope, tensor, columns);
    return rki_scope_return(&scope, values, result);
}

rk_status rki_store_lazy(rk_tensor *lazy, rk_tensor **result) {
    rki_scope scope;
    rki_scope_open(&scope);
    rki_scope_check(&scope, rki_begin_mapped_access("gather", &lazy, 1));
    rk_tensor *values = compute(&scope, lazy, NULL);
    rki_scope_check(&scope, rki_end_mapped_access("gather", &lazy, 1, RK_OK));
    return rki_scope_return(&scope, values, result);
}

rk_status rki_fill_from_lazy(rk_tensor *lazy, void *data) {
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    const rki_spec spec = rki_spec_of(lazy);
    const rki_factor first = rki_factor_of(lazy, 0);
    rk_tensor *target = RKI_DO(s, rki_tensor_borrow, &spec, data, &(rk_wrap_options){0});
    if (rki_is_picked(lazy) && first.rows && first.source->dtype == lazy->dtype && !rki_codes_of(first.source)) {
        RKI_DO(s, rk_gather, first.source, first.rows, &(rk_gather_options){.out = target});
    } else {
        rk_tensor *stored = RKI_DO(s, rki_store_lazy, lazy);
        RKI_STEP(s, rki_copy(target, stored));
    }
    return rki_scope_close(s, RK_OK);
}

/* ---- Copying ---- */

bool rki_lazy_may_overlap(const rk_tensor *lazy, const rk_tensor *target) {
    if (!rki_is_deferred(lazy)) {
        const rk_tensor *second = rki_factor_of(lazy, 1).source;
        return rki_may_overlap(rki_factor_of(lazy, 0).source, target) || (second && rki_may_overlap(second, target));
    }
    for (rk_tensor *const *input = lazy->storage->members; *input; input++)
        if (rki_is_lazy(*input) ? rki_lazy_may_overlap(*input, target) : rki_may_overlap(*input, target))
            return true;
    return false;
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

/* Quantised rows have no columns. A block of rows with several axes is not a slab, so it may be copied whole, which a
 * span forbids and which addends would need each time. */
static bool can_view_columns(const rk_tensor *source, bool has_addends) {
    return !rki_codes_of(source) && (source->ndim <= 2 || !(source->storage->members || has_addends));
}

/* Copies what a write to `target` may change or, if that is NULL, the sources whose columns cannot be viewed. */
static rk_tensor *with_copies(rki_scope *scope, rk_tensor *tensor, const rk_tensor *target) {
    if (!tensor || scope->status || (target && rki_is_lazy(tensor) && !rki_lazy_may_overlap(tensor, target)))
        return tensor;
    if (!rki_is_lazy(tensor))
        return target && rki_may_overlap(tensor, target) ? rki_copy_without_repeats(scope, tensor, tensor->dtype)
                                                         : tensor;
    const rki_spec spec = rki_spec_of(tensor);
    if (rki_is_deferred(tensor)) {
        const rki_call original = rki_deferred_call(tensor);
        rki_call call = original;
        for (int i = 0; i < call.num_inputs; i++)
            rki_replace_input(scope, &original, &call, i, with_copies(scope, original.inputs[i], target));
        return rki_defer_call(scope, &spec, &call);
    }
    const bool has_addends = rki_is_added(tensor);
    /* A GPU might copy a row for each addend, which would take more memory than their sums. */
    if (has_addends && rki_is_gpu(tensor->backend) &&
        (target || !can_view_columns(rki_factor_of(tensor, 0).source, true)))
        return compute(scope, tensor, NULL);
    rki_factor factors[] = {rki_factor_of(tensor, 0), rki_factor_of(tensor, 1)};
    for (int i = 0; i < 2 && factors[i].source; i++)
        if (target ? rki_may_overlap(factors[i].source, target) : !can_view_columns(factors[i].source, has_addends))
            factors[i] = copy_factor(scope, factors[i], has_addends);
    return rki_new_lazy(scope, &spec, factors[0], factors[1]);
}

rk_tensor *rki_prepare_columns(rki_scope *scope, rk_tensor *lazy) {
    return with_copies(scope, lazy, NULL);
}

rk_status rki_detach_lazy(rk_tensor *lazy, const rk_tensor *target, rk_tensor **result) {
    rki_scope scope;
    rki_scope_open(&scope);
    rki_scope_check(&scope, rki_begin_mapped_access("gather", &lazy, 1));
    rk_tensor *detached = with_copies(&scope, lazy, target);
    rki_scope_check(&scope, rki_end_mapped_access("gather", &lazy, 1, RK_OK));
    return rki_scope_return(&scope, detached, result);
}

/* ---- Scaled rows ---- */

bool rki_as_scaled_rows(rki_scope *scope, rk_tensor *tensor, int leading, bool may_have_heads, rki_scaled_rows *terms) {
    const rki_product_spec product = {.spec = rki_spec_of(tensor), .leading = leading};
    if (!rki_is_lazy(tensor))
        return rki_scale_rows(scope, (rki_factor){.source = tensor}, NULL, &product, false, terms);
    /* No kernel scales rows of integers. */
    if (rki_is_deferred(tensor) || !(rki_is_float(rki_factor_of(tensor, 0).source->dtype) || rki_is_picked(tensor)))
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
