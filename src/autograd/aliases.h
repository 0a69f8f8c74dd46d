/* Finds handles that a tape never saw made, but that share elements with one of its variables. The variables that may
 * have such aliases are kept in the order of their addresses, so a search does not grow with their number. */
#ifndef ROWKIT_AUTOGRAD_ALIASES_H
#define ROWKIT_AUTOGRAD_ALIASES_H

#include "autograd/tape.h"

/* The tape must hold a reference to `tensor`, and sort its regions before the next search. */
void rki_add_region(rk_tape *tape, const rk_tensor *tensor);

/* Whether `tensor` is an alias of one of the regions. */
bool rki_is_unseen_alias(const rk_tape *tape, const rk_tensor *tensor);

#endif
