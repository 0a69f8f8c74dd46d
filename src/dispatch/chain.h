/* Chains: element-wise calls, and perhaps a sum after them, that run as one kernel and store only the last result. */
#pragma once

#include "dispatch/op.h"

/* A call that has been checked. Its inputs are tensors with elements, or the meta results of the calls before it. */
typedef struct rki_chained_call {
    rki_linking linking;
    int num_inputs;
    rk_tensor *inputs[RKI_MAX_OPERANDS - 1];
    const rk_tensor *meta;
} rki_chained_call;

/* Sets the last call's result, or sets NULL if these sizes or a mapped input need the calls to be run one by one. */
rk_status rki_try_chain(const rki_chained_call *calls, int count, rk_tensor **result);
