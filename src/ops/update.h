/* What the two halves of the update op share: update.c handles its tensors, and update_factors.c its numbers. */
#ifndef ROWKIT_OPS_UPDATE_H
#define ROWKIT_OPS_UPDATE_H

#include "ops/ids.h"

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
