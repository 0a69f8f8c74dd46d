/* What an update must check and lock if some of its parameters are keyed tables. */
#pragma once

#include "ops/optim/rule.h"

/* `written` is the parameter and then its states, `count` in all, of which the last may be NULL. */
rk_status rki_check_keyed_param(const char *name, int index, rk_tensor *const *written, int count);

/* Holds each keyed table for writing until the scope is closed, and refuses one that is listed twice. Gives whether
 * there are any. */
bool rki_hold_keyed_params(rki_scope *scope, const rki_call *calls, int num_calls);
