/* What the machine offers this process. */
#ifndef ROWKIT_CORE_PROCESSORS_H
#define ROWKIT_CORE_PROCESSORS_H

#include <stdbool.h>
#include <stdint.h>

/* The processors that affinity and cgroup quotas let this process use. */
int rki_available_processors(void);

/* False only if this process has run a new program since it was forked. */
bool rki_may_be_forked(void);

/* False where that cannot be told. */
bool rki_is_main_thread(void);

/* A core's second-level cache, and as much of the third level as an op can count on. */
extern struct rki_cache_facts {
    int64_t own_bytes, shared_bytes;
    bool has_deep_first_level; /* the first level can wait for as many lines at once as the second */
    bool has_short_miss_queue; /* a core gains nothing from distant prefetches, as AMD's before AVX-512 */
} rki_caches;

#endif
