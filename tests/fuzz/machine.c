/* Stands between the library and its surroundings, so that one process can try every instruction set, split of work,
 * size of cache and failure of memory, and each run can be repeated. */
#include "script.h"

#include "core/number.h"
#include "core/pool.h"
#include "core/tuning.h"

#include <errno.h>
#include <sys/mman.h>

#define BUDGET_BYTES ((size_t)2 << 20)

// NOLINTBEGIN(bugprone-reserved-identifier, misc-use-internal-linkage): the linker prescribes these names.
rk_status __real_rki_cpu_backend(const rki_backend **result);
rk_status __real_rki_host_allocate(size_t bytes, rki_block *block);
void *__real_rki_take_piece(size_t bytes);
void *__real_rki_os_grow_pages(void *start, int64_t bytes, int64_t new_bytes);
void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void __real_free(void *memory);
void *__real_mmap(void *address, size_t bytes, int access, int flags, int file, off_t offset);

extern const rki_backend rki_portable_backend, rki_avx2_backend __attribute__((weak));

static machine current;
static int64_t live_blocks;
bool is_over_budget;
shortage the_shortage = {-1};

void use_machine(machine m) {
    current = m;
    rki_tune_for(m.pieces % RKI_NUM_PROCESSOR_KINDS);
    rki_tuning.own_cache_bytes = m.cache_bytes;
    rki_tuning.shared_cache_bytes = 8 * m.cache_bytes;
    rki_tuning.fewest_postponed_bytes = rki_tuning.fewest_steady_ids = m.threads % 2 ? m.cache_bytes : 1;
    REQUIRE(rk_set_num_threads(m.threads) == RK_OK);
}

rk_status __wrap_rki_cpu_backend(const rki_backend **result) {
    RKI_TRY(__real_rki_cpu_backend(result));
    if (current.isa == 0)
        *result = &rki_portable_backend;
    else if (current.isa % 2 && strcmp((*result)->name, "avx512") == 0)
        *result = &rki_avx2_backend;
    return RK_OK;
}

int __wrap_rki_running_threads(void) {
    return current.threads;
}

void __wrap_rki_parallel(int64_t count, int64_t grain, rki_range_fn fn, void *context) {
    (void)grain;
    const int64_t length = rki_max(1, rki_ceil_div(count, current.pieces));
    for (int64_t end = count; end > 0; end -= length)
        fn(context, rki_max(0, end - length), end);
}

rk_status __wrap_rki_host_allocate(size_t bytes, rki_block *block) {
    is_over_budget |= bytes > BUDGET_BYTES;
    return bytes > BUDGET_BYTES ? RKI_OUT_OF_MEMORY() : __real_rki_host_allocate(bytes, block);
}

static bool runs_short(void) {
    shortage *s = &the_shortage;
    const bool fails = s->applies && (s->countdown-- == 0 || (s->has_struck && s->lasts));
    s->has_struck |= fails;
    if (fails)
        errno = ENOMEM;
    return fails;
}

/* A piece counts as one allocation, whether or not it was kept. */
void *__wrap_rki_take_piece(size_t bytes) {
    if (runs_short())
        return NULL;
    const bool applies = the_shortage.applies;
    the_shortage.applies = false;
    void *piece = __real_rki_take_piece(bytes);
    the_shortage.applies = applies;
    return piece;
}

void *__wrap_rki_os_grow_pages(void *start, int64_t bytes, int64_t new_bytes) {
    return runs_short() ? NULL : __real_rki_os_grow_pages(start, bytes, new_bytes);
}

static void *counted(void *memory) {
    live_blocks += memory != NULL;
    return memory;
}

void *__wrap_malloc(size_t bytes) {
    return runs_short() ? NULL : counted(__real_malloc(bytes));
}

void *__wrap_calloc(size_t count, size_t bytes) {
    return runs_short() ? NULL : counted(__real_calloc(count, bytes));
}

void __wrap_free(void *memory) {
    live_blocks -= memory != NULL;
    __real_free(memory);
}

void *__wrap_mmap(void *address, size_t bytes, int access, int flags, int file, off_t offset) {
    return runs_short() ? MAP_FAILED : __real_mmap(address, bytes, access, flags, file, offset);
}
// NOLINTEND(bugprone-reserved-identifier, misc-use-internal-linkage)

int64_t count_live_memory(void) {
    rk_memory_stats stats;
    rk_empty_cache();
    rk_get_memory_stats(&stats);
    return live_blocks + stats.allocated_bytes;
}
