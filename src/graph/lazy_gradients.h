/* How an update reads gradients whose values are lazy. */
#pragma once

#include "graph/lazy.h"

/* Takes a call of "backward and update". In the result each lazy gradient is a source with labels and weights, or else
 * has been summed into a row for each distinct index. The scope holds what the result refers to. */
rki_call rki_with_gradient_terms(rki_scope *scope, const rki_call *call);
