/* The threads of an OpenMP runtime, such as PyTorch's, spin for a long time after their work, so the pool's own threads
 * would get at most half of each core. The pool borrows them instead. rowkit itself links no such runtime. */
#include "os/os.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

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
    return rki_os_find_function(RTLD_DEFAULT, name, function);
}

/* False only if this process has run a new program since it was forked. The kernel's flags say so. They are the seventh
 * field after the program's name, which may hold any character. */
static bool may_be_forked(void) {
    const unsigned long forked_without_exec = 0x40;
    char status[RKI_LINE_BYTES];
    const char *field = rki_os_read_line("/proc/self", "stat", "", status) ? strrchr(status, ')') : NULL;
    for (int i = 0; field && i < 7; i++)
        field = strchr(field + 1, ' ');
    return !field || strtoul(field, NULL, 10) & forked_without_exec;
}

static bool is_main_thread(void) {
#ifdef SYS_gettid
    return syscall(SYS_gettid) == getpid();
#else
    return false;
#endif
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

/* Every calling thread would get a team of its own, so only the main thread borrows one. */
void rki_os_find_openmp(void) {
    if (openmp.is_usable || openmp.is_ruled_out || !is_main_thread() || !look_up(&openmp.parallel, "GOMP_parallel"))
        return;
    /* The handle is never closed, so that the runtime cannot be unloaded. */
    Dl_info library;
    openmp.is_usable =
        !may_be_forked() && look_up(&openmp.get_max_threads, "omp_get_max_threads") &&
        look_up(&openmp.get_thread_num, "omp_get_thread_num") && look_up(&openmp.in_parallel, "omp_in_parallel") &&
        look_up(&openmp.pause_resource_all, "omp_pause_resource_all") &&
        look_up(&openmp.get_proc_bind, "omp_get_proc_bind") && dladdr(dlsym(RTLD_DEFAULT, "GOMP_parallel"), &library) &&
        dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD) && pthread_atfork(end_team, NULL, rule_out) == 0;
    openmp.main_thread = pthread_self();
    openmp.is_ruled_out = !openmp.is_usable;
}

/* A team of another size would be torn down and rebuilt at every turn. OMP_PROC_BIND=primary puts a whole
 * team on the caller's core. */
bool rki_os_has_openmp_team(int threads) {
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

void rki_os_run_on_openmp_team(int threads, rki_team_fn fn, void *context) {
    openmp.parallel(call_with_rank, &(team_call){.fn = fn, .context = context}, (unsigned)threads, 0);
}
