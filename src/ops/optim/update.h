/* The optimizer update. One op serves all of a step's parameters, so that it can check them all before it writes. */
#pragma once

#include "ops/index/ids.h"
#include "ops/optim/rule.h"

/* The inputs for each parameter, which follow the scalars. A dense gradient has only values. */
enum {
    RKI_PARAM,
    RKI_FIRST_STATE,
    RKI_GRAD_INDICES = RKI_FIRST_STATE + RKI_MAX_STATES,
    RKI_GRAD_VALUES,
    RKI_GRAD_META,
    RKI_GRAD_LIVE_COUNT,
    RKI_GRAD_PROMISE, /* any tensor if the caller promises that the indices are distinct, and otherwise NULL */
    RKI_PER_PARAM
};

/* "Backward and update" has three more. The op sums a parameter's gradient as rki_sum_by_id would, by its groups or
 * else by its indices, and applies each sum at once, so that the gradient is never stored. The weights have no heads.
 */
enum { RKI_GRAD_GROUPS = RKI_PER_PARAM, RKI_GRAD_LABELS, RKI_GRAD_WEIGHTS, RKI_PER_FUSED_PARAM };

extern const rki_op rki_backward_and_update_op;

unsigned rki_update_input_flags(const void *attrs, int input);
rk_status rki_check_update(const rki_call *call, rki_spec *specs);
rk_status rki_run_update(rki_scope *scope, const rki_call *call, rk_tensor *const *results);

/* The last two arguments of rk_update_groups_if. */
typedef struct rki_consent {
    bool (*agrees)(void *context);
    void *context;
} rki_consent;

/* Runs checked calls as one step: every parameter's update is planned before any is carried out. `consent` may be
 * NULL. */
rk_status rki_run_updates(rki_scope *scope, const rki_call *calls, int num_calls, const rki_consent *consent);

/* The op's descriptor. Each rule has a copy, so that graphs show the rule's name. */
#define RKI_UPDATE_OP(op_name)                                                                                         \
    {.name = (op_name),                                                                                                \
     .attrs_bytes = sizeof(rki_update_attrs),                                                                          \
     .flags = RKI_ANY_DEVICES,                                                                                         \
     .role = RKI_UPDATES,                                                                                              \
     .input_flags = rki_update_input_flags,                                                                            \
     .count_results = rki_no_results,                                                                                  \
     .check = rki_check_update,                                                                                        \
     .run = rki_run_update}
