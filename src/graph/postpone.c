#include "graph/postpone.h"

#include "core/number.h"
#include "core/tuning.h"
#include "dispatch/unfilled.h"
#include "graph/lazy_calls.h"
#include "ops/index/lookup.h"
#include "ops/index/segment.h"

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

/* ---- Calls ---- */

/* A private copy of a factor, or NULL if it is too large beside the product. Repeats take no memory in it. */
static rk_tensor *copy_if_small(rki_scope *scope, rk_tensor *factor, const rk_tensor *product) {
    rk_tensor *distinct = rki_without_repeats(scope, factor, factor->ndim, factor->ndim);
    if (!distinct || distinct->size > product->size / LEAST_GROWTH || rki_is_unfilled(factor))
        return NULL;
    return rki_copy_without_repeats(scope, factor, factor->dtype);
}

/* A meta tensor for the result of a gather or a multiplication, if that is large floats on the host. */
static const rk_tensor *large_result(rki_scope *scope, const rki_call *call) {
    int64_t most = sizeof(double);
    if (call->out || rki_is_keyed(call->inputs[0]) || rki_is_gpu(call->inputs[0]->backend))
        return NULL;
    /* This bound on the size spares small calls a second check. */
    for (int i = 0; i < call->num_inputs; i++)
        most = __builtin_mul_overflow(most, call->inputs[i]->size, &most) ? INT64_MAX : most;
    const rk_tensor *meta = most < rki_tuning.fewest_postponed_bytes ? NULL : RKI_DO(scope, rki_apply_meta, call);
    const bool is_large =
        meta && meta->size > 0 && meta->size * rki_itemsize(meta->dtype) >= rki_tuning.fewest_postponed_bytes;
    return is_large && rki_is_float(meta->dtype) && meta->ndim >= 2 && !rki_is_gpu(meta->backend) ? meta : NULL;
}

/* These set the inputs for rki_try_lazily, and give false if the call is not one for it. */

static bool prepare_gather(rki_scope *scope, const rki_call *call, rk_tensor **inputs) {
    const rk_tensor *rows = large_result(scope, call);
    return rows && rki_picks_rows(call->attrs, inputs[0]->ndim) && (inputs[0] = copy_if_small(scope, inputs[0], rows));
}

static bool prepare_product(rki_scope *scope, const rki_postponed_list *list, const rki_call *call,
                            rk_tensor **inputs) {
    const rk_tensor *product = large_result(scope, call);
    if (!product || inputs[0]->dtype != product->dtype || inputs[1]->dtype != product->dtype)
        return false;
    for (int i = 0; i < 2; i++) {
        rk_tensor *lazy = lazy_of(list, inputs[i]);
        inputs[i] = lazy && rki_is_picked(lazy) ? lazy : copy_if_small(scope, inputs[i], product);
        if (!inputs[i])
            return false;
    }
    return true;
}

/* The input that an op could read as a lazy tensor, or -1. */
static int lazy_input(const rki_postponed_list *list, const rki_call *call) {
    if (call->op->role == RKI_LOOKS_UP_BACK)
        return RKI_LOOKUP_DOUT;
    switch (call->op->fusion) {
    case RKI_SUMS:
    case RKI_SUMS_LIKE: return 0;
    case RKI_SCATTERS: return rki_adds_rows(call->attrs, call->inputs[0]->ndim) ? 2 : -1;
    case RKI_REDUCES_SEGMENTS: {
        const rk_segment_mode mode = ((const rki_segment_attrs *)call->attrs)->mode;
        const rk_tensor *lazy = lazy_of(list, call->inputs[0]);
        return !call->out && (rki_is_linear(mode) || (rki_is_extreme(mode) && lazy && rki_is_picked(lazy))) ? 0 : -1;
    }
    default: return -1;
    }
}

static bool prepare(rki_scope *scope, const rki_postponed_list *list, const rki_call *call, rk_tensor **inputs) {
    if (call->op->fusion == RKI_GATHERS)
        return prepare_gather(scope, call, inputs);
    if (call->op->fusion == RKI_MULTIPLIES)
        return prepare_product(scope, list, call, inputs);
    if (call->op->fusion == RKI_ADDS)
        return !call->out && (inputs[0] = lazy_of(list, inputs[0])) && (inputs[1] = lazy_of(list, inputs[1]));
    const int input = lazy_input(list, call);
    if (input < 0 || !(inputs[input] = lazy_of(list, inputs[input])))
        return false;
    RKI_STEP(scope, rki_fill_operands(call, input));
    return true;
}

rk_status rki_try_postponing(rki_postponed_list *list, const rki_call *call, rk_tensor **results, bool *is_done) {
    rk_tensor *inputs[3] = {0};
    *is_done = false;
    if ((!call->op->fusion && call->op->role != RKI_LOOKS_UP_BACK) || call->num_inputs > RKI_COUNT(inputs))
        return RK_OK;
    for (int i = 0; i < call->num_inputs; i++)
        if (!(inputs[i] = call->inputs[i]) || rki_is_rows(inputs[i]))
            return RK_OK;
    if (call->op->fusion == RKI_SUMS_LIKE && rki_is_unfilled(inputs[0]) && RKI_SAME_SHAPE(inputs[0], inputs[1])) {
        *is_done = true;
        return rki_tensor_alias(inputs[0], results);
    }
    rki_call changed = *call;
    changed.inputs = inputs;
    rki_scope scope;
    rki_scope_open(&scope);
    if (prepare(&scope, list, call, inputs))
        RKI_STEP(&scope, rki_try_lazily(&changed, false, NULL, results, is_done));
    rk_tensor **last = &results[rki_count_results(call) - 1];
    if (*is_done && rki_is_lazy(*last)) {
        rk_tensor *unfilled = rk_tensor_retain(postpone(&scope, list, *last));
        rk_tensor_release(*last);
        *last = unfilled;
    }
    return rki_scope_close(&scope, RK_OK);
}
