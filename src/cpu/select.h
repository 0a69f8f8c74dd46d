/* Chooses the CPU's instruction set. */
#pragma once

#include "core/backend.h"

/* Gives the same back end at every call. Fails if ROWKIT_ISA or ROWKIT_NUM_THREADS cannot be honoured. */
rk_status rki_cpu_backend(const rki_backend **result);
