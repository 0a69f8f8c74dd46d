#include "ops/optim/update_groups.h"

#include "dispatch/apply.h"
#include "ops/optim/update.h"

#include <stdlib.h>
#include <string.h>

/* The op's inputs are those of all these calls. Nothing may keep it, since the calls are not static. */
typedef struct call_list {
    const rki_call *calls;
    int count;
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
    return rki_run_updates(scope, list->calls, list->count);
}

static rk_status apply_unobserved(const rki_call *calls, int count) {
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
    rk_tensor **inputs = calloc((size_t)num_inputs + 1, sizeof(rk_tensor *));
    if (!inputs)
        return RKI_OUT_OF_MEMORY();
    for (int at = 0, first = 0; at < count; first += calls[at++].num_inputs)
        memcpy(inputs + first, calls[at].inputs, (size_t)calls[at].num_inputs * sizeof(rk_tensor *));
    const rki_call call = {
        .op = &op, .attrs = &(call_list){calls, count}, .inputs = inputs, .num_inputs = (int)num_inputs};
    const rk_status status = rki_apply(&call, NULL);
    free(inputs);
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

rk_status rki_apply_updates(const rki_call *calls, int count) {
    RKI_TRY(check_counts_differ(calls, count));
    if (!rki_observers)
        return apply_unobserved(calls, count);
    for (int at = 0; at < count; at++)
        RKI_TRY(rki_apply(&calls[at], NULL));
    return RK_OK;
}
