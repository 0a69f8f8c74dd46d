/* A graph has a node for each of a step's groups, so that its passes need to know only one form of update. In a replay
 * those nodes follow each other, and only check and hold their calls. The replay then applies them as one step. */
#pragma once

#include "dispatch/op.h"

/* The zero value is empty. The calls' inputs are references. */
struct rki_held_updates {
    rki_call *calls;
    int count;
};

/* Adds a call, whose attributes must last, to call->held. */
rk_status rki_hold_update(const rki_call *call);

/* Whether it holds every group of a step. */
bool rki_holds_whole_step(const rki_held_updates *held);

void rki_drop_held_updates(rki_held_updates *held);
