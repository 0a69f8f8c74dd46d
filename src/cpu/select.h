/* Chooses the CPU's instruction set. */
#ifndef ROWKIT_CPU_SELECT_H
#define ROWKIT_CPU_SELECT_H

#include "core/backend.h"

/* The same table at every call. Fails if ROWKIT_ISA or ROWKIT_NUM_THREADS cannot be honoured. */
rk_status rki_cpu_backend(const rki_backend **result);

#endif
