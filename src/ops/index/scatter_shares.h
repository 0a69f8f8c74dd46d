/* The gradient of a scatter, where the terms for one place are not simply summed. */
#pragma once

#include "dispatch/op.h"

/* The inputs of the op. Its attributes begin with an rki_indexing. */
enum { RKI_SHARES_DOUT, RKI_SHARES_IDS, RKI_SHARES_Y, RKI_SHARES_X };

/* The op's work, for the `make` of a call that has its first three inputs. */
rk_tensor *rki_route(rki_scope *scope, const rki_call *call, rki_reduction reduction, rk_tensor *x, bool is_for_x);

/* Gives the gradient for `y`, or for `x` if `is_for_x`. `x` is NULL if its values took no part in the reduction. */
rk_tensor *rki_scatter_shares(rki_scope *scope, const rki_indexing *indexing, rki_reduction reduction, rk_tensor *dout,
                              rk_tensor *ids, rk_tensor *y, rk_tensor *x, bool is_for_x);
