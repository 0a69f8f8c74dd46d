#include "core/processors.h"

#include "core/number.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CGROUP_ROOT "/sys/fs/cgroup"
#define PATH_BYTES 1024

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

/* Copies what follows `prefix` on the first line of a file that starts with it. */
static bool read_line(const char *folder, const char *name, const char *prefix, char rest[static PATH_BYTES]) {
    char path[2 * PATH_BYTES], line[PATH_BYTES];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, prefix, strlen(prefix)) == 0;
    fclose(file);
    if (found) {
        line[strcspn(line, "\n")] = '\0';
        snprintf(rest, PATH_BYTES, "%s", line + strlen(prefix));
    }
    return found;
}

/* An unlimited quota reads "max" or "-1". */
static int64_t processors_in_quota(int64_t quota, int64_t period) {
    return quota > 0 && period > 0 ? rki_ceil_div(quota, period) : INT_MAX;
}

/* The tightest quota of this process's cgroup and its ancestors. */
static int64_t cgroup_v2_quota(void) {
    char group[PATH_BYTES], folder[PATH_BYTES + sizeof CGROUP_ROOT], text[PATH_BYTES];
    if (!read_line("/proc/self", "cgroup", "0::", group))
        return INT_MAX;
    snprintf(folder, sizeof folder, CGROUP_ROOT "%s", group);
    int64_t tightest = INT_MAX;
    for (; strlen(folder) >= strlen(CGROUP_ROOT); *strrchr(folder, '/') = '\0') {
        if (read_line(folder, "cpu.max", "", text)) {
            char *period;
            const int64_t quota = strtoll(text, &period, 10);
            tightest = rki_min(tightest, processors_in_quota(quota, strtoll(period, NULL, 10)));
        }
    }
    return tightest;
}

static int64_t cgroup_v1_quota(void) {
    char quota[PATH_BYTES], period[PATH_BYTES];
    if (!read_line(CGROUP_ROOT "/cpu", "cpu.cfs_quota_us", "", quota) ||
        !read_line(CGROUP_ROOT "/cpu", "cpu.cfs_period_us", "", period))
        return INT_MAX;
    return processors_in_quota(strtoll(quota, NULL, 10), strtoll(period, NULL, 10));
}

/* The kernel's flags are the seventh field after the program's name, which may hold any character. */
bool rki_may_be_forked(void) {
    const unsigned long forked_without_exec = 0x40;
    char status[PATH_BYTES];
    const char *field = read_line("/proc/self", "stat", "", status) ? strrchr(status, ')') : NULL;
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
    int64_t count = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        count = CPU_COUNT(&allowed);
#endif
    return (int)rki_max(1, rki_min(count, rki_min(cgroup_v1_quota(), cgroup_v2_quota())));
}
