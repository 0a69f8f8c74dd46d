/* The gradient of a segment's terms, for the modes that are not linear. */
#pragma once

#include "graph/lazy.h"

/* Takes a checked call of the op in rki_segment_gradient, whose `y` is lazy and has rows, and gives its result as a
 * deferred call. That reads a summary of each segment, so any of its rows can be computed without the rest of the
 * segment. */
rk_tensor *rki_lazy_shares(rki_scope *scope, const rki_call *call, const rki_spec *spec);
