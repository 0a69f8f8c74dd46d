#include "dispatch/tasks.h"

#include "core/number.h"
#include "core/pieces.h"
#include "core/pool.h"
#include "core/tuning.h"
#include "dispatch/bundle.h"

#include <stdatomic.h>
#include <stdio.h>

/* With a few tasks for each thread, none is left with much to do after the others have finished. */
#define LEAST_TASKS_PER_THREAD 3

typedef struct sharing {
    const rki_tasks *tasks;
    int64_t *ends; /* the total weight of the shared tasks up to each; one that runs by itself adds nothing */
    atomic_flag is_reporting;
    _Atomic int first_failed;
    rk_status status;
    char message[RKI_MESSAGE_BYTES];
} sharing;

int64_t rki_weigh_rows(int64_t num_ids, int64_t row_bytes) {
    const int64_t most = rki_tuning.most_grouped_bytes;
    return rki_min(num_ids, most + 1) * (rki_min(row_bytes, most) + rki_tuning.id_bytes);
}

static int64_t start_of(const sharing *s, int index) {
    return index > 0 ? s->ends[index - 1] : 0;
}

static void run_task(sharing *s, int index) {
    const rk_status status = index < s->first_failed ? s->tasks->run(s->tasks->context, index) : RK_OK;
    if (status == RK_OK)
        return;
    while (atomic_flag_test_and_set(&s->is_reporting))
        continue;
    if (index < s->first_failed) {
        s->first_failed = index;
        s->status = status;
        snprintf(s->message, sizeof s->message, "%s", rk_last_error());
    }
    atomic_flag_clear(&s->is_reporting);
}

/* Runs the shared tasks that start in that range of the total weight. */
static void run_range(void *context, int64_t begin, int64_t end) {
    sharing *s = context;
    for (int index = 0; index < s->tasks->count && start_of(s, index) < end; index++)
        if (start_of(s, index) >= begin && s->ends[index] > start_of(s, index))
            run_task(s, index);
}

/* Fills in `ends`. */
static void choose_shared_tasks(const sharing *s, int threads) {
    const rki_tasks *tasks = s->tasks;
    int64_t total = 0, end = 0;
    for (int index = 0; index < tasks->count; index++) {
        const int64_t weight = tasks->weigh(tasks->context, index);
        total += s->ends[index] = rki_min(weight, rki_tuning.most_grouped_bytes) + 1;
    }
    const int64_t share = rki_max(rki_tuning.unshared_lookup_bytes, total / threads / LEAST_TASKS_PER_THREAD);
    for (int index = 0; index < tasks->count; index++)
        s->ends[index] = end += s->ends[index] <= rki_min(share, rki_tuning.most_grouped_bytes) ? s->ends[index] : 0;
}

static rk_status run_in_bundle(const rki_tasks *tasks) {
    const bool has_begun = rki_begin_bundle(tasks->backend);
    const int64_t first = rki_get_stage();
    int64_t last = first;
    rk_status status = RK_OK;
    for (int index = 0; index < tasks->count && status == RK_OK; index++) {
        rki_set_stage(first);
        status = tasks->run(tasks->context, index);
        last = rki_max(last, rki_get_stage());
    }
    rki_set_stage(last);
    return rki_end_bundle(has_begun, status);
}

rk_status rki_run_tasks(const rki_tasks *tasks) {
    if (tasks->count > 1 && !tasks->keeps_order && rki_is_gpu(tasks->backend))
        return run_in_bundle(tasks);
    const int threads = rki_running_threads();
    const bool may_share = threads > 1 && tasks->count > 1 && !tasks->keeps_order && tasks->weigh;
    sharing s = {.tasks = tasks,
                 .ends = may_share ? rki_take_piece((size_t)tasks->count * sizeof(int64_t)) : NULL,
                 .is_reporting = ATOMIC_FLAG_INIT,
                 .first_failed = tasks->count};
    if (!s.ends) {
        for (int index = 0; index < tasks->count; index++)
            RKI_TRY(tasks->run(tasks->context, index));
        return RK_OK;
    }
    choose_shared_tasks(&s, threads);
    rki_parallel(s.ends[tasks->count - 1], rki_max(rki_tuning.unshared_lookup_bytes / 4, 1), run_range, &s);
    for (int index = 0; index < tasks->count; index++)
        if (s.ends[index] == start_of(&s, index))
            run_task(&s, index);
    rki_return_piece(s.ends);
    return s.status == RK_OK ? RK_OK : RKI_FAIL(s.status, "%s", s.message);
}
