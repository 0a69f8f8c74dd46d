/* Refusals of tensor arguments, for any op. `name` is the op's, and `role` is what a message calls the argument. */
#ifndef ROWKIT_DISPATCH_ARGUMENTS_H
#define ROWKIT_DISPATCH_ARGUMENTS_H

#include "core/tensor.h"

/* rki_apply makes these checks itself. They are for functions that look at an argument before any op does. */
rk_status rki_require(const char *name, const rk_tensor *tensor);
rk_status rki_require_dense(const char *name, const rk_tensor *tensor);
rk_status rki_require_all(const char *name, const char *role, rk_tensor *const *tensors, int count);

/* These two allow NULL. */
rk_status rki_check_0d(const char *name, const char *role, const rk_tensor *tensor);
rk_status rki_check_seed(const char *name, const rk_tensor *seed);

#endif
