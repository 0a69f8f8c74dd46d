/* Checks of tensor arguments, for any op. `name` is the op's, and `role` is what a message calls the argument. */
#pragma once

#include "core/tensor.h"

/* rki_apply makes these checks itself. They are for functions that look at an argument before any op does. */
rk_status rki_require_result(const char *name, const void *result);
rk_status rki_require(const char *name, const rk_tensor *tensor);
rk_status rki_require_dense(const char *name, const rk_tensor *tensor);
rk_status rki_require_dense_or_keyed(const char *name, const rk_tensor *tensor);
rk_status rki_require_all(const char *name, const char *role, rk_tensor *const *tensors, int count);

/* Refuses a tensor that is read-only or has two elements on one byte. `role` names it in the message. */
rk_status rki_check_writable(const char *name, const char *role, const rk_tensor *tensor);

/* These two allow NULL. */
rk_status rki_check_0d(const char *name, const char *role, const rk_tensor *tensor);
rk_status rki_check_seed(const char *name, const rk_tensor *seed);

/* Points a NULL `options` at the defaults, and returns from the function if its reserved fields are not zero. */
#define RKI_READ_OPTIONS(name, options)                                                                                \
    do {                                                                                                               \
        static const __typeof__(*(options)) defaults;                                                                  \
        (options) = (options) ? (options) : &defaults;                                                                 \
        RKI_TRY(RKI_CHECK_RESERVED(name, options));                                                                    \
    } while (0)
