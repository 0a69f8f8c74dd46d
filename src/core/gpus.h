/* Finds the GPUs. */
#pragma once

#include "core/backend.h"

#include <stdatomic.h>

/* It is 0 until the CUDA back end has been loaded, so that work on the CPU pays nothing for GPUs. */
extern _Atomic int rki_num_gpus;
extern const rki_backend *rki_gpus; /* that many back ends */

/* Loads the CUDA back end if need be, and says what is missing if the GPU cannot be used. */
rk_status rki_find_gpu(const char *name, int index, const rki_backend **result);
