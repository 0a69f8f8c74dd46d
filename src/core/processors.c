#include "core/processors.h"

#include "core/affinity.h"
#include "core/cgroups.h"
#include "core/number.h"
#include "core/system_files.h"

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The sizes are held to these ranges. A larger third level is split among groups of cores, or among virtual machines.
 */
#define KIB ((int64_t)1 << 10)
#define LEAST_OWN_CACHE (256 * KIB)
#define MOST_OWN_CACHE (2 * KIB * KIB)
#define LEAST_SHARED_CACHE (8 * KIB * KIB)
#define MOST_SHARED_CACHE (32 * KIB * KIB)

struct rki_cache_facts rki_caches = {MOST_OWN_CACHE / 2, MOST_SHARED_CACHE / 2};

#ifdef _SC_LEVEL3_CACHE_SIZE
__attribute__((constructor)) static void find_caches(void) {
    const int64_t own = sysconf(_SC_LEVEL2_CACHE_SIZE), shared = sysconf(_SC_LEVEL3_CACHE_SIZE);
    if (own > 0)
        rki_caches.own_bytes = rki_max(LEAST_OWN_CACHE, rki_min(own, MOST_OWN_CACHE));
    if (shared > 0)
        rki_caches.shared_bytes = rki_max(LEAST_SHARED_CACHE, rki_min(shared, MOST_SHARED_CACHE));
#ifdef __x86_64__
    __builtin_cpu_init();
    rki_caches.has_deep_first_level = __builtin_cpu_is("amd");
    rki_caches.has_short_miss_queue = __builtin_cpu_is("amd") && !__builtin_cpu_supports("avx512f");
#endif
}
#endif

/* The kernel's flags are the seventh field after the program's name, which may hold any character. */
bool rki_may_be_forked(void) {
    const unsigned long forked_without_exec = 0x40;
    char status[RKI_LINE_BYTES];
    const char *field = rki_read_line("/proc/self", "stat", "", status) ? strrchr(status, ')') : NULL;
    for (int i = 0; field && i < 7; i++)
        field = strchr(field + 1, ' ');
    return !field || strtoul(field, NULL, 10) & forked_without_exec;
}

bool rki_is_main_thread(void) {
#ifdef SYS_gettid
    return syscall(SYS_gettid) == getpid();
#else
    return false;
#endif
}

int rki_available_processors(void) {
    return (int)rki_max(1, rki_min(rki_count_allowed_processors(), rki_cgroup_processors("")));
}
