#include "os/os.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define FILE_BYTES 8192
#define NO_LIMIT INT64_MAX
/* Version 1 writes "no limit" as a number just below 2^63. */
#define LEAST_UNLIMITED_BYTES (INT64_C(1) << 62)
/* Reading the cgroups' files takes up to a tenth of a millisecond, so an answer is reused for this long. */
#define CGROUP_NANOSECONDS 100000000

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* ---- Reading the short text files in which Linux describes a process ---- */

/* Reads the start of a file as a string. Unlike stdio it calls no malloc, which a steady training step avoids. */
static bool read_system_file(const char *folder, const char *name, char text[static FILE_BYTES]) {
    char path[PATH_MAX];
    const bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path;
    const int file = fits ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return false;
    const ssize_t length = read(file, text, FILE_BYTES - 1);
    close(file);
    text[length < 0 ? 0 : length] = '\0';
    return length >= 0;
}

bool rki_os_read_line(const char *folder, const char *name, const char *prefix, char rest[RKI_LINE_BYTES]) {
    char text[FILE_BYTES], *unread;
    if (!read_system_file(folder, name, text))
        return false;
    for (const char *line = strtok_r(text, "\n", &unread); line; line = strtok_r(NULL, "\n", &unread)) {
        if (strncmp(line, prefix, strlen(prefix)) == 0) {
            snprintf(rest, RKI_LINE_BYTES, "%s", line + strlen(prefix));
            return true;
        }
    }
    return false;
}

/* ---- Reading the files of cgroups, in versions 1 and 2 ---- */

typedef int64_t (*limit_reader)(const char *folder);

/* Returns `otherwise` if the file or the line is missing, or holds no non-negative number, such as "max" or "-1". */
static int64_t read_number(const char *folder, const char *name, const char *prefix, int64_t otherwise) {
    char text[RKI_LINE_BYTES], *end;
    if (!rki_os_read_line(folder, name, prefix, text))
        return otherwise;
    const int64_t number = strtoll(text, &end, 10);
    return end == text || number < 0 ? otherwise : number;
}

/* A container may have its own group mounted in the place of the root, so folders that are missing are passed over. */
static int64_t tightest_from(const char *root, const char *mount, const char *group, limit_reader read_limit) {
    char folder[3 * RKI_LINE_BYTES];
    if (snprintf(folder, sizeof folder, "%s%s%s", root, mount, group) >= (int)sizeof folder)
        return NO_LIMIT;
    int64_t tightest = NO_LIMIT;
    for (const size_t top = strlen(root) + strlen(mount); strlen(folder) >= top; *strrchr(folder, '/') = '\0')
        tightest = least(tightest, read_limit(folder));
    return tightest;
}

static bool lists_controller(char *controllers, const char *wanted) {
    char *rest;
    for (const char *name = strtok_r(controllers, ",", &rest); name; name = strtok_r(NULL, ",", &rest))
        if (strcmp(name, wanted) == 0)
            return true;
    return false;
}

/* Each line of /proc/self/cgroup is "id:controllers:group", and version 2 lists no controllers. */
static int64_t tightest_limit(const char *root, const char *controller, limit_reader read_v1, limit_reader read_v2) {
    char text[FILE_BYTES], v1_mount[64], *unread;
    if (!read_system_file(root, "proc/self/cgroup", text))
        return NO_LIMIT;
    snprintf(v1_mount, sizeof v1_mount, "/sys/fs/cgroup/%s", controller);
    int64_t tightest = NO_LIMIT;
    for (char *line = strtok_r(text, "\n", &unread); line; line = strtok_r(NULL, "\n", &unread)) {
        char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group)
            continue;
        *group++ = '\0';
        if (*controllers == '\0')
            tightest = least(tightest, tightest_from(root, "/sys/fs/cgroup", group, read_v2));
        else if (lists_controller(controllers, controller))
            tightest = least(tightest, tightest_from(root, v1_mount, group, read_v1));
    }
    return tightest;
}

/* ---- Processors ---- */

static int64_t processors_in_quota(int64_t quota, int64_t period) {
    return quota > 0 && period > 0 ? (quota - 1) / period + 1 : NO_LIMIT;
}

static int64_t v1_processors(const char *folder) {
    return processors_in_quota(read_number(folder, "cpu.cfs_quota_us", "", 0),
                               read_number(folder, "cpu.cfs_period_us", "", 0));
}

static int64_t v2_processors(const char *folder) {
    char text[RKI_LINE_BYTES], *period;
    if (!rki_os_read_line(folder, "cpu.max", "", text))
        return NO_LIMIT;
    const int64_t quota = strtoll(text, &period, 10);
    return processors_in_quota(quota, strtoll(period, NULL, 10));
}

int64_t rki_os_cgroup_processors(const char *root) {
    return tightest_limit(root, "cpu", v1_processors, v2_processors);
}

int rki_os_available_processors(void) {
    const int count = (int)least(rki_os_allowed_processors(), rki_os_cgroup_processors(""));
    return count > 1 ? count : 1;
}

/* ---- Memory ---- */

/* Without swap, the kernel can reclaim neither anonymous nor shared memory. */
static int64_t free_bytes(const char *folder, int64_t limit, const char *anonymous, const char *shared) {
    if (limit >= LEAST_UNLIMITED_BYTES)
        return NO_LIMIT;
    const int64_t used =
        read_number(folder, "memory.stat", anonymous, 0) + read_number(folder, "memory.stat", shared, 0);
    return limit - least(used, limit);
}

static int64_t v1_free_bytes(const char *folder) {
    return free_bytes(folder, read_number(folder, "memory.limit_in_bytes", "", NO_LIMIT), "total_rss ", "total_shmem ");
}

static int64_t v2_free_bytes(const char *folder) {
    const int64_t limit =
        least(read_number(folder, "memory.max", "", NO_LIMIT), read_number(folder, "memory.high", "", NO_LIMIT));
    return free_bytes(folder, limit, "anon ", "shmem ");
}

int64_t rki_os_cgroup_free_bytes(const char *root) {
    return tightest_limit(root, "memory", v1_free_bytes, v2_free_bytes);
}

/* Fields of /proc/self/statm. */
enum { ALL_PAGES = 0, DATA_PAGES = 5 };

static int64_t bytes_in_use(int field) {
    char text[RKI_LINE_BYTES], *rest = text;
    if (!rki_os_read_line("/proc/self", "statm", "", text))
        return 0;
    int64_t pages = 0;
    for (int i = 0; i <= field; i++)
        pages = strtoll(rest, &rest, 10);
    return pages * rki_os_page_bytes();
}

static int64_t under_resource_limit(int resource, int field, int64_t releasable) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX / 2)
        return INT64_MAX;
    return (int64_t)limit.rlim_cur - bytes_in_use(field) + releasable;
}

static int64_t under_machine_and_cgroups(int64_t releasable) {
    static int64_t headroom, expires_at;
    const int64_t now = rki_os_nanoseconds();
    if (now >= expires_at) {
        const int64_t machine = (int64_t)sysconf(_SC_PHYS_PAGES) * rki_os_page_bytes();
        headroom = least(machine, least(machine, rki_os_cgroup_free_bytes("")) + releasable);
        expires_at = now + CGROUP_NANOSECONDS;
    }
    return headroom;
}

int64_t rki_os_memory_headroom(int64_t releasable) {
    const int64_t in_address_space = least(under_resource_limit(RLIMIT_AS, ALL_PAGES, releasable),
                                           under_resource_limit(RLIMIT_DATA, DATA_PAGES, releasable));
    const int64_t headroom = least(in_address_space, under_machine_and_cgroups(releasable));
    return headroom > 0 ? headroom : 0;
}

int64_t rki_os_free_memory(void) {
    char kilobytes[RKI_LINE_BYTES];
    const int64_t machine = rki_os_read_line("/proc", "meminfo", "MemAvailable:", kilobytes)
                                ? strtoll(kilobytes, NULL, 10) * 1024
                                : (int64_t)sysconf(_SC_AVPHYS_PAGES) * rki_os_page_bytes();
    return least(machine, rki_os_cgroup_free_bytes(""));
}
