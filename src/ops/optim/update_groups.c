#include "ops/optim/update_groups.h"

#include "core/pieces.h"
#include "dispatch/apply.h"

#include <string.h>

/* The op's inputs are those of all these calls. Nothing may keep it, since the calls are not static. */
typedef struct call_list {
    const rki_call *calls;
    int count;
    const rki_consent *consent;
} call_list;

static rk_status check_all(const rki_call *call, rki_spec *specs) {
    const call_list *list = call->attrs;
    for (int at = 0; at < list->count; at++) {
        RKI_TRY(rki_check_input_kinds(&list->calls[at]));
        RKI_TRY(rki_check_update(&list->calls[at], specs));
    }
    return RK_OK;
}

static rk_status run_all(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    (void)results;
    const call_list *list = call->attrs;
    return rki_run_updates(scope, list->calls, list->count, list->consent);
}

static rk_status apply_as_one_op(const rki_call *calls, int count, const rki_consent *consent) {
    static const rki_op op = {.name = "update",
                              .attrs_bytes = sizeof(call_list),
                              .flags = RKI_ANY_DEVICES,
                              .every_input = RKI_OPTIONAL | RKI_KEYED | RKI_WRITTEN,
                              .count_results = rki_no_results,
                              .check = check_all,
                              .run = run_all};
    int64_t num_inputs = 0;
    for (int at = 0; at < count; at++)
        num_inputs += calls[at].num_inputs;
    if (num_inputs > INT32_MAX / 2)
        return RKI_FAIL(RK_ERROR_VALUE, "update: the groups have too many parameters");
    rk_tensor **inputs = rki_take_piece(((size_t)num_inputs + 1) * sizeof(rk_tensor *));
    if (!inputs)
        return RKI_OUT_OF_MEMORY();
    for (int at = 0, first = 0; at < count; first += calls[at++].num_inputs)
        memcpy(inputs + first, calls[at].inputs, (size_t)calls[at].num_inputs * sizeof(rk_tensor *));
    const rki_call call = {
        .op = &op, .attrs = &(call_list){calls, count, consent}, .inputs = inputs, .num_inputs = (int)num_inputs};
    const rk_status status = rki_apply(&call, NULL);
    rki_return_piece((void *)inputs);
    return status;
}

/* A shared count would gain 1 for each group. */
static rk_status check_counts_differ(const rki_call *calls, int count) {
    for (int at = 1; at < count; at++) {
        const rk_tensor *own = calls[at].inputs[RKI_STEP_COUNT];
        for (int earlier = 0; own && own->data && earlier < at; earlier++) {
            const rk_tensor *other = calls[earlier].inputs[RKI_STEP_COUNT];
            if (other && other->data == own->data)
                return RKI_FAIL(RK_ERROR_VALUE, "update: groups %d and %d share a step; give each its own", earlier,
                                at);
        }
    }
    return RK_OK;
}

rk_status rki_apply_updates_unobserved(const rki_call *calls, int count, const rki_consent *consent) {
    rki_observer *observers = rki_observers;
    rki_observers = NULL;
    rk_status status = check_counts_differ(calls, count);
    if (status == RK_OK)
        status = apply_as_one_op(calls, count, consent);
    rki_observers = observers;
    if (status != RK_OK)
        rki_notify(RKI_OP_FAILED, NULL);
    return status;
}

static rk_status apply_rewritten(const rki_call *calls, int count) {
    rki_observer *observers = rki_observers, *rewriter = observers;
    while (rewriter && !rewriter->rewrite_update)
        rewriter = rewriter->next;
    if (!rewriter)
        return rki_apply_updates_unobserved(calls, count, NULL);
    rki_scope scope;
    rki_scope_open(&scope);
    rki_call *rewritten = rki_scratch(&scope, (size_t)count * sizeof *rewritten);
    rki_observers = NULL;
    for (int at = 0; at < count && !scope.status; at++)
        rewritten[at] = rewriter->rewrite_update(rewriter, &scope, &calls[at]);
    rki_observers = observers;
    if (scope.status)
        rki_notify(RKI_OP_FAILED, NULL);
    RKI_STEP(&scope, rki_apply_updates_unobserved(rewritten, count, NULL));
    return rki_scope_close(&scope, RK_OK);
}

rk_status rki_apply_updates(const rki_call *calls, int count) {
    RKI_TRY(apply_rewritten(calls, count));
    for (int at = 0; at < count; at++)
        for (rki_observer *observer = rki_observers; observer; observer = observer->next)
            if (observer->on_call)
                observer->on_call(observer, &calls[at], NULL, 0);
    return RK_OK;
}
