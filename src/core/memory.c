#include "core/memory.h"

#include "core/block_cache.h"
#include "core/gpus.h"
#include "core/pieces.h"
#include "core/poison.h"

#include <stdatomic.h>

static _Atomic int64_t allocated_bytes, peak_bytes;

/* Threads may lose each other's counts, which only makes the cache age a little more slowly. */
static void count_allocation(void) {
    static _Atomic unsigned allocations;
    const unsigned count = atomic_load_explicit(&allocations, memory_order_relaxed) + 1;
    atomic_store_explicit(&allocations, count, memory_order_relaxed);
    if (count % RKI_ALLOCATIONS_PER_TICK == 0)
        rki_tick_block_cache();
}

static bool allocate_small(size_t bytes, rki_block *block) {
    char *base = rki_take_piece(bytes + RKI_ALIGNMENT);
    if (!base)
        return false;
    const size_t head = -(uintptr_t)base % RKI_ALIGNMENT;
    ASAN_POISON_MEMORY_REGION(base + head + bytes, RKI_ALIGNMENT - head);
    *block = (rki_block){.data = base + head, .base = base, .capacity = bytes};
    return true;
}

rk_status rki_host_allocate(size_t bytes, rki_block *block) {
    count_allocation();
    if (!(bytes < RKI_LARGE_BYTES ? allocate_small(bytes, block) : rki_take_block(bytes, block)))
        return RKI_FAIL(RK_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
    const int64_t added = (int64_t)block->capacity;
    const int64_t now = atomic_fetch_add_explicit(&allocated_bytes, added, memory_order_relaxed) + added;
    int64_t peak = atomic_load_explicit(&peak_bytes, memory_order_relaxed);
    while (now > peak && !atomic_compare_exchange_weak(&peak_bytes, &peak, now))
        continue;
    return RK_OK;
}

void rki_host_release(const rki_block *block) {
    if (!block->data)
        return;
    atomic_fetch_sub_explicit(&allocated_bytes, (int64_t)block->capacity, memory_order_relaxed);
    if (block->base)
        rki_return_piece(block->base);
    else
        rki_return_block(block);
}

void rk_get_memory_stats(rk_memory_stats *stats) {
    *stats = (rk_memory_stats){.allocated_bytes = allocated_bytes, .peak_bytes = peak_bytes};
    rki_block_cache_stats(stats);
    for (int i = 0; i < rki_num_gpus; i++)
        stats->gpu_allocated_bytes += rki_gpu(i)->queue->allocated_bytes();
}

void rk_empty_cache(void) {
    for (int i = 0; i < rki_num_gpus; i++)
        rki_gpu(i)->queue->empty_cache();
    rki_empty_block_cache();
    rki_drop_kept_pieces();
    atomic_store(&peak_bytes, atomic_load(&allocated_bytes));
}
