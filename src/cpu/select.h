/* Chooses the CPU's instruction set. */
#ifndef ROWKIT_CPU_SELECT_H
#define ROWKIT_CPU_SELECT_H

#include "core/backend.h"

/* Gives the same back end at every call. Fails if ROWKIT_ISA or ROWKIT_NUM_THREADS cannot be honoured. */
rk_status rki_cpu_backend(const rki_backend **result);

#endif
