/* Deferred checks of ids on a GPU. A kernel that meets a bad id records it and disables later kernels. The host keeps
 * what the message needs, and waits for the outcome once: when the outermost op, backward pass or replay ends. */
#pragma once

#include "core/gpus.h"
#include "dispatch/arguments.h"
#include "dispatch/observers.h"
#include "dispatch/op.h"

/* A check of contiguous integers against a limit. */
typedef struct rki_check {
    rk_tensor *tensor;
    int64_t limit;
    rki_indexing indexing; /* with its axis resolved */
    /* Returns the error, and sets the message, for a bad value at that position. */
    rk_status (*explain)(const struct rki_check *check, int64_t position);
    int64_t limits[RK_MAX_NDIM]; /* in place of `limit`, for each id of a tuple */
    int feature;                 /* set by rki_queue_check */
} rki_check;

/* An op over many features runs each between these two, so that an error says which feature it is about, even if a GPU
 * finds it later. */
void rki_begin_feature(int index);
rk_status rki_end_feature(rk_status status);

/* Registers a check before its kernel is queued. The kernel reports a fault under `ticket`, which is 0 on the CPU. */
rk_status rki_queue_check(const rki_check *check, int *ticket);

/* Call it first if one kernel makes several checks, so that queueing the later ones does not wait for the earlier. */
rk_status rki_make_room_for_checks(int count);

/* Adds 1 to an int64 on the host, and takes it back if a check that is already queued turns out to have failed. */
rk_status rki_count_unless_failed(rk_tensor *counter);

/* Between these two, checks are not waited for. They nest, and the outermost end returns the earliest failure. */
bool rki_begin_deferring(void);
rk_status rki_end_deferring(rk_status status);

static inline bool rki_defer_checks(void) {
    return atomic_load_explicit(&rki_num_gpus, memory_order_relaxed) > 0 && rki_begin_deferring();
}

static inline rk_status rki_resume_checks(bool were_deferred, rk_status status) {
    return were_deferred ? rki_end_deferring(status) : status;
}

/* Between these two, each op is an outermost one. No check may be queued. Give the second what the first returns. */
int rki_pause_deferring(void);
void rki_go_on_deferring(int outer_depth);

/* Waits for all the queued checks, before a change on the host that no failed check could stop. */
rk_status rki_settle_checks(void);

/* Waits for any checks that are queued on another device, since those cannot stop a write on this one. */
rk_status rki_before_writing_on(const rki_backend *backend);

/* Reads a device's memory. Fails if a queued check did, since the memory was then never written. */
rk_status rki_download(const rki_backend *backend, void *host, const void *data, size_t bytes);
