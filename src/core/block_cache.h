/* Large blocks, mapped from the system and kept after their release so that a steady loop takes no page faults.
 *
 * A request may take the front of a larger block, and the parts join again when they are released, so the blocks of a
 * long batch serve all shorter ones. The cache holds at most twice the range over which the bytes in use have lately
 * varied, and a small share of the memory that is left to the process. */
#ifndef ROWKIT_CORE_BLOCK_CACHE_H
#define ROWKIT_CORE_BLOCK_CACHE_H

#include "core/backend.h"

/* From this size on, malloc tends to hand freed memory back to the system, and the next use faults it in again. */
#define RKI_LARGE_BYTES ((size_t)64 << 10)

/* The cache measures time in allocations of any size. Call rki_tick_block_cache after every so many. */
#define RKI_ALLOCATIONS_PER_TICK 1024

/* False if the system refuses, even after the cache has been emptied. */
bool rki_take_block(size_t bytes, rki_block *block);

void rki_return_block(const rki_block *block);

void rki_tick_block_cache(void);

/* Returns every block to the system, and forgets how much memory has been in use. */
void rki_empty_block_cache(void);

/* Sets cached_bytes and system_allocations. */
void rki_block_cache_stats(rk_memory_stats *stats);

#endif
