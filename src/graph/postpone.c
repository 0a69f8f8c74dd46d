#include "graph/postpone.h"

#include "core/float_mode.h"
#include "core/number.h"
#include "core/tuning.h"
#include "dispatch/apply.h"
#include "dispatch/unfilled.h"
#include "graph/lazy_calls.h"
#include "graph/lazy_gradients.h"
#include "ops/index/lookup.h"
#include "ops/index/scatter_shares.h"
#include "ops/optim/clip.h"
#include "ops/optim/update.h"

#include <string.h>

/* A result is postponed only if each factor that must be copied has at most one element for this many of its own. */
#define LEAST_GROWTH 4

/* ---- The list ---- */

static bool is_abandoned(const rk_tensor *tensor) {
    return tensor->references == 1 && tensor->storage->references == 1;
}

/* Lets go of the tensors that are filled, or that nothing else can reach; or of all. */
static void prune(rki_postponed_list *list, bool drops_all) {
    int kept = 0;
    for (int i = 0; i < list->count; i++) {
        const rki_postponed item = list->items[i];
        if (!drops_all && rki_is_unfilled(item.tensor) && !is_abandoned(item.tensor)) {
            list->items[kept++] = item;
            continue;
        }
        rk_tensor_release(item.tensor);
        rk_tensor_release(item.lazy);
    }
    list->count = kept;
}

/* If memory runs out, the remaining tensors stay unfilled until something reads them. */
rk_status rki_finish_postponed(rki_postponed_list *list) {
    rk_status status = RK_OK;
    prune(list, false);
    for (int i = 0; i < list->count && status == RK_OK; i++)
        status = rki_fill(list->items[i].tensor);
    prune(list, true);
    RKI_FREE_ARRAY(*list);
    *list = (rki_postponed_list){0};
    return status;
}

/* Gives an unfilled tensor that stands for a lazy one. */
static rk_tensor *postpone(rki_scope *scope, rki_postponed_list *list, rk_tensor *lazy) {
    prune(list, false);
    rk_tensor *tensor = rki_temporary(scope, lazy, lazy->dtype);
    if (tensor && !RKI_PUSH(*list, (rki_postponed){.tensor = tensor, .lazy = lazy}))
        rki_scope_check(scope, RKI_OUT_OF_MEMORY());
    if (scope->status)
        return NULL;
    rki_leave_unfilled(rk_tensor_retain(tensor), rk_tensor_retain(lazy), rki_fill_from_lazy);
    return tensor;
}

/* The lazy tensor that an input stands for, if this recording has left it unfilled; and otherwise NULL. */
static rk_tensor *lazy_of(const rki_postponed_list *list, const rk_tensor *input) {
    for (int i = 0; rki_is_unfilled(input) && i < list->count; i++) {
        const rk_tensor *tensor = list->items[i].tensor;
        if (tensor->storage == input->storage && RKI_SAME_SHAPE(tensor, input))
            return list->items[i].lazy;
    }
    return NULL;
}

/* ---- Calls that give rows ---- */

/* Whether it is one of the ops that rki_try_lazily can leave lazy, in a form that treats each column on its own. */
static bool can_stay_lazy(const rki_call *call) {
    if (call->out)
        return false;
    switch (call->op->fusion) {
    case RKI_GATHERS: return rki_picks_rows(call->attrs, call->inputs[0]->ndim);
    case RKI_ROUTES: return rki_picks_rows(call->attrs, call->inputs[RKI_SHARES_DOUT]->ndim);
    case RKI_CONCATENATES: return *(const int64_t *)call->attrs == 0;
    case RKI_MULTIPLIES:
    case RKI_ADDS:
    case RKI_CONVERTS:
    case RKI_CLIPS: return true;
    default:
        return call->op->role == RKI_OWNS ||
               (call->op->role == RKI_LOOKS_UP_BACK && call->inputs[RKI_LOOKUP_TABLE]->ndim >= 2);
    }
}

/* Whether such a call can read an input as a lazy tensor. */
static bool gives_rows_from(const rki_call *call, int input) {
    return call->op->fusion == RKI_ROUTES ? input == RKI_SHARES_Y : rki_input_is(call, input, RKI_DIFFERENTIABLE);
}

/* At least the number of elements of the result. It spares small calls a second check. */
static int64_t bound_size(const rki_call *call) {
    rk_tensor *const *inputs = call->inputs;
    int64_t a = 0, b = 1, size;
    if (call->op->fusion == RKI_GATHERS) {
        a = rki_product(inputs[0]->shape, 1, inputs[0]->ndim);
        b = inputs[1]->size;
    } else if (call->op->fusion == RKI_MULTIPLIES) {
        a = inputs[0]->size;
        b = inputs[1]->size;
    } else {
        for (int i = 0; i < call->num_inputs; i++)
            a = inputs[i] && rki_input_is(call, i, RKI_DIFFERENTIABLE) ? rki_max(a, inputs[i]->size) : a;
        b = call->num_inputs;
    }
    return __builtin_mul_overflow(a, b, &size) ? INT64_MAX : size;
}

/* Describes the result if that is large rows on the host, and otherwise gives NULL. */
static const rk_tensor *large_result(rki_scope *scope, const rki_call *call) {
    if (bound_size(call) < rki_tuning.fewest_postponed_bytes / (int64_t)sizeof(double))
        return NULL;
    const rk_tensor *rows =
        call->op->role == RKI_LOOKS_UP_BACK ? call->inputs[RKI_LOOKUP_DOUT] : RKI_DO(scope, rki_apply_meta, call);
    const bool is_large = rows && rows->size > 0 && rows->ndim >= 2 &&
                          rows->size * rki_itemsize(rows->dtype) >= rki_tuning.fewest_postponed_bytes;
    return is_large && !rki_is_gpu(rows->backend) && rki_can_be_lazy(call->op, rows->dtype) ? rows : NULL;
}

/* Whether a copy of a stored input is worth the result's memory. Ids always are, and so are the rows that they pick. */
static bool is_worth_copying(rki_scope *scope, const rki_call *call, int input, const rk_tensor *result) {
    const rk_tensor *tensor = call->inputs[input];
    const bool is_table = input == 0 && (call->op->fusion == RKI_GATHERS || call->op->fusion == RKI_ROUTES);
    if (!tensor || is_table || !rki_input_is(call, input, RKI_DIFFERENTIABLE))
        return true;
    const rk_tensor *distinct = rki_without_repeats(scope, tensor, tensor->ndim, tensor->ndim);
    return distinct && distinct->size <= result->size / LEAST_GROWTH;
}

static bool is_worth_postponing(rki_scope *scope, const rki_call *call) {
    int num_deferred = 0;
    const rk_tensor *result = large_result(scope, call);
    if (!result)
        return false;
    for (int i = 0; i < call->num_inputs; i++) {
        if (!rki_is_lazy(call->inputs[i])) {
            if (!is_worth_copying(scope, call, i, result))
                return false;
            continue;
        }
        const int own = rki_count_deferred_calls(call->inputs[i]);
        num_deferred = call->op->fusion == RKI_CONCATENATES ? (int)rki_max(num_deferred, own) : num_deferred + own;
    }
    /* A gather can pick among lazy rows, but can neither decode nor convert them. */
    const bool picks_lazy_rows = call->op->fusion == RKI_GATHERS && rki_is_lazy(call->inputs[0]);
    if (picks_lazy_rows && (!rki_is_float(call->inputs[0]->dtype) || result->dtype != call->inputs[0]->dtype))
        return false;
    return num_deferred < RKI_MOST_DEFERRED_CALLS;
}

/* The program may change a stored input before the result is read, and rowkit need not see that. So the result gets
 * its own copy of what it needs. */
static rk_tensor *postpone_result(rki_scope *scope, rki_postponed_list *list, const rki_call *call, rk_tensor *lazy) {
    for (int i = 0; i < call->num_inputs; i++) {
        const rk_tensor *input = call->inputs[i];
        if (input && !rki_is_lazy(input) && !rki_is_keyed(input) && !rki_input_is(call, i, RKI_SHAPE_ONLY))
            lazy = rki_is_lazy(lazy) ? RKI_DO(scope, rki_detach_lazy, lazy, input) : lazy;
    }
    return rki_is_lazy(lazy) ? postpone(scope, list, lazy) : lazy;
}

/* ---- Calls that reduce rows ---- */

/* The input that it could read as a lazy tensor, or -1. */
static int reduced_input(const rki_call *call) {
    switch (call->op->fusion) {
    case RKI_SUMS:
    case RKI_SUMS_LIKE:
    case RKI_REDUCES_SEGMENTS: return call->out ? -1 : 0;
    case RKI_SCATTERS: return rki_adds_rows(call->attrs, call->inputs[0]->ndim) ? 2 : -1;
    case RKI_FINDS_NORM: return call->inputs[RKI_NORM_INDICES] ? RKI_NORM_VALUES : -1;
    default: return -1;
    }
}

rki_call rki_spare_postponed_gradients(rki_scope *scope, const rki_postponed_list *list, const rki_call *call) {
    const int num_params = rki_count_params(call->attrs, call->num_inputs);
    if (list->count == 0 || call->op == &rki_backward_and_update_op)
        return *call;
    rki_update_attrs *attrs = rki_scratch(scope, sizeof *attrs);
    if (!attrs)
        return *call;
    *attrs = *(const rki_update_attrs *)call->attrs;
    attrs->inputs_per_param = RKI_PER_FUSED_PARAM;
    rki_call fused = {.op = &rki_backward_and_update_op,
                      .attrs = attrs,
                      .num_inputs = rki_first_input_of_param(attrs, num_params),
                      .held = call->held};
    rk_tensor **inputs = rki_tensor_list(scope, fused.num_inputs);
    if (!inputs)
        return *call;
    memset(inputs, 0, (size_t)fused.num_inputs * sizeof(rk_tensor *));
    fused.inputs = memcpy(inputs, call->inputs, RKI_NUM_SCALARS * sizeof(rk_tensor *));
    bool has_lazy = false;
    for (int param = 0; param < num_params; param++) {
        rk_tensor **own =
            memcpy(inputs + rki_first_input_of_param(attrs, param),
                   call->inputs + rki_first_input_of_param(call->attrs, param), RKI_PER_PARAM * sizeof(rk_tensor *));
        rk_tensor *lazy = own[RKI_GRAD_META] ? lazy_of(list, own[RKI_GRAD_VALUES]) : NULL;
        if (!lazy)
            continue;
        own[RKI_GRAD_VALUES] = lazy;
        has_lazy = true;
    }
    if (!has_lazy)
        return *call;
    /* The fused op takes more dtypes than the plain one. */
    RKI_STEP(scope, rki_check_input_kinds(call));
    RKI_STEP(scope, rki_check_update(call, NULL));
    RKI_STEP(scope, rki_fill_operands(&fused));
    const rki_float_mode mode = rki_enter_ieee();
    if (!scope->status)
        fused = rki_with_gradient_terms(scope, &fused);
    rki_leave_ieee(mode);
    return fused;
}

static rk_status try_update(const rki_postponed_list *list, const rki_call *call, bool *is_done) {
    rki_scope scope;
    rki_scope_open(&scope);
    const rki_call changed = rki_spare_postponed_gradients(&scope, list, call);
    *is_done = changed.op != call->op;
    if (*is_done)
        RKI_STEP(&scope, rki_apply(&changed, NULL));
    return rki_scope_close(&scope, RK_OK);
}

/* ---- Any call ---- */

rk_status rki_try_postponing(rki_postponed_list *list, const rki_call *call, rk_tensor **results, bool *is_done) {
    const rki_op *op = call->op;
    *is_done = false;
    if (op->role == RKI_UPDATES)
        return try_update(list, call, is_done);
    if (!op->fusion && op->role != RKI_OWNS && op->role != RKI_LOOKS_UP_BACK)
        return RK_OK;
    RKI_TRY(rki_check_input_kinds(call));
    if (op->fusion == RKI_SUMS_LIKE && rki_is_unfilled(call->inputs[0]) &&
        RKI_SAME_SHAPE(call->inputs[0], call->inputs[1])) {
        *is_done = true;
        return rki_tensor_alias(call->inputs[0], results);
    }
    const bool gives_rows = can_stay_lazy(call);
    const int reduced = reduced_input(call);
    if (!gives_rows && (reduced < 0 || !lazy_of(list, call->inputs[reduced])))
        return RK_OK;
    rki_call changed = *call;
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    for (int i = 0; i < call->num_inputs; i++) {
        rk_tensor *lazy = lazy_of(list, call->inputs[i]);
        if (lazy && (gives_rows ? gives_rows_from(call, i) : i == reduced))
            rki_replace_input(s, call, &changed, i, lazy);
    }
    if (!gives_rows || is_worth_postponing(s, &changed)) {
        RKI_STEP(s, rki_fill_operands(&changed));
        RKI_STEP(s, rki_try_lazily(&changed, gives_rows, NULL, results, is_done));
    }
    rk_tensor **last = &results[rki_count_results(call) - 1];
    if (*is_done && rki_is_lazy(*last)) {
        rk_tensor *unfilled = rk_tensor_retain(postpone_result(s, list, &changed, *last));
        rk_tensor_release(*last);
        *last = unfilled;
    }
    return rki_scope_close(s, RK_OK);
}
