/* The constructors: empty, filled and random tensors. */
#ifndef ROWKIT_OPS_DENSE_CREATE_H
#define ROWKIT_OPS_DENSE_CREATE_H

#include "dispatch/scope.h"

static inline rk_tensor *rki_zeros_like(rki_scope *scope, rk_tensor *like, rk_dtype dtype) {
    return RKI_DO(scope, rk_full_like, like, NULL, dtype);
}

#endif
