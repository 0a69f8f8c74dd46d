/* The gradient of a scatter or of segment_reduce, where the terms for one place are not simply summed. */
#pragma once

#include "dispatch/op.h"

/* The inputs of the op. Its attributes begin with an rki_indexing. */
enum { RKI_SHARES_DOUT, RKI_SHARES_IDS, RKI_SHARES_Y, RKI_SHARES_X };

/* Gives the gradient for `y`, or for `x` if `is_for_x`. `x` is NULL if its values took no part in the reduction. */
rk_tensor *rki_scatter_shares(rki_scope *scope, const rki_indexing *indexing, rki_reduction reduction, rk_tensor *dout,
                              rk_tensor *ids, rk_tensor *y, rk_tensor *x, bool is_for_x);
