/* Records which addresses lie in mapped files, so that a tensor is known as mapped after a trip through NumPy too. */
#pragma once

#include "core/status.h"

#include <stdatomic.h>

typedef struct rki_mapping rki_mapping;

/* Gives the slot by which to remove the range, or RK_ERROR_MEMORY if all are taken. */
rk_status rki_add_mapped_range(rki_mapping *map, const void *start, size_t bytes, int *result);

void rki_remove_mapped_range(int slot);

/* The mapping that an address lies in, or NULL. It is safe in a signal handler. */
rki_mapping *rki_mapping_at(const void *address);

/* One more than the highest slot that is taken. */
extern _Atomic int rki_mapping_slots_used;

static inline bool rki_has_mappings(void) {
    return atomic_load_explicit(&rki_mapping_slots_used, memory_order_relaxed) > 0;
}
