/* Laziness for the call that is being recorded, which would otherwise need many times the memory of its replays.
 *
 * No plan says yet who will read a result. So large picked rows and their products get memory that is left untouched,
 * and private copies of their much smaller factors. A sum works from those, and any other reader fills the memory. */
#pragma once

#include "dispatch/op.h"

typedef struct rki_postponed {
    rk_tensor *tensor, *lazy; /* both are retained */
} rki_postponed;

typedef RKI_ARRAY(rki_postponed) rki_postponed_list;

/* As rki_observer.try_call. */
rk_status rki_try_postponing(rki_postponed_list *list, const rki_call *call, rk_tensor **results, bool *is_done);

/* Fills the tensors that the program still holds, and empties the list. */
rk_status rki_finish_postponed(rki_postponed_list *list);
