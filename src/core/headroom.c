#include "core/headroom.h"

#include "core/cgroups.h"
#include "core/number.h"
#include "core/system_files.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

/* Reading the cgroups' files takes up to a tenth of a millisecond, so an answer serves for this long. */
#define CGROUP_NANOSECONDS 100000000

/* Fields of /proc/self/statm. */
enum { ALL_PAGES = 0, DATA_PAGES = 5 };

static int64_t bytes_in_use(int field) {
    char text[RKI_LINE_BYTES], *rest = text;
    if (!rki_read_line("/proc/self", "statm", "", text))
        return 0;
    int64_t pages = 0;
    for (int i = 0; i <= field; i++)
        pages = strtoll(rest, &rest, 10);
    return pages * sysconf(_SC_PAGESIZE);
}

static int64_t under_resource_limit(int resource, int field, int64_t releasable) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX / 2)
        return INT64_MAX;
    return (int64_t)limit.rlim_cur - bytes_in_use(field) + releasable;
}

static int64_t under_machine_and_cgroups(int64_t releasable) {
    static int64_t headroom, expires_at;
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    const int64_t now = clock.tv_sec * 1000000000 + clock.tv_nsec;
    if (now >= expires_at) {
        const int64_t machine = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
        headroom = rki_min(machine, rki_min(machine, rki_cgroup_free_bytes("")) + releasable);
        expires_at = now + CGROUP_NANOSECONDS;
    }
    return headroom;
}

int64_t rki_memory_headroom(int64_t releasable) {
    const int64_t in_address_space = rki_min(under_resource_limit(RLIMIT_AS, ALL_PAGES, releasable),
                                             under_resource_limit(RLIMIT_DATA, DATA_PAGES, releasable));
    return rki_max(0, rki_min(in_address_space, under_machine_and_cgroups(releasable)));
}
