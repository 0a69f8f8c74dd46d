/* The optimizer update. One op serves all of a step's parameters, so that it can check them all before it writes. */
#ifndef ROWKIT_OPS_OPTIM_UPDATE_H
#define ROWKIT_OPS_OPTIM_UPDATE_H

#include "ops/index/ids.h"
#include "ops/optim/rule.h"

/* The inputs for each parameter, which follow the scalars. A dense gradient has only values. In place of a row
 * tensor's indices, a graph may give the groups, labels and weights of rki_sum_by_id, so that no sum is stored. */
enum {
    RKI_PARAM,
    RKI_FIRST_STATE,
    RKI_GRAD_INDICES = RKI_FIRST_STATE + RKI_MAX_STATES,
    RKI_GRAD_VALUES,
    RKI_GRAD_OUTLINE,
    RKI_GRAD_GROUPS,
    RKI_GRAD_LABELS,
    RKI_GRAD_WEIGHTS,
    RKI_PER_PARAM
};

rk_status rki_check_update(const rki_call *call, rki_spec *spec);
rk_status rki_run_update(rki_scope *scope, const rki_call *call, rk_tensor *result);
bool rki_update_takes_padding(const rki_call *call, int input);

/* The op's descriptor. Each rule has a copy, so that errors and graphs show the rule's name. */
#define RKI_UPDATE_OP(rule_name)                                                                                       \
    {.name = (rule_name),                                                                                              \
     .attrs_bytes = sizeof(rki_update_attrs),                                                                          \
     .flags = RKI_NO_RESULT | RKI_ANY_DEVICES,                                                                         \
     .optional = ~RKI_INPUT(RKI_LR),                                                                                   \
     .check = rki_check_update,                                                                                        \
     .run = rki_run_update,                                                                                            \
     .takes_padding = rki_update_takes_padding,                                                                        \
     .traits.role = RKI_UPDATES}

#endif
