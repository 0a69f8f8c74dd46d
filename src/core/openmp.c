#include "core/openmp.h"

#include "core/processors.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#define OMP_PAUSE_SOFT 1
#define OMP_PROC_BIND_PRIMARY 2

static struct {
    void (*parallel)(void (*fn)(void *), void *context, unsigned threads, unsigned flags);
    int (*get_max_threads)(void);
    int (*get_thread_num)(void);
    int (*get_proc_bind)(void);
    int (*in_parallel)(void);
    int (*pause_resource_all)(int kind);
    pthread_t main_thread;
    bool is_usable, is_ruled_out;
} openmp;

static bool look_up(void *function, const char *name) {
    void *address = dlsym(RTLD_DEFAULT, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

/* GNU's runtime hangs in a child whose parent had a team, and ours may have been the job that started one. */
static void end_team(void) {
    if (openmp.is_usable)
        openmp.pause_resource_all(OMP_PAUSE_SOFT);
}

static void rule_out(void) {
    openmp.is_usable = false;
    openmp.is_ruled_out = true;
}

/* Every calling thread would get a team of its own, so only the first thread borrows one. */
void rki_find_openmp(void) {
    if (openmp.is_usable || openmp.is_ruled_out || !rki_is_main_thread() || !look_up(&openmp.parallel, "GOMP_parallel"))
        return;
    /* The handle is never closed, so that the runtime cannot be unloaded. */
    Dl_info library;
    openmp.is_usable =
        !rki_may_be_forked() && look_up(&openmp.get_max_threads, "omp_get_max_threads") &&
        look_up(&openmp.get_thread_num, "omp_get_thread_num") && look_up(&openmp.in_parallel, "omp_in_parallel") &&
        look_up(&openmp.pause_resource_all, "omp_pause_resource_all") &&
        look_up(&openmp.get_proc_bind, "omp_get_proc_bind") && dladdr(dlsym(RTLD_DEFAULT, "GOMP_parallel"), &library) &&
        dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD) && pthread_atfork(end_team, NULL, rule_out) == 0;
    openmp.main_thread = pthread_self();
    openmp.is_ruled_out = !openmp.is_usable;
}

/* A team of another size would be torn down and rebuilt at every turn. OMP_PROC_BIND=primary puts a whole
 * team on the caller's core. */
bool rki_has_openmp_team(int threads) {
    return openmp.is_usable && pthread_equal(pthread_self(), openmp.main_thread) &&
           openmp.get_max_threads() == threads && !openmp.in_parallel() &&
           openmp.get_proc_bind() != OMP_PROC_BIND_PRIMARY;
}

typedef struct team_call {
    rki_team_fn fn;
    void *context;
} team_call;

static void call_with_rank(void *argument) {
    const team_call *call = argument;
    call->fn(openmp.get_thread_num(), call->context);
}

void rki_run_on_openmp_team(int threads, rki_team_fn fn, void *context) {
    openmp.parallel(call_with_rank, &(team_call){fn, context}, (unsigned)threads, 0);
}
