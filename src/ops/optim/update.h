/* What the two halves of the update op share: update.c handles its tensors, and update_factors.c its numbers. */
#ifndef ROWKIT_OPS_UPDATE_H
#define ROWKIT_OPS_UPDATE_H

#include "ops/index/ids.h"

/* The op's first inputs. All but the first may be NULL. */
enum {
    RKI_LR,
    RKI_STEP_COUNT,
    RKI_SEED,
    RKI_WEIGHT_DECAY,
    RKI_MOMENTUM,
    RKI_DAMPENING,
    RKI_EPS,
    RKI_BETA1,
    RKI_BETA2,
    RKI_L1,
    RKI_L2,
    RKI_LR_POWER,
    RKI_NUM_SCALARS
};

/* After them, these for each parameter. A dense gradient has its values alone. In place of indices, a graph may give
 * the groups, labels and weights of rki_sum_by_id, so that the sums never go to memory. */
enum {
    RKI_PARAM,
    RKI_FIRST_STATE,
    RKI_SECOND_STATE,
    RKI_GRAD_INDICES,
    RKI_GRAD_VALUES,
    RKI_GRAD_OUTLINE,
    RKI_GRAD_GROUPS,
    RKI_GRAD_LABELS,
    RKI_GRAD_WEIGHTS,
    RKI_PER_PARAM
};

typedef struct rki_update_attrs {
    rk_optimizer rule;
    bool is_decoupled, is_nesterov, is_rowwise, keeps_accumulator;
    rk_bounds bounds;
} rki_update_attrs;

/* Refuses scalars and options that are not the optimizer's, or of the wrong form. */
rk_status rki_check_update_options(const rki_call *call);

/* Reads the scalars, refuses bad values, and fills all of `update` but its states. */
rk_status rki_read_update_factors(const rki_call *call, rki_update *update);

/* Makes the step's key that of one parameter. */
uint64_t rki_mix_key(uint64_t key, uint64_t number);

#endif
