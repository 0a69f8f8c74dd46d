/* What an update must check and lock if some of its parameters are keyed tables. */
#pragma once

#include "ops/keyed/locks.h"
#include "ops/optim/rule.h"

/* `written` is the parameter and then its states, `count` in all, of which the last may be NULL. */
rk_status rki_check_keyed_param(const char *name, int index, rk_tensor *const *written, int count);

/* Lists the keyed tables among the parameters, in the scope's memory, and refuses one that is listed twice. */
rki_written_tables rki_list_keyed_params(rki_scope *scope, const rki_call *calls, int num_calls);
