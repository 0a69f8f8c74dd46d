/* gather_dot, which also serves the gradients of a bag's weights and of an aggregation's. */
#pragma once

#include "dispatch/scope.h"
#include "rowkit/index.h"

/* The op itself, for float tables of one accumulator type and one shape of row.
 * It sums over the last axis if `keeps_heads`, and otherwise over all the axes of a row. */
rk_tensor *rki_gather_dot(rki_scope *scope, rk_bounds bounds, rk_tensor *a, rk_tensor *a_ids, rk_tensor *b,
                          rk_tensor *b_ids, bool keeps_heads);
