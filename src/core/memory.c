#include "core/memory.h"

#include "core/gpus.h"
#include "core/pieces.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)0)
#endif

/* From here on malloc tends to hand freed memory back to the system, and the next use faults it in again. */
#define LARGE_BYTES ((size_t)64 << 10)
#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#define CACHE_MAX_BLOCKS 256
#define CACHE_MAX_BYTES ((size_t)4 << 30)
#define CACHE_SHARE_OF_MEMORY 8

static struct {
    pthread_mutex_t lock;
    rki_block blocks[CACHE_MAX_BLOCKS]; /* oldest first */
    int count;
    size_t bytes, limit;
} cache = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Atomic int64_t allocated_bytes, peak_bytes, system_allocations;

static void lock_cache(void) {
    pthread_mutex_lock(&cache.lock);
}

static void unlock_cache(void) {
    pthread_mutex_unlock(&cache.lock);
}

__attribute__((constructor)) static void set_up_cache(void) {
    const size_t share = (size_t)sysconf(_SC_PHYS_PAGES) / CACHE_SHARE_OF_MEMORY * (size_t)sysconf(_SC_PAGESIZE);
    cache.limit = share < CACHE_MAX_BYTES ? share : CACHE_MAX_BYTES;
    pthread_atfork(lock_cache, unlock_cache, unlock_cache);
}

static size_t round_up(size_t value, size_t power_of_two) {
    return (value + power_of_two - 1) & ~(power_of_two - 1);
}

/* Eight sizes per doubling, so that batches of similar length share blocks; whole pages of any common size. */
static size_t size_class(size_t bytes) {
    const size_t step = (size_t)1 << (63 - __builtin_clzll(bytes) - 3);
    const size_t page = bytes >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : LARGE_BYTES;
    return round_up(bytes, bytes > CACHE_MAX_BYTES || step < page ? page : step);
}

static bool map_block(size_t capacity, rki_block *block) {
    const size_t slack = capacity >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0;
    char *start = mmap(NULL, capacity + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return false;
    if (slack) {
        const size_t head = round_up((uintptr_t)start, slack) - (uintptr_t)start;
        if (head)
            munmap(start, head);
        start += head;
        munmap(start + capacity, slack - head);
#ifdef MADV_HUGEPAGE
        madvise(start, capacity, MADV_HUGEPAGE);
#endif
    }
    atomic_fetch_add_explicit(&system_allocations, 1, memory_order_relaxed);
    *block = (rki_block){.data = start, .capacity = capacity, .is_zero = true};
    return true;
}

static void unmap_block(const rki_block *block) {
    ASAN_UNPOISON_MEMORY_REGION(block->data, block->capacity);
    munmap(block->data, block->capacity);
}

static rki_block remove_cached(int index) {
    const rki_block block = cache.blocks[index];
    cache.count--;
    cache.bytes -= block.capacity;
    memmove(&cache.blocks[index], &cache.blocks[index + 1], (size_t)(cache.count - index) * sizeof block);
    return block;
}

static void shrink_cache(size_t bytes, int count) {
    while (cache.bytes > bytes || cache.count > count) {
        const rki_block oldest = remove_cached(0);
        unmap_block(&oldest);
    }
}

/* Takes the tightest fit that wastes at most half again, and of equals the newest, which is likeliest to be warm. */
static bool take_cached(size_t capacity, rki_block *block) {
    lock_cache();
    int best = -1;
    size_t too_large = capacity + capacity / 2 + 1;
    for (int i = cache.count - 1; i >= 0 && too_large > capacity; i--) {
        if (cache.blocks[i].capacity >= capacity && cache.blocks[i].capacity < too_large) {
            best = i;
            too_large = cache.blocks[i].capacity;
        }
    }
    if (best >= 0)
        *block = remove_cached(best);
    unlock_cache();
    return best >= 0;
}

static void drop_cached(void) {
    lock_cache();
    shrink_cache(0, 0);
    unlock_cache();
}

static bool allocate_large(size_t bytes, rki_block *block) {
    if (bytes > SIZE_MAX / 4)
        return false;
    const size_t capacity = size_class(bytes);
    if (!take_cached(capacity, block) && !map_block(capacity, block)) {
        drop_cached();
        if (!map_block(capacity, block))
            return false;
    }
    ASAN_POISON_MEMORY_REGION(block->data, block->capacity);
    ASAN_UNPOISON_MEMORY_REGION(block->data, bytes);
    return true;
}

static bool allocate_small(size_t bytes, rki_block *block) {
    char *base = rki_take_piece(bytes + RKI_ALIGNMENT);
    if (!base)
        return false;
    const size_t head = round_up((uintptr_t)base, RKI_ALIGNMENT) - (uintptr_t)base;
    ASAN_POISON_MEMORY_REGION(base + head + bytes, RKI_ALIGNMENT - head);
    *block = (rki_block){.data = base + head, .base = base, .capacity = bytes};
    return true;
}

rk_status rki_host_allocate(size_t bytes, rki_block *block) {
    if (!(bytes < LARGE_BYTES ? allocate_small(bytes, block) : allocate_large(bytes, block)))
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
    if (block->base) {
        rki_return_piece(block->base);
    } else if (block->capacity > cache.limit) {
        unmap_block(block);
    } else {
        ASAN_POISON_MEMORY_REGION(block->data, block->capacity);
        lock_cache();
        shrink_cache(cache.limit - block->capacity, CACHE_MAX_BLOCKS - 1);
        cache.blocks[cache.count++] = (rki_block){.data = block->data, .capacity = block->capacity};
        cache.bytes += block->capacity;
        unlock_cache();
    }
}

void rk_get_memory_stats(rk_memory_stats *stats) {
    lock_cache();
    *stats = (rk_memory_stats){.allocated_bytes = allocated_bytes,
                               .peak_bytes = peak_bytes,
                               .cached_bytes = (int64_t)cache.bytes,
                               .system_allocations = system_allocations};
    unlock_cache();
    for (int i = 0; i < rki_num_gpus; i++)
        stats->gpu_allocated_bytes += rki_gpu(i)->queue->allocated_bytes();
}

void rk_empty_cache(void) {
    for (int i = 0; i < rki_num_gpus; i++)
        rki_gpu(i)->queue->empty_cache();
    drop_cached();
    rki_drop_kept_pieces();
    atomic_store(&peak_bytes, atomic_load(&allocated_bytes));
}
