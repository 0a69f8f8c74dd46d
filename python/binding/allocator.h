/* Another library's allocator, given as Python functions. */
#pragma once

#include "call.h"

/* The object that such an allocator returned for a dense tensor's memory, as a borrowed reference; or NULL. It sets
 * *offset to the bytes from the start of that memory to the tensor's first element. */
PyObject *rkpy_allocation_of(const rk_tensor *tensor, int64_t *offset);
