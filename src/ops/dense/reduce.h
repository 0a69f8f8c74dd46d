/* The ops sum, mean, max and argmax, and log_softmax, which is made of them. */
#ifndef ROWKIT_OPS_DENSE_REDUCE_H
#define ROWKIT_OPS_DENSE_REDUCE_H

#include "dispatch/scope.h"

/* Sums over the axes that the bits of `mask` name. */
rk_tensor *rki_sum_axes(rki_scope *scope, rk_tensor *x, unsigned mask);

#endif
