/* Broadcasting, and the sum that undoes it. Each is the other's gradient, so they share a file. */
#pragma once

#include "dispatch/op.h"

rk_tensor *rki_broadcast_like(rki_scope *scope, rk_tensor *x, rk_tensor *like);

/* Sums `x` over the axes along which `like` would be broadcast to x's shape. */
rk_tensor *rki_sum_like(rki_scope *scope, rk_tensor *x, rk_tensor *like);

/* The gradient rule of an op that only broadcasts an input. */
rk_tensor *rki_broadcast_gradient(rki_scope *scope, const rki_backward *backward, int input);

/* The mask of the axes that broadcasting `part` to `whole` adds or stretches. */
unsigned rki_broadcast_axes(const rki_spec *part, const rki_spec *whole);
