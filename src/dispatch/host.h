/* Where tensors meet the program's own memory. The rest of host.c is public, in rowkit/tensor.h. */
#ifndef ROWKIT_DISPATCH_HOST_H
#define ROWKIT_DISPATCH_HOST_H

#include "core/tensor.h"

/* Checks a shape that the caller gave, and makes a uint8 meta tensor of that shape. */
rk_status rki_new_meta(const char *name, rk_device device, int ndim, const int64_t *shape, rk_tensor **result);

#endif
