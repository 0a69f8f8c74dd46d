/* Runs reductions over the axes that the bits of a mask name, for the ops in broadcast.c and reduce.c.
 *
 * The order of a sum depends on the shape alone. If the reduced axes are adjacent and a longer axis follows them, it is
 * that of sums by id. Otherwise they are moved to the end, and it is reduce_flat's. Axes of length 1 do not count. */
#pragma once

#include "dispatch/scope.h"
#include "rowkit/dense.h"

rk_status rki_reduce_axes(rki_scope *scope, rk_reduce_op op, rk_tensor *x, unsigned mask, rk_tensor *result);

/* Fills `dx` with the gradient of a maximum or a minimum: `dout` at each element that won, and zero at the others. */
rk_status rki_route_to_extremes(rki_scope *scope, rk_reduce_op op, rk_tensor *x, unsigned mask, rk_tensor *dout,
                                rk_tensor *dx);
