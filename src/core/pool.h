/* The thread pool. */
#pragma once

#include "core/status.h"

#define RKI_MAX_THREADS 256

typedef void (*rki_range_fn)(void *context, int64_t begin, int64_t end);

/* Calls `fn` on ranges of at least `grain` items that together cover [0, count), and returns when all are done. The
 * caller works too; it works alone if the job is small or the pool is busy. Results must not depend on the ranges.
 * `fn` runs with IEEE rounding and subnormals, whatever mode the thread was in. */
void rki_parallel(int64_t count, int64_t grain, rki_range_fn fn, void *context);

/* A front that holds a lock, such as Python's GIL, sets this hook once to learn when releasing the lock pays. It is
 * called on the thread that runs an op, before each job that is long enough to share among threads. */
extern void (*rki_on_long_job)(void);

static inline void rki_announce_long_job(void) {
    if (rki_on_long_job)
        rki_on_long_job();
}

/* Counts the threads that have a processor to run on. Use it where each extra part of a job adds work. */
int rki_running_threads(void);

/* Fails if ROWKIT_NUM_THREADS is set to something other than a thread count. */
rk_status rki_check_thread_setting(void);
