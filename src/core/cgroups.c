#include "core/cgroups.h"

#include "core/number.h"
#include "core/system_files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NO_LIMIT INT64_MAX
/* Version 1 writes "no limit" as a number just below 2^63. */
#define LEAST_UNLIMITED_BYTES (INT64_C(1) << 62)

typedef int64_t (*limit_reader)(const char *folder);

/* `otherwise` if the file or the line is missing, or holds no number from 0 up, as "max" and "-1" do not. */
static int64_t read_number(const char *folder, const char *name, const char *prefix, int64_t otherwise) {
    char text[RKI_LINE_BYTES], *end;
    if (!rki_read_line(folder, name, prefix, text))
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
        tightest = rki_min(tightest, read_limit(folder));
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
    char text[RKI_FILE_BYTES], v1_mount[64], *unread;
    if (!rki_read_system_file(root, "proc/self/cgroup", text))
        return NO_LIMIT;
    snprintf(v1_mount, sizeof v1_mount, "/sys/fs/cgroup/%s", controller);
    int64_t tightest = NO_LIMIT;
    for (char *line = strtok_r(text, "\n", &unread); line; line = strtok_r(NULL, "\n", &unread)) {
        char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group)
            continue;
        *group++ = '\0';
        if (*controllers == '\0')
            tightest = rki_min(tightest, tightest_from(root, "/sys/fs/cgroup", group, read_v2));
        else if (lists_controller(controllers, controller))
            tightest = rki_min(tightest, tightest_from(root, v1_mount, group, read_v1));
    }
    return tightest;
}

/* ---- Processors ---- */

static int64_t processors_in_quota(int64_t quota, int64_t period) {
    return quota > 0 && period > 0 ? rki_ceil_div(quota, period) : NO_LIMIT;
}

static int64_t v1_processors(const char *folder) {
    return processors_in_quota(read_number(folder, "cpu.cfs_quota_us", "", 0),
                               read_number(folder, "cpu.cfs_period_us", "", 0));
}

static int64_t v2_processors(const char *folder) {
    char text[RKI_LINE_BYTES], *period;
    if (!rki_read_line(folder, "cpu.max", "", text))
        return NO_LIMIT;
    const int64_t quota = strtoll(text, &period, 10);
    return processors_in_quota(quota, strtoll(period, NULL, 10));
}

int64_t rki_cgroup_processors(const char *root) {
    return tightest_limit(root, "cpu", v1_processors, v2_processors);
}

/* ---- Memory ---- */

/* Without swap, the kernel can reclaim neither anonymous nor shared memory. */
static int64_t free_bytes(const char *folder, int64_t limit, const char *anonymous, const char *shared) {
    if (limit >= LEAST_UNLIMITED_BYTES)
        return NO_LIMIT;
    return rki_max(0, limit - read_number(folder, "memory.stat", anonymous, 0) -
                          read_number(folder, "memory.stat", shared, 0));
}

static int64_t v1_free_bytes(const char *folder) {
    return free_bytes(folder, read_number(folder, "memory.limit_in_bytes", "", NO_LIMIT), "total_rss ", "total_shmem ");
}

static int64_t v2_free_bytes(const char *folder) {
    const int64_t limit =
        rki_min(read_number(folder, "memory.max", "", NO_LIMIT), read_number(folder, "memory.high", "", NO_LIMIT));
    return free_bytes(folder, limit, "anon ", "shmem ");
}

int64_t rki_cgroup_free_bytes(const char *root) {
    return tightest_limit(root, "memory", v1_free_bytes, v2_free_bytes);
}
