#include "core/pool.h"

#include "core/affinity.h"
#include "core/float_mode.h"
#include "core/number.h"
#include "core/openmp.h"
#include "core/processors.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* Enough that a thread which starts late or is descheduled leaves little for the others to wait on. */
#define CHUNKS_PER_THREAD 16
/* A few times what waking a sleeper costs, and longer than the gaps between the ops of a step. */
#define SPIN_NANOSECONDS 300000
#define SPINS_PER_YIELD 256
/* A spinning worker that overshoots its deadline by this much has lost its core to another busy thread. */
#define CROWDED_NANOSECONDS 500000
/* A borrowed team that keeps a finished job waiting that long is left alone for this many times the wait. */
#define REST_PER_STALL 32
/* A longer wait than a few of the scheduler's slices is a pause of the whole process. */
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
    atomic_flag busy; /* its holder owns `job` and the next two */
    int num_workers;
    int64_t team_rests_until;
    _Atomic int num_threads; /* 0 until first asked */
    _Atomic int num_wanted;  /* the workers that the latest job had a use for */
    _Atomic int num_sleepers;
    _Atomic bool is_crowded;
    pthread_mutex_t lock;
    pthread_cond_t work_posted, threads_added;
} pool = {.busy = ATOMIC_FLAG_INIT,
          .lock = PTHREAD_MUTEX_INITIALIZER,
          .work_posted = PTHREAD_COND_INITIALIZER,
          .threads_added = PTHREAD_COND_INITIALIZER};

void (*rki_on_long_job)(void);

static void call_with_ieee_arithmetic(rki_range_fn fn, void *context, int64_t begin, int64_t end) {
    const rki_float_mode mode = rki_enter_ieee();
    fn(context, begin, end);
    rki_leave_ieee(mode);
}

/* Yielding now and then keeps a spinner from starving the thread that it waits for, when they share a processor. */
static void relax(int spins) {
    if (spins % SPINS_PER_YIELD == 0)
        sched_yield();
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

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static bool spin_for_work(int rank) {
    const int64_t deadline = nanoseconds() + SPIN_NANOSECONDS;
    for (int spins = 1; unclaimed_in(rank) == 0; spins++) {
        relax(spins);
        const int64_t overshoot = spins % SPINS_PER_YIELD == 0 ? nanoseconds() - deadline : 0;
        if (overshoot > CROWDED_NANOSECONDS)
            pool.is_crowded = true;
        if (overshoot > 0)
            return false;
    }
    return true;
}

static void sleep_until_needed(int rank) {
    pthread_mutex_lock(&pool.lock);
    while (rank > pool.num_wanted)
        pthread_cond_wait(&pool.threads_added, &pool.lock);
    pool.num_sleepers++;
    if (job.lanes[rank].unclaimed == 0)
        pthread_cond_wait(&pool.work_posted, &pool.lock);
    pool.num_sleepers--;
    pthread_mutex_unlock(&pool.lock);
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

/* Workers take no signals, so that handlers run on the program's own threads. If one cannot start, there are fewer. */
static void start_workers(int wanted) {
    sigset_t all, saved;
    sigfillset(&all);
    sigdelset(&all, SIGBUS); /* A fault with its signal blocked is fatal, and mapping.c recovers from this one. */
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    pthread_t thread;
    // NOLINTBEGIN(performance-no-int-to-ptr): the argument is the worker's rank.
    while (pool.num_workers < wanted &&
           pthread_create(&thread, NULL, work, (void *)(intptr_t)(pool.num_workers + 1)) == 0) {
        rki_unpin_thread(thread);
        pthread_detach(thread);
        pool.num_workers++;
    }
    // NOLINTEND(performance-no-int-to-ptr)
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

static void broadcast(pthread_cond_t *condition) {
    pthread_mutex_lock(&pool.lock);
    pthread_cond_broadcast(condition);
    pthread_mutex_unlock(&pool.lock);
}

static void want_workers(int wanted) {
    if (pool.num_workers < wanted)
        start_workers(wanted);
    if (pool.num_wanted != wanted) {
        pool.num_wanted = wanted;
        broadcast(&pool.threads_added);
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
    *(int64_t *)finished_at = nanoseconds();
}

/* A team's job ends only when every thread has turned up. One that shares its core, perhaps with the caller, makes each
 * job wait for the scheduler's next slice. The pool's own workers can be done without. */
static void run_on_team(int threads) {
    int64_t finished_at = 0;
    rki_run_on_openmp_team(threads, work_in_team, &finished_at);
    const int64_t stall = nanoseconds() - finished_at;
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
        rki_find_openmp();
    }
    const bool borrows = rki_has_openmp_team(threads) && nanoseconds() >= pool.team_rests_until;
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
            broadcast(&pool.work_posted);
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
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.work_posted, NULL);
    pthread_cond_init(&pool.threads_added, NULL);
}

__attribute__((constructor)) static void set_up_pool(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

/* 0 if ROWKIT_NUM_THREADS is unset or empty, -1 if it is not a thread count. */
static int thread_setting(void) {
    const char *text = getenv("ROWKIT_NUM_THREADS");
    if (!text || !*text)
        return 0;
    char *end;
    const long count = strtol(text, &end, 10);
    return *end == '\0' && count >= 1 && count <= RKI_MAX_THREADS ? (int)count : -1;
}

rk_status rki_check_thread_setting(void) {
    if (thread_setting() < 0)
        return RKI_FAIL(RK_ERROR_VALUE, "ROWKIT_NUM_THREADS is \"%s\", not a number from 1 to %d",
                        getenv("ROWKIT_NUM_THREADS"), RKI_MAX_THREADS);
    return RK_OK;
}

int rk_get_num_threads(void) {
    if (pool.num_threads == 0) {
        int unset = 0;
        const int setting = thread_setting();
        const int count = setting > 0 ? setting : (int)rki_min(rki_available_processors(), RKI_MAX_THREADS);
        atomic_compare_exchange_strong(&pool.num_threads, &unset, count);
    }
    return pool.num_threads;
}

int rki_running_threads(void) {
    static _Atomic int processors;
    if (processors == 0)
        processors = rki_available_processors();
    return (int)rki_min(rk_get_num_threads(), processors);
}

rk_status rk_set_num_threads(int count) {
    if (count < 1 || count > RKI_MAX_THREADS)
        return RKI_FAIL(RK_ERROR_VALUE, "set_num_threads: %d is not from 1 to %d", count, RKI_MAX_THREADS);
    pool.num_threads = count;
    return RK_OK;
}
