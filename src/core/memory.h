/* The host allocator. Large blocks ask for huge pages and return to a bounded cache, so that a steady training loop
 * takes no page faults. */
#pragma once

#include "core/backend.h"

rk_status rki_host_allocate(size_t bytes, rki_block *block);

/* A zeroed rki_block is allowed. */
void rki_host_release(const rki_block *block);

/* Adds to the statistics some memory that was taken from the system in another way, or subtracts it. */
void rki_count_host_bytes(int64_t change);
