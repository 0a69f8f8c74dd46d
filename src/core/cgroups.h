/* The limits that control groups put on this process: the tightest of its own group's and its ancestors', in version 1
 * and version 2. Each is INT64_MAX if there is none. `root` is "", or a folder that stands for / in a test. */
#ifndef ROWKIT_CORE_CGROUPS_H
#define ROWKIT_CORE_CGROUPS_H

#include <stdint.h>

/* The quota of processor time, in whole processors and rounded up. */
int64_t rki_cgroup_processors(const char *root);

/* The bytes that may still be taken before the kernel throttles or kills. Cached files count as free. */
int64_t rki_cgroup_free_bytes(const char *root);

#endif
