/* The ops sum, mean, max, min and argmax, and softmax and log_softmax, which are made of them. */
#pragma once

#include "dispatch/op.h"
#include "dispatch/scope.h"

bool rki_is_mean(const rki_op *op);

/* Sums over the axes that the bits of `mask` name. */
rk_tensor *rki_sum_axes(rki_scope *scope, rk_tensor *x, unsigned mask);
