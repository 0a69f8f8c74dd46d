/* Checks that a GPU has yet to make. Its kernels only note a bad id, and stop the kernels after them. The host keeps
 * what it needs for the message, and looks once: at the end of the outermost op, or of a replay. */
#ifndef ROWKIT_DISPATCH_CHECKS_H
#define ROWKIT_DISPATCH_CHECKS_H

#include "core/gpus.h"
#include "dispatch/arguments.h"
#include "dispatch/indexing.h"
#include "dispatch/observers.h"
#include "dispatch/op.h"

/* A check of contiguous integers against a limit. */
typedef struct rki_check {
    rk_tensor *tensor;
    int64_t limit;
    rki_indexing indexing; /* with its axis resolved */
    /* Fails, with the message for a fault at that position. */
    rk_status (*explain)(const struct rki_check *check, int64_t position);
    int64_t limits[RK_MAX_NDIM]; /* in place of `limit`, for each id of a tuple */
} rki_check;

/* Sets the ticket for a check that is about to be queued. On the CPU it is 0. */
rk_status rki_queue_check(const rki_check *check, int *ticket);

/* Adds 1 to an int64 on the host, and takes it back if a check that is already queued turns out to have failed. */
rk_status rki_count_unless_failed(rk_tensor *counter);

/* Between these two, nothing waits only to see a check's result. The second gives the earliest failure. They nest. */
bool rki_begin_deferring(void);
rk_status rki_end_deferring(rk_status status);

static inline bool rki_defer_checks(void) {
    return atomic_load_explicit(&rki_num_gpus, memory_order_relaxed) > 0 && rki_begin_deferring();
}

static inline rk_status rki_resume_checks(bool were_deferred, rk_status status) {
    return were_deferred ? rki_end_deferring(status) : status;
}

/* A check on one device cannot stop a write on another, so this waits for it. */
rk_status rki_before_writing_on(const rki_backend *backend);

/* Reads a device's memory. Fails if a queued check did, since the memory was then never written. */
rk_status rki_download(const rki_backend *backend, void *host, const void *data, size_t bytes);

#endif
