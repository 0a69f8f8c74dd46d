/* Laziness for the call that is being recorded, which would otherwise need many times the memory of its replays.
 *
 * No plan says yet who will read a result. So large picked rows, and what a replay could leave lazy of them, get memory
 * that is left untouched, and private copies of their factors. A reduction or an update works from those, and any other
 * reader fills the memory. */
#pragma once

#include "dispatch/op.h"

typedef struct rki_postponed {
    rk_tensor *tensor, *lazy; /* both are retained */
} rki_postponed;

typedef RKI_ARRAY(rki_postponed) rki_postponed_list;

/* As rki_observer.try_call. */
rk_status rki_try_postponing(rki_postponed_list *list, const rki_call *call, rk_tensor **results, bool *is_done);

/* As rki_observer.rewrite_update. */
rki_call rki_spare_postponed_gradients(rki_scope *scope, const rki_postponed_list *list, const rki_call *call);

/* Fills the tensors that the program still holds, and empties the list. */
rk_status rki_finish_postponed(rki_postponed_list *list);
