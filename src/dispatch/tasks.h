/* Shares independent tasks, such as one for each table of a model, among the threads by their work. A task may apply
 * ops, which no observer sees unless it runs on the caller's thread; so this is for `run` and `make` functions.
 * Nor does another thread know of the checks that the caller has queued on a GPU. */
#pragma once

#include "core/backend.h"

typedef struct rki_tasks {
    int count;
    const rki_backend *backend; /* on a GPU, the caller runs them all, and their kernels share launches */
    bool keeps_order;           /* they are not independent after all, or are on several devices */
    int64_t (*weigh)(void *context, int index); /* about how many bytes the task moves; NULL to use one thread */
    rk_status (*run)(void *context, int index);
    void *context;
} rki_tasks;

/* Gives the status and the message of the first task that fails. Later ones may or may not have run. A task that is far
 * heavier than the others runs by itself, so that its kernels have all the threads. */
rk_status rki_run_tasks(const rki_tasks *tasks);

/* The weight of reading or writing the rows of `row_bytes` that some ids name. */
int64_t rki_weigh_rows(int64_t num_ids, int64_t row_bytes);
