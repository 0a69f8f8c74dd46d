/* The descriptor of an optimizer rule, and the checking and reading of an update's scalars by that descriptor. */
#pragma once

#include "dispatch/op.h"

/* An update's first inputs, which are 0-d tensors. All but the learning rate may be NULL. */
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
    RKI_ROW_START,
    RKI_NUM_SCALARS
};

/* The values that a rule accepts for a scalar. A divisor is positive even when it is rounded to float32. */
typedef enum rki_range { RKI_NOT_TAKEN, RKI_NOT_NEGATIVE, RKI_DIVISOR, RKI_BELOW_ONE, RKI_NOT_POSITIVE } rki_range;

typedef struct rki_rule_options {
    bool nesterov, rowwise, keep_accumulator;
} rki_rule_options;

typedef struct rki_rule {
    rki_op op; /* the update op, under the rule's name */
    struct {
        rki_range range;
        double by_default;
    } scalars[RKI_NUM_SCALARS]; /* every rule takes the step, the seed and row_start, which are not listed */
    rki_rule_options options;   /* those that it takes */
    int num_states;             /* at most RKI_MAX_STATES */
    /* True if a call with these options has no states after all. May be NULL. */
    bool (*is_stateless)(const rk_update_options *options);
    /* Sets the factors that are not just one of the scalars. `step` counts from 1, and is 0 if the caller does not
     * count steps. May be NULL. */
    void (*set_factors)(const double *scalars, uint64_t step, rki_update *update);
} rki_rule;

typedef struct rki_update_attrs {
    const rki_rule *rule;
    rk_optimizer formula; /* the rule's case in core/update_math.h */
    rki_rule_options options;
    bool is_decoupled;
    rk_bounds bounds;
    int inputs_per_param;
    int num_groups; /* in its step, if that has several; and otherwise 0 */
} rki_update_attrs;

/* Where the inputs for parameter `index` begin. */
static inline int rki_first_input_of_param(const rki_update_attrs *attrs, int index) {
    return RKI_NUM_SCALARS + index * attrs->inputs_per_param;
}

static inline int rki_count_params(const rki_update_attrs *attrs, int num_inputs) {
    return (num_inputs - RKI_NUM_SCALARS) / attrs->inputs_per_param;
}

/* For messages. */
static inline const char *rki_rule_name(const rki_call *call) {
    return ((const rki_update_attrs *)call->attrs)->rule->op.name;
}

/* Refuses scalars and options that the rule does not take, or that have the wrong form. */
rk_status rki_check_update_options(const rki_call *call);

/* Reads the scalars, refuses bad values, and fills in the parts of `update` that all parameters share. */
rk_status rki_read_update_factors(const rki_call *call, rki_update *update);

/* Derives a key for stochastic rounding from another key and a number, such as a parameter's index. */
uint64_t rki_mix_key(uint64_t key, uint64_t number);
