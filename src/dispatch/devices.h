/* Finding a device's back end. */
#pragma once

#include "core/tensor.h"

rk_status rki_find_backend(const char *name, rk_device device, const rki_backend **result);

/* Checks a description of a tensor that the program gave, and fills in `spec`. */
rk_status rki_read_spec(const char *name, rk_device device, rk_dtype dtype, int ndim, const int64_t *shape,
                        rki_spec *spec);

/* Refuses tensors on two devices. */
rk_status rki_check_same_device(const char *name, const rk_tensor *a, const rk_tensor *b);
