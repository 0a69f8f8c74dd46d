#include "ops/optim/held_updates.h"

#include "core/pieces.h"
#include "ops/optim/rule.h"

static int count_groups(const rki_call *call) {
    return ((const rki_update_attrs *)call->attrs)->num_groups;
}

rk_status rki_hold_update(const rki_call *call) {
    rki_held_updates *held = call->held;
    if (!held->calls && !(held->calls = rki_take_piece((size_t)count_groups(call) * sizeof(rki_call))))
        return RKI_OUT_OF_MEMORY();
    rk_tensor **inputs = rki_take_piece((size_t)call->num_inputs * sizeof(rk_tensor *));
    if (!inputs)
        return RKI_OUT_OF_MEMORY();
    for (int i = 0; i < call->num_inputs; i++)
        inputs[i] = rk_tensor_retain(call->inputs[i]);
    held->calls[held->count++] =
        (rki_call){.op = call->op, .attrs = call->attrs, .inputs = inputs, .num_inputs = call->num_inputs};
    return RK_OK;
}

bool rki_holds_whole_step(const rki_held_updates *held) {
    return held->count > 0 && held->count == count_groups(held->calls);
}

void rki_drop_held_updates(rki_held_updates *held) {
    for (int at = 0; at < held->count; at++) {
        const rki_call *call = &held->calls[at];
        for (int i = 0; i < call->num_inputs; i++)
            rk_tensor_release(call->inputs[i]);
        rki_return_piece((void *)call->inputs);
    }
    rki_return_piece(held->calls);
    *held = (rki_held_updates){0};
}
