#include "graph/lazy_gradients.h"

#include "dispatch/apply.h"
#include "graph/blocks.h"
#include "ops/optim/update.h"

/* Describes the lazy gradient among a parameter's inputs of an update. */
static rki_term_rows gradient_of(rki_scope *scope, const rki_call *call, rk_tensor *const *own) {
    rk_tensor *values = own[RKI_GRAD_VALUES];
    rki_term_rows rows = {
        .indices = own[RKI_GRAD_INDICES], .meta = own[RKI_GRAD_META], .live_count = own[RKI_GRAD_LIVE_COUNT]};
    const bool is_clipped = rows.indices && rki_is_deferred(values) && rki_deferred_op(values)->fusion == RKI_CLIPS;
    rk_tensor *unclipped = is_clipped ? rki_deferred_input(values, 0) : values;
    rk_tensor *factor = is_clipped ? rki_deferred_input(values, 1) : NULL;
    if (rki_as_scaled_rows(scope, unclipped, values->ndim - rows.meta->ndim + 1, false, &rows.terms) &&
        (!factor || rki_clip_rows(scope, &rows, factor)))
        return rows;
    if (rows.meta->ndim < 2) {
        rows.terms = (rki_scaled_rows){.source = RKI_DO(scope, rki_store_lazy, values)};
        return rows;
    }
    const rk_bounds bounds = ((const rki_update_attrs *)call->attrs)->bounds;
    const rk_tensor *groups =
        rows.indices ? rki_group_indices(scope, rki_rule_name(call), bounds, &rows) : own[RKI_GRAD_GROUPS];
    /* Clipping rounds each 16-bit value before the sum, which a factor within the sum would not. */
    if (rki_is_half(values->dtype))
        return rki_coalesce_in_blocks(scope, values, NULL, groups, rows.meta);
    return rki_coalesce_in_blocks(scope, unclipped, factor, groups, rows.meta);
}

rki_call rki_with_gradient_terms(rki_scope *scope, const rki_call *call) {
    rki_call changed = *call;
    for (int param = 0; param < rki_count_params(call->attrs, call->num_inputs); param++) {
        const int first = rki_first_input_of_param(call->attrs, param);
        if (!rki_is_lazy(call->inputs[first + RKI_GRAD_VALUES]))
            continue;
        const rki_term_rows rows = gradient_of(scope, call, call->inputs + first);
        rki_replace_input(scope, call, &changed, first + RKI_GRAD_INDICES, rows.indices);
        rki_replace_input(scope, call, &changed, first + RKI_GRAD_LIVE_COUNT, rows.live_count);
        rki_replace_input(scope, call, &changed, first + RKI_GRAD_VALUES, rows.terms.source);
        rki_replace_input(scope, call, &changed, first + RKI_GRAD_LABELS, rows.terms.labels);
        rki_replace_input(scope, call, &changed, first + RKI_GRAD_WEIGHTS, rows.terms.weights);
    }
    return changed;
}
