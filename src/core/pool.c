#include "core/pool.h"

#include "core/float_mode.h"
#include "core/number.h"
#include "os/os.h"

#include <stdatomic.h>
#include <stdlib.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* With this many chunks, a thread that starts late or is descheduled leaves little for the others to wait on. */
#define CHUNKS_PER_THREAD 16
/* A worker spins for a few times what waking it would cost, which is longer than the gaps between a step's ops. */
#define SPIN_NANOSECONDS 300000
#define SPINS_PER_YIELD 256
/* A spinning worker that overshoots its deadline by this much has lost its core to another busy thread. */
#define CROWDED_NANOSECONDS 500000
/* A borrowed team that keeps a finished job waiting that long is left alone for this many times the wait. */
#define REST_PER_STALL 32
/* A wait of more than a few of the scheduler's slices means that the whole process was paused. */
#define LONGEST_STALL_NANOSECONDS 20000000

/* Each thread has a lane of consecutive chunks, and helps with the others' when its own is done. So it tends to get the
 * same part of the data from job to job, which is still in its cache.
 *
 * A job's fields are written before its lanes are filled, and read only after a chunk is claimed. The job cannot end
 * while that chunk is unfinished, so a worker never sees half of one job and half of the next. */
static struct {
    _Alignas(64) rki_range_fn fn;
    void *context;
    int64_t count, num_chunks;
    _Atomic int num_lanes;
    _Alignas(64) _Atomic int64_t unfinished;
    struct {
        _Alignas(64) _Atomic int64_t unclaimed;
    } lanes[RKI_MAX_THREADS];
} job;

static struct {
    atomic_flag busy; /* its holder owns `job`, `num_workers` and `team_rests_until` */
    int num_workers;
    int64_t team_rests_until;
    _Atomic int num_threads; /* 0 until first asked */
    _Atomic int num_wanted;  /* the workers that the latest job had a use for */
    _Atomic int num_sleepers;
    _Atomic bool is_crowded;
    rki_lock lock;
    rki_condition work_posted, threads_added;
} pool = {.busy = ATOMIC_FLAG_INIT,
          .lock = RKI_LOCK_INIT,
          .work_posted = RKI_CONDITION_INIT,
          .threads_added = RKI_CONDITION_INIT};

void (*rki_on_long_job)(void);

static void call_with_ieee_arithmetic(rki_range_fn fn, void *context, int64_t begin, int64_t end) {
    const rki_float_mode mode = rki_enter_ieee();
    fn(context, begin, end);
    rki_leave_ieee(mode);
}

/* Yielding now and then keeps a spinner from starving the thread that it waits for, when they share a processor. */
static void relax(int spins) {
    if (spins % SPINS_PER_YIELD == 0)
        rki_os_yield();
#ifdef __x86_64__
    _mm_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static int64_t chunk_start(int64_t chunk) {
    return chunk * (job.count / job.num_chunks) + rki_min(chunk, job.count % job.num_chunks);
}

static int64_t lane_start(int lane) {
    return rki_ceil_div(job.num_chunks * lane, job.num_lanes);
}

static int64_t unclaimed_in(int lane) {
    return atomic_load_explicit(&job.lanes[lane].unclaimed, memory_order_relaxed);
}

static void run_chunks(int rank) {
    int64_t finished = 0;
    for (int turn = 0, num_lanes = job.num_lanes; turn < num_lanes; turn++) {
        const int lane = (rank + turn) % num_lanes;
        for (int64_t left = unclaimed_in(lane); left > 0; left = unclaimed_in(lane)) {
            if (!atomic_compare_exchange_weak(&job.lanes[lane].unclaimed, &left, left - 1))
                continue;
            const int64_t chunk = lane_start(lane + 1) - left;
            call_with_ieee_arithmetic(job.fn, job.context, chunk_start(chunk), chunk_start(chunk + 1));
            finished++;
        }
    }
    if (finished)
        atomic_fetch_sub(&job.unfinished, finished);
}

static bool spin_for_work(int rank) {
    const int64_t deadline = rki_os_nanoseconds() + SPIN_NANOSECONDS;
    for (int spins = 1; unclaimed_in(rank) == 0; spins++) {
        relax(spins);
        const int64_t overshoot = spins % SPINS_PER_YIELD == 0 ? rki_os_nanoseconds() - deadline : 0;
        if (overshoot > CROWDED_NANOSECONDS)
            pool.is_crowded = true;
        if (overshoot > 0)
            return false;
    }
    return true;
}

static void sleep_until_needed(int rank) {
    rki_os_lock(&pool.lock);
    while (rank > pool.num_wanted)
        rki_os_wait(&pool.threads_added, &pool.lock);
    pool.num_sleepers++;
    if (job.lanes[rank].unclaimed == 0)
        rki_os_wait(&pool.work_posted, &pool.lock);
    pool.num_sleepers--;
    rki_os_unlock(&pool.lock);
}

static void *work(void *argument) {
    const int rank = (int)(intptr_t)argument;
    for (;;) {
        if (rank <= pool.num_wanted && spin_for_work(rank))
            run_chunks(rank);
        else
            sleep_until_needed(rank);
    }
    return NULL;
}

/* If a worker cannot start, the pool does without it. */
static void want_workers(int wanted) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the argument is the worker's rank.
    while (pool.num_workers < wanted && rki_os_start_thread(work, (void *)(intptr_t)(pool.num_workers + 1)))
        pool.num_workers++;
    if (pool.num_wanted != wanted) {
        pool.num_wanted = wanted;
        rki_os_wake_all(&pool.threads_added, &pool.lock);
    }
}

static void finish_job(void) {
    run_chunks(0);
    for (int spins = 0; job.unfinished > 0;)
        relax(spins = spins % SPINS_PER_YIELD + 1);
}

static void work_in_team(int rank, void *finished_at) {
    if (rank > 0) {
        run_chunks(rank);
        return;
    }
    finish_job();
    *(int64_t *)finished_at = rki_os_nanoseconds();
}

/* A team's job ends only when all its threads have run. If one shares its core, perhaps with the caller, each job waits
 * for the scheduler's next slice. A job need not wait for the pool's own workers, so those take over for a while. */
static void run_on_team(int threads) {
    int64_t finished_at = 0;
    rki_os_run_on_openmp_team(threads, work_in_team, &finished_at);
    const int64_t stall = rki_os_nanoseconds() - finished_at;
    if (stall > CROWDED_NANOSECONDS)
        pool.team_rests_until = finished_at + REST_PER_STALL * rki_min(stall, LONGEST_STALL_NANOSECONDS);
}

void rki_parallel(int64_t count, int64_t grain, rki_range_fn fn, void *context) {
    const bool is_long = count / 2 >= grain;
    if (is_long)
        rki_announce_long_job();
    const int threads = is_long ? rk_get_num_threads() : 1;
    if (threads == 1 || atomic_flag_test_and_set(&pool.busy)) {
        if (count > 0)
            call_with_ieee_arithmetic(fn, context, 0, count);
        return;
    }
    if (pool.is_crowded) {
        pool.is_crowded = false;
        rki_os_find_openmp();
    }
    const bool borrows = rki_os_has_openmp_team(threads) && rki_os_nanoseconds() >= pool.team_rests_until;
    want_workers(borrows ? 0 : threads - 1);
    job.fn = fn;
    job.context = context;
    job.count = count;
    job.num_chunks = rki_min(count / rki_max(grain, 1), (int64_t)threads * CHUNKS_PER_THREAD);
    job.unfinished = job.num_chunks;
    job.num_lanes = threads;
    for (int lane = threads - 1; lane >= 0; lane--)
        job.lanes[lane].unclaimed = lane_start(lane + 1) - lane_start(lane);
    if (borrows) {
        run_on_team(threads);
    } else {
        if (pool.num_sleepers > 0)
            rki_os_wake_all(&pool.work_posted, &pool.lock);
        finish_job();
    }
    atomic_flag_clear(&pool.busy);
}

/* The child of a fork has none of the workers, and any of the pool's locks may have been held. */
static void forget_workers(void) {
    for (int lane = 0; lane < job.num_lanes; lane++)
        job.lanes[lane].unclaimed = 0;
    pool.num_workers = 0;
    pool.num_sleepers = 0;
    atomic_flag_clear(&pool.busy);
    rki_os_reset(&pool.work_posted, &pool.lock);
    rki_os_reset(&pool.threads_added, &pool.lock);
}

__attribute__((constructor)) static void set_up_pool(void) {
    rki_os_at_fork(NULL, NULL, forget_workers);
}

/* Returns ROWKIT_NUM_THREADS, or 0 if it is unset or empty, or -1 if it is not a thread count. */
static int thread_setting(void) {
    const char *text = rki_os_setting("ROWKIT_NUM_THREADS");
    if (!text)
        return 0;
    char *end;
    const long count = strtol(text, &end, 10);
    return *end == '\0' && count >= 1 && count <= RKI_MAX_THREADS ? (int)count : -1;
}

rk_status rki_check_thread_setting(void) {
    if (thread_setting() < 0)
        return RKI_FAIL(RK_ERROR_VALUE, "ROWKIT_NUM_THREADS is \"%s\", not a number from 1 to %d",
                        rki_os_setting("ROWKIT_NUM_THREADS"), RKI_MAX_THREADS);
    return RK_OK;
}

int rk_get_num_threads(void) {
    if (pool.num_threads == 0) {
        int unset = 0;
        const int setting = thread_setting();
        const int count = setting > 0 ? setting : (int)rki_min(rki_os_available_processors(), RKI_MAX_THREADS);
        atomic_compare_exchange_strong(&pool.num_threads, &unset, count);
    }
    return pool.num_threads;
}

int rki_running_threads(void) {
    static _Atomic int processors;
    if (processors == 0)
        processors = rki_os_available_processors();
    return (int)rki_min(rk_get_num_threads(), processors);
}

rk_status rk_set_num_threads(int count) {
    if (count < 1 || count > RKI_MAX_THREADS)
        return RKI_FAIL(RK_ERROR_VALUE, "set_num_threads: %d is not from 1 to %d", count, RKI_MAX_THREADS);
    pool.num_threads = count;
    return RK_OK;
}
