/* An op's gradient rule as an op of its own, for a caller that keeps no tape. */
#pragma once

#include "dispatch/op.h"

/* The dense gradient for one input of `forward`, a call with one result whose attributes begin with an rki_indexing.
 * The call is checked, but is run only if its rule saves the result. */
rk_status rki_apply_backward(const rki_call *forward, int input, rk_tensor *dout, rk_tensor **result);
