/* Small blocks are pieces. Large ones are mapped from the system, and cached after their release.
 *
 * A request may take the front of a larger block, and the parts join again when they are released, so the blocks of a
 * long batch serve all shorter ones. The cache holds at most twice the range over which the bytes in use have lately
 * varied, and a small share of the memory that is left to the process. */
#include "core/memory.h"

#include "core/gpus.h"
#include "core/number.h"
#include "core/pieces.h"
#include "os/os.h"

/* These tell AddressSanitizer which parts of the allocator's memory may be used. In other builds they do nothing. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)0)
#endif

/* From this size on, malloc tends to hand freed memory back to the system, and the next use faults it in again. */
#define LARGE_BYTES ((size_t)64 << 10)
/* The cache measures time in allocations of any size. */
#define ALLOCATIONS_PER_TICK 1024
#define MOST_BLOCKS 256
#define MOST_BYTES ((int64_t)4 << 30)
#define SHARE_OF_HEADROOM 8
/* A step needs more than its peak, because its free blocks are not all next to each other. */
#define BYTES_PER_BYTE_OF_SWING 2
/* Limits can change at any time, so they are read again after this many bytes. That adds 1% to writing those bytes. */
#define BYTES_PER_LIMIT_CHECK ((int64_t)16 << 20)
/* The cache's size follows the use of memory in the last two periods. A period's length is in ticks, and starts at
 * several hundred steps of a small model. */
#define SHORTEST_PERIOD 16
#define LONGEST_PERIOD 1024

typedef struct span {
    char *start;
    int64_t bytes;
} span;

typedef struct usage_range {
    int64_t least, most;
} usage_range;

static struct {
    rki_lock lock;
    span blocks[MOST_BLOCKS]; /* oldest first; no two touch */
    int count;
    int64_t bytes, system_allocations;
    int64_t limit, bytes_until_limit_check;
    int64_t in_use;
    usage_range this_period, last_period; /* of in_use */
    int ticks, ticks_per_period;
    int64_t forgotten_swing; /* the swing before the end of a period last shrank the cache, or 0 */
} cache = {.lock = RKI_LOCK_INIT, .ticks_per_period = SHORTEST_PERIOD};

__attribute__((constructor)) static void set_up_cache(void) {
    rki_os_hold_across_fork(&cache.lock);
}

/* ---- The system's memory ---- */

static int64_t round_up(int64_t value, int64_t power_of_two) {
    return (value + power_of_two - 1) & ~(power_of_two - 1);
}

/* Rounds up to one of eight sizes per doubling, so that similar requests share blocks, and to whole pages. */
static int64_t size_class(int64_t bytes) {
    const int64_t step = INT64_C(1) << (63 - __builtin_clzll((uint64_t)bytes) - 3);
    const int64_t page = bytes >= RKI_HUGE_PAGE_BYTES ? RKI_HUGE_PAGE_BYTES : (int64_t)LARGE_BYTES;
    return round_up(bytes, bytes > MOST_BYTES || step < page ? page : step);
}

static void unmap_span(span block) {
    ASAN_UNPOISON_MEMORY_REGION(block.start, (size_t)block.bytes);
    rki_os_unmap(block.start, (size_t)block.bytes);
}

/* ---- The bound. These functions, and those on the list of blocks, need the lock. ---- */

/* The swing is the memory that a loop takes and gives back. Tensors that outlive it, such as tables, do not count. */
static int64_t swing(void) {
    return rki_max(cache.this_period.most, cache.last_period.most) -
           rki_min(cache.this_period.least, cache.last_period.least);
}

static int64_t most_cached_bytes(void) {
    return rki_min(cache.limit, BYTES_PER_BYTE_OF_SWING * swing());
}

static void add_to_use(int64_t bytes) {
    cache.in_use += bytes;
    cache.this_period.least = rki_min(cache.this_period.least, cache.in_use);
    cache.this_period.most = rki_max(cache.this_period.most, cache.in_use);
}

static void start_period(void) {
    cache.last_period = cache.this_period;
    cache.this_period = (usage_range){cache.in_use, cache.in_use};
    cache.ticks = 0;
}

/* If the program comes back for what the cache gave up, its loop is longer than a period, so the period doubles. */
static void note_system_allocation(void) {
    cache.system_allocations++;
    if (cache.forgotten_swing > 0 && swing() > cache.forgotten_swing / 2) {
        cache.ticks_per_period = (int)rki_min(2 * (int64_t)cache.ticks_per_period, LONGEST_PERIOD);
        cache.forgotten_swing = 0;
    }
}

static void check_limits_now_and_then(int64_t returned_bytes) {
    cache.bytes_until_limit_check -= returned_bytes;
    if (cache.bytes_until_limit_check > 0)
        return;
    cache.limit = rki_min(MOST_BYTES, rki_os_memory_headroom(cache.bytes + returned_bytes) / SHARE_OF_HEADROOM);
    cache.bytes_until_limit_check = BYTES_PER_LIMIT_CHECK;
}

/* ---- The list of blocks ---- */

static span remove_block(int index) {
    const span block = cache.blocks[index];
    cache.count--;
    cache.bytes -= block.bytes;
    memmove(&cache.blocks[index], &cache.blocks[index + 1], (size_t)(cache.count - index) * sizeof block);
    return block;
}

/* Gives up the oldest blocks first. The last of them loses only its end, which was used least. */
static void shrink_to(int64_t bytes) {
    while (cache.bytes > bytes) {
        span *oldest = &cache.blocks[0];
        const int64_t excess = round_up(cache.bytes - bytes, RKI_HUGE_PAGE_BYTES);
        if (excess >= oldest->bytes) {
            unmap_span(remove_block(0));
        } else {
            oldest->bytes -= excess;
            cache.bytes -= excess;
            unmap_span((span){oldest->start + oldest->bytes, excess});
        }
    }
}

static void insert_block(span block) {
    for (int i = cache.count - 1; i >= 0; i--) {
        const span other = cache.blocks[i];
        const bool is_before = other.start + other.bytes == block.start;
        if (is_before || block.start + block.bytes == other.start)
            block = (span){is_before ? other.start : block.start, block.bytes + remove_block(i).bytes};
    }
    if (cache.count == MOST_BLOCKS)
        unmap_span(remove_block(0));
    cache.blocks[cache.count++] = block;
    cache.bytes += block.bytes;
}

/* Takes from the smallest block that fits, and among equals from the newest, which is likeliest to be cached. */
static span take_cached(int64_t bytes) {
    int best = -1;
    int64_t tightest = INT64_MAX;
    for (int i = cache.count - 1; i >= 0 && tightest > bytes; i--) {
        if (cache.blocks[i].bytes >= bytes && cache.blocks[i].bytes < tightest) {
            best = i;
            tightest = cache.blocks[i].bytes;
        }
    }
    if (best < 0)
        return (span){0};
    if (tightest == bytes)
        return remove_block(best);
    char *start = cache.blocks[best].start;
    cache.blocks[best] = (span){start + bytes, tightest - bytes};
    cache.bytes -= bytes;
    return (span){start, bytes};
}

/* ---- Taking and returning large blocks ---- */

/* The span's start is NULL if the system refuses. */
static span take_from_system(int64_t bytes) {
    char *start = rki_os_allocate_pages(bytes);
    rki_os_lock(&cache.lock);
    if (!start) {
        shrink_to(0);
        start = rki_os_allocate_pages(bytes);
    }
    if (start) {
        add_to_use(bytes);
        note_system_allocation();
    }
    rki_os_unlock(&cache.lock);
    return (span){start, bytes};
}

/* False if the system refuses, even after the cache has been emptied. */
static bool take_block(size_t bytes, rki_block *block) {
    if (bytes > SIZE_MAX / 4)
        return false;
    const int64_t capacity = size_class((int64_t)bytes);
    rki_os_lock(&cache.lock);
    span taken = take_cached(capacity);
    add_to_use(taken.bytes);
    rki_os_unlock(&cache.lock);
    const bool is_new = !taken.start;
    if (is_new)
        taken = take_from_system(capacity);
    if (!taken.start)
        return false;
    *block = (rki_block){.data = taken.start, .capacity = (size_t)capacity, .is_zero = is_new};
    ASAN_POISON_MEMORY_REGION(block->data, block->capacity);
    ASAN_UNPOISON_MEMORY_REGION(block->data, bytes);
    return true;
}

static void return_block(const rki_block *block) {
    const span returned = {block->data, (int64_t)block->capacity};
    ASAN_POISON_MEMORY_REGION(block->data, block->capacity);
    rki_os_lock(&cache.lock);
    add_to_use(-returned.bytes);
    check_limits_now_and_then(returned.bytes);
    const bool is_kept = returned.bytes <= cache.limit;
    if (is_kept)
        insert_block(returned);
    shrink_to(most_cached_bytes());
    rki_os_unlock(&cache.lock);
    if (!is_kept)
        unmap_span(returned);
}

static void tick(void) {
    rki_os_lock(&cache.lock);
    if (++cache.ticks >= cache.ticks_per_period) {
        const int64_t old_swing = swing();
        start_period();
        if (cache.bytes > most_cached_bytes())
            cache.forgotten_swing = old_swing;
        shrink_to(most_cached_bytes());
    }
    rki_os_unlock(&cache.lock);
}

/* ---- Blocks of any size ---- */

static _Atomic int64_t allocated_bytes, peak_bytes;

/* Threads may lose each other's counts, which only makes the cache age a little more slowly. */
static void count_allocation(void) {
    static _Atomic unsigned allocations;
    const unsigned count = atomic_load_explicit(&allocations, memory_order_relaxed) + 1;
    atomic_store_explicit(&allocations, count, memory_order_relaxed);
    if (count % ALLOCATIONS_PER_TICK == 0)
        tick();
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

void rki_count_host_bytes(int64_t change) {
    const int64_t now = atomic_fetch_add_explicit(&allocated_bytes, change, memory_order_relaxed) + change;
    int64_t peak = atomic_load_explicit(&peak_bytes, memory_order_relaxed);
    while (now > peak && !atomic_compare_exchange_weak(&peak_bytes, &peak, now))
        continue;
}

rk_status rki_host_allocate(size_t bytes, rki_block *block) {
    count_allocation();
    if (!(bytes < LARGE_BYTES ? allocate_small(bytes, block) : take_block(bytes, block)))
        return RKI_FAIL(RK_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
    rki_count_host_bytes((int64_t)block->capacity);
    return RK_OK;
}

void rki_host_release(const rki_block *block) {
    if (!block->data)
        return;
    atomic_fetch_sub_explicit(&allocated_bytes, (int64_t)block->capacity, memory_order_relaxed);
    if (block->base)
        rki_return_piece(block->base);
    else
        return_block(block);
}

void rk_get_memory_stats(rk_memory_stats *stats) {
    *stats = (rk_memory_stats){.allocated_bytes = allocated_bytes, .peak_bytes = peak_bytes};
    rki_os_lock(&cache.lock);
    stats->cached_bytes = cache.bytes;
    stats->system_allocations = cache.system_allocations;
    rki_os_unlock(&cache.lock);
    for (int i = 0; i < rki_num_gpus; i++)
        stats->gpu_allocated_bytes += rki_gpus[i].queue->allocated_bytes();
}

void rk_empty_cache(void) {
    for (int i = 0; i < rki_num_gpus; i++)
        rki_gpus[i].queue->empty_cache();
    rki_os_lock(&cache.lock);
    shrink_to(0);
    start_period();
    cache.last_period = cache.this_period;
    cache.ticks_per_period = SHORTEST_PERIOD;
    cache.forgotten_swing = 0;
    cache.bytes_until_limit_check = 0;
    rki_os_unlock(&cache.lock);
    rki_drop_kept_pieces();
    atomic_store(&peak_bytes, atomic_load(&allocated_bytes));
}
