/* Everything that the library asks of the operating system. No file outside this folder makes a system call, and this
 * folder uses nothing else of the library. Each section names the source file that defines it. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* ---- process.c: the environment, the clock and shared libraries ---- */

/* The value of an environment variable, or NULL if it is unset or empty. */
const char *rki_os_setting(const char *name);

/* Reads a clock that never goes back. */
int64_t rki_os_nanoseconds(void);

/* Bits that differ from run to run, and that nothing outside the process can foresee. */
uint64_t rki_os_random_bits(void);

int64_t rki_os_process_id(void);

/* The size of the processor's cache of level 2 or 3, or 0 if the system does not tell. */
int64_t rki_os_cache_bytes(int level);

/* Loads a library for good: from `path`, or if that is NULL, the one called `name` from beside this code or from
 * wherever the system looks. If it returns NULL, *reason says why, or is NULL if no such library was found. */
void *rki_os_load_library(const char *path, const char *name, const char **reason);

/* Stores the address of a library's function in the function pointer at `function`, and returns whether it has one. */
bool rki_os_find_function(void *library, const char *name, void *function);

/* ---- threads.c: threads, locks and forks ---- */

typedef struct rki_lock {
    pthread_mutex_t mutex;
    struct rki_lock *next; /* the next of the locks that are held across a fork */
} rki_lock;
typedef pthread_cond_t rki_condition;
typedef pthread_once_t rki_once;

#define RKI_LOCK_INIT {.mutex = PTHREAD_MUTEX_INITIALIZER}
#define RKI_CONDITION_INIT PTHREAD_COND_INITIALIZER
#define RKI_ONCE_INIT PTHREAD_ONCE_INIT

void rki_os_lock(rki_lock *lock);
void rki_os_unlock(rki_lock *lock);
void rki_os_wait(rki_condition *condition, rki_lock *lock);
void rki_os_wake_all(rki_condition *condition, rki_lock *lock);
void rki_os_once(rki_once *once, void (*fn)(void));
void rki_os_yield(void);
void rki_os_sleep_briefly(void);

/* Takes the lock around every fork, so that the child finds its data consistent. Call it from a constructor. */
void rki_os_hold_across_fork(rki_lock *lock);

/* Makes a condition and its lock usable in the child of a fork, whatever state the parent's threads left them in. */
void rki_os_reset(rki_condition *condition, rki_lock *lock);

/* Registers functions to run around every fork. Any may be NULL. It is inline so that the CUDA library has it too. */
static inline bool rki_os_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    return pthread_atfork(before, in_parent, in_child) == 0;
}

/* Starts a detached thread that takes no signals, so that the program's handlers run on the program's own threads. */
bool rki_os_start_thread(void *(*fn)(void *argument), void *argument);

/* ---- affinity.c: the processors that threads may run on ---- */

/* Counts the processors that the calling thread may use. Pinning by an OpenMP runtime does not reduce the count. */
int rki_os_allowed_processors(void);

/* Lets a thread that the caller has started run on all of those processors. */
void rki_os_unpin_thread(pthread_t thread);

/* ---- openmp.c: borrowing an OpenMP runtime's threads. Only one thread at a time may call these. ---- */

typedef void (*rki_team_fn)(int rank, void *context);

/* Looks for a runtime that the program has loaded and that is safe to use. */
void rki_os_find_openmp(void);

/* True if a runtime has been found, and it would give the calling thread a team of that size. */
bool rki_os_has_openmp_team(int threads);

/* Calls `fn` on each thread of that team, and returns when all are done. */
void rki_os_run_on_openmp_team(int threads, rki_team_fn fn, void *context);

/* ---- limits.c: how much of the machine this process may use ---- */

/* Copies what follows `prefix` on the first line that starts with it, in a short file such as those under /proc. */
#define RKI_LINE_BYTES 1024
bool rki_os_read_line(const char *folder, const char *name, const char *prefix, char rest[RKI_LINE_BYTES]);

/* Counts the processors that affinity and cgroup quotas leave to this process. */
int rki_os_available_processors(void);

/* The bytes that the machine, the cgroups, RLIMIT_AS and RLIMIT_DATA would let the process take if it first gave back
 * `releasable` bytes. Only one thread at a time may call it. */
int64_t rki_os_memory_headroom(int64_t releasable);

/* The bytes that the machine and the cgroups could give now, with cached files counted as free. */
int64_t rki_os_free_memory(void);

/* The tightest limits of the process's cgroup and its ancestors, or INT64_MAX if there is none: the quota in whole
 * processors, and the bytes left, with cached files counted as free. `root` is "", or stands for / in a test. */
int64_t rki_os_cgroup_processors(const char *root);
int64_t rki_os_cgroup_free_bytes(const char *root);

/* ---- pages.c: virtual memory. A function that returns an address returns NULL and sets errno if it fails. ---- */

#define RKI_HUGE_PAGE_BYTES ((int64_t)2 << 20)
#define RKI_NO_FILE (-1)

int64_t rki_os_page_bytes(void);

/* Allocates zeroed pages. From RKI_HUGE_PAGE_BYTES on, they are aligned to that size and ask for huge pages. */
void *rki_os_allocate_pages(int64_t bytes);

/* Extends such pages with zeroed ones. They may move, but are not copied, and are left as they were if it fails. */
void *rki_os_grow_pages(void *start, int64_t bytes, int64_t new_bytes);

/* Does the same for the copy-on-write mapping of a whole scratch file, once the disk has given it the space. `start` is
 * NULL while the file is empty. */
void *rki_os_grow_scratch_file(int file, void *start, int64_t bytes, int64_t new_bytes);

/* Maps part of a file copy-on-write, or zeros for RKI_NO_FILE, without reserving memory for it. */
void *rki_os_map(int file, int64_t offset, size_t bytes);

/* Gives back pages from any of those functions. */
void rki_os_unmap(void *start, size_t bytes);

/* Asks the system to start reading mapped pages from their file. */
void rki_os_request_pages(void *start, size_t bytes);

/* Sets mapped pages back to what their file has, or to zero if they have none. */
void rki_os_clear_pages(void *start, size_t bytes);

/* Counts the page faults of this process that had to wait for the disk. */
long rki_os_disk_faults(void);

/* Installs the process's one handler for bus errors, which a read past the end of a mapped file raises. If `recover`
 * returns true the read is tried again, and otherwise the previous handler takes over. Its address is NULL if a handler
 * that was installed later, such as Python's faulthandler, has passed the signal on. */
void rki_os_catch_bus_errors(bool (*recover)(const void *address));

/* These two are for `recover`, and so are safe in a signal handler. */
bool rki_os_replace_with_zeros(void *start, size_t bytes);
void rki_os_print_error(const char *text);

/* ---- files.c: reading files, and noticing that they change. A function that fails sets errno. ---- */

typedef struct rki_watched_file rki_watched_file;

typedef enum rki_file_state {
    RKI_FILE_UNCHANGED,
    RKI_FILE_OVERWRITTEN,
    RKI_FILE_UNREADABLE,
    RKI_FILE_CLOSED, /* the program has closed the descriptor that the watch keeps */
} rki_file_state;

/* What tells that a file has been written to. */
typedef struct rki_file_stamp {
    int64_t bytes, modified;
    bool is_regular;
} rki_file_stamp;

/* Returns RKI_NO_FILE if it fails. It does not wait for a pipe to have a writer. */
int rki_os_open_for_reading(const char *path);

bool rki_os_stamp_file(int file, rki_file_stamp *stamp);

/* Makes an empty file without a name in a folder, or returns RKI_NO_FILE. */
int rki_os_open_scratch_file(const char *folder);
void rki_os_close(int file);

/* Returns -1 if it fails. */
int64_t rki_os_file_bytes(int file);

/* Returns the number of bytes read, which is less than `bytes` only if the file ends first, or -1 if it fails. */
int64_t rki_os_read(int file, int64_t offset, int64_t bytes, char *data);

bool rki_os_write(int file, int64_t offset, int64_t bytes, const char *data);

/* Returns a new reference, or NULL. All references to one unchanged file share one duplicate of the descriptor. */
rki_watched_file *rki_os_watch_file(int descriptor);
void rki_os_release_file(rki_watched_file *file);

/* Costs one system call. Once it has reported a change, it never again reports that the file is unchanged. */
rki_file_state rki_os_file_state(rki_watched_file *file);

/* It is safe in a signal handler. */
void rki_os_mark_file_unreadable(rki_watched_file *file);

/* Writes the file's present path to `path`, and returns false if the system does not tell it. */
bool rki_os_file_path(const rki_watched_file *file, char *path, size_t capacity);
