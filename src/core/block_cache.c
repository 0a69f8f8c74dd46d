#include "core/block_cache.h"

#include "core/headroom.h"
#include "core/number.h"
#include "core/poison.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#define HUGE_PAGE_BYTES ((int64_t)2 << 20)
#define MOST_BLOCKS 256
#define MOST_BYTES ((int64_t)4 << 30)
#define SHARE_OF_HEADROOM 8
/* A step needs more than its peak, because its free blocks are not all next to each other. */
#define BYTES_PER_BYTE_OF_SWING 2
/* A limit can be set at any time. Writing this much takes a hundred times as long as asking for the limits. */
#define BYTES_PER_LIMIT_CHECK ((int64_t)16 << 20)
/* The length of a period, in ticks. It starts at several hundred steps of a small model. */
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
    pthread_mutex_t lock;
    span blocks[MOST_BLOCKS]; /* oldest first; no two touch */
    int count;
    int64_t bytes, system_allocations;
    int64_t limit, bytes_until_limit_check;
    int64_t in_use;
    usage_range this_period, last_period; /* of in_use */
    int ticks, ticks_per_period;
    int64_t forgotten_swing; /* the swing before the end of a period last shrank the cache, or 0 */
} cache = {.lock = PTHREAD_MUTEX_INITIALIZER, .ticks_per_period = SHORTEST_PERIOD};

static void lock_cache(void) {
    pthread_mutex_lock(&cache.lock);
}

static void unlock_cache(void) {
    pthread_mutex_unlock(&cache.lock);
}

__attribute__((constructor)) static void set_up_cache(void) {
    pthread_atfork(lock_cache, unlock_cache, unlock_cache);
}

/* ---- The system's memory ---- */

static int64_t round_up(int64_t value, int64_t power_of_two) {
    return (value + power_of_two - 1) & ~(power_of_two - 1);
}

/* Eight sizes per doubling, so that batches of similar length share blocks; whole pages of any common size. */
static int64_t size_class(int64_t bytes) {
    const int64_t step = INT64_C(1) << (63 - __builtin_clzll((uint64_t)bytes) - 3);
    const int64_t page = bytes >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : (int64_t)RKI_LARGE_BYTES;
    return round_up(bytes, bytes > MOST_BYTES || step < page ? page : step);
}

/* Its start is NULL if the system refuses. */
static span map_span(int64_t bytes) {
    const int64_t slack = bytes >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0;
    char *start = mmap(NULL, (size_t)(bytes + slack), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return (span){0};
    if (slack) {
        const int64_t head = (int64_t)(-(uintptr_t)start % (uintptr_t)slack);
        if (head)
            munmap(start, (size_t)head);
        start += head;
        munmap(start + bytes, (size_t)(slack - head));
#ifdef MADV_HUGEPAGE
        madvise(start, (size_t)bytes, MADV_HUGEPAGE);
#endif
    }
    return (span){start, bytes};
}

static void unmap_span(span block) {
    ASAN_UNPOISON_MEMORY_REGION(block.start, (size_t)block.bytes);
    munmap(block.start, (size_t)block.bytes);
}

/* ---- The bound. These functions, and those on the list of blocks, need the lock. ---- */

/* What a loop takes and gives back. Tensors that outlive it, such as its tables, do not count. */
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

/* A program that comes back for what the cache gave up has a loop that is longer than a period. */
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
    cache.limit = rki_min(MOST_BYTES, rki_memory_headroom(cache.bytes + returned_bytes) / SHARE_OF_HEADROOM);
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
        const int64_t excess = round_up(cache.bytes - bytes, HUGE_PAGE_BYTES);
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

/* Takes from the tightest fit, and of equals the newest, which is likeliest to be warm. */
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

/* ---- What the allocator calls ---- */

static span take_from_system(int64_t bytes) {
    span block = map_span(bytes);
    lock_cache();
    if (!block.start) {
        shrink_to(0);
        block = map_span(bytes);
    }
    if (block.start) {
        add_to_use(bytes);
        note_system_allocation();
    }
    unlock_cache();
    return block;
}

bool rki_take_block(size_t bytes, rki_block *block) {
    if (bytes > SIZE_MAX / 4)
        return false;
    const int64_t capacity = size_class((int64_t)bytes);
    lock_cache();
    span taken = take_cached(capacity);
    add_to_use(taken.bytes);
    unlock_cache();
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

void rki_return_block(const rki_block *block) {
    const span returned = {block->data, (int64_t)block->capacity};
    ASAN_POISON_MEMORY_REGION(block->data, block->capacity);
    lock_cache();
    add_to_use(-returned.bytes);
    check_limits_now_and_then(returned.bytes);
    const bool is_kept = returned.bytes <= cache.limit;
    if (is_kept)
        insert_block(returned);
    shrink_to(most_cached_bytes());
    unlock_cache();
    if (!is_kept)
        unmap_span(returned);
}

void rki_tick_block_cache(void) {
    lock_cache();
    if (++cache.ticks >= cache.ticks_per_period) {
        const int64_t old_swing = swing();
        start_period();
        if (cache.bytes > most_cached_bytes())
            cache.forgotten_swing = old_swing;
        shrink_to(most_cached_bytes());
    }
    unlock_cache();
}

void rki_empty_block_cache(void) {
    lock_cache();
    shrink_to(0);
    start_period();
    cache.last_period = cache.this_period;
    cache.ticks_per_period = SHORTEST_PERIOD;
    cache.forgotten_swing = 0;
    cache.bytes_until_limit_check = 0;
    unlock_cache();
}

void rki_block_cache_stats(rk_memory_stats *stats) {
    lock_cache();
    stats->cached_bytes = cache.bytes;
    stats->system_allocations = cache.system_allocations;
    unlock_cache();
}
